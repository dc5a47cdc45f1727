//! Objects to protobuf.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::wire::{put_bytes, put_double, put_integer, put_nested};
use crate::ValueExt;
use crate::schema::{NestedSchema, Struct, Type};
use crate::time::Time;

/// The message for an object that conforms to `schema`, without an envelope.
pub fn encode(object: &Value, schema: &Struct) -> Vec<u8> {
    let mut out = Vec::with_capacity(2048);
    put_fields(&mut out, object, schema);
    out
}

fn put_fields(out: &mut Vec<u8>, object: &Value, schema: &Struct) {
    // Most fields are absent, and the lengths of the names that are there rule many of them out without a search.
    let bit = |length: usize| 1_u64 << (length % 64);
    let lengths = object.entries().fold(0, |lengths, (name, _)| lengths | bit(name.len()));
    for &(number, position) in &schema.numbers {
        let field = &schema.fields[position];
        let value = match field.name.len() {
            0 => object,
            length if lengths & bit(length) == 0 => &Value::Null,
            _ => &object[&field.name],
        };
        // Go skips a nil pointer or a nil slice of bytes, and writes every other zero.
        if !(value.is_null() && (field.pointer || matches!(field.value, Type::Bytes))) {
            put_value(out, number, value, &field.value);
        }
    }
}

fn put_schema(out: &mut Vec<u8>, value: &Value, nested: NestedSchema) {
    let mut put = |number, value| put_nested(out, number, |out| put_fields(out, value, NestedSchema::schema()));
    match nested {
        NestedSchema::Schema => put_fields(out, value, NestedSchema::schema()),
        NestedSchema::OrArray | NestedSchema::OrStrings if value.is_object() => put(1, value),
        NestedSchema::OrArray => value.items().iter().for_each(|item| put(2, item)),
        NestedSchema::OrStrings => value.items().iter().for_each(|item| put_bytes(out, 2, item.text().as_bytes())),
        NestedSchema::OrBool => {
            put_integer(out, 1, (*value != false).into());
            if value.is_object() {
                put_nested(out, 2, |out| put_fields(out, value, NestedSchema::schema()));
            }
        }
    }
}

fn put_value(out: &mut Vec<u8>, number: u32, value: &Value, kind: &Type) {
    match kind {
        Type::String => put_bytes(out, number, value.text().as_bytes()),
        Type::Bool => put_integer(out, number, (*value == true).into()),
        Type::Int32 | Type::Int64 => put_integer(out, number, value.as_i64().unwrap_or(0)),
        Type::Bytes => put_bytes(out, number, &BASE64_STANDARD.decode(value.text()).unwrap_or_default()),
        Type::Time | Type::MicroTime => put_nested(out, number, |out| {
            if let Some(time) = Time::parse(value.text()) {
                put_integer(out, 1, time.seconds());
                put_integer(out, 2, i64::from(time.microseconds()) * 1000);
            }
        }),
        Type::Quantity => put_nested(out, number, |out| put_bytes(out, 1, value.as_str().unwrap_or("0").as_bytes())),
        Type::IntOrString => put_nested(out, number, |out| {
            put_integer(out, 1, value.is_string().into());
            put_integer(out, 2, value.as_i64().unwrap_or(0));
            put_bytes(out, 3, value.text().as_bytes());
        }),
        Type::Double => put_double(out, number, value.as_f64().unwrap_or_default()),
        Type::Raw(name) => put_nested(out, number, |out| match NestedSchema::named(name) {
            Some(nested) => put_schema(out, value, nested),
            None if value.is_null() => {}
            None => put_nested(out, 1, |out| serde_json::to_writer(out, value).expect("a vector takes any value")),
        }),
        Type::Strings => put_nested(out, number, |out| {
            value.items().iter().for_each(|item| put_bytes(out, 1, item.text().as_bytes()));
        }),
        Type::List(item) => value.items().iter().for_each(|value| put_value(out, number, value, item)),
        Type::Map(item) => {
            for (key, value) in value.entries() {
                put_nested(out, number, |out| {
                    put_bytes(out, 1, key.as_bytes());
                    put_value(out, 2, value, item);
                });
            }
        }
        Type::Struct(schema) => put_nested(out, number, |out| put_fields(out, value, schema)),
    }
}
