//! Snapshots: the store's logical state as one stream of checksummed blocks, the same on every member.
//!
//! After the magic and the format version come a block of [`SnapshotMeta`], blocks of versions with their values, and
//! an empty block. Both ends hold one block at a time.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use keelson_raft::LogId;
use prost::Message;

use crate::blocks::{BLOCK_BYTES, BLOCK_HEADER_BYTES, BlockReader, BlockWriter, MAX_NUMBER, block_holds, block_len};
use crate::engine::Engine;
use crate::files::FORMAT_VERSION;
use crate::index::{Key, Stamp};
use crate::stored::StoredLogId;
use crate::view::View;
use crate::{Error, LeaseId, MAX_ENTRY_BYTES, Revision};

pub const SNAPSHOT_MAGIC: &[u8; 8] = b"KEELSONS";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SnapshotMeta {
    pub applied: LogId,
    pub revision: Revision,
    pub compacted: Revision,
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

impl From<StoredMeta> for SnapshotMeta {
    fn from(stored: StoredMeta) -> Self {
        Self {
            applied: stored.applied.into(),
            revision: Revision(stored.revision),
            compacted: Revision(stored.compacted),
            state: stored.state,
        }
    }
}

impl From<&SnapshotMeta> for StoredMeta {
    fn from(meta: &SnapshotMeta) -> Self {
        Self {
            applied: meta.applied.into(),
            revision: meta.revision.0,
            compacted: meta.compacted.0,
            state: meta.state.clone(),
        }
    }
}

#[derive(Clone, PartialEq, Message)]
struct StoredMeta {
    #[prost(message, required, tag = 1)]
    pub applied: StoredLogId,
    #[prost(int64, tag = 2)]
    pub revision: i64,
    #[prost(sint64, tag = 3)]
    pub compacted: i64,
    /// The caller's own state.
    #[prost(bytes = "bytes", tag = 4)]
    pub state: Bytes,
}

impl SnapshotMeta {
    pub(crate) fn is_sensible(&self) -> bool {
        (Revision::FIRST..Revision(MAX_NUMBER)).contains(&self.revision)
            && (Revision::NEVER_COMPACTED..=self.revision).contains(&self.compacted)
            && self.applied.index.0 < MAX_NUMBER as u64
    }
}

/// One version with its value. A deletion has version 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub key: Bytes,
    pub value: Bytes,
    pub mod_revision: Revision,
    pub sub_revision: u32,
    pub create_revision: Revision,
    pub version: i64,
    pub lease: LeaseId,
}

/// Gives the stream in pieces. It pins its view's segments, so its owner must not keep it for ever.
pub struct SnapshotWriter {
    view: View,
    meta: SnapshotMeta,
    offset: u64,
    after: Option<Stamp>,
    ended: bool,
}

impl Engine {
    pub fn snapshot(&self, state: Bytes) -> SnapshotWriter {
        SnapshotWriter::new(self.view.clone(), self.applied, state)
    }
}

impl SnapshotWriter {
    pub fn new(view: View, applied: LogId, state: Bytes) -> Self {
        let meta = SnapshotMeta { applied, revision: view.revision, compacted: view.compacted, state };
        Self { view, meta, offset: 0, after: None, ended: false }
    }

    pub fn meta(&self) -> &SnapshotMeta {
        &self.meta
    }

    fn piece(&mut self) -> Result<Vec<u8>, Error> {
        let mut block = BlockWriter::new();
        if self.offset == 0 {
            let mut piece = [&SNAPSHOT_MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
            block.bytes.extend(StoredMeta::from(&self.meta).encode_to_vec());
            piece.extend(block.finish(piece.len() as u64));
            return Ok(piece);
        }
        for version in self.view.versions_after(self.after.clone()) {
            block.version(version);
            block.bytes.extend_from_slice(&self.view.value(version)?);
            self.after = Some(version.stamp.clone());
            if block.payload_len() >= BLOCK_BYTES {
                break;
            }
        }
        self.ended = block.payload_len() == 0;
        Ok(block.finish(self.offset))
    }
}

impl Iterator for SnapshotWriter {
    type Item = Result<Bytes, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let piece = (!self.ended).then(|| self.piece())?;
        match &piece {
            Ok(piece) => self.offset += piece.len() as u64,
            Err(_) => self.ended = true,
        }
        Some(piece.map(Bytes::from))
    }
}

/// Reads no further than the stream's end, so something else may follow it.
pub struct SnapshotReader<R> {
    source: R,
    meta: SnapshotMeta,
    offset: u64,
    payload: Bytes,
    block: BlockReader,
    last: Option<Stamp>,
    ended: bool,
}

impl<R: Read> SnapshotReader<R> {
    pub fn new(source: R) -> Result<Self, Error> {
        let (meta, payload, block) = Default::default();
        let mut reader = Self { source, meta, offset: 0, payload, block, last: None, ended: false };
        let mut start = reader.read(SNAPSHOT_MAGIC.len() + 4)?;
        if start.split_to(SNAPSHOT_MAGIC.len()) != SNAPSHOT_MAGIC[..] {
            return Err(Error::BadSnapshot { offset: 0, problem: "it is not a Keelson snapshot" });
        }
        match start.get_u32_le() {
            FORMAT_VERSION => {}
            0 => return Err(reader.bad("its header is damaged")),
            version => return Err(Error::NewerFormat { path: "the snapshot".into(), version }),
        }
        let meta = StoredMeta::decode(reader.read_block()?)
            .ok()
            .map(SnapshotMeta::from)
            .filter(SnapshotMeta::is_sensible);
        reader.meta = meta.ok_or_else(|| reader.bad("its description makes no sense"))?;
        Ok(reader)
    }

    pub fn meta(&self) -> &SnapshotMeta {
        &self.meta
    }

    /// The next version, or `None` after the last.
    pub fn next_record(&mut self) -> Result<Option<Record>, Error> {
        if self.payload.is_empty() && !self.ended {
            (self.payload, self.block) = (self.read_block()?, BlockReader::default());
            self.ended = self.payload.is_empty();
        }
        if self.ended {
            return Ok(None);
        }
        let version = (self.block.version(&mut self.payload).map(|read| read.of(Key::new(&self.block.key))))
            .filter(|version| version.value_len() <= self.payload.len() && version.mod_revision() <= self.meta.revision)
            .ok_or_else(|| self.bad("a block makes no sense"))?;
        // A version that came twice could be a put and a deletion, and would be installed as neither.
        if self.last.replace(version.stamp.clone()).is_some_and(|last| last >= version.stamp) {
            return Err(self.bad("a version is repeated or out of order"));
        }
        Ok(Some(Record {
            key: Bytes::copy_from_slice(version.key()),
            value: self.payload.split_to(version.value_len()),
            mod_revision: version.mod_revision(),
            sub_revision: version.sub_revision(),
            create_revision: version.create_revision,
            version: version.version,
            lease: version.lease,
        }))
    }

    fn read_block(&mut self) -> Result<Bytes, Error> {
        let start = self.offset;
        let damaged = Error::BadSnapshot { offset: start, problem: "a block fails its checksum" };
        let header = self.read(BLOCK_HEADER_BYTES)?;
        let Some(len) = block_len(&header).filter(|len| *len <= 2 * MAX_ENTRY_BYTES) else {
            return Err(damaged);
        };
        let payload = self.read(len)?;
        if block_holds(start, &header, &payload) {
            Ok(payload)
        } else {
            Err(damaged)
        }
    }

    /// Allocates as the bytes arrive, so that a damaged length costs nothing.
    fn read(&mut self, len: usize) -> Result<Bytes, Error> {
        let mut bytes = Vec::with_capacity(len.min(2 * BLOCK_BYTES));
        let unreadable = |cause: io::Error| Error::Io { action: "read", path: "the snapshot".into(), cause };
        self.offset += (&mut self.source).take(len as u64).read_to_end(&mut bytes).map_err(unreadable)? as u64;
        if bytes.len() < len {
            Err(self.bad("it is cut short"))
        } else {
            Ok(bytes.into())
        }
    }

    fn bad(&self, problem: &'static str) -> Error {
        Error::BadSnapshot { offset: self.offset, problem }
    }
}
