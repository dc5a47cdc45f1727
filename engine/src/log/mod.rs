//! The log: numbered entries in checksummed batches, in segments that are only ever appended to.
//!
//! Four indexes divide the log, and `base <= applied <= synced <= last` always holds. Entries up to `base` are
//! forgotten. Those up to `synced` are on the disk, and those after it are only in memory.
//!
//! Invariants:
//! - The entries run from `base + 1` to `last` without gaps, and their terms never fall.
//! - An entry is applied only after a sync that covers it has returned. An applied entry is never replaced.
//! - Nothing on the disk is overwritten. An entry that replaces a suffix is written after it, and recovery lets the
//!   later record win.
//! - Reading the files from `replay_from` gives every synced entry after `base`.
//! - After a failed write or sync the writer is gone, so nothing more is ever reported as synced.
//!
//! The caller decides which entries are committed, and when applied ones may be forgotten. Removing segments is left to
//! checkpoints, since a segment holds values long after its entries are forgotten.

mod entry;
mod format;
mod recover;
mod tear;
mod writer;

use std::collections::VecDeque;
use std::sync::Arc;

use keelson_raft::{HardState, Index, LogId, Term};

use crate::disk::Mapping;
use crate::segment::{SegmentId, Segments};
use crate::{Damage, Error, MAX_ENTRY_BYTES};
pub use entry::{Entry, SyncedBatch, SyncedEntry};
use format::{BATCH_HEADER_BYTES, Checksummer, MAX_KIND, RECORD_HEADER_BYTES, RecordHeader, record_len};
pub(crate) use recover::recover;
use writer::Writer;
pub use writer::{LogWrite, WriteOutcome};

/// A batch is whatever arrived during the last sync, up to this size. A larger entry gets a batch of its own.
const MAX_BATCH_BYTES: usize = 4 << 20;
/// A batch's list of entries starts with room for at most this many, since the backlog may be far longer than a batch.
const PREALLOCATED_BATCH_ENTRIES: usize = 1024;

/// The entries that this member holds, and the hard state that it has made durable.
pub struct Log {
    /// The segments that hold entries, for reading those back.
    segments: Segments,
    salt: u32,

    /// The entry before the first one held.
    base: LogId,
    applied: LogId,
    last: LogId,
    /// Each entry after `base` whose term differs from that of the entry before it, in order.
    term_starts: VecDeque<LogId>,
    /// Each entry after `base` whose kind is not 0, in order.
    special_entries: VecDeque<SpecialEntry>,
    /// Where each synced entry lies, from `base + 1` on. Its length defines the synced index.
    locations: VecDeque<RecordLocation>,
    /// The entries that were appended since the start and are not applied yet, synced or not. They end at `last`.
    in_memory: VecDeque<Entry>,
    /// The entries up to here were recovered from the disk or covered by a snapshot. They are outside input, so no
    /// assertion depends on their terms.
    loaded_through: Index,

    /// The newest hard state on the disk.
    hard_state: HardState,
    /// Where a start would have to begin reading. It is at most `end`.
    replay_from: LogPosition,
    /// The end of the last synced batch.
    end: LogPosition,
    /// `None` while a [`LogWrite`] has it, and for ever after one has failed.
    writer: Option<Box<Writer>>,
    /// The lowest index that was replaced since the last write began.
    replaced_from: Option<Index>,
}

/// Whether a new commit index is worth a sync of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitSync {
    /// The commit index is written only along with entries, a term or a vote.
    Deferred,
    /// A commit index that has risen is written even if nothing else is new.
    Immediate,
}

/// When the log begins a new segment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rotation {
    WhenFull,
    /// With the next write, which then happens even if it has nothing else to do.
    Now,
}

/// A place in the log's files. Segment 0 lies before the first. The manifest stores this, under these field numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub(crate) struct LogPosition {
    #[prost(uint32, tag = 1)]
    pub segment: u32,
    #[prost(uint32, tag = 2)]
    pub offset: u32,
}

/// What [`Log::finish_write`] tells the engine. The segments may have changed even if the write failed.
pub(crate) struct FinishedWrite {
    /// The log's newest segment, if this write began it.
    pub new_segment: Option<Arc<dyn Mapping>>,
    /// The size of that segment's file, if the log has begun a segment since the start.
    pub newest_segment_size: Option<usize>,
    pub result: Result<SyncedBatch, Error>,
}

#[derive(Clone, Copy)]
struct SpecialEntry {
    index: Index,
    kind: u8,
}

/// Where a synced entry's record lies.
#[derive(Clone, Copy)]
struct RecordLocation {
    /// The start of the record's batch, which is where a replay would have to begin.
    batch: LogPosition,
    offset: u32,
    /// The record states its length too. But a segment is mapped beyond its file's end, and a damaged length must not
    /// lead a read there.
    len: u32,
}

impl Log {
    /// The entry before the first one held.
    pub fn base(&self) -> LogId {
        self.base
    }

    /// The last entry, synced or not. In an empty log it is the base.
    pub fn last(&self) -> LogId {
        self.last
    }

    /// The last entry that is on the disk.
    pub fn synced_index(&self) -> Index {
        self.base.index.plus(self.locations.len() as u64)
    }

    /// The newest hard state on the disk.
    pub fn hard_state(&self) -> HardState {
        self.hard_state
    }

    /// The term of an entry that is held, or of the base.
    pub fn term(&self, index: Index) -> Option<Term> {
        if index < self.base.index || index > self.last.index {
            return None;
        }
        match self.term_starts.partition_point(|start| start.index <= index) {
            0 => Some(self.base.term),
            started => Some(self.term_starts[started - 1].term),
        }
    }

    /// The newest entry of this kind, which must not be 0, among those held at or before `through`.
    pub fn last_of_kind(&self, kind: u8, through: Index) -> Option<Index> {
        let found = self.special_entries.iter().rfind(|entry| entry.index <= through && entry.kind == kind)?;
        Some(found.index)
    }

    /// Reads an entry, from memory if it is still there, and otherwise from its segment.
    ///
    /// # Panics
    ///
    /// If the entry is not held.
    pub fn entry(&self, index: Index) -> Result<Entry, Error> {
        assert!(
            self.base.index < index && index <= self.last.index,
            "entry {index} is read from a log that runs from after {} to {}",
            self.base,
            self.last
        );
        let position_from_end = self.last.index.distance_from(index) as usize + 1;
        match self.in_memory.len().checked_sub(position_from_end) {
            Some(position) => Ok(self.in_memory[position].clone()),
            None => self.read_record(index),
        }
    }

    /// Adds an entry in memory, in place of any entries from its index on.
    ///
    /// # Panics
    ///
    /// If the entry would leave a gap, replace an applied entry or make the term fall, or if it does not fit a record.
    pub fn append(&mut self, entry: Entry) {
        self.assert_may_append(&entry);
        let index = entry.id.index;
        if index <= self.last.index {
            self.replaced_from = Some(self.replaced_from.map_or(index, |earlier| earlier.min(index)));
            self.loaded_through = self.loaded_through.min(index.previous());
        }
        self.set_last(entry.id, entry.kind);
        self.in_memory.push_back(entry);
    }

    fn assert_may_append(&self, entry: &Entry) {
        let Entry { id, kind, data } = entry;
        let len = data.len();
        assert!(
            *kind <= MAX_KIND && len <= MAX_ENTRY_BYTES,
            "no record holds entry {id}, of kind {kind} and {len} bytes"
        );
        assert!(
            id.index > self.applied.index,
            "entry {id} would replace entries that are applied, up to {}",
            self.applied
        );
        assert!(id.index <= self.last.index.next(), "entry {id} would leave a gap after {}", self.last);

        let previous = id.index.previous();
        if previous > self.loaded_through {
            let previous = if previous == self.last.index {
                self.last
            } else {
                self.id_of(previous)
            };
            assert!(id.term >= previous.term, "entry {id} has a lower term than {previous} before it");
        }
    }

    /// Makes `id` the last entry, and forgets any that it replaces. The caller says where the entry lies.
    fn set_last(&mut self, id: LogId, kind: u8) {
        if id.index <= self.last.index {
            self.truncate_from(id.index);
        }
        let previous_term = self.term_starts.back().map_or(self.base.term, |start| start.term);
        if id.term != previous_term {
            self.term_starts.push_back(id);
        }
        if kind != 0 {
            self.special_entries.push_back(SpecialEntry { index: id.index, kind });
        }
        self.last = id;
    }

    fn truncate_from(&mut self, index: Index) {
        self.locations.truncate(self.entries_before(index));
        self.in_memory.truncate(self.in_memory.partition_point(|entry| entry.id.index < index));
        self.term_starts.truncate(self.term_starts.partition_point(|start| start.index < index));
        self.special_entries.truncate(self.special_entries.partition_point(|entry| entry.index < index));
    }

    /// How many held entries come before `index`, which is also its position in `locations`.
    fn entries_before(&self, index: Index) -> usize {
        index.distance_from(self.base.index.next()) as usize
    }

    /// The id of an entry that is held, or of the base.
    fn id_of(&self, index: Index) -> LogId {
        match self.term(index) {
            Some(term) => LogId { index, term },
            None => panic!("entry {index} is not in the log, which runs from {} to {}", self.base, self.last),
        }
    }

    fn read_record(&self, index: Index) -> Result<Entry, Error> {
        let location = self.locations[self.entries_before(index)];
        let segment = SegmentId::log(location.batch.segment);
        let offset = location.offset as usize;
        let record = self.segments.read(segment, offset..offset + location.len as usize)?;

        let checksummer = Checksummer::new(self.salt, location.batch.segment);
        match RecordHeader::decode(&record) {
            Some(header) if checksummer.verify(offset, &record) => {
                Ok(Entry { id: self.id_of(index), kind: header.kind, data: record.slice(RECORD_HEADER_BYTES..) })
            }
            _ => Err(self.segments.files.damaged(segment.file_name(), offset, Damage::RecordChecksum)),
        }
    }

    /// Checks the order of the log's indexes and positions, in constant time.
    pub(crate) fn assert_invariants(&self) {
        let Self { base, applied, last, replay_from, end, .. } = self;
        let synced = self.synced_index();
        let commit = self.hard_state.commit;
        assert!(
            base.index <= applied.index && applied.index <= synced && synced <= last.index,
            "the log's indexes are out of order: base {base}, applied {applied}, synced {synced}, last {last}"
        );
        assert!(commit <= synced, "the disk has the commit index {commit}, but the entries only up to {synced}");
        assert!(replay_from <= end, "a replay would begin at {replay_from:?}, past the log's end at {end:?}");
    }
}

/// Writing.
impl Log {
    pub(crate) fn is_writing(&self) -> bool {
        self.writer.is_none()
    }

    pub(crate) fn end(&self) -> LogPosition {
        self.end
    }

    /// The number of the segment that the log ends in, or 0 before its first write.
    pub(crate) fn newest_segment(&self) -> u32 {
        self.end.segment
    }

    pub(crate) fn newest_segment_id(&self) -> SegmentId {
        SegmentId::log(self.end.segment)
    }

    /// The next batch, unless one is in flight or there is no reason for one.
    pub(crate) fn next_write(
        &mut self,
        mut hard_state: HardState,
        commit_sync: CommitSync,
        rotation: Rotation,
    ) -> Option<LogWrite> {
        let on_disk = self.hard_state;
        let synced = self.synced_index();
        let has_entries = synced < self.last.index;
        let has_term_or_vote = hard_state.term != on_disk.term || hard_state.vote != on_disk.vote;
        let has_commit = commit_sync == CommitSync::Immediate && hard_state.commit.min(synced) > on_disk.commit;
        if !(has_entries || has_term_or_vote || has_commit || rotation == Rotation::Now) {
            return None;
        }
        let writer = self.writer.take()?;
        assert!(hard_state.term >= on_disk.term, "the term would fall from {} to {}", on_disk.term, hard_state.term);

        let entries = self.next_batch_entries();
        // Beyond this batch the disk may still hold a replaced suffix, which a start must not take for committed.
        hard_state.commit = hard_state.commit.min(synced.plus(entries.len() as u64));
        self.replaced_from = None;
        Some(LogWrite { writer, hard_state, entries, rotation })
    }

    /// The oldest unsynced entries, as far as they share a term and fit one batch.
    fn next_batch_entries(&self) -> Vec<Entry> {
        let unsynced = self.last.index.distance_from(self.synced_index()) as usize;
        let in_memory = self.in_memory.len();
        assert!(unsynced <= in_memory, "{unsynced} entries are not synced, but only {in_memory} are in memory");

        let mut entries: Vec<Entry> = Vec::with_capacity(unsynced.min(PREALLOCATED_BATCH_ENTRIES));
        let mut bytes = 0;
        for entry in self.in_memory.range(in_memory - unsynced..) {
            bytes += record_len(entry);
            if let Some(first) = entries.first()
                && (entry.id.term != first.id.term || bytes > MAX_BATCH_BYTES)
            {
                break;
            }
            entries.push(entry.clone());
        }
        entries
    }

    /// Takes the outcome of the write in flight.
    pub(crate) fn finish_write(&mut self, outcome: WriteOutcome) -> FinishedWrite {
        let WriteOutcome { write, new_segment, result } = outcome;
        let LogWrite { writer, hard_state, entries, .. } = write;
        assert!(writer.end() >= self.end, "the log's end goes back from {:?} to {:?}", self.end, writer.end());
        self.end = writer.end();
        if let Some(mapping) = &new_segment {
            self.segments.insert(self.newest_segment_id(), mapping.clone());
        }
        let newest_segment_size = writer.segment_size();

        // A full disk stops a write before its first byte. Any other failure ends all writing.
        if matches!(result, Ok(_) | Err(Error::DiskFull { .. })) {
            self.writer = Some(writer);
        }
        let result = result.map(|position| self.note_synced(position, hard_state, &entries));
        self.replaced_from = None;
        FinishedWrite { new_segment, newest_segment_size, result }
    }

    /// Notes where a synced batch's entries lie, except those that were replaced while it was being written.
    fn note_synced(&mut self, batch: LogPosition, hard_state: HardState, entries: &[Entry]) -> SyncedBatch {
        let replaced_from = self.replaced_from.unwrap_or(Index::MAX);
        let still_held = &entries[..entries.partition_point(|entry| entry.id.index < replaced_from)];
        if let Some(first) = still_held.first() {
            let synced = self.synced_index();
            assert!(
                first.id.index == synced.next(),
                "a batch begins at {}, but {synced} was the last synced",
                first.id
            );
        }

        let mut offset = batch.offset + BATCH_HEADER_BYTES as u32;
        for entry in still_held {
            let len = record_len(entry) as u32;
            self.locations.push_back(RecordLocation { batch, offset, len });
            offset += len;
        }
        self.hard_state = hard_state;
        self.assert_invariants();
        SyncedBatch { hard_state, last: self.id_of(self.synced_index()), entries: entries.len() }
    }
}

/// Applying and forgetting.
impl Log {
    pub(crate) fn applied(&self) -> LogId {
        self.applied
    }

    pub(crate) fn replay_from(&self) -> LogPosition {
        self.replay_from
    }

    /// Counts the next entry as applied, and hands it over. It must be synced. From now on it is read from the disk.
    pub(crate) fn apply_next(&mut self) -> Result<SyncedEntry, Error> {
        let index = self.applied.index.next();
        let Some(&location) = self.locations.get(self.entries_before(index)) else {
            panic!("entry {index} is to be applied, but the log is synced only up to {}", self.synced_index());
        };
        let entry = match self.in_memory.pop_front_if(|entry| entry.id.index == index) {
            Some(entry) => entry,
            None => self.read_record(index)?,
        };
        self.applied = entry.id;

        let segment = SegmentId::log(location.batch.segment);
        Ok(SyncedEntry { entry, segment, offset: location.offset + RECORD_HEADER_BYTES as u32 })
    }

    /// The last entry that lies neither in the newest segment nor in the `segments` before it, or else the base.
    pub(crate) fn last_index_before_segments(&self, segments: u32) -> Index {
        let oldest_kept = self.end.segment.saturating_sub(segments);
        let older_entries = self.locations.partition_point(|location| location.batch.segment < oldest_kept);
        self.base.index.plus(older_entries as u64)
    }

    /// Forgets the entries up to `through`, which must be applied, and moves `replay_from` up to the first that is
    /// left.
    pub(crate) fn release(&mut self, through: Index) {
        assert!(
            through <= self.applied.index,
            "entries up to {through} are released, past the applied {}",
            self.applied
        );
        if through > self.base.index {
            let base = self.id_of(through);
            self.locations.drain(..self.entries_before(through.next()));
            self.term_starts.drain(..self.term_starts.partition_point(|start| start.index <= through));
            self.special_entries
                .drain(..self.special_entries.partition_point(|entry| entry.index <= through));
            self.base = base;
        }

        if let Some(first) = self.locations.front() {
            self.replay_from = first.batch;
            return;
        }
        // The batch in flight may follow on from synced entries that were replaced since it began. If it reaches the
        // disk, a replay has to read those first, or it would find a gap.
        let needs_replaced_entries = self.is_writing() && self.replaced_from.is_some();
        if !needs_replaced_entries {
            self.replay_from = self.end;
        }
    }

    /// Empties the log after the install of a snapshot that ends at `last_included`. No write may be in flight.
    pub(crate) fn reset_to_snapshot(&mut self, last_included: LogId, hard_state: HardState) {
        self.base = last_included;
        self.applied = last_included;
        self.loaded_through = last_included.index;
        self.clear_entries();
        self.hard_state = hard_state;
        self.replay_from = self.end;
    }

    /// Forgets every entry after the base.
    fn clear_entries(&mut self) {
        self.last = self.base;
        self.term_starts.clear();
        self.special_entries.clear();
        self.locations.clear();
        self.in_memory.clear();
    }

    /// Lets go of a segment that is to be removed.
    pub(crate) fn forget_segment(&mut self, id: SegmentId) {
        let replay_from = self.replay_from;
        assert!(
            !id.is_log_from(replay_from.segment),
            "{} is freed, but a replay begins at {replay_from:?}",
            id.file_name()
        );
        self.segments.remove(id);
    }
}
