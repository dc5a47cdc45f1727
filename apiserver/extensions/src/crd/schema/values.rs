//! Validates a value against its schema's OpenAPI keywords, with kube-apiserver's messages in kube-apiserver's order.
//!
//! This module walks the value and checks its types. The other keywords are in `constraints`.
//!
//! On an update, the errors of a part that has not changed are dropped. Kubernetes calls this ratcheting: it lets a
//! schema become stricter without making stored objects impossible to update.

use std::fmt::Display;

use keelson_model::FieldPath;
use keelson_model::go_format::Quoted;
use keelson_model::status::FieldErrors;
use serde_json::{Map, Value};

use super::constraints::is_integer;
use super::{AdditionalProperties, Node, OldValue};

/// How many checks a value passed. When every alternative of an `anyOf` or a `oneOf` fails, the errors of the one with
/// the highest score are reported.
pub(super) type Score = usize;

/// What any value scores before its type is checked.
const BASE_SCORE: Score = 5;

/// What the validated value is as a whole. The fields of its errors are named from there.
#[derive(Clone, Copy)]
pub enum ValueRoot<'a> {
    /// A custom object.
    Object,
    /// The `status` of a custom object.
    Status,
    /// A schema's default, with its path in the definition.
    Default(&'a str),
}

/// One part of the validated value.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    root: ValueRoot<'a>,
    pub value: &'a Value,
    old: Option<OldValue<'a>>,
    /// The path from the root, which does not include the root's own name.
    pub path: &'a FieldPath<'a>,
}

impl Node {
    /// Validates `value` and all its parts. `old` is the stored value, on an update.
    pub fn validate_values(&self, root: ValueRoot, value: &Value, old: Option<OldValue>, errors: &mut FieldErrors) {
        self.validate_ratcheting(Cursor { root, value, old, path: &FieldPath::ROOT }, errors);
    }

    fn validate_ratcheting(&self, cursor: Cursor, errors: &mut FieldErrors) -> Score {
        let mut own_errors = FieldErrors::default();
        let score = self.validate(cursor, &mut own_errors);
        if !own_errors.is_empty() && !cursor.old.is_some_and(|old| old.equals(cursor.value)) {
            errors.append(own_errors);
        }
        score
    }

    pub(super) fn validate(&self, cursor: Cursor, errors: &mut FieldErrors) -> Score {
        let mut score = BASE_SCORE;
        if self.validate_type(cursor, errors) {
            score += 1;
        }
        if let Some(constraints) = &self.constraints {
            score += constraints.validate_before_children(cursor, errors);
        }
        match cursor.value {
            Value::Object(fields) => score += self.validate_fields(fields, cursor, errors),
            Value::Array(items) => score += self.validate_items(items, cursor, errors),
            _ => {}
        }
        if let Some(constraints) = &self.constraints {
            constraints.validate_after_children(cursor, errors);
        }
        score
    }

    fn validate_fields(&self, fields: &Map<String, Value>, object: Cursor, errors: &mut FieldErrors) -> Score {
        let mut score = 0;
        for (name, value) in fields {
            let path = FieldPath::Field(object.path, name);
            if let Some(node) = self.field(name) {
                let old = match (object.path, name.as_str()) {
                    // These two fields change with the version that is requested, so they are never ratcheted.
                    (FieldPath::Root(_), "apiVersion" | "kind") => None,
                    _ => object.old.and_then(|old| old.field(name)),
                };
                score += node.validate_ratcheting(Cursor { value, old, path: &path, ..object }, errors);
            } else if matches!(self.additional_properties, AdditionalProperties::Forbidden) {
                errors.invalid(object.field_name(), name.as_str(), format!("{path} in body is a forbidden property"));
            }
        }
        score
    }

    fn validate_items(&self, items: &[Value], list: Cursor, errors: &mut FieldErrors) -> Score {
        let Some(node) = self.items() else { return 0 };
        let old_items = list.old.and_then(OldValue::items);
        let mut score = 0;
        for (index, value) in items.iter().enumerate() {
            let old = old_items.as_ref().and_then(|old_items| old_items.find(value));
            let path = FieldPath::Index(list.path, index);
            score += node.validate_ratcheting(Cursor { value, old, path: &path, ..list }, errors);
        }
        score
    }

    /// Returns whether the value has the right type.
    fn validate_type(&self, cursor: Cursor, errors: &mut FieldErrors) -> bool {
        let expected = if self.int_or_string && !cursor.is_in_default() {
            "integer,string"
        } else {
            &self.type_name
        };
        let actual = type_name_of(cursor.value);
        let format = self.constraints.as_ref().and_then(|constraints| constraints.format.as_ref());
        let is_valid = match (actual, expected) {
            ("null", _) => self.nullable || expected.is_empty(),
            ("integer" | "string", "integer,string") | ("integer", "number") => true,
            ("number", "integer" | "integer,string") => cursor.value.as_f64().is_some_and(is_integer),
            // Upstream leaves these cases to the format, which looks only at strings.
            ("string" | "array", "" | "string" | "array" | "object" | "boolean") if format.is_some() => true,
            _ => actual == expected || (expected.is_empty() && format.is_none()),
        };
        if is_valid {
            return true;
        }

        // If the schema has a format, upstream's message compares formats, and only numbers have a format of their own.
        let (expected, actual) = match (format, actual) {
            (Some(format), "integer") => (&*format.name, "int64"),
            (Some(format), "number") => (&*format.name, "float64"),
            (Some(format), "boolean" | "object") => (&*format.name, ""),
            _ => (expected, actual),
        };
        let detail = format_args!("{} in body must be of type {expected}: {actual:?}", cursor.path);
        errors.type_invalid(cursor.field_name(), actual, detail);
        false
    }
}

impl Cursor<'_> {
    pub fn is_in_default(&self) -> bool {
        matches!(self.root, ValueRoot::Default(_))
    }

    /// The field that an error in this value names.
    pub fn field_name(&self) -> String {
        self.field_name_of(self.path)
    }

    /// The field that an error at `path` names: the root's name, and then the path.
    pub fn field_name_of(&self, path: &FieldPath) -> String {
        match (self.root_path(), path) {
            (root, FieldPath::Root(_)) => root.to_string_or_nil(),
            (FieldPath::Root(""), path) => path.to_string(),
            (root, path) => format!("{root}.{path}"),
        }
    }

    /// Reports that the value "should" meet `requirement`.
    pub fn report_should(&self, requirement: impl Display, errors: &mut FieldErrors) {
        errors.invalid(self.field_name(), self.value.clone(), format!("{} in body should {requirement}", self.path));
    }

    /// Reports a failed junctor. The error's field is the root, and only its message has the value's path.
    pub fn report_junctor(&self, requirement: impl Display, errors: &mut FieldErrors) {
        let path = self.path.to_string();
        errors.invalid(self.root_path().to_string_or_nil(), "", format_args!("{} must {requirement}", Quoted(&path)));
    }

    fn root_path(&self) -> FieldPath<'_> {
        FieldPath::Root(match self.root {
            ValueRoot::Object => "",
            ValueRoot::Status => "status",
            ValueRoot::Default(path) => path,
        })
    }
}

fn type_name_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_i64() => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
