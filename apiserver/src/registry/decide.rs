//! What a write makes of an object's present state. It does no I/O, and runs again on each attempt to commit.

use http::StatusCode;
use keelson_model::text::Document;
use keelson_model::time::Time;
use keelson_model::{Fields, Malformed, conform, patch, protobuf};
use serde_json::Value;

use super::Target;
use crate::cache::Entry;
use crate::kinds::Kind;
use crate::kinds::metadata::{self, FOREGROUND, ORPHAN};
use crate::status::{Causes, Result, Status, Subject};

/// The objects of `Create` and `Replace` conform to their kind's schema.
pub enum Write {
    Create(Value),
    Replace(Value),
    Patch { kind: patch::Kind, patch: Document, strictness: Strictness },
    Delete(DeleteOptions),
}

/// What unknown and duplicate fields lead to.
#[derive(Clone, Copy)]
pub enum Strictness {
    Ignore,
    Warn,
    Strict,
}

#[derive(Default)]
pub struct DeleteOptions {
    pub uid: Option<String>,
    pub resource_version: Option<String>,
    pub propagation: Option<Propagation>,
}

#[derive(Clone, Copy)]
pub enum Propagation {
    Orphan,
    Foreground,
    Background,
}

/// The messages have no resource version: that is always the key's mod revision.
pub(super) enum Decision {
    Keep,
    Store(Vec<u8>),
    /// With the object's last state, for the answer.
    Remove(Vec<u8>),
}

/// Makes a client's document into an object of `kind`.
pub fn admit_document(
    kind: &Kind,
    Document { mut value, mut notes }: Document,
    strictness: Strictness,
    warnings: &mut Vec<String>,
) -> std::result::Result<Value, Malformed> {
    for (key, expected) in [("apiVersion", &kind.names.api_version), ("kind", &kind.names.kind)] {
        if let Some(given) = value[key].as_str().filter(|given| !given.is_empty() && given != expected) {
            return Err(Malformed(format!(
                "the {key} in the data ({given:?}) does not match the expected {expected:?}"
            )));
        }
    }
    conform(&mut value, &kind.schema, &mut notes)?;
    match strictness {
        Strictness::Strict if !notes.0.is_empty() => {
            return Err(Malformed(format!("strict decoding error: {}", notes.0.join(", "))));
        }
        Strictness::Warn => warnings.append(&mut notes.0),
        _ => {}
    }
    Ok(value)
}

pub(super) fn decide(
    target: Target,
    write: &Write,
    current: Option<&Entry>,
    warnings: &mut Vec<String>,
) -> Result<Decision> {
    let kind = &target.resource.kind;
    let subject = kind.by_resource(target.name);
    let old = current.map(Entry::object).transpose()?;
    match (write, old) {
        (Write::Create(object), _) if !matches!(object["metadata"]["resourceVersion"].text(), "" | "0") => {
            Err(Status::internal("resourceVersion should not be set on objects to be created"))
        }
        (Write::Create(object), None) => create(target, object.clone()),
        (Write::Create(object), Some(old)) => create(target, object.clone())
            .and(Err(Status::already_exists(subject, !old["metadata"]["deletionTimestamp"].is_null()))),
        (Write::Replace(object), old) => {
            check_name(target, object)?;
            if old.is_none() && !kind.strategy.creates_on_update() {
                return Err(Status::not_found(subject));
            }
            let (uid, actual) =
                (&object["metadata"]["uid"], old.as_ref().map_or("", |old| old["metadata"]["uid"].text()));
            if !uid.is_null() && uid != actual {
                let why =
                    format!("Precondition failed: UID in precondition: {}, UID in object meta: {actual}", uid.text());
                return Err(Status::conflict(subject, &why));
            }
            match old {
                Some(old) => update(target, object.clone(), old),
                None => create(target, object.clone()),
            }
        }
        (Write::Patch { kind: how, patch, strictness }, Some(old)) => {
            let mut value = old.clone();
            patch::apply(*how, &mut value, &patch.value, &kind.schema).map_err(patch_failure)?;
            let document = Document { value, notes: patch.notes.clone() };
            let object = admit_document(kind, document, *strictness, warnings).map_err(|error| {
                let mut causes = Causes::default();
                causes.invalid("patch", "", &error.0);
                causes.into_status(Subject::default())
            })?;
            check_name(target, &object)?;
            update(target, object, old)
        }
        (Write::Delete(options), Some(old)) => delete(target, options, old),
        (Write::Patch { .. } | Write::Delete(_), None) => Err(Status::not_found(subject)),
    }
}

fn create(target: Target, mut object: Value) -> Result<Decision> {
    let metadata = &mut object["metadata"];
    for key in ["resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        metadata.take_field(key);
    }
    metadata.set("name", Some(target.name).filter(|name| !name.is_empty()));
    metadata.set("uid", uuid::Uuid::new_v4().to_string());
    metadata.set("creationTimestamp", Time::now().text());
    finish(target, &mut object, None).map(Decision::Store)
}

fn update(target: Target, mut object: Value, mut old: Value) -> Result<Decision> {
    let kind = &target.resource.kind;
    let subject = kind.by_resource(target.name);
    let (metadata, before) = (&mut object["metadata"], &mut old["metadata"]);
    let present = before.take_field("resourceVersion");
    match metadata.take_field("resourceVersion").as_str() {
        None | Some("0") if kind.strategy.needs_version() => {
            let mut causes = Causes::default();
            causes.invalid("metadata.resourceVersion", 0, "must be specified for an update");
            return Err(causes.into_status(subject));
        }
        None | Some("0") => {}
        Some(given) if present == given => {}
        Some(_) => {
            let why = "the object has been modified; please apply your changes to the latest version and try again";
            return Err(Status::conflict(subject, why));
        }
    }
    metadata.set("generation", before["generation"].clone());
    for key in ["creationTimestamp", "deletionTimestamp"].into_iter().filter(|key| !before[key].is_null()) {
        metadata.set(key, before[key].clone());
    }
    for key in ["uid", "deletionGracePeriodSeconds", "managedFields"] {
        if metadata[key].is_null() {
            metadata.set(key, before[key].clone());
        }
    }
    let deleted = !before["deletionTimestamp"].is_null() && before["deletionGracePeriodSeconds"].as_i64() < Some(1);

    let message = finish(target, &mut object, Some(&old))?;
    Ok(if deleted && !is_held(kind, &object) {
        Decision::Remove(message)
    } else {
        store_if_changed(kind, message, &old)
    })
}

fn delete(target: Target, options: &DeleteOptions, mut old: Value) -> Result<Decision> {
    let kind = &target.resource.kind;
    let preconditions =
        [("UID", "uid", &options.uid), ("ResourceVersion", "resourceVersion", &options.resource_version)];
    for (label, key, wanted) in preconditions {
        let actual = old["metadata"][key].text();
        if let Some(wanted) = wanted.as_ref().filter(|wanted| *wanted != actual) {
            let why =
                format!("the {label} in the precondition ({wanted}) does not match the {label} in record ({actual})");
            return Err(Status::conflict(kind.by_kind(target.name), &why));
        }
    }
    old["metadata"].take_field("resourceVersion");

    let mut object = old.clone();
    if let Some(propagation) = options.propagation {
        let wanted = match propagation {
            Propagation::Orphan => Some(ORPHAN),
            Propagation::Foreground => Some(FOREGROUND),
            Propagation::Background => None,
        };
        let mut finalizers = old["metadata"]["finalizers"].items().to_vec();
        finalizers.retain(|name| name.as_str() == wanted || ![ORPHAN, FOREGROUND].contains(&name.text()));
        finalizers.extend(wanted.map(Value::from).filter(|wanted| !finalizers.contains(wanted)));
        object["metadata"].set("finalizers", finalizers);
    }
    if !is_held(kind, &object) {
        return Ok(Decision::Remove(protobuf::encode(&object, &kind.schema)));
    }
    if object["metadata"]["deletionTimestamp"].is_null() {
        object["metadata"].set("deletionTimestamp", Time::now().text());
        kind.strategy.begin_deletion(&mut object);
    }
    Ok(store_if_changed(kind, protobuf::encode(&object, &kind.schema), &old))
}

/// The steps that a create and an update share: the kind's own changes, validation, and encoding.
fn finish(target: Target, object: &mut Value, old: Option<&Value>) -> Result<Vec<u8>> {
    let kind = &target.resource.kind;
    let metadata = &mut object["metadata"];
    if kind.names.namespaced && metadata["namespace"].as_str().is_some_and(|given| given != target.namespace) {
        let message = "the namespace of the provided object does not match the namespace sent on the request";
        return Err(Status::bad_request(message));
    }
    metadata.set("namespace", kind.names.namespaced.then_some(target.namespace));
    metadata::tidy(metadata);
    kind.strategy.prepare(object, old, target.subresource);

    let mut causes = Causes::default();
    metadata::validate(&object["metadata"], old.map(|old| &old["metadata"]), kind.strategy, &mut causes);
    kind.strategy.validate(object, old, target.subresource, &mut causes);
    causes.finish(kind.by_kind(target.name))?;
    Ok(protobuf::encode(object, &kind.schema))
}

fn store_if_changed(kind: &Kind, message: Vec<u8>, old: &Value) -> Decision {
    if message == protobuf::encode(old, &kind.schema) { Decision::Keep } else { Decision::Store(message) }
}

fn is_held(kind: &Kind, object: &Value) -> bool {
    !object["metadata"]["finalizers"].items().is_empty() || kind.strategy.holds(object)
}

fn check_name(target: Target, object: &Value) -> Result<()> {
    let (given, name) = (object["metadata"]["name"].text(), target.name);
    if given == name {
        return Ok(());
    }
    Err(Status::bad_request(format!("the name of the object ({given}) does not match the name on the URL ({name})")))
}

fn patch_failure(error: patch::Error) -> Status {
    let code = match error {
        patch::Error::Malformed(_) => StatusCode::BAD_REQUEST,
        patch::Error::TooLong(_) => StatusCode::PAYLOAD_TOO_LARGE,
        patch::Error::Failed(_) => StatusCode::UNPROCESSABLE_ENTITY,
    };
    Status::new(code, error)
}
