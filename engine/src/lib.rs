//! The storage engine: a Raft log that holds every value, and a multi-version index over it.
//!
//! A value is written once, as part of the log entry that brought it. Applying the entry only records the value's
//! [`Address`] in an index in memory, and reads follow that address into a mapped file. A checkpoint saves the index,
//! so that a start replays little of the log. A compaction drops old versions from the index, and defragmentation then
//! copies the surviving values out of sparse files, so that those can be removed.
//!
//! One thread at a time owns the [`Engine`]. It appends entries to the [`Log`], applies the committed ones through
//! [`Txn`]s, and hands [`View`]s to readers. Slow I/O leaves the engine as a [`LogWrite`] or a [`Task`], which may run
//! on any thread, and whose outcome the owner hands back. The engine starts no thread and decides nothing by a clock,
//! so a simulator can drive it.
//!
//! Entries are opaque here, and the caller decides which are committed. Bad bytes from a disk or a snapshot give an
//! [`Error`]. A panic means a bug, in the engine or in its owner. `docs/internals/format.md` describes the files.
//!
//! | Modules | Job |
//! | --- | --- |
//! | `engine`, `open`, `tasks` | The owner's interface, the start, and the choice of background work |
//! | `log` | Appending, syncing and recovering entries |
//! | `index`, [`btree`], `txn`, `view` | The versions of every key, and writing and reading them |
//! | `checkpoint`, `manifest` | Saving the index |
//! | `space`, `defrag`, `values`, `reserve` | Counting and reclaiming disk space |
//! | `snapshot`, `staging` | Copying a whole store out, and building one from such a copy |
//! | [`disk`], `files`, `new_files`, `segment` | The file system, and the files on it |
//! | `blocks`, `stored` | Encodings that several kinds of file share |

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
mod new_files;
mod open;
mod reserve;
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
pub use engine::{Engine, Options};
pub use error::{Damage, Error, SnapshotDefect};
pub use ids::{LeaseId, Revision};
pub use index::Version;
pub use log::{CommitSync, Entry, Log, LogWrite, SyncedBatch, SyncedEntry, WriteOutcome};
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
