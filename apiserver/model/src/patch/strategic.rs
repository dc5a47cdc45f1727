//! Strategic merge patch: a merge patch in which the schema says which lists merge, and by what key.
//!
//! Keys that begin with `$` are directives. Fields that the schema lacks are merged plainly, to be reported later.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::schema::{Field, Struct, Type};
use crate::{DecodeError, ValueExt};

const ORDER: &str = "$setElementOrder/";
const DELETE_FROM: &str = "$deleteFromPrimitiveList/";
/// How many stored items one patch may go over. A patch goes over a list once, unless it repeats the key of an item
/// that holds the list. A long key counts as several items.
const MAX_VISITED_ITEMS: usize = 1_000_000;
const KEY_BYTES_PER_ITEM: usize = 64;

/// How many stored items the patch has gone over.
#[derive(Default)]
struct Visited(usize);

impl Visited {
    fn add<'v>(&mut self, keys: impl Iterator<Item = &'v Value>) -> Result<(), DecodeError> {
        self.0 += keys.map(|key| 1 + key.text().len() / KEY_BYTES_PER_ITEM).sum::<usize>();
        if self.0 > MAX_VISITED_ITEMS {
            return Err(DecodeError(format!("the patch merges into more than {MAX_VISITED_ITEMS} items of lists")));
        }
        Ok(())
    }
}

pub(super) fn apply(
    target: &mut Value,
    patch: &Map<String, Value>,
    schema: Option<&Struct>,
) -> Result<(), DecodeError> {
    merge(target, patch, schema, &mut Visited::default())
}

fn merge(
    target: &mut Value,
    patch: &Map<String, Value>,
    schema: Option<&Struct>,
    visited: &mut Visited,
) -> Result<(), DecodeError> {
    let directive = directive(patch)?;
    if directive.is_some() || !target.is_object() {
        *target = Map::new().into();
    }
    if directive == Some("delete") {
        return Ok(());
    }
    if let Some(retained) = patch.get("$retainKeys") {
        retain_keys(target, patch, retained)?;
    }
    for (key, value) in patch {
        // An order without items still rearranges its list.
        let name = key.strip_prefix(ORDER).filter(|name| !patch.contains_key(*name)).unwrap_or(key);
        if name == "$patch" || name == "$retainKeys" || name.starts_with(ORDER) || name.starts_with(DELETE_FROM) {
            continue;
        }
        let field = schema.and_then(|schema| schema.field(name));
        let merges = field.filter(|field| field.facts.list("patch-strategy").any(|strategy| strategy == "merge"));
        match (value, merges) {
            (Value::Array(_), Some(field)) if patch.contains_key(name) || target[name].is_array() => {
                let order = patch
                    .get(&format!("{ORDER}{name}"))
                    .map(|order| list(order, "setElementOrder list"))
                    .transpose()?;
                let given = patch.get(name).map_or(&[][..], Value::items);
                target[name] = List::new(field).merge(target[name].take(), given, order, visited)?.into();
            }
            _ if name != key => drop(list(value, "setElementOrder list")?),
            (Value::Object(inner), _) => {
                let replaces = field.is_some_and(|field| field.facts.get("patch-strategy") == Some("replace"));
                let mut merged = if replaces { Value::Null } else { target.take_field(name) };
                merge(&mut merged, inner, field.and_then(|field| struct_of(&field.value)), visited)?;
                target[name] = merged;
            }
            (Value::Array(items), _) => {
                target[name] = items.iter().filter(|item| item["$patch"].is_null()).cloned().collect();
            }
            _ => target.set(name, value.clone()),
        }
    }
    for (key, unwanted) in patch {
        if let Some(Value::Array(items)) = key.strip_prefix(DELETE_FROM).and_then(|name| target.get_mut(name)) {
            let unwanted: HashSet<_> = list(unwanted, "primitive list")?.iter().collect();
            visited.add(items.iter())?;
            items.retain(|item| !is_scalar(item) || !unwanted.contains(item));
        }
    }
    Ok(())
}

fn directive(patch: &Map<String, Value>) -> Result<Option<&str>, DecodeError> {
    match patch.get("$patch").map(Value::text) {
        known @ (None | Some("replace" | "delete")) => Ok(known),
        Some(other) => Err(DecodeError(format!("unknown patch type: {other:.256} in map: {}", go_map(patch)))),
    }
}

fn list<'v>(directive: &'v Value, name: &str) -> Result<&'v [Value], DecodeError> {
    directive.as_array().map(Vec::as_slice).ok_or_else(|| invalid_format(name))
}

fn invalid_format(directive: &str) -> DecodeError {
    DecodeError(format!("invalid patch format of {directive}"))
}

fn is_scalar(value: &Value) -> bool {
    !value.is_object() && !value.is_array()
}

/// A part of a patch as Go prints it.
fn go_text(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => go_list(items),
        Value::Object(fields) => go_map(fields),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

fn go_list(items: &[Value]) -> String {
    format!("[{}]", items.iter().map(go_text).collect::<Vec<_>>().join(" "))
}

fn go_map(fields: &Map<String, Value>) -> String {
    let entries: Vec<_> = fields.iter().map(|(key, value)| format!("{key}:{}", go_text(value))).collect();
    format!("map[{}]", entries.join(" "))
}

fn struct_of(kind: &Type) -> Option<&Struct> {
    match kind {
        Type::Struct(schema) => Some(schema),
        Type::List(item) => struct_of(item),
        _ => None,
    }
}

fn retain_keys(target: &mut Value, patch: &Map<String, Value>, retained: &Value) -> Result<(), DecodeError> {
    let retained: HashSet<_> = list(retained, "retainKeys")?.iter().map(Value::text).collect();
    let mut set = patch.iter().filter(|(key, value)| !key.starts_with('$') && !value.is_null());
    if set.any(|(key, _)| !retained.contains(key.as_str())) {
        return Err(invalid_format("retainKeys"));
    }
    if let Value::Object(fields) = target {
        fields.retain(|key, _| retained.contains(key.as_str()));
    }
    Ok(())
}

/// A list that merges: of objects by a key, or else of scalars as a set.
struct List<'a> {
    key: Option<&'a str>,
    item: Option<&'a Struct>,
}

impl<'a> List<'a> {
    fn new(field: &'a Field) -> Self {
        Self { key: field.facts.get("patch-merge-key"), item: struct_of(&field.value) }
    }

    fn identity<'v>(&self, item: &'v Value) -> &'v Value {
        self.key.map_or(item, |key| &item[key])
    }

    /// Where each identity first occurs.
    fn positions<'v>(&self, items: impl IntoIterator<Item = &'v Value>) -> HashMap<Value, usize> {
        let mut positions = HashMap::new();
        for (position, item) in items.into_iter().enumerate() {
            positions.entry(self.identity(item).clone()).or_insert(position);
        }
        positions
    }

    fn merge(
        &self,
        stored: Value,
        patch: &[Value],
        order: Option<&[Value]>,
        visited: &mut Visited,
    ) -> Result<Vec<Value>, DecodeError> {
        // A list that starts afresh keeps items that share a key, such as one port number for both TCP and UDP.
        let is_new = !stored.is_array();
        let afresh = is_new || patch.iter().any(|item| item["$patch"] == "replace");
        let mut items = if let Value::Array(items) = stored { items } else { Vec::new() };
        visited.add(items.iter().map(|item| self.identity(item)))?;
        let mut changes = Vec::new();
        let mut deleted = HashSet::new();
        for item in patch {
            match item.as_object().map(directive).transpose()?.flatten() {
                Some("replace") => items.clear(),
                // Nothing is merged into a new list, so an item without a key is left to validation.
                None if is_new && item.is_object() && self.identity(item).is_null() => changes.push(item),
                _ if self.identity(item).is_null() => {
                    let key = self.key.unwrap_or_default();
                    return Err(DecodeError(format!(
                        "map: {} does not contain declared merge key: {key}",
                        go_text(item)
                    )));
                }
                _ if !is_scalar(self.identity(item)) => {
                    return Err(DecodeError(format!("list element types are not identical: {}", go_list(patch))));
                }
                Some(_) => drop(deleted.insert(self.identity(item))),
                None => changes.push(item),
            }
        }
        items.retain(|item| !deleted.contains(self.identity(item)));

        let before = self.positions(&items);
        let mut positions = before.clone();
        for &change in &changes {
            let known = *positions.entry(self.identity(change).clone()).or_insert(items.len());
            let position = if afresh { items.len() } else { known };
            if position == items.len() {
                items.push(Value::Null);
            }
            match change {
                Value::Object(change) => merge(&mut items[position], change, self.item, visited)?,
                scalar => items[position] = scalar.clone(),
            }
        }

        if let Some(order) = order
            && !order.is_empty()
            && !self.follows(&changes, order)
        {
            return Err(DecodeError(format!(
                "The order in patch list:\n{}\n doesn't match $setElementOrder list:\n{}\n",
                go_list(patch),
                go_list(order)
            )));
        }
        let wanted = order.map_or_else(|| self.positions(changes.iter().copied()), |order| self.positions(order));
        Ok(if afresh { items } else { self.arrange(items, &wanted, &before) })
    }

    /// Whether the changes occur in `order`, one after another. Either may have a key more than once.
    fn follows(&self, changes: &[&Value], order: &[Value]) -> bool {
        let mut remaining = order.iter();
        changes
            .iter()
            .all(|change| remaining.any(|place| self.identity(place) == self.identity(change)))
    }

    /// Items that the patch names take its order. Each other item stays ahead of those that it was ahead of before.
    fn arrange(&self, items: Vec<Value>, wanted: &HashMap<Value, usize>, before: &HashMap<Value, usize>) -> Vec<Value> {
        struct Placed {
            wanted: Option<usize>,
            before: Option<usize>,
            item: Value,
        }
        let place = |item: Value| Placed {
            wanted: wanted.get(self.identity(&item)).copied(),
            before: before.get(self.identity(&item)).copied(),
            item,
        };
        let (mut named, others): (Vec<_>, Vec<_>) = items.into_iter().map(place).partition(|it| it.wanted.is_some());
        named.sort_by_key(|placed| placed.wanted);
        let mut others = others.into_iter().peekable();
        let mut arranged = Vec::new();
        for placed in named {
            while let Some(other) = others.next_if(|other| other.before < placed.before) {
                arranged.push(other.item);
            }
            arranged.push(placed.item);
        }
        arranged.extend(others.map(|other| other.item));
        arranged
    }
}
