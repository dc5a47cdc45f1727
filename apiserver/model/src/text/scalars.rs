//! What a YAML scalar means to Kubernetes: YAML 1.1, with Go's spellings of numbers and without timestamps.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::json::replace_invalid_bytes;
use crate::DecodeError;

/// A scalar with neither quotes nor a tag.
pub(super) fn plain(text: &str) -> Result<Value, DecodeError> {
    let unsupported = |name| Err(DecodeError(format!("json: unsupported value: {name}")));
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => return unsupported("+Inf"),
        "-.inf" | "-.Inf" | "-.INF" => return unsupported("-Inf"),
        ".nan" | ".NaN" | ".NAN" => return unsupported("NaN"),
        _ => number(text).unwrap_or_else(|| text.into()),
    })
}

/// A scalar with the tag `!!name`. An unknown tag leaves it a string.
pub(super) fn tagged(name: &str, text: &str) -> Result<Value, DecodeError> {
    match name {
        "binary" => match BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")) {
            Ok(bytes) => Ok(replace_invalid_bytes(&bytes).into()),
            Err(_) => Err(DecodeError("yaml: !!binary value contains invalid base64 data".to_owned())),
        },
        "null" | "bool" | "int" | "float" => {
            let value = plain(text)?;
            let found = match &value {
                Value::Null => "null",
                Value::Bool(_) => "bool",
                Value::Number(number) if number.is_f64() || name == "float" => "float",
                Value::Number(_) => "int",
                _ => "str",
            };
            if found != name {
                return Err(DecodeError(format!("yaml: cannot decode !!{found} `{text:.256}` as a !!{name}")));
            }
            Ok(value)
        }
        _ => Ok(text.into()),
    }
}

/// The JSON key for a YAML key.
pub(super) fn key(value: Value) -> Result<String, DecodeError> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(number) if number.is_f64() => Ok(float_key(number.as_f64().unwrap_or_default() as f32)),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        Value::Null => Err(DecodeError("unsupported map key of type: %!s(<nil>), key: <nil>".to_owned())),
        Value::Array(_) | Value::Object(_) => Err(DecodeError("yaml: invalid map key".to_owned())),
    }
}

/// Go's shortest form, which has an exponent below 0.0001 and from a million up.
fn float_key(number: f32) -> String {
    let scientific = format!("{number:e}");
    let Some((digits, exponent)) = scientific.split_once('e') else {
        return scientific.replace("inf", ".inf");
    };
    match exponent.parse::<i32>().unwrap_or_default() {
        -4..6 => number.to_string(),
        exponent => format!("{digits}e{exponent:+03}"),
    }
}

fn number(text: &str) -> Option<Value> {
    match text.as_bytes().first()? {
        b'0'..=b'9' | b'+' | b'-' => {
            let bare = text.replace('_', "");
            integer(&bare).or_else(|| float(&bare))
        }
        // After a leading point, an underscore may only stand between digits.
        b'.' if text.split('_').all(is_bounded_by_digits) => float(&text.replace('_', "")),
        _ => None,
    }
}

fn is_bounded_by_digits(part: &str) -> bool {
    part.starts_with(|first: char| first == '.' || first.is_ascii_digit())
        && part.ends_with(|last: char| last.is_ascii_digit())
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with(['+', '-']) && !text.starts_with("0b") {
        return None;
    }
    let magnitude = i128::from_str_radix(digits, radix).ok()?;
    let number = if text.starts_with('-') { -magnitude } else { magnitude };
    i64::try_from(number).map(Value::from).or_else(|_| u64::try_from(number).map(Value::from)).ok()
}

/// One that is too large for 64 bits is no number. That also rules out the words, such as `-inf`, that Rust takes.
fn float(text: &str) -> Option<Value> {
    text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from)
}
