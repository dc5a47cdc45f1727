//! Defragmentation: the live values of sparse segments are copied into new ones, while reads and writes go on.
//!
//! The work is done in *passes*, each over a few segments:
//!
//! 1. This module chooses the segments.
//! 2. A task copies their live values and syncs the copies ([`pass`]).
//! 3. The engine's owner points the index to the copies, a few versions at a time.
//! 4. The next checkpoint finds the old segments unused, and removes them.
//!
//! Passes run by themselves over segments that are wasteful enough. An operator's request for a [`full`]
//! defragmentation runs them until little waste is left anywhere. Addresses are local to a member, so members need not
//! defragment together.
//!
//! Invariants:
//! - The segment that the log is writing to is never copied from.
//! - The index points to a copy only once that is synced, and the copy has the original's length and checksum.

mod full;
mod pass;

use std::collections::BTreeSet;

use crate::engine::Engine;
use crate::segment::SegmentId;
use crate::space::Usage;
use crate::values::ValueWriter;
pub use full::{DefragOutcome, DefragTicket};
use full::{FullDefrag, Stage};
pub(crate) use pass::DefragPass;
use pass::Relocation;

/// A pass copies at most this many segments' worth of values, which bounds the extra room that it needs.
const MAX_SEGMENTS_PER_PASS: u64 = 4;
/// However far the store is over its size target, no more than this many live bytes are copied to reclaim a dead one.
const MAX_COPIED_PER_RECLAIMED: u64 = 7;
/// A value segment up to this size can be half waste by its header alone, and copying it would only make another such.
const TINY_SEGMENT_BYTES: u64 = 1024;
/// How many versions one call of [`Engine::do_index_work`] points to their copies.
const RELOCATIONS_PER_CALL: usize = 256;

/// What the engine remembers between passes.
#[derive(Default)]
pub(crate) struct Defrag {
    pub full: FullDefrag,
    /// See [`Engine::set_size_target`].
    pub size_target: Option<u64>,
    /// The last pass's copies that the index does not point to yet.
    relocations: Vec<Relocation>,
}

impl Defrag {
    pub fn is_relocating(&self) -> bool {
        !self.relocations.is_empty()
    }

    /// Drops a pass that ran out of room, which removes its copies. A later pass takes its segments.
    pub fn abandon_pass(&mut self, pass: DefragPass) {
        if let Stage::Copying { remaining } = &mut self.full.stage {
            remaining.extend(pass.sources);
        }
    }

    /// A snapshot has replaced every segment, which leaves nothing to do.
    pub fn snapshot_installed(&mut self) {
        self.full.finish_all();
        self.relocations.clear();
    }
}

impl Engine {
    /// The next pass, if any segment is worth copying. A full defragmentation that has copied all of its segments
    /// requests its closing checkpoint instead.
    pub(crate) fn begin_defrag_pass(&mut self) -> Option<DefragPass> {
        self.advance_full_defrag();
        let candidates = match &self.defrag.full.stage {
            Stage::Copying { remaining } => remaining.iter().copied().collect(),
            Stage::Checkpointing => return None,
            Stage::Idle | Stage::Rotating { .. } => self.sparse_segments(),
        };
        if candidates.is_empty() {
            return None;
        }

        let sources = self.choose_sources(candidates);
        let newest = self.log.newest_segment();
        assert!(
            !sources.iter().any(|id| id.is_log_from(newest)),
            "a pass is to copy from {sources:?}, while the log is writing to its segment {newest}"
        );
        if let Stage::Copying { remaining } = &mut self.defrag.full.stage {
            remaining.retain(|id| !sources.contains(id));
        }
        let writer = ValueWriter::new(self.files.clone(), self.file_numbers.clone(), self.options.segment_bytes);
        Some(DefragPass::new(self.view.clone(), sources, writer))
    }

    /// Moves a full defragmentation on: to copying once the log has a new segment, and to its checkpoint once nothing
    /// is left to copy.
    fn advance_full_defrag(&mut self) {
        let newest = self.log.newest_segment();
        let stage = &mut self.defrag.full.stage;
        if matches!(*stage, Stage::Rotating { segment } if segment < newest) {
            let segments = self.space.segments.iter();
            let wasteful = segments.filter(|(id, usage)| !id.is_log_from(newest) && has_notable_waste(usage));
            *stage = Stage::Copying { remaining: wasteful.map(|(id, _)| *id).collect() };
        }

        let Stage::Copying { remaining } = stage else {
            return;
        };
        remaining.retain(|id| match self.space.segments.get_mut(id) {
            Some(usage) if usage.live > 0 => true,
            // There is nothing to copy. The file may stay for a follower that needs its entries, but it no longer
            // counts towards the store's size.
            Some(usage) => {
                usage.dropped = 0;
                false
            }
            None => false,
        });
        if remaining.is_empty() {
            *stage = Stage::Checkpointing;
            self.checkpoints.is_requested = true;
        }
    }

    /// The segments that are worth copying without anyone's request.
    fn sparse_segments(&self) -> Vec<SegmentId> {
        let first_replayed = self.log.replay_from().segment;
        let is_over_target = self.defrag.size_target.is_some_and(|target| self.space.size() > target);

        let mut sparse = Vec::new();
        for (id, usage) in &self.space.segments {
            // A segment without live values needs no copying, and one that the log still needs could not be removed.
            if usage.live == 0 || id.is_log_from(first_replayed) {
                continue;
            }
            if !id.is_log() && usage.size <= TINY_SEGMENT_BYTES {
                continue;
            }
            let is_half_dead = usage.live < usage.size / 2;
            let repays_copying = usage.live / MAX_COPIED_PER_RECLAIMED < usage.dropped;
            if is_half_dead || (is_over_target && repays_copying) {
                sparse.push(*id);
            }
        }
        sparse
    }

    /// The emptiest candidates that fit one pass, and always at least one. On a full disk that is the only one, and
    /// the room that it frees pays for the next.
    fn choose_sources(&self, mut candidates: Vec<SegmentId>) -> BTreeSet<SegmentId> {
        let live_bytes = |id: &SegmentId| self.space.segments[id].live;
        candidates.sort_by_key(live_bytes);

        let mut budget = 0;
        if self.holds_reserve {
            let segment_bytes = self.options.segment_bytes as u64;
            // The copies must not be what fills the disk.
            let half_of_free_space = self.files.available_bytes().unwrap_or(0) / 2;
            budget = half_of_free_space.min(MAX_SEGMENTS_PER_PASS * segment_bytes);

            // Each pass leaves a last segment that may be small. Taking those along keeps them from piling up.
            for (id, usage) in &self.space.segments {
                if !id.is_log() && usage.size < segment_bytes / 8 {
                    candidates.push(*id);
                }
            }
        }

        let mut sources = BTreeSet::new();
        for id in candidates {
            let live = live_bytes(&id);
            if sources.is_empty() || live <= budget {
                budget = budget.saturating_sub(live);
                sources.insert(id);
            }
        }
        sources
    }

    /// Adds a finished pass's segments to the store. [`Self::relocate_some_values`] then points the index to them.
    pub(crate) fn commit_defrag_pass(&mut self, mut pass: DefragPass) {
        let pending = self.defrag.relocations.len();
        assert!(pending == 0, "a pass has ended while {pending} copies of the one before are not in the index");

        pass.writer.new_files.keep();
        for (id, file) in pass.new_segments {
            self.space.segments.insert(id, Usage::unreferenced(file.size as u64));
            self.view.segments.insert(id, file.mapping);
        }
        // The sources' dead values count as reclaimed from here on, even if a follower keeps a file a while longer.
        for id in &pass.sources {
            if let Some(usage) = self.space.segments.get_mut(id) {
                usage.dropped = 0;
            }
        }
        self.defrag.relocations = pass.relocations;
    }

    /// Points a bounded number of versions to the copies of their values.
    pub(crate) fn relocate_some_values(&mut self) {
        let relocations = &mut self.defrag.relocations;
        let kept = relocations.len().saturating_sub(RELOCATIONS_PER_CALL);
        for Relocation { version, from, to } in relocations.drain(kept..) {
            assert!(from.len == to.len && from.crc == to.crc, "the value at {to:?} is no copy of that at {from:?}");
            // The version may have been swept while its value was being copied.
            if let Some(relocated) = self.view.index.relocate(&version, from, to) {
                self.space.move_reference(from, to);
                self.checkpoints.note_relocated(relocated);
            }
        }
        if relocations.is_empty() {
            // The list can be large, so its memory is given back.
            *relocations = Vec::new();
        }
    }
}

/// Whether a full defragmentation copies a segment: its dropped values exceed about 3% of the live ones, or less than
/// three quarters of the file is live.
fn has_notable_waste(usage: &Usage) -> bool {
    usage.dropped > usage.live / 32 || usage.live < usage.size / 4 * 3
}
