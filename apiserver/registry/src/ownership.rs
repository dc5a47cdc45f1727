//! The commit loop's use of field ownership.

use std::sync::LazyLock;

use keelson_apply::{Shape, Writer};
use keelson_kinds::Schema;
use keelson_model::status::{Result, Status};
use keelson_model::text::Document;
use serde_json::Value;

use crate::{Attempt, Resource, Strictness, admit_document, scale};

static SCALE: LazyLock<Shape> = LazyLock::new(|| shape_of(&scale::KIND.schema));

fn shape_of(schema: &Schema) -> Shape {
    match schema {
        Schema::BuiltIn(schema) => Shape::built_in(schema),
        Schema::Custom(schema) => Shape::custom(schema),
    }
}

impl Resource {
    pub fn shape(&self) -> &Shape {
        self.shape.get_or_init(|| shape_of(&self.kind.schema))
    }
}

fn writing<'a>(resource: &'a Resource, attempt: &Attempt<'a>) -> (&'a Shape, Writer<'a>) {
    let (kind, subresource) = (attempt.kind, attempt.subresource);
    let (manager, api_version) = (&attempt.caller.manager, &kind.names.api_version);
    let writer =
        Writer { manager, api_version, subresource, reset_fields: kind.strategy.reset_fields(subresource), twin: None };
    (if subresource == "scale" { &SCALE } else { resource.shape() }, writer)
}

/// Records that the caller wrote what differs from the old object.
pub(crate) fn track(resource: &Resource, attempt: &Attempt, object: &mut Value) {
    let (shape, writer) = writing(resource, attempt);
    keelson_apply::track(shape, attempt.old, object, &writer);
}

/// The object that an apply leads to, conformed.
pub(crate) fn apply(
    resource: &Resource,
    attempt: &Attempt,
    configuration: &Document,
    force: bool,
    strictness: Strictness,
) -> Result<Value> {
    let (shape, writer) = writing(resource, attempt);
    let value = keelson_apply::apply(shape, attempt.old, &configuration.value, &writer, force)?;
    let document = Document { value, notes: configuration.notes.clone() };
    admit_document(attempt.kind, document, strictness, &attempt.caller.remarks).map_err(Status::bad_request)
}

/// So that a write which changes only the times in `managedFields` changes nothing.
pub(crate) fn settle(resource: &Resource, old: &Value, object: &mut Value) {
    keelson_apply::keep_times(resource.shape(), old, object);
}
