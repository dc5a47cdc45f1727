//! Writes value segments: a header and then bare values, whose checksums are in the index. They are never replayed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::Error;
use crate::files::{Files, Handle, Name};
use crate::index::file::SYNC_EVERY_BYTES;
use crate::segment::{Address, SegmentId};

const BUFFER_BYTES: usize = 512 << 10;

/// Hands out the numbers of value segments and index files, to whichever thread makes one.
#[derive(Clone)]
pub(crate) struct Numbers(Arc<AtomicU32>);

impl Numbers {
    pub fn after(highest: u32) -> Self {
        Self(Arc::new(AtomicU32::new(highest)))
    }

    pub fn next(&self) -> u32 {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }
}

/// Files that no manifest names yet. They are removed when this is dropped, or else by the next start.
pub(crate) struct Provisional {
    pub files: Files,
    pub names: Vec<Name>,
}

impl Provisional {
    pub fn new(files: Files) -> Self {
        Self { files, names: Vec::new() }
    }

    pub fn keep(&mut self) {
        self.names.clear();
    }
}

impl Drop for Provisional {
    fn drop(&mut self) {
        for name in &self.names {
            // Something has failed already, and that is the error to report.
            let _ = self.files.remove(*name);
        }
    }
}

pub(crate) struct ValueWriter {
    pub made: Provisional,
    pub segments: Vec<SegmentId>,
    numbers: Numbers,
    segment_bytes: usize,
    file: Option<Handle>,
    written: usize,
    synced: usize,
    buffer: Vec<u8>,
}

impl ValueWriter {
    pub fn new(files: Files, numbers: Numbers, segment_bytes: usize) -> Self {
        let made = Provisional::new(files);
        Self {
            made,
            segments: Vec::new(),
            numbers,
            segment_bytes,
            file: None,
            written: 0,
            synced: 0,
            buffer: Vec::new(),
        }
    }

    pub fn add(&mut self, value: &[u8], crc: u32) -> Result<Address, Error> {
        if value.is_empty() {
            return Ok(Address::default());
        }
        if self.written + self.buffer.len() + value.len() > self.segment_bytes {
            self.finish()?;
        }
        if self.file.is_none() {
            let id = SegmentId::values(self.numbers.next());
            self.segments.push(id);
            self.made.names.push(id.name());
            self.file = Some(self.made.files.create(id.name())?);
            (self.written, self.synced, self.buffer) = (0, 0, id.name().header(0));
        }
        let segment = self.segments[self.segments.len() - 1];
        let offset = (self.written + self.buffer.len()) as u32;
        self.buffer.extend_from_slice(value);
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush(SYNC_EVERY_BYTES as usize)?;
        }
        Ok(Address { segment, offset, len: value.len() as u32, crc })
    }

    fn flush(&mut self, unsynced_limit: usize) -> Result<(), Error> {
        let Some(file) = &mut self.file else { return Ok(()) };
        file.write(self.written as u64, &self.buffer)?;
        self.written += self.buffer.len();
        self.buffer.clear();
        if self.written - self.synced > unsynced_limit {
            file.sync()?;
            self.synced = self.written;
        }
        Ok(())
    }

    pub fn sync(&mut self) -> Result<(), Error> {
        self.flush(0)
    }

    /// Syncs and closes the open segment. The caller syncs the directory.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.sync()?;
        self.file = None;
        Ok(())
    }
}
