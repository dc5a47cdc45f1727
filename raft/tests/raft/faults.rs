//! What a member does when another's disk has forgotten a promise.

use keelson_raft::{Body, Effects, Entry, EntryKind, Fault, Index, LeaderStatus, Log, LogId, MemberId, Message, Term};

use crate::cluster::{Cluster, config};

const FOLLOWER: MemberId = MemberId(2);
const RIVAL: MemberId = MemberId(3);

fn id(index: u64, term: u64) -> LogId {
    LogId { index: Index(index), term: Term(term) }
}

/// Node 1 leads term 1, and everyone has committed and applied the entries 1 to 3.
fn committed_three() -> Cluster {
    let mut cluster = Cluster::new(config(0), 3);
    let leader = cluster.elect_first_node();
    for data in ["a", "b"] {
        cluster.propose(leader, EntryKind::Command, data).unwrap();
    }
    cluster.settle();
    while cluster.apply(FOLLOWER) {}
    assert_eq!(cluster.nodes[&FOLLOWER].applied, Index(3));
    cluster
}

fn append(prev: LogId, entries: &[LogId]) -> Body {
    let no_op = |id: &LogId| Entry { index: id.index, term: id.term, kind: EntryKind::NoOp, data: "".into() };
    Body::AppendEntries {
        status: LeaderStatus::default(),
        epoch: 0,
        prev,
        entries: entries.iter().map(no_op).collect(),
    }
}

/// The fault that a message from the rival causes. A member with a fault must keep its log and send nothing.
fn fault_after(cluster: &mut Cluster, to: MemberId, term: u64, body: Body) -> Option<Fault> {
    let outcome = cluster.input(to, |raft, log| {
        let mut effects = Effects::default();
        raft.step(Message { from: RIVAL, to, term: Term(term), body }, log);
        for _ in 0..1000 {
            raft.tick();
        }
        raft.poll(log, &mut effects);
        if raft.fault().is_some() {
            assert_eq!(effects, Effects::default());
            assert_eq!(log.last(), id(3, 1));
            assert_eq!(raft.leader(), None);
        }
        raft.fault()
    });
    outcome.unwrap()
}

#[test]
fn a_leader_that_lacks_a_committed_entry_stops_the_follower_that_has_it() {
    for compacted in [false, true] {
        for (theirs, body) in [(id(2, 2), append(id(1, 1), &[id(2, 2)])), (id(3, 2), append(id(3, 2), &[]))] {
            let mut cluster = committed_three();
            if compacted {
                cluster.compact(FOLLOWER, Index(3));
            }
            let expected = Fault::Contradicted { leader: RIVAL, theirs, ours: id(3, 1) };
            assert_eq!(fault_after(&mut cluster, FOLLOWER, 2, body), Some(expected));
        }
    }
}

#[test]
fn a_leader_that_lacks_a_committed_entry_confirms_no_read() {
    let mut cluster = committed_three();
    cluster.read(FOLLOWER);
    cluster.poll(FOLLOWER);
    let Some(Message { body: Body::ReadIndex { read }, .. }) = cluster.network.pop() else {
        panic!("no request")
    };
    let fault = fault_after(&mut cluster, FOLLOWER, 2, Body::ReadIndexResponse { read, index: Index(3) });
    assert_eq!(fault, Some(Fault::Contradicted { leader: RIVAL, theirs: id(3, 2), ours: id(3, 1) }));
}

#[test]
fn a_second_leader_of_one_term_stops_whoever_hears_it() {
    for to in [MemberId(1), FOLLOWER] {
        let fault = fault_after(&mut committed_three(), to, 1, append(id(3, 1), &[id(4, 1)]));
        assert_eq!(fault, Some(Fault::TwoLeaders { term: Term(1), one: MemberId(1), other: RIVAL }));
    }
}

#[test]
fn a_late_copy_of_committed_entries_is_no_fault() {
    let mut cluster = committed_three();
    cluster.compact(FOLLOWER, Index(3));
    assert_eq!(fault_after(&mut cluster, FOLLOWER, 2, append(id(1, 1), &[id(2, 1), id(3, 1), id(4, 2)])), None);
}
