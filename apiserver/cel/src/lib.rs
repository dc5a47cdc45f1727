//! The Common Expression Language as Kubernetes has it.
//!
//! An [`Environment`] declares variables by their [`Type`]s, and compiles text to a [`Program`] that knows its result's
//! type and the most it can cost. A program is evaluated over [`Bindings`] to JSON, which it reads in place.
//!
//! Nothing here does I/O. The time and memory of an evaluation are bounded by its budget.

mod authorizer;
mod check;
mod cost;
mod library;
mod program;
mod regex;
mod run;
mod syntax;
#[cfg(test)]
mod tests;
mod types;

pub use self::regex::{Regex, RegexError};
pub use authorizer::{AccessCheck, Authorize, Decision};
pub use library::has_format;
pub use program::{Bindings, Environment, Program};
pub use types::Type;

/// The most that one evaluation of one expression may cost.
pub const EXPRESSION_LIMIT: u64 = 1_000_000;
/// The budget of all rules for one object, or of one binding of a policy.
pub const REQUEST_BUDGET: u64 = 10_000_000;
/// The budget of one list of match conditions.
pub const CONDITIONS_BUDGET: u64 = 2_500_000;

/// The mistakes in an expression, with their places.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CompileError(pub String);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvaluationError {
    /// Such as a missing key or an overflow.
    #[error("{0}")]
    Failed(String),
    /// This expression alone passed [`EXPRESSION_LIMIT`].
    #[error("operation cancelled: actual cost limit exceeded")]
    CostLimit,
    #[error("validation failed due to running out of cost budget, no further validation rules will be run")]
    OutOfBudget,
    /// Get the answer to this question, and evaluate again.
    #[error("the authorizer has not decided yet")]
    Undecided(Box<AccessCheck>),
}
