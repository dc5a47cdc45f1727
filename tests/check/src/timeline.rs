//! Relates revisions to real time. Once any client has seen a revision, by any means, the store has made it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Call, Exchange, History, INITIAL_REVISION, Result, ensure};

/// A moment at which some client had seen a revision.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Observation {
    pub time: Duration,
    pub revision: i64,
}

/// How the newest revision that anybody has seen rises over time.
pub(crate) struct Timeline {
    /// In order of time. Each has a higher revision than the one before.
    observations: Vec<Observation>,
}

impl Timeline {
    /// Draws on the history's responses and watch events, and on `other_observations`.
    pub fn new(history: &History, other_observations: impl Iterator<Item = Observation>) -> Self {
        let mut observations: Vec<_> = history.calls.iter().filter_map(observation_of).collect();
        for (time, exchange) in history.streams.iter().flatten() {
            if let Exchange::Received(response) = exchange
                && let Some(last_event) = response.events.last()
                && let Some(kv) = &last_event.kv
            {
                observations.push(Observation { time: *time, revision: kv.mod_revision });
            }
        }
        observations.extend(other_observations);
        Self::from_observations(observations)
    }

    fn from_observations(mut observations: Vec<Observation>) -> Self {
        observations.sort_unstable();
        let mut newest = INITIAL_REVISION;
        observations.retain(|observation| {
            let is_newer = observation.revision > newest;
            newest = newest.max(observation.revision);
            is_newer
        });
        Self { observations }
    }

    /// The newest revision seen before `time`.
    pub fn seen_before(&self, time: Duration) -> i64 {
        let earlier_count = self.observations.partition_point(|observation| observation.time < time);
        let latest = self.observations[..earlier_count].last();
        latest.map_or(INITIAL_REVISION, |observation| observation.revision)
    }

    /// The latest time at which the revision can have been made. `Duration::MAX` if nobody saw it.
    pub fn made_by(&self, revision: i64) -> Duration {
        let older_count = self.observations.partition_point(|observation| observation.revision < revision);
        self.observations.get(older_count).map_or(Duration::MAX, |observation| observation.time)
    }
}

fn observation_of(call: &Call) -> Option<Observation> {
    Some(Observation { time: call.ended, revision: call.revision()? })
}

/// Checks that no process answers at an older revision than it has shown before, even to a serializable read.
pub(crate) fn check_servers_never_go_back(history: &History) -> Result {
    let mut calls_by_server: BTreeMap<u64, Vec<&Call>> = BTreeMap::new();
    for call in &history.calls {
        calls_by_server.entry(call.server).or_default().push(call);
    }

    for calls in calls_by_server.values() {
        let timeline = Timeline::from_observations(calls.iter().copied().filter_map(observation_of).collect());
        for call in calls {
            let Some(revision) = call.revision() else { continue };
            let shown = timeline.seen_before(call.began);
            ensure!(revision >= shown, Revisions, "its server had shown revision {shown} before {call:?}");
        }
    }
    Ok(())
}
