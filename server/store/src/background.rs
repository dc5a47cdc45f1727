//! Runs checkpoints and defragmentation, with rests that leave the disk to the log.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use keelson_engine::Task;
use keelson_member::{Input, Stats};
use keelson_raft::Index;

use crate::shared::Shared;

const REST_PER_WORK: u32 = 3;
const LONGEST_REST: Duration = Duration::from_millis(50);
/// The next checkpoint waits for a task, so after this much rest it hurries.
const REST_PER_TASK: Duration = Duration::from_secs(2);

pub(crate) fn run(shared: &Shared, tasks: Receiver<Task>) {
    let stats = || shared.published.load().stats;
    for task in tasks {
        let is_round = task.is_defragmentation();
        let began = Instant::now();
        let mut pace = Pace { quota: shared.settings.quota_bytes, applied: stats().applied, rested: Duration::ZERO };
        let mut resumed = began;
        let done = task.run_with_pauses(&mut || {
            let rest = pace.rest(resumed.elapsed(), &stats()).filter(|_| !shared.is_stopping());
            rest.inspect(|rest| std::thread::sleep(*rest));
            resumed = Instant::now();
            rest.is_some()
        });
        if is_round {
            shared.metrics.defragmentation.observe(began.elapsed().as_secs_f64());
        } else {
            // Alerts take a long checkpoint for a slow disk.
            shared.metrics.checkpoint.observe(began.elapsed().saturating_sub(pace.rested).as_secs_f64());
        }
        shared.tell(Input::TaskDone(done));
    }
}

struct Pace {
    quota: u64,
    /// As of the last slice.
    applied: Index,
    rested: Duration,
}

impl Pace {
    /// How long to rest after a slice of work. Not at all if nobody writes, or if the room is needed soon.
    fn rest(&mut self, worked: Duration, stats: &Stats) -> Option<Duration> {
        let written = std::mem::replace(&mut self.applied, stats.applied) != stats.applied;
        let is_cramped = stats.disk_full || stats.size > self.quota / 5 * 4;
        if !written || is_cramped || self.rested >= REST_PER_TASK {
            return None;
        }
        let rest = LONGEST_REST.min(worked * REST_PER_WORK);
        self.rested += rest;
        Some(rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_rests_only_beside_writes_with_room_to_spare_and_not_for_ever() {
        let mut pace = Pace { quota: 1000, applied: Index::ZERO, rested: Duration::ZERO };
        let slice = Duration::from_millis(1);
        let stats = |applied| Stats { applied: Index(applied), size: 800, ..Stats::default() };
        assert_eq!(pace.rest(slice, &stats(0)), None);
        assert_eq!(pace.rest(slice, &stats(1)), Some(3 * slice));
        assert_eq!(pace.rest(slice, &Stats { size: 801, ..stats(2) }), None);
        assert_eq!(pace.rest(slice, &Stats { disk_full: true, ..stats(3) }), None);
        let rests = (4..1000).map_while(|applied| pace.rest(Duration::from_secs(9), &stats(applied)));
        assert_eq!(rests.sum::<Duration>(), REST_PER_TASK);
    }
}
