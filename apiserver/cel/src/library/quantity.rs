//! The functions of quantities, such as `quantity('1.5Gi').isGreaterThan(quantity('1G'))`.

use std::cmp::Ordering;

use keelson_model::Quantity;

use super::overload::Implementation::{Binary, Unary};
use super::overload::Library;
use crate::cost::{CostRule, Meter};
use crate::eval::{Outcome, Result, Val, failure};

pub(super) fn register(library: &mut Library) {
    library.function("quantity(string) -> quantity", CostRule::Scan, Unary(string_to_quantity));
    library.function("isQuantity(string) -> bool", CostRule::Scan, Unary(is_quantity));
    library.function("sign(quantity) -> int", CostRule::Constant, Unary(sign));

    library.method("quantity.isInteger() -> bool", CostRule::Constant, Unary(is_integer));
    library.method("quantity.asInteger() -> int", CostRule::Constant, Unary(as_integer));
    library.method("quantity.asApproximateFloat() -> double", CostRule::Constant, Unary(as_approximate_float));

    library.method("quantity.add(quantity) -> quantity", CostRule::Constant, Binary(add));
    library.method("quantity.add(int) -> quantity", CostRule::Constant, Binary(add));
    library.method("quantity.sub(quantity) -> quantity", CostRule::Constant, Binary(subtract));
    library.method("quantity.sub(int) -> quantity", CostRule::Constant, Binary(subtract));

    for ty in ["quantity", "semver"] {
        library.method(&format!("{ty}.isGreaterThan({ty}) -> bool"), CostRule::Constant, Binary(is_greater_than));
        library.method(&format!("{ty}.isLessThan({ty}) -> bool"), CostRule::Constant, Binary(is_less_than));
        library.method(&format!("{ty}.compareTo({ty}) -> int"), CostRule::Constant, Binary(compare_to));
    }
}

fn string_to_quantity(_: &Meter, text: &Val) -> Outcome<'static> {
    let text = text.as_str()?;
    Quantity::parse(text).map(Val::from).ok_or_else(|| failure(Quantity::parse_error_message(text)))
}

fn is_quantity(_: &Meter, text: &Val) -> Outcome<'static> {
    Ok(Val::Bool(Quantity::parse(text.as_str()?).is_some()))
}

/// Gives -1, 0 or 1.
fn sign(_: &Meter, quantity: &Val) -> Outcome<'static> {
    Ok(Val::Int(quantity.as_quantity()?.cmp(&Quantity::default()) as i64))
}

fn is_integer(_: &Meter, quantity: &Val) -> Outcome<'static> {
    Ok(Val::Bool(exact_integer(quantity.as_quantity()?).is_some()))
}

fn as_integer(_: &Meter, quantity: &Val) -> Outcome<'static> {
    exact_integer(quantity.as_quantity()?)
        .map(Val::Int)
        .ok_or_else(|| failure("cannot convert value to integer"))
}

fn as_approximate_float(_: &Meter, quantity: &Val) -> Outcome<'static> {
    Ok(Val::Double(quantity.as_quantity()?.approximate()))
}

fn add(_: &Meter, quantity: &Val, amount: &Val) -> Outcome<'static> {
    Ok(Val::from(quantity.as_quantity()? + quantity_or_int(amount)?))
}

fn subtract(_: &Meter, quantity: &Val, amount: &Val) -> Outcome<'static> {
    Ok(Val::from(quantity.as_quantity()? - quantity_or_int(amount)?))
}

fn is_greater_than(meter: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    Ok(Val::Bool(compare(meter, left, right)?.is_gt()))
}

fn is_less_than(meter: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    Ok(Val::Bool(compare(meter, left, right)?.is_lt()))
}

/// Gives -1, 0 or 1.
fn compare_to(meter: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    Ok(Val::Int(compare(meter, left, right)? as i64))
}

/// Compares two quantities or two semantic versions, which have the same three methods for it.
fn compare(meter: &Meter, left: &Val, right: &Val) -> Result<Ordering> {
    meter.add_work(left.compared_bytes())?;
    match (left, right) {
        (Val::Semver(left), Val::Semver(right)) => Ok(left.cmp_precedence(right)),
        _ => Ok(left.as_quantity()?.cmp(&right.as_quantity()?)),
    }
}

/// Returns `None` if the quantity has a fraction, or does not fit 64 bits.
fn exact_integer(quantity: Quantity) -> Option<i64> {
    let rounded = quantity.units();
    (Quantity::from(rounded) == quantity).then_some(rounded)
}

fn quantity_or_int(value: &Val) -> Result<Quantity> {
    match value {
        Val::Int(units) => Ok(Quantity::from(*units)),
        _ => value.as_quantity(),
    }
}
