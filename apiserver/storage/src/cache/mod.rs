//! The watch cache of one resource: its objects, its recent history and its watchers.
//!
//! Invariants:
//! - Each key that the store has at the cache's revision is either among the objects or among the unreadable values.
//! - The revision never goes back, except when a full read replaces everything and closes every watcher.
//! - The history is in the order of revisions, and ends no later than the cache's revision.
//! - The unreadable values are the same throughout the history, which starts over when they change.
//! - A watcher gets every change after its start, once and in order, until it is closed. It fails when a value that
//!   it might want becomes unreadable, so that such a value is never taken for a deletion.
//! - A snapshot is a cheap copy of a persistent map, so no reader holds the lock while it works.
//!
//! The cache does no I/O. The resource's reflector brings it the store's changes, through the methods in `update`.

mod entry;
mod filter;
mod history;
mod snapshot;
mod unreadable;
mod update;
mod watch;
mod watchers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use keelson_model::status::Result;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::{Instant, timeout};

pub use self::entry::Entry;
pub use self::filter::{Filter, Selectors};
pub(crate) use self::history::Event;
use self::history::History;
pub(crate) use self::snapshot::Snapshot;
use self::snapshot::{Objects, UnreadableValues, offload_if_long, set_object};
pub(crate) use self::unreadable::{Cause, Unreadable};
pub(crate) use self::update::{Content, Update};
pub use self::watch::{EventQueue, EventType, Watch, WatchEvent};
use self::watchers::{Watcher, Watchers};
use crate::Revision;
use crate::keys::KeyRange;

/// How long a read waits for the cache to reach a revision.
const REVISION_TIMEOUT: Duration = Duration::from_secs(3);
/// A store ignores a progress request while a watch is catching up. So a waiting read repeats it, at intervals that
/// double from the first of these up to the second.
const MIN_PROGRESS_INTERVAL: Duration = Duration::from_millis(5);
const MAX_PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// How many objects an estimate of size looks at.
const SIZE_SAMPLE: usize = 256;
/// How many decoded entries are kept for a reflector that lags.
const MAX_DECODED_AHEAD: usize = 256;

/// The objects of one resource as of one revision, with the changes that led there and the watchers of those to come.
#[derive(Default)]
pub struct WatchCache {
    state: RwLock<State>,
    /// Zero until the cache is filled. It changes only under the write lock, after `state` and after the watchers have
    /// been given the events up to it.
    revision: Sender<Revision>,
    /// Counts the changes to the objects. `revision` cannot tell of those, since other resources' writes move it too.
    generation: Sender<u64>,
    stopped: Sender<bool>,
    /// Entries that are newer than `revision`, keyed by their mod revision. A write's answer and the reflector need the
    /// same entry, and whichever decodes it first leaves it here for the other.
    decoded_ahead: Mutex<BTreeMap<Revision, Arc<Entry>>>,
    /// Tells the reflector that a read waits for a revision which no event may bring.
    pub(crate) wants_progress: Arc<Notify>,
    /// Tells the reflector that there may be unreadable values to try again.
    pub(crate) wants_retry: Notify,
}

#[derive(Default)]
struct State {
    objects: Objects,
    /// None of these keys is in `objects`.
    unreadable: UnreadableValues,
    history: History,
    watchers: Watchers,
}

/// What a watch begins with.
#[derive(Clone, Copy)]
pub enum Start {
    /// An ADDED event for every present object, and then the changes.
    State,
    /// Like `State`, but unreadable values are left out instead of failing it. The watch is closed when they change.
    ReadableState,
    /// The changes after this revision.
    After(Revision),
}

impl WatchCache {
    /// The cache has every change up to this revision. It is zero until the cache is filled.
    pub fn revision(&self) -> Revision {
        *self.revision.borrow()
    }

    /// A number that grows whenever an object of this resource changes.
    pub fn generation(&self) -> u64 {
        *self.generation.borrow()
    }

    /// A receiver of [`Self::generation`], whose `changed` completes when an object has changed.
    pub fn changes(&self) -> Receiver<u64> {
        self.generation.subscribe()
    }

    /// Completes once the server stops, or the resource is no longer served.
    pub async fn stopped(&self) {
        _ = self.stopped.subscribe().wait_for(|stopped| *stopped).await;
    }

    /// How many readable objects there are.
    pub fn count(&self) -> usize {
        self.state.read().objects.len()
    }

    /// How many stored values cannot be decoded or converted.
    pub fn unreadable_count(&self) -> usize {
        self.state.read().unreadable.len()
    }

    /// About the size in JSON of the first `limit` objects of a namespace, or of all for `""`. It looks at only a few.
    pub fn estimate_bytes(&self, namespace: &str, limit: usize) -> usize {
        let snapshot = self.snapshot();
        let mut sampled = 0;
        let mut sampled_bytes = 0;
        for entry in snapshot.objects_in(&KeyRange::namespace(namespace)).take(limit.min(SIZE_SAMPLE)) {
            sampled += 1;
            sampled_bytes += entry.json().len();
        }
        if sampled < SIZE_SAMPLE {
            return sampled_bytes;
        }
        // The namespace may hold any number more, up to all that the cache has.
        sampled_bytes / SIZE_SAMPLE * snapshot.objects.len().min(limit)
    }

    /// The object at `key`. `None` does not prove it absent, since its value may be unreadable, so the caller must then
    /// ask the store.
    pub fn get(&self, key: &str) -> Option<Arc<Entry>> {
        self.state.read().objects.get(key).cloned()
    }

    /// The object at `key`. `None` if it is absent, and an error if its value is unreadable.
    pub(crate) fn lookup(&self, key: &str) -> Result<Option<Arc<Entry>>> {
        let state = self.state.read();
        if let Some(entry) = state.objects.get(key) {
            return Ok(Some(Arc::clone(entry)));
        }
        match state.unreadable.get(key) {
            Some(unreadable) => Err(unreadable.status()),
            None => Ok(None),
        }
    }

    /// The object that `key` got at `revision`, if it has been decoded already.
    pub fn decoded(&self, key: &str, revision: Revision) -> Option<Arc<Entry>> {
        if let Some(entry) = self.decoded_ahead.lock().get(&revision)
            && *entry.key == *key
        {
            return Some(Arc::clone(entry));
        }
        self.get(key).filter(|cached| cached.revision == revision)
    }

    /// Keeps a stored entry for [`Self::decoded`], if the reflector has yet to bring it.
    pub fn remember_decoded(&self, entry: &Arc<Entry>) {
        let mut decoded_ahead = self.decoded_ahead.lock();
        if self.is_filled_but_behind(entry.revision) && decoded_ahead.len() < MAX_DECODED_AHEAD {
            decoded_ahead.insert(entry.revision, Arc::clone(entry));
        }
    }

    /// Whether the cache is on its way to `revision`. A cache that nobody has filled is not.
    pub(crate) fn is_filled_but_behind(&self, revision: Revision) -> bool {
        let own_revision = self.revision();
        Revision::ZERO < own_revision && own_revision < revision
    }

    /// Waits for the cache to reach `revision`, and says whether it did so in time.
    pub(crate) async fn wait_for_revision(&self, revision: Revision) -> bool {
        let mut announcements = self.revision.subscribe();
        let mut interval = MIN_PROGRESS_INTERVAL;
        let deadline = Instant::now() + REVISION_TIMEOUT;
        while self.revision() < revision && Instant::now() < deadline {
            self.wants_progress.notify_one();
            _ = timeout(interval, announcements.wait_for(|announced| *announced >= revision)).await;
            interval = MAX_PROGRESS_INTERVAL.min(interval * 2);
        }
        self.revision() >= revision
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let state = self.state.read();
        Snapshot {
            revision: self.revision(),
            objects: state.objects.clone(),
            unreadable: state.unreadable.clone(),
        }
    }

    /// A past state, made by undoing the later changes. `None` unless the history covers `revision`.
    pub(crate) fn snapshot_at(&self, revision: Revision) -> Option<Snapshot> {
        let state = self.state.read();
        if revision > self.revision() {
            return None;
        }
        let later_events = state.history.after(revision)?;
        let mut objects = state.objects.clone();
        let unreadable = state.unreadable.clone();
        drop(state);

        for event in later_events.iter().rev() {
            keelson_offload::move_if_slow();
            set_object(&mut objects, &event.key, event.old.clone());
        }
        Some(Snapshot { revision, objects, unreadable })
    }

    /// The oldest revision that a watch can be resumed from.
    pub(crate) fn history_start(&self) -> Revision {
        self.state.read().history.start()
    }

    /// Whether the history uses at most half of its memory, which leaves room for one extension into the past.
    pub(crate) fn has_room_in_history(&self) -> bool {
        self.state.read().history.is_half_empty()
    }

    pub(crate) fn has_watchers(&self) -> bool {
        !self.state.read().watchers.is_empty()
    }

    /// Adds a watcher. `None` if the history does not reach back to `start`. Fails if a value that may match is
    /// unreadable, except for [`Start::ReadableState`].
    pub fn watch(self: &Arc<Self>, filter: Arc<Filter>, start: Start) -> Result<Option<Watch>> {
        // The watcher joins under the same lock as its first events are chosen, so no change falls between the two.
        let mut state = self.state.write();
        let present = self.revision();
        let (after, objects) = match start {
            Start::State | Start::ReadableState => (present, state.objects.clone()),
            Start::After(revision) => (revision, Objects::new()),
        };
        let Some(missed_events) = state.history.after(after) else {
            return Ok(None);
        };
        let initial = Snapshot { revision: present, objects, unreadable: state.unreadable.clone() };
        let skips_unreadable = matches!(start, Start::ReadableState);
        let watcher = Arc::new(Watcher::new(Arc::clone(&filter), after, start));
        state.watchers.add(Arc::clone(&watcher));
        if *self.stopped.borrow() {
            watcher.close();
        }
        drop(state);

        // The `Watch` is made before anything can fail, since dropping it is what removes the watcher.
        let mut watch = Watch::new(Arc::clone(self), watcher, after.max(present));
        let range = filter.namespace_range();
        if !skips_unreadable && let Some(unreadable) = initial.unreadable_matching(&filter, &range.start).next() {
            return Err(unreadable.status());
        }

        let added = |entry: &Arc<Entry>| WatchEvent { event_type: EventType::Added, entry: Arc::clone(entry) };
        let initial_events = initial.objects_in(&range).filter(|entry| filter.matches(entry)).map(added);
        let missed_events = offload_if_long(missed_events.iter()).filter_map(|event| event.seen_through(&filter));
        *watch.ready() = initial_events.chain(missed_events).collect();
        Ok(Some(watch))
    }

    /// Ends every watch, present and future, and the reflector.
    pub(crate) fn stop(&self) {
        let mut state = self.state.write();
        self.stopped.send_replace(true);
        state.watchers.close_all();
    }
}

#[cfg(test)]
mod tests;
