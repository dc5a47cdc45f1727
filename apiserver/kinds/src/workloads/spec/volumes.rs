//! A pod's volumes, and the sources that it shares with PersistentVolumes.

use std::collections::{HashMap, HashSet};

use keelson_model::go_format::Quoted;
use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt};
use serde_json::Value;

use super::later_rules::LaterRules;
use super::projections;
use crate::cluster::{claim_spec, driver_name};
use crate::common::{self, FieldRef};
use crate::rules::{Rules, descending_path, no_backsteps, require};

/// The volumes that containers may mount, by name.
pub type Valid<'a> = HashMap<&'a str, &'a Value>;

/// Where a volume has several, the earliest here counts.
#[rustfmt::skip]
const SOURCES: [&str; 30] = [
    "emptyDir", "hostPath", "gitRepo", "gcePersistentDisk", "awsElasticBlockStore", "secret", "nfs", "iscsi",
    "glusterfs", "flocker", "persistentVolumeClaim", "rbd", "cinder", "cephfs", "quobyte", "downwardAPI", "fc",
    "flexVolume", "configMap", "azureFile", "vsphereVolume", "photonPersistentDisk", "portworxVolume", "azureDisk",
    "storageos", "projected", "scaleIO", "csi", "ephemeral", "image",
];
const ISCSI_NAME_TOO_LONG: &str = "Total length of <volume name>:<iscsi.targetPortal> must be under 64 characters \
                                   if iscsi.initiatorName is specified.";
const HOST_PATH_TYPES: [&str; 8] =
    ["", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket"];

pub fn validate<'a>(
    spec: FieldRef<'a>,
    pod: Option<&Value>,
    later: &LaterRules,
    errors: &mut FieldErrors,
) -> Valid<'a> {
    let list = spec.value["volumes"].items();
    let mut valid = Valid::new();
    let pod_name = pod.and_then(|pod| pod["name"].as_str());
    let claim_of = |volume: &Value| {
        let pod_name = pod_name.filter(|_| !volume["ephemeral"].is_null() && !volume["name"].text().is_empty())?;
        Some(format!("{pod_name}-{}", volume["name"].text()))
    };
    let made_for_pod: HashSet<_> = list.iter().filter_map(claim_of).collect();
    for (volume, value) in spec.field("volumes").elements().zip(list) {
        let before = errors.len();
        let name = volume.field("name");
        if source_of(volume, later, errors) == Some("ephemeral")
            && let Some(claim) = claim_of(value)
            && let Err(faults) = names::dns_subdomain(&claim)
        {
            faults
                .iter()
                .for_each(|why| errors.refuse(name, format_args!("PVC name {}: {why}", Quoted(&claim))));
        }
        errors.need_spelled(name, names::dns_label);
        if valid.contains_key(name.text()) {
            errors.duplicate(name, name.text());
        }
        if errors.len() == before {
            valid.insert(value["name"].text(), value);
        }
        if made_for_pod.contains(value["persistentVolumeClaim"]["claimName"].text()) {
            let why = "must not reference a PVC that gets created for an ephemeral volume";
            errors.refuse(volume.field("persistentVolumeClaim").field("claimName"), why);
        }
    }
    valid
}

/// Checks a volume's source, and says which it is.
fn source_of(volume: FieldRef, later: &LaterRules, errors: &mut FieldErrors) -> Option<&'static str> {
    let mut first = None;
    for kind in SOURCES.into_iter().filter(|kind| !volume[kind].is_null()) {
        if first.is_some() {
            let called = match kind {
                "cephfs" => "cephFS",
                "downwardAPI" => "downwarAPI",
                other => other,
            };
            errors.forbidden(volume.field_as(kind, called), "may not specify more than 1 volume type");
        } else {
            first = Some(kind);
            let source = volume.field_as(kind, if kind == "gcePersistentDisk" { "persistentDisk" } else { kind });
            volume_source(kind, source, errors);
            if matches!(kind, "secret" | "configMap" | "downwardAPI" | "projected") {
                projections::validate(kind, source, later, errors);
            }
        }
        if kind == "iscsi" && !iscsi_name_fits(volume["name"].text(), &volume[kind]) {
            errors.invalid(volume.field("name"), volume["name"].text(), ISCSI_NAME_TOO_LONG);
        }
    }
    if first.is_none() {
        errors.required(volume, "must specify a volume type");
    }
    first
}

/// Checks the source that a volume holds under the key `kind`, such as `nfs`.
pub fn volume_source(kind: &str, source: FieldRef, errors: &mut FieldErrors) {
    errors.need_each(source, required_fields(kind));
    let field = |name| source.field(name);
    match kind {
        "emptyDir" if Quantity::of(&source["sizeLimit"]).is_negative() => {
            errors.forbidden(field("sizeLimit"), "SizeLimit field must be a valid resource quantity");
        }
        "hostPath" if !source["path"].text().is_empty() => {
            errors.spelled(field("path"), no_backsteps);
            errors.choice_if_set(field("type"), &HOST_PATH_TYPES);
        }
        "gitRepo" => errors.spelled(field("directory"), descending_path),
        "gcePersistentDisk" | "awsElasticBlockStore" if !(0..=255).contains(&source["partition"].number()) => {
            errors.refuse(field("partition"), "must be between 1 and 255, inclusive");
        }
        "nfs" => errors.spelled(field("path"), |path| require(path.starts_with('/'), "must be an absolute path")),

        "iscsi" => iscsi(source, None, errors),
        "flocker" => flocker(source, errors),
        "cinder" => secret_name(field("secretRef"), errors),
        "quobyte" => quobyte(source, errors),
        "fc" => fibre_channel(source, errors),
        "flexVolume" => flex_options(field("options"), errors),
        "azureDisk" => azure_disk(source, errors),
        "storageos" => {
            errors.need_spelled(field("volumeName"), names::dns_label);
            errors.spelled_if_set(field("volumeNamespace"), names::dns_label);
            secret_name(field("secretRef"), errors);
        }
        "csi" => csi(source, errors),
        "ephemeral" => claim_template(field("volumeClaimTemplate"), errors),
        "image" => errors.choice_if_set(field("pullPolicy"), &["Always", "IfNotPresent", "Never"]),
        _ => {}
    }
}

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

fn secret_name(reference: FieldRef, errors: &mut FieldErrors) {
    if !reference.is_null() {
        errors.need(reference.field("name"));
    }
}

/// `persistent` is the name of the PersistentVolume that has this source, and `None` in a pod.
pub fn iscsi(source: FieldRef, persistent: Option<&str>, errors: &mut FieldErrors) {
    let portal = source.field("targetPortal");
    errors.need(portal);
    if persistent.is_some_and(|name| !iscsi_name_fits(name, &source)) {
        errors.invalid(source.field("targetportal"), portal.text(), ISCSI_NAME_TOO_LONG);
    }
    let name_rule = |name: &str| {
        let has_prefix = ["iqn", "eui", "naa"].iter().any(|prefix| name.starts_with(prefix));
        require(has_prefix || persistent.is_some(), "must be valid format starting with iqn, eui, or naa")?;
        iscsi_name(name)
    };
    errors.need_spelled(source.field("iqn"), name_rule);
    errors.between(source.field("lun"), 0, 255);
    let secret = source.field("secretRef");
    if (source["chapAuthDiscovery"] == true || source["chapAuthSession"] == true) && secret.is_null() {
        errors.required(secret, "");
    }
    if persistent.is_some() {
        secret_name(secret, errors);
    }
    errors.spelled_if_set(source.field_as("initiatorName", "initiatorname"), name_rule);
}

fn iscsi_name_fits(volume_name: &str, source: &Value) -> bool {
    source["initiatorName"].is_null() || volume_name.len() + source["targetPortal"].text().len() < 64
}

fn iscsi_name(name: &str) -> Check {
    static FORMS: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        let qualified = r"iqn\.[0-9]{4}-[0-9]{2}\.[[:alnum:].-]+:[^,;*&$|\t\n\x0C\r ]+$";
        regex::Regex::new(&format!("^(?:(?s:iqn.*)?{qualified}|eui.[[:alnum:]]{{16}}$|naa.[[:alnum:]]{{32}}$)"))
            .expect("the pattern is well formed")
    });
    require(FORMS.is_match(name), "must be valid format")
}

fn flocker(source: FieldRef, errors: &mut FieldErrors) {
    match (source["datasetName"].is_null(), source["datasetUUID"].is_null()) {
        (true, true) => errors.required(source, "one of datasetName and datasetUUID is required"),
        (false, false) => {
            errors.invalid(source, "resource", "datasetName and datasetUUID can not be specified simultaneously")
        }
        _ => {}
    }
    errors.spelled(source.field("datasetName"), |name| require(!name.contains('/'), "must not contain '/'"));
}

fn quobyte(source: FieldRef, errors: &mut FieldErrors) {
    const PAIRS: &str = "must be a host:port pair or multiple pairs separated by commas";
    let is_pair = |pair: &str| {
        pair.rsplit_once(':').is_some_and(|(host, port)| {
            let bracketed = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            !port.contains(['[', ']'])
                && bracketed.map_or(!host.contains([':', '[', ']']), |inner| !inner.contains(['[', ']']))
        })
    };
    let registry = source.field("registry");
    if registry.text().is_empty() {
        errors.required(registry, PAIRS);
    } else if source["tenant"].text().len() > 64 {
        errors.required(source.field("tenant"), "must be a UUID and may not exceed a length of 64 characters");
    } else {
        errors.spelled(registry, |pairs| require(pairs.split(',').all(is_pair), PAIRS));
    }
    errors.need(source.field("volume"));
}

fn fibre_channel(source: FieldRef, errors: &mut FieldErrors) {
    let targets = source.field("targetWWNs");
    let lun = source.field("lun");
    match (targets.is_null(), source["wwids"].is_null()) {
        (true, true) => errors.required(targets, "must specify either targetWWNs or wwids, but not both"),
        (false, false) => errors.refuse(targets, "targetWWNs and wwids can not be specified simultaneously"),
        _ => {}
    }
    if !targets.is_null() {
        if lun.is_null() {
            errors.required(lun, "lun is required if targetWWNs is specified");
        }
        errors.between(lun, 0, 255);
    }
}

fn flex_options(options: FieldRef, errors: &mut FieldErrors) {
    for (key, _) in options.entries() {
        let domain = format!(".{}", key.split('/').next().unwrap_or_default().to_lowercase());
        if domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io") {
            errors.invalid(options.key(key), key.as_str(), "kubernetes.io and k8s.io namespaces are reserved");
        }
    }
}

fn azure_disk(source: FieldRef, errors: &mut FieldErrors) {
    errors.choice_if_set(source.field("cachingMode"), &["None", "ReadOnly", "ReadWrite"]);
    errors.choice_if_set(source.field("kind"), &["Dedicated", "Managed", "Shared"]);
    let (start, form) = if source["kind"] == "Managed" {
        (
            "/subscriptions/",
            "/subscriptions/{sub-id}/resourcegroups/{group-name}/providers/microsoft.compute/disks/{disk-id}",
        )
    } else {
        ("https://", "https://{account-name}.blob.core.windows.net/{container-name}/{disk-name}.vhd")
    };
    let address = source.field("diskURI");
    if !address.text().starts_with(start) {
        errors.unsupported(address, address.text(), &[form]);
    }
}

fn csi(source: FieldRef, errors: &mut FieldErrors) {
    let driver = source.field("driver");
    driver_name(driver, driver.text(), errors);
    if let Some(secret) = source.field("nodePublishSecretRef").present() {
        match secret["name"].as_str() {
            Some(name) => errors.check(source.field("name"), name, names::dns_subdomain),
            None => errors.required(secret.field("name"), ""),
        }
    }
}

fn claim_template(template: FieldRef, errors: &mut FieldErrors) {
    if template.is_null() {
        return errors.required(template, "");
    }
    template_metadata(template.field("metadata"), errors);
    claim_spec(template.field("spec"), errors);
}

/// The metadata of a claim that is yet to be made, which may hold only annotations and labels.
pub fn template_metadata(metadata: FieldRef, errors: &mut FieldErrors) {
    common::validate_annotations(metadata.field("annotations"), errors);
    common::validate_labels(metadata.field("labels"), errors);
    let schema = keelson_model::table::named("meta.v1.ObjectMeta").expect("the table has metadata");
    for name in schema.fields.iter().map(|field| field.name.as_str()) {
        match name {
            "labels" | "annotations" => {}
            "uid" => errors.ban(metadata.field_as(name, "uID"), "cannot be set"),
            _ => errors.ban(metadata.field(name), "cannot be set"),
        }
    }
}
