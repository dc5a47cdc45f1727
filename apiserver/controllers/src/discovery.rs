//! Which resources the API server serves, read from aggregated discovery.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_model::ValueExt;
use serde_json::Value;

use crate::client::{Client, Failure, Result};
use crate::paths;

const ACCEPT_AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
/// The only verbs that controllers ask about.
const VERBS: [&str; 4] = ["list", "watch", "delete", "deletecollection"];

/// What the API server served at one moment.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Discovery {
    /// By [`Resource::id`].
    pub resources: BTreeMap<String, Arc<Resource>>,
    /// The versions whose resources the server could not list, usually because an aggregated server is down.
    pub stale: Vec<GroupVersion>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct GroupVersion {
    pub group: String,
    pub version: String,
}

/// A resource, as the most preferred version that has it describes it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Resource {
    /// The plural and the group, such as `pods` or `deployments.apps`.
    pub id: String,
    pub group: String,
    pub plural: String,
    pub kind: String,
    /// Every version that has the resource, the preferred one first.
    pub versions: Vec<String>,
    pub namespaced: bool,
    /// Those of [`VERBS`] that the resource supports.
    pub verbs: Vec<&'static str>,
}

impl Discovery {
    pub async fn read(client: &Client) -> Result<Self> {
        let mut discovery = Self::default();
        for path in ["/api", "/apis"] {
            let groups = client.fetch(path, ACCEPT_AGGREGATED).await?;
            if groups["kind"] != "APIGroupDiscoveryList" {
                return Err(Failure::NoAggregatedDiscovery);
            }
            for group in groups["items"].items() {
                discovery.add_group(group);
            }
        }
        Ok(discovery)
    }

    /// Adds the resources of one `APIGroupDiscovery`, whose versions are in order of preference.
    fn add_group(&mut self, document: &Value) {
        let group = document["metadata"]["name"].text();
        let mut by_plural = BTreeMap::new();
        for version in document["versions"].items() {
            let version_name = version["version"].text();
            if version["freshness"] == "Stale" {
                self.stale.push(GroupVersion { group: group.into(), version: version_name.into() });
                continue;
            }
            for entry in version["resources"].items() {
                let resource = by_plural.entry(entry["resource"].text()).or_insert_with(|| Resource::new(group, entry));
                resource.versions.push(version_name.into());
            }
        }
        for resource in by_plural.into_values() {
            self.resources.insert(resource.id.clone(), Arc::new(resource));
        }
    }

    /// Takes over from an `earlier` discovery the resources that have not changed, so that their `Arc`s stay the same,
    /// and those that are missing only because their group is stale.
    pub fn inherit(&mut self, earlier: &Self) {
        for (id, old) in &earlier.resources {
            let keeps_old = match self.resources.get(id) {
                Some(new) => new == old,
                None => self.stale.iter().any(|stale| stale.group == old.group),
            };
            if keeps_old {
                self.resources.insert(id.clone(), old.clone());
            }
        }
    }

    pub fn by_kind(&self, api_version: &str, kind: &str) -> Option<&Arc<Resource>> {
        self.resources.values().find(|resource| resource.is_kind(api_version, kind))
    }
}

impl Resource {
    /// Reads one `APIResourceDiscovery`. The caller adds the versions.
    fn new(group: &str, entry: &Value) -> Self {
        let plural = entry["resource"].text();
        let is_supported = |verb: &&str| entry["verbs"].items().iter().any(|listed| listed == *verb);
        Self {
            id: if group.is_empty() {
                plural.into()
            } else {
                format!("{plural}.{group}")
            },
            group: group.into(),
            plural: plural.into(),
            kind: entry["responseKind"]["kind"].text().into(),
            versions: Vec::new(),
            namespaced: entry["scope"] == "Namespaced",
            verbs: VERBS.into_iter().filter(is_supported).collect(),
        }
    }

    pub fn supports(&self, verb: &str) -> bool {
        self.verbs.contains(&verb)
    }

    pub fn preferred_version(&self) -> &str {
        self.versions.first().map_or("", String::as_str)
    }

    /// The path of an object. `namespace` is ignored if the resource is cluster-scoped.
    pub fn object_path(&self, namespace: &str, name: &str) -> String {
        let namespace = if self.namespaced { namespace } else { "" };
        paths::object(&self.group_version_path(), namespace, &self.plural, name)
    }

    /// The path of a namespaced resource's objects in `namespace`.
    pub fn collection_path(&self, namespace: &str) -> String {
        paths::collection(&self.group_version_path(), namespace, &self.plural)
    }

    fn group_version_path(&self) -> String {
        match self.group.as_str() {
            "" => format!("/api/{}", self.preferred_version()),
            group => format!("/apis/{group}/{}", self.preferred_version()),
        }
    }

    /// Whether an object with this `apiVersion` and `kind` belongs to the resource.
    pub fn is_kind(&self, api_version: &str, kind: &str) -> bool {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        self.kind == kind && self.group == group && self.versions.iter().any(|served| served == version)
    }

    /// Whether the garbage collector and quotas track its objects. Events are too many, and expire by themselves.
    pub fn is_monitored(&self) -> bool {
        let is_event = matches!(self.id.as_str(), "events" | "events.events.k8s.io");
        self.supports("list") && self.supports("watch") && self.supports("delete") && !is_event
    }
}
