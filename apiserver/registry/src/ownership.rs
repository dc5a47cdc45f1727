//! The commit loop's use of field ownership.

use std::sync::{Arc, LazyLock};

use keelson_apply::{Shape, Twin, Writer};
use keelson_kinds::{Kind, Schema};
use keelson_model::Fields;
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

/// The other version of a built-in kind that has two.
struct OtherVersion<'a> {
    own: &'a Kind,
    other: Arc<Resource>,
}

impl<'a> OtherVersion<'a> {
    /// `None` unless someone wrote the object through it.
    fn of(attempt: &Attempt<'a>) -> Option<Self> {
        let (own, entries) = (attempt.kind, attempt.old?["metadata"]["managedFields"].items());
        let mut others =
            entries.iter().map(|entry| entry["apiVersion"].text()).filter(|each| *each != own.names.api_version);
        let stored_as = |kind: &Kind, other: &Kind| kind.strategy.stored_as() == Some(&other.names.api_version);
        let paired = |other: &Arc<Resource>| stored_as(own, &other.kind) || stored_as(&other.kind, own);
        let other = others.find_map(|each| attempt.registry.resource(each, &own.names.plural).filter(paired))?;
        Some(Self { own, other })
    }

    /// An applied document is not yet conformed, so what cannot be is left as it is, to be refused later.
    fn convert(mut object: Value, from: &Kind, to: &Kind) -> Value {
        let schema = from.built_in_schema();
        if schema.is_none_or(|schema| keelson_model::conform(&mut object, schema, &mut Default::default()).is_err()) {
            return object;
        }
        let mut object = match from.strategy.stored_as() {
            Some(_) => from.strategy.convert_to(object, &to.names.api_version),
            None => to.strategy.convert_from(object, &from.names.api_version),
        };
        object.set("apiVersion", to.names.api_version.as_str());
        object
    }
}

impl Twin for OtherVersion<'_> {
    fn api_version(&self) -> &str {
        &self.other.kind.names.api_version
    }

    fn shape(&self) -> &Shape {
        self.other.shape()
    }

    fn there(&self, object: &Value) -> Value {
        Self::convert(object.clone(), self.own, &self.other.kind)
    }

    fn back(&self, object: Value) -> Value {
        Self::convert(object, &self.other.kind, self.own)
    }
}

fn writing<'a>(
    resource: &'a Resource,
    attempt: &Attempt<'a>,
    other: Option<&'a OtherVersion>,
) -> (&'a Shape, Writer<'a>) {
    let (kind, subresource) = (attempt.kind, attempt.subresource);
    let (manager, api_version) = (&attempt.caller.manager, &kind.names.api_version);
    let writer = Writer {
        manager,
        api_version,
        subresource,
        reset_fields: kind.strategy.reset_fields(subresource),
        twin: other.map(|other| other as &dyn Twin),
    };
    (if subresource == "scale" { &SCALE } else { resource.shape() }, writer)
}

/// Records that the caller wrote what differs from the old object.
pub(crate) fn track(resource: &Resource, attempt: &Attempt, object: &mut Value) {
    let other = OtherVersion::of(attempt);
    let (shape, writer) = writing(resource, attempt, other.as_ref());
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
    let other = OtherVersion::of(attempt);
    let (shape, writer) = writing(resource, attempt, other.as_ref());
    let value = keelson_apply::apply(shape, attempt.old, &configuration.value, &writer, force)?;
    let document = Document { value, notes: configuration.notes.clone() };
    admit_document(attempt.kind, document, strictness, &attempt.caller.remarks).map_err(Status::bad_request)
}

/// So that a write which changes only the times in `managedFields` changes nothing.
pub(crate) fn settle(resource: &Resource, old: &Value, object: &mut Value) {
    keelson_apply::keep_times(resource.shape(), old, object);
}
