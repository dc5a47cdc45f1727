//! The index file: versions with the addresses of their values.
//!
//! Each checkpoint appends the versions that changed, and a later record of a version replaces an earlier one. The
//! manifest says how much of the file counts, so a torn append is never read.

use bytes::{Buf, BufMut};

use super::{FOREVER, Version};
use crate::blocks::{BLOCK_BYTES, BlockReader, BlockWriter, Keyless};
use crate::files::{Files, HEADER_BYTES, Handle, Name};
use crate::segment::SegmentId;
use crate::{Error, Revision};

/// Background files are synced at least this often, so that the log's syncs never queue behind much.
pub(crate) const SYNC_EVERY_BYTES: u64 = 4 << 20;

/// The part of an index file that a manifest vouches for.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Extent {
    #[prost(uint32, tag = 1)]
    pub number: u32,
    #[prost(uint64, tag = 2)]
    pub len: u64,
    #[prost(uint64, tag = 3)]
    pub records: u64,
}

pub(crate) struct IndexWriter {
    file: Handle,
    extent: Extent,
    synced: u64,
    block: BlockWriter,
}

impl IndexWriter {
    pub fn create(files: &Files, number: u32) -> Result<Self, Error> {
        let mut file = files.create(Name::Index(number))?;
        file.write(0, &Name::Index(number).header(0))?;
        let extent = Extent { number, len: HEADER_BYTES as u64, records: 0 };
        Ok(Self { file, extent, synced: 0, block: BlockWriter::new() })
    }

    pub fn extend(files: &Files, extent: Extent) -> Result<Self, Error> {
        Ok(Self {
            file: files.open(Name::Index(extent.number))?,
            extent,
            synced: extent.len,
            block: BlockWriter::new(),
        })
    }

    pub fn add(&mut self, version: &Version) -> Result<(), Error> {
        let block = &mut self.block;
        block.version(version);
        if !version.is_deletion() {
            block.number(if version.is_current() {
                0
            } else {
                (version.until.distance_from(version.mod_revision()) + 1) as u64
            });
        }
        if version.value.len > 0 {
            block.number(version.value.segment.0.into());
            block.number(version.value.offset.into());
            block.bytes.put_u32_le(version.value.crc);
        }
        self.extent.records += 1;
        if block.payload_len() >= BLOCK_BYTES {
            self.flush(SYNC_EVERY_BYTES)?;
        }
        Ok(())
    }

    fn flush(&mut self, unsynced_limit: u64) -> Result<(), Error> {
        if self.block.payload_len() > 0 {
            let block = self.block.finish(self.extent.len);
            self.file.write(self.extent.len, &block)?;
            self.extent.len += block.len() as u64;
        }
        if self.extent.len - self.synced > unsynced_limit {
            self.file.sync()?;
            self.synced = self.extent.len;
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<Extent, Error> {
        self.flush(0)?;
        Ok(self.extent)
    }
}

/// The next record of a block. Its key is left in the reader.
pub(super) fn read(reader: &mut BlockReader, payload: &mut &[u8]) -> Option<Keyless> {
    let mut record = reader.version(payload)?;
    if record.version != 0 {
        record.until = match BlockReader::number::<i64>(payload)? {
            0 => FOREVER,
            lifetime => Revision(record.revision.0.checked_add(lifetime - 1)?),
        };
    }
    if record.value.len > 0 {
        record.value.segment = SegmentId(BlockReader::number(payload)?);
        record.value.offset = BlockReader::number(payload)?;
        record.value.crc = payload.try_get_u32_le().ok()?;
    }
    Some(record)
}
