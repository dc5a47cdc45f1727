//! From text to a tree.
//!
//! The parser is our own because the `cel` crate's generated one, unoptimised, overflows a worker's stack on sixteen
//! nested brackets, and because it expands macros into a general form that is slower to run.

mod lexer;
mod macros;
mod parser;
mod tree;

pub use parser::parse;
pub use tree::{Access, Call, Expr, Item, Loop, Macro, Node};

use crate::CompileError;

/// How deeply an expression may nest, together with the variables that it reads. Every pass recurses this far.
pub const MAX_DEPTH: usize = 128;

/// What is wrong with an expression, and at which byte.
#[derive(Debug)]
pub struct Mistake {
    at: usize,
    what: String,
}

impl Mistake {
    pub fn new(at: usize, what: impl Into<String>) -> Self {
        Self { at, what: what.into() }
    }

    pub fn too_deep(at: usize) -> Self {
        Self::new(at, format!("expression recursion limit exceeded: {MAX_DEPTH}"))
    }

    /// The message, with the line in question and a mark under the place.
    pub fn shown_in(self, source: &str) -> CompileError {
        let before = source.get(..self.at).unwrap_or(source);
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let (row, column) = (before.matches('\n').count() + 1, before[start..].chars().count());
        let line = source[start..].lines().next().unwrap_or_default().replace('\t', " ");
        CompileError(format!(
            "ERROR: <input>:{row}:{}: {}\n | {line}\n | {}^",
            column + 1,
            self.what,
            ".".repeat(column)
        ))
    }
}
