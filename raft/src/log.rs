//! The log that the caller keeps for Raft, and the searches that Raft makes in it.

use crate::{Entry, Index, LogId, Term};

/// A member's log, including the entries that are not synced yet.
///
/// Raft changes the log in memory. The caller writes the changes out, and then calls
/// [`Raft::report_synced`](crate::Raft::report_synced). Indexes have no gaps, and terms never fall along the log.
pub trait Log {
    /// The entry just before the first one held: the paper's "last included" entry of a snapshot. The caller may move
    /// the base forward between calls, but never past the applied index.
    fn base(&self) -> LogId;

    /// The newest entry, or the base if no entry is held.
    fn last(&self) -> LogId;

    /// The term of an entry. It must be known for every index from the base to the last entry, inclusive.
    fn term(&self, index: Index) -> Option<Term>;

    /// The newest membership entry that is held at or before `through`.
    fn last_membership(&self, through: Index) -> Option<Index>;

    /// The entries that start at `from`, with at most `max_bytes` of data. The first entry is returned whatever its
    /// size. If the disk fails the result is empty, and the caller must then stop the member.
    fn entries(&self, from: Index, max_bytes: usize) -> Vec<Entry>;

    /// Drops every entry at or after the index of `entry`, and then adds `entry`. That index is after the base, and at
    /// most one past the last entry.
    fn append(&mut self, entry: Entry);
}

/// The id of the entry at `index`, if that lies between the base and the last entry, inclusive.
pub(crate) fn id_at(log: &impl Log, index: Index) -> Option<LogId> {
    if index < log.base().index || index > log.last().index {
        return None;
    }
    log.term(index).map(|term| LogId { index, term })
}

/// Whether the log has an entry, or its base, with this index and this term.
pub(crate) fn contains(log: &impl Log, id: LogId) -> bool {
    id_at(log, id.index) == Some(id)
}

/// The newest entry that this log may share with another log, up to that log's entry `theirs`.
///
/// Terms never fall along a log, so a shared entry has neither a higher index nor a higher term than `theirs`. Returns
/// `None` if even the base is too new.
pub(crate) fn last_possible_match(log: &impl Log, theirs: LogId) -> Option<LogId> {
    let mut low = log.base();
    if low.index > theirs.index || low.term > theirs.term {
        return None;
    }

    // A binary search, in which `low` is always a possible match and nothing after `high` is.
    let mut high = theirs.index.min(log.last().index);
    while low.index < high {
        let half = high.distance_from(low.index) / 2;
        let middle = id_at(log, high.minus(half))?;
        if middle.term <= theirs.term {
            low = middle;
        } else {
            high = middle.index.previous();
        }
    }
    Some(low)
}
