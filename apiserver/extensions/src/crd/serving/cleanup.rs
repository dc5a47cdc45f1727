//! Deletes a deleted definition's objects, waits for their finalizers, and then removes the cleanup finalizer.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_registry::{Caller, DeleteOptions, Registry, Target, Write};
use keelson_storage::cache::Filter;
use keelson_storage::{Entry, ListOptions, Resource};
use serde_json::Value;

use super::status::awaits_cleanup;
use crate::crd::definition::{CLEANUP_FINALIZER, storage_version};

const PARALLEL_DELETES: usize = 32;
/// The pause between attempts starts at this, and doubles up to [`LONGEST_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The deletion of one definition. Several servers may work on it at once.
pub struct Cleanup {
    pub registry: Arc<Registry>,
    pub definitions: Arc<Resource>,
    pub name: String,
    /// Tells the definition from a later one with the same name.
    pub uid: Value,
}

enum Progress {
    Done,
    ObjectsRemain,
}

impl Cleanup {
    /// Retries until the definition no longer has the cleanup finalizer.
    pub async fn run(self) {
        let mut pause = FIRST_PAUSE;
        let mut last_logged = String::new();
        loop {
            match keelson_offload::supervise(pin!(self.attempt())).await {
                Ok(Progress::Done) => return,
                Ok(Progress::ObjectsRemain) => {}
                Err(error) if error.code == StatusCode::CONFLICT || error.message == last_logged => {}
                Err(error) => {
                    let definition = &self.name;
                    tracing::warn!(definition, %error, "could not delete the objects of a definition; retrying");
                    last_logged = error.message;
                }
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn attempt(&self) -> Result<Progress> {
        let Some(definition) = self.read_if_pending().await? else {
            return Ok(Progress::Done);
        };
        // The storage version is preferred because it needs no conversion webhook, which may already be gone.
        let stored = storage_version(&definition).map_or("", |version| version["name"].text());
        let versions = self.registry.catalog().custom(&self.name);
        if let Some(resource) = versions.into_iter().min_by_key(|resource| resource.kind.version() != stored) {
            let objects = resource.list(&ListOptions::latest(Filter::everything())).await?.entries;
            if !objects.is_empty() {
                // If another server has finished meanwhile, the objects may belong to a new definition of this name.
                if self.read_if_pending().await?.is_none() {
                    return Ok(Progress::Done);
                }
                let objects = stream::iter(objects).map(Ok);
                objects
                    .try_for_each_concurrent(PARALLEL_DELETES, |object| self.delete(&resource, object))
                    .await?;
                return Ok(Progress::ObjectsRemain);
            }
        }
        self.remove_finalizer(definition).await?;
        Ok(Progress::Done)
    }

    /// Reads the definition from the store. Returns `None` if it is gone, or has no cleanup pending.
    async fn read_if_pending(&self) -> Result<Option<Value>> {
        let Some(entry) = self.definitions.live("", &self.name).await? else { return Ok(None) };
        let definition = entry.object()?;
        let is_pending = definition["metadata"]["uid"] == self.uid && awaits_cleanup(&definition);
        Ok(is_pending.then_some(definition))
    }

    async fn delete(&self, resource: &Resource, object: Arc<Entry>) -> Result<()> {
        let metadata: Value = serde_json::from_slice(object.metadata_json()).map_err(Status::internal)?;
        let awaits_finalizers = !metadata["deletionTimestamp"].is_null() && !metadata["finalizers"].items().is_empty();
        if awaits_finalizers {
            return Ok(());
        }
        let options = DeleteOptions { uid: metadata["uid"].as_str().map(str::to_owned), ..DeleteOptions::default() };
        let target = Target::new(resource, object.namespace(), object.name());
        self.commit_unless_gone(target, Write::Delete(options)).await
    }

    async fn remove_finalizer(&self, mut definition: Value) -> Result<()> {
        let mut finalizers = definition["metadata"]["finalizers"].items().to_vec();
        finalizers.retain(|finalizer| finalizer != CLEANUP_FINALIZER);
        definition["metadata"].set("finalizers", (!finalizers.is_empty()).then_some(finalizers));
        self.commit_unless_gone(Target::new(&self.definitions, "", &self.name), Write::Replace(definition))
            .await
    }

    async fn commit_unless_gone(&self, target: Target<'_>, write: Write) -> Result<()> {
        match self.registry.commit(target, &write, &Caller::server()).await {
            Err(error) if error.code != StatusCode::NOT_FOUND => Err(error),
            _ => Ok(()),
        }
    }
}
