//! The Node authorizer: a kubelet may read what its own pods use, and write what is about its own node.
//!
//! An object that is unreadable gives a node nothing.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use keelson_model::ValueExt;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::selector::parse_fields;
use keelson_model::user::User;
use keelson_storage::cache::{EventType, Filter, Selectors, Start, Watch, WatchEvent};
use keelson_storage::{CacheView, Catalog, Entry, Resource};
use parking_lot::Mutex;
use serde_json::Value;

use crate::authz::references::{Reference, references, volume_secrets};
use crate::authz::{defaults, rules};

const MIRROR: &str = "kubernetes.io/config.mirror";

/// What any node may do with the resources that are not judged by its pods.
static COMMON: LazyLock<Value> = LazyLock::new(|| {
    defaults::objects().find(|role| role["metadata"]["name"] == "system:node").unwrap_or_default()["rules"].take()
});

/// The node that a user is, if it is one.
pub fn node_name(user: &User) -> Option<&str> {
    user.name.strip_prefix("system:node:").filter(|_| user.is_in("system:nodes"))
}

/// Built when a node first asks, and brought up to date by each question.
#[derive(Default)]
pub(crate) struct Nodes {
    placement: Mutex<Option<Placement>>,
    /// For each Secret that a volume is mounted with, the claims that such volumes are bound to.
    claims: CacheView<HashMap<Name, Vec<Name>>>,
}

/// With its namespace first.
type Name = [String; 2];

struct Placement {
    watch: Watch,
    pods: HashMap<Box<str>, HashMap<Arc<str>, Arc<Pod>>>,
}

struct Pod {
    entry: Arc<Entry>,
    references: OnceLock<Vec<(Reference, String)>>,
}

impl Nodes {
    pub fn authorize(&self, catalog: &Catalog, user: &User, access: &Attributes) -> Decision {
        let Some(node) = node_name(user) else {
            return Decision::NoOpinion(String::new());
        };
        match !node.is_empty() && self.allows(catalog, node, access) {
            true => Decision::Allow(String::new()),
            false => Decision::NoOpinion(refusal(node, access)),
        }
    }

    fn allows(&self, catalog: &Catalog, node: &str, access: &Attributes) -> bool {
        let Attributes { verb, group, resource, subresource, namespace, name, .. } = *access;
        let cached = |api_version, plural, namespace, name| {
            catalog.resource(api_version, plural)?.cached(namespace, name).ok()?
        };
        let object = |api_version, plural, namespace, name| cached(api_version, plural, namespace, name)?.object().ok();
        let is_here = |api_version| {
            object(api_version, resource, namespace, name).is_some_and(|it| it["spec"]["nodeName"] == node)
        };
        let selects_here = || {
            let terms = parse_fields(access.field_selector).unwrap_or_default();
            terms.iter().any(|term| term.equal && term.field == "spec.nodeName" && term.value == node)
        };
        let uses = |kind, namespace: &str, name: &str| {
            let pods = self.pods_on(catalog, node);
            pods.iter()
                .any(|pod| pod.entry.namespace() == namespace && pod.uses(kind).any(|used| used == name))
        };
        let reads = matches!(verb, "get" | "list" | "watch");
        match (group, resource, subresource, verb) {
            ("", "secrets", "", _) if reads => {
                uses(Reference::Secret, namespace, name) || self.mounts_with(catalog, node, (namespace, name))
            }
            ("", "configmaps", "", _) if reads => uses(Reference::ConfigMap, namespace, name),
            ("", "persistentvolumeclaims", "", "get")
            | ("", "persistentvolumeclaims", "status", "update" | "patch") => uses(Reference::Claim, namespace, name),
            ("", "persistentvolumes", "", "get") => object("v1", resource, "", name).is_some_and(|volume| {
                let claim = &volume["spec"]["claimRef"];
                uses(Reference::Claim, claim["namespace"].text(), claim["name"].text())
            }),
            ("", "serviceaccounts", "", "get") | ("", "serviceaccounts", "token", "create") => {
                uses(Reference::ServiceAccount, namespace, name)
            }
            ("", "nodes", "", _) if reads => name == node,
            ("", "pods", "", "get") => is_here("v1"),
            ("", "pods", "", "list" | "watch") => selects_here() || is_here("v1"),
            // NodeRestriction, which sees the object, narrows these.
            ("", "nodes", "", "create" | "update" | "patch")
            | ("", "nodes" | "pods", "status", "update" | "patch")
            | ("", "pods", "", "create" | "delete")
            | ("", "pods", "eviction", "create")
            | ("storage.k8s.io", "csinodes", "", "create")
            | ("resource.k8s.io", "resourceslices", "", "create") => true,
            ("coordination.k8s.io", "leases", _, "create" | "get" | "update" | "patch" | "delete") => {
                namespace == "kube-node-lease" && (verb == "create" || name == node)
            }
            ("storage.k8s.io", "csinodes", "", "get" | "update" | "patch" | "delete") => name == node,
            ("storage.k8s.io", "volumeattachments", "", "get") => is_here("storage.k8s.io/v1"),
            ("resource.k8s.io", "resourceclaims", "", "get") => uses(Reference::ResourceClaim, namespace, name),
            ("resource.k8s.io", "resourceslices", "", "get" | "update" | "patch" | "delete") => {
                is_here("resource.k8s.io/v1")
            }
            ("resource.k8s.io", "resourceslices", "", "list" | "watch" | "deletecollection") => selects_here(),
            ("", "secrets" | "configmaps" | "persistentvolumeclaims" | "persistentvolumes", ..)
            | ("", "serviceaccounts" | "nodes" | "pods", ..)
            | ("coordination.k8s.io" | "resource.k8s.io", ..)
            | ("storage.k8s.io", "csinodes" | "volumeattachments", ..) => false,
            _ => COMMON.items().iter().any(|rule| rules::allows(rule, access)),
        }
    }

    /// Whether a volume of one of the node's pods is mounted with this Secret.
    fn mounts_with(&self, catalog: &Catalog, node: &str, secret: (&str, &str)) -> bool {
        let Some(volumes) = catalog.resource("v1", "persistentvolumes") else {
            return false;
        };
        let index = self.claims.get(&[&volumes], |_| {
            let mut index = HashMap::<_, Vec<_>>::new();
            for volume in volumes.all_readable("") {
                // Anyone can name a volume in a claim. Only the volume says whose it is.
                let claim = ["namespace", "name"].map(|key| volume.shared()["spec"]["claimRef"][key].text());
                for (namespace, name) in volume_secrets(volume.shared()) {
                    index.entry([namespace, name].map(str::to_owned)).or_default().push(claim.map(str::to_owned));
                }
            }
            index
        });
        let Some(claims) = index.get(&[secret.0, secret.1].map(str::to_owned)) else {
            return false;
        };
        self.pods_on(catalog, node).iter().any(|pod| {
            let is_bound =
                |used: &str| claims.iter().any(|[namespace, name]| namespace == pod.entry.namespace() && name == used);
            pod.uses(Reference::Claim).any(is_bound)
        })
    }

    fn pods_on(&self, catalog: &Catalog, node: &str) -> Vec<Arc<Pod>> {
        let Some(pods) = catalog.resource("v1", "pods") else {
            return Vec::new();
        };
        let mut placement = self.placement.lock();
        // A watch is closed when nobody has read it for long, and when a pod becomes unreadable or readable again.
        if !placement.as_mut().is_some_and(|placement| placement.watch.catch_up()) {
            *placement = Placement::new(&pods);
        }
        let Some(placement) = &mut *placement else { return Vec::new() };
        placement.update(&pods);
        placement.pods.get(node).into_iter().flat_map(HashMap::values).cloned().collect()
    }
}

/// Why a node may not do this. Empty if the resource is not one that is judged by the node's pods or name.
fn refusal(node: &str, &Attributes { verb, group, resource, subresource, namespace, name, .. }: &Attributes) -> String {
    let reads = matches!(verb, "get" | "list" | "watch");
    let unrelated = match name {
        "" => "No Object name found".to_owned(),
        _ => format!("no relationship found between node '{node}' and this object"),
    };
    match (group, resource, subresource) {
        _ if node.is_empty() => "unknown node for user \"system:node:\"".into(),
        ("", "secrets" | "configmaps", _) if !reads => "can only read resources of this type".into(),
        ("", "secrets" | "configmaps", "") if namespace.is_empty() => {
            "can only read namespaced object of this type".into()
        }
        ("", "secrets" | "configmaps", "")
        | ("", "persistentvolumeclaims", "status")
        | ("", "serviceaccounts", "token") => unrelated,
        ("", "persistentvolumeclaims" | "persistentvolumes" | "serviceaccounts", "")
        | ("storage.k8s.io", "volumeattachments", "")
        | ("resource.k8s.io", "resourceclaims", "") => {
            if verb == "get" {
                unrelated
            } else {
                "can only get individual resources of this type".into()
            }
        }
        ("", "pods", "") if reads && name.is_empty() => {
            "can only list/watch pods with spec.nodeName field selector".into()
        }
        ("", "pods", "") if reads => unrelated,
        ("", "nodes", "") if reads && name.is_empty() => {
            format!("node '{node}' cannot read all nodes, only its own Node object")
        }
        ("", "nodes", "") if reads => format!("node '{node}' cannot read '{name}', only its own Node object"),
        ("coordination.k8s.io", "leases", _) => match verb {
            "list" | "watch" | "deletecollection" => "can only get, create, update, patch, or delete a node lease",
            _ if namespace != "kube-node-lease" => "can only access leases in the \"kube-node-lease\" system namespace",
            _ => "can only access node lease with the same name as the requesting node",
        }
        .into(),
        ("storage.k8s.io", "csinodes", "") => {
            "can only access CSINode with the same name as the requesting node".into()
        }
        _ => String::new(),
    }
}

impl Placement {
    fn new(pods: &Resource) -> Option<Self> {
        let bound = Filter::new(&pods.kind, Selectors { fields: "spec.nodeName!=", ..Selectors::default() }).ok()?;
        Some(Self {
            watch: pods.cache.watch(Arc::new(bound), Start::ReadableState).ok()??,
            pods: HashMap::new(),
        })
    }

    /// A pod never moves to another node.
    fn update(&mut self, pods: &Resource) {
        while let Some(WatchEvent { event_type, entry }) = self.watch.pop() {
            let node: Box<str> = entry.field(&pods.kind, "spec.nodeName").unwrap_or_default().into();
            let here = self.pods.entry(node.clone()).or_default();
            match event_type {
                EventType::Deleted => here.remove(&entry.key),
                _ => here.insert(Arc::clone(&entry.key), Arc::new(Pod { entry, references: OnceLock::new() })),
            };
            if here.is_empty() {
                self.pods.remove(&node);
            }
        }
    }
}

impl Pod {
    fn uses(&self, kind: Reference) -> impl Iterator<Item = &str> {
        let all = self.references.get_or_init(|| {
            // A node makes its own mirror pods, so they must not give it anything.
            let pod = self.entry.object().ok().filter(|pod| pod["metadata"]["annotations"][MIRROR].is_null());
            pod.as_ref().map(references).unwrap_or_default()
        });
        all.iter().filter(move |each| each.0 == kind && !each.1.is_empty()).map(|each| each.1.as_str())
    }
}
