//! Following a leader: taking its entries, learning what it has committed, and acknowledging what is synced.
//!
//! The log is "settled" as far as it is committed or verified against the current leader. No correct leader contradicts
//! that part, so a message that does is a [`Fault`], and is found before the log is changed.

use crate::log::{contains, id_at, last_possible_match};
use crate::node::Role;
use crate::{Body, Entry, Fault, Index, LeaderStatus, Log, LogId, MemberId, Raft, ReadId, ReadState, Term};

impl Raft {
    /// Handles an `AppendEntries`, a `CommitNotice` or a `Heartbeat` of the current term, whose status is `status`.
    pub(crate) fn handle_leader_message(
        &mut self,
        leader: MemberId,
        status: LeaderStatus,
        body: Body,
        log: &mut impl Log,
    ) -> Result<(), Fault> {
        if let Some(known_leader) = self.leader()
            && known_leader != leader
        {
            return Err(Fault::TwoLeaders { term: self.term(), one: known_leader, other: leader });
        }
        if status.match_index > log.last().index {
            return Err(Fault::LostLog { acknowledged: status.match_index, last: log.last().index });
        }
        self.become_follower(leader, status);

        match body {
            Body::AppendEntries { epoch, prev, entries, .. } => {
                self.handle_append_entries(leader, epoch, prev, entries, log)?;
            }
            Body::Heartbeat { round, .. } => {
                self.term_state.unanswered_round = self.term_state.unanswered_round.max(Some(round));
            }
            _ => {}
        }

        // After the verified index the log may hold an earlier leader's entries, which are not the committed ones.
        let committed_here = status.commit_index.min(self.term_state.verified_index);
        self.commit_index = self.commit_index.max(committed_here);
        Ok(())
    }

    fn become_follower(&mut self, leader: MemberId, status: LeaderStatus) {
        self.role = Role::Follower { leader: Some(leader) };
        self.timer.reset_for_leader();
        self.announced_min_match_index = status.min_match_index;
        // A restart forgets the verified index, but the leader remembers what this member acknowledged.
        self.mark_verified(status.match_index);
    }

    fn handle_append_entries(
        &mut self,
        leader: MemberId,
        epoch: u64,
        prev: LogId,
        entries: Vec<Entry>,
        log: &mut impl Log,
    ) -> Result<(), Fault> {
        let Some(last_index) = last_index_if_well_formed(prev, &entries, self.term()) else {
            return Ok(());
        };
        self.check_against_settled(leader, prev, log)?;
        for entry in &entries {
            self.check_against_settled(leader, entry.id(), log)?;
        }

        if !contains(log, prev) {
            // If `prev` lies before the base, the hint sends the leader forward to the base.
            let hint = last_possible_match(log, prev).unwrap_or(log.base());
            self.send(leader, Body::AppendRejected { epoch, hint });
            return Ok(());
        }

        let is_probe = entries.is_empty();
        self.append_missing_entries(entries, log);
        self.mark_verified(last_index);
        if is_probe {
            self.send(leader, Body::ProbeAccepted { epoch, index: self.term_state.verified_index });
        }
        Ok(())
    }

    /// Appends the leader's entries from the first one that the log lacks, which drops any entries that conflict.
    ///
    /// If the log has them all, it stays as it is. The message may be a late copy, and the entries after it may have
    /// been acknowledged already.
    fn append_missing_entries(&mut self, entries: Vec<Entry>, log: &mut impl Log) {
        let Some(first_missing) = entries.iter().position(|entry| !contains(log, entry.id())) else {
            return;
        };
        let first = entries[first_missing].id();
        let commit = self.commit_index;
        let verified = self.term_state.verified_index;
        assert!(first.index > commit, "entry {first} would truncate the log, which is committed up to {commit}");
        assert!(first.index > verified, "entry {first} would truncate the log, which is verified up to {verified}");

        self.durable.truncate_from(first.index);
        for entry in entries.into_iter().skip(first_missing) {
            log.append(entry);
        }
    }

    fn mark_verified(&mut self, index: Index) {
        self.term_state.verified_index = self.term_state.verified_index.max(index);
    }

    /// Hands the caller the leader's answer to one of its reads.
    pub(crate) fn handle_read_index_response(
        &mut self,
        leader: MemberId,
        read: ReadId,
        index: Index,
        log: &impl Log,
    ) -> Result<(), Fault> {
        // A read index is at or after the leader's no-op entry, so the leader's entry there is of the current term.
        self.check_against_settled(leader, LogId { index, term: self.term() }, log)?;
        self.pending.reads.push(ReadState { id: read.id, index });
        Ok(())
    }

    /// Checks that an entry of the leader's log agrees with the settled part of this member's log.
    fn check_against_settled(&self, leader: MemberId, theirs: LogId, log: &impl Log) -> Result<(), Fault> {
        let settled = self.commit_index.max(self.term_state.verified_index);
        if theirs.index > settled {
            return Ok(());
        }
        let agrees = match id_at(log, theirs.index) {
            Some(ours) => ours == theirs,
            // The entry is compacted away. All that is known of it is that its term was no later than the base's.
            None => theirs.term <= log.base().term,
        };
        if agrees {
            return Ok(());
        }
        let ours = id_at(log, settled).unwrap_or(log.base());
        Err(Fault::Contradicted { leader, theirs, ours })
    }

    /// Sends the leader at most one response, for everything that has arrived or been synced since the last poll.
    pub(crate) fn poll_follower(&mut self) {
        let Role::Follower { leader: Some(leader) } = self.role else {
            return;
        };
        let previously_acked = self.term_state.acked_index;
        // If a crash could make this member forget the term, an earlier leader could overwrite what it acknowledges.
        if self.durable.vote.term == self.term() {
            self.term_state.acked_index = self.term_state.verified_index.min(self.durable.index);
        }

        let acked = self.term_state.acked_index;
        if let Some(round) = self.term_state.unanswered_round.take() {
            self.send(leader, Body::HeartbeatResponse { round, acked });
        } else if acked > previously_acked {
            self.send(leader, Body::AppendAck { index: acked });
        }
    }
}

/// The index at which an append ends, if its entries could follow `prev` in the log of the leader of `leader_term`:
/// their indexes have no gaps, their terms never fall, and no term is later than the leader's.
fn last_index_if_well_formed(prev: LogId, entries: &[Entry], leader_term: Term) -> Option<Index> {
    let mut last = prev;
    for entry in entries {
        let is_next_index = last.index.0.checked_add(1) == Some(entry.index.0);
        if !is_next_index || entry.term < last.term {
            return None;
        }
        last = entry.id();
    }
    if last.term > leader_term {
        return None;
    }
    Some(last.index)
}
