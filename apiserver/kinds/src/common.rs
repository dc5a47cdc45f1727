//! The parts of a strategy that built-in and custom kinds share: the status subresource, `metadata.generation`, and
//! the validation of labels, annotations, label selectors and conditions.

use std::collections::HashSet;

use keelson_model::names::{self, Check, Pattern};
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, table};
use serde_json::Value;

use crate::Change;
pub use crate::field_ref::FieldRef;
use crate::rules::FieldChecks;

/// The limit on the keys and values of all of an object's annotations together.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const MAX_CONDITION_REASON_BYTES: usize = 1024;
const MAX_CONDITION_MESSAGE_BYTES: usize = 32 << 10;
const CONDITION_REASON: Pattern = Pattern {
    rule: "a condition reason must start with alphabetic character, optionally followed by a string of alphanumeric \
           characters or '_,:', and must end with an alphanumeric character or '_'",
    examples: &["my_name", "MY_NAME", "MyName", "ReasonA,ReasonB", "ReasonA:ReasonB"],
    regex: "[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?",
};

/// The value at a dotted path such as `spec.replicas`, or null if there is none.
pub fn value_at<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(object, |value, key| &value[key])
}

/// Whether two values would decode to equal Go structs of the type `type_name`, such as `core.v1.PodSpec`.
///
/// Plain `==` is too strict: it tells an absent field from a zero that Go always writes.
pub fn semantic_equal(type_name: &str, left: &Value, right: &Value) -> bool {
    let schema = table::named(type_name).expect("callers name a struct of the table");
    left == right || keelson_model::equal(left, right, schema)
}

/// Undoes what a write may not change in a kind with the `status` subresource. A create gets no status, a write to
/// `status` keeps the stored `spec`, and any other write keeps the stored `status`.
pub fn reset_spec_or_status(object: &mut Value, change: Change) {
    let reset_field = if change.subresource == "status" { "spec" } else { "status" };
    object.set(reset_field, change.old.map(|old| old[reset_field].clone()));
}

/// The fields that [`reset_spec_or_status`] resets, for [`Strategy::reset_fields`](crate::Strategy::reset_fields).
pub fn spec_or_status_reset_fields(subresource: &str) -> &'static [&'static str] {
    if subresource == "status" { &["spec"] } else { &["status"] }
}

/// Sets `metadata.generation` to 1 on a create, and raises it on an update for which `changed(object, old)` is true.
pub fn update_generation(object: &mut Value, change: Change, changed: impl Fn(&Value, &Value) -> bool) {
    match change.old {
        None => object["metadata"].set("generation", 1),
        Some(old) if changed(object, old) => {
            object["metadata"].set("generation", old["metadata"]["generation"].number().saturating_add(1));
        }
        Some(_) => {}
    }
}

/// Validates the keys and values of a map of labels. Errors name the map, not the entry.
pub fn validate_labels(labels: FieldRef, errors: &mut FieldErrors) {
    for (key, value) in labels.entries() {
        errors.check(labels, key, names::qualified_name);
        errors.check(labels, value.text(), names::label_value);
    }
}

/// Validates the keys and the total size of a map of annotations. Unlike a label's, a key's prefix may have capitals.
pub fn validate_annotations(annotations: FieldRef, errors: &mut FieldErrors) {
    let mut total_bytes = 0;
    for (key, value) in annotations.entries() {
        errors.check(annotations, key, |key| names::qualified_name(&key.to_ascii_lowercase()));
        total_bytes += key.len() + value.text().len();
    }
    if total_bytes > MAX_ANNOTATION_BYTES {
        errors.too_long(annotations, MAX_ANNOTATION_BYTES);
    }
}

/// Validates a `meta.v1.LabelSelector`. An absent selector is valid.
pub(crate) fn validate_label_selector(selector: FieldRef, errors: &mut FieldErrors) {
    validate_labels(selector.field("matchLabels"), errors);
    for expression in selector.field("matchExpressions").elements() {
        let operator = expression.field("operator");
        let values = expression.field("values");
        let has_values = !values.items().is_empty();
        match operator.text() {
            "In" | "NotIn" if !has_values => {
                errors.required(values, "must be specified when `operator` is 'In' or 'NotIn'");
            }
            "Exists" | "DoesNotExist" if has_values => {
                errors.forbidden(values, "may not be specified when `operator` is 'Exists' or 'DoesNotExist'");
            }
            "In" | "NotIn" | "Exists" | "DoesNotExist" => {}
            other => errors.invalid(operator, other, "not a valid selector operator"),
        }
        errors.check_string(expression.field("key"), names::qualified_name);
        for value in values.elements() {
            errors.check_string(value, names::label_value);
        }
    }
}

/// Validates a list of `meta.v1.Condition`, in which each type may appear once.
pub(crate) fn validate_conditions(conditions: FieldRef, errors: &mut FieldErrors) {
    let mut seen_types = HashSet::new();
    for condition in conditions.elements() {
        let condition_type = condition.value["type"].text();
        if !seen_types.insert(condition_type) {
            errors.duplicate(condition.field("type"), condition_type);
        }
        validate_condition(condition, errors);
    }
}

fn validate_condition(condition: FieldRef, errors: &mut FieldErrors) {
    errors.check_string(condition.field("type"), names::qualified_name);
    let status = condition.field("status");
    errors.check_one_of(status, &["False", "True", "Unknown"]);
    if condition["observedGeneration"].number() < 0 {
        errors.invalid_field(condition.field("observedGeneration"), "must be greater than or equal to zero");
    }
    if condition["lastTransitionTime"].is_null() {
        errors.required(condition.field("lastTransitionTime"), "");
    }
    errors.require_valid(condition.field("reason"), check_condition_reason);
    errors.check_max_bytes(condition.field("reason"), MAX_CONDITION_REASON_BYTES);
    errors.check_max_bytes(condition.field("message"), MAX_CONDITION_MESSAGE_BYTES);
}

fn check_condition_reason(reason: &str) -> Check {
    let matches_pattern = reason.starts_with(|first: char| first.is_ascii_alphabetic())
        && !reason.ends_with([',', ':'])
        && reason.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_,:".contains(&byte));
    CONDITION_REASON.require(matches_pattern)
}

/// Checks the form of an `apiVersion`: a version, perhaps after a group and a slash. It may be empty.
pub fn group_version(api_version: &str) -> Check {
    if api_version.matches('/').count() > 1 {
        return Err(format!("unexpected GroupVersion string: {api_version}").into());
    }
    Ok(())
}
