//! Validates a value against Kubernetes' extensions to OpenAPI: list types and embedded resources.

use std::collections::HashMap;
use std::hash::Hash;

use keelson_kinds::common;
use keelson_kinds::metadata::{self, NameRule};
use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use keelson_model::{FieldPath, ValueExt};
use serde_json::{Map, Value};

use super::{ListType, Node, correlation};

impl Node {
    /// Checks that no set within `value` repeats an item, and that no list of type `map` repeats a key.
    pub fn validate_list_types(&self, value: &Value, path: &FieldPath, errors: &mut FieldErrors) {
        if !self.subtree.has_sets_or_map_lists {
            return;
        }
        let items = value.items();
        match &self.list_type {
            ListType::Atomic => {}
            ListType::Set => {
                for index in first_duplicates(items) {
                    errors.duplicate(FieldPath::Index(path, index), items[index].clone());
                }
            }
            ListType::Map { keys } => validate_map_list(keys, items, path, errors),
        }
        self.visit_children(value, path, |node, value, path| node.validate_list_types(value, path, errors));
    }

    /// Validates `value`, and each value within it, that the schema marks as an embedded resource.
    pub fn validate_embedded_resources(&self, value: &Value, path: &FieldPath, errors: &mut FieldErrors) {
        if self.is_embedded_resource && value.is_object() {
            validate_resource(value, path, errors);
        }
        if self.subtree.has_embedded_resources {
            self.visit_children(value, path, |node, value, path| node.validate_embedded_resources(value, path, errors));
        }
    }
}

fn validate_map_list(keys: &[String], items: &[Value], path: &FieldPath, errors: &mut FieldErrors) {
    if let Some(index) = items.iter().position(|item| !item.is_object() && !item.is_null()) {
        let detail = "must be an object for an array of list-type map";
        return errors.invalid(FieldPath::Index(path, index), items[index].clone(), detail);
    }
    for index in first_duplicates(items.iter().map(|item| correlation::item_key(keys, item))) {
        let key = keys.iter().filter_map(|name| Some((name.clone(), items[index].get(name)?.clone())));
        errors.duplicate(FieldPath::Index(path, index), key.collect::<Map<_, _>>());
    }
}

/// The indexes at which an item occurs for the second time. Later occurrences are not reported.
fn first_duplicates<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> impl Iterator<Item = usize> {
    let mut counts = HashMap::new();
    items.into_iter().enumerate().filter_map(move |(index, item)| {
        let count = counts.entry(item).or_insert(0);
        *count += 1;
        (*count == 2).then_some(index)
    })
}

/// Validates the `apiVersion`, `kind` and `metadata` of a resource within another. It needs no name.
pub fn validate_resource(resource: &Value, path: &FieldPath, errors: &mut FieldErrors) {
    for name in ["apiVersion", "kind"] {
        if resource.get(name).is_none() {
            errors.required(FieldPath::Field(path, name), "");
        }
    }
    let mut validate_if_present = |name: &str, rule: fn(&str) -> Check| {
        let Some(value) = resource.get(name) else { return };
        errors.check(FieldPath::Field(path, name), value.text(), |text: &str| {
            names::require(!text.is_empty(), "must not be empty")?;
            rule(text)
        });
    };
    validate_if_present("apiVersion", common::group_version);
    validate_if_present("kind", names::kind);

    let Some(mut metadata) = resource.get("metadata").filter(|metadata| metadata.is_object()).cloned() else {
        return;
    };
    metadata.set_default("name", "unnamed");
    let mut metadata_errors = FieldErrors::default();
    metadata::validate(&metadata, |name, field| NameRule::PathSegment.check(name, field), &mut metadata_errors);
    if let Some(namespace) = metadata["namespace"].as_str() {
        metadata_errors.check("metadata.namespace", namespace, names::dns_label);
    }
    for cause in metadata_errors.items() {
        errors.add(cause["reason"].text(), FieldPath::Field(path, cause["field"].text()), cause["message"].text(), "");
    }
}
