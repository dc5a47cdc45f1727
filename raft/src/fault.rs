//! Evidence that some member's disk has forgotten a promise, so that Raft's guarantees no longer hold.
//!
//! The evidence arrives in a peer's message, so it is reported as an error and never as a failed assertion.

use crate::{Index, LogId, MemberId, Term};

/// Why a member takes no further part in the cluster. The caller must stop a member that has a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// This member has lost entries that it acknowledged, and may have lost its votes too. Only the leader that
    /// received the acknowledgement can reveal the loss.
    #[error("this member acknowledged entry {acknowledged}, but its log ends at {last}")]
    LostLog {
        /// The leader's match index for this member.
        acknowledged: Index,
        /// The last index of this member's log.
        last: Index,
    },
    /// The leader's log differs from a part of this member's log that no leader may replace.
    #[error(
        "the leader {:x} has the entry {theirs}, which contradicts the log that is settled here up to {ours}",
        leader.0
    )]
    Contradicted {
        /// The sender of the message.
        leader: MemberId,
        /// The leader's entry that does not fit this member's log.
        theirs: LogId,
        /// The last entry here that is committed, or that the same leader has confirmed.
        ours: LogId,
    },
    /// Two members have won the same term, so some member has voted twice.
    #[error("the members {:x} and {:x} both lead term {term}", one.0, other.0)]
    TwoLeaders {
        /// This member's current term.
        term: Term,
        /// The leader that this member already knew, which may be itself.
        one: MemberId,
        /// The member that has just sent a leader's message.
        other: MemberId,
    },
}
