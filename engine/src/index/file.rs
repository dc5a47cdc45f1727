//! The index file: blocks of versions, each with its end and the address of its value.
//!
//! Each checkpoint appends the versions that changed, and a later record of a version replaces an earlier one. The
//! manifest says how much of the file counts, so a torn append is never read, and the next append goes over it.

use bytes::Buf;

use super::{STILL_CURRENT, Version};
use crate::blocks::{BlockReader, BlockWriter, TARGET_BLOCK_BYTES, VersionFields, read_varint};
use crate::files::{BACKGROUND_SYNC_BYTES, FileName, Files, HEADER_BYTES, OpenFile};
use crate::segment::SegmentId;
use crate::{Error, Revision};

/// In place of a put's end, if it was current when its record was written. Any other end is stored as the number of
/// revisions that the put lasted, plus one.
const NO_END: i64 = 0;

/// The part of an index file that counts. The manifest stores this, under these field numbers.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct IndexExtent {
    /// The number in the file's name.
    #[prost(uint32, tag = 1)]
    pub number: u32,
    /// The bytes that count, header included. They end with a whole block.
    #[prost(uint64, tag = 2)]
    pub len: u64,
    /// How many records those bytes hold. It only serves to decide when the file is rewritten.
    #[prost(uint64, tag = 3)]
    pub records: u64,
}

/// Appends records to an index file.
pub(crate) struct IndexWriter {
    file: OpenFile,
    /// Its `len` covers the blocks that are written, and its `records` those in `block` too.
    extent: IndexExtent,
    synced_len: u64,
    block: BlockWriter,
}

impl IndexWriter {
    /// Begins a new file.
    pub fn create(files: &Files, number: u32) -> Result<Self, Error> {
        let name = FileName::Index(number);
        let mut file = files.create(name)?;
        file.write(0, &name.header(0))?;
        let extent = IndexExtent { number, len: HEADER_BYTES as u64, records: 0 };
        Ok(Self { file, extent, synced_len: 0, block: BlockWriter::new() })
    }

    /// Goes on from the end of `extent`, which must be synced.
    pub fn append_to(files: &Files, extent: IndexExtent) -> Result<Self, Error> {
        let file = files.open(FileName::Index(extent.number))?;
        Ok(Self { file, extent, synced_len: extent.len, block: BlockWriter::new() })
    }

    pub fn add(&mut self, version: &Version) -> Result<(), Error> {
        write_record(&mut self.block, version);
        self.extent.records = self.extent.records.saturating_add(1);
        if self.block.payload_len() >= TARGET_BLOCK_BYTES {
            self.flush(BACKGROUND_SYNC_BYTES)?;
        }
        Ok(())
    }

    /// Writes and syncs every record so far, and returns the extent for the manifest.
    pub fn finish(&mut self) -> Result<IndexExtent, Error> {
        self.flush(0)?;
        Ok(self.extent)
    }

    /// Writes the open block, and syncs the file if more than `max_unsynced` bytes of it are not synced.
    fn flush(&mut self, max_unsynced: u64) -> Result<(), Error> {
        if self.block.payload_len() > 0 {
            let block = self.block.finish(self.extent.len);
            self.file.write(self.extent.len, &block)?;
            self.extent.len += block.len() as u64;
        }
        if self.extent.len - self.synced_len > max_unsynced {
            self.file.sync()?;
            self.synced_len = self.extent.len;
        }
        Ok(())
    }
}

fn write_record(block: &mut BlockWriter, version: &Version) {
    block.put_version(version);
    if !version.is_deletion() {
        let end = if version.is_current() {
            NO_END
        } else {
            version.until.distance_from(version.mod_revision()) + 1
        };
        block.put_varint(end as u64);
    }
    if !version.value.is_empty() {
        block.put_varint(version.value.segment.0.into());
        block.put_varint(version.value.offset.into());
        block.put_bytes(&version.value.crc.to_le_bytes());
    }
}

/// Reads the next record of a block, and leaves its key in `reader`. It gives `None` if the bytes are invalid.
pub(super) fn read_record(reader: &mut BlockReader, payload: &mut &[u8]) -> Option<VersionFields> {
    let mut record = reader.read_version(payload)?;
    if !record.is_deletion() {
        record.until = match read_varint(payload)? {
            NO_END => STILL_CURRENT,
            end => Revision(record.change.revision.0.checked_add(end - 1)?),
        };
    }
    if !record.value.is_empty() {
        record.value.segment = SegmentId(read_varint(payload)?);
        record.value.offset = read_varint(payload)?;
        record.value.crc = payload.try_get_u32_le().ok()?;
    }
    Some(record)
}
