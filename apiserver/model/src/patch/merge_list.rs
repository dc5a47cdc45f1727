//! Merges one list of a strategic merge patch into the stored list, and puts the result in order.
//!
//! Items are matched by their key. An object's key is the value of its merge key field, such as a container's `name`.
//! A scalar is its own key, so a list of scalars merges as a set.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::strategic::{
    Directive, Result, StrategicError, VisitCount, go_list, go_value, is_scalar, merge_object, struct_of,
};
use crate::schema::{Field, Struct};

/// For each key, the position in a list at which it first occurs.
type Positions = HashMap<Value, usize>;

/// How the items of a list with the patch strategy `merge` are matched and merged.
pub(super) struct MergeList<'a> {
    /// The field that identifies an item. A list of scalars has none.
    merge_key: Option<&'a str>,
    item_schema: Option<&'a Struct>,
}

/// The items of a patch's list, sorted by what they ask for.
#[derive(Default)]
struct ListPatch<'v> {
    /// Whether an item says `$patch: replace`.
    replaces: bool,
    /// The keys of the items that say `$patch: delete`.
    deleted_keys: HashSet<&'v Value>,
    /// The items to merge or to add.
    changes: Vec<&'v Value>,
}

impl<'a> MergeList<'a> {
    /// Returns `None` for a field whose list is replaced instead of merged.
    pub fn of(field: &'a Field) -> Option<Self> {
        if !field.facts.list("patch-strategy").any(|strategy| strategy == "merge") {
            return None;
        }
        Some(Self { merge_key: field.facts.get("patch-merge-key"), item_schema: struct_of(field) })
    }

    /// Merges `patch_items` into the `stored` list, which may be absent. `order` is the list's `$setElementOrder`.
    pub fn merge(
        &self,
        stored: Value,
        patch_items: &[Value],
        order: Option<&[Value]>,
        visits: &mut VisitCount,
    ) -> Result<Vec<Value>> {
        let (mut items, is_new_list) = match stored {
            Value::Array(items) => (items, false),
            _ => (Vec::new(), true),
        };
        visits.add(items.iter().map(|item| self.key_of(item)))?;

        let ListPatch { replaces, deleted_keys, changes } = self.read_patch(patch_items, is_new_list)?;
        if replaces {
            items.clear();
        }
        items.retain(|item| !deleted_keys.contains(self.key_of(item)));

        // A list that starts empty takes the patch's items as they come. So it keeps items that share a key, such as
        // one port number for both TCP and UDP.
        let starts_empty = is_new_list || replaces;
        let stored_positions = self.positions(&items);
        let mut positions = stored_positions.clone();
        for &change in &changes {
            let mut position = items.len();
            if !starts_empty {
                position = *positions.entry(self.key_of(change).clone()).or_insert(position);
            }
            if position == items.len() {
                items.push(Value::Null);
            }
            match change {
                Value::Object(item_patch) => merge_object(&mut items[position], item_patch, self.item_schema, visits)?,
                scalar => items[position] = scalar.clone(),
            }
        }

        if let Some(order) = order
            && !order.is_empty()
            && !self.is_subsequence(&changes, order)
        {
            return Err(StrategicError::OrderMismatch { list: go_list(patch_items), order: go_list(order) });
        }
        if starts_empty {
            return Ok(items);
        }
        let patch_positions = match order {
            Some(order) => self.positions(order),
            None => self.positions(changes),
        };
        Ok(self.arrange(items, &patch_positions, &stored_positions))
    }

    fn read_patch<'v>(&self, patch_items: &'v [Value], is_new_list: bool) -> Result<ListPatch<'v>> {
        let mut patch = ListPatch::default();
        for item in patch_items {
            let directive = match item {
                Value::Object(fields) => Directive::of(fields)?,
                _ => None,
            };
            if directive == Some(Directive::Replace) {
                patch.replaces = true;
                continue;
            }

            let key = self.key_of(item);
            // Nothing is merged into a new list, so an item without a key is left to validation there.
            let may_lack_key = is_new_list && directive.is_none() && item.is_object();
            if key.is_null() && !may_lack_key {
                let merge_key = self.merge_key.unwrap_or_default().to_owned();
                return Err(StrategicError::MissingMergeKey { item: go_value(item), merge_key });
            }
            if !is_scalar(key) {
                return Err(StrategicError::MixedList { list: go_list(patch_items) });
            }

            if directive == Some(Directive::Delete) {
                patch.deleted_keys.insert(key);
            } else {
                patch.changes.push(item);
            }
        }
        Ok(patch)
    }

    fn key_of<'v>(&self, item: &'v Value) -> &'v Value {
        self.merge_key.map_or(item, |name| &item[name])
    }

    fn positions<'v>(&self, items: impl IntoIterator<Item = &'v Value>) -> Positions {
        let mut positions = Positions::new();
        for (position, item) in items.into_iter().enumerate() {
            positions.entry(self.key_of(item).clone()).or_insert(position);
        }
        positions
    }

    /// Whether the keys of `changes` occur in `order`, one after another. Either list may have a key more than once.
    fn is_subsequence(&self, changes: &[&Value], order: &[Value]) -> bool {
        let mut remaining = order.iter();
        changes.iter().all(|change| remaining.any(|item| self.key_of(item) == self.key_of(change)))
    }

    /// Puts the items that the patch names in the patch's order. Each other item stays ahead of the named items that it
    /// was ahead of in the stored list.
    fn arrange(&self, items: Vec<Value>, patch_positions: &Positions, stored_positions: &Positions) -> Vec<Value> {
        struct Ranked {
            in_patch: Option<usize>,
            /// `None` for a new item. That sorts first, so no stored item is put ahead of a new one.
            in_stored: Option<usize>,
            item: Value,
        }

        let ranked = items.into_iter().map(|item| Ranked {
            in_patch: patch_positions.get(self.key_of(&item)).copied(),
            in_stored: stored_positions.get(self.key_of(&item)).copied(),
            item,
        });
        let (mut named, others): (Vec<_>, Vec<_>) = ranked.partition(|ranked| ranked.in_patch.is_some());
        named.sort_by_key(|ranked| ranked.in_patch);

        let mut others = others.into_iter().peekable();
        let mut arranged = Vec::new();
        for ranked in named {
            while let Some(other) = others.next_if(|other| other.in_stored < ranked.in_stored) {
                arranged.push(other.item);
            }
            arranged.push(ranked.item);
        }
        arranged.extend(others.map(|other| other.item));
        arranged
    }
}
