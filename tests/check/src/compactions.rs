//! Bounds on the store's compacted revision at a given time.
//!
//! A compaction takes effect at some moment after its call begins, and one of unknown outcome may never take effect.
//! So the history gives only an upper and a lower bound.

use std::time::Duration;

use crate::{Call, History, Request};

/// The compacted revision of a store that has never been compacted.
const NEVER_COMPACTED: i64 = -1;

struct Compaction<'a> {
    revision: i64,
    call: &'a Call,
}

/// Every compaction that was not refused.
pub(crate) struct Compactions<'a> {
    compactions: Vec<Compaction<'a>>,
}

impl<'a> Compactions<'a> {
    pub fn new(history: &'a History) -> Self {
        let mut compactions = Vec::new();
        for call in &history.calls {
            if let Request::Compact(revision) = call.request
                && !call.is_refused()
            {
                compactions.push(Compaction { revision, call });
            }
        }
        Self { compactions }
    }

    /// The highest revision to which the store may have been compacted at `time`.
    pub fn at_most(&self, time: Duration) -> i64 {
        self.highest_among(|call| call.began <= time)
    }

    /// The revision to which the store had certainly been compacted at `time`.
    pub fn at_least(&self, time: Duration) -> i64 {
        self.highest_among(|call| call.is_answered() && call.ended < time)
    }

    fn highest_among(&self, is_included: impl Fn(&Call) -> bool) -> i64 {
        self.compactions
            .iter()
            .filter(|compaction| is_included(compaction.call))
            .map(|compaction| compaction.revision)
            .max()
            .unwrap_or(NEVER_COMPACTED)
    }
}
