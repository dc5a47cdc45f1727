//! One revision of one key, and what a subtree of them has in common.

use std::cmp::{Ordering, Reverse};

use crate::btree::Item;
use crate::{LeaseId, Revision};
use triomphe::ThinArc;

use crate::segment::Address;

/// `until` of a version that is still current.
pub(crate) const FOREVER: Revision = Revision::MAX;
/// What a version counts for in the store's size, beside its key and value.
const OVERHEAD_BYTES: u64 = 64;

/// Shared by all of a key's versions. One word wide, because every version holds it twice.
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

/// Names one change. Ordered by key, and then newest first, so that a search for a key finds its current version.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub key: Key,
    pub revision: Revision,
    /// The change's place among those of its revision.
    pub sub: u32,
}

impl Stamp {
    /// Whether this comes before the change to `key` at or before `(revision, sub)`.
    pub fn is_before(&self, key: &[u8], revision: Revision, sub: u32) -> bool {
        (self.key.bytes(), Reverse((self.revision, self.sub))) < (key, Reverse((revision, sub)))
    }
}

impl Ord for Stamp {
    fn cmp(&self, other: &Self) -> Ordering {
        let age = || (other.revision, other.sub).cmp(&(self.revision, self.sub));
        self.key.bytes().cmp(other.key.bytes()).then_with(age)
    }
}

impl PartialOrd for Stamp {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// What one put or deletion left.
#[derive(Clone)]
pub struct Version {
    pub(crate) stamp: Stamp,
    /// Reads see this version from its own revision up to this one, which is left out. None sees a deletion.
    pub(crate) until: Revision,
    pub create_revision: Revision,
    /// How many puts the key has had since it was created. Zero marks a deletion.
    pub version: i64,
    pub lease: LeaseId,
    pub value: Address,
}

impl Version {
    pub(crate) fn deletion(stamp: Stamp) -> Self {
        Self {
            until: stamp.revision,
            stamp,
            create_revision: Revision::ZERO,
            version: 0,
            lease: LeaseId::NONE,
            value: Address::default(),
        }
    }

    pub fn key(&self) -> &[u8] {
        self.stamp.key.bytes()
    }

    pub fn mod_revision(&self) -> Revision {
        self.stamp.revision
    }

    /// The change's place among those of its revision.
    pub fn sub_revision(&self) -> u32 {
        self.stamp.sub
    }

    pub fn is_deletion(&self) -> bool {
        self.version == 0
    }

    pub fn is_current(&self) -> bool {
        self.until == FOREVER
    }

    pub fn value_len(&self) -> usize {
        self.value.len as usize
    }

    /// What it adds to the store's size.
    pub fn accounted_bytes(&self) -> u64 {
        OVERHEAD_BYTES + self.key().len() as u64 + u64::from(self.value.len)
    }

    pub(crate) fn is_visible_at(&self, revision: Revision) -> bool {
        (self.stamp.revision..self.until).contains(&revision)
    }

    /// The first compaction that drops it. A watch from the compacted revision must still get that revision's events.
    pub(crate) fn expiry(&self) -> Revision {
        self.until.max(self.stamp.revision.next())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Summary {
    /// How many versions are current.
    current: u64,
    oldest: Revision,
    /// The last revision at which a version began or ended.
    pub(crate) changed: Revision,
    pub(crate) expiry: Revision,
}

impl Summary {
    /// How many versions a read at `revision` sees, if that can be told from here.
    pub(crate) fn visible_at(&self, revision: Revision) -> Option<u64> {
        if self.changed <= revision {
            Some(self.current)
        } else {
            (self.oldest > revision).then_some(0)
        }
    }
}

/// Keeps the tree's types out of the crate's interface.
#[derive(Clone)]
pub(crate) struct ByKey(pub Version);

impl Item for ByKey {
    type Position = Stamp;
    type Summary = Summary;

    fn position(&self) -> &Stamp {
        &self.0.stamp
    }

    fn summary(&self) -> Summary {
        let Self(version) = self;
        let current = version.is_current();
        let oldest = version.stamp.revision;
        let changed = if current { oldest } else { version.until };
        Summary { current: current.into(), oldest, changed, expiry: version.expiry() }
    }

    fn merge(summary: &mut Summary, other: &Summary) {
        summary.current += other.current;
        summary.oldest = summary.oldest.min(other.oldest);
        summary.changed = summary.changed.max(other.changed);
        summary.expiry = summary.expiry.min(other.expiry);
    }
}
