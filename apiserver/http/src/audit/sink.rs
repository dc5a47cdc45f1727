//! Where events go: a log or a webhook, each behind a bounded queue.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use keelson_net::outbound::Client;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

/// The most that may wait for one sink, whatever the number of events.
const MAX_QUEUED_BYTES: usize = 64 << 20;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const ATTEMPTS: u32 = 5;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// Events wait in a queue, and are dropped when it is full
    Batch,
    /// A request waits until its event is written
    Blocking,
    /// And it fails if its first event cannot be
    BlockingStrict,
}

pub struct Sink {
    pub mode: Mode,
    queue: mpsc::Sender<Item>,
    room: Arc<Semaphore>,
    dropped: AtomicU64,
}

pub struct Item {
    /// With its line break. Empty for a flush.
    line: Arc<str>,
    written: Option<oneshot::Sender<bool>>,
    _room: Option<OwnedSemaphorePermit>,
}

pub struct Batching {
    pub max_size: usize,
    pub max_wait: Duration,
    pub backoff: Duration,
}

impl Sink {
    pub fn new(mode: Mode, capacity: usize) -> (Self, mpsc::Receiver<Item>) {
        let (queue, items) = mpsc::channel(capacity.max(1));
        (
            Self { mode, queue, room: Arc::new(Semaphore::new(MAX_QUEUED_BYTES)), dropped: AtomicU64::new(0) },
            items,
        )
    }

    /// Whether it was written, or in batch mode queued.
    pub async fn send(&self, line: &Arc<str>) -> bool {
        if self.mode == Mode::Batch {
            self.offer(line)
        } else {
            self.send_and_wait(line).await
        }
    }

    pub fn offer(&self, line: &Arc<str>) -> bool {
        let room = Arc::clone(&self.room).try_acquire_many_owned(size(line));
        let item = |room| Item { line: Arc::clone(line), written: None, _room: Some(room) };
        let queued = room.is_ok_and(|room| self.queue.try_send(item(room)).is_ok());
        if !queued {
            let dropped = self.dropped.fetch_add(1, Ordering::Relaxed) + 1;
            if dropped.is_power_of_two() {
                tracing::error!(dropped, "audit events are being dropped: their queue is full");
            }
        }
        queued
    }

    pub async fn send_and_wait(&self, line: &Arc<str>) -> bool {
        let room = Arc::clone(&self.room).acquire_many_owned(size(line)).await;
        let (written, outcome) = oneshot::channel();
        let item = Item { line: Arc::clone(line), written: Some(written), _room: room.ok() };
        self.queue.send(item).await.is_ok() && outcome.await == Ok(true)
    }
}

fn size(line: &str) -> u32 {
    line.len().min(MAX_QUEUED_BYTES) as u32
}

impl Item {
    fn finish(self, written: bool) {
        _ = self.written.map(|waiter| waiter.send(written));
    }
}

/// Runs on a thread of its own, since a disk can stall.
pub fn write_lines(mut items: mpsc::Receiver<Item>, mut append: impl FnMut(&[u8]) -> io::Result<()>) {
    let mut failing = false;
    while let Some(item) = items.blocking_recv() {
        let outcome = append(item.line.as_bytes());
        if let (Err(error), false) = (&outcome, failing) {
            tracing::error!(%error, "cannot write the audit log");
        }
        failing = outcome.is_err();
        item.finish(!failing);
    }
}

pub async fn post_batches(mut items: mpsc::Receiver<Item>, client: Client, url: String, batching: Batching) {
    while let Some(first) = items.recv().await {
        let deadline = Instant::now() + batching.max_wait;
        let mut batch = vec![first];
        while batch.len() < batching.max_size {
            // Nobody who waits for an event is kept waiting for others.
            let awaited = batch.iter().any(|item| item.written.is_some());
            match if awaited {
                items.try_recv().ok()
            } else {
                timeout_at(deadline, items.recv()).await.ok().flatten()
            } {
                Some(item) => batch.push(item),
                None => break,
            }
        }
        let events: Vec<Value> = batch.iter().filter_map(|item| serde_json::from_str(&item.line).ok()).collect();
        let written = events.is_empty() || post(&client, &url, events, batching.backoff).await;
        batch.into_iter().for_each(|item| item.finish(written));
    }
}

async fn post(client: &Client, url: &str, events: Vec<Value>, backoff: Duration) -> bool {
    let count = events.len();
    let list = json!({"kind": "EventList", "apiVersion": "audit.k8s.io/v1", "metadata": {}, "items": events});
    for attempt in 1..=ATTEMPTS {
        match client.post_json(url, &list, CALL_TIMEOUT).await {
            // A sink owes no particular answer.
            Ok(_) | Err(keelson_net::outbound::Error::Answer(_)) => return true,
            Err(error) if error.is_transient() && attempt < ATTEMPTS => sleep(backoff.saturating_mul(attempt)).await,
            Err(error) => {
                tracing::error!(%error, count, "audit events were lost: the webhook did not take them");
                break;
            }
        }
    }
    false
}
