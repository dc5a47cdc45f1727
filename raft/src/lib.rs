//! Raft consensus as a pure state machine: messages and ticks go in, [`Effects`] come out.
//!
//! Nothing here touches a disk, a socket or a clock, and the same seed and inputs give the same outputs. The caller
//! owns the [`Log`] and drives a [`Raft`] in a loop:
//!
//! 1. Feed it a batch of inputs: `tick`, `step`, `propose`, `read_index`, `synced`, `applied` and the rest.
//! 2. Call `poll` once, and send the messages.
//! 3. If the vote or the log has changed, which `poll` itself may do, write both out. Report with `synced`.
//! 4. Apply the entries up to `commit`. These may be ahead of this member's own sync.
//!
//! Invariants:
//! - A promise (a request for votes, a vote, an acknowledgement) leaves only once a sync covers it.
//! - Only an entry of the leader's own term commits by being counted. Older ones commit with it.
//! - A read is confirmed by a round of heartbeats that began after it arrived, never by a clock.
//! - A membership takes effect when applied, and differs from the one before by at most one voter. A leader proposes
//!   a change only after applying the previous one, and nobody campaigns with a committed change unapplied. So whoever
//!   counts votes is at most one change behind its own log, where majorities still overlap.
//! - Messages may be lost, repeated, late or reordered. One that no correct peer would send causes no panic.
//! - A member that sees proof of a forgotten promise, its own or another's, records a [`Fault`] and falls silent.
//!
//! Left to the caller: what entries mean, forwarding proposals, limiting how many are uncommitted, carrying snapshots,
//! and authenticating peers.

mod durable;
mod election;
mod fault;
mod follower;
mod leader;
mod log;
mod message;
mod node;
mod progress;
mod reads;
mod timer;
mod types;
mod wire;

pub use fault::Fault;
pub use log::Log;
pub use message::{Ballot, Body, Message, ReadId, Status};
pub use node::Raft;
use types::Vote;
pub use types::{
    Config, Effects, Entry, EntryKind, FollowerProgress, HardState, Index, LogId, MemberId, Membership, ReadState,
    Refusal, Term,
};
pub use wire::DecodeError;
