//! The documents by which a client learns what is served: `/version`, plain and aggregated discovery, and OpenAPI.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::env::consts::{ARCH, OS};
use std::net::SocketAddr;
use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode, header};
use keelson_extensions::crd::version_rank;
use keelson_extensions::openapi;
use keelson_kinds::Kind;
use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_model::table::ApiResource;
use keelson_storage::{Catalog, Served};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::call::Call;
use super::media::{self, JSON};
use super::reply::{self, Document, Reply};
use super::{accept, route};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
/// The paths that `/` lists besides those of discovery.
const OTHER_PATHS: [&str; 6] = ["/healthz", "/livez", "/metrics", "/openapi/v2", "/openapi/v3", "/readyz"];

/// Serves the documents. They are built when first asked for, and again after what is served has changed.
pub struct Discovery {
    /// The address that `/api` gives as the server's.
    address: SocketAddr,
    documents: Mutex<Option<Arc<Documents>>>,
}

/// The documents that describe one state of the catalog.
struct Documents {
    served: Arc<Served>,
    /// By path, without a trailing slash.
    plain: BTreeMap<String, Document>,
    /// What `/api` and `/apis` give to a client that asks for aggregated discovery.
    aggregated: BTreeMap<&'static str, Document>,
    openapi: openapi::Documents,
}

struct ApiGroup<'a> {
    /// Empty for the core group.
    name: &'a str,
    /// The preferred version comes first.
    versions: Vec<GroupVersion<'a>>,
}

struct GroupVersion<'a> {
    version: &'a str,
    /// Never empty.
    kinds: Vec<&'a Kind>,
}

impl Discovery {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, documents: Mutex::default() }
    }

    /// Drops the documents, unless they describe what is served now.
    pub async fn drop_if_outdated(&self, catalog: &Catalog) {
        let mut documents = self.documents.lock().await;
        documents.take_if(|documents| !Arc::ptr_eq(&documents.served, &catalog.served()));
    }

    /// Answers a request for any path that no other handler has claimed.
    pub async fn reply(&self, catalog: &Catalog, path: &str, call: &Call<'_>) -> Result<Reply> {
        let documents = self.current(catalog).await;
        if path.starts_with("/openapi/") {
            return documents.openapi_reply(path, call).await;
        }
        let document = match documents.aggregated.get(path) {
            Some(aggregated) if accept::wants_aggregated_discovery(&call.head.headers) => aggregated,
            _ => documents.plain.get(path).ok_or_else(|| route::unknown_path(catalog, path))?,
        };
        document.reply(call.head)
    }

    async fn current(&self, catalog: &Catalog) -> Arc<Documents> {
        let mut cached = self.documents.lock().await;
        let served = catalog.served();
        cached.take_if(|documents| !Arc::ptr_eq(&documents.served, &served));
        if let Some(documents) = &*cached {
            return Arc::clone(documents);
        }
        keelson_offload::expect_costly().await;
        Arc::clone(cached.insert(Arc::new(Documents::new(served, self.address))))
    }
}

impl Documents {
    fn new(served: Arc<Served>, address: SocketAddr) -> Self {
        let groups = api_groups(&served);
        let plain = plain_documents(&groups, address)
            .into_iter()
            .map(|(path, value)| (path, Document::new(JSON, &value)))
            .collect();
        let aggregated = BTreeMap::from([
            ("/api", aggregated_document(groups.iter().filter(|group| group.name.is_empty()))),
            ("/apis", aggregated_document(groups.iter().filter(|group| !group.name.is_empty()))),
        ]);
        let openapi = openapi::Documents::new(served.routes.iter().map(|route| Arc::clone(&route.kind)));
        Self { served, plain, aggregated, openapi }
    }

    /// A client may keep a v3 document for ever if it asked by hash. An outdated hash is redirected to the current one.
    async fn openapi_reply(self: Arc<Self>, path: &str, call: &Call<'_>) -> Result<Reply> {
        let asked_hash = call.query.text("hash");
        let link = if asked_hash.is_empty() { None } else { self.openapi.link(path) };
        if let Some(link) = &link
            && link.hash != asked_hash
            && call.head.method == Method::GET
        {
            let location = HeaderValue::try_from(&link.url).map_err(Status::internal)?;
            let mut reply = reply::whole(StatusCode::MOVED_PERMANENTLY, JSON, "");
            reply.headers_mut().insert(header::LOCATION, location);
            return Ok(reply);
        }

        let path = path.to_owned();
        let accept = media::header_text(&call.head.headers, header::ACCEPT).unwrap_or_default().to_owned();
        // The first request for a document builds it, which takes long enough to hold up other requests.
        let build = move || {
            let openapi::Document { media_type, bytes, hash } = self.openapi.get(&path, &accept)?;
            Some(Document { media_type, bytes: bytes.clone(), hash: hash.clone() })
        };
        let document = tokio::task::spawn_blocking(build).await.map_err(Status::internal)?;
        let mut reply = document.ok_or_else(Status::no_route)?.reply(call.head)?;
        if link.is_some() {
            reply.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("public, immutable"));
        }
        Ok(reply)
    }
}

/// The built-in groups in upstream's order, and then the custom ones by name.
fn api_groups(served: &Served) -> Vec<ApiGroup<'_>> {
    let mut positions = BTreeMap::new();
    let mut kinds_by_group = BTreeMap::<&str, BTreeMap<&str, Vec<&Kind>>>::new();
    for (position, route) in served.routes.iter().enumerate() {
        let kind = &*route.kind;
        let is_built_in = kind.built_in_schema().is_some();
        positions.entry(kind.group()).or_insert(if is_built_in { position } else { usize::MAX });
        kinds_by_group.entry(kind.group()).or_default().entry(kind.version()).or_default().push(kind);
    }

    let mut groups = Vec::new();
    for (name, kinds_by_version) in kinds_by_group {
        let mut versions: Vec<_> =
            kinds_by_version.into_iter().map(|(version, kinds)| GroupVersion { version, kinds }).collect();
        versions.sort_by_key(|entry| Reverse(version_rank(entry.version)));
        groups.push(ApiGroup { name, versions });
    }
    // Both sorts are stable, so what ranks the same stays in the order of its names.
    groups.sort_by_key(|group| positions[group.name]);
    groups
}

/// The documents of plain discovery, by path.
fn plain_documents(groups: &[ApiGroup], address: SocketAddr) -> BTreeMap<String, Value> {
    let mut documents = BTreeMap::from([("/version".to_owned(), version())]);
    let mut named_groups = Vec::new();
    for group in groups {
        let mut versions = Vec::new();
        for GroupVersion { version, kinds } in &group.versions {
            let names = &kinds[0].names;
            documents.insert(names.root(), resource_list(kinds));
            versions.push(json!({"groupVersion": names.api_version, "version": version}));
        }
        if group.name.is_empty() {
            continue;
        }
        let mut api_group = json!({"name": group.name, "versions": versions, "preferredVersion": versions[0]});
        named_groups.push(api_group.clone());
        api_group.set("kind", "APIGroup");
        api_group.set("apiVersion", "v1");
        documents.insert(format!("/apis/{}", group.name), api_group);
    }

    let addresses = [json!({"clientCIDR": "0.0.0.0/0", "serverAddress": address.to_string()})];
    let core = json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": addresses});
    documents.insert("/api".to_owned(), core);
    documents.insert("/apis".to_owned(), json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": named_groups}));

    let mut paths: Vec<_> = documents.keys().map(String::as_str).chain(OTHER_PATHS).collect();
    paths.sort_unstable();
    documents.insert(String::new(), json!({"paths": paths}));
    documents
}

fn aggregated_document<'a>(groups: impl Iterator<Item = &'a ApiGroup<'a>>) -> Document {
    let mut items = Vec::new();
    for group in groups {
        let mut versions = Vec::new();
        for GroupVersion { version, kinds } in &group.versions {
            let resources: Value = kinds.iter().copied().map(aggregated_resource).collect();
            versions.push(json!({"version": version, "resources": resources, "freshness": "Current"}));
        }
        let metadata = if group.name.is_empty() {
            json!({})
        } else {
            json!({"name": group.name})
        };
        items.push(json!({"metadata": metadata, "versions": versions}));
    }
    let list = json!({
        "kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items,
    });
    Document::new(AGGREGATED, &list)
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

/// The `APIResourceList` of one group and version.
fn resource_list(kinds: &[&Kind]) -> Value {
    let mut resources = Vec::new();
    for kind in kinds {
        resources.push(plain_resource(&kind.names));
        resources.extend(kind.subresources.iter().map(plain_resource));
    }
    let api_version = &kinds[0].names.api_version;
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": resources})
}

fn plain_resource(names: &ApiResource) -> Value {
    let mut resource = json!({
        "name": names.plural,
        "singularName": names.facts.get("singularName").unwrap_or_default(),
        "namespaced": names.namespaced,
        "kind": names.kind,
    });
    add_lists(&mut resource, names);
    for key in ["group", "version", "storageVersionHash"] {
        resource.set(key, names.facts.get(key));
    }
    resource
}

fn aggregated_resource(kind: &Kind) -> Value {
    let mut resource = json!({
        "resource": kind.names.plural,
        "responseKind": response_kind(kind, &kind.names),
        "scope": if kind.names.namespaced { "Namespaced" } else { "Cluster" },
        "singularResource": kind.names.facts.get("singularName"),
    });
    add_lists(&mut resource, &kind.names);

    let mut subresources = Vec::new();
    for names in &kind.subresources {
        let name = names.plural.rsplit('/').next();
        let mut subresource = json!({"subresource": name, "responseKind": response_kind(kind, names)});
        add_lists(&mut subresource, names);
        subresources.push(subresource);
    }
    if !subresources.is_empty() {
        resource.set("subresources", subresources);
    }
    resource
}

/// The type of what `kind`, or one of its subresources, answers with.
fn response_kind(kind: &Kind, names: &ApiResource) -> Value {
    let (group, version) = match (names.facts.get("group"), names.facts.get("version")) {
        (Some(group), Some(version)) => (group, version),
        // For a built-in kind, upstream leaves these empty unless they differ from the resource's own.
        _ if kind.built_in_schema().is_some() => ("", ""),
        _ => (names.group(), names.version()),
    };
    json!({"group": group, "version": version, "kind": names.kind})
}

/// Adds those of the verbs, short names and categories that the resource has.
fn add_lists(resource: &mut Value, names: &ApiResource) {
    for key in ["verbs", "shortNames", "categories"] {
        if names.facts.get(key).is_some() {
            resource.set(key, Value::from_iter(names.facts.list(key)));
        }
    }
}
