//! What real time says about revisions: one that anybody has seen, by any means, had been made by then.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Call, Exchange, History, Verdict, ensure};

/// Each moment at which a newer revision than any before was seen.
pub(crate) struct Timeline(Vec<(Duration, i64)>);

impl Timeline {
    pub fn new(history: &History, others: impl Iterator<Item = (Duration, i64)>) -> Self {
        let answers = history.calls.iter().filter_map(|call| Some((call.ended, call.revision()?)));
        let events = history.streams.iter().flatten().filter_map(|(time, exchange)| match exchange {
            Exchange::Received(response) => Some((*time, response.events.last()?.kv.as_ref()?.mod_revision)),
            Exchange::Sent(_) => None,
        });
        Self::of(answers.chain(events).chain(others).collect())
    }

    fn of(mut sightings: Vec<(Duration, i64)>) -> Self {
        sightings.sort_unstable();
        let mut newest = 1;
        sightings.retain(|&(_, revision)| revision > newest && std::mem::replace(&mut newest, revision) > 0);
        Self(sightings)
    }

    /// The newest revision seen before `time`.
    pub fn seen_before(&self, time: Duration) -> i64 {
        self.0[..self.0.partition_point(|sighting| sighting.0 < time)]
            .last()
            .map_or(1, |sighting| sighting.1)
    }

    /// When the revision had been made at the latest.
    pub fn made_by(&self, revision: i64) -> Duration {
        self.0
            .get(self.0.partition_point(|sighting| sighting.1 < revision))
            .map_or(Duration::MAX, |sighting| sighting.0)
    }
}

/// One process never goes back, even for serializable reads.
pub(crate) fn check_servers(history: &History) -> Verdict {
    let mut by_server: BTreeMap<u64, Vec<(&Call, i64)>> = BTreeMap::new();
    for call in &history.calls {
        by_server
            .entry(call.server)
            .or_default()
            .extend(call.revision().map(|revision| (call, revision)));
    }
    for calls in by_server.values() {
        let timeline = Timeline::of(calls.iter().map(|(call, revision)| (call.ended, *revision)).collect());
        for (call, revision) in calls {
            let shown = timeline.seen_before(call.began);
            ensure!(*revision >= shown, Revisions, "its server had shown revision {shown} before {call:?}");
        }
    }
    Ok(())
}
