//! What each revision changed, as the watchers report it, and from that what the store held at each revision.
//!
//! A change is the `KeyValue` that a put or a deletion left behind. As in a watch event, a deletion has version 0 and
//! carries only its key and its revision.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::ops::RangeInclusive;

use bytes::Bytes;
use keelson_api::mvcc::event::EventType;
use keelson_api::mvcc::{Event, KeyValue};

use crate::history::range_contains;
use crate::watches::{Watcher, revision_of};
use crate::{INITIAL_REVISION, Result, ensure};

/// Every change that the store has made.
pub(crate) struct ChangeLog {
    /// Indexed by revision. Every revision after the initial one has at least one change.
    by_revision: Vec<Vec<KeyValue>>,
    /// Where each key's changes are in `by_revision`, oldest first.
    by_key: BTreeMap<Bytes, Vec<Position>>,
}

/// Where a change is in [`ChangeLog::by_revision`].
struct Position {
    revision: i64,
    offset: usize,
}

impl ChangeLog {
    /// Builds the log from the watchers of every key, and checks that its revisions and versions follow each other.
    ///
    /// The first report of each revision is taken as true. [`Watcher::check`] later compares every watcher with it.
    pub fn new(watchers: &[Watcher<'_>]) -> Result<Self> {
        let mut first_reports = BTreeMap::new();
        for watcher in watchers.iter().filter(|watcher| watcher.sees_everything()) {
            for batch in watcher.event_batches() {
                for events in batch.chunk_by(|left, right| revision_of(left) == revision_of(right)) {
                    first_reports.entry(revision_of(events[0])).or_insert(events);
                }
            }
        }

        let by_revision = vec![Vec::new(); INITIAL_REVISION as usize + 1];
        let mut change_log = Self { by_revision, by_key: BTreeMap::new() };
        for (revision, events) in first_reports {
            change_log.push_revision(revision, events)?;
        }
        Ok(change_log)
    }

    fn push_revision(&mut self, revision: i64, events: &[&Event]) -> Result {
        let newest = self.newest();
        ensure!(revision == newest + 1, Revisions, "the watchers go from revision {newest} to {revision}");
        self.by_revision.push(Vec::with_capacity(events.len()));

        for event in events {
            let change = event.kv.clone().unwrap_or_default();
            // Reading at `revision` includes the earlier events of this same revision.
            let before = self.get(&change.key, revision);
            let follows = match event.r#type() {
                EventType::Put => {
                    change.create_revision == create_revision_after_put(before, revision)
                        && change.version == version_after_put(before)
                }
                EventType::Delete => before.is_some() && change == deletion(change.key.clone(), revision),
            };
            ensure!(follows, Revisions, "{event:?} cannot follow {before:?}");

            let changes = &mut self.by_revision[revision as usize];
            let position = Position { revision, offset: changes.len() };
            self.by_key.entry(change.key.clone()).or_default().push(position);
            changes.push(change);
        }
        Ok(())
    }

    /// The store's revision at the end of the history.
    pub fn newest(&self) -> i64 {
        self.by_revision.len() as i64 - 1
    }

    /// The revisions that changed something.
    pub fn revisions(&self) -> RangeInclusive<i64> {
        INITIAL_REVISION + 1..=self.newest()
    }

    /// The changes that a revision made, in order. A revision that does not exist has none.
    pub fn changes(&self, revision: i64) -> &[KeyValue] {
        let Ok(revision) = usize::try_from(revision) else { return &[] };
        self.by_revision.get(revision).map_or(&[], Vec::as_slice)
    }

    /// The key as it was at `revision`, if it existed then.
    pub fn get(&self, key: &[u8], revision: i64) -> Option<&KeyValue> {
        self.visible_at(self.by_key.get(key)?, revision)
    }

    /// The keys of a range that existed at `revision`, in order.
    pub fn range<'a>(&'a self, start: &[u8], range_end: &[u8], revision: i64) -> impl Iterator<Item = &'a KeyValue> {
        self.by_key
            .range::<[u8], _>((Included(start), Unbounded))
            .take_while(move |(key, _)| range_contains(start, range_end, key))
            .filter_map(move |(_, positions)| self.visible_at(positions, revision))
    }

    /// Of one key's changes, the last that was made by `revision`, unless that is a deletion.
    fn visible_at(&self, positions: &[Position], revision: i64) -> Option<&KeyValue> {
        let made_count = positions.partition_point(|position| position.revision <= revision);
        let last = positions[..made_count].last()?;
        let change = &self.by_revision[last.revision as usize][last.offset];
        (change.version > 0).then_some(change)
    }
}

/// The creation revision of a key after a put at `revision`.
pub(crate) fn create_revision_after_put(before: Option<&KeyValue>, revision: i64) -> i64 {
    before.map_or(revision, |before| before.create_revision)
}

/// The version of a key after a put.
pub(crate) fn version_after_put(before: Option<&KeyValue>) -> i64 {
    before.map_or(1, |before| before.version + 1)
}

/// The change that records the deletion of `key`.
pub(crate) fn deletion(key: Bytes, revision: i64) -> KeyValue {
    KeyValue { key, mod_revision: revision, ..KeyValue::default() }
}

pub(crate) fn is_deletion(change: &KeyValue) -> bool {
    change.version == 0
}
