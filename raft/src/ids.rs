//! The numbers that name members, terms and entries. Each has a type of its own, so that they cannot be mixed up.
//!
//! Their arithmetic saturates, because a peer's message may hold any number.

use std::fmt;

/// A member of a cluster. An id is never used again once its member has been removed or has lost its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemberId(pub u64);

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::LowerHex for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::LowerHex::fmt(&self.0, f)
    }
}

/// A period that begins with an election. A term has at most one leader, and may have none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(pub u64);

impl Term {
    /// The term of the next election.
    #[must_use]
    pub fn next(self) -> Term {
        Term(self.0.saturating_add(1))
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A position in the log. The first entry is at 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index(pub u64);

impl Index {
    /// Comes before the first entry. It is the last index of an empty log.
    pub const ZERO: Index = Index(0);
    /// Comes after every entry.
    pub const MAX: Index = Index(u64::MAX);

    /// The index `count` entries later.
    #[must_use]
    pub fn plus(self, count: u64) -> Index {
        Index(self.0.saturating_add(count))
    }

    /// The index `count` entries earlier, but at least zero.
    #[must_use]
    pub fn minus(self, count: u64) -> Index {
        Index(self.0.saturating_sub(count))
    }

    /// How many entries this index lies after `earlier`, or zero if it does not.
    pub fn distance_from(self, earlier: Index) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The indexes from this one to `last`, both included.
    pub fn through(self, last: Index) -> impl DoubleEndedIterator<Item = Index> {
        (self.0..=last.0).map(Index)
    }

    /// The index of the following entry.
    #[must_use]
    pub fn next(self) -> Index {
        Index(self.0.saturating_add(1))
    }

    /// The index of the preceding entry, but at least zero.
    #[must_use]
    pub fn previous(self) -> Index {
        Index(self.0.saturating_sub(1))
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Identifies an entry, and is written `index@term`. Two logs that hold the same entry are identical up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LogId {
    /// The entry's position in the log.
    pub index: Index,
    /// The term of the leader that created the entry.
    pub term: Term,
}

impl LogId {
    /// Compares two logs by their last entries, as elections do: the later term wins, and then the longer log.
    pub(crate) fn is_more_up_to_date_than(self, other: LogId) -> bool {
        (self.term, self.index) > (other.term, other.index)
    }
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.index, self.term)
    }
}
