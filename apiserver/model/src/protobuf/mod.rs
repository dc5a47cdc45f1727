//! Kubernetes' protobuf, driven by schemas.
//!
//! Encoding gives the bytes that Go gives, and decoding gives JSON with Go's fields in Go's order. So two objects are
//! the same exactly if their encodings are.

mod decode;
mod encode;
pub mod wire;

pub use decode::{Outlined, body_to_json, outline, to_json};
pub use encode::encode;

use crate::DecodeError;
use wire::{Reader, put_bytes, put_header, put_nested};

/// How every enveloped object begins.
pub const MAGIC: &[u8] = b"k8s\0";
/// Ends an envelope: an empty content encoding and content type.
pub const ENVELOPE_TAIL: &[u8] = b"\x1a\0\x22\0";

/// A message with the name of its kind, as it is sent and stored.
#[derive(Default)]
pub struct Envelope<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub message: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let bytes = bytes
            .strip_prefix(MAGIC)
            .ok_or_else(|| DecodeError("protobuf must begin with k8s\\0".to_owned()))?;
        let types = Reader::last(bytes, 1)?.bytes()?;
        let text = |number| str::from_utf8(Reader::last(types, number)?.bytes()?).map_err(DecodeError::from_display);
        Ok(Self { api_version: text(1)?, kind: text(2)?, message: Reader::last(bytes, 2)?.bytes()? })
    }

    pub fn encode(&self) -> Vec<u8> {
        [&envelope_head(self.api_version, self.kind, self.message.len()), self.message, ENVELOPE_TAIL].concat()
    }
}

/// What goes before a message of `length` bytes in its envelope.
pub fn envelope_head(api_version: &str, kind: &str, length: usize) -> Vec<u8> {
    let mut head = Vec::with_capacity(api_version.len() + kind.len() + 24);
    head.extend_from_slice(MAGIC);
    put_nested(&mut head, 1, |types| {
        put_bytes(types, 1, api_version.as_bytes());
        put_bytes(types, 2, kind.as_bytes());
    });
    put_header(&mut head, 2, length);
    head
}

#[cfg(test)]
mod tests;
