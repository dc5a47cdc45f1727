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
const MAX_SHOWN_MISTAKES: usize = 100;
const MAX_SHOWN_LINE_BYTES: usize = 16 << 10;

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

    /// The first mistakes, in the order of their places.
    pub fn show_all(mut mistakes: Vec<Self>, source: &str) -> CompileError {
        mistakes.truncate(MAX_SHOWN_MISTAKES);
        mistakes.sort_by_key(|mistake| mistake.at);
        CompileError(mistakes.iter().map(|mistake| mistake.shown_in(source)).collect::<Vec<_>>().join("\n"))
    }

    /// The message, with the line in question and a mark under the place.
    fn shown_in(&self, source: &str) -> String {
        let before = source.get(..self.at).unwrap_or(source);
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let row = before.matches('\n').count() + 1;
        let column = before[start..].chars().count();
        let headline = format!("ERROR: <input>:{row}:{}: {}", column + 1, self.what);
        let line = source[start..].lines().next().unwrap_or_default();
        if line.len() > MAX_SHOWN_LINE_BYTES {
            return headline;
        }
        format!("{headline}\n | {}\n | {}^", line.replace('\t', " "), ".".repeat(column))
    }
}

impl From<Mistake> for Vec<Mistake> {
    fn from(mistake: Mistake) -> Self {
        vec![mistake]
    }
}
