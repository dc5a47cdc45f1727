//! Strategic merge patch: a merge patch in which the schema says which lists merge, and by what key.
//!
//! A key that begins with `$` is a directive:
//!
//! | Key | Meaning |
//! | --- | --- |
//! | `$patch` | With `replace`, the object or list starts empty. With `delete`, it is emptied or removed. |
//! | `$retainKeys` | Every field of the object that is not listed is removed. |
//! | `$setElementOrder/NAME` | The order of the items of the list `NAME`. |
//! | `$deleteFromPrimitiveList/NAME` | The scalars to remove from the list `NAME`. |
//!
//! Fields that the schema lacks are merged as in a plain merge patch, and coercion reports them later. The merging of
//! one list is in [`merge_list`](super::merge_list).

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::merge_list::MergeList;
use crate::ValueExt;
use crate::schema::{Field, Struct, Type};

const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER_PREFIX: &str = "$setElementOrder/";
const DELETE_FROM_PREFIX: &str = "$deleteFromPrimitiveList/";

/// How many stored items one patch may visit. A patch visits each list once, unless it repeats the key of an item that
/// holds the list, which would otherwise make the work quadratic.
const MAX_VISITED_ITEMS: usize = 1_000_000;
/// An item counts once more for each time that its key has this many bytes.
const KEY_BYTES_PER_ITEM: usize = 64;

/// Why a strategic merge patch is refused. Parts of the patch are given as Go prints them.
#[derive(Debug, thiserror::Error)]
pub(super) enum StrategicError {
    #[error("unknown patch type: {directive:.256} in map: {map}")]
    UnknownDirective { directive: String, map: String },
    #[error("invalid patch format of {0}")]
    InvalidFormat(&'static str),
    #[error("map: {item} does not contain declared merge key: {merge_key}")]
    MissingMergeKey { item: String, merge_key: String },
    #[error("list element types are not identical: {list}")]
    MixedList { list: String },
    #[error("The order in patch list:\n{list}\n doesn't match $setElementOrder list:\n{order}\n")]
    OrderMismatch { list: String, order: String },
    #[error("the patch merges into more than {MAX_VISITED_ITEMS} items of lists")]
    TooManyItems,
}

pub(super) type Result<T> = std::result::Result<T, StrategicError>;

/// The value of a `$patch` key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Directive {
    Replace,
    Delete,
}

impl Directive {
    /// Reads the directive of one object of a patch, if it has one.
    pub fn of(patch: &Map<String, Value>) -> Result<Option<Self>> {
        match patch.get(PATCH).map(Value::text) {
            None => Ok(None),
            Some("replace") => Ok(Some(Self::Replace)),
            Some("delete") => Ok(Some(Self::Delete)),
            Some(other) => Err(StrategicError::UnknownDirective { directive: other.to_owned(), map: go_map(patch) }),
        }
    }
}

/// Counts the stored items that a patch has visited.
#[derive(Default)]
pub(super) struct VisitCount(usize);

impl VisitCount {
    /// Counts the items that have these keys, and fails once the limit is passed.
    pub fn add<'v>(&mut self, keys: impl Iterator<Item = &'v Value>) -> Result<()> {
        self.0 += keys.map(|key| 1 + key.text().len() / KEY_BYTES_PER_ITEM).sum::<usize>();
        if self.0 > MAX_VISITED_ITEMS {
            return Err(StrategicError::TooManyItems);
        }
        Ok(())
    }
}

pub(super) fn apply(target: &mut Value, patch: &Map<String, Value>, schema: Option<&Struct>) -> Result<()> {
    merge_object(target, patch, schema, &mut VisitCount::default())
}

/// Merges one object of a patch into `target`, which becomes an object if it is not one.
pub(super) fn merge_object(
    target: &mut Value,
    patch: &Map<String, Value>,
    schema: Option<&Struct>,
    visits: &mut VisitCount,
) -> Result<()> {
    let directive = Directive::of(patch)?;
    if directive.is_some() || !target.is_object() {
        *target = Map::new().into();
    }
    if directive == Some(Directive::Delete) {
        return Ok(());
    }
    if let Some(retained) = patch.get(RETAIN_KEYS) {
        retain_keys(target, patch, retained)?;
    }

    for (key, value) in patch {
        match key.strip_prefix(SET_ORDER_PREFIX) {
            // An order that comes with items is used when those are merged. One that comes alone still has an effect.
            Some(name) if !patch.contains_key(name) && !is_directive(name) => {
                reorder_list(target, name, value, schema, visits)?;
            }
            _ if is_directive(key) => {}
            _ => merge_field(target, key, value, patch, schema, visits)?,
        }
    }

    delete_from_primitive_lists(target, patch, visits)
}

fn is_directive(key: &str) -> bool {
    key == PATCH || key == RETAIN_KEYS || key.starts_with(SET_ORDER_PREFIX) || key.starts_with(DELETE_FROM_PREFIX)
}

/// Merges `value`, which is the field `name` of `patch`, into the same field of `target`.
fn merge_field(
    target: &mut Value,
    name: &str,
    value: &Value,
    patch: &Map<String, Value>,
    schema: Option<&Struct>,
    visits: &mut VisitCount,
) -> Result<()> {
    let field = schema.and_then(|schema| schema.field(name));
    match value {
        Value::Array(items) => match field.and_then(MergeList::of) {
            Some(list) => {
                let order = patch.get(&format!("{SET_ORDER_PREFIX}{name}")).map(as_order).transpose()?;
                target[name] = list.merge(target[name].take(), items, order, visits)?.into();
            }
            // Any other list is replaced by the patch's, without the items that are directives.
            None => target[name] = items.iter().filter(|item| item[PATCH].is_null()).cloned().collect(),
        },
        Value::Object(inner_patch) => {
            let is_replaced = field.is_some_and(|field| field.facts.get("patch-strategy") == Some("replace"));
            let mut merged = if is_replaced { Value::Null } else { target.take_field(name) };
            merge_object(&mut merged, inner_patch, field.and_then(struct_of), visits)?;
            target[name] = merged;
        }
        // A null removes the field.
        scalar => target.set(name, scalar.clone()),
    }
    Ok(())
}

/// Applies an order for which the patch has no items. It does nothing unless the list exists and is one that merges.
fn reorder_list(
    target: &mut Value,
    name: &str,
    order: &Value,
    schema: Option<&Struct>,
    visits: &mut VisitCount,
) -> Result<()> {
    let order = as_order(order)?;
    if let Some(list) = schema.and_then(|schema| schema.field(name)).and_then(MergeList::of)
        && target[name].is_array()
    {
        target[name] = list.merge(target[name].take(), &[], Some(order), visits)?.into();
    }
    Ok(())
}

/// Removes the fields that `$retainKeys` does not list. The patch itself may set only fields that are listed.
fn retain_keys(target: &mut Value, patch: &Map<String, Value>, retained: &Value) -> Result<()> {
    let retained: HashSet<_> = as_list(retained, "retainKeys")?.iter().map(Value::text).collect();
    for (key, value) in patch {
        let is_set = !key.starts_with('$') && !value.is_null();
        if is_set && !retained.contains(key.as_str()) {
            return Err(StrategicError::InvalidFormat("retainKeys"));
        }
    }
    if let Value::Object(fields) = target {
        fields.retain(|key, _| retained.contains(key.as_str()));
    }
    Ok(())
}

fn delete_from_primitive_lists(target: &mut Value, patch: &Map<String, Value>, visits: &mut VisitCount) -> Result<()> {
    for (key, deleted) in patch {
        if let Some(name) = key.strip_prefix(DELETE_FROM_PREFIX)
            && let Some(Value::Array(items)) = target.get_mut(name)
        {
            let deleted: HashSet<_> = as_list(deleted, "primitive list")?.iter().collect();
            visits.add(items.iter())?;
            items.retain(|item| !is_scalar(item) || !deleted.contains(item));
        }
    }
    Ok(())
}

fn as_order(value: &Value) -> Result<&[Value]> {
    as_list(value, "setElementOrder list")
}

/// The items of a directive's value. `description` is what upstream's error calls the directive.
fn as_list<'v>(value: &'v Value, description: &'static str) -> Result<&'v [Value]> {
    value.as_array().map(Vec::as_slice).ok_or(StrategicError::InvalidFormat(description))
}

pub(super) fn is_scalar(value: &Value) -> bool {
    !value.is_object() && !value.is_array()
}

/// The struct of a field, or of its items if the field is a list.
pub(super) fn struct_of(field: &Field) -> Option<&Struct> {
    let mut value_type = &field.value;
    while let Type::List(item_type) = value_type {
        value_type = item_type;
    }
    match value_type {
        Type::Struct(schema) => Some(schema),
        _ => None,
    }
}

/// A part of a patch as Go's `%v` prints it, except that numbers keep their JSON spelling.
pub(super) fn go_value(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => go_list(items),
        Value::Object(fields) => go_map(fields),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

pub(super) fn go_list(items: &[Value]) -> String {
    let items: Vec<_> = items.iter().map(go_value).collect();
    format!("[{}]", items.join(" "))
}

fn go_map(fields: &Map<String, Value>) -> String {
    let entries: Vec<_> = fields.iter().map(|(key, value)| format!("{key}:{}", go_value(value))).collect();
    format!("map[{}]", entries.join(" "))
}
