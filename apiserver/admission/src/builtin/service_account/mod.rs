//! ServiceAccount makes every pod run as a service account that exists, and gives the pod that account's token and
//! image pull secrets.

mod mountable_secrets;

use std::sync::Arc;
use std::time::Duration;

use keelson_auth::authz::{ReferenceKind, pod_references};
use keelson_model::{ValueExt, names};
use keelson_registry::Attempt;
use keelson_storage::{Entry, Resource};
use serde_json::{Value, json};

use super::objects::{append, is_mirror_pod, items_mut, projected_sources};
use super::{Result, forbid, lookup};

const TOKEN_VOLUME_PREFIX: &str = "kube-api-access-";
const TOKEN_MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// A TokenRequest knows by this odd lifetime that the token was injected, and may extend it.
const TOKEN_LIFETIME_SECONDS: i64 = 3607;
/// The characters of Kubernetes' generated names. Without vowels they spell no words.
const SUFFIX_CHARACTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
/// A new namespace gets its default account from a controller. A pod that comes first waits about 1.3 s for it.
const DEFAULT_ACCOUNT_PAUSES_MS: [u64; 8] = [5, 10, 20, 40, 80, 160, 320, 640];

pub async fn mutate(accounts: &Resource, attempt: &Attempt<'_>, pod: &mut Value) -> Result {
    if is_mirror_pod(pod) {
        return validate_mirror_pod(pod);
    }
    let spec = &mut pod["spec"];
    if spec["serviceAccountName"].text().is_empty() {
        spec.set("serviceAccountName", "default");
        spec.set("serviceAccount", "default");
    }
    let entry = find_account(accounts, attempt, spec).await?;
    let account = entry.shared();

    // The pod's own setting wins over the account's.
    let automount = spec["automountServiceAccountToken"]
        .as_bool()
        .or(account["automountServiceAccountToken"].as_bool());
    if automount != Some(false) {
        mount_token(spec);
    }
    if spec["imagePullSecrets"].items().is_empty() {
        spec.set("imagePullSecrets", account["imagePullSecrets"].clone());
    }
    mountable_secrets::validate_new_pod(account, spec)
}

/// Checks again what [`mutate`] checked, since a webhook may have changed the pod.
pub async fn validate_new_pod(accounts: &Resource, attempt: &Attempt<'_>, pod: &Value) -> Result {
    if is_mirror_pod(pod) {
        return validate_mirror_pod(pod);
    }
    let account = find_account(accounts, attempt, &pod["spec"]).await?;
    mountable_secrets::validate_new_pod(account.shared(), &pod["spec"])
}

pub async fn validate_ephemeral_containers(accounts: &Resource, attempt: &Attempt<'_>, pod: &Value) -> Result {
    let account = find_account(accounts, attempt, &pod["spec"]).await?;
    mountable_secrets::validate_ephemeral_containers(account.shared(), &pod["spec"])
}

async fn find_account(accounts: &Resource, attempt: &Attempt<'_>, pod_spec: &Value) -> Result<Arc<Entry>> {
    let namespace = attempt.namespace;
    let name = pod_spec["serviceAccountName"].text();
    if name.is_empty() {
        return forbid(format!("no service account specified for pod {namespace}/{}", attempt.name));
    }

    let pauses: &[u64] = if name == "default" { &DEFAULT_ACCOUNT_PAUSES_MS } else { &[] };
    let mut pauses = pauses.iter();
    loop {
        if let Some(account) = lookup::find_fresh(accounts, namespace, name).await? {
            return Ok(account);
        }
        let Some(&pause) = pauses.next() else { break };
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }

    let cause = match names::path_segment(name) {
        Ok(()) => format!("serviceaccount {name:?} not found"),
        Err(faults) => format!("invalid resource name {name:?}: [{}]", faults.joined(" ")),
    };
    forbid(format!("error looking up service account {namespace}/{name}: {cause}"))
}

/// Mounts the token into each container that has nothing at its path. Running this again adds no second volume.
fn mount_token(spec: &mut Value) {
    let mut volume_names = spec["volumes"].items().iter().map(|volume| volume["name"].text());
    let existing_volume = volume_names.find(|name| name.starts_with(TOKEN_VOLUME_PREFIX));
    let has_volume = existing_volume.is_some();
    let volume_name = existing_volume.map_or_else(random_volume_name, str::to_owned);

    let mut is_mounted = false;
    for list in ["initContainers", "containers"] {
        for container in items_mut(spec, list) {
            let mounts = &mut container["volumeMounts"];
            if !mounts.items().iter().any(|mount| mount["mountPath"] == TOKEN_MOUNT_PATH) {
                append(mounts, json!({"name": volume_name, "readOnly": true, "mountPath": TOKEN_MOUNT_PATH}));
                is_mounted = true;
            }
        }
    }
    if is_mounted && !has_volume {
        append(&mut spec["volumes"], token_volume(&volume_name));
    }
}

fn random_volume_name() -> String {
    let suffix = (0..SUFFIX_LENGTH).map(|_| char::from(SUFFIX_CHARACTERS[fastrand::usize(..SUFFIX_CHARACTERS.len())]));
    TOKEN_VOLUME_PREFIX.chars().chain(suffix).collect()
}

/// The three files that a client inside a pod needs: a token, the cluster's CA certificates, and the pod's namespace.
fn token_volume(name: &str) -> Value {
    json!({
        "name": name,
        "projected": {
            "defaultMode": 0o644,
            "sources": [
                {"serviceAccountToken": {"expirationSeconds": TOKEN_LIFETIME_SECONDS, "path": "token"}},
                {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
                {"downwardAPI": {"items": [
                    {"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}},
                ]}},
            ],
        },
    })
}

/// A node creates its mirror pods itself, so they must not lead to any credentials.
fn validate_mirror_pod(pod: &Value) -> Result {
    if !pod["spec"]["serviceAccountName"].text().is_empty() {
        return forbid("a mirror pod may not reference service accounts");
    }
    if pod_references(pod).iter().any(|reference| reference.kind == ReferenceKind::Secret) {
        return forbid("a mirror pod may not reference secrets");
    }
    if projected_sources(&pod["spec"]).any(|source| !source["serviceAccountToken"].is_null()) {
        return forbid("a mirror pod may not use ServiceAccountToken volume projections");
    }
    Ok(())
}
