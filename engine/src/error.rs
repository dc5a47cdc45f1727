//! What can go wrong with this member's files. None of it is ever the result of a request.

use std::io;
use std::path::PathBuf;

/// What to do about damage.
pub(crate) const REMEDY: &str =
    "Remove this member from its cluster and add it again with an empty data directory, or restore a snapshot";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was lost, and the same work may be tried again once there is room.
    #[error("no room on the disk for {}", path.display())]
    DiskFull { path: PathBuf },
    /// The member must stop: after a failed sync the kernel may have dropped the pages, so a retry would lie.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is damaged at offset {offset}: {problem}. {REMEDY}", path.display())]
    Damaged { path: PathBuf, offset: u64, problem: &'static str },
    #[error("the snapshot is unusable at offset {offset}: {problem}")]
    BadSnapshot { offset: u64, problem: &'static str },
    #[error("{} has format version {version}, which only a newer Keelson can read", path.display())]
    NewerFormat { path: PathBuf, version: u32 },
    #[error("the data directory {} is in use by another process", path.display())]
    Locked { path: PathBuf },
    #[error(
        "{} holds etcd's data, which Keelson does not open in place. Convert its member/snap/db with \
         `keelctl snapshot restore`, into another directory",
        path.display()
    )]
    EtcdDirectory { path: PathBuf },
    /// Only a directory that lacked the file `member` can come to this.
    #[error(
        "{0} holds a Keelson store, but etcd has been started on it, and has begun a separate store in \
         {0}/member. Keelson's data is untouched. Move {0}/member away to use it; what clients wrote to etcd \
         meanwhile is only there",
        path.display()
    )]
    EtcdBesideStore { path: PathBuf },
}
