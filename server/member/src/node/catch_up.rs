//! Keeps the log that a follower will need after its snapshot.
//!
//! Writes go on while a snapshot is in transit. If the usual limits on the log let their entries go, the follower would
//! need another snapshot, and so on for ever. So the leader keeps extra log until the follower is back within those
//! limits.

use std::time::Duration;

use keelson_engine::Engine;
use keelson_raft::{Index, MemberId};

use super::{Member, Waiter};

/// A follower whose link is quicker than the writes falls behind by less than the size of its snapshot, and one whose
/// link is slower can never catch up. Twice the size is kept, because entries are larger than the data that they leave.
const LOG_BYTES_PER_SNAPSHOT_BYTE: u64 = 2;
/// No extra log is kept for a follower that has been silent for this long.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

/// A follower that is receiving a snapshot, or the entries after it.
pub(super) struct CatchUp {
    /// The last entry that the snapshot covers.
    snapshot_index: Index,
    /// How much log to keep for the follower, beyond the usual limits.
    extra_log_bytes: u64,
    last_active: Duration,
}

impl CatchUp {
    /// Whether extra log is still of use to a follower whose log matches through `match_index`.
    fn needs_extra_log(&self, match_index: Index, engine: &Engine, now: Duration) -> bool {
        let has_caught_up = match_index >= self.snapshot_index.max(engine.retention_limit());
        let needs_another_snapshot = match_index.max(self.snapshot_index) < engine.log().base().index;
        let is_silent = now >= self.last_active + SILENCE_TIMEOUT;
        !has_caught_up && !needs_another_snapshot && !is_silent
    }
}

impl<W: Waiter> Member<W> {
    /// Starts to keep extra log for a follower that is about to be sent a snapshot of the applied state.
    pub(super) fn begin_catch_up(&mut self, follower: MemberId) {
        let engine = &self.log.engine;
        let catch_up = CatchUp {
            snapshot_index: engine.applied().index,
            extra_log_bytes: LOG_BYTES_PER_SNAPSHOT_BYTE * engine.size_in_use(),
            last_active: self.now,
        };
        self.catch_ups.insert(follower, catch_up);
        self.update_catch_ups();
    }

    /// Forgets the followers that need no extra log any more, and tells the engine how much to keep for the rest.
    pub(super) fn update_catch_ups(&mut self) {
        self.catch_ups.retain(|&id, catch_up| {
            // The follower is missing if it has been removed, or if this member no longer leads.
            let Some(follower) = self.raft.followers().find(|follower| follower.id == id) else {
                return false;
            };
            if follower.recent_active {
                catch_up.last_active = self.now;
            }
            catch_up.needs_extra_log(follower.match_index, &self.log.engine, self.now)
        });
        let extra_log_bytes = self.catch_ups.values().map(|catch_up| catch_up.extra_log_bytes).max();
        self.log.engine.set_extra_log_retention(extra_log_bytes);
    }
}
