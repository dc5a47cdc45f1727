//! The parts of `docs/internals/format.md` that tests need in order to damage or forge a file.

use std::ops::Range;

pub const SECTOR_BYTES: usize = 512;
pub const FILE_HEADER_BYTES: usize = 24;
pub const BATCH_HEADER_BYTES: usize = 56;
pub const BATCH_ALIGNMENT: usize = 8;
pub const BLOCK_HEADER_BYTES: usize = 8;
/// A snapshot's magic and format version.
pub const SNAPSHOT_PREAMBLE_BYTES: usize = 12;

/// Where the payload of the block at `offset` lies.
pub fn block_payload(bytes: &[u8], offset: usize) -> Range<usize> {
    let len = u32::from_le_bytes(*bytes[offset..].first_chunk().unwrap());
    let start = offset + BLOCK_HEADER_BYTES;
    start..start + len as usize
}

/// Gives the block at `offset` the checksum of what it now holds.
pub fn repair_block_checksum(bytes: &mut [u8], offset: usize) {
    let payload = &bytes[block_payload(bytes, offset)];
    let checksum = crc32fast::hash(&[&(offset as u64).to_le_bytes(), payload].concat());
    bytes[offset + 4..offset + BLOCK_HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
}

/// Where `pattern` first occurs in `bytes`.
pub fn find(bytes: &[u8], pattern: &[u8]) -> usize {
    bytes.windows(pattern.len()).position(|window| window == pattern).unwrap()
}

/// The first byte of a protobuf field that holds a varint.
pub const fn varint_tag(field: u8) -> u8 {
    field << 3
}

/// The first byte of a protobuf field that holds a message. Its length follows.
pub const fn message_tag(field: u8) -> u8 {
    (field << 3) | 2
}
