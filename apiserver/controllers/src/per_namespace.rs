//! Keeps one object in every namespace. The service account controller and the root CA publisher are both made of this.
//!
//! The keys in the queue are namespaces' names.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use keelson_model::ValueExt;
use parking_lot::Mutex;
use serde_json::Value;

use crate::client::{JSON, Result};
use crate::discovery::Resource;
use crate::informers::{Detail, Event};
use crate::queue::{Outcome, Queue, Requeue};
use crate::{Context, Controller, paths};

/// An object of the core group that every namespace must have.
pub struct RequiredObject {
    pub plural: &'static str,
    /// What is created in a namespace that lacks the object.
    pub template: Value,
    /// Returns a corrected copy of a stored object, or `None` if the object is fine.
    pub repair: fn(stored: &Value, template: &Value) -> Option<Value>,
}

pub struct PerNamespaceController {
    context: Arc<Context>,
    required: RequiredObject,
    /// Every namespace that is not being deleted, with the resource version at which its object was last found to be
    /// right. That is empty before the first check.
    checked_versions: Mutex<HashMap<Box<str>, Box<str>>>,
    queue: Queue,
}

impl Controller for PerNamespaceController {
    fn wants(&self, resource: &Resource) -> Option<Detail> {
        (resource.id == "namespaces" || resource.id == self.required.plural).then_some(Detail::Metadata)
    }

    fn observe(&self, resource: &Arc<Resource>, event: Event) {
        if resource.id == "namespaces" {
            self.observe_namespace(event);
        } else if resource.id == self.required.plural {
            self.observe_object(event);
        }
    }

    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn reconcile(&self, namespace: Arc<str>) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            if !self.checked_versions.lock().contains_key(&*namespace) {
                return Ok(Requeue::No);
            }
            match self.create_or_repair(&namespace).await {
                Ok(object) => {
                    if let Some(checked) = self.checked_versions.lock().get_mut(&*namespace) {
                        *checked = object["metadata"]["resourceVersion"].text().into();
                    }
                }
                Err(failure) if failure.has_cause("NamespaceTerminating") => {}
                // Another API server may not know the namespace yet, so even "not found" is tried again.
                Err(failure) => return Err(failure),
            }
            Ok(Requeue::No)
        })
    }
}

impl PerNamespaceController {
    pub fn new(context: Arc<Context>, required: RequiredObject) -> Self {
        Self { context, required, checked_versions: Mutex::default(), queue: Queue::default() }
    }

    fn object_name(&self) -> &str {
        self.required.template["metadata"]["name"].text()
    }

    fn observe_namespace(&self, event: Event) {
        let mut checked_versions = self.checked_versions.lock();
        match event {
            Event::ListStarted => checked_versions.clear(),
            Event::ListFinished => {}
            Event::Applied(namespace) if !namespace.metadata.is_deleting() => {
                let name = namespace.metadata.name.as_str();
                if !checked_versions.contains_key(name) {
                    checked_versions.insert(name.into(), "".into());
                    self.queue.add(name);
                }
            }
            Event::Applied(namespace) | Event::Deleted(namespace) => {
                checked_versions.remove(namespace.metadata.name.as_str());
            }
        }
    }

    fn observe_object(&self, event: Event) {
        match event {
            // A new list may hide a deletion in any namespace.
            Event::ListFinished => {
                for namespace in self.checked_versions.lock().keys() {
                    self.queue.add(namespace);
                }
            }
            Event::Applied(object) | Event::Deleted(object) if object.metadata.name == self.object_name() => {
                let namespace = object.metadata.namespace.as_str();
                let checked_versions = self.checked_versions.lock();
                let Some(checked) = checked_versions.get(namespace) else { return };
                if matches!(event, Event::Deleted(_)) || **checked != *object.metadata.resource_version {
                    self.queue.add(namespace);
                }
            }
            _ => {}
        }
    }

    /// Returns the namespace's object as it is afterwards.
    async fn create_or_repair(&self, namespace: &str) -> Result<Value> {
        let client = &self.context.client;
        let RequiredObject { plural, template, repair } = &self.required;
        let path = paths::object(paths::CORE, namespace, plural, self.object_name());
        let Some(stored) = client.get(&path, JSON).await? else {
            return client.create(&paths::collection(paths::CORE, namespace, plural), template).await;
        };
        match repair(&stored, template) {
            Some(repaired) => client.replace(&path, &repaired).await,
            None => Ok(stored),
        }
    }
}
