//! Files that were torn, changed, cut short or removed, and directories that are not ours to open.

use std::sync::Arc;

use keelson_engine::disk::{Disk, SimDisk};
use keelson_engine::{Engine, Error, Revision, Staging, inspect};
use keelson_raft::Index;

use crate::model::plain::{Command, Op, Plain, Verb};
use crate::store::{Store, compact, contents, delete, duplicate, empty, failure, names, options, put};

const LOG: &str = "log-0000000001";
const SECTOR: usize = 512;

/// Where the written part of a log segment ends.
fn end(disk: &SimDisk, name: &str) -> usize {
    (contents(disk, name).iter().rposition(|byte| *byte != 0).unwrap() + 1).next_multiple_of(8)
}

fn files_with_data(disk: &SimDisk) -> impl Iterator<Item = String> {
    names(disk, "").into_iter().filter(|name| name != "reserve" && name != "member")
}

fn assert_names(error: &Error, name: &str, at_most: usize) {
    let Error::Damaged { path, offset, .. } = error else { panic!("{error}") };
    assert!(path.ends_with(name) && *offset <= at_most as u64, "{name} at {at_most}: {error}");
    assert!(error.to_string().contains(&format!("{name} is damaged at offset {offset}")));
}

/// Every kind of file: a value segment, a log segment kept for its values, two to replay, and an extended index.
fn varied() -> (SimDisk, Store) {
    let (disk, mut store) = Store::new(0);
    store.fill(6, 3, 20);
    store.write(compact());
    store.defragment().unwrap();
    store.write(put("big", [9; 3900]));
    store.write(put("next", [8; 200]));
    store.checkpoint().unwrap();
    store.write(delete("k001", ""));
    store.write(put("k002", "newer"));
    store.engine.request_defragmentation();
    store.write(put("k003", "newest"));
    assert_eq!((names(&disk, "log-").len(), names(&disk, "values-").len()), (3, 1));
    (disk, store)
}

/// Gives the error of an open or of a read. Without one, all the data must be right.
fn examine(disk: &SimDisk, expected: &Plain) -> Option<Error> {
    let read = || {
        let store = Store::open(disk)?;
        let view = store.engine.view();
        view.versions().try_for_each(|version| view.value(version).map(drop))?;
        expected.check(view);
        Ok(())
    };
    let inspected = inspect(Arc::new(disk.clone())).err();
    let error = read().err();
    assert_eq!(inspected.is_some(), error.is_some());
    error
}

/// Replaces some bytes of a file of one block, under a good checksum.
fn forge(disk: &SimDisk, name: &str, old: &[u8], new: &[u8]) {
    disk.damage(name, |bytes| {
        let at = 32 + bytes[32..].windows(old.len()).position(|window| window == old).unwrap();
        bytes[at..at + old.len()].copy_from_slice(new);
        let crc = crc32fast::hash(&[&24u64.to_le_bytes(), &bytes[32..]].concat());
        bytes[28..32].copy_from_slice(&crc.to_le_bytes());
    });
}

#[test]
fn a_manifest_that_ends_the_index_within_its_header_or_a_block_is_refused() {
    let (disk, mut store) = Store::new(0);
    store.write(put("key", "value"));
    store.close();
    let (index, len) = ("index-0000000001", contents(&disk, "index-0000000001").len() as u8);
    for forged in (0..len).filter(|forged| *forged != 24) {
        let disk = duplicate(&disk);
        // The index's number and length.
        forge(&disk, "manifest", &[1 << 3, 1, 2 << 3, len], &[1 << 3, 1, 2 << 3, forged]);
        assert_names(&failure(Store::open(&disk)), index, len.into());
    }
}

#[test]
fn a_checkpoint_with_an_impossible_revision_is_refused() {
    let (disk, mut store) = Store::new(0);
    store.write(Command { ops: vec![Op::new(Verb::Put, "key", "value", -1)], compact: None });
    store.close();
    // The create revision and the lease.
    let usual = [&[2][..], &[0xff; 9], &[1]].concat();
    let too_high = [&[0x80; 8][..], &[0x40, 0x80, 1]].concat();
    for (name, old, new) in [
        // The version ends after the store's revision, so reads would see it and its lease would not.
        ("index-0000000001", &[0xff, 1, 5, 0][..], &[0xff, 1, 5, 2][..]),
        // No other member would take a snapshot with such a create revision, or a compaction at -2.
        ("index-0000000001", &usual, &too_high),
        ("manifest", &[7 << 3, 1], &[7 << 3, 3]),
    ] {
        let disk = duplicate(&disk);
        forge(&disk, name, old, new);
        assert_names(&failure(Store::open(&disk)), name, 24);
    }
}

#[test]
fn a_torn_last_batch_is_dropped_whichever_sectors_arrived() {
    let (disk, mut store) = Store::new(0);
    store.fill(2, 2, 100);
    let expected = store.plain.clone();
    let start = end(&disk, LOG);
    (0..5).for_each(|at| store.append(&put("torn", [at + 1; 400])));
    store.flush().unwrap();
    let sectors = end(&disk, LOG).div_ceil(SECTOR);
    assert_eq!(sectors, 5);
    for lost in 1..(1 << sectors) - 1 {
        let disk = duplicate(&disk);
        for sector in (0..sectors).filter(|sector| lost >> sector & 1 == 1) {
            disk.damage(LOG, |bytes| bytes[(sector * SECTOR).max(start)..(sector + 1) * SECTOR].fill(0));
        }
        let mut store = Store::open(&disk).unwrap();
        assert!(store.torn);
        expected.check(store.engine.view());

        // The records that survived lie where new ones would, so nothing is appended behind them.
        let remains = contents(&disk, LOG);
        store.plain = expected.clone();
        store.write(put("torn", [1; 400]));
        assert_eq!(contents(&disk, LOG), remains);
        store.plain.check(Store::open(&disk).unwrap().engine.view());
    }
}

#[test]
fn a_batch_is_torn_wherever_the_lost_growth_of_its_file_cuts_it() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", [1; 300]));
    let before = store.plain.clone();
    let start = end(&disk, LOG);
    store.write(put("b", [2; 600]));
    for old_size in (start..end(&disk, LOG)).step_by(8) {
        let disk = duplicate(&disk);
        disk.damage(LOG, |bytes| bytes.truncate(old_size));
        before.check(Store::open(&disk).unwrap().engine.view());
    }
}

/// Values whose sectors look unwritten, or would after one flipped bit, and an ordinary one.
fn awkward_values() -> [Vec<u8>; 4] {
    let mut one_bit = vec![0; 1600];
    one_bit[800] = 1;
    [vec![7; 40], vec![0; 1600], one_bit, [vec![0; 1100], vec![5; 600]].concat()]
}

#[test]
fn a_flipped_bit_in_the_last_batch_after_a_crash_is_never_taken_for_a_tear() {
    // The padding moves the last batch, so that its header and its end each come to lie across two sectors.
    for (padding, value) in (300..460).step_by(24).flat_map(|padding| awkward_values().map(|value| (padding, value))) {
        let (disk, mut store) = Store::new(0);
        store.write(put("a", vec![1; padding]));
        let start = end(&disk, LOG);
        store.write(put("b", &value));
        let mut reported = 0;
        let written = contents(&disk, LOG);
        let places = start..end(&disk, LOG) + 64;
        for at in places.filter(|at| *at < start + 96 || written[*at] == 1 || at % 97 == 0) {
            let disk = duplicate(&disk);
            disk.damage(LOG, |bytes| bytes[at] ^= 1);
            reported += examine(&disk, &store.plain).inspect(|error| assert_names(error, LOG, at)).iter().count();
        }
        assert!(reported >= 96, "{reported}");
    }
}

#[test]
fn a_tear_is_still_a_tear_beside_sectors_of_zeros() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", [1; 400]));
    let before = store.plain.clone();
    let start = end(&disk, LOG);
    store.write(put("b", [vec![0; 1100], vec![5; 600], vec![0; 600]].concat()));
    let sectors = end(&disk, LOG).div_ceil(SECTOR);
    for lost in 1..1 << sectors {
        let disk = duplicate(&disk);
        for sector in (0..sectors).filter(|sector| lost >> sector & 1 == 1) {
            disk.damage(LOG, |bytes| bytes[(sector * SECTOR).max(start)..(sector + 1) * SECTOR].fill(0));
        }
        let reopened = Store::open(&disk).unwrap();
        // Losing a sector of zeros loses nothing.
        let expected = if reopened.get("b").is_some() { &store.plain } else { &before };
        expected.check(reopened.engine.view());
    }
}

#[test]
fn a_flipped_bit_in_the_free_space_after_the_log_is_harmless() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", "1"));
    let free = end(&disk, LOG);
    for at in free..free + 64 {
        let disk = duplicate(&disk);
        disk.damage(LOG, |bytes| bytes[at] ^= 0x10);
        assert!(examine(&disk, &store.plain).is_none(), "at {at}");
    }
}

#[test]
fn a_later_batch_a_later_segment_or_a_clean_close_proves_damage() {
    for proof in ["batch", "segment", "close"] {
        let (disk, mut store) = Store::new(0);
        store.write(put("a", "1"));
        let start = end(&disk, LOG);
        store.write(put("a", [2; 1500]));
        match proof {
            "batch" => store.write(put("a", "3")),
            "segment" => store.write(put("a", [3; 4000])),
            _ => drop(store.close()),
        }
        for lost in [start..SECTOR, SECTOR..2 * SECTOR] {
            let disk = duplicate(&disk);
            disk.damage(LOG, |bytes| bytes[lost.clone()].fill(0));
            let before = disk.operations();
            assert_names(&failure(Store::open(&disk)), LOG, lost.start);
            assert_eq!(disk.operations(), before, "a refusal changes nothing");
        }
    }
}

#[test]
fn a_flipped_bit_is_reported_or_lies_in_bytes_that_nothing_reads() {
    for closed in [false, true] {
        let (disk, mut store) = varied();
        store.write(put("k004", "last"));
        let expected = if closed { store.close() } else { store.plain };
        for name in files_with_data(&disk) {
            let size = contents(&disk, &name).len();
            let size = if name.starts_with("log-") { end(&disk, &name) } else { size };
            let mut unnoticed = 0;
            for at in (0..size).filter(|at| *at < 600 || at % 64 == 0) {
                let disk = duplicate(&disk);
                disk.damage(&name, |bytes| bytes[at] ^= 1 << (at % 8));
                match examine(&disk, &expected) {
                    Some(error) => assert_names(&error, &name, at),
                    None => unnoticed += 1,
                }
            }
            // Only a log has padding, and records that are never replayed again.
            assert!(unnoticed == 0 || name.starts_with("log-"), "{name}");
        }
    }
}

#[test]
fn a_missing_or_shortened_file_is_reported() {
    let (disk, store) = varied();
    let expected = store.close();
    for name in files_with_data(&disk) {
        let copy = duplicate(&disk);
        copy.remove(&name).unwrap();
        assert_names(&examine(&copy, &expected).unwrap(), &name, 0);

        let size = if name.starts_with("log-") {
            end(&disk, &name) - 7
        } else {
            contents(&disk, &name).len()
        };
        for len in [0, 10, 24, 25, size / 2, size - 1] {
            let copy = duplicate(&disk);
            copy.damage(&name, |bytes| bytes.truncate(len));
            match examine(&copy, &expected) {
                Some(error) => assert_names(&error, &name, len),
                None => assert!(name.starts_with("log-") && len > 25, "{name} at {len}"),
            }
        }
    }
}

#[test]
fn the_newest_segment_is_missed_after_a_crash_too() {
    let (disk, mut store) = Store::new(0);
    store.fill(5, 5, 1000);
    store.settle().unwrap();
    let newest = names(&disk, "log-").pop().unwrap();
    disk.remove(&newest).unwrap();
    assert_names(&failure(Store::open(&disk)), &newest, 0);
}

#[test]
fn a_store_without_its_manifest_is_not_taken_for_an_empty_directory() {
    let (disk, _) = Store::new(0);
    disk.remove("manifest").unwrap();
    assert_names(&failure(Store::open(&disk)), "manifest", 0);
}

#[test]
fn one_file_cannot_pass_for_another() {
    let (disk, mut store) = Store::new(0);
    store.fill(9, 9, 1000);
    disk.damage("log-0000000002", {
        let first = contents(&disk, LOG);
        |bytes| *bytes = first
    });
    assert_names(&failure(Store::open(&disk)), "log-0000000002", 0);
}

#[test]
fn damage_under_a_running_engine_is_reported_at_the_read() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", "precious"));
    let at = contents(&disk, LOG).windows(8).position(|bytes| bytes == b"precious").unwrap();
    disk.damage(LOG, |bytes| bytes[at + 3] ^= 4);
    let view = store.engine.view();
    assert_names(&failure(view.value(view.get(b"a", Revision(2)).unwrap())), LOG, at);
    assert_names(&failure(view.scrub(Default::default(), u64::MAX)), LOG, at);
    assert_names(&failure(store.engine.log().entry(Index(1))), LOG, at);
    assert_names(&failure(store.engine.snapshot("".into()).collect::<Result<Vec<_>, _>>()), LOG, at);
    // A copy must not give bad bytes a new home.
    assert_names(&failure(store.defragment()), LOG, at);
}

#[test]
fn a_batch_is_valid_only_in_its_own_place() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", "1"));
    let first = contents(&disk, LOG)[24..end(&disk, LOG)].to_vec();
    store.write(put("a", "2"));

    let copy = duplicate(&disk);
    let at = end(&disk, LOG);
    copy.damage(LOG, |bytes| bytes[at..at + first.len()].copy_from_slice(&first));
    assert_names(&failure(Store::open(&copy)), LOG, at);

    // The same offset in the next segment.
    store.write(put("a", [3; 4000]));
    disk.damage("log-0000000002", |bytes| bytes.splice(24.., first).for_each(drop));
    assert_names(&failure(Store::open(&disk)), "log-0000000002", 24);
}

/// A client that knows the format, but not the salt, puts a whole batch into a value, exactly where it would be valid.
#[test]
fn a_batch_forged_inside_a_value_does_not_turn_a_tear_into_damage() {
    let forge = |salt| {
        let disk = SimDisk::new(0);
        Staging::new(Arc::new(disk.clone()), &options()).create(empty(), "".into(), salt).unwrap();
        let mut store = Store::open(&disk).unwrap();
        store.write(put("a", [1; 1000]));
        let at = end(&disk, LOG);
        store.write(put("a", "forged"));
        (at, contents(&disk, LOG)[at..end(&disk, LOG)].to_vec())
    };
    let open_torn = |(at, batch): (usize, Vec<u8>)| {
        let (disk, mut store) = Store::new(0);
        store.write(put("a", [1; 2000]));
        let value_at = contents(&disk, LOG).windows(16).position(|bytes| bytes == [1; 16]).unwrap();
        let mut value = vec![1; 2000];
        value[at - value_at..][..batch.len()].copy_from_slice(&batch);
        let (disk, mut store) = Store::new(0);
        store.write(put("a", value));
        disk.damage(LOG, |bytes| bytes[24..SECTOR].fill(0));
        Store::open(&disk)
    };
    let store = open_torn(forge(1)).unwrap();
    assert!(store.torn && store.get("a").is_none());
    // With the salt, the forgery is good. So the salt alone is what stopped it.
    assert_names(&failure(open_torn(forge(0x5a17))), LOG, 24);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let (disk, store) = varied();
    store.close();
    for name in files_with_data(&disk) {
        let disk = duplicate(&disk);
        disk.damage(&name, |bytes| {
            bytes[8] = 2;
            let crc = crc32fast::hash(&bytes[..20]);
            bytes[20..24].copy_from_slice(&crc.to_le_bytes());
        });
        let message = failure(Store::open(&disk)).to_string();
        assert_eq!(message, format!("sim/{name} has format version 2, which only a newer Keelson can read"));
    }
}

#[test]
fn the_directory_of_etcd_is_refused_by_name() {
    let disk = SimDisk::new(0);
    disk.create("member/").unwrap();
    assert!(failure(Store::open(&disk)).to_string().starts_with("sim holds etcd's data"));
    let staging = Staging::new(Arc::new(disk.clone()), &options());
    assert!(matches!(staging.create(empty(), "".into(), 1), Err(Error::EtcdDirectory { .. })));
    assert_eq!(names(&disk, ""), ["member/"]);
}

#[test]
fn a_directory_without_the_file_that_stops_etcd_gets_it_unless_etcd_came_first() {
    let (disk, store) = varied();
    let expected = store.close();
    disk.remove("member").unwrap();
    let visited = duplicate(&disk);
    expected.check(Store::open(&disk).unwrap().engine.view());
    disk.cut_power();
    assert_eq!(names(&disk, "member"), ["member"]);

    visited.create("member/").unwrap();
    let advice = failure(Store::open(&visited)).to_string();
    assert!(advice.contains("Move sim/member away") && !advice.contains("restore"), "{advice}");
    visited.remove("member/").unwrap();
    expected.check(Store::open(&visited).unwrap().engine.view());
}

#[test]
fn a_store_is_not_created_over_another() {
    let (disk, store) = varied();
    let error = failure(Staging::new(Arc::new(disk.clone()), &options()).create(empty(), "".into(), 1));
    assert_eq!(error.to_string(), "cannot create a store in sim: it holds one already");
    store.plain.check(Store::open(&disk).unwrap().engine.view());
}

#[test]
fn other_files_are_left_alone() {
    let disk = SimDisk::new(0);
    ["kubeconfig", "log-1", "log-0000000001.bak"]
        .iter()
        .for_each(|name| drop(disk.create(name).unwrap()));
    assert!(Engine::open(Arc::new(disk.clone()), options()).unwrap().is_none());
    Store::create(Arc::new(disk.clone()), options());
    let all = ["index-0000000001", "kubeconfig", "log-0000000001.bak", "log-1", "manifest", "member", "reserve"];
    assert_eq!(names(&disk, ""), all);
}
