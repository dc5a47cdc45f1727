//! The size of a response, worked out from the index before any value is read.

use std::ops::AddAssign;

/// What a key costs beside its own bytes and its value's: a `KeyValue` with its two allocations, and the most that
/// protobuf adds in encoding it.
const MEMORY_BYTES_PER_KEY: u64 = 256;

/// How much a response will hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResponseSize {
    /// How many keys it returns.
    pub keys: u64,
    /// The total length of those keys.
    pub key_bytes: u64,
    /// The total length of their values.
    pub value_bytes: u64,
    /// The encoded length of the parts that are built already.
    pub other_bytes: u64,
}

impl ResponseSize {
    /// Counts one more key, with a value of this length.
    pub fn add_key(&mut self, key: &[u8], value_len: usize) {
        self.keys += 1;
        self.key_bytes += key.len() as u64;
        self.value_bytes += value_len as u64;
    }

    /// A lower bound on the length of the response, in any encoding.
    pub fn content(&self) -> u64 {
        self.key_bytes + self.value_bytes + self.other_bytes
    }

    /// The memory that the response and its protobuf encoding take together. Keys count twice, because building the
    /// response copies them. Values are copied only by encoding.
    pub fn memory(&self) -> u64 {
        self.content() + self.key_bytes + self.keys * MEMORY_BYTES_PER_KEY
    }
}

impl AddAssign for ResponseSize {
    fn add_assign(&mut self, other: Self) {
        self.keys += other.keys;
        self.key_bytes += other.key_bytes;
        self.value_bytes += other.value_bytes;
        self.other_bytes += other.other_bytes;
    }
}
