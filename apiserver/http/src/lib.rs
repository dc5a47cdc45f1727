//! The Kubernetes API over an etcd v3 store: TLS, HTTP, and the stages that a request passes.
//!
//! A request passes down through `net` (connections) and `api` (who, what, in which format) to the registry, which
//! has the verbs. On the way, `flow` limits how many requests run at once, and `audit` records them. `server` builds
//! all that from the `flags`, together with the crates that do the other stages' work.

mod api;
mod audit;
mod controllers;
mod error;
mod flags;
mod flow;
mod net;
mod read_only;
mod server;
mod system;

pub use error::Error;
pub use flags::{Flags, run};
pub use keelson_storage::{Reply, Store};
pub use server::Server;
