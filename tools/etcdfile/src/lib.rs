//! Reads and writes etcd's database file: a snapshot, or a copy of `member/snap/db`, from etcd 3.4 to 3.7.
//!
//! A file holds a [`State`] and a sequence of [`Change`]s. [`Reader`] takes a file apart and [`Writer`] puts one
//! together, each in memory that does not grow with the number of keys. Nothing here knows Keelson's own storage.
//!
//! There are two layers: `bolt` is the container, a bbolt database, and `schema` is what etcd keeps in it.

mod bolt;
mod checksum;
mod error;
mod reader;
mod schema;
#[cfg(test)]
mod tests;
mod writer;

use keelson_api::{auth, mvcc, pb};

pub use crate::checksum::HashCheck;
pub use crate::error::{Error, OtherKind, PageDamage, Unwritable};
pub use crate::reader::{Reader, Status};
pub use crate::writer::Writer;

type Result<T = (), E = Error> = std::result::Result<T, E>;

/// One put or deletion of one key: a record of etcd's `key` bucket.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The main revision, which is the one that clients see.
    pub main: i64,
    /// The sub revision, which orders the changes of one transaction.
    pub sub: i64,
    /// Whether this is a deletion. If so, `kv` has only a key and a `mod_revision`.
    pub tombstone: bool,
    /// The key as the change left it.
    pub kv: mvcc::KeyValue,
}

/// Everything in a file but the keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// The store's revision, which may be later than that of the last retained change.
    pub revision: i64,
    /// The oldest revision that can be read, or 0 before the first compaction. A compaction counts once it is
    /// scheduled.
    pub compacted: i64,
    /// The index of the last Raft entry applied.
    pub consistent_index: u64,
    /// The term of that entry. etcd 3.4 keeps none.
    pub term: u64,
    /// The leases that have been granted and have not ended.
    pub leases: Vec<Lease>,
    /// Users and roles.
    pub auth: Auth,
    /// The alarms that are active.
    pub alarms: Vec<pb::AlarmMember>,
    /// The members of the cluster that the file came from.
    pub members: Vec<pb::Member>,
}

/// A lease as etcd stores it. Its keys are not listed: they are those whose newest change names the lease.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Lease {
    /// The id by which keys name the lease.
    #[prost(int64, tag = "1")]
    pub id: i64,
    /// The TTL as granted, in seconds.
    #[prost(int64, tag = "2")]
    pub ttl: i64,
    /// The seconds left at the lease's last checkpoint. 0 if it has had none, and then it starts again from `ttl`.
    #[prost(int64, tag = "3")]
    pub remaining_ttl: i64,
}

/// The state of etcd's authentication and authorization.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Auth {
    /// Whether clients must authenticate.
    pub enabled: bool,
    /// etcd's auth revision, which rises with each change to users and roles.
    pub revision: u64,
    /// The users, whose passwords are bcrypt hashes.
    pub users: Vec<auth::User>,
    /// The roles, with their permissions.
    pub roles: Vec<auth::Role>,
}
