//! The callee's half: who may call, and what each purpose gets.

use std::io;
use std::sync::Arc;

use keelson_api::pb;
use keelson_member::{Input, PeerMessage};
use keelson_net::{Callers, Slot};
use prost::Message;
use tokio::io::{AsyncReadExt, BufWriter};

use super::wire::{
    self, FrameReader, GREETING, Hello, MAX_FRAME_BYTES, MAX_HELLO_BYTES, PATIENCE, Purpose, Verdict, Welcome,
};
use super::{INBOUND_BYTES, Transport};
use crate::driver::{Event, Runner};
use crate::metrics::peer_label;
use crate::net::{Accepted, Listener, Stream};
use crate::service::Session;

const MAX_STRANGERS: usize = 16;

/// A caller that has been let in, and not yet told so.
pub(super) struct Caller {
    pub id: u64,
    pub stream: BufWriter<Stream>,
    pub reader: FrameReader,
    version: u32,
}

impl Caller {
    pub async fn welcome(&mut self, welcome: Welcome) -> io::Result<()> {
        let welcome = Welcome { version: self.version, verdict: Verdict::Welcome.into(), ..welcome };
        wire::send(&mut self.stream, welcome.encode_to_vec()).await
    }

    pub async fn refuse(&mut self, verdict: Verdict, reason: String) -> io::Result<()> {
        wire::send(&mut self.stream, Welcome { verdict: verdict.into(), reason, ..Welcome::default() }.encode_to_vec())
            .await
    }
}

impl Transport {
    pub(super) async fn accept(self: Arc<Self>, listener: Listener) {
        let secure = listener.bound.secure;
        let accepting = listener.run(Callers::Peers, |accepted, slot| {
            let (transport, from) = (self.clone(), accepted.from);
            tokio::spawn(async move {
                if let Some(Err(error)) = slot.unless_displaced(transport.serve(accepted, secure, &slot)).await
                    && matches!(error.kind(), io::ErrorKind::Other | io::ErrorKind::InvalidData)
                    && transport.shared.may_warn_of_caller()
                {
                    tracing::warn!(?from, %error, "closed a connection to the peer port");
                }
            });
        });
        self.shared.fail(accepting.await);
    }

    async fn serve(&self, accepted: Accepted, secure: bool, slot: &Slot) -> io::Result<()> {
        let greeted = async {
            let ((mut stream, _), mut reader) = (self.tls.accept(accepted, secure).await?, FrameReader::default());
            let mut greeting = [0; GREETING.len()];
            stream.read_exact(&mut greeting).await?;
            if greeting != *GREETING {
                return Err(io::Error::other(
                    "the caller is not a Keelson member; etcd's cannot share a cluster with ours",
                ));
            }
            let hello = Hello::decode(reader.next(&mut stream, MAX_HELLO_BYTES, PATIENCE).await?)?;
            let version = hello.common_version().unwrap_or(0);
            Ok((Caller { id: hello.from, stream: BufWriter::new(stream), reader, version }, hello))
        };
        let (mut caller, hello) = tokio::time::timeout(PATIENCE, greeted).await??;
        let purpose = match self.judge(&hello) {
            Ok(purpose) => purpose,
            Err((verdict, reason)) => {
                return caller.refuse(verdict, reason.clone()).await.and(Err(io::Error::other(reason)));
            }
        };
        slot.mark_used();
        match purpose {
            Purpose::Messages(()) => self.receive(caller, &hello).await,
            Purpose::Snapshot(offer) => self.receive_snapshot(caller, offer).await,
            Purpose::Members(()) => {
                let cluster = Some(self.shared.state().cluster.as_ref().clone());
                caller
                    .welcome(Welcome { cluster_id: self.shared.identity.cluster_id, cluster, ..Welcome::default() })
                    .await
            }
            Purpose::Hash(revision) => {
                match Session::trusted(self.shared.clone()).hash_kv(pb::HashKvRequest { revision }).await {
                    Ok(own) => {
                        caller
                            .welcome(Welcome { hash: own.hash, compacted: own.compact_revision, ..Welcome::default() })
                            .await
                    }
                    Err(error) => caller.refuse(Verdict::Refused, error.to_string()).await,
                }
            }
        }
    }

    fn judge(&self, hello: &Hello) -> Result<Purpose, (Verdict, String)> {
        let (identity, state, from) = (&self.shared.identity, self.shared.state(), hello.from);
        let refused = |reason| Err((Verdict::Refused, reason));
        let known = state.cluster.members.get(&from);
        match hello.purpose.filter(|_| hello.common_version().is_some()) {
            None => refused(format!(
                "the caller speaks protocol versions {} to {}, and the callee {:?}",
                hello.oldest_version,
                hello.newest_version,
                wire::VERSIONS
            )),
            Some(Purpose::Members(())) => Ok(Purpose::Members(())),
            _ if hello.cluster_id != identity.cluster_id => refused(format!(
                "the caller is of cluster {:x}, and the callee of another, {:x}",
                hello.cluster_id, identity.cluster_id
            )),
            _ if state.cluster.removed.contains(&from) => {
                Err((Verdict::Removed, format!("member {from:x} was removed")))
            }
            _ if known.is_some_and(|known| ![0, hello.incarnation].contains(&known.incarnation)) => {
                Err((Verdict::LostData, format!("member {from:x} has come back with another data directory")))
            }
            _ if hello.to != identity.member_id || from == identity.member_id => {
                refused(format!("the call is for member {:x}, and the callee is {:x}", hello.to, identity.member_id))
            }
            Some(purpose) => {
                let mut strangers = self.strangers.lock();
                strangers
                    .retain(|id, _| !state.cluster.members.contains_key(id) && !state.cluster.removed.contains(id));
                if known.is_none() {
                    if strangers.len() >= MAX_STRANGERS && !strangers.contains_key(&from) {
                        return refused("too many unknown members have called".into());
                    }
                    strangers.insert(from, hello.peer_urls.clone());
                }
                Ok(purpose)
            }
        }
    }

    /// Hands the member all the messages that each read brings, as one batch.
    async fn receive(&self, mut caller: Caller, hello: &Hello) -> io::Result<()> {
        caller.welcome(Welcome::default()).await?;
        let received = self.shared.metrics.peer_received.get_or_create_owned(&peer_label("From", caller.id));
        loop {
            let mut next = Some(caller.reader.next(&mut caller.stream, MAX_FRAME_BYTES, PATIENCE).await?);
            let (mut inputs, mut bytes) = (Vec::new(), 0);
            while let Some(frame) = next {
                bytes += frame.len();
                if frame.is_empty() {
                    // The caller may have been removed since it was let in. It learns that when it calls again.
                    self.judge(hello).map_err(|(_, reason)| io::Error::other(reason))?;
                    wire::send(&mut caller.stream, frame).await?;
                } else {
                    let message =
                        PeerMessage::decode(frame).ok_or_else(|| io::Error::other("a message makes no sense"))?;
                    inputs.push(Input::Peer { from: caller.id, message });
                }
                next = caller.reader.buffered(MAX_FRAME_BYTES)?;
            }
            received.inc_by(bytes as u64);
            let room = self.inbound.clone().acquire_many_owned(bytes.min(INBOUND_BYTES / 2) as u32).await.ok();
            if !inputs.is_empty() {
                self.shared.driver.offer(Event::Inputs(inputs, room), Runner::Peers);
            }
        }
    }
}
