//! Managed fields for the `scale` subresource.
//!
//! A Scale is not stored. Its `spec.replicas` is a field of its parent under another path, so the owners of that field
//! are copied to the Scale before a write, and copied back afterwards.

use serde_json::Value;

use super::entries::{Entry, ManagedFields};
use super::field_set;
use crate::ValueExt;

const SCALE_API_VERSION: &str = "autoscaling/v1";
const SCALE_REPLICAS_PATH: &str = "spec.replicas";

/// The `managedFields` of the Scale of `parent`, whose replica count is at the dotted path `replicas_path`.
pub fn to_scale(parent: &Value, replicas_path: &str) -> Value {
    translate_owners(parent, replicas_path, SCALE_API_VERSION, SCALE_REPLICAS_PATH).into_value()
}

/// After a write to `scale`, gives the parent's field at `replicas_path` to the managers that own it in the Scale.
pub fn from_scale(parent: &mut Value, scale: &Value, replicas_path: &str) {
    let replicas = field_set::of_path(replicas_path);
    let mut scale_owners = translate_owners(scale, SCALE_REPLICAS_PATH, parent["apiVersion"].text(), replicas_path);

    let mut managed_fields = ManagedFields::of(parent);
    for entry in &mut managed_fields.entries {
        if scale_owners.take_same_manager(entry).is_some() {
            field_set::add(&mut entry.fields, replicas.clone());
        } else {
            field_set::subtract(&mut entry.fields, &replicas);
        }
    }
    // The remaining owners are new to the parent. Upstream gives their entries no time.
    for entry in scale_owners.entries {
        managed_fields.entries.push(Entry { time: String::new(), ..entry });
    }
    managed_fields.store_in(parent);
}

/// Finds the owners of the field at `path`, and gives each an entry that holds only `new_path` in `new_api_version`.
fn translate_owners(object: &Value, path: &str, new_api_version: &str, new_path: &str) -> ManagedFields {
    let field = field_set::of_path(path);
    let mut owners = ManagedFields::of(object);
    owners.entries.retain(|entry| !field_set::intersection(&entry.fields, &field).is_empty());
    for entry in &mut owners.entries {
        entry.api_version = new_api_version.to_owned();
        entry.fields = field_set::of_path(new_path);
    }
    owners
}
