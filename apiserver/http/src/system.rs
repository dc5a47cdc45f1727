//! Creates the objects that always exist: the system namespaces, the system priority classes and the default roles.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use keelson_auth::authz::Chain;
use keelson_kinds::cluster::{SYSTEM_PRIORITY_CLASSES, SystemPriorityClass};
use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_registry::{Caller, Registry, ignore_lost_race};
use keelson_storage::Resource;
use serde_json::{Value, json};

const NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Creates the system namespaces and priority classes.
///
/// Only what is missing is written, so that a server can start on a store that is out of space.
pub async fn create(registry: &Registry) -> Result<()> {
    let priority_classes = registry.catalog().resource("scheduling.k8s.io/v1", "priorityclasses");
    let mut writes = Vec::new();
    for name in NAMESPACES {
        writes.push(create_if_missing(registry, registry.catalog().namespaces(), json!({"metadata": {"name": name}})));
    }
    if let Some(resource) = &priority_classes {
        for SystemPriorityClass { name, value, description } in SYSTEM_PRIORITY_CLASSES {
            let class = json!({"metadata": {"name": name}, "value": value, "description": description});
            writes.push(create_if_missing(registry, resource, class));
        }
    }
    try_join_all(writes).await.map(drop)
}

async fn create_if_missing(registry: &Registry, resource: &Resource, object: Value) -> Result<()> {
    // An object that is stored but unreadable is not missing.
    let is_missing = matches!(resource.cached("", object["metadata"]["name"].text()), Ok(None));
    if !is_missing {
        return Ok(());
    }
    ignore_lost_race(registry.create(resource, "", object, &Caller::server()).await)
}

/// Recreates what has been deleted, such as the namespace `kube-node-lease`. This never returns.
pub async fn maintain(registry: Arc<Registry>) {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        if let Err(error) = create(&registry).await {
            tracing::warn!(%error, "cannot create the system's objects");
        }
    }
}

/// Tries to write the default roles and bindings until that succeeds.
pub async fn retry_roles(authorizer: Arc<Chain>, registry: Arc<Registry>) {
    while authorizer.bootstrap(&registry).await.is_err() {
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}
