//! An owner that breaks the engine's rules is stopped, with the facts, before anything reaches the disk.

use keelson_engine::{CommitSync, Entry, LeaseId, Revision};
use keelson_raft::{HardState, Index, LogId, Term};

use crate::store::{Store, put};

/// A store that has applied entries 1 and 2 of term 1, and is at revision 3.
fn store_with_two_entries() -> Store {
    let (_, mut store) = Store::new(0);
    store.fill(2, 2, 10);
    store
}

fn append(store: &mut Store, index: u64, term: u64) {
    let id = LogId { index: Index(index), term: Term(term) };
    store.engine.log_mut().append(Entry { id, kind: 0, data: "".into() });
}

#[test]
#[should_panic(expected = "entry 4@1 would leave a gap after 2@1")]
fn an_entry_may_not_leave_a_gap() {
    append(&mut store_with_two_entries(), 4, 1);
}

#[test]
#[should_panic(expected = "entry 2@2 would replace entries that are applied, up to 2@1")]
fn an_applied_entry_may_not_be_replaced() {
    append(&mut store_with_two_entries(), 2, 2);
}

#[test]
#[should_panic(expected = "entry 3@0 has a lower term than 2@1 before it")]
fn the_terms_of_entries_may_not_fall() {
    append(&mut store_with_two_entries(), 3, 0);
}

#[test]
#[should_panic(expected = "the term would fall from 1 to 0")]
fn the_stored_term_may_not_fall() {
    store_with_two_entries().engine.next_write(HardState::default(), CommitSync::Deferred);
}

#[test]
#[should_panic(expected = "a compaction at 4 is out of range")]
fn a_future_revision_may_not_be_compacted() {
    store_with_two_entries().engine.compact(Revision(4));
}

#[test]
#[should_panic(expected = "which the store does not hold")]
fn a_value_may_not_lie_outside_the_store() {
    let (_, mut other) = Store::new(0);
    other.write(put("key", "value"));
    let view = other.engine.view();
    let foreign = view.get(b"key", view.revision()).unwrap().value;

    let (_, mut empty) = Store::new(0);
    empty.engine.txn().put(b"key", foreign, LeaseId::NONE);
}
