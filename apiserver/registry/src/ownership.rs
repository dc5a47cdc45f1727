//! Connects a write to server-side apply and to the tracking of `metadata.managedFields`.
//!
//! The algorithms are in [`keelson_model::apply`]. This module gives them the schema, the field manager, and a way to
//! convert the object where its fields have owners in other versions.

use std::sync::{Arc, LazyLock};

use keelson_kinds::Kind;
use keelson_model::apply::{self, ConversionFuture, FieldManager, MergeSchema, Versions};
use keelson_model::status::{Result, Status};
use keelson_model::text::Document;
use keelson_model::{StrictErrors, ValueExt, coerce};
use keelson_storage::{Catalog, Resource};
use serde_json::Value;

use crate::document::conform_applied;
use crate::{Attempt, FieldValidation, scale};

static SCALE_SCHEMA: LazyLock<MergeSchema> =
    LazyLock::new(|| MergeSchema::built_in(scale::KIND.built_in_schema().expect("Scale is built in")));

/// Records that the caller owns whatever differs from the old object. It is for every write except an apply.
pub(crate) async fn track(resource: &Resource, attempt: &Attempt<'_>, object: &mut Value) {
    let schema = merge_schema(resource, attempt);
    let manager = field_manager(attempt);
    match attempt.old.zip(OtherVersions::find(resource, attempt)) {
        // Boxed, so that other writes do not pay for the size of its state.
        Some((old, versions)) => Box::pin(apply::track_across(schema, old, object, &manager, &versions)).await,
        None => apply::track(schema, attempt.old, object, &manager),
    }
}

/// The object that a server-side apply leads to, conformed to its schema.
pub(crate) async fn apply(
    resource: &Resource,
    attempt: &Attempt<'_>,
    configuration: &Document,
    force: bool,
    validation: FieldValidation,
) -> Result<Value> {
    let schema = merge_schema(resource, attempt);
    let manager = field_manager(attempt);
    let applied = &configuration.value;
    let value = match attempt.old.zip(OtherVersions::find(resource, attempt)) {
        Some((old, versions)) => {
            Box::pin(apply::apply_across(schema, old, applied, &manager, force, &versions)).await?
        }
        None => apply::apply(schema, attempt.old, applied, &manager, force)?,
    };
    let document = Document { value, strict_errors: configuration.strict_errors.clone() };
    conform_applied(attempt.kind, document, validation, &attempt.caller.recorder).map_err(Status::bad_request)
}

/// Puts back the old times in `managedFields` if nothing else has changed, so that such a write stores nothing.
pub(crate) fn restore_timestamps(resource: &Resource, old: &Value, object: &mut Value) {
    apply::restore_timestamps(resource.shape(), old, object);
}

fn merge_schema<'a>(resource: &'a Resource, attempt: &Attempt) -> &'a MergeSchema {
    if attempt.subresource == scale::SUBRESOURCE {
        &SCALE_SCHEMA
    } else {
        resource.shape()
    }
}

fn field_manager<'a>(attempt: &Attempt<'a>) -> FieldManager<'a> {
    FieldManager {
        manager: &attempt.caller.manager,
        api_version: &attempt.kind.names.api_version,
        subresource: attempt.subresource,
        reset_fields: attempt.kind.strategy.reset_fields(attempt.subresource),
    }
}

/// The versions in which an object has owners, and in which its fields may have other paths than in the request's.
struct OtherVersions<'a> {
    /// The version of the request.
    own: &'a Resource,
    /// Never empty.
    others: Vec<Arc<Resource>>,
}

impl<'a> OtherVersions<'a> {
    /// `None` if there are none, as for nearly every write.
    fn find(resource: &'a Resource, attempt: &Attempt) -> Option<Self> {
        let kind = &*resource.kind;
        let managed_fields = attempt.old?["metadata"]["managedFields"].items();
        let mut api_versions: Vec<_> = managed_fields.iter().map(|entry| entry["apiVersion"].text()).collect();
        api_versions.retain(|api_version| *api_version != kind.names.api_version);
        if api_versions.is_empty() || attempt.subresource == scale::SUBRESOURCE {
            return None;
        }
        api_versions.sort_unstable();
        api_versions.dedup();

        let others = if kind.built_in_schema().is_some() {
            built_in_versions(attempt.catalog(), kind, &api_versions)
        } else if resource.has_conversion_webhook() {
            custom_versions(attempt.catalog(), kind, &api_versions)
        } else {
            // Without a webhook, the versions of a custom resource differ only in their names.
            return None;
        };
        (!others.is_empty()).then_some(Self { own: resource, others })
    }

    /// Any version that is not among the others is taken to have the request's own fields.
    fn resource(&self, api_version: &str) -> &Resource {
        let other = self.others.iter().find(|other| other.kind.names.api_version == api_version);
        other.map_or(self.own, Arc::as_ref)
    }
}

impl Versions for OtherVersions<'_> {
    fn shapes(&self) -> Vec<(&str, &MergeSchema)> {
        self.others.iter().map(|other| (other.kind.names.api_version.as_str(), other.shape())).collect()
    }

    fn convert<'a>(&'a self, mut object: Value, api_version: &'a str) -> ConversionFuture<'a> {
        Box::pin(async move {
            if object["apiVersion"] == api_version {
                return Ok(object);
            }
            let from = self.resource(object["apiVersion"].text());
            // A built-in kind's conversion needs an object that conforms, which the outcome of an apply does not yet.
            if let Some(schema) = from.kind.built_in_schema() {
                coerce(&mut object, schema, &mut StrictErrors::default()).map_err(Status::bad_request)?;
            }
            from.convert(object, &self.resource(api_version).kind).await
        })
    }
}

/// Those of `api_versions` that a built-in kind converts to: the one that it is stored as, or those stored as it.
fn built_in_versions(catalog: &Catalog, kind: &Kind, api_versions: &[&str]) -> Vec<Arc<Resource>> {
    let is_stored_as = |one: &Kind, other: &Kind| one.strategy.stored_as() == Some(&other.names.api_version);
    let resources = api_versions.iter().filter_map(|api_version| catalog.resource(api_version, &kind.names.plural));
    resources
        .filter(|other| is_stored_as(kind, &other.kind) || is_stored_as(&other.kind, kind))
        .collect()
}

/// Those of `api_versions` that a custom kind's definition still has.
fn custom_versions(catalog: &Catalog, kind: &Kind, api_versions: &[&str]) -> Vec<Arc<Resource>> {
    let mut versions = catalog.custom(&format!("{}.{}", kind.names.plural, kind.group()));
    versions.retain(|version| api_versions.contains(&version.kind.names.api_version.as_str()));
    versions
}
