//! Decides whether a caller on the peer port is let in.
//!
//! A caller's messages may reach the member only if the caller is of this cluster and of this history, means to reach
//! this member, and has not been removed. A caller that this member does not know yet is let in, since it may have
//! been added by an entry that this member has still to apply.

use std::ops::RangeInclusive;

use keelson_member::Published;
use keelson_member::state::Cluster;
use keelson_raft::MemberId;

use super::Transport;
use super::history::{History, Relation, has_records, recorded_in};
use super::wire::{self, Hello, Purpose, VERSIONS, Verdict};

/// The most callers that are let in without being among our members.
const MAX_UNKNOWN_CALLERS: usize = 16;

/// Why a caller is not let in. The text goes into the logs of both ends.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the caller speaks protocol versions {} to {}, and the callee {VERSIONS:?}", caller.start(), caller.end())]
    Version { caller: RangeInclusive<u32> },
    #[error("the caller is of cluster {caller:x}, and the callee of another, {callee:x}")]
    OtherCluster { caller: u64, callee: u64 },
    #[error("the call is for member {intended:x}, and the callee is {callee:x}")]
    OtherMember { intended: MemberId, callee: MemberId },
    #[error("member {caller:x} has come back with another data directory")]
    LostData { caller: MemberId, callee_has_records: bool },
    #[error(
        "members {caller:x} and {callee:x} have different histories: one of them has lost its data directory, or is of \
         another restore of the same backup"
    )]
    OtherHistory { caller: MemberId, callee: MemberId, callee_has_records: bool },
    #[error("member {caller:x} was removed")]
    Removed { caller: MemberId },
    #[error("too many unknown members have called")]
    TooManyUnknown,
}

impl Refusal {
    /// What the caller is told to conclude about itself. A callee without records makes no claim about histories, since
    /// its word must not count against a member that has the data.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::LostData { callee_has_records: true, .. } => Verdict::LostData,
            Self::OtherHistory { callee_has_records: true, .. } => Verdict::OtherHistory,
            Self::Removed { .. } => Verdict::Removed,
            _ => Verdict::Refused,
        }
    }
}

impl Transport {
    /// Lets the caller in and returns its purpose, or refuses it. The URLs of an unknown caller are remembered.
    pub(super) fn admit(&self, hello: &Hello) -> Result<Purpose, Refusal> {
        let (Some(purpose), Some(_)) = (hello.purpose, hello.common_version()) else {
            return Err(Refusal::Version { caller: hello.oldest_version..=hello.newest_version });
        };
        // A member that is about to join asks this before it knows any ID.
        if purpose == Purpose::Members(()) {
            return Ok(purpose);
        }

        let identity = &self.shared.identity;
        let caller = hello.from();
        let callee = identity.member_id();
        if hello.cluster_id != identity.cluster_id {
            return Err(Refusal::OtherCluster { caller: hello.cluster_id, callee: identity.cluster_id });
        }
        if hello.to() != callee || caller == callee {
            return Err(Refusal::OtherMember { intended: hello.to(), callee });
        }

        // The history is checked before the removal, because a removal in another history means nothing to the caller.
        let state = self.shared.state();
        self.check_history(hello, &state)?;
        if state.cluster.is_removed(caller) {
            return Err(Refusal::Removed { caller });
        }
        self.update_unknown_callers(hello, &state.cluster)?;
        Ok(purpose)
    }

    /// Refuses a caller whose log and votes must not mix with ours.
    fn check_history(&self, hello: &Hello, state: &Published) -> Result<(), Refusal> {
        let caller = hello.from();
        let callee = self.shared.identity.member_id();
        let ours = History {
            member_id: callee,
            incarnation: self.shared.identity.incarnation,
            recorded: recorded_in(&state.cluster),
            met: self.first_peers.current(state),
        };
        let theirs = History {
            member_id: caller,
            incarnation: hello.incarnation,
            recorded: wire::decode_incarnations(&hello.recorded),
            met: wire::decode_incarnations(&hello.met),
        };
        let callee_has_records = has_records(&ours.recorded);
        match ours.relation_of(&theirs) {
            Relation::Compatible => Ok(()),
            Relation::CallerReplaced => Err(Refusal::LostData { caller, callee_has_records }),
            Relation::Divergent => Err(Refusal::OtherHistory { caller, callee, callee_has_records }),
        }
    }

    /// Forgets the unknown callers that `cluster` has learnt of since, and remembers this caller if it is unknown.
    fn update_unknown_callers(&self, hello: &Hello, cluster: &Cluster) -> Result<(), Refusal> {
        let is_unknown = |id: MemberId| cluster.member(id).is_none() && !cluster.is_removed(id);
        let mut unknown_callers = self.unknown_callers.lock();
        unknown_callers.retain(|id, _| is_unknown(*id));

        let caller = hello.from();
        if !is_unknown(caller) {
            return Ok(());
        }
        if unknown_callers.len() >= MAX_UNKNOWN_CALLERS && !unknown_callers.contains_key(&caller) {
            return Err(Refusal::TooManyUnknown);
        }
        unknown_callers.insert(caller, hello.peer_urls.clone());
        Ok(())
    }
}
