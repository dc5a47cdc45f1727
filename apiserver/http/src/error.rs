//! Why a server cannot start.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use keelson_auth::{authn, authz};
use keelson_model::status::Status;
use keelson_resources::services;
use keelson_storage::encryption;

use crate::flags::{feature_gates, runtime_config};
use crate::{audit, flow};

/// Why a server cannot start. Each message is complete, and includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The flags name no store.
    #[error("--etcd-servers must be given")]
    NoStore,
    /// A flag of kube-apiserver asks for something that this server does not do.
    #[error("--{flag} is not supported: {reason}")]
    UnsupportedFlag {
        /// The flag's name, without its dashes.
        flag: &'static str,
        /// What the server does instead.
        reason: &'static str,
    },
    /// `--feature-gates` is malformed, or asks for other behaviour.
    #[error("--feature-gates: {0}")]
    FeatureGates(feature_gates::Error),
    /// `--runtime-config` is malformed, or turns on an API that this server lacks.
    #[error("--runtime-config: {0}")]
    RuntimeConfig(runtime_config::Error),
    /// The directives do not make a valid header.
    #[error("--strict-transport-security-directives: {0}")]
    TransportSecurity(http::header::InvalidHeaderValue),
    /// The port cannot be bound.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The bind address and the secure port.
        address: SocketAddr,
        /// The operating system's error.
        cause: io::Error,
    },
    /// The bound socket cannot be made to accept connections.
    #[error("{0}")]
    Accept(io::Error),
    /// `--cert-dir` has a key that this server did not make, and no certificate for it.
    #[error("{} has no {} beside it; add that, or remove the key", key.display(), certificate.display())]
    KeyWithoutCertificate {
        /// The file that exists.
        key: PathBuf,
        /// The file that is missing.
        certificate: PathBuf,
    },
    /// A self-signed serving certificate cannot be written.
    #[error("cannot make a certificate in --cert-dir: {0}")]
    SelfSignedCertificate(keelson_net::pki::Error),
    /// The serving certificates or the TLS flags are unusable.
    #[error("{0}")]
    ServingTls(keelson_net::serving::Error),
    /// An authenticator, or the key that signs service account tokens, is misconfigured.
    #[error("{0}")]
    Authentication(authn::ConfigError),
    /// An authorizer is misconfigured.
    #[error("{0}")]
    Authorization(authz::ConfigError),
    /// An admission plugin is misconfigured.
    #[error("{0}")]
    Admission(keelson_admission::ConfigError),
    /// The audit policy or a backend is unusable.
    #[error("{0}")]
    Audit(audit::ConfigError),
    /// Flow control has no seats to share.
    #[error("{0}")]
    FlowControl(flow::NoSeats),
    /// The flags for Services contradict each other.
    #[error("{0}")]
    Services(services::FlagsError),
    /// The certificates that the controllers publish in each namespace cannot be read.
    #[error("{0}")]
    RootCa(keelson_api::tls::Error),
    /// The configuration of encryption at rest is unusable.
    #[error("{0}")]
    Encryption(encryption::ConfigError),
    /// The certificates or the key for calling the store are unusable.
    #[error("{0}")]
    StoreTls(keelson_api::tls::Error),
    /// A store's URL is invalid.
    #[error("--etcd-servers: {0}")]
    StoreEndpoints(keelson_api::Error),
    /// The store kept failing for as long as a start may take. This is the last failure.
    #[error("cannot use the store: {0}")]
    StoreUnavailable(Box<Status>),
}
