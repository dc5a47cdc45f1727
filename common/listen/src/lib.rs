//! How the store, the API server and `keelson up` listen.
//!
//! Invariants:
//! - Every accepted connection holds a [`Slot`]. The slots of all listeners together leave a reserve of open files,
//!   so clients cannot keep the process from opening its log, dialling a peer or calling a webhook.
//! - A connection whose other end has vanished fails within a minute.
//!
//! TLS and the protocols are left to the caller.

mod accept;
mod slots;
mod tcp;

pub use accept::accept_all;
pub use slots::{Callers, Slot};
pub use tcp::{TcpConnection, TcpListener};
