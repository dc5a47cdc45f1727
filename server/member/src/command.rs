//! What a log entry says. The field numbers here are part of the stored format.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use keelson_api::pb;
use keelson_raft::EntryKind;
use prost::Message;

use crate::kv;
use crate::state::{MemberRecord, SavedLease};

/// The payload of a log entry.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Command {
    /// The [`Proposer::run_id`] of the member that took the request.
    #[prost(fixed64, tag = 1)]
    pub run_id: u64,
    /// Which of that run's proposals this is. With `run_id`, it lets the member find the client that waits.
    #[prost(uint64, tag = 2)]
    pub sequence: u64,
    /// Left out for an anonymous caller, which saves bytes in the log.
    #[prost(message, optional, tag = 3)]
    pub caller: Option<Caller>,
    /// `None` after decoding means that a newer release wrote an operation that this one does not know.
    #[prost(oneof = "Op", tags = "4,5,6,7,8,9,10,11,12,13,16,17,18,19,20,24,25,26,27,28,29,30,31,32,33,34")]
    pub op: Option<Op>,
}

/// A change to the replicated state. Revisions and ids are bare numbers here, as protobuf stores them.
#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Op {
    /// Sets one key.
    #[prost(message, tag = 4)]
    Put(pb::PutRequest),
    /// Deletes a range of keys.
    #[prost(message, tag = 5)]
    Delete(pb::DeleteRangeRequest),
    /// Runs a transaction that may write. One that only reads does not go through the log.
    #[prost(message, tag = 6)]
    Txn(pb::TxnRequest),
    /// Discards the history before this revision.
    #[prost(int64, tag = 7)]
    Compact(i64),

    /// Grants a lease. The proposer has already settled its id and its TTL.
    #[prost(message, tag = 8)]
    Grant(pb::LeaseGrantRequest),
    /// Ends the lease with this id, and deletes its keys.
    #[prost(int64, tag = 9)]
    Revoke(i64),
    /// Gives the lease with this id its whole TTL again.
    #[prost(int64, tag = 10)]
    Renew(i64),
    /// Ends a lease that the leader saw run out. It does nothing if the lease has been renewed since.
    #[prost(message, tag = 11)]
    Expire(SavedLease),

    /// Raises or clears an alarm.
    #[prost(message, tag = 12)]
    Alarm(pb::AlarmRequest),
    /// Records the name, client URLs and incarnation that a member gives for itself.
    #[prost(message, tag = 13)]
    Announce(MemberRecord),

    /// Adds a voter or a learner.
    #[prost(message, tag = 16)]
    AddMember(MemberRecord),
    /// Removes the member with this id for good.
    #[prost(uint64, tag = 17)]
    RemoveMember(u64),
    /// Replaces a member's peer URLs.
    #[prost(message, tag = 18)]
    UpdateMember(pb::MemberUpdateRequest),
    /// Makes the learner with this id a voter.
    #[prost(uint64, tag = 19)]
    PromoteMember(u64),
    /// Removes every member but the one with this id. Only `--force-new-cluster` writes this, and no leader accepts it.
    #[prost(uint64, tag = 20)]
    KeepOnlyMember(u64),

    /// Turns authentication on or off.
    #[prost(bool, tag = 24)]
    EnableAuth(bool),
    /// Sets the key that signs tokens, unless there is one already.
    #[prost(bytes = "bytes", tag = 25)]
    OfferTokenKey(Bytes),
    /// Adds a user. `hashed_password` holds the bcrypt hash itself, and `password` is empty.
    #[prost(message, tag = 26)]
    AddUser(pb::AuthUserAddRequest),
    /// Changes a user's password, which is given as in [`Op::AddUser`]. The user's tokens become invalid.
    #[prost(message, tag = 27)]
    SetPassword(pb::AuthUserChangePasswordRequest),
    /// Deletes the user with this name.
    #[prost(string, tag = 28)]
    DeleteUser(String),
    /// Gives a user a role.
    #[prost(message, tag = 29)]
    GrantRole(pb::AuthUserGrantRoleRequest),
    /// Takes a role from a user.
    #[prost(message, tag = 30)]
    RevokeRole(pb::AuthUserRevokeRoleRequest),
    /// Adds a role with this name and no permissions.
    #[prost(string, tag = 31)]
    AddRole(String),
    /// Deletes the role with this name, and takes it from every user.
    #[prost(string, tag = 32)]
    DeleteRole(String),
    /// Sets a role's permission on a range of keys.
    #[prost(message, tag = 33)]
    GrantPermission(pb::AuthRoleGrantPermissionRequest),
    /// Removes a role's permission on a range of keys.
    #[prost(message, tag = 34)]
    RevokePermission(pb::AuthRoleRevokePermissionRequest),
}

impl Op {
    /// Whether the operation may make the store larger, and so is refused over the quota.
    pub(crate) fn adds_data(&self) -> bool {
        match self {
            Self::Put(_) | Self::Grant(_) => true,
            Self::Txn(txn) => kv::has_put(txn),
            _ => false,
        }
    }

    /// Whether the operation may change keys, their history or the set of leases, and so is refused while the CORRUPT
    /// alarm is raised.
    pub(crate) fn changes_data(&self) -> bool {
        matches!(
            self,
            Self::Put(_)
                | Self::Delete(_)
                | Self::Txn(_)
                | Self::Compact(_)
                | Self::Grant(_)
                | Self::Revoke(_)
                | Self::Expire(_)
        )
    }

    /// The kind of log entry that must carry the operation. Raft needs to know which entries change the membership.
    pub(crate) fn entry_kind(&self) -> EntryKind {
        match self {
            Self::AddMember(_)
            | Self::RemoveMember(_)
            | Self::UpdateMember(_)
            | Self::PromoteMember(_)
            | Self::KeepOnlyMember(_) => EntryKind::Membership,
            _ => EntryKind::Command,
        }
    }
}

/// Who made a request. It is part of the entry, so that permissions are checked on applying and every member decides
/// alike.
#[derive(Clone, PartialEq, Message)]
pub struct Caller {
    /// The user's name, or empty for an anonymous caller.
    #[prost(string, tag = 1)]
    pub user: String,
    /// For a caller with a token, the user's epoch in which the token was issued. Zero for a certificate.
    #[prost(uint64, tag = 2)]
    pub epoch: u64,
    /// Whether the caller is the member itself, or code in its process. Such a caller may do anything.
    #[prost(bool, tag = 3)]
    pub trusted: bool,
}

impl Caller {
    /// The member itself, or code in its process.
    pub fn trusted() -> Self {
        Self { trusted: true, ..Self::default() }
    }
}

/// A write, encoded once. The same bytes go to the log and to the other members.
///
/// It cannot be cloned, so a member is given each sequence number at most once.
pub struct Proposal {
    pub(crate) sequence: u64,
    /// The encoded [`Command`].
    pub(crate) data: Bytes,
    /// [`Op::adds_data`], kept here so that the member need not decode the command.
    pub(crate) adds_data: bool,
    pub(crate) kind: EntryKind,
}

impl Proposal {
    /// The length of the entry's payload, in bytes.
    pub fn size(&self) -> usize {
        self.data.len()
    }
}

/// Encodes proposals for one member. Its clones share one counter, and may be used on any thread.
#[derive(Clone)]
pub struct Proposer {
    /// Identifies one run of the member, from a start to a stop. It is random, so that an entry from before a restart
    /// is never taken for the answer to a new request.
    pub(crate) run_id: u64,
    next_sequence: Arc<AtomicU64>,
}

impl Proposer {
    pub(crate) fn new(run_id: u64) -> Self {
        Self { run_id, next_sequence: Arc::default() }
    }

    /// Encodes a write. Nothing happens until the member is given it in a [`Request::Write`](crate::Request::Write).
    pub fn propose(&self, caller: Caller, op: Op) -> Proposal {
        let sequence = self.next_sequence.fetch_add(1, Ordering::Relaxed);
        let adds_data = op.adds_data();
        let kind = op.entry_kind();
        let caller = if caller == Caller::default() { None } else { Some(caller) };
        let command = Command { run_id: self.run_id, sequence, caller, op: Some(op) };
        Proposal { sequence, data: command.encode_to_vec().into(), adds_data, kind }
    }
}
