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
use keelson_raft::{HardState, Index, LogId, Term};
pub(crate) use recover::{Recovered, recover};
use writer::Writer;
pub use writer::{LogWrite, WriteOutcome};

use crate::disk::Mapping;
use crate::segment::{Address, SegmentId, Segments};
use crate::{Error, MAX_ENTRY_BYTES};

/// A batch is whatever arrived during the last sync, up to this size.
const BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: LogId,
    /// From 0 to 3, and the caller's to define. Entries of any kind but 0 should be rare.
    pub kind: u8,
    pub data: Bytes,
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
pub struct SyncedBatch {
    pub hard_state: HardState,
    pub last: LogId,
    pub entries: usize,
}

/// A synced entry, whose bytes can therefore be referred to by address.
pub struct SyncedEntry {
    pub entry: Entry,
    segment: SegmentId,
    offset: u32,
}

impl SyncedEntry {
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
    base: LogId,
    last: LogId,
    /// The first entry of each term after `base`, or where that term would go on from.
    terms: VecDeque<LogId>,
    /// The index and kind of each entry whose kind is not 0.
    unusual: VecDeque<(Index, u8)>,
    /// One for each synced entry.
    slots: VecDeque<Slot>,
    /// The newest entries: every unsynced one, and synced ones until they are applied.
    recent: VecDeque<Entry>,
    hard: HardState,
    replay_from: Position,
    end: Position,
    writer: Option<Box<Writer>>,
    /// The lowest index that was replaced since the write in flight began.
    replaced_from: Option<Index>,
}

/// How a write changed the segments.
pub(crate) struct Growth {
    pub begun: Option<(SegmentId, Arc<dyn Mapping>)>,
    pub newest: Option<(SegmentId, usize)>,
}

impl Log {
    /// The entry before the first one held.
    pub fn base(&self) -> LogId {
        self.base
    }

    pub fn last(&self) -> LogId {
        self.last
    }

    pub fn synced_index(&self) -> Index {
        self.base.index.plus(self.slots.len() as u64)
    }

    /// The newest hard state on the disk.
    pub fn hard_state(&self) -> HardState {
        self.hard
    }

    pub fn term(&self, index: Index) -> Option<Term> {
        if !(self.base.index..=self.last.index).contains(&index) {
            return None;
        }
        let started = self.terms.partition_point(|first| first.index <= index);
        Some(started.checked_sub(1).map_or(self.base.term, |at| self.terms[at].term))
    }

    /// The newest entry of this kind, other than 0, at or before `through`.
    pub fn last_of_kind(&self, kind: u8, through: Index) -> Option<Index> {
        self.unusual.iter().rev().find(|each| each.0 <= through && each.1 == kind).map(|each| each.0)
    }

    /// Adds an entry in memory, in place of any from its index on.
    pub fn append(&mut self, entry: Entry) {
        assert!(entry.kind < 4 && entry.data.len() <= MAX_ENTRY_BYTES, "the entry does not fit a record");
        if entry.id.index <= self.last.index {
            self.replaced_from = Some(self.replaced_from.unwrap_or(Index::MAX).min(entry.id.index));
        }
        self.note(entry.id, entry.kind);
        self.recent.push_back(entry);
    }

    /// Makes `id` the last entry.
    fn note(&mut self, id: LogId, kind: u8) {
        assert!(self.base.index < id.index && id.index <= self.last.index.next(), "an entry is out of order");
        if id.index <= self.last.index {
            self.slots.truncate(id.index.distance_from(self.base.index.next()) as usize);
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
    pub fn entry(&self, index: Index) -> Result<Entry, Error> {
        let from_last = self.last.index.distance_from(index) as usize;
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
        let id = LogId { index, term: self.term(index).expect("the entry is held") };
        Ok(Entry { id, kind, data: record.slice(RECORD_HEADER_BYTES..) })
    }

    fn slot(&self, index: Index) -> Slot {
        self.slots[index.distance_from(self.base.index.next()) as usize]
    }

    /// A synced entry that is about to be applied. It and those before it no longer stay on the heap.
    pub(crate) fn take(&mut self, index: Index) -> Result<SyncedEntry, Error> {
        let slot = self.slot(index);
        let entry = match self.recent.pop_front_if(|entry| entry.id.index == index) {
            Some(entry) => entry,
            None => self.entry(index)?,
        };
        let offset = slot.record + RECORD_HEADER_BYTES as u32;
        Ok(SyncedEntry { entry, segment: SegmentId::log(slot.batch.segment), offset })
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
    pub(crate) fn next_write(&mut self, mut hard: HardState, anyway: bool, new_segment: bool) -> Option<LogWrite> {
        let unsynced = self.last.index.distance_from(self.synced_index()) as usize;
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
        hard.commit = hard.commit.min(self.synced_index().plus(entries.len() as u64));
        self.replaced_from = None;
        Some(LogWrite { writer, hard, entries, new_segment })
    }

    pub(crate) fn written(&mut self, written: WriteOutcome) -> (Growth, Result<SyncedBatch, Error>) {
        let WriteOutcome { write: LogWrite { writer, hard, entries, .. }, begun, result } = written;
        self.end = writer.end();
        let begun = begun.map(|(number, mapping)| (SegmentId::log(number), mapping));
        if let Some((id, mapping)) = &begun {
            self.segments.insert(*id, mapping.clone());
        }
        let growth = Growth { begun, newest: writer.allocated().map(|size| (SegmentId::log(self.end.segment), size)) };
        if matches!(result, Ok(_) | Err(Error::DiskFull { .. })) {
            self.writer = Some(writer);
        }
        let replaced_from = self.replaced_from.take().unwrap_or(Index::MAX);
        let synced = result.map(|batch| {
            let mut record = batch.offset + BATCH_HEADER_BYTES as u32;
            for entry in entries.iter().take_while(|entry| entry.id.index < replaced_from) {
                let len = (RECORD_HEADER_BYTES + entry.data.len()) as u32;
                self.slots.push_back(Slot { batch, record, len });
                record += len;
            }
            self.hard = hard;
            let index = self.synced_index();
            let last = LogId { index, term: self.term(index).expect("a synced entry is held") };
            SyncedBatch { hard_state: hard, last, entries: entries.len() }
        });
        (growth, synced)
    }

    /// The newest entry that lies more than `segments` segments back.
    pub(crate) fn newest_older_than(&self, segments: u32) -> Index {
        let oldest_kept = self.end.segment.saturating_sub(segments);
        self.base.index.plus(self.slots.partition_point(|slot| slot.batch.segment < oldest_kept) as u64)
    }

    /// Forgets the entries up to `index`, which must be applied.
    pub(crate) fn release(&mut self, index: Index) {
        if index > self.base.index {
            let base = LogId { index, term: self.term(index).expect("an applied entry is held") };
            self.slots.drain(..index.distance_from(self.base.index) as usize);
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
    pub(crate) fn reset(&mut self, base: LogId, hard: HardState) {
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
