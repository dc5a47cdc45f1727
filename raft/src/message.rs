//! The messages that members send each other. `wire` gives their binary form.

use crate::{Entry, Index, LogId, MemberId, Term};

/// The most entries in one `AppendEntries`. The limit bounds what decoding a message allocates.
pub(crate) const MAX_APPEND_ENTRIES: usize = 16_384;

/// One message between two members. The transport may lose, repeat, delay or reorder it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The sender. The caller must check this against the peer that it has authenticated.
    pub from: MemberId,
    /// The receiver. Any other member ignores the message.
    pub to: MemberId,
    /// The sender's current term. Unlike in etcd, this holds for a pre-vote too, which asks about the term after it.
    pub term: Term,
    /// The request or the response.
    pub body: Body,
}

/// What a message says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// A candidate asks a voter for its vote or its pre-vote.
    RequestVote {
        /// Whether this is a pre-vote, and whether the leader asked for the election.
        campaign_type: CampaignType,
        /// The candidate's last entry, which shows how up to date its log is.
        last_log: LogId,
        /// An entry that the candidate knows to be committed. This is how a member learns, without a leader, of a
        /// membership change that decides who may elect the next leader.
        committed: LogId,
    },
    /// The answer to `RequestVote`.
    RequestVoteResponse {
        /// Whether the request was for a pre-vote.
        pre_vote: bool,
        /// Whether the candidate may count the sender. A real vote is granted only once it is synced.
        granted: bool,
        /// An entry that the sender knows to be committed, for the same purpose as in the request.
        committed: LogId,
    },
    /// The leader asks its successor to campaign at once.
    TimeoutNow,
    /// The leader sends entries. Without entries this is a probe, which asks whether the follower holds `prev` and is
    /// answered at once by `ProbeAccepted` or `AppendRejected`.
    AppendEntries {
        /// The commit index, and what the followers have acknowledged.
        status: LeaderStatus,
        /// Changes whenever the leader changes its mind about where to send from. The follower echoes it, so that the
        /// leader can ignore answers to what it sent before.
        epoch: u64,
        /// The entry just before `entries`: the paper's `prevLogIndex` and `prevLogTerm`.
        prev: LogId,
        /// Entries that follow `prev` without gaps.
        entries: Vec<Entry>,
    },
    /// The follower holds the entry that a probe asked about.
    ProbeAccepted {
        /// The probe's epoch.
        epoch: u64,
        /// The follower's log agrees with the leader's up to here, but may not be synced that far.
        index: Index,
    },
    /// The follower lacks the `prev` of an `AppendEntries`.
    AppendRejected {
        /// The epoch of the rejected message.
        epoch: u64,
        /// The newest of the follower's entries that the leader may share. It lets the leader skip whole terms.
        hint: LogId,
    },
    /// The follower has synced more of the leader's entries. One acknowledgement may cover many appends.
    AppendAck {
        /// The follower's log agrees with the leader's up to here, and is synced that far.
        index: Index,
    },
    /// The leader announces a new commit index when it has nothing else to send. There is no response.
    CommitNotice {
        /// The commit index, and what the followers have acknowledged.
        status: LeaderStatus,
    },
    /// The leader shows that it is alive, and asks whether it still leads.
    Heartbeat {
        /// The commit index, and what the followers have acknowledged.
        status: LeaderStatus,
        /// The leader's latest read round.
        round: u64,
    },
    /// The answer to `Heartbeat`.
    HeartbeatResponse {
        /// The latest read round that the follower has received.
        round: u64,
        /// Repeats the latest `AppendAck`, in case that was lost.
        acked: Index,
    },
    /// A follower asks the leader which index a linearizable read must wait for.
    ReadIndex {
        /// Comes back in the response.
        read: ReadId,
    },
    /// The answer to `ReadIndex`, sent once a majority has confirmed that the sender still leads.
    ReadIndexResponse {
        /// The id from the request.
        read: ReadId,
        /// The read may be served once this entry is applied.
        index: Index,
    },
    /// The answer to a heartbeat of an earlier term. The message's own term tells the sender that it is deposed.
    StaleTerm,
}

impl Body {
    /// The status in a message that only a leader sends, and that makes the receiver its follower.
    pub(crate) fn leader_status(&self) -> Option<LeaderStatus> {
        match self {
            Body::AppendEntries { status, .. } | Body::CommitNotice { status } | Body::Heartbeat { status, .. } => {
                Some(*status)
            }
            _ => None,
        }
    }
}

/// The kind of election that a candidate holds. The numbers are part of the wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CampaignType {
    /// Asks "would you vote for me?". The answer binds nobody, so a member that cannot win disturbs nobody.
    PreVote = 0,
    /// A real election, in a new term.
    Election = 1,
    /// A real election that the leader asked for. Members vote in it even if they have just heard from that leader.
    Transfer = 2,
}

/// What a leader tells a follower in every `AppendEntries`, `CommitNotice` and `Heartbeat`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeaderStatus {
    /// The paper's `leaderCommit`. It may be past the end of the follower's log.
    pub commit_index: Index,
    /// What this follower has acknowledged. A follower whose log is shorter has lost data.
    pub match_index: Index,
    /// What every follower has acknowledged. See [`Raft::min_match_index`](crate::Raft::min_match_index).
    pub min_match_index: Index,
}

/// Identifies a read among all that one member has ever asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadId {
    /// Random for each start of the member, so that no answer from before a restart confirms a later read.
    pub nonce: u64,
    /// The id that the caller gave to [`Raft::read_index`](crate::Raft::read_index).
    pub id: u64,
}
