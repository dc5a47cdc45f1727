//! The audit backends: a log or a webhook, each behind a queue that is bounded both in events and in bytes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use keelson_net::outbound::{self, Client};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

/// The most bytes that may wait for one backend, whatever the number of events.
const MAX_QUEUED_BYTES: usize = 64 << 20;
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(30);
const WEBHOOK_ATTEMPTS: u32 = 5;

/// Whether requests wait for a backend.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// Events wait in a queue, and are dropped when the queue is full
    Batch,
    /// A request waits until its event is written
    Blocking,
    /// A request waits until its event is written, and fails if its first event cannot be written
    BlockingStrict,
}

/// The sending end of a backend's queue. [`write_lines`] or [`post_batches`] drains the queue until this is dropped.
pub struct Backend {
    pub mode: Mode,
    queue: mpsc::Sender<QueuedEvent>,
    /// Has one permit for each byte that may still be queued.
    free_bytes: Arc<Semaphore>,
    dropped_events: AtomicU64,
}

/// An event on its way to a backend.
pub struct QueuedEvent {
    /// The event as JSON, with its line break. It is empty for a flush.
    line: Arc<str>,
    /// Is told whether the event was written, if its sender waits for that.
    waiter: Option<oneshot::Sender<bool>>,
    _bytes: Option<OwnedSemaphorePermit>,
}

/// Where the webhook backend sends events, and how it batches them.
pub struct Webhook {
    pub client: Client,
    pub url: String,
    pub max_batch_size: usize,
    /// How long the first event of a batch may wait for others.
    pub max_batch_wait: Duration,
    /// The pause after a failed call is this, times the number of calls so far.
    pub initial_backoff: Duration,
}

impl Backend {
    /// Makes a queue for `capacity` events, and returns both its ends.
    pub fn new(mode: Mode, capacity: usize) -> (Self, mpsc::Receiver<QueuedEvent>) {
        let (queue, events) = mpsc::channel(capacity.max(1));
        let free_bytes = Arc::new(Semaphore::new(MAX_QUEUED_BYTES));
        (Self { mode, queue, free_bytes, dropped_events: AtomicU64::new(0) }, events)
    }

    /// Returns whether the event was written or, in batch mode, whether it was queued.
    pub async fn send(&self, line: &Arc<str>) -> bool {
        match self.mode {
            Mode::Batch => self.try_enqueue(line),
            Mode::Blocking | Mode::BlockingStrict => self.send_and_wait(line).await,
        }
    }

    /// Queues an event without waiting. Returns false if the queue is full, and the event is then lost.
    pub fn try_enqueue(&self, line: &Arc<str>) -> bool {
        if let Ok(bytes) = Arc::clone(&self.free_bytes).try_acquire_many_owned(permits_for(line)) {
            let event = QueuedEvent { line: Arc::clone(line), waiter: None, _bytes: Some(bytes) };
            if self.queue.try_send(event).is_ok() {
                return true;
            }
        }
        let dropped = self.dropped_events.fetch_add(1, Ordering::Relaxed) + 1;
        // Logging only at powers of two keeps a stuck backend from flooding the server's own log.
        if dropped.is_power_of_two() {
            tracing::error!(dropped, "audit events are being dropped: their queue is full");
        }
        false
    }

    /// Waits until the backend has dealt with every event that is already queued.
    pub async fn flush(&self) {
        self.send_and_wait(&"".into()).await;
    }

    async fn send_and_wait(&self, line: &Arc<str>) -> bool {
        let bytes = Arc::clone(&self.free_bytes).acquire_many_owned(permits_for(line)).await;
        let (waiter, was_written) = oneshot::channel();
        let event = QueuedEvent { line: Arc::clone(line), waiter: Some(waiter), _bytes: bytes.ok() };
        self.queue.send(event).await.is_ok() && was_written.await == Ok(true)
    }
}

/// An event that is larger than the whole queue takes all its permits, or it could never be sent.
fn permits_for(line: &str) -> u32 {
    line.len().min(MAX_QUEUED_BYTES) as u32
}

impl QueuedEvent {
    fn finish(self, was_written: bool) {
        if let Some(waiter) = self.waiter {
            _ = waiter.send(was_written);
        }
    }
}

/// The log backend. It blocks, and must have a thread of its own because a disk can stall.
pub fn write_lines(mut events: mpsc::Receiver<QueuedEvent>, mut append: impl FnMut(&[u8]) -> io::Result<()>) {
    let mut was_failing = false;
    while let Some(event) = events.blocking_recv() {
        let outcome = append(event.line.as_bytes());
        if let Err(error) = &outcome
            && !was_failing
        {
            tracing::error!(%error, "cannot write the audit log");
        }
        was_failing = outcome.is_err();
        event.finish(outcome.is_ok());
    }
}

/// The webhook backend. It has one call under way at a time, so events arrive in order.
pub async fn post_batches(mut events: mpsc::Receiver<QueuedEvent>, webhook: Webhook) {
    while let Some(first) = events.recv().await {
        let batch = webhook.fill_batch(first, &mut events).await;
        // The empty line of a flush does not parse, and so is left out.
        let items: Vec<Value> = batch.iter().filter_map(|event| serde_json::from_str(&event.line).ok()).collect();
        let was_written = items.is_empty() || webhook.post(items).await;
        for event in batch {
            event.finish(was_written);
        }
    }
}

impl Webhook {
    async fn fill_batch(&self, first: QueuedEvent, events: &mut mpsc::Receiver<QueuedEvent>) -> Vec<QueuedEvent> {
        let deadline = Instant::now() + self.max_batch_wait;
        let mut batch = vec![first];
        while batch.len() < self.max_batch_size {
            // Once a request is waiting for this batch, the batch takes only the events that are already queued.
            let next = if batch.iter().any(|event| event.waiter.is_some()) {
                events.try_recv().ok()
            } else {
                timeout_at(deadline, events.recv()).await.ok().flatten()
            };
            let Some(event) = next else { break };
            batch.push(event);
        }
        batch
    }

    /// Returns whether the webhook took the events.
    async fn post(&self, events: Vec<Value>) -> bool {
        let count = events.len();
        let list = json!({"kind": "EventList", "apiVersion": "audit.k8s.io/v1", "metadata": {}, "items": events});
        for attempt in 1..=WEBHOOK_ATTEMPTS {
            match self.client.post_json(&self.url, &list, WEBHOOK_TIMEOUT).await {
                // The body of a successful response does not matter.
                Ok(_) | Err(outbound::Error::Answer(_)) => return true,
                Err(error) if error.is_transient() && attempt < WEBHOOK_ATTEMPTS => {
                    sleep(self.initial_backoff.saturating_mul(attempt)).await;
                }
                Err(error) => {
                    tracing::error!(%error, count, "audit events were lost: the webhook did not take them");
                    break;
                }
            }
        }
        false
    }
}
