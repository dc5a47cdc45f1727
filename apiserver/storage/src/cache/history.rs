//! A resource's recent changes. Watches resume from them, and a list undoes them to see a past state.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::Instant;

use super::{Entry, EventType, Filter, WatchEvent};
use crate::Revision;

/// Changes are kept this long, and the last `MIN_EVENTS` for ever, but never more than `MAX_BYTES` of them.
const MAX_AGE: Duration = Duration::from_secs(300);
const MIN_EVENTS: usize = 100;
const MAX_BYTES: usize = 32 << 20;
/// About what an event costs in memory beyond its JSON.
const EVENT_OVERHEAD_BYTES: usize = 300;

/// One change to one object.
pub(crate) struct Event {
    pub key: Arc<str>,
    pub revision: Revision,
    /// `None` for a creation.
    pub old: Option<Arc<Entry>>,
    /// `None` for a deletion.
    pub new: Option<Arc<Entry>>,
    /// `old` with this event's revision, as a DELETED event shows it. It is made once for all watchers.
    deleted: OnceLock<Arc<Entry>>,
    arrived_at: Instant,
}

impl Event {
    pub fn new(key: Arc<str>, revision: Revision, old: Option<Arc<Entry>>, new: Option<Arc<Entry>>) -> Self {
        Self { key, revision, old, new, deleted: OnceLock::new(), arrived_at: Instant::now() }
    }

    /// What a watcher with this filter is told, if anything. To the watcher, an object that comes to match is added,
    /// and one that ceases to match is deleted.
    pub fn seen_through(&self, filter: &Filter) -> Option<WatchEvent> {
        let old = self.old.as_ref().filter(|entry| filter.matches(entry));
        let new = self.new.as_ref().filter(|entry| filter.matches(entry));
        let (event_type, entry) = match (old, new) {
            (None, None) => return None,
            (None, Some(new)) => (EventType::Added, new),
            (Some(_), Some(new)) => (EventType::Modified, new),
            (Some(old), None) => {
                (EventType::Deleted, self.deleted.get_or_init(|| Arc::new(old.with_revision(self.revision))))
            }
        };
        Some(WatchEvent { event_type, entry: Arc::clone(entry) })
    }

    /// The memory that dropping the event would free. `new` does not count, since it is either the current object or
    /// some later event's `old`.
    fn bytes(&self) -> usize {
        EVENT_OVERHEAD_BYTES + self.old.as_ref().map_or(0, |old| old.json().len())
    }
}

#[derive(Default)]
pub(super) struct History {
    /// Every change after this revision is in `events`. Some of this revision's own may be too.
    start: Revision,
    /// In the order of their revisions.
    events: VecDeque<Arc<Event>>,
    /// The sum of the events' `bytes`.
    bytes: usize,
}

impl History {
    pub fn starting_at(start: Revision) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn start(&self) -> Revision {
        self.start
    }

    /// The revision of the newest event, or the start if there is none.
    pub fn end(&self) -> Revision {
        self.events.back().map_or(self.start, |event| event.revision)
    }

    pub fn is_half_empty(&self) -> bool {
        self.bytes <= MAX_BYTES / 2
    }

    /// The changes after `revision`, or `None` if some of them have been dropped.
    pub fn after(&self, revision: Revision) -> Option<Vec<Arc<Event>>> {
        if revision < self.start {
            return None;
        }
        let first = self.events.partition_point(|event| event.revision <= revision);
        Some(self.events.range(first..).cloned().collect())
    }

    pub fn push(&mut self, event: Event) {
        let end = self.end();
        assert!(end <= event.revision, "an event of revision {} follows revision {end}", event.revision);
        self.bytes += event.bytes();
        self.events.push_back(Arc::new(event));
    }

    /// Moves the start back. `events` are all the changes after `new_start`, up to and including the old start.
    pub fn extend_back(&mut self, new_start: Revision, events: Vec<Event>) {
        // `events` repeats whatever was kept of the old start's own changes.
        while let Some(repeated) = self.events.pop_front_if(|event| event.revision <= self.start) {
            self.bytes -= repeated.bytes();
        }
        for event in events.into_iter().rev() {
            let next = self.events.front().map_or(self.start, |next| next.revision);
            assert!(event.revision <= next, "an event of revision {} precedes revision {next}", event.revision);
            self.bytes += event.bytes();
            self.events.push_front(Arc::new(event));
        }
        self.start = new_start;
        self.trim();
    }

    /// Drops the oldest events until the history is within its limits.
    pub fn trim(&mut self) {
        while let Some(oldest) = self.events.front() {
            let has_expired = || self.events.len() > MIN_EVENTS && oldest.arrived_at.elapsed() > MAX_AGE;
            if self.bytes <= MAX_BYTES && !has_expired() {
                return;
            }
            self.bytes -= oldest.bytes();
            self.start = oldest.revision;
            self.events.pop_front();
        }
    }
}
