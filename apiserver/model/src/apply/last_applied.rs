//! Lets kubectl move an object between client-side and server-side apply.
//!
//! Client-side apply keeps the configuration that it last applied in an annotation.

use serde_json::Value;

use super::configuration;
use super::difference::{Difference, Zeros};
use super::field_set::{self, FieldSet};
use super::merge_schema::Node;
use crate::ValueExt;
use crate::go_format::to_go_json;

/// The only manager that gets this treatment.
pub(super) const KUBECTL: &str = "kubectl";
const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The limit on all the annotations of an object together.
const MAX_ANNOTATIONS_BYTES: usize = 256 * 1024;

/// The fields that are still as the last client-side apply left them. kubectl takes these over without a conflict.
pub(super) fn unchanged_fields(root: &Node, live: &Value) -> FieldSet {
    let last_applied: Value = live["metadata"]["annotations"][ANNOTATION].text().parse().unwrap_or_default();
    if last_applied["apiVersion"] != live["apiVersion"] || configuration::validate(root, &last_applied).is_err() {
        return FieldSet::new();
    }
    let mut fields = configuration::claimed_fields(root, &last_applied);
    let changed_since = Difference::between(root, &last_applied, live, Zeros::Significant);
    field_set::subtract(&mut fields, &changed_since.written);
    field_set::subtract(&mut fields, &changed_since.removed);
    fields
}

/// If the object has the annotation, puts `configuration` in it, so that a later client-side apply compares with that.
/// The annotation is dropped instead if it would make the object invalid by its size.
pub(super) fn update_annotation(object: &mut Value, configuration: &Value) {
    let Some(annotations) = object.pointer_mut("/metadata/annotations") else { return };
    if annotations[ANNOTATION].text().is_empty() {
        return;
    }

    let mut last_applied = configuration.clone();
    if let Some(applied_annotations) = last_applied.pointer_mut("/metadata/annotations") {
        applied_annotations.take_field(ANNOTATION);
    }
    annotations.set(ANNOTATION, to_go_json(&last_applied) + "\n");

    let total_bytes: usize = annotations.entries().map(|(key, value)| key.len() + value.text().len()).sum();
    if total_bytes > MAX_ANNOTATIONS_BYTES {
        annotations.take_field(ANNOTATION);
    }
}
