//! Quantities and semantic versions.

use std::cmp::Ordering;
use std::sync::Arc;

use keelson_model::Quantity;
use semver::Version;

use super::Table;
use crate::EvaluationError;
use crate::cost::{Meter, Price};
use crate::run::{Val, fail};

pub(super) fn add(table: &mut Table) {
    table.priced(Price::Scan, "quantity(string) quantity", |_, a| {
        let text = a[0].text()?;
        Quantity::parse(text).map(Val::from).ok_or_else(|| fail(Quantity::parse_error_message(text)))
    });
    table.priced(Price::Scan, "isQuantity(string) bool", |_, a| Ok(Quantity::parse(a[0].text()?).is_some().into()));
    table.add("sign(quantity) int", |_, a| Ok(Val::Int(a[0].quantity()?.cmp(&Quantity::default()) as i64)));
    table.add("quantity:isInteger() bool", |_, a| Ok(integer(a[0].quantity()?).is_some().into()));
    table.add("quantity:asInteger() int", |_, a| {
        integer(a[0].quantity()?).map(Val::Int).ok_or_else(|| fail("cannot convert value to integer"))
    });
    table.add("quantity:asApproximateFloat() double", |_, a| Ok(a[0].quantity()?.approximate().into()));
    table.add("quantity:add(T) quantity for quantity int", |_, a| Ok((a[0].quantity()? + amount(&a[1])?).into()));
    table.add("quantity:sub(T) quantity for quantity int", |_, a| Ok((a[0].quantity()? - amount(&a[1])?).into()));

    for lenient in ["", ", bool"] {
        table.priced(Price::Scan, &format!("semver(string{lenient}) semver"), |_, a| {
            let text = a[0].text()?;
            Ok(Val::Semver(Arc::new(version(a)?.map_err(|error| fail(why_no_version(text, &error)))?)))
        });
        table.priced(Price::Scan, &format!("isSemver(string{lenient}) bool"), |_, a| Ok(version(a)?.is_ok().into()));
    }
    table.add("semver:major() int", |_, a| Ok(Val::Int(a[0].semver()?.major as i64)));
    table.add("semver:minor() int", |_, a| Ok(Val::Int(a[0].semver()?.minor as i64)));
    table.add("semver:patch() int", |_, a| Ok(Val::Int(a[0].semver()?.patch as i64)));

    table.add("T:isGreaterThan(T) bool for quantity semver", |m, a| Ok(order(m, a)?.is_gt().into()));
    table.add("T:isLessThan(T) bool for quantity semver", |m, a| Ok(order(m, a)?.is_lt().into()));
    table.add("T:compareTo(T) int for quantity semver", |m, a| Ok(Val::Int(order(m, a)? as i64)));
}

fn integer(quantity: Quantity) -> Option<i64> {
    Some(quantity.units()).filter(|units| Quantity::from(*units) == quantity)
}

fn amount(value: &Val) -> Result<Quantity, EvaluationError> {
    if let Val::Int(units) = value {
        Ok((*units).into())
    } else {
        value.quantity()
    }
}

fn order(meter: &Meter, arguments: &[Val]) -> Result<Ordering, EvaluationError> {
    meter.work(arguments[0].length())?;
    match arguments {
        [Val::Semver(left), Val::Semver(right)] => Ok(left.cmp_precedence(right)),
        _ => Ok(arguments[0].quantity()?.cmp(&arguments[1].quantity()?)),
    }
}

/// Upstream's words for the usual faults.
fn why_no_version(text: &str, error: &semver::Error) -> String {
    let parts: Vec<_> = text.splitn(3, '.').collect();
    let [major, minor, rest] = parts[..] else {
        return if text.is_empty() {
            "Version string empty"
        } else {
            "No Major.Minor.Patch elements found"
        }
        .to_owned();
    };
    let patch = rest.split(['+', '-']).next().unwrap_or_default();
    for (name, title, number) in [("major", "Major", major), ("minor", "Minor", minor), ("patch", "Patch", patch)] {
        if !number.bytes().all(|byte| byte.is_ascii_digit()) {
            return format!("Invalid character(s) found in {name} number {number:?}");
        }
        if number.len() > 1 && number.starts_with('0') {
            return format!("{title} number must not contain leading zeroes {number:?}");
        }
    }
    format!("invalid semantic version: {error}")
}

/// With a second argument that is true, a `v` and leading zeros are dropped, and missing numbers are zero.
fn version(arguments: &[Val]) -> Result<Result<Version, semver::Error>, EvaluationError> {
    let text = arguments[0].text()?;
    if !arguments.get(1).map_or(Ok(false), Val::bool)? {
        return Ok(text.parse());
    }
    let trimmed = |part: &str| match part.trim_start_matches('0') {
        rest if rest.starts_with(|first: char| first.is_ascii_digit()) || part.is_empty() => rest.to_owned(),
        rest => format!("0{rest}"),
    };
    let mut parts: Vec<_> = text.strip_prefix('v').unwrap_or(text).splitn(3, '.').map(trimmed).collect();
    parts.resize(3, "0".to_owned());
    Ok(parts.join(".").parse())
}
