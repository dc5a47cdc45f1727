//! One member's Raft state, and every call that the caller makes on it.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::durable::Durable;
use crate::leader::Leader;
use crate::log::holds;
use crate::timer::Timer;
use crate::{
    Ballot, Body, Config, Effects, Entry, EntryKind, Fault, FollowerProgress, HardState, Index, Log, LogId, MemberId,
    Membership, Message, ReadId, ReadState, Refusal, Term, Vote,
};

/// One member of a Raft group. The crate's header gives the order of calls.
#[derive(Clone, Debug)]
pub struct Raft {
    pub(crate) config: Config,
    /// As of the last applied entry.
    pub(crate) membership: Membership,
    pub(crate) vote: Vote,
    pub(crate) role: Role,
    pub(crate) this_term: ThisTerm,
    /// Never past the log's end.
    pub(crate) commit: Index,
    pub(crate) applied: Index,
    pub(crate) durable: Durable,
    pub(crate) timer: Timer,
    /// The floor that a leader last told us.
    pub(crate) floor: Index,
    /// Set by `step_down`, until the disk has caught up.
    pub(crate) stuck: bool,
    fault: Option<Fault>,
    run: u64,
    /// Effects that wait for the next poll.
    pub(crate) pending: Effects,
}

#[derive(Clone, Debug)]
pub(crate) enum Role {
    Follower {
        leader: Option<MemberId>,
    },
    /// `asked` is false while the request waits for our own vote to be durable.
    Candidate {
        ballot: Ballot,
        asked: bool,
        granted: BTreeSet<MemberId>,
    },
    Leader(Leader),
}

/// What a member that does not lead knows or owes for the length of one term.
#[derive(Clone, Debug, Default)]
pub(crate) struct ThisTerm {
    /// Our log is known to agree with the leader's up to here.
    pub verified: Index,
    pub acked: Index,
    /// The latest heartbeat round that is not yet answered.
    pub owed_round: Option<u64>,
    /// Our candidate has not been told of our vote yet.
    pub owes_vote: bool,
    /// For how many more ticks the leader's request to take over stands.
    pub take_over_ticks: u32,
    /// We have dropped a pre-vote in favour of a rival's.
    pub yielded: bool,
}

impl Raft {
    /// Starts from what was recovered, all of which must be durable. `membership` is the one as of `applied`.
    pub fn new(
        mut config: Config,
        hard_state: HardState,
        applied: Index,
        membership: Membership,
        log: &impl Log,
    ) -> Raft {
        config.heartbeat_ticks = config.heartbeat_ticks.max(1);
        config.election_ticks = config.election_ticks.max(config.heartbeat_ticks.saturating_add(1));
        config.max_inflight_bytes = config.max_inflight_bytes.max(1);
        config.max_inflight_appends = config.max_inflight_appends.max(1);

        let HardState { term, vote: candidate, commit } = hard_state;
        let vote = Vote { term, candidate };
        let last = log.last();
        let applied = applied.max(log.base().index);
        // A change is proposed only once the one before is committed. Safety rests on knowing that, however old the
        // recorded commit index is.
        let implied = log.last_membership(last.index).and_then(|newest| log.last_membership(newest.previous()));
        let mut rng = fastrand::Rng::with_seed(config.seed);
        let rank = membership.voters.range(..config.id).count() as u64;
        Raft {
            run: rng.u64(..),
            timer: Timer::new(&config, rng, rank),
            config,
            membership,
            vote: vote.max(Vote { term: last.term, candidate: None }),
            role: Role::Follower { leader: None },
            this_term: ThisTerm::default(),
            commit: commit.max(applied).max(implied.unwrap_or_default()).min(last.index),
            applied,
            durable: Durable::new(vote, last.index),
            floor: Index(0),
            stuck: false,
            fault: None,
            pending: Effects::default(),
        }
    }

    /// Lets one tick pass.
    pub fn tick(&mut self) {
        if let Role::Leader(leader) = &mut self.role {
            leader.tick();
            if !leader.has_quorum(&self.membership) {
                self.stand_aside();
            }
            return;
        }
        self.timer.tick();
        self.this_term.take_over_ticks = self.this_term.take_over_ticks.saturating_sub(1);
        if let Role::Follower { leader } = &mut self.role
            && self.timer.expired()
        {
            *leader = None;
        }
    }

    /// Handles a message. The sender need not be in our membership, which may be out of date.
    pub fn step(&mut self, message: Message, log: &mut impl Log) {
        let Message { from, to, term, body } = message;
        if self.fault.is_some() || to != self.config.id || from == to {
            return;
        }
        if let Body::VoteRequest { ballot, last, committed } = body {
            return self.handle_vote_request(from, term, ballot, last, committed, log);
        }
        if term > self.vote.term {
            self.enter_term(term);
        }
        let current = term == self.vote.term;
        match body {
            Body::VoteReply { pre, granted, committed } => {
                self.learn_commit(committed, log);
                if current && granted {
                    self.count_vote(from, pre);
                }
            }
            Body::Heartbeat { .. } if !current => self.send(from, Body::Outdated),
            _ if !current => {}
            Body::ReadReply { read, index } if read.run == self.run => {
                // A read's index is at or past its leader's first entry, so it is an entry of this term.
                match self.check_against_settled(from, LogId { index, term }, log) {
                    Ok(()) => self.pending.reads.push(ReadState { id: read.id, index }),
                    Err(fault) => self.halt(fault),
                }
            }
            body => match &mut self.role {
                Role::Leader(leader) if body.status().is_none() => leader.step(from, body, log),
                _ => {
                    if let Err(fault) = self.step_follower(from, body, log) {
                        self.halt(fault);
                    }
                }
            },
        }
    }

    /// Appends an entry to the leader's log. It is sent at the next poll, and may never commit.
    pub fn propose(&mut self, kind: EntryKind, data: Bytes, log: &mut impl Log) -> Result<Index, Refusal> {
        let Role::Leader(leader) = &self.role else {
            return Err(Refusal::NotLeader);
        };
        if leader.is_transferring() {
            return Err(Refusal::Transferring);
        }
        let last = log.last().index;
        if kind == EntryKind::Membership && (self.applied < leader.first || self.has_unapplied_change(last, log)) {
            return Err(Refusal::MembershipBusy);
        }
        log.append(Entry { index: last.next(), term: self.vote.term, kind, data });
        Ok(last.next())
    }

    /// Asks which index a linearizable read must wait for. The answer comes in [`Effects::reads`], or never: ask
    /// again under a new id after a change of leader or a timeout.
    pub fn read_index(&mut self, id: u64) {
        let read = ReadId { run: self.run, id };
        match &mut self.role {
            Role::Leader(leader) => leader.reads.push(self.config.id, read),
            &mut Role::Follower { leader: Some(leader) } => self.send(leader, Body::ReadRequest { read }),
            _ => {}
        }
    }

    /// Reports a finished sync, in order. `vote` and `last` are what they both were when that write began.
    pub fn report_synced(&mut self, hard_state: HardState, last: LogId) {
        self.durable.report(Vote { term: hard_state.term, candidate: hard_state.vote }, last);
    }

    /// Reports progress in applying. If that changed the membership, call `set_membership` first.
    pub fn report_applied(&mut self, index: Index) {
        self.applied = self.applied.max(index);
    }

    /// Puts an applied change into effect. A leader that is no longer a voter hands over.
    ///
    /// A removed member should be kept running for a few election timeouts. When it was one of two voters, it may be
    /// the only one who knows that the change has committed, and the other cannot lead without hearing so.
    pub fn set_membership(&mut self, membership: Membership, log: &mut impl Log) {
        self.membership = membership;
        if let Role::Leader(leader) = &mut self.role {
            leader.set_members(&self.membership, self.commit, log, &mut self.pending);
        }
        if !self.is_voter() {
            self.resign();
        }
    }

    /// Acts on the inputs since the last poll. This may change the vote, the log and the commit index.
    pub fn poll(&mut self, log: &mut impl Log, out: &mut Effects) {
        self.durable.resolve(self.vote.term, log);
        self.stuck &= self.durable.vote != self.vote || self.durable.index < log.last().index;
        if self.fault.is_none() {
            self.poll_election(log);
            self.poll_follower();
        }
        out.messages.append(&mut self.pending.messages);
        out.reads.append(&mut self.pending.reads);
        if let Role::Leader(leader) = &mut self.role {
            self.commit = self.commit.max(leader.committable(&self.membership, self.durable.index));
            leader.poll(&self.membership, self.commit, log, out);
        }
    }

    /// A connection to this peer was refused, so there is no need to wait and see whether it is dead.
    pub fn report_peer_down(&mut self, id: MemberId) {
        self.report_unreachable(id);
        if let Role::Follower { leader } = &mut self.role
            && leader.take_if(|leader| *leader == id).is_some()
        {
            let ahead = self.membership.voters.range(..self.config.id).filter(|&&voter| voter != id);
            self.timer.leader_died(ahead.count() as u64);
        }
    }

    /// Messages to this peer were dropped. It gets no more entries until it has answered a probe.
    pub fn report_unreachable(&mut self, id: MemberId) {
        if let Role::Leader(leader) = &mut self.role {
            leader.unreachable(id);
        }
    }

    /// Brings a voter up to date and has it campaign. Proposals are refused meanwhile, for at most an election timeout.
    pub fn transfer_leadership(&mut self, to: MemberId) -> Result<(), Refusal> {
        match &mut self.role {
            Role::Leader(_) if !self.membership.voters.contains(&to) => Err(Refusal::MembershipBusy),
            Role::Leader(leader) => leader.transfer(to),
            _ => Err(Refusal::NotLeader),
        }
    }

    /// Our disk is stuck: hands over, and stays out of elections until `synced` has caught up.
    pub fn step_down(&mut self) {
        self.stuck = true;
        self.resign();
    }

    /// The transfer of a snapshot is over, well or not. Only the follower's own acknowledgement counts as success.
    pub fn report_snapshot_ended(&mut self, to: MemberId) {
        if let Role::Leader(leader) = &mut self.role {
            leader.snapshot_ended(to);
        }
    }

    /// Whether to take a snapshot that ends at `last`. Ask before receiving it and again just before the install
    /// commits, and give Raft no message and no tick from then until `snapshot_installed`.
    pub fn wants_snapshot(&self, from: MemberId, term: Term, last: LogId, log: &impl Log) -> bool {
        let from_leader = term == self.vote.term && !self.is_leader() && self.leader().is_none_or(|id| id == from);
        from_leader && self.fault.is_none() && last.term <= term && last.index > self.commit && !holds(log, last)
    }

    /// The log is now durably empty, with the snapshot's entry as its base.
    pub fn report_snapshot_installed(&mut self, membership: Membership, log: &mut impl Log) {
        let index = log.base().index;
        self.membership = membership;
        self.commit = index;
        self.applied = index;
        self.this_term.verified = index;
        self.durable = Durable::new(self.durable.vote, index);
        if !matches!(self.role, Role::Follower { .. }) {
            self.stand_aside();
        }
    }

    /// The term and vote to make durable.
    pub fn hard_state(&self) -> HardState {
        HardState { term: self.vote.term, vote: self.vote.candidate, commit: self.commit }
    }

    pub fn term(&self) -> Term {
        self.vote.term
    }

    pub fn commit_index(&self) -> Index {
        self.commit
    }

    pub fn leader(&self) -> Option<MemberId> {
        match self.role {
            Role::Follower { leader } => leader,
            Role::Candidate { .. } => None,
            Role::Leader(_) => Some(self.config.id),
        }
    }

    pub fn is_leader(&self) -> bool {
        self.as_leader().is_some()
    }

    /// Every other member if we lead, in order of id.
    pub fn followers(&self) -> impl Iterator<Item = FollowerProgress> {
        self.as_leader().into_iter().flat_map(Leader::followers)
    }

    /// The index that every other member is known to hold, or `u64::MAX` if there is no other. Keeping the log after
    /// it spares them a snapshot. It falls when a member joins, and while a new leader has not heard from everyone.
    pub fn min_match_index(&self) -> Index {
        match self.as_leader() {
            Some(leader) => leader.floor(),
            None if self.membership.members().eq([self.config.id]) => Index(u64::MAX),
            None => self.floor,
        }
    }

    /// Why this member takes part in nothing any more. The caller must stop it, and serve no more reads.
    pub fn fault(&self) -> Option<Fault> {
        self.fault
    }

    pub(crate) fn halt(&mut self, fault: Fault) {
        self.fault = Some(fault);
        self.stand_aside();
    }

    fn as_leader(&self) -> Option<&Leader> {
        match &self.role {
            Role::Leader(leader) => Some(leader),
            _ => None,
        }
    }

    pub(crate) fn is_voter(&self) -> bool {
        self.membership.voters.contains(&self.config.id)
    }

    pub(crate) fn has_unapplied_change(&self, through: Index, log: &impl Log) -> bool {
        log.last_membership(through).is_some_and(|index| index > self.applied)
    }

    pub(crate) fn send(&mut self, to: MemberId, body: Body) {
        self.pending.messages.push(Message { from: self.config.id, to, term: self.vote.term, body });
    }
}
