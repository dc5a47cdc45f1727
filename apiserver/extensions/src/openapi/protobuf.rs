//! A v2 document as the message `openapi.v2.Document`, which is the only form that client-go reads.
//!
//! Repeated message is a table of fields: the key in the JSON, the field's number in the message, and its [`Encoding`].

use keelson_model::ValueExt;
use keelson_model::protobuf::wire::put_bytes;
use prost::encoding as wire;
use serde_json::Value;

/// How a JSON value becomes a field.
#[derive(Clone, Copy)]
enum Encoding {
    Text,
    Bool,
    Integer,
    Double,
    /// Any JSON, carried as YAML text.
    Any,
    /// A nested message, which the function encodes.
    Message(fn(&Value) -> Vec<u8>),
    /// Each item of a list, as one occurrence of the field.
    Repeated(&'static Encoding),
    /// A nested message whose only field has this number and holds the value.
    Wrapped(u32, &'static Encoding),
    /// Each entry of an object, as a message of its name and its value.
    NamedEntries(&'static Encoding),
}

use Encoding::{Any, Bool, Double, Integer, Message, NamedEntries, Repeated, Text, Wrapped};

const SCHEMAS: Encoding = Wrapped(1, &NamedEntries(&Message(schema)));
const PARAMETERS: Encoding = Repeated(&Wrapped(1, &Message(parameter)));

/// Encodes a whole v2 document.
pub fn document(value: &Value) -> Vec<u8> {
    let info = Message(|value| message(value, &[("title", 1, Text), ("version", 2, Text)]));
    let paths = Wrapped(2, &NamedEntries(&Message(path)));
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
        ("produces", 6, Repeated(&Text)),
        ("consumes", 7, Repeated(&Text)),
        ("parameters", 8, PARAMETERS),
        ("responses", 9, Wrapped(1, &NamedEntries(&Wrapped(1, &Message(response))))),
    ];
    with_extensions(message(value, &fields), value, 13)
}

fn response(value: &Value) -> Vec<u8> {
    message(value, &[("description", 1, Text), ("schema", 2, Wrapped(1, &Message(schema)))])
}

fn parameter(value: &Value) -> Vec<u8> {
    fn body(value: &Value) -> Vec<u8> {
        message(value, &[("name", 2, Text), ("in", 3, Text), ("required", 4, Bool), ("schema", 5, Message(schema))])
    }
    fn in_query(value: &Value) -> Vec<u8> {
        message(value, &[("in", 2, Text), ("name", 4, Text), ("type", 6, Text)])
    }
    fn in_path(value: &Value) -> Vec<u8> {
        message(value, &[("required", 1, Bool), ("in", 2, Text), ("name", 4, Text), ("type", 5, Text)])
    }
    let mut out = Vec::new();
    match value["in"].text() {
        "body" => put_field(&mut out, 1, Message(body), value),
        "query" => put_field(&mut out, 2, Wrapped(3, &Message(in_query)), value),
        _ => put_field(&mut out, 2, Wrapped(4, &Message(in_path)), value),
    }
    out
}

fn schema(value: &Value) -> Vec<u8> {
    let additional_properties = if value["additionalProperties"].is_object() {
        Wrapped(1, &Message(schema))
    } else {
        Wrapped(2, &Bool)
    };
    let fields = [
        ("$ref", 1, Text),
        ("format", 2, Text),
        ("title", 3, Text),
        ("description", 4, Text),
        ("multipleOf", 6, Double),
        ("maximum", 7, Double),
        ("exclusiveMaximum", 8, Bool),
        ("minimum", 9, Double),
        ("exclusiveMinimum", 10, Bool),
        ("maxLength", 11, Integer),
        ("minLength", 12, Integer),
        ("pattern", 13, Text),
        ("maxItems", 14, Integer),
        ("minItems", 15, Integer),
        ("maxProperties", 17, Integer),
        ("minProperties", 18, Integer),
        ("required", 19, Repeated(&Text)),
        ("enum", 20, Repeated(&Any)),
        ("additionalProperties", 21, additional_properties),
        ("type", 22, Wrapped(1, &Text)),
        ("items", 23, Wrapped(1, &Message(schema))),
        ("properties", 25, SCHEMAS),
    ];
    with_extensions(message(value, &fields), value, 31)
}

/// Encodes those of `fields` that `value` has.
fn message(value: &Value, fields: &[(&str, u32, Encoding)]) -> Vec<u8> {
    let mut out = Vec::new();
    for &(name, number, encoding) in fields {
        if let Some(field) = value.get(name) {
            put_field(&mut out, number, encoding, field);
        }
    }
    out
}

/// Appends the keys of `value` that begin with `x-` to a message, as its field `number`.
fn with_extensions(mut out: Vec<u8>, value: &Value, number: u32) -> Vec<u8> {
    let extensions = value.entries().filter(|(name, _)| name.starts_with("x-"));
    put_field(
        &mut out,
        number,
        NamedEntries(&Any),
        &extensions.map(|(name, value)| (name, value.clone())).collect(),
    );
    out
}

fn put_field(out: &mut Vec<u8>, number: u32, encoding: Encoding, value: &Value) {
    let mut inner = Vec::new();
    match encoding {
        Text => put_bytes(out, number, value.text().as_bytes()),
        Bool => wire::bool::encode(number, &(*value == true), out),
        Integer => wire::int64::encode(number, &value.number(), out),
        Double => wire::double::encode(number, &value.as_f64().unwrap_or_default(), out),
        Any => put_field(out, number, Wrapped(2, &Text), &value.to_string().into()),
        Message(encode) => put_bytes(out, number, &encode(value)),
        Repeated(encoding) => {
            for item in value.items() {
                put_field(out, number, *encoding, item);
            }
        }
        Wrapped(field, encoding) => {
            put_field(&mut inner, field, *encoding, value);
            put_bytes(out, number, &inner);
        }
        NamedEntries(encoding) => {
            for (name, value) in value.entries() {
                inner.clear();
                put_bytes(&mut inner, 1, name.as_bytes());
                put_field(&mut inner, 2, *encoding, value);
                put_bytes(out, number, &inner);
            }
        }
    }
}
