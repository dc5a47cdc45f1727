//! One member of the store: it joins Raft to the engine, and gives every request its meaning.
//!
//! Nothing here opens a socket, starts a thread or reads a clock. A *driver* gives the [`Member`] its inputs and the
//! time, and carries out its outputs. The server is one driver and the simulator is another, so both run this code.
//!
//! Applying an entry reads only replicated state, so that every member comes to the same result. Whatever is local or
//! random, such as the size of this member's files, a new lease's id or a password's hash, is settled before proposing.
//!
//! | Module | Holds |
//! | --- | --- |
//! | `node` | [`Member`], with its inputs and outputs: the path of each write and read, timers and snapshots |
//! | `command` | What a log entry says |
//! | `apply` | What a committed entry does |
//! | [`state`] | The replicated state other than keys: members, alarms, leases and users |
//! | [`kv`] | Ranges, puts, deletions and transactions |
//! | [`watch`] | Watch streams, and the hub that feeds them |
//! | `peer` | The messages between members |
//! | `bootstrap` | Member and cluster ids, and the first contents of a data directory |
//!
//! Assertions check the member's own state. Bad input from a client, a peer or a disk gives an error or is ignored.

mod apply;
mod bootstrap;
mod command;
pub mod kv;
mod node;
mod peer;
mod ranges;
pub mod state;
pub mod watch;

pub use crate::bootstrap::{DEFAULT_TOKEN, Identity, InitialState, bootstrap_cluster, create_directory, member_id};
pub use crate::command::{Caller, Op, Proposal, Proposer};
pub use crate::node::{
    Config, Fault, Input, Member, OutgoingSnapshot, Outputs, Published, Reply, Request, Stats, TICK, Waiter,
};
pub use crate::peer::PeerMessage;

/// Why a request that reads values has no response.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The request is refused. Every member gives the same error, and the client is told it.
    #[error(transparent)]
    Refused(#[from] keelson_api::Error),
    /// This member cannot read its own files. That must never become the result of applying an entry, because other
    /// members would get a different one.
    #[error(transparent)]
    Storage(#[from] keelson_engine::Error),
}
