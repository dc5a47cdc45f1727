//! Choosing a leader: pre-votes, votes, and giving up office.
//!
//! Any member votes, even one that believes itself a learner or a stranger: it may not have applied its own promotion.
//! The candidate decides whose votes count.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::leader::Leader;
use crate::log::{holds, id_at};
use crate::node::{Role, ThisTerm};
use crate::{Ballot, Body, Entry, EntryKind, Index, Log, LogId, MemberId, Raft, Term, Vote};

impl Raft {
    pub(crate) fn enter_term(&mut self, term: Term) {
        self.vote = Vote { term, candidate: None };
        self.role = Role::Follower { leader: None };
        self.this_term = ThisTerm::default();
        self.timer.term_began();
    }

    /// Stops leading or campaigning, and leaves the others time to elect someone.
    pub(crate) fn stand_aside(&mut self) {
        self.role = Role::Follower { leader: None };
        self.timer.await_election();
    }

    /// Stands aside for a reason of our own. A leader names a successor, which saves an election timeout.
    pub(crate) fn resign(&mut self) {
        match &mut self.role {
            Role::Follower { .. } => return,
            Role::Candidate { .. } => {}
            Role::Leader(leader) => leader.hand_over(&self.membership, self.commit, &mut self.pending),
        }
        self.stand_aside();
    }

    pub(crate) fn handle_vote_request(
        &mut self,
        from: MemberId,
        term: Term,
        ballot: Ballot,
        last: LogId,
        committed: LogId,
        log: &impl Log,
    ) {
        let pre = ballot == Ballot::Pre;
        // A leader that campaigns for a later term than the one it led has left office.
        if self.leader() == Some(from) && (term > self.vote.term || pre && term == self.vote.term) {
            self.stand_aside();
        }
        let has_leader = self.is_leader() || self.leader().is_some() && self.timer.heard_recently();
        let loyal = has_leader && ballot != Ballot::Transfer;
        if term > self.vote.term && !loyal {
            self.enter_term(term);
        }
        if term <= self.vote.term {
            self.learn_commit(committed, log);
        }

        let ours = log.last().recency();
        let eligible = !loyal && term == self.vote.term && last.recency() >= ours;
        if eligible && !pre && self.vote.candidate.is_none_or(|candidate| candidate == from) {
            self.vote.candidate = Some(from);
            self.this_term.owes_vote = true;
            return;
        }
        let granted = eligible && pre;
        // Two that pass the pre-vote together would split the vote. Yielding only once means that a rival who cannot
        // hear its answers does not hold us back.
        if granted
            && matches!(self.role, Role::Candidate { ballot: Ballot::Pre, .. })
            && (last.recency() > ours || from < self.config.id)
            && !self.this_term.yielded
        {
            self.this_term.yielded = true;
            self.stand_aside();
        }
        self.send(from, Body::VoteReply { pre, granted, committed: self.committed_through(last.index, log) });
    }

    pub(crate) fn count_vote(&mut self, from: MemberId, pre: bool) {
        if let Role::Candidate { ballot, asked: true, granted } = &mut self.role
            && pre == (*ballot == Ballot::Pre)
            && self.membership.voters.contains(&from)
        {
            granted.insert(from);
        }
    }

    /// Takes the word of a member whose term is no later than ours that an entry is committed.
    pub(crate) fn learn_commit(&mut self, committed: LogId, log: &impl Log) {
        if !self.is_leader() && holds(log, committed) {
            self.commit = self.commit.max(committed.index);
        }
    }

    fn committed_through(&self, index: Index, log: &impl Log) -> LogId {
        id_at(log, self.commit.min(index)).unwrap_or_default()
    }

    pub(crate) fn poll_election(&mut self, log: &mut impl Log) {
        // All of this waits for the vote to be durable. A candidate that asked sooner could crash, stand again in the
        // same term with a shorter log, and win by the votes given to the longer one.
        if self.is_leader() || self.durable.vote != self.vote {
            return;
        }
        if std::mem::take(&mut self.this_term.owes_vote)
            && let Some(candidate) = self.vote.candidate
        {
            self.send(candidate, Body::VoteReply { pre: false, granted: true, committed: LogId::default() });
            if self.leader().is_none() {
                self.timer.await_election();
            }
        }
        if let Role::Candidate { asked: false, ballot, .. } = self.role {
            self.ask(ballot, log);
        }
        if self.has_won(false) {
            return self.take_office(log);
        }
        if !self.may_campaign(log) {
            return;
        }
        if self.this_term.take_over_ticks > 0 {
            self.stand(Ballot::Transfer);
        } else if self.has_won(true) || self.membership.voters.len() == 1 {
            self.stand(Ballot::Real);
        } else if self.timer.expired() {
            self.ask(Ballot::Pre, log);
        }
    }

    fn may_campaign(&self, log: &impl Log) -> bool {
        self.is_voter() && !self.stuck && !self.has_unapplied_change(self.commit, log) && self.vote.term.0 < u64::MAX
    }

    fn has_won(&self, pre: bool) -> bool {
        matches!(&self.role, Role::Candidate { ballot, granted, .. }
            if pre == (*ballot == Ballot::Pre) && self.membership.majority(|id| granted.contains(&id)))
    }

    fn stand(&mut self, ballot: Ballot) {
        self.enter_term(Term(self.vote.term.0 + 1));
        self.vote.candidate = Some(self.config.id);
        self.role = Role::Candidate { ballot, asked: false, granted: BTreeSet::new() };
    }

    fn ask(&mut self, ballot: Ballot, log: &impl Log) {
        let id = self.config.id;
        self.role = Role::Candidate { ballot, asked: true, granted: BTreeSet::from([id]) };
        match ballot {
            Ballot::Pre => self.timer.await_pre_votes(),
            Ballot::Real | Ballot::Transfer => self.timer.await_election(),
        }
        let last = log.last();
        let committed = self.committed_through(self.commit, log);
        for voter in self.membership.voters.clone().into_iter().filter(|&voter| voter != id) {
            self.send(voter, Body::VoteRequest { ballot, last, committed });
        }
    }

    fn take_office(&mut self, log: &mut impl Log) {
        let first = log.last().index.next();
        let mut leader = Leader::new(self.config.clone(), self.vote.term, first, &self.membership);
        if let Role::Candidate { granted, .. } = &self.role {
            granted.iter().for_each(|&voter| leader.heard(voter));
        }
        log.append(Entry { index: first, term: self.vote.term, kind: EntryKind::NoOp, data: Bytes::new() });
        self.role = Role::Leader(leader);
        self.timer.heard_leader();
    }
}
