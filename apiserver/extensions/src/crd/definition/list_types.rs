//! Validates how a schema uses `x-kubernetes-list-type`, `x-kubernetes-list-map-keys` and `x-kubernetes-map-type`.

use std::collections::HashSet;

use keelson_kinds::common::FieldRef;
use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::allowances::Allowances;
use super::keywords::require_value;
use crate::crd::schema::{LIST_MAP_KEYS, LIST_TYPE, MAP_TYPE};

pub fn validate(schema: FieldRef, allowances: &Allowances, errors: &mut FieldErrors) {
    if let Some(map_type) = schema[MAP_TYPE].as_str() {
        require_value(schema.field("type"), "object", "if x-kubernetes-map-type is specified", errors);
        errors.one_of(schema.field(MAP_TYPE), map_type, &["atomic", "granular"]);
    }
    if let Some(list_type) = schema[LIST_TYPE].as_str() {
        require_value(schema.field("type"), "array", "if x-kubernetes-list-type is specified", errors);
        errors.one_of(schema.field(LIST_TYPE), list_type, &["atomic", "set", "map"]);
    }
    if schema["type"] == "array" && !allowances.non_atomic_set_items {
        validate_set_items(schema, errors);
    }
    if !schema[LIST_MAP_KEYS].items().is_empty() {
        require_value(schema.field(LIST_TYPE), "map", "if x-kubernetes-list-map-keys is non-empty", errors);
    }
    if schema[LIST_TYPE] == "map" {
        validate_map_list(schema, errors);
    }
    if !allowances.optional_or_nullable_list_keys {
        validate_keys_present(schema, errors);
    }
}

/// The items of a set are compared as wholes, so they must be atomic.
pub fn validate_set_items(list: FieldRef, errors: &mut FieldErrors) {
    if list[LIST_TYPE] != "set" {
        return;
    }
    let items = list.field("items");
    let keyword = match items["type"].text() {
        "array" if items.get(LIST_TYPE).is_some() => LIST_TYPE,
        "object" => MAP_TYPE,
        _ => return,
    };
    if items[keyword] != "atomic" {
        errors.invalid(
            items.field(keyword),
            items[LIST_TYPE].clone(),
            "must be atomic as item of a list with x-kubernetes-list-type=set",
        );
    }
}

/// The items of a list of type `map` are objects, and its keys name distinct scalar properties of them.
fn validate_map_list(list: FieldRef, errors: &mut FieldErrors) {
    const IF_PARENT_IS_MAP: &str = "if parent array's x-kubernetes-list-type is map";
    const IF_MAP: &str = "if x-kubernetes-list-type is map";
    let keys = list.field(LIST_MAP_KEYS);
    let items = list.field("items");
    if keys.is_null() {
        errors.required(keys, format!("must not be empty {IF_MAP}"));
    }
    match items.value {
        Value::Null => return errors.required(items, format!("must have a schema {IF_MAP}")),
        Value::Array(_) => {
            return errors.invalid_without_value(items, format_args!("must only have a single schema {IF_MAP}"));
        }
        _ if items["type"] == "object" => {}
        _ => {
            return errors.invalid(
                items.field("type"),
                items["type"].text(),
                format!("must be object {IF_PARENT_IS_MAP}"),
            );
        }
    }
    let properties = items.field("properties");
    let mut seen = HashSet::new();
    for name in keys.items().iter().map(Value::text) {
        if errors.is_full() {
            return;
        }
        let key = properties.key(name);
        if key.is_null() {
            errors.invalid(keys, keys.items(), "entries must all be names of item properties");
        } else if matches!(key["type"].text(), "array" | "object") {
            errors.invalid(key.field("type"), "object", format_args!("must be a scalar type {IF_PARENT_IS_MAP}"));
        }
        if !seen.insert(name) {
            errors.invalid(keys, keys.items(), "must not contain duplicate entries");
        }
    }
}

/// Whatever identifies an item of a set or of a list of type `map` may be neither absent nor null.
pub fn validate_keys_present(list: FieldRef, errors: &mut FieldErrors) {
    let items = list.field("items");
    let list_type = list[LIST_TYPE].text();
    if matches!(list_type, "set" | "map") && items["nullable"] == true {
        errors.forbidden(items.field("nullable"), format!("cannot be nullable when {LIST_TYPE} is {list_type}"));
    }
    if list_type != "map" {
        return;
    }
    let properties = items.field("properties");
    for name in list[LIST_MAP_KEYS].items() {
        let Some(key) = properties.key(name.text()).present() else {
            continue;
        };
        if key.get("default").is_none() && !items["required"].items().contains(name) {
            let detail =
                "this property is in x-kubernetes-list-map-keys, so it must have a default or be a required property";
            errors.required(key.field("default"), detail);
        }
        if key["nullable"] == true {
            errors.forbidden(
                key.field("nullable"),
                "this property is in x-kubernetes-list-map-keys, so it cannot be nullable",
            );
        }
    }
}
