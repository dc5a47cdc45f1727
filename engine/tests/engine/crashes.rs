//! The process dies after each I/O operation of some work in turn, and again after each operation of the recovery.

use std::sync::Arc;

use keelson_engine::disk::SimDisk;
use keelson_engine::{CommitSync, DefragOutcome, Engine, Entry, Error, SnapshotReader, Staging, inspect};
use keelson_raft::{HardState, Index, LogId, MemberId, Term};
use prost::Message;

use crate::model::plain::{Command, Plain};
use crate::store::{Store, compact, delete, failure, names, options, put};

/// Each point is tried with this many seeds, which decide what a power cut leaves.
const LUCK: u64 = 4;

/// `work` must leave what was acknowledged, or else what `unacknowledged` makes of that.
fn crash_everywhere(
    prepare: impl Fn(&mut Store),
    work: impl Fn(&mut Store) -> Result<(), Error>,
    unacknowledged: impl Fn(&mut Plain),
) -> (Vec<String>, Vec<String>) {
    let mut seed = 0;
    for step in 0.. {
        for recovery_step in 0.. {
            let mut recovered = true;
            for luck in 0..LUCK {
                seed += 1;
                println!("step {step}, recovery step {recovery_step}, seed {seed}");
                let (disk, mut store) = Store::new(seed);
                prepare(&mut store);
                let before = names(&disk, "");
                disk.die_after(step);
                let finished = work(&mut store).is_ok();
                let after = names(&disk, "");
                let mut expected = store.plain.clone();
                drop(store);

                // A kill leaves unsynced bytes for the recovery to find, and for the next power cut to take.
                if luck == 0 {
                    disk.restart()
                } else {
                    disk.cut_power()
                }
                disk.die_after(recovery_step);
                let seen = Store::open(&disk).map(|store| store.engine.view().revision());
                assert!(matches!(seen, Ok(_) | Err(Error::Io { .. })), "{seen:?}");
                recovered &= seen.is_ok();
                disk.cut_power();

                let mut store = Store::open(&disk).unwrap();
                let revision = store.engine.view().revision();
                assert_eq!(seen.unwrap_or(revision), revision, "what one start found, the next has lost");
                if !finished && revision != expected.revision {
                    unacknowledged(&mut expected);
                }
                expected.check(store.engine.view());
                store.plain = expected;
                store.write(put("after", "the crash"));
                disk.cut_power();
                store.plain.check(Store::open(&disk).unwrap().engine.view());
                if finished && luck == LUCK - 1 {
                    assert!(step > 0);
                    return (before, after);
                }
            }
            if recovered {
                break;
            }
        }
    }
    unreachable!()
}

fn crash_writing(prepare: impl Fn(&mut Store), command: Command) -> (Vec<String>, Vec<String>) {
    let work = |store: &mut Store| {
        store.append(&command);
        store.flush().map(drop)
    };
    crash_everywhere(prepare, work, |plain| plain.apply(&command.encode_to_vec().into()))
}

fn nothing(_: &mut Plain) {}

fn has_new(before: &[String], after: &[String], prefix: &str) -> bool {
    after.iter().any(|name| name.starts_with(prefix) && !before.contains(name))
}

#[test]
fn during_an_append() {
    let (before, after) = crash_writing(|store| store.fill(3, 2, 100), put("new", [7; 2000]));
    assert_eq!(before, after);
}

#[test]
fn during_the_first_append() {
    let (before, after) = crash_writing(|_| {}, put("new", [7; 2000]));
    assert!(has_new(&before, &after, "log-"));
}

#[test]
fn during_a_rotation() {
    let (before, after) = crash_writing(|store| store.fill(3, 2, 1000), put("new", [7; 2000]));
    assert!(has_new(&before, &after, "log-"));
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
    let (before, after) = crash_everywhere(prepare, Store::checkpoint, nothing);
    assert_eq!(before, after);
}

#[test]
fn during_a_rewrite_of_the_index() {
    let prepare = |store: &mut Store| {
        let ops = (0..50).flat_map(|at| put(format!("k{at}"), "value").ops).collect();
        store.write(Command { ops, compact: None });
        store.checkpoint().unwrap();
        store.write(delete("k", "k9"));
        store.write(put("k9", "newer"));
        store.write(compact());
    };
    let (before, after) = crash_everywhere(prepare, Store::checkpoint, nothing);
    assert!(has_new(&before, &after, "index-") && has_new(&after, &before, "index-"));
}

#[test]
fn during_a_defragmentation_no_entry_is_repeated_or_skipped() {
    let prepare = |store: &mut Store| {
        store.fill(5, 5, 700);
        store.checkpoint().unwrap();
        store.fill(6, 3, 700);
        store.write(compact());
    };
    let work = |store: &mut Store| store.defragment().map(|ended| assert_eq!(ended, Some(DefragOutcome::Finished)));
    let (before, after) = crash_everywhere(prepare, work, nothing);
    assert!(has_new(&before, &after, "values-") && has_new(&after, &before, "log-"));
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
        store.engine.install(staged, store.hard())?;
        store.plain = leader.plain.clone();
        store.settle()
    };
    let (before, after) = crash_everywhere(|store| store.fill(3, 2, 1500), work, |plain| *plain = leader.plain.clone());
    assert!(has_new(&before, &after, "values-") && has_new(&after, &before, "log-"));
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
    for seed in 0.. {
        let disk = SimDisk::new(seed);
        disk.die_after(seed / 8);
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
        leader.plain.check(Store::open(&disk).unwrap().engine.view());
        if finished && seed % 8 == 7 {
            break;
        }
    }
}

#[test]
fn nothing_is_applied_or_checkpointed_before_its_sync_returns() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", "1"));
    store.append(&put("a", "2"));
    let write = store.engine.next_write(store.hard(), CommitSync::Deferred).unwrap();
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
        failure(store.flush());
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
    let message = failure(store.flush()).to_string();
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
    store.plain.check(Store::open(&disk).unwrap().engine.view());
}

#[test]
fn a_vote_outlives_its_segment() {
    let (disk, mut store) = Store::new(0);
    store.fill(9, 1, 1000);
    let hard = HardState { term: Term(5), vote: Some(MemberId(3)), commit: Index(9) };
    let vote = |engine: &mut Engine| {
        let write = engine.next_write(hard, CommitSync::Deferred).unwrap();
        engine.finish_write(write.run()).unwrap();
    };
    vote(&mut store.engine);
    let segments = names(&disk, "log-");
    store.engine.request_defragmentation();
    vote(&mut store.engine);
    store.engine.release_log(Index::MAX);
    for _ in 0..5 {
        store.engine.do_index_work();
        if let Some(task) = store.engine.next_task(Default::default) {
            store.engine.finish_task(task.run()).unwrap();
        }
    }
    assert!(!names(&disk, "log-").contains(segments.last().unwrap()));
    disk.cut_power();
    assert_eq!(Store::open(&disk).unwrap().engine.log().hard_state(), hard);
}

#[test]
fn a_checkpoint_beside_a_write_whose_entries_were_replaced_leaves_a_log_that_reads() {
    for write_lands in [false, true] {
        let (disk, Store { mut engine, .. }) = Store::new(0);
        let append = |engine: &mut Engine, indexes: std::ops::RangeInclusive<u64>, term| {
            for index in indexes {
                engine.log_mut().append(Entry {
                    id: LogId { index: Index(index), term: Term(term) },
                    kind: 0,
                    data: "".into(),
                });
            }
            engine.next_write(HardState { term: Term(term), vote: None, commit: Index(0) }, CommitSync::Deferred)
        };
        for (indexes, term) in [(1..=5, 1), (2..=3, 2)] {
            let write = append(&mut engine, indexes, term).unwrap();
            engine.finish_write(write.run()).unwrap();
        }
        let in_flight = append(&mut engine, 4..=4, 2).unwrap();
        assert!(append(&mut engine, 3..=3, 3).is_none());
        while engine.next_to_apply(Index(2)).unwrap().is_some() {}
        engine.release_log(Index(2));
        engine.request_checkpoint();
        let task = engine.next_task(Default::default).unwrap();
        engine.finish_task(task.run()).unwrap();
        if write_lands {
            in_flight.run();
        }
        disk.cut_power();
        let log_end = Store::open(&disk).unwrap().engine.log().last();
        assert_eq!(log_end, LogId { index: Index(if write_lands { 4 } else { 3 }), term: Term(2) });
    }
}

#[test]
fn a_suffix_that_released_entries_replaced_does_not_come_back() {
    let (disk, Store { mut engine, .. }) = Store::new(0);
    for (indexes, term, lands) in [(1..=5, 1, true), (2..=2, 2, true), (3..=3, 2, false), (3..=3, 3, false)] {
        for index in indexes {
            engine.log_mut().append(Entry {
                id: LogId { index: Index(index), term: Term(term) },
                kind: 0,
                data: "".into(),
            });
        }
        if let Some(write) = engine
            .next_write(HardState { term: Term(term), vote: None, commit: Index(0) }, CommitSync::Deferred)
            .filter(|_| lands)
        {
            engine.finish_write(write.run()).unwrap();
        }
    }
    while engine.next_to_apply(Index(2)).unwrap().is_some() {}
    engine.release_log(Index(2));
    engine.request_checkpoint();
    let task = engine.next_task(Default::default).unwrap();
    engine.finish_task(task.run()).unwrap();
    disk.cut_power();
    assert_eq!(Store::open(&disk).unwrap().engine.log().last(), LogId { index: Index(2), term: Term(2) });
}
