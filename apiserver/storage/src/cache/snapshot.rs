//! A cache's content at one revision, which can be read at leisure and without a lock.

use std::ops::Bound;
use std::sync::Arc;

use immutable_chunkmap::map::Map;
use keelson_model::status::Result;

use super::{Entry, Filter, Unreadable};
use crate::Revision;
use crate::keys::KeyRange;

/// How many entries one node of the persistent maps holds. A write copies the nodes that a snapshot shares.
const NODE_SIZE: usize = 64;
/// How many items a scan passes between two looks at the clock.
const ITEMS_PER_CLOCK_CHECK: usize = 256;

pub(super) type Objects = Map<Arc<str>, Arc<Entry>, NODE_SIZE>;
pub(super) type UnreadableValues = Map<Arc<str>, Arc<Unreadable>, NODE_SIZE>;

pub(crate) struct Snapshot {
    pub revision: Revision,
    pub(super) objects: Objects,
    pub(super) unreadable: UnreadableValues,
}

impl Snapshot {
    /// The readable objects, in the order of their keys. The caller must also look at the unreadable values, or have a
    /// reason not to.
    pub fn objects_in<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = &'a Arc<Entry>> {
        let start = Bound::Included(range.start.as_str());
        let end = range.end.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        offload_if_long(self.objects.range::<str, _>((start, end))).map(|(_, entry)| entry)
    }

    /// The unreadable values whose keys begin with `prefix`.
    pub fn unreadable<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Arc<Unreadable>> {
        self.unreadable_by_key(prefix).map(|(_, unreadable)| unreadable)
    }

    /// The unreadable values whose keys begin with `prefix` and which may be objects that `filter` matches.
    pub fn unreadable_matching<'a>(
        &'a self,
        filter: &'a Filter,
        prefix: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Unreadable>> {
        let matching = self.unreadable_by_key(prefix).filter(|(key, _)| filter.may_match(key));
        matching.map(|(_, unreadable)| unreadable)
    }

    /// Fails if a value whose key begins with `prefix` is unreadable.
    pub fn check_readable(&self, prefix: &str) -> Result<()> {
        match self.unreadable(prefix).next() {
            Some(unreadable) => Err(unreadable.status()),
            None => Ok(()),
        }
    }

    fn unreadable_by_key<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a Arc<str>, &'a Arc<Unreadable>)> {
        let from_prefix_on = self.unreadable.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        offload_if_long(from_prefix_on).take_while(move |(key, _)| key.starts_with(prefix))
    }
}

/// Lets a scan that turns out to be long leave the threads that serve connections.
pub(super) fn offload_if_long<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    items.zip(1_usize..).map(|(item, count)| {
        if count.is_multiple_of(ITEMS_PER_CLOCK_CHECK) {
            keelson_offload::move_if_slow();
        }
        item
    })
}

/// Sets a key, or removes it for `None`, and gives what it held.
pub(super) fn set_object(objects: &mut Objects, key: &Arc<str>, entry: Option<Arc<Entry>>) -> Option<Arc<Entry>> {
    match entry {
        Some(entry) => objects.insert_cow(Arc::clone(key), entry),
        None => objects.remove_cow(key),
    }
}
