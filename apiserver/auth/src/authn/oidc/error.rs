//! What can be wrong with the OIDC configuration, and why an OIDC token is refused.

use std::sync::Arc;

use keelson_model::DecodeError;
use keelson_net::outbound;

use super::MAX_ISSUERS;
use super::config::API_VERSIONS;
use crate::authn::jose::{ALGORITHMS, InvalidTime};

/// What is wrong with the `--oidc-*` flags.
#[derive(Debug, thiserror::Error)]
pub enum FlagError {
    #[error("--oidc-issuer-url and --oidc-client-id must be given together")]
    Unpaired,
    #[error("--oidc-required-claim takes CLAIM=VALUE")]
    RequiredClaim,
    #[error("{}: is empty", .0.display())]
    EmptyCaFile(std::path::PathBuf),
    #[error("--oidc-signing-algs: {0:?} is not one of {known}", known = ALGORITHMS.join(", "))]
    UnknownAlgorithm(String),
}

/// What is wrong with an `AuthenticationConfiguration`.
#[derive(Debug, thiserror::Error)]
pub enum InvalidConfig {
    #[error(transparent)]
    Syntax(DecodeError),
    /// This holds the YAML reader's message.
    #[error("{0}")]
    DuplicateKey(String),
    #[error("is not an AuthenticationConfiguration of {}", API_VERSIONS[0])]
    WrongKind,
    /// A field is unknown, or has the wrong type.
    #[error(transparent)]
    Shape(serde_json::Error),
    #[error("anonymous.conditions: needs enabled: true")]
    ConditionsWhileDisabled,
    #[error("anonymous: a change needs a restart")]
    AnonymousChanged,
    #[error("jwt: cannot be used together with the --oidc-* flags")]
    IssuersInBoth,
    #[error("jwt: has more than {MAX_ISSUERS} issuers")]
    TooManyIssuers,
    #[error("jwt[{index}].{cause}")]
    Issuer { index: usize, cause: InvalidField },
    /// There is no file, and the issuer that the flags describe is invalid.
    #[error(transparent)]
    FlagIssuer(InvalidField),
}

/// An invalid field of one issuer.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct InvalidField {
    /// The path within the issuer's item of `jwt`, such as `claimMappings.username`.
    path: String,
    problem: String,
}

impl InvalidField {
    pub(super) fn new(path: impl Into<String>, problem: impl ToString) -> Self {
        Self { path: path.into(), problem: problem.to_string() }
    }
}

/// Why a token that names a configured issuer is refused. A `field` is the path of an expression in the configuration.
#[derive(Debug, thiserror::Error)]
pub(in crate::authn) enum Refusal {
    #[error("it is not signed with {}", .allowed.join(" or "))]
    Algorithm { allowed: Vec<String> },
    #[error("its issuer's keys cannot be fetched: {0}")]
    KeysUnavailable(Arc<FetchError>),
    #[error("no key of its issuer has signed it")]
    Signature,
    #[error(transparent)]
    InvalidTime(#[from] InvalidTime),
    #[error("it has no expiry")]
    NoExpiry,
    #[error("it has expired")]
    Expired,
    #[error("it is not yet valid")]
    NotYetValid,
    #[error("it is for another audience")]
    Audience,
    #[error("its email is not verified")]
    UnverifiedEmail,
    #[error("its user name is empty")]
    EmptyUserName,
    #[error("its claim {0:?} does not have the required value")]
    RequiredClaim(String),
    #[error("its claim {0:?} is missing, or not a string")]
    ClaimNotString(String),
    #[error("its claim {0:?} is not a string or a list of strings")]
    ClaimNotStrings(String),
    #[error("its claim {0:?} is distributed, which is not supported")]
    DistributedClaim(String),
    #[error("it fails {field}: {message}")]
    RuleFailed { field: String, message: String },
    /// The cause is shortened, since it may quote a claim of any length.
    #[error("{field}: {:.300}", .cause.to_string())]
    Evaluation { field: String, cause: keelson_cel::EvaluationError },
    #[error("{field} did not give a string")]
    ResultNotString { field: String },
    #[error("{field} did not give a string or a list of strings")]
    ResultNotStrings { field: String },
}

/// Why an issuer's keys could not be fetched.
#[derive(Debug, thiserror::Error)]
pub(in crate::authn) enum FetchError {
    #[error("discovery: {0}")]
    Discovery(outbound::Error),
    #[error("the discovery document names another issuer")]
    OtherIssuer,
    #[error("the discovery document has no https jwks_uri")]
    NoKeySetUrl,
    #[error("key set: {0}")]
    KeySet(outbound::Error),
    #[error("the key set has no list of keys")]
    NoKeys,
}
