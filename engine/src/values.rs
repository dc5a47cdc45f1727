//! Writes value segments, which defragmentation and snapshots fill.
//!
//! A value segment is a header and then bare values. Their lengths and checksums are in the index, so the file is never
//! replayed, and means nothing until a manifest lists it.

use crate::Error;
use crate::files::{BACKGROUND_SYNC_BYTES, Files, OpenFile};
use crate::new_files::{FileNumbers, NewFiles};
use crate::segment::{Address, SegmentId};

/// Values are gathered into writes of at least this size.
const BUFFER_BYTES: usize = 512 << 10;

/// Appends values to as many new segments as they need.
pub(crate) struct ValueWriter {
    /// Removes the segments if the work fails. The writer's owner may add files of its own.
    pub new_files: NewFiles,
    /// Every segment that was begun, in order.
    pub segments: Vec<SegmentId>,
    file_numbers: FileNumbers,
    segment_bytes: usize,
    current: Option<OpenSegment>,
}

/// The segment that is being filled.
struct OpenSegment {
    id: SegmentId,
    file: OpenFile,
    /// The bytes that are in the file, and of those the ones that are synced.
    written: usize,
    synced: usize,
    /// The bytes that follow `written`.
    buffer: Vec<u8>,
}

impl ValueWriter {
    pub fn new(files: Files, file_numbers: FileNumbers, segment_bytes: usize) -> Self {
        Self {
            new_files: NewFiles::new(files),
            segments: Vec::new(),
            file_numbers,
            segment_bytes,
            current: None,
        }
    }

    /// Appends a value whose checksum is `crc`. The address may be read only after [`Self::finish`].
    pub fn add(&mut self, value: &[u8], crc: u32) -> Result<Address, Error> {
        if value.is_empty() {
            return Ok(Address::EMPTY);
        }
        let overflows = self.current.as_ref().is_some_and(|segment| segment.len() + value.len() > self.segment_bytes);
        if overflows {
            self.finish()?;
        }
        let segment = match &mut self.current {
            Some(segment) => segment,
            None => self.begin_segment()?,
        };

        let address = Address { segment: segment.id, offset: segment.len() as u32, len: value.len() as u32, crc };
        segment.buffer.extend_from_slice(value);
        if segment.buffer.len() >= BUFFER_BYTES {
            segment.flush(BACKGROUND_SYNC_BYTES as usize)?;
        }
        Ok(address)
    }

    /// Writes and syncs every value so far.
    pub fn sync(&mut self) -> Result<(), Error> {
        match &mut self.current {
            Some(segment) => segment.flush(0),
            None => Ok(()),
        }
    }

    /// Syncs and closes the open segment. The caller syncs the directory.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.sync()?;
        self.current = None;
        Ok(())
    }

    fn begin_segment(&mut self) -> Result<&mut OpenSegment, Error> {
        let id = SegmentId::values(self.file_numbers.allocate());
        let name = id.file_name();
        self.segments.push(id);
        self.new_files.add(name);
        let file = self.new_files.files().create(name)?;
        Ok(self.current.insert(OpenSegment { id, file, written: 0, synced: 0, buffer: name.header(0) }))
    }
}

impl OpenSegment {
    fn len(&self) -> usize {
        self.written + self.buffer.len()
    }

    /// Writes the buffer, and syncs the file if more than `max_unsynced` bytes of it are not synced.
    fn flush(&mut self, max_unsynced: usize) -> Result<(), Error> {
        self.file.write(self.written as u64, &self.buffer)?;
        self.written += self.buffer.len();
        self.buffer.clear();
        if self.written - self.synced > max_unsynced {
            self.file.sync()?;
            self.synced = self.written;
        }
        Ok(())
    }
}
