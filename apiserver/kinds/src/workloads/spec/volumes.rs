//! Validates a pod's list of volumes. `volume_sources` and `projections` have the rules for each kind of source.

use std::collections::{HashMap, HashSet};

use keelson_model::go_format::Quoted;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::projections;
use super::ratchet::Ratchet;
use super::volume_sources::{ISCSI_NAME_TOO_LONG, iscsi_name_fits, validate_volume_source};
use crate::common::FieldRef;
use crate::rules::FieldChecks;

/// The volumes that passed validation, by name. Containers may mount only these.
pub type ValidVolumes<'a> = HashMap<&'a str, &'a Value>;

/// The fields that can hold a volume's source, in upstream's order. If a volume has several, the first is validated.
#[rustfmt::skip]
const SOURCES: [&str; 30] = [
    "emptyDir", "hostPath", "gitRepo", "gcePersistentDisk", "awsElasticBlockStore", "secret", "nfs", "iscsi",
    "glusterfs", "flocker", "persistentVolumeClaim", "rbd", "cinder", "cephfs", "quobyte", "downwardAPI", "fc",
    "flexVolume", "configMap", "azureFile", "vsphereVolume", "photonPersistentDisk", "portworxVolume", "azureDisk",
    "storageos", "projected", "scaleIO", "csi", "ephemeral", "image",
];

/// `pod_metadata` is `None` for a template.
pub fn validate<'a>(
    spec: FieldRef<'a>,
    pod_metadata: Option<&Value>,
    ratchet: &Ratchet,
    errors: &mut FieldErrors,
) -> ValidVolumes<'a> {
    let volumes = spec.value["volumes"].items();
    let pod_name = pod_metadata.and_then(|metadata| metadata["name"].as_str());
    let ephemeral_claims: HashSet<_> =
        volumes.iter().filter_map(|volume| ephemeral_claim_name(pod_name?, volume)).collect();

    let mut valid = ValidVolumes::new();
    for (volume, value) in spec.field("volumes").elements().zip(volumes) {
        let errors_before = errors.len();
        let name = volume.field("name");
        let source_kind = validate_single_source(volume, ratchet, errors);
        if source_kind == Some("ephemeral")
            && let Some(pod_name) = pod_name
            && let Some(claim) = ephemeral_claim_name(pod_name, value)
            && let Err(violations) = names::dns_subdomain(&claim)
        {
            for detail in violations.iter() {
                errors.invalid_field(name, format_args!("PVC name {}: {detail}", Quoted(&claim)));
            }
        }
        errors.require_valid(name, names::dns_label);
        if valid.contains_key(name.text()) {
            errors.duplicate(name, name.text());
        }
        if errors.len() == errors_before {
            valid.insert(value["name"].text(), value);
        }
        if ephemeral_claims.contains(value["persistentVolumeClaim"]["claimName"].text()) {
            let detail = "must not reference a PVC that gets created for an ephemeral volume";
            errors.invalid_field(volume.field("persistentVolumeClaim").field("claimName"), detail);
        }
    }
    valid
}

/// The name of the PersistentVolumeClaim that a controller will create for an ephemeral volume.
fn ephemeral_claim_name(pod_name: &str, volume: &Value) -> Option<String> {
    let volume_name = volume["name"].text();
    if volume["ephemeral"].is_null() || volume_name.is_empty() {
        return None;
    }
    Some(format!("{pod_name}-{volume_name}"))
}

/// Validates a volume's first source and forbids any other. Returns the field that holds the first.
fn validate_single_source(volume: FieldRef, ratchet: &Ratchet, errors: &mut FieldErrors) -> Option<&'static str> {
    let mut first = None;
    for kind in SOURCES.into_iter().filter(|kind| !volume[kind].is_null()) {
        if first.is_some() {
            // The misspelling is upstream's.
            let reported_name = match kind {
                "cephfs" => "cephFS",
                "downwardAPI" => "downwarAPI",
                other => other,
            };
            errors.forbidden(volume.field_as(kind, reported_name), "may not specify more than 1 volume type");
        } else {
            first = Some(kind);
            let reported_name = if kind == "gcePersistentDisk" { "persistentDisk" } else { kind };
            let source = volume.field_as(kind, reported_name);
            validate_volume_source(kind, source, errors);
            if matches!(kind, "secret" | "configMap" | "downwardAPI" | "projected") {
                projections::validate(kind, source, ratchet, errors);
            }
        }
        if kind == "iscsi" && !iscsi_name_fits(volume["name"].text(), &volume[kind]) {
            errors.invalid_string(volume.field("name"), ISCSI_NAME_TOO_LONG);
        }
    }
    if first.is_none() {
        errors.required(volume, "must specify a volume type");
    }
    first
}
