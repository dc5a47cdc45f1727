//! Raft's guarantees, checked from outside against all that any member has ever done.

use std::collections::{BTreeMap, HashMap};

use keelson_raft::{Body, CampaignType, Entry, EntryKind, Index, Log, LogId, MemberId, Membership, Message, Term};

use crate::cluster::{DiskImage, Node};
use crate::memory_log::MemoryLog;

#[derive(Default)]
pub struct Checker {
    pub leaders: BTreeMap<Term, MemberId>,
    /// Every entry that any node has ever written.
    written: HashMap<LogId, Written>,
    /// The committed log, from index 1.
    pub committed: Vec<Committed>,
    /// The membership that each committed change brings, and the first membership at index 0.
    pub memberships: BTreeMap<Index, Membership>,
}

#[derive(Debug, PartialEq)]
struct Written {
    entry: Entry,
    prev_term: Term,
}

#[derive(Debug, PartialEq)]
pub struct Committed {
    pub entry: Entry,
    /// The term of the leader that committed the entry.
    in_term: Term,
}

impl Checker {
    pub fn committed_at(&self, index: Index) -> &Committed {
        &self.committed[index.0 as usize - 1]
    }

    pub fn commit(&self) -> Index {
        Index(self.committed.len() as u64)
    }

    pub fn membership_at(&self, index: Index) -> Membership {
        self.memberships.range(..=index).next_back().expect("there is a first membership").1.clone()
    }

    /// Log matching: an index and a term name one entry, with one predecessor.
    pub fn check_log(&mut self, log: &MemoryLog) {
        let mut prev_term = log.base.term;
        for entry in &log.entries {
            let known = self.written.entry(entry.id()).or_insert_with(|| Written { entry: entry.clone(), prev_term });
            assert_eq!((&known.entry, known.prev_term), (entry, prev_term), "logs do not match");
            prev_term = entry.term;
        }
    }

    /// Election safety and leader completeness.
    pub fn check_leader(&mut self, id: MemberId, term: Term, log: &MemoryLog) {
        assert_eq!(*self.leaders.entry(term).or_insert(id), id, "term {term} has two leaders");
        if let Some(Committed { entry, .. }) = self.committed.iter().rfind(|committed| committed.in_term <= term) {
            assert!(log.covers(entry.id()), "leader n{id} lacks committed entry {}", entry.id());
        }
    }

    /// What commits is on a majority of disks, and is the same for everyone.
    pub fn check_commit(&mut self, id: MemberId, nodes: &BTreeMap<MemberId, Node>) {
        let node = &nodes[&id];
        let raft = node.raft();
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
                self.memberships.insert(entry.index, apply_change(self.membership_at(entry.index), &entry.data));
            }
            self.committed.push(Committed { entry: entry.clone(), in_term: raft.term() });
        }
        let commit = raft.commit_index();
        if commit > Index(0) {
            assert_eq!(node.log.id(commit), self.committed_at(commit).entry.id(), "n{id} diverged");
        }
    }
}

/// A promise must be on disk before it leaves.
pub fn check_promise(message: &Message, disk: &DiskImage) {
    let voted_for = |id| {
        disk.hard_state.term > message.term
            || (disk.hard_state.term == message.term && disk.hard_state.vote == Some(id))
    };
    let kept = match message.body {
        Body::RequestVote { campaign_type: CampaignType::Election | CampaignType::Transfer, .. } => {
            voted_for(message.from)
        }
        Body::RequestVoteResponse { pre_vote: false, granted: true, .. } => voted_for(message.to),
        Body::AppendAck { index } | Body::HeartbeatResponse { acked: index, .. } if index > Index(0) => {
            disk.hard_state.term >= message.term && disk.log.last().index >= index
        }
        _ => true,
    };
    assert!(kept, "{message:?} left before its sync");
}

/// A change reads `voter:4`, `learner:4` or `remove:4`.
fn apply_change(mut membership: Membership, change: &[u8]) -> Membership {
    let (action, id) = str::from_utf8(change).unwrap().split_once(':').unwrap();
    let id = MemberId(id.parse().unwrap());
    membership.voters.remove(&id);
    membership.learners.remove(&id);
    match action {
        "voter" => _ = membership.voters.insert(id),
        "learner" => _ = membership.learners.insert(id),
        _ => assert_eq!(action, "remove"),
    }
    membership
}
