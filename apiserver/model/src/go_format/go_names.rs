//! The names and the order of the fields of upstream's internal Go types, which appear in validation messages.
//!
//! The table of kinds describes only the served types. An internal type mostly has the same fields in the same order,
//! each named like its JSON field with a capital first letter. This module lists the exceptions.

use std::borrow::Cow;

use crate::schema::{Field, Struct};
use crate::table;

pub(super) const POD_SPEC: &str = "core.v1.PodSpec";

/// The fields of a served `PodSpec` that the internal type keeps in its `PodSecurityContext`.
pub(super) const HOST_NAMESPACE_FIELDS: [&str; 5] =
    ["hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace", "hostUsers"];

/// The words that Go writes in capitals at the start of a name.
const INITIALISMS: [&str; 25] = [
    "api", "aws", "ca", "cel", "cidr", "csi", "dns", "fc", "fs", "gce", "gmsa", "grpc", "http", "ip", "iqn", "iscsi",
    "nfs", "os", "pd", "rbd", "se", "ssl", "tcp", "tls", "tty",
];

/// The fields of the internal type of `schema`, in Go's order.
pub(super) fn internal_fields(schema: &Struct) -> Vec<&Field> {
    let Some(names) = internal_order(&schema.name) else {
        return schema.fields.iter().collect();
    };
    // A name that the struct itself lacks is one of `HOST_NAMESPACE_FIELDS`.
    names
        .iter()
        .filter_map(|name| schema.field(name).or_else(|| table::named(POD_SPEC)?.field(name)))
        .collect()
}

/// The Go name of the field of `schema` that JSON calls `json_name`.
pub(super) fn go_name(schema: &Struct, json_name: &str) -> Cow<'static, str> {
    if let Some(name) = irregular_go_name(schema.kind(), json_name) {
        return name.into();
    }
    let first_word = json_name.split(|letter: char| !letter.is_ascii_lowercase()).next().unwrap_or_default();
    let capitals = if INITIALISMS.contains(&first_word) { first_word.len() } else { 1 };
    let (start, rest) = json_name.split_at(capitals);
    format!("{}{rest}", start.to_ascii_uppercase()).into()
}

/// The Go names that do not follow from the JSON names.
fn irregular_go_name(struct_name: &str, json_name: &str) -> Option<&'static str> {
    // A prefix covers a family of structs, such as `RBDVolumeSource` and `RBDPersistentVolumeSource`.
    let is_in = |prefix: &str| struct_name.starts_with(prefix);
    Some(match json_name {
        "cephfs" => "CephFS",
        "storageos" => "StorageOS",
        "uid" => "UID",
        "url" => "URL",
        "id" if is_in("JSONSchemaProps") => "ID",
        "$ref" if is_in("JSONSchemaProps") => "Ref",
        "$schema" if is_in("JSONSchemaProps") => "Schema",
        "x-kubernetes-embedded-resource" if is_in("JSONSchemaProps") => "XEmbeddedResource",
        "x-kubernetes-int-or-string" if is_in("JSONSchemaProps") => "XIntOrString",
        "x-kubernetes-list-map-keys" if is_in("JSONSchemaProps") => "XListMapKeys",
        "x-kubernetes-list-type" if is_in("JSONSchemaProps") => "XListType",
        "x-kubernetes-map-type" if is_in("JSONSchemaProps") => "XMapType",
        "x-kubernetes-preserve-unknown-fields" if is_in("JSONSchemaProps") => "XPreserveUnknownFields",
        "x-kubernetes-validations" if is_in("JSONSchemaProps") => "XValidations",
        "diskURI" if is_in("AzureDisk") => "DataDiskURI",
        "jsonPath" if is_in("CustomResource") => "JSONPath",
        "jsonPath" if is_in("SelectableField") => "JSONPath",
        "bool" if is_in("DeviceAttribute") => "BoolValue",
        "int" if is_in("DeviceAttribute") => "IntValue",
        "string" if is_in("DeviceAttribute") => "StringValue",
        "version" if is_in("DeviceAttribute") => "VersionValue",
        "wwids" if is_in("FC") => "WWIDs",
        "endpoints" if is_in("Glusterfs") => "EndpointsName",
        "chapAuthDiscovery" if is_in("ISCSI") => "DiscoveryCHAPAuth",
        "chapAuthSession" if is_in("ISCSI") => "SessionCHAPAuth",
        "pdID" if is_in("Photon") => "PdID",
        "image" if is_in("RBD") => "RBDImage",
        "monitors" if is_in("RBD") => "CephMonitors",
        "pool" if is_in("RBD") => "RBDPool",
        "user" if is_in("RBD") => "RadosUser",
        _ => return None,
    })
}

/// The JSON names of an internal type's fields, if they are not the served fields in the served order.
#[rustfmt::skip]
fn internal_order(struct_name: &str) -> Option<&'static [&'static str]> {
    Some(match struct_name {
        POD_SPEC => &[
            "volumes", "initContainers", "containers", "ephemeralContainers", "restartPolicy",
            "terminationGracePeriodSeconds", "activeDeadlineSeconds", "dnsPolicy", "nodeSelector",
            "serviceAccountName", "automountServiceAccountToken", "nodeName", "securityContext", "imagePullSecrets",
            "hostname", "subdomain", "setHostnameAsFQDN", "affinity", "schedulerName", "tolerations", "hostAliases",
            "priorityClassName", "priority", "preemptionPolicy", "dnsConfig", "readinessGates", "runtimeClassName",
            "overhead", "enableServiceLinks", "topologySpreadConstraints", "os", "schedulingGates", "resourceClaims",
            "resources", "hostnameOverride",
        ],
        "core.v1.PodSecurityContext" => &[
            "hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace", "hostUsers", "seLinuxOptions",
            "windowsOptions", "runAsUser", "runAsGroup", "runAsNonRoot", "supplementalGroups",
            "supplementalGroupsPolicy", "fsGroup", "fsGroupChangePolicy", "sysctls", "seccompProfile",
            "appArmorProfile", "seLinuxChangePolicy",
        ],
        "apiextensions.v1.JSONSchemaProps" => &[
            "id", "$schema", "$ref", "description", "type", "nullable", "format", "title", "default", "maximum",
            "exclusiveMaximum", "minimum", "exclusiveMinimum", "maxLength", "minLength", "pattern", "maxItems",
            "minItems", "uniqueItems", "multipleOf", "enum", "maxProperties", "minProperties", "required", "items",
            "allOf", "oneOf", "anyOf", "not", "properties", "additionalProperties", "patternProperties",
            "dependencies", "additionalItems", "definitions", "externalDocs", "example",
            "x-kubernetes-preserve-unknown-fields", "x-kubernetes-embedded-resource", "x-kubernetes-int-or-string",
            "x-kubernetes-list-map-keys", "x-kubernetes-list-type", "x-kubernetes-map-type",
            "x-kubernetes-validations",
        ],
        "core.v1.VolumeSource" => &[
            "hostPath", "emptyDir", "gcePersistentDisk", "awsElasticBlockStore", "gitRepo", "secret", "nfs", "iscsi",
            "glusterfs", "persistentVolumeClaim", "rbd", "quobyte", "flexVolume", "cinder", "cephfs", "flocker",
            "downwardAPI", "fc", "azureFile", "configMap", "vsphereVolume", "azureDisk", "photonPersistentDisk",
            "projected", "portworxVolume", "scaleIO", "storageos", "csi", "ephemeral", "image",
        ],
        "core.v1.PersistentVolumeSource" => &[
            "gcePersistentDisk", "awsElasticBlockStore", "hostPath", "glusterfs", "nfs", "rbd", "quobyte", "iscsi",
            "flexVolume", "cinder", "cephfs", "fc", "flocker", "azureFile", "vsphereVolume", "azureDisk",
            "photonPersistentDisk", "portworxVolume", "scaleIO", "local", "storageos", "csi",
        ],
        _ => return None,
    })
}
