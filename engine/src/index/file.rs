//! The index file: versions with the addresses of their values.
//!
//! Each checkpoint appends the versions that changed, and a later record of a version replaces an earlier one. The
//! manifest says how much of the file counts, so a torn append is never read.

use bytes::{Buf, BufMut};

use super::{FOREVER, Version};
use crate::Error;
use crate::blocks::{BLOCK_BYTES, BLOCK_HEADER_BYTES, BlockReader, BlockWriter, block_at};
use crate::files::{Files, HEADER_BYTES, Handle, Name};
use crate::segment::SegmentId;

/// Background files are synced this often, so that the log's syncs never queue behind much.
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
            block.number(if version.is_current() { 0 } else { (version.until - version.mod_revision() + 1) as u64 });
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

/// The versions that a compaction at `compacted` leaves, in order.
pub(crate) fn load(files: &Files, extent: Extent, compacted: i64) -> Result<Vec<Version>, Error> {
    let name = Name::Index(extent.number);
    let bytes = files.map(name)?.bytes();
    // The shortest record has five bytes.
    let mut versions = Vec::with_capacity((extent.records as usize).min(bytes.len() / 5));
    let mut offset = HEADER_BYTES;
    while (offset as u64) < extent.len {
        let damaged = |problem| files.damaged(name, offset, problem);
        let block = block_at(&bytes, offset).ok_or_else(|| damaged("a block fails its checksum"))?;
        let (mut reader, mut payload) = (BlockReader::default(), block);
        while !payload.is_empty() {
            versions.push(read(&mut reader, &mut payload).ok_or_else(|| damaged("a block makes no sense"))?);
        }
        offset += BLOCK_HEADER_BYTES + block.len();
    }
    // The next checkpoint would append in the middle of a block, or of the header.
    if offset as u64 != extent.len {
        return Err(files.damaged(name, offset, "it does not end where the manifest says"));
    }
    // Stable, so that the later record of a version stays later. It also finds the runs that are in order already.
    versions.sort_by(|a, b| a.stamp.cmp(&b.stamp));
    versions.dedup_by(|next, kept| {
        if next.key() != kept.key() {
            return false;
        }
        next.stamp.key = kept.stamp.key.clone();
        if next.stamp == kept.stamp {
            // An end, once recorded, stands.
            next.until = next.until.min(kept.until);
            std::mem::swap(next, kept);
            return true;
        }
        // A restored file does not record ends at all.
        next.until = next.until.min(kept.mod_revision());
        false
    });
    versions.retain(|version| version.expiry() > compacted);
    Ok(versions)
}

fn read(reader: &mut BlockReader, payload: &mut &[u8]) -> Option<Version> {
    let mut version = reader.version(payload)?;
    if !version.is_deletion() {
        version.until = match BlockReader::number::<i64>(payload)? {
            0 => FOREVER,
            lifetime => version.mod_revision().checked_add(lifetime - 1)?,
        };
    }
    if version.value.len > 0 {
        version.value.segment = SegmentId(BlockReader::number(payload)?);
        version.value.offset = BlockReader::number(payload)?;
        version.value.crc = payload.try_get_u32_le().ok()?;
    }
    Some(version)
}
