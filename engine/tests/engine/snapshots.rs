//! The snapshot stream.

use std::sync::Arc;

use keelson_engine::disk::SimDisk;
use keelson_engine::{CommitSync, Error, Record, Revision, SnapshotMeta, SnapshotReader, Span, Staging};
use keelson_raft::{HardState, Index, MemberId, Term};

use crate::store::{Store, compact, delete, empty, failure, names, options, put};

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
    assert!(std::iter::from_fn(|| reader.next_record().unwrap()).eq(store.plain.records().cloned()));
    assert_eq!(source, b"trailer");
}

#[test]
fn a_damaged_or_short_stream_is_refused_and_leaves_no_file() {
    let stream = leader().snapshot();
    let (disk, store) = Store::new(0);
    let files = disk.files();
    for at in 0..stream.len() {
        let error = failure(store.engine.stage().receive(&stream[..at]));
        assert!(matches!(error, Error::BadSnapshot { problem: "it is cut short", .. }), "{error}");
        for bit in 0..8 {
            let mut stream = stream.clone();
            stream[at] ^= 1 << bit;
            match failure(store.engine.stage().receive(&stream[..])) {
                Error::NewerFormat { .. } => assert!((8..12).contains(&at)),
                error => assert!(matches!(error, Error::BadSnapshot { .. }), "{error}"),
            }
        }
        assert_eq!(disk.files(), files);
    }
}

/// Checksums do not stop a sender that is itself broken.
#[test]
fn nonsense_under_a_good_checksum_is_refused_or_makes_a_store_that_works() {
    let stream = leader().snapshot();
    let number = |at: usize| u32::from_le_bytes(stream[at..at + 4].try_into().unwrap()) as usize;
    let blocks = [12, 20 + number(12)];
    let mut random = fastrand::Rng::with_seed(0);
    let mut refused = 0;
    for _ in 0..600 {
        let mut changed = stream.clone();
        let start = blocks[random.usize(..2)];
        let payload = start + 8..start + 8 + number(start);
        for _ in 0..random.usize(1..4) {
            changed[random.usize(payload.clone())] = if random.bool() { random.u8(..8) } else { random.u8(..) };
        }
        let crc = crc32fast::hash(&[&(start as u64).to_le_bytes(), &changed[payload]].concat());
        changed[start + 4..start + 8].copy_from_slice(&crc.to_le_bytes());

        let (disk, mut store) = Store::new(0);
        let Ok(staged) = store.engine.stage().receive(&changed[..]) else {
            refused += 1;
            continue;
        };
        store.engine.install(staged, store.hard()).unwrap();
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
    // In place of the second version's key and revision.
    for (forged, cause) in [(b"c\x02", "same place"), (b"b\x02", "repeated"), (b"a\x03", "out of order")] {
        let mut stream = store.snapshot();
        // The block of the two versions, each of 9 bytes, comes before the empty one.
        let payload = stream.len() - 26..stream.len() - 8;
        let start = stream.len() - 34;
        assert_eq!(stream[payload.start + 11..][..2], *b"c\x03");
        stream[payload.start + 11..][..2].copy_from_slice(forged);
        let crc = crc32fast::hash(&[&(start as u64).to_le_bytes(), &stream[payload]].concat());
        stream[start + 4..start + 8].copy_from_slice(&crc.to_le_bytes());
        let error = failure(store.engine.stage().receive(&stream[..]));
        assert!(matches!(error, Error::BadSnapshot { problem, .. } if problem.contains(cause)), "{error}");
        assert_eq!(disk.files(), files);
    }
}

#[test]
fn records_that_make_no_sense_are_refused() {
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
    for meta in [empty(), SnapshotMeta { revision: Revision(2), compacted: Revision(3), ..empty() }] {
        let mut staging = staging();
        staging.add(&good).unwrap();
        assert!(matches!(staging.create(meta, "".into(), 1), Err(Error::BadSnapshot { .. })));
    }
    assert!(names(&disk, "").is_empty());
}

#[test]
fn an_install_keeps_the_term_and_the_vote_and_voids_the_log() {
    let leader = leader();
    let (disk, mut store) = Store::new(0);
    store.fill(2, 2, 10);
    (0..20).for_each(|_| store.append(&put("never", "committed")));
    let write = store.engine.next_write(store.hard(), CommitSync::Deferred).unwrap();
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
    leader.plain.check(store.engine.view());
}

/// Enough for several blocks, and for ordered stretches that begin and end inside them.
#[test]
fn records_in_any_order_load_in_order_with_their_ends() {
    const KEYS: i64 = 1500;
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
    records.iter().for_each(|record| staging.add(record).unwrap());
    staging
        .create(SnapshotMeta { revision: Revision(5 * KEYS + 1), ..empty() }, "".into(), 1)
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
