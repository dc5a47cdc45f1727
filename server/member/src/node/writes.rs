//! A write from its proposal to its entry, on the leader or by way of it.
//!
//! A write is offered to the leader of one term, which appends it at most once and in no other term. So once an entry
//! of a later term is applied here without it, it can never be applied, and only then is it sent again. A snapshot
//! hides what was applied, so the writes that it overtakes fail as unknown.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use keelson_api::pb::AlarmType;
use keelson_api::{Code, Error};
use keelson_engine::MAX_ENTRY_BYTES;
use keelson_raft::{EntryKind, Index, MemberId, Term};
use prost::Message;

use super::raft_log::kind_number;
use super::{Member, Waiter};
use crate::command::{Caller, Command, Op, Proposal};
use crate::peer::{Forward, Note, Refused};

const FORWARD_BYTES: usize = 1 << 20;
/// What a leader holds while it cannot append. Each member limits its own writes well below this.
const MAX_HELD: usize = 1 << 17;
const MAX_FORWARDING_RUNS: usize = 1 << 12;

struct Pending<W> {
    /// None for the member's own writes.
    waiter: Option<W>,
    proposal: Proposal,
    deadline: Duration,
    offered_in: Option<Term>,
}

pub(super) struct Writes<W> {
    /// By sequence number, which is also nearly by deadline.
    pending: BTreeMap<u64, Pending<W>>,
    unsent: VecDeque<u64>,
    forwards_sent: u64,
    /// The rest is the leader's, and only for this term.
    led_term: Term,
    /// Who sent it, its kind and its data.
    held: VecDeque<(MemberId, EntryKind, Bytes)>,
    /// The last number taken from each run of each member.
    forwards_taken: BTreeMap<u64, u64>,
}

impl<W> Default for Writes<W> {
    fn default() -> Self {
        let (pending, unsent, held, forwards_taken) = Default::default();
        Self { pending, unsent, forwards_sent: 0, led_term: Term::default(), held, forwards_taken }
    }
}

impl<W> Writes<W> {
    pub fn count(&self) -> usize {
        self.pending.len()
    }

    pub fn is_pending(&self, sequence: u64) -> bool {
        self.pending.contains_key(&sequence)
    }

    pub fn any_held(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn finish(&mut self, sequence: u64) -> Option<W> {
        self.pending.remove(&sequence)?.waiter
    }

    /// An entry of `term` is about to be applied. Returns whether there is anything to send again.
    pub fn resend_before(&mut self, term: Term) -> bool {
        for (sequence, pending) in &mut self.pending {
            if pending.offered_in.take_if(|offered_in| *offered_in < term).is_some() {
                self.unsent.push_back(*sequence);
            }
        }
        !self.unsent.is_empty()
    }
}

impl<W: Waiter> Member<W> {
    pub(super) fn write(&mut self, proposal: Proposal, waiter: W) {
        // The size is this member's own, so it is checked here and not when applying.
        let over_quota = self.stats.size_in_use + proposal.data.len() as u64 > self.config.quota_bytes;
        if proposal.data.len() > MAX_ENTRY_BYTES {
            self.out.replies.push((waiter, Err(Error::RequestTooLarge)));
        } else if proposal.adds_data && (over_quota || self.log.engine.is_disk_full()) {
            if over_quota {
                self.raise_alarm(AlarmType::Nospace);
            }
            self.out.replies.push((waiter, Err(Error::NoSpace)));
        } else {
            self.enqueue(proposal, Some(waiter));
        }
    }

    /// Proposes in the member's own name. Returns the sequence number.
    pub(super) fn write_own(&mut self, op: Op) -> u64 {
        let proposal = self.proposer.propose(Caller::trusted(), op);
        let sequence = proposal.sequence;
        self.enqueue(proposal, None);
        sequence
    }

    fn enqueue(&mut self, proposal: Proposal, waiter: Option<W>) {
        let deadline = self.now + self.config.request_timeout();
        self.writes.unsent.push_back(proposal.sequence);
        self.writes
            .pending
            .insert(proposal.sequence, Pending { waiter, proposal, deadline, offered_in: None });
    }

    pub(super) fn send_writes(&mut self) {
        self.reset_leader_queues();
        for (from, kind, data) in std::mem::take(&mut self.writes.held) {
            self.append(from, kind, data);
        }
        let Some(leader) = self.raft.leader() else { return };
        let term = self.raft.term();
        let me = self.identity.member_id();
        let mut forward = Forward::default();
        let mut bytes = 0;
        while let Some(sequence) = self.writes.unsent.pop_front() {
            let Some(pending) = self.writes.pending.get_mut(&sequence) else {
                continue;
            };
            if pending.waiter.as_ref().is_some_and(Waiter::is_abandoned) {
                self.writes.pending.remove(&sequence);
                continue;
            }
            pending.offered_in = Some(term);
            let data = pending.proposal.data.clone();
            let changes_members = pending.proposal.changes_members;
            if leader == me {
                self.append(
                    me,
                    if changes_members {
                        EntryKind::Membership
                    } else {
                        EntryKind::Command
                    },
                    data,
                );
                continue;
            }
            bytes += data.len();
            if changes_members {
                &mut forward.member_changes
            } else {
                &mut forward.commands
            }
            .push(data);
            if bytes >= FORWARD_BYTES {
                self.forward(leader, std::mem::take(&mut forward));
                bytes = 0;
            }
        }
        if bytes > 0 {
            self.forward(leader, forward);
        }
    }

    fn forward(&mut self, leader: MemberId, forward: Forward) {
        self.writes.forwards_sent += 1;
        let term = self.raft.term();
        let run = self.proposer.run;
        let number = self.writes.forwards_sent;
        self.send(leader, Note::Forward(Forward { term: term.0, run, number, ..forward }));
    }

    fn reset_leader_queues(&mut self) {
        let term = self.raft.term();
        if std::mem::replace(&mut self.writes.led_term, term) != term || !self.raft.is_leader() {
            self.writes.held.clear();
            self.writes.forwards_taken.clear();
        }
    }

    pub(super) fn take_forwarded(&mut self, from: MemberId, forward: Forward) {
        self.reset_leader_queues();
        let taken = &mut self.writes.forwards_taken;
        let repeated = match taken.get(&forward.run) {
            Some(last) => forward.number <= *last,
            None => taken.len() >= MAX_FORWARDING_RUNS,
        };
        if !self.raft.is_leader() || Term(forward.term) != self.writes.led_term || repeated {
            return;
        }
        taken.insert(forward.run, forward.number);
        let commands = forward.commands.into_iter().map(|data| (EntryKind::Command, data));
        let changes = forward.member_changes.into_iter().map(|data| (EntryKind::Membership, data));
        for (kind, data) in commands.chain(changes).filter(|(_, data)| (1..=MAX_ENTRY_BYTES).contains(&data.len())) {
            match Command::decode(data.clone()) {
                Ok(Command { op: Some(_), .. }) => self.append(from, kind, data),
                // Once in the log, it would stop every member of this release, and again at each start.
                Ok(Command { run, sequence, .. }) => {
                    let message = "only a newer Keelson knows this request; upgrade the leader".into();
                    let term = forward.term;
                    let code = Code::Unimplemented as i32;
                    self.send(from, Note::Refused(Refused { run, sequence, term, code, message }));
                }
                Err(_) => {}
            }
        }
    }

    /// As the leader: appends now, or holds the write until a transfer or an earlier change of members is over.
    fn append(&mut self, from: MemberId, kind: EntryKind, data: Bytes) {
        let engine = &self.log.engine;
        let term = self.raft.term();
        let ready = kind == EntryKind::Command || {
            let newest_change = engine.log().last_of_kind(kind_number(kind), Index::MAX);
            engine.applied().term == term && newest_change.is_none_or(|index| index <= engine.applied().index)
        };
        if ready && kind == EntryKind::Membership && !self.vet(from, data.clone()) {
            return;
        }
        if (!ready || self.raft.propose(kind, data.clone(), &mut self.log).is_err())
            && self.writes.held.len() < MAX_HELD
        {
            self.writes.held.push_back((from, kind, data));
        }
    }

    /// Whether a change of members may be appended. If not, its proposer is told why.
    fn vet(&mut self, from: MemberId, data: Bytes) -> bool {
        let Ok(Command { run, sequence, caller, op: Some(op) }) = Command::decode(data) else {
            return false;
        };
        let followers: Vec<_> = self.raft.followers().collect();
        let verdict = (self.state.admit(&self.log.engine, &caller.unwrap_or_default(), &op)).and_then(|()| {
            self.state.cluster.vet(&op, &followers, self.raft.commit_index(), self.config.strict_reconfig)
        });
        let Err(error) = verdict else {
            return !matches!(op, Op::KeepOnlyMember(_));
        };
        let term = self.raft.term();
        let code = error.code() as i32;
        let message = error.message().to_owned();
        let refused = Refused { run, sequence, term: term.0, code, message };
        if from == self.identity.member_id() {
            self.take_refusal(refused)
        } else {
            self.send(from, Note::Refused(refused))
        }
        false
    }

    pub(super) fn take_refusal(&mut self, refused: Refused) {
        // A late refusal says nothing of an offer to a later leader.
        let pending = self.writes.pending.get(&refused.sequence);
        if refused.run == self.proposer.run
            && pending.is_some_and(|pending| pending.offered_in == Some(Term(refused.term)))
        {
            self.fail(refused.sequence, tonic::Status::new(Code::from(refused.code), refused.message).into());
        }
    }

    fn fail(&mut self, sequence: u64, error: Error) {
        self.stats.failed_writes += 1;
        self.out.replies.extend(self.writes.finish(sequence).map(|waiter| (waiter, Err(error))));
    }

    pub(super) fn time_out_writes(&mut self) {
        let term = self.raft.term();
        while let Some((&sequence, oldest)) = self.writes.pending.first_key_value()
            && oldest.deadline <= self.now
        {
            let leader_failed = oldest.offered_in.is_some_and(|offered_in| offered_in < term);
            self.fail(
                sequence,
                if leader_failed {
                    Error::TimeoutLeaderFailed
                } else {
                    Error::Timeout
                },
            );
        }
        let Writes { unsent, pending, .. } = &mut self.writes;
        while unsent.pop_front_if(|sequence| !pending.contains_key(sequence)).is_some() {}
    }

    pub(super) fn fail_offered_writes(&mut self) {
        let offered = self.writes.pending.iter().filter(|(_, pending)| pending.offered_in.is_some());
        for sequence in offered.map(|(sequence, _)| *sequence).collect::<Vec<_>>() {
            self.fail(sequence, Error::TimeoutConnectionLost);
        }
    }
}
