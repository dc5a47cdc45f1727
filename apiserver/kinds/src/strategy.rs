//! What is particular to a kind, as the one path that serves every kind asks for it.
//!
//! A write runs `set_defaults`, mutating admission, `prepare`, `validate` and `warnings`, in that order.

use std::borrow::Cow;

use keelson_model::status::FieldErrors;
use keelson_model::user::User;
use keelson_model::{DecodeError, StrictErrors, ValueExt};
use serde_json::Value;

use crate::columns::Column;
use crate::metadata::NameRule;

/// The write that an object is part of.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    /// The stored object. `None` for a create.
    pub old: Option<&'a Value>,
    /// Empty for the resource itself, and for `scale`, which is a write to the resource.
    pub subresource: &'a str,
    pub user: &'a User,
}

/// A field that selectors may name, besides the name and namespace.
#[derive(Clone)]
pub struct SelectableField {
    pub name: Cow<'static, str>,
    /// Dotted paths to scalars. The first that is present and not empty gives the value.
    pub paths: Vec<Cow<'static, str>>,
    /// The value if none is, such as `false`.
    pub absent: &'static str,
}

/// What the `scale` subresource shows.
pub struct Scale {
    pub spec_replicas: i64,
    pub status_replicas: i64,
    pub selector: String,
}

impl SelectableField {
    /// A field that is named by its own path.
    pub fn new(path: impl Into<Cow<'static, str>>) -> Self {
        let name = path.into();
        Self { paths: vec![name.clone()], name, absent: "" }
    }
}

/// Every object passed in conforms to the kind's schema: no field is null, and a zero is present only where the table
/// has a pointer or the fact `always`. An absent struct and an empty one may mean the same. A stored object also has
/// what Go always writes, such as `"resources": {}` and `"metadata": {}`, so compare it through [`crate::common::semantic_equal`].
/// Indexing mutably adds a null, which must not be left behind.
pub trait Strategy: Send + Sync {
    fn name_rule(&self) -> NameRule {
        NameRule::Subdomain
    }

    /// Whether an update holds `name` and `generateName` to `name_rule` too, and not only to what any name must be.
    fn checks_names_on_update(&self, subresource: &str) -> bool {
        subresource.is_empty()
    }

    /// For a kind that the table has no schema for: drops unknown fields, and refuses what cannot be read as one.
    fn coerce(&self, _object: &mut Value, _notes: &mut StrictErrors) -> Result<(), DecodeError> {
        Ok(())
    }

    /// The same after a server-side apply. That reports no dropped field, and leaves its nulls to validation.
    fn coerce_applied(&self, object: &mut Value) -> Result<(), DecodeError> {
        self.coerce(object, &mut StrictErrors::default())
    }

    /// Runs after every decoding, so again after each patch and each mutation by admission.
    fn set_defaults(&self, _object: &mut Value) {}

    /// Gives a stored object what the release that wrote it did not know of.
    fn set_defaults_on_read(&self, object: &mut Value) {
        self.set_defaults(object);
    }

    /// Takes back what this write may not change, sets what the server sets, and counts `metadata.generation`, which
    /// on an update arrives as the stored one.
    fn prepare(&self, _object: &mut Value, _change: Change) {}

    /// Checks all but the metadata that every kind has.
    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors);

    /// For `Warning` headers, on a valid object.
    fn warnings(&self, _object: &Value, _change: Change, _warnings: &mut Vec<String>) {}

    /// The dotted paths that `prepare` takes back on this subresource, which its writer therefore does not come to own.
    fn reset_fields(&self, _subresource: &str) -> &'static [&'static str] {
        &[]
    }

    /// Whether a PUT creates a missing object.
    fn allows_create_on_update(&self) -> bool {
        false
    }

    /// Whether a PUT must name the version that it replaces.
    fn requires_resource_version(&self) -> bool {
        false
    }

    /// `Err` says why this object may never be deleted.
    fn check_delete(&self, _object: &Value) -> Result<(), &'static str> {
        Ok(())
    }

    /// For a kind that is deleted gracefully: the seconds that the object gets, given those that were asked for.
    fn grace_period(&self, _object: &Value, _asked: Option<i64>) -> Option<i64> {
        None
    }

    /// Whether the garbage collector looks after this kind. If not, a delete sets none of its finalizers, since
    /// nothing would ever remove them.
    fn is_garbage_collected(&self) -> bool {
        true
    }

    /// Whether a delete that names no policy orphans the dependents.
    fn orphans_by_default(&self) -> bool {
        false
    }

    /// The warning on a delete that names no policy.
    fn orphan_warning(&self) -> Option<&'static str> {
        None
    }

    /// Whether a delete answers with the object's last state, rather than with a `Status`.
    fn returns_deleted(&self) -> bool {
        false
    }

    /// Whether something besides `metadata.finalizers` keeps a deleted object.
    fn has_own_finalizers(&self, _object: &Value) -> bool {
        false
    }

    /// Called when an object that cannot go at once is given its deletion timestamp, but for a grace period.
    fn begin_deletion(&self, object: &mut Value) {
        let metadata = &mut object["metadata"];
        metadata.set("deletionGracePeriodSeconds", 0);
        metadata.set("generation", metadata["generation"].as_i64().map(|generation| generation.saturating_add(1)));
    }

    /// What stands for the plural in the store's keys, where that differs, such as `minions`.
    fn key_prefix(&self) -> Option<&str> {
        None
    }

    /// For a kind whose objects are stored as another `apiVersion`: that one.
    fn stored_as(&self) -> Option<&'static str> {
        None
    }

    /// Converts an object of this version to the stored one, or to another one that is served. The caller sets `apiVersion`.
    fn convert_to(&self, object: Value, _api_version: &str) -> Value {
        object
    }

    /// Converts an object of `api_version`, as the store may hold it, to this version. The caller sets `apiVersion`.
    fn convert_from(&self, object: Value, _api_version: &str) -> Value {
        object
    }

    /// For a kind with the `scale` subresource. `Err` says what is wrong with the object.
    fn scale(&self, _object: &Value) -> Result<Scale, String> {
        Err("this kind has no scale".to_owned())
    }

    /// The dotted path that a write to `scale` sets.
    fn replicas_path(&self) -> &str {
        "spec.replicas"
    }

    /// The warning on every request for a deprecated resource.
    fn deprecation_warning(&self) -> Option<&str> {
        None
    }

    fn selectable_fields(&self) -> Vec<SelectableField> {
        Vec::new()
    }

    /// Every column of the Table view, in order.
    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), Column::created_at()]
    }

    /// The `conditions` of an object's row, or null.
    fn row_conditions(&self, _object: &Value) -> Value {
        Value::Null
    }
}
