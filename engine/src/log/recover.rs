//! Reads the log back after a start, and tells a torn last batch from damage.
//!
//! Only the very last batch can be torn, and its sectors may have reached the disk in any order. So a bad batch is
//! dropped only if one of its sectors was never written, and nothing shows that it was synced: no later batch, no later
//! segment, and no checkpoint past it.

use std::collections::VecDeque;
use std::ops::Range;

use keelson_raft::{HardState, Index, LogId};

use super::format::{self, ALIGNMENT, BATCH_HEADER_BYTES, BatchHeader, Seal};
use super::{Log, Position, Slot, Writer, tear};
use crate::Error;
use crate::files::{Files, HEADER_BYTES, Mapped, Name};
use crate::manifest::Manifest;
use crate::segment::{SegmentId, Segments};

pub(crate) struct Recovered {
    pub log: Log,
    /// The segments that were read.
    pub segments: Vec<(SegmentId, Mapped)>,
    /// The last good batch of the last segment, which may never have been synced.
    pub last_batch: Range<usize>,
    /// Whether a half-written batch followed it.
    pub torn: bool,
}

/// `newest` is the highest number among the log's files.
pub(crate) fn recover(
    files: &Files,
    manifest: &Manifest,
    newest: u32,
    segment_bytes: usize,
) -> Result<Recovered, Error> {
    let from = manifest.replay_from;
    let through = manifest.log_end;
    let numbers = from.segment.max(1)..=newest.max(through.segment);
    let mapped = numbers.clone().map(|number| files.map(Name::Log(number))).collect::<Result<Vec<_>, _>>()?;
    let mut log = Log {
        segments: Segments::new(files.clone()),
        salt: manifest.salt,
        base: manifest.log_base,
        last: manifest.log_base,
        terms: VecDeque::new(),
        unusual: VecDeque::new(),
        slots: VecDeque::new(),
        recent: VecDeque::new(),
        hard: manifest.hard_state,
        replay_from: from,
        end: from,
        writer: None,
        replaced_from: None,
    };
    let mut last_batch = 0..0;
    let mut torn = false;
    for (at, number) in numbers.clone().enumerate() {
        let sealed_at = mapped.get(at + 1).map(|next| next.extra as usize);
        let bytes = mapped[at].bytes();
        let seal = Seal::new(manifest.salt, number);
        let mut offset = if number == from.segment {
            from.offset as usize
        } else {
            HEADER_BYTES
        };
        let checkpointed = if number == through.segment { through.offset as usize } else { 0 };
        if bytes.len() < sealed_at.unwrap_or(checkpointed).max(offset) {
            return Err(files.damaged(Name::Log(number), bytes.len(), "the file is cut short"));
        }
        last_batch = 0..0;
        while sealed_at.is_none_or(|end| offset < end) {
            let position = Position { segment: number, offset: offset as u32 };
            let damaged = |offset, problem| files.damaged(Name::Log(number), offset, problem);
            match read_batch(&bytes, offset, seal) {
                Ok((header, records)) => {
                    log.replay(&header, position, &records).map_err(|problem| damaged(offset, problem))?;
                    last_batch = offset..offset + header.len;
                    offset = last_batch.end;
                }
                Err(bad) if sealed_at.is_some() || position < through || has_batch_after(&bytes, offset, seal) => {
                    return Err(damaged(bad, "a record that was synced fails its checksum"));
                }
                Err(bad) if !tear::is_torn(&bytes, offset, seal) => {
                    return Err(damaged(bad, "the last batch was wholly written, and fails its checksum"));
                }
                Err(_) => {
                    torn = bytes.iter().skip(offset).any(|byte| *byte != 0);
                    break;
                }
            }
        }
        log.end = Position { segment: number, offset: offset as u32 };
        log.segments.insert(SegmentId::log(number), mapped[at].mapping.clone());
    }
    log.hard.commit = log.hard.commit.max(manifest.applied.index);
    if log.hard.commit > log.last.index || log.term(manifest.applied.index) != Some(manifest.applied.term) {
        let name = Name::Log(log.end.segment);
        return Err(files.damaged(name, log.end.offset as usize, "the log ends before its committed entries do"));
    }
    log.writer = Some(Box::new(Writer::new(files.clone(), manifest.salt, segment_bytes, log.end)));
    Ok(Recovered { log, segments: numbers.map(SegmentId::log).zip(mapped).collect(), last_batch, torn })
}

struct Found {
    offset: u32,
    len: u32,
    kind: u8,
}

/// Gives the header and the records, or the offset of the first bad part.
fn read_batch(segment: &[u8], offset: usize, seal: Seal) -> Result<(BatchHeader, Vec<Found>), usize> {
    let header = BatchHeader::decode(segment, offset, seal).ok_or(offset)?;
    let through_batch = segment.get(..offset + header.len).ok_or(offset)?;
    let mut records = Vec::new();
    let mut start = offset + BATCH_HEADER_BYTES;
    for _ in 0..header.count {
        let (kind, len) = format::record_shape(&through_batch[start..]).ok_or(start)?;
        through_batch.get(start..start + len).filter(|record| seal.holds(start, record)).ok_or(start)?;
        records.push(Found { offset: start as u32, len: len as u32, kind });
        start += len;
    }
    Ok((header, records))
}

fn has_batch_after(segment: &[u8], offset: usize, seal: Seal) -> bool {
    (offset + ALIGNMENT..segment.len())
        .step_by(ALIGNMENT)
        .any(|at| BatchHeader::decode(segment, at, seal).is_some())
}

impl Log {
    fn replay(&mut self, header: &BatchHeader, batch: Position, records: &[Found]) -> Result<(), &'static str> {
        self.hard = HardState { commit: header.hard.commit.max(self.hard.commit), ..header.hard };
        if records.is_empty() {
            return Ok(());
        }
        if header.first.index > self.last.index.next() {
            return Err("entries are missing before this batch");
        }
        if header.first.index <= self.base.index {
            // What was read so far followed entries that this batch replaces.
            let replay_from = self.replay_from;
            self.reset(self.base, self.hard);
            self.replay_from = replay_from;
        }
        for (index, &Found { offset, len, kind }) in header.first.index.through(Index::MAX).zip(records) {
            if index > self.base.index {
                self.note(LogId { index, term: header.first.term }, kind);
                self.slots.push_back(Slot { batch, record: offset, len });
            }
        }
        Ok(())
    }
}
