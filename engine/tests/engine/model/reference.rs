//! The reference store: the simplest thing that has the engine's semantics, and the comparison of the two.

use std::collections::BTreeMap;

use bytes::Bytes;
use keelson_engine::{LeaseId, Record, Revision, Span, Version, View};
use prost::Message;

use super::command::{Command, LEASES, Op, Verb};

/// What the engine counts for an empty store, and for each version beside its key and value.
const EMPTY_STORE_BYTES: u64 = 4096;
const VERSION_OVERHEAD_BYTES: usize = 64;

/// A map from each key to its retained history, oldest first.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub revision: Revision,
    pub compacted: Revision,
    keys: BTreeMap<Bytes, Vec<Record>>,
}

impl Default for Reference {
    fn default() -> Self {
        Self { revision: Revision::FIRST, compacted: Revision::NEVER_COMPACTED, keys: BTreeMap::new() }
    }
}

impl Reference {
    /// Applies an encoded [`Command`].
    pub fn apply(&mut self, data: &Bytes) {
        let command = Command::decode(data.clone()).unwrap();
        let mod_revision = self.revision.next();
        let mut sub_revision = 0;
        for op in &command.ops {
            for change in self.changes_of(op, mod_revision) {
                let history = self.keys.entry(change.key.clone()).or_default();
                history.push(Record { mod_revision, sub_revision, ..change });
                self.revision = mod_revision;
                sub_revision += 1;
            }
        }
        if let Some(distance) = command.compact {
            self.compact(self.revision.minus(distance));
        }
    }

    /// The versions that `op` writes in the transaction of `revision`. The caller fills in their place in history.
    fn changes_of(&self, op: &Op, revision: Revision) -> Vec<Record> {
        let old = self.keys.get(&op.key).and_then(|history| visible_at(history, revision));
        let put = |value: &Bytes| Record {
            key: op.key.clone(),
            value: value.clone(),
            create_revision: old.map_or(revision, |old| old.create_revision),
            version: old.map_or(1, |old| old.version + 1),
            lease: op.lease_id(),
            ..Record::default()
        };
        let deletion = |old: &Record| Record { key: old.key.clone(), ..Record::default() };
        let current = self.records_at(revision);

        match op.verb() {
            Verb::Put => vec![put(&op.value)],
            Verb::Touch => old.map(|old| put(&old.value)).into_iter().collect(),
            Verb::Delete => current.filter(|old| is_in_range(&old.key, &op.key, &op.value)).map(deletion).collect(),
            Verb::Revoke if op.lease_id() == LeaseId::NONE => Vec::new(),
            Verb::Revoke => current.filter(|old| old.lease == op.lease_id()).map(deletion).collect(),
            Verb::Skip => Vec::new(),
        }
    }

    /// Keeps what a read at `revision` sees, and every change from there on.
    fn compact(&mut self, revision: Revision) {
        if revision <= self.compacted {
            return;
        }
        self.compacted = revision;
        self.keys.retain(|_, history| {
            let visible = visible_at(history, revision).cloned();
            history.retain(|record| record.mod_revision >= revision || Some(record) == visible.as_ref());
            !history.is_empty()
        });
    }

    /// What a read of every key at `revision` gives.
    fn records_at(&self, revision: Revision) -> impl Iterator<Item = &Record> {
        self.keys.values().filter_map(move |history| visible_at(history, revision))
    }

    /// Every retained version, by key and then newest first.
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.keys.values().flat_map(|history| history.iter().rev())
    }

    /// What the engine's size in use must be, once it has swept.
    pub fn size(&self) -> u64 {
        let sizes = self.records().map(|record| VERSION_OVERHEAD_BYTES + record.key.len() + record.value.len());
        EMPTY_STORE_BYTES + sizes.sum::<usize>() as u64
    }

    /// What `View::hash` must give.
    pub fn hash(&self, revision: Revision) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for record in self.records().filter(|record| record.mod_revision <= revision) {
            for number in [record.mod_revision.0, record.create_revision.0, record.version, record.lease.0] {
                hasher.update(&number.to_le_bytes());
            }
            let crc = crc32fast::hash(&record.value);
            for number in [record.key.len() as u32, record.sub_revision, record.value.len() as u32, crc] {
                hasher.update(&number.to_le_bytes());
            }
            hasher.update(&record.key);
        }
        hasher.finalize()
    }

    /// Compares every retained version and value with `view`, and also the history and the leases that they make.
    pub fn check(&self, view: &View) {
        assert_eq!((view.revision(), view.compacted()), (self.revision, self.compacted));
        assert_same(view, view.versions(), self.records());

        let mut history: Vec<_> = self.records().filter(|record| record.mod_revision >= self.compacted).collect();
        history.sort_by_key(|record| (record.mod_revision, record.sub_revision));
        let changed = view.changes(self.compacted).map(|change| view.version_of(change).unwrap());
        assert_same(view, changed, history.into_iter());

        for lease in LEASES.map(LeaseId).into_iter().filter(|lease| *lease != LeaseId::NONE) {
            let leased = self.records_at(self.revision).filter(|record| record.lease == lease);
            assert!(view.leased_keys(lease).eq(leased.map(|record| &record.key[..])), "lease {lease}");
        }
    }

    /// Compares one range, and its count.
    pub fn check_read(&self, view: &View, key: &[u8], range_end: &[u8], revision: Revision) {
        let span = Span::new(key, range_end);
        let expected = || self.records_at(revision).filter(|record| is_in_range(&record.key, key, range_end));
        assert_same(view, view.range(span, revision), expected());
        assert_eq!(view.count(span, revision), expected().count() as u64);
    }
}

fn visible_at(history: &[Record], revision: Revision) -> Option<&Record> {
    let latest = history.iter().rfind(|record| record.mod_revision <= revision)?;
    (latest.version > 0).then_some(latest)
}

/// etcd's rule for a range, written without the engine's `Span`.
fn is_in_range(key: &[u8], start: &[u8], end: &[u8]) -> bool {
    match end {
        [] => key == start,
        [0] => key >= start,
        _ => key >= start && key < end,
    }
}

fn assert_same<'a>(
    view: &View,
    found: impl Iterator<Item = &'a Version>,
    mut expected: impl Iterator<Item = &'a Record>,
) {
    for version in found {
        let record = Record::new(version, view.value(version).unwrap());
        assert_eq!(Some(&record), expected.next());
    }
    assert_eq!(None, expected.next());
}
