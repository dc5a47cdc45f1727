//! Nodes, and the splits and merges that keep them balanced. A *slot* is an item of a leaf, or a child of an inner
//! node.
//!
//! Invariants, which hold between edits:
//! - Every leaf is at the same depth.
//! - No node has more than [`MAX_SLOTS`] slots, and only a root may have none.
//! - A [`Child`] holds the last position and the summary of its node.
//!
//! Nodes are most of the process's heap, so their vectors are sized by hand throughout.

use std::sync::Arc;

use super::Item;

/// Nodes are small, because an edit copies whole nodes.
pub(super) const MAX_SLOTS: usize = 32;
/// A node that shrinks below this is merged with a neighbour. One that an append has just begun may be smaller.
const MIN_SLOTS: usize = MAX_SLOTS / 4;
/// A node's vector grows by this many slots, and not by doubling.
const GROWTH_SLOTS: usize = 4;

pub(super) enum Node<I: Item> {
    Leaf(Vec<I>),
    Inner(Vec<Child<I>>),
}

/// A subtree, with what its parent knows about it.
#[derive(Clone)]
pub(super) struct Child<I: Item> {
    /// The highest position in the subtree.
    pub last: I::Position,
    pub summary: I::Summary,
    pub node: Arc<Node<I>>,
}

impl<I: Item> Child<I> {
    pub fn new(node: Arc<Node<I>>) -> Self {
        let (last, summary) = node.last_and_summary();
        Self { last, summary, node }
    }

    /// Brings `last` and `summary` up to date after the node has changed.
    fn refresh(&mut self) {
        (self.last, self.summary) = self.node.last_and_summary();
    }
}

impl<I: Item> Clone for Node<I> {
    /// A leaf's copy has room for one more item, since an insertion is the usual reason for making it.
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
    /// The number of slots.
    pub fn len(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Inner(children) => children.len(),
        }
    }

    /// The summary of everything below the node, or `None` if it is empty.
    pub fn summary(&self) -> Option<I::Summary> {
        match self {
            Self::Leaf(items) => {
                let (first, rest) = items.split_first()?;
                let mut summary = first.summary();
                for item in rest {
                    I::merge(&mut summary, &item.summary());
                }
                Some(summary)
            }
            Self::Inner(children) => {
                let (first, rest) = children.split_first()?;
                let mut summary = first.summary.clone();
                for child in rest {
                    I::merge(&mut summary, &child.summary);
                }
                Some(summary)
            }
        }
    }

    /// What a parent records about this node, which must have a valid size.
    fn last_and_summary(&self) -> (I::Position, I::Summary) {
        let len = self.len();
        assert!(len <= MAX_SLOTS, "a node has {len} slots, and may have {MAX_SLOTS}");
        let last = match self {
            Self::Leaf(items) => items.last().map(Item::position),
            Self::Inner(children) => children.last().map(|child| &child.last),
        };
        last.cloned().zip(self.summary()).expect("only a root may be empty")
    }

    /// Descends to one leaf, copying the shared nodes on the way, and lets `change` edit its items.
    ///
    /// `choose_child` gives the slot to descend through. One past the end stands for the last child, so that items can
    /// be appended. `change` returns the slot that it changed, and so does this, to guide a [split](Self::split).
    ///
    /// The nodes below this one are rebalanced. This node may be left too large or too small, for its parent to mend.
    pub fn edit_leaf(
        &mut self,
        choose_child: &impl Fn(&[Child<I>]) -> usize,
        change: impl FnOnce(&mut Vec<I>) -> usize,
    ) -> usize {
        let children = match self {
            Self::Leaf(items) => return change(items),
            Self::Inner(children) => children,
        };
        let chosen = choose_child(children);
        let is_past_end = chosen == children.len();
        let slot = chosen.min(children.len() - 1);

        let child = Arc::make_mut(&mut children[slot].node);
        let len_before = child.len();
        let changed_slot = child.edit_leaf(choose_child, change);
        let len = child.len();

        let has_become_sparse = len < MIN_SLOTS && len < len_before;
        if len == 0 {
            children.remove(slot);
        } else if has_become_sparse && children.len() > 1 {
            merge_with_neighbour(children, slot);
        } else {
            split_and_refresh(children, slot, Some(changed_slot));
        }
        // After an append, the last child may be a new one that was split off.
        if is_past_end { children.len().saturating_sub(1) } else { slot }
    }

    /// Moves the right part of the node into a new one.
    ///
    /// The cut is beside `changed_slot`, which goes with the smaller part: changes tend to come to the same place
    /// again, and each of them copies that part. Such cuts also vary the sizes of nodes. Equal halves would all grow in
    /// step, and leave half-empty pages behind in each of the allocator's size classes.
    pub fn split(&mut self, changed_slot: Option<usize>) -> Self {
        let len = self.len();
        let cut = match changed_slot {
            None => len / 2,
            // After an append the left part stays full, since nothing more will come to it.
            Some(slot) if slot == len - 1 => slot,
            Some(slot) => {
                let beside = if slot < len / 2 { slot + 1 } else { slot };
                beside.clamp(MIN_SLOTS, len - MIN_SLOTS)
            }
        };
        match self {
            Self::Leaf(items) => Self::Leaf(split_slots(items, cut)),
            Self::Inner(children) => Self::Inner(split_slots(children, cut)),
        }
    }

    /// Takes over the slots of the neighbour on the right.
    fn append(&mut self, right: Self) {
        match (self, right) {
            (Self::Leaf(items), Self::Leaf(more)) => append_slots(items, more),
            (Self::Inner(children), Self::Inner(more)) => append_slots(children, more),
            _ => unreachable!("a leaf and an inner node are neighbours, though all leaves are at one depth"),
        }
    }

    /// Does [`Tree::count`](super::Tree::count). A bound is `None` if the whole node is known to lie within it.
    pub fn count(
        &self,
        before_start: Option<&impl Fn(&I::Position) -> bool>,
        before_end: Option<&impl Fn(&I::Position) -> bool>,
        count_from_summary: &impl Fn(&I::Summary) -> Option<u64>,
        matches: &impl Fn(&I) -> bool,
    ) -> u64 {
        let children = match self {
            Self::Inner(children) => children,
            Self::Leaf(items) => {
                let start = before_start.map_or(0, |before| search_items(items, before));
                let end = before_end.map_or(items.len(), |before| search_items(items, before));
                // The range may end before it starts.
                let in_range = items.get(start..end).unwrap_or_default();
                return in_range.iter().filter(|item| matches(item)).count() as u64;
            }
        };

        // Only these two children can lie partly outside the range.
        let first = before_start.map_or(0, |before| search_children(children, before));
        let last = before_end.map_or(children.len(), |before| search_children(children, before));
        let mut total = 0;
        for (slot, child) in children.iter().enumerate().take(last + 1).skip(first) {
            let before_start = if slot == first { before_start } else { None };
            let before_end = if slot == last { before_end } else { None };
            let is_wholly_inside = before_start.is_none() && before_end.is_none();
            if is_wholly_inside && let Some(count) = count_from_summary(&child.summary) {
                total += count;
            } else {
                total += child.node.count(before_start, before_end, count_from_summary, matches);
            }
        }
        total
    }
}

/// The slot of the first item that is not `before`, or the number of items if there is none.
pub(super) fn search_items<I: Item>(items: &[I], before: impl Fn(&I::Position) -> bool) -> usize {
    items.partition_point(|item| before(item.position()))
}

/// The slot of the child that holds the first item that is not `before`, or the number of children if there is none.
pub(super) fn search_children<I: Item>(children: &[Child<I>], before: impl Fn(&I::Position) -> bool) -> usize {
    children.partition_point(|child| before(&child.last))
}

/// Whether the item in `slot`, if there is one, lies strictly between its neighbours in the leaf.
pub(super) fn is_in_order<I: Item>(items: &[I], slot: usize) -> bool {
    let neighbourhood = &items[slot.saturating_sub(1)..items.len().min(slot + 2)];
    neighbourhood.is_sorted_by(|left, right| left.position() < right.position())
}

/// Merges a sparse child with its right neighbour, or with its left one if it is the last.
fn merge_with_neighbour<I: Item>(children: &mut Vec<Child<I>>, slot: usize) {
    let left = slot.min(children.len() - 2);
    let right = Arc::unwrap_or_clone(children.remove(left + 1).node);
    Arc::make_mut(&mut children[left].node).append(right);
    split_and_refresh(children, left, None);
}

/// Splits the child in `slot` if it is too large, and brings what its parent knows about it up to date.
fn split_and_refresh<I: Item>(children: &mut Vec<Child<I>>, slot: usize, changed_slot: Option<usize>) {
    if children[slot].node.len() > MAX_SLOTS {
        let right = Arc::make_mut(&mut children[slot].node).split(changed_slot);
        insert_slot(children, slot + 1, Child::new(Arc::new(right)));
    }
    children[slot].refresh();
}

/// Groups `slots` into full nodes, which make one level of a tree.
pub(super) fn pack<I: Item, T>(
    slots: impl IntoIterator<Item = T>,
    make_node: impl Fn(Vec<T>) -> Node<I>,
) -> Vec<Child<I>> {
    let mut slots = slots.into_iter().peekable();
    let mut level = Vec::new();
    while slots.peek().is_some() {
        let mut group = Vec::with_capacity(MAX_SLOTS);
        group.extend(slots.by_ref().take(MAX_SLOTS));
        level.push(Child::new(Arc::new(make_node(group))));
    }
    level
}

pub(super) fn insert_slot<T>(slots: &mut Vec<T>, slot: usize, value: T) {
    if slots.len() == slots.capacity() {
        slots.reserve_exact(GROWTH_SLOTS);
    }
    slots.insert(slot, value);
}

fn append_slots<T>(slots: &mut Vec<T>, more: Vec<T>) {
    slots.reserve_exact(more.len());
    slots.extend(more);
}

/// Returns the slots from `cut` on. The left part is moved to a new vector too, because an allocator may keep the whole
/// block of a vector that is shrunk in place.
fn split_slots<T>(slots: &mut Vec<T>, cut: usize) -> Vec<T> {
    let right = slots.split_off(cut);
    let mut left = Vec::with_capacity(cut);
    left.append(slots);
    *slots = left;
    right
}
