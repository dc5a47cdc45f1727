//! The peer transport: carries messages and snapshots between members.
//!
//! Each member dials every other, and sends only on the connections that it dialled. So nobody hears a member that is
//! refused at the handshake, whatever that member still receives. Messages may be dropped at any time, since Raft sends
//! again whatever matters.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`frames`], [`wire`] | The bytes: frames, and the handshake's messages |
//! | [`dial`], [`link`] | The caller's half: the handshake, and the connection that carries our messages |
//! | [`accept`], [`admission`] | The callee's half: serving a caller, and deciding who may call |
//! | [`snapshot`] | Both halves of a snapshot's transfer |
//! | [`history`], [`first_peers`] | Telling apart two clusters that have the same IDs |
//! | [`rejections`] | When being refused by the others stops this member |

mod accept;
mod admission;
mod dial;
mod first_peers;
mod frames;
mod history;
mod link;
mod rejections;
mod snapshot;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use keelson_member::state::Cluster;
use keelson_member::{Input, OutgoingSnapshot, PeerMessage};
use keelson_raft::MemberId;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

pub(crate) use self::dial::{ask_for_hash, ask_for_members};
use self::first_peers::FirstPeers;
use self::frames::Frames;
pub(crate) use self::history::UNRECORDED;
use self::link::Link;
use self::rejections::Rejections;
use crate::net::{Listener, Tls};
use crate::shared::Shared;

/// The most bytes of messages that may have been received and not yet handled by the member. Past it, senders wait.
const INBOUND_BYTES: usize = 64 << 20;

/// The sending end of the transport, used by whichever thread runs the member's step. No method waits.
pub(crate) struct Peers {
    transport: Arc<Transport>,
    runtime: Handle,
    links: BTreeMap<MemberId, Link>,
}

impl Peers {
    /// Begins to serve `listeners` on `runtime`. Nobody is dialled yet.
    pub fn start(
        shared: &Arc<Shared>,
        tls: Arc<Tls>,
        runtime: &Handle,
        listeners: Vec<Listener>,
    ) -> Result<Self, crate::Error> {
        let transport = Arc::new(Transport {
            shared: shared.clone(),
            tls,
            unknown_callers: Mutex::default(),
            first_peers: Arc::new(FirstPeers::load(&shared.settings.data_dir, &shared.state())?),
            rejections: Mutex::default(),
            inbound: Arc::new(Semaphore::new(INBOUND_BYTES)),
            sending_snapshots: Mutex::default(),
            receiving_snapshot: Semaphore::new(1),
        });
        for listener in listeners {
            runtime.spawn(transport.clone().accept(listener));
        }
        Ok(Self { transport, runtime: runtime.clone(), links: BTreeMap::new() })
    }

    /// Dials every other member ahead of need, since an election should not wait for handshakes. Closes the links to
    /// removed members.
    pub fn connect_all(&mut self, cluster: &Cluster) {
        self.links.retain(|id, _| !cluster.is_removed(*id));
        let own_id = self.transport.shared.identity.member_id();
        for id in cluster.member_ids() {
            if id != own_id {
                self.link_to(id);
            }
        }
    }

    /// Queues the messages, as one batch for each receiver. The member is told about a receiver whose queue is full.
    pub fn send(&mut self, messages: impl Iterator<Item = (MemberId, PeerMessage)>) {
        let mut batches: BTreeMap<MemberId, Frames> = BTreeMap::new();
        for (to, message) in messages {
            batches.entry(to).or_default().push(|chunks| message.encode(chunks));
        }
        for (to, frames) in batches {
            let Some(link) = self.link_to(to) else { continue };
            if !link.try_send(frames) {
                self.transport.shared.send_input(Input::Unreachable(to));
            }
        }
    }

    /// Starts a transfer, unless one to the same member is still running. The end of that one then stands for both.
    pub fn send_snapshot(&self, snapshot: OutgoingSnapshot) {
        let is_only_transfer = self.transport.sending_snapshots.lock().insert(snapshot.to);
        if is_only_transfer {
            self.runtime.spawn(self.transport.clone().send_snapshot(snapshot));
        }
    }

    /// The link to a member, which is started if need be. There is none to a member whose URLs are unknown.
    fn link_to(&mut self, id: MemberId) -> Option<&Link> {
        if !self.links.contains_key(&id) && !self.transport.urls_of(id).is_empty() {
            self.links.insert(id, Link::start(&self.transport, &self.runtime, id));
        }
        self.links.get(&id)
    }
}

/// What the transport's tasks share, whether they dial or accept.
struct Transport {
    shared: Arc<Shared>,
    tls: Arc<Tls>,
    /// The URLs that callers gave who are not among our members yet. One of them may be a leader whose addition this
    /// member has still to apply, and that leader needs our answers.
    unknown_callers: Mutex<BTreeMap<MemberId, Vec<String>>>,
    first_peers: Arc<FirstPeers>,
    rejections: Mutex<Rejections>,
    /// One permit for each byte of [`INBOUND_BYTES`].
    inbound: Arc<Semaphore>,
    /// The members to which a snapshot is being sent.
    sending_snapshots: Mutex<BTreeSet<MemberId>>,
    /// Has one permit, since only one snapshot is received at a time.
    receiving_snapshot: Semaphore,
}

impl Transport {
    /// Where to dial a member. It is empty for a member that is unknown or removed.
    fn urls_of(&self, id: MemberId) -> Vec<String> {
        let cluster = &self.shared.published.load().cluster;
        if let Some(member) = cluster.member(id) {
            return member.peer_urls.clone();
        }
        // A removed member must not hear of any later commit, because a leader that is left alone serves linearizable
        // reads without asking anyone.
        if cluster.is_removed(id) {
            return Vec::new();
        }
        self.unknown_callers.lock().get(&id).cloned().unwrap_or_default()
    }
}
