//! What must hold of any store that opens, whatever it was made from.

use std::collections::BTreeMap;

use keelson_engine::disk::SimDisk;
use keelson_engine::{DefragOutcome, Engine, Entry, Error, LeaseId, Record, Revision, Span, Version, View};
use keelson_raft::{HardState, Index, LogId};

use crate::model::command::{Op, Verb};
use crate::store;

/// Stored numbers must be below 2^62. A store that has come this near may pass that limit with its next writes.
const NEAR_THE_LIMIT: i64 = (1 << 62) - 1000;
/// Reads are checked at this many revisions, beside the oldest and the newest.
const SAMPLED_REVISIONS: usize = 8;
const ALL_KEYS: Span<'static> = Span::From(&[]);

pub fn read_record(view: &View, version: &Version) -> Result<Record, Error> {
    Ok(Record::new(version, view.value(version)?))
}

/// Every retained version with its value.
pub fn read_records(view: &View) -> Result<Vec<Record>, Error> {
    view.versions().map(|version| read_record(view, version)).collect()
}

/// Ranges, counts, single reads, history and leases are each found in a different way, and they must agree.
pub fn assert_consistent(view: &View) {
    let oldest = view.compacted().max(Revision::FIRST);
    let newest = view.revision();
    assert!(view.compacted() <= newest);
    assert!(view.versions().all(|version| version.mod_revision() <= newest));

    let between = view.versions().map(Version::mod_revision).filter(|revision| *revision > oldest);
    for revision in between.take(SAMPLED_REVISIONS).chain([oldest, newest]) {
        assert_reads_agree(view, revision);
    }
    assert_history_is_complete(view, oldest);
    assert_leases_know_their_keys(view);
}

fn place_in_history(version: &Version) -> (Revision, u32) {
    (version.mod_revision(), version.sub_revision())
}

fn assert_reads_agree(view: &View, revision: Revision) {
    let range: Vec<_> = view.range(ALL_KEYS, revision).collect();
    assert!(
        range.is_sorted_by(|left, right| left.key() < right.key()),
        "a range has a key twice or out of order"
    );
    assert_eq!(view.count(ALL_KEYS, revision), range.len() as u64);
    for (keys_before, version) in range.iter().enumerate() {
        assert_eq!(view.get(version.key(), revision).map(place_in_history), Some(place_in_history(version)));
        assert_eq!(view.count(Span::Between(&[], version.key()), revision), keys_before as u64);
    }
}

fn assert_history_is_complete(view: &View, oldest: Revision) {
    let changes: Vec<_> =
        view.changes(oldest).map(|change| place_in_history(view.version_of(change).unwrap())).collect();
    assert!(changes.is_sorted_by(|earlier, later| earlier < later), "two changes have one place in history");
    assert_eq!(changes.len(), view.versions().filter(|version| version.mod_revision() >= oldest).count());
}

fn assert_leases_know_their_keys(view: &View) {
    let mut keys_by_lease = BTreeMap::<LeaseId, Vec<&[u8]>>::new();
    for version in view.range(ALL_KEYS, view.revision()) {
        if version.lease != LeaseId::NONE {
            keys_by_lease.entry(version.lease).or_default().push(version.key());
        }
    }
    for (lease, keys) in keys_by_lease {
        assert!(view.leased_keys(lease).eq(keys), "a lease does not know its keys");
    }
}

/// The store must be fit for further use: it can be copied by a snapshot, written to, compacted and defragmented, and
/// is then the same after a power cut. A store with a damaged value need only report that.
pub fn assert_usable(mut engine: Engine, disk: &SimDisk) {
    assert_consistent(engine.view());
    let records = match read_records(engine.view()) {
        Ok(records) => records,
        Err(Error::Damaged { .. }) => return,
        Err(error) => panic!("{error}"),
    };
    if is_near_the_limit(&engine, &records) {
        return;
    }

    let mut copy = store::create(&SimDisk::new(0));
    let snapshot = store::snapshot(&engine).unwrap();
    let staged = copy.stage().receive(&snapshot[..]).expect("a store's own snapshot is accepted");
    copy.install(staged, HardState::default()).unwrap();
    assert_eq!(read_records(copy.view()).unwrap(), records);

    let written = write_compact_and_defragment(&mut engine);
    assert_consistent(engine.view());

    disk.cut_power();
    let reopened = store::reopen(disk);
    let view = reopened.view();
    assert_eq!(reopened.applied(), written);
    assert_eq!(reopened.size_in_use(), engine.size_in_use());
    assert_eq!(read_records(view).unwrap(), read_records(engine.view()).unwrap());
    assert_eq!(view.value(view.get(b"apple", view.revision()).unwrap()).unwrap(), "new");
}

fn is_near_the_limit(engine: &Engine, records: &[Record]) -> bool {
    engine.log().last().index >= Index(NEAR_THE_LIMIT as u64)
        || engine.view().revision() >= Revision(NEAR_THE_LIMIT)
        || records.iter().any(|record| record.version >= NEAR_THE_LIMIT)
}

/// Returns the entry that it wrote.
fn write_compact_and_defragment(engine: &mut Engine) -> LogId {
    let last = engine.log().last();
    let id = LogId { index: last.index.next(), term: last.term };
    let ops = [Op::new(Verb::Put, "apple", "new", 7), Op::new(Verb::Delete, "p", "q", 0)];
    engine.log_mut().append(Entry { id, kind: 0, data: store::encode_command(ops, Some(1)) });
    store::flush(engine, HardState { commit: id.index, ..engine.log().hard_state() });
    store::apply_all(engine);

    engine.release_log(Index::MAX);
    let ticket = engine.request_defragmentation();
    store::settle(engine).unwrap();
    assert_eq!(engine.defragmentation_outcome(ticket), Some(DefragOutcome::Finished));
    id
}
