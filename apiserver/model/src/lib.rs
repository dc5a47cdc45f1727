//! Kubernetes objects, driven by their schemas. Nothing here does I/O or knows a particular kind.
//!
//! An object being worked on is a [`serde_json::Value`]. It comes from a client through [`text`] and [`coerce`],
//! is stored through [`protobuf::encode`], and comes back as canonical JSON through [`protobuf::to_json`].

pub mod apply;
pub mod authorization;
mod budget;
mod coerce;
pub mod configuration;
mod decoding;
mod equal;
mod field_errors;
mod field_path;
mod fields;
pub mod go_format;
pub mod names;
pub mod patch;
pub mod protobuf;
mod quantity;
pub mod recorder;
pub mod schema;
pub mod selector;
pub mod status;
pub mod table;
pub mod text;
pub mod time;
pub mod user;

pub use coerce::{KEPT_EMPTY_AT_ROOT, coerce, normalize_numbers};
pub use decoding::{decode_bytes, json_type};
pub use equal::equal;
pub use field_path::FieldPath;
pub use fields::{StrictErrors, ValueExt};
pub use quantity::Quantity;

/// Why some input cannot be read, in words for whoever sent it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(pub String);

impl DecodeError {
    fn from_display(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}
