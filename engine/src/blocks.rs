//! Checksummed blocks of versions, as the index file and snapshots hold them.
//!
//! A block is its length, a checksum seeded with its offset, and its payload. Within a block each key is stored as
//! what it adds to the one before.

use bytes::{Buf, BufMut};
use prost::encoding::{decode_varint, encode_varint};

use crate::files::checksum;
use crate::index::{FOREVER, Key, Stamp, Version};
use crate::segment::Address;
use crate::{LeaseId, Revision};

pub(crate) const BLOCK_HEADER_BYTES: usize = 8;
/// A block is closed once it passes this size.
pub(crate) const BLOCK_BYTES: usize = 256 << 10;
/// Revisions stay far enough from the end of their type that arithmetic on them cannot overflow.
pub(crate) const MAX_NUMBER: i64 = 1 << 62;

pub(crate) fn block_len(header: &[u8]) -> Option<usize> {
    Some(header.get(..BLOCK_HEADER_BYTES)?.get_u32_le() as usize)
}

pub(crate) fn block_holds(offset: u64, header: &[u8], payload: &[u8]) -> bool {
    (&header[4..]).get_u32_le() == block_checksum(offset, payload)
}

fn block_checksum(offset: u64, payload: &[u8]) -> u32 {
    checksum(crc32fast::hash(&offset.to_le_bytes()), payload)
}

/// The payload of the block at `offset`, if it is whole.
pub(crate) fn block_at(file: &[u8], offset: usize) -> Option<&[u8]> {
    let (header, rest) = file.get(offset..)?.split_at_checked(BLOCK_HEADER_BYTES)?;
    rest.get(..block_len(header)?).filter(|payload| block_holds(offset as u64, header, payload))
}

pub(crate) struct BlockWriter {
    pub bytes: Vec<u8>,
    last_key: Option<Key>,
}

impl BlockWriter {
    pub fn new() -> Self {
        Self { bytes: vec![0; BLOCK_HEADER_BYTES], last_key: None }
    }

    pub fn payload_len(&self) -> usize {
        self.bytes.len() - BLOCK_HEADER_BYTES
    }

    pub fn number(&mut self, number: u64) {
        encode_varint(number, &mut self.bytes);
    }

    /// Writes what a version is on every member. The caller adds where or what its value is.
    pub fn version(&mut self, version: &Version) {
        let key = version.key();
        let last = self.last_key.replace(version.stamp.key.clone());
        let shared = last.map_or(0, |last| last.bytes().iter().zip(key).take_while(|(a, b)| a == b).count());
        self.number(shared as u64);
        self.number((key.len() - shared) as u64);
        self.bytes.put_slice(&key[shared..]);
        self.number(version.stamp.revision.0 as u64);
        self.number(version.stamp.sub.into());
        self.number(version.version as u64);
        if !version.is_deletion() {
            self.number(version.create_revision.0 as u64);
            self.number(version.lease.0 as u64);
            self.number(version.value.len.into());
        }
    }

    /// Closes the block, which is to lie at `offset`, and starts the next.
    pub fn finish(&mut self, offset: u64) -> Vec<u8> {
        let mut block = std::mem::replace(self, Self::new()).bytes;
        let (mut header, payload) = block.split_at_mut(BLOCK_HEADER_BYTES);
        header.put_u32_le(payload.len() as u32);
        header.put_u32_le(block_checksum(offset, payload));
        block
    }
}

/// A version as it is read, before its key is allocated.
#[derive(Clone, Copy, Default)]
pub(crate) struct Keyless {
    pub revision: Revision,
    pub sub: u32,
    pub until: Revision,
    pub create_revision: Revision,
    pub version: i64,
    pub lease: LeaseId,
    pub value: Address,
}

impl Keyless {
    pub fn of(self, key: Key) -> Version {
        let Self { revision, sub, until, create_revision, version, lease, value } = self;
        Version { stamp: Stamp { key, revision, sub }, until, create_revision, version, lease, value }
    }
}

/// Reads the versions of one block. Every method gives `None` for bytes that make no sense.
#[derive(Clone, Default)]
pub(crate) struct BlockReader {
    /// Of the version that was read last.
    pub key: Vec<u8>,
}

impl BlockReader {
    pub fn number<N: TryFrom<u64>>(payload: &mut impl Buf) -> Option<N> {
        decode_varint(payload).ok()?.try_into().ok()
    }

    /// The version comes as if it were its key's newest, and with only its value's length.
    pub fn version(&mut self, payload: &mut impl Buf) -> Option<Keyless> {
        let (shared, added): (usize, usize) = (Self::number(payload)?, Self::number(payload)?);
        if shared > self.key.len() || shared + added.min(1) == 0 {
            return None;
        }
        self.key.truncate(shared);
        self.key.extend_from_slice(payload.chunk().get(..added)?);
        payload.advance(added);
        let revision = Revision(Self::number(payload).filter(|revision| *revision < MAX_NUMBER)?);
        let deletion = Keyless { revision, sub: Self::number(payload)?, until: revision, ..Keyless::default() };
        Some(match Self::number(payload).filter(|version| *version < MAX_NUMBER)? {
            0 => deletion,
            version => Keyless {
                until: FOREVER,
                version,
                create_revision: Revision(Self::number(payload).filter(|revision| *revision < MAX_NUMBER)?),
                lease: LeaseId(Self::number::<u64>(payload)? as i64),
                value: Address { len: Self::number(payload)?, ..Address::default() },
                ..deletion
            },
        })
    }
}
