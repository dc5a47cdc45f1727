//! How far the store may have been compacted at a given time, and how far it must have been.

use std::time::Duration;

use crate::{Call, History, Request};

/// Every compaction that was not refused, with its revision.
pub(crate) struct Compactions<'a>(Vec<(i64, &'a Call)>);

impl<'a> Compactions<'a> {
    pub fn new(history: &'a History) -> Self {
        let calls = history.calls.iter().filter(|call| !call.is_refused());
        Self(
            calls
                .filter_map(|call| {
                    if let Request::Compact(to) = call.request {
                        Some((to, call))
                    } else {
                        None
                    }
                })
                .collect(),
        )
    }

    pub fn at_most(&self, time: Duration) -> i64 {
        self.highest(|call| call.began <= time)
    }

    pub fn at_least(&self, time: Duration) -> i64 {
        self.highest(|call| call.is_answered() && call.ended < time)
    }

    fn highest(&self, counts: impl Fn(&Call) -> bool) -> i64 {
        self.0.iter().filter(|(_, call)| counts(call)).map(|(to, _)| *to).max().unwrap_or(-1)
    }
}
