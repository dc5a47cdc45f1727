//! Who uses the disk: the size of the store, and how much of each segment is still referred to.

use std::collections::BTreeMap;

use crate::index::Version;
use crate::manifest::ListedSegment;
use crate::segment::{Address, SegmentId};

/// The size of an empty store. Tools divide by the size, so it is never zero.
const EMPTY_BYTES: u64 = 4096;

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// Of the file.
    pub size: u64,
    /// Of values that the index refers to. One that two versions share counts twice, so zero means none.
    pub live: u64,
    /// Of values that were compacted away. What is neither live nor dropped never was a value, such as a key.
    pub dropped: u64,
}

#[derive(Default)]
pub(crate) struct Space {
    pub segments: BTreeMap<SegmentId, Usage>,
    pub versions: u64,
    weight: u64,
}

impl Space {
    pub fn in_use(&self) -> u64 {
        EMPTY_BYTES + self.weight
    }

    pub fn size(&self) -> u64 {
        self.segments.values().fold(self.in_use(), |size, usage| size.saturating_add(usage.dropped))
    }

    pub fn add(&mut self, weight: u64, value: Address) {
        self.versions += 1;
        self.weight += weight;
        self.change(value, |usage, len| usage.live += len);
    }

    pub fn remove(&mut self, version: &Version) {
        self.versions -= 1;
        self.weight -= version.accounted_bytes();
        self.change(version.value, |usage, len| {
            usage.live -= len;
            usage.dropped = usage.dropped.saturating_add(len);
        });
    }

    pub fn relocate(&mut self, from: Address, to: Address) {
        self.change(from, |usage, len| usage.live -= len);
        self.change(to, |usage, len| usage.live += len);
    }

    fn change(&mut self, value: Address, change: impl FnOnce(&mut Usage, u64)) {
        if value.len > 0 {
            change(self.segments.get_mut(&value.segment).expect("a value's segment is kept"), value.len.into());
        }
    }

    /// The segments that hold no value and lie before the log segment `needed_from`.
    pub fn unused(&self, needed_from: u32) -> impl Iterator<Item = SegmentId> {
        self.segments
            .iter()
            .filter(move |(id, usage)| usage.live == 0 && !id.is_log_from(needed_from))
            .map(|(id, _)| *id)
    }

    pub fn listing(&self) -> Vec<ListedSegment> {
        self.segments
            .iter()
            .map(|(id, usage)| ListedSegment { id: id.0, dropped: usage.dropped })
            .collect()
    }
}
