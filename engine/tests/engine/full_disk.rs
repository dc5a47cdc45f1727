//! Running out of room, and getting out of it.

use keelson_engine::disk::{Disk, SimDisk};
use keelson_engine::{DefragOutcome, Error};

use crate::model::plain::Command;
use crate::store::{RESERVE_BYTES, SEGMENT_BYTES, Store, compact, delete, names, put, used};

/// Puts until the engine says to stop. Returns how many keys that took.
fn fill_up(store: &mut Store) -> usize {
    let mut keys = 0..1000;
    keys.find(|at| {
        store.write(put(format!("{}/{at}", at % 4), [1; 500]));
        store.settle().unwrap();
        store.engine.is_disk_full()
    })
    .unwrap()
}

fn exhausted() -> (SimDisk, Store) {
    let (disk, mut store) = Store::new(0);
    disk.set_available(20_000);
    fill_up(&mut store);
    disk.set_available(0);
    (disk, store)
}

#[test]
fn the_reserve_pays_for_the_way_out() {
    for restart in [false, true] {
        let (disk, mut store) = Store::new(0);
        disk.set_available(100_000);
        assert!(fill_up(&mut store) > 100);
        assert!(names(&disk, "reserve").is_empty());
        if restart {
            disk.cut_power();
            store = Store { plain: store.plain, ..Store::open(&disk).unwrap() };
        }
        store.engine.allow_retries();
        store.settle().unwrap();
        assert!(store.engine.is_disk_full());

        // Every segment keeps some live values, so only copying them frees it.
        store.write(delete("1", "4"));
        store.write(compact());
        assert_eq!(store.defragment().unwrap(), Some(DefragOutcome::Finished));
        store.engine.allow_retries();
        store.settle().unwrap();
        assert!(!store.engine.is_disk_full());
        assert!(disk.available_bytes().unwrap() > 50_000);
        disk.cut_power();
        store.plain.check(Store::open(&disk).unwrap().engine.view());
    }
}

#[test]
fn a_write_without_room_waits_and_loses_nothing() {
    let (disk, mut store) = exhausted();
    store.append(&put("late", [2; 5000]));
    assert!(!store.flush().unwrap());
    store.checkpoint().unwrap();
    let operations = disk.operations();
    store.settle().unwrap();
    assert_eq!(disk.operations(), operations, "it waits for `retry`");

    disk.set_available(2 * RESERVE_BYTES);
    store.engine.allow_retries();
    store.settle().unwrap();
    assert!(store.get("late").is_some() && !store.engine.is_disk_full());
    disk.cut_power();
    store.plain.check(Store::open(&disk).unwrap().engine.view());
}

#[test]
fn a_full_disk_closes_opens_and_reads() {
    let (disk, store) = exhausted();
    let expected = store.close();
    let store = Store::open(&disk).unwrap();
    assert!(store.engine.is_disk_full());
    expected.check(store.engine.view());
}

#[test]
fn a_defragmentation_without_room_ends_and_says_so() {
    let (disk, mut store) = exhausted();
    assert_eq!(store.defragment().unwrap(), Some(DefragOutcome::DiskFull));
    disk.set_available(u64::MAX);
    store.engine.allow_retries();
    assert_eq!(store.defragment().unwrap(), Some(DefragOutcome::Finished));
}

#[test]
fn a_defragmentation_that_meets_a_full_disk_goes_on_in_the_reserve() {
    for room in (0..3000).step_by(150) {
        let (disk, mut store) = Store::new(0);
        // Six to a segment, so that none becomes sparse enough for the background work.
        store.fill(60, 60, 510);
        // In one entry, since a segment of nothing but deletions would be freed first and make room.
        let ops = (0..60).step_by(6).flat_map(|at| delete(&format!("k{at:03}"), "").ops).collect();
        store.write(Command { ops, compact: Some(0) });
        store.settle().unwrap();
        disk.set_available(room);
        assert_eq!(store.defragment().unwrap(), Some(DefragOutcome::Finished), "room {room}");
        assert_eq!(store.engine.size(), store.plain.size());
    }
}

#[test]
fn an_index_too_large_to_rewrite_does_not_block_the_way_out() {
    let (disk, mut store) = Store::new(0);
    store.fill(20, 20, 3000);
    for _ in 0..2 {
        store.write(Command { ops: (0..3000).flat_map(|at| put(format!("{at}"), "").ops).collect(), compact: None });
        store.checkpoint().unwrap();
    }
    disk.set_available(0);
    store.write(Command { compact: Some(0), ..delete("k", "l") });
    let before = used(&disk);
    let index = names(&disk, "index-");
    store.settle().unwrap();
    assert!(used(&disk) < before - 20 * 3000);
    assert_eq!(names(&disk, "index-"), index);

    store.engine.allow_retries();
    store.checkpoint().unwrap();
    assert_ne!(names(&disk, "index-"), index);
}

#[test]
fn a_write_that_fails_does_not_take_a_reserve_that_is_being_claimed() {
    let (disk, mut store) = exhausted();
    disk.set_available(2 * RESERVE_BYTES);
    store.engine.allow_retries();
    let done = store.engine.next_task(Default::default).unwrap().run();
    store.append(&put("huge", vec![1; 2 * RESERVE_BYTES as usize]));
    assert!(!store.flush().unwrap());
    store.engine.finish_task(done).unwrap();
    assert_eq!((store.engine.is_disk_full(), names(&disk, "reserve").len()), (false, 1));
}

#[test]
fn a_snapshot_without_room_changes_nothing() {
    let (_, mut leader) = Store::new(0);
    leader.fill(20, 20, 500);
    let (disk, mut store) = Store::new(0);
    store.write(put("a", "1"));
    let files = disk.files();
    disk.set_available(5000);
    assert!(matches!(store.engine.stage().receive(&leader.snapshot()[..]), Err(Error::DiskFull { .. })));
    assert_eq!(disk.files(), files);

    disk.set_available(u64::MAX);
    let staged = store.engine.stage().receive(&leader.snapshot()[..]).unwrap();
    disk.set_available(0);
    assert!(matches!(store.engine.install(staged, store.hard()), Err(Error::DiskFull { .. })));
    assert!(names(&disk, "values-").is_empty());
    store.plain.check(store.engine.view());
    store.plain.check(Store::open(&disk).unwrap().engine.view());
}

#[test]
fn disk_use_levels_off_under_overwrites() {
    let (disk, mut store) = Store::new(0);
    let mut random = fastrand::Rng::with_seed(1);
    let mut peaks = [0; 4];
    (0..100).for_each(|key| store.write(put(key.to_string(), [1; 300])));
    for at in 0..4000 {
        // Some keys are hot and some cold, so that few segments die whole.
        let keys = random.usize(1..=100);
        store.write(put(random.usize(..keys).to_string(), [1; 300]));
        if at % 20 == 0 {
            store.write(compact());
        }
        store.settle().unwrap();
        peaks[at / 1000] = peaks[at / 1000].max(used(&disk) - RESERVE_BYTES as usize);
    }
    let bound = 2 * store.plain.size() as usize + 4 * SEGMENT_BYTES;
    assert!(peaks.iter().all(|peak| *peak < bound), "{peaks:?} against {bound}");
    assert!(disk.files().len() < 30);
}
