//! Nodes, and the splits and merges that keep them balanced.
//!
//! Invariants:
//! - Every leaf is at the same depth, and only a root may be empty.
//! - A `Child` holds the last position and the summary of its node.

use std::sync::Arc;

use crate::btree::Item;

/// Small, because an edit copies whole nodes.
pub(crate) const FANOUT: usize = 32;
/// A node that shrinks below this joins a neighbour.
const SPARSE: usize = FANOUT / 4;
/// Nodes grow by this many slots, not by doubling: they are most of the heap.
const GROWTH: usize = 4;

pub(crate) enum Node<I: Item> {
    Leaf(Vec<I>),
    Inner(Vec<Child<I>>),
}

#[derive(Clone)]
pub(crate) struct Child<I: Item> {
    pub last: I::Position,
    pub summary: I::Summary,
    pub node: Arc<Node<I>>,
}

impl<I: Item> Child<I> {
    pub fn new(node: Arc<Node<I>>) -> Self {
        let (last, summary) = node.describe();
        Self { last, summary, node }
    }

    fn refresh(&mut self) {
        (self.last, self.summary) = self.node.describe();
    }
}

impl<I: Item> Clone for Node<I> {
    /// Leaves room for the insertion that is the usual reason for a copy.
    fn clone(&self) -> Self {
        match self {
            Self::Leaf(items) => {
                let mut copy = Vec::with_capacity(items.len() + 1);
                copy.extend_from_slice(items);
                Self::Leaf(copy)
            }
            Self::Inner(children) => Self::Inner(children.clone()),
        }
    }
}

impl<I: Item> Node<I> {
    pub fn len(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Inner(children) => children.len(),
        }
    }

    pub fn summary(&self) -> Option<I::Summary> {
        match self {
            Self::Leaf(items) => {
                let (first, rest) = items.split_first()?;
                let mut summary = first.summary();
                rest.iter().for_each(|item| I::merge(&mut summary, &item.summary()));
                Some(summary)
            }
            Self::Inner(children) => {
                let (first, rest) = children.split_first()?;
                let mut summary = first.summary.clone();
                rest.iter().for_each(|child| I::merge(&mut summary, &child.summary));
                Some(summary)
            }
        }
    }

    fn describe(&self) -> (I::Position, I::Summary) {
        let last = match self {
            Self::Leaf(items) => items.last().map(Item::position),
            Self::Inner(children) => children.last().map(|child| &child.last),
        };
        last.cloned().zip(self.summary()).expect("only a root is empty")
    }

    /// Changes the leaf reached through the first `chosen` child of each node, or the last if none is. `ordered`
    /// allows a binary search for it. This node may be left too large or too small; those below it are not.
    /// Returns the slot that changed, as `change` does.
    pub fn edit(
        &mut self,
        chosen: &impl Fn(&Child<I>) -> bool,
        ordered: bool,
        change: impl FnOnce(&mut Vec<I>) -> usize,
    ) -> usize {
        let children = match self {
            Self::Inner(children) => children,
            Self::Leaf(items) => return change(items),
        };
        let found = if ordered {
            children.partition_point(|child| !chosen(child))
        } else {
            children.iter().position(chosen).unwrap_or(children.len())
        };
        let at = found.min(children.len() - 1);
        let node = Arc::make_mut(&mut children[at].node);
        let len_before = node.len();
        let changed = node.edit(chosen, ordered, change);
        match node.len() {
            0 => drop(children.remove(at)),
            len if len < SPARSE && len < len_before && children.len() > 1 => {
                let left = at.min(children.len() - 2);
                let right = Arc::unwrap_or_clone(children.remove(left + 1).node);
                Arc::make_mut(&mut children[left].node).absorb(right);
                settle(children, left, None);
            }
            _ => settle(children, at, Some(changed)),
        }
        if found > at { children.len().saturating_sub(1) } else { at }
    }

    fn absorb(&mut self, right: Self) {
        match (self, right) {
            (Self::Leaf(items), Self::Leaf(more)) => extend(items, more),
            (Self::Inner(children), Self::Inner(more)) => extend(children, more),
            _ => unreachable!("neighbours are at the same depth"),
        }
    }

    /// Gives away the right part. The cut is beside the slot that changed, which goes with the smaller part: changes
    /// tend to come to the same place again, and each copies that part. It also varies the nodes' sizes. Halves would
    /// all grow in step, and leave half-empty pages in each of the allocator's size classes as they went.
    pub fn split(&mut self, changed: Option<usize>) -> Self {
        let len = self.len();
        let half = self.len() / 2;
        let at = match changed {
            None => half,
            // After an append the left part stays full, since nothing more will come to it.
            Some(slot) if slot == len - 1 => slot,
            Some(slot) => (slot + usize::from(slot < half)).clamp(SPARSE, len - SPARSE),
        };
        match self {
            Self::Leaf(items) => Self::Leaf(split_off(items, at)),
            Self::Inner(children) => Self::Inner(split_off(children, at)),
        }
    }

    /// A bound is `None` once the whole node is known to be inside it.
    pub fn count(
        &self,
        before_start: Option<&impl Fn(&I::Position) -> bool>,
        before_end: Option<&impl Fn(&I::Position) -> bool>,
        known: &impl Fn(&I::Summary) -> Option<u64>,
        matches: &impl Fn(&I) -> bool,
    ) -> u64 {
        match self {
            Self::Leaf(items) => {
                let start = before_start.map_or(0, |before| items.partition_point(|item| before(item.position())));
                let end =
                    before_end.map_or(items.len(), |before| items.partition_point(|item| before(item.position())));
                items.iter().take(end).skip(start).filter(|item| matches(item)).count() as u64
            }
            Self::Inner(children) => {
                let start = before_start.map_or(0, |before| children.partition_point(|child| before(&child.last)));
                let end =
                    before_end.map_or(children.len(), |before| children.partition_point(|child| before(&child.last)));
                let count = |(at, child): (usize, &Child<I>)| {
                    let left = before_start.filter(|_| at == start);
                    let right = before_end.filter(|_| at == end);
                    let inside = left.is_none() && right.is_none();
                    (inside.then(|| known(&child.summary)).flatten())
                        .unwrap_or_else(|| child.node.count(left, right, known, matches))
                };
                children.iter().enumerate().take(end + 1).skip(start).map(count).sum()
            }
        }
    }
}

/// Splits the child at `at` if it is too large, and brings what its parent knows of it up to date.
fn settle<I: Item>(children: &mut Vec<Child<I>>, at: usize, changed: Option<usize>) {
    if children[at].node.len() > FANOUT {
        let right = Arc::make_mut(&mut children[at].node).split(changed);
        insert(children, at + 1, Child::new(Arc::new(right)));
    }
    children[at].refresh();
}

/// Groups `parts` into full nodes.
pub(crate) fn pack<I: Item, P>(parts: impl IntoIterator<Item = P>, node: impl Fn(Vec<P>) -> Node<I>) -> Vec<Child<I>> {
    let mut parts = parts.into_iter().peekable();
    let mut level = Vec::new();
    while parts.peek().is_some() {
        let mut group = Vec::with_capacity(FANOUT);
        group.extend(parts.by_ref().take(FANOUT));
        level.push(Child::new(Arc::new(node(group))));
    }
    level
}

pub(crate) fn insert<T>(slots: &mut Vec<T>, at: usize, value: T) {
    if slots.len() == slots.capacity() {
        slots.reserve_exact(GROWTH);
    }
    slots.insert(at, value);
}

fn extend<T>(slots: &mut Vec<T>, more: Vec<T>) {
    slots.reserve_exact(more.len());
    slots.extend(more);
}

/// Moves both parts, because an allocator may keep the whole block of a vector that is shrunk in place.
fn split_off<T>(slots: &mut Vec<T>, at: usize) -> Vec<T> {
    let right = slots.split_off(at);
    let mut left = Vec::with_capacity(at);
    left.append(slots);
    *slots = left;
    right
}
