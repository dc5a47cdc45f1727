//! The callee's half: who may call, and what each purpose gets.

use std::io;
use std::sync::Arc;

use keelson_api::pb;
use keelson_listen::{Callers, Slot};
use keelson_member::{Input, PeerMessage, Published};
use keelson_raft::MemberId;
use prost::Message;
use tokio::io::{AsyncReadExt, BufWriter};

use super::dial::call_any;
use super::history::{History, Relation, UNRECORDED, has_records, recorded_in};
use super::wire::{
    self, FrameReader, GREETING, Hello, MAX_FRAME_BYTES, MAX_HELLO_BYTES, PATIENCE, Purpose, Verdict, Welcome,
};
use super::{INBOUND_BYTES, Transport};
use crate::driver::{Event, Runner};
use crate::metrics::peer_label;
use crate::net::{Accepted, Listener, Stream};
use crate::service::Session;
use crate::shared::blocking;

const MAX_STRANGERS: usize = 16;

/// A caller that has been let in, and not yet told so.
pub(super) struct Caller {
    pub id: MemberId,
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
            let transport = self.clone();
            let from = accepted.from;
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
            let (mut stream, _) = self.tls.accept(accepted, secure).await?;
            let mut reader = FrameReader::default();
            let mut greeting = [0; GREETING.len()];
            stream.read_exact(&mut greeting).await?;
            if greeting != *GREETING {
                return Err(io::Error::other(
                    "the caller is not a Keelson member; etcd's cannot share a cluster with ours",
                ));
            }
            let hello = Hello::decode(reader.next(&mut stream, MAX_HELLO_BYTES, PATIENCE).await?)?;
            let version = hello.common_version().unwrap_or(0);
            Ok((Caller { id: hello.from(), stream: BufWriter::new(stream), reader, version }, hello))
        };
        let (mut caller, mut hello) = tokio::time::timeout(PATIENCE, greeted).await??;
        let is_first_release = hello.recorded.is_empty() && hello.cluster_id == self.shared.identity.cluster_id;
        if is_first_release {
            self.ask_for_records(&mut hello).await?;
        }
        let purpose = match self.judge(&hello) {
            Ok(purpose) => purpose,
            Err((mut verdict, reason)) => {
                if is_first_release {
                    verdict = self.for_first_release(verdict);
                }
                return caller.refuse(verdict, reason.clone()).await.and(Err(io::Error::other(reason)));
            }
        };
        slot.mark_used();
        match purpose {
            Purpose::Messages(()) => {
                self.remember_if_new(&hello).await?;
                self.receive(caller, &hello).await
            }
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

    /// A caller of release 0.1 does not send its records. Unless ours know it, they are fetched by a call back.
    async fn ask_for_records(&self, hello: &mut Hello) -> io::Result<()> {
        let cluster = self.shared.state().cluster.clone();
        let urls = match cluster.member(hello.from()) {
            Some(member) if member.incarnation == UNRECORDED => &member.peer_urls,
            None if !cluster.is_removed(hello.from()) && !hello.peer_urls.is_empty() => &hello.peer_urls,
            _ => return Ok(()),
        };
        let call = call_any(urls, &self.tls, &Hello::new(Purpose::Members(()))).await?;
        let theirs = call.welcome.cluster.ok_or_else(|| io::Error::other("the caller does not list its members"))?;
        hello.recorded = wire::encode_incarnations(&recorded_in(&theirs));
        Ok(())
    }

    /// Release 0.1 stops on one member's word, so it gets that only from one that has a majority behind it. It knows no
    /// verdict for another history, and would call for ever.
    fn for_first_release(&self, verdict: Verdict) -> Verdict {
        match verdict {
            _ if self.shared.state().stats.leader.is_none() => Verdict::Refused,
            Verdict::OtherHistory => Verdict::LostData,
            _ => verdict,
        }
    }

    /// A member without records notes who it lets in, before it takes a message.
    async fn remember_if_new(&self, hello: &Hello) -> io::Result<()> {
        let recorded = recorded_in(&self.shared.state().cluster);
        if has_records(&recorded) || !recorded.contains_key(&hello.from()) {
            return Ok(());
        }
        let first_peers = self.first_peers.clone();
        let from = hello.from();
        let incarnation = hello.incarnation;
        let added = blocking(move || first_peers.add(from, incarnation)).await.map_err(io::Error::other)?;
        added.map_err(|error| io::Error::other(format!("cannot note the caller in the data directory: {error}")))
    }

    /// Why the caller's log and votes must not mix with ours, if they must not.
    fn history_refusal(&self, hello: &Hello, state: &Published) -> Option<(Verdict, String)> {
        let ours = History {
            member_id: self.shared.identity.member_id(),
            incarnation: self.shared.identity.incarnation,
            recorded: recorded_in(&state.cluster),
            met: self.first_peers.current(state),
        };
        let from = hello.from();
        let theirs = History {
            member_id: from,
            incarnation: hello.incarnation,
            recorded: wire::decode_incarnations(&hello.recorded),
            met: wire::decode_incarnations(&hello.met),
        };
        let (verdict, reason) = match ours.relation_of(&theirs) {
            Relation::Compatible => return None,
            Relation::CallerReplaced => {
                (Verdict::LostData, format!("member {from:x} has come back with another data directory"))
            }
            Relation::Divergent => (
                Verdict::OtherHistory,
                format!(
                    "members {from:x} and {:x} have different histories: one of them has lost its data directory, or \
                     is of another restore of the same backup",
                    ours.member_id
                ),
            ),
        };
        // The word of a member without records must not count against one that has the data.
        Some((if has_records(&ours.recorded) { verdict } else { Verdict::Refused }, reason))
    }

    fn judge(&self, hello: &Hello) -> Result<Purpose, (Verdict, String)> {
        let identity = &self.shared.identity;
        let state = self.shared.state();
        let from = hello.from();
        let refused = |reason| Err((Verdict::Refused, reason));
        let known = state.cluster.member(from);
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
            _ if hello.to() != identity.member_id() || from == identity.member_id() => refused(format!(
                "the call is for member {:x}, and the callee is {:x}",
                hello.to(),
                identity.member_id()
            )),
            Some(purpose) => {
                // First, because a removal in another history means nothing to the caller.
                if let Some(refusal) = self.history_refusal(hello, &state) {
                    return Err(refusal);
                }
                if state.cluster.is_removed(from) {
                    return Err((Verdict::Removed, format!("member {from:x} was removed")));
                }
                let mut strangers = self.strangers.lock();
                strangers.retain(|id, _| state.cluster.member(*id).is_none() && !state.cluster.is_removed(*id));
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
            let mut inputs = Vec::new();
            let mut bytes = 0;
            while let Some(frame) = next {
                bytes += frame.len();
                if frame.is_empty() {
                    // The caller may have been removed since it was let in, or we may have learnt that its history is
                    // another. It learns that when it calls again.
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
