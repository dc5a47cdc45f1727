//! The spec of a PersistentVolume, which a VolumeAttachment may also hold. Its sources follow the rules for a pod's
//! volumes, except that they name their secrets' namespaces.

use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt, names};
use serde_json::Value;

use super::claim_spec::access_modes;
use crate::cluster::resources::round_resources;
use crate::cluster::steps::driver_name;
use crate::common::FieldRef;
use crate::rules::{Rules, no_backsteps};
use crate::workloads::{fill_volume_sources, iscsi, node_selector, volume_source};

/// If several are given, only the first of these is looked into.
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

#[derive(Clone, Copy)]
pub enum Use<'a> {
    /// In the PersistentVolume of this name.
    Volume(&'a str),
    Attachment,
}

pub fn fill(spec: &mut Value) {
    round_resources(spec, "capacity");
    fill_volume_sources(spec);
}

pub fn validate(spec: FieldRef, usage: Use, errors: &mut FieldErrors) {
    if matches!(usage, Use::Attachment) {
        errors.ban(spec.field("claimRef"), NOT_INLINE);
        errors.ban(spec.field("capacity"), NOT_INLINE);
        if spec["csi"].is_null() {
            errors.required(spec.field("csi"), "has to be specified in the context of inline volumes");
        }
    }
    errors.need(spec.field("accessModes"));
    access_modes(spec.field("accessModes"), errors);
    match usage {
        Use::Volume(_) => validate_standalone(spec, errors),
        Use::Attachment => {
            if spec["persistentVolumeReclaimPolicy"] != "Retain" {
                errors.ban(
                    spec.field("persistentVolumeReclaimPolicy"),
                    "may only be Retain in the context of inline volumes",
                );
            }
            errors.ban(spec.field("nodeAffinity"), NOT_INLINE);
        }
    }
    let mut given = SOURCES.into_iter().filter(|source| !spec[source].is_null());
    match given.next() {
        Some(first) => validate_source(first, spec, usage, errors),
        None => errors.required(spec, "must specify a volume type"),
    }
    for extra in given {
        // Upstream lets this one stand beside an earlier source.
        if extra == "flexVolume" {
            validate_source(extra, spec, usage, errors);
            continue;
        }
        let called = if extra == "cephfs" { "cephFS" } else { extra };
        errors.forbidden(spec.field(called), "may not specify more than 1 volume type");
    }
    let is_root = |path: &str| path.starts_with('/') && path.split('/').all(|part| matches!(part, "" | "." | ".."));
    if is_root(spec["hostPath"]["path"].text()) && spec["persistentVolumeReclaimPolicy"] == "Recycle" {
        errors
            .forbidden(spec.field("persistentVolumeReclaimPolicy"), "may not be 'recycle' for a hostPath mount of '/'");
    }
    let mode = spec.field("volumeMode");
    if matches!(usage, Use::Attachment) {
        errors.ban(spec.field("storageClassName"), NOT_INLINE);
        if *mode != "Filesystem" {
            errors.ban(mode, "may not specify volumeMode other than Filesystem in the context of inline volumes");
        }
    } else {
        errors.spelled_if_set(spec.field("storageClassName"), names::dns_subdomain);
        errors.choice_if_set(mode, &["Block", "Filesystem"]);
    }
    if let Some(class) = spec.field("volumeAttributesClassName").present() {
        if errors.need_because(class, "an empty string is disallowed") {
            errors.spelled(class, names::dns_subdomain);
        }
        if spec["csi"].is_null() {
            errors.required(spec.field("csi"), "has to be specified when using volumeAttributesClassName");
        }
    }
}

fn validate_standalone(spec: FieldRef, errors: &mut FieldErrors) {
    let capacity = spec.field("capacity");
    if capacity.is_null() {
        errors.required(capacity, "");
    }
    if capacity["storage"].is_null() || capacity.entries().count() > 1 {
        errors.unsupported(capacity, capacity.value.clone(), &["storage"]);
    }
    for (name, _) in capacity.entries().filter(|(_, size)| Quantity::of(size) <= Quantity::default()) {
        super::valid_size(capacity.key(name), errors);
        errors.refuse(capacity.key(name), "must be greater than zero");
    }
    errors.choice_if_set(spec.field("persistentVolumeReclaimPolicy"), &["Delete", "Recycle", "Retain"]);

    if let Some(affinity) = spec.field("nodeAffinity").present() {
        match affinity.field("required").present() {
            Some(selector) => node_selector(selector, errors),
            None => errors.required(affinity.field("required"), "must specify required node constraints"),
        }
    }
}

fn validate_source(kind: &str, spec: FieldRef, usage: Use, errors: &mut FieldErrors) {
    let source = spec.field_as(kind, if kind == "gcePersistentDisk" { "persistentDisk" } else { kind });
    if kind == "csi" {
        return validate_csi(source, errors);
    }
    if kind == "iscsi" {
        return iscsi(source, Some(if let Use::Volume(name) = usage { name } else { "" }), errors);
    }
    volume_source(kind, source, errors);
    let secret = source.field("secretRef");
    match kind {
        "local" => {
            errors.need_spelled(source.field("path"), no_backsteps);
            if spec["nodeAffinity"].is_null() || matches!(usage, Use::Attachment) {
                errors.required(spec.field("nodeAffinity"), "Local volume requires node affinity");
            }
        }
        "cinder" | "storageos" if !secret.is_null() => drop(errors.need(secret.field("namespace"))),
        "azureFile" if source["secretNamespace"] == "" => errors.required(source.field("secretNamespace"), ""),
        "glusterfs" => match source.field("endpointsNamespace") {
            namespace if *namespace == "" => {
                errors.refuse(namespace, "if the endpointnamespace is set, it must be a valid namespace name")
            }
            namespace => errors.spelled_if_set(namespace, names::dns_label),
        },

        _ => {}
    }
}

fn validate_csi(source: FieldRef, errors: &mut FieldErrors) {
    driver_name(source.field("driver"), source["driver"].text(), errors);
    errors.need(source.field("volumeHandle"));
    let secrets =
        ["controllerPublishSecretRef", "controllerExpandSecretRef", "nodePublishSecretRef", "nodeExpandSecretRef"];
    for secret in secrets.into_iter().filter_map(|name| source.field(name).present()) {
        errors.need_spelled(secret.field("name"), names::dns_subdomain);
        errors.need_spelled(secret.field("namespace"), names::dns_label);
    }
}
