//! What must hold of any store that opens, whatever it was made from.

use std::collections::BTreeMap;

use bytes::Bytes;
use keelson_engine::disk::SimDisk;
use keelson_engine::{DefragOutcome, Engine, Entry, Error, LeaseId, Record, Revision, Span, Version, View};
use keelson_raft::{HardState, Index, LogId};

use crate::model::plain::Verb;
use crate::store;

/// A store this near the limit on its numbers may pass it with the next write.
const NEAR_THE_LIMIT: i64 = (1 << 62) - 1000;

pub fn record(view: &View, version: &Version) -> Result<Record, Error> {
    Ok(Record {
        key: Bytes::copy_from_slice(version.key()),
        value: view.value(version)?,
        mod_revision: version.mod_revision(),
        sub_revision: version.sub_revision(),
        create_revision: version.create_revision,
        version: version.version,
        lease: version.lease,
    })
}

pub fn records(view: &View) -> Result<Vec<Record>, Error> {
    view.versions().map(|version| record(view, version)).collect()
}

/// Ranges, counts, single reads, history and leases are found in different ways, and must tell one story.
pub fn view(view: &View) {
    let oldest = view.compacted().max(Revision::FIRST);
    let newest = view.revision();
    let place = |version: &Version| (version.mod_revision(), version.sub_revision());
    assert!(view.compacted() <= newest && view.versions().all(|version| version.mod_revision() <= newest));
    let revisions = view.versions().map(Version::mod_revision).filter(|revision| *revision > oldest).take(8);
    for revision in revisions.chain([oldest, newest]) {
        let all: Vec<_> = view.range(Span::From(&[]), revision).collect();
        assert!(all.is_sorted_by(|a, b| a.key() < b.key()), "a range has a key twice or out of order");
        assert_eq!(view.count(Span::From(&[]), revision), all.len() as u64);
        for (before, version) in all.iter().enumerate() {
            assert_eq!(view.get(version.key(), revision).map(place), Some(place(version)));
            assert_eq!(view.count(Span::Between(&[], version.key()), revision), before as u64);
        }
    }

    let changes: Vec<_> = view.changes(oldest).map(|change| place(view.version_of(change).unwrap())).collect();
    assert!(changes.is_sorted_by(|a, b| a < b), "two changes have one place in history");
    assert_eq!(changes.len(), view.versions().filter(|version| version.mod_revision() >= oldest).count());

    let mut leased = BTreeMap::<LeaseId, Vec<&[u8]>>::new();
    for version in view.range(Span::From(&[]), newest).filter(|version| version.lease != LeaseId::NONE) {
        leased.entry(version.lease).or_default().push(version.key());
    }
    for (lease, keys) in leased {
        assert!(view.leased_keys(lease).eq(keys), "a lease does not know its keys");
    }
}

/// The store can be copied by a snapshot, written to, compacted and defragmented, and is the same after a power cut.
pub fn lives_on(mut engine: Engine, disk: &SimDisk) {
    view(engine.view());
    let before = match records(engine.view()) {
        Ok(records) => records,
        Err(error) => return assert!(matches!(error, Error::Damaged { .. }), "{error}"),
    };
    let last = engine.log().last();
    let mut numbers = before.iter().map(|record| record.version).chain([engine.view().revision().0]);
    if last.index.0 >= NEAR_THE_LIMIT as u64 || numbers.any(|number| number >= NEAR_THE_LIMIT) {
        return;
    }

    let mut copy = store::create(&SimDisk::new(0));
    let staged = copy.stage().receive(&store::snapshot(&engine).unwrap()[..]).expect("its own snapshot is taken");
    copy.install(staged, HardState::default()).unwrap();
    assert_eq!(records(copy.view()).unwrap(), before);

    let id = LogId { index: last.index.next(), ..last };
    let data = store::command(&[(Verb::Put, "apple", "new", 7), (Verb::Delete, "p", "q", 0)], Some(1));
    engine.log_mut().append(Entry { id, kind: 0, data });
    let hard = HardState { commit: id.index, ..engine.log().hard_state() };
    store::flush(&mut engine, hard);
    store::apply(&mut engine);
    engine.release_log(Index::MAX);
    let pass = engine.request_defragmentation();
    store::settle(&mut engine).unwrap();
    assert_eq!(engine.defragmentation_outcome(pass), Some(DefragOutcome::Finished));
    view(engine.view());

    disk.cut_power();
    let reopened = store::reopen(disk);
    assert_eq!((reopened.applied(), reopened.size_in_use()), (id, engine.size_in_use()));
    assert_eq!(records(reopened.view()).unwrap(), records(engine.view()).unwrap());
    let view = reopened.view();
    assert_eq!(view.value(view.get(b"apple", view.revision()).unwrap()).unwrap(), "new");
}
