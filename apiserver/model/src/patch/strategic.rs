//! Strategic merge patch: a merge patch in which the schema says which lists merge, and by what key.
//!
//! Keys that begin with `$` are directives. Fields that the schema lacks are merged plainly, to be reported later.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::schema::{Field, Struct, Type};
use crate::{Fields, Malformed};

const ORDER: &str = "$setElementOrder/";
const DELETE_FROM: &str = "$deleteFromPrimitiveList/";

pub(super) fn merge(target: &mut Value, patch: &Map<String, Value>, schema: Option<&Struct>) -> Result<(), Malformed> {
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
                let order = patch.get(&format!("{ORDER}{name}")).map(list).transpose()?;
                let given = patch.get(name).map_or(&[][..], Value::items);
                target[name] = List::new(field).merge(target[name].take(), given, order)?.into();
            }
            _ if name != key => drop(list(value)?),
            (Value::Object(inner), _) => {
                let replaces = field.is_some_and(|field| field.facts.get("patch-strategy") == Some("replace"));
                let mut merged = if replaces { Value::Null } else { target.take_field(name) };
                merge(&mut merged, inner, field.and_then(|field| struct_of(&field.value)))?;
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
            let unwanted: HashSet<_> = list(unwanted)?.iter().collect();
            items.retain(|item| !unwanted.contains(item));
        }
    }
    Ok(())
}

fn directive(patch: &Map<String, Value>) -> Result<Option<&str>, Malformed> {
    match patch.get("$patch").map(Value::text) {
        known @ (None | Some("replace" | "delete")) => Ok(known),
        Some(other) => Err(Malformed(format!("unknown patch directive {other:?}"))),
    }
}

fn list(directive: &Value) -> Result<&[Value], Malformed> {
    directive.as_array().map(Vec::as_slice).ok_or_else(|| Malformed("a patch directive must be a list".to_owned()))
}

fn struct_of(kind: &Type) -> Option<&Struct> {
    match kind {
        Type::Struct(schema) => Some(schema),
        Type::List(item) => struct_of(item),
        _ => None,
    }
}

fn retain_keys(target: &mut Value, patch: &Map<String, Value>, retained: &Value) -> Result<(), Malformed> {
    let retained: HashSet<_> = list(retained)?.iter().map(Value::text).collect();
    let mut set = patch.iter().filter(|(key, value)| !key.starts_with('$') && !value.is_null());
    if let Some((key, _)) = set.find(|(key, _)| !retained.contains(key.as_str())) {
        return Err(Malformed(format!("the patch sets {key:?}, which its $retainKeys leaves out")));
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

    fn merge(&self, stored: Value, patch: &[Value], order: Option<&[Value]>) -> Result<Vec<Value>, Malformed> {
        // A list that starts afresh keeps items that share a key, such as one port number for both TCP and UDP.
        let afresh = !stored.is_array() || patch.iter().any(|item| item["$patch"] == "replace");
        let mut items = if let Value::Array(items) = stored { items } else { Vec::new() };
        let (mut changes, mut deleted) = (Vec::new(), HashSet::new());
        for item in patch {
            match item.as_object().map(directive).transpose()?.flatten() {
                Some("replace") => items.clear(),
                _ if self.identity(item).is_null() => {
                    return Err(Malformed(format!("an item lacks its list's merge key {:?}", self.key.unwrap_or(""))));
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
                Value::Object(change) => merge(&mut items[position], change, self.item)?,
                scalar => items[position] = scalar.clone(),
            }
        }

        let wanted = order.map_or_else(|| self.positions(changes.iter().copied()), |order| self.positions(order));
        let ranks: Option<Vec<_>> = changes.iter().map(|change| wanted.get(self.identity(change))).collect();
        if order.is_some() && !ranks.is_some_and(|ranks| ranks.is_sorted()) {
            return Err(Malformed("the patch's items do not agree with its $setElementOrder".to_owned()));
        }
        Ok(if afresh { items } else { self.arrange(items, &wanted, &before) })
    }

    /// Items that the patch names take its order. Each other item stays ahead of those that it was ahead of before.
    fn arrange(&self, items: Vec<Value>, wanted: &HashMap<Value, usize>, before: &HashMap<Value, usize>) -> Vec<Value> {
        let (mut named, others): (Vec<_>, Vec<_>) =
            items.into_iter().partition(|item| wanted.contains_key(self.identity(item)));
        named.sort_by_key(|item| wanted.get(self.identity(item)));
        let (mut others, mut arranged) = (others.into_iter().peekable(), Vec::new());
        for item in named {
            let position = before.get(self.identity(&item));
            while let Some(other) = others.next_if(|other| before.get(self.identity(other)) < position) {
                arranged.push(other);
            }
            arranged.push(item);
        }
        arranged.extend(others);
        arranged
    }
}
