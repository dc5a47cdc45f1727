//! Limits on how large one request's body may become once it is decoded.
//!
//! Two bytes of protobuf can stand for an object that takes a kilobyte once it is decoded and has its defaults, so a
//! limit on bytes alone bounds neither time nor memory. Stored objects are never held to these limits.

use serde_json::Value;

use crate::DecodeError;

/// The most list items and field values in one body.
const MAX_VALUES: usize = 500_000;
/// The most objects in one body. An empty object counts only as an item of a list, where it gains defaults. Other empty
/// objects do not count, because managed fields are full of them.
const MAX_OBJECTS: usize = 100_000;
/// The most text that YAML's aliases and a JSON patch's copies may duplicate.
const MAX_COPIED_TEXT_BYTES: usize = 8 << 20;

/// How much more of each limit a decoder may still use.
pub(crate) struct Budget {
    values: usize,
    objects: usize,
    copied_text_bytes: usize,
}

impl Budget {
    pub fn for_request() -> Self {
        Self { values: MAX_VALUES, objects: MAX_OBJECTS, copied_text_bytes: MAX_COPIED_TEXT_BYTES }
    }

    pub fn unlimited() -> Self {
        Self { values: usize::MAX, objects: usize::MAX, copied_text_bytes: usize::MAX }
    }

    #[inline]
    pub fn charge_value(&mut self) -> Result<(), DecodeError> {
        self.values = self.values.checked_sub(1).ok_or_else(|| limit_exceeded(MAX_VALUES, "values"))?;
        Ok(())
    }

    #[inline]
    pub fn charge_object(&mut self) -> Result<(), DecodeError> {
        self.objects = self.objects.checked_sub(1).ok_or_else(|| limit_exceeded(MAX_OBJECTS, "objects"))?;
        Ok(())
    }

    /// Charges for an item of a list, but not for what the item holds.
    #[inline]
    pub fn charge_item(&mut self, item: &Value) -> Result<(), DecodeError> {
        if item.is_object() {
            self.charge_object()?;
        }
        self.charge_value()
    }

    /// Charges for the value of a field, but not for what the value holds.
    #[inline]
    pub fn charge_field(&mut self, value: &Value) -> Result<(), DecodeError> {
        if value.as_object().is_some_and(|fields| !fields.is_empty()) {
            self.charge_object()?;
        }
        self.charge_value()
    }

    /// Charges for everything inside a value that is about to be copied.
    pub fn charge_contents(&mut self, value: &Value) -> Result<(), DecodeError> {
        match value {
            Value::String(text) => self.charge_copied_text(text)?,
            Value::Array(items) => {
                for item in items {
                    self.charge_item(item)?;
                    self.charge_contents(item)?;
                }
            }
            Value::Object(fields) => {
                for (key, value) in fields {
                    self.charge_copied_text(key)?;
                    self.charge_field(value)?;
                    self.charge_contents(value)?;
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
        Ok(())
    }

    fn charge_copied_text(&mut self, text: &str) -> Result<(), DecodeError> {
        let remaining = self.copied_text_bytes.checked_sub(text.len());
        self.copied_text_bytes =
            remaining.ok_or_else(|| limit_exceeded(MAX_COPIED_TEXT_BYTES, "bytes of copied text"))?;
        Ok(())
    }
}

#[cold]
fn limit_exceeded(limit: usize, unit: &str) -> DecodeError {
    DecodeError(format!("the document holds more than {limit} {unit}"))
}
