//! Pairs the parts of an updated object with what they were, for transition rules and for ratcheting.
//!
//! Fields pair by name, and the items of a list of type `map` by their keys. No other item has a past.

use std::collections::HashMap;

use keelson_model::ValueExt;
use serde_json::Value;

use super::{List, Node};

/// The stored counterpart of a value, with the structural schema of both.
#[derive(Clone, Copy)]
pub struct Past<'a> {
    pub node: &'a Node,
    pub value: &'a Value,
}

/// The stored items of a list of type `map`.
pub struct PastItems<'a> {
    node: &'a Node,
    keys: &'a [String],
    by_key: HashMap<Vec<Option<&'a Value>>, &'a Value>,
}

impl<'a> Past<'a> {
    pub fn field(self, name: &str) -> Option<Self> {
        Some(Self { node: self.node.field(name)?, value: self.value.get(name)? })
    }

    pub fn items(self) -> Option<PastItems<'a>> {
        let List::Map(keys) = &self.node.list else { return None };
        // Of two items with the same key, the first counts. One that lacks a scalar key is nobody's past.
        let items = self.value.items().iter().rev().filter(|item| {
            keys.iter().all(|name| item.get(name).is_some_and(|key| !key.is_array() && !key.is_object()))
        });
        Some(PastItems {
            node: self.node.items()?,
            keys,
            by_key: items.map(|item| (key(keys, item), item)).collect(),
        })
    }

    /// Whether a fault of `now` is forgiven. As upstream, an object with a field that has no schema counts as changed.
    pub fn unchanged(self, now: &'a Value) -> bool {
        let same = |past: Option<Self>, now| past.is_some_and(|past| past.unchanged(now));
        match (now, self.value) {
            (Value::Object(fields), Value::Object(before)) => {
                fields.len() == before.len() && fields.iter().all(|(name, value)| same(self.field(name), value))
            }
            (Value::Array(items), Value::Array(before)) if items.len() == before.len() => match self.items() {
                Some(past) => items.iter().all(|item| same(past.find(item), item)),
                None => items == before,
            },
            (now, before) => now == before,
        }
    }
}

impl<'a> PastItems<'a> {
    pub fn find(&self, item: &'a Value) -> Option<Past<'a>> {
        let value = self.by_key.get(&key(self.keys, item))?;
        Some(Past { node: self.node, value })
    }
}

pub fn key<'a>(keys: &[String], item: &'a Value) -> Vec<Option<&'a Value>> {
    keys.iter().map(|name| item.get(name)).collect()
}
