//! The steps of a server-side apply:
//!
//! 1. Check the configuration, and lay it over the live object.
//! 2. Prune the fields that the manager applied last time and that nobody owns any more.
//! 3. Compare the result with the live object. A change to another manager's field is a conflict, unless it is forced.
//! 4. Record the new owners.

use serde_json::{Value, json};

use super::configuration::{self, claimed_fields};
use super::difference::Zeros;
use super::entries::{Entry, ManagedFields, Operation};
use super::field_set::{self, FieldSet};
use super::overlay::overlay;
use super::prune::{prune, restore_applied_empties};
use super::tracking::{Changes, DifferencesByVersion, UNOWNED_FIELDS, record_update};
use super::{FieldManager, MergeSchema, conflicts, last_applied};
use crate::ValueExt;
use crate::status::{Result, Status};

/// The manager that is given the existing fields of an object that has no managed fields when it is first applied to.
const FIRST_OWNER: &str = "before-first-apply";

/// Applies `configuration` to the `live` object, or creates the object, and returns it with its `managedFields`.
///
/// With `force`, the manager takes over fields instead of conflicting. The result may hold nulls and values in any
/// spelling, so the caller must coerce and default it like an object from a client.
pub fn apply(
    schema: &MergeSchema,
    live: Option<&Value>,
    configuration: &Value,
    manager: &FieldManager,
    force: bool,
) -> Result<Value> {
    let mut apply = PendingApply::begin(schema, live, configuration, manager)?;
    if let Some(previous) = apply.take_previous_entry() {
        let owned = apply.owned_fields(|_| true);
        prune(schema, &mut apply.object, &previous.fields, &owned);
        restore_applied_empties(&schema.root, &mut apply.object, configuration);
    }
    apply.finish(DifferencesByVersion::new(), force)
}

/// An apply whose configuration has been laid over the object. Pruning and recording the owners are still to be done.
pub(super) struct PendingApply<'a> {
    schema: &'a MergeSchema,
    configuration: &'a Value,
    manager: &'a FieldManager<'a>,
    /// The stored object as Go would write it, without its `managedFields`.
    pub live: Value,
    /// The result so far.
    pub object: Value,
    /// The applying manager's new entry.
    entry: Entry,
    /// The stored entries. After [`Self::take_previous_entry`], they are only those of other managers.
    pub others: ManagedFields,
}

impl<'a> PendingApply<'a> {
    pub fn begin(
        schema: &'a MergeSchema,
        live: Option<&Value>,
        configuration: &'a Value,
        manager: &'a FieldManager<'a>,
    ) -> Result<Self> {
        validate_configuration(schema, live, configuration, manager)?;

        let empty_object = json!({"apiVersion": configuration["apiVersion"], "kind": configuration["kind"]});
        let mut live = schema.root.to_go_form(live.unwrap_or(&empty_object));
        let stored = live.get_mut("metadata").map(|metadata| metadata.take_field("managedFields"));
        let mut others = ManagedFields::from_stored(stored.unwrap_or_default());
        if others.entries.is_empty() {
            let first_owner = FieldManager { manager: FIRST_OWNER, ..*manager };
            record_update(schema, &empty_object, &live, &mut others, &first_owner, DifferencesByVersion::new());
        }
        others.reconcile_with_schema(&schema.root, manager.api_version);

        let mut fields = claimed_fields(&schema.root, configuration);
        for path in manager.reset_fields {
            field_set::remove_path(&mut fields, path);
        }
        field_set::subtract(&mut fields, &UNOWNED_FIELDS);
        let entry = Entry::new(manager, Operation::Apply, fields);

        let mut object = live.clone();
        overlay(&schema.root, &mut object, configuration);
        Ok(Self { schema, configuration, manager, live, object, entry, others })
    }

    /// Removes the manager's previous entry from the stored ones, and returns it if there may be something to prune.
    /// There is nothing to prune if the manager applies the very same fields again.
    pub fn take_previous_entry(&mut self) -> Option<Entry> {
        let previous = self.others.take_same_manager(&self.entry)?;
        self.entry.time.clone_from(&previous.time);
        let is_unchanged = previous.api_version == self.entry.api_version && previous.fields == self.entry.fields;
        if is_unchanged { None } else { Some(previous) }
    }

    /// The fields that must not be pruned, according to the entries whose `apiVersion` passes `counts`.
    pub fn owned_fields(&self, counts: impl Fn(&str) -> bool) -> FieldSet {
        let mut owned = UNOWNED_FIELDS.clone();
        for entry in self.others.entries.iter().chain([&self.entry]) {
            if counts(&entry.api_version) {
                field_set::add(&mut owned, entry.fields.clone());
            }
        }
        owned
    }

    /// Fails on a conflict, and otherwise returns the object with its new `managedFields`.
    pub fn finish(self, other_versions: DifferencesByVersion, force: bool) -> Result<Value> {
        let Self { schema, configuration, manager, live, mut object, mut entry, mut others } = self;
        let is_kubectl = manager.manager == last_applied::KUBECTL;

        let changes = Changes::between(schema, &live, &object, manager, Zeros::Significant, other_versions);
        if !force {
            let exempt_fields = || {
                if is_kubectl {
                    last_applied::unchanged_fields(&schema.root, &live)
                } else {
                    FieldSet::new()
                }
            };
            conflicts::check(&others, &changes, exempt_fields)?;
        }
        changes.remove_from_owners(&mut others);

        if object != live {
            entry.set_time_to_now();
        }
        if is_kubectl {
            last_applied::update_annotation(&mut object, configuration);
        }

        let mut managed_fields = others;
        managed_fields.entries.push(entry);
        managed_fields.reconcile_with_schema(&schema.root, manager.api_version);
        managed_fields.store_in(&mut object);
        Ok(object)
    }
}

fn validate_configuration(
    schema: &MergeSchema,
    live: Option<&Value>,
    configuration: &Value,
    manager: &FieldManager,
) -> Result<()> {
    let api_version = configuration["apiVersion"].text();
    let kind = configuration["kind"].text();
    let expected_kind = live.and_then(|live| live["kind"].as_str()).unwrap_or(kind);
    if api_version != manager.api_version || kind.is_empty() || kind != expected_kind {
        return Err(Status::bad_request(format!("invalid object type: {api_version:.256}, Kind={kind:.256}")));
    }

    let metadata = &configuration["metadata"];
    if !metadata["managedFields"].is_null() {
        return Err(Status::bad_request("metadata.managedFields must be nil"));
    }

    if let Err(mismatch) = configuration::validate(&schema.root, configuration) {
        let namespace = metadata["namespace"].text();
        let name = metadata["name"].text();
        let object = format!("{namespace:.256}/{name:.256}; {api_version}, Kind={kind:.256}");
        let message = format!("failed to create typed patch object ({object}): {mismatch}");
        // Upstream answers 500 although the client is at fault. Without a reason, kubectl prints only the message.
        return Err(Status { reason: "".into(), ..Status::internal(message) });
    }
    Ok(())
}

/// Why [`merge`] refuses a configuration.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    /// The configuration does not fit the schema. The text names each field that does not.
    #[error("{0}")]
    SchemaMismatch(String),
    /// The configuration holds atomic lists or objects, at these paths.
    #[error("invalid ApplyConfiguration: may not mutate atomic arrays, maps or structs: {}", .0.join(", "))]
    AtomicValues(Vec<String>),
}

/// Lays `configuration` over `object` with no regard to owners, as a mutating admission policy does.
///
/// The configuration may not hold an atomic list or object. That would replace the whole value, and so silently drop
/// the parts that the policy does not know of.
pub fn merge(schema: &MergeSchema, object: &Value, configuration: &Value) -> std::result::Result<Value, MergeError> {
    configuration::validate(&schema.root, configuration)
        .map_err(|mismatch| MergeError::SchemaMismatch(mismatch.to_string()))?;

    let mut atomic_paths = Vec::new();
    configuration::find_atomic_values(&schema.root, configuration, "", &mut atomic_paths);
    if !atomic_paths.is_empty() {
        return Err(MergeError::AtomicValues(atomic_paths));
    }

    let mut merged = object.clone();
    overlay(&schema.root, &mut merged, configuration);
    Ok(merged)
}
