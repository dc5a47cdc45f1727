//! Converts between JSON and CEL's values.
//!
//! Reading is lazy. A list or an object becomes a view of its JSON, and each item or field is read only when it is
//! reached. So an expression pays only for what it looks at, and data of the wrong type fails only those who read it.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use keelson_model::Quantity;
use serde_json::{Number, Value};

use super::{List, Map, Outcome, Result, Text, Val, failure};
use crate::check::Ty;
use crate::cost::Meter;
use crate::library::{Timestamp, format_duration, parse_duration_format};
use crate::types::{Form, Type};

impl<'a> Val<'a> {
    /// Reads JSON as its declared type. Without a type, or with `dyn`, the JSON's own type decides.
    pub fn from_json(json: &'a Value, declared: Option<&'a Type>) -> Outcome<'a> {
        let form = declared.map_or(&Form::Dyn, Type::form);
        let value = match (json, form) {
            (Value::Null, _) => Some(Self::Null),
            (_, Form::Optional(inner)) => Some(Self::optional(Some(Self::from_json(json, Some(inner))?))),
            (Value::Bool(value), Form::Dyn | Form::Bool) => Some(Self::Bool(*value)),
            (Value::Number(number), Form::Dyn) => number.as_i64().map(Self::Int).or(number.as_f64().map(Self::Double)),
            (Value::Number(number), Form::Double) => number.as_f64().map(Self::Double),
            (Value::Number(number), Form::Int) => whole_number(number).map(Self::Int),
            (Value::String(text), Form::Dyn | Form::String) => Some(Self::String(Text::Borrowed(text))),
            (Value::String(text), _) => parse_formatted_string(text, form),
            (Value::Array(items), Form::Dyn) => Some(Self::List(List::Json { items, declared: None })),
            (Value::Array(items), Form::List { .. }) => Some(Self::List(List::Json { items, declared })),
            (Value::Object(fields), Form::Dyn) => Some(Self::Map(Map::Json { fields, declared: None })),
            (Value::Object(fields), Form::Map(_) | Form::Object { .. }) => {
                Some(Self::Map(Map::Json { fields, declared }))
            }
            _ => None,
        };
        value.ok_or_else(|| failure(format!("invalid data, expected {}", declared.map_or(Ty::Dyn, Ty::from))))
    }

    /// Copies the value into JSON. An empty optional becomes null, and a type that JSON lacks becomes a string.
    pub fn to_json(&self, meter: &Meter) -> Result<Value> {
        meter.add_values(1)?;
        let text = match self {
            Self::Null | Self::Optional(None) => return Ok(Value::Null),
            Self::Optional(Some(inner)) => return inner.to_json(meter),
            Self::Bool(value) => return Ok((*value).into()),
            Self::Int(value) => return Ok((*value).into()),
            Self::Uint(value) => return Ok((*value).into()),
            Self::Double(value) if value.is_finite() => return Ok((*value).into()),
            Self::List(list) => return list.iter().map(|item| item?.to_json(meter)).collect(),
            Self::Map(map) => return map_to_json(map, meter),

            Self::String(text) | Self::Type(text) => text.to_string(),
            Self::Bytes(bytes) => BASE64_STANDARD.encode(bytes),
            Self::Duration(nanoseconds) => format_duration(*nanoseconds),
            Self::Timestamp(timestamp) => timestamp.to_string(),
            Self::Quantity(quantity) => quantity.to_string(),
            Self::Semver(version) => version.to_string(),
            Self::Ip(address) => address.to_string(),
            Self::Cidr(network) => network.to_string(),
            _ => return Err(failure(format!("this value of type {} has no form in JSON", self.kind().type_name()))),
        };
        meter.add_work(text.len())?;
        Ok(text.into())
    }
}

/// Reads an integer, even if it is written as a float such as `1.0`.
fn whole_number(number: &Number) -> Option<i64> {
    if let Some(integer) = number.as_i64() {
        return Some(integer);
    }
    let float = number.as_f64()?;
    (float.fract() == 0.0 && float.abs() < i64::MAX as f64).then_some(float as i64)
}

/// Reads a string that stands for a value of another type.
fn parse_formatted_string(text: &str, form: &Form) -> Option<Val<'static>> {
    match form {
        Form::Bytes => {
            let bytes = BASE64_STANDARD.decode(text).or_else(|_| BASE64_URL_SAFE.decode(text)).ok()?;
            Some(Val::Bytes(bytes.into()))
        }
        Form::Duration => parse_duration_format(text).map(Val::Duration),
        Form::Timestamp => Timestamp::parse_lenient(text).map(Val::Timestamp),
        Form::Quantity => Quantity::parse(text).map(Val::from),
        Form::Semver => Some(Val::Semver(Arc::new(text.parse().ok()?))),
        _ => None,
    }
}

fn map_to_json(map: &Map, meter: &Meter) -> Result<Value> {
    let mut object = serde_json::Map::new();
    for (key, value) in map.iter() {
        let Value::String(name) = key.to_json(meter)? else {
            return Err(failure("a map's keys must be strings in JSON"));
        };
        object.insert(name, value?.to_json(meter)?);
    }
    Ok(object.into())
}
