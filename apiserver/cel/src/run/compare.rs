//! Equality and order. Numbers compare by value across types; other values of different types are just unequal.

use std::cmp::Ordering;

use super::containers::identity;
use super::{List, Map, Val, fail, no_overload};
use crate::EvaluationError;
use crate::cost::Meter;

pub fn order(left: &Val, right: &Val) -> Result<Ordering, EvaluationError> {
    partial_order(left, right).ok_or_else(|| match (left, right) {
        (Val::Double(number), _) | (_, Val::Double(number)) if number.is_nan() => fail("NaN values cannot be ordered"),
        _ => no_overload(),
    })
}

/// As [`order`], accounting for long texts.
pub fn metered_order(left: &Val, right: &Val, meter: &Meter) -> Result<Ordering, EvaluationError> {
    meter.read(32 + left.length().min(right.length()))?;
    order(left, right)
}

fn partial_order(left: &Val, right: &Val) -> Option<Ordering> {
    let whole = |value: &Val| match value {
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
        (Val::Double(left), right) => left.partial_cmp(&(whole(right)? as f64))?,
        (left, Val::Double(right)) => (whole(left)? as f64).partial_cmp(right)?,
        _ => whole(left)?.cmp(&whole(right)?),
    })
}

pub fn equal(left: &Val, right: &Val, meter: &Meter) -> Result<bool, EvaluationError> {
    meter.read(32 + left.length().min(right.length()))?;
    Ok(match (left, right) {
        (Val::Null, Val::Null) | (Val::Optional(None), Val::Optional(None)) => true,
        (Val::Optional(Some(left)), Val::Optional(Some(right))) => return equal(left, right, meter),
        (Val::List(left), Val::List(right)) => return equal_lists(left, right, meter),
        (Val::Map(left), Val::Map(right)) => return equal_maps(left, right, meter),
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

fn equal_lists(left: &List, right: &List, meter: &Meter) -> Result<bool, EvaluationError> {
    if left.len() != right.len() {
        return Ok(false);
    }
    let places = left.order().map(|order| left.places(order, meter)).transpose()?;
    for (position, item) in right.iter().enumerate() {
        let item = item?;
        let place = match left.order().zip(places.as_ref()) {
            Some((order, places)) => places.get(&identity(&item, order, meter)?).copied(),
            None => Some(position),
        };
        let Some(partner) = place.and_then(|place| left.get(place)) else {
            return Ok(false);
        };
        if !equal(&partner?, &item, meter)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn equal_maps(left: &Map, right: &Map, meter: &Meter) -> Result<bool, EvaluationError> {
    if left.len() != right.len() {
        return Ok(false);
    }
    for (key, value) in left.iter() {
        meter.read(64 + key.length())?;
        let Some(partner) = right.entry(&key) else { return Ok(false) };
        if !equal(&value?, &partner?, meter)? {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Val<'_> {
    /// The bytes that a comparison may have to read.
    pub fn length(&self) -> usize {
        match self {
            Val::String(text) => text.len(),
            // Bytes in JSON are decoded whenever they are reached, which is slower than comparing them.
            Val::Bytes(bytes) => 16 * bytes.len(),
            Val::Url(url) => url.length(),
            Val::Semver(version) => version.pre.len(),
            _ => 0,
        }
    }
}
