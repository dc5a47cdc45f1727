//! The `background` thread: runs checkpoints and passes of defragmentation, one task at a time.
//!
//! A task works in slices. While clients write, the thread pauses between slices, so that the log's syncs find the disk
//! free.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use keelson_engine::Task;
use keelson_member::{Input, Stats};
use keelson_raft::Index;

use crate::shared::Shared;
use crate::upkeep::nearly_full_bytes;

/// A pause is this many times as long as the slice of work before it.
const PAUSE_FACTOR: u32 = 3;
const MAX_PAUSE: Duration = Duration::from_millis(50);
/// After pausing for this long in all, a task runs to its end, because the next checkpoint waits for it.
const MAX_PAUSES_PER_TASK: Duration = Duration::from_secs(2);

pub(crate) fn run(shared: &Shared, tasks: &Receiver<Task>) {
    let stats = || shared.published.load().stats;
    for task in tasks {
        let is_defragmentation = task.is_defragmentation();
        let started = Instant::now();
        let mut pacer = Pacer { quota: shared.settings.quota_bytes, applied: stats().applied, paused: Duration::ZERO };
        let mut slice_started = started;
        // The task calls this after each slice, and learns whether there was a pause.
        let done = task.run_with_pauses(&mut || {
            let mut has_paused = false;
            if let Some(pause) = pacer.pause_after(slice_started.elapsed(), &stats())
                && !shared.is_stopping()
            {
                std::thread::sleep(pause);
                has_paused = true;
            }
            slice_started = Instant::now();
            has_paused
        });

        if is_defragmentation {
            shared.metrics.defragmentation.observe(started.elapsed().as_secs_f64());
        } else {
            // Alerts take a long checkpoint for a slow disk, so the pauses do not count.
            shared.metrics.checkpoint.observe(started.elapsed().saturating_sub(pacer.paused).as_secs_f64());
        }
        shared.send_input(Input::TaskDone(done));
    }
}

/// Decides the pauses of one task.
struct Pacer {
    quota: u64,
    /// The applied index at the end of the previous slice.
    applied: Index,
    /// The sum of the pauses so far.
    paused: Duration,
}

impl Pacer {
    /// How long to pause after a slice of work. There is no pause if nobody writes, or if space is needed soon.
    fn pause_after(&mut self, worked: Duration, stats: &Stats) -> Option<Duration> {
        let clients_are_writing = stats.applied != self.applied;
        self.applied = stats.applied;
        let needs_space = stats.disk_full || stats.size > nearly_full_bytes(self.quota);
        if !clients_are_writing || needs_space || self.paused >= MAX_PAUSES_PER_TASK {
            return None;
        }
        let pause = MAX_PAUSE.min(worked * PAUSE_FACTOR);
        self.paused += pause;
        Some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_pauses_only_while_clients_write_and_space_is_ample_and_not_for_ever() {
        let mut pacer = Pacer { quota: 1000, applied: Index::ZERO, paused: Duration::ZERO };
        let slice = Duration::from_millis(1);
        let stats = |applied| Stats { applied: Index(applied), size: 800, ..Stats::default() };
        assert_eq!(pacer.pause_after(slice, &stats(0)), None);
        assert_eq!(pacer.pause_after(slice, &stats(1)), Some(3 * slice));
        assert_eq!(pacer.pause_after(slice, &Stats { size: 801, ..stats(2) }), None);
        assert_eq!(pacer.pause_after(slice, &Stats { disk_full: true, ..stats(3) }), None);
        let pauses = (4..1000).map_while(|applied| pacer.pause_after(Duration::from_secs(9), &stats(applied)));
        assert_eq!(pauses.sum::<Duration>(), MAX_PAUSES_PER_TASK);
    }
}
