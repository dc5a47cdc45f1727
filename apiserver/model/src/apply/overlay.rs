//! Lays an applied configuration over an object. This only adds and replaces: removal is left to pruning.

use std::collections::HashMap;
use std::mem;

use serde_json::Value;

use super::merge_schema::Node;

/// Merges `applied`, which must have been validated against `node`, into `target`.
pub(super) fn overlay(node: &Node, target: &mut Value, applied: &Value) {
    match (&mut *target, applied) {
        // A null does not empty a value whose parts have owners. Each part goes when its last owner gives it up.
        (Value::Object(fields), Value::Null) if node.has_owned_fields() && !fields.is_empty() => {}
        (Value::Array(items), Value::Null) if node.has_owned_items() && !items.is_empty() => {}

        (Value::Object(fields), Value::Object(applied_fields)) if node.has_owned_fields() => {
            for (name, applied) in applied_fields {
                overlay(node.child(name), fields.entry(name).or_insert(Value::Null), applied);
            }
        }
        (Value::Array(items), Value::Array(applied_items)) if node.has_owned_items() => {
            *items = merge_items(node, mem::take(items), applied_items);
        }
        _ => *target = applied.clone(),
    }
}

/// What stood at one position of the live list.
enum Slot {
    /// An item that the configuration has too, at this position of its own list.
    Shared(usize),
    /// An item that the configuration does not mention.
    LiveOnly(Value),
}

/// Merges two lists so that the applied items keep their order, and the other live items keep theirs.
///
/// The two orders are joined at the items that both lists have. The live list is read from the start. When it reaches
/// the shared item that is next in the applied order, that item keeps its place, and the applied items before it are
/// put just ahead of it. For example, applying `n c a m` to `a b c d` gives `b n c d a m`.
fn merge_items(node: &Node, live_items: Vec<Value>, applied_items: &[Value]) -> Vec<Value> {
    let applied_positions: HashMap<_, _> = applied_items.iter().map(|item| node.item_element(item)).zip(0..).collect();

    // For each applied item, the live item that it is merged into, if there is one.
    let mut counterparts = vec![None; applied_items.len()];
    let mut slots = Vec::with_capacity(live_items.len());
    for item in live_items {
        let Some(&position) = applied_positions.get(&node.item_element(&item)) else {
            slots.push(Slot::LiveOnly(item));
            continue;
        };
        // Live items that share a key are all replaced, since there is no telling which of them was meant.
        let is_duplicate = counterparts[position].is_some();
        counterparts[position] = Some(if is_duplicate { Value::Null } else { item });
        slots.push(Slot::Shared(position));
    }

    let shared_positions: Vec<_> =
        (0..applied_items.len()).filter(|&position| counterparts[position].is_some()).collect();
    let mut shared_positions = shared_positions.into_iter().peekable();
    let mut merged_items = counterparts.into_iter().zip(applied_items).map(|(counterpart, applied)| {
        let mut item = counterpart.unwrap_or_default();
        overlay(node.item(), &mut item, applied);
        item
    });

    let mut result = Vec::new();
    let mut merged_count = 0;
    for slot in slots {
        match slot {
            Slot::LiveOnly(item) => result.push(item),
            Slot::Shared(position) => {
                // A shared item that comes out of turn loses its place, and follows the applied order instead.
                if shared_positions.next_if_eq(&position).is_some() {
                    result.extend(merged_items.by_ref().take(position + 1 - merged_count));
                    merged_count = position + 1;
                }
            }
        }
    }
    result.extend(merged_items);
    result
}
