//! The evaluator: a walk over a checked tree, with every step on the meter.

pub mod compare;
mod containers;
mod loops;
mod value;

use std::cell::Cell;
use std::sync::Arc;

pub use containers::{Entries, List, Map};
pub use value::{Text, Val};

use crate::check::Kind;
use crate::cost::{Meter, NEW_LIST, NEW_MAP, NEW_OBJECT, Price};
use crate::library::Message;
use crate::program::Definition;
use crate::syntax::{Access, Call, Expr, Item, Node};
use crate::types::{Form, Type};
use crate::{Bindings, EvaluationError};

pub type Outcome<'a> = Result<Val<'a>, EvaluationError>;

pub fn fail(message: impl Into<String>) -> EvaluationError {
    EvaluationError::Failed(message.into())
}

pub fn no_overload() -> EvaluationError {
    fail("no such overload")
}

/// Evaluates one expression with a meter of its own, lets `finish` use that meter, and takes the cost from the budget.
pub fn evaluate<'a, T>(
    expr: &'a Expr,
    bindings: &Bindings<'a>,
    budget: &Cell<u64>,
    finish: impl FnOnce(Val<'a>, &Meter) -> Result<T, EvaluationError>,
) -> Result<T, EvaluationError> {
    let meter = Meter::new(bindings.authorizer.map(|authorizer| authorizer.0));
    let mut run = Run { bindings, budget, meter, locals: Vec::new() };
    let result = run.value(expr).and_then(|value| finish(value, &run.meter));
    let left = budget.get().checked_sub(run.meter.spent());
    budget.set(left.unwrap_or(0));
    if left.is_some() {
        result
    } else {
        Err(EvaluationError::OutOfBudget)
    }
}

struct Run<'r, 'a> {
    bindings: &'r Bindings<'a>,
    budget: &'r Cell<u64>,
    meter: Meter<'a>,
    /// An item that cannot be read is an error only for those who use it.
    locals: Vec<Outcome<'a>>,
}

/// Terms of `&&` or `||` so far. One decisive term outweighs errors in the others, whatever their order.
struct Verdict {
    decisive: bool,
    error: Option<EvaluationError>,
}

impl Verdict {
    /// Tells whether this term decides.
    fn add(&mut self, term: Outcome, meter: &Meter) -> Result<bool, EvaluationError> {
        match term.and_then(|value| value.bool()) {
            Err(EvaluationError::Failed(message)) => {
                meter.work(message.len())?;
                self.error.get_or_insert(EvaluationError::Failed(message));
                Ok(false)
            }
            other => Ok(other? == self.decisive),
        }
    }

    fn undecided(self) -> Outcome<'static> {
        self.error.map_or(Ok(Val::Bool(!self.decisive)), Err)
    }
}

impl<'a> Run<'_, 'a> {
    fn value(&mut self, expr: &'a Expr) -> Outcome<'a> {
        self.meter.work(4)?;
        match &*expr.node {
            Node::Literal(Val::String(text)) => Ok(Val::String(Text::Borrowed(text))),
            Node::Literal(value) => Ok(value.clone()),
            Node::Local(slot) => self.meter.charge(1).and_then(|()| self.locals[*slot].clone()),
            Node::Name(name) => Err(unbound(name)),
            Node::Variable(name, declared) => self.variable(name, declared),
            Node::Authorizer(of_request) => self.authorizer(*of_request),
            Node::Defined(definition) => self.defined(definition),
            Node::Select(of, field, access) => self.select(of, field, *access),
            Node::Index(of, key, access) => self.index(of, key, *access),
            Node::Call(call) if call.overloads[0].price == Price::Fallback => self.fallback(call),
            Node::Call(call) => self.call(call),
            Node::Logic(decisive, terms) => self.logic(*decisive, terms),
            Node::Choice(test, yes, no) => self.test(test).and_then(|holds| self.branch(if holds { yes } else { no })),
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Object(name, fields) => self.object(name, fields),
            Node::Loop(each) => self.each(each),
        }
    }

    fn test(&mut self, expr: &'a Expr) -> Result<bool, EvaluationError> {
        self.value(expr)?.bool()
    }

    /// Upstream does not charge for the name that a branch starts with.
    fn branch(&mut self, expr: &'a Expr) -> Outcome<'a> {
        let value = self.value(expr);
        self.meter.refund(is_path(expr).into());
        value
    }

    /// What a selection or an index applies to. A computed value costs as much to reach as a name.
    fn operand(&mut self, expr: &'a Expr) -> Outcome<'a> {
        self.meter.charge((!is_path(expr)).into())?;
        self.value(expr)
    }

    fn variable(&self, name: &str, declared: &'a Type) -> Outcome<'a> {
        self.meter.charge(1)?;
        match (self.bindings.values.iter().rfind(|bound| bound.0 == name), &declared.0.form) {
            (None | Some((_, serde_json::Value::Null)), Form::Optional(_)) => Ok(Val::Optional(None)),
            (Some((_, json)), _) => self.reached(Val::read(json, Some(declared))),
            (None, _) => Err(unbound(name)),
        }
    }

    /// Accounts for the decoding of bytes from JSON.
    fn reached(&self, value: Outcome<'a>) -> Outcome<'a> {
        if let Ok(Val::Bytes(bytes)) = &value {
            self.meter.work(bytes.len())?;
        }
        value
    }

    fn authorizer(&self, of_request: bool) -> Outcome<'a> {
        self.meter.charge(1)?;
        let (_, request) = self.bindings.authorizer.ok_or_else(|| unbound("authorizer"))?;
        Ok(match of_request {
            true => Val::Question(Kind::ResourceCheck, Arc::new(request.clone())),
            false => Val::Question(Kind::Authorizer, Arc::default()),
        })
    }

    fn defined(&self, definition: &'a Definition) -> Outcome<'a> {
        self.meter.charge(2)?;
        let key = std::ptr::from_ref(definition);
        if let Some(known) = self.bindings.evaluated.borrow().get(&key) {
            return known.clone();
        }
        let failed = |step, error: &dyn std::fmt::Display| {
            fail(format!("composited variable {:?} fails to {step}: {error}", definition.name))
        };
        let program = definition.program.as_ref().map_err(|error| failed("compile", error))?;
        let outcome = match evaluate(&program.tree, self.bindings, self.budget, |value, _| Ok(value)) {
            Err(error @ (EvaluationError::Failed(_) | EvaluationError::CostLimit)) => Err(failed("evaluate", &error)),
            other => Ok(other?),
        };
        self.bindings.evaluated.borrow_mut().insert(key, outcome.clone());
        outcome
    }

    fn select(&mut self, of: &'a Expr, field: &'a str, access: Access) -> Outcome<'a> {
        let of = self.operand(of)?;
        self.member(&of, &Val::String(Text::Borrowed(field)), access)
    }

    fn index(&mut self, of: &'a Expr, key: &'a Expr, access: Access) -> Outcome<'a> {
        let of = self.operand(of)?;
        let key = self.value(key)?;
        self.member(&of, &key, access)
    }

    fn member(&self, of: &Val<'a>, key: &Val, access: Access) -> Outcome<'a> {
        self.meter.read(key.length())?;
        let found = match of {
            Val::Optional(Some(inner)) if access == Access::Test => return self.member(inner, key, access),
            Val::Optional(Some(inner)) => return self.member(inner, key, Access::Optional),
            Val::Optional(None) if access != Access::Test => return Ok(Val::Optional(None)),
            Val::Map(map) => map.get(key),
            Val::List(list) => usize::try_from(position(key)?).ok().and_then(|index| list.get(index)),
            _ => None,
        };
        self.meter.charge((access != Access::Test).into())?;
        let found = found.map(|found| self.reached(found)).transpose()?;
        match access {
            Access::Test => Ok(found.is_some().into()),
            Access::Optional => Ok(Val::maybe(found)),
            Access::Plain => found.ok_or_else(|| {
                let what = if let Val::List(_) = of {
                    "index out of bounds"
                } else {
                    "no such key"
                };
                fail(format!("{what}: {}", crate::library::plain_text(key).unwrap_or_default()))
            }),
        }
    }

    fn fallback(&mut self, call: &'a Call) -> Outcome<'a> {
        let first = self.value(&call.arguments[0])?;
        match first {
            Val::Optional(Some(_)) => (call.overloads[0].run)(&self.meter, &[first]),
            Val::Optional(None) => self.value(&call.arguments[1]),
            // Published policies write `object.spec.x.orValue(y)` on untyped objects, and upstream gives the value back.
            plain => Ok(plain),
        }
    }

    fn call(&mut self, call: &'a Call) -> Outcome<'a> {
        let mut values = [const { Val::Null }; crate::library::MAX_ARGUMENTS];
        for (value, argument) in values.iter_mut().zip(&call.arguments) {
            *value = self.value(argument)?;
        }
        self.apply(call, &values[..call.arguments.len()])
    }

    fn apply(&self, call: &Call, values: &[Val<'a>]) -> Outcome<'a> {
        let overload = match call.overloads[..] {
            [only] => only,
            _ => call.overloads.iter().find(|overload| overload.accepts(values)).ok_or_else(no_overload)?,
        };
        // Upstream looks in a constant list for free.
        if overload.price != Price::Member || call.arguments[1].literal().is_none() {
            self.meter.call(overload.price, values, call.overloads.len() > 1)?;
        }
        (overload.run)(&self.meter, values)
    }

    fn logic(&mut self, decisive: bool, terms: &'a [Expr]) -> Outcome<'a> {
        let mut verdict = Verdict { decisive, error: None };
        for term in terms {
            if verdict.add(self.value(term), &self.meter)? {
                return Ok(Val::Bool(decisive));
            }
        }
        verdict.undecided()
    }

    fn item(&mut self, item: &'a Item) -> Result<Option<Val<'a>>, EvaluationError> {
        self.meter.slots(2)?;
        let value = self.value(&item.value)?;
        Ok(if item.optional { value.optional()?.cloned() } else { Some(value) })
    }

    fn list(&mut self, items: &'a [Item]) -> Outcome<'a> {
        self.meter.charge(NEW_LIST)?;
        let mut list = Vec::with_capacity(items.len());
        for item in items {
            list.extend(self.item(item)?);
        }
        Ok(list.into())
    }

    fn map(&mut self, entries: &'a [(Expr, Item)]) -> Outcome<'a> {
        self.meter.charge(NEW_MAP)?;
        let mut map = Entries::default();
        for (key, item) in entries {
            let key = self.value(key)?;
            self.meter.read(key.length())?;
            if let Some(value) = self.item(item)? {
                map.insert(key, value)?;
            }
        }
        Ok(map.into())
    }

    fn object(&mut self, name: &'a str, fields: &'a [(String, Item)]) -> Outcome<'a> {
        self.meter.charge(NEW_OBJECT)?;
        let mut object = Entries::default();
        object.type_name = Some(name);
        for (field, item) in fields {
            if let Some(value) = self.item(item)? {
                object.insert(Val::String(Text::Borrowed(field)), value)?;
            }
        }
        let object = Val::from(object);
        match Message::named(name) {
            Some(message) => message.build(name, object.map()?, &self.meter),
            None => Ok(object),
        }
    }
}

fn is_path(expr: &Expr) -> bool {
    matches!(*expr.node, Node::Local(_) | Node::Variable(..) | Node::Defined(_) | Node::Index(..))
        || matches!(*expr.node, Node::Select(_, _, access) if access != Access::Test)
}

fn unbound(name: &str) -> EvaluationError {
    fail(format!("no such attribute(s): {name}"))
}

fn position(key: &Val) -> Result<i128, EvaluationError> {
    match key {
        Val::Int(index) => Ok((*index).into()),
        Val::Uint(index) => Ok((*index).into()),
        Val::Double(index) if index.fract() == 0.0 => Ok(*index as i128),
        _ => Err(fail(format!("unsupported index type '{}' in list", key.kind().name()))),
    }
}
