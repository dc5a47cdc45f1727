//! The documents by which a client learns what is served: `/version`, and plain and aggregated discovery.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::env::consts::{ARCH, OS};
use std::net::SocketAddr;
use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::table::ApiResource;
use serde_json::{Value, json};

use super::media::{self, JSON};
use super::reply::{self, Document, Reply};
use super::{Call, route};
use http::{HeaderValue, Method, StatusCode, header};
use keelson_kinds::Kind;
use keelson_model::status::{Result, Status};
use keelson_storage::{Catalog, Served};
use tokio::sync::Mutex;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// The documents for what is served now. They are built when first asked for, and again after a change.
pub struct Current {
    address: SocketAddr,
    built: Mutex<Option<Arc<Documents>>>,
}

struct Documents {
    served: Arc<Served>,
    plain: BTreeMap<String, Document>,
    aggregated: BTreeMap<&'static str, Document>,
    openapi: keelson_extensions::openapi::Documents,
}

impl Current {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, built: Mutex::default() }
    }

    /// Drops the documents, unless they are of what is served now.
    pub async fn forget(&self, catalog: &Catalog) {
        self.built.lock().await.take_if(|built| !Arc::ptr_eq(&built.served, &catalog.served()));
    }

    pub(super) async fn reply(&self, catalog: &Catalog, path: &str, call: &Call<'_>) -> Result<Reply> {
        let documents = {
            let mut built = self.built.lock().await;
            let served = catalog.served();
            built.take_if(|built| !Arc::ptr_eq(&built.served, &served));
            if built.is_none() {
                keelson_offload::expect_costly().await;
            }
            Arc::clone(built.get_or_insert_with(|| Arc::new(Documents::new(served, self.address))))
        };
        if path.starts_with("/openapi/") {
            return documents.openapi_reply(path, call).await;
        }
        let document = documents.get(path, media::wants_aggregated_discovery(&call.head.headers));
        document.ok_or_else(|| route::missing(catalog, path))?.reply(call.head)
    }
}

type Versions<'a> = Vec<(&'a str, Vec<&'a Kind>)>;

/// The built-in groups in upstream's order, and then the custom ones by name. The preferred version comes first.
fn groups(served: &Served) -> Vec<(&str, Versions<'_>)> {
    let mut groups = BTreeMap::<_, (usize, BTreeMap<_, Vec<_>>)>::new();
    for (position, kind) in served.routes.iter().map(|route| &*route.kind).enumerate() {
        let rank = if kind.built_in_schema().is_some() { position } else { usize::MAX };
        let group = groups.entry(kind.group()).or_insert((rank, BTreeMap::new()));
        group
            .1
            .entry((Reverse(keelson_extensions::crd::version_rank(kind.version())), kind.version()))
            .or_default()
            .push(kind);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (rank, _))| *rank);
    let versions = |all: BTreeMap<(_, _), _>| all.into_iter().map(|((_, version), kinds)| (version, kinds)).collect();
    groups.into_iter().map(|(group, (_, all))| (group, versions(all))).collect()
}

impl Documents {
    fn new(served: Arc<Served>, address: SocketAddr) -> Self {
        let mut plain = BTreeMap::from([("/version".to_owned(), version())]);
        let mut named_groups = Vec::new();
        let mut core_items = Vec::new();
        let mut named_items = Vec::new();
        for (group, versions) in groups(&served) {
            let mut references = Vec::new();
            let mut described = Vec::new();
            for (version, kinds) in &versions {
                plain.insert(kinds[0].names.root(), resource_list(kinds));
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
        paths.extend(["/healthz", "/livez", "/metrics", "/openapi/v2", "/openapi/v3", "/readyz"]);
        paths.sort_unstable();
        plain.insert(String::new(), json!({"paths": paths}));

        let aggregated = [("/api", core_items), ("/apis", named_items)].map(|(path, items)| {
            let list = json!({
                "kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items,
            });
            (path, Document::new(AGGREGATED, &list))
        });
        let plain = plain.into_iter().map(|(path, value)| (path, Document::new(JSON, &value))).collect();
        let kinds = served.routes.iter().map(|route| Arc::clone(&route.kind));
        let openapi = keelson_extensions::openapi::Documents::new(kinds);
        Self { served, openapi, plain, aggregated: aggregated.into() }
    }

    /// A v3 document that is asked for by its hash may be kept for ever. An outdated hash leads to the current one.
    async fn openapi_reply(self: Arc<Self>, path: &str, call: &Call<'_>) -> Result<Reply> {
        let link = match call.query.text("hash") {
            "" => None,
            _ => self.openapi.link(path),
        };
        if let Some(link) = &link
            && link.hash != call.query.text("hash")
            && call.head.method == Method::GET
        {
            let mut reply = reply::whole(StatusCode::MOVED_PERMANENTLY, JSON, "");
            reply
                .headers_mut()
                .insert(header::LOCATION, HeaderValue::try_from(&link.url).map_err(Status::internal)?);
            return Ok(reply);
        }

        let path = path.to_owned();
        let accept = media::text(&call.head.headers, header::ACCEPT).unwrap_or("").to_owned();
        // The first request for each builds it, which takes long enough to hold up others.
        let build = move || {
            let keelson_extensions::openapi::Document { media_type, bytes, hash } = self.openapi.get(&path, &accept)?;
            Some(Document { media_type, bytes: bytes.clone(), hash: hash.clone() })
        };
        let document = tokio::task::spawn_blocking(build).await.map_err(Status::internal)?;
        let mut reply = document.ok_or_else(Status::no_route)?.reply(call.head)?;
        if link.is_some() {
            reply.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("public, immutable"));
        }
        Ok(reply)
    }

    fn get(&self, path: &str, aggregated: bool) -> Option<&Document> {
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
    let all = kinds.iter().flat_map(|kind| [&kind.names].into_iter().chain(&kind.subresources));
    let describe = |names: &ApiResource| {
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
    let api_version = &kinds[0].names.api_version;
    let resources = all.map(describe).collect::<Value>();
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": resources})
}

fn aggregated_resource(kind: &Kind) -> Value {
    let response_kind = |names: &ApiResource| {
        let own = if kind.built_in_schema().is_some() {
            ("", "")
        } else {
            (names.group(), names.version())
        };
        let (group, version) = names.facts.get("group").zip(names.facts.get("version")).unwrap_or(own);
        json!({"group": group, "version": version, "kind": names.kind})
    };
    let subresource = |names: &ApiResource| {
        with_lists(names, json!({"subresource": names.plural.rsplit('/').next(), "responseKind": response_kind(names)}))
    };
    let mut resource = json!({
        "resource": kind.names.plural,
        "responseKind": response_kind(&kind.names),
        "scope": if kind.names.namespaced { "Namespaced" } else { "Cluster" },
        "singularResource": kind.names.facts.get("singularName"),
    });
    if !kind.subresources.is_empty() {
        resource.set("subresources", Value::from_iter(kind.subresources.iter().map(subresource)));
    }
    with_lists(&kind.names, resource)
}

fn with_lists(names: &ApiResource, mut resource: Value) -> Value {
    for key in ["verbs", "shortNames", "categories"].into_iter().filter(|key| names.facts.get(key).is_some()) {
        resource.set(key, Value::from_iter(names.facts.list(key)));
    }
    resource
}
