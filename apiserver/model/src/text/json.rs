//! Reads and writes JSON as Go does: broken Unicode is replaced, and a syntax error has Go's words.

use std::{fmt, io};

use serde::Serialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::ser::{CompactFormatter, Formatter};
use serde_json::{Map, Value, map};

use super::Document;
use crate::DecodeError;
use crate::FieldPath;
use crate::budget::Budget;
use crate::fields::StrictErrors;

pub(super) fn read(bytes: &[u8], budget: fn() -> Budget) -> Result<Document, DecodeError> {
    parse(bytes, budget()).or_else(|error| match repair_unicode(bytes) {
        Some(repaired) if error.is_syntax() => parse(&repaired, budget()).map_err(|error| explain(&repaired, &error)),
        _ => Err(explain(bytes, &error)),
    })
}

fn parse(bytes: &[u8], mut budget: Budget) -> serde_json::Result<Document> {
    let mut strict_errors = StrictErrors::default();
    let mut deserializer = serde_json::Deserializer::from_slice(bytes);
    let value = Reader { path: &FieldPath::ROOT, strict_errors: &mut strict_errors, budget: &mut budget }
        .deserialize(&mut deserializer)?;
    deserializer.end()?;
    Ok(Document { value, strict_errors })
}

/// Puts U+FFFD for each byte that is not UTF-8 and each escaped half of a surrogate pair. `None` if there is neither.
fn repair_unicode(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut text = replace_invalid_bytes(bytes).into_bytes();
    let mut at = 0;
    while at < text.len() {
        at += match escaped_unit(&text[at..]) {
            Some(0xD800..=0xDBFF) if matches!(escaped_unit(&text[at + 6..]), Some(0xDC00..=0xDFFF)) => 12,
            Some(0xD800..=0xDFFF) => {
                text[at..at + 6].copy_from_slice(br"\ufffd");
                6
            }
            _ if text[at] == b'\\' => 2,
            _ => 1,
        };
    }
    (text != bytes).then_some(text)
}

/// Unlike `String::from_utf8_lossy`, this gives one U+FFFD for every byte of a cut-off character.
pub(super) fn replace_invalid_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    text
}

/// The UTF-16 unit of a leading `\uXXXX`.
fn escaped_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(br"\u")?.get(..4)?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

fn explain(bytes: &[u8], error: &serde_json::Error) -> DecodeError {
    if error.is_eof() {
        return DecodeError("unexpected end of JSON input".to_owned());
    }
    let earlier_lines = bytes.split_inclusive(|byte| *byte == b'\n').take(error.line().saturating_sub(1));
    let read = earlier_lines.map(<[u8]>::len).sum::<usize>() + error.column();
    let (&culprit, before) = bytes.get(..read).and_then(<[u8]>::split_last).unwrap_or((&b' ', &[]));
    // serde_json tells its kinds of syntax error apart only in words.
    let words = error.to_string();
    let place = match words.split(" at line").next().unwrap_or_default() {
        limit if error.is_data() => return DecodeError(limit.to_owned()),
        "number out of range" => {
            return DecodeError("json: cannot unmarshal number into Go value of type float64".into());
        }
        "recursion limit exceeded" => "exceeded max depth",
        "expected ident" => &place_in_literal(before),
        "expected `:`" => "after object key",
        "expected `,` or `}`" => "after object key:value pair",
        "expected `,` or `]`" => "after array element",
        "key must be a string" => "looking for beginning of object key string",
        "trailing comma" if culprit == b'}' => "looking for beginning of object key string",
        "trailing characters" => "after top-level value",
        "invalid escape" => "in string escape code",
        "invalid number" if culprit.is_ascii_digit() => "after object key:value pair",
        "invalid number" => "in numeric literal",
        control if control.starts_with("control character") => "in string literal",
        _ => "looking for beginning of value",
    };
    let shown = match culprit {
        b'"' | 0xA1.. => char::from(culprit).to_string(),
        _ => culprit.escape_ascii().to_string(),
    };
    DecodeError(format!("invalid character '{shown}' {place}"))
}

/// `before` ends with the beginning of `true`, `false` or `null`.
fn place_in_literal(before: &[u8]) -> String {
    let begun = before.rsplit(|byte| !byte.is_ascii_lowercase()).next().unwrap_or_default();
    let literal = ["true", "false", "null"].into_iter().find(|literal| literal.as_bytes().starts_with(begun));
    let literal = literal.unwrap_or_default();
    format!("in literal {literal} (expecting '{}')", literal.chars().nth(begun.len()).unwrap_or(' '))
}

/// Compact JSON in which a whole number of up to 21 digits has no exponent, so that clients read it as an integer.
pub fn to_json(value: &Value) -> String {
    let mut serializer = serde_json::Serializer::with_formatter(Vec::with_capacity(128), GoNumbers);
    value.serialize(&mut serializer).expect("a vector takes any value");
    String::from_utf8(serializer.into_inner()).expect("JSON is UTF-8")
}

struct GoNumbers;

impl Formatter for GoNumbers {
    fn write_f64<W: ?Sized + io::Write>(&mut self, writer: &mut W, number: f64) -> io::Result<()> {
        // Digits that fit 64 bits would be read back as an integer, and so as another value than this one.
        let is_past_integers = number < i64::MIN as f64 || number >= u64::MAX as f64;
        if is_past_integers && number.abs() < 1e21 {
            return write!(writer, "{number}");
        }
        CompactFormatter.write_f64(writer, number)
    }
}

struct Reader<'a> {
    path: &'a FieldPath<'a>,
    strict_errors: &'a mut StrictErrors,
    budget: &'a mut Budget,
}

impl Reader<'_> {
    fn at<'b>(&'b mut self, path: &'b FieldPath<'b>) -> Reader<'b> {
        Reader { path, strict_errors: self.strict_errors, budget: self.budget }
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        let path = self.path;
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self.at(&FieldPath::Index(path, items.len())))? {
            self.budget.charge_item(&item).map_err(de::Error::custom)?;
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        let path = self.path;
        let mut fields = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            let value = access.next_value_seed(self.at(&FieldPath::Field(path, &key)))?;
            self.budget.charge_field(&value).map_err(de::Error::custom)?;
            match fields.entry(key) {
                map::Entry::Vacant(slot) => drop(slot.insert(value)),
                map::Entry::Occupied(mut slot) => {
                    self.strict_errors.add("duplicate", &FieldPath::Field(path, slot.key()));
                    slot.insert(value);
                }
            }
        }
        Ok(Value::Object(fields))
    }
}
