//! Arithmetic, comparison, `in` and `size`. An operator's name has an underscore for each operand, as in cel-go.
//!
//! Integer arithmetic fails on overflow. The arithmetic of timestamps is in [`time`](super::time).

use super::lists::list_contains;
use super::overload::Implementation::{Binary, Unary};
use super::overload::{BinaryFn, Library};
use crate::EvaluationError;
use crate::cost::{CostRule, Meter};
use crate::eval::compare::{self, metered_order};
use crate::eval::{Outcome, Val, failure, no_such_overload};

const NUMBER_TYPES: [&str; 3] = ["int", "uint", "double"];

pub(super) fn register(library: &mut Library) {
    library.function("!_(bool) -> bool", CostRule::Constant, Unary(not));
    library.function("-_(int) -> int", CostRule::Constant, Unary(negate_int));
    library.function("-_(double) -> double", CostRule::Constant, Unary(negate_double));

    for ty in ["int", "uint", "double", "duration"] {
        library.function(&format!("_+_({ty}, {ty}) -> {ty}"), CostRule::Constant, Binary(add));
        library.function(&format!("_-_({ty}, {ty}) -> {ty}"), CostRule::Constant, Binary(subtract));
    }
    for ty in NUMBER_TYPES {
        library.function(&format!("_*_({ty}, {ty}) -> {ty}"), CostRule::Constant, Binary(multiply));
        library.function(&format!("_/_({ty}, {ty}) -> {ty}"), CostRule::Constant, Binary(divide));
    }
    library.function("_%_(int, int) -> int", CostRule::Constant, Binary(remainder));
    library.function("_%_(uint, uint) -> uint", CostRule::Constant, Binary(remainder));

    library.function("_+_(string, string) -> string", CostRule::Concatenate, Binary(concatenate_strings));
    library.function("_+_(bytes, bytes) -> bytes", CostRule::Concatenate, Binary(concatenate_bytes));
    library.function("_+_(list<A>, list<A>) -> list<A>", CostRule::Append, Binary(concatenate_lists));

    library.function("_==_(A, A) -> bool", CostRule::Equal, Binary(equal));
    library.function("_!=_(A, A) -> bool", CostRule::Equal, Binary(not_equal));
    register_comparison(library, "_<_", less);
    register_comparison(library, "_<=_", less_or_equal);
    register_comparison(library, "_>_", greater);
    register_comparison(library, "_>=_", greater_or_equal);

    library.function("@in(A, list<A>) -> bool", CostRule::InList, Binary(is_in_list));
    library.function("@in(A, map<A, B>) -> bool", CostRule::Constant, Binary(is_in_map));

    for ty in ["string", "bytes", "list<A>", "map<A, B>"] {
        library.function(&format!("size({ty}) -> int"), CostRule::Constant, Unary(size));
        library.method(&format!("{ty}.size() -> int"), CostRule::Constant, Unary(size));
    }
}

fn register_comparison(library: &mut Library, name: &str, code: BinaryFn) {
    for left in NUMBER_TYPES {
        for right in NUMBER_TYPES {
            library.function(&format!("{name}({left}, {right}) -> bool"), CostRule::Constant, Binary(code));
        }
    }
    for ty in ["bool", "duration", "timestamp"] {
        library.function(&format!("{name}({ty}, {ty}) -> bool"), CostRule::Constant, Binary(code));
    }
    for ty in ["string", "bytes"] {
        library.function(&format!("{name}({ty}, {ty}) -> bool"), CostRule::Compare, Binary(code));
    }
}

fn not(_: &Meter, operand: &Val) -> Outcome<'static> {
    Ok(Val::Bool(!operand.as_bool()?))
}

fn negate_int(_: &Meter, operand: &Val) -> Outcome<'static> {
    operand.as_int()?.checked_neg().map(Val::Int).ok_or_else(int_overflow)
}

fn negate_double(_: &Meter, operand: &Val) -> Outcome<'static> {
    Ok(Val::Double(-operand.as_double()?))
}

pub(super) fn add(_: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    arithmetic(left, right, i128::checked_add, |left, right| left + right)
}

fn subtract(_: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    arithmetic(left, right, i128::checked_sub, |left, right| left - right)
}

fn multiply(_: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    arithmetic(left, right, i128::checked_mul, |left, right| left * right)
}

fn divide(_: &Meter, dividend: &Val, divisor: &Val) -> Outcome<'static> {
    if matches!(divisor, Val::Int(0) | Val::Uint(0)) {
        return Err(failure("division by zero"));
    }
    arithmetic(dividend, divisor, i128::checked_div, |dividend, divisor| dividend / divisor)
}

fn remainder(_: &Meter, dividend: &Val, divisor: &Val) -> Outcome<'static> {
    match (dividend, divisor) {
        (_, Val::Int(0) | Val::Uint(0)) => Err(failure("modulus by zero")),
        // The remainder would be zero, but upstream fails because the quotient overflows.
        (Val::Int(i64::MIN), Val::Int(-1)) => Err(int_overflow()),
        _ => arithmetic(dividend, divisor, i128::checked_rem, |dividend, divisor| dividend % divisor),
    }
}

/// Applies an operator to two numbers or durations of the same type. Integers are computed in 128 bits, and the result
/// must fit their own type.
fn arithmetic(
    left: &Val,
    right: &Val,
    on_integers: fn(i128, i128) -> Option<i128>,
    on_doubles: fn(f64, f64) -> f64,
) -> Outcome<'static> {
    let signed = |left: i64, right: i64| i64::try_from(on_integers(left.into(), right.into())?).ok();
    let unsigned = |left: u64, right: u64| u64::try_from(on_integers(left.into(), right.into())?).ok();
    match (left, right) {
        (Val::Int(left), Val::Int(right)) => signed(*left, *right).map(Val::Int).ok_or_else(int_overflow),
        (Val::Duration(left), Val::Duration(right)) => {
            signed(*left, *right).map(Val::Duration).ok_or_else(int_overflow)
        }
        (Val::Uint(left), Val::Uint(right)) => unsigned(*left, *right).map(Val::Uint).ok_or_else(uint_overflow),
        (Val::Double(left), Val::Double(right)) => Ok(Val::Double(on_doubles(*left, *right))),
        _ => Err(no_such_overload()),
    }
}

fn concatenate_strings(meter: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    meter.new_string([left.as_str()?, right.as_str()?].concat())
}

fn concatenate_bytes(meter: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    let joined = [left.as_bytes()?, right.as_bytes()?].concat();
    meter.add_work(joined.len())?;
    Ok(Val::Bytes(joined.into()))
}

fn concatenate_lists<'a>(meter: &Meter, left: &Val<'a>, right: &Val<'a>) -> Outcome<'a> {
    left.as_list()?.concatenate(right.as_list()?, meter)
}

fn equal(meter: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    Ok(Val::Bool(compare::equal(left, right, meter)?))
}

fn not_equal(meter: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    Ok(Val::Bool(!compare::equal(left, right, meter)?))
}

fn less(meter: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    Ok(Val::Bool(metered_order(left, right, meter)?.is_lt()))
}

fn less_or_equal(meter: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    Ok(Val::Bool(metered_order(left, right, meter)?.is_le()))
}

fn greater(meter: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    Ok(Val::Bool(metered_order(left, right, meter)?.is_gt()))
}

fn greater_or_equal(meter: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    Ok(Val::Bool(metered_order(left, right, meter)?.is_ge()))
}

fn is_in_list(meter: &Meter, item: &Val, list: &Val) -> Outcome<'static> {
    Ok(Val::Bool(list_contains(list.as_list()?, item, meter)?))
}

fn is_in_map(meter: &Meter, key: &Val, map: &Val) -> Outcome<'static> {
    let map = map.as_map()?;
    meter.add_read(key.compared_bytes())?;
    Ok(Val::Bool(map.get(key).is_some()))
}

fn size(meter: &Meter, value: &Val) -> Outcome<'static> {
    match value {
        Val::String(_) | Val::Bytes(_) | Val::List(_) | Val::Map(_) => Ok(Val::Int(meter.size_of(value)? as i64)),
        _ => Err(no_such_overload()),
    }
}

pub(super) fn int_overflow() -> EvaluationError {
    failure("integer overflow")
}

pub(super) fn uint_overflow() -> EvaluationError {
    failure("unsigned integer overflow")
}
