//! A caller that breaks Raft's rules stops the member, with a message that gives the facts.

use keelson_raft::{Effects, HardState, Index, Log, LogId, MemberId, Raft, Term};

use crate::cluster::{Cluster, config};
use crate::memory_log::MemoryLog;

/// Does something to a follower that has committed entry 1 in term 1, and then polls it.
fn on_follower(misuse: impl FnOnce(&mut Raft, &mut MemoryLog)) {
    let mut cluster = Cluster::new(config(0), 3);
    cluster.elect_first_node();
    cluster.input(MemberId(2), |raft, log| {
        misuse(raft, log);
        raft.poll(log, &mut Effects::default());
    });
}

#[test]
#[should_panic(expected = "entry 2 is applied, but the commit index is 1")]
fn applying_an_uncommitted_entry_panics() {
    on_follower(|raft, _| raft.report_applied(Index(2)));
}

#[test]
#[should_panic(expected = "the commit index 1 is past the last entry 0@0")]
fn dropping_a_committed_entry_panics() {
    on_follower(|_, log| log.entries.clear());
}

#[test]
#[should_panic(expected = "a sync of term 0 is reported after a sync of term 1")]
fn reporting_syncs_out_of_order_panics() {
    on_follower(|raft, log| raft.report_synced(HardState::default(), log.last()));
}

#[test]
#[should_panic(expected = "the log is compacted up to 5@1, past the commit index 1")]
fn compacting_past_the_commit_index_panics() {
    on_follower(|_, log| log.compact(LogId { index: Index(5), term: Term(1) }));
}
