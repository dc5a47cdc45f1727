//! Work on a store that is not running: its snapshots, Keelson's or etcd's, and its data directory.
//!
//! A [`Snapshot`] is only ever read. Values stream through, and a result is complete only once the whole file has
//! passed its checks.

mod etcd;
mod export;
mod inspect;
mod native;
mod restore;
mod snapshot;
mod target;
#[cfg(test)]
mod tests;
mod verify;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

pub use keelson_etcdfile::{HashCheck, Status};
pub use keelson_member::DEFAULT_TOKEN;

pub use crate::export::export;
pub use crate::inspect::{Inspected, inspect};
pub use crate::restore::{Plan, Restored, restore};
pub use crate::snapshot::Snapshot;
pub use crate::verify::{Verified, verify};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file or a directory cannot be used, for the reason given.
    #[error("{}: {cause}", path.display())]
    Unusable { path: PathBuf, cause: String },
    #[error(transparent)]
    Storage(#[from] keelson_engine::Error),
    /// The [`Plan`] describes no cluster.
    #[error("{0}")]
    Plan(String),
    #[error("interrupted; nothing was made")]
    Stopped,
}

type Result<T = ()> = std::result::Result<T, Error>;

fn unusable(path: &Path, cause: impl ToString) -> Error {
    Error::Unusable { path: path.into(), cause: cause.to_string() }
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| unusable(path, cause)
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

/// Lets another thread watch long work, and stop it.
#[derive(Default)]
pub struct Progress {
    bytes: AtomicU64,
    stopped: AtomicBool,
}

impl Progress {
    /// The bytes of keys and values handled so far, counted once for each pass over them.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// The work removes what it has written, and fails with [`Error::Stopped`].
    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    fn advance(&self, bytes: usize) -> Result {
        self.bytes.fetch_add(bytes as u64, Relaxed);
        if self.stopped.load(Relaxed) { Err(Error::Stopped) } else { Ok(()) }
    }
}
