//! What a kubelet may do to pods: create mirrors of its static pods, and report on, evict or delete the pods that are
//! bound to its node.

use keelson_auth::authz::{ReferenceKind, pod_references};
use keelson_model::ValueExt;
use keelson_model::status::Status;
use keelson_registry::Attempt;
use keelson_registry::Operation::{Create, Delete, Update};
use keelson_storage::VersionMatch;
use serde_json::Value;

use crate::builtin::objects::{is_mirror_pod, projected_sources};
use crate::builtin::{Result, forbid, lookup};

/// The types of volume and of projection that use an API object which [`pod_references`] does not report, each with
/// what a refusal calls that object.
const INDIRECT_REFERENCES: [(&str, &str); 5] = [
    ("csi", "csidrivers (via CSI volumes)"),
    ("glusterfs", "endpoints (via glusterFS volumes)"),
    ("clusterTrustBundle", "clustertrustbundles"),
    ("podCertificate", "podcertificates"),
    ("serviceAccountToken", "serviceaccounts (via projected volumes)"),
];

pub(super) async fn validate(node: &str, attempt: &Attempt<'_>, pod: &Value) -> Result {
    let old = attempt.old.unwrap_or(&Value::Null);
    match (attempt.subresource, attempt.operation) {
        ("", Create) => validate_creation(node, attempt, pod).await,
        ("", Delete) => require_bound(node, old, "delete pods"),
        ("", operation) => forbid(format!(
            "unexpected operation {:?}, node {node:?} can only create and delete mirror pods",
            operation.name()
        )),
        ("status", Update) => validate_status(node, pod, old),
        ("eviction", Create) => validate_eviction(node, attempt).await,
        (other, _) => forbid(format!("unexpected pod subresource {other:?}, only 'status' and 'eviction' are allowed")),
    }
}

/// `action` is what a refusal says that the node tried to do.
fn require_bound(node: &str, pod: &Value, action: &str) -> Result {
    if pod["spec"]["nodeName"] != node {
        return forbid(format!("node {node:?} can only {action} with spec.nodeName set to itself"));
    }
    Ok(())
}

async fn validate_creation(node: &str, attempt: &Attempt<'_>, pod: &Value) -> Result {
    if !is_mirror_pod(pod) {
        return forbid(format!(
            "pod does not have \"kubernetes.io/config.mirror\" annotation, node {node:?} can only create mirror pods"
        ));
    }
    require_bound(node, pod, "create pods")?;

    let claimed_uid = owner_uid(node, pod)?;
    let nodes = lookup::resource(attempt.catalog(), "v1", "nodes")?;
    let entry = lookup::find_fresh(&nodes, "", node).await?;
    let entry = entry.ok_or_else(|| Status::not_found(nodes.kind.by_resource(node)))?;
    let actual_uid = entry.object()?["metadata"].take_field("uid");
    if actual_uid != claimed_uid {
        return forbid(format!("node {node} UID mismatch: expected {claimed_uid} got {}", actual_uid.text()));
    }

    // A node may read what its pods refer to, so a pod of its own making must refer to nothing.
    match first_referenced_resource(pod) {
        Some(resource) => forbid(format!("node {node:?} can not create pods that reference {resource}")),
        None => Ok(()),
    }
}

/// The UID that a mirror pod gives for its Node, which must be its only owner and its controller.
fn owner_uid<'a>(node: &str, pod: &'a Value) -> Result<&'a str> {
    let forbid_without =
        |what: &str| forbid(format!("node {node:?} can only create pods with {what} reference set to itself"));
    let owner = match pod["metadata"]["ownerReferences"].items() {
        [] => return forbid_without("an owner"),
        [owner] => owner,
        _ => return forbid_without("a single owner"),
    };
    if owner["apiVersion"] != "v1" || owner["kind"] != "Node" || owner["name"] != node {
        return forbid_without("an owner");
    }
    if owner["controller"] != true {
        return forbid_without("a controller owner");
    }
    if owner["blockOwnerDeletion"] == true {
        return forbid(format!("node {node:?} must not set blockOwnerDeletion on an owner reference"));
    }
    Ok(owner["uid"].text())
}

fn first_referenced_resource(pod: &Value) -> Option<&'static str> {
    if let Some(reference) = pod_references(pod).first() {
        return Some(match reference.kind {
            ReferenceKind::ServiceAccount => "serviceaccounts",
            ReferenceKind::Secret => "secrets",
            ReferenceKind::ConfigMap => "configmaps",
            ReferenceKind::PersistentVolumeClaim => "persistentvolumeclaims",
            ReferenceKind::ResourceClaim => "resourceclaims",
        });
    }
    let spec = &pod["spec"];
    // A claim from a template has no name yet, and so is not among the references above.
    if !spec["resourceClaims"].items().is_empty() {
        return Some("resourceclaims");
    }
    for source in spec["volumes"].items().iter().chain(projected_sources(spec)) {
        for (field, resource) in INDIRECT_REFERENCES {
            if !source[field].is_null() {
                return Some(resource);
            }
        }
    }
    None
}

/// Labels could put the pod behind any Service, and claim statuses could give the node access to any ResourceClaim.
fn validate_status(node: &str, pod: &Value, old: &Value) -> Result {
    require_bound(node, old, "update pod status for pods")?;
    if pod["metadata"]["labels"] != old["metadata"]["labels"] {
        return forbid(format!("node {node:?} cannot update labels through pod status"));
    }
    if pod["status"]["resourceClaimStatuses"] != old["status"]["resourceClaimStatuses"] {
        // The misspelling is kube-apiserver's.
        return forbid(format!("node {node:?} cannot update resource claim statues"));
    }
    if pod["status"]["extendedResourceClaimStatus"] != old["status"]["extendedResourceClaimStatus"] {
        return forbid(format!("node {node:?} cannot update extended resource claim status"));
    }
    Ok(())
}

async fn validate_eviction(node: &str, attempt: &Attempt<'_>) -> Result {
    let pods = lookup::resource(attempt.catalog(), "v1", "pods")?;
    let pod = pods.get(attempt.namespace, attempt.name, VersionMatch::Latest).await?;
    if pod.field(&pods.kind, "spec.nodeName") != Some(node) {
        return forbid(format!("node {node} can only evict pods with spec.nodeName set to itself"));
    }
    Ok(())
}
