//! Removes from an object the fields that a manager has stopped applying and that nobody else owns.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::field_set::{self, FieldSet};
use super::merge_schema::{MergeSchema, Node};

/// Removes each field and item of `object` that is in `previous` and is not in `owned`.
///
/// `previous` is what the manager applied last time, and `owned` is what any manager owns now.
pub(super) fn prune(schema: &MergeSchema, object: &mut Value, previous: &FieldSet, owned: &FieldSet) {
    let pruner = Pruner {
        previous,
        owned: Some(owned),
        was_applied: false,
        is_abandoned: false,
        emptied_becomes_null: !schema.is_custom,
    };
    pruner.prune_parts(&schema.root, object);
}

/// The state of pruning at one value of the object.
#[derive(Clone, Copy)]
struct Pruner<'a> {
    /// What the manager applied last time, below this value.
    previous: &'a FieldSet,
    /// What any manager owns now, below this value.
    owned: Option<&'a FieldSet>,
    /// Whether the manager applied this value, or a value that contains it, last time.
    was_applied: bool,
    /// Whether such a value has lost its last owner. Owning a part of an item does not keep the item.
    is_abandoned: bool,
    /// Whether a value that loses its last part becomes null. In a built-in kind that unsets the field, so that another
    /// member of a union can take its place. In a custom object the null would be a value, and an invalid one.
    emptied_becomes_null: bool,
}

impl Pruner<'_> {
    fn prune_parts(self, node: &Node, value: &mut Value) {
        let is_emptied = match value {
            Value::Object(fields) if node.has_owned_fields() && !fields.is_empty() => {
                fields.retain(|name, value| {
                    self.prune_part(&field_set::field_element(name), node.declares(name), node.child(name), value)
                });
                fields.is_empty()
            }
            Value::Array(items) if node.has_owned_items() && !items.is_empty() => {
                self.prune_items(node, items);
                items.is_empty()
            }
            _ => false,
        };
        if is_emptied && self.emptied_becomes_null {
            *value = Value::Null;
        }
    }

    fn prune_items(self, node: &Node, items: &mut Vec<Value>) {
        let elements: Vec<_> = items.iter().map(|item| node.item_element(item)).collect();
        let mut seen = HashSet::new();
        let duplicates: HashSet<_> = elements.iter().filter(|element| !seen.insert(*element)).collect();

        let mut elements = elements.iter();
        items.retain_mut(|item| {
            let element = elements.next().expect("each item has an element");
            // Items that share a key are kept or removed whole, so a null stands in for them and their parts are
            // spared.
            let value = if duplicates.contains(element) { &mut Value::Null } else { item };
            self.prune_part(element, false, node.item(), value)
        });
    }

    /// Prunes inside the field or item that `element` names, and returns whether the field or item itself stays.
    fn prune_part(self, element: &str, is_declared_field: bool, node: &Node, value: &mut Value) -> bool {
        let Some(previous) = field_set::child(self.previous, element) else {
            return true;
        };
        if is_declared_field && holds_only_empty_lists(node, value) {
            return true;
        }
        let owned = self.owned.and_then(|owned| field_set::child(owned, element));

        // A set that has any part of a declared field counts as having the field.
        let includes_value = |set: &FieldSet| is_declared_field || field_set::is_member(set);
        let was_applied = self.was_applied || includes_value(previous);
        let is_abandoned = self.is_abandoned || (was_applied && !owned.is_some_and(includes_value));
        if is_abandoned && includes_value(previous) {
            return false;
        }
        Self { previous, owned, was_applied, is_abandoned, ..self }.prune_parts(node, value);
        true
    }
}

/// Whether a value consists of nothing but empty lists, which no manager can own or give up.
fn holds_only_empty_lists(node: &Node, value: &Value) -> bool {
    match value {
        Value::Array(items) => node.has_owned_items() && items.is_empty(),
        Value::Object(fields) if node.has_owned_fields() && !fields.is_empty() => fields
            .iter()
            .all(|(name, value)| node.declares(name) && holds_only_empty_lists(node.child(name), value)),
        _ => false,
    }
}

/// Where pruning has left nothing of a value and the configuration has `{}` or null for it, makes the value that.
pub(super) fn restore_applied_empties(node: &Node, value: &mut Value, applied: &Value) {
    match (&mut *value, applied) {
        (Value::Null, Value::Object(applied_fields)) if applied_fields.is_empty() => *value = applied.clone(),
        (Value::Object(fields), Value::Null) if fields.is_empty() => *value = Value::Null,
        (Value::Array(items), Value::Null) if items.is_empty() => *value = Value::Null,
        (Value::Object(fields), Value::Object(applied_fields)) if node.has_owned_fields() => {
            for (name, applied) in applied_fields {
                if let Some(value) = fields.get_mut(name) {
                    restore_applied_empties(node.child(name), value, applied);
                }
            }
        }
        (Value::Array(items), Value::Array(applied_items)) if node.has_owned_items() => {
            let by_element: HashMap<_, _> = applied_items.iter().map(|item| (node.item_element(item), item)).collect();
            for item in items {
                if let Some(applied) = by_element.get(&node.item_element(item)) {
                    restore_applied_empties(node.item(), item, applied);
                }
            }
        }
        _ => {}
    }
}
