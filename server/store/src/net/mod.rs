//! The member's sockets, and the protocols that clients speak on them.
//!
//! One port serves gRPC, the JSON gateway and plain HTTP. A connection's first bytes tell HTTP/2 from HTTP/1.1, and a
//! request's content type tells gRPC from the rest. What a request means is left to [`crate::service`].
//!
//! | Module | Job |
//! | --- | --- |
//! | [`socket`], [`tls`], [`tls_config`] | Listening, dialling and TLS, for clients and for peers |
//! | [`clients`] | Accepts clients' connections, and gives each to a lane |
//! | [`http2`], [`authority`], [`hpack`] | One HTTP/2 connection |
//! | [`grpc`], [`inbox`], [`pieces`] | One gRPC call |
//! | [`gateway`], [`json_body`] | The API as JSON |
//! | [`probes`] | Health, version and metrics |

mod authority;
mod clients;
mod gateway;
mod grpc;
mod hpack;
mod http2;
mod inbox;
mod json_body;
mod pieces;
mod probes;
mod response;
mod socket;
mod tls;
mod tls_config;

pub(crate) use clients::{Clients, ListenerKind};
pub(crate) use keelson_api::cork::Stream;
pub(crate) use pieces::Pieces;
pub(crate) use socket::{Accepted, Listener, bind};
pub(crate) use tls::Tls;
pub use tls_config::TlsError;
