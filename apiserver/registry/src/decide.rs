//! What a create or an update makes of an object's present state. It runs again on each attempt to commit.

use keelson_kinds::{Change, Kind, metadata};
use keelson_model::status::{FieldErrors, ObjectRef, Result, Status};
use keelson_model::text::Document;
use keelson_model::time::Time;
use keelson_model::{ValueExt, equal, patch, protobuf};
use keelson_storage::{Resource, Revision};
use serde_json::Value;

use crate::write::label;
use crate::{Attempt, Operation, ReadFrom, Write, conform_document, delete, ownership, scale};

/// No object here has a resource version: that is always the key's mod revision.
pub(crate) enum Plan {
    Keep,
    /// With the object's `Resource::encode`.
    Store(Vec<u8>, Value),
    /// With the object's last state, for the answer.
    Remove(Value),
}

/// For a `Replace`, `Patch` or `Apply`. `attempt.old` is the stored object, if there is one.
pub(crate) async fn decide(resource: &Resource, attempt: &Attempt<'_>, write: &Write) -> Result<Plan> {
    let Some(old) = attempt.old else {
        let mut object = propose(resource, attempt, write).await?;
        attempt.mutate(&mut object).await?;
        return create(resource, attempt, object).await;
    };
    let kind = &*resource.kind;
    let (mut object, view) = if attempt.subresource == "scale" {
        let before = scale::before(kind, old)?;
        let view = Attempt { kind: &scale::KIND, old: Some(&before), ..*attempt };
        let mut scale = propose(resource, &view, write).await?;
        view.mutate(&mut scale).await?;
        (scale::after(kind, old, &scale)?, Some((before, scale)))
    } else {
        let mut object = propose(resource, attempt, write).await?;
        attempt.mutate(&mut object).await?;
        (object, None)
    };

    let (metadata, before) = (&mut object["metadata"], &old["metadata"]);
    for key in ["generation", "resourceVersion"] {
        metadata.set(key, before[key].clone());
    }
    for key in ["creationTimestamp", "deletionTimestamp"].into_iter().filter(|key| !before[key].is_null()) {
        metadata.set(key, before[key].clone());
    }
    for key in ["uid", "deletionGracePeriodSeconds"] {
        metadata.set_default(key, before[key].clone());
    }
    check(attempt, &mut object).await?;
    ownership::settle(resource, old, &mut object);
    match &view {
        Some((before, scale)) => Attempt { kind: &scale::KIND, old: Some(before), ..*attempt }.validate(scale).await?,
        None => attempt.validate(&object).await?,
    }

    let waited = !before["deletionTimestamp"].is_null() && before["deletionGracePeriodSeconds"].as_i64() < Some(1);
    if waited && !delete::is_held(kind, &object) {
        return delete::remove(attempt, object).await;
    }
    Ok(store_if_changed(resource, object, old))
}

/// The client's object with its defaults and owners, as admission first sees it.
async fn propose(resource: &Resource, attempt: &Attempt<'_>, write: &Write) -> Result<Value> {
    let kind = attempt.kind;
    let mut object = match (write, attempt.old) {
        (Write::Replace(object), _) => object.clone(),
        (Write::Apply { configuration, force, strictness }, _) => {
            ownership::apply(resource, attempt, configuration, *force, *strictness).await?
        }
        (Write::Patch { kind: how, patch, strictness }, Some(old)) => {
            let mut value = old.clone();
            let schema = kind.built_in_schema().map(|schema| &**schema);
            patch::apply(*how, &mut value, &patch.value, schema)?;
            // A patch that was worked out from a manifest of another version names that version.
            if *how == patch::PatchType::Strategic {
                ["apiVersion", "kind"].into_iter().for_each(|key| drop(value.take_field(key)));
            }
            let document = Document { value, strict_errors: patch.strict_errors.clone() };
            conform_document(kind, document, *strictness, &attempt.caller.recorder).map_err(|error| {
                let mut errors = FieldErrors::default();
                errors.invalid("patch", "", &error.0);
                errors.into_status(ObjectRef::default())
            })?
        }
        _ => return Err(Status::not_found(attempt.resource.by_resource(attempt.name))),
    };
    place(attempt, &mut object)?;
    check_name(attempt.name, &object)?;
    check_version(attempt, write, &object["metadata"])?;
    kind.strategy.set_defaults(&mut object);
    if !matches!(write, Write::Apply { .. }) {
        ownership::track(resource, attempt, &mut object).await;
    }
    Ok(object)
}

fn check_version(attempt: &Attempt, write: &Write, metadata: &Value) -> Result<()> {
    let subject = attempt.resource.by_resource(attempt.name);
    let stored = attempt.old.map_or(&Value::Null, |old| &old["metadata"]);
    let (uid, actual) = (metadata["uid"].text(), stored["uid"].text());
    if !uid.is_empty() && uid != actual && (matches!(write, Write::Replace(_)) || stored.is_null()) {
        let why = format!("Precondition failed: UID in precondition: {uid}, UID in object meta: {actual}");
        return Err(Status::conflict(subject, &why));
    }
    match metadata["resourceVersion"].text() {
        _ if stored.is_null() => Ok(()),
        "" | "0" if attempt.kind.strategy.requires_resource_version() => {
            let mut errors = FieldErrors::default();
            errors.invalid("metadata.resourceVersion", 0, "must be specified for an update");
            Err(errors.into_status(subject))
        }
        given if matches!(given, "" | "0") || stored["resourceVersion"] == given => Ok(()),
        _ => {
            let why = "the object has been modified; please apply your changes to the latest version and try again";
            Err(Status::conflict(subject, why))
        }
    }
}

/// Puts a new object in the request's namespace, and clears what only the server may set.
pub(crate) fn place(attempt: &Attempt, object: &mut Value) -> Result<()> {
    label(attempt.kind, object);
    let metadata = &mut object["metadata"];
    let namespaced = attempt.resource.names.namespaced;
    if namespaced
        && metadata["namespace"]
            .as_str()
            .is_some_and(|given| !given.is_empty() && given != attempt.namespace)
    {
        let message = "the namespace of the provided object does not match the namespace sent on the request";
        return Err(Status::bad_request(message));
    }
    metadata.set("namespace", namespaced.then_some(attempt.namespace));
    Ok(())
}

/// The steps of a POST up to mutating admission. `live` is for the namespace. Gives the object's resource version.
pub(crate) async fn propose_new(
    resource: &Resource,
    attempt: &Attempt<'_>,
    object: &mut Value,
    live: bool,
) -> Result<Revision> {
    place(attempt, object)?;
    attempt.admit_to_namespace(if live { ReadFrom::Store } else { ReadFrom::Cache }).await?;
    for key in ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"] {
        object["metadata"].take_field(key);
    }
    resource.kind.strategy.set_defaults(object);
    ownership::track(resource, attempt, object).await;
    attempt.mutate(object).await?;
    // A dry run takes an exported object as it is, and gives its version back.
    let version = object["metadata"]["resourceVersion"].text().parse().unwrap_or(0_i64).max(0);
    if version != 0 && !attempt.caller.dry_run {
        return Err(Status::internal("resourceVersion should not be set on objects to be created"));
    }
    Ok(Revision::new(version))
}

/// The steps of a create after mutating admission.
pub(crate) async fn create(resource: &Resource, attempt: &Attempt<'_>, mut object: Value) -> Result<Plan> {
    let metadata = &mut object["metadata"];
    for key in ["resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        metadata.take_field(key);
    }
    metadata.set("name", Some(attempt.name).filter(|name| !name.is_empty()));
    metadata.set("uid", uuid::Uuid::new_v4().to_string());
    metadata.set("creationTimestamp", Time::now().text());
    check(attempt, &mut object).await?;
    attempt.validate(&object).await?;
    Ok(Plan::Store(resource.encode(&object), object))
}

/// The steps that a create and an update share: the kind's own changes, and validation.
async fn check(attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
    let kind = attempt.resource;
    let subresource = if attempt.subresource == "scale" { "" } else { attempt.subresource };
    let change = Change { old: attempt.old, subresource, user: &attempt.caller.user };
    // Admission may have changed these.
    place(attempt, object)?;
    if attempt.operation == Operation::Update {
        check_name(attempt.name, object)?;
    }
    metadata::normalize(&mut object["metadata"])
        .into_iter()
        .for_each(|warning| attempt.caller.recorder.warn(warning));
    kind.strategy.prepare(object, change);
    attempt.plan(object).await?;

    let mut errors = FieldErrors::default();
    let namespaces = &attempt.registry.hooks.namespaces;
    if namespaces.validates(kind) {
        namespaces.validate(attempt, object, &mut errors).await?;
    }
    metadata::validate_object(object, change, &*kind.strategy, &mut errors);
    let mut warnings = errors.take_warnings();
    errors.finish(kind.by_kind(object["metadata"]["name"].text()))?;
    kind.strategy.warnings(object, change, &mut warnings);
    warnings.into_iter().for_each(|warning| attempt.caller.recorder.warn(warning));
    Ok(())
}

pub(crate) fn store_if_changed(resource: &Resource, mut object: Value, old: &Value) -> Plan {
    object["metadata"].set("resourceVersion", old["metadata"]["resourceVersion"].clone());
    if unchanged(&resource.kind, &object, old) {
        return Plan::Keep;
    }
    store(resource, object)
}

pub(crate) fn store(resource: &Resource, mut object: Value) -> Plan {
    object["metadata"].take_field("resourceVersion");
    Plan::Store(resource.encode(&object), object)
}

fn unchanged(kind: &Kind, object: &Value, old: &Value) -> bool {
    match kind.built_in_schema() {
        // The first is quick to say no. The second also tells the spellings of a quantity apart.
        Some(schema) => equal(object, old, schema) && protobuf::encode(object, schema) == protobuf::encode(old, schema),
        None => object == old,
    }
}

pub(crate) fn check_name(name: &str, object: &Value) -> Result<()> {
    let given = object["metadata"]["name"].text();
    if given == name {
        return Ok(());
    }
    if given.is_empty() {
        let why = format!("the name of the object ({name} based on URL) was undeterminable: name must be provided");
        return Err(Status::bad_request(why));
    }
    Err(Status::bad_request(format!(
        "the name of the object ({given}) does not match the name on the URL ({name})"
    )))
}
