//! Lets a write that has begun run to its end, since some take several transactions and must not stop between two.
//!
//! A write runs in its request's own task. If its client leaves, or has been told of a timeout, the write is
//! *detached*: it moves to a task of its own. It keeps its seats and its audit event, which records how it
//! really ended.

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
const MAX_DETACHED_TIME: Duration = Duration::from_secs(600);

/// The writes that have outlived their clients. Each holds a receiver of this channel, which carries nothing.
#[derive(Default)]
pub struct DetachedWrites(watch::Sender<()>);

/// What a write tells the request that waits for it.
#[derive(Default)]
pub struct WriteProgress {
    begun: AtomicBool,
    early_reply: Mutex<Option<Reply>>,
}

/// A write whose request is still waiting for it. Dropping this detaches the write, if it has begun.
struct AttachedWrite<'a> {
    /// `None` once the write has ended.
    write: Option<BoxFuture<'static, Reply>>,
    progress: Arc<WriteProgress>,
    detached: &'a DetachedWrites,
}

impl DetachedWrites {
    /// Runs a write until it ends or leaves an early reply in `progress`.
    pub async fn run(&self, progress: Arc<WriteProgress>, write: BoxFuture<'static, Reply>) -> Reply {
        let mut attached = AttachedWrite { write: Some(write), progress, detached: self };
        poll_fn(|context| {
            let mut write = attached.write.take().expect("a write is not polled after its end");
            let poll = write.as_mut().poll(context);
            if poll.is_ready() {
                return poll;
            }
            attached.write = Some(write);
            let early_reply = attached.progress.early_reply.lock().take();
            early_reply.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Waits until no detached write is left.
    pub async fn wait_for_all(&self) {
        self.0.closed().await;
    }
}

impl WriteProgress {
    /// Marks the point after which the write must not be cancelled. Before it, the write ends with its request.
    pub fn begin(&self) {
        self.begun.store(true, Ordering::Relaxed);
    }

    pub fn has_begun(&self) -> bool {
        self.begun.load(Ordering::Relaxed)
    }

    /// Answers the client, and detaches the write, as soon as the write next waits.
    pub fn reply_early(&self, reply: Reply) {
        *self.early_reply.lock() = Some(reply);
    }
}

impl Drop for AttachedWrite<'_> {
    fn drop(&mut self) {
        if let Some(write) = self.write.take()
            && self.progress.has_begun()
            && let Ok(runtime) = Handle::try_current()
        {
            let registration = self.detached.0.subscribe();
            runtime.spawn(async move {
                if tokio::time::timeout(MAX_DETACHED_TIME, write).await.is_err() {
                    tracing::error!("gave up a write that had gone on for {MAX_DETACHED_TIME:?} without its client");
                }
                drop(registration);
            });
        }
    }
}
