//! The binary form of messages.

use bytes::Bytes;
use fastrand::Rng;
use keelson_raft::{
    Body, CampaignType, DecodeError, Entry, EntryKind, Index, LeaderStatus, LogId, MemberId, Message, ReadId, Term,
};

use crate::bad_input::{arbitrary_body, arbitrary_number};
use crate::cluster::{Cluster, config, encoded};

const MAX_APPEND_ENTRIES: usize = 16_384;

/// An append of one entry for each payload, from the start of the log.
fn append(payloads: &[Bytes]) -> Message {
    let entry = |(data, index): (&Bytes, u64)| Entry {
        index: Index(index),
        term: Term(1),
        kind: EntryKind::Command,
        data: data.clone(),
    };
    let entries = payloads.iter().zip(1..).map(entry).collect();
    let body = Body::AppendEntries { status: LeaderStatus::default(), epoch: 0, prev: LogId::default(), entries };
    Message { from: MemberId(1), to: MemberId(2), term: Term(1), body }
}

#[test]
fn damaged_bytes_are_refused_or_decode_to_a_whole_message() {
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let message = Message {
            from: MemberId(rng.u64(..)),
            to: MemberId(2),
            term: Term(arbitrary_number(rng)),
            body: arbitrary_body(rng),
        };
        let bytes = encoded(&message);
        let decode = |bytes: &[u8]| Message::decode(Bytes::copy_from_slice(bytes));
        assert_eq!(decode(&bytes), Ok(message), "seed {seed}");
        assert_eq!(decode(&bytes[..rng.usize(..bytes.len())]), Err(DecodeError::Truncated), "seed {seed}");
        assert_eq!(decode(&[&bytes[..], &[0]].concat()), Err(DecodeError::Trailing(1)), "seed {seed}");

        let mut damaged = bytes;
        for _ in 0..10 {
            let position = rng.usize(..damaged.len().min(40));
            if rng.bool() {
                damaged[position] = rng.u8(..)
            } else {
                damaged.insert(position, 0xff)
            }
            if let Ok(other) = decode(&damaged) {
                assert_eq!(decode(&encoded(&other)), Ok(other), "seed {seed}");
            }
        }
    }
}

#[test]
fn counts_and_numbers_have_limits() {
    let too_many = append(&vec![Bytes::new(); MAX_APPEND_ENTRIES + 1]);
    assert_eq!(Message::decode(encoded(&too_many).into()), Err(DecodeError::Invalid("entry count")));
    assert_eq!(Message::decode(vec![0xff; 11].into()), Err(DecodeError::Invalid("number")));
}

#[test]
fn a_leader_keeps_to_the_limit_on_entries() {
    let mut cluster = Cluster::new(config(0), 2);
    let leader = cluster.elect_first_node();
    for _ in 0..=MAX_APPEND_ENTRIES {
        cluster.propose(leader, EntryKind::Command, "").unwrap();
    }
    cluster.settle();
    assert_eq!(cluster.checker.commit(), Index(MAX_APPEND_ENTRIES as u64 + 2), "the no-op and every proposal");
}

#[test]
fn large_payloads_are_never_copied() {
    let large = Bytes::from(vec![1; 257]);
    let mut chunks = Vec::new();
    append(&[Bytes::from("small"), large.clone(), Bytes::from("small")]).encode(&mut chunks);
    assert_eq!(chunks.len(), 3);
    assert_eq!(chunks[1].as_ptr(), large.as_ptr());

    let frame = Bytes::from(chunks.concat());
    let Body::AppendEntries { entries, .. } = Message::decode(frame.clone()).unwrap().body else {
        panic!("not an append")
    };
    assert_eq!(entries[1].data.as_ptr(), frame[chunks[0].len()..].as_ptr());
}

/// Members of different releases must understand each other.
#[test]
fn every_message_keeps_its_bytes() {
    let first = LogId { index: Index(20), term: Term(21) };
    let second = LogId { index: Index(22), term: Term(23) };
    let status = LeaderStatus { commit_index: Index(30), match_index: Index(31), min_match_index: Index(32) };
    let read = ReadId { nonce: 40, id: 41 };
    let index = Index(50);
    let entries = vec![Entry { index: Index(21), term: Term(24), kind: EntryKind::Membership, data: "x".into() }];
    let campaign_type = CampaignType::Transfer;
    let cases: [(Body, &[u8]); 13] = [
        (Body::RequestVote { campaign_type, last_log: first, committed: second }, &[1, 2, 20, 21, 22, 23]),
        (Body::RequestVoteResponse { pre_vote: true, granted: false, committed: first }, &[2, 1, 0, 20, 21]),
        (Body::TimeoutNow, &[3]),
        (
            Body::AppendEntries { status, epoch: 60, prev: first, entries },
            &[4, 60, 30, 31, 32, 20, 21, 1, 24, 2, 1, b'x'],
        ),
        (Body::ProbeAccepted { epoch: 60, index }, &[5, 60, 50]),
        (Body::AppendRejected { epoch: 60, hint: first }, &[6, 60, 20, 21]),
        (Body::AppendAck { index }, &[7, 50]),
        (Body::CommitNotice { status }, &[8, 30, 31, 32]),
        (Body::Heartbeat { status, round: 70 }, &[9, 70, 30, 31, 32]),
        (Body::HeartbeatResponse { round: 70, acked: index }, &[10, 70, 50]),
        (Body::ReadIndex { read }, &[11, 40, 41]),
        (Body::ReadIndexResponse { read, index }, &[12, 40, 41, 50]),
        (Body::StaleTerm, &[13]),
    ];
    for (body, body_bytes) in cases {
        let message = Message { from: MemberId(1), to: MemberId(2), term: Term(300), body };
        assert_eq!(encoded(&message), [&[1, 2, 0xac, 0x02], body_bytes].concat(), "{message:?}");
    }
}
