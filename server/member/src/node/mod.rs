//! The member as a state machine.
//!
//! Invariants:
//! - Entries are applied in order and without gaps, each only once it is committed and synced on this member.
//! - A write is answered at most once. It is reported as done only after it has been applied here.
//! - A linearizable read is released only once its read index has been applied here.
//! - A reply never shows a client anything newer than the state that is published with it.
//!
//! The methods of [`Member`] are spread over these modules:
//!
//! | Module | Job |
//! | --- | --- |
//! | `start` | Makes a member from an opened engine |
//! | `requests` | Takes each kind of request |
//! | `writes` | Follows this member's writes from proposal to reply |
//! | `leader` | Appends writes, on the leader |
//! | `reads` | Batches linearizable reads into read-index rounds |
//! | `apply` | Applies committed entries, and publishes the result |
//! | `tick` | Does what is due as time passes |
//! | `snapshots` | Sends and installs snapshots |
//! | `catch_up` | Keeps the log that a follower needs after its snapshot |

mod apply;
mod catch_up;
mod io;
mod leader;
mod raft_log;
mod reads;
mod requests;
mod snapshots;
mod start;
mod tick;
mod writes;

use std::collections::BTreeMap;
use std::time::Duration;

use keelson_engine::{CommitSync, Engine, SyncedBatch, WriteOutcome};
use keelson_raft::{Effects, Index, LogId, MemberId, Membership, Raft};

use self::catch_up::CatchUp;
pub use self::io::{Config, Fault, Input, OutgoingSnapshot, Outputs, Published, Reply, Request, Stats, Waiter};
use self::leader::LeaderQueue;
use self::raft_log::RaftLog;
use self::reads::Reads;
use self::requests::WaitingRequests;
use self::snapshots::PendingInstall;
use self::tick::Timers;
use self::writes::Writes;
use crate::bootstrap::Identity;
use crate::command::Proposer;
use crate::peer::{Content, MemberMessage, PeerMessage};
use crate::state::State;

/// Raft's unit of time.
pub const TICK: Duration = Duration::from_millis(10);

/// One member of a cluster. `W` is the driver's handle on a client that waits for a reply.
///
/// A driver runs the member in *steps*. In each step it:
/// 1. calls [`set_time`](Self::set_time);
/// 2. calls [`handle`](Self::handle) for each input that has arrived;
/// 3. calls [`replicate`](Self::replicate), and carries out the [`outputs`](Self::outputs);
/// 4. calls [`apply`](Self::apply), and carries out the outputs again.
///
/// Replicating comes before applying so that the disk and the followers work meanwhile. The driver may leave applying
/// out of a step if another step follows at once. Between steps it may sleep until [`next_wake`](Self::next_wake).
///
/// After a [`Fault`] the member must not be used again.
pub struct Member<W> {
    config: Config,
    identity: Identity,
    proposer: Proposer,
    raft: Raft,
    /// The engine, wrapped so that Raft can use its log.
    log: RaftLog,
    /// The replicated state other than keys, as of the last entry applied.
    state: State,

    writes: Writes<W>,
    reads: Reads<W>,
    waiting: WaitingRequests<W>,
    /// Empty unless this member leads.
    leader_queue: LeaderQueue,
    /// The followers for which extra log is kept. Empty unless this member leads.
    catch_ups: BTreeMap<MemberId, CatchUp>,
    pending_install: Option<PendingInstall<W>>,

    /// The newest command that was in the log at the start but was not known to be committed.
    ///
    /// The commit index is recorded lazily, so the previous run may have applied that command and shown it to readers.
    /// This is `None` once the present run has come as far.
    possibly_seen_entry: Option<LogId>,

    /// The time since the start, as last given by the driver.
    now: Duration,
    timers: Timers,
    /// The term, the leader and the counters here are current. The other figures are as last published.
    stats: Stats,
    /// Whether something that readers can see has changed since it was last published.
    needs_publish: bool,
    /// Whether there is work for `replicate` that no input will trigger.
    needs_poll: bool,
    is_shutting_down: bool,
    outputs: Outputs<W>,
}

impl<W: Waiter> Member<W> {
    /// The ids in this member's data directory.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Encodes writes for this member. Another member's proposer, or an earlier run's, must not be used.
    pub fn proposer(&self) -> &Proposer {
        &self.proposer
    }

    /// The member's Raft state, for tests and benchmarks that look inside.
    pub fn raft(&self) -> &Raft {
        &self.raft
    }

    /// The member's storage, for tests and benchmarks that look inside.
    pub fn engine(&self) -> &Engine {
        &self.log.engine
    }

    /// What the driver has to do. The driver takes each item out as it carries it out.
    pub fn outputs(&mut self) -> &mut Outputs<W> {
        &mut self.outputs
    }

    /// When the next step is due if no input arrives. That may be now.
    pub fn next_wake(&self) -> Duration {
        if self.needs_poll || self.backlog() > 0 {
            self.now
        } else {
            self.timers.next_tick
        }
    }

    /// Takes one input. Most of its effects follow in [`replicate`](Self::replicate) and [`apply`](Self::apply).
    pub fn handle(&mut self, input: Input<W>) -> Result<(), Fault> {
        match input {
            Input::Request(request, waiter) => self.handle_request(request, waiter),
            Input::Peer { from, message } => self.handle_peer_message(from, message),
            Input::PeerDown(peer) => self.raft.report_peer_down(peer),
            Input::Unreachable(peer) => self.raft.report_unreachable(peer),
            Input::SnapshotEnded(peer) => self.raft.report_snapshot_ended(peer),
            Input::Written(outcome) => self.finish_log_write(outcome)?,
            Input::TaskDone(outcome) => {
                self.log.engine.finish_task(outcome)?;
                self.needs_publish = true;
            }
        }
        Ok(())
    }

    fn handle_peer_message(&mut self, from: MemberId, PeerMessage(content): PeerMessage) {
        match content {
            Content::Raft(message) => {
                // The transport knows who really sent the message. A member may not speak in another's name.
                if message.from == from {
                    self.raft.step(message, &mut self.log);
                }
            }
            Content::Member(MemberMessage::Forward(forward)) => self.handle_forward(from, forward),
            Content::Member(MemberMessage::Refusal(refusal)) => self.handle_refusal(refusal),
            Content::Member(MemberMessage::LeaseTimeRequest(request)) => self.handle_lease_time_request(from, request),
            Content::Member(MemberMessage::LeaseTimeResponse(response)) => self.handle_lease_time_response(response),
        }
    }

    fn finish_log_write(&mut self, outcome: WriteOutcome) -> Result<(), Fault> {
        if let Some(SyncedBatch { hard_state, last, entries }) = self.log.engine.finish_write(outcome)? {
            self.raft.report_synced(hard_state, last);
            self.timers.unsynced_since = None;
            self.stats.syncs += 1;
            self.stats.synced_entries += entries as u64;
        }
        Ok(())
    }

    /// Turns the inputs so far into messages for other members, and into the next batch for the log.
    pub fn replicate(&mut self) -> Result<(), Fault> {
        self.try_install_snapshot()?;
        self.append_held_entries();
        self.offer_writes();
        self.begin_read_round();
        self.poll_raft()?;

        let leader_changed = self.observe_leader();
        self.needs_poll = leader_changed || self.can_begin_read_round();
        if self.may_start_io() {
            self.start_log_write();
        }
        Ok(())
    }

    fn poll_raft(&mut self) -> Result<(), Fault> {
        let mut effects = Effects::default();
        self.raft.poll(&mut self.log, &mut effects);
        if let Some(error) = self.log.read_error.take() {
            return Err(error.into());
        }
        match self.raft.fault() {
            Some(keelson_raft::Fault::LostLog { .. }) => return Err(Fault::LostData),
            Some(fault) => return Err(Fault::Consensus(fault)),
            None => {}
        }

        let messages = effects.messages.into_iter().map(|message| (message.to, PeerMessage(Content::Raft(message))));
        self.outputs.messages.extend(messages);
        for read in effects.reads {
            self.reads.confirm(read.id, read.index);
        }
        for follower in effects.snapshots {
            self.send_snapshot(follower);
        }
        Ok(())
    }

    /// Reacts to a change of the term or of the leader. Returns whether there was one.
    fn observe_leader(&mut self) -> bool {
        let term = self.raft.term();
        let leader = self.raft.leader();
        if term == self.stats.term && leader == self.stats.leader {
            return false;
        }

        if let Some(leader) = leader {
            tracing::info!(term = term.0, leader = format_args!("{leader:x}"), "a leader is elected");
            self.stats.leader_changes += 1;
        } else if self.stats.leader.is_some() {
            tracing::warn!(term = term.0, "the leader is lost");
        }
        self.stats.term = term;
        self.stats.leader = leader;
        self.needs_publish = true;
        self.timers.leader_since = self.now;
        self.reads.abandon_round();
        true
    }

    /// Hands the driver the next batch for the log, if there is one and no write is in flight.
    fn start_log_write(&mut self) {
        let is_commit_due = std::mem::take(&mut self.timers.commit_record_due);
        let commit_sync = if is_commit_due {
            CommitSync::Immediate
        } else {
            CommitSync::Deferred
        };
        if let Some(write) = self.log.engine.next_write(self.raft.hard_state(), commit_sync) {
            self.outputs.write = Some(write);
            self.timers.unsynced_since.get_or_insert(self.now);
        }
    }

    /// A shutdown and the install of a snapshot both need an idle engine, so no new write or task starts before them.
    fn may_start_io(&self) -> bool {
        !self.is_shutting_down && self.pending_install.is_none()
    }

    /// The voters and learners that Raft should work with.
    fn membership(&self) -> Membership {
        // A joining member's list of members did not come from the log. It serves only to find the others, and Raft
        // must not count votes by it. The first snapshot replaces it.
        let is_joining = self.log.engine.applied().index == Index::ZERO;
        if is_joining {
            Membership::default()
        } else {
            self.state.cluster.membership()
        }
    }

    fn id(&self) -> MemberId {
        self.identity.member_id()
    }

    fn send(&mut self, to: MemberId, message: MemberMessage) {
        self.outputs.messages.push((to, PeerMessage(Content::Member(message))));
    }

    /// Replies to a request. This consumes the waiter, so no request can get two replies.
    fn reply(&mut self, waiter: W, result: Result<Reply, keelson_api::Error>) {
        self.outputs.replies.push((waiter, result));
    }

    /// The reply to a request that returns nothing but the present revision.
    fn done(&self) -> Reply {
        Reply::Done { revision: self.log.engine.view().revision() }
    }

    /// Stops starting I/O. Returns whether none is in flight any more, so that [`close`](Self::close) may be called.
    /// Until then the driver goes on running steps, and calls this again.
    pub fn prepare_to_close(&mut self) -> bool {
        self.is_shutting_down = true;
        self.log.engine.is_idle()
    }

    /// Saves the applied state and closes the data directory. It waits for the disk.
    pub fn close(self) -> Result<(), Fault> {
        Ok(self.log.engine.close(self.state.encode())?)
    }
}
