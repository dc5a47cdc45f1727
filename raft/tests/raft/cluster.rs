//! Members with simulated disks, and the messages between them. Nothing moves until a test moves it.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use keelson_raft::{
    Config, Effects, EntryKind, HardState, Index, Log, LogId, MemberId, Membership, Message, ProposeError, Raft,
    ReadState, Term,
};

use crate::checker::{Checker, check_promise};
use crate::memory_log::MemoryLog;

/// What a disk holds once a write has finished.
#[derive(Clone, Default)]
pub struct DiskImage {
    pub hard_state: HardState,
    pub log: MemoryLog,
}

/// One member with its disk.
#[derive(Default)]
pub struct Node {
    /// `None` while the node is down.
    pub raft: Option<Raft>,
    pub log: MemoryLog,
    pub applied: Index,
    pub disk: DiskImage,
    /// The writes that have begun and are not synced, oldest first.
    pub writes: VecDeque<DiskImage>,
    /// For each read of this run, what was committed anywhere when it began. Ids start again at each restart.
    reads: Vec<Index>,
}

impl Node {
    pub fn raft(&self) -> &Raft {
        self.raft.as_ref().expect("the node is up")
    }
}

/// A read that Raft has allowed a node to serve.
#[derive(Debug, PartialEq)]
pub struct ConfirmedRead {
    pub node: MemberId,
    pub id: u64,
    pub index: Index,
}

/// A snapshot on its way to a follower.
pub struct Snapshot {
    pub from: MemberId,
    pub to: MemberId,
    pub term: Term,
    pub last: LogId,
}

pub struct Cluster {
    pub config: Config,
    pub nodes: BTreeMap<MemberId, Node>,
    /// The messages that were sent and are not delivered yet.
    pub network: Vec<Message>,
    pub snapshots: Vec<Snapshot>,
    pub confirmed_reads: Vec<ConfirmedRead>,
    pub checker: Checker,
}

pub fn config(seed: u64) -> Config {
    Config {
        id: MemberId(0),
        heartbeat_ticks: 10,
        election_ticks: 100,
        max_append_bytes: 1000,
        max_inflight_bytes: 10_000,
        max_inflight_appends: 100,
        seed,
    }
}

impl Cluster {
    pub fn new(config: Config, voters: u64) -> Cluster {
        let mut checker = Checker::default();
        let membership = Membership { voters: (1..=voters).map(MemberId).collect(), ..Membership::default() };
        checker.memberships.insert(Index(0), membership);
        let mut cluster = Cluster {
            config,
            nodes: BTreeMap::new(),
            network: vec![],
            snapshots: vec![],
            confirmed_reads: vec![],
            checker,
        };
        for id in 1..=voters {
            cluster.nodes.insert(MemberId(id), Node::default());
            cluster.start(MemberId(id));
        }
        cluster
    }

    pub fn node(&mut self, id: MemberId) -> &mut Node {
        self.nodes.get_mut(&id).expect("the node exists")
    }

    pub fn running(&self) -> Vec<MemberId> {
        self.nodes.iter().filter(|(_, node)| node.raft.is_some()).map(|(&id, _)| id).collect()
    }

    /// Starts a node from its disk, or a new one from nothing.
    pub fn start(&mut self, id: MemberId) {
        let node = self.nodes.entry(id).or_default();
        self.config.seed = self.config.seed.wrapping_add(1);
        let DiskImage { hard_state, log } = node.disk.clone();
        let applied = log.base.index;
        let config = Config { id, ..self.config.clone() };
        let raft = Raft::new(config, hard_state, applied, self.checker.membership_at(applied), &log);
        *node = Node { raft: Some(raft), log, applied, disk: node.disk.clone(), ..Node::default() };
    }

    pub fn crash(&mut self, id: MemberId) {
        let node = self.node(id);
        node.raft = None;
        node.writes.clear();
        self.snapshots.retain(|snapshot| snapshot.from != id);
    }

    /// Gives a node an input, unless it is down.
    pub fn input<T>(&mut self, id: MemberId, input: impl FnOnce(&mut Raft, &mut MemoryLog) -> T) -> Option<T> {
        let node = self.nodes.get_mut(&id)?;
        node.raft.as_mut().map(|raft| input(raft, &mut node.log))
    }

    /// Delivers a message by way of its binary form.
    pub fn deliver(&mut self, message: &Message) {
        let decoded = Message::decode(encoded(message).into()).unwrap();
        assert_eq!(&decoded, message);
        self.input(message.to, |raft, log| raft.step(decoded, log));
    }

    pub fn propose(&mut self, id: MemberId, kind: EntryKind, data: &str) -> Result<Index, ProposeError> {
        let data = Bytes::from(data.to_owned());
        self.input(id, |raft, log| raft.propose(kind, data, log))
            .unwrap_or(Err(ProposeError::NotLeader))
    }

    pub fn read(&mut self, id: MemberId) {
        let commit = self.checker.commit();
        let reads = &mut self.node(id).reads;
        reads.push(commit);
        let read = reads.len() as u64;
        self.input(id, |raft, _| raft.read_index(read));
    }

    /// Polls a node, checks what it did, and begins a write if it needs one.
    pub fn poll(&mut self, id: MemberId) {
        let node = self.nodes.get_mut(&id).unwrap();
        let Some(raft) = &mut node.raft else { return };
        let mut effects = Effects::default();
        raft.poll(&mut node.log, &mut effects);

        let hard_state = raft.hard_state();
        let written = node.writes.back().unwrap_or(&node.disk);
        let vote_changed = written.hard_state.term != hard_state.term || written.hard_state.vote != hard_state.vote;
        if vote_changed || written.log.last() != node.log.last() {
            self.checker.check_log(&node.log);
            node.writes.push_back(DiskImage { hard_state, log: node.log.clone() });
        }
        if raft.is_leader() {
            self.checker.check_leader(id, hard_state.term, &node.log);
        }
        for ReadState { id: read, index } in effects.reads {
            assert!(index >= node.reads[read as usize - 1], "read {read} on n{id} is stale");
            self.confirmed_reads.push(ConfirmedRead { node: id, id: read, index });
        }
        for message in &effects.messages {
            check_promise(message, &node.disk);
        }
        self.network.extend(effects.messages);
        for to in effects.snapshots {
            self.snapshots
                .push(Snapshot { from: id, to, term: hard_state.term, last: node.log.id(node.applied) });
        }
        self.checker.check_commit(id, &self.nodes);
    }

    /// Finishes the oldest write, if there is one.
    pub fn sync(&mut self, id: MemberId) -> bool {
        let node = self.node(id);
        let Some(write) = node.writes.pop_front() else { return false };
        node.raft.as_mut().unwrap().report_synced(write.hard_state, write.log.last());
        node.disk = write;
        true
    }

    /// Applies one entry, if one is committed.
    pub fn apply(&mut self, id: MemberId) -> bool {
        let node = self.nodes.get_mut(&id).unwrap();
        let Some(raft) = node.raft.as_mut().filter(|raft| raft.commit_index() > node.applied) else {
            return false;
        };
        node.applied = node.applied.next();
        let entry = node.log.get(node.applied).unwrap();
        assert_eq!(entry, &self.checker.committed_at(node.applied).entry, "n{id} applies another entry");
        if entry.kind == EntryKind::Membership {
            raft.set_membership(self.checker.membership_at(node.applied), &mut node.log);
        }
        raft.report_applied(node.applied);
        true
    }

    /// Drops the log up to `index`, if that much is applied and synced.
    pub fn compact(&mut self, id: MemberId, index: Index) {
        let node = self.node(id);
        if index <= node.log.base.index || index > node.applied {
            return;
        }
        let base = node.log.id(index);
        if node.writes.iter().chain([&node.disk]).all(|image| image.log.covers(base)) {
            for image in node.writes.iter_mut().chain([&mut node.disk]) {
                image.log.compact(base);
            }
            node.log.compact(base);
        }
    }

    /// Ends the transfer of a snapshot, and says whether it was installed.
    pub fn end_snapshot(&mut self, snapshot: Snapshot, arrives: bool) -> bool {
        let Snapshot { from, to, term, last } = snapshot;
        let wanted = arrives && self.input(to, |raft, log| raft.wants_snapshot(from, term, last, log)) == Some(true);
        if wanted {
            self.poll(to);
            while self.sync(to) {}
            let membership = self.checker.membership_at(last.index);
            let node = self.node(to);
            node.log = MemoryLog { base: last, entries: vec![] };
            node.disk.log = node.log.clone();
            node.applied = last.index;
            self.input(to, |raft, log| raft.report_snapshot_installed(membership, log));
        }
        self.input(from, |raft, _| raft.report_snapshot_ended(to));
        wanted
    }

    /// Makes node 1 the leader of a new cluster, and returns its id.
    pub fn elect_first_node(&mut self) -> MemberId {
        let id = MemberId(1);
        for _ in 0..2 * self.config.heartbeat_ticks {
            self.input(id, |raft, _| raft.tick());
        }
        self.settle();
        assert!(self.nodes[&id].raft().is_leader());
        id
    }

    /// Delivers, syncs and polls often enough for an election and a commit. Nothing is applied.
    pub fn settle(&mut self) {
        for _ in 0..12 {
            self.deliver_all();
            for id in self.running() {
                self.sync(id);
                self.poll(id);
            }
        }
    }

    pub fn deliver_all(&mut self) {
        for message in std::mem::take(&mut self.network) {
            self.deliver(&message);
        }
    }
}

pub fn encoded(message: &Message) -> Vec<u8> {
    let mut chunks = Vec::new();
    message.encode(&mut chunks);
    chunks.concat()
}
