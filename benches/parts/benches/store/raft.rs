//! Raft by itself: from a batch of proposals until every member knows that it is committed. Messages are encoded and
//! decoded, but the network and the disk take no time.

#[path = "../../../../raft/tests/raft/memory_log.rs"]
#[allow(dead_code, reason = "Raft's tests use the rest")]
mod memory_log;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput};
use keelson_raft::{Config, Effects, EntryKind, HardState, Index, Log, MemberId, Membership, Message, Raft};

use crate::VALUE_BYTES;
use memory_log::MemoryLog;

const MAX_TICKS_TO_ELECT: usize = 1000;

/// One member. In a list of them, the member with the id `n` is at position `n - 1`.
struct Node {
    raft: Raft,
    log: MemoryLog,
}

pub fn replication(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("raft_round");
    let data = Bytes::from(vec![7; VALUE_BYTES]);
    for (member_count, batch_len) in [(3, 1), (3, 256), (5, 1), (5, 256)] {
        let mut nodes = new_cluster(member_count);
        let leader_position = elect_leader(&mut nodes);
        group.throughput(Throughput::Elements(batch_len));
        group.bench_function(BenchmarkId::new(format!("{member_count}_members"), batch_len), |bencher| {
            bencher.iter(|| {
                let leader = &mut nodes[leader_position];
                let expected_commit = leader.raft.commit_index().plus(batch_len);
                for _ in 0..batch_len {
                    leader.raft.propose(EntryKind::Command, data.clone(), &mut leader.log).unwrap();
                }
                exchange_messages(&mut nodes);

                for Node { raft, log } in &mut nodes {
                    assert_eq!(raft.commit_index(), expected_commit);
                    raft.report_applied(expected_commit);
                    log.compact(log.last());
                }
            });
        });
    }
}

fn new_cluster(member_count: u64) -> Vec<Node> {
    let membership = Membership { voters: (1..=member_count).map(MemberId).collect(), ..Membership::default() };
    let mut nodes = Vec::new();
    for &id in &membership.voters {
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
        let raft = Raft::new(config, HardState::default(), Index::ZERO, membership.clone(), &log);
        nodes.push(Node { raft, log });
    }
    nodes
}

/// Returns the leader's position in `nodes`.
fn elect_leader(nodes: &mut [Node]) -> usize {
    for _ in 0..MAX_TICKS_TO_ELECT {
        for node in nodes.iter_mut() {
            node.raft.tick();
        }
        exchange_messages(nodes);
        if let Some(position) = nodes.iter().position(|node| node.raft.is_leader()) {
            return position;
        }
    }
    panic!("no leader is elected");
}

/// Syncs every log and delivers every message, until no member has more to say.
fn exchange_messages(nodes: &mut [Node]) {
    let mut effects = Effects::default();
    let mut chunks = Vec::new();
    loop {
        for Node { raft, log } in nodes.iter_mut() {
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
            let received = Message::decode(chunks.concat().into()).unwrap();
            let Node { raft, log } = &mut nodes[message.to.0 as usize - 1];
            raft.step(received, log);
        }
    }
}
