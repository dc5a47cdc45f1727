//! Legacy tokens, which a controller keeps in Secrets. They never expire, so they end only with their Secret or their
//! service account.

use std::sync::atomic::{AtomicI64, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_model::time::Time;
use keelson_registry::{Caller, Registry, Target, Write};
use keelson_storage::Entry;
use serde_json::{Value, json};

use super::Refusal;
use super::claims::{BoundObject, Claims, ObjectName};
use crate::authn::jose::{Jwt, string_list};
use crate::authn::token_cache::{Digest, digest};
use crate::authn::users::{ServiceAccount, authenticated};

pub(super) const ISSUER: &str = "kubernetes/serviceaccount";
/// The date of a token's latest use. kube-controller-manager reads it to find the tokens that have long been unused.
const LAST_USED_LABEL: &str = "kubernetes.io/legacy-token-last-used";
/// kube-controller-manager sets this on such a token, which must then be refused.
pub(super) const INVALID_SINCE_LABEL: &str = "kubernetes.io/legacy-token-invalid-since";
/// The pause between attempts to set [`LAST_USED_LABEL`], so that a write that fails is not repeated by every request.
const LABEL_RETRY_SECONDS: i64 = 60;

/// The names in a legacy token. None of them is empty.
struct Names<'a> {
    account: ServiceAccount<'a>,
    account_uid: &'a str,
    secret: &'a str,
}

impl<'a> Names<'a> {
    fn of(jwt: &'a Jwt) -> Option<Self> {
        let claim = |name: &str| {
            jwt.claims[format!("kubernetes.io/serviceaccount/{name}")]
                .as_str()
                .filter(|value| !value.is_empty())
        };
        let account = ServiceAccount { namespace: claim("namespace")?, name: claim("service-account.name")? };
        if jwt.claims["sub"] != account.user_name() {
            return None;
        }
        Some(Self { account, account_uid: claim("service-account.uid")?, secret: claim("secret.name")? })
    }

    fn locate(&self, plural: &'static str, name: &str) -> ObjectName {
        ObjectName { plural, namespace: self.account.namespace.to_owned(), name: name.to_owned() }
    }
}

/// The claims of a token that is valid by its signature alone. Returns `None` if they are malformed.
pub(super) fn claims_without_lookup(jwt: &Jwt) -> Option<Claims> {
    let names = Names::of(jwt)?;
    Some(Claims {
        user: authenticated(names.account.user(names.account_uid)),
        audiences: string_list(&jwt.claims["aud"])?,
        validity: i64::MIN..=i64::MAX,
        bound_objects: Vec::new(),
        secret: None,
    })
}

/// The claims of a token that is valid only while its account exists and its Secret holds it.
pub(super) fn claims_with_lookup(jwt: &Jwt, token_digest: Digest) -> Option<Claims> {
    let names = Names::of(jwt)?;
    let account = BoundObject {
        location: names.locate("serviceaccounts", names.account.name),
        uid: names.account_uid.to_owned(),
        leeway_seconds: None,
    };
    let secret = TokenSecret {
        location: names.locate("secrets", names.secret),
        token_digest,
        next_label_at: AtomicI64::new(0),
    };
    Some(Claims { bound_objects: vec![account], secret: Some(secret), ..claims_without_lookup(jwt)? })
}

/// The Secret that must hold a legacy token.
pub(super) struct TokenSecret {
    location: ObjectName,
    token_digest: Digest,
    /// The earliest second at which [`LAST_USED_LABEL`] may be written again.
    next_label_at: AtomicI64,
}

impl TokenSecret {
    /// Checks that the Secret still holds the token, and records the use on it.
    pub async fn check(&self, registry: &Registry) -> Result<(), Refusal> {
        let secret = self.location.require(registry, |entry| self.is_held_by(entry)).await?;

        let now = Time::now();
        let today = now.text()[.."YYYY-MM-DD".len()].to_owned();
        if secret.label(LAST_USED_LABEL) != Some(&today) && self.next_label_at.load(Ordering::Relaxed) <= now.seconds()
        {
            self.next_label_at.store(now.seconds() + LABEL_RETRY_SECONDS, Ordering::Relaxed);
            Box::pin(self.record_use(registry, today)).await;
        }

        if secret.label(INVALID_SINCE_LABEL).is_some() {
            return Err(Refusal::MarkedInvalid { secret: self.location.name.clone() });
        }
        Ok(())
    }

    fn is_held_by(&self, entry: &Entry) -> bool {
        let secret = entry.shared();
        if !secret["metadata"]["deletionTimestamp"].is_null() {
            return false;
        }
        let stored_token = BASE64_STANDARD.decode(secret["data"]["token"].text());
        stored_token.is_ok_and(|token| digest([token]) == self.token_digest)
    }

    /// Sets [`LAST_USED_LABEL`]. A failure is only logged, since the token is valid all the same.
    async fn record_use(&self, registry: &Registry, today: String) {
        let Some(secrets) = registry.catalog().resource("v1", "secrets") else {
            return;
        };
        let write = Write::Edit(Box::new(move |secret: &mut Value| {
            secret["metadata"].set_default("labels", json!({}));
            secret["metadata"]["labels"].set(LAST_USED_LABEL, today.as_str());
            Ok(())
        }));
        let ObjectName { namespace, name, .. } = &self.location;
        if let Err(error) = registry.commit(Target::new(&secrets, namespace, name), &write, &Caller::server()).await {
            tracing::warn!(
                self.namespace = namespace,
                self.name = name,
                %error,
                "cannot record the use of a Secret's token"
            );
        }
    }
}
