//! Evidence that some member's disk has forgotten a promise, so that Raft's guarantees no longer hold.

use crate::{Index, LogId, MemberId, Term};

/// A member that has found one takes part in nothing more, and its caller must stop it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// Its votes may be forgotten too. Only the leader that got the acknowledgement can reveal this.
    #[error("this member acknowledged entry {acknowledged}, but its log ends at {last}")]
    LostLog { acknowledged: Index, last: Index },
    #[error(
        "the leader {:x} has the entry {theirs}, which contradicts the log that is settled here up to {ours}",
        leader.0
    )]
    Contradicted { leader: MemberId, theirs: LogId, ours: LogId },
    #[error("the members {:x} and {:x} both lead term {term}", one.0, other.0)]
    TwoLeaders { term: Term, one: MemberId, other: MemberId },
}
