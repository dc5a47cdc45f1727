//! What a YAML scalar means to Kubernetes: YAML 1.1, with Go's spellings of numbers and without timestamps.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::json::replace_invalid_bytes;
use super::yaml_errors::YamlError;

/// The value of a scalar that has neither quotes nor a tag.
pub(super) fn resolve_plain(text: &str) -> Result<Value, YamlError> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Ok(Value::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Ok(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Ok(false.into()),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Err(YamlError::NotFinite("+Inf")),
        "-.inf" | "-.Inf" | "-.INF" => Err(YamlError::NotFinite("-Inf")),
        ".nan" | ".NaN" | ".NAN" => Err(YamlError::NotFinite("NaN")),
        _ => Ok(parse_number(text).unwrap_or_else(|| text.into())),
    }
}

/// The value of a scalar that has the tag `!!tag`. With an unknown tag, the scalar is a string.
pub(super) fn resolve_tagged(tag: &str, text: &str) -> Result<Value, YamlError> {
    match tag {
        "binary" => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).map_err(|_| YamlError::InvalidBinary)?;
            Ok(replace_invalid_bytes(&bytes).into())
        }
        "null" | "bool" | "int" | "float" => {
            let value = resolve_plain(text)?;
            let found = match &value {
                Value::Null => "null",
                Value::Bool(_) => "bool",
                // An integer is acceptable as a float.
                Value::Number(number) if number.is_f64() || tag == "float" => "float",
                Value::Number(_) => "int",
                _ => "str",
            };
            if found != tag {
                return Err(YamlError::TagMismatch { found, text: text.to_owned(), tag: tag.to_owned() });
            }
            Ok(value)
        }
        _ => Ok(text.into()),
    }
}

/// Turns a YAML key, which may have any type, into the string that JSON needs.
pub(super) fn to_json_key(key: Value) -> Result<String, YamlError> {
    match key {
        Value::String(text) => Ok(text),
        // Upstream formats a key with the precision of a 32-bit float.
        Value::Number(number) if number.is_f64() => Ok(format_float_key(number.as_f64().unwrap_or_default() as f32)),
        Value::Number(_) | Value::Bool(_) => Ok(key.to_string()),
        Value::Null => Err(YamlError::NullKey),
        Value::Array(_) | Value::Object(_) => Err(YamlError::CollectionKey),
    }
}

/// Writes a float in Go's shortest form, which has an exponent below 0.0001 and from a million up.
fn format_float_key(number: f32) -> String {
    let scientific = format!("{number:e}");
    let Some((digits, exponent)) = scientific.split_once('e') else {
        return scientific.replace("inf", ".inf");
    };
    match exponent.parse::<i32>().unwrap_or_default() {
        -4..6 => number.to_string(),
        exponent => format!("{digits}e{exponent:+03}"),
    }
}

fn parse_number(text: &str) -> Option<Value> {
    match text.as_bytes().first()? {
        b'0'..=b'9' | b'+' | b'-' => {
            let without_underscores = text.replace('_', "");
            parse_integer(&without_underscores).or_else(|| parse_float(&without_underscores))
        }
        // After a leading point, an underscore may only stand between digits.
        b'.' if text.split('_').all(is_bounded_by_digits) => parse_float(&text.replace('_', "")),
        _ => None,
    }
}

/// Whether a part of a number ends with a digit, and begins with a digit or the point.
fn is_bounded_by_digits(part: &str) -> bool {
    part.starts_with(|first: char| first == '.' || first.is_ascii_digit())
        && part.ends_with(|last: char| last.is_ascii_digit())
}

/// Reads an integer with Go's prefixes for the base, if it fits 64 bits with or without a sign.
fn parse_integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    // `from_str_radix` would accept a sign after the prefix. Go's YAML parser does so only after `0b`.
    if digits.starts_with(['+', '-']) && !text.starts_with("0b") {
        return None;
    }
    let magnitude = i128::from_str_radix(digits, radix).ok()?;
    let number = if text.starts_with('-') { -magnitude } else { magnitude };
    match i64::try_from(number) {
        Ok(signed) => Some(signed.into()),
        Err(_) => u64::try_from(number).ok().map(Value::from),
    }
}

/// Reads a finite float. That rules out numbers that are too large, and the words, such as `-inf`, that Rust accepts.
fn parse_float(text: &str) -> Option<Value> {
    text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from)
}
