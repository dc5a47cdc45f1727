//! A copy-on-write B+tree in memory, whose inner nodes summarise what lies below them.
//!
//! Cloning a tree takes constant time, and the clone never changes: an edit copies the nodes on its path that are
//! shared, and changes the others in place. So a batch of edits between two clones copies each node at most once.
//!
//! Searches take a predicate, `before`, as `partition_point` does: true for every position ahead of the target, and
//! false from there on. Callers can then search without building a position.

mod iter;
mod node;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use iter::Iter;
use node::{Child, FANOUT, Node};

/// What a tree holds.
pub trait Item: Clone {
    /// The sort key, unique in the tree. Inner nodes hold clones of it.
    type Position: Ord + Clone;
    /// What is known of a subtree without visiting it.
    type Summary: Clone;

    fn position(&self) -> &Self::Position;
    fn summary(&self) -> Self::Summary;
    fn merge(summary: &mut Self::Summary, other: &Self::Summary);
}

#[derive(Clone)]
pub struct Tree<I: Item> {
    root: Arc<Node<I>>,
}

impl<I: Item> Default for Tree<I> {
    fn default() -> Self {
        Self { root: Arc::new(Node::Leaf(Vec::new())) }
    }
}

impl<I: Item> Tree<I> {
    /// Builds a tree of full nodes from items in rising order.
    pub fn from_sorted(items: impl IntoIterator<Item = I>) -> Self {
        let mut level = node::pack(items, Node::Leaf);
        while level.len() > 1 {
            level = node::pack(level, Node::Inner);
        }
        level.pop().map_or_else(Self::default, |child| Self { root: child.node })
    }

    /// The summary of every item, unless there is none.
    pub fn summary(&self) -> Option<I::Summary> {
        self.root.summary()
    }

    /// The first item that is not `before`.
    pub fn seek(&self, before: impl Fn(&I::Position) -> bool) -> Option<&I> {
        let mut node = &*self.root;
        loop {
            match node {
                Node::Leaf(items) => return items.get(items.partition_point(|item| before(item.position()))),
                Node::Inner(children) => {
                    node = &children.get(children.partition_point(|child| before(&child.last)))?.node;
                }
            }
        }
    }

    /// The items from the first that is not `before`, leaving out subtrees whose summary is not `wanted`.
    /// Unwanted items may still come along with their neighbours.
    pub fn iter_from<B, W>(&self, before: B, wanted: W) -> Iter<'_, I, W>
    where
        B: Fn(&I::Position) -> bool,
        W: Fn(&I::Summary) -> bool,
    {
        Iter::new(&self.root, before, wanted)
    }

    pub fn iter(&self) -> impl Iterator<Item = &I> {
        self.iter_from(|_| false, |_| true)
    }

    /// Counts the items that are not `before_start`, but are `before_end`, and `matches`. A subtree that lies wholly
    /// in the range is not visited if `known` can tell its count from its summary.
    pub fn count(
        &self,
        before_start: impl Fn(&I::Position) -> bool,
        before_end: impl Fn(&I::Position) -> bool,
        known: impl Fn(&I::Summary) -> Option<u64>,
        matches: impl Fn(&I) -> bool,
    ) -> u64 {
        self.root.count(Some(&before_start), Some(&before_end), &known, &matches)
    }

    /// Shows `change` the first item that is not `before`, which it may alter but not move. If it returns an item,
    /// that is inserted just ahead, where it must belong.
    pub fn splice(&mut self, before: impl Fn(&I::Position) -> bool, change: impl FnOnce(Option<&mut I>) -> Option<I>) {
        self.edit(&|child| !before(&child.last), true, |items| {
            let at = items.partition_point(|item| before(item.position()));
            if let Some(item) = change(items.get_mut(at)) {
                node::insert(items, at, item);
            }
            at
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

    pub fn remove(&mut self, position: &I::Position) {
        self.edit(&|child| child.last >= *position, true, |items| {
            let found = items.binary_search_by(|item| item.position().cmp(position));
            found.inspect(|at| drop(items.remove(*at))).unwrap_or(0)
        });
    }

    /// Finds the first leaf whose summary is `doomed`, and removes its items that are, showing each to `removed`.
    /// Returns whether there was one. A summary must be doomed exactly when one of its items is.
    pub fn prune_leaf(&mut self, doomed: impl Fn(&I::Summary) -> bool, mut removed: impl FnMut(I)) -> bool {
        if !self.summary().is_some_and(|summary| doomed(&summary)) {
            return false;
        }
        self.edit(&|child| doomed(&child.summary), false, |items| {
            items.extract_if(.., |item| doomed(&item.summary())).for_each(&mut removed);
            items.shrink_to_fit();
            0
        });
        true
    }

    fn edit(&mut self, chosen: &impl Fn(&Child<I>) -> bool, ordered: bool, change: impl FnOnce(&mut Vec<I>) -> usize) {
        let root = Arc::make_mut(&mut self.root);
        let changed = root.edit(chosen, ordered, change);
        if root.len() > FANOUT {
            let right = root.split(Some(changed));
            let halves = [self.root.clone(), Arc::new(right)];
            self.root = Arc::new(Node::Inner(halves.map(Child::new).into()));
        }
        while let Node::Inner(children) = &*self.root
            && children.len() < 2
        {
            self.root = children.first().map_or_else(|| Self::default().root, |only| only.node.clone());
        }
    }
}
