//! The index: every retained version, by key, in the order of history, and by lease. It is all in memory, and [`file`]
//! and [`load`](mod@load) save and restore it.
//!
//! A key's versions are separate items of one tree, so adding one never copies the others, and a read at any revision
//! is one search.
//!
//! Invariants:
//! - Each change comes after every other in history, so revisions only rise.
//! - A version ends no later than its key's next version begins. So a key has at most one current version, which is its
//!   newest, and a read at any revision sees at most one.
//! - The index by lease lists exactly the current versions that have a lease.

mod file;
mod history;
mod load;
mod version;

use crate::btree::{Item, Tree};
use crate::segment::Address;
use crate::span::Span;
use crate::{LeaseId, Revision};
pub(crate) use file::{IndexExtent, IndexWriter};
use history::History;
pub(crate) use load::load;
pub use version::Version;
use version::VersionItem;
pub(crate) use version::{ChangeId, Key, STILL_CURRENT, VersionId};

/// How many leaves of versions one call of [`KeyIndex::sweep`] prunes. Together they hold about as many versions as one
/// leaf of the history holds changes, so both kinds of call take about as long.
const LEAVES_PER_SWEEP: usize = 32;

/// The versions of all keys. A clone is cheap, and never changes.
#[derive(Clone, Default)]
pub(crate) struct KeyIndex {
    by_key: Tree<VersionItem>,
    history: History,
    by_lease: Tree<LeasedKey>,
}

/// What a change does to its key.
#[derive(Clone, Copy)]
pub(crate) enum Mutation {
    Put { value: Address, lease: LeaseId },
    Delete,
}

/// A current key that is attached to a lease. These are ordered by lease, and then by key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct LeasedKey {
    lease: LeaseId,
    key: Key,
}

impl Item for LeasedKey {
    type Position = Self;
    type Summary = ();

    fn position(&self) -> &Self {
        self
    }

    fn summary(&self) {}

    fn merge(_summary: &mut (), _other: &()) {}
}

impl KeyIndex {
    /// Builds the index from versions that are in order, and that all survive the compaction at `compacted`. It gives
    /// `None` if two of them have the same place in history.
    fn from_sorted(versions: impl Iterator<Item = Version>, compacted: Revision) -> Option<Self> {
        let mut changes = Vec::with_capacity(versions.size_hint().1.unwrap_or(0));
        let mut leased = Vec::new();
        // The versions stream into the tree, and the two other parts are gathered on the way.
        let by_key = Tree::from_sorted(versions.map(|version| {
            let key = &version.id.key;
            if version.mod_revision() >= compacted {
                changes.push((version.id.change, key.clone()));
            }
            if version.is_current() && version.lease != LeaseId::NONE {
                leased.push(LeasedKey { lease: version.lease, key: key.clone() });
            }
            VersionItem { version }
        }));

        // The keys are in order already, and a stable sort keeps them so within each lease.
        leased.sort_by_key(|item| item.lease);
        Some(Self { by_key, history: History::from_unsorted(changes)?, by_lease: Tree::from_sorted(leased) })
    }

    /// The last version of `key` that was made at or before `change`. It may be a deletion.
    pub fn latest(&self, key: &[u8], change: ChangeId) -> Option<&Version> {
        let found = &self.by_key.seek(|id| id.compare_with(key, change).is_lt())?.version;
        (found.key() == key).then_some(found)
    }

    /// The versions in the span that a read at `revision` sees, in order of key.
    pub fn range<'a>(&'a self, span: Span<'a>, revision: Revision) -> impl Iterator<Item = &'a Version> {
        let before_start = move |id: &VersionId| id.compare_with(span.start(), ChangeId::last_in(revision)).is_lt();
        self.by_key
            .iter_from(before_start, move |summary| summary.count_visible_at(revision) != Some(0))
            .map(|item| &item.version)
            // The end is checked first, so that the search does not run on through keys that are all deleted.
            .take_while(move |version| span.ends_after(version.key()))
            .filter(move |version| version.is_visible_at(revision))
    }

    /// How many versions [`Self::range`] would give.
    pub fn count(&self, span: Span<'_>, revision: Revision) -> u64 {
        self.by_key.count(
            |id| id.key.bytes() < span.start(),
            |id| span.ends_after(id.key.bytes()),
            |summary| summary.count_visible_at(revision),
            |item| item.version.is_visible_at(revision),
        )
    }

    /// Every version that comes after `after`, or all of them. That includes compacted ones that are not swept yet.
    pub fn versions_after(&self, after: Option<VersionId>) -> impl Iterator<Item = &Version> {
        let before_start = move |id: &VersionId| after.as_ref().is_some_and(|after| id <= after);
        self.by_key.iter_from(before_start, |_| true).map(|item| &item.version)
    }

    /// The versions that began or ended after `revision`, in order.
    pub fn changed_after(&self, revision: Revision) -> impl Iterator<Item = &Version> {
        self.by_key
            .iter_from(|_| false, move |summary| summary.last_change > revision)
            .filter(move |item| item.summary().last_change > revision)
            .map(|item| &item.version)
    }

    /// The key and the id of each change from `revision` on, in the order in which they were made.
    pub fn changes_from(&self, revision: Revision) -> impl Iterator<Item = (&[u8], ChangeId)> {
        self.history.changes_from(revision)
    }

    pub fn leased_keys(&self, lease: LeaseId) -> impl Iterator<Item = &[u8]> {
        self.by_lease
            .iter_from(move |item| item.lease < lease, |()| true)
            .take_while(move |item| item.lease == lease)
            .map(|item| item.key.bytes())
    }

    /// Ends the current version of `key`, if there is one, and adds a new one. Returns the new version's
    /// [`Version::accounted_bytes`].
    ///
    /// `change` must come after every other, and only a key that exists may be deleted.
    pub fn apply(&mut self, key: &[u8], change: ChangeId, mutation: Mutation) -> u64 {
        let mut accounted_bytes = 0;
        // A key's newest version comes first, so one search finds both that and the place for the new one.
        self.by_key.splice(
            |id| id.key.bytes() < key,
            |found| {
                let newest = found.map(|item| &mut item.version).filter(|version| version.key() == key);
                let shared_key = match &newest {
                    Some(newest) => newest.id.key.clone(),
                    None => Key::new(key),
                };
                let current = newest.filter(|version| version.is_current());
                let version = next_version(VersionId { key: shared_key, change }, current.as_deref(), mutation);

                let mut old_lease = LeaseId::NONE;
                if let Some(current) = current {
                    current.until = change.revision;
                    old_lease = current.lease;
                }
                move_between_leases(&mut self.by_lease, &version.id.key, old_lease, version.lease);
                self.history.push(change, version.id.key.clone());
                accounted_bytes = version.accounted_bytes();
                Some(VersionItem { version })
            },
        );
        accounted_bytes
    }

    /// Gives a version's value a new address, and returns the version as it now is. It does nothing if the version is
    /// gone, or does not have the address `from`.
    pub fn relocate(&mut self, id: &VersionId, from: Address, to: Address) -> Option<Version> {
        let mut relocated = None;
        self.by_key.splice(
            |other| other < id,
            |found| {
                if let Some(VersionItem { version }) = found
                    && version.id == *id
                    && version.value == from
                {
                    version.value = to;
                    relocated = Some(version.clone());
                }
                None
            },
        );
        relocated
    }

    /// Removes a bounded part of what a compaction has made unreadable, and gives each removed version to `on_removed`.
    /// Returns whether there may be more.
    pub fn sweep(&mut self, compacted: Revision, mut on_removed: impl FnMut(Version)) -> bool {
        if self.history.sweep(compacted) {
            return true;
        }
        for _ in 0..LEAVES_PER_SWEEP {
            let found_leaf = self
                .by_key
                .prune_leaf(|summary| summary.first_drop <= compacted, |item| on_removed(item.version));
            if !found_leaf {
                return false;
            }
        }
        true
    }
}

/// The version that `mutation` makes of a key whose `current` version this is, if the key exists.
fn next_version(id: VersionId, current: Option<&Version>, mutation: Mutation) -> Version {
    let Mutation::Put { value, lease } = mutation else {
        assert!(current.is_some(), "the change {:?} deletes a key that does not exist", id.change);
        return Version::deletion(id);
    };
    let (create_revision, version) = match current {
        Some(current) => (current.create_revision, current.version + 1),
        None => (id.change.revision, 1),
    };
    Version { id, until: STILL_CURRENT, create_revision, version, lease, value }
}

fn move_between_leases(by_lease: &mut Tree<LeasedKey>, key: &Key, from: LeaseId, to: LeaseId) {
    if from == to {
        return;
    }
    if from != LeaseId::NONE {
        by_lease.remove(&LeasedKey { lease: from, key: key.clone() });
    }
    if to != LeaseId::NONE {
        by_lease.insert(LeasedKey { lease: to, key: key.clone() });
    }
}
