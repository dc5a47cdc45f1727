//! Empties deleted namespaces, says in their conditions what remains, and then lets them go.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use http::Method;
use keelson_model::ValueExt;
use keelson_model::time::Time;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::api::{self, JSON, METADATA_LIST, Result, delete_options, unless_gone};
use crate::discovery::{Resource, Served};
use crate::informers::{Detail, Event};
use crate::object::Metadata;
use crate::queue::{Outcome, Queue};
use crate::{Context, Controller};

const FINALIZER: &str = "kubernetes";
/// kube-apiserver may admit a create for a moment after the deletion, until its cache of namespaces catches up.
const GRACE: Duration = Duration::from_secs(5);
/// How often a namespace that has not emptied is looked at, and how soon after something in it has gone.
const INTERVAL: Duration = Duration::from_secs(15);
const AFTER_A_DELETION: Duration = Duration::from_millis(500);
const RESOURCES_AT_ONCE: usize = 8;

pub struct Namespaces {
    context: Arc<Context>,
    queue: Queue,
    /// The namespaces that are past their grace, and wait for their content.
    emptying: Mutex<HashSet<Arc<str>>>,
}

/// What keeps a namespace from going.
#[derive(Default)]
struct Obstacles {
    discovery: Vec<String>,
    failures: Vec<String>,
    objects: BTreeMap<String, usize>,
    finalizers: BTreeMap<String, usize>,
}

impl Controller for Namespaces {
    fn wants(&self, resource: &Resource) -> Option<Detail> {
        (resource.id == "namespaces").then_some(Detail::Metadata)
    }

    fn observe(&self, resource: &Arc<Resource>, event: Event) {
        match event {
            Event::Present(object) if resource.id == "namespaces" && object.metadata.is_deleting() => {
                self.queue.add_after(&object.metadata.name, GRACE);
            }
            Event::Deleted(object) if self.emptying.lock().contains(object.metadata.namespace.as_str()) => {
                self.queue.add_after(&object.metadata.namespace, AFTER_A_DELETION);
            }
            _ => {}
        }
    }

    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn reconcile(&self, name: Arc<str>) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            let outcome = self.finish(&name).await;
            if matches!(outcome, Ok(None)) {
                self.emptying.lock().remove(&name);
            }
            outcome
        })
    }
}

impl Namespaces {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, queue: Queue::default(), emptying: Mutex::default() }
    }

    async fn finish(&self, name: &Arc<str>) -> Outcome {
        let client = &self.context.client;
        let path = api::core("", "namespaces", name);
        let Some(mut namespace) = client.get(&path, JSON).await? else {
            return Ok(None);
        };
        let mut finalizers = namespace["spec"]["finalizers"].items().to_vec();
        if namespace["metadata"]["deletionTimestamp"].is_null() || !finalizers.contains(&FINALIZER.into()) {
            return Ok(None);
        }
        self.emptying.lock().insert(name.clone());
        let obstacles = self.empty(name).await;
        let conditions = obstacles.conditions(namespace["status"]["conditions"].items());
        if namespace["status"]["conditions"].items() != conditions {
            namespace.set("status", json!({"phase": "Terminating", "conditions": conditions}));
            namespace = client.replace(&format!("{path}/status"), &namespace).await?;
        }
        if !obstacles.is_empty() {
            return Ok(Some(if obstacles.failures.is_empty() { INTERVAL } else { GRACE }));
        }
        finalizers.retain(|finalizer| finalizer != FINALIZER);
        namespace.set("spec", json!({"finalizers": finalizers}));
        unless_gone(client.replace(&format!("{path}/finalize"), &namespace).await)?;
        Ok(None)
    }

    async fn empty(&self, namespace: &str) -> Obstacles {
        let mut obstacles = Obstacles::default();
        // Read afresh: a resource that was missed would leave its objects to a later namespace of the same name.
        let served = Served::read(&self.context.client).await.unwrap_or_else(|failure| {
            obstacles.discovery.push(failure.to_string());
            Served::default()
        });
        let stale = served.stale.iter().map(|(group, version)| format!("{group}/{version} cannot be discovered"));
        obstacles.discovery.extend(stale);
        let deletable =
            |resource: &&Arc<Resource>| resource.namespaced && resource.allows("delete") && resource.allows("list");
        let (pods, others): (Vec<_>, Vec<_>) =
            served.resources.values().filter(deletable).partition(|resource| resource.id == "pods");
        // Pods go first, so that none runs on without its network policies.
        for resources in [pods, others] {
            for some in resources.chunks(RESOURCES_AT_ONCE) {
                let mut clearing = Vec::new();
                for resource in some {
                    clearing.push(self.clear(resource, namespace));
                }
                for (resource, left) in some.iter().zip(join_all(clearing).await) {
                    obstacles.add(resource, left);
                }
            }
            if !obstacles.objects.is_empty() || !obstacles.failures.is_empty() {
                break;
            }
        }
        obstacles
    }

    /// Deletes a resource's objects. Gives those that remain.
    async fn clear(&self, resource: &Resource, namespace: &str) -> Result<Vec<Metadata>> {
        let client = &self.context.client;
        let collection = resource.path(namespace, "");
        let found = self.list(&collection).await?;
        if found.iter().all(Metadata::awaits_removal) {
            return Ok(found);
        }
        let options = delete_options("Background");
        if resource.allows("deletecollection") {
            client.send(Method::DELETE, &collection, JSON, &options).await?;
        } else {
            for object in &found {
                let path = resource.path(namespace, &object.name);
                unless_gone(client.send(Method::DELETE, &path, JSON, &options).await)?;
            }
        }
        self.list(&collection).await
    }

    async fn list(&self, collection: &str) -> Result<Vec<Metadata>> {
        let mut objects = Vec::new();
        let mut keep = |object: Value| objects.push(Metadata::of(&object).unwrap_or_default());
        self.context.client.list(collection, METADATA_LIST, &mut keep).await?;
        Ok(objects)
    }
}

impl Obstacles {
    fn add(&mut self, resource: &Resource, left: Result<Vec<Metadata>>) {
        let objects = match left {
            Ok(objects) => objects,
            Err(failure) => return self.failures.push(format!("{}: {failure}", resource.id)),
        };
        for object in objects {
            *self.objects.entry(format!("{}.{}", resource.plural, resource.group)).or_default() += 1;
            object.finalizers.into_iter().for_each(|name| *self.finalizers.entry(name).or_default() += 1);
        }
    }

    fn is_empty(&self) -> bool {
        self.discovery.is_empty() && self.failures.is_empty() && self.objects.is_empty()
    }

    /// The namespace's conditions, with ours brought up to date. Scripts match upstream's reasons and messages.
    fn conditions(&self, old: &[Value]) -> Vec<Value> {
        let counted = |counts: &BTreeMap<String, usize>, link: &str| -> Vec<_> {
            counts.iter().map(|(name, count)| format!("{name} {link} {count} resource instances")).collect()
        };
        let failed = format!("Failed to delete all resource types, {} remaining", self.failures.len());
        let table = [
            (
                "NamespaceDeletionDiscoveryFailure",
                ("ResourcesDiscovered", "All resources successfully discovered"),
                ("DiscoveryFailed", "Discovery failed for some groups", self.discovery.clone()),
            ),
            (
                "NamespaceDeletionGroupVersionParsingFailure",
                ("ParsedGroupVersions", "All legacy kube types successfully parsed"),
                // Aggregated discovery gives groups and versions apart, so there is nothing to parse.
                ("", "", Vec::new()),
            ),
            (
                "NamespaceDeletionContentFailure",
                ("ContentDeleted", "All content successfully deleted, may be waiting on finalization"),
                ("ContentDeletionFailed", &failed, self.failures.clone()),
            ),
            (
                "NamespaceContentRemaining",
                ("ContentRemoved", "All content successfully removed"),
                ("SomeResourcesRemain", "Some resources are remaining", counted(&self.objects, "has")),
            ),
            (
                "NamespaceFinalizersRemaining",
                ("ContentHasNoFinalizers", "All content-preserving finalizers finished"),
                (
                    "SomeFinalizersRemain",
                    "Some content in the namespace has finalizers remaining",
                    counted(&self.finalizers, "in"),
                ),
            ),
        ];
        let mut conditions = old.to_vec();
        for (kind, fine, (reason, lead, problems)) in table {
            let (status, reason, message) = match problems.is_empty() {
                true => ("False", fine.0, fine.1.to_owned()),
                false => ("True", reason, format!("{lead}: {}", problems.join(", "))),
            };
            let mut new = json!({"type": kind, "status": status, "reason": reason, "message": message});
            let since = old.iter().find(|old| old["type"] == kind && old["status"] == status);
            let since = since.map_or_else(|| Time::now().text().into(), |old| old["lastTransitionTime"].clone());
            new["lastTransitionTime"] = since;
            match conditions.iter_mut().find(|old| old["type"] == kind) {
                Some(old) => *old = new,
                None => conditions.push(new),
            }
        }
        conditions
    }
}
