//! Reads and sets the fields of an untyped object.

use serde_json::Value;

/// How deep free-form JSON may nest. With the fields around it, it stays below serde_json's limit of 128 levels.
pub(crate) const MAX_DEPTH: usize = 100;

/// Accessors that read a value as Go reads a struct: a field that is absent, or of another type, is its zero value.
pub trait ValueExt {
    /// The string, or `""` for any other value.
    fn text(&self) -> &str;

    /// The integer, or 0 for any other value.
    fn number(&self) -> i64;

    /// The items of a list, or none for any other value.
    fn items(&self) -> &[Value];

    /// Like [`items`](Self::items), for changing the items in place.
    fn items_mut(&mut self) -> &mut [Value];

    /// The entries of an object in the order of their keys, or none for any other value.
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;

    /// Sets a field of an object, or removes the field if `value` is null. Setting a field of a null makes an object.
    ///
    /// # Panics
    ///
    /// Panics if a field is set on a value that is neither an object nor null.
    fn set(&mut self, key: &str, value: impl Into<Value>);

    /// Like [`set`](Self::set), but leaves a field that already has a value as it is.
    fn set_default(&mut self, key: &str, value: impl Into<Value>);

    /// Removes a field of an object and returns its value, which is null if the field was absent.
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
        let value = value.into();
        if value.is_null() {
            self.take_field(key);
        } else {
            self[key] = value;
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

/// How many levels of objects and lists a value has. A scalar has none.
pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
