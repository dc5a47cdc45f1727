//! Writes one batch to the newest segment and syncs it.
//!
//! Invariants:
//! - A batch is written only after the one before it is synced, so a valid batch proves all that precedes it.
//! - Room is claimed before writing, so a full disk leaves no half batch behind.
//! - A segment gets its name only once its header is synced. The header says where the segment before it ends.

use std::sync::Arc;

use keelson_raft::HardState;

use super::format::{self, Seal};
use super::{Entry, Position};
use crate::Error;
use crate::disk::Mapping;
use crate::files::{Files, HEADER_BYTES, Handle, Name};

/// A segment grows by its own size, within these bounds, so that a small store stays small.
const GROWTH_BYTES: (usize, usize) = (128 << 10, 4 << 20);
/// A sync over blocks that were written before is quicker, as it changes no metadata. Writing zeros ahead doubles the
/// bytes written, so it is done only after a run of batches so small that each wastes most of a page anyway.
const SMALL_BATCH_BYTES: usize = 8 << 10;
const SMALL_RUN: u32 = 32;
const ZEROS_AHEAD_BYTES: usize = 256 << 10;
const KEPT_BUFFER_BYTES: usize = 1 << 20;

pub(super) struct Writer {
    files: Files,
    salt: u32,
    segment_bytes: usize,
    /// Where the synced log ends.
    end: Position,
    /// None after a start: nothing is appended behind what may be a torn batch.
    active: Option<Active>,
    small_run: u32,
    buffer: Vec<u8>,
}

struct Active {
    file: Handle,
    capacity: usize,
    allocated: usize,
    written: usize,
}

/// One batch on its way to the disk. There is at most one at a time, since it carries the writer.
pub struct LogWrite {
    pub(super) writer: Box<Writer>,
    pub(super) hard: HardState,
    pub(super) entries: Vec<Entry>,
    pub(super) new_segment: bool,
}

/// What became of a [`LogWrite`].
pub struct WriteOutcome {
    pub(super) write: LogWrite,
    /// A segment that was begun, even if the batch then failed.
    pub(super) begun: Option<(u32, Arc<dyn Mapping>)>,
    /// Where the batch starts.
    pub(super) result: Result<Position, Error>,
}

impl LogWrite {
    pub fn entry_count(&self) -> usize {
        self.entries.len()
    }

    pub fn run(mut self) -> WriteOutcome {
        let mut begun = None;
        let len = format::max_batch_len(&self.entries);
        let writer = &mut self.writer;
        let fits = writer.active.as_ref().is_some_and(|active| writer.end.offset as usize + len <= active.capacity);
        let ready = if fits && !self.new_segment {
            Ok(())
        } else {
            writer.begin(len).map(|new| begun = Some(new))
        };
        let result = ready.and_then(|()| writer.append(self.hard, &self.entries));
        WriteOutcome { write: self, begun, result }
    }
}

impl Writer {
    pub fn new(files: Files, salt: u32, segment_bytes: usize, end: Position) -> Self {
        Self { files, salt, segment_bytes, end, active: None, small_run: 0, buffer: Vec::new() }
    }

    pub fn end(&self) -> Position {
        self.end
    }

    /// The size of the newest segment's file, if this writer made it.
    pub fn allocated(&self) -> Option<usize> {
        self.active.as_ref().map(|active| active.allocated)
    }

    fn begin(&mut self, batch_len: usize) -> Result<(u32, Arc<dyn Mapping>), Error> {
        let number = self.end.segment + 1;
        let capacity = self.segment_bytes.max(HEADER_BYTES + batch_len);
        let mut file = self.files.create(Name::NewLog)?;
        file.write(0, &Name::Log(number).header(self.end.offset))?;
        file.sync()?;
        let mapping = file.map(capacity, &self.files.path(Name::Log(number)))?;
        self.files.publish(&mut file, Name::NewLog, Name::Log(number))?;
        self.active = Some(Active { file, capacity, allocated: HEADER_BYTES, written: HEADER_BYTES });
        self.end = Position { segment: number, offset: HEADER_BYTES as u32 };
        Ok((number, mapping))
    }

    fn append(&mut self, hard: HardState, entries: &[Entry]) -> Result<Position, Error> {
        let active = self.active.as_mut().expect("a segment was begun");
        let start = self.end;
        let offset = start.offset as usize;
        format::encode_batch(&mut self.buffer, offset, Seal::new(self.salt, start.segment), hard, entries);
        let end = offset + self.buffer.len();
        active.grow_to(end)?;

        self.small_run = if self.buffer.len() <= SMALL_BATCH_BYTES {
            self.small_run.saturating_add(1)
        } else {
            0
        };
        if self.small_run > SMALL_RUN && end > active.written {
            self.buffer.resize((end + ZEROS_AHEAD_BYTES).min(active.allocated) - offset, 0);
        }
        active.file.write_and_sync(offset as u64, &self.buffer)?;
        active.written = active.written.max(offset + self.buffer.len());
        self.end.offset = end as u32;
        if self.buffer.capacity() > KEPT_BUFFER_BYTES {
            self.buffer = Vec::new();
        }
        Ok(start)
    }
}

impl Active {
    fn grow_to(&mut self, needed: usize) -> Result<(), Error> {
        if needed <= self.allocated {
            return Ok(());
        }
        let wanted = (needed + needed.clamp(GROWTH_BYTES.0, GROWTH_BYTES.1)).min(self.capacity);
        let mut allocate = |end: usize| self.file.allocate(self.allocated as u64..end as u64).map(|()| end);
        self.allocated = match allocate(wanted) {
            Err(Error::DiskFull { .. }) => allocate(needed),
            result => result,
        }?;
        Ok(())
    }
}
