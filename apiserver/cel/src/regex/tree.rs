//! The tree of a regular expression. Groups leave no trace in it, since nothing here asks what they captured.

use regex_syntax::hir::Look;

pub(super) struct Node {
    pub kind: NodeKind,
    /// A leaf has the height one.
    pub height: usize,
    /// The most copies that compiling makes of any leaf below: the largest product of nested repeat counts.
    pub copies: u32,
}

pub(super) enum NodeKind {
    /// One character of the set that has this index. A literal character is a set too.
    Set(usize),
    /// An assertion such as `^` or `\b`.
    Look(Look),
    Concatenation(Vec<Node>),
    Alternation(Vec<Node>),
    Repeat {
        operand: Box<Node>,
        counts: Counts,
        greedy: bool,
    },
}

/// How often something is repeated.
#[derive(Clone, Copy)]
pub(super) struct Counts {
    pub min: u32,
    /// `None` for no limit.
    pub max: Option<u32>,
}

impl Node {
    pub fn leaf(kind: NodeKind) -> Self {
        Self { kind, height: 1, copies: 1 }
    }

    /// Makes a concatenation or an alternation. A single node is returned as it is.
    pub fn join(make_kind: fn(Vec<Self>) -> NodeKind, mut nodes: Vec<Self>) -> Self {
        if nodes.len() == 1 {
            return nodes.remove(0);
        }
        let height = 1 + nodes.iter().map(|node| node.height).max().unwrap_or(0);
        let copies = nodes.iter().map(|node| node.copies).max().unwrap_or(1);
        Self { kind: make_kind(nodes), height, copies }
    }

    pub fn repeat(operand: Self, counts: Counts, greedy: bool) -> Self {
        let copies = match counts.max {
            Some(0) => 1,
            Some(max) => operand.copies * max,
            None => operand.copies * counts.min.max(1),
        };
        Self {
            height: operand.height + 1,
            copies,
            kind: NodeKind::Repeat { operand: Box::new(operand), counts, greedy },
        }
    }
}
