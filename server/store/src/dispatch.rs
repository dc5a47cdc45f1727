//! Hands the changes of each published state to the live watchers.
//!
//! The `watches` thread does that, unless there are so few changes that the `log` thread can save it a wake-up.
//!
//! Invariants:
//! - Dispatches never overlap, and take the states in the order in which they were published.
//! - A state *covers* an older one if it still has all the history that the older one has. A dispatch of the newer
//!   state then delivers the changes of both, so the older one may be skipped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_channel::{Receiver, Sender, bounded};
use keelson_engine::Revision;
use keelson_member::Published;
use parking_lot::Mutex;

use crate::shared::Shared;

/// While this many states are queued, further ones are skipped. The next dispatch covers their changes.
const MAX_BACKLOG: usize = 16;
/// The queue has room beyond the backlog for the states that no later one covers.
const QUEUE_CAPACITY: usize = 2 * MAX_BACKLOG;
/// The most changes that the `log` thread dispatches itself.
const QUICK_CHANGES: usize = 64;
/// The most events that the `log` thread dispatches itself, supposing that every watcher wants every change.
const QUICK_EVENTS: usize = 4096;

pub(crate) struct Dispatcher {
    states: Sender<Arc<Published>>,
    /// Locked for the whole of a dispatch.
    backlog: Mutex<Backlog>,
    /// Wakes the `watches` thread. It holds one signal, since one dispatch takes every queued state.
    wakeups: Sender<()>,
    wakeup_receiver: Receiver<()>,
    stopped: AtomicBool,
}

struct Backlog {
    states: Receiver<Arc<Published>>,
    /// The revision of the last state that was dispatched.
    dispatched: Revision,
}

impl Dispatcher {
    pub fn new() -> Self {
        let (states, state_receiver) = bounded(QUEUE_CAPACITY);
        let (wakeups, wakeup_receiver) = bounded(1);
        let backlog = Mutex::new(Backlog { states: state_receiver, dispatched: Revision::ZERO });
        Self { states, backlog, wakeups, wakeup_receiver, stopped: AtomicBool::new(false) }
    }

    /// A function with which the hub can ask for a dispatch of the latest state.
    pub fn waker(&self) -> impl Fn() + Send + Sync + use<> {
        let wakeups = self.wakeups.clone();
        move || _ = wakeups.try_send(())
    }

    /// Queues a state that has just been published. [`Self::wake`] or [`Self::dispatch_if_quick`] must follow.
    pub fn queue(&self, state: Arc<Published>) {
        if self.states.len() < MAX_BACKLOG {
            let _ = self.states.try_send(state);
        }
    }

    /// Queues the last state before a compaction drops some history, even beyond the backlog, since no later state
    /// covers it. This must be called before the next state is published.
    pub fn queue_before_history_is_dropped(&self, state: Arc<Published>) {
        let _ = self.states.try_send(state);
    }

    /// Wakes the `watches` thread, if any state is queued.
    pub fn wake(&self) {
        if !self.states.is_empty() {
            let _ = self.wakeups.try_send(());
        }
    }

    /// Dispatches on the calling thread if there are few changes, and otherwise wakes the `watches` thread. A dispatch
    /// reads values, and so may wait for the disk.
    pub fn dispatch_if_quick(&self, shared: &Shared) {
        if self.states.is_empty() {
            return;
        }
        match self.backlog.try_lock() {
            Some(mut backlog) if is_quick(shared) => backlog.dispatch(shared),
            _ => self.wake(),
        }
    }

    /// The loop of the `watches` thread.
    pub fn run(&self, shared: &Shared) {
        while self.wakeup_receiver.recv().is_ok() && !self.stopped.load(Ordering::SeqCst) {
            self.backlog.lock().dispatch(shared);
        }
    }

    /// Makes [`Self::run`] return.
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        let _ = self.wakeups.try_send(());
    }
}

/// Whether the latest state has all the changes that are still to be delivered, and they are few.
fn is_quick(shared: &Shared) -> bool {
    let max_changes = QUICK_CHANGES.min(QUICK_EVENTS / shared.hub.watcher_count().max(1));
    let view = &shared.state().view;
    let delivered = shared.hub.delivered();
    delivered >= view.history_complete_after() && view.changes(delivered.next()).nth(max_changes).is_none()
}

impl Backlog {
    /// Delivers the changes of the queued states and of the latest one. A failure to read a value stops the member.
    fn dispatch(&mut self, shared: &Shared) {
        for state in self.take_states(shared) {
            let revision = state.view.revision();
            assert!(
                revision >= self.dispatched,
                "revision {revision} is dispatched after revision {}",
                self.dispatched
            );
            self.dispatched = revision;
            if let Err(error) = shared.hub.dispatch(&state.view) {
                return shared.fail(error);
            }
        }
    }

    /// The states to dispatch, oldest first, without those that the next one covers.
    fn take_states(&self, shared: &Shared) -> Vec<Arc<Published>> {
        let mut states = Vec::from_iter(self.states.try_iter().take(QUEUE_CAPACITY));
        // The latest state is read before the queue is checked. A state that has been queued meanwhile may have to come
        // before the latest, so then both are left to the dispatch that follows.
        let latest = shared.state();
        if self.states.is_empty() {
            states.push(latest);
        }

        // `dedup_by` keeps the first of each run, so the newer state is swapped into its place.
        states.dedup_by(|newer, kept| {
            let covers = newer.view.history_complete_after() == kept.view.history_complete_after();
            if covers {
                std::mem::swap(newer, kept);
            }
            covers
        });
        states
    }
}
