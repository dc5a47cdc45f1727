//! What a claim asks of a volume, whether in a PersistentVolumeClaim, a StatefulSet or a pod's ephemeral volume.

use keelson_model::status::Causes;
use keelson_model::{Fields, Quantity, names};
use serde_json::{Value, json};

use crate::cluster::resources::round_resources;
use crate::common::{self, Place};
use crate::rules::Rules;

const ACCESS_MODES: [&str; 4] = ["ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod"];

/// Fills the defaults of a `PersistentVolumeClaimSpec`.
pub fn fill_claim_spec(spec: &mut Value) {
    spec.or_set("volumeMode", "Filesystem");
    round_resources(spec, "resources.requests");
    round_resources(spec, "resources.limits");
}

/// Checks a `PersistentVolumeClaimSpec`.
pub fn claim_spec(spec: Place, causes: &mut Causes) {
    causes.need_because(spec.field("accessModes"), "at least 1 access mode is required");
    common::label_selector(spec.field("selector"), causes);
    access_modes(spec.field("accessModes"), causes);
    let storage = &spec["resources"]["requests"]["storage"];
    if storage.is_null() {
        causes.required(format_args!("{spec}.resources[storage]"), "");
    } else if Quantity::of(storage) <= Quantity::default() {
        causes.invalid(format_args!("{spec}.resources[storage]"), storage.text(), "must be greater than zero");
    }
    class_name(spec.field("storageClassName"), causes);
    if let Some(mode) = spec.field("volumeMode").present() {
        causes.one_of(mode, mode.text(), &["Block", "Filesystem"]);
    }
    data_sources(spec, causes);
    class_name(spec.field("volumeAttributesClassName"), causes);
}

/// An empty one asks for no class.
fn class_name(class: Place, causes: &mut Causes) {
    if !class.text().is_empty() {
        causes.spelled(class, names::dns_subdomain);
    }
}

pub(super) fn access_modes(modes: Place, causes: &mut Causes) {
    modes.items().iter().for_each(|mode| causes.one_of(modes, mode.text(), &ACCESS_MODES));
    let has = |mode: &&str| modes.items().iter().any(|each| each == mode);
    if has(&"ReadWriteOncePod") && ACCESS_MODES[..3].iter().any(has) {
        causes.forbidden(modes, "may not use ReadWriteOncePod with other access modes");
    }
}

fn data_sources(spec: Place, causes: &mut Causes) {
    let source = spec.field("dataSource");
    let reference = spec.field("dataSourceRef");
    for source in [source, reference].into_iter().filter_map(Place::present) {
        for part in ["name", "kind"].map(|name| source.field(name)) {
            if part.text().is_empty() {
                causes.required(part, "");
            }
        }
        match source["apiGroup"].text() {
            "" if source["kind"] == "PersistentVolumeClaim" => {}
            "" => causes.invalid(
                source,
                source["kind"].text(),
                "must be 'PersistentVolumeClaim' when referencing the default apiGroup",
            ),
            group => causes.check(source.field("apiGroup"), group, names::dns_subdomain),
        }
    }
    let namespace = reference.field("namespace");
    if !namespace.text().is_empty() {
        causes.check(namespace, namespace.text(), names::dns_label);
        if !source.is_null() {
            let why = "may not be specified when dataSourceRef.namespace is specified";
            causes.invalid(spec, json!({}), why);
        }
    } else if !source.is_null() && !reference.is_null() {
        let differs = |key: &&str| source[key].text() != reference[key].text();
        if source["apiGroup"] != reference["apiGroup"] || ["kind", "name"].iter().any(differs) {
            causes.invalid(spec, json!({}), "must match dataSourceRef");
        }
    }
}
