//! What a log entry says. The field numbers here are part of the stored format.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use keelson_api::pb;
use prost::Message;

use crate::kv;
use crate::state::{MemberRecord, SavedLease};

/// Who asks. Permissions are checked when the entry is applied, so that every member decides alike.
#[derive(Clone, PartialEq, Message)]
pub struct Caller {
    /// Empty for nobody.
    #[prost(string, tag = 1)]
    pub user: String,
    /// For a token, the user's epoch that it was issued in. Zero for a certificate.
    #[prost(uint64, tag = 2)]
    pub epoch: u64,
    /// The member itself, or code in its process.
    #[prost(bool, tag = 3)]
    pub trusted: bool,
}

impl Caller {
    pub fn trusted() -> Self {
        Self { trusted: true, ..Self::default() }
    }
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Op {
    #[prost(message, tag = 4)]
    Put(pb::PutRequest),
    #[prost(message, tag = 5)]
    Delete(pb::DeleteRangeRequest),
    #[prost(message, tag = 6)]
    Txn(pb::TxnRequest),
    #[prost(int64, tag = 7)]
    Compact(i64),
    /// With its id and TTL settled.
    #[prost(message, tag = 8)]
    Grant(pb::LeaseGrantRequest),
    #[prost(int64, tag = 9)]
    Revoke(i64),
    #[prost(int64, tag = 10)]
    Renew(i64),
    /// Void if the lease has been renewed since it was seen like this.
    #[prost(message, tag = 11)]
    Expire(SavedLease),
    #[prost(message, tag = 12)]
    Alarm(pb::AlarmRequest),
    /// A member's name, client URLs and incarnation.
    #[prost(message, tag = 13)]
    Announce(MemberRecord),

    #[prost(message, tag = 16)]
    AddMember(MemberRecord),
    #[prost(uint64, tag = 17)]
    RemoveMember(u64),
    #[prost(message, tag = 18)]
    UpdateMember(pb::MemberUpdateRequest),
    #[prost(uint64, tag = 19)]
    PromoteMember(u64),
    /// Removes every member but this one.
    #[prost(uint64, tag = 20)]
    KeepOnlyMember(u64),

    #[prost(bool, tag = 24)]
    EnableAuth(bool),
    /// Sets the key that signs tokens, if there is none.
    #[prost(bytes = "bytes", tag = 25)]
    OfferTokenKey(Bytes),
    /// Here and in the next, `hashed_password` holds the bcrypt hash itself and `password` is empty.
    #[prost(message, tag = 26)]
    AddUser(pb::AuthUserAddRequest),
    #[prost(message, tag = 27)]
    SetPassword(pb::AuthUserChangePasswordRequest),
    #[prost(string, tag = 28)]
    DeleteUser(String),
    #[prost(message, tag = 29)]
    GrantRole(pb::AuthUserGrantRoleRequest),
    #[prost(message, tag = 30)]
    RevokeRole(pb::AuthUserRevokeRoleRequest),
    #[prost(string, tag = 31)]
    AddRole(String),
    #[prost(string, tag = 32)]
    DeleteRole(String),
    #[prost(message, tag = 33)]
    GrantPermission(pb::AuthRoleGrantPermissionRequest),
    #[prost(message, tag = 34)]
    RevokePermission(pb::AuthRoleRevokePermissionRequest),
}

impl Op {
    /// Whether it may make the store larger, and so is refused over the quota.
    pub(crate) fn adds_data(&self) -> bool {
        match self {
            Self::Put(_) | Self::Grant(_) => true,
            Self::Txn(txn) => kv::has_put(txn),
            _ => false,
        }
    }

    pub(crate) fn changes_members(&self) -> bool {
        matches!(
            self,
            Self::AddMember(_)
                | Self::RemoveMember(_)
                | Self::UpdateMember(_)
                | Self::PromoteMember(_)
                | Self::KeepOnlyMember(_)
        )
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Command {
    /// Together these tell the proposer which of its requests this is.
    #[prost(fixed64, tag = 1)]
    pub run: u64,
    #[prost(uint64, tag = 2)]
    pub sequence: u64,
    #[prost(message, optional, tag = 3)]
    pub caller: Option<Caller>,
    #[prost(oneof = "Op", tags = "4,5,6,7,8,9,10,11,12,13,16,17,18,19,20,24,25,26,27,28,29,30,31,32,33,34")]
    pub op: Option<Op>,
}

/// A write, encoded once. The same bytes go to the log and to the other members.
pub struct Proposal {
    pub(crate) sequence: u64,
    pub(crate) data: Bytes,
    pub(crate) adds_data: bool,
    pub(crate) changes_members: bool,
}

impl Proposal {
    pub fn size(&self) -> usize {
        self.data.len()
    }
}

/// Makes proposals on any thread.
#[derive(Clone)]
pub struct Proposer {
    /// Random at each start, so that an entry from before a restart answers nobody.
    pub(crate) run: u64,
    next: Arc<AtomicU64>,
}

impl Proposer {
    pub(crate) fn new(run: u64) -> Self {
        Self { run, next: Arc::default() }
    }

    pub fn propose(&self, caller: Caller, op: Op) -> Proposal {
        let sequence = self.next.fetch_add(1, Ordering::Relaxed);
        let adds_data = op.adds_data();
        let changes_members = op.changes_members();
        let caller = Some(caller).filter(|caller| *caller != Caller::default());
        let data = Command { run: self.run, sequence, caller, op: Some(op) }.encode_to_vec().into();
        Proposal { sequence, data, adds_data, changes_members }
    }
}
