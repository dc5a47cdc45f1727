//! The watch cache of one resource: its objects, its recent history and its watchers.
//!
//! Invariants:
//! - The objects are exactly the store's at `revision`, but for those that cannot be decoded, which are named.
//! - A watcher gets every change after its start, once and in order, until it is closed.
//! - A snapshot is a cheap copy of a persistent map, so no reader holds the lock while it works.
//!
//! The cache does no I/O. `feed` fills it.

mod entry;
mod filter;
mod history;
mod watchers;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use immutable_chunkmap::map::Map;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use history::{Event, History};
use keelson_model::status::{Result, Status};
use watchers::Watchers;

pub use entry::Entry;
pub use filter::Filter;
pub use watchers::{Change, Watch};

/// How long a read waits for the cache to reach a revision.
const MAX_WAIT: Duration = Duration::from_secs(3);
/// A store ignores a progress request while a watch is catching up, so it is repeated, ever more slowly.
const FIRST_ASK_AGAIN: Duration = Duration::from_millis(5);
const LAST_ASK_AGAIN: Duration = Duration::from_millis(100);
/// How many objects an estimate of size looks at.
const SAMPLE: usize = 256;
/// How many entries are kept for a feed that lags.
const MAX_ARRIVING: usize = 256;

type Objects = Map<Arc<str>, Arc<Entry>, 64>;

#[derive(Default)]
pub struct Cache {
    state: RwLock<State>,
    /// Changed only under the write lock, after everything else.
    revision: watch::Sender<i64>,
    /// Counts changes to the objects, where `revision` also counts those to other resources.
    generation: watch::Sender<u64>,
    stopped: watch::Sender<bool>,
    /// Entries by revision, decoded for a write's answer or for the feed, whichever came first, until `objects` has them.
    arriving: Mutex<BTreeMap<i64, Arc<Entry>>>,
    /// Tells the feed that someone waits for a revision that no event may bring.
    pub(crate) wants_progress: Notify,
}

#[derive(Default)]
struct State {
    objects: Objects,
    unreadable: BTreeSet<Arc<str>>,
    history: History,
    watchers: Watchers,
}

/// A key's new content in the store.
pub(crate) struct Update {
    pub key: Arc<str>,
    pub revision: i64,
    pub content: Content,
}

pub(crate) enum Content {
    Object(Arc<Entry>),
    Unreadable,
    Gone,
}

pub struct Snapshot {
    pub revision: i64,
    objects: Objects,
}

#[derive(Clone, Copy)]
pub enum Start {
    /// Every present object as ADDED, then changes.
    State,
    After(i64),
}

impl Cache {
    pub fn revision(&self) -> i64 {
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
        let (first, end) = (crate::resource::key(namespace, ""), format!("{namespace}0"));
        let sample = snapshot.range(&first, (!namespace.is_empty()).then_some(&end)).take(limit.min(SAMPLE));
        match sample.fold((0, 0), |(count, bytes), entry| (count + 1, bytes + entry.json().len())) {
            // There may be any number more, up to all.
            (SAMPLE, bytes) => bytes / SAMPLE * snapshot.objects.len().min(limit),
            (_, bytes) => bytes,
        }
    }

    pub fn get(&self, key: &str) -> Option<Arc<Entry>> {
        self.state.read().objects.get(key).cloned()
    }

    /// This version of an object, if it has been decoded already.
    pub(crate) fn known(&self, key: &str, revision: i64) -> Option<Arc<Entry>> {
        let arriving = self.arriving.lock().get(&revision).filter(|entry| *entry.key == *key).cloned();
        arriving.or_else(|| self.get(key).filter(|cached| cached.revision == revision))
    }

    /// Notes a stored entry that the feed has yet to bring.
    pub(crate) fn expect(&self, entry: &Arc<Entry>) {
        let mut arriving = self.arriving.lock();
        if (1..entry.revision).contains(&self.revision()) && arriving.len() < MAX_ARRIVING {
            arriving.insert(entry.revision, Arc::clone(entry));
        }
    }

    pub fn is_unreadable(&self, key: &str) -> bool {
        self.state.read().unreadable.contains(key)
    }

    /// At most `limit` keys under `prefix` whose values cannot be decoded.
    pub fn unreadable(&self, prefix: &str, limit: usize) -> Vec<Arc<str>> {
        self.state.read().unreadable.iter().filter(|key| key.starts_with(prefix)).take(limit).cloned().collect()
    }

    pub fn snapshot(&self) -> Snapshot {
        let state = self.state.read();
        Snapshot { revision: self.revision(), objects: state.objects.clone() }
    }

    /// `None` unless the history covers `revision`.
    pub fn snapshot_at(&self, revision: i64) -> Option<Snapshot> {
        let state = self.state.read();
        let later = state.history.after(revision).filter(|_| revision <= self.revision())?;
        let mut objects = state.objects.clone();
        drop(state);
        for event in later.iter().rev() {
            put(&mut objects, &event.key, event.old.clone());
        }
        Some(Snapshot { revision, objects })
    }

    /// Whether the cache got to `revision` in time.
    pub async fn reach(&self, revision: i64) -> bool {
        let (mut announced, mut pause) = (self.revision.subscribe(), FIRST_ASK_AGAIN);
        let deadline = Instant::now() + MAX_WAIT;
        while self.revision() < revision && Instant::now() < deadline {
            self.wants_progress.notify_one();
            drop(timeout(pause, announced.wait_for(|announced| *announced >= revision)).await);
            pause = LAST_ASK_AGAIN.min(pause * 2);
        }
        self.revision() >= revision
    }

    pub fn watch(self: &Arc<Self>, filter: Filter, start: Start) -> Result<Watch> {
        let mut state = self.state.write();
        let present = self.revision();
        let (after, objects) = match start {
            Start::State => (present, state.objects.clone()),
            Start::After(revision) => (revision, Objects::new()),
        };
        let Some(missed) = state.history.after(after) else {
            let message = format!("too old resource version: {after} ({})", state.history.oldest);
            return Err(Status::new(StatusCode::GONE, message));
        };
        let watcher = state.watchers.add(filter, after);
        if *self.stopped.borrow() {
            watcher.close();
        }
        drop(state);

        let (filter, snapshot) = (&watcher.filter, Snapshot { revision: present, objects });
        let prefix = filter.prefix();
        let initial = snapshot.range(&prefix, None).take_while(|entry| entry.key.starts_with(&prefix));
        let initial = initial.filter(|entry| filter.matches(entry)).map(|entry| (Change::Added, Arc::clone(entry)));
        let ready = initial.chain(missed.iter().filter_map(|event| event.seen_through(filter))).collect();
        Ok(Watch { cache: Arc::clone(self), watcher, ready, revision: after.max(present) })
    }

    /// Starts over from a full read. Watchers are closed, since they may have missed changes.
    pub(crate) fn replace(&self, updates: Vec<Update>, revision: i64) {
        let (mut objects, mut unreadable) = (Objects::new(), BTreeSet::new());
        for Update { key, content, .. } in updates {
            match content {
                Content::Object(entry) => drop(objects.insert_cow(key, entry)),
                Content::Unreadable => drop(unreadable.insert(key)),
                Content::Gone => {}
            }
        }
        let mut state = self.state.write();
        state.watchers.close_all();
        (state.objects, state.unreadable, state.history) = (objects, unreadable, History::starting_at(revision));
        self.generation.send_modify(|generation| *generation += 1);
        self.revision.send_replace(revision);
        self.arriving.lock().clear();
    }

    /// Takes, in order, every change up to `revision` that the cache has not had yet.
    pub(crate) fn advance(&self, updates: Vec<Update>, revision: i64) {
        let mut state = self.state.write();
        let (before, changed) = (self.revision(), !updates.is_empty());
        for Update { key, revision, content } in updates.into_iter().filter(|update| update.revision > before) {
            state.unreadable.remove(&key);
            let new = match content {
                Content::Object(entry) => Some(entry),
                Content::Unreadable => {
                    state.unreadable.insert(Arc::clone(&key));
                    None
                }
                Content::Gone => None,
            };
            let old = put(&mut state.objects, &key, new.clone());
            let event = Event::new(key, revision, old, new);
            state.watchers.deliver(&event);
            state.history.push(event);
        }
        state.history.trim();
        if changed {
            self.generation.send_modify(|generation| *generation += 1);
        }
        self.revision.send_replace(revision.max(before));
        self.arriving.lock().retain(|arriving, _| *arriving > revision);
    }

    /// Ends every watch, present and future.
    pub(crate) fn stop(&self) {
        let mut state = self.state.write();
        self.stopped.send_replace(true);
        state.watchers.close_all();
    }
}

impl Snapshot {
    pub fn range<'a>(&'a self, first: &'a str, end: Option<&'a str>) -> impl Iterator<Item = &'a Arc<Entry>> {
        let bounds = (Bound::Included(first), end.map_or(Bound::Unbounded, Bound::Excluded));
        self.objects.range::<str, _>(bounds).map(|(_, entry)| entry)
    }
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
