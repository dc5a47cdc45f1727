//! Snapshots: the store's logical state as one stream of checksummed blocks.
//!
//! The stream holds no addresses, so members that have applied the same entries give the same bytes. It is the magic,
//! the format version, a block of [`SnapshotMeta`], blocks of versions with their values, and an empty block. Both ends
//! hold one block at a time. `staging` turns a stream back into a store.

use std::io::Read;

use bytes::{Buf, Bytes};
use keelson_raft::LogId;
use prost::Message;

use crate::blocks::{BLOCK_HEADER_BYTES, BlockHeader, BlockReader, BlockWriter, MAX_NUMBER, TARGET_BLOCK_BYTES};
use crate::engine::Engine;
use crate::files::FORMAT_VERSION;
use crate::index::{Key, Version, VersionId};
use crate::stored::StoredLogId;
use crate::view::View;
use crate::{Error, LeaseId, MAX_ENTRY_BYTES, Revision, SnapshotDefect};

/// The bytes that every snapshot begins with.
pub const SNAPSHOT_MAGIC: &[u8; 8] = b"KEELSONS";
/// The magic and the format version.
const PREAMBLE_BYTES: usize = SNAPSHOT_MAGIC.len() + size_of::<u32>();
/// No valid block is larger, since a block is closed by the first version that takes it past its target size.
const MAX_BLOCK_BYTES: usize = 2 * MAX_ENTRY_BYTES;
/// Stands in for a file's path in messages.
const STREAM_NAME: &str = "the snapshot";

/// All that a snapshot holds beside the versions of keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SnapshotMeta {
    /// The last entry that the snapshot covers.
    pub applied: LogId,
    /// The store's revision, which may be newer than any version that it retains.
    pub revision: Revision,
    /// The oldest readable revision, or [`Revision::NEVER_COMPACTED`].
    pub compacted: Revision,
    /// The caller's own state as of `applied`.
    pub state: Bytes,
}

impl Default for SnapshotMeta {
    /// Describes an empty store.
    fn default() -> Self {
        Self {
            applied: LogId::default(),
            revision: Revision::FIRST,
            compacted: Revision::NEVER_COMPACTED,
            state: Bytes::new(),
        }
    }
}

impl SnapshotMeta {
    /// Whether the numbers are in range and agree with one another. A good checksum does not prove that.
    pub(crate) fn is_valid(&self) -> bool {
        (Revision::FIRST..Revision(MAX_NUMBER)).contains(&self.revision)
            && (Revision::NEVER_COMPACTED..=self.revision).contains(&self.compacted)
            && self.applied.index.0 < MAX_NUMBER as u64
    }

    fn encode(&self) -> Vec<u8> {
        let stored = StoredMeta {
            applied: self.applied.into(),
            revision: self.revision.0,
            compacted: self.compacted.0,
            state: self.state.clone(),
        };
        stored.encode_to_vec()
    }

    /// Gives `None` unless the result is valid.
    fn decode(payload: Bytes) -> Option<Self> {
        let stored = StoredMeta::decode(payload).ok()?;
        let meta = Self {
            applied: stored.applied.into(),
            revision: Revision(stored.revision),
            compacted: Revision(stored.compacted),
            state: stored.state,
        };
        meta.is_valid().then_some(meta)
    }
}

/// A [`SnapshotMeta`] as it is stored. The field numbers are part of the format.
#[derive(Clone, PartialEq, Message)]
struct StoredMeta {
    #[prost(message, required, tag = 1)]
    applied: StoredLogId,
    #[prost(int64, tag = 2)]
    revision: i64,
    #[prost(sint64, tag = 3)]
    compacted: i64,
    #[prost(bytes = "bytes", tag = 4)]
    state: Bytes,
}

/// One version with its key and value, apart from any store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// It is never empty.
    pub key: Bytes,
    /// It is empty for a deletion.
    pub value: Bytes,
    /// The revision of the transaction that made this version.
    pub mod_revision: Revision,
    /// How many changes that transaction had made before this one.
    pub sub_revision: u32,
    /// The revision at which the key was last created, or zero for a deletion.
    pub create_revision: Revision,
    /// How many puts the key has had since it was created. Zero marks a deletion.
    pub version: i64,
    /// The lease that the key is attached to, or [`LeaseId::NONE`].
    pub lease: LeaseId,
}

impl Record {
    /// Pairs a version with its `value`, which [`View::value`] reads.
    pub fn new(version: &Version, value: Bytes) -> Self {
        Self {
            key: Bytes::copy_from_slice(version.key()),
            value,
            mod_revision: version.mod_revision(),
            sub_revision: version.sub_revision(),
            create_revision: version.create_revision,
            version: version.version,
            lease: version.lease,
        }
    }
}

impl Engine {
    /// A snapshot as of the last applied entry, with the caller's own `state`. It may be read on any thread.
    pub fn snapshot(&self, state: Bytes) -> SnapshotWriter {
        SnapshotWriter::new(self.view.clone(), self.applied(), state)
    }
}

/// An iterator over the pieces of a snapshot's stream, which ends after an error.
///
/// It keeps the space of its view's segments in use, so its owner must not keep it for ever.
pub struct SnapshotWriter {
    view: View,
    meta: SnapshotMeta,
    /// How many bytes were given so far.
    offset: u64,
    last_written: Option<VersionId>,
    has_ended: bool,
}

impl SnapshotWriter {
    /// A snapshot of `view`, which must be the state as of the entry `applied`.
    pub fn new(view: View, applied: LogId, state: Bytes) -> Self {
        let meta = SnapshotMeta { applied, revision: view.revision, compacted: view.compacted, state };
        Self { view, meta, offset: 0, last_written: None, has_ended: false }
    }

    /// What the stream's first block says.
    pub fn meta(&self) -> &SnapshotMeta {
        &self.meta
    }

    fn first_piece(&self) -> Vec<u8> {
        let mut block = BlockWriter::new();
        block.put_bytes(&self.meta.encode());

        let mut piece = SNAPSHOT_MAGIC.to_vec();
        piece.extend(FORMAT_VERSION.to_le_bytes());
        piece.extend(block.finish(PREAMBLE_BYTES as u64));
        piece
    }

    /// The next block of versions. Once there are none left it is empty, and ends the stream.
    fn next_block(&mut self) -> Result<Vec<u8>, Error> {
        let mut block = BlockWriter::new();
        for version in self.view.versions_after(self.last_written.clone()) {
            block.put_version(version);
            block.put_bytes(&self.view.value(version)?);
            self.last_written = Some(version.id.clone());
            if block.payload_len() >= TARGET_BLOCK_BYTES {
                break;
            }
        }
        self.has_ended = block.payload_len() == 0;
        Ok(block.finish(self.offset))
    }
}

impl Iterator for SnapshotWriter {
    type Item = Result<Bytes, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        let piece = if self.offset == 0 {
            Ok(self.first_piece())
        } else {
            self.next_block()
        };
        match &piece {
            Ok(piece) => self.offset += piece.len() as u64,
            Err(_) => self.has_ended = true,
        }
        Some(piece.map(Bytes::from))
    }
}

/// Reads and checks a snapshot's stream. It reads no further than the stream's end, so something else may follow.
pub struct SnapshotReader<R> {
    source: R,
    meta: SnapshotMeta,
    /// How many bytes were read from `source`.
    offset: u64,
    /// The part of the current block that is not decoded yet.
    payload: Bytes,
    decoder: BlockReader,
    last_read: Option<VersionId>,
    has_ended: bool,
}

impl<R: Read> SnapshotReader<R> {
    /// Reads the stream up to the end of its [`SnapshotMeta`].
    pub fn new(source: R) -> Result<Self, Error> {
        let mut reader = Self {
            source,
            meta: SnapshotMeta::default(),
            offset: 0,
            payload: Bytes::new(),
            decoder: BlockReader::default(),
            last_read: None,
            has_ended: false,
        };
        reader.read_preamble()?;
        let payload = reader.read_block()?;
        reader.meta = SnapshotMeta::decode(payload).ok_or_else(|| reader.defect(SnapshotDefect::MetaInvalid))?;
        Ok(reader)
    }

    /// What the stream's first block says.
    pub fn meta(&self) -> &SnapshotMeta {
        &self.meta
    }

    /// The next version, by key and then newest first, or `None` after the last.
    pub fn next_record(&mut self) -> Result<Option<Record>, Error> {
        if self.payload.is_empty() && !self.has_ended {
            self.payload = self.read_block()?;
            self.decoder.begin_block();
            self.has_ended = self.payload.is_empty();
        }
        if self.has_ended {
            return Ok(None);
        }

        let Some(fields) = self.decoder.read_version(&mut self.payload) else {
            return Err(self.defect(SnapshotDefect::BlockInvalid));
        };
        let version = fields.with_key(Key::new(self.decoder.key()));
        if version.value_len() > self.payload.len() || version.mod_revision() > self.meta.revision {
            return Err(self.defect(SnapshotDefect::BlockInvalid));
        }
        // A version that came twice could be a put and a deletion, and would be installed as neither.
        let previous = self.last_read.replace(version.id.clone());
        if previous.is_some_and(|previous| previous >= version.id) {
            return Err(self.defect(SnapshotDefect::OutOfOrder));
        }

        let value = self.payload.split_to(version.value_len());
        Ok(Some(Record::new(&version, value)))
    }

    fn read_preamble(&mut self) -> Result<(), Error> {
        let mut preamble = self.read_bytes(PREAMBLE_BYTES)?;
        let magic = preamble.split_to(SNAPSHOT_MAGIC.len());
        if magic != SNAPSHOT_MAGIC[..] {
            return Err(Error::BadSnapshot { offset: 0, problem: SnapshotDefect::WrongMagic });
        }
        match preamble.get_u32_le() {
            FORMAT_VERSION => Ok(()),
            0 => Err(self.defect(SnapshotDefect::HeaderInvalid)),
            version => Err(Error::NewerFormat { path: STREAM_NAME.into(), version }),
        }
    }

    /// Reads the next block, and gives its payload.
    fn read_block(&mut self) -> Result<Bytes, Error> {
        let offset = self.offset;
        let corrupt = Error::BadSnapshot { offset, problem: SnapshotDefect::BlockChecksum };

        let header = match BlockHeader::decode(&self.read_bytes(BLOCK_HEADER_BYTES)?) {
            Some(header) if header.payload_len <= MAX_BLOCK_BYTES => header,
            _ => return Err(corrupt),
        };
        let payload = self.read_bytes(header.payload_len)?;
        if !header.matches(offset, &payload) {
            return Err(corrupt);
        }
        Ok(payload)
    }

    /// Reads exactly `len` bytes. A large buffer grows as the bytes arrive, so that a damaged length costs no memory.
    fn read_bytes(&mut self, len: usize) -> Result<Bytes, Error> {
        let mut bytes = Vec::with_capacity(len.min(2 * TARGET_BLOCK_BYTES));
        if let Err(cause) = self.source.by_ref().take(len as u64).read_to_end(&mut bytes) {
            return Err(Error::Io { action: "read", path: STREAM_NAME.into(), cause });
        }
        self.offset += bytes.len() as u64;
        if bytes.len() < len {
            return Err(self.defect(SnapshotDefect::Truncated));
        }
        Ok(bytes.into())
    }

    /// The error for a defect at the place that reading has reached.
    fn defect(&self, problem: SnapshotDefect) -> Error {
        Error::BadSnapshot { offset: self.offset, problem }
    }
}
