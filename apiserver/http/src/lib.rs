//! The Kubernetes API over an etcd v3 store: TLS, HTTP, and the stages that a request passes.
//!
//! A request passes down through `net` (connections) and `api` (who, what, in which format) to the registry, which
//! has the verbs. `server` puts those together with the crates that do each stage's work.

mod api;
mod audit;
mod controllers;
mod flags;
mod flow;
mod net;
mod read_only;
mod server;
mod system;

pub use flags::{Flags, run};
pub use keelson_storage::{Reply, Store};
pub use server::{Error, Server};
