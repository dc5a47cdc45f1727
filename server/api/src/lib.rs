//! The etcd v3 API as both ends see it: messages, methods and errors; and a client.

pub mod client;
pub mod cork;
mod error;
#[doc(hidden)]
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
