//! TokenRequest: a new token for a service account, perhaps bound to a pod, a Secret or a node.

use keelson_model::ValueExt;
use keelson_model::status::{FieldErrors, ObjectRef, Result, Status};
use keelson_model::time::Time;
use keelson_registry::{Action, Attempt, HookFuture};
use serde_json::{Value, json};

use super::{Accounts, MAX_AUDIENCES, MAX_LIFE_SECONDS};
use crate::authn::jose::strings;
use crate::authn::users::account_user;

const REQUEST: ObjectRef = ObjectRef { group: "authentication.k8s.io", kind: "TokenRequest", name: "" };
const DEFAULT_SECONDS: i64 = 3600;
const MIN_SECONDS: i64 = 600;
/// The life that the ServiceAccount plugin asks for. The odd number marks tokens of pods that may never reread them.
const INJECTED_SECONDS: i64 = 3607;
const EXTENDED_SECONDS: i64 = 365 * 24 * 3600;

impl Action for Accounts {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, request: Value) -> HookFuture<'a, Value> {
        Box::pin(self.issue(attempt, request))
    }
}

impl Accounts {
    async fn issue(&self, attempt: &Attempt<'_>, mut request: Value) -> Result<Value> {
        let (Some(signer), Some(issuer)) = (&self.signer, self.issuers.first()) else {
            let message = "this server issues no tokens, as it has no --service-account-signing-key-file";
            return Err(Status { message: message.into(), ..Status::no_route() });
        };
        let Attempt { namespace, name, .. } = *attempt;
        let uid = account_uid(attempt, &request["metadata"]).await?;
        request.set_default("spec", json!({}));
        let spec = &mut request["spec"];
        let audiences = strings(&spec["audiences"]).filter(|list| !list.is_empty());
        let audiences = audiences.unwrap_or_else(|| self.audiences.clone());
        let seconds = self.life(attempt, spec)?;
        let mut private = binding(attempt, &spec["boundObjectRef"]).await?;
        private.set("namespace", namespace);
        private.set("serviceaccount", json!({"name": name, "uid": uid}));

        let now = Time::now();
        let issued = now.seconds();
        let mut expiry = now.seconds() + seconds;
        let promised = Time::from_unix(expiry, 0).map(Time::text);
        let is_for_us = audiences.iter().all(|audience| self.audiences.contains(audience));
        if self.extend && seconds == INJECTED_SECONDS && is_for_us && !private["pod"].is_null() {
            private.set("warnafter", expiry);
            expiry = issued + EXTENDED_SECONDS;
        }
        let id = uuid::Uuid::new_v4().to_string();
        let claims = json!({
            "iss": issuer, "sub": account_user(namespace, name, "").name, "aud": audiences, "jti": id,
            "iat": issued, "nbf": issued, "exp": expiry, "kubernetes.io": private,
        });
        let token = signer.sign(&claims).ok_or_else(|| Status::internal("the token could not be signed"))?;
        attempt
            .caller
            .recorder
            .annotate("authentication.kubernetes.io/issued-credential-id", format!("JTI={id}"));

        spec.set("audiences", audiences);
        spec.set("expirationSeconds", seconds);
        for (key, value) in [("name", name), ("uid", &uid), ("creationTimestamp", &now.text())] {
            request["metadata"].set(key, value);
        }
        request.set("status", json!({"token": token, "expirationTimestamp": promised}));
        Ok(request)
    }

    fn life(&self, attempt: &Attempt, spec: &Value) -> Result<i64> {
        let asked = spec["expirationSeconds"].as_i64().unwrap_or(DEFAULT_SECONDS);
        let mut errors = FieldErrors::default();
        if asked < MIN_SECONDS {
            errors.invalid("spec.expirationSeconds", asked, "may not specify a duration less than 10 minutes");
        } else if asked > MAX_LIFE_SECONDS {
            errors.invalid("spec.expirationSeconds", asked, "may not specify a duration larger than 2^32 seconds");
        }
        if spec["audiences"].items().len() > MAX_AUDIENCES {
            errors.too_many("spec.audiences", spec["audiences"].items().len(), MAX_AUDIENCES);
        }
        errors.finish(REQUEST)?;
        let granted = asked.min(self.max_seconds.unwrap_or(asked));
        if granted < asked {
            attempt
                .caller
                .recorder
                .warn(format!("requested expiration of {asked} seconds shortened to {granted} seconds"));
        }
        Ok(granted)
    }
}

/// Read from the store, so that no token is made for an object that has just been replaced.
async fn fetch(attempt: &Attempt<'_>, plural: &str, name: &str) -> Result<Value> {
    let resource = attempt.catalog().resource("v1", plural).ok_or_else(Status::no_route)?;
    let namespace = if resource.kind.names.namespaced { attempt.namespace } else { "" };
    let found = resource.live(namespace, name).await?;
    found.ok_or_else(|| Status::not_found(resource.kind.by_resource(name)))?.object()
}

async fn account_uid(attempt: &Attempt<'_>, metadata: &Value) -> Result<String> {
    if !["", attempt.name].contains(&metadata["name"].text()) {
        let mut errors = FieldErrors::default();
        errors.invalid("metadata.name", metadata["name"].clone(), "must match the service account name if specified");
        return Err(errors.into_status(ObjectRef { name: attempt.name, ..REQUEST }));
    }
    let account = fetch(attempt, "serviceaccounts", attempt.name).await?;
    let given = metadata["uid"].text();
    let uid = account["metadata"]["uid"].text();
    if !["", uid].contains(&given) {
        let why =
            format!("the UID in the token request ({given}) does not match the UID of the service account ({uid})");
        return Err(Status::conflict(ObjectRef { name: attempt.name, ..REQUEST }, &why));
    }
    Ok(uid.to_owned())
}

/// The claims that name the object in `reference`.
async fn binding(attempt: &Attempt<'_>, reference: &Value) -> Result<Value> {
    let mut claims = json!({});
    if reference.is_null() {
        return Ok(claims);
    }
    let [api_version, kind, name, given] = ["apiVersion", "kind", "name", "uid"].map(|key| reference[key].text());
    if api_version.contains('/') || !["Pod", "Secret", "Node"].contains(&kind) {
        return Err(Status::bad_request(format!("cannot bind token to object of type {api_version}, Kind={kind}")));
    } else if name.is_empty() || name.contains('/') {
        return Err(Status::bad_request("spec.boundObjectRef.name must name an object"));
    }
    let claim = kind.to_lowercase();
    let object = fetch(attempt, &format!("{claim}s"), name).await?;
    let uid = object["metadata"]["uid"].text();
    if kind == "Pod" && object["spec"]["serviceAccountName"] != attempt.name {
        let account = attempt.name;
        let why = format!(
            "cannot bind token for serviceaccount {account:?} to pod running with different serviceaccount name."
        );
        return Err(Status::bad_request(why));
    } else if !["", uid].contains(&given) {
        let why = format!("the UID in the bound object reference ({given}) does not match the UID in record");
        return Err(Status::conflict(ObjectRef { group: "", kind, name }, &why));
    }
    claims.set(&claim, json!({"name": name, "uid": uid}));
    if let Some(node) = object["spec"]["nodeName"].as_str().filter(|node| kind == "Pod" && !node.is_empty()) {
        claims.set("node", json!({"name": node}));
        if let Some(nodes) = attempt.catalog().resource("v1", "nodes")
            && let Some(entry) = nodes.find("", node).await?
        {
            claims["node"].set("uid", entry.object()?["metadata"].take_field("uid"));
        }
    }
    Ok(claims)
}
