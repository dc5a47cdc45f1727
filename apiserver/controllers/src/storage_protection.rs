//! The PVC, PV and VolumeAttributesClass protection controllers. Each keeps a finalizer on its objects, and removes it
//! from a deleted object only once nothing uses that object.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use keelson_kinds::quota::attributes_classes;
use keelson_model::ValueExt;
use parking_lot::Mutex;
use serde_json::Value;

use crate::client::{JSON, Result};
use crate::discovery::Resource;
use crate::informers::{Detail, Event};
use crate::object::{Metadata, split_key};
use crate::queue::{Outcome, Queue, Requeue};
use crate::{Context, Controller, paths};

/// Consumers such as pods change often, and each check lists them. After this delay, one check serves many changes.
const BATCH_DELAY: Duration = Duration::from_millis(500);

/// What differs between the three controllers.
pub struct ProtectedResource {
    /// As in [`Resource::id`].
    id: &'static str,
    group_version: &'static str,
    plural: &'static str,
    finalizer: &'static str,
    usage: Usage,
}

/// How to tell that a protected object is in use.
enum Usage {
    /// The object's own phase is `Bound`.
    BoundPhase,
    /// Some other object refers to it, from the same namespace if it has one.
    Consumers {
        /// The core resources whose objects may do so.
        plurals: &'static [&'static str],
        uses: fn(consumer: &Value, protected: &Metadata) -> bool,
    },
}

pub const PERSISTENT_VOLUME_CLAIMS: ProtectedResource = ProtectedResource {
    id: "persistentvolumeclaims",
    group_version: paths::CORE,
    plural: "persistentvolumeclaims",
    finalizer: "kubernetes.io/pvc-protection",
    usage: Usage::Consumers { plurals: &["pods"], uses: pod_uses_claim },
};

pub const PERSISTENT_VOLUMES: ProtectedResource = ProtectedResource {
    id: "persistentvolumes",
    group_version: paths::CORE,
    plural: "persistentvolumes",
    finalizer: "kubernetes.io/pv-protection",
    usage: Usage::BoundPhase,
};

pub const VOLUME_ATTRIBUTES_CLASSES: ProtectedResource = ProtectedResource {
    id: "volumeattributesclasses.storage.k8s.io",
    group_version: "/apis/storage.k8s.io/v1",
    plural: "volumeattributesclasses",
    finalizer: "kubernetes.io/vac-protection",
    usage: Usage::Consumers { plurals: &["persistentvolumes", "persistentvolumeclaims"], uses: uses_attributes_class },
};

impl ProtectedResource {
    fn is_consumed_by(&self, resource: &Resource) -> bool {
        matches!(self.usage, Usage::Consumers { plurals, .. } if plurals.contains(&resource.id.as_str()))
    }
}

pub struct ProtectionController {
    context: Arc<Context>,
    protected: ProtectedResource,
    /// The keys of the deleted objects that the finalizer may be holding back.
    held_back: Mutex<HashSet<Arc<str>>>,
    queue: Queue,
}

impl Controller for ProtectionController {
    fn wants(&self, resource: &Resource) -> Option<Detail> {
        (resource.id == self.protected.id || self.protected.is_consumed_by(resource)).then_some(Detail::Metadata)
    }

    fn observe(&self, resource: &Arc<Resource>, event: Event) {
        if resource.id == self.protected.id {
            let Event::Applied(object) = event else { return };
            // The finalizer belongs on exactly the objects that are not being deleted.
            let needs_finalizer = !object.metadata.is_deleting();
            if needs_finalizer != object.metadata.has_finalizer(self.protected.finalizer) {
                self.queue.add(&object.metadata.key());
            }
        } else if self.protected.is_consumed_by(resource) {
            self.observe_consumer(event);
        }
    }

    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn reconcile(&self, key: Arc<str>) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            // The key is noted before the consumers are listed, so that one that goes meanwhile brings another turn.
            self.held_back.lock().insert(key.clone());
            let is_held_back = self.sync_finalizer(&key).await?;
            if !is_held_back {
                self.held_back.lock().remove(&key);
            }
            Ok(Requeue::No)
        })
    }
}

impl ProtectionController {
    pub fn new(context: Arc<Context>, protected: ProtectedResource) -> Self {
        Self { context, protected, held_back: Mutex::default(), queue: Queue::default() }
    }

    /// Queues the held-back objects that this event may have freed.
    fn observe_consumer(&self, event: Event) {
        let changed_namespace = match event {
            Event::Applied(consumer) | Event::Deleted(consumer) => Some(consumer.metadata.namespace.as_str()),
            // A list may hide changes in any namespace.
            Event::ListStarted | Event::ListFinished => None,
        };
        for key in self.held_back.lock().iter() {
            let (namespace, _) = split_key(key);
            if namespace.is_empty() || changed_namespace.is_none_or(|changed| changed == namespace) {
                self.queue.add_after(key, BATCH_DELAY);
            }
        }
    }

    /// Adds or removes the finalizer. Returns true if the object is deleted but still in use, and so must stay.
    async fn sync_finalizer(&self, key: &str) -> Result<bool> {
        let client = &self.context.client;
        let ProtectedResource { group_version, plural, finalizer, .. } = self.protected;
        let (namespace, name) = split_key(key);
        let path = paths::object(group_version, namespace, plural, name);
        let Some(object) = client.get(&path, JSON).await? else {
            return Ok(false);
        };

        let metadata = Metadata::of(&object)?;
        let has_finalizer = metadata.has_finalizer(finalizer);
        if !metadata.is_deleting() && !has_finalizer {
            client.set_metadata(&path, &metadata, "finalizers", metadata.finalizers_with(finalizer)).await?;
        } else if metadata.is_deleting() && has_finalizer {
            if self.is_in_use(&object, &metadata).await? {
                return Ok(true);
            }
            client
                .set_metadata(&path, &metadata, "finalizers", metadata.finalizers_without(finalizer))
                .await?;
        }
        Ok(false)
    }

    async fn is_in_use(&self, object: &Value, metadata: &Metadata) -> Result<bool> {
        let Usage::Consumers { plurals, uses } = self.protected.usage else {
            return Ok(object["status"]["phase"] == "Bound");
        };
        let mut in_use = false;
        for plural in plurals {
            let path = paths::collection(paths::CORE, &metadata.namespace, plural);
            self.context
                .client
                .list(&path, JSON, &mut |consumer| in_use |= uses(&consumer, metadata))
                .await?;
        }
        Ok(in_use)
    }
}

fn uses_attributes_class(volume_or_claim: &Value, class: &Metadata) -> bool {
    attributes_classes(volume_or_claim).contains(&class.name.as_str())
}

fn pod_uses_claim(pod: &Value, claim: &Metadata) -> bool {
    // A pod that has no node yet cannot start with a deleted claim, so it does not count.
    if pod["spec"]["nodeName"].text().is_empty() {
        return false;
    }
    let metadata = &pod["metadata"];
    let is_shut_down = !metadata["deletionTimestamp"].is_null() && metadata["deletionGracePeriodSeconds"] == 0;
    let owns_claim = claim.owner_references.iter().any(|owner| metadata["uid"] == owner.uid);
    pod["spec"]["volumes"].items().iter().any(|volume| {
        if volume["ephemeral"].is_null() {
            return volume["persistentVolumeClaim"]["claimName"] == claim.name;
        }
        // The claim of an ephemeral volume is named after the pod and the volume.
        !is_shut_down && owns_claim && claim.name == format!("{}-{}", metadata["name"].text(), volume["name"].text())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_scheduled_pod_uses_a_claim() {
        let claim = Metadata::of(&json!({"metadata": {"name": "p-v", "ownerReferences": [{"uid": "1"}]}})).unwrap();
        let pod = |uid: &str, node: &str, volume: &Value| {
            let spec = json!({"nodeName": node, "volumes": [volume]});
            json!({"metadata": {"name": "p", "uid": uid}, "spec": spec})
        };
        let named = json!({"name": "x", "persistentVolumeClaim": {"claimName": "p-v"}});
        let ephemeral = json!({"name": "v", "ephemeral": {}});
        let pods = [pod("2", "n", &named), pod("2", "", &named), pod("1", "n", &ephemeral), pod("2", "n", &ephemeral)];
        assert_eq!(pods.map(|pod| pod_uses_claim(&pod, &claim)), [true, false, true, false]);
    }
}
