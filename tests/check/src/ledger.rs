//! The store's history as its watchers report it: what each revision changed, and so what it held.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use bytes::Bytes;
use keelson_api::mvcc::KeyValue;
use keelson_api::mvcc::event::EventType;

use crate::history::covers;
use crate::watches::Watcher;
use crate::{Verdict, ensure};

/// A change is the key as it was left. A deletion has version 0, and nothing but its key and revision.
pub(crate) struct Ledger {
    /// By revision.
    changes: Vec<Vec<KeyValue>>,
    /// Each key's changes, oldest first, as positions in `changes`.
    keys: BTreeMap<Bytes, Vec<(i64, usize)>>,
}

impl Ledger {
    /// The first report of a revision stands. Each watcher is held to it later.
    pub fn new(watchers: &[Watcher<'_>]) -> Verdict<Self> {
        let mut reported = BTreeMap::new();
        for events in watchers.iter().filter(|watcher| watcher.sees_everything()).flat_map(Watcher::batches) {
            let revision = |event: &keelson_api::mvcc::Event| event.kv.as_ref().map_or(0, |kv| kv.mod_revision);
            for events in events.chunk_by(|a, b| revision(a) == revision(b)) {
                reported.entry(revision(events[0])).or_insert(events);
            }
        }
        let mut ledger = Self { changes: vec![Vec::new(); 2], keys: BTreeMap::new() };
        for (revision, events) in reported {
            let newest = ledger.newest();
            ensure!(revision == newest + 1, Revisions, "the watchers go from revision {newest} to {revision}");
            ledger.changes.push(Vec::with_capacity(events.len()));
            for event in events {
                let change = event.kv.clone().unwrap_or_default();
                let before = ledger.get(&change.key, revision);
                let follows = match event.r#type() {
                    EventType::Put => (change.create_revision, change.version) == numbers_after(before, revision),
                    EventType::Delete => before.is_some() && change == deletion(change.key.clone(), revision),
                };
                ensure!(follows, Revisions, "{event:?} cannot follow {before:?}");
                let changes = &mut ledger.changes[revision as usize];
                ledger.keys.entry(change.key.clone()).or_default().push((revision, changes.len()));
                changes.push(change);
            }
        }
        Ok(ledger)
    }

    pub fn newest(&self) -> i64 {
        self.changes.len() as i64 - 1
    }

    pub fn changes(&self, revision: i64) -> &[KeyValue] {
        usize::try_from(revision).ok().and_then(|at| self.changes.get(at)).map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, key: &[u8], revision: i64) -> Option<&KeyValue> {
        self.visible(self.keys.get(key)?, revision)
    }

    pub fn range<'a>(&'a self, start: &[u8], end: &[u8], revision: i64) -> impl Iterator<Item = &'a KeyValue> {
        (self.keys.range::<[u8], _>((Included(start), Unbounded)))
            .take_while(move |(key, _)| covers(start, end, key))
            .filter_map(move |(_, changes)| self.visible(changes, revision))
    }

    fn visible(&self, changes: &[(i64, usize)], revision: i64) -> Option<&KeyValue> {
        let &(made, at) = changes[..changes.partition_point(|change| change.0 <= revision)].last()?;
        Some(&self.changes[made as usize][at]).filter(|change| change.version > 0)
    }
}

/// The creation revision and version that a put gives a key.
pub(crate) fn numbers_after(before: Option<&KeyValue>, revision: i64) -> (i64, i64) {
    before.map_or((revision, 1), |before| (before.create_revision, before.version + 1))
}

pub(crate) fn deletion(key: Bytes, revision: i64) -> KeyValue {
    KeyValue { key, mod_revision: revision, ..KeyValue::default() }
}
