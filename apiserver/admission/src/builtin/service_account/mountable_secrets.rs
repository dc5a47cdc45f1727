//! A service account with the annotation `kubernetes.io/enforce-mountable-secrets` confines its pods to the Secrets
//! that it lists.

use keelson_model::ValueExt;
use keelson_text::go::parse_bool;
use serde_json::Value;

use crate::builtin::{Result, forbid};

pub(super) fn validate_new_pod(account: &Value, spec: &Value) -> Result {
    if !is_enforced(account) {
        return Ok(());
    }
    for volume in spec["volumes"].items() {
        if let Some(secret) = volume.get("secret") {
            require_secret(account, &secret["secretName"], || "volume with secret.secretName".to_owned())?;
        }
    }
    for container in spec["initContainers"].items() {
        validate_environment(account, container, "init container")?;
    }
    for container in spec["containers"].items() {
        validate_environment(account, container, "container")?;
    }
    for (index, secret) in spec["imagePullSecrets"].items().iter().enumerate() {
        let name = secret["name"].text();
        if !has_name(&account["imagePullSecrets"], name) {
            return forbid_unlisted(account, &format!("imagePullSecrets[{index}].name"), name, "imagePullSecret");
        }
    }
    Ok(())
}

/// Looks only at the ephemeral containers, since the rest of the pod was admitted when it was created.
pub(super) fn validate_ephemeral_containers(account: &Value, spec: &Value) -> Result {
    if !is_enforced(account) {
        return Ok(());
    }
    for container in spec["ephemeralContainers"].items() {
        validate_environment(account, container, "ephemeral container")?;
    }
    Ok(())
}

fn is_enforced(account: &Value) -> bool {
    parse_bool(account["metadata"]["annotations"]["kubernetes.io/enforce-mountable-secrets"].text()) == Some(true)
}

/// `noun` is what a refusal calls the container.
fn validate_environment(account: &Value, container: &Value, noun: &str) -> Result {
    let name = container["name"].text();
    for variable in container["env"].items() {
        if let Some(secret) = variable["valueFrom"].get("secretKeyRef") {
            require_secret(account, &secret["name"], || {
                format!("{noun} {name} with envVar {} referencing secret.secretName", variable["name"].text())
            })?;
        }
    }
    for source in container["envFrom"].items() {
        if let Some(secret) = source.get("secretRef") {
            require_secret(account, &secret["name"], || {
                format!("{noun} {name} with envFrom referencing secret.secretName")
            })?;
        }
    }
    Ok(())
}

/// Fails unless the account lists the Secret `name`. `describe_use` says where the pod refers to it.
fn require_secret(account: &Value, name: &Value, describe_use: impl FnOnce() -> String) -> Result {
    if has_name(&account["secrets"], name.text()) {
        return Ok(());
    }
    forbid_unlisted(account, &describe_use(), name.text(), "secret")
}

fn has_name(references: &Value, name: &str) -> bool {
    references.items().iter().any(|reference| reference["name"].text() == name)
}

fn forbid_unlisted(account: &Value, usage: &str, name: &str, kind: &str) -> Result {
    let account = account["metadata"]["name"].text();
    forbid(format!(
        "{usage}=\"{name}\" is not allowed because service account {account} does not reference that {kind}"
    ))
}
