//! Hands each change to the watchers that want it. None is ever waited for: one that falls behind is closed.

use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::filter::Field;
use super::history::Event;
use super::{Cache, Entry, Filter};

/// How much may wait for one watcher. The bytes are shared with the cache and the other watchers.
const MAX_WAITING_BYTES: usize = 16 << 20;
/// Most of an event's cost is its write to each watcher's socket. So the more watchers a change goes to, the longer
/// each waits before its next write, and gathers events meanwhile. A change after a quiet spell leaves at once.
const PAUSE_PER_WATCHER: Duration = Duration::from_micros(200);
const PAUSES: std::ops::Range<Duration> = Duration::from_millis(2)..Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added,
    Modified,
    Deleted,
}

pub(super) type Queue = VecDeque<(Change, Arc<Entry>)>;

/// A client's end of a watch.
pub struct Watch {
    pub(super) cache: Arc<Cache>,
    pub(super) watcher: Arc<Watcher>,
    pub(super) ready: Queue,
    pub(super) revision: i64,
}

pub(super) struct Watcher {
    pub filter: Filter,
    after: i64,
    mailbox: Mutex<Mailbox>,
    wake: Notify,
}

#[derive(Default)]
struct Mailbox {
    queue: Queue,
    bytes: usize,
    /// How many watchers got the last change that this one did.
    audience: u32,
    closed: bool,
}

/// Watchers by a hash of the field and value that they pin, so that a change visits few that do not want it.
#[derive(Default)]
pub(super) struct Watchers(HashMap<u64, Vec<Arc<Watcher>>>);

impl Watch {
    /// The next event that has arrived.
    pub fn pop(&mut self) -> Option<(Change, Arc<Entry>)> {
        self.ready.pop_front()
    }

    /// The objects that `pop` has yet to give.
    pub fn ready(&self) -> impl Iterator<Item = &Entry> {
        self.ready.iter().map(|(_, entry)| &**entry)
    }

    /// Once `pop` has given everything, the client has seen every change up to this revision.
    pub fn revision(&self) -> i64 {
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
        if mailbox.closed {
            return false;
        }
        let last = mailbox.queue.back().map_or(0, |(_, entry)| entry.revision);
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
    fn deliver(&self, change: Change, entry: Arc<Entry>, audience: u32) {
        let mut mailbox = self.mailbox.lock();
        (mailbox.bytes, mailbox.audience) = (mailbox.bytes + entry.json().len(), audience);
        if mailbox.closed || mailbox.bytes > MAX_WAITING_BYTES {
            drop(mailbox);
            return self.close();
        }
        mailbox.queue.push_back((change, entry));
        self.wake.notify_one();
    }

    /// What was waiting is dropped. The client resumes from the last event that it got.
    pub fn close(&self) {
        *self.mailbox.lock() = Mailbox { closed: true, ..Mailbox::default() };
        self.wake.notify_one();
    }
}

impl Watchers {
    pub fn add(&mut self, filter: Filter, after: i64) -> Arc<Watcher> {
        let watcher = Arc::new(Watcher { filter, after, mailbox: Mutex::default(), wake: Notify::new() });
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

    pub fn deliver(&self, event: &Event) {
        if self.0.is_empty() {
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
        wanted.into_iter().for_each(|(watcher, (change, entry))| watcher.deliver(change, entry, audience));
    }

    pub fn close_all(&mut self) {
        mem::take(&mut self.0).values().flatten().for_each(|watcher| watcher.close());
    }

    fn slot(&self, pinned: Option<(Field, &str)>) -> u64 {
        self.0.hasher().hash_one(pinned)
    }
}
