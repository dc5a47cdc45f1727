//! Batches and records as they lie in a log segment.
//!
//! A batch is what one sync covers: a header, then one record for each entry. Its entries are consecutive and share a
//! term, so a record needs only a checksum, a length and a kind.

use bytes::{Buf, BufMut};
use keelson_raft::{HardState, Index, LogId, Term};

use super::{Entry, tear};
use crate::files::checksum;
use crate::stored::StoredHardState;

const MAGIC: [u8; 4] = *b"\xb7\xa7\xc4\x01";
pub(super) const BATCH_HEADER_BYTES: usize = 56;
pub(super) const RECORD_HEADER_BYTES: usize = 8;
/// Batches start at multiples of this, which makes a search for one quick.
pub(super) const ALIGNMENT: usize = 8;
const KIND_SHIFT: u32 = 30;

/// Binds checksums to one segment of one data directory. Clients do not know the directory's salt, so no value can
/// be made to look like a batch.
#[derive(Clone, Copy)]
pub(super) struct Seal(u32);

impl Seal {
    pub fn new(salt: u32, segment: u32) -> Self {
        Self(checksum(salt, &segment.to_le_bytes()))
    }

    /// The first four bytes of `part` are the checksum of the rest.
    pub fn stamp(self, offset: usize, part: &mut [u8]) {
        let crc = checksum(self.0.wrapping_add(offset as u32), &part[4..]);
        part[..4].copy_from_slice(&crc.to_le_bytes());
    }

    pub fn holds(self, offset: usize, mut part: &[u8]) -> bool {
        part.try_get_u32_le().is_ok_and(|crc| crc == checksum(self.0.wrapping_add(offset as u32), part))
    }
}

pub(super) struct BatchHeader {
    /// Of the whole batch, with its padding and any blank map.
    pub len: usize,
    pub count: u32,
    pub first: LogId,
    pub hard: HardState,
}

impl BatchHeader {
    pub fn decode(segment: &[u8], offset: usize, seal: Seal) -> Option<Self> {
        let header = segment.get(offset..offset + BATCH_HEADER_BYTES)?;
        if header[4..8] != MAGIC || !seal.holds(offset, header) {
            return None;
        }
        let mut fields = &header[8..];
        let header = Self {
            len: fields.get_u32_le() as usize,
            count: fields.get_u32_le(),
            first: LogId { index: Index(fields.get_u64_le()), term: Term(fields.get_u64_le()) },
            hard: StoredHardState { term: fields.get_u64_le(), vote: fields.get_u64_le(), commit: fields.get_u64_le() }
                .into(),
        };
        (header.len >= BATCH_HEADER_BYTES && header.first.index.0 < i64::MAX as u64).then_some(header)
    }
}

/// The most room that a batch of these entries takes, wherever it lies.
pub(super) fn max_batch_len(entries: &[Entry]) -> usize {
    let records: usize = entries.iter().map(|entry| RECORD_HEADER_BYTES + entry.data.len()).sum();
    let len = (BATCH_HEADER_BYTES + records).next_multiple_of(ALIGNMENT);
    len + tear::max_blank_map_len(len)
}

/// Fills `out` with a batch that is to lie at `offset`.
pub(super) fn encode_batch(out: &mut Vec<u8>, offset: usize, seal: Seal, hard: HardState, entries: &[Entry]) {
    let first = entries.first().map_or_else(LogId::default, |entry| entry.id);
    out.clear();
    out.reserve(max_batch_len(entries));
    // The checksum and the length are filled in last.
    out.put_u32_le(0);
    out.put_slice(&MAGIC);
    out.put_u32_le(0);
    out.put_u32_le(entries.len() as u32);
    let hard = StoredHardState::from(hard);
    for field in [first.index.0, first.term.0, hard.term, hard.vote, hard.commit] {
        out.put_u64_le(field);
    }
    for entry in entries {
        let start = out.len();
        out.put_u32_le(0);
        out.put_u32_le(entry.data.len() as u32 | u32::from(entry.kind) << KIND_SHIFT);
        out.put_slice(&entry.data);
        seal.stamp(offset + start, &mut out[start..]);
    }
    out.resize(out.len().next_multiple_of(ALIGNMENT), 0);
    tear::append_blank_map(out, offset, seal);
    let len = out.len() as u32;
    out[8..12].copy_from_slice(&len.to_le_bytes());
    seal.stamp(offset, &mut out[..BATCH_HEADER_BYTES]);
}

/// The kind and the whole length that a record's header claims.
pub(super) fn record_shape(record: &[u8]) -> Option<(u8, usize)> {
    let word = record.get(4..RECORD_HEADER_BYTES)?.get_u32_le();
    Some(((word >> KIND_SHIFT) as u8, RECORD_HEADER_BYTES + (word & ((1 << KIND_SHIFT) - 1)) as usize))
}
