//! The watch cache of one resource: its objects, its recent history and its watchers.
//!
//! Invariants:
//! - Each key that the store has at `revision` is either among the objects or among the unreadable values.
//! - The unreadable values are the same throughout the history, which starts over when they change.
//! - A watcher gets every change after its start, once and in order, until it is closed. It fails when a value that
//!   it might want becomes unreadable, so that is never taken for a deletion.
//! - A snapshot is a cheap copy of a persistent map, so no reader holds the lock while it works.
//!
//! The cache does no I/O. `reflector` fills it.

mod entry;
mod filter;
mod history;
mod unreadable;
mod watchers;

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::time::Duration;

use immutable_chunkmap::map::Map;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::Revision;
use history::History;
use keelson_model::status::Result;
use watchers::Watchers;

pub use entry::Entry;
pub use filter::{Filter, Selectors};
pub(crate) use history::Event;
pub(crate) use unreadable::{Cause, Unreadable};
pub use watchers::{EventQueue, EventType, Watch, WatchEvent};

/// How long a read waits for the cache to reach a revision.
const MAX_WAIT: Duration = Duration::from_secs(3);
/// A store ignores a progress request while a watch is catching up, so it is repeated, ever more slowly.
const FIRST_ASK_AGAIN: Duration = Duration::from_millis(5);
const LAST_ASK_AGAIN: Duration = Duration::from_millis(100);
/// How many objects an estimate of size looks at.
const SAMPLE: usize = 256;
/// How many entries are kept for a reflector that lags.
const MAX_ARRIVING: usize = 256;
/// How many objects a scan passes between two looks at the clock.
const SCAN_STEP: usize = 256;

type Objects = Map<Arc<str>, Arc<Entry>, 64>;
type Unreadables = Map<Arc<str>, Arc<Unreadable>, 64>;

#[derive(Default)]
pub struct WatchCache {
    state: RwLock<State>,
    /// Changed only under the write lock, after everything else.
    revision: watch::Sender<Revision>,
    /// Counts changes to the objects, where `revision` also counts those to other resources.
    generation: watch::Sender<u64>,
    stopped: watch::Sender<bool>,
    /// Entries by revision, decoded for a write's answer or for the reflector, whichever came first, until `objects` has them.
    arriving: Mutex<BTreeMap<Revision, Arc<Entry>>>,
    /// Tells the reflector that someone waits for a revision that no event may bring.
    pub(crate) wants_progress: Arc<Notify>,
    /// Tells the reflector that there are unreadable values to try again.
    pub(crate) wants_retry: Notify,
}

#[derive(Default)]
struct State {
    objects: Objects,
    unreadable: Unreadables,
    history: History,
    watchers: Watchers,
}

/// A key's new content in the store.
pub(crate) struct Update {
    pub key: Arc<str>,
    pub revision: Revision,
    pub content: Content,
}

pub(crate) enum Content {
    Object(Arc<Entry>),
    Unreadable(Arc<Unreadable>),
    Gone,
}

pub struct Snapshot {
    pub revision: Revision,
    objects: Objects,
    unreadable: Unreadables,
}

#[derive(Clone, Copy)]
pub enum Start {
    /// Every present object as ADDED, then changes.
    State,
    /// The same, but without the values that are unreadable. The watch is closed when those change.
    ReadableState,
    After(Revision),
}

impl WatchCache {
    pub fn revision(&self) -> Revision {
        *self.revision.borrow()
    }

    pub fn generation(&self) -> u64 {
        *self.generation.borrow()
    }

    /// Its `changed` completes when an object has changed.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.generation.subscribe()
    }

    pub async fn stopped(&self) {
        drop(self.stopped.subscribe().wait_for(|stopped| *stopped).await);
    }

    pub fn count(&self) -> usize {
        self.state.read().objects.len()
    }

    /// About the size of the first `limit` objects in a namespace, or in all for `""`. It looks at only a few.
    pub fn estimate_bytes(&self, namespace: &str, limit: usize) -> usize {
        let snapshot = self.snapshot();
        let first = crate::resource::key(namespace, "");
        let end = format!("{namespace}0");
        let sample = snapshot.range(&first, (!namespace.is_empty()).then_some(&end)).take(limit.min(SAMPLE));
        match sample.fold((0, 0), |(count, bytes), entry| (count + 1, bytes + entry.json().len())) {
            // There may be any number more, up to all.
            (SAMPLE, bytes) => bytes / SAMPLE * snapshot.objects.len().min(limit),
            (_, bytes) => bytes,
        }
    }

    /// The oldest revision that the history can resume a watch from.
    pub(crate) fn oldest(&self) -> Revision {
        self.state.read().history.oldest
    }

    pub(crate) fn has_room_in_history(&self) -> bool {
        self.state.read().history.is_half_empty()
    }

    /// Takes every change after the start of `revisions` and up to its end, if the history still begins at that end.
    /// None of them may involve an unreadable value.
    pub(crate) fn extend_history(&self, revisions: Range<Revision>, events: Vec<Event>) {
        let mut state = self.state.write();
        if state.history.oldest == revisions.end {
            state.history.extend_back(revisions.start, events);
        }
    }

    pub(crate) fn has_watchers(&self) -> bool {
        !self.state.read().watchers.is_empty()
    }

    /// `None` proves nothing, since the value may be unreadable. The caller must then ask the store.
    pub fn get(&self, key: &str) -> Option<Arc<Entry>> {
        self.state.read().objects.get(key).cloned()
    }

    /// `None` if the object is absent, and an error if its value is unreadable.
    pub(crate) fn lookup(&self, key: &str) -> Result<Option<Arc<Entry>>> {
        let state = self.state.read();
        match state.objects.get(key) {
            Some(entry) => Ok(Some(Arc::clone(entry))),
            None => state.unreadable.get(key).map_or(Ok(None), |unreadable| Err(unreadable.status())),
        }
    }

    /// This version of an object, if it has been decoded already.
    pub fn known(&self, key: &str, revision: Revision) -> Option<Arc<Entry>> {
        let arriving = self.arriving.lock().get(&revision).filter(|entry| *entry.key == *key).cloned();
        arriving.or_else(|| self.get(key).filter(|cached| cached.revision == revision))
    }

    /// Notes a stored entry that the reflector has yet to bring.
    pub fn expect(&self, entry: &Arc<Entry>) {
        let mut arriving = self.arriving.lock();
        if (Revision::new(1)..entry.revision).contains(&self.revision()) && arriving.len() < MAX_ARRIVING {
            arriving.insert(entry.revision, Arc::clone(entry));
        }
    }

    pub fn unreadable_count(&self) -> usize {
        self.state.read().unreadable.len()
    }

    pub fn snapshot(&self) -> Snapshot {
        let state = self.state.read();
        Snapshot {
            revision: self.revision(),
            objects: state.objects.clone(),
            unreadable: state.unreadable.clone(),
        }
    }

    /// `None` unless the history covers `revision`.
    pub fn snapshot_at(&self, revision: Revision) -> Option<Snapshot> {
        let state = self.state.read();
        let later = state.history.after(revision).filter(|_| revision <= self.revision())?;
        let mut objects = state.objects.clone();
        let unreadable = state.unreadable.clone();
        drop(state);
        for event in later.iter().rev() {
            keelson_offload::move_if_slow();
            put(&mut objects, &event.key, event.old.clone());
        }
        Some(Snapshot { revision, objects, unreadable })
    }

    /// Whether the cache got to `revision` in time.
    pub async fn wait_for_revision(&self, revision: Revision) -> bool {
        let mut announced = self.revision.subscribe();
        let mut pause = FIRST_ASK_AGAIN;
        let deadline = Instant::now() + MAX_WAIT;
        while self.revision() < revision && Instant::now() < deadline {
            self.wants_progress.notify_one();
            drop(timeout(pause, announced.wait_for(|announced| *announced >= revision)).await);
            pause = LAST_ASK_AGAIN.min(pause * 2);
        }
        self.revision() >= revision
    }

    /// `None` if the history does not reach back to the start. An error if a value that may match is unreadable.
    pub fn watch(self: &Arc<Self>, filter: Arc<Filter>, start: Start) -> Result<Option<Watch>> {
        let mut state = self.state.write();
        let present = self.revision();
        let (after, objects) = match start {
            Start::State | Start::ReadableState => (present, state.objects.clone()),
            Start::After(revision) => (revision, Objects::new()),
        };
        let Some(missed) = state.history.after(after) else {
            return Ok(None);
        };
        let snapshot = Snapshot { revision: present, objects, unreadable: state.unreadable.clone() };
        let skips_unreadable = matches!(start, Start::ReadableState);
        let watcher = state.watchers.add(Arc::clone(&filter), after, skips_unreadable);
        if *self.stopped.borrow() {
            watcher.close();
        }
        drop(state);

        // Made first, so that a return takes the watcher out again.
        let mut watch = Watch::new(Arc::clone(self), watcher, after.max(present));
        let prefix = filter.prefix();
        if !skips_unreadable && let Some(unreadable) = snapshot.unreadable_matching(&filter, &prefix).next() {
            return Err(unreadable.status());
        }
        let initial = snapshot.range(&prefix, None).take_while(|entry| entry.key.starts_with(&prefix));
        let initial = initial
            .filter(|entry| filter.matches(entry))
            .map(|entry| WatchEvent { event_type: EventType::Added, entry: Arc::clone(entry) });
        watch.ready = initial.chain(paced(missed.iter()).filter_map(|event| event.seen_through(&filter))).collect();
        Ok(Some(watch))
    }

    /// Starts over from a full read. Watchers are closed, since they may have missed changes.
    pub(crate) fn replace(&self, updates: Vec<Update>, revision: Revision) {
        let mut objects = Objects::new();
        let mut unreadable = Unreadables::new();
        for Update { key, content, .. } in paced(updates.into_iter()) {
            match content {
                Content::Object(entry) => drop(objects.insert_cow(key, entry)),
                Content::Unreadable(value) => drop(unreadable.insert_cow(key, value)),
                Content::Gone => {}
            }
        }
        let mut state = self.state.write();
        state.watchers.close_all();
        state.objects = objects;
        state.unreadable = unreadable;
        state.history = History::starting_at(revision);
        self.generation.send_modify(|generation| *generation += 1);
        self.revision.send_replace(revision);
        self.arriving.lock().clear();
        self.wants_retry.notify_one();
    }

    /// Takes, in order, every change up to `revision` that the cache has not had yet.
    pub(crate) fn advance(&self, updates: Vec<Update>, revision: Revision) {
        let mut state = self.state.write();
        let before = self.revision();
        let changed = !updates.is_empty();
        for Update { key, revision, content } in updates.into_iter().filter(|update| update.revision > before) {
            match content {
                Content::Object(entry) => state.change(key, revision, Some(entry)),
                Content::Gone => state.change(key, revision, None),
                Content::Unreadable(unreadable) => {
                    state.lose(key, revision, unreadable);
                    self.wants_retry.notify_one();
                }
            }
        }
        state.history.trim();
        if changed {
            self.generation.send_modify(|generation| *generation += 1);
        }
        self.revision.send_replace(revision.max(before));
        self.arriving.lock().retain(|arriving, _| *arriving > revision);
    }

    /// Takes the objects of values that were unreadable, unless their keys have changed since.
    pub(crate) fn recover(&self, mut entries: Vec<Arc<Entry>>) {
        let mut state = self.state.write();
        let awaited = |key: &str| state.unreadable.get(key).map(|unreadable| Revision::of_key(&unreadable.stored));
        entries.retain(|entry| awaited(&entry.key) == Some(entry.revision));
        if entries.is_empty() {
            return;
        }
        for entry in entries {
            state.unreadable.remove_cow(&entry.key);
            state.objects.insert_cow(Arc::clone(&entry.key), entry);
        }
        state.restart_history(self.revision());
        self.generation.send_modify(|generation| *generation += 1);
    }

    /// Ends every watch, present and future.
    pub(crate) fn stop(&self) {
        let mut state = self.state.write();
        self.stopped.send_replace(true);
        state.watchers.close_all();
    }
}

impl State {
    fn change(&mut self, key: Arc<str>, revision: Revision, new: Option<Arc<Entry>>) {
        let old = put(&mut self.objects, &key, new.clone());
        if self.unreadable.get(&key).is_some() {
            // What the key held before is not known, so there is no event. Nor is there a watcher that would want one.
            self.unreadable.remove_cow(&key);
            return self.restart_history(revision);
        }
        let event = Event::new(key, revision, old, new);
        self.watchers.deliver(&event);
        self.history.push(event);
    }

    fn lose(&mut self, key: Arc<str>, revision: Revision, unreadable: Arc<Unreadable>) {
        self.objects.remove_cow(&key);
        self.restart_history(revision);
        self.watchers.fail(&key, &unreadable.status());
        self.unreadable.insert_cow(key, unreadable);
    }

    /// For when the unreadable values have changed.
    fn restart_history(&mut self, revision: Revision) {
        self.history = History::starting_at(revision);
        self.watchers.close_skipping();
    }
}

impl Snapshot {
    /// The readable objects. The caller must also ask for the unreadable values, or have a reason not to.
    pub(crate) fn range<'a>(&'a self, first: &'a str, end: Option<&'a str>) -> impl Iterator<Item = &'a Arc<Entry>> {
        let bounds = (Bound::Included(first), end.map_or(Bound::Unbounded, Bound::Excluded));
        paced(self.objects.range::<str, _>(bounds)).map(|(_, entry)| entry)
    }

    /// The unreadable values whose keys begin with `prefix`.
    pub(crate) fn unreadable<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Arc<Unreadable>)> {
        let onward = paced(self.unreadable.range::<str, _>((Bound::Included(prefix), Bound::Unbounded)));
        onward
            .map(|(key, unreadable)| (&**key, unreadable))
            .take_while(move |(key, _)| key.starts_with(prefix))
    }

    /// Those of them that may be objects which `filter` matches.
    pub(crate) fn unreadable_matching<'a>(
        &'a self,
        filter: &'a Filter,
        prefix: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Unreadable>> {
        self.unreadable(prefix)
            .filter(|(key, _)| filter.may_match(key))
            .map(|(_, unreadable)| unreadable)
    }

    /// Fails if a value whose key begins with `prefix` is unreadable.
    pub(crate) fn check_whole(&self, prefix: &str) -> Result<()> {
        self.unreadable(prefix).next().map_or(Ok(()), |(_, unreadable)| Err(unreadable.status()))
    }
}

/// Lets a scan that turns out to be long leave the threads that serve connections.
fn paced<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    items.zip(1_usize..).map(|(item, count)| {
        if count.is_multiple_of(SCAN_STEP) {
            keelson_offload::move_if_slow();
        }
        item
    })
}

/// Sets or removes a key, and gives what it held.
fn put(objects: &mut Objects, key: &Arc<str>, entry: Option<Arc<Entry>>) -> Option<Arc<Entry>> {
    match entry {
        Some(entry) => objects.insert_cow(Arc::clone(key), entry),
        None => objects.remove_cow(key),
    }
}

#[cfg(test)]
mod tests;
