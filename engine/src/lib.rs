//! The storage engine. The log holds every value, written once; everything else is an index over it.
//!
//! One thread owns the [`Engine`]. It appends entries to the log, applies the committed ones through [`Txn`]s, and
//! hands [`View`]s to readers. Slow I/O leaves as a [`LogWrite`] or a [`Task`], which may run on any thread, and whose
//! outcome comes back. The engine starts no thread and reads no clock, so a simulator can drive it.
//!
//! Entries are opaque here, and the caller decides which are committed. `docs/internals/format.md` describes the files.

mod blocks;
pub mod btree;
mod checkpoint;
mod defrag;
pub mod disk;
mod engine;
mod error;
mod files;
mod ids;
mod index;
mod log;
mod manifest;
mod open;
mod segment;
mod snapshot;
mod space;
mod span;
mod staging;
mod stored;
mod tasks;
mod txn;
mod values;
mod view;

pub use defrag::{DefragOutcome, DefragTicket};
pub use engine::{CommitSync, Engine, Options};
pub use error::Error;
pub use ids::{LeaseId, Revision};
pub use index::Version;
pub use log::{Entry, Log, LogWrite, SyncedBatch, SyncedEntry, WriteOutcome};
pub use open::{Inspection, Opened, inspect};
pub use segment::Address;
pub use snapshot::{Record, SNAPSHOT_MAGIC, SnapshotMeta, SnapshotReader, SnapshotWriter};
pub use span::Span;
pub use staging::{Staged, Staging};
pub use tasks::{Task, TaskOutcome};
pub use txn::Txn;
pub use view::{Change, ScrubCursor, View};

/// The largest entry that the log takes.
pub const MAX_ENTRY_BYTES: usize = 256 << 20;
