//! Why a value does not fit its field, in the words of Go's decoder, which clients' tests match.
//!
//! No message shows a string or bytes that were given, other than a time: they may be a Secret's.

use std::fmt;

use base64::alphabet;
use base64::engine::{Engine, GeneralPurpose, general_purpose};
use serde_json::Value;

use crate::DecodeError;
use crate::schema::{Struct, Type};

/// Go ignores the spare bits of the last character.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, general_purpose::PAD.with_decode_allow_trailing_bits(true));

pub(crate) enum Fault {
    Mismatch {
        found: String,
        wanted: String,
        /// The innermost struct around the value.
        owner: String,
        /// The fields that lead to the value, innermost first. Indexes and the keys of maps are left out.
        fields: Vec<String>,
    },
    Other(String),
}

impl Fault {
    pub fn mismatch(value: &Value, wanted: String) -> Box<Self> {
        let found = match value {
            Value::Number(number) if matches!(&*wanted, "int32" | "int64" | "uint8") => format!("number {number}"),
            _ => json_type(value).to_owned(),
        };
        Box::new(Self::Mismatch { found, wanted, owner: String::new(), fields: Vec::new() })
    }

    pub fn other(message: impl Into<String>) -> Box<Self> {
        Box::new(Self::Other(message.into()))
    }

    /// For a text that is no time. `decimals` is the layout of the fraction of a second, if one is required.
    pub fn time(text: &str, decimals: &str) -> Box<Self> {
        let text = format!("{text:.256}");
        let unparsed = |rest: &str, part: &str| {
            let layout = format!("2006-01-02T15:04:05{decimals}Z07:00");
            Self::other(format!("parsing time {text:?} as {layout:?}: cannot parse {rest:?} as {part:?}"))
        };
        let out_of_range = |unit: &str| Self::other(format!("parsing time {text:?}: {unit} out of range"));
        let mut rest = text.as_str();
        for part in ["2006", "-", "01", "-", "02", "T", "15", ":", "04", ":", "05", decimals] {
            let Some((given, after)) = split_like(rest, part) else {
                return unparsed(rest, part);
            };
            match (part, given.parse::<u32>().unwrap_or_default()) {
                ("01", 0 | 13..) => return out_of_range("month"),
                ("15", 24..) => return out_of_range("hour"),
                ("04", 60..) => return out_of_range("minute"),
                ("05", 60..) => return out_of_range("second"),
                _ => rest = after,
            }
        }
        if let (Some(fraction), "") = (rest.strip_prefix('.'), decimals) {
            rest = fraction.trim_start_matches(|each: char| each.is_ascii_digit());
        }
        match ["Z", "+07:00", "-07:00"].into_iter().find_map(|zone| split_like(rest, zone)) {
            None => unparsed(rest, "Z07:00"),
            Some((_, "")) => out_of_range("day"),
            Some((_, extra)) => Self::other(format!("parsing time {text:?}: extra text: {extra:?}")),
        }
    }

    /// Records that the value lies in this field of this struct.
    pub fn within(mut self: Box<Self>, schema: &Struct, field: &str) -> Box<Self> {
        if let Self::Mismatch { owner, fields, wanted, .. } = &mut *self {
            if fields.is_empty() {
                schema.kind().clone_into(owner);
                if field == "uid" && schema.name.starts_with("meta.") {
                    "types.UID".clone_into(wanted);
                }
            }
            fields.push(field.to_owned());
        }
        self
    }
}

/// Splits off a beginning that is like `layout`, in which any digit stands for any other.
fn split_like<'t>(text: &'t str, layout: &str) -> Option<(&'t str, &'t str)> {
    let (start, rest) = text.split_at_checked(layout.len())?;
    let is_like = |(given, wanted): (u8, u8)| given == wanted || given.is_ascii_digit() && wanted.is_ascii_digit();
    start.bytes().zip(layout.bytes()).all(is_like).then_some((start, rest))
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Other(message) => formatter.write_str(message),
            Self::Mismatch { found, wanted, fields, .. } if fields.is_empty() => {
                write!(formatter, "json: cannot unmarshal {found} into Go value of type {wanted}")
            }
            Self::Mismatch { found, wanted, owner, fields } => {
                write!(formatter, "json: cannot unmarshal {found} into Go struct field {owner}")?;
                for field in fields.iter().rev() {
                    write!(formatter, ".{field}")?;
                }
                write!(formatter, " of type {wanted}")
            }
        }
    }
}

/// What Go calls a kind of JSON value.
pub fn json_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// Such as `v1.PodSpec`.
pub(crate) fn struct_name(schema: &Struct) -> String {
    let version = schema.name.rsplit('.').nth(1).unwrap_or_default();
    format!("{version}.{}", schema.kind())
}

/// The Go type that a field's JSON is read into.
pub(crate) fn type_name(kind: &Type) -> String {
    match kind {
        Type::String | Type::Time | Type::MicroTime => "string".to_owned(),
        Type::Bool => "bool".to_owned(),
        Type::Int32 | Type::IntOrString => "int32".to_owned(),
        Type::Int64 => "int64".to_owned(),
        Type::Double => "float64".to_owned(),
        Type::Bytes => "[]uint8".to_owned(),
        Type::Quantity => "resource.Quantity".to_owned(),
        Type::Raw(name) => format!("v1.{name}"),
        Type::Strings => "[]string".to_owned(),
        Type::List(item) => format!("[]{}", type_name(item)),
        Type::Map(item) if matches!(**item, Type::Quantity) => "v1.ResourceList".to_owned(),
        Type::Map(item) => format!("map[string]{}", type_name(item)),
        Type::Struct(schema) => struct_name(schema),
    }
}

/// Reads a field of bytes, which is base64, a list of numbers, or null for none.
pub fn decode_bytes(value: &Value) -> Result<Vec<u8>, DecodeError> {
    bytes(value).map_err(DecodeError::from_display)
}

pub(crate) fn bytes(value: &Value) -> Result<Vec<u8>, Box<Fault>> {
    let byte = |item: &Value| match item.as_u64().map(u8::try_from) {
        Some(Ok(byte)) => Ok(byte),
        _ if item.is_null() => Ok(0),
        _ => Err(Fault::mismatch(item, "uint8".to_owned())),
    };
    match value {
        Value::Null => Ok(Vec::new()),
        Value::String(text) => BASE64.decode(text).or_else(|_| base64_in_lines(text)),
        Value::Array(items) => items.iter().map(byte).collect(),
        _ => Err(Fault::mismatch(value, type_name(&Type::Bytes))),
    }
}

fn base64_in_lines(text: &str) -> Result<Vec<u8>, Box<Fault>> {
    let joined = text.replace(['\r', '\n'], "");
    BASE64.decode(&joined).map_err(|error| {
        let stranger = text.find(|each: char| !each.is_ascii_alphanumeric() && !"+/=\r\n".contains(each));
        let at = stranger.unwrap_or(match error {
            base64::DecodeError::InvalidByte(at, _) | base64::DecodeError::InvalidLastSymbol(at, _) => at,
            base64::DecodeError::InvalidLength(_) | base64::DecodeError::InvalidPadding => joined.len() / 4 * 4,
        });
        Fault::other(format!("illegal base64 data at input byte {at}"))
    })
}
