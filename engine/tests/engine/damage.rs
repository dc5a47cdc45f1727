//! Files that were torn, changed, cut short or removed, and directories that are not ours to open.

use std::sync::Arc;

use keelson_engine::disk::{Disk, SimDisk};
use keelson_engine::{Engine, Error, Revision, SnapshotMeta, Staging, inspect};
use keelson_raft::Index;

use crate::layout::{
    BATCH_ALIGNMENT, BLOCK_HEADER_BYTES, FILE_HEADER_BYTES, SECTOR_BYTES, find, message_tag, repair_block_checksum,
    varint_tag,
};
use crate::model::command::{Command, Op, Verb};
use crate::model::reference::Reference;
use crate::store::{
    SALT, Store, assert_reopens_as, compact, contents, delete, duplicate, expect_error, file_names, options, put,
};

const LOG: &str = "log-0000000001";
const INDEX: &str = "index-0000000001";

/// Where the written part of a log segment ends.
fn written_len(disk: &SimDisk, name: &str) -> usize {
    (contents(disk, name).iter().rposition(|byte| *byte != 0).unwrap() + 1).next_multiple_of(BATCH_ALIGNMENT)
}

/// Every file but the two whose contents mean nothing.
fn files_with_data(disk: &SimDisk) -> impl Iterator<Item = String> {
    file_names(disk, "").into_iter().filter(|name| name != "reserve" && name != "member")
}

/// Checks that `error` reports damage in the file `name`, at or before `max_offset`.
fn assert_damaged(error: &Error, name: &str, max_offset: usize) {
    let Error::Damaged { path, offset, .. } = error else { panic!("{error}") };
    assert!(path.ends_with(name) && *offset <= max_offset as u64, "{name} at {max_offset}: {error}");
    assert!(error.to_string().contains(&format!("{name} is damaged at offset {offset}")));
}

/// It has a value segment, a log segment kept for its values, two to replay, and an extended index.
fn store_with_every_kind_of_file() -> (SimDisk, Store) {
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
    assert_eq!((file_names(&disk, "log-").len(), file_names(&disk, "values-").len()), (3, 1));
    (disk, store)
}

/// Opens the store and reads every value, and gives the error if that fails. Otherwise all the data must be right.
/// An inspection must come to the same verdict.
fn find_damage(disk: &SimDisk, expected: &Reference) -> Option<Error> {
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

/// In a file of one block, replaces the bytes `old` with as many `new` ones, under a good checksum.
fn forge(disk: &SimDisk, name: &str, old: &[u8], new: &[u8]) {
    disk.damage(name, |bytes| {
        let payload = &mut bytes[FILE_HEADER_BYTES + BLOCK_HEADER_BYTES..];
        let offset = find(payload, old);
        payload[offset..offset + old.len()].copy_from_slice(new);
        repair_block_checksum(bytes, FILE_HEADER_BYTES);
    });
}

/// Turns sectors of the first log segment back to zeros, but nothing before `batch_start`. Bit `n` of `lost` stands
/// for sector `n`.
fn lose_sectors(disk: &SimDisk, batch_start: usize, lost: u32) {
    for sector in (0..u32::BITS as usize).filter(|sector| lost & (1 << sector) != 0) {
        let start = batch_start.max(sector * SECTOR_BYTES);
        let end = (sector + 1) * SECTOR_BYTES;
        disk.damage(LOG, |bytes| bytes[start..end].fill(0));
    }
}

#[test]
fn a_manifest_that_ends_the_index_within_its_header_or_a_block_is_refused() {
    let (disk, mut store) = Store::new(0);
    store.write(put("key", "value"));
    store.close();
    let true_len = contents(&disk, INDEX).len();
    // The manifest's fields for the index file's number and its length.
    let extent = |len: usize| [varint_tag(1), 1, varint_tag(2), len as u8];

    for forged_len in (0..true_len).filter(|len| *len != FILE_HEADER_BYTES) {
        let disk = duplicate(&disk);
        forge(&disk, "manifest", &extent(true_len), &extent(forged_len));
        assert_damaged(&expect_error(Store::open(&disk)), INDEX, true_len);
    }
}

#[test]
fn a_file_whose_number_leaves_none_for_new_segments_is_refused() {
    let (disk, store) = store_with_every_kind_of_file();
    store.close();

    for name in ["values-2147483648", "index-4294967295", "log-2147483648"] {
        let disk = duplicate(&disk);
        disk.create(name).unwrap();
        assert_damaged(&expect_error(Store::open(&disk)), name, 0);
    }
}

#[test]
fn a_checkpoint_with_an_impossible_revision_is_refused() {
    let (disk, mut store) = Store::new(0);
    store.write(Command { ops: vec![Op::new(Verb::Put, "key", "value", -1)], compact: None });
    store.close();
    let assert_refused = |name: &str, old: &[u8], new: &[u8]| {
        let disk = duplicate(&disk);
        forge(&disk, name, old, new);
        assert_damaged(&expect_error(Store::open(&disk)), name, FILE_HEADER_BYTES);
    };

    // The end of the lease, the value's length, and the version's end. It comes to end after the store's revision, so
    // reads would see it and its lease would not.
    assert_refused(INDEX, &[0xff, 1, 5, 0], &[0xff, 1, 5, 2]);

    // The create revision and the lease, as varints: first 2 and -1, and then 2^62 and 128. No other member would take
    // a snapshot with such a create revision.
    let usual = [&[2][..], &[0xff; 9], &[1]].concat();
    let too_high = [&[0x80; 8][..], &[0x40, 0x80, 1]].concat();
    assert_refused(INDEX, &usual, &too_high);

    // The compacted revision, as a signed varint: first -1, and then -2.
    assert_refused("manifest", &[varint_tag(7), 1], &[varint_tag(7), 3]);
}

#[test]
fn a_manifest_that_replays_from_beyond_the_end_of_the_log_is_refused() {
    let (disk, mut store) = Store::new(0);
    store.write(put("key", "value"));
    store.settle().unwrap();
    store.close();
    // The start of the field `replay_from`, which has four bytes: segment 1, and an offset.
    let replay_from = |segment| [message_tag(10), 4, varint_tag(1), segment];
    forge(&disk, "manifest", &replay_from(1), &replay_from(9));
    assert_damaged(&expect_error(Store::open(&disk)), "manifest", FILE_HEADER_BYTES);
}

#[test]
fn a_torn_last_batch_is_dropped_whichever_sectors_arrived() {
    let (disk, mut store) = Store::new(0);
    store.fill(2, 2, 100);
    let expected = store.expected.clone();
    let start = written_len(&disk, LOG);
    for byte in 1..=5 {
        store.append(&put("torn", [byte; 400]));
    }
    store.flush().unwrap();
    let sectors = written_len(&disk, LOG).div_ceil(SECTOR_BYTES);
    assert_eq!(sectors, 5);
    // Every set of sectors, but for none and all.
    for lost in 1..(1 << sectors) - 1 {
        let disk = duplicate(&disk);
        lose_sectors(&disk, start, lost);
        let mut store = Store::open(&disk).unwrap();
        assert!(store.torn);
        expected.check(store.engine.view());

        // The records that survived lie where new ones would, so nothing is appended behind them.
        let remains = contents(&disk, LOG);
        store.expected = expected.clone();
        store.write(put("torn", [1; 400]));
        assert_eq!(contents(&disk, LOG), remains);
        assert_reopens_as(&disk, &store.expected);
    }
}

#[test]
fn a_batch_is_torn_wherever_the_lost_growth_of_its_file_cuts_it() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", [1; 300]));
    let before = store.expected.clone();
    let start = written_len(&disk, LOG);
    store.write(put("b", [2; 600]));
    for old_size in (start..written_len(&disk, LOG)).step_by(BATCH_ALIGNMENT) {
        let disk = duplicate(&disk);
        disk.damage(LOG, |bytes| bytes.truncate(old_size));
        assert_reopens_as(&disk, &before);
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
        let start = written_len(&disk, LOG);
        store.write(put("b", &value));
        let mut reported = 0;
        let written = contents(&disk, LOG);
        // All of the batch's start, each byte that the flip turns to zero, and a sample of the rest.
        let offsets = start..written_len(&disk, LOG) + 64;
        for offset in offsets.filter(|offset| *offset < start + 96 || written[*offset] == 1 || offset % 97 == 0) {
            let disk = duplicate(&disk);
            disk.damage(LOG, |bytes| bytes[offset] ^= 1);
            if let Some(error) = find_damage(&disk, &store.expected) {
                assert_damaged(&error, LOG, offset);
                reported += 1;
            }
        }
        assert!(reported >= 96, "{reported}");
    }
}

#[test]
fn a_tear_is_still_a_tear_beside_sectors_of_zeros() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", [1; 400]));
    let before = store.expected.clone();
    let start = written_len(&disk, LOG);
    store.write(put("b", [vec![0; 1100], vec![5; 600], vec![0; 600]].concat()));
    let sectors = written_len(&disk, LOG).div_ceil(SECTOR_BYTES);
    for lost in 1..1 << sectors {
        let disk = duplicate(&disk);
        lose_sectors(&disk, start, lost);
        let reopened = Store::open(&disk).unwrap();
        // Losing a sector of zeros loses nothing.
        let expected = if reopened.get("b").is_some() { &store.expected } else { &before };
        expected.check(reopened.engine.view());
    }
}

#[test]
fn a_flipped_bit_in_the_free_space_after_the_log_is_harmless() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", "1"));
    let free = written_len(&disk, LOG);
    for offset in free..free + 64 {
        let disk = duplicate(&disk);
        disk.damage(LOG, |bytes| bytes[offset] ^= 0x10);
        assert!(find_damage(&disk, &store.expected).is_none(), "at {offset}");
    }
}

#[test]
fn a_later_batch_a_later_segment_or_a_clean_close_proves_damage() {
    for proof in ["batch", "segment", "close"] {
        let (disk, mut store) = Store::new(0);
        store.write(put("a", "1"));
        let start = written_len(&disk, LOG);
        store.write(put("a", [2; 1500]));
        match proof {
            "batch" => store.write(put("a", "3")),
            "segment" => store.write(put("a", [3; 4000])),
            _ => drop(store.close()),
        }
        for lost in [start..SECTOR_BYTES, SECTOR_BYTES..2 * SECTOR_BYTES] {
            let disk = duplicate(&disk);
            disk.damage(LOG, |bytes| bytes[lost.clone()].fill(0));
            let before = disk.operations();
            assert_damaged(&expect_error(Store::open(&disk)), LOG, lost.start);
            assert_eq!(disk.operations(), before, "a refusal changes nothing");
        }
    }
}

#[test]
fn a_flipped_bit_is_reported_or_lies_in_bytes_that_nothing_reads() {
    for closed in [false, true] {
        let (disk, mut store) = store_with_every_kind_of_file();
        store.write(put("k004", "last"));
        let expected = if closed { store.close() } else { store.expected };
        for name in files_with_data(&disk) {
            let size = contents(&disk, &name).len();
            let size = if name.starts_with("log-") {
                written_len(&disk, &name)
            } else {
                size
            };
            let mut unnoticed = 0;
            for offset in (0..size).filter(|offset| *offset < 600 || offset % 64 == 0) {
                let disk = duplicate(&disk);
                disk.damage(&name, |bytes| bytes[offset] ^= 1 << (offset % 8));
                match find_damage(&disk, &expected) {
                    Some(error) => assert_damaged(&error, &name, offset),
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
    let (disk, store) = store_with_every_kind_of_file();
    let expected = store.close();
    for name in files_with_data(&disk) {
        let copy = duplicate(&disk);
        copy.remove(&name).unwrap();
        assert_damaged(&find_damage(&copy, &expected).unwrap(), &name, 0);

        let size = if name.starts_with("log-") {
            written_len(&disk, &name) - 7
        } else {
            contents(&disk, &name).len()
        };
        for len in [0, 10, 24, 25, size / 2, size - 1] {
            let copy = duplicate(&disk);
            copy.damage(&name, |bytes| bytes.truncate(len));
            match find_damage(&copy, &expected) {
                Some(error) => assert_damaged(&error, &name, len),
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
    let newest = file_names(&disk, "log-").pop().unwrap();
    disk.remove(&newest).unwrap();
    assert_damaged(&expect_error(Store::open(&disk)), &newest, 0);
}

#[test]
fn a_store_without_its_manifest_is_not_taken_for_an_empty_directory() {
    let (disk, _) = Store::new(0);
    disk.remove("manifest").unwrap();
    assert_damaged(&expect_error(Store::open(&disk)), "manifest", 0);
}

#[test]
fn one_file_cannot_pass_for_another() {
    let (disk, mut store) = Store::new(0);
    store.fill(9, 9, 1000);
    let first_segment = contents(&disk, LOG);
    disk.damage("log-0000000002", |bytes| *bytes = first_segment);
    assert_damaged(&expect_error(Store::open(&disk)), "log-0000000002", 0);
}

#[test]
fn damage_under_a_running_engine_is_reported_at_the_read() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", "precious"));
    let offset = find(&contents(&disk, LOG), b"precious");
    disk.damage(LOG, |bytes| bytes[offset + 3] ^= 4);
    let view = store.engine.view();
    assert_damaged(&expect_error(view.value(view.get(b"a", Revision(2)).unwrap())), LOG, offset);
    assert_damaged(&expect_error(view.scrub(Default::default(), u64::MAX)), LOG, offset);
    assert_damaged(&expect_error(store.engine.log().entry(Index(1))), LOG, offset);
    assert_damaged(&expect_error(store.engine.snapshot("".into()).collect::<Result<Vec<_>, _>>()), LOG, offset);
    // A copy must not give bad bytes a new home.
    assert_damaged(&expect_error(store.defragment()), LOG, offset);
}

#[test]
fn a_batch_is_valid_only_in_its_own_place() {
    let (disk, mut store) = Store::new(0);
    store.write(put("a", "1"));
    let first = contents(&disk, LOG)[FILE_HEADER_BYTES..written_len(&disk, LOG)].to_vec();
    store.write(put("a", "2"));

    let copy = duplicate(&disk);
    let offset = written_len(&disk, LOG);
    copy.damage(LOG, |bytes| bytes[offset..offset + first.len()].copy_from_slice(&first));
    assert_damaged(&expect_error(Store::open(&copy)), LOG, offset);

    // The same offset in the next segment.
    store.write(put("a", [3; 4000]));
    disk.damage("log-0000000002", |bytes| {
        bytes.truncate(FILE_HEADER_BYTES);
        bytes.extend(first);
    });
    assert_damaged(&expect_error(Store::open(&disk)), "log-0000000002", FILE_HEADER_BYTES);
}

/// A client that knows the format, but not the salt, puts a whole batch into a value, exactly where it would be valid.
#[test]
fn a_batch_forged_inside_a_value_does_not_turn_a_tear_into_damage() {
    // Gives the offset and the bytes of the second batch of a store with this salt.
    let forge_batch = |salt| {
        let disk = SimDisk::new(0);
        Staging::new(Arc::new(disk.clone()), &options())
            .create(SnapshotMeta::default(), "".into(), salt)
            .unwrap();
        let mut store = Store::open(&disk).unwrap();
        store.write(put("a", [1; 1000]));
        let offset = written_len(&disk, LOG);
        store.write(put("a", "forged"));
        (offset, contents(&disk, LOG)[offset..written_len(&disk, LOG)].to_vec())
    };
    // Puts a value that holds the batch at that offset, and tears the value's own batch.
    let open_torn = |(offset, batch): (usize, Vec<u8>)| {
        let (disk, mut store) = Store::new(0);
        store.write(put("a", [1; 2000]));
        let value_offset = find(&contents(&disk, LOG), &[1; 16]);
        let mut value = vec![1; 2000];
        value[offset - value_offset..][..batch.len()].copy_from_slice(&batch);
        let (disk, mut store) = Store::new(0);
        store.write(put("a", value));
        disk.damage(LOG, |bytes| bytes[FILE_HEADER_BYTES..SECTOR_BYTES].fill(0));
        Store::open(&disk)
    };
    let store = open_torn(forge_batch(1)).unwrap();
    assert!(store.torn && store.get("a").is_none());
    // With the salt, the forgery is good. So the salt alone is what stopped it.
    assert_damaged(&expect_error(open_torn(forge_batch(SALT))), LOG, FILE_HEADER_BYTES);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let (disk, store) = store_with_every_kind_of_file();
    store.close();
    for name in files_with_data(&disk) {
        let disk = duplicate(&disk);
        disk.damage(&name, |bytes| {
            // The format version, and then the header's checksum.
            bytes[8] = 2;
            let crc = crc32fast::hash(&bytes[..20]);
            bytes[20..24].copy_from_slice(&crc.to_le_bytes());
        });
        let message = expect_error(Store::open(&disk)).to_string();
        assert_eq!(message, format!("sim/{name} has format version 2, which only a newer Keelson can read"));
    }
}

#[test]
fn the_directory_of_etcd_is_refused_by_name() {
    let disk = SimDisk::new(0);
    disk.create("member/").unwrap();
    assert!(expect_error(Store::open(&disk)).to_string().starts_with("sim holds etcd's data"));
    let staging = Staging::new(Arc::new(disk.clone()), &options());
    assert!(matches!(staging.create(SnapshotMeta::default(), "".into(), 1), Err(Error::EtcdDirectory { .. })));
    assert_eq!(file_names(&disk, ""), ["member/"]);
}

#[test]
fn a_directory_without_the_file_that_stops_etcd_gets_it_unless_etcd_came_first() {
    let (disk, store) = store_with_every_kind_of_file();
    let expected = store.close();
    disk.remove("member").unwrap();
    let used_by_etcd = duplicate(&disk);
    assert_reopens_as(&disk, &expected);
    disk.cut_power();
    assert_eq!(file_names(&disk, "member"), ["member"]);

    used_by_etcd.create("member/").unwrap();
    let advice = expect_error(Store::open(&used_by_etcd)).to_string();
    assert!(advice.contains("Move sim/member away") && !advice.contains("restore"), "{advice}");
    used_by_etcd.remove("member/").unwrap();
    assert_reopens_as(&used_by_etcd, &expected);
}

#[test]
fn a_store_is_not_created_over_another() {
    let (disk, store) = store_with_every_kind_of_file();
    let error =
        expect_error(Staging::new(Arc::new(disk.clone()), &options()).create(SnapshotMeta::default(), "".into(), 1));
    assert_eq!(error.to_string(), "cannot create a store in sim: it holds one already");
    assert_reopens_as(&disk, &store.expected);
}

#[test]
fn other_files_are_left_alone() {
    let disk = SimDisk::new(0);
    for name in ["kubeconfig", "log-1", "log-0000000001.bak"] {
        disk.create(name).unwrap();
    }
    assert!(Engine::open(Arc::new(disk.clone()), options()).unwrap().is_none());
    Store::create(Arc::new(disk.clone()), options());
    let all = ["index-0000000001", "kubeconfig", "log-0000000001.bak", "log-1", "manifest", "member", "reserve"];
    assert_eq!(file_names(&disk, ""), all);
}
