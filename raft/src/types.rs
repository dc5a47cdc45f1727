//! The plain values that pass between Raft and its caller.

use std::collections::BTreeSet;
use std::fmt;

use bytes::Bytes;

use crate::Message;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A member. An id is never used again, once its member has been removed or has lost its data.
    MemberId
}
number! {
    /// An election and the reign that follows it. A term has at most one leader.
    Term
}
number! {
    /// A position in the log. The first entry is at 1.
    Index
}

impl fmt::LowerHex for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::LowerHex::fmt(&self.0, f)
    }
}

impl Term {
    /// The term of the next election.
    #[must_use]
    pub fn next(self) -> Term {
        Term(self.0.saturating_add(1))
    }
}

impl Index {
    /// Comes before the first entry. It is the last index of an empty log.
    pub const ZERO: Index = Index(0);
    /// Comes after every entry.
    pub const MAX: Index = Index(u64::MAX);

    /// The index `count` entries later.
    #[must_use]
    pub fn plus(self, count: u64) -> Index {
        Index(self.0.saturating_add(count))
    }

    /// The index `count` entries earlier, but at least zero.
    #[must_use]
    pub fn minus(self, count: u64) -> Index {
        Index(self.0.saturating_sub(count))
    }

    /// How many entries this index lies after `earlier`, or zero if it does not.
    pub fn distance_from(self, earlier: Index) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The indexes from this one to `last`, both included.
    pub fn through(self, last: Index) -> impl DoubleEndedIterator<Item = Index> {
        (self.0..=last.0).map(Index)
    }

    #[must_use]
    pub fn next(self) -> Index {
        Index(self.0.saturating_add(1))
    }

    #[must_use]
    pub fn previous(self) -> Index {
        Index(self.0.saturating_sub(1))
    }
}

/// Names an entry. Two logs that hold the same one agree up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LogId {
    pub index: Index,
    pub term: Term,
}

impl LogId {
    /// Orders logs by their last entries, as elections do.
    pub(crate) fn recency(self) -> (Term, Index) {
        (self.term, self.index)
    }
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.index, self.term)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EntryKind {
    /// A new leader's first entry.
    NoOp,
    Command,
    /// Adds, removes, promotes or demotes at most one voter.
    Membership,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub index: Index,
    pub term: Term,
    pub kind: EntryKind,
    /// Opaque to Raft, whatever the kind.
    pub data: Bytes,
}

impl Entry {
    pub fn id(&self) -> LogId {
        LogId { index: self.index, term: self.term }
    }
}

/// The latest term that a member has seen, and whom it voted for in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Vote {
    pub term: Term,
    pub candidate: Option<MemberId>,
}

/// The state that a member must keep on disk beside its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HardState {
    /// The latest term that the member has seen: the paper's `currentTerm`.
    pub term: Term,
    /// The candidate that the member voted for in `term`: the paper's `votedFor`.
    pub vote: Option<MemberId>,
    /// The commit index. A change to it needs no write of its own, since an old value is safe.
    pub commit: Index,
}

/// The answer to [`Raft::read_index`](crate::Raft::read_index).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadState {
    /// The id that the caller gave the read.
    pub id: u64,
    /// The read may be served once this entry is applied.
    pub index: Index,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub voters: BTreeSet<MemberId>,
    /// Receive the log, but count towards no majority.
    pub learners: BTreeSet<MemberId>,
}

impl Membership {
    pub(crate) fn members(&self) -> impl Iterator<Item = MemberId> {
        self.voters.union(&self.learners).copied()
    }

    /// The highest value that a majority of the voters has reached.
    pub(crate) fn majority<T: Copy + Default + Ord>(&self, value: impl Fn(MemberId) -> T) -> T {
        let mut values: Vec<T> = self.voters.iter().map(|&id| value(id)).collect();
        values.sort_unstable_by(|a, b| b.cmp(a));
        values.get(values.len() / 2).copied().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub id: MemberId,
    pub heartbeat_ticks: u32,
    /// A follower gives up on a silent leader after between one and two times this.
    pub election_ticks: u32,
    /// Payload bytes in one append. A larger entry travels alone.
    pub max_append_bytes: usize,
    /// Unacknowledged payload bytes for each follower, exceeded by at most one entry.
    pub max_inflight_bytes: usize,
    /// Unacknowledged appends for each follower.
    pub max_inflight_appends: usize,
    /// Must differ at each start: it also tells this run's reads from those of the last.
    pub seed: u64,
}

/// What the caller has to do. `poll` adds to these and never clears them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// Safe to send at once.
    pub messages: Vec<Message>,
    /// A read's id, and the index to apply before serving it. A repeated message may repeat an id.
    pub reads: Vec<ReadState>,
    /// Followers that need a snapshot. The caller carries it to each, then calls `snapshot_ended`.
    pub snapshots: Vec<MemberId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("this member is not the leader")]
    NotLeader,
    #[error("leadership is being transferred")]
    Transferring,
    /// The last change or the leader's first entry is unapplied, or the target of a transfer is not a voter.
    #[error("the membership does not allow this yet")]
    MembershipBusy,
}

/// Another member, as its leader sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FollowerProgress {
    pub id: MemberId,
    /// It holds the leader's log durably up to here.
    pub match_index: Index,
    /// Heard from within an election timeout.
    pub recent_active: bool,
}
