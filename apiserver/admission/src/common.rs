//! What several plugins need.

use keelson_model::Fields;
use keelson_model::status::Status;
use keelson_registry::Attempt;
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
    ["initContainers", "containers", "ephemeralContainers"].into_iter().flat_map(|list| spec[list].items())
}

/// The items of a list that may be absent, and then stays so.
pub fn each_mut<'a>(parent: &'a mut Value, list: &str) -> &'a mut [Value] {
    parent.get_mut(list).map_or(&mut [], Fields::items_mut)
}

/// A mirror pod shows a pod that a kubelet runs from a file of its own.
pub fn is_mirror(pod: &Value) -> bool {
    !pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null()
}
