//! Reads JSON and YAML into values as Kubernetes does, noting duplicate keys, and writes both.

mod json;
mod scalars;
pub(crate) mod strict;
mod yaml;

use serde_json::Value;

pub use json::to_json;

use crate::budget::Budget;
use crate::fields::{MAX_DEPTH, StrictErrors, depth};
use crate::{DecodeError, normalize_numbers};

/// A parsed document. Of duplicate keys, the last has won.
#[derive(Default)]
pub struct Document {
    pub value: Value,
    pub strict_errors: StrictErrors,
}

/// Reads JSON of any size, such as a stored object.
pub fn from_json(bytes: &[u8]) -> Result<Document, DecodeError> {
    json::read(bytes, Budget::unlimited)
}

/// Reads JSON that a client sent, within the limits on a request.
pub fn from_json_body(bytes: &[u8]) -> Result<Document, DecodeError> {
    json::read(bytes, Budget::for_request)
}

/// Reads YAML 1.1, where a bare `yes` is true and `0644` is octal, within the limits on a request.
pub fn from_yaml(bytes: &[u8]) -> Result<Document, DecodeError> {
    // Clients send JSON to a server-side apply, and that is far quicker to read as JSON.
    if bytes.starts_with(b"{")
        && let Ok(mut document) = from_json_body(bytes)
        && document.strict_errors.messages.is_empty()
        && depth(&document.value) <= MAX_DEPTH
    {
        normalize_numbers(&mut document.value);
        return Ok(document);
    }
    yaml::read(bytes)
}

pub fn to_yaml(value: &Value) -> Result<String, DecodeError> {
    serde_saphyr::to_string(value).map_err(DecodeError::from_display)
}

#[cfg(test)]
mod tests;
