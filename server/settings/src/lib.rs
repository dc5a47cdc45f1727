//! The store's settings, from etcd's flags, its `ETCD_*` variables or its configuration file.
//!
//! All three sources become one table of texts by flag name, which is then parsed and checked in one place. So a
//! setting has the same syntax and the same errors wherever it was given. No file that a setting names is opened here,
//! except the configuration file.

mod command;
mod error;
mod file;
mod flags;
mod parse;
#[cfg(test)]
mod tests;
mod tls;
mod url;
mod values;

use std::path::PathBuf;
use std::time::Duration;

pub use command::{command, with_two_dashes};
pub use error::Error;
pub use parse::initial_cluster;
pub use tls::{IdentityFiles, Tls, TlsVersion};
pub use url::{Address, Url, UrlError};

/// The etcd release whose behaviour the store follows.
pub const ETCD_VERSION: &str = "3.5.30";

/// What etcd lets a gRPC message take beyond its limit on a request.
const GRPC_OVERHEAD_BYTES: usize = 512 << 10;

/// The checked settings of one member, with every default filled in.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The name by which `initial_cluster` and the member list know this member.
    pub name: String,
    /// The directory that holds all of this member's data.
    pub data_dir: PathBuf,
    /// Where to serve clients.
    pub listen_client: Vec<Url>,
    /// Where to serve HTTP. If there are any such URLs, `listen_client` serves only gRPC.
    pub listen_client_http: Vec<Url>,
    /// Further URLs that serve only metrics and health probes.
    pub listen_metrics: Vec<Url>,
    /// Where to serve the other members.
    pub listen_peer: Vec<Url>,
    /// The client URLs that the member list shows for this member.
    pub advertise_client: Vec<String>,
    /// The URLs at which the other members reach this one.
    pub advertise_peer: Vec<String>,
    /// Each member's name and peer URLs, for the first start. Empty if not given, which means this member alone.
    pub initial_cluster: Vec<(String, Vec<String>)>,
    /// Goes into the IDs of a new cluster. `None` if not given, so that a data directory is not checked against it.
    pub initial_cluster_token: Option<String>,
    /// Whether a first start joins a running cluster, instead of founding one.
    pub joins_existing: bool,
    /// Whether to commit the whole log and remove every other member, as after the loss of a quorum.
    pub force_new_cluster: bool,
    /// Whether to refuse a change of members that would put the quorum at risk.
    pub strict_reconfig: bool,
    /// The time between the leader's heartbeats.
    pub heartbeat: Duration,
    /// The election timeout, which is at least five heartbeats.
    pub election: Duration,

    /// The size at which the NOSPACE alarm is raised. Without a quota it is `i64::MAX`.
    pub quota_bytes: u64,
    /// Whether the store compacts, defragments and disarms NOSPACE by itself.
    pub auto_recover_space: bool,
    /// How much history automatic compaction keeps, or `None` to keep all.
    pub auto_compaction: Option<Retention>,
    /// The most log entries between two checkpoints.
    pub checkpoint_entries: u64,
    /// The most log entries that are kept for a member that is behind, or `None` for the engine's default.
    pub catchup_entries: Option<u64>,
    /// Whether to write the log with io_uring, if the kernel allows it.
    pub io_uring: bool,
    /// Whether to compare hashes with the other members before serving clients.
    pub initial_hash_check: bool,
    /// How often the leader compares the members' hashes.
    pub hash_check_interval: Duration,

    /// The most operations in one transaction.
    pub max_txn_ops: usize,
    /// The size of the largest write that is accepted.
    pub max_request_bytes: usize,
    /// The most calls in progress on one connection.
    pub max_concurrent_streams: u32,
    /// How often an idle watcher that asked for progress notifications gets one.
    pub watch_progress_interval: Duration,
    /// Whether to serve the API as JSON under `/v3`.
    pub gateway: bool,

    /// TLS on the client and metrics URLs.
    pub client_tls: Tls,
    /// TLS between members, in both directions.
    pub peer_tls: Tls,
    /// The cost of new password hashes, from 4 to 31.
    pub bcrypt_cost: u32,
    /// How long an authentication token lasts after its last use.
    pub token_ttl: Duration,

    /// `debug`, `info`, `warn` or `error`.
    pub log_level: String,
    /// Whether log lines are JSON objects, instead of plain text.
    pub log_json: bool,
    /// Where log lines go: `stderr`, `stdout` or paths of files.
    pub log_outputs: Vec<String>,
    /// Flags that were given but have no effect here, for one line in the log.
    pub ignored: Vec<String>,
    /// Keys of the configuration file that etcd does not have either, and ignores too.
    pub unknown: Vec<String>,
}

impl Settings {
    /// The size of the largest gRPC message that is read. A write between `max_request_bytes` and this size gets
    /// etcd's error, and a larger one gets gRPC's.
    pub fn max_message_bytes(&self) -> usize {
        self.max_request_bytes + GRPC_OVERHEAD_BYTES
    }
}

/// How much history automatic compaction keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// The revisions that were current at some moment of this last period.
    Period(Duration),
    /// This many of the latest revisions.
    Revisions(i64),
}
