//! The log: numbered entries in checksummed batches, in segments that are only ever appended to.
//!
//! Invariants:
//! - Entries run from `base + 1` to `last` without gaps. A prefix of them is synced, and only those have addresses.
//! - An entry that replaces a suffix is written after it. Recovery lets the later record win.
//! - Reading the files from `replay_from` gives every synced entry.
//! - After a failed write or sync the writer is gone, so nothing more is ever reported as synced.

mod format;
mod recover;
mod tear;
mod writer;

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use format::{BATCH_HEADER_BYTES, RECORD_HEADER_BYTES, Seal};
pub(crate) use recover::{Recovered, recover};
use writer::Writer;
pub use writer::{Write, Written};

use crate::disk::Mapping;
use crate::segment::{Address, SegmentId, Segments};
use crate::{Error, MAX_ENTRY_BYTES};

/// A batch is whatever arrived during the last sync, up to this size.
const BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct EntryId {
    #[prost(uint64, tag = 1)]
    pub index: u64,
    #[prost(uint64, tag = 2)]
    pub term: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: EntryId,
    /// From 0 to 3, and the caller's to define. Entries of any kind but 0 should be rare.
    pub kind: u8,
    pub data: Bytes,
}

/// What every batch records beside its entries.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct HardState {
    #[prost(uint64, tag = 1)]
    pub term: u64,
    #[prost(uint64, tag = 2)]
    pub vote: u64,
    #[prost(uint64, tag = 3)]
    pub commit: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub(crate) struct Position {
    #[prost(uint32, tag = 1)]
    pub segment: u32,
    #[prost(uint32, tag = 2)]
    pub offset: u32,
}

/// What a write made durable.
#[derive(Clone, Copy, Debug)]
pub struct Synced {
    pub hard: HardState,
    pub last: EntryId,
    pub entries: usize,
}

/// A synced entry, whose bytes can therefore be referred to by address.
pub struct Logged {
    pub entry: Entry,
    segment: SegmentId,
    offset: u32,
}

impl Logged {
    /// The address of `value`, which must be a slice of the entry's data.
    pub fn address(&self, value: &[u8]) -> Address {
        let Some(first) = value.first() else { return Address::default() };
        let start = self.entry.data.element_offset(first).expect("the value is a slice of the entry");
        Address {
            segment: self.segment,
            offset: self.offset + start as u32,
            len: value.len() as u32,
            crc: crc32fast::hash(value),
        }
    }
}

/// Where a synced entry lies.
#[derive(Clone, Copy)]
struct Slot {
    batch: Position,
    record: u32,
    /// Kept here because a segment is mapped beyond its file's end, where a damaged length must not lead.
    len: u32,
}

pub struct Log {
    segments: Segments,
    salt: u32,
    base: EntryId,
    last: EntryId,
    /// The first entry of each term after `base`, or where that term would go on from.
    terms: VecDeque<EntryId>,
    /// The index and kind of each entry whose kind is not 0.
    unusual: VecDeque<(u64, u8)>,
    /// One for each synced entry.
    slots: VecDeque<Slot>,
    /// The newest entries: every unsynced one, and synced ones until they are applied.
    recent: VecDeque<Entry>,
    hard: HardState,
    replay_from: Position,
    end: Position,
    writer: Option<Box<Writer>>,
    /// The lowest index that was replaced since the write in flight began.
    replaced_from: Option<u64>,
}

/// How a write changed the segments.
pub(crate) struct Growth {
    pub begun: Option<(SegmentId, Arc<dyn Mapping>)>,
    pub newest: Option<(SegmentId, usize)>,
}

impl Log {
    /// The entry before the first one held.
    pub fn base(&self) -> EntryId {
        self.base
    }

    pub fn last(&self) -> EntryId {
        self.last
    }

    pub fn synced_index(&self) -> u64 {
        self.base.index + self.slots.len() as u64
    }

    /// The newest hard state on the disk.
    pub fn hard_state(&self) -> HardState {
        self.hard
    }

    pub fn term(&self, index: u64) -> Option<u64> {
        if !(self.base.index..=self.last.index).contains(&index) {
            return None;
        }
        let started = self.terms.partition_point(|first| first.index <= index);
        Some(started.checked_sub(1).map_or(self.base.term, |at| self.terms[at].term))
    }

    /// The newest entry of this kind, other than 0, at or before `through`.
    pub fn last_of_kind(&self, kind: u8, through: u64) -> Option<u64> {
        self.unusual.iter().rev().find(|each| each.0 <= through && each.1 == kind).map(|each| each.0)
    }

    /// Adds an entry in memory, in place of any from its index on.
    pub fn append(&mut self, entry: Entry) {
        assert!(entry.kind < 4 && entry.data.len() <= MAX_ENTRY_BYTES, "the entry does not fit a record");
        if entry.id.index <= self.last.index {
            self.replaced_from = Some(self.replaced_from.unwrap_or(u64::MAX).min(entry.id.index));
        }
        self.note(entry.id, entry.kind);
        self.recent.push_back(entry);
    }

    /// Makes `id` the last entry.
    fn note(&mut self, id: EntryId, kind: u8) {
        assert!(self.base.index < id.index && id.index <= self.last.index + 1, "an entry is out of order");
        if id.index <= self.last.index {
            self.slots.truncate((id.index - self.base.index - 1) as usize);
            self.recent.truncate(self.recent.partition_point(|entry| entry.id.index < id.index));
            self.terms.truncate(self.terms.partition_point(|first| first.index < id.index));
            self.unusual.truncate(self.unusual.partition_point(|each| each.0 < id.index));
        }
        if self.terms.back().map_or(self.base.term, |first| first.term) != id.term {
            self.terms.push_back(id);
        }
        if kind != 0 {
            self.unusual.push_back((id.index, kind));
        }
        self.last = id;
    }

    /// An entry that is held, synced or not.
    pub fn entry(&self, index: u64) -> Result<Entry, Error> {
        let from_last = (self.last.index - index) as usize;
        if let Some(at) = self.recent.len().checked_sub(from_last + 1) {
            return Ok(self.recent[at].clone());
        }
        let slot = self.slot(index);
        let segment = SegmentId::log(slot.batch.segment);
        let start = slot.record as usize;
        let damaged = || self.segments.files.damaged(segment.name(), start, "a record fails its checksum");
        let record = self.segments.read(segment, start..start + slot.len as usize)?;
        let intact = Seal::new(self.salt, slot.batch.segment).holds(start, &record);
        let (kind, _) = format::record_shape(&record).filter(|_| intact).ok_or_else(damaged)?;
        let id = EntryId { index, term: self.term(index).expect("the entry is held") };
        Ok(Entry { id, kind, data: record.slice(RECORD_HEADER_BYTES..) })
    }

    fn slot(&self, index: u64) -> Slot {
        self.slots[(index - self.base.index - 1) as usize]
    }

    /// A synced entry that is about to be applied. It and those before it no longer stay on the heap.
    pub(crate) fn take(&mut self, index: u64) -> Result<Logged, Error> {
        let slot = self.slot(index);
        let entry = match self.recent.pop_front_if(|entry| entry.id.index == index) {
            Some(entry) => entry,
            None => self.entry(index)?,
        };
        let offset = slot.record + RECORD_HEADER_BYTES as u32;
        Ok(Logged { entry, segment: SegmentId::log(slot.batch.segment), offset })
    }

    pub(crate) fn is_writing(&self) -> bool {
        self.writer.is_none()
    }

    pub(crate) fn replay_from(&self) -> Position {
        self.replay_from
    }

    pub(crate) fn end(&self) -> Position {
        self.end
    }

    /// The next batch, unless one is in flight. Without entries there is one only for a new term or vote, or `anyway`.
    pub(crate) fn next_write(&mut self, mut hard: HardState, anyway: bool, new_segment: bool) -> Option<Write> {
        let unsynced = (self.last.index - self.synced_index()) as usize;
        if unsynced == 0 && (hard.term, hard.vote) == (self.hard.term, self.hard.vote) && !anyway && !new_segment {
            return None;
        }
        let writer = self.writer.take()?;
        let mut entries: Vec<Entry> = Vec::with_capacity(unsynced.min(1024));
        let mut bytes = 0;
        for entry in self.recent.range(self.recent.len() - unsynced..) {
            bytes += RECORD_HEADER_BYTES + entry.data.len();
            if entries.first().is_some_and(|first| first.id.term != entry.id.term || bytes > BATCH_BYTES) {
                break;
            }
            entries.push(entry.clone());
        }
        // Beyond this batch the disk may still hold a replaced suffix, which must not be taken for committed.
        hard.commit = hard.commit.min(self.synced_index() + entries.len() as u64);
        self.replaced_from = None;
        Some(Write { writer, hard, entries, new_segment })
    }

    pub(crate) fn written(&mut self, written: Written) -> (Growth, Result<Synced, Error>) {
        let Written { write: Write { writer, hard, entries, .. }, begun, result } = written;
        self.end = writer.end();
        let begun = begun.map(|(number, mapping)| (SegmentId::log(number), mapping));
        if let Some((id, mapping)) = &begun {
            self.segments.insert(*id, mapping.clone());
        }
        let growth = Growth { begun, newest: writer.allocated().map(|size| (SegmentId::log(self.end.segment), size)) };
        if matches!(result, Ok(_) | Err(Error::Full { .. })) {
            self.writer = Some(writer);
        }
        let replaced_from = self.replaced_from.take().unwrap_or(u64::MAX);
        let synced = result.map(|batch| {
            let mut record = batch.offset + BATCH_HEADER_BYTES as u32;
            for entry in entries.iter().take_while(|entry| entry.id.index < replaced_from) {
                let len = (RECORD_HEADER_BYTES + entry.data.len()) as u32;
                self.slots.push_back(Slot { batch, record, len });
                record += len;
            }
            self.hard = hard;
            let index = self.synced_index();
            let last = EntryId { index, term: self.term(index).expect("a synced entry is held") };
            Synced { hard, last, entries: entries.len() }
        });
        (growth, synced)
    }

    /// The newest entry that lies more than `segments` segments back.
    pub(crate) fn newest_older_than(&self, segments: u32) -> u64 {
        let oldest_kept = self.end.segment.saturating_sub(segments);
        self.base.index + self.slots.partition_point(|slot| slot.batch.segment < oldest_kept) as u64
    }

    /// Forgets the entries up to `index`, which must be applied.
    pub(crate) fn release(&mut self, index: u64) {
        if index > self.base.index {
            let base = EntryId { index, term: self.term(index).expect("an applied entry is held") };
            self.slots.drain(..(index - self.base.index) as usize);
            self.terms.drain(..self.terms.partition_point(|first| first.index <= index));
            self.unusual.drain(..self.unusual.partition_point(|each| each.0 <= index));
            self.base = base;
        }
        match self.slots.front() {
            Some(slot) => self.replay_from = slot.batch,
            // The batch in flight goes on from entries that were replaced since, and could not be read without them.
            None if self.is_writing() && self.replaced_from.is_some() => {}
            None => self.replay_from = self.end,
        }
    }

    /// Empties the log after a snapshot. No write may be in flight.
    pub(crate) fn reset(&mut self, base: EntryId, hard: HardState) {
        (self.base, self.last, self.hard, self.replay_from) = (base, base, hard, self.end);
        self.terms.clear();
        self.unusual.clear();
        self.slots.clear();
        self.recent.clear();
    }

    pub(crate) fn forget_segment(&mut self, id: SegmentId) {
        self.segments.remove(id);
    }
}
