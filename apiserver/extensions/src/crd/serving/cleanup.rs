//! Deletes the objects of a deleted definition, waits for their finalizers, and then lets the definition go.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_registry::{Caller, DeleteOptions, Registry, Target, Write};
use keelson_storage::cache::Filter;
use keelson_storage::{Entry, ListOptions, Resource};
use serde_json::Value;

use super::status::awaits_cleanup;
use crate::crd::definition::{CLEANUP_FINALIZER, storage_version};

const PARALLEL_DELETES: usize = 32;
/// The pause between rounds doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub async fn run(registry: Arc<Registry>, definitions: Arc<Resource>, name: String, uid: Value) {
    let mut pause = FIRST_PAUSE;
    let mut reported = String::new();
    loop {
        match keelson_offload::supervise(pin!(round(&registry, &definitions, &name, &uid))).await {
            Ok(true) => return,
            Err(error) if error.code != 409 && error.message != reported => {
                tracing::warn!(definition = name, %error, "could not delete the objects of a definition; retrying");
                reported = error.message;
            }
            _ => {}
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Whether nothing is left to do.
async fn round(registry: &Registry, definitions: &Resource, name: &str, uid: &Value) -> Result<bool> {
    let read = || async {
        let definition = definitions.live("", name).await?.map(|entry| entry.object()).transpose()?;
        Ok::<_, Status>(
            definition.filter(|definition| definition["metadata"]["uid"] == *uid && awaits_cleanup(definition)),
        )
    };
    let Some(mut definition) = read().await? else { return Ok(true) };
    // The storage version needs no conversion webhook, which may have been removed by now.
    let stored = storage_version(&definition).map_or("", |version| version["name"].text());
    if let Some(resource) = registry
        .catalog()
        .custom(name)
        .into_iter()
        .min_by_key(|resource| resource.kind.version() != stored)
    {
        let objects = resource.list(&ListOptions::latest(Filter::everything())).await?.entries;
        if !objects.is_empty() {
            // Another server may have finished, and the list may be of a new definition with the same name.
            if read().await?.is_none() {
                return Ok(true);
            }
            let deletes = stream::iter(objects).map(Ok);
            deletes
                .try_for_each_concurrent(PARALLEL_DELETES, |object| delete(registry, &resource, object))
                .await?;
            return Ok(false);
        }
    }
    let others = definition["metadata"]["finalizers"].items().iter().filter(|name| *name != CLEANUP_FINALIZER);
    let others = Some(others.cloned().collect::<Vec<_>>()).filter(|others| !others.is_empty());
    definition["metadata"].set("finalizers", others);
    match registry
        .commit(Target::new(definitions, "", name), &Write::Replace(definition), &Caller::server())
        .await
    {
        Err(error) if error.code != 404 => Err(error),
        _ => Ok(true),
    }
}

async fn delete(registry: &Registry, resource: &Resource, object: Arc<Entry>) -> Result<()> {
    let metadata: Value = serde_json::from_slice(object.metadata_json()).map_err(Status::internal)?;
    if !metadata["deletionTimestamp"].is_null() && !metadata["finalizers"].items().is_empty() {
        return Ok(());
    }
    let write =
        Write::Delete(DeleteOptions { uid: metadata["uid"].as_str().map(str::to_owned), ..DeleteOptions::default() });
    match registry
        .commit(Target::new(resource, object.namespace(), object.name()), &write, &Caller::server())
        .await
    {
        Err(error) if error.code != 404 => Err(error),
        _ => Ok(()),
    }
}
