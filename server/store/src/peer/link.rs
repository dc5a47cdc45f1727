//! The connection that carries our messages to one member, and is opened again whenever it fails.
//!
//! A message that cannot be sent soon is dropped, and the member is told that its receiver is unreachable. Raft then
//! sends again whatever still matters.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_member::Input;
use keelson_raft::MemberId;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::Transport;
use super::dial::Call;
use super::frames::{self, Frames};
use super::wire::SILENCE_TIMEOUT;
use crate::metrics::peer_label;

/// The most bytes that may wait to be sent to one member.
const QUEUE_BYTES: usize = 64 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// The pause between two attempts to connect doubles from the first of these to the second.
const MIN_RETRY_PAUSE: Duration = Duration::from_millis(5);
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The pause after one end has refused the other, which a quick retry would not change.
const REFUSED_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A batch of messages with its share of [`QUEUE_BYTES`].
struct Batch {
    frames: Frames,
    _permit: OwnedSemaphorePermit,
}

/// The sending end of one member's queue. Dropping it closes the connection, once what is queued has been sent.
pub(super) struct Link {
    queue: mpsc::UnboundedSender<Batch>,
    free_bytes: Arc<Semaphore>,
    dropped_batches: Counter,
}

impl Link {
    pub fn start(transport: &Arc<Transport>, runtime: &Handle, to: MemberId) -> Self {
        let dropped_batches = transport.shared.metrics.peer_failures.get_or_create_owned(&peer_label("To", to));
        let (sender, queue) = mpsc::unbounded_channel();
        let task = LinkTask { transport: transport.clone(), to, queue, dropped_batches: dropped_batches.clone() };
        runtime.spawn(task.run());
        Self { queue: sender, free_bytes: Arc::new(Semaphore::new(QUEUE_BYTES)), dropped_batches }
    }

    /// Queues a batch. Returns false if the queue is full, and the batch was dropped.
    pub fn try_send(&self, frames: Frames) -> bool {
        // The cap lets a batch of any size through, and leaves room for the heartbeats behind it.
        let permits = frames.len.min(QUEUE_BYTES / 2) as u32;
        if let Ok(permit) = self.free_bytes.clone().try_acquire_many_owned(permits)
            && self.queue.send(Batch { frames, _permit: permit }).is_ok()
        {
            return true;
        }
        self.dropped_batches.inc();
        false
    }
}

/// The receiving end of a [`Link`]'s queue.
struct LinkTask {
    transport: Arc<Transport>,
    to: MemberId,
    queue: mpsc::UnboundedReceiver<Batch>,
    dropped_batches: Counter,
}

impl LinkTask {
    /// Connects and sends, again and again, until the link is dropped.
    async fn run(mut self) {
        let member = format!("{:x}", self.to);
        // An error is logged once, however often it repeats.
        let mut last_logged = String::new();
        let mut pause = MIN_RETRY_PAUSE;
        while !self.queue.is_closed() {
            let urls = self.transport.urls_of(self.to);
            let error = match self.transport.call_for_messages(self.to, &urls).await {
                Ok(call) => {
                    tracing::info!(member, "connected to a member");
                    last_logged.clear();
                    // When this connection breaks, the next attempt comes at once. If the other process has died, that
                    // attempt is refused, and an election need not wait for a timeout.
                    pause = Duration::ZERO;
                    let Err(error) = self.send_queued(call).await else { return };
                    error
                }
                Err(error) => error,
            };

            self.report_failure(&error);
            if last_logged != error.to_string() {
                last_logged = error.to_string();
                tracing::warn!(member, ?urls, %error, "cannot reach a member");
            }
            let was_refused = matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData);
            tokio::time::sleep(if was_refused { REFUSED_RETRY_PAUSE } else { pause }).await;
            pause = (pause * 2).clamp(MIN_RETRY_PAUSE, MAX_RETRY_PAUSE);
        }
    }

    /// Drops what is queued, and tells the member.
    fn report_failure(&mut self, error: &io::Error) {
        while self.queue.try_recv().is_ok() {
            self.dropped_batches.inc();
        }
        let input = match error.kind() {
            // Nothing listens on the port, so the process is not running.
            io::ErrorKind::ConnectionRefused => Input::PeerDown(self.to),
            _ => Input::Unreachable(self.to),
        };
        self.transport.shared.send_input(input);
    }

    /// Sends batches and pings until the connection fails. Returns `Ok` when the link is dropped.
    async fn send_queued(&mut self, Call { stream, mut reader, .. }: Call) -> io::Result<()> {
        let metrics = &self.transport.shared.metrics;
        let label = peer_label("To", self.to);
        let sent_bytes = metrics.peer_sent.get_or_create_owned(&label);
        let round_trip = metrics.peer_round_trip.get_or_create_owned(&label);
        let (mut input, mut output) = tokio::io::split(stream);
        // When the first ping since the last echo was sent.
        let ping_sent = Mutex::new(None);

        let sending = async {
            let mut pings = tokio::time::interval(PING_INTERVAL);
            loop {
                tokio::select! {
                    batch = self.queue.recv() => {
                        let Some(batch) = batch else { return output.flush().await };
                        batch.frames.write(&mut output).await?;
                        sent_bytes.inc_by(batch.frames.len as u64);
                        if self.queue.is_empty() {
                            output.flush().await?;
                        }
                    }
                    _ = pings.tick() => {
                        ping_sent.lock().get_or_insert_with(Instant::now);
                        frames::send_empty(&mut output).await?;
                    }
                }
            }
        };
        // Without waiting for echoes, a connection that leads nowhere would be written to for many minutes.
        let receiving_echoes = async {
            loop {
                reader.next_empty(&mut input, SILENCE_TIMEOUT).await?;
                if let Some(sent) = ping_sent.lock().take() {
                    round_trip.observe(sent.elapsed().as_secs_f64());
                }
            }
        };
        tokio::select! {
            result = sending => result,
            result = receiving_echoes => result,
        }
    }
}
