//! The lanes: threads that serve clients, each with a single-threaded runtime, so that all of a connection's work
//! stays on one core.
//!
//! A lane and the member exchange batches. The requests that a lane's ready tasks make go to the member together, and
//! their replies come back together. Otherwise every request would cost two wake-ups across threads.

use std::cell::OnceCell;
use std::sync::Arc;
use std::thread::JoinHandle;

use keelson_member::Input;
use tokio::runtime;
use tokio::sync::{mpsc, oneshot};

use crate::driver::{Event, Runner};
use crate::shared::{Outcome, Shared, Waiter};
use crate::{Error, fatal};

const MAX_LANES: usize = 16;
/// The most threads that each runtime uses for large reads and password hashes.
const BLOCKING_THREADS: usize = 8;

/// The replies that one step of the member has for one lane.
pub(crate) type Replies = Vec<(Waiter, Outcome)>;

/// A running lane. Dropping it ends its connections.
pub(crate) struct Lane {
    pub runtime: RuntimeThread,
    /// Unbounded, since every reply in it holds one of the limited request slots.
    pub replies: mpsc::UnboundedSender<Replies>,
}

/// What a lane's own thread knows about that lane.
struct CurrentLane {
    number: usize,
    /// The requests for the next batch. Unbounded, since every request in it holds a slot.
    requests: mpsc::UnboundedSender<Input<Waiter>>,
}

thread_local! {
    /// Empty on every thread that is not a lane.
    static CURRENT_LANE: OnceCell<CurrentLane> = const { OnceCell::new() };
}

/// Starts a lane for each core but the one that the member's own threads keep busy. A lane's number is its index.
pub(crate) fn start(shared: &Arc<Shared>) -> Result<Vec<Lane>, Error> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut lanes = Vec::new();
    for number in 0..(cores - 1).clamp(1, MAX_LANES) {
        let runtime = RuntimeThread::start(&format!("lane-{number}"))?;
        let (replies, reply_receiver) = mpsc::unbounded_channel();
        runtime.handle.spawn(exchange_batches(number, shared.clone(), reply_receiver));
        lanes.push(Lane { runtime, replies });
    }
    Ok(lanes)
}

/// The number of the lane that the calling thread is, if it is one.
pub(crate) fn current() -> Option<usize> {
    CURRENT_LANE.with(|lane| lane.get().map(|lane| lane.number))
}

/// Adds a request to the calling lane's next batch. Gives the request back if this thread is not a running lane.
pub(crate) fn add_to_batch(request: Input<Waiter>) -> Option<Input<Waiter>> {
    CURRENT_LANE.with(|lane| match lane.get() {
        Some(lane) => lane.requests.send(request).err().map(|mpsc::error::SendError(request)| request),
        None => Some(request),
    })
}

/// The task that hands a lane's requests to the member, and the member's replies to their callers.
async fn exchange_batches(number: usize, shared: Arc<Shared>, mut replies: mpsc::UnboundedReceiver<Replies>) {
    let (sender, mut requests) = mpsc::unbounded_channel();
    let is_first = CURRENT_LANE.with(|lane| lane.set(CurrentLane { number, requests: sender }).is_ok());
    assert!(is_first, "lane {number} runs on the thread of another lane");

    let mut batch = Vec::new();
    loop {
        tokio::select! {
            biased;
            // The first request wakes this task, which then runs after every task that was ready at that moment.
            1.. = requests.recv_many(&mut batch, usize::MAX) => {
                let event = Event::Inputs { inputs: std::mem::take(&mut batch), permit: None };
                shared.driver.post_and_step(event, Runner::Lane);
            }
            Some(replies) = replies.recv() => {
                for (waiter, outcome) in replies {
                    waiter.answer(outcome);
                }
            }
            else => return,
        }
    }
}

/// A single-threaded runtime on a thread of its own. Dropping it ends its tasks, and waits for the thread.
pub(crate) struct RuntimeThread {
    pub handle: runtime::Handle,
    /// The thread runs until this is dropped.
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl RuntimeThread {
    pub fn start(name: &str) -> Result<Self, Error> {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(BLOCKING_THREADS)
            .thread_name(format!("{name}-slow"))
            .on_thread_start(fatal::mark_this_thread)
            .build()
            .map_err(Error::Thread)?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let thread = fatal::spawn_thread(name, move || {
            let _ = runtime.block_on(stopped);
            // Blocking work may be stuck on the disk, so it is not waited for.
            runtime.shutdown_background();
        })?;
        Ok(Self { handle, stop: Some(stop), thread: Some(thread) })
    }
}

impl Drop for RuntimeThread {
    fn drop(&mut self) {
        drop(self.stop.take());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
