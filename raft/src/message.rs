//! What members say to each other.

use crate::{Entry, Index, LogId, MemberId, Term};

/// The most entries in one append, which bounds what decoding allocates.
pub(crate) const MAX_APPEND_ENTRIES: usize = 16_384;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub from: MemberId,
    pub to: MemberId,
    /// Always the sender's real term. A pre-vote asks about the one after it.
    pub term: Term,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// Both this and its reply name an entry that the sender knows to be committed. That is how a member learns,
    /// without a leader, of a membership change that decides who may elect the next one.
    VoteRequest {
        ballot: Ballot,
        last: LogId,
        committed: LogId,
    },
    VoteReply {
        pre: bool,
        granted: bool,
        committed: LogId,
    },
    /// The leader asks its successor to campaign at once.
    TimeoutNow,
    /// Entries that follow `prev` without gaps. With none it is a probe, answered at once by `Found` or `Reject`.
    /// Those echo `epoch`, which changes whenever the leader changes its mind about where to send from.
    Append {
        status: Status,
        epoch: u64,
        prev: LogId,
        entries: Vec<Entry>,
    },
    /// The follower's log agrees with the leader's up to `index`, perhaps not durably.
    Found {
        epoch: u64,
        index: Index,
    },
    /// The follower lacks `prev`. `hint` is the newest of its entries that the leader may share.
    Reject {
        epoch: u64,
        hint: LogId,
    },
    /// The follower's log agrees with the leader's up to `index`, durably.
    Ack {
        index: Index,
    },
    /// News of a commit, when there is nothing to append. It has no answer.
    Notice {
        status: Status,
    },
    Heartbeat {
        status: Status,
        round: u64,
    },
    /// Repeats the latest `Ack`, in case that was lost.
    HeartbeatReply {
        round: u64,
        acked: Index,
    },
    ReadRequest {
        read: ReadId,
    },
    ReadReply {
        read: ReadId,
        index: Index,
    },
    /// Tells a deposed leader the current term.
    Outdated,
}

impl Body {
    /// Only a leader's messages have one.
    pub(crate) fn status(&self) -> Option<Status> {
        match self {
            Body::Append { status, .. } | Body::Notice { status } | Body::Heartbeat { status, .. } => Some(*status),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ballot {
    /// "Would you vote for me?" It binds nobody, so a member that cannot win disturbs nobody.
    Pre,
    Real,
    /// A real ballot that the leader asked for, which overrides loyalty to that leader.
    Transfer,
}

/// What a leader tells a follower with every append, notice and heartbeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub commit: Index,
    /// What this follower has acknowledged.
    pub matched: Index,
    /// What every member has acknowledged.
    pub floor: Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadId {
    /// Random for each start of the member, so that no answer from before a restart confirms a later read.
    pub run: u64,
    pub id: u64,
}
