//! How much of the vote and the log would survive a crash.
//!
//! Writes finish in the background, so the log in memory may have changed by the time that a sync is reported.

use crate::election::Vote;
use crate::log::contains;
use crate::{Index, Log, LogId, Term};

/// What is known to be on this member's disk. A member promises its peers nothing beyond this.
#[derive(Clone, Debug)]
pub(crate) struct Durable {
    /// The term and the vote of the latest sync. The term never goes back, and is never past the current term.
    pub vote: Vote,
    /// The log in memory is on disk up to here, and no write under way replaces any of that part. This is never past
    /// the last entry, so it falls when a leader replaces entries.
    pub index: Index,
    /// The last entry of the latest sync, until `advance` has checked it against the log.
    unchecked_sync: Option<LogId>,
}

impl Durable {
    pub fn new(vote: Vote, index: Index) -> Durable {
        Durable { vote, index, unchecked_sync: None }
    }

    /// Records a finished sync. Its vote counts at once, and its entries at the next `advance`.
    pub fn record_sync(&mut self, vote: Vote, last: LogId) {
        assert!(
            vote.term >= self.vote.term,
            "a sync of term {} is reported after a sync of term {}",
            vote.term,
            self.vote.term
        );
        self.vote = vote;
        self.unchecked_sync = Some(last);
    }

    /// Moves `index` to the end of the latest sync, if the entries that it wrote are still in the log.
    ///
    /// A sync of an earlier term never counts, even if the log has its entries. One leader may have replaced them since
    /// and the next leader put them back, while the write that replaces them is still on its way to the disk. Nothing
    /// is lost by waiting: the new term needs a sync of its own, which covers the whole log.
    pub fn advance(&mut self, current_term: Term, log: &impl Log) {
        if let Some(last) = self.unchecked_sync.take()
            && self.vote.term == current_term
            && contains(log, last)
        {
            self.index = self.index.max(last.index);
        }
    }

    /// Stops counting the entries from `index` on, which are about to be replaced.
    pub fn truncate_from(&mut self, index: Index) {
        self.index = self.index.min(index.previous());
    }
}
