//! The Common Expression Language as Kubernetes has it, with the results, costs and messages of cel-go.
//!
//! An [`Environment`] declares variables by their [`Type`]s, and compiles an expression to a [`Program`], which knows
//! its result's type and the most that it can cost. A program is evaluated over [`Bindings`] to JSON values, which it
//! reads in place.
//!
//! | Module | Job |
//! | --- | --- |
//! | `syntax` | Parses the text into a tree, and expands macros |
//! | `check` | Gives each node its type, resolves names and overloads, and folds constants |
//! | `cost` | Estimates the cost before a run, and meters it during one |
//! | `eval` | Evaluates a checked tree |
//! | `library` | Declares and implements every operator and function |
//! | `regex` | Go's regular expressions, which the patterns of schemas use too |
//!
//! Nothing here does I/O. No expression can take more time or memory than its budget allows, or overflow the stack.

mod authorizer;
mod check;
mod cost;
mod environment;
mod eval;
mod library;
mod program;
mod regex;
mod syntax;
#[cfg(test)]
mod tests;
mod types;

pub use self::regex::{Regex, RegexError};
pub use authorizer::{AccessCheck, Authorize, Decision};
pub use environment::Environment;
pub use library::has_format;
pub use program::{Bindings, Program};
pub use types::{Type, is_reserved};

/// The most that one evaluation of one expression may cost.
pub const EXPRESSION_LIMIT: u64 = 1_000_000;
/// The budget of all the validation rules for one object, or of one binding of a policy.
pub const REQUEST_BUDGET: u64 = 10_000_000;
/// The budget of one list of match conditions.
pub const CONDITIONS_BUDGET: u64 = 2_500_000;

/// Why an expression does not compile.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CompileError(
    /// The report for the expression's author. It names each issue, and points at its place in the source.
    pub String,
);

/// Why an evaluation has no result.
///
/// Only [`Self::Failed`] is an error in the sense of the language, which `&&` and `||` can absorb. The others end the
/// evaluation at once.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvaluationError {
    /// The expression failed on this data, as by a missing key or an overflow. The text is cel-go's.
    #[error("{0}")]
    Failed(String),
    /// This expression alone cost more than [`EXPRESSION_LIMIT`].
    #[error("operation cancelled: actual cost limit exceeded")]
    CostLimit,
    /// The expression cost more than was left of the caller's budget.
    #[error("validation failed due to running out of cost budget, no further validation rules will be run")]
    OutOfBudget,
    /// The expression needs the authorizer's decision on this check. Get that decision, and evaluate again.
    #[error("the authorizer has not decided yet")]
    Undecided(Box<AccessCheck>),
}
