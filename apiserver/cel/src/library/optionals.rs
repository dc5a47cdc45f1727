//! The functions of optional values. The syntax `a.?b` and the macros `optMap` and `optFlatMap` are in the evaluator.

use super::conversions::identity;
use super::overload::Implementation::{Nullary, ShortCircuit, Unary};
use super::overload::Library;
use crate::cost::{CostRule, Meter};
use crate::eval::{Outcome, Val, failure};

pub(super) fn register(library: &mut Library) {
    library.function("optional.none() -> optional<A>", CostRule::Constant, Nullary(Val::Optional(None)));
    library.function("optional.of(A) -> optional<A>", CostRule::Constant, Unary(of));
    library.function("optional.ofNonZeroValue(A) -> optional<A>", CostRule::Constant, Unary(of_non_zero_value));

    library.method("optional<A>.hasValue() -> bool", CostRule::Constant, Unary(has_value));
    library.method("optional<A>.value() -> A", CostRule::Constant, Unary(value));
    library.method("optional<A>.orValue(A) -> A", CostRule::Fallback, ShortCircuit(value));
    library.method("optional<A>.or(optional<A>) -> optional<A>", CostRule::Fallback, ShortCircuit(identity));

    library.method("list<A>.first() -> optional<A>", CostRule::Constant, Unary(first));
    library.method("list<A>.last() -> optional<A>", CostRule::Constant, Unary(last));
    library.function("optional.unwrap(list<optional<A>>) -> list<A>", CostRule::Constant, Unary(present_values));
    library.method("list<optional<A>>.unwrapOpt() -> list<A>", CostRule::Constant, Unary(present_values));
}

fn of<'a>(_: &Meter, value: &Val<'a>) -> Outcome<'a> {
    Ok(Val::optional(Some(value.clone())))
}

fn of_non_zero_value<'a>(meter: &Meter, value: &Val<'a>) -> Outcome<'a> {
    if is_zero(value) {
        Ok(Val::Optional(None))
    } else {
        of(meter, value)
    }
}

fn has_value(_: &Meter, optional: &Val) -> Outcome<'static> {
    Ok(Val::Bool(optional.as_optional()?.is_some()))
}

fn value<'a>(_: &Meter, optional: &Val<'a>) -> Outcome<'a> {
    optional.as_optional()?.cloned().ok_or_else(|| failure("optional.none() dereference"))
}

fn first<'a>(_: &Meter, list: &Val<'a>) -> Outcome<'a> {
    Ok(Val::optional(list.as_list()?.iter().next().transpose()?))
}

fn last<'a>(_: &Meter, list: &Val<'a>) -> Outcome<'a> {
    Ok(Val::optional(list.as_list()?.iter().next_back().transpose()?))
}

fn present_values<'a>(meter: &Meter, optionals: &Val<'a>) -> Outcome<'a> {
    let mut values = Vec::new();
    for optional in optionals.as_list()?.to_vec(meter)? {
        if let Some(value) = optional.as_optional()? {
            values.push(value.clone());
        }
    }
    Ok(values.into())
}

/// Whether a value is the zero value of its type in Go.
fn is_zero(value: &Val) -> bool {
    match value {
        Val::Null | Val::Bool(false) | Val::Int(0) | Val::Uint(0) | Val::Duration(0) => true,
        Val::Double(number) => *number == 0.0,
        Val::String(text) => text.is_empty(),
        Val::Bytes(bytes) => bytes.is_empty(),
        Val::Timestamp(timestamp) => timestamp.utc == jiff::civil::datetime(1, 1, 1, 0, 0, 0, 0),
        Val::List(list) => list.len() == 0,
        Val::Map(map) => map.len() == 0,
        _ => false,
    }
}
