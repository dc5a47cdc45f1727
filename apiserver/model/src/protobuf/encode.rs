//! Encodes objects as protobuf, byte for byte as upstream's generated code does.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::numbers::{WRAPPED, int_or_string, map_entry, schema_or_bool, schema_or_list, timestamp};
use super::wire::{put_bytes, put_double, put_integer, put_nested};
use crate::ValueExt;
use crate::schema::{FieldNumber, NestedSchema, Struct, Type};
use crate::time::Time;

/// The message for an object, without an envelope. The object must have been coerced to `schema`: a value of any other
/// type is encoded as a zero.
pub fn encode(object: &Value, schema: &Struct) -> Vec<u8> {
    let mut out = Vec::with_capacity(2048);
    put_fields(&mut out, object, schema);
    out
}

fn put_fields(out: &mut Vec<u8>, object: &Value, schema: &Struct) {
    // Most of a schema's fields are absent from the object. A bit set of the lengths of the names that are present
    // rules out many of them without a search in the object.
    let length_bit = |name: &str| 1_u64 << (name.len() % 64);
    let present_lengths = object.entries().fold(0, |lengths, (name, _)| lengths | length_bit(name));

    for &FieldNumber { number, position } in &schema.by_number {
        let field = &schema.fields[position];
        let value = if field.name.is_empty() {
            // An inlined struct finds its fields in the same object.
            object
        } else if present_lengths & length_bit(&field.name) == 0 {
            &Value::Null
        } else {
            &object[&field.name]
        };
        // Go skips a nil pointer or a nil slice of bytes, and writes every other zero.
        let is_nil = value.is_null() && (field.pointer || matches!(field.value, Type::Bytes));
        if !is_nil {
            put_value(out, number, value, &field.value);
        }
    }
}

fn put_value(out: &mut Vec<u8>, number: u32, value: &Value, value_type: &Type) {
    match value_type {
        Type::String => put_bytes(out, number, value.text().as_bytes()),
        Type::Bool => put_integer(out, number, i64::from(*value == true)),
        Type::Int32 | Type::Int64 => put_integer(out, number, value.number()),
        Type::Double => put_double(out, number, value.as_f64().unwrap_or_default()),
        Type::Bytes => put_bytes(out, number, &BASE64_STANDARD.decode(value.text()).unwrap_or_default()),
        Type::Time | Type::MicroTime => put_nested(out, number, |out| {
            if let Some(time) = Time::parse(value.text()) {
                put_integer(out, timestamp::SECONDS, time.seconds());
                put_integer(out, timestamp::NANOSECONDS, i64::from(time.microseconds()) * 1000);
            }
        }),
        Type::Quantity => put_nested(out, number, |out| {
            put_bytes(out, WRAPPED, value.as_str().unwrap_or("0").as_bytes());
        }),
        Type::IntOrString => put_nested(out, number, |out| {
            put_integer(out, int_or_string::IS_STRING, i64::from(value.is_string()));
            put_integer(out, int_or_string::INTEGER, value.number());
            put_bytes(out, int_or_string::STRING, value.text().as_bytes());
        }),
        Type::Raw(go_name) => put_nested(out, number, |out| match NestedSchema::named(go_name) {
            Some(nested) => put_nested_schema(out, value, nested),
            None => put_free_form(out, value),
        }),
        Type::Strings => put_nested(out, number, |out| put_strings(out, WRAPPED, value.items())),
        Type::List(item_type) => {
            for item in value.items() {
                put_value(out, number, item, item_type);
            }
        }
        Type::Map(item_type) => {
            for (key, item) in value.entries() {
                put_nested(out, number, |out| {
                    put_bytes(out, map_entry::KEY, key.as_bytes());
                    put_value(out, map_entry::VALUE, item, item_type);
                });
            }
        }
        Type::Struct(schema) => put_struct(out, number, value, schema),
    }
}

fn put_struct(out: &mut Vec<u8>, number: u32, object: &Value, schema: &Struct) {
    put_nested(out, number, |out| put_fields(out, object, schema));
}

fn put_strings(out: &mut Vec<u8>, number: u32, items: &[Value]) {
    for item in items {
        put_bytes(out, number, item.text().as_bytes());
    }
}

fn put_free_form(out: &mut Vec<u8>, value: &Value) {
    if !value.is_null() {
        put_nested(out, WRAPPED, |out| serde_json::to_writer(out, value).expect("a vector takes any value"));
    }
}

fn put_nested_schema(out: &mut Vec<u8>, value: &Value, nested: NestedSchema) {
    let schema = NestedSchema::schema();
    match nested {
        NestedSchema::Schema => put_fields(out, value, schema),
        NestedSchema::OrArray | NestedSchema::OrStrings if value.is_object() => {
            put_struct(out, schema_or_list::SCHEMA, value, schema);
        }
        NestedSchema::OrArray => {
            for item in value.items() {
                put_struct(out, schema_or_list::ITEMS, item, schema);
            }
        }
        NestedSchema::OrStrings => put_strings(out, schema_or_list::ITEMS, value.items()),
        NestedSchema::OrBool => {
            put_integer(out, schema_or_bool::ALLOWS, i64::from(*value != false));
            if value.is_object() {
                put_struct(out, schema_or_bool::SCHEMA, value, schema);
            }
        }
    }
}
