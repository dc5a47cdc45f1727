//! The binary form, and what a member does with bytes and messages that no correct peer would send.

use bytes::Bytes;
use fastrand::Rng;
use keelson_raft::{
    Ballot, Body, DecodeError, Effects, Entry, EntryKind, Index, Log, LogId, MemberId, Message, ReadId, Status, Term,
};

use crate::cluster::{Cluster, config, encoded};

/// Mostly near the values in a young cluster, so that messages get past the first checks.
fn number(rng: &mut Rng) -> u64 {
    if rng.u32(..30) == 0 {
        u64::MAX - rng.u64(..2)
    } else {
        rng.u64(..6)
    }
}

fn any_body(rng: &mut Rng) -> Body {
    let [a, b, c, d, e, f, g] = [(); 7].map(|()| number(rng));
    let index = Index(a);
    let read = ReadId { run: b, id: c };
    let one = LogId { index, term: Term(b) };
    let other = LogId { index: Index(c), term: Term(d) };
    let status = Status { commit: Index(e), matched: Index(f / 3), floor: Index(g) };
    match rng.u32(..15) {
        0 => {
            let ballot = [Ballot::Pre, Ballot::Real, Ballot::Transfer][rng.usize(..3)];
            Body::VoteRequest { ballot, last: one, committed: other }
        }
        1 => Body::VoteReply { pre: rng.bool(), granted: rng.bool(), committed: one },
        2 => Body::TimeoutNow,
        3 => Body::Found { epoch: b, index },
        4 => Body::Reject { epoch: c, hint: one },
        5 => Body::Ack { index },
        6 => Body::Notice { status },
        7 => Body::Heartbeat { status, round: a },
        8 => Body::HeartbeatReply { round: b, acked: index },
        9 => Body::ReadRequest { read },
        10 => Body::ReadReply { read, index },
        11 => Body::Outdated,
        _ => {
            let entries = (1..rng.u64(1..5)).filter_map(|offset| {
                Some(Entry {
                    index: Index(a.checked_add(offset)?),
                    term: Term(number(rng)),
                    kind: [EntryKind::NoOp, EntryKind::Command, EntryKind::Membership][rng.usize(..3)],
                    data: vec![7; [0, 3, 300][rng.usize(..3)]].into(),
                })
            });
            Body::Append { status, epoch: c, prev: one, entries: entries.collect() }
        }
    }
}

fn append(payloads: &[Bytes]) -> Message {
    let entry = |(data, index): (&Bytes, u64)| Entry {
        index: Index(index),
        term: Term(1),
        kind: EntryKind::Command,
        data: data.clone(),
    };
    let entries = payloads.iter().zip(1..).map(entry).collect();
    let body = Body::Append { status: Status::default(), epoch: 0, prev: LogId::default(), entries };
    Message { from: MemberId(1), to: MemberId(2), term: Term(1), body }
}

#[test]
fn damaged_bytes_are_refused_or_decode_to_a_whole_message() {
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let message =
            Message { from: MemberId(rng.u64(..)), to: MemberId(2), term: Term(number(rng)), body: any_body(rng) };
        let bytes = encoded(&message);
        let decode = |bytes: &[u8]| Message::decode(Bytes::copy_from_slice(bytes));
        assert_eq!(decode(&bytes), Ok(message), "seed {seed}");
        assert_eq!(decode(&bytes[..rng.usize(..bytes.len())]), Err(DecodeError::Truncated), "seed {seed}");
        assert_eq!(decode(&[&bytes[..], &[0]].concat()), Err(DecodeError::Trailing(1)), "seed {seed}");

        let mut damaged = bytes;
        for _ in 0..10 {
            let at = rng.usize(..damaged.len().min(40));
            if rng.bool() {
                damaged[at] = rng.u8(..)
            } else {
                damaged.insert(at, 0xff)
            }
            if let Ok(other) = decode(&damaged) {
                assert_eq!(decode(&encoded(&other)), Ok(other), "seed {seed}");
            }
        }
    }
}

#[test]
fn counts_and_numbers_have_limits() {
    let too_many = append(&vec![Bytes::new(); 16_385]);
    assert_eq!(Message::decode(encoded(&too_many).into()), Err(DecodeError::Invalid("entry count")));
    assert_eq!(Message::decode(vec![0xff; 11].into()), Err(DecodeError::Invalid("number")));
}

#[test]
fn a_leader_keeps_to_the_limit_on_entries() {
    let mut cluster = Cluster::new(config(0), 2);
    let leader = elect(&mut cluster);
    for _ in 0..16_385 {
        cluster.propose(leader, EntryKind::Command, "").unwrap();
    }
    settle(&mut cluster);
    assert_eq!(cluster.checker.commit(), Index(16_386));
}

#[test]
fn large_payloads_are_never_copied() {
    let large = Bytes::from(vec![1; 257]);
    let mut chunks = Vec::new();
    append(&[Bytes::from("small"), large.clone(), Bytes::from("small")]).encode(&mut chunks);
    assert_eq!((chunks.len(), chunks[1].as_ptr()), (3, large.as_ptr()));

    let frame = Bytes::from(chunks.concat());
    let Body::Append { entries, .. } = Message::decode(frame.clone()).unwrap().body else {
        panic!("not an append")
    };
    assert_eq!(entries[1].data.as_ptr(), frame[chunks[0].len()..].as_ptr());
}

#[test]
fn nonsense_never_undoes_a_term_or_a_commit() {
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let mut cluster = Cluster::new(config(seed), 3);
        let leader = elect(&mut cluster);
        cluster.propose(leader, EntryKind::Command, "a").unwrap();
        settle(&mut cluster);
        let to = MemberId(rng.u64(1..=3));
        cluster.input(to, |raft, log| {
            for _ in 0..100 {
                let before = raft.term();
                let committed = log.id(raft.commit_index());
                let term = if rng.u32(..10) == 0 { Term(number(rng)) } else { before };
                raft.step(Message { from: MemberId(number(rng)), to, term, body: any_body(rng) }, log);
                (0..rng.u32(..10)).for_each(|_| raft.tick());
                raft.report_synced(raft.hard_state(), log.last());
                raft.poll(log, &mut Effects::default());
                assert!(raft.term() >= before && log.covers(committed), "seed {seed}");
                assert!((committed.index..=log.last().index).contains(&raft.commit_index()), "seed {seed}");
            }
        });
    }
}

pub fn elect(cluster: &mut Cluster) -> MemberId {
    let id = MemberId(1);
    cluster.input(id, |raft, _| (0..20).for_each(|_| raft.tick()));
    settle(cluster);
    assert!(cluster.nodes[&id].raft().is_leader());
    id
}

pub fn settle(cluster: &mut Cluster) {
    for _ in 0..12 {
        std::mem::take(&mut cluster.network).iter().for_each(|message| cluster.deliver(message));
        for id in cluster.running() {
            cluster.sync(id);
            cluster.poll(id);
        }
    }
}
