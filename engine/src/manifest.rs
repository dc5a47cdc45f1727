//! The manifest: all that a restart needs beside the index file and the log, in one file that is replaced at once.
//! So the applied index, the data and the caller's state can never disagree.

use bytes::Bytes;
use prost::Message;

use crate::Error;
use crate::blocks::{BlockWriter, MAX_REVISION, block_at};
use crate::files::{Files, HEADER_BYTES, Name};
use crate::index::file::Extent;
use crate::log::{EntryId, HardState, Position};
use crate::values::Provisional;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Manifest {
    /// Random, and in every checksum of the log.
    #[prost(fixed32, tag = 1)]
    pub salt: u32,
    /// The caller's, and fixed when the directory is made.
    #[prost(bytes = "bytes", tag = 2)]
    pub identity: Bytes,
    /// The caller's, as of `applied`.
    #[prost(bytes = "bytes", tag = 3)]
    pub state: Bytes,
    #[prost(message, required, tag = 4)]
    pub hard: HardState,
    #[prost(message, required, tag = 5)]
    pub applied: EntryId,
    /// Stored, since a compaction can drop every version that had it.
    #[prost(int64, tag = 6)]
    pub revision: i64,
    #[prost(sint64, tag = 7)]
    pub compacted: i64,
    #[prost(message, required, tag = 8)]
    pub index: Extent,
    /// The entry before the first that is kept, and where to read from to find the rest.
    #[prost(message, required, tag = 9)]
    pub log_base: EntryId,
    #[prost(message, required, tag = 10)]
    pub replay_from: Position,
    /// The log was synced at least this far.
    #[prost(message, required, tag = 11)]
    pub log_end: Position,
    #[prost(message, repeated, tag = 12)]
    pub segments: Vec<ListedSegment>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct ListedSegment {
    #[prost(uint32, tag = 1)]
    pub id: u32,
    /// Bytes of values that were compacted away and not yet reclaimed.
    #[prost(uint64, tag = 2)]
    pub dropped: u64,
}

impl Manifest {
    pub fn read(files: &Files) -> Result<Self, Error> {
        let bytes = files.map(Name::Manifest)?.bytes();
        let damaged = |problem| files.damaged(Name::Manifest, HEADER_BYTES, problem);
        let block = block_at(&bytes, HEADER_BYTES).ok_or_else(|| damaged("it fails its checksum"))?;
        let sensible = |manifest: &Self| {
            (1..MAX_REVISION).contains(&manifest.revision)
                && (-1..=manifest.revision).contains(&manifest.compacted)
                && manifest.log_base.index <= manifest.applied.index
                && manifest.applied.index < MAX_REVISION as u64
        };
        Self::decode(block).ok().filter(sensible).ok_or_else(|| damaged("it makes no sense"))
    }

    /// Every file that it names must be synced, with its name. After [`Error::Full`] nothing has changed.
    pub fn commit(&self, made: &mut Provisional) -> Result<(), Error> {
        let result = self.write(&made.files);
        // After any other failure the new manifest may or may not be in place.
        if !matches!(result, Err(Error::Full { .. })) {
            made.keep();
        }
        result
    }

    fn write(&self, files: &Files) -> Result<(), Error> {
        let mut block = BlockWriter::new();
        block.bytes.extend(self.encode_to_vec());
        let mut file = files.create(Name::NewManifest)?;
        file.write(0, &[Name::Manifest.header(0), block.finish(HEADER_BYTES as u64)].concat())?;
        file.sync()?;
        files.publish(&mut file, Name::NewManifest, Name::Manifest)
    }
}
