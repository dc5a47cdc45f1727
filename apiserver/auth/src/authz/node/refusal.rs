//! The reasons that the Node authorizer gives for not allowing a request, in kube-apiserver's words. Nothing is decided
//! here.

use keelson_model::authorization::Attributes;

use super::LEASE_NAMESPACE;

/// Why `node` may not make this request. It is empty for a resource that the authorizer has no special case for.
pub(super) fn reason(node: &str, attributes: &Attributes) -> String {
    let Attributes { verb, group, resource, subresource, namespace, name, .. } = *attributes;
    let is_read = matches!(verb, "get" | "list" | "watch");
    let unrelated = || match name {
        "" => "No Object name found".to_owned(),
        _ => format!("no relationship found between node '{node}' and this object"),
    };

    match (group, resource, subresource) {
        ("", "secrets" | "configmaps", _) if !is_read => "can only read resources of this type".into(),
        ("", "secrets" | "configmaps", "") if namespace.is_empty() => {
            "can only read namespaced object of this type".into()
        }
        ("", "secrets" | "configmaps", "")
        | ("", "persistentvolumeclaims", "status")
        | ("", "serviceaccounts", "token") => unrelated(),

        ("", "persistentvolumeclaims" | "persistentvolumes" | "serviceaccounts", "")
        | ("storage.k8s.io", "volumeattachments", "")
        | ("resource.k8s.io", "resourceclaims", "") => match verb {
            "get" => unrelated(),
            _ => "can only get individual resources of this type".into(),
        },

        ("", "pods", "") if is_read && name.is_empty() => {
            "can only list/watch pods with spec.nodeName field selector".into()
        }
        ("", "pods", "") if is_read => unrelated(),

        ("", "nodes", "") if is_read && name.is_empty() => {
            format!("node '{node}' cannot read all nodes, only its own Node object")
        }
        ("", "nodes", "") if is_read => format!("node '{node}' cannot read '{name}', only its own Node object"),

        ("coordination.k8s.io", "leases", _) => lease_reason(verb, namespace).into(),
        ("storage.k8s.io", "csinodes", "") => {
            "can only access CSINode with the same name as the requesting node".into()
        }
        _ => String::new(),
    }
}

fn lease_reason(verb: &str, namespace: &str) -> &'static str {
    if matches!(verb, "list" | "watch" | "deletecollection") {
        "can only get, create, update, patch, or delete a node lease"
    } else if namespace != LEASE_NAMESPACE {
        "can only access leases in the \"kube-node-lease\" system namespace"
    } else {
        "can only access node lease with the same name as the requesting node"
    }
}
