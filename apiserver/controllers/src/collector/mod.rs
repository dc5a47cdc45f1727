//! The garbage collector: deletes objects whose owners are gone, and carries out Foreground and Orphan deletions.
//!
//! An object is deleted only after it and each of its owners were read live, and only if it has not changed since.

mod graph;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use keelson_model::ValueExt;
use parking_lot::Mutex;
use serde_json::Value;

use self::graph::{FOREGROUND, Graph, ORPHAN, Place, Wait};
use crate::api::{Failure, METADATA, Result};
use crate::discovery::{Resource, Served};
use crate::informers::{Detail, Event};
use crate::object::{Metadata, Reference};
use crate::queue::{Outcome, Queue};
use crate::{Context, Controller};

/// Watches of different resources are not in step. This lets a dependent's creation arrive before its owner is let go.
const SETTLE: Duration = Duration::from_millis(100);
const ORPHANS_AT_ONCE: usize = 16;

pub struct Collector {
    context: Arc<Context>,
    graph: Mutex<Graph>,
    served: Mutex<Arc<Served>>,
    queue: Queue,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Alive,
    /// Being deleted in the foreground.
    Waiting,
    Gone,
    /// A namespaced kind cannot own a cluster-scoped object, and there is nowhere to look for it.
    Unreachable,
}

impl Controller for Collector {
    fn wants(&self, resource: &Resource) -> Option<Detail> {
        resource.is_followed().then_some(Detail::Metadata)
    }

    fn observe(&self, resource: &Arc<Resource>, event: Event) {
        let mut graph = self.graph.lock();
        for uid in graph.observe(resource, event) {
            self.queue.add_after(&uid, if graph.waits(&uid).is_some() { SETTLE } else { Duration::ZERO });
        }
    }

    fn discovered(&self, served: &Arc<Served>) {
        *self.served.lock() = served.clone();
        self.queue.retry_failures();
    }

    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn reconcile(&self, uid: Arc<str>) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            let (place, waits) = {
                let graph = self.graph.lock();
                (graph.place(&uid), graph.waits(&uid))
            };
            match (place, waits) {
                (None, _) => Ok(None),
                (Some(_), None) if self.graph.lock().is_safe(&uid) => Ok(None),
                (Some(place), None) => self.examine(&uid, &place).await,
                // Some of its dependents may not have been seen yet.
                _ if !self.context.listing.is_complete() => Ok(Some(SETTLE)),
                // One that kept its reference would be collected once the owner has gone.
                (Some(_), Some(Wait::Orphan)) if !self.context.listing.is_whole() => Ok(Some(SETTLE)),
                (Some(place), Some(Wait::Orphan)) => self.orphan(&uid, &place).await,
                (Some(_), Some(Wait::Foreground)) if self.graph.lock().is_blocked(&uid) => Ok(None),
                (Some(place), Some(Wait::Foreground)) => self.release(&uid, &place, FOREGROUND).await,
            }
        })
    }
}

impl Collector {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, graph: Mutex::default(), served: Mutex::default(), queue: Queue::default() }
    }

    /// The object, unless it is gone or another has taken its name.
    async fn read(&self, uid: &str, path: &str) -> Result<Option<(Metadata, Value)>> {
        let object = self.context.client.get(path, METADATA).await?.filter(|object| object["metadata"]["uid"] == uid);
        Ok(object.map(|object| Metadata::of(&object).map(|metadata| (metadata, object))).transpose()?)
    }

    /// Deletes an object that has no owner left, or drops its references to those that are going.
    async fn examine(&self, uid: &str, place: &Place) -> Outcome {
        let path = place.path();
        let Some((metadata, object)) = self.read(uid, &path).await? else {
            return Ok(None);
        };
        if metadata.awaits_removal() {
            return Ok(None);
        }
        let mut standings = Vec::new();
        for reference in &metadata.owner_references {
            standings.push(self.standing(reference, &metadata.namespace).await?);
        }
        if standings.contains(&Standing::Unreachable) {
            tracing::warn!(?path, "a cluster-scoped object has a namespaced owner, and will not be collected");
        } else if standings.iter().all(|standing| *standing == Standing::Alive) {
            // Nothing to do, as for an object that has no owners any more.
        } else if standings.contains(&Standing::Alive) {
            let references = object["metadata"]["ownerReferences"].items().iter().zip(standings);
            let kept = references.filter(|each| each.1 == Standing::Alive).map(|each| each.0.clone());
            self.context.client.set_metadata(&path, &metadata, "ownerReferences", kept.collect()).await?;
        } else {
            let awaited = standings.contains(&Standing::Waiting);
            if awaited && !self.context.listing.is_complete() {
                return Ok(Some(SETTLE));
            }
            let policy = if awaited && self.graph.lock().dependents(uid).next().is_some() {
                "Foreground"
            } else if metadata.has_finalizer(ORPHAN) {
                "Orphan"
            } else if metadata.has_finalizer(FOREGROUND) {
                "Foreground"
            } else {
                "Background"
            };
            self.context.client.delete(&path, &metadata, policy).await?;
        }
        Ok(None)
    }

    async fn standing(&self, reference: &Reference, namespace: &str) -> Result<Standing> {
        let Reference { api_version, kind, name, uid, .. } = reference;
        let Some(resource) = self.served.lock().by_kind(api_version, kind).cloned() else {
            // A deleted definition takes its objects along, and leaves nowhere to ask about them.
            let unknown = || Failure::Other(format!("the owner's kind {kind} is not served in {api_version}"));
            return self.graph.lock().saw_deletion(uid).then_some(Standing::Gone).ok_or_else(unknown);
        };
        if resource.namespaced && namespace.is_empty() {
            return Ok(Standing::Unreachable);
        }
        loop {
            let clock = self.graph.lock().clock();
            let owner = match self.read(uid, &resource.path(namespace, name)).await {
                Ok(Some((owner, _))) => owner,
                Ok(None) => return Ok(Standing::Gone),
                Err(failure) if failure.is(404) && self.graph.lock().saw_deletion(uid) => return Ok(Standing::Gone),
                Err(failure) => return Err(failure),
            };
            if Wait::of(&owner) == Some(Wait::Foreground) {
                return Ok(Standing::Waiting);
            }
            if self.graph.lock().confirm(uid, Place::of(&resource, &owner), clock) {
                return Ok(Standing::Alive);
            }
        }
    }

    async fn orphan(&self, uid: &str, place: &Place) -> Outcome {
        let dependents: Vec<_> = {
            let graph = self.graph.lock();
            graph
                .dependents(uid)
                .filter_map(|dependent| Some((dependent.clone(), graph.place(dependent)?)))
                .collect()
        };
        for some in dependents.chunks(ORPHANS_AT_ONCE) {
            let mut patches = Vec::new();
            for (dependent, place) in some {
                patches.push(self.disown(uid, dependent, place));
            }
            futures_util::future::try_join_all(patches).await?;
        }
        if dependents.is_empty() {
            return self.release(uid, place, ORPHAN).await;
        }
        // Once the watches show these changes, they have also shown any dependent that was made before them.
        Ok(Some(SETTLE * 10))
    }

    async fn disown(&self, owner: &str, dependent: &str, place: &Place) -> Result<()> {
        let path = place.path();
        let Some((metadata, object)) = self.read(dependent, &path).await? else {
            return Ok(());
        };
        let references = object["metadata"]["ownerReferences"].items().iter();
        let kept: Vec<_> = references.filter(|reference| reference["uid"] != owner).cloned().collect();
        if kept.len() == metadata.owner_references.len() {
            return Ok(());
        }
        let kept = if kept.is_empty() { Value::Null } else { kept.into() };
        self.context.client.set_metadata(&path, &metadata, "ownerReferences", kept).await
    }

    async fn release(&self, uid: &str, place: &Place, finalizer: &str) -> Outcome {
        let path = place.path();
        if let Some((metadata, _)) = self.read(uid, &path).await?
            && metadata.has_finalizer(finalizer)
        {
            let kept = metadata.finalizers_without(finalizer);
            self.context.client.set_metadata(&path, &metadata, "finalizers", kept).await?;
        }
        Ok(None)
    }
}
