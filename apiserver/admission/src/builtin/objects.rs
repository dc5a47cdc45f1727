//! Small helpers for reading and editing objects, which several plugins share.

use keelson_kinds::workloads::CONTAINER_LISTS;
use keelson_model::ValueExt;
use serde_json::Value;

/// Appends to a list that may be null.
pub fn append(list: &mut Value, item: impl Into<Value>) {
    match list {
        Value::Array(items) => items.push(item.into()),
        _ => *list = Value::Array(vec![item.into()]),
    }
}

/// The items of the list `parent[field]`. Unlike indexing, this does not insert a field that is absent.
pub fn items_mut<'a>(parent: &'a mut Value, field: &str) -> &'a mut [Value] {
    parent.get_mut(field).map_or(&mut [], ValueExt::items_mut)
}

/// A pod spec's init, regular and ephemeral containers, in that order.
pub fn all_containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.into_iter().flat_map(|list| spec[list].items())
}

/// The sources of all of a pod spec's projected volumes.
pub fn projected_sources(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["volumes"].items().iter().flat_map(|volume| volume["projected"]["sources"].items())
}

/// A mirror pod is the API's copy of a static pod, which a kubelet runs from a file of its own.
pub fn is_mirror_pod(pod: &Value) -> bool {
    !pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null()
}
