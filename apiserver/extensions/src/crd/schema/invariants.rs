//! What Kubernetes' extensions to OpenAPI demand: lists without repeats, and embedded objects that are resources.

use std::collections::HashMap;
use std::hash::Hash;

use keelson_kinds::common;
use keelson_kinds::metadata::{self, NameRule};
use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use keelson_model::{FieldPath, ValueExt};
use serde_json::{Map, Value};

use super::{List, Node, history};

impl Node {
    pub fn check_lists(&self, value: &Value, trail: &FieldPath, errors: &mut FieldErrors) {
        if !self.holds.unique_lists {
            return;
        }
        let items = value.items();
        match &self.list {
            List::Atomic => {}
            List::Set => {
                first_repeats(items)
                    .for_each(|index| errors.duplicate(FieldPath::Index(trail, index), items[index].clone()));
            }
            List::Map(keys) => check_keys(keys, items, trail, errors),
        }
        self.each_child(value, trail, |node, value, trail| node.check_lists(value, trail, errors));
    }

    pub fn check_resources(&self, value: &Value, trail: &FieldPath, errors: &mut FieldErrors) {
        if self.embedded && value.is_object() {
            check_resource(value, trail, errors);
        }
        if self.holds.resources {
            self.each_child(value, trail, |node, value, trail| node.check_resources(value, trail, errors));
        }
    }
}

fn check_keys(keys: &[String], items: &[Value], trail: &FieldPath, errors: &mut FieldErrors) {
    if let Some(index) = items.iter().position(|item| !item.is_object() && !item.is_null()) {
        let why = "must be an object for an array of list-type map";
        return errors.invalid(FieldPath::Index(trail, index), items[index].clone(), why);
    }
    for index in first_repeats(items.iter().map(|item| history::key(keys, item))) {
        let key = keys.iter().filter_map(|name| Some((name.clone(), items[index].get(name)?.clone())));
        errors.duplicate(FieldPath::Index(trail, index), key.collect::<Map<_, _>>());
    }
}

/// The positions at which something occurs for the second time.
fn first_repeats<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> impl Iterator<Item = usize> {
    let mut counts = HashMap::new();
    let repeat =
        move |(index, item)| (*counts.entry(item).and_modify(|count| *count += 1).or_insert(1) == 2).then_some(index);
    items.into_iter().enumerate().filter_map(repeat)
}

pub fn check_resource(resource: &Value, trail: &FieldPath, errors: &mut FieldErrors) {
    for name in ["apiVersion", "kind"].into_iter().filter(|name| resource.get(name).is_none()) {
        errors.required(FieldPath::Field(trail, name), "");
    }
    for (name, rule) in [("apiVersion", common::group_version as fn(&str) -> Check), ("kind", names::kind)] {
        if let Some(value) = resource.get(name) {
            let rule = |text: &str| names::require(!text.is_empty(), "must not be empty").and_then(|()| rule(text));
            errors.check(FieldPath::Field(trail, name), value.text(), rule);
        }
    }
    let Some(mut metadata) = resource.get("metadata").filter(|metadata| metadata.is_object()).cloned() else {
        return;
    };
    metadata.set_default("name", "unnamed");
    let mut own = FieldErrors::default();
    metadata::validate(&metadata, |name, field| NameRule::PathSegment.check(name, field), &mut own);
    if let Some(namespace) = metadata["namespace"].as_str() {
        own.check("metadata.namespace", namespace, names::dns_label);
    }
    for cause in own.items() {
        errors.add(cause["reason"].text(), FieldPath::Field(trail, cause["field"].text()), cause["message"].text(), "");
    }
}
