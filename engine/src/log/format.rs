//! Batches and records as they lie in a log segment. `docs/internals/format.md` has the tables.
//!
//! A batch is what one sync covers: a header, one record for each entry, padding, and sometimes a blank map (see
//! [`super::tear`]). Its entries are consecutive and share a term, so a record needs only a checksum, a length and a
//! kind beside its data.

use std::ops::Range;

use bytes::{Buf, BufMut};
use keelson_raft::{HardState, Index, LogId, Term};

use super::{Entry, tear};
use crate::files::seeded_checksum;
use crate::stored::StoredHardState;

/// A batch's header, a record and a blank map each begin with a checksum of their other bytes.
pub(super) const CHECKSUM_BYTES: usize = 4;

pub(super) const BATCH_HEADER_BYTES: usize = 56;
/// Batches start at multiples of this, which makes a search for one quick.
pub(super) const BATCH_ALIGNMENT: usize = 8;
const BATCH_MAGIC: [u8; 4] = *b"\xb7\xa7\xc4\x01";
const BATCH_MAGIC_FIELD: Range<usize> = 4..8;
const BATCH_LENGTH_FIELD: Range<usize> = 8..12;

/// A checksum, and then one word with the entry's kind in its top two bits and the length of its data below them.
pub(super) const RECORD_HEADER_BYTES: usize = 8;
pub(super) const MAX_KIND: u8 = 3;
const KIND_SHIFT: u32 = 30;
const DATA_LENGTH_MASK: u32 = (1 << KIND_SHIFT) - 1;

/// Makes checksums that are valid at only one offset, in one segment, of one data directory.
///
/// Clients do not know the directory's salt, so no value can be made to look like a batch.
#[derive(Clone, Copy)]
pub(super) struct Checksummer {
    seed: u32,
}

impl Checksummer {
    pub fn new(salt: u32, segment: u32) -> Self {
        Self { seed: seeded_checksum(salt, &segment.to_le_bytes()) }
    }

    /// Fills in the first four bytes of `part`, which is to lie at `offset`, with the checksum of the rest.
    pub fn fill_in(self, offset: usize, part: &mut [u8]) {
        let (checksum, rest) = part.split_at_mut(CHECKSUM_BYTES);
        checksum.copy_from_slice(&self.checksum(offset, rest).to_le_bytes());
    }

    /// Whether `part`, which lies at `offset`, begins with the checksum of the rest.
    pub fn verify(self, offset: usize, part: &[u8]) -> bool {
        let Some((stored, rest)) = part.split_first_chunk() else {
            return false;
        };
        u32::from_le_bytes(*stored) == self.checksum(offset, rest)
    }

    fn checksum(self, offset: usize, bytes: &[u8]) -> u32 {
        seeded_checksum(self.seed.wrapping_add(offset as u32), bytes)
    }
}

/// The header of a batch that has been read back.
pub(super) struct BatchHeader {
    /// The length of the whole batch, with this header, its padding and any blank map.
    pub len: usize,
    pub entry_count: u32,
    /// The first entry's index, and the term of them all. It means nothing in a batch without entries.
    pub first: LogId,
    pub hard_state: HardState,
}

impl BatchHeader {
    /// The header at `offset` in `segment`, if a valid one lies there.
    pub fn decode(segment: &[u8], offset: usize, checksummer: Checksummer) -> Option<Self> {
        let bytes = segment.get(offset..offset + BATCH_HEADER_BYTES)?;
        if bytes[BATCH_MAGIC_FIELD] != BATCH_MAGIC || !checksummer.verify(offset, bytes) {
            return None;
        }

        let mut fields = &bytes[BATCH_LENGTH_FIELD.start..];
        let len = fields.get_u32_le() as usize;
        let entry_count = fields.get_u32_le();
        let first = LogId { index: Index(fields.get_u64_le()), term: Term(fields.get_u64_le()) };
        let stored =
            StoredHardState { term: fields.get_u64_le(), vote: fields.get_u64_le(), commit: fields.get_u64_le() };

        // A shorter length would keep recovery from advancing, and a higher index could overflow.
        if len < BATCH_HEADER_BYTES || first.index >= Index(i64::MAX as u64) {
            return None;
        }
        Some(Self { len, entry_count, first, hard_state: stored.into() })
    }
}

/// What a record's header claims. Nothing of it may be trusted before the record's checksum is verified.
pub(super) struct RecordHeader {
    pub kind: u8,
    /// The length of the whole record, with this header.
    pub record_len: usize,
}

impl RecordHeader {
    /// Gives `None` if `bytes` is too short.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let word = bytes.get(CHECKSUM_BYTES..RECORD_HEADER_BYTES)?.get_u32_le();
        let data_len = (word & DATA_LENGTH_MASK) as usize;
        Some(Self { kind: (word >> KIND_SHIFT) as u8, record_len: RECORD_HEADER_BYTES + data_len })
    }
}

pub(super) fn record_len(entry: &Entry) -> usize {
    RECORD_HEADER_BYTES + entry.data.len()
}

/// The most room that a batch of these entries can take, wherever it lies.
pub(super) fn max_batch_len(entries: &[Entry]) -> usize {
    let records_len: usize = entries.iter().map(record_len).sum();
    let padded_len = (BATCH_HEADER_BYTES + records_len).next_multiple_of(BATCH_ALIGNMENT);
    padded_len + tear::max_blank_map_len(padded_len)
}

/// Replaces the contents of `out` with a batch that is to lie at `offset`.
pub(super) fn encode_batch(
    out: &mut Vec<u8>,
    offset: usize,
    checksummer: Checksummer,
    hard_state: HardState,
    entries: &[Entry],
) {
    let first = entries.first().map_or_else(LogId::default, |entry| entry.id);
    debug_assert!(
        (0..)
            .zip(entries)
            .all(|(position, entry)| entry.id == LogId { index: first.index.plus(position), ..first }),
        "the entries of the batch that begins with {first} are not consecutive, or are not of one term"
    );
    out.clear();
    out.reserve(max_batch_len(entries));

    // The header's checksum and length are filled in last.
    let stored = StoredHardState::from(hard_state);
    out.put_u32_le(0);
    out.put_slice(&BATCH_MAGIC);
    out.put_u32_le(0);
    out.put_u32_le(entries.len() as u32);
    for field in [first.index.0, first.term.0, stored.term, stored.vote, stored.commit] {
        out.put_u64_le(field);
    }

    for entry in entries {
        let start = out.len();
        out.put_u32_le(0);
        out.put_u32_le((u32::from(entry.kind) << KIND_SHIFT) | entry.data.len() as u32);
        out.put_slice(&entry.data);
        checksummer.fill_in(offset + start, &mut out[start..]);
    }
    out.resize(out.len().next_multiple_of(BATCH_ALIGNMENT), 0);
    tear::append_blank_map(out, offset, checksummer);

    let len = out.len() as u32;
    out[BATCH_LENGTH_FIELD].copy_from_slice(&len.to_le_bytes());
    checksummer.fill_in(offset, &mut out[..BATCH_HEADER_BYTES]);
}
