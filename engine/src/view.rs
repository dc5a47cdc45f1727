//! The store at one moment. A view is cheap to clone, never changes, and never makes the writer wait.

use bytes::Bytes;

use crate::index::{KeyIndex, Stamp, Version};
use crate::segment::Segments;
use crate::span::Span;
use crate::{Error, LeaseId, Revision};

/// Reads take a revision, which the caller has checked against `compacted` and `revision`.
#[derive(Clone)]
pub struct View {
    pub(crate) index: KeyIndex,
    pub(crate) segments: Segments,
    pub(crate) revision: Revision,
    pub(crate) compacted: Revision,
    pub(crate) swept: Revision,
}

/// One put or deletion in history.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub key: &'a [u8],
    pub revision: Revision,
    sub: u32,
}

/// How far a scrub has come. The default is its start.
#[derive(Clone, Default)]
pub struct ScrubCursor(Option<Stamp>);

impl View {
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// The oldest readable revision, or -1 before the first compaction.
    pub fn compacted(&self) -> Revision {
        self.compacted
    }

    /// The changes after this revision are all here with what they replaced, even those before `compacted`.
    pub fn history_complete_after(&self) -> Revision {
        self.swept
    }

    pub fn get(&self, key: &[u8], revision: Revision) -> Option<&Version> {
        self.index.latest(key, revision, u32::MAX).filter(|version| version.is_visible_at(revision))
    }

    pub fn range<'a>(&'a self, span: Span<'a>, revision: Revision) -> impl Iterator<Item = &'a Version> {
        let (one, many) = match span {
            Span::One(key) => (self.get(key, revision), None),
            _ => (None, Some(self.index.range(span, revision))),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    /// Visits only the edges of the span, and the subtrees that changed after `revision`.
    pub fn count(&self, span: Span<'_>, revision: Revision) -> u64 {
        self.index.count(span, revision)
    }

    /// Prepares for reading these versions' values.
    pub fn prefetch(&self, versions: &[&Version]) {
        self.segments.prefetch(versions.iter().map(|version| version.value));
    }

    /// Reads a value from its segment and checks it. The bytes are not copied.
    pub fn value(&self, version: &Version) -> Result<Bytes, Error> {
        self.segments.value(version.value)
    }

    /// Every change from `revision` on, but none before `history_complete_after`, in the order in which they were made.
    pub fn changes(&self, revision: Revision) -> impl Iterator<Item = Change<'_>> {
        self.index
            .changes(revision.max(self.swept))
            .map(|(key, revision, sub)| Change { key, revision, sub })
    }

    /// What a change left.
    pub fn version_of(&self, change: Change<'_>) -> Option<&Version> {
        self.index.latest(change.key, change.revision, change.sub)
    }

    /// The current keys that have this lease, in order.
    pub fn leased_keys(&self, lease: LeaseId) -> impl Iterator<Item = &[u8]> {
        self.index.leased(lease)
    }

    /// Every retained version, by key and then newest first. It does not depend on how far the sweep has come.
    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        self.versions_after(None)
    }

    pub(crate) fn versions_after(&self, after: Option<Stamp>) -> impl Iterator<Item = &Version> {
        self.index.versions(after).filter(|version| version.expiry() > self.compacted)
    }

    /// A checksum of the history up to `revision`. Members that have compacted alike agree on it. It covers each
    /// value through the checksum taken when it was applied; a scrub checks the stored bytes against that.
    pub fn hash(&self, revision: Revision) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        let mut record = Vec::new();
        for version in self.versions().filter(|version| version.mod_revision() <= revision) {
            let numbers = [version.mod_revision().0, version.create_revision.0, version.version, version.lease.0];
            let sizes = [version.key().len() as u32, version.stamp.sub, version.value.len, version.value.crc];
            record.clear();
            record.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
            record.extend(sizes.iter().flat_map(|number| number.to_le_bytes()));
            record.extend_from_slice(version.key());
            hasher.update(&record);
        }
        hasher.finalize()
    }

    /// Checks about `budget` bytes of values, and says where to go on, if there are more.
    pub fn scrub(&self, cursor: ScrubCursor, mut budget: u64) -> Result<Option<ScrubCursor>, Error> {
        for version in self.versions_after(cursor.0) {
            self.value(version)?;
            budget = budget.saturating_sub(version.accounted_bytes());
            if budget == 0 {
                return Ok(Some(ScrubCursor(Some(version.stamp.clone()))));
            }
        }
        Ok(None)
    }
}
