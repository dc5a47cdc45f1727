//! The etcd v3 services.
//!
//! A handler is a method of [`Session`] that takes a decoded request, whether gRPC, the JSON gateway or a caller in
//! this process brought it. Reads are served from a published state, and writes are proposed to the member.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`kv`], [`watch`], [`lease`], [`cluster`], [`maintenance`], [`auth`], [`concurrency`], [`health`] | The handlers |
//! | [`session`], [`tokens`] | Who is calling, and whether this member takes the call |
//! | [`routes`] | Which handler serves which method |
//! | [`responses`], [`budget`] | Encoding responses, within a bound on their memory |
//! | [`streams`] | When a streaming call must end |

mod auth;
mod budget;
mod cluster;
mod concurrency;
mod health;
mod kv;
mod lease;
mod maintenance;
mod responses;
mod routes;
mod session;
mod streams;
mod tokens;
mod watch;

use keelson_api::{Code, Error};

pub(crate) use self::budget::{Budget, ConnectionBudget};
pub(crate) use self::responses::{Encoding, StreamMessage};
pub(crate) use self::routes::{CallKind, Handler, ROUTES, Requests, Route};
pub use self::session::Session;
pub(crate) use self::tokens::Tokens;

/// The error for a reply from the member that does not fit its request.
fn unexpected_reply() -> Error {
    Error::Other(Code::Internal, "the member gave a reply of the wrong kind".into())
}
