//! NodeRestriction: a kubelet may write only what concerns its own node. The Node authorizer, which does not see
//! objects, leaves this much to admission.

mod pods;
mod tokens;

use std::collections::BTreeSet;

use keelson_model::status::Result;
use keelson_model::{ValueExt, equal};
use keelson_registry::Attempt;
use keelson_registry::Operation::{Create, Delete, Update};
use serde_json::Value;

use crate::builtin::certificates::Subject;
use crate::builtin::common::{Ruling, refuse, require};

/// The labels under `kubernetes.io` and `k8s.io` that a kubelet may set, besides those of its own two domains.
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

pub async fn restrict(node: &str, attempt: &Attempt<'_>, object: &Value) -> Result<()> {
    let old = attempt.old.unwrap_or(&Value::Null);
    let name = attempt.name;
    let ruling = match (attempt.resource.group(), attempt.resource.names.plural.as_str(), attempt.operation) {
        _ if node.is_empty() => Err(format!("could not determine node from user {:?}", attempt.caller.user.name)),
        ("", "pods", _) => pods::restrict(node, attempt, object).await?,
        ("", "serviceaccounts", Create) if attempt.subresource == "token" => {
            tokens::restrict(node, attempt, object).await?
        }
        ("", "nodes", _) if name != node => Err(format!("node {node:?} is not allowed to modify node {name:?}")),
        ("", "nodes", Create | Update) => own_node(node, object, attempt.old),
        ("", "persistentvolumeclaims", _) if attempt.subresource != "status" => {
            Err("may only update PVC status".into())
        }
        ("", "persistentvolumeclaims", _) => claim_status(node, attempt, object, old),
        ("coordination.k8s.io", "leases", _) if attempt.namespace != "kube-node-lease" => {
            Err(r#"can only access leases in the "kube-node-lease" system namespace"#.into())
        }
        ("coordination.k8s.io", "leases", _) => {
            require(name == node, "can only access node lease with the same name as the requesting node")
        }
        ("storage.k8s.io", "csinodes", _) => {
            require(name == node, "can only access CSINode with the same name as the requesting node")
        }
        // An update cannot move a slice to another node.
        ("resource.k8s.io", "resourceslices", operation @ (Create | Delete)) => {
            let (verb, slice) = if operation == Create { ("create", object) } else { ("delete", old) };
            let why = format!("can only {verb} ResourceSlice with the same NodeName as the requesting node");
            require(slice["spec"]["nodeName"] == node, why)
        }
        ("certificates.k8s.io", "certificatesigningrequests", Create) => signing_request(node, object),
        _ => Ok(()),
    };
    ruling.map_err(|why| refuse(attempt, object, why))
}

/// A node must not attract pods that are not meant for it, by its labels or its taints.
fn own_node(node: &str, object: &Value, stored: Option<&Value>) -> Ruling {
    let old = stored.unwrap_or(&Value::Null);
    let (labels, old_labels) = (&object["metadata"]["labels"], &old["metadata"]["labels"]);
    let keys = labels.entries().chain(old_labels.entries()).map(|each| each.0.as_str());
    let changed: BTreeSet<_> = keys.filter(|key| labels[key] != old_labels[key] && is_reserved(key)).collect();
    let changed = Vec::from_iter(changed).join(", ");
    let source = &object["spec"]["configSource"];
    let same_source = source.is_null() || *source == old["spec"]["configSource"];
    let forbid = |holds: bool, what: &str| require(holds, format!("node {node:?} is not allowed to {what}"));
    if stored.is_none() {
        forbid(same_source, "create pods with a non-nil configSource")?;
        return forbid(changed.is_empty(), &format!("set the following labels: {changed}"));
    }
    forbid(same_source, "update configSource to a new non-nil configSource")?;
    forbid(object["spec"]["taints"].items() == old["spec"]["taints"].items(), "modify taints")?;
    let [owners, old_owners] = [object, old].map(|node| node["metadata"]["ownerReferences"].items());
    forbid(owners == old_owners, "modify ownerReferences")?;
    require(changed.is_empty(), format!("is not allowed to modify labels: {changed}"))
}

fn is_reserved(label: &str) -> bool {
    let domain = label.split_once('/').map_or("", |parts| parts.0);
    let under = |parent: &&str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    ["kubernetes.io", "k8s.io"].iter().any(under)
        && !["kubelet.kubernetes.io", "node.kubernetes.io"].iter().any(under)
        && !KUBELET_LABELS.contains(&label)
}

/// A kubelet reports the progress of an expansion, and nothing else.
fn claim_status(node: &str, attempt: &Attempt, claim: &Value, old: &Value) -> Ruling {
    let [claim, old] = [claim, old].map(|claim| {
        let mut rest = claim.clone();
        for key in ["resourceVersion", "managedFields"] {
            rest["metadata"].take_field(key);
        }
        for key in ["capacity", "conditions", "allocatedResources", "allocatedResourceStatuses"] {
            rest["status"].take_field(key);
        }
        rest
    });
    let same = attempt.kind.built_in_schema().is_some_and(|schema| equal(&claim, &old, schema));
    require(
        same,
        format!("node {node:?} is not allowed to update fields other than status.quantity and status.conditions"),
    )
}

fn signing_request(node: &str, request: &Value) -> Ruling {
    let signer = request["spec"]["signerName"].text();
    let for_kubelets =
        matches!(signer, "kubernetes.io/kubelet-serving" | "kubernetes.io/kube-apiserver-client-kubelet");
    let own = format!("system:node:{node}");
    require(
        !for_kubelets || Subject::of(request)?.common_name == own,
        format!("can only create a node CSR with CN={own}"),
    )
}
