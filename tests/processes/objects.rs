//! Paths and small helpers for the Kubernetes objects that many tests use.

use std::path::Path;

use keelson_model::table::{self, ApiResource};
use serde_json::{Value, json};

pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const SECRETS: &str = "/api/v1/namespaces/default/secrets";
pub const SERVICES: &str = "/api/v1/namespaces/default/services";
pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// An object that has a name and nothing else.
pub fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

/// A ClusterRoleBinding that gives `role` to `user`, and is named after the user.
pub fn cluster_role_binding(user: &str, role: &str) -> Value {
    json!({
        "metadata": {"name": user},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "User", "name": user}],
    })
}

/// The events in an audit log so far. A line that is still being written is left out.
pub fn audit_events(log: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(log).unwrap();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// The names of a list's items, in the list's order.
pub fn item_names(list: &Value) -> Vec<&str> {
    let items = list["items"].as_array().unwrap();
    items.iter().map(|item| item["metadata"]["name"].as_str().unwrap()).collect()
}

/// The resource version of an object or a list.
pub fn resource_version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap()
}

/// The built-in resources that are kept in the store, which are those that can be watched.
pub fn stored_kinds() -> impl Iterator<Item = &'static ApiResource> {
    table::resources()
        .iter()
        .filter(|resource| resource.facts.list("verbs").any(|verb| verb == "watch"))
}
