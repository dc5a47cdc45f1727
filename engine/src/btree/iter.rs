//! In-order iteration that skips subtrees by their summaries.

use std::slice;

use super::Item;
use super::node::{Child, Node, search_children, search_items};

/// The iterator of [`Tree::iter_from`](super::Tree::iter_from).
pub struct Iter<'a, I: Item, V> {
    /// For each inner node on the path from the root, the children that are still to be visited.
    path: Vec<slice::Iter<'a, Child<I>>>,
    /// The items that are left in the current leaf.
    leaf: slice::Iter<'a, I>,
    should_visit: V,
}

impl<'a, I: Item, V: Fn(&I::Summary) -> bool> Iter<'a, I, V> {
    /// Descends to the first item that is not `before`, or stops short at a subtree that is to be skipped.
    pub(super) fn new(root: &'a Node<I>, before: impl Fn(&I::Position) -> bool, should_visit: V) -> Self {
        let mut path = Vec::new();
        let mut node = root;
        let leaf = loop {
            let children = match node {
                Node::Leaf(items) => break &items[search_items(items, &before)..],
                Node::Inner(children) => children,
            };
            let mut remaining = children[search_children(children, &before)..].iter();
            let first = remaining.next();
            path.push(remaining);
            match first {
                Some(child) if should_visit(&child.summary) => node = &child.node,
                _ => break &[],
            }
        };
        Self { path, leaf: leaf.iter(), should_visit }
    }
}

impl<'a, I: Item, V: Fn(&I::Summary) -> bool> Iterator for Iter<'a, I, V> {
    type Item = &'a I;

    fn next(&mut self) -> Option<&'a I> {
        loop {
            if let Some(item) = self.leaf.next() {
                return Some(item);
            }
            let siblings = self.path.last_mut()?;
            let Some(child) = siblings.find(|child| (self.should_visit)(&child.summary)) else {
                self.path.pop();
                continue;
            };
            match &*child.node {
                Node::Leaf(items) => self.leaf = items.iter(),
                Node::Inner(children) => self.path.push(children.iter()),
            }
        }
    }
}
