//! Writes one batch to the newest segment and syncs it. This is the only part of the log that may run on another
//! thread.
//!
//! Invariants:
//! - A batch is written only after the one before it is synced, so a valid batch proves that all before it were whole.
//! - Room is allocated before writing, so a full disk leaves no half batch behind.
//! - A segment gets its name only once its header is synced. The header says where the segment before it ends.
//! - The first write after a start begins a new segment, so nothing is appended behind what may be a torn batch.

use std::sync::Arc;

use keelson_raft::HardState;

use super::format::{self, Checksummer};
use super::{Entry, LogPosition, Rotation};
use crate::Error;
use crate::disk::Mapping;
use crate::files::{FileName, Files, HEADER_BYTES, OpenFile};

/// A segment's file doubles as it fills, in steps within these bounds, so that a small store stays small.
const MIN_GROWTH_BYTES: usize = 128 << 10;
const MAX_GROWTH_BYTES: usize = 4 << 20;

/// A sync over blocks that were written before is quicker, since it changes no metadata. So zeros are written this far
/// ahead of the log. That doubles the bytes written, so it is done only after a streak of batches so small that each
/// wastes most of a page anyway.
const ZEROS_AHEAD_BYTES: usize = 256 << 10;
const SMALL_BATCH_BYTES: usize = 8 << 10;
const SMALL_BATCH_STREAK: u32 = 32;

/// The buffer for encoding is reused, unless a large batch has grown it past this.
const MAX_KEPT_BUFFER_BYTES: usize = 1 << 20;

/// One batch on its way to the disk. There is at most one at a time, since it carries the log's only writer.
pub struct LogWrite {
    pub(super) writer: Box<Writer>,
    pub(super) hard_state: HardState,
    /// They are consecutive, and share a term. There may be none.
    pub(super) entries: Vec<Entry>,
    pub(super) rotation: Rotation,
}

/// What became of a [`LogWrite`]. It must be given to [`Engine::finish_write`](crate::Engine::finish_write).
pub struct WriteOutcome {
    pub(super) write: LogWrite,
    /// The segment that the write began, even if the batch then failed.
    pub(super) new_segment: Option<Arc<dyn Mapping>>,
    /// Where the batch starts.
    pub(super) result: Result<LogPosition, Error>,
}

impl LogWrite {
    /// How many entries the batch holds. It is zero if the batch only records a hard state.
    pub fn entry_count(&self) -> usize {
        self.entries.len()
    }

    /// Writes the batch, and waits for its sync.
    pub fn run(mut self) -> WriteOutcome {
        let max_len = format::max_batch_len(&self.entries);
        let mut new_segment = None;
        if self.rotation == Rotation::Now || !self.writer.has_room_for(max_len) {
            match self.writer.begin_segment(max_len) {
                Ok(mapping) => new_segment = Some(mapping),
                Err(error) => return WriteOutcome { write: self, new_segment: None, result: Err(error) },
            }
        }
        let result = self.writer.append(self.hard_state, &self.entries);
        WriteOutcome { write: self, new_segment, result }
    }
}

/// The log's end on the disk, and the file that it is in.
pub(super) struct Writer {
    files: Files,
    salt: u32,
    segment_bytes: usize,
    /// Where the synced log ends.
    end: LogPosition,
    /// The segment that `end` is in. It is `None` until the first write after a start.
    segment: Option<OpenSegment>,
    /// How many batches in a row were small.
    small_batch_streak: u32,
    buffer: Vec<u8>,
}

/// The segment that is being appended to. `written <= allocated <= capacity` always holds.
struct OpenSegment {
    file: OpenFile,
    /// How much of the file has been written to, with batches or with zeros.
    written: usize,
    /// The size of the file.
    allocated: usize,
    /// The length of the file's mapping, which is the most that the file may grow to.
    capacity: usize,
}

impl Writer {
    pub fn new(files: Files, salt: u32, segment_bytes: usize, end: LogPosition) -> Self {
        Self { files, salt, segment_bytes, end, segment: None, small_batch_streak: 0, buffer: Vec::new() }
    }

    pub fn end(&self) -> LogPosition {
        self.end
    }

    /// The size of the newest segment's file, if this writer made it.
    pub fn segment_size(&self) -> Option<usize> {
        self.segment.as_ref().map(|segment| segment.allocated)
    }

    fn has_room_for(&self, batch_len: usize) -> bool {
        self.segment
            .as_ref()
            .is_some_and(|segment| self.end.offset as usize + batch_len <= segment.capacity)
    }

    /// Makes the next segment, large enough for a batch of `batch_len` bytes, and returns its mapping.
    fn begin_segment(&mut self, batch_len: usize) -> Result<Arc<dyn Mapping>, Error> {
        let number = self.end.segment + 1;
        let name = FileName::Log(number);
        let capacity = self.segment_bytes.max(HEADER_BYTES + batch_len);

        let mut file = self.files.create(FileName::NewLog)?;
        file.write(0, &name.header(self.end.offset))?;
        file.sync()?;
        let mapping = file.map(capacity, &self.files.path(name))?;
        self.files.publish(&mut file, FileName::NewLog, name)?;

        self.segment = Some(OpenSegment { file, written: HEADER_BYTES, allocated: HEADER_BYTES, capacity });
        self.end = LogPosition { segment: number, offset: HEADER_BYTES as u32 };
        Ok(mapping)
    }

    /// Writes and syncs one batch at the end of the open segment, and returns where it starts.
    fn append(&mut self, hard_state: HardState, entries: &[Entry]) -> Result<LogPosition, Error> {
        let segment = self.segment.as_mut().expect("a segment is begun before the first batch");
        let position = self.end;
        let start = position.offset as usize;
        let checksummer = Checksummer::new(self.salt, position.segment);
        format::encode_batch(&mut self.buffer, start, checksummer, hard_state, entries);
        let end = start + self.buffer.len();
        assert!(
            end <= segment.capacity,
            "a batch at {position:?} ends at {end}, in a segment of {}",
            segment.capacity
        );
        segment.allocate_through(end)?;

        if self.buffer.len() <= SMALL_BATCH_BYTES {
            self.small_batch_streak = self.small_batch_streak.saturating_add(1);
        } else {
            self.small_batch_streak = 0;
        }
        if self.small_batch_streak > SMALL_BATCH_STREAK && end > segment.written {
            let zeros_end = (end + ZEROS_AHEAD_BYTES).min(segment.allocated);
            self.buffer.resize(zeros_end - start, 0);
        }

        segment.file.write_and_sync(start as u64, &self.buffer)?;
        segment.written = segment.written.max(start + self.buffer.len());
        self.end.offset = end as u32;
        if self.buffer.capacity() > MAX_KEPT_BUFFER_BYTES {
            self.buffer = Vec::new();
        }
        Ok(position)
    }
}

impl OpenSegment {
    /// Grows the file to at least `needed` bytes. It takes more, for later batches, unless the disk is too full.
    fn allocate_through(&mut self, needed: usize) -> Result<(), Error> {
        if needed <= self.allocated {
            return Ok(());
        }
        let spare = needed.clamp(MIN_GROWTH_BYTES, MAX_GROWTH_BYTES);
        match self.grow_to((needed + spare).min(self.capacity)) {
            Err(Error::DiskFull { .. }) => self.grow_to(needed),
            result => result,
        }
    }

    fn grow_to(&mut self, size: usize) -> Result<(), Error> {
        self.file.allocate(self.allocated as u64..size as u64)?;
        self.allocated = size;
        Ok(())
    }
}
