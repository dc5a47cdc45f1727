//! Kubernetes' protobuf encoding, driven by schemas instead of generated code.
//!
//! Encoding gives the bytes that Go gives, and decoding gives JSON with Go's fields in Go's order. So two objects are
//! the same exactly if their encodings are.
//!
//! On the network and in the store, an object's message is wrapped in an [`Envelope`] that names its kind.

mod decode;
mod encode;
mod numbers;
#[cfg(test)]
mod tests;
pub mod wire;

use crate::DecodeError;
use numbers::{type_meta, unknown};
use wire::{Reader, put_bytes, put_header, put_nested};

pub use decode::{Outlined, body_to_json, outline, to_json};
pub use encode::encode;

/// The bytes with which every envelope begins.
pub const MAGIC: &[u8] = b"k8s\0";
/// The bytes with which every envelope ends: an empty content encoding and an empty content type.
pub const ENVELOPE_TAIL: &[u8] = b"\x1a\0\x22\0";

/// An object's message with the name of its kind. Encoded, it is [`MAGIC`] followed by a `runtime.Unknown`.
#[derive(Default)]
pub struct Envelope<'a> {
    /// The object's `apiVersion`, which the message itself does not carry.
    pub api_version: &'a str,
    /// The object's `kind`, which the message itself does not carry.
    pub kind: &'a str,
    /// The encoded object.
    pub message: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Reads an envelope, without looking into its message.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let Some(bytes) = bytes.strip_prefix(MAGIC) else {
            return Err(DecodeError("protobuf must begin with k8s\\0".to_owned()));
        };
        let type_meta = Reader::last(bytes, unknown::TYPE_META)?.bytes()?;
        let text =
            |number| str::from_utf8(Reader::last(type_meta, number)?.bytes()?).map_err(DecodeError::from_display);
        Ok(Self {
            api_version: text(type_meta::API_VERSION)?,
            kind: text(type_meta::KIND)?,
            message: Reader::last(bytes, unknown::RAW)?.bytes()?,
        })
    }

    /// The bytes to send or to store.
    pub fn encode(&self) -> Vec<u8> {
        let head = envelope_head(self.api_version, self.kind, self.message.len());
        [&head, self.message, ENVELOPE_TAIL].concat()
    }
}

/// The part of an envelope that comes before a message of `length` bytes. It lets a caller stream the message, and then
/// send [`ENVELOPE_TAIL`].
pub fn envelope_head(api_version: &str, kind: &str, length: usize) -> Vec<u8> {
    let mut head = Vec::with_capacity(api_version.len() + kind.len() + 24);
    head.extend_from_slice(MAGIC);
    put_nested(&mut head, unknown::TYPE_META, |out| {
        put_bytes(out, type_meta::API_VERSION, api_version.as_bytes());
        put_bytes(out, type_meta::KIND, kind.as_bytes());
    });
    put_header(&mut head, unknown::RAW, length);
    head
}
