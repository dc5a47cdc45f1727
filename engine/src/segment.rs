//! Segments, which are the files that hold values, and the addresses of values in them.
//!
//! There are two kinds. A value first lies in a log segment, inside the entry that brought it. Defragmentation or a
//! snapshot puts it in a value segment. Reads treat both kinds alike, and check every value against its checksum.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::disk::Mapping;
use crate::files::{FileName, Files};
use crate::{Damage, Error};

/// One value in this many is tried, to tell whether a read needs the disk.
const SAMPLE_INTERVAL: usize = 16;
/// A store of more segments than this, about 2 GiB, may well not be all in memory.
const LARGE_STORE_SEGMENTS: usize = 64;

/// Names a segment of either kind in 32 bits: `2N` for `log-N`, and `2N + 1` for `values-N`. The index file and the
/// manifest store this number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentId(pub u32);

impl SegmentId {
    pub fn log(number: u32) -> Self {
        Self(number << 1)
    }

    pub fn values(number: u32) -> Self {
        Self((number << 1) | 1)
    }

    pub fn is_log(self) -> bool {
        self.0 & 1 == 0
    }

    /// Whether this is the log segment `number`, or a later log segment.
    pub fn is_log_from(self, number: u32) -> bool {
        self.is_log() && self.number() >= number
    }

    pub fn file_name(self) -> FileName {
        if self.is_log() {
            FileName::Log(self.number())
        } else {
            FileName::Values(self.number())
        }
    }

    fn number(self) -> u32 {
        self.0 >> 1
    }
}

/// Where a value lies on this member's disk, and its checksum. Other members hold the same value elsewhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub(crate) segment: SegmentId,
    pub(crate) offset: u32,
    /// If this is zero, the value lies nowhere, and the other fields mean nothing.
    pub(crate) len: u32,
    /// Taken when the value was applied or received, and carried along unchanged when it is copied.
    pub(crate) crc: u32,
}

impl Address {
    /// The address of the empty value, and of a deletion's.
    pub(crate) const EMPTY: Self = Self { segment: SegmentId(0), offset: 0, len: 0, crc: 0 };

    pub(crate) fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Whether the value lies in one of the segments that `is_chosen` accepts.
    pub(crate) fn lies_in(self, is_chosen: impl FnOnce(&SegmentId) -> bool) -> bool {
        !self.is_empty() && is_chosen(&self.segment)
    }

    /// The value's bytes within its segment.
    pub(crate) fn range(self) -> Range<usize> {
        let start = self.offset as usize;
        start..start + self.len as usize
    }
}

/// The mapped segments. A clone is cheap, and keeps them readable even after their files are removed.
#[derive(Clone)]
pub(crate) struct Segments {
    /// The directory that the segments are in.
    pub files: Files,
    mappings: Arc<BTreeMap<SegmentId, Arc<dyn Mapping>>>,
}

impl Segments {
    pub fn new(files: Files) -> Self {
        Self { files, mappings: Arc::default() }
    }

    pub fn insert(&mut self, id: SegmentId, mapping: Arc<dyn Mapping>) {
        Arc::make_mut(&mut self.mappings).insert(id, mapping);
    }

    pub fn remove(&mut self, id: SegmentId) -> Option<Arc<dyn Mapping>> {
        Arc::make_mut(&mut self.mappings).remove(&id)
    }

    /// Reads bytes without checking them.
    pub fn read(&self, id: SegmentId, range: Range<usize>) -> Result<Bytes, Error> {
        let start = range.start;
        let bytes = self.mappings.get(&id).and_then(|mapping| mapping.read(range));
        bytes.ok_or_else(|| self.files.damaged(id.file_name(), start, Damage::FileTruncated))
    }

    /// Reads a value, and checks it against the checksum in its address.
    pub fn read_value(&self, address: Address) -> Result<Bytes, Error> {
        if address.is_empty() {
            return Ok(Bytes::new());
        }
        let value = self.read(address.segment, address.range())?;
        if crc32fast::hash(&value) != address.crc {
            let name = address.segment.file_name();
            return Err(self.files.damaged(name, address.offset as usize, Damage::ValueChecksum));
        }
        Ok(value)
    }

    /// Asks the kernel for all of these values at once, if they are likely to need the disk.
    ///
    /// Values lie far apart, so reading cold ones in turn waits for the disk each time. But asking for values that are
    /// in memory costs as much as reading them, so a sample is tried first. A large store skips the sample when there
    /// are too few values to take one, since a page fault would read far more than the value.
    pub fn prefetch(&self, addresses: impl Iterator<Item = Address> + Clone) {
        let values = addresses
            .filter(|address| !address.is_empty())
            .filter_map(|address| Some((self.mappings.get(&address.segment)?, address.range())));
        let mut sample = values.clone().skip(SAMPLE_INTERVAL - 1).step_by(SAMPLE_INTERVAL);

        let is_large_store = self.mappings.len() > LARGE_STORE_SEGMENTS;
        let assume_cold = is_large_store && sample.clone().next().is_none();
        if assume_cold || sample.any(|(mapping, range)| mapping.is_cold(range.start)) {
            for (mapping, range) in values {
                mapping.prefetch(range);
            }
        }
    }
}
