//! The callee's half: accepts connections on the peer port, and serves each caller's purpose.
//!
//! Who is let in is left to [`super::admission`].

use std::io;
use std::sync::Arc;

use keelson_api::pb;
use keelson_listen::{Callers, Slot};
use keelson_member::{Input, PeerMessage};
use keelson_raft::MemberId;
use prost::Message;
use tokio::io::{AsyncReadExt, BufWriter};

use super::dial::Call;
use super::frames::{self, FrameReader, MAX_PAYLOAD_BYTES};
use super::history::{UNRECORDED, has_records, recorded_in};
use super::wire::{self, GREETING, Hello, MAX_HANDSHAKE_BYTES, Purpose, SILENCE_TIMEOUT, Verdict, Welcome};
use super::{INBOUND_BYTES, Transport};
use crate::driver::{Event, Runner};
use crate::metrics::peer_label;
use crate::net::{Accepted, Listener, Stream};
use crate::service::Session;
use crate::shared::run_blocking;

/// A connection whose hello has been read. The caller waits for [`Self::accept`] or [`Self::refuse`].
pub(super) struct Caller {
    pub id: MemberId,
    pub stream: BufWriter<Stream>,
    pub reader: FrameReader,
    /// The version that both ends speak, or 0 if there is none.
    version: u32,
}

impl Caller {
    /// Tells the caller that it is let in. `answer` holds whatever its purpose asks for.
    pub async fn accept(&mut self, answer: Welcome) -> io::Result<()> {
        let welcome = Welcome { version: self.version, verdict: Verdict::Accepted.into(), ..answer };
        frames::send(&mut self.stream, welcome.encode_to_vec()).await
    }

    pub async fn refuse(&mut self, verdict: Verdict, reason: String) -> io::Result<()> {
        let refusal = Welcome { verdict: verdict.into(), reason, ..Welcome::default() };
        frames::send(&mut self.stream, refusal.encode_to_vec()).await
    }
}

impl Transport {
    /// Serves a listener's connections, each in a task of its own, for as long as the runtime lives.
    pub(super) async fn accept(self: Arc<Self>, listener: Listener) {
        let serve = |accepted, slot| _ = tokio::spawn(self.clone().serve_and_log(accepted, slot));
        let error = listener.run(Callers::Peers, serve).await;
        self.shared.fail(error);
    }

    async fn serve_and_log(self: Arc<Self>, accepted: Accepted, slot: Slot) {
        let from = accepted.from;
        let Some(Err(error)) = slot.unless_displaced(self.serve(accepted, &slot)).await else {
            return;
        };
        // These kinds are our own refusals and those of TLS. A connection that merely broke deserves no warning.
        let was_refused = matches!(error.kind(), io::ErrorKind::Other | io::ErrorKind::InvalidData);
        if was_refused && self.shared.may_warn_of_caller() {
            tracing::warn!(?from, %error, "closed a connection to the peer port");
        }
    }

    async fn serve(&self, accepted: Accepted, slot: &Slot) -> io::Result<()> {
        let (mut caller, mut hello) = tokio::time::timeout(SILENCE_TIMEOUT, self.read_hello(accepted)).await??;
        let is_release_0_1 = hello.recorded.is_empty() && hello.cluster_id == self.shared.identity.cluster_id;
        if is_release_0_1 {
            self.fetch_records(&mut hello).await?;
        }

        let purpose = match self.admit(&hello) {
            Ok(purpose) => purpose,
            Err(refusal) => {
                let mut verdict = refusal.verdict();
                if is_release_0_1 {
                    verdict = self.verdict_for_release_0_1(verdict);
                }
                caller.refuse(verdict, refusal.to_string()).await?;
                return Err(io::Error::other(refusal));
            }
        };

        slot.mark_used();
        match purpose {
            Purpose::Messages(()) => {
                self.remember_first_peer(&hello).await?;
                self.receive_messages(caller, &hello).await
            }
            Purpose::Snapshot(offer) => self.receive_snapshot(caller, offer).await,
            Purpose::Members(()) => self.answer_members(caller).await,
            Purpose::Hash(revision) => self.answer_hash(caller, pb::HashKvRequest { revision }).await,
        }
    }

    /// Does the TLS handshake, if there is one, and reads the greeting and the hello.
    async fn read_hello(&self, accepted: Accepted) -> io::Result<(Caller, Hello)> {
        let mut stream = self.tls.accept(accepted).await?.stream;
        let mut greeting = [0; GREETING.len()];
        stream.read_exact(&mut greeting).await?;
        if greeting != *GREETING {
            let reason = "the caller is not a Keelson member; etcd's cannot share a cluster with ours";
            return Err(io::Error::other(reason));
        }

        let mut reader = FrameReader::default();
        let hello = Hello::decode(reader.next(&mut stream, MAX_HANDSHAKE_BYTES, SILENCE_TIMEOUT).await?)?;
        let version = hello.common_version().unwrap_or(0);
        Ok((Caller { id: hello.from(), stream: BufWriter::new(stream), reader, version }, hello))
    }

    /// Fills in the records that a caller of release 0.1 does not send, by calling it back for its members. They are
    /// not needed if our own records have the caller's incarnation.
    async fn fetch_records(&self, hello: &mut Hello) -> io::Result<()> {
        let cluster = self.shared.state().cluster.clone();
        let urls = match cluster.member(hello.from()) {
            Some(member) if member.incarnation == UNRECORDED => &member.peer_urls,
            None if !cluster.is_removed(hello.from()) && !hello.peer_urls.is_empty() => &hello.peer_urls,
            _ => return Ok(()),
        };
        let call = Call::open_any(urls, &self.tls, &Hello::new(Purpose::Members(()))).await?;
        let theirs = call.welcome.cluster.ok_or_else(|| io::Error::other("the caller does not list its members"))?;
        hello.recorded = wire::encode_incarnations(&recorded_in(&theirs));
        Ok(())
    }

    fn verdict_for_release_0_1(&self, verdict: Verdict) -> Verdict {
        // That release stops at a single member's verdict, so it gets one only from a member with a majority behind it.
        if !self.shared.has_leader() {
            return Verdict::Refused;
        }
        match verdict {
            // That release does not know this verdict, and would go on calling for ever.
            Verdict::OtherHistory => Verdict::LostData,
            _ => verdict,
        }
    }

    /// While this member has no records, it makes each caller's incarnation durable before it takes a message from it.
    async fn remember_first_peer(&self, hello: &Hello) -> io::Result<()> {
        let caller = hello.from();
        let recorded = recorded_in(&self.shared.state().cluster);
        if has_records(&recorded) || !recorded.contains_key(&caller) {
            return Ok(());
        }
        let first_peers = self.first_peers.clone();
        let incarnation = hello.incarnation;
        let added = run_blocking(move || first_peers.add(caller, incarnation)).await.map_err(io::Error::other)?;
        added.map_err(|error| io::Error::other(format!("cannot note the caller in the data directory: {error}")))
    }

    async fn answer_members(&self, mut caller: Caller) -> io::Result<()> {
        let cluster_id = self.shared.identity.cluster_id;
        let cluster = self.shared.state().cluster.as_ref().clone();
        caller.accept(Welcome { cluster_id, cluster: Some(cluster), ..Welcome::default() }).await
    }

    async fn answer_hash(&self, mut caller: Caller, request: pb::HashKvRequest) -> io::Result<()> {
        match Session::trusted(self.shared.clone()).hash_kv(request).await {
            Ok(pb::HashKvResponse { hash, compact_revision, .. }) => {
                caller.accept(Welcome { hash, compacted: compact_revision, ..Welcome::default() }).await
            }
            Err(error) => caller.refuse(Verdict::Refused, error.to_string()).await,
        }
    }

    /// Hands the caller's messages to the member until the connection fails. The messages that arrive together go as
    /// one batch.
    async fn receive_messages(&self, mut caller: Caller, hello: &Hello) -> io::Result<()> {
        caller.accept(Welcome::default()).await?;
        let received_bytes = self.shared.metrics.peer_received.get_or_create_owned(&peer_label("From", caller.id));
        loop {
            let mut inputs = Vec::new();
            let mut batch_bytes = 0;
            let mut next = Some(caller.reader.next(&mut caller.stream, MAX_PAYLOAD_BYTES, SILENCE_TIMEOUT).await?);
            while let Some(payload) = next {
                batch_bytes += payload.len();
                if payload.is_empty() {
                    self.answer_ping(&mut caller, hello).await?;
                } else {
                    let message =
                        PeerMessage::decode(payload).ok_or_else(|| io::Error::other("a message makes no sense"))?;
                    inputs.push(Input::Peer { from: caller.id, message });
                }
                next = caller.reader.next_buffered(MAX_PAYLOAD_BYTES)?;
            }
            received_bytes.inc_by(batch_bytes as u64);

            // The cap lets a batch of any size through, and leaves half of the budget to the other members.
            let permits = batch_bytes.min(INBOUND_BYTES / 2) as u32;
            let permit = self.inbound.clone().acquire_many_owned(permits).await.ok();
            if !inputs.is_empty() {
                self.shared.driver.post_and_step(Event::Inputs { inputs, permit }, Runner::Peers);
            }
        }
    }

    /// Each ping admits the caller anew, since it may have been removed meanwhile, or its history may have turned out
    /// to differ. A refusal here only closes the connection, and the caller hears the verdict when it calls again.
    async fn answer_ping(&self, caller: &mut Caller, hello: &Hello) -> io::Result<()> {
        self.admit(hello).map_err(io::Error::other)?;
        frames::send_empty(&mut caller.stream).await
    }
}
