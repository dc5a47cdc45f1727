//! NodeRestriction lets a kubelet write only what concerns its own node.
//!
//! The Node authorizer sees only a request's URL, so it allows some writes broadly and leaves it to this plugin to look
//! at the object.

mod pods;
mod tokens;

use std::collections::BTreeSet;

use keelson_model::{ValueExt, equal};
use keelson_registry::Attempt;
use keelson_registry::Operation::{Create, Delete, Update};
use serde_json::Value;

use super::certificates::Subject;
use super::{Result, forbid};

/// The labels under `kubernetes.io` and `k8s.io` that a kubelet may set, besides those in its own two domains.
const KUBELET_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// Checks a write by the kubelet of `node`.
pub async fn validate(node: &str, attempt: &Attempt<'_>, object: &Value) -> Result {
    if node.is_empty() {
        return forbid(format!("could not determine node from user {:?}", attempt.caller.user.name));
    }
    let name = attempt.name;
    let old = attempt.old.unwrap_or(&Value::Null);
    match (attempt.resource.group(), attempt.resource.names.plural.as_str(), attempt.operation) {
        ("", "pods", _) => pods::validate(node, attempt, object).await,
        ("", "serviceaccounts", Create) if attempt.subresource == "token" => {
            tokens::validate(node, attempt, object).await
        }
        ("", "nodes", _) if name != node => forbid(format!("node {node:?} is not allowed to modify node {name:?}")),
        ("", "nodes", Create | Update) => match attempt.old {
            None => validate_node_creation(node, object),
            Some(old) => validate_node_update(node, object, old),
        },
        ("", "persistentvolumeclaims", _) if attempt.subresource != "status" => forbid("may only update PVC status"),
        ("", "persistentvolumeclaims", _) => validate_claim_status(node, attempt, object, old),
        ("coordination.k8s.io", "leases", _) if attempt.namespace != "kube-node-lease" => {
            forbid(r#"can only access leases in the "kube-node-lease" system namespace"#)
        }
        ("coordination.k8s.io", "leases", _) if name != node => {
            forbid("can only access node lease with the same name as the requesting node")
        }
        ("storage.k8s.io", "csinodes", _) if name != node => {
            forbid("can only access CSINode with the same name as the requesting node")
        }
        // An update needs no check, since it cannot move a slice to another node.
        ("resource.k8s.io", "resourceslices", Create) if object["spec"]["nodeName"] != node => {
            forbid("can only create ResourceSlice with the same NodeName as the requesting node")
        }
        ("resource.k8s.io", "resourceslices", Delete) if old["spec"]["nodeName"] != node => {
            forbid("can only delete ResourceSlice with the same NodeName as the requesting node")
        }
        ("certificates.k8s.io", "certificatesigningrequests", Create) => validate_signing_request(node, object),
        _ => Ok(()),
    }
}

fn validate_node_creation(node: &str, object: &Value) -> Result {
    if !object["spec"]["configSource"].is_null() {
        return forbid(format!("node {node:?} is not allowed to create pods with a non-nil configSource"));
    }
    let labels = changed_reserved_labels(object, &Value::Null);
    if !labels.is_empty() {
        return forbid(format!("node {node:?} is not allowed to set the following labels: {}", labels.join(", ")));
    }
    Ok(())
}

/// A node must not attract pods that are not meant for it, by changing its labels or its taints.
fn validate_node_update(node: &str, object: &Value, old: &Value) -> Result {
    let config_source = &object["spec"]["configSource"];
    if !config_source.is_null() && *config_source != old["spec"]["configSource"] {
        return forbid(format!("node {node:?} is not allowed to update configSource to a new non-nil configSource"));
    }
    if object["spec"]["taints"].items() != old["spec"]["taints"].items() {
        return forbid(format!("node {node:?} is not allowed to modify taints"));
    }
    if object["metadata"]["ownerReferences"].items() != old["metadata"]["ownerReferences"].items() {
        return forbid(format!("node {node:?} is not allowed to modify ownerReferences"));
    }
    let labels = changed_reserved_labels(object, old);
    if !labels.is_empty() {
        return forbid(format!("is not allowed to modify labels: {}", labels.join(", ")));
    }
    Ok(())
}

/// The reserved labels that were added, changed or removed, in order.
fn changed_reserved_labels<'a>(object: &'a Value, old: &'a Value) -> Vec<&'a str> {
    let labels = &object["metadata"]["labels"];
    let old_labels = &old["metadata"]["labels"];
    let keys = labels.entries().chain(old_labels.entries()).map(|(key, _)| key.as_str());
    let changed: BTreeSet<_> = keys.filter(|key| labels[key] != old_labels[key] && is_reserved_label(key)).collect();
    changed.into_iter().collect()
}

fn is_reserved_label(key: &str) -> bool {
    let Some((domain, _)) = key.split_once('/') else { return false };
    let is_under =
        |parent: &str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let belongs_to_kubernetes = is_under("kubernetes.io") || is_under("k8s.io");
    let belongs_to_kubelet =
        is_under("kubelet.kubernetes.io") || is_under("node.kubernetes.io") || KUBELET_LABELS.contains(&key);
    belongs_to_kubernetes && !belongs_to_kubelet
}

/// A kubelet reports the progress of a volume's expansion in its claim, and may change nothing else.
fn validate_claim_status(node: &str, attempt: &Attempt, claim: &Value, old: &Value) -> Result {
    let claim = without_expansion_status(claim);
    let old = without_expansion_status(old);
    if attempt.kind.built_in_schema().is_some_and(|schema| equal(&claim, &old, schema)) {
        return Ok(());
    }
    forbid(format!(
        "node {node:?} is not allowed to update fields other than status.quantity and status.conditions"
    ))
}

fn without_expansion_status(claim: &Value) -> Value {
    let mut rest = claim.clone();
    for field in ["resourceVersion", "managedFields"] {
        rest["metadata"].take_field(field);
    }
    for field in ["capacity", "conditions", "allocatedResources", "allocatedResourceStatuses"] {
        rest["status"].take_field(field);
    }
    rest
}

/// A kubelet may ask the kubelet signers only for certificates in its own name.
fn validate_signing_request(node: &str, request: &Value) -> Result {
    let signer = request["spec"]["signerName"].text();
    if !matches!(signer, "kubernetes.io/kubelet-serving" | "kubernetes.io/kube-apiserver-client-kubelet") {
        return Ok(());
    }
    let own_name = format!("system:node:{node}");
    if Subject::of(request)?.common_name != own_name {
        return forbid(format!("can only create a node CSR with CN={own_name}"));
    }
    Ok(())
}
