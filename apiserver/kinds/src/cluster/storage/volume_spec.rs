//! The spec of a PersistentVolume, which a VolumeAttachment may also hold inline.
//!
//! Its sources follow the rules for a pod's volumes, except that they name the namespaces of their secrets.

use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt, names};
use serde_json::Value;

use super::claim_spec::validate_access_modes;
use crate::cluster::resources::round_resources;
use crate::cluster::shared::validate_driver_name;
use crate::common::FieldRef;
use crate::rules::{FieldChecks, check_no_backsteps};
use crate::workloads::{set_volume_source_defaults, validate_iscsi, validate_node_selector, validate_volume_source};

/// The fields that can hold the source, in upstream's order. If a spec has several, only the first is validated.
const SOURCES: [&str; 22] = [
    "hostPath",
    "gcePersistentDisk",
    "awsElasticBlockStore",
    "glusterfs",
    "flocker",
    "nfs",
    "rbd",
    "quobyte",
    "cephfs",
    "iscsi",
    "cinder",
    "fc",
    "flexVolume",
    "azureFile",
    "vsphereVolume",
    "photonPersistentDisk",
    "portworxVolume",
    "azureDisk",
    "scaleIO",
    "local",
    "storageos",
    "csi",
];

const NOT_INLINE: &str = "may not be specified in the context of inline volumes";

/// The object that holds the spec. An inline spec may have only the fields that are needed to attach a CSI volume.
#[derive(Clone, Copy)]
pub enum SpecOwner<'a> {
    PersistentVolume { name: &'a str },
    VolumeAttachment,
}

pub fn set_defaults(spec: &mut Value) {
    round_resources(spec, "capacity");
    set_volume_source_defaults(spec);
}

pub fn validate(spec: FieldRef, owner: SpecOwner, errors: &mut FieldErrors) {
    if matches!(owner, SpecOwner::VolumeAttachment) {
        errors.forbid_if_set(spec.field("claimRef"), NOT_INLINE);
        errors.forbid_if_set(spec.field("capacity"), NOT_INLINE);
        if spec["csi"].is_null() {
            errors.required(spec.field("csi"), "has to be specified in the context of inline volumes");
        }
    }
    errors.require(spec.field("accessModes"));
    validate_access_modes(spec.field("accessModes"), errors);
    match owner {
        SpecOwner::PersistentVolume { .. } => validate_standalone(spec, errors),
        SpecOwner::VolumeAttachment => {
            if spec["persistentVolumeReclaimPolicy"] != "Retain" {
                let detail = "may only be Retain in the context of inline volumes";
                errors.forbid_if_set(spec.field("persistentVolumeReclaimPolicy"), detail);
            }
            errors.forbid_if_set(spec.field("nodeAffinity"), NOT_INLINE);
        }
    }
    validate_single_source(spec, owner, errors);
    validate_root_not_recycled(spec, errors);
    validate_class_and_mode(spec, owner, errors);
    validate_attributes_class(spec, errors);
}

/// Recycling deletes every file in a volume, so it is refused for the host's root directory.
fn validate_root_not_recycled(spec: FieldRef, errors: &mut FieldErrors) {
    let path = spec["hostPath"]["path"].text();
    let is_root = path.starts_with('/') && path.split('/').all(|part| matches!(part, "" | "." | ".."));
    let policy = spec.field("persistentVolumeReclaimPolicy");
    if is_root && *policy == "Recycle" {
        errors.forbidden(policy, "may not be 'recycle' for a hostPath mount of '/'");
    }
}

fn validate_class_and_mode(spec: FieldRef, owner: SpecOwner, errors: &mut FieldErrors) {
    let class = spec.field("storageClassName");
    let mode = spec.field("volumeMode");
    match owner {
        SpecOwner::PersistentVolume { .. } => {
            errors.check_if_set(class, names::dns_subdomain);
            errors.one_of_if_set(mode, &["Block", "Filesystem"]);
        }
        SpecOwner::VolumeAttachment => {
            errors.forbid_if_set(class, NOT_INLINE);
            if *mode != "Filesystem" {
                let detail = "may not specify volumeMode other than Filesystem in the context of inline volumes";
                errors.forbid_if_set(mode, detail);
            }
        }
    }
}

/// Only a CSI volume can have an attributes class.
fn validate_attributes_class(spec: FieldRef, errors: &mut FieldErrors) {
    let Some(class) = spec.field("volumeAttributesClassName").present() else { return };
    if errors.require_with_detail(class, "an empty string is disallowed") {
        errors.check_string(class, names::dns_subdomain);
    }
    if spec["csi"].is_null() {
        errors.required(spec.field("csi"), "has to be specified when using volumeAttributesClassName");
    }
}

fn validate_single_source(spec: FieldRef, owner: SpecOwner, errors: &mut FieldErrors) {
    let mut sources = SOURCES.into_iter().filter(|source| !spec[source].is_null());
    match sources.next() {
        Some(first) => validate_source(first, spec, owner, errors),
        None => errors.required(spec, "must specify a volume type"),
    }
    for extra in sources {
        // Upstream lets a `flexVolume` stand beside an earlier source.
        if extra == "flexVolume" {
            validate_source(extra, spec, owner, errors);
            continue;
        }
        let reported_name = if extra == "cephfs" { "cephFS" } else { extra };
        errors.forbidden(spec.field(reported_name), "may not specify more than 1 volume type");
    }
}

/// The capacity, reclaim policy and node affinity of a PersistentVolume.
fn validate_standalone(spec: FieldRef, errors: &mut FieldErrors) {
    let capacity = spec.field("capacity");
    if capacity.is_null() {
        errors.required(capacity, "");
    }
    if capacity["storage"].is_null() || capacity.entries().count() > 1 {
        errors.unsupported(capacity, capacity.value.clone(), &["storage"]);
    }
    for (name, _) in capacity.entries().filter(|(_, size)| Quantity::of(size) <= Quantity::default()) {
        super::validate_size(capacity.key(name), errors);
        errors.invalid_field(capacity.key(name), "must be greater than zero");
    }
    errors.one_of_if_set(spec.field("persistentVolumeReclaimPolicy"), &["Delete", "Recycle", "Retain"]);

    if let Some(affinity) = spec.field("nodeAffinity").present() {
        match affinity.field("required").present() {
            Some(selector) => validate_node_selector(selector, errors),
            None => errors.required(affinity.field("required"), "must specify required node constraints"),
        }
    }
}

fn validate_source(kind: &str, spec: FieldRef, owner: SpecOwner, errors: &mut FieldErrors) {
    let reported_name = if kind == "gcePersistentDisk" { "persistentDisk" } else { kind };
    let source = spec.field_as(kind, reported_name);
    if kind == "csi" {
        validate_csi(source, errors);
        return;
    }
    if kind == "iscsi" {
        let volume_name = match owner {
            SpecOwner::PersistentVolume { name } => name,
            SpecOwner::VolumeAttachment => "",
        };
        validate_iscsi(source, Some(volume_name), errors);
        return;
    }
    validate_volume_source(kind, source, errors);
    let secret = source.field("secretRef");
    match kind {
        "local" => {
            errors.require_valid(source.field("path"), check_no_backsteps);
            if spec["nodeAffinity"].is_null() || matches!(owner, SpecOwner::VolumeAttachment) {
                errors.required(spec.field("nodeAffinity"), "Local volume requires node affinity");
            }
        }
        "cinder" | "storageos" if !secret.is_null() => errors.require_fields(secret, &["namespace"]),
        "azureFile" if source["secretNamespace"] == "" => errors.required(source.field("secretNamespace"), ""),
        "glusterfs" => {
            let namespace = source.field("endpointsNamespace");
            if *namespace == "" {
                errors.invalid_field(namespace, "if the endpointnamespace is set, it must be a valid namespace name");
            } else {
                errors.check_if_set(namespace, names::dns_label);
            }
        }
        _ => {}
    }
}

fn validate_csi(source: FieldRef, errors: &mut FieldErrors) {
    validate_driver_name(source.field("driver"), source["driver"].text(), errors);
    errors.require(source.field("volumeHandle"));
    let secrets =
        ["controllerPublishSecretRef", "controllerExpandSecretRef", "nodePublishSecretRef", "nodeExpandSecretRef"];
    for secret in secrets.into_iter().filter_map(|name| source.field(name).present()) {
        errors.require_valid(secret.field("name"), names::dns_subdomain);
        errors.require_valid(secret.field("namespace"), names::dns_label);
    }
}
