//! The store's settings, from etcd's flags, its `ETCD_*` variables or its configuration file.
//!
//! All three become one table of texts by flag name, which is then parsed and checked in one place.

mod file;
mod flags;
mod parse;
#[cfg(test)]
mod tests;
mod url;

use std::path::PathBuf;
use std::time::Duration;

pub use flags::{command, with_two_dashes};
pub use parse::initial_cluster;
pub use url::{Place, Url};

/// The etcd release whose behaviour the store follows.
pub const ETCD_VERSION: &str = "3.5.30";

/// What is wrong with the settings, for the operator to read.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    pub data_dir: PathBuf,
    pub listen_client: Vec<Url>,
    /// If there are any, these serve HTTP and the others only gRPC.
    pub listen_client_http: Vec<Url>,
    pub listen_metrics: Vec<Url>,
    pub listen_peer: Vec<Url>,
    pub advertise_client: Vec<String>,
    pub advertise_peer: Vec<String>,
    /// Names and their peer URLs. Empty if not given, which means this member alone.
    pub initial_cluster: Vec<(String, Vec<String>)>,
    pub initial_cluster_token: Option<String>,
    pub joins_existing: bool,
    pub force_new_cluster: bool,
    pub strict_reconfig: bool,
    pub heartbeat: Duration,
    pub election: Duration,

    pub quota_bytes: u64,
    pub auto_recover_space: bool,
    pub auto_compaction: Option<Retention>,
    pub checkpoint_entries: u64,
    pub catchup_entries: Option<u64>,
    pub io_uring: bool,
    pub initial_hash_check: bool,
    pub hash_check_interval: Duration,

    pub max_txn_ops: usize,
    pub max_request_bytes: usize,
    pub max_concurrent_streams: u32,
    pub watch_progress_interval: Duration,
    pub gateway: bool,

    pub client_tls: Tls,
    pub peer_tls: Tls,
    pub bcrypt_cost: u32,
    pub token_ttl: Duration,

    pub log_level: String,
    pub log_json: bool,
    /// `stderr`, `stdout` or paths.
    pub log_outputs: Vec<String>,
    /// Flags that were given but have no effect here, for one line in the log.
    pub ignored: Vec<String>,
    /// Keys of the configuration file that etcd does not have either, and passes over.
    pub unknown: Vec<String>,
}

impl Settings {
    /// What etcd's limit on a request leaves gRPC for framing. Past it comes gRPC's own error.
    pub fn max_message_bytes(&self) -> usize {
        self.max_request_bytes + (512 << 10)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    Period(Duration),
    Revisions(i64),
}

/// TLS for clients or for peers.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Presented instead when dialling a peer.
    pub dial_identity: Option<(PathBuf, PathBuf)>,
    /// Without `identity`, make up a certificate, and do not check the peers'. That encrypts, and proves nothing.
    pub self_signed: bool,
    /// Those that are listened on, for a certificate that is made up.
    pub hosts: Vec<String>,
    /// If given, the other end must present a certificate from one of these authorities.
    pub trusted_ca: Option<PathBuf>,
    /// Whether a certificate's common name is the user.
    pub client_cert_auth: bool,
    pub crl: Option<PathBuf>,
    pub allowed_common_names: Vec<String>,
    pub allowed_hostnames: Vec<String>,
    /// Whether a caller's address must be among those that its certificate names.
    pub checks_address: bool,
    /// Each is 2 for TLS 1.2 or 3 for TLS 1.3.
    pub min_version: u8,
    pub max_version: u8,
    pub cipher_suites: Vec<String>,
}
