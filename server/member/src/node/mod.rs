//! The member as a state machine.
//!
//! A driver repeats: `set_time`; `handle` for each input; `replicate`; carry out the outputs; `apply`; carry them out
//! again. Sending before applying lets the disk and the followers work meanwhile. It may sleep until `next_wake`.
//! It may leave `apply` out of a round, if another follows at once.
//!
//! An entry is applied only once it is committed and synced here, and a write is answered only when it is applied.

mod catch_up;
mod io;
mod raft_log;
mod reads;
mod requests;
mod snapshots;
mod start;
mod upkeep;
mod writes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use io::{Config, Fault, Input, OutgoingSnapshot, Outputs, Published, Reply, Request, Stats, Waiter};
use keelson_engine::{CommitSync, Engine, SyncedBatch};
use keelson_raft::{Effects, EntryKind, Index, LogId, MemberId, Membership, Raft};
use prost::Message;
use raft_log::{RaftLog, kind_of};

use crate::Failure;
use crate::bootstrap::Identity;
use crate::command::{Command, Proposer};
use crate::peer::{Content, Note, PeerMessage};
use crate::state::State;

/// Raft's unit of time.
pub const TICK: Duration = Duration::from_millis(10);
/// At most this many entries are applied between two looks at the inputs.
const APPLY_BATCH: usize = 2048;
/// Where callers wait, this share of a backlog is applied at a time, so that the first answers leave and the next batch
/// goes to the disk meanwhile. Each part copies the tree's upper nodes again, so none is very small.
const APPLY_SHARE: u64 = 8;
const MIN_APPLY_PART: u64 = 32;

pub struct Member<W> {
    config: Config,
    identity: Identity,
    proposer: Proposer,
    raft: Raft,
    log: RaftLog,
    state: State,
    writes: writes::Writes<W>,
    reads: reads::Reads<W>,
    waits: requests::Waits<W>,
    install: Option<snapshots::Install<W>>,
    /// By the follower's id. Empty unless this member leads.
    catching_up: BTreeMap<MemberId, catch_up::CatchUp>,
    /// The newest command that was in the log at the start, and not known to be committed. The last run may have
    /// applied it and shown it to readers. `None` once this run has come as far.
    unconfirmed: Option<LogId>,
    timers: upkeep::Timers,
    now: Duration,
    stats: Stats,
    /// Whether the view or the state has changed since it was published.
    changed: bool,
    /// Whether Raft has been told something since it was polled.
    poll_again: bool,
    stopping: bool,
    out: Outputs<W>,
}

impl<W: Waiter> Member<W> {
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn proposer(&self) -> &Proposer {
        &self.proposer
    }

    /// For checks that look inside.
    pub fn raft(&self) -> &Raft {
        &self.raft
    }

    /// For checks that look inside.
    pub fn engine(&self) -> &Engine {
        &self.log.engine
    }

    pub fn outputs(&mut self) -> &mut Outputs<W> {
        &mut self.out
    }

    /// When to run again if no input comes. It may be now.
    pub fn next_wake(&self) -> Duration {
        if self.poll_again || self.backlog() > 0 {
            self.now
        } else {
            self.timers.next_tick
        }
    }

    /// The work that waits for `apply`, in entries. A step of background work counts as a whole batch.
    pub fn backlog(&self) -> u64 {
        self.ready() + if self.log.engine.has_index_work() { APPLY_BATCH as u64 } else { 0 }
    }

    /// How many entries are committed and synced here, but not applied.
    fn ready(&self) -> u64 {
        let engine = &self.log.engine;
        self.raft.commit_index().min(engine.log().synced_index()).distance_from(engine.applied().index)
    }

    pub fn handle(&mut self, input: Input<W>) -> Result<(), Fault> {
        match input {
            Input::Request(request, waiter) => self.request(request, waiter),
            Input::Peer { from, message: PeerMessage(Content::Raft(message)) } => {
                if message.from == from {
                    self.raft.step(message, &mut self.log);
                }
            }
            Input::Peer { from, message: PeerMessage(Content::Other(note)) } => match note {
                Note::Forward(forward) => self.take_forwarded(from, forward),
                Note::Refused(refused) => self.take_refusal(refused),
                Note::LeaseQuestion(question) => self.answer_lease_question(from, question),
                Note::LeaseAnswer(answer) => self.take_lease_answer(answer),
            },
            Input::PeerDown(id) => self.raft.report_peer_down(id),
            Input::Unreachable(id) => self.raft.report_unreachable(id),
            Input::Written(written) => {
                if let Some(SyncedBatch { hard_state, last, entries }) = self.log.engine.finish_write(written)? {
                    self.raft.report_synced(hard_state, last);
                    self.timers.writing_since = None;
                    self.stats.syncs += 1;
                    self.stats.synced_entries += entries as u64;
                }
            }
            Input::TaskDone(done) => {
                self.log.engine.finish_task(done)?;
                self.changed = true;
            }
            Input::SnapshotEnded(to) => self.raft.report_snapshot_ended(to),
        }
        Ok(())
    }

    /// Turns the inputs into messages and the next batch for the log.
    pub fn replicate(&mut self) -> Result<(), Fault> {
        self.try_install()?;
        self.send_writes();
        self.begin_read_round();
        let mut effects = Effects::default();
        self.raft.poll(&mut self.log, &mut effects);
        if let Some(error) = self.log.failure.take() {
            return Err(error.into());
        }
        match self.raft.fault() {
            Some(keelson_raft::Fault::LostLog { .. }) => return Err(Fault::LostData),
            Some(fault) => return Err(Fault::Consensus(fault)),
            None => {}
        }
        let messages = effects.messages.into_iter();
        self.out
            .messages
            .extend(messages.map(|message| (message.to, PeerMessage(Content::Raft(message)))));
        effects.reads.into_iter().for_each(|read| self.reads.confirm(read.id, read.index));
        effects.snapshots.into_iter().for_each(|to| self.send_snapshot(to));
        self.poll_again = self.notice_leader() || (self.reads.can_begin_round() && self.raft.leader().is_some());

        if !self.holds_io() {
            let hard = self.raft.hard_state();
            let record_commit = std::mem::take(&mut self.timers.record_commit);
            let commit_sync = if record_commit {
                CommitSync::Immediate
            } else {
                CommitSync::Deferred
            };
            if let Some(write) = self.log.engine.next_write(hard, commit_sync) {
                self.out.write = Some(write);
                self.timers.writing_since.get_or_insert(self.now);
            }
        }
        Ok(())
    }

    /// Applies what is committed, does a step of background work, and answers whoever can be answered.
    pub fn apply(&mut self) -> Result<(), Fault> {
        // Before applying, so that watchers get to see every change before a compaction in the same batch takes it.
        if self.log.engine.has_index_work() {
            self.log.engine.do_index_work();
            self.changed = true;
        }
        let before = self.log.engine.applied().index;
        let cluster = self.state.cluster.clone();
        let ready = self.ready();
        let in_parts = self.writes.count() > 0 && ready > 2 * MIN_APPLY_PART;
        let part = if in_parts { MIN_APPLY_PART.max(ready / APPLY_SHARE) } else { ready };
        self.apply_through(before.plus(part.min(APPLY_BATCH as u64)))?;
        let applied = self.log.engine.applied().index;
        if applied > before {
            if !Arc::ptr_eq(&cluster, &self.state.cluster) {
                self.raft.set_membership(self.membership(), &mut self.log);
                self.poll_again = true;
            }
            self.raft.report_applied(applied);
            self.poll_again |= self.writes.any_held();
        }
        // On a full disk the room is worth more than sparing a slow member its snapshot.
        let floor = if self.log.engine.is_disk_full() {
            Index::MAX
        } else {
            self.raft.min_match_index()
        };
        self.log.engine.release_log(floor);
        if !self.holds_io()
            && let Some(task) = self.log.engine.next_task(|| self.state.encode())
        {
            self.out.task = Some(task);
        }
        let revision = self.log.engine.view().revision();
        self.out
            .replies
            .extend(self.reads.ready(applied).map(|waiter| (waiter, Ok(Reply::Done { revision }))));
        self.finish_waits();
        self.publish();
        Ok(())
    }

    fn apply_through(&mut self, commit: Index) -> Result<(), Fault> {
        let mut term = self.log.engine.applied().term;
        while let Some(logged) = self.log.engine.next_to_apply(commit)? {
            let entry = &logged.entry;
            self.changed = true;
            if entry.id.term > term {
                term = entry.id.term;
                self.poll_again |= self.writes.resend_before(term);
            }
            let kind = kind_of(entry.kind);
            // Bytes that make no sense do nothing, on every member alike.
            let Some(command) = Command::decode(entry.data.clone()).ok().filter(|_| kind != EntryKind::NoOp) else {
                continue;
            };
            let op = command.op.ok_or(Fault::UnknownEntry(entry.id.index))?;
            // Raft must know which entries change the members.
            if op.changes_members() != (kind == EntryKind::Membership) {
                continue;
            }
            let waiter = (command.run == self.proposer.run).then(|| self.writes.finish(command.sequence)).flatten();
            let caller = command.caller.unwrap_or_default();
            self.timers.grew |= op.adds_data();
            let result = match self.state.apply(&mut self.log.engine, &logged, &caller, op, waiter.is_some()) {
                Ok(reply) => Ok(reply),
                Err(Failure::Refused(error)) => Err(error),
                Err(Failure::Storage(error)) => return Err(error.into()),
            };
            self.out.replies.extend(waiter.map(|waiter| (waiter, result)));
        }
        Ok(())
    }

    /// Returns whether the leader or the term has changed.
    fn notice_leader(&mut self) -> bool {
        let term = self.raft.term();
        let leader = self.raft.leader();
        if (term, leader) == (self.stats.term, self.stats.leader) {
            return false;
        }
        match leader {
            Some(leader) => {
                tracing::info!(term = term.0, leader = format_args!("{leader:x}"), "a leader is elected");
                self.stats.leader_changes += 1;
            }
            None if self.stats.leader.is_some() => tracing::warn!(term = term.0, "the leader is lost"),
            None => {}
        }
        (self.stats.term, self.stats.leader, self.changed) = (term, leader, true);
        self.timers.leader_since = self.now;
        self.reads.restart_round();
        true
    }

    fn publish(&mut self) {
        let engine = &self.log.engine;
        let leads = self.raft.is_leader() && engine.applied().term == self.raft.term();
        // A learner, or a member that has just been removed, may apply a committed entry before we do. Once we have
        // caught up with those, nobody else applies anything, since the transport sends a removed member nothing.
        let caught_up = self.stats.leads_alone || engine.applied().index >= self.raft.commit_index();
        let alone = self.state.cluster.members.len() == 1 && caught_up;
        // Once an entry of a later term is applied, whatever is left of an earlier term will never be.
        let applied = engine.applied();
        self.unconfirmed.take_if(|entry| applied.index >= entry.index || applied.term > entry.term);
        let stats = Stats {
            leads_alone: leads && alone,
            may_have_gone_back: self.unconfirmed.is_some(),
            commit: self.raft.commit_index(),
            applied: engine.applied().index,
            disk_full: engine.is_disk_full(),
            pending_writes: self.writes.count() as u64,
            ..self.stats
        };
        // Counters alone wait for the next tick.
        let counted = std::mem::take(&mut self.timers.publish_stats);
        if !std::mem::take(&mut self.changed) && !counted && stats.leads_alone == self.stats.leads_alone {
            return;
        }
        self.stats = Stats { size: engine.size(), size_in_use: engine.size_in_use(), ..stats };
        let State { cluster, alarms, auth, .. } = &self.state;
        let view = engine.view().clone();
        let cluster = cluster.clone();
        let alarms = alarms.clone();
        let auth = auth.clone();
        self.out.published = Some(Arc::new(Published { view, cluster, alarms, auth, stats: self.stats }));
    }

    /// Whether new writes and tasks must wait, so that the engine comes to rest.
    fn holds_io(&self) -> bool {
        self.stopping || self.install.is_some()
    }

    /// A joining member's list is only hearsay until its first snapshot.
    fn membership(&self) -> Membership {
        if self.log.engine.applied().index == Index::ZERO {
            Membership::default()
        } else {
            self.state.cluster.membership()
        }
    }

    fn send(&mut self, to: MemberId, note: Note) {
        self.out.messages.push((to, PeerMessage(Content::Other(note))));
    }

    /// Starts no more I/O. Returns whether none is in flight, so that `close` may be called.
    pub fn prepare_to_close(&mut self) -> bool {
        self.stopping = true;
        self.log.engine.is_idle()
    }

    pub fn close(self) -> Result<(), Fault> {
        Ok(self.log.engine.close(self.state.encode())?)
    }
}
