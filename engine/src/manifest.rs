//! The manifest: all that a restart needs beside the index file and the log.
//!
//! The manifest is one small file, which is replaced whole by a rename. That rename is what commits a checkpoint, a
//! restore or the install of a snapshot, so the applied index, the data and the caller's state can never disagree.

use bytes::Bytes;
use keelson_raft::{HardState, LogId};
use prost::Message;

use crate::blocks::{BlockWriter, MAX_NUMBER, read_block};
use crate::files::{FileName, Files, HEADER_BYTES};
use crate::index::IndexExtent;
use crate::log::LogPosition;
use crate::new_files::NewFiles;
use crate::stored::{StoredHardState, StoredLogId};
use crate::{Damage, Error, Revision};

/// The state of the store as of one applied entry.
#[derive(Default)]
pub(crate) struct Manifest {
    /// A random number that goes into every checksum of the log.
    pub salt: u32,
    /// The caller's description of the member, fixed when the directory is made.
    pub identity: Bytes,
    /// The caller's own state as of `applied`.
    pub state: Bytes,
    /// The hard state on the disk when the manifest was made. Later batches of the log supersede it.
    pub hard_state: HardState,
    /// The last entry whose changes the index file holds.
    pub applied: LogId,
    /// The store's revision. It has to be stored, since a compaction can drop every version that had it.
    pub revision: Revision,
    /// The oldest readable revision. It is at most `revision`.
    pub compacted: Revision,
    /// The index file, and how much of it counts.
    pub index_file: IndexExtent,
    /// The entry before the first one that the log keeps. It is at most `applied`.
    pub log_base: LogId,
    /// Reading the log from here gives every entry after `log_base`. It is at most `log_end`.
    pub replay_from: LogPosition,
    /// The log was synced at least this far, so a bad batch before it is damaged and not torn.
    pub log_end: LogPosition,
    /// Every segment that the store uses.
    pub segments: Vec<ListedSegment>,
}

/// A segment in the manifest's list.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct ListedSegment {
    /// The number inside a `SegmentId`.
    #[prost(uint32, tag = 1)]
    pub id: u32,
    /// The bytes of values that were compacted away and not yet reclaimed.
    #[prost(uint64, tag = 2)]
    pub dropped: u64,
}

impl Manifest {
    /// Reads and checks the directory's manifest.
    pub fn read(files: &Files) -> Result<Self, Error> {
        let damaged = |problem| files.damaged(FileName::Manifest, HEADER_BYTES, problem);

        let bytes = files.map(FileName::Manifest)?.bytes();
        let payload = read_block(&bytes, HEADER_BYTES).ok_or_else(|| damaged(Damage::ManifestChecksum))?;
        match StoredManifest::decode(payload).map(Self::from) {
            Ok(manifest) if manifest.is_valid() => Ok(manifest),
            _ => Err(damaged(Damage::ManifestInvalid)),
        }
    }

    /// Whether the numbers are in range and agree with one another. A good checksum does not prove that.
    fn is_valid(&self) -> bool {
        (Revision::FIRST..Revision(MAX_NUMBER)).contains(&self.revision)
            && (Revision::NEVER_COMPACTED..=self.revision).contains(&self.compacted)
            && self.log_base.index <= self.applied.index
            && self.applied.index.0 < MAX_NUMBER as u64
            && self.replay_from <= self.log_end
    }

    /// Makes this the directory's manifest, durably, and keeps the `new_files` that it names.
    ///
    /// Every file that the manifest names must be synced already, and so must its name. After [`Error::DiskFull`]
    /// nothing has changed.
    pub fn commit(&self, new_files: &mut NewFiles) -> Result<(), Error> {
        let result = self.write(new_files.files());
        // After any other failure the new manifest may or may not be in place, so its files must stay.
        if !matches!(result, Err(Error::DiskFull { .. })) {
            new_files.keep();
        }
        result
    }

    fn write(&self, files: &Files) -> Result<(), Error> {
        let mut block = BlockWriter::new();
        block.put_bytes(&StoredManifest::from(self).encode_to_vec());
        let contents = [FileName::Manifest.header(0), block.finish(HEADER_BYTES as u64)].concat();

        let mut file = files.create(FileName::NewManifest)?;
        file.write(0, &contents)?;
        file.sync()?;
        files.publish(&mut file, FileName::NewManifest, FileName::Manifest)
    }
}

/// A [`Manifest`] as it is stored. The field numbers are part of the file format.
#[derive(Clone, PartialEq, Message)]
struct StoredManifest {
    #[prost(fixed32, tag = 1)]
    salt: u32,
    #[prost(bytes = "bytes", tag = 2)]
    identity: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    state: Bytes,
    #[prost(message, required, tag = 4)]
    hard_state: StoredHardState,
    #[prost(message, required, tag = 5)]
    applied: StoredLogId,
    #[prost(int64, tag = 6)]
    revision: i64,
    #[prost(sint64, tag = 7)]
    compacted: i64,
    #[prost(message, required, tag = 8)]
    index_file: IndexExtent,
    #[prost(message, required, tag = 9)]
    log_base: StoredLogId,
    #[prost(message, required, tag = 10)]
    replay_from: LogPosition,
    #[prost(message, required, tag = 11)]
    log_end: LogPosition,
    #[prost(message, repeated, tag = 12)]
    segments: Vec<ListedSegment>,
}

impl From<&Manifest> for StoredManifest {
    fn from(manifest: &Manifest) -> Self {
        Self {
            salt: manifest.salt,
            identity: manifest.identity.clone(),
            state: manifest.state.clone(),
            hard_state: manifest.hard_state.into(),
            applied: manifest.applied.into(),
            revision: manifest.revision.0,
            compacted: manifest.compacted.0,
            index_file: manifest.index_file,
            log_base: manifest.log_base.into(),
            replay_from: manifest.replay_from,
            log_end: manifest.log_end,
            segments: manifest.segments.clone(),
        }
    }
}

impl From<StoredManifest> for Manifest {
    fn from(stored: StoredManifest) -> Self {
        Self {
            salt: stored.salt,
            identity: stored.identity,
            state: stored.state,
            hard_state: stored.hard_state.into(),
            applied: stored.applied.into(),
            revision: Revision(stored.revision),
            compacted: Revision(stored.compacted),
            index_file: stored.index_file,
            log_base: stored.log_base.into(),
            replay_from: stored.replay_from,
            log_end: stored.log_end,
            segments: stored.segments,
        }
    }
}
