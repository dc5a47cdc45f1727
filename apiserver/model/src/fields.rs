//! Reading and setting an object's fields, and naming them in messages.

use bytes::Bytes;
use serde_json::Value;

use crate::FieldPath;
use crate::schema::Struct;
use crate::text::strict::notes_in_order;

/// The most problems reported for one document.
const MAX_NOTES: usize = 100;
/// How deep free-form JSON may nest. With the fields around it, it stays below serde_json's limit of 128.
pub(crate) const MAX_DEPTH: usize = 100;

/// Go's view of a value: what is absent is empty.
pub trait ValueExt {
    fn text(&self) -> &str;
    fn number(&self) -> i64;
    fn items(&self) -> &[Value];
    fn items_mut(&mut self) -> &mut [Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// Sets a field of an object, or removes it if `value` is null.
    fn set(&mut self, key: &str, value: impl Into<Value>);
    /// Sets a field of an object if it is absent.
    fn set_default(&mut self, key: &str, value: impl Into<Value>);
    /// Removes a field of an object and returns it.
    fn take_field(&mut self, key: &str) -> Value;
}

impl ValueExt for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn number(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn items_mut(&mut self) -> &mut [Value] {
        self.as_array_mut().map_or(&mut [], Vec::as_mut_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        match value.into() {
            Value::Null => drop(self.take_field(key)),
            value => self[key] = value,
        }
    }

    fn set_default(&mut self, key: &str, value: impl Into<Value>) {
        if self[key].is_null() {
            self.set(key, value);
        }
    }

    fn take_field(&mut self, key: &str) -> Value {
        self.as_object_mut().and_then(|fields| fields.remove(key)).unwrap_or_default()
    }
}

/// The unknown and duplicate fields of a document: warnings, or errors under strict validation.
#[derive(Clone, Debug, Default)]
pub struct StrictErrors {
    /// One message for each field.
    pub messages: Vec<String>,
    /// The JSON that the document was read from, if the messages are to be in its order.
    source: Option<Bytes>,
}

impl StrictErrors {
    /// Has [`coerce`](crate::conform) leave the notes in the order of the fields in `json`.
    pub fn keep_order_of(&mut self, json: Bytes) {
        self.source = Some(json);
    }

    /// All notes as one message, in which YAML's duplicate keys form a list of their own.
    pub fn joined(&self) -> String {
        let (keys, fields) = self
            .messages
            .split_at(self.messages.iter().take_while(|note| note.starts_with("line ")).count());
        let mut parts = Vec::new();
        if !keys.is_empty() {
            parts.push(format!("yaml: unmarshal errors:\n  {}", keys.join("\n  ")));
        }
        parts.extend_from_slice(fields);
        parts.join(", ")
    }

    pub(crate) fn add(&mut self, problem: &str, path: &FieldPath) {
        if self.messages.len() < MAX_NOTES {
            self.messages.push(format!("{problem} field {:?}", path.with_name_limit(256).to_string()));
        }
    }

    pub(crate) fn add_yaml_duplicate(&mut self, line: usize, key: &str, is_quoted: bool) {
        if self.messages.len() < MAX_NOTES {
            let key = format!("{key:.256}");
            let shown = if is_quoted { format!("{key:?}") } else { key };
            self.messages.push(format!("line {line}: key {shown} already set in map"));
        }
    }

    pub(crate) fn put_in_order(&mut self, schema: &Struct) {
        if !self.messages.is_empty()
            && let Some(ordered) = self.source.as_ref().and_then(|json| notes_in_order(json, schema))
        {
            *self = ordered;
        }
    }
}

/// How many levels of objects and arrays a value has.
pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
