//! What a verified service account token says, and the checks that it still holds.

use std::ops::RangeInclusive;
use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::time::Time;
use keelson_model::user::User;
use keelson_registry::Registry;
use keelson_storage::Entry;
use serde::Deserialize;
use serde_json::Value;

use super::Refusal;
use super::legacy::TokenSecret;
use crate::authn::jose::{Jwt, string_list};
use crate::authn::users::{ServiceAccount, add_token_id, authenticated};
use crate::authn::{Audiences, TokenUser, unix_now};

/// Allows for clocks that differ, and for a pod's last requests once its grace period is over.
const LEEWAY_SECONDS: i64 = 60;

pub(in crate::authn) struct Claims {
    pub(super) user: Arc<User>,
    pub(super) audiences: Vec<String>,
    /// The seconds since 1970 in which the token is valid, with the leeway included.
    pub(super) validity: RangeInclusive<i64>,
    /// The token is valid only as long as all of these exist.
    pub(super) bound_objects: Vec<BoundObject>,
    /// For a legacy token, the Secret that must still hold it.
    pub(super) secret: Option<TokenSecret>,
}

/// Where an object of the core group is.
pub(super) struct ObjectName {
    pub plural: &'static str,
    pub namespace: String,
    pub name: String,
}

pub(super) struct BoundObject {
    pub location: ObjectName,
    pub uid: String,
    /// How long after its `deletionTimestamp` the object still counts. With `None`, having one at all ends the token.
    pub leeway_seconds: Option<i64>,
}

/// The parts of a bound object's metadata that are checked on every request.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    uid: &'a str,
    deletion_timestamp: Option<&'a str>,
}

impl Claims {
    /// Reads the claims of a token from a TokenRequest. Returns `None` if they are malformed.
    pub(super) fn of_bound_token(jwt: &Jwt) -> Option<Self> {
        let private = &jwt.claims["kubernetes.io"];
        let namespace = private["namespace"].as_str()?;
        let account = &private["serviceaccount"];
        let mut user = ServiceAccount { namespace, name: account["name"].as_str()? }.user(account["uid"].as_str()?);
        for (key, value) in [
            ("pod-name", private["pod"]["name"].text()),
            ("pod-uid", private["pod"]["uid"].text()),
            ("node-name", private["node"]["name"].text()),
            ("node-uid", private["node"]["uid"].text()),
        ] {
            if !value.is_empty() {
                user.extra.insert(format!("authentication.kubernetes.io/{key}"), vec![value.to_owned()]);
            }
        }
        add_token_id(&mut user, &jwt.claims);

        let not_before = jwt.time("nbf").ok()?;
        let issued_at = jwt.time("iat").ok()?;
        let start = not_before.max(issued_at).unwrap_or(0);
        let end = jwt.time("exp").ok()?.unwrap_or(i64::MAX);
        Some(Self {
            user: authenticated(user),
            audiences: string_list(&jwt.claims["aud"])?,
            validity: start.saturating_sub(LEEWAY_SECONDS)..=end.saturating_add(LEEWAY_SECONDS),
            bound_objects: bound_objects(private, namespace),
            secret: None,
        })
    }

    /// Checks everything about the token that can change: its audience, its times, and the objects that it names.
    pub(in crate::authn) async fn authenticate(
        &self,
        registry: &Registry,
        audiences: Audiences<'_>,
    ) -> Result<TokenUser, Refusal> {
        let accepted = audiences.accept(Arc::clone(&self.user), &self.audiences).ok_or(Refusal::Audience)?;
        let now = unix_now();
        if now > *self.validity.end() {
            return Err(Refusal::Expired);
        }
        if now < *self.validity.start() {
            return Err(Refusal::NotYetValid);
        }
        for object in &self.bound_objects {
            object.location.require(registry, |entry| object.still_exists_as(entry, now)).await?;
        }
        if let Some(secret) = &self.secret {
            secret.check(registry).await?;
        }
        Ok(accepted)
    }
}

/// The objects that a token's `private` claims tie it to.
fn bound_objects(private: &Value, namespace: &str) -> Vec<BoundObject> {
    let mut objects = Vec::new();
    let mut bind = |plural, namespace: &str, reference: &Value| {
        if !reference.is_null() {
            let name = reference["name"].text().to_owned();
            objects.push(BoundObject {
                location: ObjectName { plural, namespace: namespace.to_owned(), name },
                uid: reference["uid"].text().to_owned(),
                leeway_seconds: Some(LEEWAY_SECONDS),
            });
        }
    };
    bind("serviceaccounts", namespace, &private["serviceaccount"]);
    bind("secrets", namespace, &private["secret"]);
    bind("pods", namespace, &private["pod"]);
    // A pod's token names the pod's node, but does not depend on it.
    if private["pod"].is_null() {
        bind("nodes", "", &private["node"]);
    }
    objects
}

impl BoundObject {
    /// Whether `entry` is this very object, and not a later one of the same name, and its deletion has not taken
    /// effect.
    fn still_exists_as(&self, entry: &Entry, now: i64) -> bool {
        let Ok(metadata) = serde_json::from_slice::<Metadata>(entry.metadata_json()) else {
            return false;
        };
        if metadata.uid != self.uid {
            return false;
        }
        let Some(deletion_timestamp) = metadata.deletion_timestamp else { return true };
        match (Time::parse(deletion_timestamp), self.leeway_seconds) {
            (Some(deleted_at), Some(leeway)) => now <= deleted_at.seconds() + leeway,
            _ => false,
        }
    }
}

impl ObjectName {
    /// Returns the object if it exists and `is_valid` holds for it.
    ///
    /// The cache is believed when it says yes. Otherwise the store decides, because another server may have created the
    /// object and its token a moment ago.
    pub async fn require(&self, registry: &Registry, is_valid: impl Fn(&Entry) -> bool) -> Result<Arc<Entry>, Refusal> {
        let &Self { plural, ref namespace, ref name } = self;
        let resource = registry.catalog().resource("v1", plural).ok_or(Refusal::NotServed { plural })?;
        if let Ok(Some(cached)) = resource.cached(namespace, name)
            && is_valid(&cached)
        {
            return Ok(cached);
        }
        match Box::pin(resource.live(namespace, name)).await {
            Ok(Some(stored)) if is_valid(&stored) => Ok(stored),
            Ok(_) => Err(Refusal::ObjectGone { plural, name: name.clone() }),
            Err(cause) => Err(Refusal::Lookup { plural, name: name.clone(), cause: Box::new(cause) }),
        }
    }
}
