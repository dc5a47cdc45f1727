//! Equality and order of values.
//!
//! Numbers compare by value, whatever their types. Other values of different types are unequal, and have no order.

use std::cmp::Ordering;

use super::list::identity;
use super::{List, Map, Result, Val, failure, no_such_overload};
use crate::cost::Meter;

/// Any comparison counts as reading this many bytes, besides those of the values.
const BYTES_PER_COMPARISON: usize = 32;
/// Looking up a key in a map counts as reading this many bytes, besides those of the key.
const BYTES_PER_LOOKUP: usize = 64;

/// Orders two values, without adding to any meter.
pub fn order(left: &Val, right: &Val) -> Result<Ordering> {
    partial_order(left, right).ok_or_else(|| {
        let is_nan = |value: &Val| matches!(value, Val::Double(number) if number.is_nan());
        if is_nan(left) || is_nan(right) {
            failure("NaN values cannot be ordered")
        } else {
            no_such_overload()
        }
    })
}

pub fn metered_order(left: &Val, right: &Val, meter: &Meter) -> Result<Ordering> {
    add_comparison(left, right, meter)?;
    order(left, right)
}

/// Implements `==`. It fails if it meets data that does not fit its declared type.
pub fn equal(left: &Val, right: &Val, meter: &Meter) -> Result<bool> {
    add_comparison(left, right, meter)?;
    Ok(match (left, right) {
        (Val::Null, Val::Null) | (Val::Optional(None), Val::Optional(None)) => true,
        (Val::Optional(Some(left)), Val::Optional(Some(right))) => return equal(left, right, meter),
        (Val::List(left), Val::List(right)) => return lists_equal(left, right, meter),
        (Val::Map(left), Val::Map(right)) => return maps_equal(left, right, meter),
        (Val::Type(left), Val::Type(right)) => **left == **right,
        (Val::Quantity(left), Val::Quantity(right)) => left == right,
        (Val::Semver(left), Val::Semver(right)) => left.cmp_precedence(right).is_eq(),
        (Val::Url(left), Val::Url(right)) => left == right,
        (Val::Ip(left), Val::Ip(right)) => left == right,
        (Val::Cidr(left), Val::Cidr(right)) => left == right,
        (Val::Format(left), Val::Format(right)) => left.name == right.name,
        _ => partial_order(left, right) == Some(Ordering::Equal),
    })
}

fn add_comparison(left: &Val, right: &Val, meter: &Meter) -> Result<()> {
    meter.add_read(BYTES_PER_COMPARISON + left.compared_bytes().min(right.compared_bytes()))
}

fn partial_order(left: &Val, right: &Val) -> Option<Ordering> {
    let integer = |value: &Val| match value {
        Val::Int(number) => Some(i128::from(*number)),
        Val::Uint(number) => Some(i128::from(*number)),
        _ => None,
    };
    Some(match (left, right) {
        (Val::String(left), Val::String(right)) => (**left).cmp(&**right),
        (Val::Bool(left), Val::Bool(right)) => left.cmp(right),
        (Val::Bytes(left), Val::Bytes(right)) => left.cmp(right),
        (Val::Duration(left), Val::Duration(right)) => left.cmp(right),
        (Val::Timestamp(left), Val::Timestamp(right)) => left.utc.cmp(&right.utc),
        (Val::Double(left), Val::Double(right)) => left.partial_cmp(right)?,
        (Val::Double(left), right) => left.partial_cmp(&(integer(right)? as f64))?,
        (left, Val::Double(right)) => (integer(left)? as f64).partial_cmp(right)?,
        _ => integer(left)?.cmp(&integer(right)?),
    })
}

/// Compares each item of `right` with its counterpart in `left`. That is the item with the same identity if `left` is
/// unordered, and otherwise the item at the same position.
fn lists_equal(left: &List, right: &List, meter: &Meter) -> Result<bool> {
    if left.len() != right.len() {
        return Ok(false);
    }
    let unordered = match left.unordered_type() {
        Some(list_type) => Some((list_type, left.positions_by_identity(list_type, meter)?)),
        None => None,
    };
    for (position, item) in right.iter().enumerate() {
        let item = item?;
        let left_position = match &unordered {
            Some((list_type, positions)) => positions.get(&identity(&item, list_type, meter)?).copied(),
            None => Some(position),
        };
        let Some(counterpart) = left_position.and_then(|position| left.get(position)) else {
            return Ok(false);
        };
        if !equal(&counterpart?, &item, meter)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn maps_equal(left: &Map, right: &Map, meter: &Meter) -> Result<bool> {
    if left.len() != right.len() {
        return Ok(false);
    }
    for (key, value) in left.iter() {
        meter.add_read(BYTES_PER_LOOKUP + key.compared_bytes())?;
        let Some(counterpart) = right.entry(&key) else {
            return Ok(false);
        };
        if !equal(&value?, &counterpart?, meter)? {
            return Ok(false);
        }
    }
    Ok(true)
}
