//! A v2 document as the message `openapi.v2.Document`, which is the only form that client-go reads.

use keelson_model::ValueExt;
use keelson_model::protobuf::wire::put_bytes;
use prost::encoding;
use serde_json::Value;

/// How a JSON value becomes a field.
#[derive(Clone, Copy)]
enum As {
    Text,
    Flag,
    Integer,
    Double,
    /// Any JSON, carried as YAML text.
    Any,
    Message(fn(&Value) -> Vec<u8>),
    /// Each item of a list, as the same field.
    Each(&'static As),
    /// A message with one field, of this number.
    Within(u32, &'static As),
    /// Each entry of an object, as a message of its name and its value.
    Named(&'static As),
}

use As::{Any, Double, Each, Flag, Integer, Message, Named, Text, Within};

const SCHEMAS: As = Within(1, &Named(&Message(schema)));
const PARAMETERS: As = Each(&Within(1, &Message(parameter)));

pub fn document(value: &Value) -> Vec<u8> {
    let info = Message(|value| message(value, &[("title", 1, Text), ("version", 2, Text)]));
    let paths = Within(2, &Named(&Message(path)));
    message(value, &[("swagger", 1, Text), ("info", 2, info), ("paths", 8, paths), ("definitions", 9, SCHEMAS)])
}

fn path(value: &Value) -> Vec<u8> {
    let methods = [("get", 2), ("put", 3), ("post", 4), ("delete", 5), ("patch", 8)];
    let methods = methods.map(|(method, number)| (method, number, Message(operation)));
    [message(value, &methods), message(value, &[("parameters", 9, PARAMETERS)])].concat()
}

fn operation(value: &Value) -> Vec<u8> {
    let fields = [
        ("operationId", 5, Text),
        ("produces", 6, Each(&Text)),
        ("consumes", 7, Each(&Text)),
        ("parameters", 8, PARAMETERS),
        ("responses", 9, Within(1, &Named(&Within(1, &Message(response))))),
    ];
    extended(message(value, &fields), value, 13)
}

fn response(value: &Value) -> Vec<u8> {
    message(value, &[("description", 1, Text), ("schema", 2, Within(1, &Message(schema)))])
}

fn parameter(value: &Value) -> Vec<u8> {
    fn body(value: &Value) -> Vec<u8> {
        message(value, &[("name", 2, Text), ("in", 3, Text), ("required", 4, Flag), ("schema", 5, Message(schema))])
    }
    fn in_query(value: &Value) -> Vec<u8> {
        message(value, &[("in", 2, Text), ("name", 4, Text), ("type", 6, Text)])
    }
    fn in_path(value: &Value) -> Vec<u8> {
        message(value, &[("required", 1, Flag), ("in", 2, Text), ("name", 4, Text), ("type", 5, Text)])
    }
    let mut out = Vec::new();
    match value["in"].text() {
        "body" => put(&mut out, 1, Message(body), value),
        "query" => put(&mut out, 2, Within(3, &Message(in_query)), value),
        _ => put(&mut out, 2, Within(4, &Message(in_path)), value),
    }
    out
}

fn schema(value: &Value) -> Vec<u8> {
    let rest = if value["additionalProperties"].is_object() {
        Within(1, &Message(schema))
    } else {
        Within(2, &Flag)
    };
    let fields = [
        ("$ref", 1, Text),
        ("format", 2, Text),
        ("title", 3, Text),
        ("description", 4, Text),
        ("multipleOf", 6, Double),
        ("maximum", 7, Double),
        ("exclusiveMaximum", 8, Flag),
        ("minimum", 9, Double),
        ("exclusiveMinimum", 10, Flag),
        ("maxLength", 11, Integer),
        ("minLength", 12, Integer),
        ("pattern", 13, Text),
        ("maxItems", 14, Integer),
        ("minItems", 15, Integer),
        ("maxProperties", 17, Integer),
        ("minProperties", 18, Integer),
        ("required", 19, Each(&Text)),
        ("enum", 20, Each(&Any)),
        ("additionalProperties", 21, rest),
        ("type", 22, Within(1, &Text)),
        ("items", 23, Within(1, &Message(schema))),
        ("properties", 25, SCHEMAS),
    ];
    extended(message(value, &fields), value, 31)
}

fn message(value: &Value, fields: &[(&str, u32, As)]) -> Vec<u8> {
    let mut out = Vec::new();
    for &(name, number, how) in fields {
        value.get(name).into_iter().for_each(|value| put(&mut out, number, how, value));
    }
    out
}

/// Adds the keys that begin with `x-`.
fn extended(mut out: Vec<u8>, value: &Value, number: u32) -> Vec<u8> {
    let extensions = value.entries().filter(|entry| entry.0.starts_with("x-"));
    put(&mut out, number, Named(&Any), &extensions.map(|(name, value)| (name, value.clone())).collect());
    out
}

fn put(out: &mut Vec<u8>, number: u32, how: As, value: &Value) {
    let mut inner = Vec::new();
    match how {
        Text => put_bytes(out, number, value.text().as_bytes()),
        Flag => encoding::bool::encode(number, &(*value == true), out),
        Integer => encoding::int64::encode(number, &value.number(), out),
        Double => encoding::double::encode(number, &value.as_f64().unwrap_or_default(), out),
        Any => put(out, number, Within(2, &Text), &value.to_string().into()),
        Message(encode) => put_bytes(out, number, &encode(value)),
        Each(how) => value.items().iter().for_each(|item| put(out, number, *how, item)),
        Within(field, how) => {
            put(&mut inner, field, *how, value);
            put_bytes(out, number, &inner);
        }
        Named(how) => {
            for (name, value) in value.entries() {
                inner.clear();
                put_bytes(&mut inner, 1, name.as_bytes());
                put(&mut inner, 2, *how, value);
                put_bytes(out, number, &inner);
            }
        }
    }
}
