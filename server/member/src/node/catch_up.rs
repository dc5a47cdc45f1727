//! Keeps the log that a follower will need after its snapshot.
//!
//! Writes go on while a snapshot travels. If the usual limits let their entries go, the follower would need another
//! snapshot, and so on for ever. So the leader keeps more log until the follower is back within those limits.
//!
//! A follower whose link is quicker than the writes falls behind by less than one snapshot's size. Twice that is
//! allowed, since entries are larger than the data that they leave. A slower one could never catch up.

use std::time::Duration;

use keelson_raft::{Index, MemberId};

use super::{Member, Waiter};

const LOG_PER_SNAPSHOT_BYTE: u64 = 2;
/// No log is kept for a follower that has been silent for this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// A follower that is taking a snapshot, or the entries after it.
pub(super) struct CatchUp {
    /// The snapshot's last entry.
    snapshot_index: Index,
    extra_log_bytes: u64,
    last_heard: Duration,
}

impl<W: Waiter> Member<W> {
    /// A snapshot of what is applied now is on its way to `follower`.
    pub(super) fn begin_catch_up(&mut self, follower: MemberId) {
        let engine = &self.log.engine;
        let catch_up = CatchUp {
            snapshot_index: engine.applied().index,
            extra_log_bytes: LOG_PER_SNAPSHOT_BYTE * engine.size_in_use(),
            last_heard: self.now,
        };
        self.catching_up.insert(follower, catch_up);
        self.review_catch_ups();
    }

    /// Forgets the followers that have caught up, or that more log cannot help.
    pub(super) fn review_catch_ups(&mut self) {
        let engine = &mut self.log.engine;
        self.catching_up.retain(|id, catch_up| {
            let Some(follower) = self.raft.followers().find(|follower| follower.id == *id) else {
                return false;
            };
            if follower.recent_active {
                catch_up.last_heard = self.now;
            }
            let matched = follower.match_index;
            let has_caught_up = matched >= catch_up.snapshot_index.max(engine.retention_limit());
            let is_overtaken = matched.max(catch_up.snapshot_index) < engine.log().base().index;
            let is_gone = self.now >= catch_up.last_heard + PATIENCE;
            !has_caught_up && !is_overtaken && !is_gone
        });
        engine.set_extra_log_retention(self.catching_up.values().map(|catch_up| catch_up.extra_log_bytes).max());
    }
}
