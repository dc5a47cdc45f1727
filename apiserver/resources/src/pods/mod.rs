//! The actions on pods: binding one to a node, and evicting one within its disruption budget.
//!
//! The request's body has passed admission by the time it gets here. The writes that follow are the server's own, and
//! are not admitted again.

mod binding;
mod eviction;

use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_model::time::Time;
use keelson_storage::{Catalog, Resource};
use serde_json::{Value, json};

pub use self::binding::Bind;
pub use self::eviction::Evict;

fn pods(catalog: &Catalog) -> Result<Arc<Resource>> {
    catalog.resource("v1", "pods").ok_or_else(Status::no_route)
}

/// The answer to an action that succeeded.
fn success() -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "code": 201})
}

/// Adds a condition to an object's status, or replaces the one of its type. `lastTransitionTime` is kept if the
/// condition's `status` does not change.
fn set_condition(object: &mut Value, mut condition: Value) {
    let mut conditions = object["status"]["conditions"].items().to_vec();
    let existing = conditions.iter_mut().find(|existing| existing["type"] == condition["type"]);
    if let Some(existing) = &existing
        && existing["status"] == condition["status"]
    {
        condition.set("lastTransitionTime", existing["lastTransitionTime"].clone());
    }
    condition.set_default("lastTransitionTime", Time::now().text());
    match existing {
        Some(existing) => *existing = condition,
        None => conditions.push(condition),
    }
    object["status"].set("conditions", conditions);
}
