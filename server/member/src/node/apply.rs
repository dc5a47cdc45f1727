//! The second half of a step: applies committed entries, answers the requests that waited for them, and publishes the
//! new state to readers.

use std::sync::Arc;

use keelson_engine::SyncedEntry;
use keelson_raft::{EntryKind, Index};
use prost::Message;

use super::raft_log::decode_kind;
use super::{Fault, Member, Published, Stats, Waiter};
use crate::Failure;
use crate::command::Command;
use crate::kv::Responding;

/// At most this many entries are applied in one step, so that inputs do not wait long.
const MAX_ENTRIES_PER_STEP: u64 = 2048;
/// While clients wait on this member, a backlog is applied in this many parts. The first replies then leave early, and
/// their clients' next writes go to the disk while the rest is applied.
const BACKLOG_PARTS: u64 = 8;
/// Each part copies the upper nodes of the index again, so no part is smaller than this.
const MIN_ENTRIES_PER_PART: u64 = 32;

impl<W: Waiter> Member<W> {
    /// How much work waits for [`apply`](Self::apply), in entries. Background work on the index counts as a full step.
    pub fn backlog(&self) -> u64 {
        let index_work = if self.log.engine.has_index_work() {
            MAX_ENTRIES_PER_STEP
        } else {
            0
        };
        self.unapplied_count() + index_work
    }

    /// How many entries are committed and synced here, but not applied.
    fn unapplied_count(&self) -> u64 {
        let engine = &self.log.engine;
        let applicable = self.raft.commit_index().min(engine.log().synced_index());
        applicable.distance_from(engine.applied().index)
    }

    /// Does a bounded amount of background work, applies some of what is committed, and answers whoever can be
    /// answered.
    pub fn apply(&mut self) -> Result<(), Fault> {
        // This comes before applying. A compaction that is applied in this step then takes effect only in the next, so
        // watchers get to see every change before it.
        if self.log.engine.has_index_work() {
            self.log.engine.do_index_work();
            self.needs_publish = true;
        }
        self.apply_part_of_backlog()?;
        self.release_log();
        if self.may_start_io()
            && let Some(task) = self.log.engine.next_task(|| self.state.encode())
        {
            self.outputs.task = Some(task);
        }

        self.release_reads();
        self.answer_waiting_requests();
        self.publish();
        Ok(())
    }

    fn apply_part_of_backlog(&mut self) -> Result<(), Fault> {
        let backlog = self.unapplied_count();
        let is_worth_splitting = self.writes.pending_count() > 0 && backlog > 2 * MIN_ENTRIES_PER_PART;
        let part = if is_worth_splitting {
            MIN_ENTRIES_PER_PART.max(backlog / BACKLOG_PARTS)
        } else {
            backlog
        };

        let applied_before = self.log.engine.applied().index;
        let cluster_before = self.state.cluster.clone();
        self.apply_through(applied_before.plus(part.min(MAX_ENTRIES_PER_STEP)))?;
        let applied = self.log.engine.applied().index;
        if applied == applied_before {
            return Ok(());
        }
        let commit = self.raft.commit_index();
        assert!(applied <= commit, "entry {applied} was applied, but the commit index is {commit}");

        if !Arc::ptr_eq(&cluster_before, &self.state.cluster) {
            self.raft.set_membership(self.membership(), &mut self.log);
            self.needs_poll = true;
        }
        self.raft.report_applied(applied);
        // A membership change that the leader holds may have been waiting for one of these entries.
        self.needs_poll |= self.leader_queue.has_held_entries();
        Ok(())
    }

    /// Applies the synced entries up to `last`, which must be committed.
    pub(super) fn apply_through(&mut self, last: Index) -> Result<(), Fault> {
        let mut previous = self.log.engine.applied();
        while let Some(entry) = self.log.engine.next_to_apply(last)? {
            let id = entry.entry.id;
            let synced = self.log.engine.log().synced_index();
            assert!(id.index == previous.index.next(), "entry {id} is being applied after entry {previous}");
            assert!(id.index <= synced, "entry {id} is being applied, but the log is synced only through {synced}");

            self.needs_publish = true;
            if id.term > previous.term {
                self.needs_poll |= self.writes.resend_offered_before(id.term);
            }
            self.apply_entry(&entry)?;
            previous = id;
        }
        Ok(())
    }

    /// Applies one entry, and replies to its client if the client waits on this member.
    ///
    /// An entry that is malformed does nothing. That is safe, because every member has the same bytes and skips them
    /// too.
    fn apply_entry(&mut self, entry: &SyncedEntry) -> Result<(), Fault> {
        let kind = decode_kind(entry.entry.kind);
        if kind == EntryKind::NoOp {
            return Ok(());
        }
        let Ok(command) = Command::decode(entry.entry.data.clone()) else { return Ok(()) };
        // An unknown operation cannot be skipped, because members of a newer release would apply it.
        let op = command.op.ok_or(Fault::UnknownEntry(entry.entry.id.index))?;
        // A membership change in an ordinary entry would escape Raft's rule of one change at a time.
        if op.entry_kind() != kind {
            return Ok(());
        }

        let is_own = command.run_id == self.proposer.run_id;
        let waiter = if is_own { self.writes.finish(command.sequence) } else { None };
        let responding = if waiter.is_some() { Responding::Yes } else { Responding::No };
        let caller = command.caller.unwrap_or_default();
        self.timers.quota_check_due |= op.adds_data();
        let result = match self.state.apply(&mut self.log.engine, entry, &caller, op, responding) {
            Ok(reply) => Ok(reply),
            Err(Failure::Refused(error)) => Err(error),
            Err(Failure::Storage(error)) => return Err(error.into()),
        };
        if let Some(waiter) = waiter {
            self.reply(waiter, result);
        }
        Ok(())
    }

    /// Tells the engine how much of the log the other members no longer need.
    fn release_log(&mut self) {
        // On a full disk, the room is worth more than sparing a slow member a snapshot.
        let unneeded = if self.log.engine.is_disk_full() {
            Index::MAX
        } else {
            self.raft.min_match_index()
        };
        self.log.engine.release_log(unneeded);
    }

    /// Gives the driver a new state for readers, if anything in it has changed.
    pub(super) fn publish(&mut self) {
        let applied = self.log.engine.applied();
        // Once an entry of a later term is applied, no remaining entry of an earlier term ever will be.
        self.possibly_seen_entry
            .take_if(|entry| applied.index >= entry.index || applied.term > entry.term);

        let leads_alone = self.leads_alone();
        let has_changed = std::mem::take(&mut self.needs_publish) || leads_alone != self.stats.leads_alone;
        // A change to the counters alone is not worth a new state until the timer asks for one.
        let are_stats_due = std::mem::take(&mut self.timers.stats_due);
        if !has_changed && !are_stats_due {
            let published = self.stats.applied;
            assert!(published == applied.index, "entry {applied} is applied, but readers stay at entry {published}");
            return;
        }

        let engine = &self.log.engine;
        self.stats = Stats {
            leads_alone,
            may_have_gone_back: self.possibly_seen_entry.is_some(),
            commit: self.raft.commit_index(),
            applied: applied.index,
            size: engine.size(),
            size_in_use: engine.size_in_use(),
            disk_full: engine.is_disk_full(),
            pending_writes: self.writes.pending_count() as u64,
            ..self.stats
        };
        self.outputs.published = Some(Arc::new(Published {
            view: engine.view().clone(),
            cluster: self.state.cluster.clone(),
            alarms: self.state.alarms.clone(),
            auth: self.state.auth.clone(),
            stats: self.stats,
        }));
    }

    /// Whether no other member can have shown a client anything that is not published here. Reads then need no
    /// read-index round.
    fn leads_alone(&self) -> bool {
        let applied = self.log.engine.applied();
        let is_established_leader = self.raft.is_leader() && applied.term == self.raft.term();
        let is_only_member = self.state.cluster.members.len() == 1;
        // A learner, or a member that has just been removed, may have applied a committed entry before this one did. So
        // this member must catch up with the commit index once. From then on nobody else applies anything, because the
        // transport sends nothing to a removed member.
        let has_caught_up = self.stats.leads_alone || applied.index >= self.raft.commit_index();
        is_established_leader && is_only_member && has_caught_up
    }
}
