//! Work on a store that is not running: on its snapshots, whether Keelson's or etcd's, and on its data directory.
//!
//! | To | Call |
//! | --- | --- |
//! | Check a snapshot and describe it | [`Snapshot::status`] |
//! | Make a data directory from a snapshot | [`restore()`] |
//! | Prove that a snapshot can be restored | [`verify()`] |
//! | Turn Keelson's snapshot into etcd's | [`export()`] |
//! | Check a stopped member's files | [`inspect()`] |
//!
//! A snapshot is only ever read. Its values stream through, and no result is complete before the whole file has passed
//! its checks.

mod error;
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

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

pub use keelson_etcdfile::{HashCheck, Status};
pub use keelson_member::DEFAULT_TOKEN;

pub use crate::error::{Cause, Error, PlanError};
pub use crate::export::export;
pub use crate::inspect::{Inspected, inspect};
pub use crate::restore::{Plan, Restored, restore};
pub use crate::snapshot::Snapshot;
pub use crate::verify::{Verified, verify};

type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Lets another thread follow long work, and stop it.
#[derive(Default)]
pub struct Progress {
    bytes: AtomicU64,
    is_stopped: AtomicBool,
}

impl Progress {
    /// The bytes of keys and values handled so far, counted once for each pass over them.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// Asks the work to stop. It then removes what it has written, and fails with [`Error::Stopped`].
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    /// Counts more bytes, and fails if the work should stop.
    fn advance(&self, bytes: usize) -> Result {
        self.bytes.fetch_add(bytes as u64, Relaxed);
        if self.is_stopped.load(Relaxed) {
            Err(Error::Stopped)
        } else {
            Ok(())
        }
    }
}

/// The directory that holds `path`. For a bare name that is the current directory.
fn directory_of(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if parent != Path::new("") => parent,
        _ => Path::new("."),
    }
}
