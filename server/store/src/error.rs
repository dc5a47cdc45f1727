//! Why a member cannot start, or cannot go on.

use std::io;
use std::path::PathBuf;

use keelson_member::Fault;

use crate::directory::ClusterError;
use crate::net::TlsError;

/// Why a member cannot start or go on. Each message is written for the operator.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The member has stopped by its own decision, as when it was removed or its disk failed.
    #[error(transparent)]
    Member(#[from] Fault),
    /// The data directory cannot be opened, or a read found damage in it.
    #[error(transparent)]
    Storage(#[from] keelson_engine::Error),
    /// A URL of the settings cannot be listened on.
    #[error("cannot listen on {url}: {cause}")]
    Listen {
        /// The URL, as the settings give it.
        url: String,
        /// What the operating system reported.
        cause: io::Error,
    },
    /// The operating system refused a thread, or what a runtime needs.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    /// The certificates cannot be loaded.
    #[error(transparent)]
    Tls(#[from] TlsError),
    /// A comparison of hashes shows that this member's keys are not those of the others.
    #[error(
        "this member's data differs from the others' ({hashes}); remove the one that is wrong and add it again with \
         an empty data directory"
    )]
    Diverged {
        /// Each member's hash, in words.
        hashes: String,
    },
    /// The settings, the data directory and the other members do not describe the same cluster.
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    /// The list of the first peers that a new member let in is unreadable or damaged.
    #[error("cannot read {}: {cause}", path.display())]
    FirstPeers {
        /// The list's file in the data directory.
        path: PathBuf,
        /// Why reading failed.
        cause: io::Error,
    },
    /// A majority of the voters has the same IDs as this member knows, but a log of another descent.
    #[error(
        "most members of the cluster have another history than this one, as when a backup was restored again without \
         it; move its data directory away, then restore the same backup here or replace the member"
    )]
    OtherHistory,
}

impl Error {
    /// Whether the member stops because an operator has removed it, which is no failure.
    pub fn is_removal(&self) -> bool {
        matches!(self, Self::Member(Fault::Removed))
    }
}
