//! Keeps in every namespace the `default` service account, or the ConfigMap with the cluster's root certificates.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use keelson_model::ValueExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::api::{self, JSON, Result};
use crate::discovery::Resource;
use crate::informers::{Detail, Event};
use crate::queue::{Outcome, Queue};
use crate::{Context, Controller};

const DESCRIPTION: &str = "kubernetes.io/description";

pub struct Furnishing {
    context: Arc<Context>,
    plural: &'static str,
    wanted: Value,
    /// The namespaces that are not being deleted, each with the resource version of its object when last found right.
    namespaces: Mutex<HashMap<Box<str>, Box<str>>>,
    queue: Queue,
}

impl Furnishing {
    pub fn default_account(context: Arc<Context>) -> Self {
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}});
        Self::new(context, "serviceaccounts", account)
    }

    pub fn root_ca(context: Arc<Context>, certificates: &str) -> Self {
        let description = "The certificates that verify the API server at its addresses inside the cluster.";
        let metadata = json!({"name": "kube-root-ca.crt", "annotations": {DESCRIPTION: description}});
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"ca.crt": certificates}});
        Self::new(context, "configmaps", map)
    }

    fn new(context: Arc<Context>, plural: &'static str, wanted: Value) -> Self {
        Self { context, plural, wanted, namespaces: Mutex::default(), queue: Queue::default() }
    }

    fn name(&self) -> &str {
        self.wanted["metadata"]["name"].text()
    }

    /// Gives the object as it is afterwards.
    async fn provide(&self, namespace: &str) -> Result<Value> {
        let client = &self.context.client;
        let path = api::core(namespace, self.plural, self.name());
        let Some(mut found) = client.get(&path, JSON).await? else {
            return client.create(&api::core(namespace, self.plural, ""), &self.wanted).await;
        };
        let description = &self.wanted["metadata"]["annotations"][DESCRIPTION];
        // Any description will do, or we would fight kube-controller-manager over the wording.
        let described = description.is_null() || !found["metadata"]["annotations"][DESCRIPTION].text().is_empty();
        if described && found["data"] == self.wanted["data"] {
            return Ok(found);
        }
        found.set("data", self.wanted["data"].clone());
        found["metadata"]["annotations"].set_default(DESCRIPTION, description.clone());
        client.replace(&path, &found).await
    }
}

impl Controller for Furnishing {
    fn wants(&self, resource: &Resource) -> Option<Detail> {
        (resource.id == "namespaces" || resource.id == self.plural).then_some(Detail::Metadata)
    }

    fn observe(&self, resource: &Arc<Resource>, event: Event) {
        if resource.id == "namespaces" {
            let mut namespaces = self.namespaces.lock();
            match event {
                Event::Listing => namespaces.clear(),
                Event::Listed => {}
                Event::Present(object) if !object.metadata.is_deleting() => {
                    if !namespaces.contains_key(object.metadata.name.as_str()) {
                        namespaces.insert(object.metadata.name.as_str().into(), "".into());
                        self.queue.add(&object.metadata.name);
                    }
                }
                Event::Present(object) | Event::Deleted(object) => {
                    drop(namespaces.remove(object.metadata.name.as_str()))
                }
            }
        } else if resource.id == self.plural {
            match event {
                Event::Listed => self.namespaces.lock().keys().for_each(|namespace| self.queue.add(namespace)),
                Event::Present(object) | Event::Deleted(object) if object.metadata.name == self.name() => {
                    let namespace = object.metadata.namespace.as_str();
                    let version = &object.metadata.resource_version;
                    let deleted = matches!(event, Event::Deleted(_));
                    if self.namespaces.lock().get(namespace).is_some_and(|checked| deleted || **checked != **version) {
                        self.queue.add(namespace);
                    }
                }
                _ => {}
            }
        }
    }

    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn reconcile(&self, namespace: Arc<str>) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            if !self.namespaces.lock().contains_key(&*namespace) {
                return Ok(None);
            }
            match self.provide(&namespace).await {
                Ok(object) => {
                    if let Some(checked) = self.namespaces.lock().get_mut(&*namespace) {
                        *checked = object["metadata"]["resourceVersion"].text().into();
                    }
                }
                Err(failure) if failure.has_cause("NamespaceTerminating") => {}
                // Another API server may not know the namespace yet, so even "not found" is tried again.
                Err(failure) => return Err(failure),
            }
            Ok(None)
        })
    }
}
