//! Raft by itself: from a batch of proposals until every member knows that it is committed. Messages are encoded and
//! decoded, but the network and the disk take no time.

#[path = "../../../../raft/tests/raft/memory_log.rs"]
#[allow(dead_code, reason = "Raft's tests use the rest")]
mod memory_log;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput};
use keelson_raft::{Config, Effects, EntryKind, HardState, Index, Log, MemberId, Membership, Message, Raft};
use memory_log::MemoryLog;

use crate::VALUE_BYTES;

pub fn round(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("raft_round");
    let data = Bytes::from(vec![7; VALUE_BYTES]);
    for (members, batch) in [(3, 1), (3, 256), (5, 1), (5, 256)] {
        let (mut nodes, leader) = elect(members);
        group.throughput(Throughput::Elements(batch));
        group.bench_function(BenchmarkId::new(format!("{members}_members"), batch), |bencher| {
            bencher.iter(|| {
                let (raft, log) = &mut nodes[leader];
                let end = Index(raft.commit_index().0 + batch);
                for _ in 0..batch {
                    raft.propose(EntryKind::Command, data.clone(), log).unwrap();
                }
                settle(&mut nodes);
                for (raft, log) in &mut nodes {
                    assert_eq!(raft.commit_index(), end);
                    raft.report_applied(end);
                    log.compact(log.last());
                }
            });
        });
    }
}

/// Also gives the leader's place.
fn elect(members: u64) -> (Vec<(Raft, MemoryLog)>, usize) {
    let membership = Membership { voters: (0..members).map(|at| MemberId(at + 1)).collect(), ..Membership::default() };
    let node = |&id: &MemberId| {
        let config = Config {
            id,
            heartbeat_ticks: 10,
            election_ticks: 100,
            max_append_bytes: 1 << 20,
            max_inflight_bytes: 16 << 20,
            max_inflight_appends: 512,
            seed: id.0,
        };
        let log = MemoryLog::default();
        (Raft::new(config, HardState::default(), Index(0), membership.clone(), &log), log)
    };
    let mut nodes: Vec<_> = membership.voters.iter().map(node).collect();
    for _ in 0..1000 {
        nodes.iter_mut().for_each(|(raft, _)| raft.tick());
        settle(&mut nodes);
        if let Some(leader) = nodes.iter().position(|(raft, _)| raft.is_leader()) {
            return (nodes, leader);
        }
    }
    panic!("no leader is elected");
}

fn settle(nodes: &mut [(Raft, MemoryLog)]) {
    let mut effects = Effects::default();
    let mut chunks = Vec::new();
    loop {
        for (raft, log) in nodes.iter_mut() {
            raft.poll(log, &mut effects);
            raft.report_synced(raft.hard_state(), log.last());
            raft.poll(log, &mut effects);
        }
        if effects.messages.is_empty() {
            return;
        }
        for message in effects.messages.drain(..) {
            chunks.clear();
            message.encode(&mut chunks);
            let (raft, log) = &mut nodes[message.to.0 as usize - 1];
            raft.step(Message::decode(chunks.concat().into()).unwrap(), log);
        }
    }
}
