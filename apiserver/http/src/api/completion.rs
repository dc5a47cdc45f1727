//! Sees a write through once it has begun, since some take several transactions and must not stop between two.
//!
//! The write runs in its request's own task. Only if its client leaves, or has been told of a timeout, does it move
//! to a task of its own. It takes its seats and its audit event along, and the event records how it really ended.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::Reply;

/// How long a write may go on without its client.
const MAX_OVERTIME: Duration = Duration::from_secs(600);

/// The writes that have outlived their clients. Each holds a receiver.
#[derive(Default)]
pub struct Completions(watch::Sender<()>);

/// What a write tells the request that waits for it.
#[derive(Default)]
pub struct Progress {
    begun: AtomicBool,
    early_reply: Mutex<Option<Reply>>,
}

struct Running<'a> {
    /// `None` once it has ended.
    write: Option<BoxFuture<'static, Reply>>,
    progress: Arc<Progress>,
    completions: &'a Completions,
}

impl Completions {
    /// Runs a write that reports to `progress`.
    pub async fn run(&self, progress: Arc<Progress>, write: BoxFuture<'static, Reply>) -> Reply {
        let mut running = Running { write: Some(write), progress, completions: self };
        poll_fn(|context| {
            let mut write = running.write.take().expect("a write is not polled after its end");
            let poll = write.as_mut().poll(context);
            if poll.is_ready() {
                return poll;
            }
            running.write = Some(write);
            running.progress.early_reply.lock().take().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub async fn all_ended(&self) {
        self.0.closed().await;
    }
}

impl Progress {
    /// Until this is called, the write ends with its request.
    pub fn begin(&self) {
        self.begun.store(true, Ordering::Relaxed);
    }

    pub fn has_begun(&self) -> bool {
        self.begun.load(Ordering::Relaxed)
    }

    /// Answers the client as soon as the write next waits.
    pub fn reply_early(&self, reply: Reply) {
        *self.early_reply.lock() = Some(reply);
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if let Some(write) = self.write.take()
            && self.progress.has_begun()
            && let Ok(runtime) = Handle::try_current()
        {
            let unended = self.completions.0.subscribe();
            runtime.spawn(async move {
                if tokio::time::timeout(MAX_OVERTIME, write).await.is_err() {
                    tracing::error!("gave up a write that had gone on for {MAX_OVERTIME:?} without its client");
                }
                drop(unended);
            });
        }
    }
}
