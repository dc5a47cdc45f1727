//! Running out of room, and getting out of it.

use bytes::Bytes;
use keelson_engine::disk::{Disk, SimDisk};
use keelson_engine::{DefragOutcome, Error};

use crate::model::command::Command;
use crate::store::{
    RESERVE_BYTES, SEGMENT_BYTES, Store, assert_reopens_as, compact, delete, file_names, numbered_key, put, txn,
    used_bytes,
};

/// Puts keys under four prefixes until the engine finds the disk full, and returns how many came before the last.
fn fill_up(store: &mut Store) -> usize {
    for number in 0..1000 {
        store.write(put(format!("{}/{number}", number % 4), [1; 500]));
        store.settle().unwrap();
        if store.engine.is_disk_full() {
            return number;
        }
    }
    panic!("the disk never fills");
}

/// Even the room that the reserve left is gone.
fn store_without_any_room() -> (SimDisk, Store) {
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
        assert!(file_names(&disk, "reserve").is_empty());
        if restart {
            disk.cut_power();
            store = Store { expected: store.expected, ..Store::open(&disk).unwrap() };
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
        assert_reopens_as(&disk, &store.expected);
    }
}

#[test]
fn a_write_without_room_waits_and_loses_nothing() {
    let (disk, mut store) = store_without_any_room();
    store.append(&put("late", [2; 5000]));
    assert!(!store.flush().unwrap());
    store.checkpoint().unwrap();
    let operations = disk.operations();
    store.settle().unwrap();
    assert_eq!(disk.operations(), operations, "the work waits for `allow_retries`");

    disk.set_available(2 * RESERVE_BYTES);
    store.engine.allow_retries();
    store.settle().unwrap();
    assert!(store.get("late").is_some() && !store.engine.is_disk_full());
    disk.cut_power();
    assert_reopens_as(&disk, &store.expected);
}

#[test]
fn a_full_disk_closes_opens_and_reads() {
    let (disk, store) = store_without_any_room();
    let expected = store.close();
    let store = Store::open(&disk).unwrap();
    assert!(store.engine.is_disk_full());
    expected.check(store.engine.view());
}

#[test]
fn a_defragmentation_without_room_ends_and_says_so() {
    let (disk, mut store) = store_without_any_room();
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
        let deletions = txn((0..60).step_by(6).map(|number| delete(&numbered_key(number), "")));
        store.write(Command { compact: Some(0), ..deletions });
        store.settle().unwrap();
        disk.set_available(room);
        assert_eq!(store.defragment().unwrap(), Some(DefragOutcome::Finished), "room {room}");
        assert_eq!(store.engine.size(), store.expected.size());
    }
}

#[test]
fn an_index_too_large_to_rewrite_does_not_block_the_way_out() {
    let (disk, mut store) = Store::new(0);
    store.fill(20, 20, 3000);
    for _ in 0..2 {
        store.write(txn((0..3000).map(|number| put(number.to_string(), ""))));
        store.checkpoint().unwrap();
    }
    disk.set_available(0);
    store.write(Command { compact: Some(0), ..delete("k", "l") });
    let before = used_bytes(&disk);
    let index = file_names(&disk, "index-");
    store.settle().unwrap();
    assert!(used_bytes(&disk) < before - 20 * 3000);
    assert_eq!(file_names(&disk, "index-"), index);

    store.engine.allow_retries();
    store.checkpoint().unwrap();
    assert_ne!(file_names(&disk, "index-"), index);
}

#[test]
fn a_write_that_fails_does_not_take_a_reserve_that_is_being_claimed() {
    let (disk, mut store) = store_without_any_room();
    disk.set_available(2 * RESERVE_BYTES);
    store.engine.allow_retries();
    let claim = store.engine.next_task(Bytes::new).unwrap().run();
    store.append(&put("huge", vec![1; 2 * RESERVE_BYTES as usize]));
    assert!(!store.flush().unwrap());
    store.engine.finish_task(claim).unwrap();
    assert_eq!((store.engine.is_disk_full(), file_names(&disk, "reserve").len()), (false, 1));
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
    assert!(matches!(store.engine.install(staged, store.hard_state()), Err(Error::DiskFull { .. })));
    assert!(file_names(&disk, "values-").is_empty());
    store.expected.check(store.engine.view());
    assert_reopens_as(&disk, &store.expected);
}

#[test]
fn disk_use_levels_off_under_overwrites() {
    let (disk, mut store) = Store::new(0);
    let mut random = fastrand::Rng::with_seed(1);
    let mut peaks = [0; 4];
    for key in 0..100 {
        store.write(put(key.to_string(), [1; 300]));
    }
    for number in 0..4000 {
        // Some keys are hot and some cold, so that few segments die whole.
        let keys = random.usize(1..=100);
        store.write(put(random.usize(..keys).to_string(), [1; 300]));
        if number % 20 == 0 {
            store.write(compact());
        }
        store.settle().unwrap();
        let peak = &mut peaks[number / 1000];
        *peak = (*peak).max(used_bytes(&disk) - RESERVE_BYTES as usize);
    }
    let bound = 2 * store.expected.size() as usize + 4 * SEGMENT_BYTES;
    assert!(peaks.iter().all(|peak| *peak < bound), "{peaks:?} against {bound}");
    assert!(disk.files().len() < 30);
}
