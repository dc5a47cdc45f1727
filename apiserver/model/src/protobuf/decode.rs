//! Converts protobuf straight to JSON text, with no tree of values in between. Every stored object passes through here.
//!
//! The input may be damaged or hostile, and the output is then an error or valid JSON on one line. Recursion follows
//! the schema, whose only cycle is the JSON schema within a JSON schema. The depth of that cycle is counted.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::IgnoredAny;

use super::numbers::{WRAPPED, int_or_string, map_entry, schema_or_bool, schema_or_list, timestamp};
use super::wire::{Reader, Wire, malformed};
use crate::DecodeError;
use crate::budget::Budget;
use crate::coerce::{MAX_SCHEMA_DEPTH, normalize_float};
use crate::schema::{Field, NestedSchema, Omit, Struct, Type};
use crate::time::Time;

/// How many levels of fields an [`Outlined`] knows the positions of.
const OUTLINED_LEVELS: usize = 2;

/// Converts a stored message to one line of JSON. If `schema` is a kind, the JSON begins with `kind` and `apiVersion`.
///
/// A `resource_version` replaces the one in the object's own metadata.
pub fn to_json(message: &[u8], schema: &Struct, resource_version: Option<&str>) -> Result<Vec<u8>, DecodeError> {
    outline(message, schema, resource_version).map(|outlined| outlined.json)
}

/// Like [`to_json`], for a caller that wants to find a few fields in the JSON without parsing it.
pub fn outline(message: &[u8], schema: &Struct, resource_version: Option<&str>) -> Result<Outlined, DecodeError> {
    convert(message, schema, resource_version, Budget::unlimited())
}

/// Converts a message that a client sent to JSON, within the limits on a request.
pub fn body_to_json(message: &[u8], schema: &Struct) -> Result<Vec<u8>, DecodeError> {
    convert(message, schema, None, Budget::for_request()).map(|outlined| outlined.json)
}

fn convert(
    message: &[u8],
    schema: &Struct,
    resource_version: Option<&str>,
    budget: Budget,
) -> Result<Outlined, DecodeError> {
    let mut writer = JsonWriter {
        json: Vec::with_capacity(message.len() * 3 / 2 + 128),
        occurrences: Vec::with_capacity(64),
        spans: Vec::with_capacity(48),
        level: 0,
        schema_depth: 0,
        resource_version,
        budget,
    };
    writer.write_kind(message, schema)?;
    Ok(Outlined { json: writer.json, spans: writer.spans })
}

/// An object's JSON, with the positions of the fields of its first two levels.
pub struct Outlined {
    /// The same text that [`to_json`] gives.
    pub json: Vec<u8>,
    spans: Vec<FieldSpan>,
}

/// Where a field lies in the JSON.
struct FieldSpan {
    /// Zero for a field of the object itself.
    level: usize,
    /// The name, without its quotes.
    name: Range<usize>,
    value: Range<usize>,
}

impl Outlined {
    /// The range of [`Self::json`] that holds the value of `field`, or, if `inner` is given, of `field.inner`.
    pub fn find(&self, field: &str, inner: Option<&str>) -> Option<Range<usize>> {
        let is_named = |span: &FieldSpan, level, name: &str| {
            span.level == level && self.json[span.name.clone()] == *name.as_bytes()
        };

        let outer = self.spans.iter().find(|span| is_named(span, 0, field))?;
        let span = match inner {
            Some(name) => self
                .spans
                .iter()
                .find(|span| outer.value.contains(&span.name.start) && is_named(span, 1, name))?,
            None => outer,
        };
        Some(span.value.clone())
    }
}

/// One appearance of a known field in a message. A list or a map has one for each item.
#[derive(Clone, Copy)]
struct Occurrence<'a> {
    /// The field's position in [`Struct::fields`].
    position: usize,
    value: Wire<'a>,
}

struct JsonWriter<'a> {
    json: Vec<u8>,
    /// A stack that holds the fields of every message that is being written, outermost first. The part of each message
    /// is sorted by position. All levels share this vector, so that a nested message needs no allocation.
    occurrences: Vec<Occurrence<'a>>,
    spans: Vec<FieldSpan>,
    /// How many fields enclose what is being written.
    level: usize,
    /// How many JSON schemas enclose what is being written.
    schema_depth: usize,
    /// The first field that is called `resourceVersion` takes this value, since metadata comes first in every kind.
    resource_version: Option<&'a str>,
    /// Charged only for the items of lists and maps, which are what can make the JSON far larger than the message.
    budget: Budget,
}

impl<'a> JsonWriter<'a> {
    /// Writes a struct as an object that begins with `kind` and `apiVersion`, if the struct is a kind.
    fn write_kind(&mut self, message: &'a [u8], schema: &Struct) -> Result<(), DecodeError> {
        self.json.push(b'{');
        if let Some(api_version) = &schema.api_version {
            self.write_key("kind");
            self.write_serialized(schema.kind())?;
            self.write_key("apiVersion");
            self.write_serialized(api_version)?;
        }
        self.write_fields(message, schema)?;
        self.json.push(b'}');
        Ok(())
    }

    fn write_struct(&mut self, message: &'a [u8], schema: &Struct) -> Result<(), DecodeError> {
        self.json.push(b'{');
        self.write_fields(message, schema)?;
        self.json.push(b'}');
        Ok(())
    }

    /// Writes a message's fields in the order of the schema, without braces around them. Unknown fields are skipped.
    fn write_fields(&mut self, message: &'a [u8], schema: &Struct) -> Result<(), DecodeError> {
        let stack_base = self.occurrences.len();
        let mut reader = Reader(message);
        while let Some((number, value)) = reader.field()? {
            if let Ok(index) = schema.by_number.binary_search_by_key(&number, |field| field.number) {
                self.occurrences.push(Occurrence { position: schema.by_number[index].position, value });
            }
        }
        // The sort is stable, so the items of a list keep their order.
        self.occurrences[stack_base..].sort_by_key(|occurrence| occurrence.position);

        let mut next = stack_base;
        for (position, field) in schema.fields.iter().enumerate() {
            let count =
                self.occurrences[next..].iter().take_while(|occurrence| occurrence.position == position).count();
            // Most fields are absent pointers that JSON omits, so those are skipped without a call.
            let is_omitted_nil = count == 0 && field.pointer && field.omit != Omit::Never && !field.name.is_empty();
            if !is_omitted_nil {
                self.write_field(field, next..next + count)?;
            }
            next += count;
        }
        self.occurrences.truncate(stack_base);
        Ok(())
    }

    /// Writes a field's name and value, unless Go's JSON omits it. `indexes` is the field's part of the stack.
    fn write_field(&mut self, field: &Field, indexes: Range<usize>) -> Result<(), DecodeError> {
        let mut value = indexes.clone().last().map_or(Wire::Absent, |index| self.occurrences[index].value);
        if let Some(inlined) = field.inlined() {
            return self.write_fields(value.bytes()?, inlined);
        }
        if let Some(version) = self.resource_version
            && field.name == "resourceVersion"
        {
            value = Wire::Bytes(version.as_bytes());
            self.resource_version = None;
        }
        let is_nil = is_nil(field, value);
        if field.omit != Omit::Never && (is_nil || is_zero(field, value)) {
            return Ok(());
        }

        self.write_key(&field.name);
        let value_start = self.json.len();
        self.level += 1;
        match &field.value {
            _ if is_nil => self.write_null()?,
            Type::List(item_type) => self.write_list(indexes, item_type)?,
            Type::Map(item_type) => self.write_map(indexes, item_type)?,
            value_type => self.write_value(value, value_type)?,
        }
        self.level -= 1;

        if self.level < OUTLINED_LEVELS {
            let name_end = value_start - "\":".len();
            let name = name_end - field.name.len()..name_end;
            self.spans.push(FieldSpan { level: self.level, name, value: value_start..self.json.len() });
        }
        Ok(())
    }

    fn write_list(&mut self, indexes: Range<usize>, item_type: &Type) -> Result<(), DecodeError> {
        self.json.push(b'[');
        for index in indexes {
            match (self.occurrences[index].value, item_type) {
                // Protobuf may pack several numbers into one occurrence.
                (Wire::Bytes(packed), Type::Int32 | Type::Int64 | Type::Bool) => {
                    let mut reader = Reader(packed);
                    while !reader.is_at_end() {
                        self.begin_item(item_type)?;
                        self.write_value(Wire::Varint(reader.varint()?), item_type)?;
                    }
                }
                (item, _) => {
                    self.begin_item(item_type)?;
                    self.write_value(item, item_type)?;
                }
            }
        }
        self.json.push(b']');
        Ok(())
    }

    fn write_map(&mut self, indexes: Range<usize>, item_type: &Type) -> Result<(), DecodeError> {
        self.json.push(b'{');
        for index in indexes {
            let entry = self.occurrences[index].value.bytes()?;
            self.begin_item(item_type)?;
            self.write_value(Reader::last(entry, map_entry::KEY)?, &Type::String)?;
            self.json.push(b':');
            self.write_value(Reader::last(entry, map_entry::VALUE)?, item_type)?;
        }
        self.json.push(b'}');
        Ok(())
    }

    fn write_value(&mut self, value: Wire<'a>, value_type: &Type) -> Result<(), DecodeError> {
        // For the types that are small messages, this reads one field of the message.
        let part = |number| Reader::last(value.bytes()?, number);
        match value_type {
            Type::String => self.write_serialized(&String::from_utf8_lossy(value.bytes()?)),
            Type::Bool => self.write_serialized(&(value.integer()? != 0)),
            Type::Int32 => self.write_serialized(&(value.integer()? as i32)),
            Type::Int64 => self.write_serialized(&value.integer()?),
            Type::Double => match value {
                Wire::Double(number) if number.is_finite() => self.write_serialized(&normalize_float(number)),
                _ => Err(malformed("a field should be a finite number")),
            },
            Type::Bytes => self.write_serialized(&BASE64_STANDARD.encode(value.bytes()?)),
            Type::Time | Type::MicroTime if value.bytes()?.is_empty() => self.write_null(),
            Type::Time => self.write_serialized(&read_time(value.bytes()?)?.text()),
            Type::MicroTime => self.write_serialized(&read_time(value.bytes()?)?.micro_text()),
            Type::Quantity if part(WRAPPED)?.bytes()?.is_empty() => self.write_serialized("0"),
            Type::Quantity => self.write_value(part(WRAPPED)?, &Type::String),
            Type::IntOrString if part(int_or_string::IS_STRING)?.integer()? == 0 => {
                self.write_value(part(int_or_string::INTEGER)?, &Type::Int32)
            }
            Type::IntOrString => self.write_value(part(int_or_string::STRING)?, &Type::String),
            Type::Raw(go_name) => match NestedSchema::named(go_name) {
                Some(NestedSchema::Schema) => self.write_schema(value.bytes()?),
                Some(NestedSchema::OrBool) => self.write_schema_or_bool(value.bytes()?),
                Some(NestedSchema::OrArray) => self.write_schema_or_list(value.bytes()?, &Type::Raw("JSONSchemaProps")),
                Some(NestedSchema::OrStrings) => self.write_schema_or_list(value.bytes()?, &Type::String),
                None => self.write_free_form(part(WRAPPED)?.bytes()?),
            },
            Type::Strings => self.write_wrapped_strings(value.bytes()?),
            // A StatefulSet's claim templates are served with their kind, which protobuf does not carry.
            Type::Struct(schema) if schema.name == "core.v1.PersistentVolumeClaim" => {
                self.write_kind(value.bytes()?, schema)
            }
            Type::Struct(schema) => self.write_struct(value.bytes()?, schema),
            Type::List(_) | Type::Map(_) => Err(malformed("lists and maps cannot nest directly")),
        }
    }

    fn write_wrapped_strings(&mut self, message: &[u8]) -> Result<(), DecodeError> {
        let mut reader = Reader(message);
        let mut items = Vec::new();
        while let Some((_, item)) = reader.field()? {
            items.push(String::from_utf8_lossy(item.bytes()?));
        }
        if items.is_empty() {
            self.write_null()
        } else {
            self.write_serialized(&items)
        }
    }

    fn write_schema(&mut self, message: &'a [u8]) -> Result<(), DecodeError> {
        self.schema_depth += 1;
        if self.schema_depth > MAX_SCHEMA_DEPTH {
            return Err(malformed("a JSON schema is nested too deeply"));
        }
        self.write_struct(message, NestedSchema::schema())?;
        self.schema_depth -= 1;
        Ok(())
    }

    fn write_schema_or_bool(&mut self, message: &'a [u8]) -> Result<(), DecodeError> {
        match Reader::last(message, schema_or_bool::SCHEMA)? {
            Wire::Absent => self.write_value(Reader::last(message, schema_or_bool::ALLOWS)?, &Type::Bool),
            schema => self.write_schema(schema.bytes()?),
        }
    }

    fn write_schema_or_list(&mut self, message: &'a [u8], item_type: &Type) -> Result<(), DecodeError> {
        let has_items = !matches!(Reader::last(message, schema_or_list::ITEMS)?, Wire::Absent);
        if !has_items {
            return match Reader::last(message, schema_or_list::SCHEMA)? {
                Wire::Absent => self.write_null(),
                schema => self.write_schema(schema.bytes()?),
            };
        }

        self.json.push(b'[');
        let mut reader = Reader(message);
        while let Some((number, item)) = reader.field()? {
            if number == schema_or_list::ITEMS {
                self.begin_item(item_type)?;
                self.write_value(item, item_type)?;
            }
        }
        self.json.push(b']');
        Ok(())
    }

    /// Copies JSON that the message carries as text, after checking that it is well formed.
    fn write_free_form(&mut self, json: &[u8]) -> Result<(), DecodeError> {
        if json.is_empty() {
            return self.write_null();
        }
        let text = str::from_utf8(json).map_err(DecodeError::from_display)?;
        serde_json::from_str::<IgnoredAny>(text).map_err(|_| malformed("a free-form field is not JSON"))?;
        // A watch needs each event on one line. In JSON a line break can only be white space, so it can be dropped.
        if json.contains(&b'\n') || json.contains(&b'\r') {
            self.json.extend(json.iter().filter(|byte| !matches!(byte, b'\n' | b'\r')));
        } else {
            self.json.extend_from_slice(json);
        }
        Ok(())
    }

    /// Begins a field. The name comes from the schema, so it needs no escaping.
    fn write_key(&mut self, name: &str) {
        self.write_comma_unless_first();
        self.json.push(b'"');
        self.json.extend_from_slice(name.as_bytes());
        self.json.extend_from_slice(b"\":");
    }

    /// Begins an item of a list or an entry of a map, and charges the budget for it.
    fn begin_item(&mut self, item_type: &Type) -> Result<(), DecodeError> {
        self.write_comma_unless_first();
        if matches!(item_type, Type::Struct(_) | Type::Raw("JSONSchemaProps")) {
            self.budget.charge_object()?;
        }
        self.budget.charge_value()
    }

    fn write_comma_unless_first(&mut self) {
        if !matches!(self.json.last(), Some(b'{' | b'[')) {
            self.json.push(b',');
        }
    }

    fn write_null(&mut self) -> Result<(), DecodeError> {
        self.write_serialized(&())
    }

    fn write_serialized(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), DecodeError> {
        serde_json::to_writer(&mut self.json, value).map_err(DecodeError::from_display)
    }
}

/// Whether Go would decode the field as a nil pointer, slice or map, which is `null` in JSON.
fn is_nil(field: &Field, value: Wire) -> bool {
    matches!(value, Wire::Absent)
        && (field.pointer || matches!(field.value, Type::List(_) | Type::Map(_) | Type::Bytes))
}

/// Whether the field is no pointer and holds a zero value that its `omitempty` or `omitzero` leaves out.
fn is_zero(field: &Field, value: Wire) -> bool {
    if field.pointer || !matches!(value, Wire::Absent | Wire::Varint(0) | Wire::Bytes([])) {
        return false;
    }
    match field.value {
        Type::String | Type::Bool | Type::Int32 | Type::Int64 | Type::Bytes | Type::Strings => true,
        Type::Time | Type::MicroTime => field.omit == Omit::Zero,
        _ => false,
    }
}

fn read_time(message: &[u8]) -> Result<Time, DecodeError> {
    let nanoseconds = Reader::last(message, timestamp::NANOSECONDS)?.integer()?;
    let seconds = Reader::last(message, timestamp::SECONDS)?.integer()?;
    let time = u32::try_from(nanoseconds).ok().and_then(|nanoseconds| Time::from_unix(seconds, nanoseconds));
    time.ok_or_else(|| malformed("a time is out of range"))
}
