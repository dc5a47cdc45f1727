//! Tells a torn batch, which was never acknowledged, from a damaged one, which may have been.
//!
//! A batch is written over zeros, a sector at a time. So it is torn only if one of its sectors is still zeros or the
//! file ends before it does, and a bad batch whose sectors were all written is damaged.
//!
//! A value may hold a sector of zeros too. A batch that has such a sector ends with a blank map, which says so. The
//! map lies where a reader that does not know it expects padding.

use std::ops::Range;

use bytes::{Buf, BufMut};

use super::format::{ALIGNMENT, BATCH_HEADER_BYTES, BatchHeader, Seal};

const SECTOR_BYTES: usize = 512;
const CHECKSUM_BYTES: usize = 4;
/// A blank map ends with its own length, so that it can be found when the records before it cannot be read.
const LENGTH_BYTES: usize = 4;

/// The most that a blank map adds to a batch of `batch_len` bytes, wherever that lies.
pub(super) fn max_blank_map_len(batch_len: usize) -> usize {
    blank_map_len(batch_len / SECTOR_BYTES + 2)
}

fn blank_map_len(sectors: usize) -> usize {
    (CHECKSUM_BYTES + sectors.div_ceil(8) + LENGTH_BYTES).next_multiple_of(ALIGNMENT)
}

/// Cuts a range of a file at the borders of its sectors.
fn by_sector(range: Range<usize>) -> impl Iterator<Item = Range<usize>> + Clone {
    let sectors = range.start / SECTOR_BYTES..range.end.div_ceil(SECTOR_BYTES);
    sectors.map(move |sector| range.start.max(sector * SECTOR_BYTES)..range.end.min((sector + 1) * SECTOR_BYTES))
}

/// Whether these bytes are zeros, or one damaged byte could make them so.
fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().filter(|byte| **byte != 0).nth(1).is_none()
}

/// Ends a batch that is to lie at `offset` with a blank map, if it needs one.
pub(super) fn append_blank_map(batch: &mut Vec<u8>, offset: usize, seal: Seal) {
    let start = batch.len();
    let sectors = by_sector(offset..offset + start);
    let in_batch = |sector: Range<usize>| sector.start - offset..sector.end - offset;
    if !sectors.clone().any(|sector| is_blank(&batch[in_batch(sector)])) {
        return;
    }
    let len = blank_map_len(sectors.clone().count());
    batch.resize(start + len - LENGTH_BYTES, 0);
    for (number, sector) in sectors.enumerate() {
        if is_blank(&batch[in_batch(sector)]) {
            batch[start + CHECKSUM_BYTES + number / 8] |= 1 << (number % 8);
        }
    }
    batch.put_u32_le(len as u32);
    seal.stamp(offset + start, &mut batch[start..]);
}

struct BlankMap<'a> {
    /// The header and the records.
    covers: Range<usize>,
    /// One for each sector, set if it was written blank.
    bits: &'a [u8],
}

impl<'a> BlankMap<'a> {
    fn read(segment: &'a [u8], batch: Range<usize>, seal: Seal) -> Option<Self> {
        let len = segment.get(batch.end - LENGTH_BYTES..batch.end)?.get_u32_le() as usize;
        let start = batch.end.checked_sub(len)?;
        let map = &segment[start..batch.end];
        if start < batch.start + BATCH_HEADER_BYTES || !seal.holds(start, map) {
            return None;
        }
        Some(Self { covers: batch.start..start, bits: &map[CHECKSUM_BYTES..] })
    }

    fn lists(&self, number: usize) -> bool {
        self.bits.get(number / 8).is_some_and(|byte| byte >> (number % 8) & 1 == 1)
    }
}

/// Whether the batch at `offset`, which cannot be read, was never wholly written. So it is if there is none at all.
pub(super) fn is_torn(segment: &[u8], offset: usize, seal: Seal) -> bool {
    // A power cut may also lose the growth of the file, whose old end can lie anywhere in a sector.
    let header = BatchHeader::decode(segment, offset, seal);
    let len = header.as_ref().map_or(BATCH_HEADER_BYTES, |header| header.len);
    if offset + len > segment.len() {
        return true;
    }
    let found = |range: Range<usize>| &segment[range.start..range.end.min(segment.len())];
    let is_unwritten = |range: Range<usize>| found(range).iter().all(|byte| *byte == 0);

    let Some(header) = header else {
        let next_sector = (offset + 1).next_multiple_of(SECTOR_BYTES);
        // A header's magic is never blank, so a flipped bit in the free space after the log is no lost batch.
        let lacks_start = is_blank(found(offset..next_sector));
        let spans_two_sectors = offset + BATCH_HEADER_BYTES > next_sector;
        return lacks_start || (spans_two_sectors && is_unwritten(next_sector..next_sector + SECTOR_BYTES));
    };
    let batch = offset..offset + header.len;
    match BlankMap::read(segment, batch.clone(), seal) {
        Some(map) => {
            let mut sectors = by_sector(map.covers.clone()).enumerate();
            sectors.any(|(number, sector)| is_unwritten(sector) && !map.lists(number))
        }
        None => by_sector(batch).any(is_unwritten),
    }
}
