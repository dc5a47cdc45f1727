//! Leading for one term: replicating, committing, confirming reads, and transferring leadership.
//!
//! Inputs only change what the leader knows. `poll` decides what to send, once for a whole batch of inputs. The leader
//! sends entries before its own disk has them, and counts itself towards a majority only as far as it has synced.

use std::collections::BTreeMap;

use crate::progress::Progress;
use crate::reads::{ReadQueue, ReadRequest, StartedRead};
use crate::{
    Body, Config, Effects, FollowerProgress, Index, LeaderStatus, Log, MemberId, Membership, Message, ReadState, Term,
    TransferError,
};

/// The state that a member has only while it leads. None of it outlives the term.
#[derive(Clone, Debug)]
pub(crate) struct Leader {
    config: Config,
    term: Term,
    /// The no-op entry that opens the term. The entries from here on are of this term, and those before are older.
    no_op_index: Index,
    /// Every member but the leader itself, learners included.
    followers: BTreeMap<MemberId, Progress>,
    reads: ReadQueue,
    ticks_to_heartbeat: u32,
    transfer: Option<Transfer>,
}

/// A leadership transfer that is under way.
#[derive(Clone, Debug)]
struct Transfer {
    /// The voter that is to lead next.
    transferee: MemberId,
    /// The transfer is abandoned when this reaches zero.
    ticks_left: u32,
    timeout_now_sent: bool,
}

impl Leader {
    pub fn new(config: Config, term: Term, no_op_index: Index, membership: &Membership) -> Leader {
        // After an election most followers hold the whole log, so replication starts without a probe.
        let others = membership.members().filter(|&id| id != config.id);
        let followers = others.map(|id| (id, Progress::replicating(no_op_index))).collect();
        Leader {
            term,
            no_op_index,
            followers,
            reads: ReadQueue::default(),
            ticks_to_heartbeat: config.heartbeat_ticks,
            transfer: None,
            config,
        }
    }

    pub fn no_op_index(&self) -> Index {
        self.no_op_index
    }

    pub fn tick(&mut self) {
        self.ticks_to_heartbeat = self.ticks_to_heartbeat.saturating_sub(1);
        for progress in self.followers.values_mut() {
            progress.tick();
        }
        if let Some(transfer) = &mut self.transfer {
            transfer.ticks_left -= 1;
            if transfer.ticks_left == 0 {
                self.transfer = None;
            }
        }
    }

    /// Handles a follower's message of the current term. A response to something that this leader cannot have sent is
    /// ignored.
    pub fn step(&mut self, from: MemberId, body: Body, log: &impl Log) {
        let Some(progress) = self.followers.get_mut(&from) else {
            return;
        };
        progress.record_contact();

        let last_index = log.last().index;
        match body {
            Body::AppendAck { index } if index <= last_index => progress.handle_ack(index),
            Body::HeartbeatResponse { round, acked } if round <= self.reads.round() && acked <= last_index => {
                progress.confirmed_round = progress.confirmed_round.max(round);
                progress.handle_ack(acked);
            }
            Body::ProbeAccepted { epoch, index } if index <= last_index => progress.handle_probe_accepted(epoch, index),
            Body::AppendRejected { epoch, hint } => progress.handle_rejection(epoch, hint, log),
            Body::ReadIndex { read } => self.queue_read(ReadRequest { from, read }),
            _ => {}
        }
    }

    pub fn queue_read(&mut self, request: ReadRequest) {
        self.reads.push(request);
    }

    /// Notes that a member has just been heard from.
    pub fn record_contact(&mut self, id: MemberId) {
        if let Some(progress) = self.followers.get_mut(&id) {
            progress.record_contact();
        }
    }

    pub fn report_unreachable(&mut self, id: MemberId) {
        if let Some(progress) = self.followers.get_mut(&id) {
            progress.report_unreachable();
        }
    }

    pub fn report_snapshot_ended(&mut self, id: MemberId) {
        if let Some(progress) = self.followers.get_mut(&id) {
            progress.report_snapshot_ended(self.config.election_ticks / 2);
        }
    }

    /// Starts and stops tracking followers to match a new membership.
    pub fn set_membership(
        &mut self,
        membership: &Membership,
        commit_index: Index,
        log: &impl Log,
        effects: &mut Effects,
    ) {
        // This is the last chance to tell a removed member that its removal has committed.
        self.announce_commit(commit_index, effects);

        self.followers.retain(|&id, _| membership.contains(id));
        for id in membership.members().filter(|&id| id != self.config.id) {
            self.followers.entry(id).or_insert_with(|| Progress::probing(log.last().index.next()));
        }
        self.transfer.take_if(|transfer| !membership.is_voter(transfer.transferee));
    }

    /// Whether a majority has been heard from within an election timeout. If not, the leader must step down.
    pub fn is_quorum_active(&self, membership: &Membership) -> bool {
        membership.has_quorum(|id| match self.progress_of(id) {
            Some(progress) => progress.silent_ticks < self.config.election_ticks,
            None => true,
        })
    }

    /// The new commit index, if it can advance from `commit_index`. The leader's own log is synced up to
    /// `durable_index`.
    pub fn next_commit_index(
        &self,
        membership: &Membership,
        commit_index: Index,
        durable_index: Index,
        log: &impl Log,
    ) -> Option<Index> {
        let quorum_index = membership.quorum_value(|id| match self.progress_of(id) {
            Some(progress) => progress.match_index(),
            None => durable_index,
        });
        // An entry of an earlier term can be overwritten even when a majority holds it: see figure 8 of the paper.
        let is_of_own_term = quorum_index >= self.no_op_index;
        if quorum_index <= commit_index || !is_of_own_term {
            return None;
        }

        let entry_term = log.term(quorum_index);
        assert!(
            entry_term == Some(self.term),
            "the leader of term {} commits entry {quorum_index} by counting, but its term is {entry_term:?}",
            self.term
        );
        Some(quorum_index)
    }

    pub fn followers(&self) -> impl Iterator<Item = FollowerProgress> {
        self.followers.iter().map(|(&id, progress)| FollowerProgress {
            id,
            match_index: progress.match_index(),
            recent_active: progress.ever_heard && progress.silent_ticks < self.config.election_ticks,
        })
    }

    pub fn min_match_index(&self) -> Index {
        self.followers.values().map(Progress::match_index).min().unwrap_or(Index::MAX)
    }

    /// Sends each follower what is due to it, answers the confirmed reads, and moves a transfer on.
    pub fn poll(&mut self, membership: &Membership, commit_index: Index, log: &impl Log, effects: &mut Effects) {
        let heartbeat_due = self.ticks_to_heartbeat == 0;
        if heartbeat_due {
            self.ticks_to_heartbeat = self.config.heartbeat_ticks;
        }
        // Until the no-op entry commits, an earlier leader may have committed more than this leader knows.
        let knows_commit_index = commit_index >= self.no_op_index;
        let began_round = knows_commit_index && self.reads.maybe_begin_round(commit_index);

        let from = self.config.id;
        let term = self.term;
        let min_match_index = self.min_match_index();
        for (&to, progress) in &mut self.followers {
            let status = LeaderStatus { commit_index, match_index: progress.match_index(), min_match_index };
            let messages_before = effects.messages.len();
            let mut send = |body| effects.messages.push(Message { from, to, term, body });

            // The heartbeat goes first, so that a read does not wait behind the entries.
            if heartbeat_due || (began_round && membership.is_voter(to)) {
                send(Body::Heartbeat { status, round: self.reads.round() });
            }
            progress.adjust_to_base(log.base().index);
            if let Some(probe) = progress.next_probe(heartbeat_due, status, log) {
                send(probe);
            }
            while let Some(append) = progress.next_append(&self.config, status, log) {
                send(append);
            }

            // Each of those messages carries the commit index, so a notice is needed only if there was none.
            if effects.messages.len() > messages_before {
                progress.sent_commit_index = commit_index;
            } else if progress.is_replicating() && progress.sent_commit_index < commit_index {
                progress.sent_commit_index = commit_index;
                effects.messages.push(Message { from, to, term, body: Body::CommitNotice { status } });
            }

            if progress.take_snapshot_request() {
                effects.snapshots.push(to);
            }
            progress.assert_invariants(to, log.last().index);
        }

        self.answer_confirmed_reads(membership, effects);
        self.maybe_send_timeout_now(heartbeat_due, log.last().index, effects);
    }

    fn answer_confirmed_reads(&mut self, membership: &Membership, effects: &mut Effects) {
        if !self.reads.has_started_reads() {
            return;
        }
        let confirmed_round = membership.quorum_value(|id| match self.progress_of(id) {
            Some(progress) => progress.confirmed_round,
            None => self.reads.round(),
        });
        for StartedRead { request, index, .. } in self.reads.take_confirmed(confirmed_round) {
            assert!(
                index >= self.no_op_index,
                "a read is confirmed at index {index}, before the leader's no-op entry {}",
                self.no_op_index
            );
            if request.from == self.config.id {
                effects.reads.push(ReadState { id: request.read.id, index });
            } else {
                let body = Body::ReadIndexResponse { read: request.read, index };
                effects.messages.push(Message { from: self.config.id, to: request.from, term: self.term, body });
            }
        }
    }

    /// Starts a transfer. Asking again for the transfer that is under way succeeds, and does not extend its time.
    pub fn begin_transfer(&mut self, transferee: MemberId) -> Result<(), TransferError> {
        match &self.transfer {
            Some(transfer) if transfer.transferee != transferee => return Err(TransferError::TransferInProgress),
            None if transferee != self.config.id => {
                let ticks_left = self.config.election_ticks;
                self.transfer = Some(Transfer { transferee, ticks_left, timeout_now_sent: false });
            }
            _ => {}
        }
        Ok(())
    }

    pub fn is_transferring(&self) -> bool {
        self.transfer.is_some()
    }

    /// Tells the transferee to campaign once it holds the whole log, and again with each heartbeat in case of loss.
    fn maybe_send_timeout_now(&mut self, heartbeat_due: bool, last_index: Index, effects: &mut Effects) {
        let Some(transfer) = &mut self.transfer else {
            return;
        };
        let transferee = transfer.transferee;
        let is_caught_up = self.followers.get(&transferee).is_some_and(|progress| progress.match_index() == last_index);
        if is_caught_up && (heartbeat_due || !transfer.timeout_now_sent) {
            transfer.timeout_now_sent = true;
            self.send_timeout_now(transferee, effects);
        }
    }

    /// Sends the last messages of a leader that steps down without waiting: the commit index, and `TimeoutNow` to the
    /// active voter that holds the most entries.
    pub fn hand_over(&mut self, membership: &Membership, commit_index: Index, effects: &mut Effects) {
        self.announce_commit(commit_index, effects);
        let candidates = self.followers().filter(|follower| follower.recent_active && membership.is_voter(follower.id));
        if let Some(successor) = candidates.max_by_key(|follower| follower.match_index) {
            self.send_timeout_now(successor.id, effects);
        }
    }

    fn send_timeout_now(&self, to: MemberId, effects: &mut Effects) {
        effects
            .messages
            .push(Message { from: self.config.id, to, term: self.term, body: Body::TimeoutNow });
    }

    /// Sends the commit index to every follower that has not been sent it.
    fn announce_commit(&mut self, commit_index: Index, effects: &mut Effects) {
        let min_match_index = self.min_match_index();
        for (&to, progress) in &mut self.followers {
            if progress.sent_commit_index < commit_index {
                progress.sent_commit_index = commit_index;
                let status = LeaderStatus { commit_index, match_index: progress.match_index(), min_match_index };
                let body = Body::CommitNotice { status };
                effects.messages.push(Message { from: self.config.id, to, term: self.term, body });
            }
        }
    }

    /// The progress of a member, or `None` for the leader itself.
    fn progress_of(&self, member: MemberId) -> Option<&Progress> {
        let progress = self.followers.get(&member);
        assert!(progress.is_some() || member == self.config.id, "the leader tracks no progress for {member:?}");
        progress
    }
}
