//! Which fields differ between two states of an object.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::apply::set::{self, Set};
use crate::apply::shape::Node;

#[derive(Default)]
pub struct Difference {
    /// Added or changed.
    pub written: Set,
    pub removed: Set,
}

/// How the two states are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// As Go would write them, whatever zeros they have or lack.
    AsGo,
    Literally,
}

type Sides<'a, T = Value> = [Option<&'a T>; 2];

impl Difference {
    pub fn between(node: &Node, old: &Value, new: &Value, reading: Reading) -> Self {
        Self::inside(node, [Some(old), Some(new)], reading)
    }

    #[must_use]
    pub fn without(mut self, paths: &[&str]) -> Self {
        for path in paths {
            set::cut(&mut self.written, path);
            set::cut(&mut self.removed, path);
        }
        self
    }

    fn inside<'a>(node: &'a Node, sides: Sides<'a>, reading: Reading) -> Self {
        let mut found = Self::default();
        if node.has_fields() {
            found.compare_fields(node, sides.map(|side| side?.as_object()), reading);
        } else if node.has_items() {
            found.compare_items(node, sides.map(|side| side?.as_array()), reading);
        }
        found
    }

    fn compare_fields<'a>(&mut self, node: &'a Node, sides: Sides<'a, Map<String, Value>>, reading: Reading) {
        let lacks = |side: usize, name: &String| sides[side].is_none_or(|fields| !fields.contains_key(name));
        let fields = |side: usize| sides[side].into_iter().flatten();
        let new = fields(1).map(|(name, new)| (name, [sides[0].and_then(|old| old.get(name)), Some(new)]));
        let gone = fields(0).filter(|(name, _)| lacks(1, name)).map(|(name, old)| (name, [Some(old), None]));
        // Where both sides are objects, a field that both lack is the same zero.
        let implied = (reading == Reading::AsGo && sides[0].is_some() != sides[1].is_some()).then_some(&node.implied);
        let implied = implied.into_iter().flatten().filter(|name| lacks(0, name) && lacks(1, name));
        for (name, mut values) in new.chain(gone).chain(implied.map(|name| (name, [None; 2]))) {
            if values[0].is_some() && values[0] == values[1] {
                continue;
            }
            let (child, view) = node.seen_by_go(name);
            if reading == Reading::AsGo {
                values = [0, 1].map(|side| sides[side].and_then(|_| view(values[side])));
            }
            self.compare(child, values, reading, || set::field_step(name));
        }
    }

    fn compare_items<'a>(&mut self, node: &'a Node, sides: Sides<'a, Vec<Value>>, reading: Reading) {
        let mut by_step = BTreeMap::<String, [Vec<&Value>; 2]>::new();
        for (side, items) in sides.into_iter().enumerate() {
            for item in items.into_iter().flatten() {
                by_step.entry(node.step_to(item)).or_default()[side].push(item);
            }
        }
        for (step, [old, new]) in by_step {
            let single = |items: &[&'a Value]| items.first().copied().filter(|_| items.len() == 1);
            self.compare(node.item(), [single(&old), single(&new)], reading, || step.clone());
            // Items that share their keys are owned together, as one value.
            let unchanged =
                || old.len() == new.len() && old.iter().zip(&new).all(|pair| same(node.item(), pair.0, pair.1));
            let whole = || Set::from_iter([(step.clone(), Set::new().into())]);
            if new.len() > 1 && !unchanged() {
                set::add(&mut self.written, whole());
            } else if old.len() > 1 && new.len() <= 1 {
                set::add(&mut self.removed, whole());
            }
        }
    }

    fn compare<'a>(&mut self, node: &'a Node, sides: Sides<'a>, reading: Reading, step: impl Fn() -> String) {
        if sides[0] == sides[1] {
            return;
        }
        let inner = Self::inside(node, sides, reading);
        let written = match sides {
            [Some(old), Some(new)] => {
                let has_parts = |value: &Value| match value {
                    Value::Object(_) => node.has_fields(),
                    Value::Array(_) => node.has_items(),
                    _ => false,
                };
                match (has_parts(old), has_parts(new)) {
                    (true, true) => false,
                    (false, false) => reading == Reading::Literally || !same(node, old, new),
                    // A null is an object or a list with nothing in it, unless that is the only difference.
                    _ if old.is_null() || new.is_null() => inner.written.is_empty() && inner.removed.is_empty(),
                    _ => true,
                }
            }
            [old, _] => old.is_none(),
        };
        set::attach(&mut self.written, &step, inner.written, written);
        set::attach(&mut self.removed, &step, inner.removed, sides[1].is_none());
    }
}

/// Whether Go would write the same JSON for both.
pub fn same(node: &Node, left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| same(node.item(), left, right))
        }
        (Value::Object(_), Value::Object(_)) => same_but(node, left, right, &[]),
        _ => left == right,
    }
}

/// Like [`same`] for two objects, but blind to some of their fields.
pub fn same_but(node: &Node, left: &Value, right: &Value, ignored: &[&str]) -> bool {
    let (Some(left), Some(right)) = (left.as_object(), right.as_object()) else {
        return false;
    };
    let names = left.keys().chain(right.keys().filter(|name| !left.contains_key(*name)));
    names.filter(|name| !ignored.contains(&name.as_str())).all(|name| {
        let (child, view) = node.seen_by_go(name);
        match (view(left.get(name)), view(right.get(name))) {
            (Some(left), Some(right)) => same(child, left, right),
            (left, right) => left.is_none() && right.is_none(),
        }
    })
}
