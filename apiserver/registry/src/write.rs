//! The forms that a write takes, and the decoding of a client's document.

use keelson_kinds::{Kind, Schema};
use keelson_model::recorder::Recorder;
use keelson_model::status::{FieldErrors, ObjectRef, Result};
use keelson_model::text::Document;
use keelson_model::{DecodeError, StrictErrors, ValueExt, coerce, patch};
use serde_json::Value;

pub enum Write {
    /// The object conforms to its kind's schema.
    Replace(Value),
    Patch {
        kind: patch::PatchType,
        patch: Document,
        strictness: FieldValidation,
    },
    Apply {
        configuration: Document,
        force: bool,
        strictness: FieldValidation,
    },
    Delete(DeleteOptions),
    /// The server's own change to the stored object. It skips the kind's rules, admission and field ownership.
    Edit(Box<Editor>),
}

type Editor = dyn Fn(&mut Value) -> Result<()> + Send + Sync;

/// What unknown and duplicate fields lead to.
#[derive(Clone, Copy)]
pub enum FieldValidation {
    Ignore,
    Warn,
    Strict,
}

#[derive(Clone, Default)]
pub struct DeleteOptions {
    pub uid: Option<String>,
    pub resource_version: Option<String>,
    pub propagation: Option<Propagation>,
    pub grace_seconds: Option<i64>,
}

#[derive(Clone, Copy)]
pub enum Propagation {
    Orphan,
    Foreground,
    Background,
}

impl DeleteOptions {
    /// Validates an object that conforms to `DeleteOptions`.
    pub fn check(given: &Value) -> Result<()> {
        let mut errors = FieldErrors::default();
        given["dryRun"].items().iter().for_each(|mode| errors.one_of("dryRun", mode.text(), &["All"]));
        if let Some(policy) = given["propagationPolicy"].as_str() {
            errors.one_of("propagationPolicy", policy, &["Foreground", "Background", "Orphan"]);
            if given["orphanDependents"].is_boolean() {
                let why = "orphanDependents and propagationPolicy cannot both be set";
                errors.invalid("propagationPolicy", policy, why);
            }
        }
        errors.finish(ObjectRef { group: "meta.k8s.io", kind: "DeleteOptions", name: "" })
    }

    /// From an object that conforms to `DeleteOptions`.
    pub fn read(given: &Value) -> Self {
        let propagation = match (given["propagationPolicy"].as_str(), given["orphanDependents"].as_bool()) {
            (None, None) => None,
            (Some("Orphan"), _) | (_, Some(true)) => Some(Propagation::Orphan),
            (Some("Foreground"), _) => Some(Propagation::Foreground),
            _ => Some(Propagation::Background),
        };
        let [uid, resource_version] =
            ["uid", "resourceVersion"].map(|key| given["preconditions"][key].as_str().map(str::to_owned));
        Self { uid, resource_version, propagation, grace_seconds: given["gracePeriodSeconds"].as_i64() }
    }
}

/// Makes a client's document into an object of `kind`, with its `apiVersion`, `kind` and `metadata`.
pub fn conform_document(
    kind: &Kind,
    document: Document,
    strictness: FieldValidation,
    recorder: &Recorder,
) -> std::result::Result<Value, DecodeError> {
    admit(kind, document, strictness, recorder, |value, strict_errors| {
        kind.strategy.coerce(value, strict_errors)
    })
}

/// The same for the outcome of a server-side apply, which has already refused the fields that it holds to be unknown.
pub(crate) fn admit_applied(
    kind: &Kind,
    document: Document,
    strictness: FieldValidation,
    recorder: &Recorder,
) -> std::result::Result<Value, DecodeError> {
    admit(kind, document, strictness, recorder, |value, _| kind.strategy.coerce_applied(value))
}

fn admit(
    kind: &Kind,
    Document { mut value, mut strict_errors }: Document,
    strictness: FieldValidation,
    recorder: &Recorder,
    coerce_custom: impl FnOnce(&mut Value, &mut StrictErrors) -> std::result::Result<(), DecodeError>,
) -> std::result::Result<Value, DecodeError> {
    if !value.is_object() {
        return Err(DecodeError("the document is not an object".to_owned()));
    }
    for (key, expected) in [("apiVersion", &kind.names.api_version), ("kind", &kind.names.kind)] {
        match value[key].as_str().filter(|given| !given.is_empty()) {
            Some(given) if given != expected => {
                return Err(DecodeError(format!(
                    "the {key} in the data ({given:?}) does not match the expected {expected:?}"
                )));
            }
            None if kind.built_in_schema().is_none() => return Err(DecodeError(format!("Object '{key}' is missing"))),
            _ => {}
        }
    }
    match &kind.schema {
        Schema::BuiltIn(schema) => coerce(&mut value, schema, &mut strict_errors)?,
        Schema::Custom(_) => coerce_custom(&mut value, &mut strict_errors)?,
    }
    match strictness {
        FieldValidation::Strict if !strict_errors.messages.is_empty() => {
            return Err(DecodeError(format!("strict decoding error: {}", strict_errors.joined())));
        }
        FieldValidation::Warn => strict_errors.messages.into_iter().for_each(|note| recorder.warn(note)),
        _ => {}
    }
    label(kind, &mut value);
    Ok(value)
}

/// Admission and field ownership see whole objects.
pub(crate) fn label(kind: &Kind, object: &mut Value) {
    object.set_default("apiVersion", kind.names.api_version.as_str());
    object.set_default("kind", kind.names.kind.as_str());
    object.set_default("metadata", serde_json::Map::new());
}
