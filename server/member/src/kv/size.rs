//! How large a response will be, as far as the index tells.

use std::ops::AddAssign;

/// A `KeyValue` in memory with its two allocations, and the most that protobuf adds to a key and its value.
const MEMORY_BYTES_PER_KEY: u64 = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResponseSize {
    pub keys: u64,
    pub key_bytes: u64,
    pub value_bytes: u64,
    /// The parts that are built already, as encoded.
    pub other_bytes: u64,
}

impl ResponseSize {
    pub fn add_key(&mut self, key: &[u8], value_len: usize) {
        self.keys += 1;
        self.key_bytes += key.len() as u64;
        self.value_bytes += value_len as u64;
    }

    /// No encoding of the response is shorter than this.
    pub fn content(&self) -> u64 {
        self.key_bytes + self.value_bytes + self.other_bytes
    }

    /// What the response and its protobuf encoding take together. Building it copies the keys, but not the values.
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
