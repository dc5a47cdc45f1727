//! The spec of a PersistentVolume, which a VolumeAttachment may also hold. Its sources follow the rules for a pod's
//! volumes, except that they name their secrets' namespaces.

use keelson_model::status::Causes;
use keelson_model::{Fields, Quantity, names};
use serde_json::Value;

use super::claim_spec::access_modes;
use crate::cluster::resources::round_resources;
use crate::cluster::steps::driver_name;
use crate::common::Place;
use crate::rules::{Rules, no_backsteps};
use crate::workloads::{fill_volume_sources, node_selector, volume_source};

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

pub fn validate(spec: Place, usage: Use, causes: &mut Causes) {
    access_modes(spec.field("accessModes"), causes);
    match usage {
        Use::Volume(_) => validate_standalone(spec, causes),
        Use::Attachment => validate_inline(spec, causes),
    }
    let mut given = SOURCES.into_iter().filter(|source| !spec[source].is_null());
    match given.next() {
        Some(first) => validate_source(first, spec, usage, causes),
        None => causes.required(spec, "must specify a volume type"),
    }
    for extra in given {
        // Upstream lets this one stand beside an earlier source.
        if extra == "flexVolume" {
            validate_source(extra, spec, usage, causes);
            continue;
        }
        let called = if extra == "cephfs" { "cephFS" } else { extra };
        causes.forbidden(spec.field(called), "may not specify more than 1 volume type");
    }
    let is_root = |path: &str| path.starts_with('/') && path.split('/').all(|part| matches!(part, "" | "." | ".."));
    if is_root(spec["hostPath"]["path"].text()) && spec["persistentVolumeReclaimPolicy"] == "Recycle" {
        causes
            .forbidden(spec.field("persistentVolumeReclaimPolicy"), "may not be 'recycle' for a hostPath mount of '/'");
    }
    if let Some(class) = spec.field("volumeAttributesClassName").present() {
        causes.need_spelled(class, names::dns_subdomain);
        if spec["csi"].is_null() {
            causes.required(spec.field("csi"), "has to be specified when using volumeAttributesClassName");
        }
    }
}

fn validate_standalone(spec: Place, causes: &mut Causes) {
    let capacity = spec.field("capacity");
    if capacity.is_null() {
        causes.required(capacity, "");
    }
    let other = capacity.entries().map(|(name, _)| name.as_str()).find(|name| *name != "storage");
    causes.one_of(capacity, other.unwrap_or(if capacity.is_null() { "" } else { "storage" }), &["storage"]);
    for (name, _) in capacity.entries().filter(|(_, size)| Quantity::of(size) <= Quantity::default()) {
        causes.refuse(capacity.key(name), "must be greater than zero");
    }
    causes.choice_if_set(spec.field("persistentVolumeReclaimPolicy"), &["Delete", "Recycle", "Retain"]);
    causes.choice_if_set(spec.field("volumeMode"), &["Block", "Filesystem"]);
    causes.spelled_if_set(spec.field("storageClassName"), names::dns_subdomain);
    if let Some(affinity) = spec.field("nodeAffinity").present() {
        match affinity.field("required").present() {
            Some(selector) => node_selector(selector, causes),
            None => causes.required(affinity.field("required"), "must specify required node constraints"),
        }
    }
}

fn validate_inline(spec: Place, causes: &mut Causes) {
    for field in ["claimRef", "capacity", "nodeAffinity", "storageClassName"] {
        causes.ban(spec.field(field), "may not be specified in the context of inline volumes");
    }
    for (field, only) in [("persistentVolumeReclaimPolicy", "Retain"), ("volumeMode", "Filesystem")] {
        if spec[field] != only {
            causes.ban(spec.field(field), &format!("may only be {only} in the context of inline volumes"));
        }
    }
    if spec["csi"].is_null() {
        causes.required(spec.field("csi"), "has to be specified in the context of inline volumes");
    }
}

fn validate_source(kind: &str, spec: Place, usage: Use, causes: &mut Causes) {
    let source = spec.field_as(kind, if kind == "gcePersistentDisk" { "persistentDisk" } else { kind });
    if kind == "csi" {
        return validate_csi(source, causes);
    }
    volume_source(kind, source, causes);
    let secret = source.field("secretRef");
    match kind {
        "local" => {
            causes.need_spelled(source.field("path"), no_backsteps);
            if spec["nodeAffinity"].is_null() || matches!(usage, Use::Attachment) {
                causes.required(spec.field("nodeAffinity"), "Local volume requires node affinity");
            }
        }
        "cinder" | "storageos" if !secret.is_null() => drop(causes.need(secret.field("namespace"))),
        "azureFile" if source["secretNamespace"] == "" => causes.required(source.field("secretNamespace"), ""),
        "glusterfs" => {
            causes.spelled_if_set(source.field("endpointsNamespace"), names::dns_label);
        }
        "iscsi" => {
            if !secret.is_null() {
                causes.need(secret.field("name"));
            }
            let name = if let Use::Volume(name) = usage { name } else { "" };
            if !source["initiatorName"].is_null() && name.len() + 1 + source["targetPortal"].text().len() > 64 {
                let why = "Total length of <volume name>:<iscsi.targetPortal> must be under 64 characters if \
                           iscsi.initiatorName is specified.";
                causes.invalid(source.field("targetportal"), source["targetPortal"].text(), why);
            }
        }
        _ => {}
    }
}

fn validate_csi(source: Place, causes: &mut Causes) {
    driver_name(source.field("driver"), source["driver"].text(), causes);
    causes.need(source.field("volumeHandle"));
    let secrets =
        ["controllerPublishSecretRef", "controllerExpandSecretRef", "nodePublishSecretRef", "nodeExpandSecretRef"];
    for secret in secrets.into_iter().filter_map(|name| source.field(name).present()) {
        causes.need_spelled(secret.field("name"), names::dns_subdomain);
        causes.need_spelled(secret.field("namespace"), names::dns_label);
    }
}
