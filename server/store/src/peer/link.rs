//! The connection that carries our messages to one member. Messages that cannot go are dropped; Raft sends again.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_member::Input;
use keelson_raft::MemberId;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::io::AsyncWriteExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::Transport;
use super::dial::Call;
use super::wire::{self, Frames, PATIENCE};
use crate::metrics::peer_label;

const QUEUE_BYTES: usize = 64 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// The pause between attempts doubles from the first to the second. After a refusal it is the third.
const PAUSES: [Duration; 3] = [Duration::from_millis(5), Duration::from_millis(100), Duration::from_secs(1)];

type Queued = (Frames, OwnedSemaphorePermit);

/// Dropping it closes the connection, once what is queued has gone.
pub(super) struct Link {
    queue: mpsc::UnboundedSender<Queued>,
    room: Arc<Semaphore>,
    failures: Counter,
}

impl Link {
    pub fn start(transport: &Arc<Transport>, runtime: &tokio::runtime::Handle, to: MemberId) -> Self {
        let failures = transport.shared.metrics.peer_failures.get_or_create_owned(&peer_label("To", to));
        let (queue, queued) = mpsc::unbounded_channel();
        runtime.spawn(transport.clone().keep_connected(to, queued, failures.clone()));
        Self { queue, room: Arc::new(Semaphore::new(QUEUE_BYTES)), failures }
    }

    /// Returns whether there was room.
    pub fn send(&self, frames: Frames) -> bool {
        let room = self.room.clone().try_acquire_many_owned(frames.len.min(QUEUE_BYTES / 2) as u32);
        let sent = room.is_ok_and(|room| self.queue.send((frames, room)).is_ok());
        self.failures.inc_by((!sent).into());
        sent
    }
}

impl Transport {
    async fn keep_connected(
        self: Arc<Self>,
        to: MemberId,
        mut queued: mpsc::UnboundedReceiver<Queued>,
        failures: Counter,
    ) {
        let member = format!("{to:x}");
        let mut reported = String::new();
        let mut pause = PAUSES[0];
        while !queued.is_closed() {
            let urls = self.urls_of(to);
            let error = match self.call_for_messages(to, &urls).await {
                Ok(call) => {
                    tracing::info!(member, "connected to a member");
                    // If it has died, the next attempt is refused at once, and an election need not wait.
                    (pause, reported) = (Duration::ZERO, String::new());
                    let Err(error) = self.carry(to, call, &mut queued).await else {
                        return;
                    };
                    error
                }
                Err(error) => error,
            };
            while queued.try_recv().is_ok() {
                failures.inc();
            }
            let refused = error.kind() == io::ErrorKind::ConnectionRefused;
            self.shared.tell(if refused { Input::PeerDown(to) } else { Input::Unreachable(to) });
            if reported != error.to_string() {
                reported = error.to_string();
                tracing::warn!(member, ?urls, %error, "cannot reach a member");
            }
            let turned_away = matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData);
            tokio::time::sleep(if turned_away { PAUSES[2] } else { pause }).await;
            pause = (pause * 2).clamp(PAUSES[0], PAUSES[1]);
        }
    }

    /// Returns `Ok` when the link is dropped.
    async fn carry(&self, to: MemberId, call: Call, queued: &mut mpsc::UnboundedReceiver<Queued>) -> io::Result<()> {
        let metrics = &self.shared.metrics;
        let label = peer_label("To", to);
        let sent = metrics.peer_sent.get_or_create_owned(&label);
        let round_trip = metrics.peer_round_trip.get_or_create_owned(&label);
        let (mut input, mut output) = tokio::io::split(call.stream);
        let mut reader = call.reader;
        let pinged = Mutex::new(None);
        let sending = async {
            let mut pings = tokio::time::interval(PING_INTERVAL);
            loop {
                tokio::select! {
                    batch = queued.recv() => {
                        let Some((frames, _room)) = batch else { return output.flush().await };
                        frames.write(&mut output).await?;
                        sent.inc_by(frames.len as u64);
                        if queued.is_empty() {
                            output.flush().await?;
                        }
                    }
                    _ = pings.tick() => {
                        pinged.lock().get_or_insert_with(Instant::now);
                        wire::send(&mut output, "").await?;
                    }
                }
            }
        };
        // Without echoes, a connection that goes nowhere would be written to for many minutes.
        let listening = async {
            loop {
                reader.next(&mut input, 0, PATIENCE).await?;
                pinged.lock().take().inspect(|pinged| round_trip.observe(pinged.elapsed().as_secs_f64()));
            }
        };
        tokio::select! {
            result = sending => result,
            result = listening => result,
        }
    }
}
