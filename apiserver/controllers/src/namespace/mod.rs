//! The namespace controller deletes the content of a deleted namespace, and then removes the namespace's finalizer.
//!
//! While content remains, the namespace's conditions say what it is. The keys in the queue are namespaces' names.

mod conditions;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use http::Method;
use keelson_model::ValueExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::conditions::Remaining;
use crate::client::{JSON, METADATA_LIST, Propagation, Result, delete_options, ignore_not_found};
use crate::discovery::{Discovery, Resource};
use crate::informers::{Detail, Event};
use crate::object::Metadata;
use crate::queue::{Outcome, Queue, Requeue};
use crate::{Context, Controller, paths};

/// This controller's entry in a namespace's `spec.finalizers`.
const FINALIZER: &str = "kubernetes";
/// How long to wait before deleting any content. kube-apiserver may still admit a create for a moment after the
/// namespace's deletion, until its cache of namespaces catches up.
const GRACE_PERIOD: Duration = Duration::from_secs(5);
/// When to look again at a namespace whose content waits for finalizers or grace periods.
const RECHECK_INTERVAL: Duration = Duration::from_secs(15);
/// When to look again at a namespace in which a deletion failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// When to look again at a namespace from which an object has just gone.
const RECHECK_AFTER_DELETION: Duration = Duration::from_millis(500);
const RESOURCES_AT_ONCE: usize = 8;

pub struct NamespaceController {
    context: Arc<Context>,
    queue: Queue,
    /// The namespaces that are past the grace period, and wait for their content to go.
    emptying: Mutex<HashSet<Arc<str>>>,
}

impl Controller for NamespaceController {
    fn wants(&self, resource: &Resource) -> Option<Detail> {
        (resource.id == "namespaces").then_some(Detail::Metadata)
    }

    fn observe(&self, resource: &Arc<Resource>, event: Event) {
        match event {
            Event::Applied(object) if resource.id == "namespaces" && object.metadata.is_deleting() => {
                self.queue.add_after(&object.metadata.name, GRACE_PERIOD);
            }
            Event::Deleted(object) if self.emptying.lock().contains(object.metadata.namespace.as_str()) => {
                self.queue.add_after(&object.metadata.namespace, RECHECK_AFTER_DELETION);
            }
            _ => {}
        }
    }

    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn reconcile(&self, name: Arc<str>) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            let outcome = self.empty_and_finalize(&name).await;
            if matches!(outcome, Ok(Requeue::No)) {
                self.emptying.lock().remove(&name);
            }
            outcome
        })
    }
}

impl NamespaceController {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, queue: Queue::default(), emptying: Mutex::default() }
    }

    async fn empty_and_finalize(&self, name: &Arc<str>) -> Outcome {
        let client = &self.context.client;
        let path = paths::object(paths::CORE, "", "namespaces", name);
        let Some(mut namespace) = client.get(&path, JSON).await? else {
            return Ok(Requeue::No);
        };
        let mut finalizers = namespace["spec"]["finalizers"].items().to_vec();
        if namespace["metadata"]["deletionTimestamp"].is_null() || !finalizers.contains(&FINALIZER.into()) {
            return Ok(Requeue::No);
        }

        self.emptying.lock().insert(name.clone());
        let remaining = self.delete_content(name).await;

        let old_conditions = namespace["status"]["conditions"].items();
        let conditions = remaining.update_conditions(old_conditions);
        if old_conditions != conditions {
            namespace.set("status", json!({"phase": "Terminating", "conditions": conditions}));
            namespace = client.replace(&format!("{path}/status"), &namespace).await?;
        }
        if remaining.has_deletion_failures() {
            return Ok(Requeue::After(RETRY_INTERVAL));
        }
        if !remaining.is_nothing() {
            return Ok(Requeue::After(RECHECK_INTERVAL));
        }

        finalizers.retain(|finalizer| finalizer != FINALIZER);
        namespace.set("spec", json!({"finalizers": finalizers}));
        ignore_not_found(client.replace(&format!("{path}/finalize"), &namespace).await)?;
        Ok(Requeue::No)
    }

    async fn delete_content(&self, namespace: &str) -> Remaining {
        let mut remaining = Remaining::default();
        // Discovery is read afresh: a resource that was missed would leave its objects to a later namespace of the
        // same name.
        let discovery = match Discovery::read(&self.context.client).await {
            Ok(discovery) => discovery,
            Err(failure) => {
                remaining.add_discovery_failure(failure.to_string());
                return remaining;
            }
        };
        for stale in &discovery.stale {
            remaining.add_discovery_failure(format!("{}/{} cannot be discovered", stale.group, stale.version));
        }

        let (pods, others): (Vec<_>, Vec<_>) = discovery
            .resources
            .values()
            .filter(|resource| resource.namespaced && resource.supports("delete") && resource.supports("list"))
            .partition(|resource| resource.id == "pods");
        // Pods must be gone first, so that none runs on without its network policies.
        self.delete_resources(&pods, namespace, &mut remaining).await;
        if !remaining.has_objects() && !remaining.has_deletion_failures() {
            self.delete_resources(&others, namespace, &mut remaining).await;
        }
        remaining
    }

    async fn delete_resources(&self, resources: &[&Arc<Resource>], namespace: &str, remaining: &mut Remaining) {
        for batch in resources.chunks(RESOURCES_AT_ONCE) {
            let mut deletions = Vec::new();
            for resource in batch {
                deletions.push(self.delete_objects(resource, namespace));
            }
            for (resource, result) in batch.iter().zip(join_all(deletions).await) {
                match result {
                    Ok(objects) => remaining.add_objects(resource, objects),
                    Err(failure) => remaining.add_deletion_failure(resource, &failure),
                }
            }
        }
    }

    /// Deletes one resource's objects in `namespace`, and returns those that remain.
    async fn delete_objects(&self, resource: &Resource, namespace: &str) -> Result<Vec<Metadata>> {
        let client = &self.context.client;
        let collection = resource.collection_path(namespace);
        let objects = self.list(&collection).await?;
        if objects.iter().all(Metadata::awaits_removal) {
            return Ok(objects);
        }

        let options = delete_options(Propagation::Background);
        if resource.supports("deletecollection") {
            client.send(Method::DELETE, &collection, JSON, &options).await?;
        } else {
            for object in &objects {
                let path = resource.object_path(namespace, &object.name);
                ignore_not_found(client.send(Method::DELETE, &path, JSON, &options).await)?;
            }
        }
        self.list(&collection).await
    }

    async fn list(&self, collection: &str) -> Result<Vec<Metadata>> {
        let mut objects = Vec::new();
        let mut collect = |object: Value| objects.push(Metadata::of(&object).unwrap_or_default());
        self.context.client.list(collection, METADATA_LIST, &mut collect).await?;
        Ok(objects)
    }
}
