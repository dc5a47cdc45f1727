//! Commands, what they do to the engine and to a plain map, and the comparison of the two.

use std::collections::BTreeMap;

use bytes::Bytes;
use keelson_engine::{Engine, LeaseId, Record, Revision, Span, SyncedEntry, Version, View};
use prost::Message;

pub const LEASES: [i64; 3] = [0, 7, -9];

/// One entry's data: a transaction, and then perhaps a compaction.
#[derive(Clone, Message)]
pub struct Command {
    #[prost(message, repeated, tag = 1)]
    pub ops: Vec<Op>,
    /// How many revisions before the newest.
    #[prost(int64, optional, tag = 2)]
    pub compact: Option<i64>,
}

#[derive(Clone, Message)]
pub struct Op {
    #[prost(enumeration = "Verb", tag = 1)]
    pub verb: i32,
    #[prost(bytes = "bytes", tag = 2)]
    pub key: Bytes,
    /// For a deletion, the end of its range.
    #[prost(bytes = "bytes", tag = 3)]
    pub value: Bytes,
    #[prost(int64, tag = 4)]
    pub lease: i64,
}

#[derive(Clone, Copy, Debug, prost::Enumeration)]
pub enum Verb {
    Put = 0,
    /// A put that keeps the key's value, and so shares its address.
    Touch = 1,
    Delete = 2,
    Revoke = 3,
    /// Its value never reaches the index, like that of a failed compare-and-swap.
    Skip = 4,
}

impl Op {
    pub fn lease_id(&self) -> LeaseId {
        LeaseId(self.lease)
    }

    pub fn new(verb: Verb, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, lease: i64) -> Self {
        let key = Bytes::copy_from_slice(key.as_ref());
        let value = Bytes::copy_from_slice(value.as_ref());
        Self { verb: verb as i32, key, value, lease }
    }
}

pub fn apply(engine: &mut Engine, logged: &SyncedEntry) {
    let command = Command::decode(logged.entry.data.clone()).unwrap();
    let mut txn = engine.txn();
    for op in &command.ops {
        match op.verb() {
            Verb::Put => txn.put(&op.key, logged.address(&op.value), op.lease_id()),
            Verb::Touch => {
                if let Some(value) = txn.view().get(&op.key, txn.view().revision()).map(|found| found.value) {
                    txn.put(&op.key, value, op.lease_id());
                }
            }
            Verb::Delete => drop(txn.delete(Span::new(&op.key, &op.value))),
            Verb::Revoke => txn.delete_leased(op.lease_id()),
            Verb::Skip => {}
        }
    }
    let view = engine.view();
    if let Some(revision) = command.compact.map(|back| view.revision().minus(back)).filter(|at| *at > view.compacted())
    {
        engine.compact(revision);
    }
}

/// Each key's retained history, oldest first.
#[derive(Clone, Debug, PartialEq)]
pub struct Plain {
    pub revision: Revision,
    pub compacted: Revision,
    keys: BTreeMap<Bytes, Vec<Record>>,
}

impl Default for Plain {
    fn default() -> Self {
        Self { revision: Revision(1), compacted: Revision(-1), keys: BTreeMap::new() }
    }
}

fn visible(history: &[Record], revision: Revision) -> Option<&Record> {
    history
        .iter()
        .rfind(|record| record.mod_revision <= revision)
        .filter(|record| record.version > 0)
}

fn inside(key: &[u8], start: &[u8], end: &[u8]) -> bool {
    if end.is_empty() {
        key == start
    } else {
        key >= start && (end == [0] || key < end)
    }
}

impl Plain {
    pub fn apply(&mut self, data: &Bytes) {
        let command = Command::decode(data.clone()).unwrap();
        let mod_revision = self.revision.next();
        let mut sub_revision = 0;
        for op in &command.ops {
            let old = self.keys.get(&op.key).and_then(|history| visible(history, mod_revision));
            let put = |value: &Bytes| Record {
                key: op.key.clone(),
                value: value.clone(),
                create_revision: old.map_or(mod_revision, |old| old.create_revision),
                version: old.map_or(1, |old| old.version + 1),
                lease: op.lease_id(),
                ..Record::default()
            };
            let delete = |old: &Record| Record { key: old.key.clone(), ..Record::default() };
            let current = self.keys.values().filter_map(|history| visible(history, mod_revision));
            let changes: Vec<_> = match op.verb() {
                Verb::Put => vec![put(&op.value)],
                Verb::Touch => old.map(|old| put(&old.value)).into_iter().collect(),
                Verb::Delete => current.filter(|old| inside(&old.key, &op.key, &op.value)).map(delete).collect(),
                Verb::Revoke => current
                    .filter(|old| old.lease == op.lease_id() && op.lease_id() != LeaseId::NONE)
                    .map(delete)
                    .collect(),
                Verb::Skip => Vec::new(),
            };
            for change in changes {
                self.keys
                    .entry(change.key.clone())
                    .or_default()
                    .push(Record { mod_revision, sub_revision, ..change });
                (self.revision, sub_revision) = (mod_revision, sub_revision + 1);
            }
        }
        if let Some(at) = command.compact.map(|back| self.revision.minus(back)).filter(|at| *at > self.compacted) {
            self.compacted = at;
            self.keys.retain(|_, history| {
                let seen = visible(history, at).cloned();
                history.retain(|record| record.mod_revision >= at || Some(record) == seen.as_ref());
                !history.is_empty()
            });
        }
    }

    fn at(&self, revision: Revision) -> impl Iterator<Item = &Record> {
        self.keys.values().filter_map(move |history| visible(history, revision))
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.keys.values().flat_map(|history| history.iter().rev())
    }

    pub fn size(&self) -> u64 {
        4096 + self.records().map(|record| (64 + record.key.len() + record.value.len()) as u64).sum::<u64>()
    }

    /// Compares every retained version and value, and the history and leases that they make.
    pub fn check(&self, view: &View) {
        assert_eq!((view.revision(), view.compacted()), (self.revision, self.compacted));
        assert_same(view, view.versions(), self.records());

        let mut changes: Vec<_> = self.records().filter(|record| record.mod_revision >= self.compacted).collect();
        changes.sort_by_key(|record| (record.mod_revision, record.sub_revision));
        let outcomes = view.changes(self.compacted).map(|change| view.version_of(change).unwrap());
        assert_same(view, outcomes, changes.into_iter());

        for lease in LEASES[1..].iter().copied().map(LeaseId) {
            let keys = self.at(self.revision).filter(|record| record.lease == lease);
            assert!(view.leased_keys(lease).eq(keys.map(|record| &record.key[..])), "lease {lease}");
        }
    }

    pub fn check_read(&self, view: &View, key: &[u8], end: &[u8], revision: Revision) {
        let expected = || self.at(revision).filter(|record| inside(&record.key, key, end));
        assert_same(view, view.range(Span::new(key, end), revision), expected());
        assert_eq!(view.count(Span::new(key, end), revision), expected().count() as u64);
    }

    pub fn hash(&self, revision: Revision) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for each in self.records().filter(|record| record.mod_revision <= revision) {
            for number in [each.mod_revision.0, each.create_revision.0, each.version, each.lease.0] {
                hasher.update(&number.to_le_bytes());
            }
            let crc = crc32fast::hash(&each.value);
            for number in [each.key.len() as u32, each.sub_revision, each.value.len() as u32, crc] {
                hasher.update(&number.to_le_bytes());
            }
            hasher.update(&each.key);
        }
        hasher.finalize()
    }
}

fn assert_same<'a>(
    view: &View,
    found: impl Iterator<Item = &'a Version>,
    mut expected: impl Iterator<Item = &'a Record>,
) {
    for version in found {
        let record = Record {
            key: Bytes::copy_from_slice(version.key()),
            value: view.value(version).unwrap(),
            mod_revision: version.mod_revision(),
            sub_revision: version.sub_revision(),
            create_revision: version.create_revision,
            version: version.version,
            lease: version.lease,
        };
        assert_eq!(Some(&record), expected.next());
    }
    assert_eq!(None, expected.next());
}
