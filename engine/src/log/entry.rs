//! Entries, and what the log reports about them.

use bytes::Bytes;
use keelson_raft::{HardState, LogId};

use crate::segment::{Address, SegmentId};

/// One entry of the Raft log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The entry's index and term.
    pub id: LogId,
    /// A number from 0 to 3, whose meaning is the caller's. The log lists in memory every entry whose kind is not 0,
    /// for [`Log::last_of_kind`](super::Log::last_of_kind), so those should be rare.
    pub kind: u8,
    /// Opaque here, and at most [`MAX_ENTRY_BYTES`](crate::MAX_ENTRY_BYTES) long.
    pub data: Bytes,
}

/// An entry that is on the disk, so that the values in it have addresses.
pub struct SyncedEntry {
    /// The entry itself.
    pub entry: Entry,
    /// Where the entry's data begins.
    pub(super) segment: SegmentId,
    pub(super) offset: u32,
}

impl SyncedEntry {
    /// The address of `value` within the log. This is how a value enters the store without being written again.
    ///
    /// # Panics
    ///
    /// Unless `value` is empty, or is a slice of the entry's own `data`. An equal copy will not do.
    pub fn address(&self, value: &[u8]) -> Address {
        let Some(first_byte) = value.first() else {
            return Address::EMPTY;
        };
        let Some(start) = self.entry.data.element_offset(first_byte) else {
            panic!("a value of {} bytes is not a slice of the entry {}", value.len(), self.entry.id);
        };
        Address {
            segment: self.segment,
            offset: self.offset + start as u32,
            len: value.len() as u32,
            crc: crc32fast::hash(value),
        }
    }
}

/// What one write made durable.
#[derive(Clone, Copy, Debug)]
pub struct SyncedBatch {
    /// The term, vote and commit index that are now on the disk.
    pub hard_state: HardState,
    /// The log is synced up to this entry. It may lie before the batch's end, if entries were replaced meanwhile.
    pub last: LogId,
    /// How many entries the batch held.
    pub entries: usize,
}
