//! The garbage collector deletes objects whose owners are gone, and carries out Foreground and Orphan deletions.
//!
//! An object is deleted only after it and each of its owners were read from the API server, and only on condition that
//! it has not changed since. The keys in the queue are UIDs.

mod graph;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use http::StatusCode;
use keelson_model::ValueExt;
use parking_lot::Mutex;
use serde_json::Value;

use self::graph::{FOREGROUND_FINALIZER, Graph, Location, ORPHAN_FINALIZER, PendingDeletion, Uid};
use crate::client::{Failure, METADATA, Propagation, Result};
use crate::discovery::{Discovery, Resource};
use crate::informers::{Detail, Event};
use crate::object::{Metadata, OwnerReference};
use crate::queue::{Outcome, Queue, Requeue};
use crate::{Context, Controller};

/// Watches of different resources are not in step. This delay lets the creation of a dependent arrive before the
/// deletion of its owner is finished.
const WATCH_SKEW: Duration = Duration::from_millis(100);
/// When to look at an owner again after orphaning its dependents, if no event asks for that sooner.
const RECHECK_AFTER_ORPHANING: Duration = Duration::from_secs(1);
const ORPHANS_AT_ONCE: usize = 16;

pub struct GarbageCollector {
    context: Arc<Context>,
    graph: Mutex<Graph>,
    discovery: Mutex<Arc<Discovery>>,
    queue: Queue,
}

/// What a read found out about one owner.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OwnerState {
    Exists,
    /// The owner is being deleted in the foreground, and waits for its dependents to go.
    WaitingForDependents,
    Gone,
    /// A cluster-scoped object names a namespaced owner, so there is no namespace in which to look.
    Unresolvable,
}

/// An object's metadata as it was just read.
struct LiveObject {
    metadata: Metadata,
    /// The owner references with all their fields, for writing some of them back. They are in the order of
    /// `metadata`'s.
    raw_references: Value,
}

impl Controller for GarbageCollector {
    fn wants(&self, resource: &Resource) -> Option<Detail> {
        resource.is_monitored().then_some(Detail::Metadata)
    }

    fn observe(&self, resource: &Arc<Resource>, event: Event) {
        let mut graph = self.graph.lock();
        for uid in graph.observe(resource, event) {
            let delay = if graph.pending_deletion(&uid).is_some() {
                WATCH_SKEW
            } else {
                Duration::ZERO
            };
            self.queue.add_after(&uid, delay);
        }
    }

    fn discovered(&self, discovery: &Arc<Discovery>) {
        *self.discovery.lock() = discovery.clone();
        self.queue.retry_failures();
    }

    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn reconcile(&self, uid: Arc<str>) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            let (location, pending_deletion) = {
                let graph = self.graph.lock();
                (graph.location(&uid), graph.pending_deletion(&uid))
            };
            let Some(location) = location else { return Ok(Requeue::No) };
            match pending_deletion {
                Some(PendingDeletion::Foreground) => self.finish_foreground_deletion(&uid, &location).await,
                Some(PendingDeletion::Orphan) => self.finish_orphan_deletion(&uid, &location).await,
                None if self.graph.lock().all_owners_exist(&uid) => Ok(Requeue::No),
                None => self.attempt_to_delete(&uid, &location).await,
            }
        })
    }
}

impl GarbageCollector {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, graph: Mutex::default(), discovery: Mutex::default(), queue: Queue::default() }
    }

    /// Reads the object with this UID. Returns `None` if it is gone, or another object has taken its name.
    async fn read(&self, uid: &str, path: &str) -> Result<Option<LiveObject>> {
        match self.context.client.get(path, METADATA).await? {
            Some(mut object) if object["metadata"]["uid"] == uid => {
                let metadata = Metadata::of(&object)?;
                Ok(Some(LiveObject { metadata, raw_references: object["metadata"].take_field("ownerReferences") }))
            }
            _ => Ok(None),
        }
    }

    /// Deletes an object that has no owner left. If some owner remains, drops the references to the others instead.
    async fn attempt_to_delete(&self, uid: &str, location: &Location) -> Outcome {
        let client = &self.context.client;
        let path = location.path();
        let Some(LiveObject { metadata, raw_references }) = self.read(uid, &path).await? else {
            return Ok(Requeue::No);
        };
        if metadata.awaits_removal() {
            return Ok(Requeue::No);
        }

        let mut owners = Vec::new();
        for reference in &metadata.owner_references {
            owners.push(self.owner_state(reference, &metadata.namespace).await?);
        }
        if owners.contains(&OwnerState::Unresolvable) {
            tracing::warn!(?path, "a cluster-scoped object has a namespaced owner, and will not be collected");
            return Ok(Requeue::No);
        }
        // This also holds for an object that no longer has any owner reference.
        if owners.iter().all(|owner| *owner == OwnerState::Exists) {
            return Ok(Requeue::No);
        }
        if owners.contains(&OwnerState::Exists) {
            let references = raw_references.items().iter().zip(owners);
            let kept = references.filter(|(_, owner)| *owner == OwnerState::Exists);
            let kept = kept.map(|(reference, _)| reference.clone()).collect();
            client.set_metadata(&path, &metadata, "ownerReferences", kept).await?;
            return Ok(Requeue::No);
        }

        // An owner that waits for this object must also wait for this object's dependents, so those must be known.
        let is_awaited = owners.contains(&OwnerState::WaitingForDependents);
        if is_awaited && !self.context.informers.all_synced_or_timed_out() {
            return Ok(Requeue::After(WATCH_SKEW));
        }
        let propagation = if is_awaited && self.graph.lock().dependents(uid).next().is_some() {
            Propagation::Foreground
        } else if metadata.has_finalizer(ORPHAN_FINALIZER) {
            Propagation::Orphan
        } else if metadata.has_finalizer(FOREGROUND_FINALIZER) {
            Propagation::Foreground
        } else {
            Propagation::Background
        };
        client.delete(&path, &metadata, propagation).await?;
        Ok(Requeue::No)
    }

    /// Reads the owner that `reference` names, for a dependent in `namespace`.
    async fn owner_state(&self, reference: &OwnerReference, namespace: &str) -> Result<OwnerState> {
        let OwnerReference { api_version, kind, name, uid, .. } = reference;
        // Deleting a CustomResourceDefinition deletes its objects, and leaves no path at which to ask about them. In
        // that case only the watch can show that the owner is gone.
        let watch_saw_deletion = || self.graph.lock().saw_deletion(uid);

        let Some(resource) = self.discovery.lock().by_kind(api_version, kind).cloned() else {
            if watch_saw_deletion() {
                return Ok(OwnerState::Gone);
            }
            return Err(Failure::OwnerKindNotServed { api_version: api_version.clone(), kind: kind.clone() });
        };
        if resource.namespaced && namespace.is_empty() {
            return Ok(OwnerState::Unresolvable);
        }

        // The read is repeated if a list began or ended during it. See `Graph::confirm_owner`.
        loop {
            let epoch = self.graph.lock().epoch();
            let owner = match self.read(uid, &resource.object_path(namespace, name)).await {
                Ok(Some(owner)) => owner.metadata,
                Ok(None) => return Ok(OwnerState::Gone),
                // This 404 is about the path and names no object, so by itself it proves nothing.
                Err(failure) if failure.has_code(StatusCode::NOT_FOUND) && watch_saw_deletion() => {
                    return Ok(OwnerState::Gone);
                }
                Err(failure) => return Err(failure),
            };
            if PendingDeletion::of(&owner) == Some(PendingDeletion::Foreground) {
                return Ok(OwnerState::WaitingForDependents);
            }
            if self.graph.lock().confirm_owner(uid, Location::of(&resource, &owner), epoch) {
                return Ok(OwnerState::Exists);
            }
        }
    }

    /// Lets an object go once no dependent blocks it. The graph has already queued the dependents for deletion.
    async fn finish_foreground_deletion(&self, uid: &str, location: &Location) -> Outcome {
        // Until the lists are finished, some dependents may not be in the graph.
        if !self.context.informers.all_synced_or_timed_out() {
            return Ok(Requeue::After(WATCH_SKEW));
        }
        if self.graph.lock().is_blocked(uid) {
            return Ok(Requeue::No);
        }
        self.remove_finalizer(uid, location, FOREGROUND_FINALIZER).await
    }

    /// Removes the references to an object from its dependents, and lets it go once the graph shows none.
    async fn finish_orphan_deletion(&self, uid: &str, location: &Location) -> Outcome {
        // This waits without a time limit: a dependent that was missed would be deleted once its owner has gone.
        if !self.context.informers.all_synced() {
            return Ok(Requeue::After(WATCH_SKEW));
        }
        let dependents = self.locate_dependents(uid);
        if dependents.is_empty() {
            return self.remove_finalizer(uid, location, ORPHAN_FINALIZER).await;
        }
        for batch in dependents.chunks(ORPHANS_AT_ONCE) {
            let mut patches = Vec::new();
            for (dependent_uid, dependent_location) in batch {
                patches.push(self.remove_owner_reference(uid, dependent_uid, dependent_location));
            }
            try_join_all(patches).await?;
        }
        // By the time the watches show these patches, they have also shown any dependent that was created earlier.
        Ok(Requeue::After(RECHECK_AFTER_ORPHANING))
    }

    fn locate_dependents(&self, uid: &str) -> Vec<(Uid, Location)> {
        let graph = self.graph.lock();
        graph
            .dependents(uid)
            .filter_map(|dependent| Some((dependent.clone(), graph.location(dependent)?)))
            .collect()
    }

    async fn remove_owner_reference(&self, owner_uid: &str, dependent_uid: &str, location: &Location) -> Result<()> {
        let path = location.path();
        let Some(LiveObject { metadata, raw_references }) = self.read(dependent_uid, &path).await? else {
            return Ok(());
        };
        let references = raw_references.items().iter();
        let kept: Vec<_> = references.filter(|reference| reference["uid"] != owner_uid).cloned().collect();
        if kept.len() == metadata.owner_references.len() {
            return Ok(());
        }
        // In a merge patch, null removes the field.
        let kept = if kept.is_empty() { Value::Null } else { kept.into() };
        self.context.client.set_metadata(&path, &metadata, "ownerReferences", kept).await
    }

    async fn remove_finalizer(&self, uid: &str, location: &Location, finalizer: &str) -> Outcome {
        let path = location.path();
        if let Some(LiveObject { metadata, .. }) = self.read(uid, &path).await?
            && metadata.has_finalizer(finalizer)
        {
            let kept = metadata.finalizers_without(finalizer);
            self.context.client.set_metadata(&path, &metadata, "finalizers", kept).await?;
        }
        Ok(Requeue::No)
    }
}
