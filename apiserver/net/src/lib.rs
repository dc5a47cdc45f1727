//! Where the API server meets the outside world, other than through its API.
//!
//! - [`command_line`] reads arguments as Go programs do.
//! - [`files`] reads the files that flags name, and reloads those that change.
//! - [`serving`] is the server's side of a TLS handshake.
//! - [`outbound`] calls other servers, and reads the kubeconfigs that describe them.
//! - [`pki`] is a small certificate authority, for clusters that have none.
//!
//! Nothing here knows about Kubernetes objects or decides who a client is.

pub mod command_line;
pub mod files;
pub mod outbound;
pub mod pki;
pub mod serving;
