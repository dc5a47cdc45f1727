//! Why Raft refuses a request of its caller. A refused request changes nothing, and may be made again later.

/// Why [`Raft::propose`](crate::Raft::propose) appended no entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProposeError {
    /// The caller should forward the proposal to the leader.
    #[error("this member is not the leader")]
    NotLeader,
    /// The log must stand still so that the next leader can catch up with it.
    #[error("leadership is being transferred")]
    TransferInProgress,
    /// The proposal changes the membership, but the previous change or the leader's no-op entry is not applied yet.
    #[error("the membership does not allow this yet")]
    MembershipChangePending,
}

/// Why [`Raft::transfer_leadership`](crate::Raft::transfer_leadership) began no transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransferError {
    /// Only a leader has anything to transfer.
    #[error("this member is not the leader")]
    NotLeader,
    /// A transfer to a different member is under way.
    #[error("leadership is being transferred")]
    TransferInProgress,
    /// The target is a learner, or is not a member at all.
    #[error("the membership does not allow this yet")]
    NotVoter,
}
