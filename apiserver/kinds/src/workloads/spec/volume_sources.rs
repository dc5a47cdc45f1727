//! Validates each kind of volume source. Pods and PersistentVolumes share most of them.

use std::sync::LazyLock;

use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt, table};
use regex::Regex;
use serde_json::Value;

use crate::cluster::{validate_claim_spec, validate_driver_name};
use crate::common::{self, FieldRef};
use crate::rules::{FieldChecks, check_descending_path, check_no_backsteps, require};

pub const ISCSI_NAME_TOO_LONG: &str = "Total length of <volume name>:<iscsi.targetPortal> must be under 64 characters \
                                       if iscsi.initiatorName is specified.";
const HOST_PATH_TYPES: [&str; 8] =
    ["", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket"];

/// Validates the source that a volume holds in the field `kind`, such as `nfs`.
pub fn validate_volume_source(kind: &str, source: FieldRef, errors: &mut FieldErrors) {
    errors.require_fields(source, required_fields(kind));
    let field = |name| source.field(name);
    match kind {
        "emptyDir" if Quantity::of(&source["sizeLimit"]).is_negative() => {
            errors.forbidden(field("sizeLimit"), "SizeLimit field must be a valid resource quantity");
        }
        "hostPath" if !source["path"].text().is_empty() => {
            errors.check_string(field("path"), check_no_backsteps);
            errors.one_of_if_set(field("type"), &HOST_PATH_TYPES);
        }
        "gitRepo" => errors.check_string(field("directory"), check_descending_path),
        "gcePersistentDisk" | "awsElasticBlockStore" if !(0..=255).contains(&source["partition"].number()) => {
            errors.invalid_field(field("partition"), "must be between 1 and 255, inclusive");
        }
        "nfs" => errors.check_string(field("path"), |path| require(path.starts_with('/'), "must be an absolute path")),
        "iscsi" => validate_iscsi(source, None, errors),
        "flocker" => validate_flocker(source, errors),
        "cinder" => require_secret_name(field("secretRef"), errors),
        "quobyte" => validate_quobyte(source, errors),
        "fc" => validate_fibre_channel(source, errors),
        "flexVolume" => validate_flex_options(field("options"), errors),
        "azureDisk" => validate_azure_disk(source, errors),
        "storageos" => {
            errors.require_valid(field("volumeName"), names::dns_label);
            errors.check_if_set(field("volumeNamespace"), names::dns_label);
            require_secret_name(field("secretRef"), errors);
        }
        "csi" => validate_csi(source, errors),
        "ephemeral" => validate_claim_template(field("volumeClaimTemplate"), errors),
        "image" => errors.one_of_if_set(field("pullPolicy"), &["Always", "IfNotPresent", "Never"]),
        _ => {}
    }
}

/// The strings and lists that a source must have. They are checked before its other rules.
fn required_fields(kind: &str) -> &'static [&'static str] {
    match kind {
        "hostPath" => &["path"],
        "gitRepo" => &["repository"],
        "gcePersistentDisk" => &["pdName"],
        "awsElasticBlockStore" | "cinder" | "portworxVolume" => &["volumeID"],
        "secret" => &["secretName"],
        "configMap" => &["name"],
        "nfs" => &["server", "path"],
        "glusterfs" => &["endpoints", "path"],
        "persistentVolumeClaim" => &["claimName"],
        "rbd" => &["monitors", "image"],
        "cephfs" => &["monitors"],
        "flexVolume" => &["driver"],
        "azureFile" => &["secretName", "shareName"],
        "vsphereVolume" => &["volumePath"],
        "photonPersistentDisk" => &["pdID"],
        "azureDisk" => &["diskName", "diskURI"],
        "scaleIO" => &["gateway", "system", "volumeName"],
        _ => &[],
    }
}

fn require_secret_name(reference: FieldRef, errors: &mut FieldErrors) {
    if !reference.is_null() {
        errors.require(reference.field("name"));
    }
}

/// `persistent_volume` is the name of the PersistentVolume that has this source, or `None` in a pod.
pub fn validate_iscsi(source: FieldRef, persistent_volume: Option<&str>, errors: &mut FieldErrors) {
    let portal = source.field("targetPortal");
    errors.require(portal);
    if persistent_volume.is_some_and(|name| !iscsi_name_fits(name, &source)) {
        errors.invalid(source.field("targetportal"), portal.text(), ISCSI_NAME_TOO_LONG);
    }
    let check_name = |name: &str| {
        let has_prefix = ["iqn", "eui", "naa"].iter().any(|prefix| name.starts_with(prefix));
        require(has_prefix || persistent_volume.is_some(), "must be valid format starting with iqn, eui, or naa")?;
        check_iscsi_name(name)
    };
    errors.require_valid(source.field("iqn"), check_name);
    errors.check_range(source.field("lun"), 0, 255);
    let secret = source.field("secretRef");
    if (source["chapAuthDiscovery"] == true || source["chapAuthSession"] == true) && secret.is_null() {
        errors.required(secret, "");
    }
    if persistent_volume.is_some() {
        require_secret_name(secret, errors);
    }
    errors.check_if_set(source.field_as("initiatorName", "initiatorname"), check_name);
}

/// With an `initiatorName`, the volume's name and the portal together name an iSCSI interface, whose length is limited.
pub fn iscsi_name_fits(volume_name: &str, source: &Value) -> bool {
    source["initiatorName"].is_null() || volume_name.len() + source["targetPortal"].text().len() < 64
}

/// An iSCSI name has one of the three forms `iqn`, `eui` and `naa`.
fn check_iscsi_name(name: &str) -> Check {
    static FORMS: LazyLock<Regex> = LazyLock::new(|| {
        let qualified = r"iqn\.[0-9]{4}-[0-9]{2}\.[[:alnum:].-]+:[^,;*&$|\t\n\x0C\r ]+$";
        Regex::new(&format!("^(?:(?s:iqn.*)?{qualified}|eui.[[:alnum:]]{{16}}$|naa.[[:alnum:]]{{32}}$)"))
            .expect("the pattern is well formed")
    });
    require(FORMS.is_match(name), "must be valid format")
}

fn validate_flocker(source: FieldRef, errors: &mut FieldErrors) {
    let has_name = !source["datasetName"].is_null();
    let has_uuid = !source["datasetUUID"].is_null();
    if !has_name && !has_uuid {
        errors.required(source, "one of datasetName and datasetUUID is required");
    } else if has_name && has_uuid {
        errors.invalid(source, "resource", "datasetName and datasetUUID can not be specified simultaneously");
    }
    errors.check_string(source.field("datasetName"), |name| require(!name.contains('/'), "must not contain '/'"));
}

fn validate_quobyte(source: FieldRef, errors: &mut FieldErrors) {
    const PAIRS: &str = "must be a host:port pair or multiple pairs separated by commas";
    let registry = source.field("registry");
    if registry.text().is_empty() {
        errors.required(registry, PAIRS);
    } else if source["tenant"].text().len() > 64 {
        errors.required(source.field("tenant"), "must be a UUID and may not exceed a length of 64 characters");
    } else {
        errors.check_string(registry, |pairs| require(pairs.split(',').all(is_host_and_port), PAIRS));
    }
    errors.require(source.field("volume"));
}

/// Whether Go's `net.SplitHostPort` accepts the text. It takes any port, and brackets only around the whole host.
fn is_host_and_port(text: &str) -> bool {
    let Some((host, port)) = text.rsplit_once(':') else { return false };
    let is_valid_host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(bracketed) => !bracketed.contains(['[', ']']),
        None => !host.contains([':', '[', ']']),
    };
    is_valid_host && !port.contains(['[', ']'])
}

fn validate_fibre_channel(source: FieldRef, errors: &mut FieldErrors) {
    let targets = source.field("targetWWNs");
    let lun = source.field("lun");
    let has_wwids = !source["wwids"].is_null();
    if targets.is_null() && !has_wwids {
        errors.required(targets, "must specify either targetWWNs or wwids, but not both");
    } else if !targets.is_null() && has_wwids {
        errors.invalid_field(targets, "targetWWNs and wwids can not be specified simultaneously");
    }
    if !targets.is_null() {
        if lun.is_null() {
            errors.required(lun, "lun is required if targetWWNs is specified");
        }
        errors.check_range(lun, 0, 255);
    }
}

/// No option may have a key in a domain that Kubernetes reserves.
fn validate_flex_options(options: FieldRef, errors: &mut FieldErrors) {
    for (key, _) in options.entries() {
        let domain = format!(".{}", key.split('/').next().unwrap_or_default().to_lowercase());
        if domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io") {
            errors.invalid(options.key(key), key.as_str(), "kubernetes.io and k8s.io namespaces are reserved");
        }
    }
}

fn validate_azure_disk(source: FieldRef, errors: &mut FieldErrors) {
    errors.one_of_if_set(source.field("cachingMode"), &["None", "ReadOnly", "ReadWrite"]);
    errors.one_of_if_set(source.field("kind"), &["Dedicated", "Managed", "Shared"]);
    let (prefix, form) = if source["kind"] == "Managed" {
        (
            "/subscriptions/",
            "/subscriptions/{sub-id}/resourcegroups/{group-name}/providers/microsoft.compute/disks/{disk-id}",
        )
    } else {
        ("https://", "https://{account-name}.blob.core.windows.net/{container-name}/{disk-name}.vhd")
    };
    let uri = source.field("diskURI");
    if !uri.text().starts_with(prefix) {
        errors.unsupported(uri, uri.text(), &[form]);
    }
}

fn validate_csi(source: FieldRef, errors: &mut FieldErrors) {
    let driver = source.field("driver");
    validate_driver_name(driver, driver.text(), errors);
    if let Some(secret) = source.field("nodePublishSecretRef").present() {
        match secret["name"].as_str() {
            Some(name) => errors.check(source.field("name"), name, names::dns_subdomain),
            None => errors.required(secret.field("name"), ""),
        }
    }
}

fn validate_claim_template(template: FieldRef, errors: &mut FieldErrors) {
    if template.is_null() {
        errors.required(template, "");
        return;
    }
    validate_claim_template_metadata(template.field("metadata"), errors);
    validate_claim_spec(template.field("spec"), errors);
}

/// Validates the metadata in a template for a claim, which may hold only annotations and labels.
pub fn validate_claim_template_metadata(metadata: FieldRef, errors: &mut FieldErrors) {
    common::validate_annotations(metadata.field("annotations"), errors);
    common::validate_labels(metadata.field("labels"), errors);
    let schema = table::named("meta.v1.ObjectMeta").expect("the table has metadata");
    for name in schema.fields.iter().map(|field| field.name.as_str()) {
        match name {
            "labels" | "annotations" => {}
            "uid" => errors.forbid_if_set(metadata.field_as(name, "uID"), "cannot be set"),
            _ => errors.forbid_if_set(metadata.field(name), "cannot be set"),
        }
    }
}
