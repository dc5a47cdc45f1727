//! Follows each write that this member has taken, from its proposal to its reply.
//!
//! A write must be applied at most once, although messages are lost and leaders change. The rules are:
//! - A write is *offered* to the leader of one term: appended if that is this member, and otherwise forwarded. That
//!   leader appends it at most once, and in no other term.
//! - So if an entry of a later term is applied here before the write, the write can never be applied. Then, and only
//!   then, it is offered again. An election thus delays writes, but does not fail them.
//! - A snapshot does not tell which writes it contains. So installing one fails every offered write, with an unknown
//!   outcome.
//!
//! The leader's side is in [`super::leader`].

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use keelson_api::{Code, Error};
use keelson_engine::MAX_ENTRY_BYTES;
use keelson_raft::{EntryKind, MemberId, Term};

use super::{Member, Waiter};
use crate::command::{Caller, Op, Proposal};
use crate::peer::{Forward, MemberMessage, Refusal};

/// A [`Forward`] is sent as soon as it holds this many bytes of commands.
const FORWARD_BYTES: usize = 1 << 20;

/// The writes that this member has taken and has not answered yet.
pub(super) struct Writes<W> {
    /// By sequence number. That is nearly the order of their deadlines, since a write is numbered just before it
    /// arrives.
    pending: BTreeMap<u64, PendingWrite<W>>,
    /// The sequence numbers of the pending writes that are not offered, each once. It may also name writes that have
    /// ended.
    unoffered: VecDeque<u64>,
    /// The number of the last [`Forward`] sent.
    last_forward_number: u64,
}

struct PendingWrite<W> {
    /// `None` for a write that the member makes in its own name.
    waiter: Option<W>,
    proposal: Proposal,
    deadline: Duration,
    /// The term whose leader has been given the write, and may append it.
    offered_in: Option<Term>,
}

impl<W> Writes<W> {
    pub fn new() -> Self {
        Self { pending: BTreeMap::new(), unoffered: VecDeque::new(), last_forward_number: 0 }
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    pub fn is_pending(&self, sequence: u64) -> bool {
        self.pending.contains_key(&sequence)
    }

    /// Forgets a write. Returns its waiter, unless it has none or has been answered before.
    pub fn finish(&mut self, sequence: u64) -> Option<W> {
        self.pending.remove(&sequence)?.waiter
    }

    /// Queues again the writes that were offered in terms before `term`, whose first entry is about to be applied.
    /// Returns whether any write waits to be offered.
    pub fn resend_offered_before(&mut self, term: Term) -> bool {
        for (&sequence, write) in &mut self.pending {
            if write.offered_in.is_some_and(|offered_in| offered_in < term) {
                write.offered_in = None;
                self.unoffered.push_back(sequence);
            }
        }
        !self.unoffered.is_empty()
    }
}

impl<W: Waiter> Member<W> {
    /// Takes a client's write.
    pub(super) fn handle_write(&mut self, proposal: Proposal, waiter: W) {
        if proposal.size() > MAX_ENTRY_BYTES {
            return self.reply(waiter, Err(Error::RequestTooLarge));
        }
        if proposal.adds_data {
            // Sizes differ between members, so the quota is checked here and not when the entry is applied.
            let is_over_quota = self.stats.size_in_use + proposal.size() as u64 > self.config.quota_bytes;
            if is_over_quota {
                self.raise_no_space_alarm();
            }
            if is_over_quota || self.log.engine.is_disk_full() {
                return self.reply(waiter, Err(Error::NoSpace));
            }
        }
        self.enqueue_write(proposal, Some(waiter));
    }

    /// Makes a write in the member's own name, for which nobody waits. Returns its sequence number.
    pub(super) fn write_own(&mut self, op: Op) -> u64 {
        let proposal = self.proposer.propose(Caller::trusted(), op);
        let sequence = proposal.sequence;
        self.enqueue_write(proposal, None);
        sequence
    }

    fn enqueue_write(&mut self, proposal: Proposal, waiter: Option<W>) {
        let sequence = proposal.sequence;
        let deadline = self.now + self.config.request_timeout();
        let write = PendingWrite { waiter, proposal, deadline, offered_in: None };
        let replaced = self.writes.pending.insert(sequence, write);
        assert!(
            replaced.is_none(),
            "two pending writes have the number {sequence}, so one could get the other's reply"
        );
        self.writes.unoffered.push_back(sequence);
    }

    /// Offers the queued writes to the leader. They stay queued while no leader is known.
    pub(super) fn offer_writes(&mut self) {
        let Some(leader) = self.raft.leader() else { return };
        let term = self.raft.term();
        let mut forward = Forward::default();
        let mut forward_bytes = 0;
        while let Some(sequence) = self.writes.unoffered.pop_front() {
            let Some(write) = self.writes.pending.get_mut(&sequence) else { continue };
            if write.waiter.as_ref().is_some_and(Waiter::is_abandoned) {
                self.writes.pending.remove(&sequence);
                continue;
            }
            if let Some(earlier) = write.offered_in.replace(term) {
                panic!("write {sequence} is being offered in term {term} while its offer in term {earlier} stands");
            }

            let kind = write.proposal.kind;
            let data = write.proposal.data.clone();
            if leader == self.id() {
                self.append_or_hold(leader, kind, data);
                continue;
            }

            forward_bytes += data.len();
            if kind == EntryKind::Membership {
                forward.membership_changes.push(data);
            } else {
                forward.commands.push(data);
            }
            if forward_bytes >= FORWARD_BYTES {
                self.send_forward(leader, std::mem::take(&mut forward));
                forward_bytes = 0;
            }
        }
        if forward_bytes > 0 {
            self.send_forward(leader, forward);
        }
    }

    fn send_forward(&mut self, leader: MemberId, mut forward: Forward) {
        self.writes.last_forward_number += 1;
        forward.term = self.raft.term().0;
        forward.run_id = self.proposer.run_id;
        forward.number = self.writes.last_forward_number;
        self.send(leader, MemberMessage::Forward(forward));
    }

    /// Fails a write that the leader will not append.
    pub(super) fn handle_refusal(&mut self, refusal: Refusal) {
        if refusal.run_id != self.proposer.run_id {
            return;
        }
        let Some(write) = self.writes.pending.get(&refusal.sequence) else { return };
        // A late refusal from an earlier leader says nothing about an offer to a later one.
        if write.offered_in == Some(Term(refusal.term)) {
            let status = tonic::Status::new(Code::from(refusal.code), refusal.message);
            self.fail_write(refusal.sequence, status.into());
        }
    }

    pub(super) fn time_out_writes(&mut self) {
        let term = self.raft.term();
        while let Some((&sequence, oldest)) = self.writes.pending.first_key_value()
            && oldest.deadline <= self.now
        {
            let has_leader_failed = oldest.offered_in.is_some_and(|offered_in| offered_in < term);
            let error = if has_leader_failed {
                Error::TimeoutLeaderFailed
            } else {
                Error::Timeout
            };
            self.fail_write(sequence, error);
        }

        // Without a leader nothing else shortens the queue, and it would grow without bound.
        let Writes { unoffered, pending, .. } = &mut self.writes;
        while unoffered.front().is_some_and(|sequence| !pending.contains_key(sequence)) {
            unoffered.pop_front();
        }
    }

    /// Fails every offered write with an unknown outcome, because a snapshot that may contain it has been installed.
    pub(super) fn fail_offered_writes(&mut self) {
        let offered: Vec<u64> = self
            .writes
            .pending
            .iter()
            .filter(|(_, write)| write.offered_in.is_some())
            .map(|(&sequence, _)| sequence)
            .collect();
        for sequence in offered {
            self.fail_write(sequence, Error::TimeoutConnectionLost);
        }
    }

    fn fail_write(&mut self, sequence: u64, error: Error) {
        let Some(write) = self.writes.pending.remove(&sequence) else {
            panic!("write {sequence} fails with \"{error}\", but it has been answered already");
        };
        self.stats.failed_writes += 1;
        if let Some(waiter) = write.waiter {
            self.reply(waiter, Err(error));
        }
    }
}
