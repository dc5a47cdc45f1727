//! The Kubernetes API over an etcd v3 store.
//!
//! A request passes down through `net` (TLS, HTTP), `api` (who, what, in which format) and `registry` (reads and the
//! commit loop), to the `cache` and the `storage`. `kinds` holds all that is particular to one kind.
//! The process owns no truth: several servers, ours or upstream's, may share a store.

mod api;
mod cache;
mod compactor;
mod flags;
mod kinds;
mod namespaces;
mod net;
mod registry;
mod server;
mod status;
mod storage;
mod store;

pub use flags::{Flags, run};
pub use server::{Config, Error, Server};
pub use store::{Reply, Store};
