//! The documents by which a client learns what is served: `/version`, and plain and aggregated discovery.

use std::collections::BTreeMap;
use std::env::consts::{ARCH, OS};
use std::net::SocketAddr;

use keelson_model::Fields;
use keelson_model::table::Names;
use serde_json::{Value, json};

use super::media::JSON;
use super::reply::Document;
use crate::kinds::Kind;
use crate::registry::Registry;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub struct Documents {
    plain: BTreeMap<String, Document>,
    aggregated: BTreeMap<&'static str, Document>,
}

/// The served kinds by group and version.
pub fn groups(registry: &Registry) -> BTreeMap<&str, BTreeMap<&str, Vec<&Kind>>> {
    let mut groups = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for kind in registry.resources().iter().map(|resource| &resource.kind) {
        groups.entry(kind.group).or_default().entry(kind.version).or_default().push(kind);
    }
    groups
}

impl Documents {
    pub fn new(registry: &Registry, address: SocketAddr) -> Self {
        let mut plain = BTreeMap::from([("/version".to_owned(), version())]);
        let (mut named_groups, mut core_items, mut named_items) = (Vec::new(), Vec::new(), Vec::new());
        for (group, versions) in groups(registry) {
            let (mut references, mut described) = (Vec::new(), Vec::new());
            // The newest version is the preferred one, and comes first.
            for (version, kinds) in versions.iter().rev() {
                plain.insert(kinds[0].root(), resource_list(kinds));
                references.push(json!({"groupVersion": kinds[0].names.api_version, "version": version}));
                let resources: Value = kinds.iter().copied().map(aggregated_resource).collect();
                described.push(json!({"version": version, "resources": resources, "freshness": "Current"}));
            }
            if group.is_empty() {
                core_items.push(json!({"metadata": {}, "versions": described}));
                continue;
            }
            named_items.push(json!({"metadata": {"name": group}, "versions": described}));
            let mut entry = json!({"name": group, "versions": references, "preferredVersion": references[0]});
            named_groups.push(entry.clone());
            entry.set("kind", "APIGroup");
            entry.set("apiVersion", "v1");
            plain.insert(format!("/apis/{group}"), entry);
        }
        let addresses = [json!({"clientCIDR": "0.0.0.0/0", "serverAddress": address.to_string()})];
        let core = json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": addresses});
        plain.insert("/api".to_owned(), core);
        plain.insert("/apis".to_owned(), json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": named_groups}));
        let mut paths: Vec<_> = plain.keys().map(String::as_str).collect();
        paths.extend(["/healthz", "/livez", "/openapi/v3", "/readyz"]);
        paths.sort_unstable();
        plain.insert(String::new(), json!({"paths": paths}));

        let aggregated = [("/api", core_items), ("/apis", named_items)].map(|(path, items)| {
            let list = json!({
                "kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items,
            });
            (path, Document::new(AGGREGATED, &list))
        });
        let plain = plain.into_iter().map(|(path, value)| (path, Document::new(JSON, &value))).collect();
        Self { plain, aggregated: aggregated.into() }
    }

    pub fn get(&self, path: &str, aggregated: bool) -> Option<&Document> {
        self.aggregated.get(path).filter(|_| aggregated).or_else(|| self.plain.get(path))
    }
}

/// Clients choose features by the version of Kubernetes, so that is what this reports, with ours as build metadata.
fn version() -> Value {
    let architecture = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    json!({
        "major": "1", "minor": "34", "gitVersion": concat!("v1.34.0+keelson.", env!("CARGO_PKG_VERSION")),
        "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "rustc",
        "platform": format!("{}/{architecture}", OS.replace("macos", "darwin")),
    })
}

fn resource_list(kinds: &[&Kind]) -> Value {
    let all = kinds.iter().flat_map(|kind| [kind.names].into_iter().chain(kind.subresources.iter().map(|each| each.1)));
    let describe = |names: &Names| {
        let singular = names.facts.get("singularName").unwrap_or_default();
        let mut resource = with_lists(
            names,
            json!({"name": names.plural, "singularName": singular, "namespaced": names.namespaced, "kind": names.kind}),
        );
        for key in ["group", "version", "storageVersionHash"] {
            resource.set(key, names.facts.get(key));
        }
        resource
    };
    let (api_version, resources) = (&kinds[0].names.api_version, all.map(describe).collect::<Value>());
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": resources})
}

fn aggregated_resource(kind: &Kind) -> Value {
    let response_kind = |names: &Names| {
        let [group, version] = ["group", "version"].map(|key| names.facts.get(key).unwrap_or_default());
        json!({"group": group, "version": version, "kind": names.kind})
    };
    let subresource =
        |&(name, names)| with_lists(names, json!({"subresource": name, "responseKind": response_kind(names)}));
    let mut resource = json!({
        "resource": kind.names.plural,
        "responseKind": response_kind(kind.names),
        "scope": if kind.names.namespaced { "Namespaced" } else { "Cluster" },
        "singularResource": kind.names.facts.get("singularName"),
    });
    if !kind.subresources.is_empty() {
        resource.set("subresources", Value::from_iter(kind.subresources.iter().map(subresource)));
    }
    with_lists(kind.names, resource)
}

fn with_lists(names: &Names, mut resource: Value) -> Value {
    for key in ["verbs", "shortNames", "categories"].into_iter().filter(|key| names.facts.get(key).is_some()) {
        resource.set(key, Value::from_iter(names.facts.list(key)));
    }
    resource
}
