//! One member's Raft state, and every call that the caller makes on it.
//!
//! The rules themselves are in `election`, `follower` and `leader`.

use bytes::Bytes;

use crate::durable::Durable;
use crate::election::{Campaign, Vote, VoteRequest};
use crate::leader::Leader;
use crate::log::contains;
use crate::reads::ReadRequest;
use crate::timer::ElectionTimer;
use crate::{
    Body, Config, Effects, Entry, EntryKind, Fault, FollowerProgress, HardState, Index, Log, LogId, MemberId,
    Membership, Message, ProposeError, ReadId, Term, TransferError,
};

/// No cluster writes this many entries. A later snapshot could leave too few indexes for the entries after it.
const MAX_SNAPSHOT_INDEX: Index = Index(1 << 62);

/// One member of a Raft cluster. The [crate's documentation](crate) gives the order of calls.
#[derive(Clone, Debug)]
pub struct Raft {
    pub(crate) config: Config,
    /// The membership as of `applied_index`.
    pub(crate) membership: Membership,
    /// The current term, which never goes back, and the vote in that term, which never changes once it is cast.
    pub(crate) vote: Vote,
    pub(crate) role: Role,
    pub(crate) term_state: TermState,
    /// The newest entry that is known to be committed. It never goes back and is never past the last entry. No entry up
    /// to it is ever replaced.
    pub(crate) commit_index: Index,
    /// The newest entry that the caller has applied. It is never past `commit_index`.
    applied_index: Index,
    pub(crate) durable: Durable,
    pub(crate) timer: ElectionTimer,
    /// The `min_match_index` that a leader last announced.
    pub(crate) announced_min_match_index: Index,
    /// Set by `step_down`, and cleared once the disk has caught up. The member does not campaign meanwhile.
    pub(crate) disk_stalled: bool,
    /// Once this is set it stays, and the member handles no message and never campaigns.
    fault: Option<Fault>,
    /// The `ReadId::nonce` of every read since the member started.
    read_nonce: u64,
    /// The effects of inputs, which the next poll hands to the caller.
    pub(crate) pending: Effects,
    /// Kept only to assert that the term, the vote and the commit index never go back.
    pub(crate) hard_state_at_last_poll: HardState,
}

/// The paper's three states. A learner is a follower that never campaigns.
#[derive(Clone, Debug)]
pub(crate) enum Role {
    Follower {
        /// The leader of the current term, from when it is first heard until it is given up for dead.
        leader: Option<MemberId>,
    },
    /// Holds a pre-vote or a real election.
    Candidate(Campaign),
    Leader(Leader),
}

/// What a follower or a candidate knows or owes in the current term. A new term resets all of it.
#[derive(Clone, Debug, Default)]
pub(crate) struct TermState {
    /// The log is known to agree with the leader's up to here. Later entries may be an earlier leader's. This is never
    /// past the last entry.
    pub verified_index: Index,
    /// The highest index acknowledged to the leader. Entries are acknowledged once they are both verified and durable.
    pub acked_index: Index,
    /// The latest read round of the heartbeats that have not been answered yet.
    pub unanswered_round: Option<u64>,
    /// Whether the member has cast a vote that it must still send, once the vote is durable.
    pub owes_vote_response: bool,
    /// For how many more ticks a `TimeoutNow` is obeyed. The member may have to apply a membership change first.
    pub timeout_now_ticks: u32,
    /// Whether the member has given up a pre-vote in favour of a rival's.
    pub yielded_pre_vote: bool,
}

impl Raft {
    /// Starts a member as a follower. The hard state and the whole log must be durable, and `membership` must be the
    /// membership as of `applied_index`.
    pub fn new(
        config: Config,
        hard_state: HardState,
        applied_index: Index,
        membership: Membership,
        log: &impl Log,
    ) -> Raft {
        let config = config.with_minimums();
        let last = log.last();
        let applied_index = applied_index.max(log.base().index);
        let commit_index = hard_state.commit.max(applied_index).max(implied_commit_index(log)).min(last.index);

        let durable_vote = Vote::from(hard_state);
        // A log from a later term than the hard state proves that the member has entered that term.
        let vote = if last.term > durable_vote.term {
            Vote { term: last.term, voted_for: None }
        } else {
            durable_vote
        };

        let mut rng = fastrand::Rng::with_seed(config.seed);
        let read_nonce = rng.u64(..);
        let rank = membership.voters.range(..config.id).count() as u64;
        let timer = ElectionTimer::new(&config, rng, rank);

        Raft {
            config,
            membership,
            vote,
            role: Role::Follower { leader: None },
            term_state: TermState::default(),
            commit_index,
            applied_index,
            durable: Durable::new(durable_vote, last.index),
            timer,
            announced_min_match_index: Index::ZERO,
            disk_stalled: false,
            fault: None,
            read_nonce,
            pending: Effects::default(),
            hard_state_at_last_poll: HardState { term: vote.term, vote: vote.voted_for, commit: commit_index },
        }
    }

    /// Lets one tick pass. Heartbeats and campaigns that fall due begin at the next poll.
    pub fn tick(&mut self) {
        if let Role::Leader(leader) = &mut self.role {
            leader.tick();
            if !leader.is_quorum_active(&self.membership) {
                self.become_leaderless_follower();
            }
            return;
        }

        self.timer.tick();
        self.term_state.timeout_now_ticks = self.term_state.timeout_now_ticks.saturating_sub(1);
        if let Role::Follower { leader } = &mut self.role
            && self.timer.has_expired()
        {
            *leader = None;
        }
    }

    /// Handles a message from a peer. The sender need not be in this member's membership, which may be out of date.
    pub fn step(&mut self, message: Message, log: &mut impl Log) {
        let Message { from, to, term, body } = message;
        if self.fault.is_some() || to != self.config.id || from == to {
            return;
        }

        // A request for a vote is the only message whose later term may be ignored.
        if let Body::RequestVote { campaign_type, last_log, committed } = body {
            self.handle_request_vote(VoteRequest { candidate: from, term, campaign_type, last_log, committed }, log);
            return;
        }
        if term > self.term() {
            self.enter_term(term);
        }

        if term < self.term() {
            self.step_earlier_term(from, &body, log);
        } else if let Err(fault) = self.step_current_term(from, body, log) {
            self.fault = Some(fault);
            self.become_leaderless_follower();
        }
    }

    fn step_earlier_term(&mut self, from: MemberId, body: &Body, log: &impl Log) {
        match *body {
            // What was committed in an earlier term is still committed.
            Body::RequestVoteResponse { committed, .. } => self.learn_commit(committed, log),
            Body::Heartbeat { .. } => self.send(from, Body::StaleTerm),
            _ => {}
        }
    }

    fn step_current_term(&mut self, from: MemberId, body: Body, log: &mut impl Log) -> Result<(), Fault> {
        if let Some(status) = body.leader_status() {
            return self.handle_leader_message(from, status, body, log);
        }
        match (body, &mut self.role) {
            (Body::RequestVoteResponse { pre_vote, granted, committed }, _) => {
                self.learn_commit(committed, log);
                if granted {
                    self.count_vote(from, pre_vote);
                }
            }
            (Body::ReadIndexResponse { read, index }, _) if read.nonce == self.read_nonce => {
                self.handle_read_index_response(from, read, index, log)?;
            }
            (body, Role::Leader(leader)) => leader.step(from, body, log),
            (Body::TimeoutNow, _) => self.term_state.timeout_now_ticks = self.config.election_ticks,
            _ => {}
        }
        Ok(())
    }

    /// Appends an entry to the leader's log, and returns its index. The entry is sent at the next poll. It may never
    /// commit, since a later leader may put another entry at that index.
    pub fn propose(&mut self, kind: EntryKind, data: Bytes, log: &mut impl Log) -> Result<Index, ProposeError> {
        let Role::Leader(leader) = &self.role else {
            return Err(ProposeError::NotLeader);
        };
        if leader.is_transferring() {
            return Err(ProposeError::TransferInProgress);
        }
        if kind == EntryKind::Membership {
            // Until the no-op entry commits, another member's log may hold a rival change that could still win.
            let applied_no_op = self.applied_index >= leader.no_op_index();
            if !applied_no_op || self.has_unapplied_membership_change(log.last().index, log) {
                return Err(ProposeError::MembershipChangePending);
            }
        }
        Ok(self.append_as_leader(kind, data, log))
    }

    /// Asks which index a linearizable read must wait for. The answer comes in [`Effects::reads`], or never: after a
    /// change of leader or a timeout, ask again under a new id.
    pub fn read_index(&mut self, id: u64) {
        let read = ReadId { nonce: self.read_nonce, id };
        if let Role::Leader(leader) = &mut self.role {
            leader.queue_read(ReadRequest { from: self.config.id, read });
        } else if let Some(leader) = self.leader() {
            self.send(leader, Body::ReadIndex { read });
        }
    }

    /// Acts on all the inputs since the last poll, and adds to `effects` what the caller must do. This may change the
    /// term, the vote, the log and the commit index.
    pub fn poll(&mut self, log: &mut impl Log, effects: &mut Effects) {
        self.durable.advance(self.term(), log);
        if self.disk_stalled && self.durable.vote == self.vote && self.durable.index >= log.last().index {
            self.disk_stalled = false;
        }

        if self.fault.is_none() {
            self.poll_election(log);
            self.poll_follower();
        }
        effects.messages.append(&mut self.pending.messages);
        effects.reads.append(&mut self.pending.reads);

        if let Role::Leader(leader) = &mut self.role {
            if let Some(index) = leader.next_commit_index(&self.membership, self.commit_index, self.durable.index, log)
            {
                self.commit_index = index;
            }
            leader.poll(&self.membership, self.commit_index, log, effects);
        }
        self.assert_invariants(log);
    }

    /// Reports a finished sync. Syncs must be reported in order, each with the hard state and the last entry as they
    /// were when its write began.
    pub fn report_synced(&mut self, hard_state: HardState, last: LogId) {
        assert!(hard_state.term <= self.term(), "{hard_state:?} is synced, but the term is only {}", self.term());
        self.durable.record_sync(Vote::from(hard_state), last);
    }

    /// Reports that the entries up to `index` are applied. If they changed the membership, call
    /// [`set_membership`](Self::set_membership) first.
    pub fn report_applied(&mut self, index: Index) {
        assert!(
            index <= self.commit_index,
            "entry {index} is applied, but the commit index is {}",
            self.commit_index
        );
        self.applied_index = self.applied_index.max(index);
    }

    /// Puts an applied membership change into effect. A leader that is no longer a voter hands over.
    ///
    /// Keep a removed member running for a few election timeouts. If it was one of two voters, it may be the only one
    /// that knows that the change has committed, and the other cannot lead until it hears so.
    pub fn set_membership(&mut self, membership: Membership, log: &mut impl Log) {
        self.membership = membership;
        if let Role::Leader(leader) = &mut self.role {
            leader.set_membership(&self.membership, self.commit_index, log, &mut self.pending);
        }
        if !self.is_voter() {
            self.resign();
        }
    }

    /// Reports that a peer refused a connection. If that peer is the leader, this member campaigns without waiting for
    /// an election timeout.
    pub fn report_peer_down(&mut self, peer: MemberId) {
        self.report_unreachable(peer);
        if let Role::Follower { leader } = &mut self.role
            && *leader == Some(peer)
        {
            *leader = None;
            let rank = self.membership.voters.range(..self.config.id).filter(|&&voter| voter != peer).count();
            self.timer.reset_for_dead_leader(rank as u64);
        }
    }

    /// Reports that messages to a peer were dropped. The peer gets no more entries until it has answered a probe.
    pub fn report_unreachable(&mut self, peer: MemberId) {
        if let Role::Leader(leader) = &mut self.role {
            leader.report_unreachable(peer);
        }
    }

    /// Brings a voter up to date, and then has it campaign. Proposals are refused meanwhile, for at most an election
    /// timeout. A transfer to the leader itself does nothing.
    pub fn transfer_leadership(&mut self, transferee: MemberId) -> Result<(), TransferError> {
        let Role::Leader(leader) = &mut self.role else {
            return Err(TransferError::NotLeader);
        };
        if !self.membership.is_voter(transferee) {
            return Err(TransferError::NotVoter);
        }
        leader.begin_transfer(transferee)
    }

    /// Stops leading or campaigning, because this member's disk has stalled. The member does not campaign again until
    /// its vote and its whole log are synced.
    pub fn step_down(&mut self) {
        self.disk_stalled = true;
        self.resign();
    }

    /// Reports that sending a snapshot to a follower has ended, whether it succeeded or not. Only the follower's own
    /// acknowledgement counts as success.
    pub fn report_snapshot_ended(&mut self, follower: MemberId) {
        if let Role::Leader(leader) = &mut self.role {
            leader.report_snapshot_ended(follower);
        }
    }

    /// Whether to accept a snapshot that ends at the entry `last`, which `from` offers as the leader of `term`.
    ///
    /// Ask before receiving the snapshot, and again just before its install commits. From then until
    /// [`report_snapshot_installed`](Self::report_snapshot_installed), give Raft no message and no tick.
    pub fn wants_snapshot(&self, from: MemberId, term: Term, last: LogId, log: &impl Log) -> bool {
        let is_from_leader = term == self.term() && !self.is_leader() && self.leader().is_none_or(|id| id == from);
        let is_possible = last.term <= term && last.index <= MAX_SNAPSHOT_INDEX;
        if !is_from_leader || !is_possible || self.fault.is_some() {
            return false;
        }
        // An install drops the whole log. If the log has `last`, it may also have later entries that were acknowledged.
        last.index > self.commit_index && !contains(log, last)
    }

    /// Reports that a snapshot has durably replaced the log, which is left empty with the snapshot's last entry as its
    /// base. `membership` is the snapshot's.
    pub fn report_snapshot_installed(&mut self, membership: Membership, log: &mut impl Log) {
        let base = log.base();
        assert!(log.last() == base, "the log ends at {} after installing the snapshot {base}", log.last());
        assert!(
            base.index >= self.commit_index,
            "the snapshot {base} is behind the commit index {}",
            self.commit_index
        );

        self.membership = membership;
        self.commit_index = base.index;
        self.applied_index = base.index;
        self.term_state.verified_index = base.index;
        self.durable = Durable::new(self.durable.vote, base.index);
        if !matches!(self.role, Role::Follower { .. }) {
            self.become_leaderless_follower();
        }
    }

    /// The state to write to disk with the next batch of entries.
    pub fn hard_state(&self) -> HardState {
        HardState { term: self.vote.term, vote: self.vote.voted_for, commit: self.commit_index }
    }

    /// The latest term that this member has entered. It may not be durable yet.
    pub fn term(&self) -> Term {
        self.vote.term
    }

    /// The newest entry that this member knows to be committed. It is in the log, but may not be synced here yet.
    pub fn commit_index(&self) -> Index {
        self.commit_index
    }

    /// The leader of the current term, as far as this member knows.
    pub fn leader(&self) -> Option<MemberId> {
        match self.role {
            Role::Follower { leader } => leader,
            Role::Candidate(_) => None,
            Role::Leader(_) => Some(self.config.id),
        }
    }

    /// Whether this member believes that it leads. It may have been deposed, so a read still needs
    /// [`read_index`](Self::read_index).
    pub fn is_leader(&self) -> bool {
        self.as_leader().is_some()
    }

    /// The progress of every other member, in order of id. Empty unless this member leads.
    pub fn followers(&self) -> impl Iterator<Item = FollowerProgress> {
        self.as_leader().into_iter().flat_map(Leader::followers)
    }

    /// The index that all the leader's followers are known to hold, or `Index::MAX` in a cluster of one member.
    ///
    /// Keeping the log after this index spares the slowest member a snapshot. Followers learn it too, since any of them
    /// may lead next. It falls when a member joins, and while a new leader has not heard from everyone.
    pub fn min_match_index(&self) -> Index {
        match self.as_leader() {
            Some(leader) => leader.min_match_index(),
            None if self.membership.members().eq([self.config.id]) => Index::MAX,
            None => self.announced_min_match_index,
        }
    }

    /// Why this member takes no further part in the cluster. The caller must stop it, and serve no more reads.
    pub fn fault(&self) -> Option<Fault> {
        self.fault
    }

    fn as_leader(&self) -> Option<&Leader> {
        match &self.role {
            Role::Leader(leader) => Some(leader),
            _ => None,
        }
    }

    pub(crate) fn is_voter(&self) -> bool {
        self.membership.is_voter(self.config.id)
    }

    /// Whether the log has a membership entry after the applied index, and at or before `through`.
    pub(crate) fn has_unapplied_membership_change(&self, through: Index, log: &impl Log) -> bool {
        log.last_membership(through).is_some_and(|index| index > self.applied_index)
    }

    /// Adds an entry of the current term to the end of the log. This is the only place where entries are created.
    pub(crate) fn append_as_leader(&self, kind: EntryKind, data: Bytes, log: &mut impl Log) -> Index {
        let index = log.last().index.next();
        let term = self.term();
        assert!(self.is_leader(), "entry {index} of term {term} is created by a member that does not lead");
        log.append(Entry { index, term, kind, data });
        index
    }

    /// Queues a message of the current term for the next poll.
    pub(crate) fn send(&mut self, to: MemberId, body: Body) {
        self.assert_promise_is_durable(to, &body);
        self.pending.messages.push(Message { from: self.config.id, to, term: self.term(), body });
    }
}

/// The commit index that the log alone proves: that of its second newest membership entry.
///
/// A leader proposes a change only once the change before it is committed. A restarted member must know that much,
/// however old its recorded commit index is, or it could campaign with a membership that is two changes behind its log.
fn implied_commit_index(log: &impl Log) -> Index {
    let Some(newest_change) = log.last_membership(log.last().index) else {
        return Index::ZERO;
    };
    log.last_membership(newest_change.previous()).unwrap_or_default()
}
