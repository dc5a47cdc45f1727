//! The ids of members and clusters, and the first contents of a data directory.
//!
//! Founders do not talk to each other to choose ids. Each derives them from the peer URLs and the cluster's token,
//! which all of them are given alike.

use std::collections::BTreeMap;

use aws_lc_rs::digest;
use keelson_engine::{Error, Revision, SnapshotMeta, Staging};
use keelson_raft::{Index, LogId, MemberId, Term};
use prost::Message;

use crate::state::{Cluster, MemberRecord, SavedState};

/// The `--initial-cluster-token` when none is given, as in etcd.
pub const DEFAULT_TOKEN: &str = "etcd-cluster";

/// A founder's initial state counts as the result of this entry.
const FOUNDING_ENTRY: LogId = LogId { index: Index(1), term: Term(1) };

/// Whose a data directory is. It is fixed when the directory is made. The field numbers are part of the stored format.
#[derive(Clone, PartialEq, Message)]
pub struct Identity {
    /// The cluster that the directory belongs to.
    #[prost(fixed64, tag = 1)]
    pub cluster_id: u64,
    /// The stored form of [`Identity::member_id`].
    #[prost(fixed64, tag = 2)]
    pub member_id: u64,
    /// A random number, which the member announces to the cluster. A member that comes back with a different one has
    /// lost its votes and its log.
    #[prost(fixed64, tag = 3)]
    pub incarnation: u64,
    /// The `--initial-cluster-token` that the directory was made with, or empty if none was given.
    #[prost(string, tag = 4)]
    pub token: String,
}

impl Identity {
    /// The member whose directory this is.
    pub fn member_id(&self) -> MemberId {
        MemberId(self.member_id)
    }
}

/// What a new data directory starts with, beside any keys that are staged for it.
pub struct InitialState<'a> {
    /// The members, alarms, leases and users.
    pub state: &'a SavedState,
    /// The store's revision.
    pub revision: Revision,
    /// The oldest revision that can be read.
    pub compacted: Revision,
    /// Whether the member joins a running cluster, and is not one of a new cluster's founders.
    ///
    /// Such a member starts before the first entry of any log, so its real state can come only from the leader's
    /// snapshot. Until then `state` serves only to find the other members.
    pub joins_existing: bool,
}

impl<'a> InitialState<'a> {
    /// The state of a founder whose store has never had a key.
    pub fn new(state: &'a SavedState) -> Self {
        Self {
            state,
            revision: Revision::FIRST,
            compacted: Revision::NEVER_COMPACTED,
            joins_existing: false,
        }
    }
}

/// Turns what is staged into a member's data directory. `salt` must be random and secret from clients.
pub fn create_directory(
    staging: Staging,
    identity: &Identity,
    initial: InitialState<'_>,
    salt: u32,
) -> Result<(), Error> {
    let meta = SnapshotMeta {
        applied: if initial.joins_existing { LogId::default() } else { FOUNDING_ENTRY },
        revision: initial.revision,
        compacted: initial.compacted,
        state: initial.state.encode_to_vec().into(),
    };
    staging.create(meta, identity.encode_to_vec().into(), salt)
}

/// Makes a new cluster from each founder's name and peer URLs. Returns the cluster and its id.
///
/// `salt` is the cluster's token, or anything else that should give the same URLs different ids.
pub fn bootstrap_cluster(founders: impl IntoIterator<Item = (String, Vec<String>)>, salt: &str) -> (Cluster, u64) {
    let mut members = BTreeMap::new();
    for (name, peer_urls) in founders {
        let MemberId(id) = member_id(&peer_urls, salt);
        members.insert(id, MemberRecord { id, name, peer_urls, ..MemberRecord::default() });
    }
    let cluster_id = hash_to_id(members.keys().map(|id| id.to_le_bytes()));
    (Cluster { members, removed: Vec::new() }, cluster_id)
}

/// The id of the member at these peer URLs. The order of the URLs does not matter.
pub fn member_id(peer_urls: &[String], salt: &str) -> MemberId {
    let mut parts: Vec<&str> = peer_urls.iter().map(String::as_str).collect();
    parts.sort_unstable();
    parts.push(salt);
    MemberId(hash_to_id(parts))
}

/// The first eight bytes of the SHA-256 of the parts, each preceded by its length. It is never zero, which means
/// "none".
fn hash_to_id(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u64 {
    let mut context = digest::Context::new(&digest::SHA256);
    for part in parts {
        let part = part.as_ref();
        context.update(&(part.len() as u64).to_le_bytes());
        context.update(part);
    }
    let hash = context.finish();
    let prefix = hash.as_ref().first_chunk().expect("a SHA-256 is longer than an id");
    u64::from_be_bytes(*prefix).max(1)
}
