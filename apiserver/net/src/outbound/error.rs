//! Why a client cannot be made, or a call fails.

use std::time::Duration;

use http::StatusCode;
use keelson_tls::{IdentityError, PemError};

use super::{MAX_ANSWER_BYTES, is_busy};
use crate::files::ReadError;

/// Why a call has no usable answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings or the URL are wrong, so trying again cannot help.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// The connection could not be made, or broke. This holds the causes that hyper and rustls gave.
    #[error("{0}")]
    Connection(String),
    /// The whole call, with any retries, took longer than this.
    #[error("no answer within {0:?}: context deadline exceeded")]
    Timeout(Duration),
    /// The status code is not a 2xx.
    #[error("the server answered {0}")]
    Status(StatusCode),
    /// The server reported success, but its body cannot be used.
    #[error(transparent)]
    Answer(#[from] AnswerError),
}

impl Error {
    /// Whether the same call may well succeed a moment later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Connection(_) | Self::Timeout(_) => true,
            Self::Status(code) => is_busy(*code),
            Self::Setup(_) | Self::Answer(_) => false,
        }
    }

    /// Joins the causes of a failed connection. The outermost error only names the step, so it is left out if there
    /// are others.
    pub(super) fn connection(error: &(dyn std::error::Error + 'static)) -> Self {
        let first = error.source().unwrap_or(error);
        let causes = std::iter::successors(Some(first), |cause| cause.source());
        Self::Connection(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

/// What is wrong with the body of a successful answer.
#[derive(Debug, thiserror::Error)]
pub enum AnswerError {
    /// The body was not read to its end.
    #[error("the answer is longer than {MAX_ANSWER_BYTES} bytes")]
    TooLong,
    /// The body is neither empty nor JSON.
    #[error("the answer is not JSON")]
    NotJson,
}

/// What is wrong with a client's settings, or with a URL. No message quotes a secret from the settings.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// The URL has no host, or another scheme.
    #[error("the address is not an http or https URL")]
    Url,
    /// The name that the server must prove cannot appear in a certificate.
    #[error("{0:?} is neither a host name nor an IP address")]
    ServerName(String),
    /// The settings both name authorities and turn verification off.
    #[error("authorities are given, yet they are not to be checked")]
    InsecureWithAuthorities,
    /// The bundle of authorities has no `CERTIFICATE` block.
    #[error("the bundle of authorities holds no PEM certificate")]
    NoAuthority,
    /// None of the certificates in the bundle of authorities can be parsed.
    #[error("the bundle of authorities holds no readable certificate")]
    NoReadableAuthority,
    /// The client's chain has no `CERTIFICATE` block.
    #[error("the client certificate holds no PEM certificate")]
    NoClientCertificate,
    /// The client's key is missing, encrypted or damaged.
    #[error("the client key {0}")]
    ClientKey(PemError),
    /// The client's certificate and key do not work together.
    #[error("the client certificate cannot be used with its key: {0}")]
    KeyPair(IdentityError),
    /// The token file cannot be read.
    #[error(transparent)]
    TokenFile(#[from] ReadError),
    /// The token has a control character.
    #[error("the token has a character that cannot be sent in a header")]
    TokenCharacter,
    /// kube cannot get credentials, most often because a credential plugin failed.
    #[error("{}", with_root_cause(.0))]
    Credentials(Box<kube::Error>),
    /// A header's value is not valid in HTTP.
    #[error(transparent)]
    Request(#[from] http::Error),
}

impl From<kube::Error> for SetupError {
    fn from(error: kube::Error) -> Self {
        Self::Credentials(Box::new(error))
    }
}

/// An error's text, followed by its root cause if the text does not include that already.
pub fn with_root_cause(error: &dyn std::error::Error) -> String {
    let text = error.to_string();
    let root_cause = std::iter::successors(error.source(), |cause| cause.source()).last();
    match root_cause.map(ToString::to_string) {
        Some(root_cause) if !text.contains(&root_cause) => format!("{text}: {root_cause}"),
        _ => text,
    }
}
