//! The steps and checks that many kinds share.

use std::fmt;

use keelson_model::names::Pattern;
use keelson_model::status::FieldErrors;
use keelson_model::{FieldPath, ValueExt, names};
use serde_json::Value;

use crate::Change;
use crate::rules::Rules;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const CONDITION_REASON: Pattern = Pattern {
    rule: "a condition reason must start with alphabetic character, optionally followed by a string of alphanumeric \
           characters or '_,:', and must end with an alphanumeric character or '_'",
    examples: &["my_name", "MY_NAME", "MyName", "ReasonA,ReasonB", "ReasonA:ReasonB"],
    regex: "[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?",
};

/// A value with its place in the object. It lives on the stack, and its path costs nothing until it is printed.
#[derive(Clone, Copy)]
pub struct FieldRef<'a> {
    pub value: &'a Value,
    path: FieldPath<'a>,
}

impl<'a> FieldRef<'a> {
    /// `path` is what causes call it, and is empty for a whole object.
    pub fn new(value: &'a Value, path: &'a str) -> Self {
        Self { value, path: FieldPath::Root(path) }
    }

    pub fn field(&'a self, name: &'a str) -> Self {
        Self { value: &self.value[name], path: FieldPath::Field(&self.path, name) }
    }

    /// A field that upstream's causes call something else.
    pub fn field_as(&'a self, name: &str, called: &'a str) -> Self {
        Self { value: &self.value[name], path: FieldPath::Field(&self.path, called) }
    }

    /// An entry of a map, printed as `map[key]`.
    pub fn key(&'a self, key: &'a str) -> Self {
        Self { value: &self.value[key], path: FieldPath::Key(&self.path, key) }
    }

    pub fn elements(&'a self) -> impl Iterator<Item = Self> {
        let item = move |(index, value)| Self { value, path: FieldPath::Index(&self.path, index) };
        self.value.items().iter().enumerate().map(item)
    }

    /// The same place, with another value in it.
    pub fn with_value(self, value: &'a Value) -> Self {
        Self { value, ..self }
    }

    /// Itself, unless it is absent.
    pub fn present(self) -> Option<Self> {
        (!self.value.is_null()).then_some(self)
    }
}

impl std::ops::Deref for FieldRef<'_> {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.value
    }
}

impl fmt::Display for FieldRef<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.path.with_name_limit(usize::MAX))
    }
}

/// The value at a dotted path, or null.
pub fn value_at<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(object, |value, key| &value[key])
}

/// Whether two parts of objects are the same Go value, by the struct that the table calls `name`, such as
/// `core.v1.PodSpec`. Plain `==` would tell an absent field from a zero that Go always writes.
pub fn semantic_equal(name: &str, left: &Value, right: &Value) -> bool {
    let schema = keelson_model::table::named(name).expect("callers name a struct of the table");
    left == right || keelson_model::equal(left, right, schema)
}

/// For a kind with the `status` subresource: a create has no status, a write to `status` keeps the stored `spec`, and
/// any other write keeps the stored `status`.
pub fn reset_spec_or_status(object: &mut Value, change: Change) {
    let kept = if change.subresource == "status" { "spec" } else { "status" };
    object.set(kept, change.old.map(|old| old[kept].clone()));
}

/// What `reset_spec_or_status` takes back, for `Strategy::reset_fields`.
pub fn spec_or_status_reset_fields(subresource: &str) -> &'static [&'static str] {
    if subresource == "status" { &["spec"] } else { &["status"] }
}

/// Starts `metadata.generation` at 1, and raises it on an update for which `changed(object, old)` holds.
pub fn update_generation(object: &mut Value, change: Change, changed: impl Fn(&Value, &Value) -> bool) {
    match change.old {
        None => object["metadata"].set("generation", 1),
        Some(old) if changed(object, old) => {
            object["metadata"].set("generation", old["metadata"]["generation"].number().saturating_add(1));
        }
        Some(_) => {}
    }
}

pub(crate) fn not_negative(number: FieldRef, errors: &mut FieldErrors) {
    if number.number() < 0 {
        errors.invalid(number, number.number(), "must be greater than or equal to 0");
    }
}

pub fn validate_labels(labels: FieldRef, errors: &mut FieldErrors) {
    for (key, value) in labels.entries() {
        errors.check(labels, key, names::qualified_name);
        errors.check(labels, value.text(), names::label_value);
    }
}

pub fn validate_annotations(annotations: FieldRef, errors: &mut FieldErrors) {
    let mut bytes = 0;
    for (key, value) in annotations.entries() {
        errors.check(annotations, key, |key| names::qualified_name(&key.to_ascii_lowercase()));
        bytes += key.len() + value.text().len();
    }
    if bytes > MAX_ANNOTATION_BYTES {
        errors.too_long(annotations, MAX_ANNOTATION_BYTES);
    }
}

/// A `LabelSelector`. An absent one is valid.
pub(crate) fn label_selector(selector: FieldRef, errors: &mut FieldErrors) {
    validate_labels(selector.field("matchLabels"), errors);
    for expression in selector.field("matchExpressions").elements() {
        let operator = expression.field("operator");
        let values = expression.field("values");
        match (operator.text(), values.items().is_empty()) {
            ("In" | "NotIn", true) => errors.required(values, "must be specified when `operator` is 'In' or 'NotIn'"),
            ("Exists" | "DoesNotExist", false) => {
                errors.forbidden(values, "may not be specified when `operator` is 'Exists' or 'DoesNotExist'");
            }
            ("In" | "NotIn" | "Exists" | "DoesNotExist", _) => {}
            (other, _) => errors.invalid(operator, other, "not a valid selector operator"),
        }
        errors.check(expression.field("key"), expression["key"].text(), names::qualified_name);
        values.elements().for_each(|value| errors.check(value, value.text(), names::label_value));
    }
}

/// A list of `meta.v1.Condition`.
pub(crate) fn conditions(conditions: FieldRef, errors: &mut FieldErrors) {
    let mut types = std::collections::HashSet::new();
    for condition in conditions.elements() {
        let [kind, status, time, reason, message] =
            ["type", "status", "lastTransitionTime", "reason", "message"].map(|name| condition.field(name));
        if !types.insert(kind.text().to_owned()) {
            errors.duplicate(kind, kind.text());
        }
        errors.check(kind, kind.text(), names::qualified_name);
        errors.one_of(status, status.text(), &["False", "True", "Unknown"]);
        if condition["observedGeneration"].number() < 0 {
            errors.refuse(condition.field("observedGeneration"), "must be greater than or equal to zero");
        }
        if time.is_null() {
            errors.required(time, "");
        }
        let word = reason.text();
        let fits = word.starts_with(|first: char| first.is_ascii_alphabetic())
            && !word.ends_with([',', ':'])
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_,:".contains(&byte));
        errors.need_spelled(reason, |_| CONDITION_REASON.require(fits));
        for (text, limit) in [(reason, 1024), (message, 32 << 10)] {
            if text.text().len() > limit {
                errors.too_long(text, limit);
            }
        }
    }
}

/// An `apiVersion`, which may be empty.
pub fn group_version(text: &str) -> names::Check {
    if text.matches('/').count() > 1 {
        Err(format!("unexpected GroupVersion string: {text}").into())
    } else {
        Ok(())
    }
}
