//! Compiled expressions, and the values that they are evaluated on.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::check::Kind;
use crate::environment::CompositedVariable;
use crate::eval::{Outcome, evaluate};
use crate::syntax::Expr;
use crate::{AccessCheck, Authorize, EvaluationError};

/// A compiled expression. It is immutable, and may be evaluated on many threads at once.
#[derive(Debug)]
pub struct Program {
    pub(crate) tree: Expr,
    /// How deep evaluation recurses: the depth of the tree, plus that of the deepest composited variable that it reads.
    pub(crate) depth: usize,
    /// Each `variable` that the expression reads, and each `variable.field` that it selects directly.
    references: BTreeSet<String>,
    result_type: String,
    max_cost: u64,
}

impl Program {
    pub(crate) fn new(tree: Expr, depth: usize, references: BTreeSet<String>, max_cost: u64) -> Self {
        // The type of null is `null` in messages, but `null_type` as a result.
        let result_type = match tree.ty.kind() {
            Some(Kind::Null) => Kind::Null.type_name().to_owned(),
            _ => tree.ty.to_string(),
        };
        Self { tree, depth, references, result_type, max_cost }
    }

    /// The name of the result's type, such as `bool`, `dyn`, `null_type`, `list(string)` or `Object`.
    pub fn result_type(&self) -> &str {
        &self.result_type
    }

    /// The estimated cost of one evaluation on the largest values that the variables' types allow.
    pub fn max_cost(&self) -> u64 {
        self.max_cost
    }

    /// Whether the expression refers to `variable`.
    pub fn uses(&self, variable: &str) -> bool {
        self.references.contains(variable)
    }

    /// Whether the expression has `variable.field`, `variable.?field` or `has(variable.field)`.
    pub fn selects(&self, variable: &str, field: &str) -> bool {
        self.references.contains(&format!("{variable}.{field}"))
    }

    /// Evaluates the expression, and gives its result as JSON.
    ///
    /// The cost is taken from `budget` even if the evaluation fails. The exception is [`EvaluationError::Undecided`],
    /// since that evaluation is going to be repeated.
    pub fn evaluate<'a>(&'a self, bindings: &Bindings<'a>, budget: &mut u64) -> Result<Value, EvaluationError> {
        keelson_offload::move_if_slow();
        let remaining = Cell::new(*budget);
        let result = evaluate(&self.tree, bindings, &remaining, |value, meter| value.to_json(meter));
        if !matches!(result, Err(EvaluationError::Undecided(_))) {
            *budget = remaining.get();
        }
        result
    }
}

/// The values of the variables for an evaluation.
///
/// It also remembers the result of each `variables.NAME`. Use the same bindings for all the programs of one policy, so
/// that each of those is evaluated and paid for once.
#[derive(Default)]
pub struct Bindings<'a> {
    /// The variables by name. A later value hides an earlier one.
    values: Vec<(&'a str, &'a Value)>,
    pub(crate) authorize: Option<Authorize<'a>>,
    pub(crate) request_resource: Option<&'a AccessCheck>,
    /// The results of composited variables. They are keyed by address, because two variables may have the same name.
    pub(crate) composited: RefCell<BTreeMap<*const CompositedVariable, Outcome<'a>>>,
}

impl<'a> Bindings<'a> {
    /// Bindings without any value.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a variable its value. Each part of the value is checked against the declared type when it is read.
    #[must_use]
    pub fn bind(mut self, name: &'a str, value: &'a Value) -> Self {
        self.values.push((name, value));
        self
    }

    /// Binds `authorizer`. `request_resource` is the check that `authorizer.requestResource` starts from.
    #[must_use]
    pub fn with_authorizer(mut self, authorize: Authorize<'a>, request_resource: &'a AccessCheck) -> Self {
        self.authorize = Some(authorize);
        self.request_resource = Some(request_resource);
        self
    }

    pub(crate) fn value(&self, name: &str) -> Option<&'a Value> {
        self.values.iter().rfind(|(bound, _)| *bound == name).map(|(_, value)| *value)
    }
}
