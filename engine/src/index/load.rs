//! Reads the index file as one ordered stream of versions.
//!
//! Checkpoints and restores sort what they append, so the file is a series of long ordered stretches. Merging those
//! compares only keys that are in the processor's cache, and needs no copy of the whole.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use super::file::{Extent, read};
use super::{Key, Version};
use crate::blocks::{BLOCK_HEADER_BYTES, BlockReader, Keyless, block_at};
use crate::files::{Files, HEADER_BYTES, Name};
use crate::{Error, Revision};

/// Shows `take` the versions that a compaction at `compacted` leaves, in order. The whole file is checked first.
pub(crate) fn load<T>(
    files: &Files,
    extent: Extent,
    compacted: Revision,
    take: impl FnOnce(&mut dyn Iterator<Item = Version>) -> T,
) -> Result<T, Error> {
    let name = Name::Index(extent.number);
    let bytes = files.map(name)?.bytes();
    let mut blocks = Vec::new();
    let mut offset = HEADER_BYTES;
    while (offset as u64) < extent.len {
        let payload =
            block_at(&bytes, offset).ok_or_else(|| files.damaged(name, offset, "a block fails its checksum"))?;
        blocks.push(Block { offset, payload });
        offset += BLOCK_HEADER_BYTES + payload.len();
    }
    // The next checkpoint would append in the middle of a block, or of the header.
    if offset as u64 != extent.len {
        return Err(files.damaged(name, offset, "it does not end where the manifest says"));
    }
    let stretches = stretches(&blocks).map_err(|offset| files.damaged(name, offset, "a block makes no sense"))?;
    let merge = Merge { stretches: stretches.into(), last: None };
    Ok(take(&mut merge.filter(|version| version.expiry() > compacted)))
}

struct Block<'a> {
    offset: usize,
    payload: &'a [u8],
}

/// A record, and the way to those after it.
#[derive(Clone, Default)]
struct Cursor<'a> {
    /// Holds the record's key.
    reader: BlockReader,
    record: Keyless,
    /// Counts records from the start of the file.
    number: u64,
    rest: &'a [u8],
    blocks: &'a [Block<'a>],
    block_offset: usize,
}

impl Cursor<'_> {
    /// Returns whether there was another record, or else the offset of a block that makes no sense.
    fn advance(&mut self) -> Result<bool, usize> {
        while self.rest.is_empty() {
            let Some((next, later)) = self.blocks.split_first() else {
                return Ok(false);
            };
            (self.rest, self.block_offset, self.blocks) = (next.payload, next.offset, later);
            self.reader.key.clear();
        }
        self.record = read(&mut self.reader, &mut self.rest).ok_or(self.block_offset)?;
        self.number += 1;
        Ok(true)
    }

    fn order(&self) -> (&[u8], Reverse<(Revision, u32)>) {
        (&self.reader.key, Reverse((self.record.revision, self.record.sub)))
    }
}

/// Records in order, from the cursor's up to the one numbered `last`.
struct Stretch<'a> {
    cursor: Box<Cursor<'a>>,
    last: u64,
}

fn stretches<'a>(blocks: &'a [Block<'a>]) -> Result<Vec<Stretch<'a>>, usize> {
    let mut found = Vec::<Stretch>::new();
    let mut cursor = Cursor { blocks, ..Cursor::default() };
    let mut last_key = Vec::new();
    let mut last_age = Reverse((Revision::ZERO, 0));
    while cursor.advance()? {
        let (key, age) = cursor.order();
        match found.last_mut() {
            Some(stretch) if (key, age) >= (&last_key, last_age) => stretch.last = cursor.number,
            _ => found.push(Stretch { cursor: Box::new(cursor.clone()), last: cursor.number }),
        }
        key.clone_into(&mut last_key);
        last_age = age;
    }
    Ok(found)
}

/// The greatest comes next. Of two records of one version, that is the earlier in the file.
impl Ord for Stretch<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.cursor.order(), other.last).cmp(&(self.cursor.order(), self.last))
    }
}

impl PartialOrd for Stretch<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Stretch<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Stretch<'_> {}

struct Merge<'a> {
    stretches: BinaryHeap<Stretch<'a>>,
    /// Held back, since a later record may replace it.
    last: Option<Version>,
}

impl Iterator for Merge<'_> {
    type Item = Version;

    fn next(&mut self) -> Option<Version> {
        while let Some(mut stretch) = self.stretches.peek_mut() {
            let Cursor { reader, record, .. } = &*stretch.cursor;
            let same_key = self.last.as_ref().filter(|last| last.key() == reader.key);
            let mut next = record.of(same_key.map_or_else(|| Key::new(&reader.key), |last| last.stamp.key.clone()));
            let replaces = same_key.is_some_and(|last| last.stamp == next.stamp);
            if let Some(last) = same_key {
                // An end, once recorded, stands. A restored file does not record ends at all.
                next.until = next.until.min(if replaces { last.until } else { last.mod_revision() });
            }
            if stretch.cursor.number == stretch.last || stretch.cursor.advance() != Ok(true) {
                PeekMut::pop(stretch);
            }
            if let Some(done) = self.last.replace(next).filter(|_| !replaces) {
                return Some(done);
            }
        }
        self.last.take()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let records: u64 = self.stretches.iter().map(|stretch| stretch.last + 1 - stretch.cursor.number).sum();
        (0, Some(records as usize + 1))
    }
}
