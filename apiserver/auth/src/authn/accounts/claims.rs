//! What a verified service account token says, and whether it is still so.

use std::ops::RangeInclusive;
use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::time::Time;
use keelson_model::user::User;
use keelson_registry::Registry;
use keelson_storage::Entry;
use serde::Deserialize;

use super::legacy::Source;
use crate::authn::jose::{Jwt, strings};
use crate::authn::users::{CREDENTIAL_ID, account_user, signed_in};

/// For clocks that differ, and for a pod's last requests once its grace period is over.
const LEEWAY_SECONDS: i64 = 60;

pub(crate) struct Claims {
    pub(super) user: Arc<User>,
    pub(super) audiences: Vec<String>,
    pub(super) valid: RangeInclusive<i64>,
    /// The token lives only as long as all of these.
    pub(super) objects: Vec<Object>,
    pub(super) secret: Option<Source>,
}

pub(super) struct Object {
    pub plural: &'static str,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// How long after its `deletionTimestamp` it still counts. With `None`, having one is enough to end it.
    pub leeway: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    uid: &'a str,
    deletion_timestamp: Option<&'a str>,
}

impl Claims {
    /// Of a token from a TokenRequest.
    pub(super) fn bound(jwt: &Jwt) -> Option<Self> {
        let private = &jwt.claims["kubernetes.io"];
        let namespace = private["namespace"].as_str()?;
        let account = &private["serviceaccount"];
        let mut user = account_user(namespace, account["name"].as_str()?, account["uid"].as_str()?);
        let pod = &private["pod"];
        let node = &private["node"];
        for (key, value) in [
            ("pod-name", &pod["name"]),
            ("pod-uid", &pod["uid"]),
            ("node-name", &node["name"]),
            ("node-uid", &node["uid"]),
        ] {
            if let Some(value) = value.as_str().filter(|value| !value.is_empty()) {
                user.extra.insert(format!("authentication.kubernetes.io/{key}"), vec![value.to_owned()]);
            }
        }
        if let Some(id) = jwt.claims["jti"].as_str().filter(|id| !id.is_empty()) {
            user.extra.insert(CREDENTIAL_ID.to_owned(), vec![format!("JTI={id}")]);
        }

        // A pod's token tells of its node, but does not depend on it.
        let bindings = [("serviceaccounts", account), ("secrets", &private["secret"]), ("pods", pod), ("nodes", node)];
        let bindings = bindings
            .into_iter()
            .filter(|(plural, to)| !to.is_null() && (*plural != "nodes" || pod.is_null()));
        let objects = bindings.map(|(plural, to)| Object {
            plural,
            namespace: if plural == "nodes" { "" } else { namespace }.to_owned(),
            name: to["name"].text().to_owned(),
            uid: to["uid"].text().to_owned(),
            leeway: Some(LEEWAY_SECONDS),
        });
        let from = jwt.time("nbf").ok()?.max(jwt.time("iat").ok()?).unwrap_or(0);
        let until = jwt.time("exp").ok()?.unwrap_or(i64::MAX);
        Some(Self {
            user: signed_in(user),
            audiences: strings(&jwt.claims["aud"])?,
            valid: from.saturating_sub(LEEWAY_SECONDS)..=until.saturating_add(LEEWAY_SECONDS),
            objects: objects.collect(),
            secret: None,
        })
    }

    pub(super) async fn check(&self, registry: &Registry, now: i64) -> Result<(), String> {
        if now > *self.valid.end() {
            return Err("service account token has expired".into());
        } else if now < *self.valid.start() {
            return Err("service account token is not valid yet".into());
        }
        for object in &self.objects {
            let key = [object.plural, &object.namespace, &object.name];
            confirm(registry, key, |entry| object.is_alive(entry, now)).await?;
        }
        match &self.secret {
            Some(secret) => secret.check(registry).await,
            None => Ok(()),
        }
    }
}

impl Object {
    fn is_alive(&self, entry: &Entry, now: i64) -> bool {
        let lingers =
            |deleted| Time::parse(deleted).zip(self.leeway).is_some_and(|(at, more)| now <= at.seconds() + more);
        let metadata = serde_json::from_slice::<Metadata>(entry.metadata_json());
        metadata.is_ok_and(|metadata| metadata.uid == self.uid && metadata.deletion_timestamp.is_none_or(lingers))
    }
}

/// The object, if it `fits`. The cache is believed when it says yes. Otherwise the store decides, because the token may
/// have been made a moment ago by another server.
pub(super) async fn confirm(
    registry: &Registry,
    [plural, namespace, name]: [&str; 3],
    fits: impl Fn(&Entry) -> bool,
) -> Result<Arc<Entry>, String> {
    let resource = registry.catalog().resource("v1", plural).ok_or_else(|| format!("{plural} are not served"))?;
    if let Ok(Some(cached)) = resource.cached(namespace, name)
        && fits(&cached)
    {
        return Ok(cached);
    }
    let live = Box::pin(resource.live(namespace, name)).await;
    let live = live.map_err(|error| format!("{plural} {name:?} cannot be read: {error}"))?;
    live.filter(|entry| fits(entry))
        .ok_or_else(|| format!("service account token has been invalidated: {plural} {name:?} was deleted or replaced"))
}
