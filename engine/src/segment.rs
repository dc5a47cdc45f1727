//! Segments, the files that hold values, and the addresses of values in them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::Error;
use crate::disk::Mapping;
use crate::files::{Files, Name};

/// One value in this many is tried, to tell whether a read needs the disk.
const SAMPLE_STEP: usize = 16;
/// A store of more segments than this, about 2 GiB, may well not be all in memory.
const LARGE_SEGMENTS: usize = 64;

/// A log segment's number doubled, or a value segment's doubled plus one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentId(pub u32);

impl SegmentId {
    pub fn log(number: u32) -> Self {
        Self(number << 1)
    }

    pub fn values(number: u32) -> Self {
        Self(number << 1 | 1)
    }

    pub fn name(self) -> Name {
        if self.0 & 1 == 0 {
            Name::Log(self.0 >> 1)
        } else {
            Name::Values(self.0 >> 1)
        }
    }

    /// Whether this is the log segment `number`, or a later one.
    pub fn is_log_from(self, number: u32) -> bool {
        matches!(self.name(), Name::Log(own) if own >= number)
    }
}

/// Where a value lies on this member, and its checksum. The default is the empty value, which lies nowhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub(crate) segment: SegmentId,
    pub(crate) offset: u32,
    pub(crate) len: u32,
    pub(crate) crc: u32,
}

/// The mapped segments. A clone keeps them readable, even after their files are removed.
#[derive(Clone)]
pub(crate) struct Segments {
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

    pub fn read(&self, id: SegmentId, range: Range<usize>) -> Result<Bytes, Error> {
        let bytes = self.mappings.get(&id).and_then(|mapping| mapping.read(range.clone()));
        bytes.ok_or_else(|| self.files.damaged(id.name(), range.start, "the file is cut short"))
    }

    /// Values lie far apart, so reading cold ones in turn waits for the disk each time. If a sample shows any to be
    /// cold, this asks for them all at once. Asking for those in memory would cost as much as reading them. A large
    /// store always asks for a few, since a fault would read far more than the value.
    pub fn prefetch(&self, addresses: impl Iterator<Item = Address> + Clone) {
        let places = addresses.filter(|address| address.len > 0).filter_map(|address| {
            let start = address.offset as usize;
            Some((self.mappings.get(&address.segment)?, start..start + address.len as usize))
        });
        let mut sample = places.clone().skip(SAMPLE_STEP - 1).step_by(SAMPLE_STEP);
        let few_of_many = self.mappings.len() > LARGE_SEGMENTS && sample.clone().next().is_none();
        if few_of_many || sample.any(|(mapping, range)| mapping.is_cold(range.start)) {
            places.for_each(|(mapping, range)| mapping.prefetch(range));
        }
    }

    pub fn value(&self, address: Address) -> Result<Bytes, Error> {
        if address.len == 0 {
            return Ok(Bytes::new());
        }
        let start = address.offset as usize;
        let value = self.read(address.segment, start..start + address.len as usize)?;
        if crc32fast::hash(&value) != address.crc {
            return Err(self.files.damaged(address.segment.name(), start, "a value fails its checksum"));
        }
        Ok(value)
    }
}
