//! Loads the index from its file.
//!
//! Checkpoints and restores sort what they append, so the file is a series of long sorted runs. Loading finds those
//! runs in one pass, and then merges them straight into the tree. That compares only keys that are in the processor's
//! cache, and needs no copy of the whole file.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use super::file::{IndexExtent, read_record};
use super::{ChangeId, Key, KeyIndex, Version};
use crate::blocks::{BLOCK_HEADER_BYTES, BlockReader, VersionFields, read_block};
use crate::files::{FileName, Files, HEADER_BYTES};
use crate::{Damage, Error, Revision};

/// Builds the index of the versions in `extent` that survive the compaction at `compacted`.
pub(crate) fn load(files: &Files, extent: IndexExtent, compacted: Revision) -> Result<KeyIndex, Error> {
    let name = FileName::Index(extent.number);
    let damaged = |offset, problem| files.damaged(name, offset, problem);
    let bytes = files.map(name)?.bytes();

    let mut blocks = Vec::new();
    let mut offset = HEADER_BYTES;
    while (offset as u64) < extent.len {
        let payload = read_block(&bytes, offset).ok_or_else(|| damaged(offset, Damage::BlockChecksum))?;
        blocks.push(Block { offset, payload });
        offset += BLOCK_HEADER_BYTES + payload.len();
    }
    // Otherwise the next checkpoint would append in the middle of a block, or of the header.
    if offset as u64 != extent.len {
        return Err(damaged(offset, Damage::IndexLength));
    }

    let runs = find_sorted_runs(&blocks).map_err(|invalid| damaged(invalid.offset, Damage::BlockInvalid))?;
    let versions = MergedVersions { runs: runs.into(), held: None };
    let retained = versions.filter(|version| version.survives_compaction(compacted));
    KeyIndex::from_sorted(retained, compacted).ok_or_else(|| damaged(0, Damage::DuplicateChange))
}

/// A block that has passed its checksum.
struct Block<'a> {
    offset: usize,
    payload: &'a [u8],
}

/// A block whose records do not decode.
struct InvalidBlock {
    offset: usize,
}

/// Stands on one record of the file, and can move on to those after it.
#[derive(Clone, Default)]
struct Cursor<'a> {
    record: VersionFields,
    /// Holds the record's key.
    reader: BlockReader,
    /// The record's number in the file, from one. It is zero before the first advance.
    record_number: u64,
    /// The offset of the record's block, and the bytes that follow the record there.
    block_offset: usize,
    rest_of_block: &'a [u8],
    later_blocks: &'a [Block<'a>],
}

impl Cursor<'_> {
    /// Moves to the next record, and returns whether there was one.
    fn advance(&mut self) -> Result<bool, InvalidBlock> {
        while self.rest_of_block.is_empty() {
            let Some(block) = self.later_blocks.split_off_first() else {
                return Ok(false);
            };
            self.block_offset = block.offset;
            self.rest_of_block = block.payload;
            self.reader.begin_block();
        }
        let record = read_record(&mut self.reader, &mut self.rest_of_block);
        self.record = record.ok_or(InvalidBlock { offset: self.block_offset })?;
        self.record_number += 1;
        Ok(true)
    }

    /// Orders records as their versions are ordered: by key, and then newest first.
    fn sort_key(&self) -> (&[u8], Reverse<ChangeId>) {
        (self.reader.key(), Reverse(self.record.change))
    }
}

/// Consecutive records that are in order: the cursor's, and those after it up to `last_record_number`.
struct SortedRun<'a> {
    /// It is boxed so that the heap moves little.
    cursor: Box<Cursor<'a>>,
    last_record_number: u64,
}

/// Divides the file into its longest sorted runs. This decodes every record, so the merge meets no invalid one.
fn find_sorted_runs<'a>(blocks: &'a [Block<'a>]) -> Result<Vec<SortedRun<'a>>, InvalidBlock> {
    let mut runs: Vec<SortedRun> = Vec::new();
    let mut cursor = Cursor { later_blocks: blocks, ..Cursor::default() };
    let mut previous_key = Vec::new();
    let mut previous_change = ChangeId::default();
    while cursor.advance()? {
        let is_in_order = cursor.sort_key() >= (&previous_key, Reverse(previous_change));
        match runs.last_mut() {
            Some(run) if is_in_order => run.last_record_number = cursor.record_number,
            _ => runs.push(SortedRun { cursor: Box::new(cursor.clone()), last_record_number: cursor.record_number }),
        }
        cursor.reader.key().clone_into(&mut previous_key);
        previous_change = cursor.record.change;
    }
    Ok(runs)
}

impl SortedRun<'_> {
    /// Moves to the run's next record, and returns whether there was one.
    fn advance(&mut self) -> bool {
        self.cursor.record_number < self.last_record_number && matches!(self.cursor.advance(), Ok(true))
    }

    fn remaining_records(&self) -> u64 {
        self.last_record_number + 1 - self.cursor.record_number
    }
}

/// A heap gives its greatest item first, so the order is reversed: the greatest run is the one with the lowest record.
/// Of two runs that stand on the same version, it is the one that is earlier in the file.
impl Ord for SortedRun<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_record = self.cursor.sort_key().cmp(&other.cursor.sort_key());
        by_record.then(self.last_record_number.cmp(&other.last_record_number)).reverse()
    }
}

impl PartialOrd for SortedRun<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SortedRun<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for SortedRun<'_> {}

/// Gives each version once, in order, with the address from its last record and the earliest end that is known.
struct MergedVersions<'a> {
    runs: BinaryHeap<SortedRun<'a>>,
    /// The version of the last record taken. It is held back, since a later record may replace it.
    held: Option<Version>,
}

impl MergedVersions<'_> {
    /// Takes the lowest record of all the runs.
    fn take_record(&mut self) -> Option<Version> {
        let mut run = self.runs.peek_mut()?;
        let cursor = &run.cursor;
        let version = match &self.held {
            Some(held) if held.key() == cursor.reader.key() => {
                let mut version = cursor.record.with_key(held.id.key.clone());
                // An end that an earlier record of this version has is kept. Otherwise `held` is the key's next
                // version, which ends this one at the latest. A restored file depends on that, since it records no ends
                // at all.
                let is_same_version = version.id.change == held.id.change;
                let latest_end = if is_same_version { held.until } else { held.mod_revision() };
                version.until = version.until.min(latest_end);
                version
            }
            _ => cursor.record.with_key(Key::new(cursor.reader.key())),
        };
        if !run.advance() {
            PeekMut::pop(run);
        }
        Some(version)
    }
}

impl Iterator for MergedVersions<'_> {
    type Item = Version;

    fn next(&mut self) -> Option<Version> {
        while let Some(version) = self.take_record() {
            let replaces_held = self
                .held
                .as_ref()
                .is_some_and(|held| held.id.change == version.id.change && held.key() == version.key());
            let previous = self.held.replace(version);
            if previous.is_some() && !replaces_held {
                return previous;
            }
        }
        self.held.take()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let records: u64 = self.runs.iter().map(SortedRun::remaining_records).sum();
        (0, Some(records as usize + 1))
    }
}
