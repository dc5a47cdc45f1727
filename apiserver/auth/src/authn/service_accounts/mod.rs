//! Service account tokens: their keys and issuers, how they are verified, and how they are issued.
//!
//! A bound token comes from a TokenRequest (`token_request`), expires, and may be tied to a pod, a Secret or a node. A
//! legacy token is kept in a Secret and never expires (`legacy`).
//!
//! A token's signature is verified once, and its claims are then cached. Its times and the objects that it names are
//! checked on every use, so deleting one of those objects takes effect as soon as the watch cache hears of it.

mod claims;
mod legacy;
mod token_request;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use keelson_net::files::{self, FileError};
use serde_json::{Value, json};

use self::claims::Claims;
use super::jose::{Jwt, PublicKey, Signer};
use super::oidc::is_plain_https_url;
use super::token_cache::{Digest, TokenCache, new_token_cache};
use super::{ConfigError, Flags};

/// The most audiences in a TokenRequest or a TokenReview.
pub(super) const MAX_AUDIENCES: usize = 1000;
const MAX_LIFETIME_SECONDS: i64 = 1 << 32;
/// The least that `--service-account-max-token-expiration` may be.
const MIN_LIFETIME_LIMIT_SECONDS: i64 = 3600;
const CLAIMS_CACHE_TTL: Duration = Duration::from_secs(3600);
const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
const KEY_SET_PATH: &str = "/openid/v1/jwks";

pub(super) struct ServiceAccountTokens {
    /// The audiences that stand for this server.
    pub api_audiences: Vec<String>,
    pub documents: Vec<IssuerDocument>,
    /// The issuers whose tokens are accepted. The first is written into new tokens.
    issuers: Vec<String>,
    verification_keys: Vec<PublicKey>,
    signer: Option<Signer>,
    max_lifetime_seconds: Option<i64>,
    /// `--service-account-extend-token-expiration`.
    extends_injected_tokens: bool,
    /// `--service-account-lookup`.
    looks_up_legacy_tokens: bool,
    /// The claims of the tokens whose signatures have been verified.
    verified: TokenCache<Arc<Claims>>,
}

/// A document that lets other systems verify service account tokens, as they would an OIDC issuer's.
pub struct IssuerDocument {
    /// The URL path at which it is served.
    pub path: &'static str,
    /// The value of its `Content-Type` header.
    pub content_type: &'static str,
    /// Its JSON text.
    pub body: String,
}

#[derive(Debug, thiserror::Error)]
pub enum FlagError {
    #[error("--service-account-issuer cannot be empty or {}", legacy::ISSUER)]
    ReservedIssuer,
    #[error("--service-account-signing-key-file needs --service-account-issuer")]
    NoIssuer,
    #[error("--service-account-max-token-expiration must be between 1 hour and 2^32 seconds")]
    LifetimeLimit,
    #[error("--service-account-jwks-uri must be an https URL")]
    KeySetUrl,
}

/// Why a token that names one of this server's issuers is refused.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("no service account key has signed it")]
    Signature,
    #[error("its service account claims are malformed")]
    MalformedClaims,
    #[error("the service account token is for another audience")]
    Audience,
    #[error("service account token has expired")]
    Expired,
    #[error("service account token is not valid yet")]
    NotYetValid,
    #[error("{plural} are not served")]
    NotServed { plural: &'static str },
    #[error("{plural} {name:?} cannot be read: {cause}")]
    Lookup { plural: &'static str, name: String, cause: Box<keelson_model::status::Status> },
    #[error("service account token has been invalidated: {plural} {name:?} was deleted or replaced")]
    ObjectGone { plural: &'static str, name: String },
    #[error("the token in the Secret {secret:?} is marked invalid by {}", legacy::INVALID_SINCE_LABEL)]
    MarkedInvalid { secret: String },
}

impl ServiceAccountTokens {
    /// `address` is the server's `HOST:PORT`, from which the default URL of the key set is made.
    pub fn new(flags: &Flags, address: &str) -> Result<Self, ConfigError> {
        let signer = flags.service_account_signing_key_file.as_deref().map(Signer::read).transpose()?;
        let verification_keys = read_verification_keys(flags, signer.as_ref())?;
        validate_flags(flags)?;
        if let Some(signer) = &signer
            && !verification_keys.iter().any(|key| key.id == signer.public.id)
        {
            tracing::warn!("no --service-account-key-file has the signing key, so new tokens will be refused here");
        }

        let issuers = flags.service_account_issuer.clone();
        let api_audiences = if flags.api_audiences.is_empty() {
            &issuers
        } else {
            &flags.api_audiences
        };
        let key_set_url = match &flags.service_account_jwks_uri {
            Some(url) => url.clone(),
            None => format!("https://{address}{KEY_SET_PATH}"),
        };
        let documents = match issuers.first() {
            Some(issuer) => issuer_documents(issuer, &key_set_url, &verification_keys),
            None => Vec::new(),
        };
        Ok(Self {
            api_audiences: api_audiences.clone(),
            documents,
            issuers,
            verification_keys,
            signer,
            max_lifetime_seconds: max_lifetime_seconds(flags),
            extends_injected_tokens: flags.service_account_extend_token_expiration != Some(false),
            looks_up_legacy_tokens: flags.service_account_lookup != Some(false),
            verified: new_token_cache(),
        })
    }

    /// Whether a token that names `issuer` claims to be a service account token.
    pub fn is_issuer(&self, issuer: &str) -> bool {
        issuer == legacy::ISSUER || self.issuers.iter().any(|own| own == issuer)
    }

    /// The result of an earlier [`Self::verify`] of the token with this digest.
    pub fn cached_claims(&self, token_digest: &Digest) -> Option<Arc<Claims>> {
        self.verified.get(token_digest)
    }

    /// Verifies a token's signature and reads its claims. [`Claims::authenticate`] must check the rest.
    pub fn verify(&self, jwt: &Jwt, token_digest: Digest) -> Result<Arc<Claims>, Refusal> {
        if !jwt.is_signed_by(&self.verification_keys) {
            return Err(Refusal::Signature);
        }
        let claims = if jwt.issuer() != legacy::ISSUER {
            Claims::of_bound_token(jwt)
        } else if self.looks_up_legacy_tokens {
            legacy::claims_with_lookup(jwt, token_digest)
        } else {
            legacy::claims_without_lookup(jwt)
        };
        let claims = Arc::new(claims.ok_or(Refusal::MalformedClaims)?);
        Ok(self.verified.get_or_insert(&token_digest, claims, CLAIMS_CACHE_TTL))
    }
}

/// The keys of `--service-account-key-file`, each once. Without that flag, the signer's own key verifies.
fn read_verification_keys(flags: &Flags, signer: Option<&Signer>) -> Result<Vec<PublicKey>, ConfigError> {
    let mut keys = Vec::new();
    for path in &flags.service_account_key_file {
        let pem = files::read(path)?;
        keys.extend(PublicKey::from_pem(&pem).map_err(|cause| ConfigError::Key(FileError::new(path, cause)))?);
    }
    if keys.is_empty()
        && let Some(signer) = signer
    {
        keys.push(signer.public.clone());
    }
    let mut seen_ids = BTreeSet::new();
    keys.retain(|key| seen_ids.insert(key.id.clone()));
    Ok(keys)
}

fn validate_flags(flags: &Flags) -> Result<(), FlagError> {
    let issuers = &flags.service_account_issuer;
    if issuers.iter().any(|issuer| issuer.is_empty() || issuer == legacy::ISSUER) {
        return Err(FlagError::ReservedIssuer);
    }
    if flags.service_account_signing_key_file.is_some() && issuers.is_empty() {
        return Err(FlagError::NoIssuer);
    }
    let allowed_limits = MIN_LIFETIME_LIMIT_SECONDS..=MAX_LIFETIME_SECONDS;
    if max_lifetime_seconds(flags).is_some_and(|seconds| !allowed_limits.contains(&seconds)) {
        return Err(FlagError::LifetimeLimit);
    }
    if flags.service_account_jwks_uri.as_ref().is_some_and(|url| !url.starts_with("https://")) {
        return Err(FlagError::KeySetUrl);
    }
    Ok(())
}

/// The value of `--service-account-max-token-expiration`, in which zero means no limit.
fn max_lifetime_seconds(flags: &Flags) -> Option<i64> {
    let limit = flags.service_account_max_token_expiration.filter(|limit| !limit.is_zero())?;
    Some(i64::try_from(limit.as_secs()).unwrap_or(i64::MAX))
}

/// The discovery document and the key set. There are none if `issuer` is not a URL at which others could look for them.
fn issuer_documents(issuer: &str, key_set_url: &str, keys: &[PublicKey]) -> Vec<IssuerDocument> {
    if !is_plain_https_url(issuer) || keys.is_empty() {
        return Vec::new();
    }
    let algorithms: BTreeSet<_> = keys.iter().map(PublicKey::algorithm).collect();
    let discovery = json!({
        "issuer": issuer,
        "jwks_uri": key_set_url,
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": algorithms,
    });
    let key_set = json!({"keys": keys.iter().map(PublicKey::to_jwk).collect::<Value>()});
    vec![
        IssuerDocument { path: DISCOVERY_PATH, content_type: "application/json", body: discovery.to_string() },
        IssuerDocument { path: KEY_SET_PATH, content_type: "application/jwk-set+json", body: key_set.to_string() },
    ]
}
