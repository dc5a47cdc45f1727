//! One member of the store as a process: its threads, its sockets and the etcd v3 services.
//!
//! `keelson-member` decides everything about a member, but has no threads, sockets or clocks. This crate gives it
//! those. Start reading at [`Store::start`].
//!
//! | Module | Job |
//! | --- | --- |
//! | `net` | Accepts clients' connections, and speaks gRPC, JSON and plain HTTP on them |
//! | `service` | The etcd v3 handlers. They read the last published state, and send writes to the member |
//! | `shared` | What every thread can reach: that published state, and the way to the member |
//! | `driver` | Runs the member's steps, and carries out the I/O that it asks for |
//! | `lanes`, `background`, `dispatch` | The threads for clients, for checkpoints and for watch events |
//! | `peer` | Carries messages and snapshots between members |
//! | `upkeep` | Periodic work: compaction, recovery of space, the scrub and the comparison of hashes |
//! | `directory` | Opens the data directory, or creates it at a first start |
//! | `fatal` | Turns a panic in any of these into the end of the process |

mod background;
mod directory;
mod dispatch;
mod driver;
mod error;
mod fatal;
mod lanes;
mod metrics;
mod net;
mod peer;
mod random;
mod service;
mod shared;
mod store;
mod upkeep;

pub use error::Error;
use keelson_settings::ETCD_VERSION;
pub use service::Session;
pub use store::Store;

/// What the store reports as etcd's cluster version and storage version.
const ETCD_CLUSTER_VERSION: &str = "3.5.0";
