//! The numbers of etcd's data model, each with its own type.
//!
//! Both are signed, as in etcd's protocol. The inner number is public for protobuf messages and byte formats; logic
//! uses the methods.

use std::fmt;

/// A version of the whole store. Each transaction that changes a key makes the next revision.
///
/// It is not a Raft log index: many entries change no key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(pub i64);

impl Revision {
    /// The compacted revision of a store that has never been compacted, as etcd reports it.
    pub const NEVER_COMPACTED: Self = Self(-1);
    /// Comes before every change. In a request it stands for the current revision.
    pub const ZERO: Self = Self(0);
    /// The revision of an empty store. The first change makes the one after it.
    pub const FIRST: Self = Self(1);
    /// Comes after every change.
    pub const MAX: Self = Self(i64::MAX);

    /// The revision after this one.
    #[must_use]
    pub fn next(self) -> Self {
        self.plus(1)
    }

    /// The revision before this one.
    #[must_use]
    pub fn previous(self) -> Self {
        self.minus(1)
    }

    /// The revision `count` later. It saturates, since a client may name any revision.
    #[must_use]
    pub fn plus(self, count: i64) -> Self {
        Self(self.0.saturating_add(count))
    }

    /// The revision `count` earlier, which may lie before [`Revision::FIRST`].
    #[must_use]
    pub fn minus(self, count: i64) -> Self {
        Self(self.0.saturating_sub(count))
    }

    /// How many revisions this one lies after `earlier`. The distance is negative if it lies before.
    pub fn distance_from(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// Names a lease. A client may choose any number but zero, negative ones included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId(pub i64);

impl LeaseId {
    /// The lease of a key that has none.
    pub const NONE: Self = Self(0);
}

impl fmt::Display for LeaseId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}
