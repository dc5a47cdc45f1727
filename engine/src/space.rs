//! Accounts for disk space: the size of the store, and how much of each segment the index still refers to.
//!
//! Invariants:
//! - Every version in the index has been added here exactly once, so no count ever goes below zero.
//! - Every value that the index refers to lies in a segment that is listed here.
//! - A segment is forgotten only when no version refers to it.
//!
//! A start works the counts out again from the index. Only `dropped` is saved, in the manifest.

use std::collections::BTreeMap;

use crate::index::Version;
use crate::manifest::ListedSegment;
use crate::segment::{Address, SegmentId};

/// The size of an empty store. Tools divide by the size, so it is never zero.
const EMPTY_STORE_BYTES: u64 = 4096;

/// What one segment's bytes are used for. Those that are neither live nor dropped never were a value, like the keys and
/// headers in a log segment.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// The size of the file.
    pub size: u64,
    /// The bytes of values that the index refers to. A value that two versions share counts twice, so this may exceed
    /// `size`, and it is zero only if nothing refers to the segment.
    pub live: u64,
    /// The bytes of values that were compacted away, and still count towards the store's size.
    pub dropped: u64,
}

impl Usage {
    /// The usage of a file that no version refers to yet.
    pub fn unreferenced(size: u64) -> Self {
        Self { size, live: 0, dropped: 0 }
    }
}

/// The accounts of one store.
#[derive(Default)]
pub(crate) struct Space {
    pub segments: BTreeMap<SegmentId, Usage>,
    /// How many versions the index holds, including compacted ones that are not swept yet.
    version_count: u64,
    /// The sum of their [`Version::accounted_bytes`].
    version_bytes: u64,
}

impl Space {
    pub fn version_count(&self) -> u64 {
        self.version_count
    }

    /// The bytes of the versions in the index.
    pub fn size_in_use(&self) -> u64 {
        EMPTY_STORE_BYTES + self.version_bytes
    }

    /// The size in use, and the dropped values that are still on the disk.
    pub fn size(&self) -> u64 {
        // `dropped` comes from the manifest, where it may be any number.
        self.segments
            .values()
            .fold(self.size_in_use(), |size, usage| size.saturating_add(usage.dropped))
    }

    /// Counts a version that has entered the index.
    pub fn add_version(&mut self, accounted_bytes: u64, value: Address) {
        self.version_count += 1;
        self.version_bytes += accounted_bytes;
        self.add_reference(value);
    }

    /// Stops counting a version that a compaction has taken out of the index.
    pub fn remove_version(&mut self, version: &Version) {
        let bytes = version.accounted_bytes();
        assert!(
            self.version_count > 0 && self.version_bytes >= bytes,
            "a version of {bytes} bytes is removed from an account of {} versions and {} bytes",
            self.version_count,
            self.version_bytes
        );
        self.version_count -= 1;
        self.version_bytes -= bytes;

        if !version.value.is_empty() {
            let usage = self.remove_reference(version.value);
            usage.dropped = usage.dropped.saturating_add(version.value.len.into());
        }
    }

    /// Notes that one version refers to a copy of its value instead of the original.
    pub fn move_reference(&mut self, from: Address, to: Address) {
        self.remove_reference(from);
        self.add_reference(to);
    }

    /// The segments that can be removed: no version refers to them, and a start would not replay them.
    /// `first_replayed` is the number of the oldest log segment that a start would read.
    pub fn unused_segments(&self, first_replayed: u32) -> impl Iterator<Item = SegmentId> {
        self.segments
            .iter()
            .filter(move |(id, usage)| usage.live == 0 && !id.is_log_from(first_replayed))
            .map(|(id, _)| *id)
    }

    /// Forgets a segment whose file is to be removed.
    pub fn remove_segment(&mut self, id: SegmentId) {
        let live = self.segments.remove(&id).map(|usage| usage.live);
        assert_eq!(live, Some(0), "{} is freed, but it is unknown or has live bytes", id.file_name());
    }

    /// The segments as a manifest lists them.
    pub fn listing(&self) -> Vec<ListedSegment> {
        self.segments
            .iter()
            .map(|(id, usage)| ListedSegment { id: id.0, dropped: usage.dropped })
            .collect()
    }

    fn add_reference(&mut self, value: Address) {
        if !value.is_empty() {
            self.usage_of(value).live += u64::from(value.len);
        }
    }

    /// The value must not be empty.
    fn remove_reference(&mut self, value: Address) -> &mut Usage {
        let usage = self.usage_of(value);
        let len = u64::from(value.len);
        assert!(usage.live >= len, "{value:?} is released from a segment that has only {} live bytes", usage.live);
        usage.live -= len;
        usage
    }

    fn usage_of(&mut self, value: Address) -> &mut Usage {
        match self.segments.get_mut(&value.segment) {
            Some(usage) => usage,
            None => panic!("{value:?} lies in {}, which the store does not hold", value.segment.file_name()),
        }
    }
}
