//! What several plugins need.

use std::collections::HashSet;
use std::sync::Arc;

use keelson_kinds::workloads::CONTAINER_LISTS;
use keelson_model::ValueExt;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::status::{Result, Status};
use keelson_registry::Attempt;
use keelson_storage::{Catalog, Entry, Resource};
use serde_json::Value;

/// A 403 about the object, which goes by its `generateName` until it has a name.
pub fn refuse(attempt: &Attempt, object: &Value, why: impl AsRef<str>) -> Status {
    let names = [attempt.name, object["metadata"]["generateName"].text()];
    let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or("Unknown");
    Status::forbidden(attempt.resource.by_resource(name), why.as_ref())
}

/// Appends to a list that may be absent.
pub fn push(list: &mut Value, item: impl Into<Value>) {
    match list {
        Value::Array(items) => items.push(item.into()),
        _ => *list = Value::Array(vec![item.into()]),
    }
}

/// A pod spec's init, regular and ephemeral containers, in that order.
pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.into_iter().flat_map(|list| spec[list].items())
}

/// The items of a list that may be absent, and then stays so.
pub fn each_mut<'a>(parent: &'a mut Value, list: &str) -> &'a mut [Value] {
    parent.get_mut(list).map_or(&mut [], ValueExt::items_mut)
}

/// A mirror pod shows a pod that a kubelet runs from a file of its own.
pub fn is_mirror(pod: &Value) -> bool {
    !pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null()
}

/// Why a rule refuses, before it is known what object to name.
pub type Ruling<T = ()> = std::result::Result<T, String>;

pub fn require(holds: bool, why: impl Into<String>) -> Ruling {
    if holds { Ok(()) } else { Err(why.into()) }
}

pub fn stored(catalog: &Catalog, api_version: &str, plural: &str) -> Result<Arc<Resource>> {
    catalog
        .resource(api_version, plural)
        .ok_or_else(|| Status::internal(format!("{plural} are not stored")))
}

/// An object, even if it was written a moment ago.
pub async fn recent(resource: &Resource, namespace: &str, name: &str) -> Result<Option<Arc<Entry>>> {
    resource.catch_up().await;
    resource.find(namespace, name).await
}

/// A namespace's objects, with all that this server has written. Fails if one is unreadable.
pub async fn all_recent(resource: &Resource, namespace: &str) -> Result<Vec<Arc<Entry>>> {
    resource.catch_up().await;
    resource.all_cached(namespace)
}

/// The entry's object, or null.
pub fn content(entry: &Option<Arc<Entry>>) -> &Value {
    entry.as_deref().map_or(&Value::Null, Entry::shared)
}

pub async fn may(attempt: &Attempt<'_>, access: Attributes<'_>) -> bool {
    matches!(attempt.registry.authorize(&attempt.caller.user, &access).await, Decision::Allow(_))
}

/// Several faults as upstream lists them: once each, and in brackets if more than one.
pub fn summarize(faults: Vec<String>) -> Ruling {
    let mut seen = HashSet::new();
    match faults.iter().map(String::as_str).filter(|fault| seen.insert(*fault)).collect::<Vec<_>>()[..] {
        [] => Ok(()),
        [only] => Err(only.to_owned()),
        ref several => Err(format!("[{}]", several.join(", "))),
    }
}
