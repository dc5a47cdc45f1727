//! Conversions between the basic types, and `dyn` and `type`.
//!
//! The conversions to timestamps and durations are with those types, in [`time`](super::time) and
//! [`duration`](super::duration).

use std::str::FromStr;

use keelson_model::go_format::GoFloat;
use keelson_text::go;

use super::format_duration;
use super::operators::{int_overflow, uint_overflow};
use super::overload::Implementation::Unary;
use super::overload::Library;
use crate::EvaluationError;
use crate::cost::{CostRule, Meter};
use crate::eval::{Outcome, Result, Text, Val, failure, no_such_overload};

pub(super) fn register(library: &mut Library) {
    library.function("dyn(A) -> dyn", CostRule::Identity, Unary(identity));
    library.function("type(A) -> type", CostRule::Constant, Unary(type_of));
    for ty in ["bool", "int", "uint", "double", "string", "bytes", "duration", "timestamp"] {
        library.function(&format!("{ty}({ty}) -> {ty}"), CostRule::Constant, Unary(identity));
    }

    library.function("bool(string) -> bool", CostRule::Constant, Unary(string_to_bool));

    library.function("int(uint) -> int", CostRule::Constant, Unary(uint_to_int));
    library.function("int(double) -> int", CostRule::Constant, Unary(double_to_int));
    library.function("int(string) -> int", CostRule::Constant, Unary(string_to_int));
    library.function("int(duration) -> int", CostRule::Constant, Unary(duration_to_int));
    library.function("int(timestamp) -> int", CostRule::Constant, Unary(timestamp_to_int));

    library.function("uint(int) -> uint", CostRule::Constant, Unary(int_to_uint));
    library.function("uint(double) -> uint", CostRule::Constant, Unary(double_to_uint));
    library.function("uint(string) -> uint", CostRule::Constant, Unary(string_to_uint));

    library.function("double(int) -> double", CostRule::Constant, Unary(int_to_double));
    library.function("double(uint) -> double", CostRule::Constant, Unary(uint_to_double));
    library.function("double(string) -> double", CostRule::Constant, Unary(string_to_double));

    for ty in ["bool", "int", "uint", "double", "duration", "timestamp", "ip", "cidr"] {
        library.function(&format!("string({ty}) -> string"), CostRule::Constant, Unary(scalar_to_string));
    }
    library.function("string(bytes) -> string", CostRule::BytesToString, Unary(bytes_to_string));
    library.function("bytes(string) -> bytes", CostRule::StringToBytes, Unary(string_to_bytes));
}

pub(super) fn identity<'a>(_: &Meter, value: &Val<'a>) -> Outcome<'a> {
    Ok(value.clone())
}

fn type_of<'a>(_: &Meter, value: &Val<'a>) -> Outcome<'a> {
    let object_type = match value {
        Val::Map(map) => map.type_name(),
        _ => None,
    };
    Ok(Val::Type(Text::Borrowed(object_type.unwrap_or(value.kind().type_name()))))
}

fn string_to_bool(_: &Meter, text: &Val) -> Outcome<'static> {
    go::parse_bool(text.as_str()?).map(Val::Bool).ok_or_else(|| conversion_error("bool"))
}

fn uint_to_int(_: &Meter, number: &Val) -> Outcome<'static> {
    number.as_uint()?.try_into().map(Val::Int).map_err(|_| int_overflow())
}

/// Drops the fraction.
fn double_to_int(_: &Meter, number: &Val) -> Outcome<'static> {
    let number = number.as_double()?;
    if number.abs() < i64::MAX as f64 {
        Ok(Val::Int(number as i64))
    } else {
        Err(int_overflow())
    }
}

fn string_to_int(meter: &Meter, text: &Val) -> Outcome<'static> {
    parse_number(meter, text, "int").map(Val::Int)
}

/// Gives nanoseconds.
fn duration_to_int(_: &Meter, duration: &Val) -> Outcome<'static> {
    Ok(Val::Int(duration.as_duration()?))
}

/// Gives Unix time in seconds.
fn timestamp_to_int(_: &Meter, timestamp: &Val) -> Outcome<'static> {
    Ok(Val::Int(timestamp.as_timestamp()?.unix_seconds()))
}

fn int_to_uint(_: &Meter, number: &Val) -> Outcome<'static> {
    number.as_int()?.try_into().map(Val::Uint).map_err(|_| uint_overflow())
}

/// Drops the fraction.
fn double_to_uint(_: &Meter, number: &Val) -> Outcome<'static> {
    let number = number.as_double()?;
    if (0.0..u64::MAX as f64).contains(&number) {
        Ok(Val::Uint(number as u64))
    } else {
        Err(uint_overflow())
    }
}

fn string_to_uint(meter: &Meter, text: &Val) -> Outcome<'static> {
    parse_number(meter, text, "uint").map(Val::Uint)
}

fn int_to_double(_: &Meter, number: &Val) -> Outcome<'static> {
    Ok(Val::Double(number.as_int()? as f64))
}

fn uint_to_double(_: &Meter, number: &Val) -> Outcome<'static> {
    Ok(Val::Double(number.as_uint()? as f64))
}

fn string_to_double(meter: &Meter, text: &Val) -> Outcome<'static> {
    parse_number(meter, text, "double").map(Val::Double)
}

fn scalar_to_string(meter: &Meter, value: &Val) -> Outcome<'static> {
    meter.new_string(scalar_text(value).ok_or_else(no_such_overload)?)
}

fn bytes_to_string(meter: &Meter, bytes: &Val) -> Outcome<'static> {
    match str::from_utf8(bytes.as_bytes()?) {
        Ok(text) => meter.new_string(text),
        Err(_) => Err(failure("invalid UTF-8 in bytes, cannot convert to string")),
    }
}

fn string_to_bytes(meter: &Meter, text: &Val) -> Outcome<'static> {
    meter.add_work(text.compared_bytes())?;
    Ok(Val::Bytes(text.as_str()?.as_bytes().into()))
}

fn parse_number<T: FromStr>(meter: &Meter, text: &Val, type_name: &str) -> Result<T> {
    meter.add_work(text.compared_bytes())?;
    text.as_str()?.parse().map_err(|_| conversion_error(type_name))
}

/// The error for a string that cannot be read as the type with this name.
pub(super) fn conversion_error(type_name: &str) -> EvaluationError {
    failure(format!("type conversion error from 'string' to '{type_name}'"))
}

/// The text that `string()` gives for a scalar, or `None` for a value that has no such text.
pub fn scalar_text(value: &Val) -> Option<String> {
    Some(match value {
        Val::Bool(value) => value.to_string(),
        Val::Int(number) => number.to_string(),
        Val::Uint(number) => number.to_string(),
        Val::Double(f64::INFINITY) => "+Inf".to_owned(),
        Val::Double(f64::NEG_INFINITY) => "-Inf".to_owned(),
        Val::Double(number) => GoFloat(*number).to_string(),
        Val::String(text) | Val::Type(text) => text.to_string(),
        Val::Duration(nanoseconds) => format_duration(*nanoseconds),
        Val::Timestamp(timestamp) => timestamp.to_string(),
        Val::Ip(address) => address.to_string(),
        Val::Cidr(network) => network.to_string(),
        _ => return None,
    })
}
