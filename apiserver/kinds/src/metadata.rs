//! The rules for `metadata`, which every kind shares.

use std::collections::HashSet;

use keelson_model::Fields;
use keelson_model::names::{self, Check};
use keelson_model::status::Causes;
use serde_json::Value;

use crate::Strategy;
use crate::common::{self, Place};

/// Removed by whoever has emptied a namespace.
pub const KUBERNETES_FINALIZER: &str = "kubernetes";
pub const ORPHAN: &str = "orphan";
pub const FOREGROUND: &str = "foregroundDeletion";

/// Drops what is never stored: the self link, and exact repeats of an owner, of which it warns.
pub fn tidy(metadata: &mut Value) -> Option<String> {
    metadata.take_field("selfLink");
    let owners = metadata.get_mut("ownerReferences")?.as_array_mut().filter(|owners| owners.len() > 1)?;
    let mut seen = HashSet::new();
    let repeats: Vec<_> = owners.extract_if(.., |owner| !seen.insert(owner.clone())).collect();
    let uids = repeats.iter().map(|owner| owner["uid"].text()).collect::<Vec<_>>().join(", ");
    let warning = ".metadata.ownerReferences contains duplicate entries; API server dedups owner references in 1.20+, \
                   and may reject such requests as early as 1.24; please fix your requests; duplicate UID(s) observed";
    (!repeats.is_empty()).then(|| format!("{warning}: {uids}"))
}

pub fn validate(metadata: &Value, old: Option<&Value>, strategy: &dyn Strategy, causes: &mut Causes) {
    if let Some(prefix) = metadata["generateName"].as_str() {
        // A prefix may end with a dash, since more will follow.
        let whole = |prefix: &str| if prefix.ends_with('-') { format!("{prefix}a") } else { prefix.to_owned() };
        causes.check("metadata.generateName", prefix, |prefix| strategy.check_name(&whole(prefix)));
    }
    match metadata["name"].as_str() {
        Some(name) => causes.check("metadata.name", name, |name| strategy.check_name(name)),
        None => causes.required("metadata.name", "name or generateName is required"),
    }
    if let Some(generation @ ..0) = metadata["generation"].as_i64() {
        causes.invalid("metadata.generation", generation, "must be greater than or equal to 0");
    }
    common::labels(Place::new(&metadata["labels"], "metadata.labels"), causes);
    common::annotations(Place::new(&metadata["annotations"], "metadata.annotations"), causes);
    validate_owners(metadata["ownerReferences"].items(), causes);
    let finalizers = metadata["finalizers"].items();
    for finalizer in finalizers {
        causes.check("metadata.finalizers", finalizer.text(), names::qualified_name);
    }
    if [ORPHAN, FOREGROUND].iter().all(|name| finalizers.iter().any(|finalizer| finalizer == name)) {
        causes.invalid("metadata.finalizers", finalizers, "orphan and foregroundDeletion cannot both be set");
    }
    if let Some(old) = old {
        validate_change(metadata, old, causes);
    }
}

fn validate_owners(owners: &[Value], causes: &mut Causes) {
    const FIELD: &str = "metadata.ownerReferences";
    for owner in owners {
        let api_version = owner["apiVersion"].text();
        let version = api_version.split_once('/').map_or(api_version, |(_, version)| version);
        if version.is_empty() || version.contains('/') {
            causes.invalid(format_args!("{FIELD}.apiVersion"), api_version, "version must not be empty");
        }
        for key in ["kind", "name", "uid"].into_iter().filter(|key| owner[key].text().is_empty()) {
            causes.invalid(format_args!("{FIELD}.{key}"), "", "must not be empty");
        }
        if api_version == "v1" && owner["kind"] == "Event" {
            causes.invalid(FIELD, owner.clone(), "an Event cannot be an owner");
        }
    }
    if owners.iter().filter(|owner| owner["controller"] == true).count() > 1 {
        causes.invalid(FIELD, owners, "Only one reference can have Controller set to true");
    }
}

fn validate_change(metadata: &Value, old: &Value, causes: &mut Causes) {
    if !old["deletionTimestamp"].is_null() {
        let before: HashSet<_> = old["finalizers"].items().iter().collect();
        if let Some(added) = metadata["finalizers"].items().iter().find(|finalizer| !before.contains(finalizer)) {
            let why = format!("no new finalizers can be added if the object is being deleted, found {added}");
            causes.forbidden("metadata.finalizers", &why);
        }
    }
    for key in ["uid", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        causes.immutable(format_args!("metadata.{key}"), &metadata[key], &old[key]);
    }
}

/// The core group's kinds, unlike the others, want a domain on all but the standard finalizers.
pub(crate) fn validate_core_finalizers(object: &Value, causes: &mut Causes) {
    for (index, finalizer) in object["metadata"]["finalizers"].items().iter().enumerate() {
        causes.check(format_args!("metadata.finalizers[{index}]"), finalizer.text(), core_finalizer);
    }
}

pub(crate) fn core_finalizer(name: &str) -> Check {
    if name.contains('/') || [KUBERNETES_FINALIZER, ORPHAN, FOREGROUND].contains(&name) {
        return Ok(());
    }
    Err("name is neither a standard finalizer name nor is it fully qualified")
}
