//! Conversions between the basic types.

use std::str::FromStr;

use super::operators::whole;
use super::{Table, duration_text};
use crate::EvaluationError;
use crate::cost::{Meter, Price};
use crate::run::{Text, Val, fail, no_overload};

pub(super) fn add(table: &mut Table) {
    table.priced(Price::Same, "dyn(A) dyn", |_, a| Ok(a[0].clone()));
    table.add("type(A) type", |_, a| {
        let own = a[0].map().ok().and_then(|map| map.type_name());
        Ok(Val::Type(Text::Borrowed(own.unwrap_or(a[0].kind().name()))))
    });
    for same in ["bool", "int", "uint", "double", "string", "bytes", "duration", "timestamp"] {
        table.add(&format!("{same}({same}) {same}"), |_, a| Ok(a[0].clone()));
    }
    table.add("bool(string) bool", |_, a| match a[0].text()? {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true.into()),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false.into()),
        _ => Err(unconvertible("bool")),
    });

    table.add("int(uint) int", |_, a| whole(a[0].uint()?.try_into().ok()));
    table.add("int(double) int", |_, a| {
        let number = a[0].double()?;
        whole((number.abs() < i64::MAX as f64).then_some(number as i64))
    });
    table.add("int(string) int", |m, a| parse(&a[0], "int", m).map(Val::Int));
    table.add("int(duration) int", |_, a| Ok(a[0].duration()?.into()));
    table.add("int(timestamp) int", |_, a| Ok(a[0].instant()?.unix_seconds().into()));

    table.add("uint(int) uint", |_, a| {
        a[0].int()?.try_into().map(Val::Uint).map_err(|_| fail("unsigned integer overflow"))
    });
    table.add("uint(double) uint", |_, a| match a[0].double()? {
        number if (0.0..u64::MAX as f64).contains(&number) => Ok(Val::Uint(number as u64)),
        _ => Err(fail("unsigned integer overflow")),
    });
    table.add("uint(string) uint", |m, a| parse(&a[0], "uint", m).map(Val::Uint));

    table.add("double(int) double", |_, a| Ok((a[0].int()? as f64).into()));
    table.add("double(uint) double", |_, a| Ok((a[0].uint()? as f64).into()));
    table.add("double(string) double", |m, a| parse(&a[0], "double", m).map(Val::Double));

    table.add("string(T) string for bool int uint double duration timestamp ip cidr", |m, a| {
        m.text(plain_text(&a[0]).ok_or_else(no_overload)?)
    });
    table.priced(Price::Decode, "string(bytes) string", |m, a| {
        m.text(str::from_utf8(a[0].bytes()?).map_err(|_| fail("invalid UTF-8 in bytes, cannot convert to string"))?)
    });
    table.priced(Price::Encode, "bytes(string) bytes", |m, a| {
        m.work(a[0].length())?;
        Ok(Val::Bytes(a[0].text()?.as_bytes().into()))
    });
}

pub fn unconvertible(to: &str) -> EvaluationError {
    fail(format!("type conversion error from 'string' to '{to}'"))
}

fn parse<T: FromStr>(text: &Val, to: &str, meter: &Meter) -> Result<T, EvaluationError> {
    meter.work(text.length())?;
    text.text()?.parse().map_err(|_| unconvertible(to))
}

/// What `string()` makes of a value that has no parts.
pub fn plain_text(value: &Val) -> Option<String> {
    Some(match value {
        Val::Bool(value) => value.to_string(),
        Val::Int(value) => value.to_string(),
        Val::Uint(value) => value.to_string(),
        Val::Double(value) => shortest(*value),
        Val::String(text) | Val::Type(text) => text.to_string(),
        Val::Duration(nanoseconds) => duration_text(*nanoseconds),
        Val::Timestamp(instant) => instant.to_string(),
        Val::Ip(address) => address.to_string(),
        Val::Cidr(network) => network.to_string(),
        _ => return None,
    })
}

/// As Go's `%g` writes a number.
fn shortest(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}"),
        None if number.is_infinite() => if number < 0.0 { "-Inf" } else { "+Inf" }.to_owned(),
        _ => number.to_string(),
    }
}
