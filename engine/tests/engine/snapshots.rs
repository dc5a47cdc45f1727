//! Writing, reading and installing snapshots, whole and damaged.

use std::sync::Arc;

use keelson_engine::disk::SimDisk;
use keelson_engine::{
    CommitSync, Error, Record, Revision, SNAPSHOT_MAGIC, SnapshotDefect, SnapshotMeta, SnapshotReader, Span, Staging,
};
use keelson_raft::{HardState, Index, MemberId, Term};

use crate::layout::{BLOCK_HEADER_BYTES, SNAPSHOT_PREAMBLE_BYTES, block_payload, repair_block_checksum};
use crate::store::{Store, compact, delete, expect_error, file_names, options, put};

/// A store with a compaction, a deletion and an empty value in its history.
fn leader() -> Store {
    let (_, mut store) = Store::new(0);
    store.fill(5, 3, 10);
    store.write(compact());
    store.write(delete("k001", ""));
    store.write(put("empty", ""));
    store
}

#[test]
fn the_stream_does_not_depend_on_where_values_lie() {
    let mut store = leader();
    let before = store.snapshot();
    store.defragment().unwrap();
    assert_eq!(store.snapshot(), before);
}

#[test]
fn a_stream_of_many_blocks_gives_every_record_and_is_read_no_further() {
    let mut store = leader();
    store.fill(7, 5, 100_000);
    assert!(store.engine.snapshot("".into()).count() > 4);
    let stream = [store.snapshot(), b"trailer".to_vec()].concat();
    let mut source = &stream[..];
    let mut reader = SnapshotReader::new(&mut source).unwrap();
    assert_eq!((reader.meta().applied, &reader.meta().state[..]), (store.engine.applied(), &b"state"[..]));
    assert!(std::iter::from_fn(|| reader.next_record().unwrap()).eq(store.expected.records().cloned()));
    assert_eq!(source, b"trailer");
}

#[test]
fn a_damaged_or_short_stream_is_refused_and_leaves_no_file() {
    let stream = leader().snapshot();
    let (disk, store) = Store::new(0);
    let files = disk.files();
    for offset in 0..stream.len() {
        let error = expect_error(store.engine.stage().receive(&stream[..offset]));
        assert!(matches!(error, Error::BadSnapshot { problem: SnapshotDefect::Truncated, .. }), "{error}");
        for bit in 0..8 {
            let mut stream = stream.clone();
            stream[offset] ^= 1 << bit;
            match expect_error(store.engine.stage().receive(&stream[..])) {
                Error::NewerFormat { .. } => assert!((SNAPSHOT_MAGIC.len()..SNAPSHOT_PREAMBLE_BYTES).contains(&offset)),
                error => assert!(matches!(error, Error::BadSnapshot { .. }), "{error}"),
            }
        }
        assert_eq!(disk.files(), files);
    }
}

/// Checksums do not stop a sender that is itself broken.
#[test]
fn random_bytes_under_a_good_checksum_is_refused_or_makes_a_store_that_works() {
    let stream = leader().snapshot();
    let meta_block = SNAPSHOT_PREAMBLE_BYTES;
    let versions_block = block_payload(&stream, meta_block).end;
    let blocks = [meta_block, versions_block];
    let mut random = fastrand::Rng::with_seed(0);
    let mut refused = 0;
    for _ in 0..600 {
        let mut changed = stream.clone();
        let start = blocks[random.usize(..2)];
        let payload = block_payload(&stream, start);
        for _ in 0..random.usize(1..4) {
            changed[random.usize(payload.clone())] = if random.bool() { random.u8(..8) } else { random.u8(..) };
        }
        repair_block_checksum(&mut changed, start);

        let (disk, mut store) = Store::new(0);
        let Ok(staged) = store.engine.stage().receive(&changed[..]) else {
            refused += 1;
            continue;
        };
        store.engine.install(staged, store.hard_state()).unwrap();
        store.write(put("k000", "new"));
        store.write(compact());
        store.defragment().unwrap();
        let view = store.engine.view();
        assert_eq!(Store::open(&disk).unwrap().engine.view().hash(Revision::MAX), view.hash(Revision::MAX));
    }
    assert!((100..500).contains(&refused), "{refused}");
}

#[test]
fn versions_that_are_repeated_or_out_of_order_or_share_a_place_are_refused() {
    let (disk, mut store) = Store::new(0);
    store.write(put("b", ""));
    store.write(put("c", ""));
    let files = disk.files();
    // The last bytes of the stream are a block of two versions, and then the empty block.
    const VERSION_BYTES: usize = 9;
    // These bytes take the place of the second version's key and revision.
    let forgeries = [
        (b"c\x02", SnapshotDefect::DuplicateChange),
        (b"b\x02", SnapshotDefect::OutOfOrder),
        (b"a\x03", SnapshotDefect::OutOfOrder),
    ];
    for (forged, defect) in forgeries {
        let mut stream = store.snapshot();
        let second_version = stream.len() - BLOCK_HEADER_BYTES - VERSION_BYTES;
        let block = second_version - VERSION_BYTES - BLOCK_HEADER_BYTES;
        // Two lengths come before the key.
        let key_and_revision = &mut stream[second_version + 2..][..2];
        assert_eq!(key_and_revision, b"c\x03");
        key_and_revision.copy_from_slice(forged);
        repair_block_checksum(&mut stream, block);

        let error = expect_error(store.engine.stage().receive(&stream[..]));
        assert!(matches!(error, Error::BadSnapshot { problem, .. } if problem == defect), "{error}");
        assert_eq!(disk.files(), files);
    }
}

#[test]
fn invalid_records_are_refused() {
    let disk = SimDisk::new(0);
    let staging = || Staging::new(Arc::new(disk.clone()), &options());
    let good = Record {
        key: "a".into(),
        mod_revision: Revision(2),
        create_revision: Revision(2),
        version: 1,
        ..Record::default()
    };
    for bad in [
        Record { key: "".into(), ..good.clone() },
        Record { mod_revision: Revision(-1), ..good.clone() },
        Record { version: i64::MAX, ..good.clone() },
    ] {
        assert!(matches!(staging().add(&bad), Err(Error::BadSnapshot { .. })));
    }
    for meta in [
        SnapshotMeta::default(),
        SnapshotMeta { revision: Revision(2), compacted: Revision(3), ..SnapshotMeta::default() },
    ] {
        let mut staging = staging();
        staging.add(&good).unwrap();
        assert!(matches!(staging.create(meta, "".into(), 1), Err(Error::BadSnapshot { .. })));
    }
    assert!(file_names(&disk, "").is_empty());
}

#[test]
fn an_install_keeps_the_term_and_the_vote_and_empties_the_log() {
    let leader = leader();
    let (disk, mut store) = Store::new(0);
    store.fill(2, 2, 10);
    for _ in 0..20 {
        store.append(&put("never", "committed"));
    }
    let write = store.engine.next_write(store.hard_state(), CommitSync::Deferred).unwrap();
    store.engine.finish_write(write.run()).unwrap();
    let staged = store.engine.stage().receive(&leader.snapshot()[..]).unwrap();
    store
        .engine
        .install(staged, HardState { term: Term(9), vote: Some(MemberId(4)), commit: Index(2) })
        .unwrap();
    disk.cut_power();
    let store = Store::open(&disk).unwrap();
    assert_eq!(
        store.engine.log().hard_state(),
        HardState { term: Term(9), vote: Some(MemberId(4)), commit: Index(8) }
    );
    assert_eq!(store.engine.log().last(), leader.engine.applied());
    leader.expected.check(store.engine.view());
}

/// Enough for several blocks, and for sorted runs that begin and end inside them.
#[test]
fn records_in_any_order_load_in_order_with_their_ends() {
    const KEYS: i64 = 1500;
    // Each key is put five times. Multiplying by a prime scatters the keys.
    let record = |n: i64| Record {
        key: format!("{:04}{}", n * 7919 % KEYS, "/padding".repeat(40)).into(),
        mod_revision: Revision(n + 2),
        create_revision: Revision(n % KEYS + 2),
        version: n / KEYS + 1,
        ..Record::default()
    };
    let mut records = Vec::from_iter((0..5 * KEYS).map(record));
    fastrand::Rng::with_seed(0).shuffle(&mut records);
    let disk = SimDisk::new(0);
    let mut staging = Staging::new(Arc::new(disk.clone()), &options());
    for record in &records {
        staging.add(record).unwrap();
    }
    staging
        .create(SnapshotMeta { revision: Revision(5 * KEYS + 1), ..SnapshotMeta::default() }, "".into(), 1)
        .unwrap();

    let store = Store::open(&disk).unwrap();
    let view = store.engine.view();
    records.sort_by_key(|record| (record.key.clone(), std::cmp::Reverse(record.mod_revision)));
    let loaded = view.versions().map(|version| (version.key(), version.mod_revision(), version.is_current()));
    assert!(loaded.eq(records.iter().map(|record| (&record.key[..], record.mod_revision, record.version == 5))));
    assert!(
        view.changes(Revision::ZERO)
            .map(|change| change.key.to_vec())
            .eq((0..5 * KEYS).map(|n| record(n).key))
    );
    assert_eq!(view.count(Span::From(b""), Revision(3 * KEYS)), KEYS as u64);
}
