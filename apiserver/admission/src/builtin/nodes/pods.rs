//! What a kubelet may do to pods: mirror its static ones, and report on or remove those bound to it.

use keelson_auth::authz::{Reference, references};
use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_registry::Attempt;
use keelson_registry::Operation::{Create, Delete, Update};
use serde_json::Value;

use crate::builtin::common::{Ruling, is_mirror, recent, require, stored};

/// Volumes and projections that use an API object without naming a Secret, a ConfigMap or a claim.
const INDIRECT: [(&str, &str); 5] = [
    ("csi", "csidrivers (via CSI volumes)"),
    ("glusterfs", "endpoints (via glusterFS volumes)"),
    ("clusterTrustBundle", "clustertrustbundles"),
    ("podCertificate", "podcertificates"),
    ("serviceAccountToken", "serviceaccounts (via projected volumes)"),
];

pub async fn restrict(node: &str, attempt: &Attempt<'_>, pod: &Value) -> Result<Ruling> {
    let old = attempt.old.unwrap_or(&Value::Null);
    let bound = |pod: &Value, what: &str| {
        require(
            pod["spec"]["nodeName"] == node,
            format!("node {node:?} can only {what} with spec.nodeName set to itself"),
        )
    };
    Ok(match (attempt.subresource, attempt.operation) {
        ("", Create) if !is_mirror(pod) => Err(format!(
            "pod does not have \"kubernetes.io/config.mirror\" annotation, node {node:?} can only create mirror pods"
        )),
        ("", Create) => match bound(pod, "create pods").and_then(|()| owner_uid(node, pod)) {
            Ok(claimed) => {
                let nodes = stored(attempt.catalog(), "v1", "nodes")?;
                let entry =
                    recent(&nodes, "", node).await?.ok_or_else(|| Status::not_found(nodes.kind.by_resource(node)))?;
                let actual = entry.object()?["metadata"].take_field("uid");
                let why = format!("node {node} UID mismatch: expected {claimed} got {}", actual.text());
                require(actual == claimed, why).and_then(|()| self_contained(node, pod))
            }
            Err(why) => Err(why),
        },
        ("", Delete) => bound(old, "delete pods"),
        ("", operation) => Err(format!(
            "unexpected operation {:?}, node {node:?} can only create and delete mirror pods",
            operation.name()
        )),
        ("status", Update) => bound(old, "update pod status for pods").and_then(|()| status(node, pod, old)),
        ("eviction", Create) => {
            let pods = stored(attempt.catalog(), "v1", "pods")?;
            let evicted = pods.get(attempt.namespace, attempt.name, keelson_storage::VersionMatch::Latest).await?;
            let why = format!("node {node} can only evict pods with spec.nodeName set to itself");
            require(evicted.field(&pods.kind, "spec.nodeName") == Some(node), why)
        }
        (other, _) => Err(format!("unexpected pod subresource {other:?}, only 'status' and 'eviction' are allowed")),
    })
}

/// The UID that a mirror pod gives for its node, which must be its only owner.
fn owner_uid<'a>(node: &str, pod: &'a Value) -> Ruling<&'a str> {
    let only = |which: &str| Err(format!("node {node:?} can only create pods with {which} reference set to itself"));
    match pod["metadata"]["ownerReferences"].items() {
        [_, _, ..] => only("a single owner"),
        [owner] if owner["apiVersion"] == "v1" && owner["kind"] == "Node" && owner["name"] == node => {
            if owner["controller"] != true {
                return only("a controller owner");
            }
            let why = format!("node {node:?} must not set blockOwnerDeletion on an owner reference");
            require(owner["blockOwnerDeletion"] != true, why).map(|()| owner["uid"].text())
        }
        _ => only("an owner"),
    }
}

/// A node may read what its pods refer to, so a pod of its own making must refer to nothing.
fn self_contained(node: &str, pod: &Value) -> Ruling {
    let named = references(pod).first().map(|(kind, _)| match kind {
        Reference::ServiceAccount => "serviceaccounts",
        Reference::Secret => "secrets",
        Reference::ConfigMap => "configmaps",
        Reference::Claim => "persistentvolumeclaims",
        Reference::ResourceClaim => "resourceclaims",
    });
    let volumes = pod["spec"]["volumes"].items();
    let mut sources = volumes.iter().chain(volumes.iter().flat_map(|volume| volume["projected"]["sources"].items()));
    let indirect = sources.find_map(|source| INDIRECT.iter().find(|each| !source[each.0].is_null()).map(|each| each.1));
    let templated = pod["spec"]["resourceClaims"].items().first().map(|_| "resourceclaims");
    named
        .or(templated)
        .or(indirect)
        .map_or(Ok(()), |what| Err(format!("node {node:?} can not create pods that reference {what}")))
}

fn status(node: &str, pod: &Value, old: &Value) -> Ruling {
    [
        ("metadata", "labels", "labels through pod status"),
        ("status", "resourceClaimStatuses", "resource claim statues"),
        ("status", "extendedResourceClaimStatus", "extended resource claim status"),
    ]
    .into_iter()
    .find(|(part, key, _)| pod[part][key] != old[part][key])
    .map_or(Ok(()), |(.., what)| Err(format!("node {node:?} cannot update {what}")))
}
