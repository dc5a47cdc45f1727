//! The cache's end of its watches, which hands each change to the watchers that want it.
//!
//! No watcher is ever waited for. One that falls behind is closed, and its client resumes from the last event it got.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use keelson_model::status::Status;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::filter::{Field, FieldValue};
use super::{Event, EventQueue, Filter, Start, WatchEvent};
use crate::Revision;

/// How much JSON may wait for one watcher. The bytes are shared with the cache and the other watchers.
const MAX_WAITING_BYTES: usize = 16 << 20;

/// What the cache and one [`super::Watch`] share.
pub(super) struct Watcher {
    pub filter: Arc<Filter>,
    /// Only later changes are delivered. A client may resume from a revision that the cache has yet to reach.
    after: Revision,
    /// Whether the watch began with [`Start::ReadableState`].
    skips_unreadable: bool,
    pub mailbox: Mutex<Mailbox>,
    pub mailbox_changed: Notify,
}

/// What the cache has delivered and the reader has yet to collect.
#[derive(Default)]
pub(super) struct Mailbox {
    pub events: EventQueue,
    /// The size of the JSON in `events`.
    pub bytes: usize,
    /// How many watchers got the last change that this one got.
    pub recipient_count: u32,
    /// Once this is set, no event is added.
    pub is_closed: bool,
    /// The error to send after `events`. It is set only together with `is_closed`.
    pub failure: Option<Box<Status>>,
}

impl Watcher {
    pub fn new(filter: Arc<Filter>, after: Revision, start: Start) -> Self {
        let skips_unreadable = matches!(start, Start::ReadableState);
        Self { filter, after, skips_unreadable, mailbox: Mutex::default(), mailbox_changed: Notify::new() }
    }

    fn deliver(&self, event: WatchEvent, recipient_count: u32) {
        let mut mailbox = self.mailbox.lock();
        mailbox.bytes += event.entry.json().len();
        mailbox.recipient_count = recipient_count;
        if mailbox.is_closed || mailbox.bytes > MAX_WAITING_BYTES {
            drop(mailbox);
            self.close();
            return;
        }
        mailbox.events.push_back(event);
        self.mailbox_changed.notify_one();
    }

    /// Ends the watch without an error, and drops the events that were waiting.
    pub fn close(&self) {
        *self.mailbox.lock() = Mailbox { is_closed: true, ..Mailbox::default() };
        self.mailbox_changed.notify_one();
    }

    /// Ends the watch with an error, which the reader gets after the events that were waiting.
    fn fail(&self, failure: &Status) {
        let mut mailbox = self.mailbox.lock();
        if !mailbox.is_closed {
            mailbox.is_closed = true;
            mailbox.failure = Some(Box::new(failure.clone()));
        }
        self.mailbox_changed.notify_one();
    }
}

/// A cache's watchers, indexed so that a change visits few that do not want it.
///
/// A kubelet, say, watches the pods whose `spec.nodeName` is its own. Its watcher is in the bucket of that field and
/// value, and a change to a pod looks only in the buckets of that pod's own values.
#[derive(Default)]
pub(super) struct Watchers {
    /// By the hash of [`Filter::index_key`]. A collision only costs a visit, since every filter is still asked. No
    /// bucket is empty.
    buckets: HashMap<u64, Vec<Arc<Watcher>>>,
}

impl Watchers {
    pub fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    pub fn add(&mut self, watcher: Arc<Watcher>) {
        let hash = self.hash(watcher.filter.index_key());
        self.buckets.entry(hash).or_default().push(watcher);
    }

    /// Does nothing if the watcher was removed when it was ended.
    pub fn remove(&mut self, watcher: &Arc<Watcher>) {
        let hash = self.hash(watcher.filter.index_key());
        let Some(bucket) = self.buckets.get_mut(&hash) else { return };
        bucket.retain(|other| !Arc::ptr_eq(other, watcher));
        if bucket.is_empty() {
            self.buckets.remove(&hash);
        }
    }

    pub fn deliver(&self, event: &Event) {
        if self.is_empty() {
            return;
        }
        let mut deliveries = Vec::new();
        for hash in self.hashes_for(event) {
            for watcher in self.buckets.get(&hash).into_iter().flatten() {
                if event.revision > watcher.after
                    && let Some(watch_event) = event.seen_through(&watcher.filter)
                {
                    deliveries.push((watcher, watch_event));
                }
            }
        }

        let recipient_count = deliveries.len() as u32;
        for (watcher, watch_event) in deliveries {
            watcher.deliver(watch_event, recipient_count);
        }
    }

    /// Ends, with `failure`, the watchers that might want the object at `key`.
    pub fn fail_matching(&mut self, key: &str, failure: &Status) {
        for watcher in self.remove_where(|watcher| watcher.filter.may_match(key)) {
            watcher.fail(failure);
        }
    }

    pub fn close_those_skipping_unreadable(&mut self) {
        for watcher in self.remove_where(|watcher| watcher.skips_unreadable) {
            watcher.close();
        }
    }

    pub fn close_all(&mut self) {
        for watcher in self.remove_where(|_| true) {
            watcher.close();
        }
    }

    /// The buckets whose watchers may want `event`, each once.
    fn hashes_for(&self, event: &Event) -> Vec<u64> {
        let mut hashes = vec![self.hash(None)];
        for entry in event.old.iter().chain(&event.new) {
            let hash_of = |field: Field| self.hash(Some(FieldValue { field, value: field.of(entry) }));
            hashes.extend(Field::all_of(entry).map(hash_of));
        }
        hashes.sort_unstable();
        hashes.dedup();
        hashes
    }

    fn hash(&self, index_key: Option<FieldValue>) -> u64 {
        self.buckets.hasher().hash_one(index_key)
    }

    fn remove_where(&mut self, should_remove: impl Fn(&Watcher) -> bool) -> Vec<Arc<Watcher>> {
        let mut removed = Vec::new();
        self.buckets.retain(|_, bucket| {
            removed.extend(bucket.extract_if(.., |watcher| should_remove(watcher)));
            !bucket.is_empty()
        });
        removed
    }
}
