//! The handshake between two members. `docs/internals/protocol.md` describes its bytes.
//!
//! The caller sends [`GREETING`] and a [`Hello`], and the callee answers with a [`Welcome`]. What follows depends on
//! the hello's [`Purpose`]. All but the greeting travels in [frames](super::frames).

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use keelson_member::state::Cluster;
use keelson_raft::{Index, LogId, MemberId, Term};
use prost::Message;

use super::history::Incarnations;

/// The first bytes of every connection to a peer port.
pub(super) const GREETING: &[u8; 8] = b"KEELSONP";
/// The versions that this release speaks. Two members use the highest that both speak, so upgrades can roll.
pub(super) const VERSIONS: RangeInclusive<u32> = 1..=1;
/// How long a callee waits for the whole handshake, and how long a connection for messages may then be silent.
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// The largest [`Hello`] or [`Welcome`].
pub(super) const MAX_HANDSHAKE_BYTES: usize = 1 << 20;

/// The caller's half of the handshake: who it is, whom it means to reach, and what for.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Hello {
    /// The range of versions that the caller speaks.
    #[prost(uint32, tag = 1)]
    pub oldest_version: u32,
    #[prost(uint32, tag = 2)]
    pub newest_version: u32,
    /// This field and the next three are zero from a member that is only asking which cluster it joins.
    #[prost(fixed64, tag = 3)]
    pub cluster_id: u64,
    #[prost(fixed64, tag = 4)]
    pub from: u64,
    /// The random number that identifies the caller's data directory.
    #[prost(fixed64, tag = 5)]
    pub incarnation: u64,
    #[prost(fixed64, tag = 6)]
    pub to: u64,
    /// The caller's own URLs, for a callee that has not yet applied the caller's addition.
    #[prost(string, repeated, tag = 7)]
    pub peer_urls: Vec<String>,
    /// `None` if the caller's release has a purpose that this one does not know.
    #[prost(oneof = "Purpose", tags = "8,9,10,11")]
    pub purpose: Option<Purpose>,
    /// The incarnation that the caller has on record for each member, including itself. Release 0.1 sends none.
    #[prost(btree_map = "fixed64, fixed64", tag = 12)]
    pub recorded: BTreeMap<u64, u64>,
    /// The incarnations of the caller's [first peers](super::first_peers), while it has no records.
    #[prost(btree_map = "fixed64, fixed64", tag = 13)]
    pub met: BTreeMap<u64, u64>,
}

/// What a connection is for.
#[derive(Clone, Copy, PartialEq, prost::Oneof)]
pub(super) enum Purpose {
    /// The caller's messages follow, one to a frame. An empty frame is a ping, which the callee echoes.
    #[prost(message, tag = 8)]
    Messages(()),
    /// Asks for the cluster's ID and members, which come in the welcome. Anyone may ask.
    #[prost(message, tag = 9)]
    Members(()),
    /// Asks for the callee's hash up to this revision, which comes in the welcome.
    #[prost(int64, tag = 10)]
    Hash(i64),
    /// If the callee accepts, the snapshot's pieces follow, and then an empty frame. The callee echoes that frame once
    /// the snapshot is installed.
    #[prost(message, tag = 11)]
    Snapshot(SnapshotOffer),
}

/// What a leader says about a snapshot before it sends it.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct SnapshotOffer {
    #[prost(uint64, tag = 1)]
    term: u64,
    #[prost(message, required, tag = 2)]
    last: LastEntry,
}

/// The last entry that an offered snapshot covers.
#[derive(Clone, Copy, PartialEq, Message)]
struct LastEntry {
    #[prost(uint64, tag = 1)]
    index: u64,
    #[prost(uint64, tag = 2)]
    term: u64,
}

impl SnapshotOffer {
    pub fn new(term: Term, last: LogId) -> Self {
        Self { term: term.0, last: LastEntry { index: last.index.0, term: last.term.0 } }
    }

    /// The term of the leader that makes the offer.
    pub fn term(&self) -> Term {
        Term(self.term)
    }

    /// The last entry that the snapshot covers.
    pub fn last(&self) -> LogId {
        LogId { index: Index(self.last.index), term: Term(self.last.term) }
    }
}

pub(super) fn encode_incarnations(incarnations: &Incarnations) -> BTreeMap<u64, u64> {
    incarnations.iter().map(|(id, incarnation)| (id.0, *incarnation)).collect()
}

pub(super) fn decode_incarnations(encoded: &BTreeMap<u64, u64>) -> Incarnations {
    encoded.iter().map(|(id, incarnation)| (MemberId(*id), *incarnation)).collect()
}

/// The callee's half of the handshake. Despite its name it may be a refusal.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Welcome {
    /// The version that both ends speak from here on.
    #[prost(uint32, tag = 1)]
    pub version: u32,
    #[prost(enumeration = "Verdict", tag = 2)]
    pub verdict: i32,
    /// Why the caller is refused, for the caller's log.
    #[prost(string, tag = 3)]
    pub reason: String,
    /// This field and the next answer [`Purpose::Members`].
    #[prost(fixed64, tag = 4)]
    pub cluster_id: u64,
    #[prost(message, optional, tag = 5)]
    pub cluster: Option<Cluster>,
    /// This field and the next answer [`Purpose::Hash`].
    #[prost(fixed32, tag = 6)]
    pub hash: u32,
    /// The compacted revision, from which the hash starts.
    #[prost(sint64, tag = 7)]
    pub compacted: i64,
}

/// Whether the callee accepts the caller, and if not, what the caller should conclude about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum Verdict {
    /// The caller should conclude nothing. This is the default, so that a newer release's verdict is not taken for
    /// acceptance.
    Refused = 0,
    Accepted = 1,
    /// The caller has been removed from the cluster.
    Removed = 2,
    /// The callee knows the caller's ID with another data directory.
    LostData = 3,
    /// The two have the same cluster ID, but [different histories](super::history).
    OtherHistory = 4,
}

impl Hello {
    /// A hello that does not say who the caller is.
    pub fn new(purpose: Purpose) -> Self {
        Self {
            oldest_version: *VERSIONS.start(),
            newest_version: *VERSIONS.end(),
            purpose: Some(purpose),
            ..Self::default()
        }
    }

    /// The caller.
    pub fn from(&self) -> MemberId {
        MemberId(self.from)
    }

    /// The member that the caller means to reach.
    pub fn to(&self) -> MemberId {
        MemberId(self.to)
    }

    /// The highest version that both the caller and this release speak.
    pub fn common_version(&self) -> Option<u32> {
        VERSIONS.rev().find(|version| (self.oldest_version..=self.newest_version).contains(version))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_agree_on_the_highest_version_that_both_speak() {
        let common = |oldest_version, newest_version| {
            Hello { oldest_version, newest_version, ..Hello::default() }.common_version()
        };
        assert_eq!(common(1, 9), Some(*VERSIONS.end()));
        assert_eq!(common(VERSIONS.end() + 1, 9), None);
    }
}
