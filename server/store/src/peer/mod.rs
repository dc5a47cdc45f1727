//! Carries messages and snapshots between members.
//!
//! Each member dials every other and sends on that connection only. So a member that is refused at the handshake can
//! be heard by nobody, whatever it still hears.

mod accept;
mod dial;
mod first_peers;
mod history;
mod link;
mod rejections;
mod snapshot;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use dial::{ask_for_hash, ask_for_members};
use first_peers::FirstPeers;
use keelson_member::state::Cluster;
use keelson_member::{Input, OutgoingSnapshot, PeerMessage};
use keelson_raft::MemberId;
use link::Link;
use parking_lot::Mutex;
use rejections::Rejections;
use tokio::sync::Semaphore;
use wire::Frames;

use crate::net::{Listener, Tls};
use crate::shared::Shared;

/// What may have been received and not yet handled by the member. Past it the senders wait.
const INBOUND_BYTES: usize = 64 << 20;

/// What the tasks on both ends share.
struct Transport {
    shared: Arc<Shared>,
    tls: Arc<Tls>,
    /// The URLs of callers that are not in our list of members yet.
    strangers: Mutex<BTreeMap<MemberId, Vec<String>>>,
    first_peers: Arc<FirstPeers>,
    rejections: Mutex<Rejections>,
    inbound: Arc<Semaphore>,
    sending_snapshots: Mutex<BTreeSet<MemberId>>,
    receiving_snapshot: Semaphore,
}

impl Transport {
    fn urls_of(&self, id: MemberId) -> Vec<String> {
        let cluster = &self.shared.published.load().cluster;
        let known = cluster.member(id).map(|member| member.peer_urls.clone());
        // A removed member must hear of no later commit: a lone leader reads without asking anyone.
        let stranger = || self.strangers.lock().get(&id).filter(|_| !cluster.is_removed(id)).cloned();
        known.or_else(stranger).unwrap_or_default()
    }
}

/// The member's end, used by whichever thread runs it.
pub(crate) struct Peers {
    transport: Arc<Transport>,
    runtime: tokio::runtime::Handle,
    links: BTreeMap<MemberId, Link>,
}

impl Peers {
    pub fn start(
        shared: &Arc<Shared>,
        tls: Arc<Tls>,
        runtime: &tokio::runtime::Handle,
        listeners: Vec<Listener>,
    ) -> Result<Self, crate::Error> {
        let transport = Arc::new(Transport {
            shared: shared.clone(),
            tls,
            strangers: Mutex::default(),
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

    /// Connects ahead of need, since an election should not wait for handshakes.
    pub fn connect_all(&mut self, cluster: &Cluster) {
        self.links.retain(|id, _| !cluster.is_removed(*id));
        let me = self.transport.shared.identity.member_id();
        cluster.member_ids().filter(|id| *id != me).for_each(|id| _ = self.link(id));
    }

    fn link(&mut self, id: MemberId) -> Option<&Link> {
        if !self.links.contains_key(&id) && !self.transport.urls_of(id).is_empty() {
            self.links.insert(id, Link::start(&self.transport, &self.runtime, id));
        }
        self.links.get(&id)
    }

    pub fn send(&mut self, messages: impl Iterator<Item = (MemberId, PeerMessage)>) {
        let mut batches: BTreeMap<MemberId, Frames> = BTreeMap::new();
        messages.for_each(|(to, message)| batches.entry(to).or_default().push(|chunks| message.encode(chunks)));
        for (to, frames) in batches {
            if self.link(to).is_some_and(|link| !link.send(frames)) {
                self.transport.shared.tell(Input::Unreachable(to));
            }
        }
    }

    /// If a transfer to that member is still running, its end answers for this one too.
    pub fn send_snapshot(&self, snapshot: OutgoingSnapshot) {
        if self.transport.sending_snapshots.lock().insert(snapshot.to) {
            self.runtime.spawn(self.transport.clone().send_snapshot(snapshot));
        }
    }
}
