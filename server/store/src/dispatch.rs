//! Hands each published state's changes to the watchers: on a thread of its own, or if there are few, on the log's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crossbeam_channel::{Receiver, Sender, bounded};
use keelson_member::Published;
use parking_lot::Mutex;

use crate::shared::Shared;

/// States waiting to be dispatched. Any more are skipped, and the next dispatch covers their changes.
const BACKLOG: usize = 16;
/// With room for those that must not be skipped.
const CAPACITY: usize = 2 * BACKLOG;
/// What another thread takes on to spare a wake-up: this many changes, and this many if every watcher wants each.
const FEW_CHANGES: usize = 64;
const FEW_EVENTS: usize = 4096;

pub(crate) struct Dispatcher {
    states: Sender<Arc<Published>>,
    /// Locked for the whole of a dispatch, since those must not overlap.
    waiting: Mutex<Receiver<Arc<Published>>>,
    pub nudges: Sender<()>,
    nudged: Receiver<()>,
    stopped: AtomicBool,
}

impl Dispatcher {
    pub fn new() -> Self {
        let (states, waiting) = bounded(CAPACITY);
        let (nudges, nudged) = bounded(1);
        Self { states, waiting: Mutex::new(waiting), nudges, nudged, stopped: false.into() }
    }

    /// `wake` or `help` must follow.
    pub fn queue(&self, state: Arc<Published>) {
        if self.states.len() < BACKLOG {
            let _ = self.states.try_send(state);
        }
    }

    /// For the last state before a sweep, which no later one covers. Call it before the next is published.
    pub fn keep(&self, state: Arc<Published>) {
        let _ = self.states.try_send(state);
    }

    pub fn wake(&self) {
        if !self.states.is_empty() {
            let _ = self.nudges.try_send(());
        }
    }

    /// Dispatches on this thread if that is quick. It may read values, and so wait for the disk.
    pub fn help(&self, shared: &Shared) {
        if self.states.is_empty() {
            return;
        }
        let Some(waiting) = self.waiting.try_lock() else {
            return self.wake();
        };
        let most = FEW_CHANGES.min(FEW_EVENTS / shared.hub.watcher_count().max(1));
        let view = &shared.state().view;
        let delivered = shared.hub.delivered();
        let is_quick = delivered >= view.history_complete_after() && view.changes(delivered.next()).nth(most).is_none();
        if is_quick { dispatch(shared, &waiting) } else { self.wake() }
    }

    pub fn run(&self, shared: &Shared) {
        while self.nudged.recv().is_ok() && !self.stopped.load(SeqCst) {
            dispatch(shared, &self.waiting.lock());
        }
    }

    pub fn stop(&self) {
        self.stopped.store(true, SeqCst);
        let _ = self.nudges.try_send(());
    }
}

fn dispatch(shared: &Shared, waiting: &Receiver<Arc<Published>>) {
    let mut states = Vec::from_iter(waiting.try_iter().take(CAPACITY));
    // A state that has been queued meanwhile may have to come before the newest. Another dispatch follows for it.
    states.extend(Some(shared.state()).filter(|_| waiting.is_empty()));
    // The newest state covers the others, unless a compaction has taken some of their changes since.
    states.dedup_by(|newer, kept| {
        let covers = newer.view.history_complete_after() == kept.view.history_complete_after();
        if covers {
            std::mem::swap(newer, kept);
        }
        covers
    });
    if let Err(error) = states.iter().try_for_each(|state| shared.hub.dispatch(&state.view)) {
        shared.fail(error);
    }
}
