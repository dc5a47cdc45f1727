//! Following a leader: taking its entries, learning what it has committed, and acknowledging.

use crate::log::{holds, id_at, last_possible_match};
use crate::node::Role;
use crate::{Body, Entry, Fault, Index, Log, LogId, MemberId, Raft, Status, Term};

impl Raft {
    /// Handles a message of our own term.
    pub(crate) fn step_follower(&mut self, from: MemberId, body: Body, log: &mut impl Log) -> Result<(), Fault> {
        if matches!(body, Body::TimeoutNow) {
            self.this_term.take_over_ticks = self.config.election_ticks;
        }
        let Some(status) = body.status() else { return Ok(()) };
        if let Some(leader) = self.leader()
            && leader != from
        {
            return Err(Fault::TwoLeaders { term: self.vote.term, one: leader, other: from });
        }
        if status.matched > log.last().index {
            return Err(Fault::LostLog { acknowledged: status.matched, last: log.last().index });
        }
        self.follow(from, status);
        match body {
            Body::Append { epoch, prev, entries, .. } => self.handle_append(from, epoch, prev, entries, log)?,
            Body::Heartbeat { round, .. } => self.this_term.owed_round = self.this_term.owed_round.max(Some(round)),
            _ => {}
        }
        // Past `verified` we may hold an earlier leader's entries, which are not the ones committed.
        self.commit = self.commit.max(status.commit.min(self.this_term.verified));
        Ok(())
    }

    /// Checks an entry of the leader's log against the part of ours that no leader may replace: what is committed, and
    /// what this leader has confirmed.
    pub(crate) fn check_against_settled(&self, leader: MemberId, theirs: LogId, log: &impl Log) -> Result<(), Fault> {
        let settled = self.commit.max(self.this_term.verified);
        if theirs.index > settled {
            return Ok(());
        }
        let agrees = match id_at(log, theirs.index) {
            Some(ours) => ours == theirs,
            // It lies before our base, and terms never fall along a log.
            None => theirs.term <= log.base().term,
        };
        if agrees {
            return Ok(());
        }
        let ours = id_at(log, settled).unwrap_or(log.base());
        Err(Fault::Contradicted { leader, theirs, ours })
    }

    fn follow(&mut self, leader: MemberId, status: Status) {
        self.role = Role::Follower { leader: Some(leader) };
        self.timer.heard_leader();
        self.floor = status.floor;
        // The leader remembers what we verified before a restart.
        self.this_term.verified = self.this_term.verified.max(status.matched);
    }

    fn handle_append(
        &mut self,
        leader: MemberId,
        epoch: u64,
        prev: LogId,
        entries: Vec<Entry>,
        log: &mut impl Log,
    ) -> Result<(), Fault> {
        let Some(end) = end_of_run(prev, &entries, self.vote.term) else {
            return Ok(());
        };
        for theirs in std::iter::once(prev).chain(entries.iter().map(Entry::id)) {
            self.check_against_settled(leader, theirs, log)?;
        }
        if !holds(log, prev) {
            // If `prev` lies before the base, this sends the leader forward to it.
            let hint = last_possible_match(log, prev).unwrap_or(log.base());
            self.send(leader, Body::Reject { epoch, hint });
            return Ok(());
        }

        let is_probe = entries.is_empty();
        // Entries that we hold already stay, with all that follows them: this may be a late copy.
        if let Some(new) = entries.iter().position(|entry| !holds(log, entry.id())) {
            assert!(entries[new].index > self.commit, "the committed entry {} is replaced", entries[new].index);
            self.durable.replace_from(entries[new].index);
            entries.into_iter().skip(new).for_each(|entry| log.append(entry));
        }
        self.this_term.verified = self.this_term.verified.max(end);
        if is_probe {
            self.send(leader, Body::Found { epoch, index: self.this_term.verified });
        }
        Ok(())
    }

    /// Sends at most one answer for all that has arrived or been synced since the last poll.
    pub(crate) fn poll_follower(&mut self) {
        let Role::Follower { leader: Some(leader) } = self.role else {
            return;
        };
        let before = self.this_term.acked;
        // If we could forget the term, an earlier leader could still overwrite what we acknowledge.
        if self.durable.vote.term == self.vote.term {
            self.this_term.acked = self.this_term.verified.min(self.durable.index);
        }
        let acked = self.this_term.acked;
        if let Some(round) = self.this_term.owed_round.take() {
            self.send(leader, Body::HeartbeatReply { round, acked });
        } else if acked > before {
            self.send(leader, Body::Ack { index: acked });
        }
    }
}

/// The index that `entries` end at, if they could follow `prev` in the log of the leader of `term`.
fn end_of_run(prev: LogId, entries: &[Entry], term: Term) -> Option<Index> {
    let end = entries.iter().try_fold(prev, |prev, entry| {
        (prev.index.0.checked_add(1) == Some(entry.index.0) && entry.term >= prev.term).then(|| entry.id())
    })?;
    (end.term <= term).then_some(end.index)
}
