//! Makes a document from outside the server into an object of a kind.

use keelson_kinds::{Kind, Schema};
use keelson_model::recorder::Recorder;
use keelson_model::text::Document;
use keelson_model::{DecodeError, StrictErrors, ValueExt, coerce};
use serde_json::Value;

/// What unknown and duplicate fields lead to, as the query parameter `fieldValidation` says.
#[derive(Clone, Copy)]
pub enum FieldValidation {
    /// They are dropped.
    Ignore,
    /// They are dropped, each with a warning.
    Warn,
    /// The request fails.
    Strict,
}

/// Makes a client's document into an object that conforms to `kind`, and has `apiVersion`, `kind` and `metadata`.
pub fn conform_document(
    kind: &Kind,
    document: Document,
    validation: FieldValidation,
    recorder: &Recorder,
) -> Result<Value, DecodeError> {
    conform(kind, document, validation, recorder, |value, strict_errors| {
        kind.strategy.coerce(value, strict_errors)
    })
}

/// [`conform_document`] for the outcome of a server-side apply, which has already refused the fields that it does not
/// know.
pub(crate) fn conform_applied(
    kind: &Kind,
    document: Document,
    validation: FieldValidation,
    recorder: &Recorder,
) -> Result<Value, DecodeError> {
    conform(kind, document, validation, recorder, |value, _| kind.strategy.coerce_applied(value))
}

/// `coerce_custom` takes the place of the schema for a custom kind.
fn conform(
    kind: &Kind,
    document: Document,
    validation: FieldValidation,
    recorder: &Recorder,
    coerce_custom: impl FnOnce(&mut Value, &mut StrictErrors) -> Result<(), DecodeError>,
) -> Result<Value, DecodeError> {
    let Document { value: mut object, mut strict_errors } = document;
    if !object.is_object() {
        return Err(DecodeError("the document is not an object".to_owned()));
    }
    check_type_field(kind, &object, "apiVersion", &kind.names.api_version)?;
    check_type_field(kind, &object, "kind", &kind.names.kind)?;

    match &kind.schema {
        Schema::BuiltIn(schema) => coerce(&mut object, schema, &mut strict_errors)?,
        Schema::Custom(_) => coerce_custom(&mut object, &mut strict_errors)?,
    }
    match validation {
        FieldValidation::Strict if !strict_errors.messages.is_empty() => {
            return Err(DecodeError(format!("strict decoding error: {}", strict_errors.joined())));
        }
        FieldValidation::Strict | FieldValidation::Ignore => {}
        FieldValidation::Warn => {
            for message in strict_errors.messages {
                recorder.warn(message);
            }
        }
    }
    add_type_and_metadata(kind, &mut object);
    Ok(object)
}

/// A built-in object may leave out its `apiVersion` or `kind`, but a custom one may not.
fn check_type_field(kind: &Kind, object: &Value, field: &str, expected: &str) -> Result<(), DecodeError> {
    match object[field].text() {
        "" if kind.built_in_schema().is_none() => Err(DecodeError(format!("Object '{field}' is missing"))),
        "" => Ok(()),
        given if given == expected => Ok(()),
        given => {
            Err(DecodeError(format!("the {field} in the data ({given:?}) does not match the expected {expected:?}")))
        }
    }
}

/// Adds `apiVersion`, `kind` and `metadata` where they are missing, since admission and field ownership need them.
pub(crate) fn add_type_and_metadata(kind: &Kind, object: &mut Value) {
    object.set_default("apiVersion", kind.names.api_version.as_str());
    object.set_default("kind", kind.names.kind.as_str());
    object.set_default("metadata", serde_json::Map::new());
}
