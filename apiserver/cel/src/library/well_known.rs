//! Literals of protobuf's well-known types, such as `google.protobuf.Duration{seconds: 90}`.
//!
//! Such a literal is not an object. It evaluates to the plain CEL value that the message stands for.

use jiff::SignedDuration;
use serde_json::Value;

use super::Timestamp;
use crate::check::{Kind, Ty};
use crate::cost::Meter;
use crate::eval::{Entries, Map, Outcome, Result, Val, failure};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WellKnownType {
    /// A wrapper that holds any value of its kind, such as `StringValue` or `Int64Value`.
    Wrapper(Kind),
    /// A wrapper of a number of 32 bits, such as `Int32Value`.
    Wrapper32(Kind),
    Duration,
    Timestamp,
    Value,
    ListValue,
    Struct,
}

impl WellKnownType {
    pub fn named(type_name: &str) -> Option<Self> {
        Some(match type_name.strip_prefix("google.protobuf.")? {
            "BoolValue" => Self::Wrapper(Kind::Bool),
            "BytesValue" => Self::Wrapper(Kind::Bytes),
            "StringValue" => Self::Wrapper(Kind::String),
            "DoubleValue" => Self::Wrapper(Kind::Double),
            "Int64Value" => Self::Wrapper(Kind::Int),
            "UInt64Value" => Self::Wrapper(Kind::Uint),
            "FloatValue" => Self::Wrapper32(Kind::Double),
            "Int32Value" => Self::Wrapper32(Kind::Int),
            "UInt32Value" => Self::Wrapper32(Kind::Uint),
            "Duration" => Self::Duration,
            "Timestamp" => Self::Timestamp,
            "Value" => Self::Value,
            "ListValue" => Self::ListValue,
            "Struct" => Self::Struct,
            _ => return None,
        })
    }

    /// The type of a literal. A wrapper is `dyn`, because it may be compared with null as well as with what it wraps.
    pub fn ty(self) -> Ty {
        match self {
            Self::Wrapper(_) | Self::Wrapper32(_) | Self::Value => Ty::Dyn,
            Self::Duration => Ty::Simple(Kind::Duration),
            Self::Timestamp => Ty::Simple(Kind::Timestamp),
            Self::ListValue => Ty::list(Ty::Dyn),
            Self::Struct => Ty::map(Ty::STRING, Ty::Dyn),
        }
    }

    pub fn field_type(self, field: &str) -> Option<Ty> {
        Some(match (self, field) {
            (Self::Wrapper(kind) | Self::Wrapper32(kind), "value") => Ty::Simple(kind),
            (Self::Duration | Self::Timestamp, "seconds" | "nanos") => Ty::INT,
            (Self::Value, "null_value") => Ty::INT,
            (Self::Value, "bool_value") => Ty::BOOL,
            (Self::Value, "number_value") => Ty::Simple(Kind::Double),
            (Self::Value, "string_value") => Ty::STRING,
            (Self::Value, "list_value") | (Self::ListValue, "values") => Self::ListValue.ty(),
            (Self::Value, "struct_value") | (Self::Struct, "fields") => Self::Struct.ty(),
            _ => return None,
        })
    }

    /// The value of a literal with these fields. A field that is left out has its zero value.
    pub fn build<'a>(self, type_name: &str, fields: &Map<'a>, meter: &Meter) -> Outcome<'a> {
        let field_or = |name, zero: Val<'a>| fields.field(name).unwrap_or(Ok(zero));
        match self {
            Self::Wrapper(kind) | Self::Wrapper32(kind) => {
                let value = field_or("value", zero_value(kind))?;
                self.wrap(kind, value).map_err(|problem| {
                    failure(format!("field type conversion error for {type_name}.value value type: {problem}"))
                })
            }
            Self::Duration => {
                let nanoseconds = seconds_and_nanos(fields)?.as_nanos();
                Ok(Val::Duration(nanoseconds.clamp(i64::MIN.into(), i64::MAX.into()) as i64))
            }
            Self::Timestamp => Timestamp::after_epoch(seconds_and_nanos(fields)?).map(Val::Timestamp),
            Self::Value if fields.field("null_value").transpose()?.is_some() => Ok(Val::Null),
            Self::Value => {
                let chosen = fields.iter().next().map_or(Ok(Val::Null), |(_, value)| value)?;
                through_json(&chosen, meter)
            }
            Self::ListValue => through_json(&field_or("values", Vec::new().into())?, meter),
            Self::Struct => through_json(&field_or("fields", Entries::default().into())?, meter),
        }
    }

    /// The value that a wrapper of `kind` holds when it is given `value`, or the reason why it cannot hold it.
    fn wrap(self, kind: Kind, value: Val<'_>) -> std::result::Result<Val<'_>, &'static str> {
        if value.kind() != kind {
            return Err("unsupported type conversion");
        }
        if matches!(self, Self::Wrapper(_)) {
            return Ok(value);
        }
        match value {
            Val::Int(number) if i32::try_from(number).is_err() => Err("integer overflow"),
            Val::Uint(number) if u32::try_from(number).is_err() => Err("unsigned integer overflow"),
            Val::Double(number) => Ok(Val::Double(f64::from(number as f32))),
            value => Ok(value),
        }
    }
}

fn seconds_and_nanos(fields: &Map) -> Result<SignedDuration> {
    let integer = |name| fields.field(name).map_or(Ok(0), |value| value?.as_int());
    let nanos = SignedDuration::from_nanos(integer("nanos")?);
    Ok(SignedDuration::from_secs(integer("seconds")?).saturating_add(nanos))
}

fn zero_value(kind: Kind) -> Val<'static> {
    match kind {
        Kind::Bool => Val::Bool(false),
        Kind::Int => Val::Int(0),
        Kind::Uint => Val::Uint(0),
        Kind::Double => Val::Double(0.0),
        Kind::Bytes => Val::Bytes([].into()),
        _ => String::new().into(),
    }
}

/// What becomes of a value in protobuf's types for JSON, in which every number is a double.
fn through_json(value: &Val, meter: &Meter) -> Outcome<'static> {
    from_protobuf_json(value.to_json(meter)?)
}

fn from_protobuf_json(json: Value) -> Outcome<'static> {
    Ok(match json {
        Value::Null => Val::Null,
        Value::Bool(flag) => Val::Bool(flag),
        Value::Number(number) => Val::Double(number.as_f64().unwrap_or_default()),
        Value::String(text) => text.into(),
        Value::Array(items) => items.into_iter().map(from_protobuf_json).collect::<Result<Vec<_>>>()?.into(),
        Value::Object(fields) => {
            let mut entries = Entries::default();
            for (key, value) in fields {
                entries.insert(key.into(), from_protobuf_json(value)?)?;
            }
            entries.into()
        }
    })
}
