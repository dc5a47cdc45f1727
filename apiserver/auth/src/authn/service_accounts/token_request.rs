//! TokenRequest: issues a token for a service account, which may be bound to a pod, a Secret or a node.

use keelson_model::ValueExt;
use keelson_model::status::{FieldErrors, ObjectRef, Result, Status};
use keelson_model::time::Time;
use keelson_registry::{Action, Attempt, HookFuture};
use serde_json::{Value, json};

use super::{MAX_AUDIENCES, MAX_LIFETIME_SECONDS, ServiceAccountTokens};
use crate::authn::jose::string_list;
use crate::authn::users::ServiceAccount;

const TOKEN_REQUEST: ObjectRef = ObjectRef { group: "authentication.k8s.io", kind: "TokenRequest", name: "" };
const DEFAULT_LIFETIME_SECONDS: i64 = 3600;
const MIN_LIFETIME_SECONDS: i64 = 600;
/// The lifetime of the token that the ServiceAccount admission plugin injects into pods. The odd number marks the
/// tokens whose pods did not ask for them, and so may never reload them.
const INJECTED_LIFETIME_SECONDS: i64 = 3607;
/// How long such a token is really valid, unless `--service-account-extend-token-expiration` is off.
const EXTENDED_LIFETIME_SECONDS: i64 = 365 * 24 * 3600;

impl Action for ServiceAccountTokens {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, request: Value) -> HookFuture<'a, Value> {
        Box::pin(self.issue(attempt, request))
    }
}

impl ServiceAccountTokens {
    /// Returns `request` with the token in its status, and with its spec as it was granted.
    async fn issue(&self, attempt: &Attempt<'_>, mut request: Value) -> Result<Value> {
        let (Some(signer), Some(issuer)) = (&self.signer, self.issuers.first()) else {
            let message = "this server issues no tokens, as it has no --service-account-signing-key-file";
            return Err(Status { message: message.into(), ..Status::no_route() });
        };
        let account = ServiceAccount { namespace: attempt.namespace, name: attempt.name };
        let uid = account_uid(attempt, &request["metadata"]).await?;

        request.set_default("spec", json!({}));
        let spec = &mut request["spec"];
        let audiences = match string_list(&spec["audiences"]) {
            Some(requested) if !requested.is_empty() => requested,
            _ => self.api_audiences.clone(),
        };
        validate_spec(spec)?;
        let lifetime = self.grant_lifetime(attempt, requested_lifetime(spec));

        let mut private = bound_object_claims(attempt, &spec["boundObjectRef"]).await?;
        private.set("namespace", account.namespace);
        private.set("serviceaccount", json!({"name": account.name, "uid": uid}));

        // The client is told the expiry that it asked for even if the token lasts longer, so that it renews in time.
        let now = Time::now();
        let announced_expiry = now.seconds() + lifetime;
        let mut real_expiry = announced_expiry;
        let is_only_for_server = audiences.iter().all(|audience| self.api_audiences.contains(audience));
        let is_injected = lifetime == INJECTED_LIFETIME_SECONDS && is_only_for_server && !private["pod"].is_null();
        if self.extends_injected_tokens && is_injected {
            private.set("warnafter", announced_expiry);
            real_expiry = now.seconds() + EXTENDED_LIFETIME_SECONDS;
        }

        let token_id = uuid::Uuid::new_v4().to_string();
        let claims = json!({
            "iss": issuer,
            "sub": account.user_name(),
            "aud": audiences,
            "jti": token_id,
            "iat": now.seconds(),
            "nbf": now.seconds(),
            "exp": real_expiry,
            "kubernetes.io": private,
        });
        let token = signer.sign(&claims).ok_or_else(|| Status::internal("the token could not be signed"))?;
        let recorder = &attempt.caller.recorder;
        recorder.annotate("authentication.kubernetes.io/issued-credential-id", format!("JTI={token_id}"));

        spec.set("audiences", audiences);
        spec.set("expirationSeconds", lifetime);
        request["metadata"].set("name", account.name);
        request["metadata"].set("uid", uid);
        request["metadata"].set("creationTimestamp", now.text());
        let expiration = Time::from_unix(announced_expiry, 0).map(Time::text);
        request.set("status", json!({"token": token, "expirationTimestamp": expiration}));
        Ok(request)
    }

    /// Shortens a lifetime to the server's limit, with a warning.
    fn grant_lifetime(&self, attempt: &Attempt, requested: i64) -> i64 {
        match self.max_lifetime_seconds {
            Some(limit) if limit < requested => {
                let warning = format!("requested expiration of {requested} seconds shortened to {limit} seconds");
                attempt.caller.recorder.warn(warning);
                limit
            }
            _ => requested,
        }
    }
}

fn requested_lifetime(spec: &Value) -> i64 {
    spec["expirationSeconds"].as_i64().unwrap_or(DEFAULT_LIFETIME_SECONDS)
}

fn validate_spec(spec: &Value) -> Result<()> {
    let mut errors = FieldErrors::default();
    let lifetime = requested_lifetime(spec);
    if lifetime < MIN_LIFETIME_SECONDS {
        errors.invalid("spec.expirationSeconds", lifetime, "may not specify a duration less than 10 minutes");
    } else if lifetime > MAX_LIFETIME_SECONDS {
        errors.invalid("spec.expirationSeconds", lifetime, "may not specify a duration larger than 2^32 seconds");
    }
    let audience_count = spec["audiences"].items().len();
    if audience_count > MAX_AUDIENCES {
        errors.too_many("spec.audiences", audience_count, MAX_AUDIENCES);
    }
    errors.finish(TOKEN_REQUEST)
}

/// Reads from the store and not the cache, so that no token is made for an object that has just been replaced.
async fn read_from_store(attempt: &Attempt<'_>, plural: &str, name: &str) -> Result<Value> {
    let resource = attempt.catalog().resource("v1", plural).ok_or_else(Status::no_route)?;
    let namespace = if resource.kind.names.namespaced { attempt.namespace } else { "" };
    let entry = resource.live(namespace, name).await?;
    entry.ok_or_else(|| Status::not_found(resource.kind.by_resource(name)))?.object()
}

/// Returns the service account's UID. The request's `metadata` may repeat the name and the UID, but not contradict
/// them.
async fn account_uid(attempt: &Attempt<'_>, metadata: &Value) -> Result<String> {
    let request = ObjectRef { name: attempt.name, ..TOKEN_REQUEST };
    let given_name = metadata["name"].text();
    if !given_name.is_empty() && given_name != attempt.name {
        let mut errors = FieldErrors::default();
        errors.invalid("metadata.name", given_name, "must match the service account name if specified");
        return Err(errors.into_status(request));
    }

    let account = read_from_store(attempt, "serviceaccounts", attempt.name).await?;
    let uid = account["metadata"]["uid"].text();
    let given_uid = metadata["uid"].text();
    if !given_uid.is_empty() && given_uid != uid {
        let message =
            format!("the UID in the token request ({given_uid}) does not match the UID of the service account ({uid})");
        return Err(Status::conflict(request, &message));
    }
    Ok(uid.to_owned())
}

/// The private claims that name the object of a `boundObjectRef`, which may be null. A pod's node is named too.
async fn bound_object_claims(attempt: &Attempt<'_>, reference: &Value) -> Result<Value> {
    let mut claims = json!({});
    if reference.is_null() {
        return Ok(claims);
    }
    let api_version = reference["apiVersion"].text();
    let kind = reference["kind"].text();
    let is_core_group = !api_version.contains('/');
    let (claim, plural) = match kind {
        "Pod" if is_core_group => ("pod", "pods"),
        "Secret" if is_core_group => ("secret", "secrets"),
        "Node" if is_core_group => ("node", "nodes"),
        _ => {
            return Err(Status::bad_request(format!("cannot bind token to object of type {api_version}, Kind={kind}")));
        }
    };
    let name = reference["name"].text();
    if name.is_empty() || name.contains('/') {
        return Err(Status::bad_request("spec.boundObjectRef.name must name an object"));
    }

    let object = read_from_store(attempt, plural, name).await?;
    if kind == "Pod" && object["spec"]["serviceAccountName"] != attempt.name {
        return Err(Status::bad_request(format!(
            "cannot bind token for serviceaccount {:?} to pod running with different serviceaccount name.",
            attempt.name
        )));
    }
    let uid = object["metadata"]["uid"].text();
    let given_uid = reference["uid"].text();
    if !given_uid.is_empty() && given_uid != uid {
        let message = format!("the UID in the bound object reference ({given_uid}) does not match the UID in record");
        return Err(Status::conflict(ObjectRef { group: "", kind, name }, &message));
    }

    claims.set(claim, json!({"name": name, "uid": uid}));
    let node_name = object["spec"]["nodeName"].text();
    if kind == "Pod" && !node_name.is_empty() {
        claims.set("node", node_claim(attempt, node_name).await?);
    }
    Ok(claims)
}

/// Names a pod's node. The UID is left out if there is no such Node.
async fn node_claim(attempt: &Attempt<'_>, name: &str) -> Result<Value> {
    let mut claim = json!({"name": name});
    if let Some(nodes) = attempt.catalog().resource("v1", "nodes")
        && let Some(node) = nodes.find("", name).await?
    {
        claim.set("uid", node.object()?["metadata"].take_field("uid"));
    }
    Ok(claim)
}
