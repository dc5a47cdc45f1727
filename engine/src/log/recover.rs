//! Reads the log back at a start.
//!
//! The hard part is a batch that fails its checksum. If a power cut tore it, it was never acknowledged, and is dropped.
//! If it was damaged later, it may have been acknowledged, and the start must be refused.
//!
//! Only the very last batch can be torn, since each is written after the one before is synced. So a bad batch is
//! dropped only if both of these hold:
//! - Nothing shows that it was synced: no later batch, no later segment, and no checkpoint past it.
//! - One of its sectors was never written, which [`super::tear`] decides.

use std::collections::VecDeque;
use std::ops::Range;

use keelson_raft::{HardState, Index, LogId};

use super::format::{BATCH_ALIGNMENT, BATCH_HEADER_BYTES, BatchHeader, Checksummer, RecordHeader};
use super::{Log, LogPosition, RecordLocation, Writer, tear};
use crate::files::{FileName, Files, HEADER_BYTES, MappedFile};
use crate::manifest::Manifest;
use crate::segment::{SegmentId, Segments};
use crate::{Damage, Error};

/// What [`recover`] found.
pub(crate) struct Recovered {
    pub log: Log,
    /// The segments that were read.
    pub segments: Vec<(SegmentId, MappedFile)>,
    /// Where the last good batch lies in the newest segment, if that has any to replay. It may never have been synced.
    pub last_batch: Range<usize>,
    /// Whether a half-written batch followed it.
    pub torn: bool,
}

/// Rebuilds the log from the batches that follow the manifest's `replay_from`. It changes no file.
///
/// `newest_on_disk` is the highest number among the log's files.
pub(crate) fn recover(
    files: &Files,
    manifest: &Manifest,
    newest_on_disk: u32,
    segment_bytes: usize,
) -> Result<Recovered, Error> {
    // Segments are numbered from one without gaps, so every number in this range must have its file.
    let numbers = manifest.replay_from.segment.max(1)..=newest_on_disk.max(manifest.log_end.segment);
    let mut mapped = Vec::new();
    for number in numbers.clone() {
        mapped.push(files.map(FileName::Log(number))?);
    }

    let mut log = Log::before_replay(files, manifest);
    let mut tail = Tail::default();
    for (position, number) in numbers.clone().enumerate() {
        let file = &mapped[position];
        let segment = SegmentReplay {
            files,
            manifest,
            number,
            bytes: &file.bytes(),
            checksummer: Checksummer::new(manifest.salt, number),
            known_end: mapped.get(position + 1).map(|next| next.header_extra as usize),
        };
        tail = segment.replay_into(&mut log)?;
        log.end = LogPosition { segment: number, offset: tail.end as u32 };
        log.segments.insert(SegmentId::log(number), file.mapping.clone());
    }

    // A checkpoint may have applied entries before any batch recorded that they were committed.
    log.hard_state.commit = log.hard_state.commit.max(manifest.applied.index);
    let holds_committed = log.hard_state.commit <= log.last.index;
    let holds_applied = log.term(manifest.applied.index) == Some(manifest.applied.term);
    if !holds_committed || !holds_applied {
        let name = FileName::Log(log.end.segment);
        return Err(files.damaged(name, log.end.offset as usize, Damage::CommittedEntriesMissing));
    }

    log.loaded_through = log.last.index;
    log.writer = Some(Box::new(Writer::new(files.clone(), manifest.salt, segment_bytes, log.end)));
    let segments = numbers.map(SegmentId::log).zip(mapped).collect();
    Ok(Recovered { log, segments, last_batch: tail.last_batch, torn: tail.torn })
}

/// One segment that is being read back.
struct SegmentReplay<'a> {
    files: &'a Files,
    manifest: &'a Manifest,
    number: u32,
    bytes: &'a [u8],
    checksummer: Checksummer,
    /// Where the segment's batches end, according to the next segment's header. The newest segment has no such record.
    known_end: Option<usize>,
}

/// How a segment's batches end.
#[derive(Default)]
struct Tail {
    /// The offset after the last good batch.
    end: usize,
    /// The last batch that was replayed. It is empty if there was none.
    last_batch: Range<usize>,
    /// Whether anything but zeros follows, in the newest segment.
    torn: bool,
}

/// A batch whose header and records all pass their checksums.
struct Batch {
    header: BatchHeader,
    records: Vec<BatchRecord>,
}

struct BatchRecord {
    offset: u32,
    len: u32,
    kind: u8,
}

/// The first part of a batch, its header or a record, that is not all there or fails its checksum.
struct BadPart {
    offset: usize,
}

impl SegmentReplay<'_> {
    fn replay_into(&self, log: &mut Log) -> Result<Tail, Error> {
        let Manifest { replay_from, log_end, .. } = *self.manifest;
        let mut offset = if self.number == replay_from.segment {
            replay_from.offset as usize
        } else {
            HEADER_BYTES
        };
        let checkpointed_end = if self.number == log_end.segment {
            log_end.offset as usize
        } else {
            0
        };
        let min_len = self.known_end.unwrap_or(checkpointed_end).max(offset);
        if self.bytes.len() < min_len {
            return Err(self.damaged(self.bytes.len(), Damage::FileTruncated));
        }

        let mut last_batch = 0..0;
        while self.known_end.is_none_or(|end| offset < end) {
            match self.read_batch(offset) {
                Ok(batch) => {
                    log.replay(&batch, self.position(offset)).map_err(|problem| self.damaged(offset, problem))?;
                    last_batch = offset..offset + batch.header.len;
                    offset = last_batch.end;
                }
                // The unwritten space after the newest batch ends the loop in this way too.
                Err(bad_part) => {
                    self.check_never_acknowledged(offset, bad_part)?;
                    let torn = self.bytes.iter().skip(offset).any(|byte| *byte != 0);
                    return Ok(Tail { end: offset, last_batch, torn });
                }
            }
        }
        Ok(Tail { end: offset, last_batch, torn: false })
    }

    fn read_batch(&self, offset: usize) -> Result<Batch, BadPart> {
        let header = BatchHeader::decode(self.bytes, offset, self.checksummer).ok_or(BadPart { offset })?;
        // Offsets in this slice are those of the file, and no record can reach past the batch's end.
        let bytes = self.bytes.get(..offset + header.len).ok_or(BadPart { offset })?;

        let mut records = Vec::new();
        let mut offset = offset + BATCH_HEADER_BYTES;
        for _ in 0..header.entry_count {
            let RecordHeader { kind, record_len } = RecordHeader::decode(&bytes[offset..]).ok_or(BadPart { offset })?;
            let record = bytes.get(offset..offset + record_len).ok_or(BadPart { offset })?;
            if !self.checksummer.verify(offset, record) {
                return Err(BadPart { offset });
            }
            records.push(BatchRecord { offset: offset as u32, len: record_len as u32, kind });
            offset += record_len;
        }
        Ok(Batch { header, records })
    }

    /// Succeeds only if the unreadable batch at `offset` is torn, or was never begun.
    fn check_never_acknowledged(&self, offset: usize, bad_part: BadPart) -> Result<(), Error> {
        let has_later_segment = self.known_end.is_some();
        let is_checkpointed = self.position(offset) < self.manifest.log_end;
        if has_later_segment || is_checkpointed || self.has_batch_after(offset) {
            return Err(self.damaged(bad_part.offset, Damage::SyncedBatchChecksum));
        }
        if !tear::is_torn(self.bytes, offset, self.checksummer) {
            return Err(self.damaged(bad_part.offset, Damage::LastBatchChecksum));
        }
        Ok(())
    }

    /// The bad batch's length cannot be trusted, so this tries every offset at which a header could lie.
    fn has_batch_after(&self, offset: usize) -> bool {
        (offset + BATCH_ALIGNMENT..self.bytes.len())
            .step_by(BATCH_ALIGNMENT)
            .any(|candidate| BatchHeader::decode(self.bytes, candidate, self.checksummer).is_some())
    }

    fn position(&self, offset: usize) -> LogPosition {
        LogPosition { segment: self.number, offset: offset as u32 }
    }

    fn damaged(&self, offset: usize, problem: Damage) -> Error {
        self.files.damaged(FileName::Log(self.number), offset, problem)
    }
}

impl Log {
    /// A log that has the manifest's base, and no entries yet.
    fn before_replay(files: &Files, manifest: &Manifest) -> Self {
        Self {
            segments: Segments::new(files.clone()),
            salt: manifest.salt,
            base: manifest.log_base,
            applied: manifest.applied,
            last: manifest.log_base,
            term_starts: VecDeque::new(),
            special_entries: VecDeque::new(),
            locations: VecDeque::new(),
            in_memory: VecDeque::new(),
            loaded_through: manifest.log_base.index,
            hard_state: manifest.hard_state,
            replay_from: manifest.replay_from,
            end: manifest.replay_from,
            writer: None,
            replaced_from: None,
        }
    }

    /// Takes in a batch that lies at `position`. Its entries replace any that were read before from their index on.
    fn replay(&mut self, batch: &Batch, position: LogPosition) -> Result<(), Damage> {
        let BatchHeader { first, hard_state, .. } = batch.header;
        self.hard_state = HardState { commit: hard_state.commit.max(self.hard_state.commit), ..hard_state };
        if batch.records.is_empty() {
            return Ok(());
        }
        if first.index > self.last.index.next() {
            return Err(Damage::LogGap);
        }
        if first.index <= self.base.index {
            // The batch replaces entries that are forgotten already, and so also all that were read after them.
            self.clear_entries();
        }

        for (index, record) in first.index.through(Index::MAX).zip(&batch.records) {
            if index > self.base.index {
                self.set_last(LogId { index, term: first.term }, record.kind);
                self.locations
                    .push_back(RecordLocation { batch: position, offset: record.offset, len: record.len });
            }
        }
        Ok(())
    }
}
