//! The commit loop's use of field ownership.

use std::sync::{Arc, LazyLock};

use keelson_kinds::{Kind, Schema};
use keelson_model::ValueExt;
use keelson_model::apply::{ConversionFuture, FieldManager, MergeSchema, Versions};
use keelson_model::status::{Result, Status};
use keelson_model::text::Document;
use keelson_storage::Resource;
use serde_json::Value;

use crate::write::admit_applied;
use crate::{Attempt, FieldValidation, scale};

static SCALE: LazyLock<MergeSchema> = LazyLock::new(|| shape_of(&scale::KIND.schema));

fn shape_of(schema: &Schema) -> MergeSchema {
    match schema {
        Schema::BuiltIn(schema) => MergeSchema::built_in(schema),
        Schema::Custom(schema) => MergeSchema::custom(schema),
    }
}

/// The versions in which an object has owners, and whose fields may have other paths than those of the request's.
struct OtherVersions<'a> {
    own: &'a Resource,
    others: Vec<Arc<Resource>>,
}

impl<'a> OtherVersions<'a> {
    /// `None` if there are none, as for nearly every write.
    fn of(resource: &'a Resource, attempt: &Attempt) -> Option<Self> {
        let own = &*resource.kind;
        let entries = attempt.old?["metadata"]["managedFields"].items();
        let mut written: Vec<_> = entries.iter().map(|entry| entry["apiVersion"].text()).collect();
        written.retain(|api_version| *api_version != own.names.api_version);
        if written.is_empty() || attempt.subresource == "scale" {
            return None;
        }
        written.sort_unstable();
        written.dedup();

        let others: Vec<_> = match own.built_in_schema() {
            // Without a webhook, a definition's versions differ only in their names.
            None if !resource.has_conversion_webhook() => return None,
            None => {
                let all = attempt.catalog().custom(&format!("{}.{}", own.names.plural, own.group()));
                all.into_iter()
                    .filter(|other| written.contains(&other.kind.names.api_version.as_str()))
                    .collect()
            }
            Some(_) => {
                let stored_as = |kind: &Kind, other: &Kind| kind.strategy.stored_as() == Some(&other.names.api_version);
                let namesakes = written.iter().filter_map(|each| attempt.catalog().resource(each, &own.names.plural));
                namesakes.filter(|other| stored_as(own, &other.kind) || stored_as(&other.kind, own)).collect()
            }
        };
        if others.is_empty() {
            None
        } else {
            Some(Self { own: resource, others })
        }
    }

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
            // The outcome of an apply is not conformed yet, and a built-in kind's conversion relies on that.
            if let Some(schema) = from.kind.built_in_schema() {
                keelson_model::coerce(&mut object, schema, &mut Default::default()).map_err(Status::bad_request)?;
            }
            from.convert(object, &self.resource(api_version).kind).await
        })
    }
}

fn writing<'a>(resource: &'a Resource, attempt: &Attempt<'a>) -> (&'a MergeSchema, FieldManager<'a>) {
    let writer = FieldManager {
        manager: &attempt.caller.manager,
        api_version: &attempt.kind.names.api_version,
        subresource: attempt.subresource,
        reset_fields: attempt.kind.strategy.reset_fields(attempt.subresource),
    };
    (if attempt.subresource == "scale" { &SCALE } else { resource.shape() }, writer)
}

/// Records that the caller wrote what differs from the old object.
pub(crate) async fn track(resource: &Resource, attempt: &Attempt<'_>, object: &mut Value) {
    let (shape, writer) = writing(resource, attempt);
    match attempt.old.zip(OtherVersions::of(resource, attempt)) {
        // Boxed, so that other writes do not pay for the size of its state.
        Some((old, versions)) => {
            Box::pin(keelson_model::apply::track_across(shape, old, object, &writer, &versions)).await
        }
        None => keelson_model::apply::track(shape, attempt.old, object, &writer),
    }
}

/// The object that an apply leads to, conformed.
pub(crate) async fn apply(
    resource: &Resource,
    attempt: &Attempt<'_>,
    configuration: &Document,
    force: bool,
    strictness: FieldValidation,
) -> Result<Value> {
    let (shape, writer) = writing(resource, attempt);
    let applied = &configuration.value;
    let value = match attempt.old.zip(OtherVersions::of(resource, attempt)) {
        Some((old, versions)) => {
            Box::pin(keelson_model::apply::apply_across(shape, old, applied, &writer, force, &versions)).await?
        }
        None => keelson_model::apply::apply(shape, attempt.old, applied, &writer, force)?,
    };
    let document = Document { value, strict_errors: configuration.strict_errors.clone() };
    admit_applied(attempt.kind, document, strictness, &attempt.caller.recorder).map_err(Status::bad_request)
}

/// So that a write which changes only the times in `managedFields` changes nothing.
pub(crate) fn settle(resource: &Resource, old: &Value, object: &mut Value) {
    keelson_model::apply::restore_timestamps(resource.shape(), old, object);
}
