//! The Node authorizer lets a kubelet read what its own pods use, and write what is about its own node.
//!
//! It sees only a request's URL. The NodeRestriction admission plugin, which sees the object, narrows the writes
//! further. It reads only the watch cache, and an object that cannot be decoded gives a node nothing.

mod pod_index;
mod references;
mod refusal;

use std::collections::HashMap;
use std::sync::LazyLock;

use keelson_model::ValueExt;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::selector::parse_fields;
use keelson_model::user::User;
use keelson_storage::{CacheView, Catalog, Resource};
use serde_json::Value;

use self::pod_index::PodIndex;
use self::references::volume_secrets;
use super::rbac::{default_objects, rule_allows};

pub use references::{PodReference, ReferenceKind, pod_references};

const LEASE_NAMESPACE: &str = "kube-node-lease";

/// The rules of the default role `system:node`, which apply to the resources that have no case of their own below.
static STATIC_RULES: LazyLock<Value> = LazyLock::new(|| {
    let role = default_objects().find(|role| role["metadata"]["name"] == "system:node");
    role.expect("system:node is a default role")["rules"].take()
});

/// The name of the node that `user` is, if it is one. The name is empty for the user `system:node:`.
pub fn node_name(user: &User) -> Option<&str> {
    let name = user.name.strip_prefix("system:node:")?;
    user.is_in("system:nodes").then_some(name)
}

/// Its indexes are built when a node first asks, and each request brings them up to date.
#[derive(Default)]
pub(super) struct NodeAuthorizer {
    pods: PodIndex,
    /// For each Secret that some PersistentVolume is mounted with, the claims that such volumes are bound to.
    claims_by_secret: CacheView<HashMap<NamespacedName, Vec<NamespacedName>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct NamespacedName {
    namespace: String,
    name: String,
}

impl NamespacedName {
    fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl NodeAuthorizer {
    /// Never denies, so that RBAC may still grant a node more.
    pub fn authorize(&self, catalog: &Catalog, user: &User, attributes: &Attributes) -> Decision {
        let Some(node) = node_name(user) else {
            return Decision::NoOpinion(String::new());
        };
        if node.is_empty() {
            return Decision::NoOpinion("unknown node for user \"system:node:\"".into());
        }
        let request = NodeRequest { authorizer: self, catalog, node, attributes };
        if request.is_allowed() {
            Decision::Allow(String::new())
        } else {
            Decision::NoOpinion(refusal::reason(node, attributes))
        }
    }
}

/// One request from a node, with the questions that decide it.
struct NodeRequest<'a> {
    authorizer: &'a NodeAuthorizer,
    catalog: &'a Catalog,
    node: &'a str,
    attributes: &'a Attributes<'a>,
}

impl NodeRequest<'_> {
    fn is_allowed(&self) -> bool {
        let Attributes { verb, group, resource, subresource, namespace, name, .. } = *self.attributes;
        let is_read = matches!(verb, "get" | "list" | "watch");
        let is_named_after_node = name == self.node;
        let is_used_as = |kind| self.some_pod_uses(kind, namespace, name);

        match (group, resource, subresource, verb) {
            // What the node's pods use.
            ("", "secrets", "", _) if is_read => is_used_as(ReferenceKind::Secret) || self.secret_mounts_a_volume(),
            ("", "configmaps", "", _) if is_read => is_used_as(ReferenceKind::ConfigMap),
            ("", "persistentvolumeclaims", "", "get")
            | ("", "persistentvolumeclaims", "status", "update" | "patch") => {
                is_used_as(ReferenceKind::PersistentVolumeClaim)
            }
            ("", "persistentvolumes", "", "get") => self.volume_is_claimed_by_a_pod(),
            ("", "serviceaccounts", "", "get") | ("", "serviceaccounts", "token", "create") => {
                is_used_as(ReferenceKind::ServiceAccount)
            }
            ("resource.k8s.io", "resourceclaims", "", "get") => is_used_as(ReferenceKind::ResourceClaim),

            // What is named after the node.
            ("", "nodes", "", _) if is_read => is_named_after_node,
            ("coordination.k8s.io", "leases", _, "create" | "get" | "update" | "patch" | "delete") => {
                // The URL of a create has no name.
                namespace == LEASE_NAMESPACE && (verb == "create" || is_named_after_node)
            }
            ("storage.k8s.io", "csinodes", "", "get" | "update" | "patch" | "delete") => is_named_after_node,

            // What has the node as its `spec.nodeName`.
            ("", "pods", "", "get") => self.object_is_on_node("v1"),
            ("", "pods", "", "list" | "watch") => self.selects_node() || self.object_is_on_node("v1"),
            ("storage.k8s.io", "volumeattachments", "", "get") => self.object_is_on_node("storage.k8s.io/v1"),
            ("resource.k8s.io", "resourceslices", "", "get" | "update" | "patch" | "delete") => {
                self.object_is_on_node("resource.k8s.io/v1")
            }
            ("resource.k8s.io", "resourceslices", "", "list" | "watch" | "deletecollection") => self.selects_node(),

            // Writes that NodeRestriction narrows.
            ("", "nodes", "", "create" | "update" | "patch")
            | ("", "nodes" | "pods", "status", "update" | "patch")
            | ("", "pods", "", "create" | "delete")
            | ("", "pods", "eviction", "create")
            | ("storage.k8s.io", "csinodes", "", "create")
            | ("resource.k8s.io", "resourceslices", "", "create") => true,

            // Anything else on the resources above is refused, although the static rules would allow some of it.
            ("", "secrets" | "configmaps" | "persistentvolumeclaims" | "persistentvolumes", ..)
            | ("", "serviceaccounts" | "nodes" | "pods", ..)
            | ("coordination.k8s.io" | "resource.k8s.io", ..)
            | ("storage.k8s.io", "csinodes" | "volumeattachments", ..) => false,

            _ => STATIC_RULES.items().iter().any(|rule| rule_allows(rule, self.attributes)),
        }
    }

    /// The requested object from the cache, looked up in `namespace`.
    fn requested_object(&self, api_version: &str, namespace: &str) -> Option<Value> {
        let resource = self.catalog.resource(api_version, self.attributes.resource)?;
        let entry = resource.cached(namespace, self.attributes.name).ok()??;
        entry.object().ok()
    }

    fn object_is_on_node(&self, api_version: &str) -> bool {
        let object = self.requested_object(api_version, self.attributes.namespace);
        object.is_some_and(|object| object["spec"]["nodeName"] == self.node)
    }

    /// Whether the request's field selector confines it to the node's objects.
    fn selects_node(&self) -> bool {
        let terms = parse_fields(self.attributes.field_selector).unwrap_or_default();
        terms.iter().any(|term| term.equal && term.field == "spec.nodeName" && term.value == self.node)
    }

    fn some_pod_uses(&self, kind: ReferenceKind, namespace: &str, name: &str) -> bool {
        let pods = self.authorizer.pods.on_node(self.catalog, self.node);
        pods.iter().any(|pod| pod.uses(kind, namespace, name))
    }

    /// Whether the requested PersistentVolume is bound to a claim that one of the node's pods uses.
    fn volume_is_claimed_by_a_pod(&self) -> bool {
        let Some(volume) = self.requested_object("v1", "") else { return false };
        let claim = &volume["spec"]["claimRef"];
        self.some_pod_uses(ReferenceKind::PersistentVolumeClaim, claim["namespace"].text(), claim["name"].text())
    }

    /// Whether the requested Secret is needed to mount a PersistentVolume of one of the node's pods.
    fn secret_mounts_a_volume(&self) -> bool {
        let Some(volumes) = self.catalog.resource("v1", "persistentvolumes") else {
            return false;
        };
        let claims_by_secret = self.authorizer.claims_by_secret.get(&[&volumes], |_| index_claims_by_secret(&volumes));
        let secret = NamespacedName::new(self.attributes.namespace, self.attributes.name);
        let Some(claims) = claims_by_secret.get(&secret) else {
            return false;
        };
        self.authorizer.pods.on_node(self.catalog, self.node).iter().any(|pod| {
            claims
                .iter()
                .any(|claim| pod.uses(ReferenceKind::PersistentVolumeClaim, &claim.namespace, &claim.name))
        })
    }
}

fn index_claims_by_secret(volumes: &Resource) -> HashMap<NamespacedName, Vec<NamespacedName>> {
    let mut index = HashMap::<_, Vec<_>>::new();
    for volume in volumes.all_readable("") {
        // Anyone can name a volume in a claim, so only the volume's own `claimRef` says whose it is.
        let claim = &volume.shared()["spec"]["claimRef"];
        for secret in volume_secrets(volume.shared()) {
            index
                .entry(secret)
                .or_default()
                .push(NamespacedName::new(claim["namespace"].text(), claim["name"].text()));
        }
    }
    index
}
