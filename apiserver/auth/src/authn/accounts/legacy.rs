//! Tokens that a controller keeps in Secrets. They never expire, so they end only with their Secret or their account.

use std::sync::atomic::{AtomicI64, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_model::time::Time;
use keelson_registry::{Caller, Registry, Target, Write};
use keelson_storage::Entry;
use serde_json::{Value, json};

use super::claims::{Claims, Object, confirm};
use crate::authn::jose::{Jwt, strings};
use crate::authn::memo::{Digest, digest};
use crate::authn::users::{account_user, signed_in};

pub(super) const ISSUER: &str = "kubernetes/serviceaccount";
/// The controller manager retires tokens that have long been unused, by these two labels.
const LAST_USED: &str = "kubernetes.io/legacy-token-last-used";
const INVALID_SINCE: &str = "kubernetes.io/legacy-token-invalid-since";
/// Between attempts to set `LAST_USED`, should they fail.
const LABEL_PAUSE_SECONDS: i64 = 60;

/// The Secret that must hold a token.
pub(super) struct Source {
    namespace: String,
    name: String,
    token: Digest,
    next_label: AtomicI64,
}

/// Without `token`, which is its digest, nothing is looked up.
pub(super) fn claims(jwt: &Jwt, token: Option<Digest>) -> Option<Claims> {
    let claim = |name| Some(jwt.claims[format!("kubernetes.io/serviceaccount/{name}")].as_str()?.to_owned());
    let [namespace, secret, name, uid] = ["namespace", "secret.name", "service-account.name", "service-account.uid"]
        .map(|name| claim(name).filter(|text| !text.is_empty()));
    let namespace = namespace?;
    let secret = secret?;
    let name = name?;
    let uid = uid?;
    let user = Some(account_user(&namespace, &name, &uid)).filter(|user| jwt.claims["sub"] == user.name)?;
    let account = Object { plural: "serviceaccounts", namespace: namespace.clone(), name, uid, leeway: None };
    Some(Claims {
        user: signed_in(user),
        audiences: strings(&jwt.claims["aud"])?,
        valid: i64::MIN..=i64::MAX,
        objects: Vec::from_iter(token.map(|_| account)),
        secret: token.map(|token| Source { namespace, name: secret, token, next_label: AtomicI64::new(0) }),
    })
}

impl Source {
    pub async fn check(&self, registry: &Registry) -> Result<(), String> {
        let holds_it = |entry: &Entry| {
            let secret = entry.shared();
            secret["metadata"]["deletionTimestamp"].is_null()
                && BASE64_STANDARD
                    .decode(secret["data"]["token"].text())
                    .is_ok_and(|held| digest([held]) == self.token)
        };
        let entry = confirm(registry, ["secrets", &self.namespace, &self.name], holds_it).await?;
        let now = Time::now();
        let today = now.text()[.."2000-01-01".len()].to_owned();
        if entry.label(LAST_USED) != Some(&today) && self.next_label.load(Ordering::Relaxed) <= now.seconds() {
            self.next_label.store(now.seconds() + LABEL_PAUSE_SECONDS, Ordering::Relaxed);
            Box::pin(self.label(registry, today)).await;
        }
        match entry.label(INVALID_SINCE) {
            Some(_) => Err(format!("the token in the Secret {:?} is marked invalid by {INVALID_SINCE}", self.name)),
            None => Ok(()),
        }
    }

    async fn label(&self, registry: &Registry, today: String) {
        let Some(secrets) = registry.catalog().resource("v1", "secrets") else {
            return;
        };
        let write = Write::Edit(Box::new(move |secret: &mut Value| {
            secret["metadata"].set_default("labels", json!({}));
            secret["metadata"]["labels"].set(LAST_USED, today.as_str());
            Ok(())
        }));
        let target = Target::new(&secrets, &self.namespace, &self.name);
        if let Err(error) = registry.commit(target, &write, &Caller::server()).await {
            tracing::warn!(self.namespace, self.name, %error, "cannot record the use of a Secret's token");
        }
    }
}
