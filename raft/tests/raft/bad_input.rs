//! Messages that no correct peer would send. They must trip no assertion, and undo no term and no commit.

use fastrand::Rng;
use keelson_raft::{
    Body, CampaignType, Effects, Entry, EntryKind, Index, LeaderStatus, Log, LogId, MemberId, Message, ReadId, Term,
};

use crate::cluster::{Cluster, config};

#[test]
fn arbitrary_messages_never_undo_a_term_or_a_commit() {
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let mut cluster = Cluster::new(config(seed), 3);
        let leader = cluster.elect_first_node();
        cluster.propose(leader, EntryKind::Command, "a").unwrap();
        cluster.settle();

        let to = MemberId(rng.u64(1..=3));
        // With a slow disk, messages also arrive while the vote or the log is not durable.
        let has_slow_disk = seed % 2 == 1;
        cluster.input(to, |raft, log| {
            for _ in 0..100 {
                let term_before = raft.term();
                let committed = log.id(raft.commit_index());

                let from = MemberId(arbitrary_number(rng));
                let term = if rng.u32(..10) == 0 {
                    Term(arbitrary_number(rng))
                } else {
                    term_before
                };
                raft.step(Message { from, to, term, body: arbitrary_body(rng) }, log);
                for _ in 0..rng.u32(..10) {
                    raft.tick();
                }
                if !has_slow_disk || rng.u32(..4) == 0 {
                    raft.report_synced(raft.hard_state(), log.last());
                }
                raft.poll(log, &mut Effects::default());

                assert!(raft.term() >= term_before && log.covers(committed), "seed {seed}");
                assert!((committed.index..=log.last().index).contains(&raft.commit_index()), "seed {seed}");
            }
        });
    }
}

#[test]
fn a_snapshot_that_leaves_no_indexes_for_entries_is_not_wanted() {
    let mut cluster = Cluster::new(config(0), 3);
    let leader = cluster.elect_first_node();
    cluster.settle();

    let wanted = cluster.input(MemberId(2), |raft, log| {
        let term = raft.term();
        [Index(1000), Index::MAX.previous(), Index::MAX]
            .map(|index| raft.wants_snapshot(leader, term, LogId { index, term }, log))
    });
    assert_eq!(wanted, Some([true, false, false]));
}

/// Mostly near the values in a young cluster, so that messages get past the first checks.
pub fn arbitrary_number(rng: &mut Rng) -> u64 {
    if rng.u32(..30) == 0 {
        u64::MAX - rng.u64(..2)
    } else {
        rng.u64(..6)
    }
}

/// A body of any kind that can be encoded.
pub fn arbitrary_body(rng: &mut Rng) -> Body {
    let index = Index(arbitrary_number(rng));
    let epoch = arbitrary_number(rng);
    let round = arbitrary_number(rng);
    let log_id = arbitrary_log_id(rng);
    let committed = arbitrary_log_id(rng);
    let read = ReadId { nonce: arbitrary_number(rng), id: arbitrary_number(rng) };
    let status = LeaderStatus {
        commit_index: Index(arbitrary_number(rng)),
        // Kept low, because a match index past the end of the log is a fault, which silences the member.
        match_index: Index(arbitrary_number(rng) / 3),
        min_match_index: Index(arbitrary_number(rng)),
    };
    match rng.u32(..15) {
        0 => {
            let campaign_type =
                rng.choice([CampaignType::PreVote, CampaignType::Election, CampaignType::Transfer]).unwrap();
            Body::RequestVote { campaign_type, last_log: log_id, committed }
        }
        1 => Body::RequestVoteResponse { pre_vote: rng.bool(), granted: rng.bool(), committed },
        2 => Body::TimeoutNow,
        3 => Body::ProbeAccepted { epoch, index },
        4 => Body::AppendRejected { epoch, hint: log_id },
        5 => Body::AppendAck { index },
        6 => Body::CommitNotice { status },
        7 => Body::Heartbeat { status, round },
        8 => Body::HeartbeatResponse { round, acked: index },
        9 => Body::ReadIndex { read },
        10 => Body::ReadIndexResponse { read, index },
        11 => Body::StaleTerm,
        _ => Body::AppendEntries { status, epoch, prev: log_id, entries: arbitrary_entries(rng, log_id.index) },
    }
}

fn arbitrary_log_id(rng: &mut Rng) -> LogId {
    LogId { index: Index(arbitrary_number(rng)), term: Term(arbitrary_number(rng)) }
}

/// Up to three entries that follow `prev_index`, with terms in any order.
fn arbitrary_entries(rng: &mut Rng, prev_index: Index) -> Vec<Entry> {
    let mut entries = Vec::new();
    for offset in 1..=rng.u64(..=3) {
        let Some(index) = prev_index.0.checked_add(offset) else { break };
        let term = Term(arbitrary_number(rng));
        let kind = rng.choice([EntryKind::NoOp, EntryKind::Command, EntryKind::Membership]).unwrap();
        let length = rng.choice([0, 3, 300]).unwrap();
        entries.push(Entry { index: Index(index), term, kind, data: vec![7; length].into() });
    }
    entries
}
