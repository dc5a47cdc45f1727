//! Keeps claims, volumes and volume attributes classes from going while they are in use, by a finalizer.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use keelson_model::ValueExt;
use parking_lot::Mutex;
use serde_json::Value;

use crate::api::{self, JSON, Result};
use crate::discovery::Resource;
use crate::informers::{Detail, Event};
use crate::object::Metadata;
use crate::queue::{Outcome, Queue};
use crate::{Context, Controller, split_key};

/// Users change often, and each look at them is a list.
const AFTER_A_USER_CHANGED: Duration = Duration::from_millis(500);

/// A protected resource.
pub struct Ward {
    id: &'static str,
    root: &'static str,
    plural: &'static str,
    finalizer: &'static str,
    /// The core resources whose objects may use it, from its namespace if it has one.
    users: &'static [&'static str],
    /// Whether the first object uses the second.
    uses: fn(&Value, &Metadata) -> bool,
}

pub const CLAIMS: Ward = Ward {
    id: "persistentvolumeclaims",
    root: "/api/v1",
    plural: "persistentvolumeclaims",
    finalizer: "kubernetes.io/pvc-protection",
    users: &["pods"],
    uses: mounts,
};

/// A volume says by its own phase whether it is in use.
pub const VOLUMES: Ward = Ward {
    id: "persistentvolumes",
    root: "/api/v1",
    plural: "persistentvolumes",
    finalizer: "kubernetes.io/pv-protection",
    users: &[],
    uses: |_, _| false,
};

pub const CLASSES: Ward = Ward {
    id: "volumeattributesclasses.storage.k8s.io",
    root: "/apis/storage.k8s.io/v1",
    plural: "volumeattributesclasses",
    finalizer: "kubernetes.io/vac-protection",
    users: &["persistentvolumes", "persistentvolumeclaims"],
    uses: |user, class| keelson_kinds::quota::attributes_classes(user).contains(&class.name.as_str()),
};

pub struct Protection {
    context: Arc<Context>,
    ward: Ward,
    /// The keys of deleted objects that we may be holding back.
    held: Mutex<HashSet<Arc<str>>>,
    queue: Queue,
}

impl Controller for Protection {
    fn wants(&self, resource: &Resource) -> Option<Detail> {
        (resource.id == self.ward.id || self.ward.users.contains(&resource.id.as_str())).then_some(Detail::Metadata)
    }

    fn observe(&self, resource: &Arc<Resource>, event: Event) {
        if resource.id == self.ward.id {
            if let Event::Present(object) = event
                && object.metadata.is_deleting() == object.metadata.has_finalizer(self.ward.finalizer)
            {
                self.queue.add(&object.metadata.key());
            }
        } else if self.ward.users.contains(&resource.id.as_str()) {
            let namespace = match event {
                Event::Present(user) | Event::Deleted(user) => Some(user.metadata.namespace.as_str()),
                Event::Listing | Event::Listed => None,
            };
            for key in self.held.lock().iter() {
                let home = split_key(key).0;
                if home.is_empty() || namespace.is_none_or(|namespace| namespace == home) {
                    self.queue.add_after(key, AFTER_A_USER_CHANGED);
                }
            }
        }
    }

    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn reconcile(&self, key: Arc<str>) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            // Before the users are listed, so that one that goes meanwhile brings another turn.
            self.held.lock().insert(key.clone());
            if !self.holds(&key).await? {
                self.held.lock().remove(&key);
            }
            Ok(None)
        })
    }
}

impl Protection {
    pub fn new(context: Arc<Context>, ward: Ward) -> Self {
        Self { context, ward, held: Mutex::default(), queue: Queue::default() }
    }

    /// Adds or removes the finalizer. True if the object is deleted, and must stay for now.
    async fn holds(&self, key: &str) -> Result<bool> {
        let client = &self.context.client;
        let ward = &self.ward;
        let (namespace, name) = split_key(key);
        let path = api::path(ward.root, namespace, ward.plural, name);
        let Some(object) = client.get(&path, JSON).await? else {
            return Ok(false);
        };
        let metadata = Metadata::of(&object)?;
        let finalizers = match (metadata.is_deleting(), metadata.has_finalizer(ward.finalizer)) {
            (false, false) => metadata.finalizers.iter().map(String::as_str).chain([ward.finalizer]).collect(),
            (true, true) if self.is_used(&object, &metadata).await? => return Ok(true),
            (true, true) => metadata.finalizers_without(ward.finalizer),
            _ => return Ok(false),
        };
        client.set_metadata(&path, &metadata, "finalizers", finalizers).await?;
        Ok(false)
    }

    async fn is_used(&self, object: &Value, metadata: &Metadata) -> Result<bool> {
        let mut used = self.ward.users.is_empty() && object["status"]["phase"] == "Bound";
        for plural in self.ward.users {
            let mut look = |user: Value| used |= (self.ward.uses)(&user, metadata);
            let path = api::core(&metadata.namespace, plural, "");
            self.context.client.list(&path, JSON, &mut look).await?;
        }
        Ok(used)
    }
}

/// A pod that has no node yet cannot start with a deleted claim, so it does not count.
fn mounts(pod: &Value, claim: &Metadata) -> bool {
    let own = &pod["metadata"];
    let shut_down = !own["deletionTimestamp"].is_null() && own["deletionGracePeriodSeconds"] == 0;
    let made_for_it = claim.owner_references.iter().any(|owner| own["uid"] == owner.uid);
    let is_claim = |volume: &Value| match volume["ephemeral"].is_null() {
        true => volume["persistentVolumeClaim"]["claimName"] == claim.name,
        false => !shut_down && made_for_it && claim.name == format!("{}-{}", own["name"].text(), volume["name"].text()),
    };
    !pod["spec"]["nodeName"].text().is_empty() && pod["spec"]["volumes"].items().iter().any(is_claim)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_scheduled_pod_uses_a_claim() {
        let claim = Metadata::of(&json!({"metadata": {"name": "p-v", "ownerReferences": [{"uid": "1"}]}})).unwrap();
        let pod = |uid: &str, node: &str, volume: &Value| json!({"metadata": {"name": "p", "uid": uid}, "spec": {"nodeName": node, "volumes": [volume]}});
        let named = json!({"name": "x", "persistentVolumeClaim": {"claimName": "p-v"}});
        let ephemeral = json!({"name": "v", "ephemeral": {}});
        let pods = [pod("2", "n", &named), pod("2", "", &named), pod("1", "n", &ephemeral), pod("2", "n", &ephemeral)];
        assert_eq!(pods.map(|pod| mounts(&pod, &claim)), [true, false, true, false]);
    }
}
