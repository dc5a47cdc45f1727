//! The store's revisions, which clients know as resource versions.

use std::fmt;

use keelson_api::mvcc::KeyValue;
use keelson_api::pb::ResponseHeader;

/// A position in the store's history. Each transaction that changes a key takes the next one, starting from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(i64);

impl Revision {
    /// Comes before every real revision. It is the mod revision of a key that is absent, and the revision of a cache
    /// that has not been filled. A read at it gives the present.
    pub const ZERO: Self = Self(0);

    /// The revision that etcd's messages or a `resourceVersion` give as this number.
    pub const fn new(number: i64) -> Self {
        Self(number)
    }

    /// The number that stands for this revision in etcd's messages.
    pub const fn get(self) -> i64 {
        self.0
    }

    /// The mod revision of a key: when it was last written or deleted.
    pub fn of_key(stored: &KeyValue) -> Self {
        Self(stored.mod_revision)
    }

    /// The store's revision when it made an answer.
    pub(crate) fn of_header(header: &Option<ResponseHeader>) -> Self {
        Self(header.as_ref().map_or(0, |header| header.revision))
    }

    /// Saturates, since the number may have come from a client or a store.
    #[must_use]
    pub(crate) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    #[must_use]
    pub(crate) fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
