//! Choosing a leader: pre-votes, votes, and the changes of role that they cause.
//!
//! A campaign has four stages. Each begins in `poll_election`:
//!
//! 1. The election timer expires, and the member asks for pre-votes.
//! 2. A majority grants them. The member enters the next term and votes for itself.
//! 3. That vote is synced, and the member asks for real votes.
//! 4. A majority grants them, and the member becomes the leader.
//!
//! The only voter of a cluster starts at stage 2, and so does a member that has received `TimeoutNow`.
//!
//! Every member answers requests for votes, even if it believes that it is a learner or no member at all, because it
//! may not have applied its own promotion yet. The candidate decides whose votes count.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::leader::Leader;
use crate::log::{contains, id_at};
use crate::node::{Role, TermState};
use crate::{Body, CampaignType, EntryKind, HardState, Index, Log, LogId, MemberId, Raft, Term};

/// A term, and the candidate that a member voted for in it: the part of the hard state that is a promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Vote {
    pub term: Term,
    pub voted_for: Option<MemberId>,
}

impl From<HardState> for Vote {
    fn from(hard_state: HardState) -> Vote {
        Vote { term: hard_state.term, voted_for: hard_state.vote }
    }
}

/// A candidate's pre-vote or election.
#[derive(Clone, Debug)]
pub(crate) struct Campaign {
    campaign_type: CampaignType,
    /// False while the requests wait for the candidate's own vote to be durable.
    requests_sent: bool,
    /// The voters that have granted the request. The candidate itself is among them once the requests are sent.
    votes: BTreeSet<MemberId>,
}

impl Campaign {
    fn is_pre_vote(&self) -> bool {
        self.campaign_type == CampaignType::PreVote
    }
}

/// A received [`Body::RequestVote`], with its sender and its term.
pub(crate) struct VoteRequest {
    pub candidate: MemberId,
    pub term: Term,
    pub campaign_type: CampaignType,
    pub last_log: LogId,
    pub committed: LogId,
}

// Changes of role.
impl Raft {
    /// Moves to a later term, as a follower that has not voted and knows no leader.
    pub(crate) fn enter_term(&mut self, term: Term) {
        assert!(term > self.term(), "term {term} is entered from term {}", self.term());
        self.vote = Vote { term, voted_for: None };
        self.role = Role::Follower { leader: None };
        self.term_state = TermState::default();
        self.timer.reset_for_new_term();
    }

    /// Stops leading, campaigning or following within the current term, and leaves the others time to elect someone.
    pub(crate) fn become_leaderless_follower(&mut self) {
        self.role = Role::Follower { leader: None };
        self.timer.reset_for_election();
    }

    /// Stops leading or campaigning by choice. A leader names a successor, which saves the cluster an election timeout.
    pub(crate) fn resign(&mut self) {
        match &mut self.role {
            Role::Follower { .. } => return,
            Role::Candidate(_) => {}
            Role::Leader(leader) => leader.hand_over(&self.membership, self.commit_index, &mut self.pending),
        }
        self.become_leaderless_follower();
    }

    /// Enters the next term and votes for this member. The requests for votes wait until that vote is durable.
    fn become_candidate(&mut self, campaign_type: CampaignType) {
        self.enter_term(self.term().next());
        self.cast_vote(self.config.id);
        self.role = Role::Candidate(Campaign { campaign_type, requests_sent: false, votes: BTreeSet::new() });
    }

    fn become_leader(&mut self, log: &mut impl Log) {
        let Role::Candidate(campaign) = &self.role else {
            panic!("term {} is won by a member that is no candidate: {:?}", self.term(), self.role);
        };
        self.assert_vote_is_durable(self.config.id);

        let no_op_index = log.last().index.next();
        let mut leader = Leader::new(self.config.clone(), self.term(), no_op_index, &self.membership);
        for &voter in &campaign.votes {
            leader.record_contact(voter);
        }
        self.role = Role::Leader(leader);
        self.timer.reset_for_leader();
        self.append_as_leader(EntryKind::NoOp, Bytes::new(), log);
    }
}

// The voter's side.
impl Raft {
    /// Handles a request of any term. A refusal or a pre-vote is sent at once, and a real vote once it is durable.
    pub(crate) fn handle_request_vote(&mut self, request: VoteRequest, log: &impl Log) {
        let VoteRequest { candidate, term, campaign_type, last_log, committed } = request;
        let pre_vote = campaign_type == CampaignType::PreVote;

        // If our own leader campaigns for a later term than the one that it led, it has stepped down.
        let is_for_later_term = term > self.term() || (pre_vote && term == self.term());
        if is_for_later_term && self.leader() == Some(candidate) {
            self.become_leaderless_follower();
        }

        // While the leader works, a candidate gets no vote and cannot even raise our term.
        let keeps_leader = self.has_working_leader() && campaign_type != CampaignType::Transfer;
        if term > self.term() && !keeps_leader {
            self.enter_term(term);
        }
        if term <= self.term() {
            self.learn_commit(committed, log);
        }

        // The election restriction, from section 5.4.1 of the paper.
        let is_up_to_date = !log.last().is_more_up_to_date_than(last_log);
        let is_eligible = !keeps_leader && term == self.term() && is_up_to_date;
        let can_vote = self.vote.voted_for.is_none_or(|voted_for| voted_for == candidate);
        if is_eligible && !pre_vote && can_vote {
            self.cast_vote(candidate);
            self.term_state.owes_vote_response = true;
            return;
        }

        let granted = is_eligible && pre_vote;
        if granted {
            self.maybe_yield_pre_vote(candidate, last_log, log);
        }
        let committed = self.newest_committed_through(last_log.index, log);
        self.send(candidate, Body::RequestVoteResponse { pre_vote, granted, committed });
    }

    fn has_working_leader(&self) -> bool {
        self.is_leader() || (self.leader().is_some() && self.timer.heard_leader_recently())
    }

    fn cast_vote(&mut self, candidate: MemberId) {
        assert!(
            self.vote.voted_for.is_none_or(|voted_for| voted_for == candidate),
            "a vote for {candidate:?} is cast after {:?}",
            self.vote
        );
        self.vote.voted_for = Some(candidate);
    }

    /// Gives up this member's own pre-vote if the rival has the better log, or the same log and a lower id.
    ///
    /// Two members that pass the pre-vote together would split the real vote. A member yields only once in a term, so
    /// that a rival which cannot hear its answers does not hold it back for ever.
    fn maybe_yield_pre_vote(&mut self, rival: MemberId, rival_last_log: LogId, log: &impl Log) {
        let holds_pre_vote = matches!(&self.role, Role::Candidate(campaign) if campaign.is_pre_vote());
        let rival_goes_first = rival_last_log.is_more_up_to_date_than(log.last()) || rival < self.config.id;
        if holds_pre_vote && rival_goes_first && !self.term_state.yielded_pre_vote {
            self.term_state.yielded_pre_vote = true;
            self.become_leaderless_follower();
        }
    }

    /// Sends the vote that `handle_request_vote` cast, which has become durable.
    fn send_owed_vote(&mut self) {
        if std::mem::take(&mut self.term_state.owes_vote_response)
            && let Some(candidate) = self.vote.voted_for
        {
            let response = Body::RequestVoteResponse { pre_vote: false, granted: true, committed: LogId::default() };
            self.send(candidate, response);
            if self.leader().is_none() {
                self.timer.reset_for_election();
            }
        }
    }

    /// Accepts a peer's word that an entry is committed. The peer's term must be no later than this member's.
    pub(crate) fn learn_commit(&mut self, committed: LogId, log: &impl Log) {
        if !self.is_leader() && contains(log, committed) {
            self.commit_index = self.commit_index.max(committed.index);
        }
    }

    /// The newest committed entry at or before `index`. If that is compacted away, the zero id, which says nothing.
    fn newest_committed_through(&self, index: Index, log: &impl Log) -> LogId {
        id_at(log, self.commit_index.min(index)).unwrap_or_default()
    }
}

// The candidate's side.
impl Raft {
    /// Sends a vote that has become durable, and moves this member's own campaign to its next stage.
    pub(crate) fn poll_election(&mut self, log: &mut impl Log) {
        // Everything here waits for the vote to be durable. A candidate that asked sooner could crash, campaign again
        // in the same term with a shorter log, and win with the votes that were given to the longer log.
        if self.is_leader() || self.durable.vote != self.vote {
            return;
        }
        self.send_owed_vote();

        if let Role::Candidate(Campaign { requests_sent: false, campaign_type, .. }) = self.role {
            self.request_votes(campaign_type, log);
        }
        let won = self.won_campaign();
        if matches!(won, Some(CampaignType::Election | CampaignType::Transfer)) {
            self.become_leader(log);
            return;
        }

        if !self.may_campaign(log) {
            return;
        }
        if self.term_state.timeout_now_ticks > 0 {
            self.become_candidate(CampaignType::Transfer);
        } else if won == Some(CampaignType::PreVote) || self.membership.voters.len() == 1 {
            self.become_candidate(CampaignType::Election);
        } else if self.timer.has_expired() {
            self.request_votes(CampaignType::PreVote, log);
        }
    }

    fn may_campaign(&self, log: &impl Log) -> bool {
        // Only a faulty peer can have raised the term this far.
        let has_next_term = self.term() < Term(u64::MAX);
        self.is_voter()
            && !self.disk_stalled
            && !self.has_unapplied_membership_change(self.commit_index, log)
            && has_next_term
    }

    /// Sends `RequestVote` to every other voter, and starts the count with this member's own vote.
    fn request_votes(&mut self, campaign_type: CampaignType, log: &impl Log) {
        let own_id = self.config.id;
        self.role = Role::Candidate(Campaign { campaign_type, requests_sent: true, votes: BTreeSet::from([own_id]) });
        match campaign_type {
            CampaignType::PreVote => self.timer.reset_for_pre_vote(),
            CampaignType::Election | CampaignType::Transfer => self.timer.reset_for_election(),
        }

        let last_log = log.last();
        let committed = self.newest_committed_through(self.commit_index, log);
        for voter in self.membership.voters.clone() {
            if voter != own_id {
                self.send(voter, Body::RequestVote { campaign_type, last_log, committed });
            }
        }
    }

    /// Counts a vote or a pre-vote of the current term, if this member is waiting for that kind.
    pub(crate) fn count_vote(&mut self, voter: MemberId, pre_vote: bool) {
        if let Role::Candidate(campaign) = &mut self.role
            && campaign.requests_sent
            && campaign.is_pre_vote() == pre_vote
            && self.membership.is_voter(voter)
        {
            campaign.votes.insert(voter);
        }
    }

    /// The type of this member's campaign, if a majority has granted its request.
    fn won_campaign(&self) -> Option<CampaignType> {
        match &self.role {
            Role::Candidate(campaign) if self.membership.has_quorum(|id| campaign.votes.contains(&id)) => {
                Some(campaign.campaign_type)
            }
            _ => None,
        }
    }
}
