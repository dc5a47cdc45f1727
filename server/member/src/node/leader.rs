//! The leader's side of a write: appends its own writes and those that followers forward.
//!
//! The leader appends a write at most once, and only in the term in which it was offered. [`super::writes`] relies on
//! that to know when a write can safely be offered again. Dropping a write is always safe: its member then times it
//! out, or offers it again after the next election.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use keelson_api::{Code, Error};
use keelson_engine::MAX_ENTRY_BYTES;
use keelson_raft::{EntryKind, Index, Log, MemberId, Term};
use prost::Message;

use super::{Member, Waiter};
use crate::command::{Caller, Command, Op};
use crate::peer::{Forward, MemberMessage, Refusal};
use crate::state::check_learner_is_ready;

/// The most writes that a leader holds while it cannot append. Each member limits its own writes to well below this.
const MAX_HELD_ENTRIES: usize = 1 << 17;
/// The most runs of members whose forwards a leader takes in one term.
const MAX_FORWARDING_RUNS: usize = 1 << 12;

/// What a leader remembers about the writes offered to it in one term.
#[derive(Default)]
pub(super) struct LeaderQueue {
    /// The term that the other fields belong to.
    term: Term,
    /// The writes that cannot be appended yet, oldest first.
    held: VecDeque<HeldEntry>,
    /// The number of the last [`Forward`] taken from each run of each member, by the run's id.
    last_forward_numbers: BTreeMap<u64, u64>,
}

/// A write that waits for a leadership transfer or an earlier membership change to end.
struct HeldEntry {
    /// The member that took the write from its client.
    proposer: MemberId,
    kind: EntryKind,
    data: Bytes,
}

impl LeaderQueue {
    pub fn has_held_entries(&self) -> bool {
        !self.held.is_empty()
    }

    /// Records a forward, and returns whether its writes may be appended. They may not if it could be a repeat.
    fn accept_forward(&mut self, forward: &Forward) -> bool {
        let is_new = match self.last_forward_numbers.get(&forward.run_id) {
            Some(&last_number) => forward.number > last_number,
            None => self.last_forward_numbers.len() < MAX_FORWARDING_RUNS,
        };
        if is_new {
            self.last_forward_numbers.insert(forward.run_id, forward.number);
        }
        is_new
    }
}

impl<W: Waiter> Member<W> {
    /// Tries again to append the writes that are held.
    pub(super) fn append_held_entries(&mut self) {
        self.clear_stale_leader_queue();
        for HeldEntry { proposer, kind, data } in std::mem::take(&mut self.leader_queue.held) {
            self.append_or_hold(proposer, kind, data);
        }
    }

    /// Drops what belongs to a term in which this member no longer leads.
    fn clear_stale_leader_queue(&mut self) {
        let term = self.raft.term();
        if self.leader_queue.term != term || !self.raft.is_leader() {
            self.leader_queue.term = term;
            self.leader_queue.held.clear();
            self.leader_queue.last_forward_numbers.clear();
        }
    }

    pub(super) fn handle_forward(&mut self, from: MemberId, forward: Forward) {
        self.clear_stale_leader_queue();
        let leads_that_term = self.raft.is_leader() && Term(forward.term) == self.raft.term();
        if !leads_that_term || !self.leader_queue.accept_forward(&forward) {
            return;
        }
        for data in forward.commands {
            self.append_forwarded(from, EntryKind::Command, data);
        }
        for data in forward.membership_changes {
            self.append_forwarded(from, EntryKind::Membership, data);
        }
    }

    /// Appends a follower's write, provided that this release can apply it.
    fn append_forwarded(&mut self, from: MemberId, kind: EntryKind, data: Bytes) {
        if data.is_empty() || data.len() > MAX_ENTRY_BYTES {
            return;
        }
        let Ok(command) = Command::decode(data.clone()) else { return };
        if command.op.is_some() {
            return self.append_or_hold(from, kind, data);
        }

        // Once in the log, an unknown operation would stop every member of this release, and again at each start.
        let refusal = Refusal {
            run_id: command.run_id,
            sequence: command.sequence,
            term: self.raft.term().0,
            code: Code::Unimplemented as i32,
            message: "only a newer Keelson knows this request; upgrade the leader".into(),
        };
        self.send(from, MemberMessage::Refusal(refusal));
    }

    /// Appends a write now, or holds it until a leadership transfer or an earlier membership change has ended.
    pub(super) fn append_or_hold(&mut self, proposer: MemberId, kind: EntryKind, data: Bytes) {
        let term = self.raft.term();
        let queue_term = self.leader_queue.term;
        assert!(queue_term == term, "a write that was offered in term {queue_term} is being appended in term {term}");

        if kind == EntryKind::Membership {
            if !self.is_membership_settled() {
                return self.hold(HeldEntry { proposer, kind, data });
            }
            if !self.accept_membership_change(proposer, data.clone()) {
                return;
            }
        }
        if self.raft.propose(kind, data.clone(), &mut self.log).is_err() {
            self.hold(HeldEntry { proposer, kind, data });
        }
    }

    fn hold(&mut self, entry: HeldEntry) {
        if self.leader_queue.held.len() < MAX_HELD_ENTRIES {
            self.leader_queue.held.push_back(entry);
        }
    }

    /// Whether the applied membership is the newest that can exist, so that a further change can be checked against it.
    fn is_membership_settled(&self) -> bool {
        let applied = self.log.engine.applied();
        let newest_change = self.log.last_membership(Index::MAX);
        applied.term == self.raft.term() && newest_change.is_none_or(|index| index <= applied.index)
    }

    /// Returns whether a membership change may be appended. If a client could have asked for it, the member that
    /// proposed it is told why not.
    fn accept_membership_change(&mut self, proposer: MemberId, data: Bytes) -> bool {
        let Ok(Command { run_id, sequence, caller, op: Some(op) }) = Command::decode(data) else {
            return false;
        };
        let Err(error) = self.check_membership_change(&caller.unwrap_or_default(), &op) else {
            // Removing many voters at once is safe only when it is forced on a stopped member.
            return !matches!(op, Op::KeepOnlyMember(_));
        };

        let refusal = Refusal {
            run_id,
            sequence,
            term: self.raft.term().0,
            code: error.code() as i32,
            message: error.message().to_owned(),
        };
        if proposer == self.id() {
            self.handle_refusal(refusal);
        } else {
            self.send(proposer, MemberMessage::Refusal(refusal));
        }
        false
    }

    /// Unlike other writes, a membership change is checked before it is appended, because only the leader knows which
    /// members are up and how far each has come.
    fn check_membership_change(&self, caller: &Caller, op: &Op) -> Result<(), Error> {
        self.state.check_allowed(self.log.engine.view(), caller, op)?;
        let cluster = &self.state.cluster;
        let changed = cluster.after_change(op)?;
        let followers: Vec<_> = self.raft.followers().collect();
        if let Op::PromoteMember(learner) = *op {
            check_learner_is_ready(MemberId(learner), &followers, self.raft.commit_index())?;
        }
        if self.config.strict_reconfig {
            cluster.check_quorum_survives(op, &changed, &followers)?;
        }
        Ok(())
    }
}
