//! The [`Strategy`] trait, through which the generic request path asks for what is particular to a kind.
//!
//! A write runs `coerce`, `set_defaults`, mutating admission, `prepare`, `validate` and `warnings`, in that order.

use std::borrow::Cow;

use keelson_model::status::{FieldErrors, Status};
use keelson_model::user::User;
use keelson_model::{DecodeError, StrictErrors, ValueExt};
use serde_json::Value;

use crate::columns::Column;
use crate::metadata::NameRule;

/// The write that an object is part of.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    /// The stored object, or `None` for a create.
    pub old: Option<&'a Value>,
    /// The subresource that is written, such as `status`. It is empty for the resource itself, and for `scale`, which
    /// is turned into a write to the resource.
    pub subresource: &'a str,
    /// Who made the request.
    pub user: &'a User,
}

/// A field that field selectors may name, besides `metadata.name` and `metadata.namespace`.
#[derive(Clone)]
pub struct SelectableField {
    /// What a selector calls the field.
    pub name: Cow<'static, str>,
    /// Dotted paths to scalars. The first that is present and not empty gives the field's value.
    pub paths: Vec<Cow<'static, str>>,
    /// The field's value if no path gives one, such as `false`.
    pub absent: &'static str,
}

impl SelectableField {
    /// A field that selectors name by its dotted path, and that is empty when absent.
    pub fn new(path: impl Into<Cow<'static, str>>) -> Self {
        let name = path.into();
        Self { paths: vec![name.clone()], name, absent: "" }
    }
}

/// What the `scale` subresource shows of an object.
pub struct Scale {
    /// How many replicas are desired.
    pub spec_replicas: i64,
    /// How many replicas the controller last saw.
    pub status_replicas: i64,
    /// The label selector for the replicas, in the syntax of a query string.
    pub selector: String,
}

/// The behaviour of one kind. Only [`validate`](Self::validate) has no default.
///
/// What an implementation may rely on, and must keep true:
/// - An object has been coerced to the kind's schema. No field is null, and a zero value is present only where the Go
///   field is a pointer or the generated table marks it `always`.
/// - Indexing a `Value` mutably inserts a null, which must not be left behind.
/// - An absent struct and an empty one may mean the same. A stored object also has what Go always writes, such as
///   `"resources": {}` and `"metadata": {}`. So compare with it through [`crate::common::semantic_equal`].
pub trait Strategy: Send + Sync {
    /// Which names the kind's objects may have.
    fn name_rule(&self) -> NameRule {
        NameRule::Subdomain
    }

    /// Whether an update checks `name` and `generateName` against [`name_rule`](Self::name_rule) again. If not, they
    /// need only be path segments.
    fn checks_names_on_update(&self, subresource: &str) -> bool {
        subresource.is_empty()
    }

    /// Drops unknown fields, and refuses an object that cannot be read as this kind. Only a kind that has no schema in
    /// the generated table needs to implement this.
    fn coerce(&self, _object: &mut Value, _strict_errors: &mut StrictErrors) -> Result<(), DecodeError> {
        Ok(())
    }

    /// As [`coerce`](Self::coerce), for the result of a server-side apply. It reports no dropped field, and leaves
    /// nulls for validation to refuse.
    fn coerce_applied(&self, object: &mut Value) -> Result<(), DecodeError> {
        self.coerce(object, &mut StrictErrors::default())
    }

    /// Fills in absent fields. It runs after every decoding, so again after each patch and each mutation by admission.
    fn set_defaults(&self, _object: &mut Value) {}

    /// Fills in the fields of a stored object that the release which wrote it did not know of.
    fn set_defaults_on_read(&self, object: &mut Value) {
        self.set_defaults(object);
    }

    /// Upstream's `PrepareForCreate` and `PrepareForUpdate`. It resets the fields that this write may not change, sets
    /// those that the server owns, and updates `metadata.generation`, which on an update arrives with the stored value.
    fn prepare(&self, _object: &mut Value, _change: Change) {}

    /// Upstream's `Validate` and `ValidateUpdate`, without the rules for `metadata` that every kind shares.
    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors);

    /// Adds the texts of the response's `Warning` headers. The object has passed validation.
    fn warnings(&self, _object: &Value, _change: Change, _warnings: &mut Vec<String>) {}

    /// The dotted paths that [`prepare`](Self::prepare) resets on a write to this subresource. The writer does not
    /// become their field manager.
    fn reset_fields(&self, _subresource: &str) -> &'static [&'static str] {
        &[]
    }

    /// Whether a PUT creates the object if it does not exist.
    fn allows_create_on_update(&self) -> bool {
        false
    }

    /// Whether the garbage collector looks after this kind. If not, a delete sets none of its finalizers, since
    /// nothing would ever remove them.
    fn is_garbage_collected(&self) -> bool {
        true
    }

    /// Whether a PUT must name the `resourceVersion` that it replaces.
    fn requires_resource_version(&self) -> bool {
        false
    }

    /// Fails, with the reason for the client, if the object may never be deleted.
    fn check_delete(&self, _object: &Value) -> Result<(), &'static str> {
        Ok(())
    }

    /// The seconds that the object gets to shut down, given those that the delete asks for. `None` if the kind is not
    /// deleted gracefully.
    fn grace_period(&self, _object: &Value, _requested: Option<i64>) -> Option<i64> {
        None
    }

    /// Whether a delete with no propagation policy orphans the object's dependents.
    fn orphans_by_default(&self) -> bool {
        false
    }

    /// The warning for a delete with no propagation policy.
    fn orphan_warning(&self) -> Option<&'static str> {
        None
    }

    /// Whether a delete answers with the object's last state instead of a `Status`.
    fn returns_deleted(&self) -> bool {
        false
    }

    /// Whether something besides `metadata.finalizers` delays the object's removal, such as a namespace's
    /// `spec.finalizers`.
    fn has_own_finalizers(&self, _object: &Value) -> bool {
        false
    }

    /// Runs when an object gets its deletion timestamp because it must wait for finalizers. It does not run for an
    /// object that waits for a grace period.
    fn begin_deletion(&self, object: &mut Value) {
        let metadata = &mut object["metadata"];
        metadata.set("deletionGracePeriodSeconds", 0);
        metadata.set("generation", metadata["generation"].as_i64().map(|generation| generation.saturating_add(1)));
    }

    /// The resource's part of the store's keys, if that is not its plural name. Nodes are stored under `minions`.
    fn key_prefix(&self) -> Option<&str> {
        None
    }

    /// The `apiVersion` in which objects are stored, if that is not this kind's own.
    fn stored_as(&self) -> Option<&'static str> {
        None
    }

    /// Converts an object of this version to `api_version`, which is the stored one or another that is served. The
    /// caller sets the `apiVersion` field.
    fn convert_to(&self, object: Value, _api_version: &str) -> Value {
        object
    }

    /// Converts an object of `api_version`, as the store may hold it, to this version. The caller sets the `apiVersion`
    /// field.
    fn convert_from(&self, object: Value, _api_version: &str) -> Value {
        object
    }

    /// Reads the `scale` subresource of an object. It fails if the object's fields have the wrong types.
    fn scale(&self, _object: &Value) -> Result<Scale, Status> {
        Err(Status::internal("this kind has no scale"))
    }

    /// The dotted path of the field that a write to `scale` sets.
    fn replicas_path(&self) -> &str {
        "spec.replicas"
    }

    /// The warning that every request for a deprecated resource gets.
    fn deprecation_warning(&self) -> Option<&str> {
        None
    }

    /// The fields that field selectors may name, besides the name and the namespace.
    fn selectable_fields(&self) -> Vec<SelectableField> {
        Vec::new()
    }

    /// The columns that `kubectl get` prints, in order.
    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), Column::created_at()]
    }

    /// The `conditions` of the object's row in a Table, or null if it has none.
    fn row_conditions(&self, _object: &Value) -> Value {
        Value::Null
    }
}
