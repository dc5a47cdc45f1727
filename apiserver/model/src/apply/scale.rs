//! The `scale` subresource, whose `spec.replicas` is one field of its parent under another path.

use serde_json::Value;

use crate::apply::entries::{Entries, Entry};
use crate::apply::set;

const API_VERSION: &str = "autoscaling/v1";
const REPLICAS: &str = "spec.replicas";

/// The `managedFields` of an object's Scale: the owners of the field at `replicas_path`.
pub fn to_scale(parent: &Value, replicas_path: &str) -> Value {
    owners(parent, replicas_path, API_VERSION, REPLICAS).write()
}

/// Gives the field at `replicas_path` to those who own it in `scale`, after a write to that.
pub fn from_scale(parent: &mut Value, scale: &Value, replicas_path: &str) {
    let api_version = parent["apiVersion"].as_str().unwrap_or_default();
    let mut entries = Entries::of(parent);
    let replicas = set::only(replicas_path);
    let mut new_owners = owners(scale, REPLICAS, api_version, replicas_path);
    for entry in &mut entries.0 {
        if new_owners.take(entry).is_some() {
            set::add(&mut entry.fields, replicas.clone());
        } else {
            set::subtract(&mut entry.fields, &replicas);
        }
    }
    // Upstream gives these entries no time.
    entries.0.extend(new_owners.0.into_iter().map(|entry| Entry { time: String::new(), ..entry }));
    entries.store(parent);
}

/// The owners of the field at `path`, as owners of only the one at `other_path` in `api_version`.
fn owners(object: &Value, path: &str, api_version: &str, other_path: &str) -> Entries {
    let field = set::only(path);
    let other = set::only(other_path);
    let owners = Entries::of(object).0.into_iter().filter(|entry| !set::common(&entry.fields, &field).is_empty());
    Entries(
        owners
            .map(|entry| Entry { api_version: api_version.to_owned(), fields: other.clone(), ..entry })
            .collect(),
    )
}
