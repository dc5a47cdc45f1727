//! How plugins read other objects, and ask the authorizers.

use std::sync::Arc;

use keelson_model::authorization::{Attributes, Decision};
use keelson_model::status::{Result, Status};
use keelson_registry::Attempt;
use keelson_storage::{Catalog, Entry, Resource};
use serde_json::Value;

/// The storage of a built-in resource.
pub fn resource(catalog: &Catalog, api_version: &str, plural: &str) -> Result<Arc<Resource>> {
    catalog
        .resource(api_version, plural)
        .ok_or_else(|| Status::internal(format!("{plural} are not stored")))
}

/// Finds an object, even one that was written a moment ago.
pub async fn find_fresh(resource: &Resource, namespace: &str, name: &str) -> Result<Option<Arc<Entry>>> {
    resource.catch_up().await;
    resource.find(namespace, name).await
}

/// Lists a namespace's objects from the cache, once that has all of this server's writes. Fails if one of them cannot
/// be decoded, since a rule that is skipped would let too much through.
pub async fn list_fresh(resource: &Resource, namespace: &str) -> Result<Vec<Arc<Entry>>> {
    resource.catch_up().await;
    resource.all_cached(namespace)
}

pub fn object_or_null(entry: &Option<Arc<Entry>>) -> &Value {
    entry.as_deref().map_or(&Value::Null, Entry::shared)
}

/// Whether the user who makes the write is also allowed this. An authorizer that fails counts as a refusal.
pub async fn caller_may(attempt: &Attempt<'_>, attributes: Attributes<'_>) -> bool {
    matches!(attempt.registry.authorize(&attempt.caller.user, &attributes).await, Decision::Allow(_))
}
