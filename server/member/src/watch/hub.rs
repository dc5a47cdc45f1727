//! Delivers new events to live watchers.
//!
//! The watchers are in an interval tree, so a change costs only those that watch its key. The tree is copy-on-write. A
//! dispatch works on a copy of it, and streams can register and unregister watchers meanwhile.
//!
//! A thread that holds an inbox's lock may take the registry's lock, but never the other way round.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use keelson_engine::btree::{Item, Tree};
use keelson_engine::{Error, Revision, View};
use parking_lot::Mutex;

use super::event::{Event, Filter, PrevKv};
use super::inbox::{Batch, Inbox};
use crate::ranges::RangeEnd;

/// The live watchers of all of one member's streams.
pub struct Hub {
    registry: Mutex<Registry>,
    /// Every live watcher's events through this revision have been put in its inbox. It never exceeds
    /// [`Registry::claimed`], and is raised only after those events are there.
    delivered: AtomicI64,
    /// Whether the registry has any watcher. It is written under the registry's lock, and can be read without.
    has_watchers: AtomicBool,
    request_dispatch: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct Registry {
    watchers: Tree<TreeItem>,
    /// How many items `watchers` has.
    watcher_count: usize,
    last_serial: u64,
    /// The newest revision that a dispatch has begun on. That dispatch has already copied the tree, so a watcher that
    /// still needs this revision cannot go live.
    claimed: Revision,
    /// The streams to wake after the next dispatch, because they owe a progress report.
    awaiting_dispatch: Vec<Weak<Inbox>>,
}

/// A watcher's entry in the hub. It lasts from when the watcher goes live until it falls behind or is cancelled.
///
/// A watcher gets a new registration each time that it goes live, which tells current deliveries from stale ones.
pub(super) struct Registration {
    pub watch_id: i64,
    filter: Arc<Filter>,
    /// The first revision whose events the hub delivers.
    first_revision: Revision,
    inbox: Arc<Inbox>,
    position: Position,
}

/// Where a registration is in the tree.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    first_key: Arc<[u8]>,
    /// Unique to the registration, since several may have the same first key.
    serial: u64,
}

#[derive(Clone)]
struct TreeItem {
    registration: Arc<Registration>,
    /// The end of the watched range.
    end: Arc<RangeEnd>,
}

impl Item for TreeItem {
    type Position = Position;
    /// The furthest end of any range below a node. A search skips the nodes whose ranges all end before its key.
    type Summary = Arc<RangeEnd>;

    fn position(&self) -> &Position {
        &self.registration.position
    }

    fn summary(&self) -> Arc<RangeEnd> {
        self.end.clone()
    }

    fn merge(furthest: &mut Arc<RangeEnd>, other: &Arc<RangeEnd>) {
        if other > furthest {
            *furthest = other.clone();
        }
    }
}

impl Hub {
    /// The hub calls `request_dispatch` when it gets its first watcher. The driver must then dispatch the newest view,
    /// since it may have skipped that view while there were no watchers.
    pub fn new(request_dispatch: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            registry: Mutex::default(),
            delivered: AtomicI64::new(0),
            has_watchers: AtomicBool::new(false),
            request_dispatch: Box::new(request_dispatch),
        }
    }

    /// Whether any watcher is live. If none is, a view that has just been published need not be dispatched.
    pub fn has_watchers(&self) -> bool {
        self.has_watchers.load(SeqCst)
    }

    /// How many watchers are live.
    pub fn watcher_count(&self) -> usize {
        self.registry.lock().watcher_count
    }

    /// The revision through which every live watcher's events have been delivered to its stream.
    pub fn delivered(&self) -> Revision {
        Revision(self.delivered.load(SeqCst))
    }

    /// Delivers the changes between the last dispatch and `view`. Views may be skipped, but calls must not overlap.
    ///
    /// If the changes are compacted or unreadable, every watcher falls behind, and finds out for itself what it is
    /// missing when it tries to catch up.
    pub fn dispatch(&self, view: &View) -> Result<(), Error> {
        let through = view.revision();
        let mut registry = self.registry.lock();
        if through <= registry.claimed {
            return Ok(());
        }
        let from = registry.claimed.next();
        registry.claimed = through;
        let watchers = registry.watchers.clone();
        drop(registry);

        let mut dispatch = Dispatch { hub: self, from, through, inboxes_to_wake: Vec::new() };
        let result = dispatch.deliver_changes(view, &watchers);
        self.delivered.fetch_max(through.0, SeqCst);

        let mut inboxes_to_wake = dispatch.inboxes_to_wake;
        inboxes_to_wake.append(&mut self.registry.lock().awaiting_dispatch);
        for inbox in inboxes_to_wake.iter().filter_map(Weak::upgrade) {
            inbox.changed.notify_one();
        }
        result
    }

    /// Makes live a watcher that needs the events from revision `next` on. Returns `None` if a dispatch has begun on
    /// that revision already. `published` is any revision that has been published.
    pub(super) fn register(
        &self,
        watch_id: i64,
        filter: &Arc<Filter>,
        next: Revision,
        inbox: &Arc<Inbox>,
        published: Revision,
    ) -> Option<Arc<Registration>> {
        let mut registry = self.registry.lock();
        if next <= registry.claimed {
            return None;
        }
        if registry.watcher_count == 0 {
            // Nothing was dispatched while there were no watchers. The next dispatch need not go through all of that.
            registry.claimed = registry.claimed.max(published.min(next.previous()));
            self.delivered.fetch_max(registry.claimed.0, SeqCst);
        }
        let claimed = registry.claimed;
        let delivered = self.delivered();
        assert!(claimed < next, "a watcher goes live at revision {next}, but dispatching has reached {claimed}");
        assert!(
            delivered <= claimed,
            "revision {delivered} is delivered, but dispatching has reached only {claimed}"
        );

        registry.last_serial += 1;
        let registration = Arc::new(Registration {
            watch_id,
            filter: filter.clone(),
            first_revision: next,
            inbox: inbox.clone(),
            position: Position { first_key: filter.span().start().into(), serial: registry.last_serial },
        });
        let end = Arc::new(RangeEnd::of(filter.span()));
        registry.watchers.insert(TreeItem { registration: registration.clone(), end });
        registry.watcher_count += 1;

        let had_watchers = self.has_watchers.swap(true, SeqCst);
        let count = registry.watcher_count;
        assert!(had_watchers == (count > 1), "the hub has {count} watchers now, but has_watchers was {had_watchers}");
        if !had_watchers {
            (self.request_dispatch)();
        }
        Some(registration)
    }

    /// Removes a registration. It may be gone already, since both a dispatch and the stream can remove it.
    pub(super) fn unregister(&self, registration: &Registration) {
        let position = &registration.position;
        let mut registry = self.registry.lock();
        let found = registry.watchers.seek(|other| other < position);
        if found.is_none_or(|item| item.position() != position) {
            return;
        }
        registry.watchers.remove(position);
        assert!(registry.watcher_count > 0, "watcher {} was in a hub that counts none", registration.watch_id);
        registry.watcher_count -= 1;

        let count = registry.watcher_count;
        let is_tree_empty = registry.watchers.summary().is_none();
        assert!(is_tree_empty == (count == 0), "the hub counts {count} watchers, which disagrees with its tree");
        self.has_watchers.store(count > 0, SeqCst);
    }

    /// Has a stream woken after the next dispatch, even if that has no events for it.
    pub(super) fn wake_after_dispatch(&self, inbox: &Arc<Inbox>) {
        let awaiting = &mut self.registry.lock().awaiting_dispatch;
        // Closed streams and repeats are dropped, or the list would grow for as long as nothing is dispatched.
        awaiting.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(inbox));
        awaiting.push(Arc::downgrade(inbox));
    }
}

/// One dispatch of the revisions `from..=through`.
struct Dispatch<'a> {
    hub: &'a Hub,
    from: Revision,
    through: Revision,
    inboxes_to_wake: Vec<Weak<Inbox>>,
}

impl Dispatch<'_> {
    fn deliver_changes(&mut self, view: &View, watchers: &Tree<TreeItem>) -> Result<(), Error> {
        if self.from <= view.history_complete_after() {
            self.put_all_behind(watchers);
            return Ok(());
        }
        match batch_events(view, watchers, self.from) {
            Ok(batches) => {
                for (registration, batch) in batches.into_values() {
                    self.deliver(registration, Some(batch));
                }
                Ok(())
            }
            Err(error) => {
                self.put_all_behind(watchers);
                Err(error)
            }
        }
    }

    fn put_all_behind(&mut self, watchers: &Tree<TreeItem>) {
        for item in watchers.iter() {
            self.deliver(&item.registration, None);
        }
    }

    /// Queues a watcher's events. The watcher falls behind instead if there is no batch, or no room for it.
    fn deliver(&mut self, registration: &Arc<Registration>, batch: Option<Batch>) {
        let mut queue = registration.inbox.lock();
        match batch {
            Some(batch) if queue.has_room_for(&batch) => queue.push_events(registration.clone(), batch, self.through),
            _ => {
                // The inbox stays locked across both calls. Once the last watcher is gone, `register` may raise
                // `delivered`, and the stream must not be able to see that without seeing this notice.
                self.hub.unregister(registration);
                queue.push_fell_behind(registration.clone(), self.from);
            }
        }
        self.inboxes_to_wake.push(Arc::downgrade(&registration.inbox));
    }
}

/// The watchers that have events, each with its batch, by the serial number of the registration.
type Batches<'a> = BTreeMap<u64, (&'a Arc<Registration>, Batch)>;

/// Finds each watcher's events from revision `from` on.
fn batch_events<'a>(view: &View, watchers: &'a Tree<TreeItem>, from: Revision) -> Result<Batches<'a>, Error> {
    let mut batches = Batches::new();
    for change in view.changes(from) {
        let mut registrations = watchers_of(watchers, change.key)
            .filter(|registration| registration.first_revision <= change.revision)
            .peekable();
        // Most changes have no watcher, and their versions are never looked up.
        if registrations.peek().is_none() {
            continue;
        }
        let Some(version) = view.version_of(change) else { continue };

        // Each of the event's two forms is encoded at most once.
        let mut with_prev_kv = None;
        let mut without_prev_kv = None;
        for registration in registrations.filter(|registration| registration.filter.wants_kind_of(version)) {
            let (_, batch) = batches.entry(registration.position.serial).or_insert((registration, Batch::default()));
            if batch.is_oversized() {
                continue;
            }
            let prev_kv = registration.filter.prev_kv;
            let encoded = match prev_kv {
                PrevKv::Include => &mut with_prev_kv,
                PrevKv::Omit => &mut without_prev_kv,
            };
            let event = match encoded {
                Some(event) => event,
                None => encoded.insert(Event::encode(view, change, version, prev_kv)?),
            };
            batch.push(event.clone());
        }
    }
    Ok(batches)
}

/// The registrations whose ranges contain `key`.
fn watchers_of<'a>(watchers: &'a Tree<TreeItem>, key: &[u8]) -> impl Iterator<Item = &'a Arc<Registration>> {
    watchers
        .iter_from(|_position| false, move |furthest_end| furthest_end.is_after(key))
        .take_while(move |item| *item.position().first_key <= *key)
        .filter(move |item| item.end.is_after(key))
        .map(|item| &item.registration)
}
