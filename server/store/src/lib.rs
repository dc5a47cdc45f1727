//! One member of the store as a process: its threads, its sockets and the etcd v3 services.
//!
//! A request comes in through `net`, is checked and shaped by `service`, and reaches the member through
//! `shared`. Reads are answered from what the member last published, without waiting for it. `driver` runs the
//! member and its I/O, `peer` carries its messages, and `upkeep` looks after the store as a client would.

mod background;
mod directory;
mod dispatch;
mod driver;
mod fatal;
mod lanes;
mod metrics;
mod net;
mod peer;
mod service;
mod shared;
mod store;
mod upkeep;

use keelson_settings::ETCD_VERSION;
pub use service::Session;
pub use store::Store;

const ETCD_CLUSTER_VERSION: &str = "3.5.0";

/// Why a member cannot start or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Member(#[from] keelson_member::Fault),
    #[error(transparent)]
    Storage(#[from] keelson_engine::Error),
    #[error("cannot listen on {url}: {cause}")]
    Listen { url: String, cause: std::io::Error },
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    #[error("{0}")]
    Tls(String),
    #[error(
        "this member's data differs from the others' ({hashes}); remove the one that is wrong and add it again with \
         an empty data directory"
    )]
    Diverged { hashes: String },
    /// The settings, the data directory and the other members do not describe the same cluster.
    #[error("{0}")]
    Cluster(String),
    #[error(
        "most members of the cluster have another history than this one, as when a backup was restored again without \
         it; move its data directory away, then restore the same backup here or replace the member"
    )]
    OtherHistory,
}

impl Error {
    /// Whether the member stops because an operator has removed it, which is no failure.
    pub fn is_removal(&self) -> bool {
        matches!(self, Self::Member(keelson_member::Fault::Removed))
    }
}

fn random_bytes<const N: usize>() -> [u8; N] {
    aws_lc_rs::rand::generate(&aws_lc_rs::rand::SystemRandom::new())
        .map(aws_lc_rs::rand::Random::<[u8; 32]>::expose)
        .map(|bytes| std::array::from_fn(|at| bytes[at]))
        .expect("the system has randomness")
}

/// Never zero.
fn random_id() -> u64 {
    u64::from_le_bytes(random_bytes()).max(1)
}
