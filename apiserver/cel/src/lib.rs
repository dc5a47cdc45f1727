//! The Common Expression Language as Kubernetes has it.

mod authorizer;
#[allow(dead_code)]
mod types;

use std::sync::Arc;

pub use authorizer::{Authorize, Check, Decision};
use serde_json::Value;
pub use types::Type;

/// The most that one evaluation of one expression may cost.
pub const EXPRESSION_LIMIT: u64 = 1_000_000;
/// The budget of all rules for one object, or of one binding of a policy.
pub const REQUEST_BUDGET: u64 = 10_000_000;
/// The budget of one list of match conditions.
pub const CONDITIONS_BUDGET: u64 = 2_500_000;

#[derive(Clone, Debug, Default)]
pub struct Environment {}

impl Environment {
    pub fn new() -> Self { Self::default() }
    #[must_use]
    pub fn variable(self, _name: &str, _declared: Type) -> Self { self }
    #[must_use]
    pub fn authorizer(self) -> Self { self }
    #[must_use]
    pub fn mutations(self) -> Self { self }
    pub fn define(&mut self, _name: &str, _program: Result<Arc<Program>, CompileError>) {}
    pub fn compile(&self, _source: &str) -> Result<Program, CompileError> { Err(CompileError("CEL is not built yet".into())) }
}

#[derive(Debug)]
pub struct Program {}

impl Program {
    pub fn result_type(&self) -> &str { "dyn" }
    pub fn max_cost(&self) -> u64 { 0 }
    pub fn uses(&self, _variable: &str) -> bool { false }
    pub fn selects(&self, _variable: &str, _field: &str) -> bool { false }
    pub fn evaluate<'a>(&'a self, _bindings: &Bindings<'a>, _budget: &mut u64) -> Result<Value, Error> { Err(Error::Failed("CEL is not built yet".into())) }
}

#[derive(Default)]
pub struct Bindings<'a>(std::cell::RefCell<Vec<std::rc::Rc<&'a Value>>>);

impl<'a> Bindings<'a> {
    pub fn new() -> Self { Self::default() }
    #[must_use]
    pub fn bind(self, _name: &'a str, value: &'a Value) -> Self { self.0.borrow_mut().push(value.into()); self }
    #[must_use]
    pub fn authorizer(self, _authorize: Authorize<'a>, _request_resource: &'a Check) -> Self { self }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CompileError(pub String);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Failed(String),
    #[error("operation cancelled: actual cost limit exceeded")]
    CostLimit,
    #[error("validation failed due to running out of cost budget, no further validation rules will be run")]
    OutOfBudget,
    #[error("the authorizer has not decided yet")]
    Undecided(Box<Check>),
}
