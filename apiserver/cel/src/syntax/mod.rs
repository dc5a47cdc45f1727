//! Parses an expression's text into a tree, and reports the issues that any stage of compiling finds.
//!
//! The parser is our own for two reasons. The generated parser of the `cel` crate, when it is not optimised, overflows
//! a worker's stack on sixteen nested brackets. It also expands macros into a general form that is slower to run.

mod lexer;
mod macros;
mod parser;
mod tree;

use crate::CompileError;

pub use parser::parse;
pub use tree::{Access, Call, Comprehension, Element, Expr, FieldInitializer, LogicalOperator, Macro, MapEntry, Node};

/// How deep an expression may nest, together with the composited variables that it reads. Every pass over a tree is
/// recursive, so this is what bounds the stack.
pub const MAX_DEPTH: usize = 128;
const MAX_REPORTED_ISSUES: usize = 100;
/// A line of the source that is longer than this is not quoted in a report.
const MAX_QUOTED_LINE_BYTES: usize = 16 << 10;

/// One thing that is wrong with an expression.
#[derive(Debug)]
pub struct Issue {
    /// The byte of the source that the report points at.
    offset: usize,
    message: String,
}

impl Issue {
    pub fn new(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }

    pub fn too_deep(offset: usize) -> Self {
        Self::new(offset, format!("expression recursion limit exceeded: {MAX_DEPTH}"))
    }

    /// Formats the issues that were found first, in the order of their places in `source`.
    pub fn report(mut issues: Vec<Self>, source: &str) -> CompileError {
        issues.truncate(MAX_REPORTED_ISSUES);
        issues.sort_by_key(|issue| issue.offset);
        let reports: Vec<_> = issues.iter().map(|issue| issue.format(source)).collect();
        CompileError(reports.join("\n"))
    }

    /// The message with its line and column, followed by that line of the source and a caret under the place.
    fn format(&self, source: &str) -> String {
        let before = source.get(..self.offset).unwrap_or(source);
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let line_number = before.matches('\n').count() + 1;
        let column = before[line_start..].chars().count();
        let headline = format!("ERROR: <input>:{line_number}:{}: {}", column + 1, self.message);

        let line = source[line_start..].lines().next().unwrap_or_default();
        if line.len() > MAX_QUOTED_LINE_BYTES {
            return headline;
        }
        format!("{headline}\n | {}\n | {}^", line.replace('\t', " "), ".".repeat(column))
    }
}

impl From<Issue> for Vec<Issue> {
    fn from(issue: Issue) -> Self {
        vec![issue]
    }
}
