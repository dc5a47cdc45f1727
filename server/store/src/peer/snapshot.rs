//! A snapshot's way from the leader to a member that is behind, on a connection of its own and a piece at a time.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use keelson_member::{Input, OutgoingSnapshot, Reply, Request};
use tokio::sync::mpsc;

use super::Transport;
use super::accept::Caller;
use super::dial::call_member;
use super::wire::{self, MAX_FRAME_BYTES, Offer, PATIENCE, Purpose, Verdict, Welcome};
use crate::shared::blocking;

const PIECES_IN_FLIGHT: usize = 4;
/// For the receiver to sync, load and commit what it got.
const INSTALL_PATIENCE: Duration = Duration::from_secs(600);

impl Transport {
    pub(super) async fn send_snapshot(self: Arc<Self>, snapshot: OutgoingSnapshot) {
        let to = snapshot.to;
        let index = snapshot.writer.meta().applied.index.0;
        match self.stream_snapshot(snapshot).await {
            Ok(()) => tracing::info!(member = format!("{to:x}"), index, "sent a snapshot"),
            Err(error) => tracing::warn!(member = format!("{to:x}"), index, %error, "could not send a snapshot"),
        }
        self.sending_snapshots.lock().remove(&to);
        self.shared.tell(Input::SnapshotEnded(to));
    }

    async fn stream_snapshot(&self, OutgoingSnapshot { to, term, mut writer }: OutgoingSnapshot) -> io::Result<()> {
        let purpose = Purpose::Snapshot(Offer::new(term, writer.meta().applied));
        let mut call = call_member(&self.shared, &self.tls, to, &self.urls_of(to), purpose).await?;
        loop {
            let piece;
            (piece, writer) = blocking(move || (writer.next(), writer)).await.map_err(io::Error::other)?;
            match piece {
                Some(piece) => {
                    let piece = piece.map_err(|error| io::Error::other(self.shared.refusal(error)))?;
                    wire::send(&mut call.stream, piece).await?;
                }
                None => break,
            }
        }
        drop(writer);
        wire::send(&mut call.stream, "").await?;
        call.reader.next(&mut call.stream, 0, INSTALL_PATIENCE).await.map(drop)
    }

    pub(super) async fn receive_snapshot(&self, mut caller: Caller, offer: Offer) -> io::Result<()> {
        let term = offer.term();
        let last = offer.last();
        let from = caller.id;
        let Ok(_only_one) = self.receiving_snapshot.try_acquire() else {
            return caller.refuse(Verdict::Refused, "another snapshot is being received".into()).await;
        };
        let Ok(Reply::Staging(staging)) = self.shared.ask(Request::OfferSnapshot { from, term, last }).await else {
            return caller.refuse(Verdict::Refused, "the snapshot is not needed".into()).await;
        };
        caller.welcome(Welcome::default()).await?;

        let (pieces, received) = mpsc::channel(PIECES_IN_FLIGHT);
        let storing = blocking(move || staging.receive(Pieces { received, current: Bytes::new() }));
        let receiving = async {
            let pieces = pieces;
            loop {
                let piece = caller.reader.next(&mut caller.stream, MAX_FRAME_BYTES, PATIENCE * 6).await?;
                if piece.is_empty() || pieces.send(piece).await.is_err() {
                    return io::Result::Ok(());
                }
            }
        };
        let (stored, received) = tokio::join!(storing, receiving);
        if let Ok(Err(error @ (keelson_engine::Error::Io { .. } | keelson_engine::Error::Damaged { .. }))) = stored {
            // This disk's fault, and not the sender's.
            return Err(io::Error::other(self.shared.refusal(error)));
        }
        received?;
        let staged = Box::new(stored.map_err(io::Error::other)?.map_err(io::Error::other)?);
        self.shared
            .ask(Request::InstallSnapshot { from, term, staged })
            .await
            .map_err(io::Error::other)?;
        wire::send(&mut caller.stream, "").await
    }
}

/// The pieces as one stream, for a thread that may block.
struct Pieces {
    received: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Pieces {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current = self.received.blocking_recv().unwrap_or_default();
        }
        (&mut self.current).reader().read(out)
    }
}
