//! Who a data directory belongs to, and how a cluster's first state is made.

use aws_lc_rs::digest;
use bytes::Bytes;
use keelson_engine::{Error, Revision, SnapshotMeta, Staging};
use keelson_raft::{Index, LogId, MemberId, Term};
use prost::Message;

use crate::state::{Cluster, MemberRecord, SavedState};

/// The `--initial-cluster-token` when none is given, as in etcd.
pub const DEFAULT_TOKEN: &str = "etcd-cluster";

/// Fixed when a data directory is made.
#[derive(Clone, PartialEq, Message)]
pub struct Identity {
    #[prost(fixed64, tag = 1)]
    pub cluster_id: u64,
    #[prost(fixed64, tag = 2)]
    pub member_id: u64,
    /// Random, and announced to the cluster. A member that comes back with another has lost its votes and its log.
    #[prost(fixed64, tag = 3)]
    pub incarnation: u64,
    /// The `--initial-cluster-token` that it was made with, if one was given.
    #[prost(string, tag = 4)]
    pub token: String,
}

impl Identity {
    /// The member whose directory this is.
    pub fn member_id(&self) -> MemberId {
        MemberId(self.member_id)
    }
}

fn id_of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u64 {
    let mut context = digest::Context::new(&digest::SHA256);
    for part in parts {
        context.update(&(part.as_ref().len() as u64).to_le_bytes());
        context.update(part.as_ref());
    }
    context.finish().as_ref()[..8].iter().fold(0, |id, byte| id << 8 | u64::from(*byte)).max(1)
}

/// The id that every founder works out alike for the member at these URLs.
pub fn member_id(peer_urls: &[String], salt: &str) -> MemberId {
    let mut urls: Vec<&str> = peer_urls.iter().map(String::as_str).collect();
    urls.sort_unstable();
    MemberId(id_of(urls.into_iter().chain([salt])))
}

/// A new cluster of these names and peer URLs, and its id.
pub fn founding(members: impl IntoIterator<Item = (String, Vec<String>)>, salt: &str) -> (Cluster, u64) {
    let record = |(name, peer_urls): (String, Vec<String>)| {
        let MemberId(id) = member_id(&peer_urls, salt);
        (id, MemberRecord { id, name, peer_urls, ..MemberRecord::default() })
    };
    let cluster = Cluster { members: members.into_iter().map(record).collect(), removed: Vec::new() };
    let id = id_of(cluster.members.keys().map(|id| id.to_le_bytes()));
    (cluster, id)
}

/// Makes a member's directory from what is staged.
///
/// A founder's state counts as entry 1 of term 1. One that `joins` starts at entry 0, before any log, so its first
/// state can only come from the leader's snapshot. Until then its `state` serves only to find the others.
pub fn create(
    staging: Staging,
    identity: &Identity,
    state: &SavedState,
    (revision, compacted): (Revision, Revision),
    joins: bool,
    salt: u32,
) -> Result<(), Error> {
    let applied = if joins {
        LogId::default()
    } else {
        LogId { index: Index(1), term: Term(1) }
    };
    let meta = SnapshotMeta { applied, revision, compacted, state: Bytes::from(state.encode_to_vec()) };
    staging.create(meta, identity.encode_to_vec().into(), salt)
}
