//! The process dies after each I/O operation of some work in turn, and again after each operation of the recovery.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use keelson_engine::disk::SimDisk;
use keelson_engine::{CommitSync, DefragOutcome, Engine, Entry, Error, LogWrite, SnapshotReader, Staging, inspect};
use keelson_raft::{HardState, Index, LogId, MemberId, Term};
use prost::Message;

use crate::model::command::Command;
use crate::model::reference::Reference;
use crate::store::{
    Store, assert_reopens_as, compact, delete, expect_error, file_names, options, put, run_one_checkpoint, txn,
};

/// Each crash is tried this many times, with other seeds. The first try is a kill, and the others are power cuts.
const TRIES_PER_CRASH: u64 = 4;

/// The files before and after some work that did not crash. A test checks by them that the work did what it is about.
struct FileChanges {
    before: Vec<String>,
    after: Vec<String>,
}

impl FileChanges {
    fn added(&self, prefix: &str) -> bool {
        self.after.iter().any(|name| name.starts_with(prefix) && !self.before.contains(name))
    }

    fn removed(&self, prefix: &str) -> bool {
        self.before.iter().any(|name| name.starts_with(prefix) && !self.after.contains(name))
    }
}

/// Runs `work` on a store that `prepare` has filled, with a crash at each of its operations in turn, until it finishes.
///
/// After a crash the store must hold what was acknowledged, or else what `apply_unacknowledged` makes of that.
fn crash_everywhere(
    prepare: impl Fn(&mut Store),
    work: impl Fn(&mut Store) -> Result<(), Error>,
    apply_unacknowledged: impl Fn(&mut Reference),
) -> FileChanges {
    let mut seed = 0;
    for work_operations in 0.. {
        for recovery_operations in 0.. {
            let mut every_recovery_finished = true;
            for attempt in 0..TRIES_PER_CRASH {
                seed += 1;
                println!("{work_operations} operations of work, {recovery_operations} of recovery, seed {seed}");
                let (disk, mut store) = Store::new(seed);
                prepare(&mut store);
                let before = file_names(&disk, "");
                disk.die_after(work_operations);
                let work_finished = work(&mut store).is_ok();
                let after = file_names(&disk, "");
                let mut expected = store.expected.clone();
                drop(store);

                // A kill leaves unsynced bytes for the recovery to find, and for the next power cut to take.
                if attempt == 0 {
                    disk.restart();
                } else {
                    disk.cut_power();
                }
                let (store, recovery_finished) = recover_twice(&disk, recovery_operations);
                every_recovery_finished &= recovery_finished;

                if !work_finished && store.engine.view().revision() != expected.revision {
                    apply_unacknowledged(&mut expected);
                }
                assert_holds_and_takes_writes(&disk, store, expected);
                if work_finished && attempt == TRIES_PER_CRASH - 1 {
                    assert!(work_operations > 0);
                    return FileChanges { before, after };
                }
            }
            if every_recovery_finished {
                break;
            }
        }
    }
    unreachable!("the loop ends only by returning")
}

/// Lets a start do at most `operations`, cuts the power, and starts again. Also returns whether the first start
/// finished.
fn recover_twice(disk: &SimDisk, operations: u64) -> (Store, bool) {
    disk.die_after(operations);
    let first_revision = match Store::open(disk) {
        Ok(store) => Some(store.engine.view().revision()),
        Err(Error::Io { .. }) => None,
        Err(error) => panic!("{error}"),
    };
    disk.cut_power();

    let store = Store::open(disk).unwrap();
    if let Some(first_revision) = first_revision {
        assert_eq!(store.engine.view().revision(), first_revision, "what one start found, the next has lost");
    }
    (store, first_revision.is_some())
}

fn assert_holds_and_takes_writes(disk: &SimDisk, mut store: Store, expected: Reference) {
    expected.check(store.engine.view());
    store.expected = expected;
    store.write(put("after", "the crash"));
    disk.cut_power();
    assert_reopens_as(disk, &store.expected);
}

/// Crashes everywhere in the write of one command.
fn crash_writing(prepare: impl Fn(&mut Store), command: Command) -> FileChanges {
    let work = |store: &mut Store| {
        store.append(&command);
        store.flush().map(drop)
    };
    crash_everywhere(prepare, work, |expected| expected.apply(&command.encode_to_vec().into()))
}

#[test]
fn during_an_append() {
    let files = crash_writing(|store| store.fill(3, 2, 100), put("new", [7; 2000]));
    assert_eq!(files.before, files.after);
}

#[test]
fn during_the_first_append() {
    let files = crash_writing(|_| {}, put("new", [7; 2000]));
    assert!(files.added("log-"));
}

#[test]
fn during_a_rotation() {
    let files = crash_writing(|store| store.fill(3, 2, 1000), put("new", [7; 2000]));
    assert!(files.added("log-"));
}

/// The applied index and the data are saved together, or a replay would repeat or skip a put and change a version.
#[test]
fn during_a_checkpoint_no_entry_is_repeated_or_skipped() {
    let prepare = |store: &mut Store| {
        store.fill(4, 3, 100);
        store.checkpoint().unwrap();
        store.fill(4, 2, 100);
        store.write(delete("k002", ""));
    };
    let files = crash_everywhere(prepare, Store::checkpoint, |_| {});
    assert_eq!(files.before, files.after);
}

#[test]
fn during_a_rewrite_of_the_index() {
    let prepare = |store: &mut Store| {
        store.write(txn((0..50).map(|number| put(format!("k{number}"), "value"))));
        store.checkpoint().unwrap();
        store.write(delete("k", "k9"));
        store.write(put("k9", "newer"));
        store.write(compact());
    };
    let files = crash_everywhere(prepare, Store::checkpoint, |_| {});
    assert!(files.added("index-") && files.removed("index-"));
}

#[test]
fn during_a_defragmentation_no_entry_is_repeated_or_skipped() {
    let prepare = |store: &mut Store| {
        store.fill(5, 5, 700);
        store.checkpoint().unwrap();
        store.fill(6, 3, 700);
        store.write(compact());
    };
    let work = |store: &mut Store| store.defragment().map(|outcome| assert_eq!(outcome, Some(DefragOutcome::Finished)));
    let files = crash_everywhere(prepare, work, |_| {});
    assert!(files.added("values-") && files.removed("log-"));
}

fn leader() -> Store {
    let (_, mut leader) = Store::new(0);
    leader.fill(9, 7, 700);
    leader.write(delete("k001", ""));
    leader
}

#[test]
fn during_an_install() {
    let leader = leader();
    let stream = leader.snapshot();
    let work = |store: &mut Store| {
        let staged = store.engine.stage().receive(&stream[..])?;
        store.engine.install(staged, store.hard_state())?;
        store.expected = leader.expected.clone();
        store.settle()
    };
    let files = crash_everywhere(|store| store.fill(3, 2, 1500), work, |expected| *expected = leader.expected.clone());
    assert!(files.added("values-") && files.removed("log-"));
}

#[test]
fn during_a_restore_the_store_is_whole_or_absent_and_a_second_try_works() {
    let leader = leader();
    let stream = leader.snapshot();
    let restore = |disk: &SimDisk| {
        let mut staging = Staging::new(Arc::new(disk.clone()), &options());
        let mut reader = SnapshotReader::new(&stream[..])?;
        staging.add_all(&mut reader)?;
        staging.create(reader.meta().clone(), "member".into(), 1)
    };
    const SEEDS_PER_CRASH: u64 = 8;
    for seed in 0.. {
        let disk = SimDisk::new(seed);
        disk.die_after(seed / SEEDS_PER_CRASH);
        let finished = restore(&disk).is_ok();
        disk.cut_power();
        match inspect(Arc::new(disk.clone())) {
            Ok(Some(_)) => {}
            absent => {
                assert!(!finished, "seed {seed}");
                assert!(absent.err().is_none_or(|error| error.to_string().contains("interrupted restore")));
                restore(&disk).unwrap();
            }
        }
        assert_reopens_as(&disk, &leader.expected);
        if finished && seed % SEEDS_PER_CRASH == SEEDS_PER_CRASH - 1 {
            break;
        }
    }
}

#[test]
fn nothing_is_applied_or_checkpointed_before_its_sync_returns() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", "1"));
    store.append(&put("a", "2"));
    let write = store.engine.next_write(store.hard_state(), CommitSync::Deferred).unwrap();
    // Two followers may have committed it already.
    assert!(store.engine.next_to_apply(Index(2)).unwrap().is_none());
    assert_eq!(store.engine.log().synced_index(), Index(1));
    store.checkpoint().unwrap();
    drop(write);
    disk.cut_power();
    assert_eq!(Store::open(&disk).unwrap().get("a").unwrap(), "1");
}

#[test]
fn what_a_start_finds_after_a_kill_or_a_failed_sync_is_made_durable() {
    for seed in 0..16 {
        let (disk, mut store) = Store::new(seed);
        store.write(put("a", "1"));
        if seed % 2 == 0 {
            disk.die_after(1)
        } else {
            disk.fail_next_sync()
        }
        store.append(&put("a", [2; 2000]));
        expect_error(store.flush());
        disk.restart();
        assert_eq!(Store::open(&disk).unwrap().engine.log().synced_index(), Index(2));
        disk.cut_power();
        assert_eq!(Store::open(&disk).unwrap().get("a").unwrap(), [2; 2000][..], "seed {seed}");
    }
}

#[test]
fn a_failed_sync_of_the_log_is_never_retried_or_reported() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", "1"));
    disk.fail_next_sync();
    store.append(&put("a", "2"));
    let message = expect_error(store.flush()).to_string();
    assert!(message.contains("sync sim/log-0000000001"), "{message}");
    let operations = disk.operations();
    store.engine.allow_retries();
    store.append(&put("a", "3"));
    assert!(!store.flush().unwrap());
    assert_eq!((store.engine.log().synced_index(), disk.operations()), (Index(1), operations));
}

#[test]
fn a_failed_sync_of_a_checkpoint_is_never_retried() {
    let (disk, mut store) = Store::new(0);
    store.fill(3, 3, 10);
    disk.fail_next_sync();
    assert!(matches!(store.checkpoint(), Err(Error::Io { action: "sync", .. })));
    let operations = disk.operations();
    store.engine.allow_retries();
    store.checkpoint().unwrap();
    assert_eq!(disk.operations(), operations);
    disk.cut_power();
    assert_reopens_as(&disk, &store.expected);
}

#[test]
fn a_vote_outlives_its_segment() {
    let (disk, mut store) = Store::new(0);
    store.fill(9, 1, 1000);
    let hard_state = HardState { term: Term(5), vote: Some(MemberId(3)), commit: Index(9) };
    let write_vote = |engine: &mut Engine| {
        let write = engine.next_write(hard_state, CommitSync::Deferred).unwrap();
        engine.finish_write(write.run()).unwrap();
    };
    write_vote(&mut store.engine);
    let segments = file_names(&disk, "log-");
    // A full defragmentation makes the log begin a new segment, and then frees the old ones.
    store.engine.request_defragmentation();
    write_vote(&mut store.engine);
    store.engine.release_log(Index::MAX);
    for _ in 0..5 {
        store.engine.do_index_work();
        if let Some(task) = store.engine.next_task(Bytes::new) {
            store.engine.finish_task(task.run()).unwrap();
        }
    }
    assert!(!file_names(&disk, "log-").contains(segments.last().unwrap()));
    disk.cut_power();
    assert_eq!(Store::open(&disk).unwrap().engine.log().hard_state(), hard_state);
}

/// Appends empty entries, and begins their write unless another is in flight.
fn append_and_begin_write(engine: &mut Engine, indexes: RangeInclusive<u64>, term: u64) -> Option<LogWrite> {
    let term = Term(term);
    for index in indexes.map(Index) {
        engine.log_mut().append(Entry { id: LogId { index, term }, kind: 0, data: Bytes::new() });
    }
    engine.next_write(HardState { term, ..HardState::default() }, CommitSync::Deferred)
}

fn append_and_sync(engine: &mut Engine, indexes: RangeInclusive<u64>, term: u64) {
    let write = append_and_begin_write(engine, indexes, term).unwrap();
    engine.finish_write(write.run()).unwrap();
}

fn apply_release_and_checkpoint(engine: &mut Engine, through: Index) {
    while engine.next_to_apply(through).unwrap().is_some() {}
    engine.release_log(through);
    run_one_checkpoint(engine);
}

#[test]
fn a_checkpoint_beside_a_write_whose_entries_were_replaced_leaves_a_log_that_reads() {
    for write_lands in [false, true] {
        let (disk, Store { mut engine, .. }) = Store::new(0);
        append_and_sync(&mut engine, 1..=5, 1);
        append_and_sync(&mut engine, 2..=3, 2);
        let in_flight = append_and_begin_write(&mut engine, 4..=4, 2).unwrap();
        assert!(append_and_begin_write(&mut engine, 3..=3, 3).is_none());

        apply_release_and_checkpoint(&mut engine, Index(2));
        if write_lands {
            in_flight.run();
        }
        disk.cut_power();

        let last_index = if write_lands { Index(4) } else { Index(3) };
        assert_eq!(Store::open(&disk).unwrap().engine.log().last(), LogId { index: last_index, term: Term(2) });
    }
}

#[test]
fn a_suffix_that_released_entries_replaced_does_not_come_back() {
    let (disk, Store { mut engine, .. }) = Store::new(0);
    append_and_sync(&mut engine, 1..=5, 1);
    append_and_sync(&mut engine, 2..=2, 2);
    // Neither of these reaches the disk.
    append_and_begin_write(&mut engine, 3..=3, 2);
    append_and_begin_write(&mut engine, 3..=3, 3);

    apply_release_and_checkpoint(&mut engine, Index(2));
    disk.cut_power();
    assert_eq!(Store::open(&disk).unwrap().engine.log().last(), LogId { index: Index(2), term: Term(2) });
}
