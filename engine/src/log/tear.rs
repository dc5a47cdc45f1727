//! Tells a torn batch, which was never acknowledged, from a damaged one, which may have been.
//!
//! A batch is written over zeros, and a power cut keeps or loses each sector whole. So a bad batch is torn only if one
//! of its sectors is still zeros, or the file ends before it does. If all of its sectors were written, it is damaged.
//!
//! But a value may itself hold a sector of zeros, and damage elsewhere in its batch would then pass for a tear. So a
//! batch that has such a sector ends with a *blank map*: a checksum, one bit for each sector that is set if the sector
//! was written blank, and the map's own length. The map lies where a reader that does not know it expects padding.
//!
//! A "sector" here is the part of a disk's sector that the batch covers, so the first and the last may be short.

use std::ops::Range;

use bytes::{Buf, BufMut};

use super::format::{BATCH_ALIGNMENT, BATCH_HEADER_BYTES, BatchHeader, CHECKSUM_BYTES, Checksummer};

const SECTOR_BYTES: usize = 512;
/// A blank map ends with its own length, so that it can be found when the records before it cannot be read.
const MAP_LENGTH_BYTES: usize = 4;

/// Whether the batch at `offset`, which cannot be read, was never wholly written. That includes there being none.
pub(super) fn is_torn(segment: &[u8], offset: usize, checksummer: Checksummer) -> bool {
    let header = BatchHeader::decode(segment, offset, checksummer);
    let known_len = header.as_ref().map_or(BATCH_HEADER_BYTES, |header| header.len);
    let batch = offset..offset + known_len;
    // A power cut may also lose the growth of the file, whose old end can lie anywhere in a sector.
    if batch.end > segment.len() {
        return true;
    }
    if header.is_none() {
        return is_header_torn(segment, offset);
    }

    match BlankMap::decode(segment, batch.clone(), checksummer) {
        Some(map) => sectors_of(map.covered.clone())
            .enumerate()
            .any(|(number, sector)| is_all_zeros(&segment[sector]) && !map.was_written_blank(number)),
        None => sectors_of(batch).any(|sector| is_all_zeros(&segment[sector])),
    }
}

/// Whether one of the sectors of the unreadable header at `offset` was never written. A header spans at most two.
fn is_header_torn(segment: &[u8], offset: usize) -> bool {
    let within_file = |range: Range<usize>| &segment[range.start..range.end.min(segment.len())];
    let boundary = (offset + 1).next_multiple_of(SECTOR_BYTES);

    // The first sector has the magic, so it is never written blank. Accepting a blank one, and not only zeros, keeps a
    // flipped bit in the free space after the log from being taken for a damaged batch.
    if is_blank(within_file(offset..boundary)) {
        return true;
    }
    let has_second_sector = offset + BATCH_HEADER_BYTES > boundary;
    has_second_sector && is_all_zeros(within_file(boundary..boundary + SECTOR_BYTES))
}

/// Ends a batch that is to lie at `offset` with a blank map, if any of its sectors is blank.
pub(super) fn append_blank_map(batch: &mut Vec<u8>, offset: usize, checksummer: Checksummer) {
    let map_start = batch.len();
    // The sectors are cut by their place in the file, and then used as ranges of `batch`.
    let sectors = sectors_of(offset..offset + map_start).map(|sector| sector.start - offset..sector.end - offset);
    if !sectors.clone().any(|sector| is_blank(&batch[sector])) {
        return;
    }

    let map_len = blank_map_len(sectors.clone().count());
    let bits_start = map_start + CHECKSUM_BYTES;
    batch.resize(map_start + map_len - MAP_LENGTH_BYTES, 0);
    for (number, sector) in sectors.enumerate() {
        if is_blank(&batch[sector]) {
            batch[bits_start + number / 8] |= 1 << (number % 8);
        }
    }
    batch.put_u32_le(map_len as u32);
    checksummer.fill_in(offset + map_start, &mut batch[map_start..]);
}

/// The most that a blank map adds to a batch of `batch_len` bytes, wherever that lies.
pub(super) fn max_blank_map_len(batch_len: usize) -> usize {
    // The batch may begin and end with part of a sector.
    blank_map_len(batch_len / SECTOR_BYTES + 2)
}

fn blank_map_len(sector_count: usize) -> usize {
    (CHECKSUM_BYTES + sector_count.div_ceil(8) + MAP_LENGTH_BYTES).next_multiple_of(BATCH_ALIGNMENT)
}

/// A blank map that has passed its checksum.
struct BlankMap<'a> {
    /// The part of the segment that the map describes: its batch, up to the map itself.
    covered: Range<usize>,
    /// One bit for each sector, lowest first.
    bits: &'a [u8],
}

impl<'a> BlankMap<'a> {
    /// The map at the end of `batch`, if there is one and it is intact.
    fn decode(segment: &'a [u8], batch: Range<usize>, checksummer: Checksummer) -> Option<Self> {
        let map_len = segment.get(batch.end - MAP_LENGTH_BYTES..batch.end)?.get_u32_le() as usize;
        let map_start = batch.end.checked_sub(map_len)?;
        let map = &segment[map_start..batch.end];
        if map_start < batch.start + BATCH_HEADER_BYTES || !checksummer.verify(map_start, map) {
            return None;
        }
        Some(Self { covered: batch.start..map_start, bits: &map[CHECKSUM_BYTES..] })
    }

    fn was_written_blank(&self, sector_number: usize) -> bool {
        let mask = 1 << (sector_number % 8);
        self.bits.get(sector_number / 8).is_some_and(|byte| byte & mask != 0)
    }
}

/// Cuts a range of a file at the boundaries of the disk's sectors.
fn sectors_of(range: Range<usize>) -> impl Iterator<Item = Range<usize>> + Clone {
    let numbers = range.start / SECTOR_BYTES..range.end.div_ceil(SECTOR_BYTES);
    numbers.map(move |number| {
        let sector_start = number * SECTOR_BYTES;
        range.start.max(sector_start)..range.end.min(sector_start + SECTOR_BYTES)
    })
}

fn is_all_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte == 0)
}

/// Whether at most one byte is not zero, so that the bytes look unwritten, or one damaged byte could make them so.
fn is_blank(bytes: &[u8]) -> bool {
    let mut nonzero = bytes.iter().filter(|byte| **byte != 0);
    nonzero.nth(1).is_none()
}
