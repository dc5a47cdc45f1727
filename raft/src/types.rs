//! The plain values that pass between Raft and its caller.

use bytes::Bytes;

use crate::{Index, LogId, MemberId, Message, Term};

/// What Raft needs to know about an entry's data. The numbers are part of the wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EntryKind {
    /// A new leader's first entry. It has no data, and exists so that the entries of earlier terms can commit.
    NoOp = 0,
    /// Any change to the caller's state that leaves the membership alone.
    Command = 1,
    /// Adds, removes, promotes or demotes at most one voter. etcd calls this a `ConfChange`.
    Membership = 2,
}

/// One entry of the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The entry's position in the log.
    pub index: Index,
    /// The term of the leader that created the entry.
    pub term: Term,
    /// Whether the entry changes the membership.
    pub kind: EntryKind,
    /// Opaque to Raft, whatever the kind.
    pub data: Bytes,
}

impl Entry {
    /// The index and the term, which no other entry in the cluster's history shares.
    pub fn id(&self) -> LogId {
        LogId { index: self.index, term: self.term }
    }
}

/// The state that a member must keep on disk beside its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HardState {
    /// The latest term that the member has entered: the paper's `currentTerm`.
    pub term: Term,
    /// The candidate that the member voted for in `term`: the paper's `votedFor`.
    pub vote: Option<MemberId>,
    /// The commit index. A change to it needs no write of its own, since an old value is safe.
    pub commit: Index,
}

/// A member's identity, timing and flow control. Times are in ticks, whose length the caller chooses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// This member. It need not be in the membership yet.
    pub id: MemberId,
    /// How often a leader sends heartbeats.
    pub heartbeat_ticks: u32,
    /// The election timeout. A follower gives up on a silent leader after between one and two times this.
    pub election_ticks: u32,
    /// The most bytes of entry data in one append. A larger entry travels alone.
    pub max_append_bytes: usize,
    /// The most unacknowledged bytes of entry data for each follower. It is exceeded by at most one entry.
    pub max_inflight_bytes: usize,
    /// The most unacknowledged appends for each follower.
    pub max_inflight_appends: usize,
    /// Seeds the random timeouts. It must differ at each start, because it also yields [`ReadId::nonce`].
    ///
    /// [`ReadId::nonce`]: crate::ReadId::nonce
    pub seed: u64,
}

impl Config {
    /// Raises each setting to the least value with which a cluster can make progress.
    pub(crate) fn with_minimums(mut self) -> Config {
        self.heartbeat_ticks = self.heartbeat_ticks.max(1);
        self.election_ticks = self.election_ticks.max(self.heartbeat_ticks.saturating_add(1));
        self.max_inflight_bytes = self.max_inflight_bytes.max(1);
        self.max_inflight_appends = self.max_inflight_appends.max(1);
        self
    }
}

/// What the caller must do after a poll. [`Raft::poll`](crate::Raft::poll) adds to these lists and never clears them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// Messages that are safe to send at once, before any write has finished.
    pub messages: Vec<Message>,
    /// Reads that the leader has confirmed. A repeated message may repeat a read.
    pub reads: Vec<ReadState>,
    /// Followers that need a snapshot. The caller sends each of them one, and then calls
    /// [`Raft::report_snapshot_ended`](crate::Raft::report_snapshot_ended).
    pub snapshots: Vec<MemberId>,
}

/// The answer to [`Raft::read_index`](crate::Raft::read_index).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadState {
    /// The id that the caller gave the read.
    pub id: u64,
    /// The read may be served once this entry is applied.
    pub index: Index,
}

/// Another member, as the leader sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FollowerProgress {
    /// A voter or a learner.
    pub id: MemberId,
    /// The follower has synced the leader's log up to here.
    pub match_index: Index,
    /// Whether the follower was heard from in this term, and within an election timeout.
    pub recent_active: bool,
}
