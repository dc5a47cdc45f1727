//! Tracks ownership through creates, updates and patches. The writer takes over every field that it changes, and never
//! conflicts.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::{Map, Value};

use super::difference::{Difference, Zeros, equivalent_ignoring};
use super::entries::{Entry, ManagedFields, Operation};
use super::field_set::{self, FieldSet};
use super::{FieldManager, MergeSchema};
use crate::ValueExt;

/// The fields that identify an object or that the server sets. No manager owns them, and they are never pruned.
pub(super) static UNOWNED_FIELDS: LazyLock<FieldSet> = LazyLock::new(|| {
    let mut unowned = FieldSet::new();
    for path in [
        "apiVersion",
        "kind",
        "metadata",
        "metadata.name",
        "metadata.namespace",
        "metadata.creationTimestamp",
        "metadata.selfLink",
        "metadata.uid",
        "metadata.generation",
        "metadata.managedFields",
        "metadata.resourceVersion",
    ] {
        field_set::add(&mut unowned, field_set::of_path(path));
    }
    unowned
});

/// What a write changes, by `apiVersion`, in the versions whose fields have other paths than in the writer's version.
pub(super) type DifferencesByVersion = BTreeMap<String, Difference>;

/// Sets the `managedFields` of `new`, which replaces `old` or, if there is no `old`, is being created.
pub fn track(schema: &MergeSchema, old: Option<&Value>, new: &mut Value, manager: &FieldManager) {
    track_with_versions(schema, old, new, manager, DifferencesByVersion::new());
}

pub(super) fn track_with_versions(
    schema: &MergeSchema,
    old: Option<&Value>,
    new: &mut Value,
    manager: &FieldManager,
    other_versions: DifferencesByVersion,
) {
    let is_create = old.is_none();
    let empty_object = Value::Object(Map::new());
    let old = old.unwrap_or(&empty_object);

    let sent = new.get_mut("metadata").map(|metadata| metadata.take_field("managedFields"));
    let mut managed_fields = starting_entries(old, sent.unwrap_or_default(), manager);

    // An object whose managed fields were cleared stays without them until its next apply.
    if is_create || !managed_fields.entries.is_empty() {
        record_update(schema, old, new, &mut managed_fields, manager, other_versions);
        managed_fields.store_in(new);
    }
}

/// The entries that a write starts from. They are the stored ones, unless the client has `sent` others to replace them.
fn starting_entries(old: &Value, sent: Value, manager: &FieldManager) -> ManagedFields {
    // Most clients send back what they read, which can be used without a copy.
    if sent == old["metadata"]["managedFields"] {
        return ManagedFields::from_stored(sent);
    }
    // Only a write to the main resource may edit managed fields.
    if !sent.is_array() || !manager.subresource.is_empty() {
        return ManagedFields::of(old);
    }
    // Both `[]` and `[{}]` ask for the managed fields to be cleared.
    let is_blank = |entry: &Value| entry.entries().all(|(_, value)| value.is_null() || value == "");
    match sent.items() {
        [] => ManagedFields::default(),
        [only] if is_blank(only) => ManagedFields::default(),
        _ => ManagedFields::from_client(&sent).unwrap_or_else(|| ManagedFields::of(old)),
    }
}

/// Moves the fields that differ between `old` and `new` to the `Update` entry of `manager`.
pub(super) fn record_update(
    schema: &MergeSchema,
    old: &Value,
    new: &Value,
    managed_fields: &mut ManagedFields,
    manager: &FieldManager,
    other_versions: DifferencesByVersion,
) {
    if schema.is_custom {
        managed_fields.reconcile_with_schema(&schema.root, manager.api_version);
    }
    let blank_entry = Entry::new(manager, Operation::Update, FieldSet::new());
    let mut entry = managed_fields.take_same_manager(&blank_entry).unwrap_or(blank_entry);

    let changes = Changes::between(schema, old, new, manager, Zeros::AsGoWritesThem, other_versions);
    changes.remove_from_owners(managed_fields);

    let Difference { mut written, removed } = changes.in_writers_version;
    field_set::subtract(&mut entry.fields, &removed);
    field_set::subtract(&mut written, &UNOWNED_FIELDS);
    if !written.is_empty() {
        field_set::add(&mut entry.fields, written);
        entry.set_time_to_now();
    }
    managed_fields.entries.push(entry);

    // The new fields of a custom object may lie deeper than a field set may be.
    if schema.is_custom {
        managed_fields.reconcile_with_schema(&schema.root, manager.api_version);
    }
    managed_fields.cap_update_entries();
}

/// What one write changes, in each version in which the object has owners.
pub(super) struct Changes {
    in_writers_version: Difference,
    in_other_versions: DifferencesByVersion,
}

impl Changes {
    pub fn between(
        schema: &MergeSchema,
        old: &Value,
        new: &Value,
        manager: &FieldManager,
        zeros: Zeros,
        in_other_versions: DifferencesByVersion,
    ) -> Self {
        let in_writers_version = Difference::between(&schema.root, old, new, zeros).without(manager.reset_fields);
        Self { in_writers_version, in_other_versions }
    }

    /// The changes by the paths that `entry` uses for its fields.
    pub fn in_version_of(&self, entry: &Entry) -> &Difference {
        self.in_other_versions.get(&entry.api_version).unwrap_or(&self.in_writers_version)
    }

    /// Takes every field that changed away from the managers that own it.
    pub fn remove_from_owners(&self, managed_fields: &mut ManagedFields) {
        for entry in &mut managed_fields.entries {
            let difference = self.in_version_of(entry);
            field_set::subtract(&mut entry.fields, &difference.written);
            field_set::subtract(&mut entry.fields, &difference.removed);
        }
    }
}

/// Gives `new` the `managedFields` of `old` if their timestamps are all that the write would change.
///
/// Call this once `new` is defaulted and prepared for storage. An apply of `0.5` over `500m` looks like a change at
/// first, and without this it would be stored as one.
pub fn restore_timestamps(schema: &MergeSchema, old: &Value, new: &mut Value) {
    let old_metadata = &old["metadata"];
    let new_metadata = &new["metadata"];
    let old_entries = old_metadata["managedFields"].items();
    let new_entries = new_metadata["managedFields"].items();

    let metadata_node = schema.root.child("metadata");
    let only_times_differ = old_entries.len() == new_entries.len()
        && equivalent_ignoring(&schema.root, old, new, &["metadata"])
        && equivalent_ignoring(metadata_node, old_metadata, new_metadata, &["managedFields", "resourceVersion"])
        && new_entries
            .iter()
            .all(|entry| old_entries.iter().any(|other| equal_except_for_time(entry, other)));
    if only_times_differ {
        new["metadata"].set("managedFields", old_metadata["managedFields"].clone());
    }
}

fn equal_except_for_time(left: &Value, right: &Value) -> bool {
    ["manager", "operation", "apiVersion", "subresource", "fieldsV1"]
        .iter()
        .all(|name| left[name] == right[name])
}
