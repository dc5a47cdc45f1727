//! A `PersistentVolumeClaimSpec`, whether it is in a claim, in a StatefulSet or in a pod's ephemeral volume.

use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt, names};
use serde_json::{Value, json};

use crate::cluster::resources::round_resources;
use crate::common::{self, FieldRef};
use crate::rules::FieldChecks;

const ACCESS_MODES: [&str; 4] = ["ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod"];

pub fn set_claim_spec_defaults(spec: &mut Value) {
    spec.set_default("volumeMode", "Filesystem");
    round_resources(spec, "resources.requests");
    round_resources(spec, "resources.limits");
}

pub fn validate_claim_spec(spec: FieldRef, errors: &mut FieldErrors) {
    errors.require_with_detail(spec.field("accessModes"), "at least 1 access mode is required");
    common::validate_label_selector(spec.field("selector"), errors);
    validate_access_modes(spec.field("accessModes"), errors);
    let storage = &spec["resources"]["requests"]["storage"];
    if storage.is_null() {
        errors.required(format_args!("{spec}.resources[storage]"), "");
    } else if Quantity::of(storage) <= Quantity::default() {
        errors.invalid(format_args!("{spec}.resources[storage]"), storage.text(), "must be greater than zero");
    }
    validate_class_name(spec.field("storageClassName"), errors);
    errors.one_of_if_set(spec.field("volumeMode"), &["Block", "Filesystem"]);
    validate_data_sources(spec, errors);
    validate_class_name(spec.field("volumeAttributesClassName"), errors);
}

/// An empty name asks for no class.
fn validate_class_name(class: FieldRef, errors: &mut FieldErrors) {
    if !class.text().is_empty() {
        errors.check_string(class, names::dns_subdomain);
    }
}

pub(super) fn validate_access_modes(modes: FieldRef, errors: &mut FieldErrors) {
    for mode in modes.items() {
        errors.one_of(modes, mode.text(), &ACCESS_MODES);
    }
    let has = |mode: &str| modes.items().iter().any(|listed| listed == mode);
    if has("ReadWriteOncePod") && (has("ReadOnlyMany") || has("ReadWriteMany") || has("ReadWriteOnce")) {
        errors.forbidden(modes, "may not use ReadWriteOncePod with other access modes");
    }
}

/// `dataSource` and the newer `dataSourceRef` must name the same object. Only the newer may name a namespace.
fn validate_data_sources(spec: FieldRef, errors: &mut FieldErrors) {
    let source = spec.field("dataSource");
    let reference = spec.field("dataSourceRef");
    validate_data_source(source, errors);
    validate_data_source(reference, errors);
    let namespace = reference.field("namespace");
    if !namespace.text().is_empty() {
        errors.check_string(namespace, names::dns_label);
        if !source.is_null() {
            let detail = "may not be specified when dataSourceRef.namespace is specified";
            errors.invalid(spec, json!({}), detail);
        }
    } else if !source.is_null() && !reference.is_null() {
        let differs = |key: &&str| source[key].text() != reference[key].text();
        if source["apiGroup"] != reference["apiGroup"] || ["kind", "name"].iter().any(differs) {
            errors.invalid(spec, json!({}), "must match dataSourceRef");
        }
    }
}

fn validate_data_source(source: FieldRef, errors: &mut FieldErrors) {
    if source.is_null() {
        return;
    }
    errors.require_fields(source, &["name", "kind"]);
    let group = source.field("apiGroup");
    if !group.text().is_empty() {
        errors.check_string(group, names::dns_subdomain);
    } else if source["kind"] != "PersistentVolumeClaim" {
        let detail = "must be 'PersistentVolumeClaim' when referencing the default apiGroup";
        errors.invalid(source, source["kind"].text(), detail);
    }
}
