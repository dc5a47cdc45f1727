//! Why a value does not fit its field, in the words of Go's decoder, which clients' tests match.
//!
//! No message shows a string or bytes from the document, other than a time, because they may belong to a Secret.

use std::fmt;

use serde_json::Value;

use crate::schema::{Struct, Type};

#[derive(Debug, thiserror::Error)]
pub(super) enum CoerceError {
    #[error("{0}")]
    TypeMismatch(TypeMismatch),
    #[error("{0}")]
    InvalidQuantity(&'static str),
    #[error("illegal base64 data at input byte {offset}")]
    InvalidBase64 { offset: usize },
    #[error("parsing time {text:?}{problem}")]
    InvalidTime { text: String, problem: TimeProblem },
    #[error("boolean or JSON schema expected")]
    NeitherBoolNorSchema,
    #[error("{path} must be nested less deeply")]
    TooDeep { path: String },
}

impl CoerceError {
    pub fn type_mismatch(value: &Value, go_type: String) -> Box<Self> {
        let is_integer_type = matches!(go_type.as_str(), "int32" | "int64" | "uint8");
        let found = match value {
            Value::Number(number) if is_integer_type => format!("number {number}"),
            _ => json_type(value).to_owned(),
        };
        Box::new(Self::TypeMismatch(TypeMismatch { found, go_type, struct_name: String::new(), fields: Vec::new() }))
    }

    /// The error for a text that is not a time. `fraction_layout` is Go's layout for the fraction of a second, or empty
    /// if the fraction is optional.
    pub fn invalid_time(text: &str, fraction_layout: &'static str) -> Box<Self> {
        let text = format!("{text:.256}");
        let problem = TimeProblem::find(&text, fraction_layout);
        Box::new(Self::InvalidTime { text, problem })
    }

    /// Records that the value lies in this field of this struct. Each struct calls it as the error travels outwards.
    pub fn within(mut self: Box<Self>, schema: &Struct, field: &str) -> Box<Self> {
        if let Self::TypeMismatch(mismatch) = &mut *self {
            if mismatch.fields.is_empty() {
                mismatch.struct_name = schema.kind().to_owned();
                // The table has this field as a plain string, while Go has a named type for it.
                if field == "uid" && schema.name.starts_with("meta.") {
                    mismatch.go_type = "types.UID".to_owned();
                }
            }
            mismatch.fields.push(field.to_owned());
        }
        self
    }
}

/// A value of the wrong JSON type, like Go's `json.UnmarshalTypeError`.
#[derive(Debug)]
pub(super) struct TypeMismatch {
    /// What the document has, such as `string` or `number 1.5`.
    found: String,
    /// The Go type that the value should have been read into.
    go_type: String,
    /// The innermost struct around the value.
    struct_name: String,
    /// The fields that lead to the value, innermost first. Indexes and the keys of maps are left out.
    fields: Vec<String>,
}

impl fmt::Display for TypeMismatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { found, go_type, struct_name, fields } = self;
        if fields.is_empty() {
            return write!(formatter, "json: cannot unmarshal {found} into Go value of type {go_type}");
        }
        write!(formatter, "json: cannot unmarshal {found} into Go struct field {struct_name}")?;
        for field in fields.iter().rev() {
            write!(formatter, ".{field}")?;
        }
        write!(formatter, " of type {go_type}")
    }
}

/// The first thing that Go's `time.Parse` objects to. Its text continues the message `parsing time "..."`.
///
/// Go describes a format by writing the moment `2006-01-02T15:04:05-07:00` in it, which it calls a layout.
#[derive(Debug, thiserror::Error)]
pub(super) enum TimeProblem {
    #[error(" as \"2006-01-02T15:04:05{fraction_layout}Z07:00\": cannot parse {rest:?} as {element:?}")]
    DoesNotMatch { fraction_layout: &'static str, rest: String, element: &'static str },
    #[error(": {0} out of range")]
    OutOfRange(&'static str),
    #[error(": extra text: {0:?}")]
    ExtraText(String),
}

impl TimeProblem {
    /// Walks through the layout's elements to find what is wrong with a text that is known not to be a time.
    fn find(text: &str, fraction_layout: &'static str) -> Self {
        let does_not_match =
            |rest: &str, element| Self::DoesNotMatch { fraction_layout, rest: rest.to_owned(), element };

        let mut rest = text;
        for element in ["2006", "-", "01", "-", "02", "T", "15", ":", "04", ":", "05", fraction_layout] {
            let Some((given, after)) = split_element(rest, element) else {
                return does_not_match(rest, element);
            };
            match (element, given.parse::<u32>().unwrap_or_default()) {
                ("01", 0 | 13..) => return Self::OutOfRange("month"),
                ("15", 24..) => return Self::OutOfRange("hour"),
                ("04", 60..) => return Self::OutOfRange("minute"),
                ("05", 60..) => return Self::OutOfRange("second"),
                _ => rest = after,
            }
        }

        if fraction_layout.is_empty()
            && let Some(fraction) = rest.strip_prefix('.')
        {
            rest = fraction.trim_start_matches(|character: char| character.is_ascii_digit());
        }

        match ["Z", "+07:00", "-07:00"].into_iter().find_map(|zone| split_element(rest, zone)) {
            None => does_not_match(rest, "Z07:00"),
            // The whole text has the right form. Go checks the day last, since its range depends on the month.
            Some((_, "")) => Self::OutOfRange("day"),
            Some((_, extra)) => Self::ExtraText(extra.to_owned()),
        }
    }
}

/// Splits off the start of `text` if it has the form of a layout's `element`, in which a digit stands for any digit.
fn split_element<'t>(text: &'t str, element: &str) -> Option<(&'t str, &'t str)> {
    let (start, rest) = text.split_at_checked(element.len())?;
    let fits = |(given, expected): (u8, u8)| given == expected || (given.is_ascii_digit() && expected.is_ascii_digit());
    start.bytes().zip(element.bytes()).all(fits).then_some((start, rest))
}

/// The word that Go's decoder uses for the type of a JSON value.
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

/// A struct's name with its Go package, such as `v1.PodSpec`.
pub(super) fn go_struct_name(schema: &Struct) -> String {
    let version = schema.name.rsplit('.').nth(1).unwrap_or_default();
    format!("{version}.{}", schema.kind())
}

/// The Go type that a field's JSON is read into.
pub(super) fn go_type_name(value_type: &Type) -> String {
    match value_type {
        Type::String | Type::Time | Type::MicroTime => "string".to_owned(),
        Type::Bool => "bool".to_owned(),
        Type::Int32 | Type::IntOrString => "int32".to_owned(),
        Type::Int64 => "int64".to_owned(),
        Type::Double => "float64".to_owned(),
        Type::Bytes => "[]uint8".to_owned(),
        Type::Quantity => "resource.Quantity".to_owned(),
        Type::Raw(name) => format!("v1.{name}"),
        Type::Strings => "[]string".to_owned(),
        Type::List(item_type) => format!("[]{}", go_type_name(item_type)),
        Type::Map(item_type) if matches!(**item_type, Type::Quantity) => "v1.ResourceList".to_owned(),
        Type::Map(item_type) => format!("map[string]{}", go_type_name(item_type)),
        Type::Struct(schema) => go_struct_name(schema),
    }
}
