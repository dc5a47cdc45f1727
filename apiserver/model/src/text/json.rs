//! Reads and writes JSON as Go does.
//!
//! serde_json does the parsing. On top of it, the reader records duplicate keys, charges a [`Budget`], and replaces
//! broken Unicode, which serde_json refuses and Go accepts.

use std::{fmt, io};

use serde::Serialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::ser::{CompactFormatter, Formatter};
use serde_json::{Map, Value, map};

use super::Document;
use super::json_errors::translate;
use crate::budget::Budget;
use crate::{DecodeError, FieldPath, StrictErrors};

/// The length of an escape such as `\ud83d`.
const UNICODE_ESCAPE_BYTES: usize = 6;

/// `new_budget` is a function because a document with broken Unicode is parsed twice.
pub(super) fn read(bytes: &[u8], new_budget: fn() -> Budget) -> Result<Document, DecodeError> {
    let error = match parse(bytes, new_budget()) {
        Ok(document) => return Ok(document),
        Err(error) => error,
    };
    if error.is_syntax()
        && let Some(repaired) = repair_unicode(bytes)
    {
        return parse(&repaired, new_budget()).map_err(|error| translate(&repaired, &error));
    }
    Err(translate(bytes, &error))
}

/// Writes compact JSON in which a whole number of up to 21 digits has no exponent, so that clients read an integer.
pub fn to_json(value: &Value) -> String {
    let mut serializer = serde_json::Serializer::with_formatter(Vec::with_capacity(128), GoNumbers);
    value.serialize(&mut serializer).expect("a vector takes any value");
    String::from_utf8(serializer.into_inner()).expect("JSON is UTF-8")
}

fn parse(bytes: &[u8], mut budget: Budget) -> serde_json::Result<Document> {
    let mut strict_errors = StrictErrors::default();
    let mut deserializer = serde_json::Deserializer::from_slice(bytes);
    let reader = ValueReader { path: &FieldPath::ROOT, strict_errors: &mut strict_errors, budget: &mut budget };
    let value = reader.deserialize(&mut deserializer)?;
    deserializer.end()?;
    Ok(Document { value, strict_errors })
}

/// Puts U+FFFD in place of each byte that is not UTF-8, and of each escaped surrogate that lacks its other half.
/// Returns `None` if there is nothing to replace.
fn repair_unicode(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut text = replace_invalid_bytes(bytes).into_bytes();
    let mut position = 0;
    while position < text.len() {
        let rest = &mut text[position..];
        let is_low_surrogate = |text: &[u8]| matches!(escaped_code_unit(text), Some(0xDC00..=0xDFFF));
        position += match escaped_code_unit(rest) {
            Some(0xD800..=0xDBFF) if is_low_surrogate(&rest[UNICODE_ESCAPE_BYTES..]) => 2 * UNICODE_ESCAPE_BYTES,
            Some(0xD800..=0xDFFF) => {
                rest[..UNICODE_ESCAPE_BYTES].copy_from_slice(br"\ufffd");
                UNICODE_ESCAPE_BYTES
            }
            // The escaped character may be another backslash, which must not be taken for the start of an escape.
            _ if rest[0] == b'\\' => 2,
            _ => 1,
        };
    }
    (text != bytes).then_some(text)
}

/// Like `String::from_utf8_lossy`, but gives one U+FFFD for every byte of a truncated character, as Go does.
pub(super) fn replace_invalid_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    text
}

/// The UTF-16 code unit of the `\uXXXX` escape with which `text` begins, if it begins with one.
fn escaped_code_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(br"\u")?.get(..4)?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// serde_json's compact format, except that large floats are written in digits, as Go writes them.
struct GoNumbers;

impl Formatter for GoNumbers {
    fn write_f64<W: ?Sized + io::Write>(&mut self, writer: &mut W, number: f64) -> io::Result<()> {
        // Digits that fit 64 bits would be read back as an integer, which does not equal the float.
        let exceeds_64_bits = number < i64::MIN as f64 || number >= u64::MAX as f64;
        if exceeds_64_bits && number.abs() < 1e21 {
            return write!(writer, "{number}");
        }
        CompactFormatter.write_f64(writer, number)
    }
}

/// Builds the value at `path`.
struct ValueReader<'a> {
    path: &'a FieldPath<'a>,
    strict_errors: &'a mut StrictErrors,
    budget: &'a mut Budget,
}

impl ValueReader<'_> {
    fn child<'b>(&'b mut self, path: &'b FieldPath<'b>) -> ValueReader<'b> {
        ValueReader { path, strict_errors: self.strict_errors, budget: self.budget }
    }
}

impl<'de> DeserializeSeed<'de> for ValueReader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueReader<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        let path = self.path;
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self.child(&FieldPath::Index(path, items.len())))? {
            self.budget.charge_item(&item).map_err(de::Error::custom)?;
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        let path = self.path;
        let mut fields = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            let value = access.next_value_seed(self.child(&FieldPath::Field(path, &key)))?;
            self.budget.charge_field(&value).map_err(de::Error::custom)?;
            match fields.entry(key) {
                map::Entry::Vacant(entry) => {
                    entry.insert(value);
                }
                map::Entry::Occupied(mut entry) => {
                    self.strict_errors.add_duplicate(&FieldPath::Field(path, entry.key()));
                    entry.insert(value);
                }
            }
        }
        Ok(Value::Object(fields))
    }
}
