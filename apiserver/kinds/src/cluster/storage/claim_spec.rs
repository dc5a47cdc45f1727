//! What a claim asks of a volume, whether in a PersistentVolumeClaim, a StatefulSet or a pod's ephemeral volume.

use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt, names};
use serde_json::{Value, json};

use crate::cluster::resources::round_resources;
use crate::common::{self, FieldRef};
use crate::rules::Rules;

const ACCESS_MODES: [&str; 4] = ["ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod"];

/// Fills the defaults of a `PersistentVolumeClaimSpec`.
pub fn fill_claim_spec(spec: &mut Value) {
    spec.set_default("volumeMode", "Filesystem");
    round_resources(spec, "resources.requests");
    round_resources(spec, "resources.limits");
}

/// Checks a `PersistentVolumeClaimSpec`.
pub fn claim_spec(spec: FieldRef, errors: &mut FieldErrors) {
    errors.need_because(spec.field("accessModes"), "at least 1 access mode is required");
    common::label_selector(spec.field("selector"), errors);
    access_modes(spec.field("accessModes"), errors);
    let storage = &spec["resources"]["requests"]["storage"];
    if storage.is_null() {
        errors.required(format_args!("{spec}.resources[storage]"), "");
    } else if Quantity::of(storage) <= Quantity::default() {
        errors.invalid(format_args!("{spec}.resources[storage]"), storage.text(), "must be greater than zero");
    }
    class_name(spec.field("storageClassName"), errors);
    if let Some(mode) = spec.field("volumeMode").present() {
        errors.one_of(mode, mode.text(), &["Block", "Filesystem"]);
    }
    data_sources(spec, errors);
    class_name(spec.field("volumeAttributesClassName"), errors);
}

/// An empty one asks for no class.
fn class_name(class: FieldRef, errors: &mut FieldErrors) {
    if !class.text().is_empty() {
        errors.spelled(class, names::dns_subdomain);
    }
}

pub(super) fn access_modes(modes: FieldRef, errors: &mut FieldErrors) {
    modes.items().iter().for_each(|mode| errors.one_of(modes, mode.text(), &ACCESS_MODES));
    let has = |mode: &&str| modes.items().iter().any(|each| each == mode);
    if has(&"ReadWriteOncePod") && ACCESS_MODES[..3].iter().any(has) {
        errors.forbidden(modes, "may not use ReadWriteOncePod with other access modes");
    }
}

fn data_sources(spec: FieldRef, errors: &mut FieldErrors) {
    let source = spec.field("dataSource");
    let reference = spec.field("dataSourceRef");
    for source in [source, reference].into_iter().filter_map(FieldRef::present) {
        for part in ["name", "kind"].map(|name| source.field(name)) {
            if part.text().is_empty() {
                errors.required(part, "");
            }
        }
        match source["apiGroup"].text() {
            "" if source["kind"] == "PersistentVolumeClaim" => {}
            "" => errors.invalid(
                source,
                source["kind"].text(),
                "must be 'PersistentVolumeClaim' when referencing the default apiGroup",
            ),
            group => errors.check(source.field("apiGroup"), group, names::dns_subdomain),
        }
    }
    let namespace = reference.field("namespace");
    if !namespace.text().is_empty() {
        errors.check(namespace, namespace.text(), names::dns_label);
        if !source.is_null() {
            let why = "may not be specified when dataSourceRef.namespace is specified";
            errors.invalid(spec, json!({}), why);
        }
    } else if !source.is_null() && !reference.is_null() {
        let differs = |key: &&str| source[key].text() != reference[key].text();
        if source["apiGroup"] != reference["apiGroup"] || ["kind", "name"].iter().any(differs) {
            errors.invalid(spec, json!({}), "must match dataSourceRef");
        }
    }
}
