//! Transfers a snapshot from the leader to a member that is too far behind for the log.
//!
//! A transfer has a connection of its own, so that it delays no heartbeat. Both ends handle a piece at a time, so
//! neither holds the whole snapshot in memory.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use keelson_member::{Input, OutgoingSnapshot, Reply, Request};
use tokio::sync::mpsc;

use super::Transport;
use super::accept::Caller;
use super::dial::call_member;
use super::frames::{self, MAX_PAYLOAD_BYTES};
use super::wire::{Purpose, SnapshotOffer, Verdict, Welcome};
use crate::shared::run_blocking;

/// The most pieces that may have been received and not yet written to the disk.
const PIECES_IN_FLIGHT: usize = 4;
/// How long the receiver waits for more bytes of the snapshot.
const PIECE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the sender waits for the receiver to sync, load and commit the snapshot.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(600);

impl Transport {
    /// Sends a snapshot, and then tells the member that the transfer has ended, whether or not it succeeded.
    pub(super) async fn send_snapshot(self: Arc<Self>, snapshot: OutgoingSnapshot) {
        let to = snapshot.to;
        let member = format!("{to:x}");
        let index = snapshot.writer.meta().applied.index.0;
        match self.send_pieces(snapshot).await {
            Ok(()) => tracing::info!(member, index, "sent a snapshot"),
            Err(error) => tracing::warn!(member, index, %error, "could not send a snapshot"),
        }
        self.sending_snapshots.lock().remove(&to);
        self.shared.send_input(Input::SnapshotEnded(to));
    }

    async fn send_pieces(&self, OutgoingSnapshot { to, term, mut writer }: OutgoingSnapshot) -> io::Result<()> {
        let purpose = Purpose::Snapshot(SnapshotOffer::new(term, writer.meta().applied));
        let mut call = call_member(&self.shared, &self.tls, to, &self.urls_of(to), purpose).await?;
        loop {
            // Making a piece reads the disk, so the writer goes to the blocking pool and comes back.
            let next;
            (next, writer) = run_blocking(move || (writer.next(), writer)).await.map_err(io::Error::other)?;
            let Some(piece) = next else { break };
            let piece = piece.map_err(|error| io::Error::other(self.shared.handle_read_failure(error)))?;
            frames::send(&mut call.stream, piece).await?;
        }

        // The writer keeps old files on the disk, and the install may take long.
        drop(writer);
        frames::send_empty(&mut call.stream).await?;
        call.reader.next_empty(&mut call.stream, INSTALL_TIMEOUT).await
    }

    /// Stages the caller's snapshot on the disk, if the member wants it, and has the member install it.
    pub(super) async fn receive_snapshot(&self, mut caller: Caller, offer: SnapshotOffer) -> io::Result<()> {
        let from = caller.id;
        let term = offer.term();
        let Ok(_permit) = self.receiving_snapshot.try_acquire() else {
            return caller.refuse(Verdict::Refused, "another snapshot is being received".into()).await;
        };
        let outcome = self.shared.request(Request::OfferSnapshot { from, term, last: offer.last() }).await;
        let Ok(Reply::Staging(staging)) = outcome else {
            return caller.refuse(Verdict::Refused, "the snapshot is not needed".into()).await;
        };
        caller.accept(Welcome::default()).await?;

        let (sender, pieces) = mpsc::channel(PIECES_IN_FLIGHT);
        let storing = run_blocking(move || staging.receive(PieceReader { pieces, current: Bytes::new() }));
        let (stored, received) = tokio::join!(storing, receive_pieces(&mut caller, sender));
        if let Ok(Err(error @ (keelson_engine::Error::Io { .. } | keelson_engine::Error::Damaged { .. }))) = stored {
            // These errors are this disk's fault and not the sender's, so they stop this member.
            return Err(io::Error::other(self.shared.handle_read_failure(error)));
        }
        // A broken connection is reported before the short snapshot that it has caused.
        received?;
        let staged = Box::new(stored.map_err(io::Error::other)?.map_err(io::Error::other)?);

        self.shared
            .request(Request::InstallSnapshot { from, term, staged })
            .await
            .map_err(io::Error::other)?;
        frames::send_empty(&mut caller.stream).await
    }
}

/// Passes pieces on until the empty frame that ends them, or until their reader has given up.
async fn receive_pieces(caller: &mut Caller, pieces: mpsc::Sender<Bytes>) -> io::Result<()> {
    loop {
        let piece = caller.reader.next(&mut caller.stream, MAX_PAYLOAD_BYTES, PIECE_TIMEOUT).await?;
        if piece.is_empty() || pieces.send(piece).await.is_err() {
            return Ok(());
        }
    }
}

/// The received pieces as one stream of bytes, for a thread that may block. It ends when their sender is dropped.
struct PieceReader {
    pieces: mpsc::Receiver<Bytes>,
    /// What is left of the piece that is being read.
    current: Bytes,
}

impl Read for PieceReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current = self.pieces.blocking_recv().unwrap_or_default();
        }
        (&mut self.current).reader().read(out)
    }
}
