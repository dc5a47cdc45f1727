//! In-order iteration that skips subtrees by their summaries.

use std::slice;

use crate::btree::Item;
use crate::btree::node::{Child, Node};

pub struct Iter<'a, I: Item, W> {
    /// The children still to visit at each depth.
    pending: Vec<slice::Iter<'a, Child<I>>>,
    leaf: slice::Iter<'a, I>,
    wanted: W,
}

impl<'a, I: Item, W: Fn(&I::Summary) -> bool> Iter<'a, I, W> {
    pub(crate) fn new(mut node: &'a Node<I>, before: impl Fn(&I::Position) -> bool, wanted: W) -> Self {
        let mut pending = Vec::new();
        let leaf = loop {
            match node {
                Node::Leaf(items) => break &items[items.partition_point(|item| before(item.position()))..],
                Node::Inner(children) => {
                    let mut rest = children[children.partition_point(|child| before(&child.last))..].iter();
                    let first = rest.next();
                    pending.push(rest);
                    match first {
                        Some(child) if wanted(&child.summary) => node = &child.node,
                        _ => break &[],
                    }
                }
            }
        };
        Self { pending, leaf: leaf.iter(), wanted }
    }
}

impl<'a, I: Item, W: Fn(&I::Summary) -> bool> Iterator for Iter<'a, I, W> {
    type Item = &'a I;

    fn next(&mut self) -> Option<&'a I> {
        loop {
            if let Some(item) = self.leaf.next() {
                return Some(item);
            }
            match self.pending.last_mut()?.find(|child| (self.wanted)(&child.summary)).map(|child| &*child.node) {
                Some(Node::Leaf(items)) => self.leaf = items.iter(),
                Some(Node::Inner(children)) => self.pending.push(children.iter()),
                None => drop(self.pending.pop()),
            }
        }
    }
}
