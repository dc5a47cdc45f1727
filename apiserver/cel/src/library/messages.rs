//! Literals of protobuf's well-known types, such as `google.protobuf.Duration{seconds: 90}`. Each is a plain value.

use jiff::SignedDuration;

use super::Instant;
use crate::EvaluationError;
use crate::check::{Kind, Ty};
use crate::cost::Meter;
use crate::run::{Entries, Map, Outcome, Val, fail};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Message {
    /// A wrapper of 64 bits, or of no number.
    Wrapper(Kind),
    /// A wrapper of a number of 32 bits.
    Narrow(Kind),
    Duration,
    Timestamp,
    Value,
    ListValue,
    Struct,
}

impl Message {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.strip_prefix("google.protobuf.")? {
            "BoolValue" => Self::Wrapper(Kind::Bool),
            "BytesValue" => Self::Wrapper(Kind::Bytes),
            "StringValue" => Self::Wrapper(Kind::String),
            "DoubleValue" => Self::Wrapper(Kind::Double),
            "Int64Value" => Self::Wrapper(Kind::Int),
            "UInt64Value" => Self::Wrapper(Kind::Uint),
            "FloatValue" => Self::Narrow(Kind::Double),
            "Int32Value" => Self::Narrow(Kind::Int),
            "UInt32Value" => Self::Narrow(Kind::Uint),
            "Duration" => Self::Duration,
            "Timestamp" => Self::Timestamp,
            "Value" => Self::Value,
            "ListValue" => Self::ListValue,
            "Struct" => Self::Struct,
            _ => return None,
        })
    }

    /// The type of a literal. A wrapper may be compared with null as well as with what it wraps, which only `dyn` may.
    pub fn ty(self) -> Ty {
        match self {
            Self::Wrapper(_) | Self::Narrow(_) | Self::Value => Ty::Dyn,
            Self::Duration => Ty::Plain(Kind::Duration),
            Self::Timestamp => Ty::Plain(Kind::Timestamp),
            Self::ListValue => Kind::List.of([Ty::Dyn]),
            Self::Struct => Kind::Map.of([Ty::Plain(Kind::String), Ty::Dyn]),
        }
    }

    pub fn field_type(self, field: &str) -> Option<Ty> {
        Some(match (self, field) {
            (Self::Wrapper(kind) | Self::Narrow(kind), "value") => Ty::Plain(kind),
            (Self::Duration | Self::Timestamp, "seconds" | "nanos") | (Self::Value, "null_value") => {
                Ty::Plain(Kind::Int)
            }
            (Self::Value, "bool_value") => Ty::Plain(Kind::Bool),
            (Self::Value, "number_value") => Ty::Plain(Kind::Double),
            (Self::Value, "string_value") => Ty::Plain(Kind::String),
            (Self::Value, "list_value") | (Self::ListValue, "values") => Self::ListValue.ty(),
            (Self::Value, "struct_value") | (Self::Struct, "fields") => Self::Struct.ty(),
            _ => return None,
        })
    }

    /// The value of a literal of the type `name` with these fields.
    pub fn build<'a>(self, name: &str, fields: &Map<'a>, meter: &Meter) -> Outcome<'a> {
        let field = |name| fields.field(name).transpose();
        let integer = |name| field(name)?.map_or(Ok(0), |value| value.int());
        let span = || {
            let nanos = SignedDuration::from_nanos(integer("nanos")?);
            Ok::<_, EvaluationError>(SignedDuration::from_secs(integer("seconds")?).saturating_add(nanos))
        };
        let unfit = |why| fail(format!("field type conversion error for {name}.value value type: {why}"));
        match self {
            Self::Wrapper(kind) | Self::Narrow(kind) => match field("value")?.unwrap_or_else(|| zero(kind)) {
                value if value.kind() != kind => Err(unfit("unsupported type conversion")),
                value if self == Self::Wrapper(kind) => Ok(value),
                Val::Int(number) if i32::try_from(number).is_err() => Err(unfit("integer overflow")),
                Val::Uint(number) if u32::try_from(number).is_err() => Err(unfit("unsigned integer overflow")),
                Val::Double(number) => Ok(Val::Double(f64::from(number as f32))),
                value => Ok(value),
            },
            Self::Duration => Ok(Val::Duration(span()?.as_nanos().clamp(i64::MIN.into(), i64::MAX.into()) as i64)),
            Self::Timestamp => Instant::after_epoch(span()?),
            Self::Value if field("null_value")?.is_some() => Ok(Val::Null),
            Self::Value => as_json(fields.iter().next().map_or(Ok(Val::Null), |(_, value)| value)?, meter),
            Self::ListValue => as_json(field("values")?.unwrap_or_else(|| Vec::new().into()), meter),
            Self::Struct => as_json(field("fields")?.unwrap_or_else(|| Entries::default().into()), meter),
        }
    }
}

fn zero(kind: Kind) -> Val<'static> {
    match kind {
        Kind::Bool => Val::Bool(false),
        Kind::Int => Val::Int(0),
        Kind::Uint => Val::Uint(0),
        Kind::Double => Val::Double(0.0),
        Kind::Bytes => Val::Bytes([].into()),
        _ => String::new().into(),
    }
}

/// What a value is once it has been through protobuf's JSON types, which have only doubles for numbers.
fn as_json(value: Val, meter: &Meter) -> Outcome<'static> {
    from_json(value.json(meter)?)
}

fn from_json(json: serde_json::Value) -> Outcome<'static> {
    use serde_json::Value;
    Ok(match json {
        Value::Null => Val::Null,
        Value::Bool(flag) => Val::Bool(flag),
        Value::Number(number) => Val::Double(number.as_f64().unwrap_or_default()),
        Value::String(text) => text.into(),
        Value::Array(items) => items.into_iter().map(from_json).collect::<Result<Vec<_>, _>>()?.into(),
        Value::Object(fields) => {
            let mut entries = Entries::default();
            for (key, value) in fields {
                entries.insert(key.into(), from_json(value)?)?;
            }
            entries.into()
        }
    })
}
