//! Limits on what one request's body may come to.
//!
//! Two bytes of protobuf can stand for an object that takes a kilobyte once it is decoded and has its defaults, so a
//! limit on bytes alone bounds neither time nor memory. Stored objects are never held to these limits.

use serde_json::Value;

use crate::DecodeError;

const MAX_VALUES: usize = 500_000;
/// An empty object counts only as an item of a list, where it gains defaults. Managed fields are full of the others.
const MAX_OBJECTS: usize = 100_000;
/// Only aliases and copies can make this much text.
const MAX_TEXT_BYTES: usize = 8 << 20;

/// What is left.
pub(crate) struct Budget {
    values: usize,
    objects: usize,
    text_bytes: usize,
}

impl Budget {
    pub fn for_request() -> Self {
        Self { values: MAX_VALUES, objects: MAX_OBJECTS, text_bytes: MAX_TEXT_BYTES }
    }

    pub fn unlimited() -> Self {
        Self { values: usize::MAX, objects: usize::MAX, text_bytes: usize::MAX }
    }

    #[inline]
    pub fn charge_value(&mut self) -> Result<(), DecodeError> {
        self.values = self.values.checked_sub(1).ok_or_else(|| exceeded(MAX_VALUES, "values"))?;
        Ok(())
    }

    #[inline]
    pub fn charge_object(&mut self) -> Result<(), DecodeError> {
        self.objects = self.objects.checked_sub(1).ok_or_else(|| exceeded(MAX_OBJECTS, "objects"))?;
        Ok(())
    }

    /// Charges for an item of a list, but not for what it holds.
    #[inline]
    pub fn charge_item(&mut self, item: &Value) -> Result<(), DecodeError> {
        if item.is_object() {
            self.charge_object()?;
        }
        self.charge_value()
    }

    /// Charges for the value of a field, but not for what it holds.
    #[inline]
    pub fn charge_field(&mut self, value: &Value) -> Result<(), DecodeError> {
        if value.as_object().is_some_and(|fields| !fields.is_empty()) {
            self.charge_object()?;
        }
        self.charge_value()
    }

    /// Charges for all that a value holds, before it is copied.
    pub fn charge_contents(&mut self, value: &Value) -> Result<(), DecodeError> {
        match value {
            Value::String(text) => self.charge_text(text)?,
            Value::Array(items) => {
                for item in items {
                    self.charge_item(item)?;
                    self.charge_contents(item)?;
                }
            }
            Value::Object(fields) => {
                for (key, value) in fields {
                    self.charge_text(key)?;
                    self.charge_field(value)?;
                    self.charge_contents(value)?;
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
        Ok(())
    }

    fn charge_text(&mut self, text: &str) -> Result<(), DecodeError> {
        let left = self.text_bytes.checked_sub(text.len());
        self.text_bytes = left.ok_or_else(|| exceeded(MAX_TEXT_BYTES, "bytes of copied text"))?;
        Ok(())
    }
}

#[cold]
fn exceeded(limit: usize, unit: &str) -> DecodeError {
    DecodeError(format!("the document holds more than {limit} {unit}"))
}
