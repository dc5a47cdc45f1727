//! What can be wrong with the settings.

use crate::{Url, UrlError};

/// The error of whichever parser read a value or a file.
pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why the settings are refused. Each message is written for the operator.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command line has an unknown flag, or lacks a value.
    #[error("{0}")]
    CommandLine(clap::Error),
    /// The configuration file cannot be read, or is not a YAML mapping.
    #[error("--config-file {path}: {cause}")]
    ConfigFile {
        /// The file, as the flag names it.
        path: String,
        /// Why reading or parsing failed.
        cause: Cause,
    },
    /// A key of the configuration file has a mapping for its value.
    #[error("--config-file {path}: {key} must be a plain value or a list of them")]
    NestedValue {
        /// The file, as the flag names it.
        path: String,
        /// The key, as the name of its flag.
        key: String,
    },
    /// A flag's value has the wrong syntax, or is out of range.
    #[error("--{flag} cannot be {text:?}: {cause}")]
    InvalidValue {
        /// The flag's name, without dashes before it.
        flag: String,
        /// The value that was given.
        text: String,
        /// What the value should be.
        cause: Cause,
    },
    /// A flag asks for something that Keelson does not do, and that must not be ignored.
    #[error("--{flag} is refused: {reason}")]
    RefusedFlag {
        /// The flag's name, without dashes before it.
        flag: &'static str,
        /// What Keelson lacks, and what to do instead.
        reason: &'static str,
    },
    /// An item of `--feature-gates` is not a name and a boolean.
    #[error("--feature-gates cannot hold {0:?}: it must be NAME=true or NAME=false")]
    InvalidFeatureGate(String),
    /// A text is not a URL that a member can have.
    #[error(transparent)]
    Url(#[from] UrlError),
    /// An item of `--initial-cluster` has no `=`.
    #[error("{0:?} is not NAME=URL")]
    InvalidMember(String),
    /// `--initial-cluster` has this URL more than once.
    #[error("{0} is listed twice")]
    RepeatedPeerUrl(String),
    /// An item of `--cipher-suites` does not look like one of Go's names.
    #[error("--cipher-suites cannot hold {0:?}: a name is like TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256")]
    InvalidCipherSuite(String),
    /// No version of TLS is allowed.
    #[error("--tls-min-version is above --tls-max-version")]
    NoTlsVersion,
    /// A certificate is given without its key, or a key without its certificate.
    #[error("--{prefix}cert-file and --{prefix}key-file must be given together")]
    UnpairedCertificate {
        /// What the two flags begin with, such as `peer-`.
        prefix: &'static str,
    },
    /// A URL to listen on uses TLS, but there is no certificate to serve.
    #[error("{url} needs --{prefix}cert-file and --{prefix}key-file")]
    NoCertificate {
        /// The first such URL.
        url: Url,
        /// What the missing flags begin with: `peer-`, or nothing for clients.
        prefix: &'static str,
    },
    /// Callers' certificates are to be checked, but no authority is trusted.
    #[error("certificates cannot be checked without --{prefix}trusted-ca-file")]
    NoAuthority {
        /// What the missing flag begins with: `peer-`, or nothing for clients.
        prefix: &'static str,
    },
}
