//! Background work: what to do next, and what its outcome changes.
//!
//! One task runs at a time, and none begins while addresses are being swapped. So a checkpoint never sees half a
//! round, and no segment is freed under one.

use bytes::Bytes;

use crate::Error;
use crate::checkpoint::Checkpoint;
use crate::defrag::Round;
use crate::engine::Engine;
use crate::files::{Files, Name};
use crate::values::Provisional;

/// Slow I/O, to be run on any thread.
pub struct Task(Work);

enum Work {
    Checkpoint(Box<Checkpoint>),
    Defrag(Box<Round>),
    Reserve(Files, u64),
}

/// What became of a [`Task`].
pub struct TaskOutcome(Work, Result<(), Error>);

impl Task {
    pub fn is_defragmentation(&self) -> bool {
        matches!(self.0, Work::Defrag(_))
    }

    pub fn run(self) -> TaskOutcome {
        self.run_with_pauses(&mut || false)
    }

    /// Calls `pause` between slices of I/O, where the caller may leave the disk to the log for a while. It returns
    /// whether the next slice should be small too.
    pub fn run_with_pauses(mut self, pause: &mut dyn FnMut() -> bool) -> TaskOutcome {
        let result = match &mut self.0 {
            Work::Checkpoint(checkpoint) => checkpoint.run(pause),
            Work::Defrag(round) => round.run(pause),
            Work::Reserve(files, bytes) => claim_reserve(files, *bytes),
        };
        TaskOutcome(self.0, result)
    }
}

/// Sets room aside for getting out of a full disk, if that leaves some for ordinary writes.
pub(crate) fn claim_reserve(files: &Files, bytes: u64) -> Result<(), Error> {
    if files.available_bytes()? < bytes + bytes / 4 {
        return Err(Error::DiskFull { path: files.path(Name::Reserve) });
    }
    let mut made = Provisional { files: files.clone(), names: vec![Name::Reserve] };
    files.create(Name::Reserve)?.allocate(0..bytes)?;
    made.keep();
    Ok(())
}

impl Engine {
    /// Whether `step` has anything to do.
    pub fn has_index_work(&self) -> bool {
        self.sweeping || self.defrag.is_swapping()
    }

    /// Does a bounded part of the work that changes the index: dropping compacted versions, or swapping addresses.
    pub fn do_index_work(&mut self) {
        if self.defrag.is_swapping() {
            self.swap_some();
        } else if self.sweeping {
            self.view.swept = self.view.compacted;
            self.sweeping = self.view.index.sweep(self.view.compacted, |version| {
                self.space.remove(&version);
                self.checkpoints.swept(version);
            });
        }
    }

    /// The next task, unless one is running. `state` gives the caller's own state as of the last applied entry.
    pub fn next_task(&mut self, state: impl FnOnce() -> Bytes) -> Option<Task> {
        if self.task_running || self.defrag.is_swapping() {
            return None;
        }
        let work = if !self.reserve_held && std::mem::take(&mut self.retry.reserve) {
            Work::Reserve(self.view.segments.files.clone(), self.options.reserve_bytes)
        } else if self.retry.tasks_wait {
            return None;
        } else if let Some(round) = (!self.is_checkpoint_due() && !self.sweeping).then(|| self.begin_round()).flatten()
        {
            Work::Defrag(Box::new(round))
        } else if self.is_checkpoint_due() {
            Work::Checkpoint(Box::new(self.begin_checkpoint(state())))
        } else {
            return None;
        };
        self.task_running = true;
        Some(Task(work))
    }

    pub fn finish_task(&mut self, TaskOutcome(work, result): TaskOutcome) -> Result<(), Error> {
        let full = match result {
            Ok(()) => false,
            Err(Error::DiskFull { .. }) => true,
            Err(error) => return Err(error),
        };
        self.task_running = false;
        match work {
            Work::Reserve(..) => {
                self.reserve_held = !full;
                return Ok(());
            }
            Work::Checkpoint(checkpoint) => self.end_checkpoint(*checkpoint, !full),
            Work::Defrag(round) if !full => self.end_round(*round),
            Work::Defrag(round) => self.defrag.put_back(*round),
        }
        // Work that can go on in the reserve's room has not ended.
        if !(full && self.give_up_reserve()?) {
            self.defrag.task_ended(full, self.log.end().segment);
            self.retry.tasks_wait = full;
        }
        Ok(())
    }

    /// Returns whether that made room.
    pub(crate) fn give_up_reserve(&mut self) -> Result<bool, Error> {
        // One that is not held may be one that a task is just claiming.
        if self.reserve_held {
            self.view.segments.files.remove(Name::Reserve)?;
        }
        Ok(std::mem::take(&mut self.reserve_held))
    }
}
