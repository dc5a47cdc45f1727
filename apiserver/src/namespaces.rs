//! The namespaces that always exist, and the emptying of deleted ones.
//!
//! `finish_deletions` does a namespace controller's job with a client's verbs: watch, delete collections, finalize.
//! Nothing depends on it, so a real controller can run instead of it or beside it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use http::StatusCode;
use keelson_model::Fields;
use serde_json::{Value, json};

use crate::cache::{Change, Filter, Start};
use crate::kinds::KUBERNETES_FINALIZER;
use crate::registry::{DeleteOptions, Listing, Registry, Target, Version, Write};
use crate::status::Result;

const SYSTEM: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];
const SYSTEM_CHECK_INTERVAL: Duration = Duration::from_secs(60);
/// How often to look again at a namespace that finalizers keep from emptying.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub async fn create_system(registry: &Registry) -> Result<()> {
    let missing = SYSTEM.into_iter().filter(|name| registry.namespaces().cache.get(name).is_none());
    let create = |name| async move {
        let write = Write::Create(json!({"metadata": {"name": name}}));
        match registry.commit(target(registry, name, ""), &write, false, &mut Vec::new()).await {
            Err(status) if status.code != StatusCode::CONFLICT => Err(status),
            _ => Ok(()),
        }
    };
    try_join_all(missing.map(create)).await.map(drop)
}

/// `kube-node-lease` may be deleted, and then comes back.
pub async fn keep_system(registry: Arc<Registry>) {
    loop {
        tokio::time::sleep(SYSTEM_CHECK_INTERVAL).await;
        if let Err(error) = create_system(&registry).await {
            tracing::warn!(%error, "cannot create the system namespaces");
        }
    }
}

pub async fn finish_deletions(registry: Arc<Registry>) {
    loop {
        if let Err(error) = follow(&registry).await {
            tracing::warn!(%error, "cannot watch for deleted namespaces");
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

async fn follow(registry: &Registry) -> Result<()> {
    let namespaces = registry.namespaces();
    let terminating = Filter::new(&namespaces.kind, "", "", "", "status.phase=Terminating")?;
    let mut watch = namespaces.cache.watch(terminating, Start::State)?;
    let mut pending = BTreeSet::new();
    loop {
        while let Some((change, entry)) = watch.pop() {
            match change {
                Change::Deleted => pending.remove(entry.name()),
                Change::Added | Change::Modified => pending.insert(entry.name().to_owned()),
            };
        }
        for name in pending.clone() {
            match finish(registry, &name).await {
                Ok(true) => drop(pending.remove(&name)),
                Err(error) if !matches!(error.code, StatusCode::NOT_FOUND | StatusCode::CONFLICT) => {
                    tracing::warn!(namespace = ?name, %error, "cannot finish deleting a namespace");
                }
                _ => {}
            }
        }
        tokio::select! {
            open = watch.refill() => if !open { return Ok(()) },
            () = tokio::time::sleep(RETRY_INTERVAL), if !pending.is_empty() => {}
        }
    }
}

/// Whether our part is done. A create commits only while its namespace is unchanged, so an empty one stays empty.
pub(crate) async fn finish(registry: &Registry, name: &str) -> Result<bool> {
    let mut namespace = registry.namespaces().get("", name, Version::Latest).await?.object()?;
    let mut finalizers = namespace["spec"]["finalizers"].items().to_vec();
    let ours = |finalizer: &Value| finalizer == KUBERNETES_FINALIZER;
    if namespace["metadata"]["deletionTimestamp"].is_null() || !finalizers.iter().any(ours) {
        return Ok(true);
    }
    let mut empty = true;
    for resource in registry.resources().iter().filter(|resource| resource.kind.names.namespaced) {
        let everything = Listing::latest(Filter::new(&resource.kind, name, "", "", "")?);
        registry.delete_all(resource, &everything, DeleteOptions::default(), false).await?;
        empty &= resource.list(&everything).await?.entries.is_empty();
        // Lists leave these out, and a later namespace of the same name would inherit them.
        empty &= resource.cache.unreadable(&everything.filter.prefix(), 1).is_empty();
    }
    if empty {
        finalizers.retain(|finalizer| !ours(finalizer));
        namespace["spec"].set("finalizers", finalizers);
        registry.commit(target(registry, name, "finalize"), &Write::Replace(namespace), false, &mut Vec::new()).await?;
    }
    Ok(empty)
}

fn target<'a>(registry: &'a Registry, name: &'a str, subresource: &'a str) -> Target<'a> {
    Target { resource: registry.namespaces(), namespace: "", name, subresource }
}
