//! Kubernetes objects, driven by their schemas.
//!
//! An object that is being worked on is a [`serde_json::Value`], read through [`ValueExt`]. It takes this route:
//!
//! 1. [`text`] parses a client's JSON or YAML, and [`protobuf::body_to_json`] converts a client's protobuf.
//! 2. [`coerce()`] checks the value against its [`schema`], prunes unknown fields and makes every spelling canonical.
//! 3. [`patch`] and [`apply`] change objects. Their results are coerced like a client's.
//! 4. Validation, which other crates do, collects [`status::FieldErrors`].
//! 5. [`protobuf::encode`] gives the bytes to store, and [`protobuf::to_json`] turns them back into canonical JSON.
//!
//! The schemas of the built-in kinds are in [`table`]. The rules of particular kinds are not in this crate, and only
//! [`configuration::read_file`] does I/O. Error messages have kube-apiserver's wording, because clients match on it.

pub mod apply;
pub mod authorization;
mod budget;
mod coerce;
pub mod configuration;
mod equal;
mod field_errors;
mod field_path;
pub mod go_format;
pub mod names;
pub mod patch;
pub mod protobuf;
mod quantity;
pub mod recorder;
pub mod schema;
pub mod selector;
pub mod status;
mod strict_errors;
pub mod table;
pub mod text;
pub mod time;
pub mod user;
mod value_ext;

pub use coerce::{KEPT_EMPTY_AT_ROOT, coerce, decode_bytes, json_type, normalize_numbers};
pub use equal::equal;
pub use field_path::FieldPath;
pub use quantity::Quantity;
pub use strict_errors::StrictErrors;
pub use value_ext::ValueExt;

/// Why a document, a patch or a selector cannot be decoded. It becomes a 400 Bad Request.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(
    /// The message for the client that sent the input.
    pub String,
);

impl DecodeError {
    fn from_display(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}
