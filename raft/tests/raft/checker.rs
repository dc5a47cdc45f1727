//! Raft's guarantees, checked from outside against all that any member has ever done.

use std::collections::BTreeMap;

use keelson_raft::{Ballot, Body, Entry, EntryKind, Index, Log, MemberId, Membership, Message, Term};

use crate::cluster::{Image, Node};
use crate::memory_log::MemoryLog;

#[derive(Default)]
pub struct Checker {
    pub leaders: BTreeMap<Term, MemberId>,
    /// Every entry ever written, with the term of the one before it.
    written: BTreeMap<(Index, Term), (Entry, Term)>,
    /// Each committed entry, with the term in which it committed.
    pub committed: Vec<(Entry, Term)>,
    pub memberships: BTreeMap<Index, Membership>,
}

impl Checker {
    pub fn commit(&self) -> Index {
        Index(self.committed.len() as u64)
    }

    pub fn membership_at(&self, index: Index) -> Membership {
        self.memberships.range(..=index).next_back().expect("there is a first membership").1.clone()
    }

    /// Log matching: an index and a term name one entry, with one predecessor.
    pub fn check_log(&mut self, log: &MemoryLog) {
        let mut before = log.base.term;
        for entry in &log.entries {
            let known = self.written.entry((entry.index, entry.term)).or_insert_with(|| (entry.clone(), before));
            assert_eq!((&known.0, known.1), (entry, before), "logs do not match");
            before = entry.term;
        }
    }

    /// Election safety and leader completeness.
    pub fn check_leader(&mut self, id: MemberId, term: Term, log: &MemoryLog) {
        assert_eq!(*self.leaders.entry(term).or_insert(id), id, "term {term} has two leaders");
        if let Some((entry, _)) = self.committed.iter().rfind(|(_, committed_in)| *committed_in <= term) {
            assert!(log.covers(entry.id()), "leader n{id} lacks committed entry {}", entry.id());
        }
    }

    /// What commits is on a majority of disks, and is the same for everyone.
    pub fn check_commit(&mut self, id: MemberId, nodes: &BTreeMap<MemberId, Node>) {
        let node = &nodes[&id];
        let raft = nodes[&id].raft();
        if raft.commit_index() > self.commit() {
            let newest = node.log.id(raft.commit_index());
            let voters = self.membership_at(node.applied).voters;
            assert!(raft.is_leader() && newest.term == raft.term(), "n{id} committed {newest} out of its term");
            let holders = voters.iter().filter(|voter| nodes[voter].disk.log.covers(newest)).count();
            assert!(holders > voters.len() / 2, "n{id} committed {newest}, which is on {holders} disks");
        }
        while raft.commit_index() > self.commit() {
            let entry = node.log.get(self.commit().next()).expect("the entry is held");
            if entry.kind == EntryKind::Membership {
                self.memberships.insert(entry.index, changed(self.membership_at(entry.index), &entry.data));
            }
            self.committed.push((entry.clone(), raft.term()));
        }
        if let Some(position) = raft.commit_index().0.checked_sub(1) {
            assert_eq!(node.log.id(raft.commit_index()), self.committed[position as usize].0.id(), "n{id} diverged");
        }
    }
}

/// A promise must be on disk before it leaves.
pub fn check_promise(message: &Message, disk: &Image) {
    let voted_for = |id| {
        disk.hard_state.term > message.term
            || (disk.hard_state.term == message.term && disk.hard_state.vote == Some(id))
    };
    let kept = match message.body {
        Body::VoteRequest { ballot: Ballot::Real | Ballot::Transfer, .. } => voted_for(message.from),
        Body::VoteReply { pre: false, granted: true, .. } => voted_for(message.to),
        Body::Ack { index } | Body::HeartbeatReply { acked: index, .. } if index > Index(0) => {
            disk.hard_state.term >= message.term && disk.log.last().index >= index
        }
        _ => true,
    };
    assert!(kept, "{message:?} left before its sync");
}

/// A change reads `voter:4`, `learner:4` or `remove:4`.
fn changed(mut membership: Membership, change: &[u8]) -> Membership {
    let (what, id) = str::from_utf8(change).unwrap().split_once(':').unwrap();
    let id = MemberId(id.parse().unwrap());
    membership.voters.remove(&id);
    membership.learners.remove(&id);
    match what {
        "voter" => _ = membership.voters.insert(id),
        "learner" => _ = membership.learners.insert(id),
        _ => assert_eq!(what, "remove"),
    }
    membership
}
