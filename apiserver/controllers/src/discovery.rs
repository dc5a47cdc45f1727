//! What the API server serves, from aggregated discovery.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::Method;
use keelson_model::ValueExt;
use serde_json::Value;

use crate::api::{self, Client, Failure, Result};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// A resource, at the most preferred version that has it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Resource {
    /// Such as `pods` or `deployments.apps`.
    pub id: String,
    pub group: String,
    pub plural: String,
    pub kind: String,
    /// Every version that has it, the preferred one first.
    pub versions: Vec<String>,
    pub namespaced: bool,
    pub verbs: Vec<&'static str>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Served {
    pub resources: BTreeMap<String, Arc<Resource>>,
    /// The groups and versions whose resources the server could not tell.
    pub stale: Vec<(String, String)>,
}

impl Resource {
    pub fn allows(&self, verb: &str) -> bool {
        self.verbs.contains(&verb)
    }

    pub fn version(&self) -> &str {
        self.versions.first().map_or("", String::as_str)
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        let root = match self.group.as_str() {
            "" => format!("/api/{}", self.version()),
            group => format!("/apis/{group}/{}", self.version()),
        };
        api::path(&root, if self.namespaced { namespace } else { "" }, &self.plural, name)
    }

    pub fn is_kind(&self, api_version: &str, kind: &str) -> bool {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        self.kind == kind && self.group == group && self.versions.iter().any(|served| served == version)
    }

    /// Whether the collector and quotas follow its objects. Events are too many, and expire by themselves.
    pub fn is_followed(&self) -> bool {
        ["list", "watch", "delete"].iter().all(|verb| self.allows(verb))
            && !matches!(self.id.as_str(), "events" | "events.events.k8s.io")
    }
}

impl Served {
    pub async fn read(client: &Client) -> Result<Self> {
        let mut served = Self::default();
        for path in ["/api", "/apis"] {
            let answer = client.send(Method::GET, path, AGGREGATED, &Value::Null).await?;
            if answer["kind"] != "APIGroupDiscoveryList" {
                return Err(Failure::Other("the API server has no aggregated discovery".into()));
            }
            answer["items"].items().iter().for_each(|group| served.add_group(group));
        }
        Ok(served)
    }

    fn add_group(&mut self, listed: &Value) {
        let group = listed["metadata"]["name"].text();
        let mut resources = BTreeMap::<_, Resource>::new();
        for version in listed["versions"].items() {
            let name = version["version"].text();
            if version["freshness"] == "Stale" {
                self.stale.push((group.into(), name.into()));
                continue;
            }
            for entry in version["resources"].items() {
                let plural = entry["resource"].text();
                let allowed = |verb: &&str| entry["verbs"].items().iter().any(|listed| listed == *verb);
                let resource = resources.entry(plural).or_insert_with(|| Resource {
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
                    verbs: ["list", "watch", "delete", "deletecollection"].into_iter().filter(allowed).collect(),
                });
                resource.versions.push(name.into());
            }
        }
        self.resources
            .extend(resources.into_values().map(|resource| (resource.id.clone(), Arc::new(resource))));
    }

    /// Keeps what was known of a group that cannot be asked now, and shares the resources that have not changed.
    pub fn inherit(&mut self, earlier: &Self) {
        for (id, old) in &earlier.resources {
            let stale = self.stale.iter().any(|stale| stale.0 == old.group);
            if self.resources.get(id).map_or(stale, |new| new == old) {
                self.resources.insert(id.clone(), old.clone());
            }
        }
    }

    pub fn by_kind(&self, api_version: &str, kind: &str) -> Option<&Arc<Resource>> {
        self.resources.values().find(|resource| resource.is_kind(api_version, kind))
    }
}
