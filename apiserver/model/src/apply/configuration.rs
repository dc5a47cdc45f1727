//! An applied document: whether it fits its kind, and which fields it claims.

use std::collections::HashSet;

use serde_json::Value;

use crate::apply::set::{self, Set};
use crate::apply::shape::{Expects, Node};

/// The most problems reported for one document.
const MAX_PROBLEMS: usize = 100;

/// `Err` names each place where the document does not fit. It shows no value, which might be a Secret's.
pub fn check(root: &Node, configuration: &Value) -> Result<(), String> {
    let mut checker = Checker::default();
    checker.value(root, configuration);
    match checker.problems.as_slice() {
        [] => Ok(()),
        [only] => Err(only.clone()),
        several => Err(format!("errors:\n  {}", several.join("\n  "))),
    }
}

#[derive(Default)]
struct Checker {
    path: String,
    problems: Vec<String>,
}

impl Checker {
    fn value(&mut self, node: &Node, value: &Value) {
        match (node.expects, value) {
            (Expects::List, Value::Array(items)) => self.items(node, items),
            (Expects::Object | Expects::Anything, Value::Object(fields)) => {
                for (name, value) in fields {
                    self.within(&format!(".{name:.256}"), |checker| {
                        if node.closed && !node.fields.contains_key(name) {
                            return checker.report("field not declared in schema");
                        }
                        checker.value(node.child(name), value);
                    });
                }
            }
            (_, Value::Null)
            | (Expects::Anything, _)
            | (Expects::String | Expects::Scalar, Value::String(_))
            | (Expects::Number | Expects::Scalar, Value::Number(_))
            | (Expects::Boolean | Expects::Scalar, Value::Bool(_)) => {}
            (Expects::String, _) => self.report("expected string"),
            (Expects::Number, _) => self.report("expected numeric (int or float)"),
            (Expects::Boolean, _) => self.report("expected boolean"),
            (Expects::Scalar, _) => self.report("expected any scalar"),
            (Expects::List, _) => self.report("expected list"),
            (Expects::Object, _) => self.report("expected map"),
        }
    }

    fn items(&mut self, node: &Node, items: &[Value]) {
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            let mut shown = format!("[{index}]");
            if node.has_items() {
                if item.is_null() {
                    return self.report(&format!("element {index}: an item of a set or a keyed list may not be null"));
                }
                if !node.keys.is_empty() && (!item.is_object() || node.key_fields(item).next().is_none()) {
                    return self.report(&format!("element {index}: has none of the key fields {:?}", node.keys));
                }
                let step = node.step_to(item);
                shown = format!("{:.256}", set::show(&step));
                if !seen.insert(step) {
                    self.report(&format!("duplicate entries for key {shown}"));
                }
            }
            self.within(&shown, |checker| checker.value(node.item(), item));
        }
    }

    fn within(&mut self, step: &str, look: impl FnOnce(&mut Self)) {
        let length = self.path.len();
        self.path.push_str(step);
        look(self);
        self.path.truncate(length);
    }

    fn report(&mut self, problem: &str) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(format!("{}: {problem}", self.path));
        }
    }
}

/// The fields that a document claims. A declared object or list that has parts is claimed only through them.
pub fn claims(node: &Node, value: &Value) -> Set {
    let mut claimed = Set::new();
    match value {
        Value::Object(fields) if node.has_fields() => {
            for (name, value) in fields {
                let child = node.child(name);
                let through_parts = node.fields.contains_key(name)
                    && match value {
                        Value::Object(fields) => child.has_fields() && !fields.is_empty(),
                        Value::Array(_) => child.has_items(),
                        _ => false,
                    };
                set::attach(&mut claimed, || set::field_step(name), claims(child, value), !through_parts);
            }
        }
        Value::Array(items) if node.has_items() => {
            for item in items {
                set::attach(&mut claimed, || node.step_to(item), claims(node.item(), item), true);
            }
        }
        _ => {}
    }
    claimed
}

/// Adds the paths of the declared objects and lists in a document that can only be replaced whole.
pub fn find_atomic(node: &Node, value: &Value, path: &str, found: &mut Vec<String>) {
    match value {
        _ if found.len() >= MAX_PROBLEMS => {}
        Value::Object(_) | Value::Array(_) if node.atomic => found.push(path.to_owned()),
        Value::Object(fields) => {
            for (name, value) in fields.iter().filter(|field| node.fields.contains_key(field.0)) {
                find_atomic(node.child(name), value, &format!("{path}.{name}"), found);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find_atomic(node.item(), item, &format!("{path}[{index}]"), found);
            }
        }
        _ => {}
    }
}
