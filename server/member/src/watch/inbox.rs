//! The bounded queue from the hub to one stream.

use std::collections::VecDeque;
use std::sync::Arc;

use keelson_engine::Revision;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::event::Event;
use super::hub::Registration;

/// The most that may wait for one stream.
const MAX_INBOX_BYTES: usize = 8 << 20;
/// What an event is charged for its place in the queue, beside its own bytes.
const EVENT_OVERHEAD_BYTES: usize = 128;

/// What the hub has for one stream's watchers.
#[derive(Default)]
pub(super) struct Inbox {
    queue: Mutex<Queue>,
    /// Notified after a dispatch that has something for the stream, or that the stream has asked to hear of.
    pub changed: Notify,
}

#[derive(Default)]
pub(super) struct Queue {
    /// Oldest first.
    deliveries: VecDeque<Delivery>,
    /// The charge for all events in `deliveries`. It never exceeds [`MAX_INBOX_BYTES`].
    bytes: usize,
}

/// What one dispatch has for one watcher.
pub(super) struct Delivery {
    pub registration: Arc<Registration>,
    pub update: Update,
}

pub(super) enum Update {
    /// The watcher's new events. It has no others up to and including revision `through`.
    Events { events: Vec<Event>, through: Revision },
    /// The watcher is no longer live. It has been delivered every event before revision `next`.
    FellBehind { next: Revision },
}

/// The events that one dispatch finds for one watcher.
#[derive(Default)]
pub(super) struct Batch {
    events: Vec<Event>,
    bytes: usize,
}

impl Batch {
    pub fn push(&mut self, event: Event) {
        self.bytes += event.bytes.len() + EVENT_OVERHEAD_BYTES;
        self.events.push(event);
    }

    /// Whether the batch would not fit even in an empty inbox. There is then no point in adding to it.
    pub fn is_oversized(&self) -> bool {
        self.bytes > MAX_INBOX_BYTES
    }
}

impl Inbox {
    pub fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock()
    }

    /// Empties the inbox.
    pub fn take(&self) -> VecDeque<Delivery> {
        std::mem::take(&mut *self.lock()).deliveries
    }
}

impl Queue {
    pub fn has_room_for(&self, batch: &Batch) -> bool {
        self.bytes + batch.bytes <= MAX_INBOX_BYTES
    }

    /// Queues a batch, for which there must be room. A batch that was cut short as oversized therefore never gets here.
    pub fn push_events(&mut self, registration: Arc<Registration>, batch: Batch, through: Revision) {
        assert!(
            self.has_room_for(&batch),
            "{} bytes of events overfill an inbox that has {}",
            batch.bytes,
            self.bytes
        );
        self.bytes += batch.bytes;
        self.deliveries
            .push_back(Delivery { registration, update: Update::Events { events: batch.events, through } });
    }

    /// Queues the notice that a watcher has fallen behind. It is not charged, since a registration gets at most one.
    pub fn push_fell_behind(&mut self, registration: Arc<Registration>, next: Revision) {
        self.deliveries.push_back(Delivery { registration, update: Update::FellBehind { next } });
    }

    /// The oldest revision that a live watcher still has to take from this queue, or to read because it fell behind.
    pub fn oldest_revision_for(&self, registration: &Arc<Registration>) -> Option<Revision> {
        let delivery = self.deliveries.iter().find(|delivery| Arc::ptr_eq(&delivery.registration, registration))?;
        match &delivery.update {
            Update::Events { events, .. } => events.first().map(|event| event.revision),
            Update::FellBehind { next } => Some(*next),
        }
    }
}
