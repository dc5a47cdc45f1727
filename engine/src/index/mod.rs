//! The index: every retained version, by key, by revision and by lease.
//!
//! A key's versions are separate items of one tree, so adding one never copies the others, and a read at any
//! revision is one search.

pub(crate) mod file;
mod history;
pub(crate) mod load;
mod version;

use crate::btree::{Item, Tree};
use crate::{LeaseId, Revision};
use history::History;
use version::ByKey;
pub use version::Version;
pub(crate) use version::{FOREVER, Key, Stamp};

use crate::segment::Address;
use crate::span::Span;

/// About as many versions as one leaf of the history has changes.
const LEAVES_PER_SWEEP: usize = 32;

/// A current key that has a lease.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ByLease(LeaseId, Key);

impl Item for ByLease {
    type Position = Self;
    type Summary = ();

    fn position(&self) -> &Self {
        self
    }
    fn summary(&self) {}
    fn merge((): &mut (), (): &()) {}
}

#[derive(Clone, Default)]
pub(crate) struct KeyIndex {
    by_key: Tree<ByKey>,
    history: History,
    by_lease: Tree<ByLease>,
}

impl KeyIndex {
    /// `versions` are in order, and none has expired. Gives `None` if two changes have one place in history.
    pub fn new(versions: impl Iterator<Item = Version>, compacted: Revision) -> Option<Self> {
        let mut changes = Vec::with_capacity(versions.size_hint().1.unwrap_or(0));
        let mut leased = Vec::new();
        let noted = versions.inspect(|version| {
            let Stamp { key, revision, sub } = &version.stamp;
            if *revision >= compacted {
                changes.push(((*revision, *sub), key.clone()));
            }
            if version.is_current() && version.lease != LeaseId::NONE {
                leased.push(ByLease(version.lease, key.clone()));
            }
        });
        let by_key = Tree::from_sorted(noted.map(ByKey));
        // Stable, and the keys are in order already.
        leased.sort_by_key(|item| item.0);
        Some(Self { by_key, history: History::new(changes)?, by_lease: Tree::from_sorted(leased) })
    }

    /// The last change to `key` at or before this place in history.
    pub fn latest(&self, key: &[u8], revision: Revision, sub: u32) -> Option<&Version> {
        let ByKey(found) = self.by_key.seek(|stamp| stamp.is_before(key, revision, sub))?;
        (found.key() == key).then_some(found)
    }

    pub fn range<'a>(&'a self, span: Span<'a>, revision: Revision) -> impl Iterator<Item = &'a Version> {
        let before = move |stamp: &Stamp| stamp.is_before(span.start(), revision, u32::MAX);
        // The end is checked on every version, so that a search does not run on through keys that are all deleted.
        (self.by_key.iter_from(before, move |summary| summary.visible_at(revision) != Some(0)))
            .map(|item| &item.0)
            .take_while(move |version| span.reaches(version.key()))
            .filter(move |version| version.is_visible_at(revision))
    }

    pub fn count(&self, span: Span<'_>, revision: Revision) -> u64 {
        self.by_key.count(
            |stamp| stamp.key.bytes() < span.start(),
            |stamp| span.reaches(stamp.key.bytes()),
            |summary| summary.visible_at(revision),
            |item| item.0.is_visible_at(revision),
        )
    }

    /// Every version after `after`, or from the start.
    pub fn versions(&self, after: Option<Stamp>) -> impl Iterator<Item = &Version> {
        let before = move |stamp: &Stamp| after.as_ref().is_some_and(|after| stamp <= after);
        self.by_key.iter_from(before, |_| true).map(|item| &item.0)
    }

    /// The versions that began or ended after `revision`.
    pub fn changed_after(&self, revision: Revision) -> impl Iterator<Item = &Version> {
        let all = self.by_key.iter_from(|_| false, move |summary| summary.changed > revision);
        all.filter(move |item| item.summary().changed > revision).map(|item| &item.0)
    }

    /// The key, revision and place of each change from `revision` on.
    pub fn changes(&self, revision: Revision) -> impl Iterator<Item = (&[u8], Revision, u32)> {
        self.history.from(revision).map(|(key, (revision, sub))| (key, revision, sub))
    }

    pub fn leased(&self, lease: LeaseId) -> impl Iterator<Item = &[u8]> {
        let from = self.by_lease.iter_from(move |item| item.0 < lease, |()| true);
        from.take_while(move |item| item.0 == lease).map(|item| item.1.bytes())
    }

    /// Adds the newest change to `key`: a put of this value and lease, or a deletion. Returns its weight.
    pub fn change(&mut self, key: &[u8], revision: Revision, sub: u32, put: Option<(Address, LeaseId)>) -> u64 {
        let mut weight = 0;
        self.by_key.splice(
            |stamp| stamp.key.bytes() < key,
            |found| {
                let newest = found.map(|item| &mut item.0).filter(|newest| newest.key() == key);
                let key = newest.as_ref().map_or_else(|| Key::new(key), |newest| newest.stamp.key.clone());
                let (create_revision, version, old_lease) = match newest {
                    Some(newest) if newest.is_current() => {
                        newest.until = revision;
                        (newest.create_revision, newest.version + 1, newest.lease)
                    }
                    _ => (revision, 1, LeaseId::NONE),
                };
                let stamp = Stamp { key: key.clone(), revision, sub };
                let new = match put {
                    Some((value, lease)) => Version { stamp, until: FOREVER, create_revision, version, lease, value },
                    None => Version::deletion(stamp),
                };
                if old_lease != new.lease && old_lease != LeaseId::NONE {
                    self.by_lease.remove(&ByLease(old_lease, key.clone()));
                }
                if old_lease != new.lease && new.lease != LeaseId::NONE {
                    self.by_lease.insert(ByLease(new.lease, key.clone()));
                }
                self.history.push((revision, sub), key);
                weight = new.accounted_bytes();
                Some(ByKey(new))
            },
        );
        weight
    }

    /// Gives a version's value a new address, if it still has the old one. Returns the version as it now is.
    pub fn relocate(&mut self, stamp: &Stamp, from: Address, to: Address) -> Option<Version> {
        let mut moved = None;
        self.by_key.splice(
            |other| other < stamp,
            |found| {
                let ByKey(version) = found.filter(|found| found.0.stamp == *stamp && found.0.value == from)?;
                version.value = to;
                moved = Some(version.clone());
                None
            },
        );
        moved
    }

    /// Drops a bounded part of what a compaction has made unreadable. Returns whether there may be more.
    pub fn sweep(&mut self, compacted: Revision, mut dropped: impl FnMut(Version)) -> bool {
        let mut prune = |_| self.by_key.prune_leaf(|summary| summary.expiry <= compacted, |item| dropped(item.0));
        self.history.sweep(compacted) || (0..LEAVES_PER_SWEEP).all(&mut prune)
    }
}
