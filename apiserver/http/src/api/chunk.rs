//! One piece of a list or a watch, laid buffer so that TLS can take it cheaply.

use bytes::{Buf, Bytes};

/// The size at which a chunk is full. With the object that takes it past this, it usually stays within the 64 KiB
/// that TLS sends in one system call.
const FULL_BYTES: usize = 54 << 10;
/// Room for the object that takes a chunk past [`FULL_BYTES`].
const OBJECT_BYTES: usize = 8 << 10;
/// Unused bytes at the start of a chunk. A large allocation begins on a page boundary, and TLS copies a chunk to just
/// past the start of another one. AMD's processors copy several times slower when the source and the destination
/// have nearly the same offset in their pages, so this moves the source.
const PADDING_BYTES: usize = 512;

/// A buffer that is filled with objects, and then sent as one frame of a response.
pub struct Chunk {
    /// Begins with [`PADDING_BYTES`] that are not sent. Append to it, and change nothing else.
    pub buffer: Vec<u8>,
}

impl Chunk {
    /// An empty chunk with room for about `bytes`, or for a full chunk if that is less.
    pub fn new(bytes: usize) -> Self {
        let mut buffer = Vec::with_capacity(PADDING_BYTES + bytes.min(FULL_BYTES + OBJECT_BYTES));
        buffer.resize(PADDING_BYTES, 0);
        Self { buffer }
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.len() == PADDING_BYTES
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= PADDING_BYTES + FULL_BYTES
    }

    pub fn finish(self) -> Bytes {
        let mut bytes = Bytes::from(self.buffer);
        bytes.advance(PADDING_BYTES);
        bytes
    }
}
