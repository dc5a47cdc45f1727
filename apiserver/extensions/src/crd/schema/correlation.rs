//! Correlates the parts of an updated object with their stored values, for transition rules and for ratcheting.
//!
//! Fields are correlated by name, and the items of a list of type `map` by their keys. The items of any other list
//! have no old value.

use std::collections::HashMap;

use keelson_model::ValueExt;
use serde_json::Value;

use super::{ListType, Node};

/// The stored counterpart of a value, with the schema of both.
#[derive(Clone, Copy)]
pub struct OldValue<'a> {
    pub node: &'a Node,
    pub value: &'a Value,
}

/// The stored items of a list of type `map`.
pub struct OldItems<'a> {
    node: &'a Node,
    keys: &'a [String],
    items_by_key: HashMap<Vec<Option<&'a Value>>, &'a Value>,
}

impl<'a> OldValue<'a> {
    /// The old value of a field, if the field was stored and has a schema.
    pub fn field(self, name: &str) -> Option<Self> {
        Some(Self { node: self.node.field(name)?, value: self.value.get(name)? })
    }

    /// Indexes the stored items by their keys. Returns `None` unless this is a list of type `map`.
    pub fn items(self) -> Option<OldItems<'a>> {
        let ListType::Map { keys } = &self.node.list_type else { return None };
        let node = self.node.items()?;
        let is_scalar = |key: &Value| !key.is_array() && !key.is_object();
        let has_scalar_keys = |item: &&Value| keys.iter().all(|name| item.get(name).is_some_and(is_scalar));
        // The items are inserted in reverse, so that the first of two with the same key wins.
        let items = self.value.items().iter().rev().filter(has_scalar_keys);
        let items_by_key = items.map(|item| (item_key(keys, item), item)).collect();
        Some(OldItems { node, keys, items_by_key })
    }

    /// Whether `new` is unchanged, so that its errors are ratcheted.
    ///
    /// As in kube-apiserver, an object counts as changed if one of its fields has no schema.
    pub fn equals(self, new: &'a Value) -> bool {
        let same = |old: Option<Self>, new| old.is_some_and(|old| old.equals(new));
        match (new, self.value) {
            (Value::Object(fields), Value::Object(old)) => {
                fields.len() == old.len() && fields.iter().all(|(name, value)| same(self.field(name), value))
            }
            (Value::Array(items), Value::Array(old)) if items.len() == old.len() => match self.items() {
                Some(old_items) => items.iter().all(|item| same(old_items.find(item), item)),
                None => items == old,
            },
            (new, old) => new == old,
        }
    }
}

impl<'a> OldItems<'a> {
    /// The stored item that has the same key as `item`.
    pub fn find(&self, item: &'a Value) -> Option<OldValue<'a>> {
        let value = self.items_by_key.get(&item_key(self.keys, item))?;
        Some(OldValue { node: self.node, value })
    }
}

/// The values of the key fields of an item in a list of type `map`.
pub fn item_key<'a>(keys: &[String], item: &'a Value) -> Vec<Option<&'a Value>> {
    keys.iter().map(|name| item.get(name)).collect()
}
