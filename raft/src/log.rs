//! The caller's log, and the searches that Raft makes in it.

use crate::{Entry, Index, LogId, Term};

/// The log, synced or not. Raft changes it in memory; the caller writes it out and reports with `synced`.
pub trait Log {
    /// The entry before the first one held. The caller may move it forward between calls, never past what is applied.
    fn base(&self) -> LogId;
    /// The newest entry, or the base if there is none.
    fn last(&self) -> LogId;
    /// Known from the base to the last entry, inclusive.
    fn term(&self, index: Index) -> Option<Term>;
    /// The newest membership entry held at or before `through`.
    fn last_membership(&self, through: Index) -> Option<Index>;
    /// At least one entry if `from` is held. None if the disk failed, and then the caller stops the member.
    fn entries(&self, from: Index, max_bytes: usize) -> Vec<Entry>;
    /// Drops every entry at or after this one's index, which is at most one past the last, and adds it.
    fn append(&mut self, entry: Entry);
}

pub(crate) fn id_at(log: &impl Log, index: Index) -> Option<LogId> {
    if index < log.base().index || index > log.last().index {
        return None;
    }
    log.term(index).map(|term| LogId { index, term })
}

pub(crate) fn holds(log: &impl Log, id: LogId) -> bool {
    id_at(log, id.index) == Some(id)
}

/// The newest entry that this log may share with another whose entry is `theirs`: none with a higher index or term.
/// `None` if it lies before the base.
pub(crate) fn last_possible_match(log: &impl Log, theirs: LogId) -> Option<LogId> {
    let mut found = log.base();
    if found.index > theirs.index || found.term > theirs.term {
        return None;
    }
    // Terms never fall along a log.
    let mut high = theirs.index.min(log.last().index);
    while found.index < high {
        let middle = id_at(log, Index(high.0 - (high.0 - found.index.0) / 2))?;
        if middle.term <= theirs.term {
            found = middle;
        } else {
            high = middle.index.previous();
        }
    }
    Some(found)
}
