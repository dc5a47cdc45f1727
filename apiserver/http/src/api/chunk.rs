//! One piece of a list or a watch, laid out so that TLS can take it cheaply.

use bytes::{Buf, Bytes};

/// With the object that fills it, a chunk usually stays within the 64 KiB that TLS sends in one system call.
const FULL_BYTES: usize = 54 << 10;
const OBJECT_BYTES: usize = 8 << 10;
/// Left empty at the start. Large blocks begin on a page, and TLS copies a chunk to just past the start of another.
/// AMD's processors copy several times slower between addresses whose places in their pages are that close.
const LEAD_BYTES: usize = 512;

pub struct Chunk(pub Vec<u8>);

impl Chunk {
    /// With room for about this many bytes, or for as many as fill it.
    pub fn new(bytes: usize) -> Self {
        let mut out = Vec::with_capacity(LEAD_BYTES + bytes.min(FULL_BYTES + OBJECT_BYTES));
        out.resize(LEAD_BYTES, 0);
        Self(out)
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == LEAD_BYTES
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= LEAD_BYTES + FULL_BYTES
    }

    pub fn finish(self) -> Bytes {
        let mut bytes = Bytes::from(self.0);
        bytes.advance(LEAD_BYTES);
        bytes
    }
}
