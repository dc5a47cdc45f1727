//! Service account tokens: their keys and issuers, and whether one still holds.
//!
//! A token's signature is checked once and remembered. Its times and the objects that it names are checked on every
//! use, so that deleting one of them takes effect as soon as the cache hears of it.

mod claims;
mod legacy;
mod request;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use keelson_registry::Registry;
use serde_json::{Value, json};

use self::claims::Claims;
use crate::authn::about;
use crate::authn::jose::{Jwt, PublicKey, Signer};
use crate::authn::memo::{Digest, Memo};
use crate::authn::oidc::is_plain_https;
use crate::authn::{Audiences, Flags, Holder, now};
use keelson_net::files::read;

/// In a request for a token, or for a review of one.
pub(crate) const MAX_AUDIENCES: usize = 1000;
const MAX_LIFE_SECONDS: i64 = 1 << 32;
const MEMO_LIFE: Duration = Duration::from_secs(3600);
const KEYS_PATH: &str = "/openid/v1/jwks";

pub(crate) struct Accounts {
    /// Those that stand for this server.
    pub audiences: Vec<String>,
    pub documents: Vec<(&'static str, &'static str, String)>,
    /// The first is written into new tokens.
    issuers: Vec<String>,
    keys: Vec<PublicKey>,
    signer: Option<Signer>,
    max_seconds: Option<i64>,
    extend: bool,
    look_up_legacy: bool,
    verified: Memo<Arc<Claims>>,
}

impl Accounts {
    pub fn new(flags: &Flags, address: &str) -> Result<Self, String> {
        let issuers = flags.service_account_issuer.clone();
        let signer = flags.service_account_signing_key_file.as_deref().map(Signer::read).transpose()?;
        let mut keys = Vec::new();
        for path in &flags.service_account_key_file {
            keys.extend(PublicKey::from_pem(&read(path)?).map_err(|why| about(path, why))?);
        }
        if keys.is_empty() {
            keys.extend(signer.as_ref().map(|signer| signer.public.clone()));
        }
        let mut ids = BTreeSet::new();
        keys.retain(|key| ids.insert(key.id.clone()));
        let max_seconds = flags.service_account_max_token_expiration.filter(|life| !life.is_zero());
        let max_seconds = max_seconds.map(|life| i64::try_from(life.as_secs()).unwrap_or(i64::MAX));

        if issuers.iter().any(|issuer| issuer.is_empty() || issuer == legacy::ISSUER) {
            return Err(format!("--service-account-issuer cannot be empty or {}", legacy::ISSUER));
        } else if signer.is_some() && issuers.is_empty() {
            return Err("--service-account-signing-key-file needs --service-account-issuer".into());
        } else if max_seconds.is_some_and(|seconds| !(3600..=MAX_LIFE_SECONDS).contains(&seconds)) {
            return Err("--service-account-max-token-expiration must be between 1 hour and 2^32 seconds".into());
        } else if flags.service_account_jwks_uri.as_ref().is_some_and(|url| !url.starts_with("https://")) {
            return Err("--service-account-jwks-uri must be an https URL".into());
        } else if signer.as_ref().is_some_and(|signer| !ids.contains(&signer.public.id)) {
            tracing::warn!("no --service-account-key-file has the signing key, so new tokens will be refused here");
        }
        let keys_url = flags
            .service_account_jwks_uri
            .clone()
            .unwrap_or_else(|| format!("https://{address}{KEYS_PATH}"));
        Ok(Self {
            audiences: if flags.api_audiences.is_empty() {
                &issuers
            } else {
                &flags.api_audiences
            }
            .clone(),
            documents: issuers.first().map(|issuer| documents(issuer, &keys_url, &keys)).unwrap_or_default(),
            issuers,
            keys,
            signer,
            max_seconds,
            extend: flags.service_account_extend_token_expiration != Some(false),
            look_up_legacy: flags.service_account_lookup != Some(false),
            verified: Memo::new(),
        })
    }

    pub fn is_issuer(&self, issuer: &str) -> bool {
        issuer == legacy::ISSUER || self.issuers.iter().any(|own| own == issuer)
    }

    pub fn remembered(&self, key: &Digest) -> Option<Arc<Claims>> {
        self.verified.get(key)
    }

    pub fn verify(&self, jwt: &Jwt, key: Digest) -> Result<Arc<Claims>, String> {
        if !jwt.is_signed_by(&self.keys) {
            return Err("no service account key has signed it".into());
        }
        let claims = match jwt.issuer() {
            legacy::ISSUER => legacy::claims(jwt, self.look_up_legacy.then_some(key)),
            _ => Claims::bound(jwt),
        };
        Ok(self
            .verified
            .keep(key, Arc::new(claims.ok_or("its service account claims are malformed")?), MEMO_LIFE))
    }

    pub async fn admit(
        &self,
        registry: &Registry,
        claims: &Claims,
        audiences: Audiences<'_>,
    ) -> Result<Holder, String> {
        let holder = audiences.holder(Arc::clone(&claims.user), &claims.audiences);
        let holder = holder.ok_or("the service account token is for another audience")?;
        claims.check(registry, now()).await.map(|()| holder)
    }
}

/// None, if the issuer is not a URL at which relying parties could look for them.
fn documents(issuer: &str, keys_url: &str, keys: &[PublicKey]) -> Vec<(&'static str, &'static str, String)> {
    if !is_plain_https(issuer) || keys.is_empty() {
        return Vec::new();
    }
    let discovery = json!({
        "issuer": issuer,
        "jwks_uri": keys_url,
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": keys.iter().map(PublicKey::algorithm).collect::<BTreeSet<_>>(),
    });
    let key_set = json!({"keys": keys.iter().map(PublicKey::jwk).collect::<Value>()});
    vec![
        ("/.well-known/openid-configuration", "application/json", discovery.to_string()),
        (KEYS_PATH, "application/jwk-set+json", key_set.to_string()),
    ]
}
