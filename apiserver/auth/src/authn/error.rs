//! Why authentication cannot be set up, and why a bearer token is refused.

use std::fmt;

use keelson_net::files::{FileError, ReadError};
use keelson_net::outbound::KubeconfigError;

use super::jose::KeyError;
use super::{MAX_TOKEN_BYTES, bootstrap, certificates, oidc, service_accounts, token_file, webhook};

/// What is wrong with the authentication flags, or with a file that they name.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// A file cannot be read.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// A flag and the configuration file both say whether requests may be anonymous.
    #[error("--anonymous-auth cannot be used with an anonymous section in --authentication-config")]
    AnonymousTwice,
    /// `--client-ca-file` or `--requestheader-client-ca-file` is not a bundle of certificates.
    #[error(transparent)]
    ClientCa(#[from] FileError<certificates::BundleError>),
    /// One of the `--requestheader-*` flags lists something that is not a header's name.
    #[error("{flag}: {name:?} cannot name a header")]
    HeaderName {
        /// The flag, with its dashes.
        flag: &'static str,
        /// The item of its list.
        name: String,
    },
    /// `--token-auth-file` is malformed.
    #[error(transparent)]
    TokenFile(#[from] FileError<token_file::ParseError>),
    /// A file holds no key that can sign or verify service account tokens.
    #[error(transparent)]
    Key(#[from] FileError<KeyError>),
    /// One of the `--service-account-*` flags has a value that cannot work.
    #[error(transparent)]
    ServiceAccountFlags(#[from] service_accounts::FlagError),
    /// The `--oidc-*` flags are incomplete or malformed.
    #[error(transparent)]
    OidcFlags(#[from] oidc::FlagError),
    /// The issuer that the `--oidc-*` flags describe is invalid.
    #[error("--oidc-*: {0}")]
    OidcFlagIssuer(oidc::InvalidConfig),
    /// `--authentication-config` is invalid.
    #[error(transparent)]
    AuthenticationConfig(FileError<oidc::InvalidConfig>),
    /// The token webhook's kubeconfig cannot be used.
    #[error(transparent)]
    Webhook(#[from] KubeconfigError),
}

/// Why no method accepts a bearer token. The text goes into the log, or into a TokenReview's `status.error`.
#[derive(Debug)]
pub(super) enum InvalidToken {
    TooLong,
    /// A reason is `None` if that side did not know the token at all.
    Refused {
        local: Option<LocalRefusal>,
        webhook: Option<webhook::Refusal>,
    },
}

/// Why the method that a token is meant for refuses it.
#[derive(Debug, thiserror::Error)]
pub(super) enum LocalRefusal {
    #[error(transparent)]
    ServiceAccount(#[from] service_accounts::Refusal),
    #[error("the OIDC token is refused: {0}")]
    Oidc(#[from] oidc::Refusal),
    #[error(transparent)]
    Bootstrap(#[from] bootstrap::Refusal),
}

impl fmt::Display for InvalidToken {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self::Refused { local, webhook } = self else {
            return write!(formatter, "the token is longer than {MAX_TOKEN_BYTES} bytes");
        };
        formatter.write_str("invalid bearer token")?;
        if let Some(refusal) = local {
            write!(formatter, ": {refusal}")?;
        }
        if let Some(refusal) = webhook {
            write!(formatter, ": {refusal}")?;
        }
        Ok(())
    }
}
