//! The evaluator. It walks a checked tree, and charges every step to a [`Meter`].
//!
//! An evaluation ends within its budget of time and memory. The costs that are charged here equal those of cel-go's
//! interpreter, so some of them follow from how that is built and not from any work that is done here.

mod aggregates;
pub mod compare;
mod comprehensions;
mod json;
mod list;
mod map;
mod value;

use std::cell::Cell;
use std::sync::Arc;

use serde_json::Value;

use crate::check::Kind;
use crate::cost::{CostRule, Dispatch, Meter};
use crate::environment::CompositedVariable;
use crate::library::{MAX_ARGUMENTS, scalar_text};
use crate::syntax::{Access, Call, Expr, LogicalOperator, Node};
use crate::types::{Form, Type};
use crate::{Bindings, EvaluationError};

pub use list::List;
pub use map::{Entries, Map};
pub use value::{Text, Val};

/// The work for visiting one node of the tree.
const WORK_PER_NODE: usize = 4;

pub type Result<T> = std::result::Result<T, EvaluationError>;

/// The result of evaluating something: a value, which may borrow from the program and the bindings, or an error.
pub type Outcome<'a> = Result<Val<'a>>;

/// An error in the sense of the language, which `&&` and `||` can absorb.
pub fn failure(message: impl Into<String>) -> EvaluationError {
    EvaluationError::Failed(message.into())
}

/// The error for a value of the wrong type, which the checker knew only as `dyn`.
pub fn no_such_overload() -> EvaluationError {
    failure("no such overload")
}

/// Evaluates one expression with a meter of its own, and takes the cost from `budget`.
///
/// `convert` gets the result and the meter, so that turning a large value into JSON is paid for too.
pub fn evaluate<'a, T>(
    expr: &'a Expr,
    bindings: &Bindings<'a>,
    budget: &Cell<u64>,
    convert: impl FnOnce(Val<'a>, &Meter) -> Result<T>,
) -> Result<T> {
    let mut evaluator = Evaluator { bindings, budget, meter: Meter::new(bindings.authorize), locals: Vec::new() };
    let result = evaluator.eval(expr).and_then(|value| convert(value, &evaluator.meter));

    let Some(remaining) = budget.get().checked_sub(evaluator.meter.spent()) else {
        budget.set(0);
        return Err(EvaluationError::OutOfBudget);
    };
    budget.set(remaining);
    result
}

struct Evaluator<'e, 'a> {
    bindings: &'e Bindings<'a>,
    /// Shared with the evaluations of composited variables, each of which has its own meter.
    budget: &'e Cell<u64>,
    meter: Meter<'a>,
    /// The variables of the enclosing comprehensions, outermost first. An item that does not fit its declared type is
    /// kept as an error, which counts only if the variable is read.
    locals: Vec<Outcome<'a>>,
}

impl<'a> Evaluator<'_, 'a> {
    fn eval(&mut self, expr: &'a Expr) -> Outcome<'a> {
        self.meter.add_work(WORK_PER_NODE)?;
        match &*expr.node {
            // Borrowing saves the atomic operations of cloning a shared string.
            Node::Literal(Val::String(text)) => Ok(Val::String(Text::Borrowed(text))),
            Node::Literal(value) => Ok(value.clone()),
            Node::Identifier(name) => Err(unbound_variable(name)),
            Node::Local(slot) => self.eval_local(*slot),
            Node::Variable { name, declared } => self.eval_variable(name, declared),
            Node::Authorizer => self.eval_authorizer(Kind::Authorizer),
            Node::RequestResource => self.eval_authorizer(Kind::ResourceCheck),
            Node::Composited(variable) => self.eval_composited(variable),
            Node::Select { operand, field, access } => self.eval_selection(operand, field, *access),
            Node::Index { operand, key, access } => self.eval_index(operand, key, *access),
            Node::Call(call) if call.overloads[0].is_short_circuit() => self.eval_fallback(call),
            Node::Call(call) => self.eval_call(call),
            Node::Logical { operator, terms } => self.eval_logical(*operator, terms),
            Node::Conditional { condition, if_true, if_false } => self.eval_conditional(condition, if_true, if_false),
            Node::List(elements) => self.eval_list(elements),
            Node::Map(entries) => self.eval_map(entries),
            Node::Object { type_name, fields } => self.eval_object(type_name, fields),
            Node::Comprehension(comprehension) => self.eval_comprehension(comprehension),
        }
    }

    fn eval_condition(&mut self, expr: &'a Expr) -> Result<bool> {
        self.eval(expr)?.as_bool()
    }

    fn eval_local(&self, slot: usize) -> Outcome<'a> {
        self.meter.charge(1)?;
        self.locals[slot].clone()
    }

    fn eval_variable(&self, name: &str, declared: &'a Type) -> Outcome<'a> {
        self.meter.charge(1)?;
        match self.bindings.value(name) {
            None | Some(Value::Null) if matches!(declared.form(), Form::Optional(_)) => Ok(Val::Optional(None)),
            Some(json) => self.account_for_decoding(Val::from_json(json, Some(declared))),
            None => Err(unbound_variable(name)),
        }
    }

    /// Passes on a value that was just read from JSON. Only bytes took work to read, since they are in base64.
    fn account_for_decoding(&self, value: Outcome<'a>) -> Outcome<'a> {
        if let Ok(Val::Bytes(bytes)) = &value {
            self.meter.add_work(bytes.len())?;
        }
        value
    }

    /// Starts an access check. At the stage of the authorizer it is empty, and otherwise it is the request's own.
    fn eval_authorizer(&self, stage: Kind) -> Outcome<'a> {
        self.meter.charge(1)?;
        let request = self.bindings.request_resource.ok_or_else(|| unbound_variable("authorizer"))?;
        let check = if stage == Kind::Authorizer {
            Arc::default()
        } else {
            Arc::new(request.clone())
        };
        Ok(Val::AccessCheck { stage, check })
    }

    fn eval_composited(&self, variable: &'a CompositedVariable) -> Outcome<'a> {
        self.meter.charge(2)?;
        let key = std::ptr::from_ref(variable);
        if let Some(outcome) = self.bindings.composited.borrow().get(&key) {
            return outcome.clone();
        }

        let name = &variable.name;
        let program = match &variable.program {
            Ok(program) => program,
            Err(error) => return Err(failure(format!("composited variable {name:?} fails to compile: {error}"))),
        };
        let outcome = match evaluate(&program.tree, self.bindings, self.budget, |value, _| Ok(value)) {
            Ok(value) => Ok(value),
            Err(error @ (EvaluationError::Failed(_) | EvaluationError::CostLimit)) => {
                Err(failure(format!("composited variable {name:?} fails to evaluate: {error}")))
            }
            // These say nothing about the variable, so they are not remembered.
            Err(error @ (EvaluationError::OutOfBudget | EvaluationError::Undecided(_))) => return Err(error),
        };
        self.bindings.composited.borrow_mut().insert(key, outcome.clone());
        outcome
    }

    fn eval_selection(&mut self, operand: &'a Expr, field: &'a str, access: Access) -> Outcome<'a> {
        let container = self.eval_container(operand)?;
        self.look_up(&container, &Val::String(Text::Borrowed(field)), access)
    }

    fn eval_index(&mut self, operand: &'a Expr, key: &'a Expr, access: Access) -> Outcome<'a> {
        let container = self.eval_container(operand)?;
        let key = self.eval(key)?;
        self.look_up(&container, &key, access)
    }

    /// Evaluates the operand of a selection or an index. Upstream charges for a computed operand as for a variable.
    fn eval_container(&mut self, operand: &'a Expr) -> Outcome<'a> {
        self.meter.charge(if is_attribute(operand) { 0 } else { 1 })?;
        self.eval(operand)
    }

    /// Selects a field or an item from a value.
    fn look_up(&self, container: &Val<'a>, key: &Val, access: Access) -> Outcome<'a> {
        self.meter.add_read(key.compared_bytes())?;
        let found = match container {
            // Whatever is selected from an optional is optional too.
            Val::Optional(Some(inner)) if access == Access::Presence => return self.look_up(inner, key, access),
            Val::Optional(Some(inner)) => return self.look_up(inner, key, Access::Optional),
            Val::Optional(None) if access != Access::Presence => return Ok(Val::Optional(None)),
            Val::Map(map) => map.get(key),
            Val::List(list) => usize::try_from(list_index(key)?).ok().and_then(|index| list.get(index)),
            _ => None,
        };
        self.meter.charge(if access == Access::Presence { 0 } else { 1 })?;

        let found = found.map(|value| self.account_for_decoding(value)).transpose()?;
        match access {
            Access::Presence => Ok(Val::Bool(found.is_some())),
            Access::Optional => Ok(Val::optional(found)),
            Access::Plain => found.ok_or_else(|| missing_key(container, key)),
        }
    }

    /// Evaluates `optional.or(fallback)` or `optional.orValue(fallback)`, whose fallback is evaluated only if needed.
    fn eval_fallback(&mut self, call: &'a Call) -> Outcome<'a> {
        match self.eval(&call.arguments[0])? {
            present @ Val::Optional(Some(_)) => call.overloads[0].call(&self.meter, &[present]),
            Val::Optional(None) => self.eval(&call.arguments[1]),
            // Published policies write `object.spec.x.orValue(y)` on untyped objects, and upstream gives the value
            // back.
            not_optional => Ok(not_optional),
        }
    }

    fn eval_call(&mut self, call: &'a Call) -> Outcome<'a> {
        let mut values = [const { Val::Null }; MAX_ARGUMENTS];
        for (value, argument) in values.iter_mut().zip(&call.arguments) {
            *value = self.eval(argument)?;
        }
        self.dispatch(call, &values[..call.arguments.len()])
    }

    /// Chooses the overload for these values, charges for it, and calls it.
    fn dispatch(&self, call: &Call, arguments: &[Val<'a>]) -> Outcome<'a> {
        let (overload, dispatch) = match call.overloads[..] {
            [only] => (only, Dispatch::Static),
            _ => {
                let overload = call.overloads.iter().find(|overload| overload.accepts(arguments));
                (*overload.ok_or_else(no_such_overload)?, Dispatch::Dynamic)
            }
        };
        // Upstream turns a constant list on the right of `in` into a set, and does not charge for looking in it.
        let is_free = overload.cost_rule == CostRule::InList && call.arguments[1].as_literal().is_some();
        if !is_free {
            self.meter.charge_call(overload.cost_rule, arguments, dispatch)?;
        }
        overload.call(&self.meter, arguments)
    }

    fn eval_logical(&mut self, operator: LogicalOperator, terms: &'a [Expr]) -> Outcome<'a> {
        let mut chain = LogicalChain::new(operator);
        for term in terms {
            if chain.is_decided_by(self.eval(term), &self.meter)? {
                return Ok(Val::Bool(operator.deciding_value()));
            }
        }
        chain.finish()
    }

    fn eval_conditional(&mut self, condition: &'a Expr, if_true: &'a Expr, if_false: &'a Expr) -> Outcome<'a> {
        let branch = if self.eval_condition(condition)? { if_true } else { if_false };
        let outcome = self.eval(branch);
        // Upstream does not charge for the variable that a branch starts with.
        if is_attribute(branch) {
            self.meter.refund(1);
        }
        outcome
    }
}

/// The terms of `&&`, `||`, `all` or `exists` that have been evaluated so far, none of which has decided the result.
///
/// These operators are commutative in CEL: a term that decides the result outweighs errors in the others, even in
/// earlier ones.
struct LogicalChain {
    operator: LogicalOperator,
    first_error: Option<EvaluationError>,
}

impl LogicalChain {
    fn new(operator: LogicalOperator) -> Self {
        Self { operator, first_error: None }
    }

    /// Takes in the next term, and returns whether it decides the result.
    fn is_decided_by(&mut self, term: Outcome, meter: &Meter) -> Result<bool> {
        match term.and_then(|value| value.as_bool()) {
            Ok(value) => Ok(value == self.operator.deciding_value()),
            Err(EvaluationError::Failed(message)) => {
                meter.add_work(message.len())?;
                self.first_error.get_or_insert(EvaluationError::Failed(message));
                Ok(false)
            }
            Err(fatal) => Err(fatal),
        }
    }

    /// The result when no term has decided it.
    fn finish(self) -> Outcome<'static> {
        match self.first_error {
            Some(error) => Err(error),
            None => Ok(Val::Bool(!self.operator.deciding_value())),
        }
    }
}

/// Whether cel-go would compile the expression to an attribute: a variable, or a selection or an index.
fn is_attribute(expr: &Expr) -> bool {
    match &*expr.node {
        Node::Local(_) | Node::Variable { .. } | Node::Composited(_) | Node::Index { .. } => true,
        Node::Select { access, .. } => *access != Access::Presence,
        _ => false,
    }
}

/// Reads any whole number as an index, which may be out of range.
fn list_index(key: &Val) -> Result<i128> {
    match key {
        Val::Int(index) => Ok((*index).into()),
        Val::Uint(index) => Ok((*index).into()),
        Val::Double(index) if index.fract() == 0.0 => Ok(*index as i128),
        _ => Err(failure(format!("unsupported index type '{}' in list", key.kind().type_name()))),
    }
}

fn unbound_variable(name: &str) -> EvaluationError {
    failure(format!("no such attribute(s): {name}"))
}

fn missing_key(container: &Val, key: &Val) -> EvaluationError {
    let problem = if matches!(container, Val::List(_)) {
        "index out of bounds"
    } else {
        "no such key"
    };
    failure(format!("{problem}: {}", scalar_text(key).unwrap_or_default()))
}
