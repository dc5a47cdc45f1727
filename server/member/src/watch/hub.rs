//! Hands new events to live watchers. They are in an interval tree, so a change costs only those who watch its key.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use keelson_engine::btree::{Item, Tree};
use keelson_engine::{Error, Revision, View};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::event::{self, Event, Interest};
use crate::ranges::End;

/// What may wait for one stream. Each event counts for its bytes and its place in the queue.
const INBOX_BYTES: usize = 8 << 20;
const EVENT_OVERHEAD_BYTES: usize = 128;

/// What the hub has for one stream.
#[derive(Default)]
pub(super) struct Inbox {
    queue: Mutex<(VecDeque<Delivery>, usize)>,
    pub changed: Notify,
}

pub(super) struct Delivery {
    pub watcher: Arc<Live>,
    pub news: News,
}

pub(super) enum News {
    /// All that the watcher wants, up to a revision.
    Events { events: Vec<Event>, through: Revision },
    /// It is no longer live, and has been given everything before this revision.
    Behind(Revision),
}

impl Inbox {
    pub fn take(&self) -> VecDeque<Delivery> {
        std::mem::take(&mut *self.queue.lock()).0
    }
}

/// One spell of a watcher as a live one.
pub(super) struct Live {
    pub id: i64,
    interest: Arc<Interest>,
    from: Revision,
    inbox: Arc<Inbox>,
    position: Position,
}

/// The first key watched, and a number that tells apart those who share it.
type Position = (Arc<[u8]>, u64);

#[derive(Clone)]
struct Registered(Arc<Live>, Arc<End>);

impl Item for Registered {
    type Position = Position;
    /// The furthest end.
    type Summary = Arc<End>;

    fn position(&self) -> &Position {
        &self.0.position
    }
    fn summary(&self) -> Arc<End> {
        self.1.clone()
    }
    fn merge(furthest: &mut Arc<End>, other: &Arc<End>) {
        if other > furthest {
            *furthest = other.clone();
        }
    }
}

#[derive(Default)]
struct Registry {
    watchers: Tree<Registered>,
    count: usize,
    numbers: u64,
    /// The last revision that a dispatch has begun on. Whoever still needs that one cannot go live.
    claimed: Revision,
    /// Streams to wake after the next dispatch, because they owe a progress report.
    waiting: Vec<Weak<Inbox>>,
}

pub struct Hub {
    registry: Mutex<Registry>,
    /// Every live watcher's events up to here are in its inbox.
    delivered: AtomicI64,
    active: AtomicBool,
    nudge: Box<dyn Fn() + Send + Sync>,
}

/// One watcher's share of a dispatch.
struct Parcel<'a> {
    watcher: &'a Arc<Live>,
    events: Vec<Event>,
    bytes: usize,
}

impl Hub {
    /// `nudge` asks the driver to dispatch the newest view.
    pub fn new(nudge: impl Fn() + Send + Sync + 'static) -> Self {
        let (registry, delivered, active) = Default::default();
        Self { registry, delivered, active, nudge: Box::new(nudge) }
    }

    /// If not, a view that has just been published need not be dispatched.
    pub fn has_watchers(&self) -> bool {
        self.active.load(SeqCst)
    }

    pub fn watcher_count(&self) -> usize {
        self.registry.lock().count
    }

    /// Delivers the changes since the last dispatch. Calls must not overlap. Views may be skipped.
    pub fn dispatch(&self, view: &View) -> Result<(), Error> {
        let through = view.revision();
        let (watchers, from) = {
            let mut registry = self.registry.lock();
            if through <= registry.claimed {
                return Ok(());
            }
            (registry.watchers.clone(), std::mem::replace(&mut registry.claimed, through).next())
        };
        let intact = from > view.history_complete_after();
        let parcels = if intact {
            sort_events(view, &watchers, from)
        } else {
            Ok(BTreeMap::new())
        };
        let mut woken = Vec::new();
        let mut deliver = |watcher: &Arc<Live>, parcel: Option<(Vec<Event>, usize)>| {
            let mut queue = watcher.inbox.queue.lock();
            let news = match parcel.filter(|(_, bytes)| queue.1 + bytes <= INBOX_BYTES) {
                Some((events, bytes)) => {
                    queue.1 += bytes;
                    News::Events { events, through }
                }
                None => {
                    self.leave(watcher);
                    News::Behind(from)
                }
            };
            queue.0.push_back(Delivery { watcher: watcher.clone(), news });
            woken.push(Arc::downgrade(&watcher.inbox));
        };
        let result = match parcels {
            Ok(parcels) if intact => {
                parcels
                    .into_values()
                    .for_each(|parcel| deliver(parcel.watcher, Some((parcel.events, parcel.bytes))));
                Ok(())
            }
            // Each watcher finds out for itself what is gone or unreadable.
            other => {
                watchers.iter().for_each(|registered| deliver(&registered.0, None));
                other.map(drop)
            }
        };
        self.delivered.fetch_max(through.0, SeqCst);
        woken.append(&mut self.registry.lock().waiting);
        woken.iter().filter_map(Weak::upgrade).for_each(|inbox| inbox.changed.notify_one());
        result
    }

    /// Makes live a watcher that needs the events from `next` on, unless a dispatch has passed that. `published` is
    /// any revision that has been published.
    pub(super) fn join(
        &self,
        id: i64,
        interest: &Arc<Interest>,
        next: Revision,
        inbox: &Arc<Inbox>,
        published: Revision,
    ) -> Option<Arc<Live>> {
        let mut registry = self.registry.lock();
        if next <= registry.claimed {
            return None;
        }
        if registry.count == 0 {
            // Nothing was dispatched while nobody watched, and nobody needs it now.
            registry.claimed = registry.claimed.max(published.min(next.previous()));
            self.delivered.fetch_max(registry.claimed.0, SeqCst);
        }
        (registry.count, registry.numbers) = (registry.count + 1, registry.numbers + 1);
        let position = (interest.span().start().into(), registry.numbers);
        let live = Arc::new(Live { id, interest: interest.clone(), from: next, inbox: inbox.clone(), position });
        registry.watchers.insert(Registered(live.clone(), Arc::new(End::of(interest.span()))));
        if !self.active.swap(true, SeqCst) {
            (self.nudge)();
        }
        Some(live)
    }

    pub(super) fn leave(&self, watcher: &Live) {
        let mut registry = self.registry.lock();
        let found = registry.watchers.seek(|position| *position < watcher.position);
        if found.is_some_and(|found| found.0.position == watcher.position) {
            registry.watchers.remove(&watcher.position);
            registry.count -= 1;
            self.active.store(registry.count > 0, SeqCst);
        }
    }

    /// The revision through which every live watcher has its events.
    pub fn delivered(&self) -> Revision {
        Revision(self.delivered.load(SeqCst))
    }

    pub(super) fn wake_after_dispatch(&self, inbox: &Arc<Inbox>) {
        let waiting = &mut self.registry.lock().waiting;
        waiting.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(inbox));
        waiting.push(Arc::downgrade(inbox));
    }
}

/// Each watcher's events from revision `from` on. A parcel stops growing once it is too large for any inbox.
fn sort_events<'a>(
    view: &View,
    watchers: &'a Tree<Registered>,
    from: Revision,
) -> Result<BTreeMap<u64, Parcel<'a>>, Error> {
    let mut parcels = BTreeMap::new();
    for change in view.changes(from) {
        let mut interested = (watchers.iter_from(|_| false, |furthest| furthest.is_after(change.key)))
            .take_while(|registered| *registered.0.position.0 <= *change.key)
            .filter(|registered| registered.1.is_after(change.key) && registered.0.from <= change.revision)
            .peekable();
        let Some(outcome) = interested.peek().and_then(|_| view.version_of(change)) else {
            continue;
        };
        // Without the previous value, and with it.
        let mut forms = [None, None];
        for Registered(watcher, _) in interested.filter(|registered| registered.0.interest.wants(outcome)) {
            let parcel = parcels.entry(watcher.position.1).or_insert(Parcel { watcher, events: Vec::new(), bytes: 0 });
            if parcel.bytes <= INBOX_BYTES {
                let prev_kv = watcher.interest.prev_kv;
                let event = match &mut forms[usize::from(prev_kv)] {
                    Some(event) => event,
                    none => none.insert(event::encode(view, change, outcome, prev_kv)?),
                };
                parcel.bytes += event.bytes.len() + EVENT_OVERHEAD_BYTES;
                parcel.events.push(event.clone());
            }
        }
    }
    Ok(parcels)
}
