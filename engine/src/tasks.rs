//! Background work: which to do next, and what its outcome changes.
//!
//! There are two kinds. *Index work* changes the index in memory, so the owner does it itself, a bounded part at a
//! time. A [`Task`] does slow I/O, and may run on any thread.
//!
//! Invariants:
//! - At most one task runs at a time.
//! - No task begins while the index is being switched to the copies that defragmentation made. So a checkpoint never
//!   sees half a pass, and never frees a segment that a pass is reading or has just written.

use bytes::Bytes;

use crate::checkpoint::Checkpoint;
use crate::defrag::DefragPass;
use crate::engine::Engine;
use crate::files::Files;
use crate::{Error, reserve};

/// Slow I/O from [`Engine::next_task`]. Its outcome must be given to [`Engine::finish_task`].
pub struct Task {
    work: Work,
}

enum Work {
    Checkpoint(Box<Checkpoint>),
    Defrag(Box<DefragPass>),
    ClaimReserve { files: Files, bytes: u64 },
}

/// What became of a [`Task`].
pub struct TaskOutcome {
    work: Work,
    result: Result<(), Error>,
}

impl Task {
    /// Whether the task is a pass of defragmentation, and not a checkpoint or a claim of the reserve.
    pub fn is_defragmentation(&self) -> bool {
        matches!(self.work, Work::Defrag(_))
    }

    /// Does the I/O as quickly as it can.
    pub fn run(self) -> TaskOutcome {
        self.run_with_pauses(&mut || false)
    }

    /// Does the I/O in slices, and calls `pause` between them. There the caller may sleep, to leave the disk to the log
    /// for a while. `pause` returns whether it did, in which case the next slice is kept small too.
    pub fn run_with_pauses(mut self, pause: &mut dyn FnMut() -> bool) -> TaskOutcome {
        let result = match &mut self.work {
            Work::Checkpoint(checkpoint) => checkpoint.run(pause),
            Work::Defrag(pass) => pass.run(pause),
            Work::ClaimReserve { files, bytes } => reserve::claim(files, *bytes),
        };
        TaskOutcome { work: self.work, result }
    }
}

impl Engine {
    /// Whether [`Engine::do_index_work`] has anything to do.
    pub fn has_index_work(&self) -> bool {
        self.is_sweeping || self.defrag.is_relocating()
    }

    /// Does a bounded part of the work that changes the index: pointing versions to the copies that defragmentation
    /// made, or else sweeping out versions that were compacted away.
    pub fn do_index_work(&mut self) {
        if self.defrag.is_relocating() {
            self.relocate_some_values();
        } else if self.is_sweeping {
            self.sweep_some_versions();
        }
    }

    fn sweep_some_versions(&mut self) {
        let compacted = self.view.compacted;
        self.view.sweep_revision = compacted;
        self.is_sweeping = self.view.index.sweep(compacted, |version| {
            assert!(
                !version.survives_compaction(compacted),
                "a compaction at {compacted} sweeps a version that lasted from {} until {}",
                version.mod_revision(),
                version.until
            );
            self.space.remove_version(&version);
            self.checkpoints.note_swept(version);
        });
    }

    /// The next task, if any is due and none is running.
    ///
    /// `state` is called only for a checkpoint. It gives the caller's own state as of the last applied entry.
    pub fn next_task(&mut self, state: impl FnOnce() -> Bytes) -> Option<Task> {
        if self.is_task_running || self.defrag.is_relocating() {
            return None;
        }
        let work = self.choose_work(state)?;
        self.is_task_running = true;
        Some(Task { work })
    }

    fn choose_work(&mut self, state: impl FnOnce() -> Bytes) -> Option<Work> {
        if !self.holds_reserve && self.backoff.may_claim_reserve {
            self.backoff.may_claim_reserve = false;
            return Some(Work::ClaimReserve { files: self.files.clone(), bytes: self.options.reserve_bytes });
        }
        if self.backoff.tasks_must_wait {
            return None;
        }
        // Until a sweep ends, compacted values count as live, and defragmentation would choose its segments badly.
        if !self.is_checkpoint_due()
            && !self.is_sweeping
            && let Some(pass) = self.begin_defrag_pass()
        {
            return Some(Work::Defrag(Box::new(pass)));
        }
        // A full defragmentation that has nothing left to copy has just made a checkpoint due.
        if self.is_checkpoint_due() {
            return Some(Work::Checkpoint(Box::new(self.begin_checkpoint(state()))));
        }
        None
    }

    /// Takes the outcome of the running task. A full disk is no error here: the work is tried again later.
    pub fn finish_task(&mut self, outcome: TaskOutcome) -> Result<(), Error> {
        assert!(self.is_task_running, "the outcome of a task is given, but none is running");
        let had_room = match outcome.result {
            Ok(()) => true,
            Err(Error::DiskFull { .. }) => false,
            Err(error) => return Err(error),
        };
        self.is_task_running = false;

        match outcome.work {
            Work::ClaimReserve { .. } => {
                self.holds_reserve = had_room;
                return Ok(());
            }
            Work::Checkpoint(checkpoint) if had_room => self.checkpoints.commit(&checkpoint),
            Work::Checkpoint(checkpoint) => self.checkpoints.abandon(*checkpoint),
            Work::Defrag(pass) if had_room => self.commit_defrag_pass(*pass),
            Work::Defrag(pass) => self.defrag.abandon_pass(*pass),
        }

        let newest_segment = self.log.newest_segment();
        if had_room {
            self.defrag.full.task_succeeded(newest_segment);
            return Ok(());
        }
        // If giving up the reserve makes room, the work has not failed yet, and is tried again at once.
        let made_room = self.release_reserve()?;
        if !made_room {
            self.defrag.full.task_had_no_room(newest_segment);
            self.backoff.tasks_must_wait = true;
        }
        Ok(())
    }
}
