//! The reader's end of a watch on a cache.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use keelson_model::status::Status;

use super::watchers::Watcher;
use super::{Entry, WatchCache};
use crate::Revision;

/// Most of an event's cost is its write to each watcher's socket. So the more watchers a change goes to, the longer
/// each waits before its next write, and gathers events meanwhile. A change after a quiet time leaves at once.
const PAUSE_PER_WATCHER: Duration = Duration::from_micros(200);
/// A shorter pause than this is not taken at all.
const MIN_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(20);

/// What a watcher is told of one change.
pub struct WatchEvent {
    /// What the change is to this watcher, given its filter.
    pub event_type: EventType,
    /// The new state. For a deletion it is the last state, with the deletion's revision.
    pub entry: Arc<Entry>,
}

/// The `type` of a watch event that is about an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    /// The object was created, or has come to match the filter.
    Added,
    /// The object has changed, and matched the filter both before and after.
    Modified,
    /// The object was deleted, or has ceased to match the filter.
    Deleted,
}

/// Events in the order in which the client must get them.
pub type EventQueue = VecDeque<WatchEvent>;

/// The reader's end of a watch. Dropping it removes the watcher from the cache.
///
/// The cache leaves events in the watcher's mailbox. [`Self::catch_up`] or [`Self::refill`] collects them, and
/// [`Self::pop`] then gives them one by one.
pub struct Watch {
    cache: Arc<WatchCache>,
    pub(super) watcher: Arc<Watcher>,
    /// Collected, and not yet given to the reader.
    ready: EventQueue,
    /// Every change up to this revision has been collected. It never goes back.
    revision: Revision,
    failure: Option<Status>,
}

impl Watch {
    pub(super) fn new(cache: Arc<WatchCache>, watcher: Arc<Watcher>, revision: Revision) -> Self {
        Self { cache, watcher, ready: EventQueue::new(), revision, failure: None }
    }

    /// The next event that has been collected.
    pub fn pop(&mut self) -> Option<WatchEvent> {
        self.ready.pop_front()
    }

    /// The events that [`Self::pop`] has yet to give, for a reader that takes them all at once.
    pub fn ready(&mut self) -> &mut EventQueue {
        &mut self.ready
    }

    /// Once [`Self::pop`] has given everything, the reader has seen every change up to this revision.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Once the watch is over: the error, if any, to send after the events that [`Self::pop`] still has.
    pub fn take_failure(&mut self) -> Option<Status> {
        self.failure.take()
    }

    /// How long to let events gather after sending some, if at all.
    pub fn pause(&self) -> Option<Duration> {
        let pause = PAUSE_PER_WATCHER * self.watcher.mailbox.lock().recipient_count;
        (pause >= MIN_PAUSE).then(|| pause.min(MAX_PAUSE))
    }

    /// Waits until [`Self::pop`] has something. False if the watch is over. It is safe to cancel.
    pub async fn refill(&mut self) -> bool {
        while self.catch_up() {
            if !self.ready.is_empty() {
                return true;
            }
            self.watcher.mailbox_changed.notified().await;
        }
        false
    }

    /// Collects what has arrived, and advances [`Self::revision`]. False if the watch is over.
    pub fn catch_up(&mut self) -> bool {
        // The cache delivers a change before it announces its revision. So when the revision is read first, the
        // mailbox is sure to have every event up to it.
        let announced = self.cache.revision();
        let mut mailbox = self.watcher.mailbox.lock();
        if let Some(failure) = mailbox.failure.take() {
            self.ready.append(&mut mailbox.events);
            self.failure = Some(*failure);
        }
        if mailbox.is_closed {
            return false;
        }

        let last_delivered = mailbox.events.back().map_or(Revision::ZERO, |event| event.entry.revision);
        self.revision = self.revision.max(announced).max(last_delivered);
        self.ready.append(&mut mailbox.events);
        mailbox.bytes = 0;
        true
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.cache.state.write().watchers.remove(&self.watcher);
    }
}
