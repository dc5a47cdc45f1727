//! Seeded runs under every fault at once, each followed by a time without faults in which the cluster must recover.
//!
//! `RAFT_SEEDS=0..20000` chooses the seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fastrand::Rng;
use keelson_raft::{Config, EntryKind, Index, Log, MemberId, Message};

use crate::cluster::{Cluster, config};

const STEPS: u32 = 400;
const MAX_NODES: u64 = 7;
const RECOVERY_ELECTION_TIMEOUTS: u32 = 30;

#[test]
fn safe_under_faults_and_live_after_them() {
    let seeds = std::env::var("RAFT_SEEDS").unwrap_or("0..200".into());
    let (first, end) = seeds.split_once("..").expect("RAFT_SEEDS is FIRST..END");
    let seeds: Range<u64> = first.parse().unwrap()..end.parse().unwrap();
    let mut reached = BTreeMap::new();
    for seed in seeds.clone() {
        let run = std::panic::catch_unwind(|| Run::play(seed));
        let run = run.unwrap_or_else(|_| panic!("replay with RAFT_SEEDS={seed}..{}", seed + 1));
        for (what, count) in run.reached() {
            *reached.entry(what).or_insert(0) += count;
        }
    }
    println!("seeds {seeds:?} reached {reached:?}");
    assert!(
        seeds.count() < 100 || reached.values().all(|&count| count > 0),
        "the faults are too weak: {reached:?}"
    );
}

#[test]
fn a_seed_replays_exactly() {
    let first = Run::play(7).cluster;
    let second = Run::play(7).cluster;
    assert_eq!(first.checker.committed, second.checker.committed);
    assert_eq!(first.confirmed_reads, second.confirmed_reads);
}

struct Run {
    rng: Rng,
    cluster: Cluster,
    /// Links that lose everything, each in one direction.
    cut_links: BTreeSet<(MemberId, MemberId)>,
    /// Messages that turn up much later.
    late_messages: Vec<Message>,
    slow_disks: BTreeSet<MemberId>,
    slow_appliers: BTreeSet<MemberId>,
    /// Of a hundred messages, how many are lost. As many are repeated, and as many turn up late.
    loss_percent: u32,
    /// Of a hundred steps, how many bring a fault.
    fault_percent: u32,
    /// Counts of what the run has reached.
    proposals: usize,
    installs: usize,
    overwrites: usize,
    lost_writes: usize,
}

impl Run {
    fn play(seed: u64) -> Run {
        let mut rng = Rng::with_seed(seed);
        let config = Config {
            heartbeat_ticks: 2,
            election_ticks: rng.u32(6..16),
            max_append_bytes: 1 << rng.u32(..7),
            max_inflight_bytes: 1 << rng.u32(3..9),
            max_inflight_appends: rng.usize(1..9),
            ..config(rng.u64(..))
        };
        let mut run = Run {
            cluster: Cluster::new(config, rng.u64(1..=5)),
            cut_links: BTreeSet::new(),
            late_messages: Vec::new(),
            slow_disks: BTreeSet::new(),
            slow_appliers: BTreeSet::new(),
            loss_percent: rng.u32(..15),
            fault_percent: rng.u32(2..40),
            proposals: 0,
            installs: 0,
            overwrites: 0,
            lost_writes: 0,
            rng,
        };
        for _ in 0..STEPS {
            run.faulty_step();
        }
        run.recover();
        run
    }

    fn reached(&self) -> [(&'static str, usize); 7] {
        let checker = &self.cluster.checker;
        [
            ("leaders", checker.leaders.len()),
            ("commits", checker.committed.len()),
            ("membership changes", checker.memberships.len() - 1),
            ("reads", self.cluster.confirmed_reads.len()),
            ("snapshots installed", self.installs),
            ("suffixes overwritten", self.overwrites),
            ("unsynced writes lost", self.lost_writes),
        ]
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    fn any_node(&mut self) -> MemberId {
        MemberId(self.rng.u64(1..=self.cluster.nodes.len() as u64))
    }

    /// A node that believes that it leads, or any node if none does.
    fn any_leader(&mut self) -> MemberId {
        let mut leaders = self.cluster.running();
        leaders.retain(|id| self.cluster.nodes[id].raft().is_leader());
        self.rng.choice(leaders).unwrap_or_else(|| self.any_node())
    }

    fn faulty_step(&mut self) {
        if self.chance(self.fault_percent) {
            self.inject_fault();
        }
        self.make_request();
        for _ in 0..2 {
            self.carry_messages();
            for id in self.cluster.running() {
                self.work(id);
            }
        }
        if !self.cluster.snapshots.is_empty() && self.chance(30) {
            let snapshot = self.cluster.snapshots.swap_remove(self.rng.usize(..self.cluster.snapshots.len()));
            let arrives = self.chance(80);
            self.installs += usize::from(self.cluster.end_snapshot(snapshot, arrives));
        }
    }

    fn inject_fault(&mut self) {
        let id = if self.chance(40) { self.any_leader() } else { self.any_node() };
        let other = self.any_node();
        let all = Vec::from_iter(self.cluster.nodes.keys().copied());
        match self.rng.u32(..14) {
            0 | 1 => {
                self.lost_writes += self.cluster.node(id).writes.len();
                self.cluster.crash(id);
                if self.chance(50) {
                    for &peer in &all {
                        self.cluster.input(peer, |raft, _| raft.report_peer_down(id));
                    }
                }
                if self.chance(50) {
                    self.cluster.start(id);
                }
            }
            2 | 3 => self.start_all(),
            4 => self.cut_links.extend(all.iter().flat_map(|&peer| [(id, peer), (peer, id)])),
            5 => _ = self.cut_links.insert((id, other)),
            6 | 7 => self.cut_links.clear(),
            8 => _ = self.slow_disks.insert(id),
            9 => _ = self.slow_appliers.insert(id),
            10 => {
                self.slow_disks.clear();
                self.slow_appliers.clear();
            }
            11 => _ = self.cluster.input(id, |raft, _| raft.step_down()),
            12 => _ = self.cluster.input(other, |raft, _| raft.report_peer_down(id)),
            _ => _ = self.cluster.input(id, |raft, _| raft.report_unreachable(other)),
        }
    }

    fn start_all(&mut self) {
        for id in (1..=self.cluster.nodes.len() as u64).map(MemberId) {
            if self.cluster.nodes[&id].raft.is_none() {
                self.cluster.start(id);
            }
        }
    }

    fn make_request(&mut self) {
        let leader = self.any_leader();
        let id = self.any_node();
        match self.rng.u32(..100) {
            0..40 => {
                self.proposals += 1;
                _ = self.cluster.propose(leader, EntryKind::Command, &self.proposals.to_string());
            }
            40..60 => self.cluster.read(id),
            60..70 => self.cluster.read(leader),
            70..75 => self.change_members(leader),
            75..77 => _ = self.cluster.input(leader, |raft, _| raft.transfer_leadership(id)),
            _ => {
                let index = self.cluster.nodes[&id].applied.0.saturating_sub(self.rng.u64(..6));
                self.cluster.compact(id, Index(index));
            }
        }
    }

    fn change_members(&mut self, leader: MemberId) {
        let membership = self.cluster.checker.membership_at(self.cluster.nodes[&leader].applied);
        let fresh = MemberId(self.cluster.nodes.len() as u64 + 1);
        let member = self.rng.choice(Vec::from_iter(membership.voters.union(&membership.learners).copied())).unwrap();
        let id = if fresh.0 <= MAX_NODES && self.chance(40) { fresh } else { member };
        let last_voter = membership.voters.iter().eq([&id]);
        let actions: &[&str] = if id == fresh {
            &["voter", "voter", "learner"]
        } else {
            &["voter", "voter", "learner", "remove"]
        };
        let action = actions[self.rng.usize(..actions.len())];
        if last_voter {
            return;
        }
        let proposed = self.cluster.propose(leader, EntryKind::Membership, &format!("{action}:{id}"));
        if proposed.is_ok() && id == fresh {
            self.cluster.start(id);
        }
    }

    fn carry_messages(&mut self) {
        let mut messages = std::mem::take(&mut self.cluster.network);
        if !self.late_messages.is_empty() && self.chance(3 * self.loss_percent) {
            messages.push(self.late_messages.swap_remove(self.rng.usize(..self.late_messages.len())));
        }
        if self.chance(2 * self.loss_percent) {
            self.rng.shuffle(&mut messages);
        }
        for message in messages {
            if self.cut_links.contains(&(message.from, message.to)) || self.chance(self.loss_percent) {
                continue;
            }
            if self.chance(self.loss_percent) {
                self.late_messages.push(message.clone());
            }
            if self.chance(self.loss_percent) {
                self.cluster.network.push(message);
                continue;
            }
            let last = self.cluster.nodes[&message.to].log.last();
            self.cluster.deliver(&message);
            self.overwrites += usize::from(!self.cluster.nodes[&message.to].log.covers(last));
        }
    }

    /// Each part may be skipped, so that a poll sees inputs in every combination.
    fn work(&mut self, id: MemberId) {
        if self.chance(40) {
            self.cluster.input(id, |raft, _| raft.tick());
        }
        while self.chance(if self.slow_disks.contains(&id) { 4 } else { 70 }) && self.cluster.sync(id) {}
        while self.chance(if self.slow_appliers.contains(&id) { 4 } else { 85 }) && self.cluster.apply(id) {}
        if self.chance(85) {
            self.cluster.poll(id);
        }
        assert_eq!(self.cluster.nodes[&id].raft().fault(), None, "n{id} stops for no reason");
    }

    /// A new entry must reach every member, and then each must get an answer to a read.
    fn recover(&mut self) {
        self.start_all();
        let before = self.cluster.checker.commit();
        let mut readers = BTreeSet::new();
        for _ in 0..RECOVERY_ELECTION_TIMEOUTS * self.cluster.config.election_ticks {
            if self.cluster.checker.commit() == before {
                let leader = self.any_leader();
                _ = self.cluster.propose(leader, EntryKind::Command, "recovered");
            }
            let answered = self.cluster.confirmed_reads.len();
            self.healthy_step();
            let new_reads = &self.cluster.confirmed_reads[answered..];
            readers.extend(new_reads.iter().filter(|read| read.index > before).map(|read| read.node));

            let commit = self.cluster.checker.commit();
            let membership = self.cluster.checker.membership_at(commit);
            let mut members = membership.voters.union(&membership.learners);
            if members.all(|id| readers.contains(id) && self.cluster.nodes[id].applied == commit) {
                return;
            }
        }
        for (id, node) in &self.cluster.nodes {
            println!("n{id} last={} {:?}", node.log.last(), node.raft());
        }
        panic!("the cluster did not recover");
    }

    fn healthy_step(&mut self) {
        let ids = self.cluster.running();
        for &id in &ids {
            self.cluster.input(id, |raft, _| raft.tick());
            self.cluster.read(id);
        }
        for _ in 0..4 {
            self.cluster.deliver_all();
            for &id in &ids {
                while self.cluster.sync(id) || self.cluster.apply(id) {}
                self.cluster.poll(id);
            }
        }
        while let Some(snapshot) = self.cluster.snapshots.pop() {
            self.cluster.end_snapshot(snapshot, true);
        }
    }
}
