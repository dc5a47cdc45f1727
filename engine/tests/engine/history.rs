//! What compaction and defragmentation keep.

use std::sync::Arc;

use bytes::Bytes;
use keelson_engine::disk::SimDisk;
use keelson_engine::{DefragOutcome, Options, Revision, Span};
use keelson_raft::Index;

use crate::store::{
    Store, assert_reopens_as, compact, delete, duplicate, file_names, numbered_key, options, put, run_one_checkpoint,
    txn, used_bytes,
};

#[test]
fn the_revision_survives_the_compaction_of_the_last_deletion() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", "1"));
    store.write(delete("a", ""));
    store.write(compact());
    store.defragment().unwrap();
    disk.cut_power();
    let store = Store::open(&disk).unwrap();
    assert_eq!((store.engine.view().revision(), store.engine.view().compacted()), (Revision(3), Revision(3)));
}

#[test]
fn a_key_that_is_deleted_and_put_in_one_revision_survives_compaction() {
    let (disk, mut store) = Store::new(0);
    store.write(put("b", "old"));
    store.write(txn([delete("a", "\0"), put("b", "new")]));
    for _ in 0..2 {
        store.write(compact());
        store.defragment().unwrap();
        for store in [&store, &Store::open(&duplicate(&disk)).unwrap()] {
            let version = store.engine.view().get(b"b", store.engine.view().revision()).unwrap();
            assert_eq!(
                (version.create_revision, version.version, store.get("b").unwrap()),
                (Revision(3), 1, "new".into())
            );
        }
        store.write(put("other", ""));
    }
}

#[test]
fn a_compaction_keeps_the_deletions_of_its_own_revision() {
    let (disk, mut store) = Store::new(0);
    store.fill(2, 2, 10);
    store.write(delete("k", "l"));
    store.write(compact());
    store.defragment().unwrap();
    for store in [&store, &Store::open(&disk).unwrap()] {
        let view = store.engine.view();
        let events: Vec<_> = view
            .changes(Revision(4))
            .map(|change| (change.key, view.version_of(change).unwrap().is_deletion()))
            .collect();
        assert_eq!(events, [(&b"k000"[..], true), (b"k001", true)]);
    }
}

#[test]
fn a_key_whose_deletion_was_swept_between_checkpoints_stays_deleted() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", "1"));
    store.checkpoint().unwrap();
    store.write(delete("a", ""));
    store.write(put("b", "2"));
    store.write(compact());
    store.checkpoint().unwrap();
    assert_eq!(Store::open(&disk).unwrap().get("a"), None);
}

#[test]
fn checkpoints_in_the_middle_of_a_sweep_are_whole() {
    let (disk, mut store) = Store::new(0);
    store.write(txn((0..1200).map(|number| put(format!("k{number}"), "1"))));
    store.checkpoint().unwrap();
    store.write(delete("k", "k9"));
    store.write(put("k5", "back"));
    store.write(compact());
    let mut calls = 0;
    while store.engine.has_index_work() {
        store.engine.do_index_work();
        run_one_checkpoint(&mut store.engine);
        store.expected.check(store.engine.view());
        assert_reopens_as(&duplicate(&disk), &store.expected);
        calls += 1;
    }
    assert!(calls > 2);
}

#[test]
fn a_stalled_reader_keeps_its_data_but_holds_up_no_work() {
    let (disk, mut store) = Store::new(0);
    store.fill(20, 5, 1000);
    let view = store.engine.view().clone();
    let expected = store.expected.clone();
    let segments = file_names(&disk, "log-");
    let stalled = store.engine.snapshot("state".into());
    let whole = store.snapshot();
    store.write(delete("k", "l"));
    store.write(compact());
    assert_eq!(store.defragment().unwrap(), Some(DefragOutcome::Finished));
    assert!(file_names(&disk, "log-").iter().all(|name| !segments.contains(name)));
    expected.check(&view);
    assert_eq!(stalled.collect::<Result<Vec<_>, _>>().unwrap().concat(), whole);
}

#[test]
fn a_follower_that_never_catches_up_pins_a_bounded_log() {
    for (retained_entries, retained_segments) in [(10, u32::MAX), (u64::MAX, 3)] {
        let disk = SimDisk::new(0);
        let mut store = Store::create(Arc::new(disk), Options { retained_entries, retained_segments, ..options() });
        store.fill(60, 1, 1000);
        store.engine.release_log(Index(0));
        let base = store.engine.log().base().index;
        assert!((Index(48)..=Index(50)).contains(&base), "{base}");
        assert_eq!(store.engine.log().entry(base.next()).unwrap().id.index, base.next());
    }
}

#[test]
fn the_size_falls_with_compaction_and_then_with_defragmentation() {
    let (disk, mut store) = Store::new(0);
    store.fill(30, 30, 1000);
    let full = store.engine.size();
    let on_disk = used_bytes(&disk);
    // An empty store counts 4096 bytes, and each version 64 beside its key and its value.
    assert_eq!(full, 4096 + 30 * (64 + 4 + 1000));
    for number in (0..30).step_by(3) {
        store.write(delete(&numbered_key(number), ""));
    }
    store.write(put("k001", ""));
    store.write(compact());
    while store.engine.has_index_work() {
        store.engine.do_index_work();
    }
    let in_use = 4096 + 20 * (64 + 4) + 19 * 1000;
    assert_eq!((store.engine.size_in_use(), store.engine.size()), (in_use, in_use + 11 * 1000));
    assert_eq!(store.engine.view().count(Span::From(b""), store.expected.revision), 20);
    store.defragment().unwrap();
    assert_eq!(store.engine.size(), in_use);
    assert!(used_bytes(&disk) < on_disk - 10 * 1000);
}

#[test]
fn a_store_over_its_size_target_reclaims_segments_that_are_mostly_live() {
    let mut store = Store::create(Arc::new(SimDisk::new(0)), Options { segment_bytes: 16 << 10, ..options() });
    store.fill(200, 200, 1000);
    for number in (0..200).step_by(4) {
        store.write(delete(&numbered_key(number), ""));
    }
    store.write(compact());
    store.settle().unwrap();
    let in_use = store.engine.size_in_use();
    assert!(store.engine.size() > in_use + 40_000, "a quarter of each segment is dead, and stays");

    store.engine.set_size_target(in_use + 20_000);
    store.settle().unwrap();
    assert!(store.engine.size() <= in_use + 20_000);
    // A target that cannot be reached must not keep it copying.
    store.engine.set_size_target(0);
    store.settle().unwrap();
    store.expected.check(store.engine.view());
}

#[test]
fn a_pass_of_defragmentation_pauses_between_slices_and_so_does_the_freeing_of_its_segments() {
    let mut store = Store::create(Arc::new(SimDisk::new(0)), Options { segment_bytes: 1 << 20, ..options() });
    store.fill(60, 40, 100_000);
    store.write(compact());
    store.settle().unwrap();
    // Every other key, so that each segment keeps half of its values.
    for number in (0..40).step_by(2) {
        store.write(delete(&numbered_key(number), ""));
    }
    store.write(compact());
    let ticket = store.engine.request_defragmentation();
    let mut copying = 0;
    let mut freeing = 0;
    while store.engine.defragmentation_outcome(ticket).is_none() {
        store.flush().unwrap();
        store.engine.release_log(Index::MAX);
        store.engine.do_index_work();
        if let Some(task) = store.engine.next_task(Bytes::new) {
            let pauses = if task.is_defragmentation() { &mut copying } else { &mut freeing };
            let outcome = task.run_with_pauses(&mut || {
                *pauses += 1;
                true
            });
            store.engine.finish_task(outcome).unwrap();
        }
    }
    assert!(copying >= 3 && freeing >= 3, "{copying} and {freeing} pauses");
    store.expected.check(store.engine.view());
}
