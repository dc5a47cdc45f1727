//! What passes between a member and its driver.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::{Error, pb};
use keelson_engine::{
    LeaseId, LogWrite, Revision, SnapshotWriter, Staged, Staging, Task, TaskOutcome, View, WriteOutcome,
};
use keelson_raft::{Index, LogId, MemberId, Term};

use crate::command::Proposal;
use crate::peer::PeerMessage;
use crate::state::{Alarms, Auth, Cluster};

#[derive(Clone, Debug)]
pub struct Config {
    /// What the member announces of itself.
    pub name: String,
    pub client_urls: Vec<String>,
    pub heartbeat: Duration,
    pub election: Duration,
    pub quota_bytes: u64,
    /// Whether to refuse a change of members that would put the quorum at risk.
    pub strict_reconfig: bool,
    /// Commit the whole log and remove every other member.
    pub force_new_cluster: bool,
    /// Must differ at each start.
    pub seed: u64,
}

impl Config {
    /// How long a write or a linearizable read may wait.
    pub fn request_timeout(&self) -> Duration {
        Duration::from_secs(5) + 2 * self.election
    }
}

/// The driver's way back to whoever asked.
pub trait Waiter {
    /// Whether they have given up. Their write is then not sent, if it has not been yet.
    fn is_abandoned(&self) -> bool;
}

pub enum Input<W> {
    Request(Request, W),
    Peer {
        from: MemberId,
        message: PeerMessage,
    },
    /// A connection to this member was refused.
    PeerDown(MemberId),
    /// Messages to this member were dropped.
    Unreachable(MemberId),
    Written(WriteOutcome),
    TaskDone(TaskOutcome),
    /// The transfer of an [`OutgoingSnapshot`] is over, well or not.
    SnapshotEnded(MemberId),
}

pub enum Request {
    Write(Proposal),
    /// Answered once all that was committed before the request is applied and published here.
    Barrier,
    /// Answered once every applied compaction has been carried out.
    WaitForCompaction,
    Defragment,
    /// Answered at once, which shows that the member is running.
    Ping,
    LeaseTime(LeaseId),
    Leases,
    /// To this member, or to the one best placed.
    MoveLeader(Option<MemberId>),
    Backup,
    /// A leader offers a snapshot that ends at `last`. The reply is where to put it, or `Done` if it is not wanted.
    OfferSnapshot {
        from: MemberId,
        term: Term,
        last: LogId,
    },
    InstallSnapshot {
        from: MemberId,
        term: Term,
        staged: Box<Staged>,
    },
}

pub enum Reply {
    Done { revision: Revision },
    Put(pb::PutResponse),
    Delete(pb::DeleteRangeResponse),
    Txn(pb::TxnResponse),
    // In place of either of the two above, if the response may be large.
    Deferred(Box<crate::kv::DeferredResponse>),
    Lease { granted: i64, seconds_left: i64 },
    Leases(Vec<LeaseId>),
    Alarms(Vec<pb::AlarmMember>),
    Members(Arc<Cluster>),
    Backup(Box<SnapshotWriter>),
    Staging(Box<Staging>),
}

pub struct OutgoingSnapshot {
    pub to: MemberId,
    pub term: Term,
    pub writer: SnapshotWriter,
}

/// What the driver has to do. It must show `published` to readers before it gives any of the `replies`.
pub struct Outputs<W> {
    pub published: Option<Arc<Published>>,
    pub replies: Vec<(W, Result<Reply, Error>)>,
    pub messages: Vec<(MemberId, PeerMessage)>,
    pub write: Option<LogWrite>,
    pub task: Option<Task>,
    pub snapshots: Vec<OutgoingSnapshot>,
}

impl<W> Default for Outputs<W> {
    fn default() -> Self {
        let (published, replies, messages, write, task, snapshots) = Default::default();
        Self { published, replies, messages, write, task, snapshots }
    }
}

/// All that readers know of the member, as of one moment.
pub struct Published {
    pub view: View,
    pub cluster: Arc<Cluster>,
    pub alarms: Arc<Alarms>,
    pub auth: Arc<Auth>,
    pub stats: Stats,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub term: Term,
    pub leader: Option<MemberId>,
    /// Whether a read here is linearizable without a barrier: this member leads, and there is no other.
    pub leads_alone: bool,
    /// Whether readers may have seen a later state before this member's restart. Even a serializable read then needs
    /// a barrier.
    pub may_have_gone_back: bool,
    pub commit: Index,
    pub applied: Index,
    pub size: u64,
    /// What counts against the quota. The rest of `size` is reclaimed without anyone's help.
    pub size_in_use: u64,
    pub disk_full: bool,
    pub pending_writes: u64,
    // These count since the start.
    pub failed_writes: u64,
    pub leader_changes: u64,
    pub syncs: u64,
    pub synced_entries: u64,
    pub snapshots_installed: u64,
}

/// Why a member stops.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Storage(#[from] keelson_engine::Error),
    #[error("the member's stored {0} makes no sense; restore a snapshot")]
    Malformed(&'static str),
    #[error("entry {0} of the log is of a kind that only a newer Keelson knows; upgrade this member")]
    UnknownEntry(Index),
    #[error("this member has been removed from its cluster; to add it again, start from an empty data directory")]
    Removed,
    #[error(
        "this member has lost data that it had acknowledged, and may have forgotten a vote; remove it from the \
         cluster and add it again with an empty data directory"
    )]
    LostData,
    #[error(
        "{0}. Some member's disk has lost data that it had acknowledged. Keep this data directory, since it may have \
         the only copy of those writes"
    )]
    Consensus(keelson_raft::Fault),
    #[error("this member never received its cluster's data, so --force-new-cluster has nothing to start from")]
    NothingToForce,
}
