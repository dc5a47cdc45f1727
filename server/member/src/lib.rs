//! One member of the store: the glue between Raft and the engine, and the meaning of every request.
//!
//! Nothing here opens a socket, starts a thread or reads a clock. A driver gives the [`Member`] its inputs and the
//! time, and carries out what it asks for. The server is one driver and the simulator another, so both run this code.
//!
//! Applying an entry reads only replicated state. Whatever is local or random, such as the size of this member's files,
//! a new lease's id or a password's hash, is settled before proposing.

mod apply;
mod bootstrap;
mod command;
pub mod kv;
mod node;
mod peer;
mod ranges;
pub mod state;
pub mod watch;

pub use bootstrap::{DEFAULT_TOKEN, Identity, InitialState, bootstrap_cluster, create_directory, member_id};
pub use command::{Caller, Op, Proposal, Proposer};
pub use node::{
    Config, Fault, Input, Member, OutgoingSnapshot, Outputs, Published, Reply, Request, Stats, TICK, Waiter,
};
pub use peer::PeerMessage;

/// Why a request that reads values has no answer.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The answer itself, the same on every member.
    #[error(transparent)]
    Refused(#[from] keelson_api::Error),
    /// This member's own trouble, which must never become the result of applying an entry.
    #[error(transparent)]
    Storage(#[from] keelson_engine::Error),
}
