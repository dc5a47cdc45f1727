//! Raft consensus as a pure state machine: messages and ticks go in, and [`Effects`] come out.
//!
//! Raft keeps one log the same on every member of a cluster, for as long as a majority of them works. The names here
//! come from the paper, "In Search of an Understandable Consensus Algorithm" by Ongaro and Ousterhout, and from etcd's
//! Raft library. Nothing in this crate touches a disk, a socket or a clock, so the same seed and the same inputs always
//! give the same outputs.
//!
//! # Driving a member
//!
//! The caller owns the [`Log`], and drives a [`Raft`] in a loop:
//!
//! 1. Give it a batch of inputs: [`tick`](Raft::tick), [`step`](Raft::step), [`propose`](Raft::propose),
//!    [`read_index`](Raft::read_index) and the `report_*` methods.
//! 2. Call [`poll`](Raft::poll) once. Stop if there is a [`Fault`]; otherwise send the messages at once.
//! 3. If the term, the vote or the log has changed, which `poll` itself may cause, write the [`HardState`] and the new
//!    entries to disk. Do not wait for the write: call [`report_synced`](Raft::report_synced) when it has been synced.
//! 4. Apply the entries up to [`commit_index`](Raft::commit_index), and call [`report_applied`](Raft::report_applied).
//!    The commit index may be ahead of this member's own sync, because other members can make up the majority.
//!
//! Step 2 is safe before step 3 because Raft itself holds back every message that makes a promise (a request for votes,
//! a vote or an acknowledgement) until a reported sync covers that promise.
//!
//! # Elections (`election`, `timer`)
//!
//! Time is divided into numbered terms, and each term has at most one leader. A member is a follower, a candidate or a
//! leader, and becomes a follower when it learns of a later term.
//!
//! A follower that stops hearing from its leader first holds a pre-vote: it asks whether it could win, without changing
//! anyone's term. If a majority agrees, it begins a new term, votes for itself and sends `RequestVote`. A member votes
//! once in a term, and only for a candidate whose log is at least as up to date as its own. Every committed entry is on
//! a majority and any two majorities overlap, so the winner holds every committed entry.
//!
//! A member that has heard from a leader within an election timeout refuses to vote, so that one member with a bad link
//! cannot depose a working leader. In return, a leader that has not heard from a majority for that long steps down.
//! etcd calls this pair of rules "check quorum". A leader can also hand over on purpose, with `TimeoutNow`.
//!
//! # Replication (`leader`, `progress`, `follower`, `durable`)
//!
//! The leader appends each proposal to its own log and sends it in `AppendEntries`, with the index and term of the
//! entry before it. A follower accepts the entries only if it holds that previous entry, and drops any entries of its
//! own that conflict. So two logs that share an entry are identical up to that entry.
//!
//! An entry is committed once a majority of the voters has synced it, provided that it belongs to the leader's own
//! term. An older entry can still be overwritten when a majority holds it (figure 8 of the paper), so it commits only
//! together with a newer one. That is why every leader begins its term with a no-op entry.
//!
//! The paper has one response to `AppendEntries`. Here there are three, because a follower never waits for its disk:
//! `AppendRejected` and `ProbeAccepted` say at once where the logs agree, and `AppendAck` says later how much is
//! synced. A follower that needs entries which the leader has already dropped gets a snapshot.
//!
//! # Linearizable reads (`reads`)
//!
//! A leader may have been deposed without knowing it. To confirm a read, it notes its commit index and sends a round of
//! heartbeats. Once a majority has answered, the read may be served by any member that has applied that index. The
//! round must begin after the read arrived, and after the leader's no-op entry has committed.
//!
//! # Membership changes (`membership`)
//!
//! A membership differs from the one before by at most one voter, so a majority of the old voters always overlaps a
//! majority of the new. As in etcd, and unlike the paper, a change takes effect when it is applied. Two rules keep that
//! safe: a leader proposes a change only after applying the previous one, and no member campaigns while it has a
//! committed change to apply. So a member that counts votes is at most one change behind its own log.
//!
//! # When something is wrong (`fault`, `invariants`)
//!
//! - Messages may be lost, repeated, late or reordered. That is normal.
//! - A message that no correct peer would send never causes a panic. Most such messages are ignored.
//! - A message that proves that some member's disk has forgotten a promise is recorded as a [`Fault`]. The member then
//!   falls silent, and the caller must stop it.
//! - A broken invariant of this member's own state is a bug, here or in the caller. It panics, in release builds too.
//!
//! # What is left out
//!
//! There is no joint consensus, no read that trusts a clock (a leader lease), and no defence against a peer that lies.
//! The caller decides what entries mean, forwards proposals to the leader, limits how many are uncommitted, compacts
//! the log, carries snapshots and authenticates peers.

mod durable;
mod election;
mod error;
mod fault;
mod follower;
mod ids;
mod invariants;
mod leader;
mod log;
mod membership;
mod message;
mod node;
mod progress;
mod reads;
mod timer;
mod types;
mod wire;

pub use error::{ProposeError, TransferError};
pub use fault::Fault;
pub use ids::{Index, LogId, MemberId, Term};
pub use log::Log;
pub use membership::Membership;
pub use message::{Body, CampaignType, LeaderStatus, Message, ReadId};
pub use node::Raft;
pub use types::{Config, Effects, Entry, EntryKind, FollowerProgress, HardState, ReadState};
pub use wire::DecodeError;
