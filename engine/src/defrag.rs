//! Defragmentation: the live values of sparse segments are copied into new ones, while reads and writes go on.
//!
//! A round copies and syncs off the engine's thread, and then swaps addresses there in small steps. The emptied
//! segments go with the next checkpoint. Addresses are local, so members need not defragment together.

use std::collections::BTreeSet;

use crate::Error;
use crate::engine::Engine;
use crate::files::{Mapped, Name};
use crate::index::Stamp;
use crate::index::file::SYNC_EVERY_BYTES;
use crate::segment::{Address, SegmentId};
use crate::space::Usage;
use crate::values::ValueWriter;
use crate::view::View;

/// A round copies at most this many segments' worth, which bounds the extra room that it needs.
const ROUND_SEGMENTS: u64 = 4;
/// What a round writes at once beside the log, and so the most of it that the log's sync can queue behind.
const SLICE_BYTES: u64 = 384 << 10;
/// However large the store is, no more than this many live bytes are copied to reclaim a dead one.
const MAX_COPIED_PER_RECLAIMED: u64 = 7;
const SWAPS_PER_STEP: usize = 256;

/// Names one request for a full defragmentation, so that its outcome can be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DefragTicket(pub(crate) u64);

/// How a full defragmentation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefragOutcome {
    /// The wasted space is reclaimed.
    Finished,
    /// The disk had no room for the copies, even without the reserve.
    DiskFull,
}

#[derive(Default)]
pub(crate) struct Defrag {
    /// Full passes, by number: the last one asked for, begun and ended.
    pub asked: u64,
    begun: u64,
    pub ended: u64,
    /// Whether the last one to end ran out of room.
    pub failed: bool,
    /// See `Engine::set_size_target`.
    pub size_goal: Option<u64>,
    pass: Pass,
    /// Copies that the index does not point to yet.
    swaps: Vec<Move>,
}

#[derive(Default)]
enum Pass {
    #[default]
    None,
    /// Waiting for the log to leave this segment, so that it can be emptied too.
    Sealing(u32),
    Copying(BTreeSet<SegmentId>),
    Saving,
}

struct Move {
    stamp: Stamp,
    from: Address,
    to: Address,
}

pub(crate) struct Round {
    /// Let go before the copying: while it is held, every leaf that a write changes exists twice.
    view: Option<View>,
    victims: BTreeSet<SegmentId>,
    writer: ValueWriter,
    moves: Vec<Move>,
    segments: Vec<(SegmentId, Mapped)>,
}

impl Round {
    /// Copies in key order, so that a range of keys ends up side by side.
    pub fn run(&mut self, pause: &mut dyn FnMut() -> bool) -> Result<(), Error> {
        let view = self.view.take().expect("a round runs once");
        let moving = view
            .versions()
            .filter(|version| version.value.len > 0 && self.victims.contains(&version.value.segment));
        self.moves.extend(moving.map(|version| Move {
            stamp: version.stamp.clone(),
            from: version.value,
            to: version.value,
        }));
        let sources = view.segments.clone();
        let mut slice_left = SLICE_BYTES;
        drop(view);

        // Versions that share a value are neighbours.
        for sharers in self.moves.chunk_by_mut(|a, b| a.from == b.from) {
            let from = sharers[0].from;
            let to = self.writer.add(&sources.value(from)?, from.crc)?;
            sharers.iter_mut().for_each(|each| each.to = to);
            slice_left = slice_left.saturating_sub(from.len.into());
            if slice_left == 0 {
                self.writer.sync()?;
                slice_left = if pause() { SLICE_BYTES } else { SYNC_EVERY_BYTES };
            }
        }
        self.writer.finish()?;
        sources.files.sync()?;
        for id in &self.writer.segments {
            self.segments.push((*id, sources.files.map(id.name())?));
        }
        Ok(())
    }
}

impl Defrag {
    pub fn wants_new_segment(&self, newest: u32) -> bool {
        matches!(self.pass, Pass::Sealing(sealed) if sealed >= newest)
    }

    pub fn is_swapping(&self) -> bool {
        !self.swaps.is_empty()
    }

    pub fn ask(&mut self, newest: u32) -> u64 {
        self.asked = self.begun + 1;
        self.begin(newest);
        self.asked
    }

    fn begin(&mut self, newest: u32) {
        if matches!(self.pass, Pass::None) && self.asked > self.begun {
            (self.begun, self.pass) = (self.asked, Pass::Sealing(newest));
        }
    }

    fn end(&mut self, failed: bool, newest: u32) {
        (self.ended, self.failed, self.pass) = (self.begun, failed, Pass::None);
        self.begin(newest);
    }

    /// A task has ended, or has run out of room. That ends a pass that was waiting for it.
    pub fn task_ended(&mut self, full: bool, newest: u32) {
        match self.pass {
            Pass::Saving => self.end(full, newest),
            Pass::Sealing(_) | Pass::Copying(_) if full => self.end(true, newest),
            _ => {}
        }
    }

    /// Even without the reserve, the log has no room. Its writes must not wait for a new segment as well.
    pub fn log_is_full(&mut self, newest: u32) {
        if self.wants_new_segment(newest) {
            self.end(true, newest);
        }
    }

    /// Drops a round that ran out of room, and leaves its segments to a later one.
    pub fn put_back(&mut self, round: Round) {
        if let Pass::Copying(left) = &mut self.pass {
            left.extend(round.victims);
        }
    }

    /// A snapshot has replaced every segment, which leaves nothing to do.
    pub fn void(&mut self) {
        (self.begun, self.ended, self.failed, self.pass) = (self.asked, self.asked, false, Pass::None);
        self.swaps.clear();
    }
}

impl Engine {
    /// The next round of a full pass, or else of the background work. May ask for a checkpoint instead.
    pub(crate) fn begin_round(&mut self) -> Option<Round> {
        let newest = self.log.end().segment;
        if matches!(self.defrag.pass, Pass::Sealing(sealed) if sealed < newest) {
            let wasteful = |usage: &Usage| usage.dropped > usage.live / 32 || usage.live < usage.size / 4 * 3;
            let sealed = self.space.segments.iter().filter(|(id, usage)| !id.is_log_from(newest) && wasteful(usage));
            self.defrag.pass = Pass::Copying(sealed.map(|(id, _)| *id).collect());
        }
        let candidates: Vec<SegmentId> = match &mut self.defrag.pass {
            Pass::Copying(left) => {
                left.retain(|id| match self.space.segments.get_mut(id) {
                    // All that keeps an empty one is a follower that may need its entries.
                    Some(usage) if usage.live == 0 => {
                        usage.dropped = 0;
                        false
                    }
                    kept => kept.is_some(),
                });
                if left.is_empty() {
                    (self.defrag.pass, self.checkpoints.wanted) = (Pass::Saving, true);
                    return None;
                }
                left.iter().copied().collect()
            }
            _ => {
                let needed_from = self.log.replay_from().segment;
                let is_crowded = self.defrag.size_goal.is_some_and(|goal| self.space.size() > goal);
                let sparse = |usage: &Usage| {
                    let is_half_dead = usage.live < usage.size / 2;
                    let repays_copying = usage.live / MAX_COPIED_PER_RECLAIMED < usage.dropped;
                    usage.live > 0 && (is_half_dead || (is_crowded && repays_copying))
                };
                let old =
                    self.space.segments.iter().filter(|(id, usage)| !id.is_log_from(needed_from) && sparse(usage));
                // A value segment can be sparse by its header alone, and copying it would only make another.
                old.filter(|(id, usage)| matches!(id.name(), Name::Log(_)) || usage.size > 1024)
                    .map(|(id, _)| *id)
                    .collect()
            }
        };
        let victims = self.choose(candidates);
        if let Pass::Copying(left) = &mut self.defrag.pass {
            left.retain(|id| !victims.contains(id));
        }
        let files = self.view.segments.files.clone();
        (!victims.is_empty()).then(|| Round {
            view: Some(self.view.clone()),
            victims,
            writer: ValueWriter::new(files, self.numbers.clone(), self.options.segment_bytes),
            moves: Vec::new(),
            segments: Vec::new(),
        })
    }

    /// The emptiest candidates that fit one round. On a full disk that is one, whose room pays for the next.
    fn choose(&self, mut candidates: Vec<SegmentId>) -> BTreeSet<SegmentId> {
        let live = |id: &SegmentId| self.space.segments[id].live;
        let segment_bytes = self.options.segment_bytes as u64;
        candidates.sort_by_key(live);
        let mut budget = 0;
        if !candidates.is_empty() && self.reserve_held {
            // Copies must not be what fills the disk.
            budget = (ROUND_SEGMENTS * segment_bytes).min(self.view.segments.files.available_bytes().unwrap_or(0) / 2);
            // Each round leaves a small last segment. Taking those along keeps them from piling up.
            let small = |(id, usage): &(&SegmentId, &Usage)| {
                matches!(id.name(), Name::Values(_)) && usage.size < segment_bytes / 8
            };
            candidates.extend(self.space.segments.iter().filter(small).map(|(id, _)| *id));
        }
        let mut victims = BTreeSet::new();
        for id in candidates {
            if victims.is_empty() || live(&id) <= budget {
                budget = budget.saturating_sub(live(&id));
                victims.insert(id);
            }
        }
        victims
    }

    pub(crate) fn end_round(&mut self, mut round: Round) {
        round.writer.made.keep();
        for (id, mapped) in round.segments {
            self.space.segments.insert(id, Usage { size: mapped.size as u64, ..Usage::default() });
            self.view.segments.insert(id, mapped.mapping);
        }
        for id in &round.victims {
            self.space.segments.entry(*id).and_modify(|usage| usage.dropped = 0);
        }
        self.defrag.swaps = round.moves;
    }

    pub(crate) fn swap_some(&mut self) {
        let swaps = &mut self.defrag.swaps;
        for Move { stamp, from, to } in swaps.drain(swaps.len().saturating_sub(SWAPS_PER_STEP)..) {
            if let Some(version) = self.view.index.relocate(&stamp, from, to) {
                self.space.relocate(from, to);
                self.checkpoints.moved(version);
            }
        }
        if swaps.is_empty() {
            *swaps = Vec::new();
        }
    }
}
