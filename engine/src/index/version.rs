//! A version, which is what one put or deletion left of one key, and what a subtree of versions has in common.

use std::cmp::Ordering;

use triomphe::ThinArc;

use crate::btree::Item;
use crate::segment::Address;
use crate::{LeaseId, Revision};

/// The `until` of a version that nothing has replaced or deleted.
pub(crate) const STILL_CURRENT: Revision = Revision::MAX;
/// What a version counts for in the store's size, beside its key and its value.
const OVERHEAD_BYTES: u64 = 64;

/// What one put or deletion left of one key. The value stays on the disk; [`View::value`](crate::View::value) reads it.
#[derive(Clone)]
pub struct Version {
    pub(crate) id: VersionId,
    /// The revision that replaced or deleted this version, or [`STILL_CURRENT`]. Reads see the version from its own
    /// revision up to this one, which is left out. For a deletion the two are equal, so that no read sees it.
    pub(crate) until: Revision,
    /// The revision at which the key was last created, or zero for a deletion.
    pub create_revision: Revision,
    /// How many puts the key has had since it was created. Zero marks a deletion.
    pub version: i64,
    /// The lease that the key is attached to, or [`LeaseId::NONE`].
    pub lease: LeaseId,
    /// Where the value lies. A put that keeps the key's value may pass it to [`Txn::put`](crate::Txn::put).
    pub value: Address,
}

impl Version {
    pub(crate) fn deletion(id: VersionId) -> Self {
        Self {
            until: id.change.revision,
            id,
            create_revision: Revision::ZERO,
            version: 0,
            lease: LeaseId::NONE,
            value: Address::EMPTY,
        }
    }

    /// The key, which is never empty.
    pub fn key(&self) -> &[u8] {
        self.id.key.bytes()
    }

    /// The revision of the transaction that made this version.
    pub fn mod_revision(&self) -> Revision {
        self.id.change.revision
    }

    /// How many changes that transaction had made before this one.
    pub fn sub_revision(&self) -> u32 {
        self.id.change.sub
    }

    /// Whether this is a tombstone: the record that the key was deleted, which watchers get and reads never see.
    pub fn is_deletion(&self) -> bool {
        self.version == 0
    }

    /// Whether this is the version that a read of the view's own revision sees.
    pub fn is_current(&self) -> bool {
        self.until == STILL_CURRENT
    }

    /// The length of the value, without reading it.
    pub fn value_len(&self) -> usize {
        self.value.len as usize
    }

    /// What the version adds to the store's size: its key, its value and a fixed overhead.
    pub fn accounted_bytes(&self) -> u64 {
        OVERHEAD_BYTES + self.key().len() as u64 + u64::from(self.value.len)
    }

    pub(crate) fn is_visible_at(&self, revision: Revision) -> bool {
        self.mod_revision() <= revision && revision < self.until
    }

    pub(crate) fn survives_compaction(&self, compacted: Revision) -> bool {
        self.dropped_at() > compacted
    }

    /// The lowest revision at which a compaction drops this version.
    ///
    /// That is the revision at which reads stop seeing it, but never its own: a watch from the compacted revision must
    /// still get all of that revision's events, deletions included.
    fn dropped_at(&self) -> Revision {
        self.until.max(self.mod_revision().next())
    }
}

/// A key's bytes, which all of its versions share. It is one word wide, because the index holds it twice for each
/// version: once by key and once in the history.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(ThinArc<(), u8>);

impl Key {
    pub fn new(bytes: &[u8]) -> Self {
        Self(ThinArc::from_header_and_slice((), bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0.slice
    }
}

/// The place of one change in history, like etcd's pair of a main and a sub revision. No two changes share one, and
/// later changes are greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ChangeId {
    pub revision: Revision,
    /// How many changes the same transaction had made before this one.
    pub sub: u32,
}

impl ChangeId {
    /// An id that no change of `revision` comes after.
    pub fn last_in(revision: Revision) -> Self {
        Self { revision, sub: u32::MAX }
    }
}

/// Names one version. Ids are ordered by key and then newest first, so that a search for a key and a revision ends at
/// the version which that revision sees.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct VersionId {
    pub key: Key,
    pub change: ChangeId,
}

impl VersionId {
    /// Compares with the id that `key` and `change` would make, without allocating one.
    pub fn compare_with(&self, key: &[u8], change: ChangeId) -> Ordering {
        self.key.bytes().cmp(key).then_with(|| self.change.cmp(&change).reverse())
    }
}

impl Ord for VersionId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.compare_with(other.key.bytes(), other.change)
    }
}

impl PartialOrd for VersionId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A version as an item of the tree. The wrapper keeps the tree's types out of the crate's interface.
#[derive(Clone)]
pub(super) struct VersionItem {
    pub version: Version,
}

/// What is known about the versions of a subtree. It lets counts, checkpoints and sweeps skip most of the tree.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    /// How many versions are current.
    current_count: u64,
    /// The lowest revision at which a version began.
    first_change: Revision,
    /// The highest revision at which a version began or ended.
    pub last_change: Revision,
    /// The lowest revision at which a compaction drops a version.
    pub first_drop: Revision,
}

impl Summary {
    /// How many of the versions a read at `revision` sees, if the summary alone can tell.
    pub fn count_visible_at(&self, revision: Revision) -> Option<u64> {
        if self.last_change <= revision {
            Some(self.current_count)
        } else if self.first_change > revision {
            Some(0)
        } else {
            None
        }
    }
}

impl Item for VersionItem {
    type Position = VersionId;
    type Summary = Summary;

    fn position(&self) -> &VersionId {
        &self.version.id
    }

    fn summary(&self) -> Summary {
        let version = &self.version;
        let is_current = version.is_current();
        Summary {
            current_count: is_current.into(),
            first_change: version.mod_revision(),
            last_change: if is_current { version.mod_revision() } else { version.until },
            first_drop: version.dropped_at(),
        }
    }

    fn merge(summary: &mut Summary, other: &Summary) {
        summary.current_count += other.current_count;
        summary.first_change = summary.first_change.min(other.first_change);
        summary.last_change = summary.last_change.max(other.last_change);
        summary.first_drop = summary.first_drop.min(other.first_drop);
    }
}
