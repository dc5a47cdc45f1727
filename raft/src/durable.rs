//! How much of the vote and the log would survive a crash.

use crate::log::holds;
use crate::{Index, Log, LogId, Term, Vote};

#[derive(Clone, Debug)]
pub(crate) struct Durable {
    pub vote: Vote,
    /// The log in memory is on disk up to here, and no write under way replaces any of that.
    pub index: Index,
    /// The end of the latest sync, until it has been checked against the log.
    reported: Option<LogId>,
}

impl Durable {
    pub fn new(vote: Vote, index: Index) -> Durable {
        Durable { vote, index, reported: None }
    }

    pub fn report(&mut self, vote: Vote, last: LogId) {
        self.vote = vote;
        self.reported = Some(last);
    }

    /// Counts the latest sync, if what it wrote is still in the log.
    ///
    /// A sync of an earlier term never counts. One leader may since have replaced its entries and the next put them
    /// back, with the write that replaces them still on its way. Either way a later sync is due, and covers it all.
    pub fn resolve(&mut self, term: Term, log: &impl Log) {
        if let Some(last) = self.reported.take()
            && self.vote.term == term
            && holds(log, last)
        {
            self.index = self.index.max(last.index);
        }
    }

    /// The log is about to take a new entry at `index`.
    pub fn replace_from(&mut self, index: Index) {
        self.index = self.index.min(index.previous());
    }
}
