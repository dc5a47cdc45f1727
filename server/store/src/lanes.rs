//! The threads that serve clients. Each is a single-threaded runtime, so all of a connection's work stays on one core.
//!
//! A lane trades with the member in batches: the requests that its tasks made in one turn go together, and so
//! do the replies. Otherwise every request would cost two wake-ups across threads.

use std::cell::OnceCell;
use std::sync::Arc;
use std::thread::JoinHandle;

use keelson_member::Input;
use tokio::runtime;
use tokio::sync::{mpsc, oneshot};

use crate::Error;
use crate::driver::{Event, Runner};
use crate::fatal;
use crate::shared::{Outcome, Shared, Waiter};

const MAX_LANES: usize = 16;
/// Threads for large reads and password hashes, for each runtime.
const BLOCKING_THREADS: usize = 8;

/// Both directions are bounded by the request slots that their items hold.
pub(crate) type Replies = mpsc::UnboundedSender<Vec<(Waiter, Outcome)>>;

thread_local! {
    static LANE: OnceCell<(usize, mpsc::UnboundedSender<Input<Waiter>>)> = const { OnceCell::new() };
}

/// Puts a request in this thread's next batch. Gives it back if this thread is not a lane.
pub(crate) fn submit(input: impl FnOnce(Option<usize>) -> Input<Waiter>) -> Option<Input<Waiter>> {
    LANE.with(|lane| match lane.get() {
        Some((number, batch)) => batch.send(input(Some(*number))).err().map(|unsent| unsent.0),
        None => Some(input(None)),
    })
}

/// A runtime on a thread of its own. Dropping it ends its tasks.
pub(crate) struct Runtime {
    pub handle: runtime::Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Runtime {
    pub fn start(name: &str) -> Result<Self, Error> {
        let mut builder = runtime::Builder::new_current_thread();
        builder.enable_all().max_blocking_threads(BLOCKING_THREADS).thread_name(format!("{name}-slow"));
        let runtime = builder.on_thread_start(fatal::mark_this_thread).build().map_err(Error::Thread)?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let thread = fatal::spawn_thread(name, move || {
            let _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        })?;
        Ok(Self { handle, running: Some((stop, thread)) })
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Starts a lane for each core but the one that the member's own threads keep busy.
pub(crate) fn start(shared: &Arc<Shared>) -> Result<(Vec<Runtime>, Vec<Replies>), Error> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let lane = |number| {
        let runtime = Runtime::start(&format!("lane-{number}"))?;
        let (replies, replied) = mpsc::unbounded_channel();
        runtime.handle.spawn(trade(number, shared.clone(), replied));
        Ok((runtime, replies))
    };
    (0..(cores - 1).clamp(1, MAX_LANES)).map(lane).collect()
}

async fn trade(number: usize, shared: Arc<Shared>, mut replied: mpsc::UnboundedReceiver<Vec<(Waiter, Outcome)>>) {
    let (requests, mut requested) = mpsc::unbounded_channel();
    LANE.with(|lane| drop(lane.set((number, requests))));
    let mut batch = Vec::new();
    loop {
        tokio::select! {
            biased;
            // This task is woken by the first request, and so runs after every task that was ready then.
            1.. = requested.recv_many(&mut batch, usize::MAX) => {
                shared.driver.offer(Event::Inputs(std::mem::take(&mut batch), None), Runner::Lane);
            }
            Some(replies) = replied.recv() => {
                replies.into_iter().for_each(|(waiter, outcome)| drop(waiter.reply.send(outcome)));
            }
            else => return,
        }
    }
}
