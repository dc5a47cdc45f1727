//! Reading the store: keys at any retained revision, the history of changes, and checks of the whole.

use bytes::Bytes;

use crate::index::{ChangeId, KeyIndex, Version, VersionId};
use crate::segment::Segments;
use crate::span::Span;
use crate::{Error, LeaseId, Revision};

/// The store at one moment, with all the history that it then had.
///
/// A clone is cheap, never changes, and never makes the writer wait. It keeps the space of its segments in use, though,
/// even after their files are removed, so it should not be held for long.
///
/// Methods that take a revision do not check it. The caller refuses one that lies before [`View::compacted`] or after
/// [`View::revision`].
#[derive(Clone)]
pub struct View {
    pub(crate) index: KeyIndex,
    /// Holds every segment that `index` refers to.
    pub(crate) segments: Segments,
    /// No version in `index` is newer.
    pub(crate) revision: Revision,
    /// At most `revision`.
    pub(crate) compacted: Revision,
    /// The newest compaction that has begun to take versions out of `index`. It is at most `compacted`.
    pub(crate) sweep_revision: Revision,
}

/// One put or deletion in history. [`View::version_of`] gives the rest of it.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    /// The key that was put or deleted.
    pub key: &'a [u8],
    /// The revision of the transaction that made the change.
    pub revision: Revision,
    sub: u32,
}

/// How far a scrub has come. The default is its start. A cursor stays valid in later views.
#[derive(Clone, Default)]
pub struct ScrubCursor {
    last_checked: Option<VersionId>,
}

impl View {
    /// The revision of the newest transaction that changed a key.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// The oldest readable revision, or [`Revision::NEVER_COMPACTED`].
    pub fn compacted(&self) -> Revision {
        self.compacted
    }

    /// Every change after this revision is still here, with the version that it replaced.
    ///
    /// It lags behind [`View::compacted`] until the compaction's sweep begins. That lets live watchers be given changes
    /// which were compacted in the very batch that made them.
    pub fn history_complete_after(&self) -> Revision {
        self.sweep_revision
    }

    /// The version of `key` at `revision`, if the key then existed.
    pub fn get(&self, key: &[u8], revision: Revision) -> Option<&Version> {
        let latest = self.index.latest(key, ChangeId::last_in(revision))?;
        latest.is_visible_at(revision).then_some(latest)
    }

    /// The version of each key in the span that existed at `revision`, in order of key.
    pub fn range<'a>(&'a self, span: Span<'a>, revision: Revision) -> impl Iterator<Item = &'a Version> {
        // One key takes one search, without the allocation that an iterator over the tree needs.
        let (single, several) = match span {
            Span::One(key) => (self.get(key, revision), None),
            _ => (None, Some(self.index.range(span, revision))),
        };
        single.into_iter().chain(several.into_iter().flatten())
    }

    /// How many versions [`View::range`] would give. It visits only the edges of the span, and the subtrees that
    /// changed after `revision`.
    pub fn count(&self, span: Span<'_>, revision: Revision) -> u64 {
        self.index.count(span, revision)
    }

    /// Begins to read these versions' values from the disk, if they do not seem to be in memory.
    pub fn prefetch(&self, versions: &[&Version]) {
        self.segments.prefetch(versions.iter().map(|version| version.value));
    }

    /// Reads a version's value from its segment, and checks it. The bytes are not copied.
    pub fn value(&self, version: &Version) -> Result<Bytes, Error> {
        self.segments.read_value(version.value)
    }

    /// Every change from `revision` on, in the order in which they were made. It gives none from before
    /// [`View::history_complete_after`].
    pub fn changes(&self, revision: Revision) -> impl Iterator<Item = Change<'_>> {
        let changes = self.index.changes_from(revision.max(self.sweep_revision));
        changes.map(|(key, ChangeId { revision, sub })| Change { key, revision, sub })
    }

    /// The version that a change wrote, which may be a deletion.
    pub fn version_of(&self, change: Change<'_>) -> Option<&Version> {
        self.index.latest(change.key, ChangeId { revision: change.revision, sub: change.sub })
    }

    /// The current keys that are attached to `lease`, in order.
    pub fn leased_keys(&self, lease: LeaseId) -> impl Iterator<Item = &[u8]> {
        self.index.leased_keys(lease)
    }

    /// Every version that the last compaction retains, by key and then newest first. The result does not depend on how
    /// far the sweep has come, so members that have applied the same entries give the same.
    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        self.versions_after(None)
    }

    /// Like [`View::versions`], but it resumes after a version that an earlier call gave.
    pub(crate) fn versions_after(&self, after: Option<VersionId>) -> impl Iterator<Item = &Version> {
        self.index.versions_after(after).filter(|version| version.survives_compaction(self.compacted))
    }

    /// A checksum of the history up to `revision`. Members that have compacted alike agree on it.
    ///
    /// It reads no value, but covers each through the checksum that was taken when the value was applied.
    /// [`View::scrub`] checks the stored bytes against that.
    pub fn hash(&self, revision: Revision) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        // The hasher is much quicker on one slice than on many small ones.
        let mut encoded = Vec::new();
        for version in self.versions().filter(|version| version.mod_revision() <= revision) {
            encoded.clear();
            encode_for_hash(version, &mut encoded);
            hasher.update(&encoded);
        }
        hasher.finalize()
    }

    /// Checks the values of about `budget_bytes` of versions against their checksums. Returns where to go on, or `None`
    /// at the end of the store.
    pub fn scrub(&self, cursor: ScrubCursor, mut budget_bytes: u64) -> Result<Option<ScrubCursor>, Error> {
        for version in self.versions_after(cursor.last_checked) {
            self.value(version)?;
            budget_bytes = budget_bytes.saturating_sub(version.accounted_bytes());
            if budget_bytes == 0 {
                return Ok(Some(ScrubCursor { last_checked: Some(version.id.clone()) }));
            }
        }
        Ok(None)
    }
}

/// Members of different releases compare their hashes, so this encoding must not change.
fn encode_for_hash(version: &Version, out: &mut Vec<u8>) {
    for number in [version.mod_revision().0, version.create_revision.0, version.version, version.lease.0] {
        out.extend_from_slice(&number.to_le_bytes());
    }
    for number in [version.key().len() as u32, version.sub_revision(), version.value.len, version.value.crc] {
        out.extend_from_slice(&number.to_le_bytes());
    }
    out.extend_from_slice(version.key());
}
