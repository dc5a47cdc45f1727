//! Hands each change to the watchers that want it. None is ever waited for: one that falls behind is closed.

use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use keelson_model::status::Status;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::filter::Field;
use super::history::Event;
use super::{Entry, Filter, WatchCache};
use crate::Revision;

/// How much may wait for one watcher. The bytes are shared with the cache and the other watchers.
const MAX_WAITING_BYTES: usize = 16 << 20;
/// Most of an event's cost is its write to each watcher's socket. So the more watchers a change goes to, the longer
/// each waits before its next write, and gathers events meanwhile. A change after a quiet spell leaves at once.
const PAUSE_PER_WATCHER: Duration = Duration::from_micros(200);
const PAUSES: std::ops::Range<Duration> = Duration::from_millis(2)..Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    Added,
    Modified,
    Deleted,
}

/// What a watcher is told of one change.
pub struct WatchEvent {
    /// What the change is to this watcher, given its filter.
    pub event_type: EventType,
    /// The new state. For a deletion it is the last state, with the deletion's revision.
    pub entry: Arc<Entry>,
}

pub type EventQueue = VecDeque<WatchEvent>;

/// A client's end of a watch.
pub struct Watch {
    cache: Arc<WatchCache>,
    pub(super) watcher: Arc<Watcher>,
    pub(super) ready: EventQueue,
    revision: Revision,
    failure: Option<Status>,
}

pub(super) struct Watcher {
    pub filter: Arc<Filter>,
    after: Revision,
    skips_unreadable: bool,
    mailbox: Mutex<Mailbox>,
    wake: Notify,
}

#[derive(Default)]
struct Mailbox {
    queue: EventQueue,
    bytes: usize,
    /// How many watchers got the last change that this one did.
    audience: u32,
    closed: bool,
    /// Why nothing follows the queue.
    failure: Option<Box<Status>>,
}

/// Watchers by a hash of the field and value that they pin, so that a change visits few that do not want it.
#[derive(Default)]
pub(super) struct Watchers(HashMap<u64, Vec<Arc<Watcher>>>);

impl Watch {
    pub(super) fn new(cache: Arc<WatchCache>, watcher: Arc<Watcher>, revision: Revision) -> Self {
        Self { cache, watcher, ready: EventQueue::new(), revision, failure: None }
    }

    /// Once the watch is over: what the client is to be told after the events that `pop` still has.
    pub fn take_failure(&mut self) -> Option<Status> {
        self.failure.take()
    }

    /// The next event that has arrived.
    pub fn pop(&mut self) -> Option<WatchEvent> {
        self.ready.pop_front()
    }

    /// The events that `pop` has yet to give.
    pub fn ready(&mut self) -> &mut EventQueue {
        &mut self.ready
    }

    /// Once `pop` has given everything, the client has seen every change up to this revision.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// How long to let events gather after sending some.
    pub fn pause(&self) -> Option<Duration> {
        let pause = PAUSE_PER_WATCHER * self.watcher.mailbox.lock().audience;
        (pause >= PAUSES.start).then(|| pause.min(PAUSES.end))
    }

    /// Waits until `pop` has something. False if the watch is over. Safe to cancel.
    pub async fn refill(&mut self) -> bool {
        while self.catch_up() {
            if !self.ready.is_empty() {
                return true;
            }
            self.watcher.wake.notified().await;
        }
        false
    }

    /// Collects what has arrived, and advances `revision`. False if the watch is over.
    pub fn catch_up(&mut self) -> bool {
        // Read first: the cache delivers a change before it announces its revision.
        let announced = self.cache.revision();
        let mut mailbox = self.watcher.mailbox.lock();
        if let Some(failure) = mailbox.failure.take() {
            self.ready.append(&mut mailbox.queue);
            self.failure = Some(*failure);
        }
        if mailbox.closed {
            return false;
        }
        let last = mailbox.queue.back().map_or(Revision::ZERO, |event| event.entry.revision);
        self.revision = self.revision.max(announced).max(last);
        mailbox.bytes = 0;
        self.ready.append(&mut mailbox.queue);
        true
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.cache.state.write().watchers.remove(&self.watcher);
    }
}

impl Watcher {
    fn deliver(&self, event: WatchEvent, audience: u32) {
        let mut mailbox = self.mailbox.lock();
        (mailbox.bytes, mailbox.audience) = (mailbox.bytes + event.entry.json().len(), audience);
        if mailbox.closed || mailbox.bytes > MAX_WAITING_BYTES {
            drop(mailbox);
            return self.close();
        }
        mailbox.queue.push_back(event);
        self.wake.notify_one();
    }

    /// What was waiting is dropped. The client resumes from the last event that it got.
    pub fn close(&self) {
        *self.mailbox.lock() = Mailbox { closed: true, ..Mailbox::default() };
        self.wake.notify_one();
    }

    /// What was waiting is still given.
    fn fail(&self, failure: &Status) {
        let mut mailbox = self.mailbox.lock();
        if !mailbox.closed {
            mailbox.closed = true;
            mailbox.failure = Some(Box::new(failure.clone()));
        }
        self.wake.notify_one();
    }
}

impl Watchers {
    pub fn add(&mut self, filter: Arc<Filter>, after: Revision, skips_unreadable: bool) -> Arc<Watcher> {
        let watcher =
            Arc::new(Watcher { filter, after, skips_unreadable, mailbox: Mutex::default(), wake: Notify::new() });
        self.0.entry(self.slot(watcher.filter.pinned())).or_default().push(Arc::clone(&watcher));
        watcher
    }

    fn remove(&mut self, watcher: &Arc<Watcher>) {
        let slot = self.slot(watcher.filter.pinned());
        if let Some(watchers) = self.0.get_mut(&slot) {
            watchers.retain(|other| !Arc::ptr_eq(other, watcher));
            if watchers.is_empty() {
                self.0.remove(&slot);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn deliver(&self, event: &Event) {
        if self.is_empty() {
            return;
        }
        let mut slots = vec![self.slot(None)];
        for entry in event.old.iter().chain(&event.new) {
            let fields = [Field::Name, Field::Namespace].into_iter().chain((0..entry.fields.len()).map(Field::Own));
            slots.extend(fields.map(|field| self.slot(Some((field, field.of(entry))))));
        }
        slots.sort_unstable();
        slots.dedup();
        let watchers = slots.iter().filter_map(|slot| self.0.get(slot)).flatten();
        let watchers = watchers.filter(|watcher| event.revision > watcher.after);
        let wanted =
            Vec::from_iter(watchers.filter_map(|watcher| Some((watcher, event.seen_through(&watcher.filter)?))));
        let audience = wanted.len() as u32;
        wanted.into_iter().for_each(|(watcher, event)| watcher.deliver(event, audience));
    }

    /// Ends the watchers that might want the object at `key`.
    pub fn fail(&mut self, key: &str, failure: &Status) {
        for watcher in self.take(|watcher| watcher.filter.may_match(key)) {
            watcher.fail(failure);
        }
    }

    /// Ends the watchers that leave out what is unreadable.
    pub fn close_skipping(&mut self) {
        for watcher in self.take(|watcher| watcher.skips_unreadable) {
            watcher.close();
        }
    }

    fn take(&mut self, is_wanted: impl Fn(&Watcher) -> bool) -> Vec<Arc<Watcher>> {
        let mut taken = Vec::new();
        self.0.retain(|_, watchers| {
            taken.extend(watchers.extract_if(.., |watcher| is_wanted(watcher)));
            !watchers.is_empty()
        });
        taken
    }

    pub fn close_all(&mut self) {
        for watcher in self.take(|_| true) {
            watcher.close();
        }
    }

    fn slot(&self, pinned: Option<(Field, &str)>) -> u64 {
        self.0.hasher().hash_one(pinned)
    }
}
