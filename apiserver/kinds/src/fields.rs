//! Helpers for finding and editing the fields of an object, used by defaulting and `prepare`.
//!
//! Indexing a `Value` mutably inserts a null for an absent field, and an object may hold no nulls. These helpers leave
//! none behind.
//!
//! A *dotted path* such as `spec.containers.ports` names fields from the outside in. Where it meets a list, the rest
//! of the path applies to every item.

use keelson_model::ValueExt;
use serde_json::{Map, Value};

/// Calls `visit` on each value that is present at a dotted path.
pub fn visit_mut(value: &mut Value, path: &str, visit: &mut impl FnMut(&mut Value)) {
    if let Value::Array(items) = value {
        for item in items {
            visit_mut(item, path, visit);
        }
    } else if path.is_empty() {
        visit(value);
    } else {
        let (key, rest) = path.split_once('.').unwrap_or((path, ""));
        if let Some(child) = value.get_mut(key) {
            visit_mut(child, rest, visit);
        }
    }
}

/// Whether any value at a dotted path satisfies `predicate`.
pub fn any_at(value: &Value, path: &str, predicate: &impl Fn(&Value) -> bool) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => items.iter().any(|item| any_at(item, path, predicate)),
        _ if path.is_empty() => predicate(value),
        _ => {
            let (key, rest) = path.split_once('.').unwrap_or((path, ""));
            any_at(&value[key], rest, predicate)
        }
    }
}

/// Removes the field `key` from each struct at a dotted path.
pub fn remove_at(value: &mut Value, path: &str, key: &str) {
    visit_mut(value, path, &mut |parent| {
        parent.take_field(key);
    });
}

/// Removes a field whose feature gate is off, unless the stored object uses it already. The field is `key` in each
/// struct at the dotted `path`.
pub fn drop_disabled_field(object: &mut Value, old: Option<&Value>, path: &str, key: &str) {
    let is_in_use = old.is_some_and(|old| any_at(old, path, &|parent| !parent[key].is_null()));
    if !is_in_use {
        remove_at(object, path, key);
    }
}

/// The items of the list in the field `key`. An absent list has none, and stays absent.
pub fn list_mut<'a>(parent: &'a mut Value, key: &str) -> &'a mut [Value] {
    parent.get_mut(key).map_or(&mut [], ValueExt::items_mut)
}

/// The items of a list of strings.
pub fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.items().iter().map(ValueExt::text)
}

/// Filters the list in the field `key`, and removes the field if no item is left.
pub fn retain_items(parent: &mut Value, key: &str, keep: impl FnMut(&Value) -> bool) {
    if let Some(Value::Array(items)) = parent.get_mut(key) {
        items.retain(keep);
        if items.is_empty() {
            parent.take_field(key);
        }
    }
}

/// Copies the metadata that clients edit from the stored object, for a subresource that may not change it.
pub fn reset_client_metadata(object: &mut Value, old: &Value) {
    for key in ["labels", "annotations", "finalizers", "ownerReferences"] {
        object["metadata"].set(key, old["metadata"][key].clone());
    }
}

/// The struct in the field `key`. An empty one is inserted if the field is absent.
pub fn ensure_struct<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    if parent[key].is_null() {
        parent[key] = Value::Object(Map::new());
    }
    parent.get_mut(key).expect("the field has just been made")
}

/// Defaults a string that is absent or empty. Go cannot tell the two apart unless the field is a pointer.
pub fn default_if_empty(parent: &mut Value, key: &str, default: &str) {
    if parent[key].text().is_empty() {
        parent.set(key, default);
    }
}
