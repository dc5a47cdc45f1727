//! etcd's database file: a snapshot, or a copy of `member/snap/db`, from etcd 3.4 to 3.7.
//!
//! A file is a [`State`] and a stream of [`Revision`]s. [`Reader`] takes one apart and [`Writer`] puts one together,
//! each in memory that does not grow with the keys. `bolt` is the container, and `schema` is what etcd keeps in it.
//! Nothing here knows Keelson's own storage.

mod bolt;
mod reader;
mod schema;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use aws_lc_rs::digest::{Context, Digest, SHA256};
use keelson_api::{auth, mvcc, pb};

pub use crate::reader::{HashCheck, Reader, Status};
pub use crate::writer::Writer;

/// One change to one key.
#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub main: i64,
    /// Orders the changes of one transaction.
    pub sub: i64,
    /// A deletion, whose `kv` has only a key and a `mod_revision`.
    pub tombstone: bool,
    pub kv: mvcc::KeyValue,
}

/// Everything but the keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// The store's revision, which may be later than that of the last retained change.
    pub revision: i64,
    /// The oldest revision that can be read, or 0. A compaction counts once it is scheduled.
    pub compacted: i64,
    /// The index and term of the last Raft entry applied. etcd 3.4 keeps no term.
    pub consistent_index: u64,
    pub term: u64,
    pub leases: Vec<Lease>,
    pub auth: Auth,
    pub alarms: Vec<pb::AlarmMember>,
    pub members: Vec<pb::Member>,
}

/// Its keys are those whose newest revision names it.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Lease {
    #[prost(int64, tag = "1")]
    pub id: i64,
    /// As granted, in seconds.
    #[prost(int64, tag = "2")]
    pub ttl: i64,
    /// The seconds left at its last checkpoint. 0 if it has none, and then it starts again from `ttl`.
    #[prost(int64, tag = "3")]
    pub remaining_ttl: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Auth {
    pub enabled: bool,
    pub revision: u64,
    /// Passwords are bcrypt hashes.
    pub users: Vec<auth::User>,
    pub roles: Vec<auth::Role>,
}

/// Why a file cannot be read or written. The caller adds the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is empty")]
    Empty,
    #[error("not an etcd snapshot: {0}")]
    OtherKind(&'static str),
    #[error("the file is cut short: it has {size} bytes, and needs {needed}")]
    CutShort { size: u64, needed: u64 },
    #[error("the file has no SHA-256 at its end: it is cut short, or was copied from a data directory")]
    HashMissing,
    #[error("the file is damaged: it does not match the SHA-256 at its end")]
    HashMismatch,
    #[error("the file is damaged: page {page} {cause}")]
    DamagedPage { page: u64, cause: &'static str },
    #[error("the file is damaged: a record in its bucket {bucket:?} is malformed")]
    DamagedRecord { bucket: &'static str },
    #[error("the file has storage version {0:?}; only etcd 3.4 to 3.7 are understood")]
    Version(String),
    #[error("{what} must not exceed {} MiB", limit >> 20)]
    TooLarge { what: &'static str, limit: usize },
    /// What was given to a [`Writer`] is no state that etcd could be in.
    #[error("cannot write {0}")]
    Unwritable(String),
}

type Result<T = ()> = std::result::Result<T, Error>;

/// The SHA-256 of the first `size` bytes of `file`.
fn sha256(mut file: &File, size: u64) -> io::Result<Digest> {
    file.rewind()?;
    let mut input = BufReader::with_capacity(1 << 20, file.take(size));
    let mut context = Context::new(&SHA256);
    while let chunk @ [_, ..] = input.fill_buf()? {
        context.update(chunk);
        let length = chunk.len();
        input.consume(length);
    }
    Ok(context.finish())
}
