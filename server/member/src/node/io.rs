//! The values that pass between a member and its driver.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::{Error, pb};
use keelson_engine::{
    LeaseId, LogWrite, Revision, SnapshotWriter, Staged, Staging, Task, TaskOutcome, View, WriteOutcome,
};
use keelson_raft::{Index, LogId, MemberId, Term};

use crate::command::Proposal;
use crate::kv::DeferredResponse;
use crate::peer::PeerMessage;
use crate::state::{Alarms, Auth, Cluster};

/// What a request may wait for the disk and the network, beside any election.
const BASE_REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// A member's settings for one run.
#[derive(Clone, Debug)]
pub struct Config {
    /// The name that the member announces to the cluster.
    pub name: String,
    /// The URLs that the member announces for its clients.
    pub client_urls: Vec<String>,
    /// The time between a leader's heartbeats.
    pub heartbeat: Duration,
    /// The election timeout. Several other timeouts are multiples of it.
    pub election: Duration,
    /// The limit on [`Stats::size_in_use`]. A write that would pass it is refused, and raises the NOSPACE alarm.
    pub quota_bytes: u64,
    /// Whether to refuse a membership change that would put the quorum at risk.
    pub strict_reconfig: bool,
    /// Whether to commit the whole log and remove every other member at the start.
    pub force_new_cluster: bool,
    /// Seeds Raft's timeouts and identifies this run's proposals. It must differ at each start.
    pub seed: u64,
}

impl Config {
    /// How long a write or a linearizable read may wait. It leaves time for an election.
    pub fn request_timeout(&self) -> Duration {
        BASE_REQUEST_TIMEOUT + 2 * self.election
    }
}

/// The driver's handle on a client that waits for a reply.
pub trait Waiter {
    /// Whether the client has given up. If its write has not been sent to a leader yet, the write is dropped.
    fn is_abandoned(&self) -> bool;
}

/// Something that has happened, for [`Member::handle`](super::Member::handle).
pub enum Input<W> {
    /// A request has arrived. Its reply will be in [`Outputs::replies`], with the same waiter.
    Request(Request, W),
    /// Another member has sent a message.
    Peer {
        /// The sender, as the transport has established it.
        from: MemberId,
        /// What it sent.
        message: PeerMessage,
    },
    /// A connection to the given member was refused, which suggests that its process is dead.
    PeerDown(MemberId),
    /// Messages to the given member were dropped.
    Unreachable(MemberId),
    /// The driver has run [`Outputs::write`].
    Written(WriteOutcome),
    /// The driver has run [`Outputs::task`].
    TaskDone(TaskOutcome),
    /// The transfer of an [`OutgoingSnapshot`] to the given member has ended, whether or not it succeeded.
    SnapshotEnded(MemberId),
}

/// What a client or the driver asks of the member. Unless a variant says otherwise, its reply is [`Reply::Done`].
///
/// Reading keys is not among these: readers use the [`Published`] state.
pub enum Request {
    /// Replicates and applies a write. The reply depends on the operation.
    Write(Proposal),
    /// Waits until everything that was committed before this request is applied and published here. A read of the
    /// published state is then linearizable.
    Barrier,
    /// Waits until every compaction that has been applied has also been carried out in the index.
    WaitForCompaction,
    /// Reclaims the space of compacted values, and waits until that is done.
    Defragment,
    /// Is answered at once, which shows that the member is running.
    Ping,
    /// Asks how long a lease has left. The reply is [`Reply::Lease`].
    LeaseTime(LeaseId),
    /// Lists all leases. The reply is [`Reply::Leases`].
    Leases,
    /// Transfers the leadership to the given voter, or with `None` to the active voter that has the most log.
    MoveLeader(Option<MemberId>),
    /// Takes a snapshot for a backup. The reply is [`Reply::Backup`].
    Backup,
    /// Asks whether this member wants a leader's snapshot. The reply is [`Reply::Staging`] if it does.
    OfferSnapshot {
        /// The leader that offers the snapshot.
        from: MemberId,
        /// That leader's term.
        term: Term,
        /// The last entry that the snapshot covers.
        last: LogId,
    },
    /// Replaces this member's state by a snapshot that has been received whole, if Raft still wants it.
    InstallSnapshot {
        /// The leader that sent the snapshot.
        from: MemberId,
        /// That leader's term.
        term: Term,
        /// The snapshot's files.
        staged: Box<Staged>,
    },
}

/// The result of a request that succeeded. Of a response's header, only the revision is set.
pub enum Reply {
    /// The request has nothing else to return.
    Done {
        /// The store's revision afterwards.
        revision: Revision,
    },
    /// The response to a put.
    Put(pb::PutResponse),
    /// The response to a deletion.
    Delete(pb::DeleteRangeResponse),
    /// The response to a transaction.
    Txn(pb::TxnResponse),
    /// Takes the place of `Delete` or `Txn` if the response may be large.
    Deferred(Box<DeferredResponse>),
    /// The response to a renewal, or to [`Request::LeaseTime`].
    Lease {
        /// The lease's TTL, in seconds.
        granted: i64,
        /// The whole seconds until the lease runs out.
        seconds_left: i64,
    },
    /// The ids of all leases, in rising order.
    Leases(Vec<LeaseId>),
    /// The alarm that a request raised or cleared, if there was one.
    Alarms(Vec<pb::AlarmMember>),
    /// The cluster after a membership change.
    Members(Arc<Cluster>),
    /// The source of a backup's bytes.
    Backup(Box<SnapshotWriter>),
    /// Where to put an offered snapshot as it arrives.
    Staging(Box<Staging>),
}

/// What the driver has to do. It must show `published` to readers before it delivers any of the `replies`.
pub struct Outputs<W> {
    /// A newer state for readers.
    pub published: Option<Arc<Published>>,
    /// The results of requests, each with the waiter that came with it.
    pub replies: Vec<(W, Result<Reply, Error>)>,
    /// Messages, each with the member to send it to. The driver may drop any of them.
    pub messages: Vec<(MemberId, PeerMessage)>,
    /// A batch to write and sync. The driver reports the outcome as [`Input::Written`].
    pub write: Option<LogWrite>,
    /// Background work, such as a checkpoint. The driver reports the outcome as [`Input::TaskDone`].
    pub task: Option<Task>,
    /// Snapshots to send. The driver reports the end of each as [`Input::SnapshotEnded`].
    pub snapshots: Vec<OutgoingSnapshot>,
}

impl<W> Default for Outputs<W> {
    fn default() -> Self {
        Self {
            published: None,
            replies: Vec::new(),
            messages: Vec::new(),
            write: None,
            task: None,
            snapshots: Vec::new(),
        }
    }
}

/// A snapshot for a follower that needs entries which are no longer in the leader's log.
pub struct OutgoingSnapshot {
    /// The follower.
    pub to: MemberId,
    /// The term in which this member leads.
    pub term: Term,
    /// The source of the snapshot's bytes.
    pub writer: SnapshotWriter,
}

/// All that readers know of the member, as of one moment. It never changes, so any thread may read it without a lock.
pub struct Published {
    /// The keys, with their history.
    pub view: View,
    /// The members. Successive states share this allocation until it changes, as they do `alarms` and `auth`.
    pub cluster: Arc<Cluster>,
    /// The alarms that are raised.
    pub alarms: Arc<Alarms>,
    /// The users and roles.
    pub auth: Arc<Auth>,
    /// This member's own status.
    pub stats: Stats,
}

/// One member's status. Unlike the rest of [`Published`], it is not replicated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// The latest Raft term that this member has seen.
    pub term: Term,
    /// The leader of that term, if this member knows one.
    pub leader: Option<MemberId>,
    /// Whether this member leads and is the only member. A read is then linearizable without a [`Request::Barrier`].
    pub leads_alone: bool,
    /// Whether readers may have seen a later state than this before the member's restart. Even a serializable read then
    /// needs a [`Request::Barrier`].
    pub may_have_gone_back: bool,
    /// The last entry that this member knows to be committed.
    pub commit: Index,
    /// The last entry that this member has applied.
    pub applied: Index,
    /// `size_in_use`, plus the bytes of values that are compacted but not yet reclaimed. etcd calls this `dbSize`.
    pub size: u64,
    /// The bytes that count against the quota. The rest of `size` is reclaimed automatically.
    pub size_in_use: u64,
    /// Whether the disk is full. This member then refuses writes that add data.
    pub disk_full: bool,
    /// How many of this member's writes are waiting to be applied.
    pub pending_writes: u64,
    /// How many of this member's writes have timed out, been refused by the leader or been lost to a snapshot, since
    /// the start.
    pub failed_writes: u64,
    /// How many times this member has learned of a new leader, since the start.
    pub leader_changes: u64,
    /// How many batches have been synced to the log, since the start.
    pub syncs: u64,
    /// How many entries those batches held.
    pub synced_entries: u64,
    /// How many snapshots from a leader have been installed, since the start.
    pub snapshots_installed: u64,
}

/// Why a member must stop.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The disk has failed, or a file is damaged.
    #[error(transparent)]
    Storage(#[from] keelson_engine::Error),
    /// The named part of the data directory passes its checksum, but cannot be decoded.
    #[error("the member's stored {0} makes no sense; restore a snapshot")]
    Malformed(&'static str),
    /// The committed entry at this index has an operation that this release cannot apply.
    #[error("entry {0} of the log is of a kind that only a newer Keelson knows; upgrade this member")]
    UnknownEntry(Index),
    /// This member has applied its own removal.
    #[error("this member has been removed from its cluster; to add it again, start from an empty data directory")]
    Removed,
    /// The cluster knows this member by another data directory, or by a longer log than it has.
    #[error(
        "this member has lost data that it had acknowledged, and may have forgotten a vote; remove it from the \
         cluster and add it again with an empty data directory"
    )]
    LostData,
    /// Raft has found that its safety has been broken, which can happen only if some member lost synced data.
    #[error(
        "{0}. Some member's disk has lost data that it had acknowledged. Keep this data directory, since it may have \
         the only copy of those writes"
    )]
    Consensus(keelson_raft::Fault),
    /// [`Config::force_new_cluster`] is set on a member that joined a cluster but never got its first snapshot.
    #[error("this member never received its cluster's data, so --force-new-cluster has nothing to start from")]
    NothingToForce,
}
