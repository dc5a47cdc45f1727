//! Finds the fields that differ between two states of an object. Every write pays for this.
//!
//! Ownership is defined on the JSON that Go would write, which may differ from ours in zero values: Go always writes
//! `resources: {}` in a container, and never writes `name: ""`. [`Zeros`] says whether to allow for that.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::field_set::{self, FieldSet};
use super::merge_schema::Node;

/// The fields that a write changes.
#[derive(Default)]
pub(super) struct Difference {
    /// The fields that are added or get another value.
    pub written: FieldSet,
    pub removed: FieldSet,
}

/// How a comparison treats zero values and absent fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Zeros {
    /// Both states are compared as Go would write them, whichever zeros they have or lack.
    AsGoWritesThem,
    /// Both states are compared exactly as they are.
    Significant,
}

/// Something that the old and the new state each may have.
struct Pair<'a, T = Value> {
    old: Option<&'a T>,
    new: Option<&'a T>,
}

/// The items of the old and of the new list that have one key. Normally each list has at most one.
#[derive(Default)]
struct ItemsWithKey<'a> {
    old: Vec<&'a Value>,
    new: Vec<&'a Value>,
}

impl Difference {
    pub fn between(root: &Node, old: &Value, new: &Value, zeros: Zeros) -> Self {
        Self::of_parts(root, &Pair { old: Some(old), new: Some(new) }, zeros)
    }

    /// Leaves out the fields at these dotted paths, and everything below them.
    #[must_use]
    pub fn without(mut self, paths: &[&str]) -> Self {
        for path in paths {
            field_set::remove_path(&mut self.written, path);
            field_set::remove_path(&mut self.removed, path);
        }
        self
    }

    fn is_empty(&self) -> bool {
        self.written.is_empty() && self.removed.is_empty()
    }

    /// The difference between the fields or the items of two values.
    fn of_parts(node: &Node, values: &Pair, zeros: Zeros) -> Self {
        let mut difference = Self::default();
        if node.has_owned_fields() {
            let objects =
                Pair { old: values.old.and_then(Value::as_object), new: values.new.and_then(Value::as_object) };
            difference.compare_fields(node, &objects, zeros);
        } else if node.has_owned_items() {
            let lists = Pair { old: values.old.and_then(Value::as_array), new: values.new.and_then(Value::as_array) };
            difference.compare_items(node, &lists, zeros);
        }
        difference
    }

    fn compare_fields(&mut self, node: &Node, objects: &Pair<Map<String, Value>>, zeros: Zeros) {
        let mut compare_field = |name: &str, values: Pair| {
            if values.old.is_some() && values.old == values.new {
                return;
            }
            let field = node.field(name);
            let values = match zeros {
                Zeros::Significant => values,
                // Go writes a field only if the object around it exists.
                Zeros::AsGoWritesThem => Pair {
                    old: objects.old.and_then(|_| field.go_value(values.old)),
                    new: objects.new.and_then(|_| field.go_value(values.new)),
                },
            };
            self.compare_values(field.node, &values, zeros, || field_set::field_element(name));
        };
        let in_old = |name: &str| objects.old?.get(name);
        let in_new = |name: &str| objects.new?.get(name);

        for (name, new) in objects.new.into_iter().flatten() {
            compare_field(name, Pair { old: in_old(name), new: Some(new) });
        }
        for (name, old) in objects.old.into_iter().flatten() {
            if in_new(name).is_none() {
                compare_field(name, Pair { old: Some(old), new: None });
            }
        }
        // When an object appears or disappears, so do the zeros that Go always writes in it.
        if zeros == Zeros::AsGoWritesThem && objects.old.is_some() != objects.new.is_some() {
            for name in &node.always_written {
                if in_old(name).is_none() && in_new(name).is_none() {
                    compare_field(name, Pair { old: None, new: None });
                }
            }
        }
    }

    fn compare_items(&mut self, node: &Node, lists: &Pair<Vec<Value>>, zeros: Zeros) {
        let mut by_element = BTreeMap::<String, ItemsWithKey>::new();
        for item in lists.old.into_iter().flatten() {
            by_element.entry(node.item_element(item)).or_default().old.push(item);
        }
        for item in lists.new.into_iter().flatten() {
            by_element.entry(node.item_element(item)).or_default().new.push(item);
        }

        for (element, ItemsWithKey { old, new }) in by_element {
            let unique_items = Pair { old: only_item(&old), new: only_item(&new) };
            self.compare_values(node.item(), &unique_items, zeros, || element.clone());

            // Items that share a key count as absent above. They are owned together, as one value without parts.
            if new.len() > 1 && !all_equivalent(node.item(), old.iter().copied(), new.iter().copied()) {
                field_set::add(&mut self.written, field_set::of_element(element));
            } else if old.len() > 1 && new.len() <= 1 {
                field_set::add(&mut self.removed, field_set::of_element(element));
            }
        }
    }

    /// Records the difference between two states of one field or item, under the path element that `element` makes.
    fn compare_values(&mut self, node: &Node, values: &Pair, zeros: Zeros, element: impl Fn() -> String) {
        if values.old == values.new {
            return;
        }
        let parts = Self::of_parts(node, values, zeros);
        let is_written = match (values.old, values.new) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(old), Some(new)) => match (node.has_owned_parts(old), node.has_owned_parts(new)) {
                // Only the parts change, and not the value that holds them.
                (true, true) => false,
                (false, false) => zeros == Zeros::Significant || !equivalent(node, old, new),
                // A null counts as an empty object or list, unless nothing else changes.
                _ if old.is_null() || new.is_null() => parts.is_empty(),
                _ => true,
            },
        };
        let is_removed = values.new.is_none();
        field_set::insert(&mut self.written, &element, parts.written, is_written);
        field_set::insert(&mut self.removed, &element, parts.removed, is_removed);
    }
}

fn only_item<'a>(items: &[&'a Value]) -> Option<&'a Value> {
    match items {
        [item] => Some(item),
        _ => None,
    }
}

/// Whether Go would write the same JSON for both values.
fn equivalent(node: &Node, left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Array(left), Value::Array(right)) => all_equivalent(node.item(), left.iter(), right.iter()),
        (Value::Object(_), Value::Object(_)) => equivalent_ignoring(node, left, right, &[]),
        _ => left == right,
    }
}

fn all_equivalent<'a>(
    item_node: &Node,
    left: impl ExactSizeIterator<Item = &'a Value>,
    right: impl ExactSizeIterator<Item = &'a Value>,
) -> bool {
    left.len() == right.len() && left.zip(right).all(|(left, right)| equivalent(item_node, left, right))
}

/// Whether both values are objects for which Go would write the same JSON, apart from the `ignored` fields.
pub(super) fn equivalent_ignoring(node: &Node, left: &Value, right: &Value, ignored: &[&str]) -> bool {
    let (Some(left), Some(right)) = (left.as_object(), right.as_object()) else {
        return false;
    };
    let only_in_right = right.keys().filter(|name| !left.contains_key(*name));
    left.keys().chain(only_in_right).filter(|name| !ignored.contains(&name.as_str())).all(|name| {
        let field = node.field(name);
        match (field.go_value(left.get(name)), field.go_value(right.get(name))) {
            (Some(left), Some(right)) => equivalent(field.node, left, right),
            (None, None) => true,
            _ => false,
        }
    })
}
