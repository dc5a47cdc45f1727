//! A resource's recent changes: watches resume from them, and a list undoes them to see the past.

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
/// About what an event costs beyond its JSON.
const OVERHEAD_BYTES: usize = 300;

pub(crate) struct Event {
    pub key: Arc<str>,
    pub revision: Revision,
    pub old: Option<Arc<Entry>>,
    pub new: Option<Arc<Entry>>,
    /// `old` with this event's revision.
    departed: OnceLock<Arc<Entry>>,
    time: Instant,
}

impl Event {
    pub fn new(key: Arc<str>, revision: Revision, old: Option<Arc<Entry>>, new: Option<Arc<Entry>>) -> Self {
        Self { key, revision, old, new, departed: OnceLock::new(), time: Instant::now() }
    }

    /// What a watcher is told, if anything. To it, entering and leaving the filter are creation and deletion.
    pub fn seen_through(&self, filter: &Filter) -> Option<WatchEvent> {
        let [old, new] = [&self.old, &self.new].map(|entry| entry.as_ref().filter(|entry| filter.matches(entry)));
        let (event_type, entry) = match (old, new) {
            (None, None) => None,
            (None, Some(new)) => Some((EventType::Added, Arc::clone(new))),
            (Some(_), Some(new)) => Some((EventType::Modified, Arc::clone(new))),
            (Some(old), None) => {
                Some((EventType::Deleted, Arc::clone(self.departed.get_or_init(|| Arc::new(old.at(self.revision))))))
            }
        }?;
        Some(WatchEvent { event_type, entry })
    }

    /// `new` is either current or some later event's `old`, so it is not counted here.
    fn bytes(&self) -> usize {
        OVERHEAD_BYTES + self.old.as_ref().map_or(0, |old| old.json().len())
    }
}

#[derive(Default)]
pub(super) struct History {
    /// Every change after this revision is in `events`.
    pub oldest: Revision,
    events: VecDeque<Arc<Event>>,
    bytes: usize,
}

impl History {
    pub fn starting_at(oldest: Revision) -> Self {
        Self { oldest, ..Self::default() }
    }

    pub fn push(&mut self, event: Event) {
        self.bytes += event.bytes();
        self.events.push_back(Arc::new(event));
    }

    pub fn is_half_empty(&self) -> bool {
        self.bytes <= MAX_BYTES / 2
    }

    /// Puts first all the changes after `oldest`, up to the revision that was the oldest so far.
    pub fn extend_back(&mut self, oldest: Revision, events: Vec<Event>) {
        // Some of that revision's changes may have been kept.
        while let Some(repeated) = self.events.pop_front_if(|event| event.revision <= self.oldest) {
            self.bytes -= repeated.bytes();
        }
        for event in events.into_iter().rev() {
            self.bytes += event.bytes();
            self.events.push_front(Arc::new(event));
        }
        self.oldest = oldest;
        self.trim();
    }

    pub fn trim(&mut self) {
        while let Some(first) = self.events.front()
            && (self.bytes > MAX_BYTES || self.events.len() > MIN_EVENTS && first.time.elapsed() > MAX_AGE)
        {
            self.bytes -= first.bytes();
            self.oldest = first.revision;
            self.events.pop_front();
        }
    }

    /// `None` if some have been dropped.
    pub fn after(&self, revision: Revision) -> Option<Vec<Arc<Event>>> {
        let first = self.events.partition_point(|event| event.revision <= revision);
        (revision >= self.oldest).then(|| self.events.range(first..).cloned().collect())
    }
}
