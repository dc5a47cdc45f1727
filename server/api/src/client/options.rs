//! What a client is told about its cluster.

use std::sync::Arc;
use std::time::Duration;

/// Where and how a [`Client`](super::Client) connects.
#[derive(Clone)]
pub struct Options {
    /// The members' addresses, each `host:port` or an `http`, `https`, `unix` or `unixs` URL.
    pub endpoints: Vec<String>,
    /// Used for all but `http` endpoints. If it is `None`, `https` and `unixs` trust the system's authorities.
    pub tls: Option<Arc<rustls::ClientConfig>>,
    /// The time allowed for opening one connection, including its TLS handshake and the server's first answer.
    pub dial_timeout: Duration,
    /// How long a call goes on trying. Each endpoint is tried once, however short this is.
    pub retry_for: Duration,
    /// How often a connection with calls in flight is pinged. etcd closes a connection if this is below 5 s.
    pub keep_alive: Option<Duration>,
    /// How long a ping may go unanswered before the connection is closed.
    pub keep_alive_timeout: Duration,
    /// Sends `hasleader`, so that a member without a leader fails calls and ends streams instead of waiting.
    pub require_leader: bool,
    /// The user to log in as. Without one, the store takes the name in the client's certificate, if any.
    pub credentials: Option<Credentials>,
}

/// What a client gives to `Authenticate` in exchange for a token.
#[derive(Clone)]
pub struct Credentials {
    /// The name of a user of the store.
    pub name: String,
    /// That user's password, in the clear.
    pub password: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            tls: None,
            dial_timeout: Duration::from_secs(2),
            retry_for: Duration::from_secs(5),
            keep_alive: Some(Duration::from_secs(10)),
            keep_alive_timeout: Duration::from_secs(10),
            require_leader: false,
            credentials: None,
        }
    }
}
