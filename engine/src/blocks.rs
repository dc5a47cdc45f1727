//! Checksummed blocks, of which the manifest, the index file and snapshots are made.
//!
//! A block is the length of its payload, a checksum and the payload. The checksum covers the block's offset too, so a
//! block is valid in only one place.
//!
//! In the index file and in snapshots, a payload is a series of versions. This module encodes the fields that are the
//! same on every member, and the caller adds the value or its address. A key is stored as what it adds to the key
//! before it in the same block.

use bytes::{Buf, BufMut};
use prost::encoding::{decode_varint, encode_varint};

use crate::files::seeded_checksum;
use crate::index::{ChangeId, Key, STILL_CURRENT, Version, VersionId};
use crate::segment::Address;
use crate::{LeaseId, Revision};

pub(crate) const BLOCK_HEADER_BYTES: usize = 8;
/// A block of versions is closed once its payload reaches this size.
pub(crate) const TARGET_BLOCK_BYTES: usize = 256 << 10;
/// Every stored revision, version number and log index is below this, so that arithmetic on them cannot overflow.
pub(crate) const MAX_NUMBER: i64 = 1 << 62;

/// What precedes a block's payload.
pub(crate) struct BlockHeader {
    pub payload_len: usize,
    checksum: u32,
}

impl BlockHeader {
    /// Gives `None` if `bytes` is too short.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.get(..BLOCK_HEADER_BYTES)?;
        Some(Self { payload_len: fields.get_u32_le() as usize, checksum: fields.get_u32_le() })
    }

    /// Whether `payload` is what was written for the block at `offset`.
    pub fn matches(&self, offset: u64, payload: &[u8]) -> bool {
        self.checksum == block_checksum(offset, payload)
    }
}

fn block_checksum(offset: u64, payload: &[u8]) -> u32 {
    seeded_checksum(crc32fast::hash(&offset.to_le_bytes()), payload)
}

/// The payload of the block at `offset` in `file`, if the block is all there and passes its checksum.
pub(crate) fn read_block(file: &[u8], offset: usize) -> Option<&[u8]> {
    let block = file.get(offset..)?;
    let header = BlockHeader::decode(block)?;
    let payload = block[BLOCK_HEADER_BYTES..].get(..header.payload_len)?;
    header.matches(offset as u64, payload).then_some(payload)
}

/// Builds blocks, one after another.
pub(crate) struct BlockWriter {
    /// Room for the header, and then the payload so far.
    bytes: Vec<u8>,
    /// The key of the last version in this block.
    previous_key: Option<Key>,
}

impl BlockWriter {
    pub fn new() -> Self {
        Self { bytes: vec![0; BLOCK_HEADER_BYTES], previous_key: None }
    }

    pub fn payload_len(&self) -> usize {
        self.bytes.len() - BLOCK_HEADER_BYTES
    }

    pub fn put_bytes(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn put_varint(&mut self, number: u64) {
        encode_varint(number, &mut self.bytes);
    }

    /// Writes the fields of a version that are the same on every member. The last is the length of a put's value.
    pub fn put_version(&mut self, version: &Version) {
        let key = version.key();
        let shared_len = match &self.previous_key {
            Some(previous) => common_prefix_len(previous.bytes(), key),
            None => 0,
        };
        self.previous_key = Some(version.id.key.clone());
        self.put_varint(shared_len as u64);
        self.put_varint((key.len() - shared_len) as u64);
        self.put_bytes(&key[shared_len..]);

        self.put_varint(version.mod_revision().0 as u64);
        self.put_varint(version.sub_revision().into());
        self.put_varint(version.version as u64);
        if !version.is_deletion() {
            self.put_varint(version.create_revision.0 as u64);
            self.put_varint(version.lease.0 as u64);
            self.put_varint(version.value.len.into());
        }
    }

    /// Returns the block, which must be written at `offset`, and starts an empty one.
    pub fn finish(&mut self, offset: u64) -> Vec<u8> {
        let mut block = std::mem::replace(self, Self::new()).bytes;
        let (mut header, payload) = block.split_at_mut(BLOCK_HEADER_BYTES);
        header.put_u32_le(payload.len() as u32);
        header.put_u32_le(block_checksum(offset, payload));
        block
    }
}

fn common_prefix_len(left: &[u8], right: &[u8]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}

/// A [`Version`] without its key. A start decodes every record of the index file, and allocates keys only for the
/// versions that it needs.
#[derive(Clone, Copy, Default)]
pub(crate) struct VersionFields {
    pub change: ChangeId,
    pub until: Revision,
    pub create_revision: Revision,
    pub version: i64,
    pub lease: LeaseId,
    pub value: Address,
}

impl VersionFields {
    pub fn is_deletion(&self) -> bool {
        self.version == 0
    }

    pub fn with_key(self, key: Key) -> Version {
        let Self { change, until, create_revision, version, lease, value } = self;
        Version { id: VersionId { key, change }, until, create_revision, version, lease, value }
    }
}

/// Decodes the versions of one block, in order.
#[derive(Clone, Default)]
pub(crate) struct BlockReader {
    key: Vec<u8>,
}

impl BlockReader {
    /// The key of the version that was read last.
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// Forgets the last key, which the next block's first key cannot build on.
    pub fn begin_block(&mut self) {
        self.key.clear();
    }

    /// Reads what [`BlockWriter::put_version`] wrote, or gives `None` if the bytes are invalid.
    ///
    /// A put comes as if it were its key's current version, and its address has only the length filled in.
    pub fn read_version(&mut self, payload: &mut impl Buf) -> Option<VersionFields> {
        self.read_key(payload)?;
        let revision = Revision(read_bounded(payload)?);
        let change = ChangeId { revision, sub: read_varint(payload)? };
        let version = read_bounded(payload)?;
        if version == 0 {
            return Some(VersionFields { change, until: revision, ..VersionFields::default() });
        }

        let create_revision = Revision(read_bounded(payload)?);
        let lease = LeaseId(read_varint::<u64>(payload)? as i64);
        let value = Address { len: read_varint(payload)?, ..Address::EMPTY };
        Some(VersionFields { change, until: STILL_CURRENT, create_revision, version, lease, value })
    }

    fn read_key(&mut self, payload: &mut impl Buf) -> Option<()> {
        let shared_len: usize = read_varint(payload)?;
        let suffix_len: usize = read_varint(payload)?;
        let is_empty = shared_len == 0 && suffix_len == 0;
        if is_empty || shared_len > self.key.len() {
            return None;
        }
        self.key.truncate(shared_len);
        self.key.extend_from_slice(payload.chunk().get(..suffix_len)?);
        payload.advance(suffix_len);
        Some(())
    }
}

/// Gives `None` if the varint is malformed, or does not fit `N`.
pub(crate) fn read_varint<N: TryFrom<u64>>(payload: &mut impl Buf) -> Option<N> {
    decode_varint(payload).ok()?.try_into().ok()
}

/// Reads a varint that must be below [`MAX_NUMBER`].
fn read_bounded(payload: &mut impl Buf) -> Option<i64> {
    read_varint(payload).filter(|number| *number < MAX_NUMBER)
}
