//! An applied configuration: whether it fits its schema, and which fields it claims.
//!
//! Paths in these messages are structured-merge-diff's, such as `.spec.containers[name="a"]`.

use std::collections::HashSet;
use std::fmt;

use serde_json::{Map, Value};

use super::field_set::{self, FieldSet};
use super::merge_schema::{Node, ValueType};

/// The most problems that are reported for one configuration.
const MAX_PROBLEMS: usize = 100;

/// The places where a configuration does not fit its schema. No message shows a value, which might be a Secret's.
pub(super) struct SchemaMismatch {
    /// Each is `PATH: PROBLEM`. There is at least one.
    problems: Vec<String>,
}

impl fmt::Display for SchemaMismatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.problems.as_slice() {
            [only] => formatter.write_str(only),
            several => write!(formatter, "errors:\n  {}", several.join("\n  ")),
        }
    }
}

/// Checks that every field is declared and has the right type, and that the items of lists can be told apart.
pub(super) fn validate(root: &Node, configuration: &Value) -> Result<(), SchemaMismatch> {
    let mut validator = Validator::default();
    validator.validate_value(root, configuration);
    if validator.problems.is_empty() {
        Ok(())
    } else {
        Err(SchemaMismatch { problems: validator.problems })
    }
}

#[derive(Default)]
struct Validator {
    /// The path of the value that is being validated.
    path: String,
    problems: Vec<String>,
}

impl Validator {
    fn validate_value(&mut self, node: &Node, value: &Value) {
        match (node.value_type, value) {
            (ValueType::List, Value::Array(items)) => self.validate_items(node, items),
            (ValueType::Object | ValueType::Any, Value::Object(fields)) => self.validate_fields(node, fields),
            (_, Value::Null)
            | (ValueType::Any, _)
            | (ValueType::String | ValueType::Scalar, Value::String(_))
            | (ValueType::Number | ValueType::Scalar, Value::Number(_))
            | (ValueType::Boolean | ValueType::Scalar, Value::Bool(_)) => {}
            (ValueType::String, _) => self.report("expected string"),
            (ValueType::Number, _) => self.report("expected numeric (int or float)"),
            (ValueType::Boolean, _) => self.report("expected boolean"),
            (ValueType::Scalar, _) => self.report("expected any scalar"),
            (ValueType::List, _) => self.report("expected list"),
            (ValueType::Object, _) => self.report("expected map"),
        }
    }

    fn validate_fields(&mut self, node: &Node, fields: &Map<String, Value>) {
        for (name, value) in fields {
            self.descend(&format!(".{name:.256}"), |validator| {
                if node.refuses_undeclared && !node.declares(name) {
                    validator.report("field not declared in schema");
                } else {
                    validator.validate_value(node.child(name), value);
                }
            });
        }
    }

    fn validate_items(&mut self, node: &Node, items: &[Value]) {
        if !node.has_owned_items() {
            for (index, item) in items.iter().enumerate() {
                self.descend(&format!("[{index}]"), |validator| validator.validate_value(node.item(), item));
            }
            return;
        }

        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            if item.is_null() {
                self.report(&format!("element {index}: an item of a set or a keyed list may not be null"));
                return;
            }
            let has_key = item.is_object() && node.key_fields(item).next().is_some();
            if !node.keys.is_empty() && !has_key {
                self.report(&format!("element {index}: has none of the key fields {:?}", node.keys));
                return;
            }
            let element = node.item_element(item);
            let segment = format!("{:.256}", field_set::describe_element(&element));
            if !seen.insert(element) {
                self.report(&format!("duplicate entries for key {segment}"));
            }
            self.descend(&segment, |validator| validator.validate_value(node.item(), item));
        }
    }

    /// Runs `validate` with `segment` appended to the path.
    fn descend(&mut self, segment: &str, validate: impl FnOnce(&mut Self)) {
        let parent_length = self.path.len();
        self.path.push_str(segment);
        validate(self);
        self.path.truncate(parent_length);
    }

    fn report(&mut self, problem: &str) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(format!("{}: {problem}", self.path));
        }
    }
}

/// The fields and items that a manager comes to own by applying `value`.
pub(super) fn claimed_fields(node: &Node, value: &Value) -> FieldSet {
    let mut claimed = FieldSet::new();
    match value {
        Value::Object(fields) if node.has_owned_fields() => {
            for (name, value) in fields {
                let child = node.child(name);
                let has_owned_parts = match value {
                    Value::Object(fields) => child.has_owned_fields() && !fields.is_empty(),
                    Value::Array(_) => child.has_owned_items(),
                    _ => false,
                };
                // A declared field such as `spec` is not itself claimed if its parts are. An entry of a map is.
                let is_member = !(has_owned_parts && node.declares(name));
                field_set::insert(
                    &mut claimed,
                    || field_set::field_element(name),
                    claimed_fields(child, value),
                    is_member,
                );
            }
        }
        Value::Array(items) if node.has_owned_items() => {
            for item in items {
                field_set::insert(&mut claimed, || node.item_element(item), claimed_fields(node.item(), item), true);
            }
        }
        _ => {}
    }
    claimed
}

/// Adds to `found` the paths of the declared objects and lists in `value` that can only be replaced as a whole.
pub(super) fn find_atomic_values(node: &Node, value: &Value, path: &str, found: &mut Vec<String>) {
    if found.len() >= MAX_PROBLEMS {
        return;
    }
    match value {
        Value::Object(_) | Value::Array(_) if node.atomic => found.push(path.to_owned()),
        Value::Object(fields) => {
            for (name, value) in fields {
                if node.declares(name) {
                    find_atomic_values(node.child(name), value, &format!("{path}.{name}"), found);
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find_atomic_values(node.item(), item, &format!("{path}[{index}]"), found);
            }
        }
        _ => {}
    }
}
