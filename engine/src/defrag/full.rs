//! The progress of full defragmentations, which an operator asks for and waits on.
//!
//! One runs at a time. A request that arrives during a run is served by the next, since the running one has chosen its
//! segments already. All requests that arrive during the same run share that next one.

use std::collections::BTreeSet;

use crate::segment::SegmentId;

/// Names one request for a full defragmentation, so that its outcome can be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DefragTicket {
    run: u64,
}

/// How a full defragmentation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefragOutcome {
    /// The wasted space is reclaimed.
    Finished,
    /// The disk had no room for the work, even without the reserve.
    DiskFull,
}

/// The runs are numbered from one. The last to have ended is at most the last begun, and that is at most the last
/// requested.
///
/// Several methods take the number of the log's newest segment, because they may begin the next run.
pub(crate) struct FullDefrag {
    last_requested: u64,
    last_begun: u64,
    last_ended: u64,
    last_outcome: DefragOutcome,
    /// How far the run `last_begun` has come.
    pub(super) stage: Stage,
}

/// A run goes through these stages in order.
pub(super) enum Stage {
    /// No run is under way.
    Idle,
    /// Waits for the log to leave this segment, so that it can be emptied too.
    Rotating { segment: u32 },
    /// Runs passes until no segment remains.
    Copying { remaining: BTreeSet<SegmentId> },
    /// Waits for the checkpoint that removes the emptied segments.
    Checkpointing,
}

impl Default for FullDefrag {
    fn default() -> Self {
        Self {
            last_requested: 0,
            last_begun: 0,
            last_ended: 0,
            last_outcome: DefragOutcome::Finished,
            stage: Stage::Idle,
        }
    }
}

impl FullDefrag {
    pub fn request(&mut self, newest_segment: u32) -> DefragTicket {
        self.last_requested = self.last_begun + 1;
        self.begin_if_requested(newest_segment);
        DefragTicket { run: self.last_requested }
    }

    /// The outcome of the latest run, once the ticket's own run has ended.
    pub fn outcome(&self, ticket: DefragTicket) -> Option<DefragOutcome> {
        (self.last_ended >= ticket.run).then_some(self.last_outcome)
    }

    /// Whether the log's next write must begin a new segment.
    pub fn awaits_rotation(&self, newest_segment: u32) -> bool {
        matches!(self.stage, Stage::Rotating { segment } if segment >= newest_segment)
    }

    /// A checkpoint or a pass has ended well. If the run was waiting for its checkpoint, that was it.
    pub fn task_succeeded(&mut self, newest_segment: u32) {
        if matches!(self.stage, Stage::Checkpointing) {
            self.end(DefragOutcome::Finished, newest_segment);
        }
    }

    /// A checkpoint or a pass has no room even without the reserve, which fails the run at any stage.
    pub fn task_had_no_room(&mut self, newest_segment: u32) {
        if !matches!(self.stage, Stage::Idle) {
            self.end(DefragOutcome::DiskFull, newest_segment);
        }
    }

    /// The log has no room even without the reserve. A run that asks for a new segment fails, so that the log's writes
    /// do not need the room for one as well.
    pub fn log_has_no_room(&mut self, newest_segment: u32) {
        if self.awaits_rotation(newest_segment) {
            self.end(DefragOutcome::DiskFull, newest_segment);
        }
    }

    /// Counts every request so far as served.
    pub(super) fn finish_all(&mut self) {
        self.last_begun = self.last_requested;
        self.last_ended = self.last_requested;
        self.last_outcome = DefragOutcome::Finished;
        self.stage = Stage::Idle;
    }

    fn begin_if_requested(&mut self, newest_segment: u32) {
        if matches!(self.stage, Stage::Idle) && self.last_requested > self.last_begun {
            self.last_begun = self.last_requested;
            self.stage = Stage::Rotating { segment: newest_segment };
        }
    }

    fn end(&mut self, outcome: DefragOutcome, newest_segment: u32) {
        assert!(self.last_ended < self.last_begun, "the full defragmentation {} ends twice", self.last_begun);
        self.last_ended = self.last_begun;
        self.last_outcome = outcome;
        self.stage = Stage::Idle;
        self.begin_if_requested(newest_segment);
    }
}
