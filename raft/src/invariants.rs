//! Assertions on a member's own state. They cost a few comparisons, and stay on in release builds.
//!
//! No message from a peer can make one fail, because the handlers ignore a bad message or record a `Fault` for it.
//! A failure means a bug, in this crate or in its caller, and a member with such a bug must stop before it tells
//! anyone. Other assertions sit beside the changes that they guard.

use crate::{Body, CampaignType, Index, Log, MemberId, Raft};

impl Raft {
    /// Runs at the end of every poll, so before the caller sends or writes anything.
    pub(crate) fn assert_invariants(&mut self, log: &impl Log) {
        self.assert_within_log(log);
        self.assert_nothing_went_back();
    }

    fn assert_within_log(&self, log: &impl Log) {
        let last = log.last();
        let base = log.base();
        let term = self.term();
        assert!(last.term <= term, "the last entry {last} is from a later term than the current term {term}");

        let commit = self.commit_index;
        assert!(commit <= last.index, "the commit index {commit} is past the last entry {last}");
        assert!(base.index <= commit, "the log is compacted up to {base}, past the commit index {commit}");

        let durable = self.durable.index;
        assert!(durable <= last.index, "the durable index {durable} is past the last entry {last}");

        let verified = self.term_state.verified_index;
        assert!(verified <= last.index, "the verified index {verified} is past the last entry {last}");
    }

    fn assert_nothing_went_back(&mut self) {
        let current = self.hard_state();
        let previous = std::mem::replace(&mut self.hard_state_at_last_poll, current);
        assert!(current.term >= previous.term, "the term went back, from {previous:?} to {current:?}");
        assert!(current.commit >= previous.commit, "the commit index went back, from {previous:?} to {current:?}");
        if current.term == previous.term && previous.vote.is_some() {
            assert!(current.vote == previous.vote, "the vote changed within a term, from {previous:?} to {current:?}");
        }
    }

    /// Checks that a message which is about to be sent promises nothing that a crash could undo.
    pub(crate) fn assert_promise_is_durable(&self, to: MemberId, body: &Body) {
        match *body {
            Body::RequestVote { campaign_type, .. } if campaign_type != CampaignType::PreVote => {
                self.assert_vote_is_durable(self.config.id);
            }
            Body::RequestVoteResponse { pre_vote: false, granted: true, .. } => self.assert_vote_is_durable(to),
            Body::AppendAck { index } | Body::HeartbeatResponse { acked: index, .. } if index > Index::ZERO => {
                assert!(
                    self.durable.vote.term == self.term() && index <= self.durable.index,
                    "entry {index} is acknowledged in term {}, but the disk has only term {} and entry {}",
                    self.term(),
                    self.durable.vote.term,
                    self.durable.index
                );
            }
            _ => {}
        }
    }

    pub(crate) fn assert_vote_is_durable(&self, candidate: MemberId) {
        let on_disk = self.durable.vote;
        assert!(
            on_disk.term == self.term() && on_disk.voted_for == Some(candidate),
            "the vote for {candidate:?} in term {} is used, but the disk has {on_disk:?}",
            self.term()
        );
    }
}
