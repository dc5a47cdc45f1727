//! The objects that always exist: the system namespaces and priority classes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use http::StatusCode;
use keelson_auth::authz::Chain;
use keelson_kinds::cluster::{SYSTEM_PRIORITY_CLASSES, SystemPriorityClass};
use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_registry::{Caller, Registry};
use keelson_storage::Resource;
use serde_json::{Value, json};

const NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Only what is missing is written, so that a server can start on a store that is out of space.
pub async fn create(registry: &Registry) -> Result<()> {
    let classes = registry.catalog().resource("scheduling.k8s.io/v1", "priorityclasses");
    let namespaces = NAMESPACES.map(|name| (registry.catalog().namespaces(), json!({"metadata": {"name": name}})));
    let classes = classes.iter().flat_map(|classes| {
        SYSTEM_PRIORITY_CLASSES.map(|SystemPriorityClass { name, value, description }| {
            (classes, json!({"metadata": {"name": name}, "value": value, "description": description}))
        })
    });
    let wanted = namespaces.into_iter().chain(classes);
    try_join_all(wanted.map(|(resource, object)| create_missing(registry, resource, object)))
        .await
        .map(drop)
}

async fn create_missing(registry: &Registry, resource: &Resource, object: Value) -> Result<()> {
    // One that is unreadable is not missing.
    if !matches!(resource.cached("", object["metadata"]["name"].text()), Ok(None)) {
        return Ok(());
    }
    match registry.create(resource, "", object, &Caller::server()).await {
        Err(status) if status.code != StatusCode::CONFLICT => Err(status),
        _ => Ok(()),
    }
}

/// `kube-node-lease` may be deleted, and then comes back.
pub async fn keep(registry: Arc<Registry>) {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        if let Err(error) = create(&registry).await {
            tracing::warn!(%error, "cannot create the system's objects");
        }
    }
}

pub async fn retry_roles(authorizer: Arc<Chain>, registry: Arc<Registry>) {
    while authorizer.bootstrap(&registry).await.is_err() {
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}
