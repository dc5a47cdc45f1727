//! A copy-on-write B+tree in memory, whose inner nodes summarise what lies below them.
//!
//! Cloning a tree takes constant time, and the clone never changes: an edit copies the nodes on its path that are
//! shared, and changes the others in place. So a batch of edits between two clones copies each node at most once.
//!
//! Each kind of [`Item`] chooses its summary, such as a count or a minimum. Counts and iterators use the summaries to
//! skip whole subtrees.
//!
//! A search takes a predicate, `before`, as [`slice::partition_point`] does. It must be true for every position ahead
//! of the target, and false from there on. Callers can thus search without building a position.

mod iter;
mod node;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use iter::Iter;
use node::{Child, MAX_SLOTS, Node};

/// What a tree holds.
pub trait Item: Clone {
    /// The sort key, which is unique in the tree. Inner nodes hold clones of it, so cloning should be cheap.
    type Position: Ord + Clone;
    /// What is known about a subtree without visiting it.
    type Summary: Clone;

    /// Where the item belongs. It must not change while the item is in a tree.
    fn position(&self) -> &Self::Position;
    /// The summary of this item alone.
    fn summary(&self) -> Self::Summary;
    /// Extends `summary` to cover the items of `other` too, which come after its own.
    fn merge(summary: &mut Self::Summary, other: &Self::Summary);
}

/// A set of items in order of position.
#[derive(Clone)]
pub struct Tree<I: Item> {
    /// Either a leaf, which may be empty, or an inner node with at least two children.
    root: Arc<Node<I>>,
}

impl<I: Item> Default for Tree<I> {
    fn default() -> Self {
        Self { root: Arc::new(Node::Leaf(Vec::new())) }
    }
}

impl<I: Item> Tree<I> {
    /// Builds a tree of full nodes, from items whose positions rise strictly.
    pub fn from_sorted(items: impl IntoIterator<Item = I>) -> Self {
        let mut level = node::pack(items, Node::Leaf);
        while level.len() > 1 {
            level = node::pack(level, Node::Inner);
        }
        let tree = level.pop().map_or_else(Self::default, |root| Self { root: root.node });
        debug_assert!(
            tree.iter().is_sorted_by(|left, right| left.position() < right.position()),
            "a tree is built from items that are repeated or out of order"
        );
        tree
    }

    /// The summary of all items, or `None` if there are none.
    pub fn summary(&self) -> Option<I::Summary> {
        self.root.summary()
    }

    /// The first item that is not `before`.
    pub fn seek(&self, before: impl Fn(&I::Position) -> bool) -> Option<&I> {
        let mut node = &*self.root;
        loop {
            match node {
                Node::Leaf(items) => return items.get(node::search_items(items, &before)),
                Node::Inner(children) => node = &children.get(node::search_children(children, &before))?.node,
            }
        }
    }

    /// The items in order, from the first that is not `before`. It skips subtrees whose summary fails `should_visit`.
    ///
    /// Single items are not tested, so the caller must still filter those that share a leaf with one that it wants.
    pub fn iter_from<B, V>(&self, before: B, should_visit: V) -> Iter<'_, I, V>
    where
        B: Fn(&I::Position) -> bool,
        V: Fn(&I::Summary) -> bool,
    {
        Iter::new(&self.root, before, should_visit)
    }

    /// Every item, in order.
    pub fn iter(&self) -> impl Iterator<Item = &I> {
        self.iter_from(|_| false, |_| true)
    }

    /// Counts the items in a range for which `matches` holds. The range is of the positions that are `before_end`, but
    /// not `before_start`.
    ///
    /// A subtree that lies wholly in the range is not visited if `count_from_summary` can tell its count.
    pub fn count(
        &self,
        before_start: impl Fn(&I::Position) -> bool,
        before_end: impl Fn(&I::Position) -> bool,
        count_from_summary: impl Fn(&I::Summary) -> Option<u64>,
        matches: impl Fn(&I) -> bool,
    ) -> u64 {
        self.root.count(Some(&before_start), Some(&before_end), &count_from_summary, &matches)
    }

    /// Changes one item and inserts another, with a single search.
    ///
    /// `change` gets the first item that is not `before`, if there is one, and may alter all of it but its position. If
    /// `change` returns an item, that is inserted just ahead, which must be where it belongs.
    pub fn splice(&mut self, before: impl Fn(&I::Position) -> bool, change: impl FnOnce(Option<&mut I>) -> Option<I>) {
        self.edit_leaf(&|children| node::search_children(children, &before), |items| {
            let slot = node::search_items(items, &before);
            if let Some(item) = change(items.get_mut(slot)) {
                node::insert_slot(items, slot, item);
            }
            debug_assert!(node::is_in_order(items, slot), "the item in slot {slot} of a leaf is out of order");
            slot
        });
    }

    /// Adds the item, in place of any at its position.
    pub fn insert(&mut self, item: I) {
        let position = item.position().clone();
        self.splice(
            |other| *other < position,
            |found| match found {
                Some(found) if *found.position() == position => {
                    *found = item;
                    None
                }
                _ => Some(item),
            },
        );
    }

    /// Removes the item at `position`, if there is one.
    pub fn remove(&mut self, position: &I::Position) {
        self.edit_leaf(&|children| node::search_children(children, |other| other < position), |items| {
            let Ok(slot) = items.binary_search_by(|item| item.position().cmp(position)) else {
                return 0;
            };
            items.remove(slot);
            slot
        });
    }

    /// Removes the items whose summary passes `should_remove` from one leaf, the first that has any, and gives each to
    /// `on_removed`. Returns whether there was such a leaf.
    ///
    /// `should_remove` must hold for a subtree's summary exactly when it holds for one of the subtree's items.
    pub fn prune_leaf(&mut self, should_remove: impl Fn(&I::Summary) -> bool, mut on_removed: impl FnMut(I)) -> bool {
        if !self.summary().is_some_and(|summary| should_remove(&summary)) {
            return false;
        }
        let first_to_prune = |children: &[Child<I>]| {
            children.iter().position(|child| should_remove(&child.summary)).unwrap_or(children.len())
        };
        self.edit_leaf(&first_to_prune, |items| {
            let len_before = items.len();
            for item in items.extract_if(.., |item| should_remove(&item.summary())) {
                on_removed(item);
            }
            // Callers repeat until this returns false, so they would never stop.
            assert!(items.len() < len_before, "a summary calls for pruning, but none of its {len_before} items does");
            items.shrink_to_fit();
            0
        });
        true
    }

    /// Does [`Node::edit_leaf`] from the root, and then adds or removes a level if the root needs that.
    fn edit_leaf(&mut self, choose_child: &impl Fn(&[Child<I>]) -> usize, change: impl FnOnce(&mut Vec<I>) -> usize) {
        let root = Arc::make_mut(&mut self.root);
        let changed_slot = root.edit_leaf(choose_child, change);

        if root.len() > MAX_SLOTS {
            let right = root.split(Some(changed_slot));
            let children = vec![Child::new(self.root.clone()), Child::new(Arc::new(right))];
            self.root = Arc::new(Node::Inner(children));
        }
        while let Node::Inner(children) = &*self.root {
            match children.as_slice() {
                [] => *self = Self::default(),
                [only] => self.root = only.node.clone(),
                _ => break,
            }
        }
    }
}
