//! What an apply does to the object: lays the document over it, and removes what the applier has given up.

use std::collections::{HashMap, HashSet};
use std::mem;

use serde_json::Value;

use crate::apply::set::{self, Set};
use crate::apply::shape::{MergeSchema, Node};

/// Lays a checked document over a value. A null does not empty what has parts: those go only as their owners leave.
pub fn overlay(node: &Node, target: &mut Value, document: &Value) {
    match (&mut *target, document) {
        (Value::Object(fields), Value::Null) if node.has_fields() && !fields.is_empty() => {}
        (Value::Array(items), Value::Null) if node.has_items() && !items.is_empty() => {}
        (Value::Object(fields), Value::Object(given)) if node.has_fields() => {
            for (name, value) in given {
                overlay(node.child(name), fields.entry(name).or_insert(Value::Null), value);
            }
        }
        (Value::Array(items), Value::Array(given)) if node.has_items() => {
            *items = interleave(node, mem::take(items), given);
        }
        _ => *target = document.clone(),
    }
}

/// The given items keep their order, and the others keep theirs. Where an item that is in both lists comes in its turn,
/// it holds its place among the others, and brings along the new items before it.
fn interleave(node: &Node, present: Vec<Value>, given: &[Value]) -> Vec<Value> {
    let positions: HashMap<_, _> = given.iter().map(|item| node.step_to(item)).zip(0..).collect();
    let mut bases = vec![None; given.len()];
    // `Ok` is the position of a given item. `Err` is an item that the document does not mention.
    let mut slots: Vec<Result<usize, Value>> = Vec::with_capacity(present.len());
    for item in present {
        match positions.get(&node.step_to(&item)) {
            Some(&position) => {
                // Items that share their keys are replaced, since none has a better claim to be merged.
                bases[position] = Some(if bases[position].is_some() { Value::Null } else { item });
                slots.push(Ok(position));
            }
            None => slots.push(Err(item)),
        }
    }
    let shared: Vec<_> = (0..given.len()).filter(|&position| bases[position].is_some()).collect();
    let mut shared = shared.into_iter().peekable();
    let mut merged = bases.into_iter().zip(given).map(|(base, item)| {
        let mut base = base.unwrap_or_default();
        overlay(node.item(), &mut base, item);
        base
    });
    let mut items = Vec::new();
    let mut placed = 0;
    for slot in slots {
        match slot {
            Err(item) => items.push(item),
            Ok(position) if shared.next_if_eq(&position).is_some() => {
                items.extend(merged.by_ref().take(position + 1 - placed));
                placed = position + 1;
            }
            Ok(_) => {}
        }
    }
    items.extend(merged);
    items
}

/// Removes what was claimed `before` and is not `owned` now.
pub fn prune(shape: &MergeSchema, object: &mut Value, before: &Set, owned: &Set) {
    let nulls_emptied = !shape.custom;
    Pruning { before, owned: Some(owned), claimed: false, abandoned: false, nulls_emptied }.run(&shape.root, object);
}

/// Where pruning has left nothing and the document says `{}` or null, makes the value what the document says.
pub fn restate_empty(node: &Node, value: &mut Value, document: &Value) {
    match (&mut *value, document) {
        (Value::Null, Value::Object(given)) if given.is_empty() => *value = document.clone(),
        (Value::Object(fields), Value::Null) if fields.is_empty() => *value = Value::Null,
        (Value::Array(items), Value::Null) if items.is_empty() => *value = Value::Null,
        (Value::Object(fields), Value::Object(given)) if node.has_fields() => {
            for (name, document) in given {
                if let Some(value) = fields.get_mut(name) {
                    restate_empty(node.child(name), value, document);
                }
            }
        }
        (Value::Array(items), Value::Array(given)) if node.has_items() => {
            let given: HashMap<_, _> = given.iter().map(|item| (node.step_to(item), item)).collect();
            for item in items {
                if let Some(document) = given.get(&node.step_to(item)) {
                    restate_empty(node.item(), item, document);
                }
            }
        }
        _ => {}
    }
}

/// One place in an object, as two sets see it.
#[derive(Clone, Copy)]
struct Pruning<'a> {
    /// What the applier claimed last time.
    before: &'a Set,
    /// What anyone claims now.
    owned: Option<&'a Set>,
    /// Whether the applier claimed this place or one above it.
    claimed: bool,
    /// Whether such a place has lost its last owner. Owning a part of an item does not keep the item.
    abandoned: bool,
    /// Whether what loses its last part becomes null. That unsets a field of a built-in kind, so that another member
    /// of a union can take its place. In a custom object the null would be a value, and an invalid one.
    nulls_emptied: bool,
}

impl Pruning<'_> {
    fn run(self, node: &Node, value: &mut Value) {
        let emptied = match value {
            Value::Object(fields) if node.has_fields() && !fields.is_empty() => {
                fields.retain(|name, value| {
                    self.keeps(&set::field_step(name), node.fields.contains_key(name), node.child(name), value)
                });
                fields.is_empty()
            }
            Value::Array(items) if node.has_items() && !items.is_empty() => {
                let mut seen = HashSet::new();
                let steps = Vec::from_iter(items.iter().map(|item| node.step_to(item)));
                let repeated: HashSet<_> = steps.iter().filter(|step| !seen.insert(*step)).collect();
                let mut steps = steps.iter();
                items.retain_mut(|item| {
                    steps.next().is_none_or(|step| {
                        // Items that share their keys have no parts.
                        let mut whole = Value::Null;
                        self.keeps(step, false, node.item(), if repeated.contains(step) { &mut whole } else { item })
                    })
                });
                items.is_empty()
            }
            _ => false,
        };
        if emptied && self.nulls_emptied {
            *value = Value::Null;
        }
    }

    fn keeps(self, step: &str, declared: bool, node: &Node, value: &mut Value) -> bool {
        let Some(before) = set::below(self.before, step) else { return true };
        if declared && is_hollow(node, value) {
            return true;
        }
        // Whoever claims a part of a declared field claims the field.
        let covers = |set: &Set| declared || set::is_member(set);
        let owned = self.owned.and_then(|owned| set::below(owned, step));
        let claimed = self.claimed || covers(before);
        let abandoned = self.abandoned || claimed && !owned.is_some_and(covers);
        if abandoned && covers(before) {
            return false;
        }
        Self { before, owned, claimed, abandoned, ..self }.run(node, value);
        true
    }
}

/// Whether a declared field holds only empty lists, which nobody can own or give up.
fn is_hollow(node: &Node, value: &Value) -> bool {
    match value {
        Value::Array(items) => node.has_items() && items.is_empty(),
        Value::Object(fields) if node.has_fields() && !fields.is_empty() => fields
            .iter()
            .all(|(name, value)| node.fields.get(name).is_some_and(|field| is_hollow(&field.node, value))),
        _ => false,
    }
}
