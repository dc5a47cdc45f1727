//! Protobuf straight to JSON text, with no tree in between.
//!
//! Recursion follows the schema, whose only cycle is the JSON schema. That one is counted.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::IgnoredAny;

use super::wire::{Reader, Wire, malformed};
use crate::DecodeError;
use crate::budget::Budget;
use crate::coerce::{MAX_SCHEMA_DEPTH, double};
use crate::schema::{Field, NestedSchema, Omit, Struct, Type};
use crate::time::Time;

/// One line of JSON for a message. A kind's begins with `kind` and `apiVersion`.
/// A `resource_version` replaces the one in the object's own metadata.
pub fn to_json(message: &[u8], schema: &Struct, resource_version: Option<&str>) -> Result<Vec<u8>, DecodeError> {
    outline(message, schema, resource_version).map(|outlined| outlined.json)
}

/// The same, for a reader who wants to find a few fields without parsing it.
pub fn outline(message: &[u8], schema: &Struct, resource_version: Option<&str>) -> Result<Outlined, DecodeError> {
    write(message, schema, resource_version, Budget::unlimited())
}

/// The JSON for a message that a client sent, within the limits on a request.
pub fn body_to_json(message: &[u8], schema: &Struct) -> Result<Vec<u8>, DecodeError> {
    write(message, schema, None, Budget::for_request()).map(|outlined| outlined.json)
}

fn write(
    message: &[u8],
    schema: &Struct,
    resource_version: Option<&str>,
    budget: Budget,
) -> Result<Outlined, DecodeError> {
    let mut writer = Writer {
        out: Vec::with_capacity(message.len() * 3 / 2 + 128),
        found: Vec::with_capacity(64),
        places: Vec::with_capacity(48),
        level: 0,
        resource_version,
        schemas: 0,
        budget,
    };
    writer.object(message, schema)?;
    Ok(Outlined { json: writer.out, places: writer.places })
}

pub struct Outlined {
    pub json: Vec<u8>,
    places: Vec<Place>,
}

/// Where a field of the first or the second level lies.
struct Place {
    level: usize,
    name: Range<usize>,
    value: Range<usize>,
}

impl Outlined {
    /// Where the value of a field of the object lies, or with `inner`, of a field of that.
    pub fn find(&self, field: &str, inner: Option<&str>) -> Option<Range<usize>> {
        let named = |place: &Place, level, name: &str| {
            place.level == level && self.json[place.name.clone()] == *name.as_bytes()
        };
        let outer = &self.places.iter().find(|place| named(place, 0, field))?.value;
        let Some(inner) = inner else { return Some(outer.clone()) };
        let found = self.places.iter().find(|place| outer.contains(&place.name.start) && named(place, 1, inner));
        found.map(|place| place.value.clone())
    }
}

struct Writer<'a> {
    out: Vec<u8>,
    /// The fields of each message being written, outermost first, by position in its struct.
    found: Vec<(usize, Wire<'a>)>,
    places: Vec<Place>,
    /// How many fields are open.
    level: usize,
    /// Taken by the first field of that name, since metadata comes first in every kind.
    resource_version: Option<&'a str>,
    /// How many JSON schemas are open.
    schemas: usize,
    /// Charged only for repeated fields, which are what can make the JSON far larger than the message.
    budget: Budget,
}

impl<'a> Writer<'a> {
    fn object(&mut self, message: &'a [u8], schema: &Struct) -> Result<(), DecodeError> {
        self.out.push(b'{');
        if let Some(api_version) = &schema.api_version {
            for (key, text) in [("kind", schema.kind()), ("apiVersion", api_version)] {
                self.key(key);
                self.put(text)?;
            }
        }
        self.fields(message, schema)?;
        self.out.push(b'}');
        Ok(())
    }

    fn fields(&mut self, message: &'a [u8], schema: &Struct) -> Result<(), DecodeError> {
        let base = self.found.len();
        let mut reader = Reader(message);
        while let Some((number, value)) = reader.field()? {
            if let Ok(index) = schema.numbers.binary_search_by_key(&number, |&(number, _)| number) {
                self.found.push((schema.numbers[index].1, value));
            }
        }
        self.found[base..].sort_by_key(|&(position, _)| position);
        let mut next = base;
        for (position, field) in schema.fields.iter().enumerate() {
            let count = self.found[next..].iter().take_while(|found| found.0 == position).count();
            if count > 0 || !field.pointer || field.omit == Omit::Never || field.name.is_empty() {
                self.field(field, next..next + count)?;
            }
            next += count;
        }
        self.found.truncate(base);
        Ok(())
    }

    fn field(&mut self, field: &Field, occurrences: Range<usize>) -> Result<(), DecodeError> {
        let mut last = occurrences.clone().last().map_or(Wire::Absent, |index| self.found[index].1);
        if let Some(inner) = field.inlined() {
            return self.fields(last.bytes()?, inner);
        }
        if let Some(version) = self.resource_version.take_if(|_| field.name == "resourceVersion") {
            last = Wire::Bytes(version.as_bytes());
        }
        let nil = matches!(last, Wire::Absent)
            && (field.pointer || matches!(field.value, Type::List(_) | Type::Map(_) | Type::Bytes));
        let empty = !field.pointer
            && matches!(last, Wire::Absent | Wire::Varint(0) | Wire::Bytes([]))
            && match field.value {
                Type::String | Type::Bool | Type::Int32 | Type::Int64 | Type::Bytes | Type::Strings => true,
                Type::Time | Type::MicroTime => field.omit == Omit::Zero,
                _ => false,
            };
        if (nil || empty) && field.omit != Omit::Never {
            return Ok(());
        }
        self.key(&field.name);
        let start = self.out.len();
        self.level += 1;
        match &field.value {
            _ if nil => self.put(&()),
            Type::List(item) => self.list(occurrences, item),
            Type::Map(item) => self.map(occurrences, item),
            kind => self.value(last, kind),
        }?;
        self.level -= 1;
        if self.level < 2 {
            let name_end = start - "\":".len();
            let name = name_end - field.name.len()..name_end;
            let value = start..self.out.len();
            self.places.push(Place { level: self.level, name, value });
        }
        Ok(())
    }

    fn list(&mut self, occurrences: Range<usize>, item: &Type) -> Result<(), DecodeError> {
        self.out.push(b'[');
        for index in occurrences {
            match (self.found[index].1, item) {
                (Wire::Bytes(packed), Type::Int32 | Type::Int64 | Type::Bool) => {
                    let mut reader = Reader(packed);
                    while !reader.0.is_empty() {
                        self.begin_item(item)?;
                        self.value(Wire::Varint(reader.varint()?), item)?;
                    }
                }
                (value, _) => {
                    self.begin_item(item)?;
                    self.value(value, item)?;
                }
            }
        }
        self.out.push(b']');
        Ok(())
    }

    fn map(&mut self, occurrences: Range<usize>, item: &Type) -> Result<(), DecodeError> {
        self.out.push(b'{');
        for index in occurrences {
            let entry = self.found[index].1.bytes()?;
            self.begin_item(item)?;
            self.value(Reader::last(entry, 1)?, &Type::String)?;
            self.out.push(b':');
            self.value(Reader::last(entry, 2)?, item)?;
        }
        self.out.push(b'}');
        Ok(())
    }

    fn value(&mut self, value: Wire<'a>, kind: &Type) -> Result<(), DecodeError> {
        let inner = |number| Reader::last(value.bytes()?, number);
        match kind {
            Type::String => self.put(&String::from_utf8_lossy(value.bytes()?)),
            Type::Bool => self.put(&(value.integer()? != 0)),
            Type::Int32 => self.put(&(value.integer()? as i32)),
            Type::Int64 => self.put(&value.integer()?),
            Type::Bytes => self.put(&BASE64_STANDARD.encode(value.bytes()?)),
            Type::Time | Type::MicroTime if value.bytes()?.is_empty() => self.put(&()),
            Type::Time | Type::MicroTime => {
                let nanoseconds = u32::try_from(inner(2)?.integer()?).unwrap_or(u32::MAX);
                let time = Time::from_unix(inner(1)?.integer()?, nanoseconds);
                let time = time.ok_or_else(|| malformed("a time is out of range"))?;
                self.put(&if matches!(kind, Type::Time) {
                    time.text()
                } else {
                    time.micro_text()
                })
            }
            Type::Quantity if inner(1)?.bytes()?.is_empty() => self.put("0"),
            Type::Quantity => self.value(inner(1)?, &Type::String),
            Type::IntOrString if inner(1)?.integer()? == 0 => self.value(inner(2)?, &Type::Int32),
            Type::IntOrString => self.value(inner(3)?, &Type::String),
            Type::Double => match value {
                Wire::Double(number) if number.is_finite() => self.put(&double(number)),
                _ => Err(malformed("a field should be a finite number")),
            },
            Type::Raw(name) => match NestedSchema::named(name) {
                Some(nested) => self.nested(value.bytes()?, nested),
                None => self.raw(inner(1)?.bytes()?),
            },
            Type::Strings => {
                let mut reader = Reader(value.bytes()?);
                let mut items = Vec::new();
                while let Some((_, item)) = reader.field()? {
                    items.push(String::from_utf8_lossy(item.bytes()?));
                }
                self.put(&(!items.is_empty()).then_some(items))
            }
            // A StatefulSet's claim templates are served with their kind, which protobuf does not carry.
            Type::Struct(schema) if schema.name == "core.v1.PersistentVolumeClaim" => {
                self.object(value.bytes()?, schema)
            }
            Type::Struct(schema) => {
                self.out.push(b'{');
                self.fields(value.bytes()?, schema)?;
                self.out.push(b'}');
                Ok(())
            }
            Type::List(_) | Type::Map(_) => Err(malformed("lists and maps cannot nest directly")),
        }
    }

    fn nested(&mut self, message: &'a [u8], nested: NestedSchema) -> Result<(), DecodeError> {
        if nested == NestedSchema::Schema {
            self.schemas += 1;
            if self.schemas > MAX_SCHEMA_DEPTH {
                return Err(malformed("a JSON schema is nested too deeply"));
            }
            self.out.push(b'{');
            self.fields(message, NestedSchema::schema())?;
            self.out.push(b'}');
            self.schemas -= 1;
            return Ok(());
        }
        let schema = Type::Raw("JSONSchemaProps");
        match (nested, Reader::last(message, 1)?, Reader::last(message, 2)?) {
            (NestedSchema::OrBool, allows, Wire::Absent) => self.put(&(allows.integer()? != 0)),
            (_, Wire::Absent, Wire::Absent) => self.put(&()),
            (NestedSchema::OrBool, _, one) | (_, one, Wire::Absent) => self.value(one, &schema),
            _ => {
                let mut reader = Reader(message);
                self.out.push(b'[');
                while let Some((number, item)) = reader.field()? {
                    if number == 2 {
                        let kind = if nested == NestedSchema::OrArray { &schema } else { &Type::String };
                        self.begin_item(kind)?;
                        self.value(item, kind)?;
                    }
                }
                self.out.push(b']');
                Ok(())
            }
        }
    }

    fn raw(&mut self, json: &[u8]) -> Result<(), DecodeError> {
        if json.is_empty() {
            return self.put(&());
        }
        let text = str::from_utf8(json).map_err(DecodeError::from_display)?;
        serde_json::from_str::<IgnoredAny>(text).map_err(|_| malformed("a free-form field is not JSON"))?;
        // In JSON a line break can only be white space. A watch needs each event on one line.
        if json.contains(&b'\n') || json.contains(&b'\r') {
            self.out.extend(json.iter().filter(|byte| !matches!(byte, b'\n' | b'\r')));
        } else {
            self.out.extend_from_slice(json);
        }
        Ok(())
    }

    /// Field names need no escaping.
    fn key(&mut self, name: &str) {
        self.separate();
        self.out.push(b'"');
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
    }

    fn begin_item(&mut self, kind: &Type) -> Result<(), DecodeError> {
        self.separate();
        if matches!(kind, Type::Struct(_) | Type::Raw("JSONSchemaProps")) {
            self.budget.charge_object()?;
        }
        self.budget.charge_value()
    }

    fn separate(&mut self) {
        if !matches!(self.out.last(), Some(b'{' | b'[')) {
            self.out.push(b',');
        }
    }

    fn put(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), DecodeError> {
        serde_json::to_writer(&mut self.out, value).map_err(DecodeError::from_display)
    }
}
