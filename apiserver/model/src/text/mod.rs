//! Reads JSON and YAML into values as kube-apiserver does, and writes both.
//!
//! The readers accept what Go's accept, word their errors as Go's do, and record duplicate keys. They know no schema:
//! types and unknown fields are left to [`coerce`](crate::coerce()).

mod json;
mod json_errors;
mod scalars;
pub(crate) mod strict;
#[cfg(test)]
mod tests;
mod yaml;
mod yaml_errors;

use serde_json::Value;

use crate::budget::Budget;
use crate::value_ext::{MAX_DEPTH, depth};
use crate::{DecodeError, StrictErrors, normalize_numbers};

pub use json::to_json;

/// A parsed document.
#[derive(Default)]
pub struct Document {
    /// The content. Where a key was given twice, it has the last value.
    pub value: Value,
    /// The duplicate keys. Coercing the value adds the unknown fields.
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
    // Clients send JSON to a server-side apply, and the JSON reader is far quicker. Any document that has a problem is
    // read again as YAML, so that the message is the YAML parser's.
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

/// Writes YAML in which every string that YAML 1.1 would read as another type is quoted.
pub fn to_yaml(value: &Value) -> Result<String, DecodeError> {
    serde_saphyr::to_string(value).map_err(DecodeError::from_display)
}
