//! The etcd v3 API as both ends see it: its messages, methods and errors, and a client.
//!
//! The messages are generated from `proto/`. The store serves them, and the API server and `keelctl` send them through
//! [`client::Client`]. [`framing`] and [`cork`] are the parts of gRPC over `h2` that the client and the store share.

pub mod client;
pub mod concurrency;
pub mod cork;
mod error;
pub mod framing;
pub mod methods;

pub use error::Error;
pub use generated::{authpb as auth, etcdserverpb as pb, mvccpb as mvcc, v3electionpb as election, v3lockpb as lock};
/// Makes the settings that [`client::Options::tls`] takes.
pub use keelson_tls as tls;
pub use tonic::Code;

#[allow(clippy::all, reason = "generated code")]
mod generated {
    macro_rules! packages {
        ($($name:ident),*) => {$(
            #[allow(missing_docs, reason = "generated from etcd's messages, which its own manual describes")]
            pub mod $name {
                include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
                include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".serde.rs"));
            }
        )*};
    }

    packages!(mvccpb, authpb, etcdserverpb, v3lockpb, v3electionpb);
}
