//! What one attempt at a write makes of the object's present state.
//!
//! Planning writes nothing, and runs again for each attempt. The steps come in kube-apiserver's order, which `hooks`
//! lists, since that decides which of several errors a client gets.

use keelson_kinds::{Change, Kind, metadata};
use keelson_model::authorization::Attributes;
use keelson_model::patch::{self, PatchType};
use keelson_model::status::{FieldErrors, ObjectRef, Result, Status};
use keelson_model::text::Document;
use keelson_model::time::Time;
use keelson_model::{ValueExt, equal, protobuf};
use keelson_storage::{Resource, Revision};
use serde_json::Value;

use crate::document::add_type_and_metadata;
use crate::{Attempt, FieldValidation, Operation, ReadFrom, Write, conform_document, delete, ownership, scale};

/// What an attempt is to do with the object's key.
pub(crate) enum Plan {
    /// The write changes nothing.
    Keep,
    Store(Value),
    /// With the object's last state, for the answer.
    Remove(Value),
}

/// Plans a write to a named object. `attempt.old` is the stored object, if there is one.
pub(crate) async fn plan(resource: &Resource, attempt: &Attempt<'_>, write: &Write) -> Result<Plan> {
    let Some(old) = attempt.old else {
        return plan_create_on_update(resource, attempt, write).await;
    };
    match write {
        Write::Replace(_) | Write::Patch { .. } | Write::Apply { .. } => {
            plan_update(resource, attempt, write, old).await
        }
        Write::Delete(options) => delete::plan(attempt, options, old).await,
        Write::Edit(edit) => {
            let mut object = old.clone();
            edit(&mut object)?;
            Ok(store_if_changed(&resource.kind, object, old))
        }
    }
}

/// Plans a write to an object that does not exist. An apply creates it, and so does a PUT for a few kinds.
async fn plan_create_on_update(resource: &Resource, attempt: &Attempt<'_>, write: &Write) -> Result<Plan> {
    let kind = &*resource.kind;
    let creates = match write {
        Write::Replace(object) => {
            check_name(attempt.name, object)?;
            kind.strategy.allows_create_on_update()
        }
        Write::Apply { .. } => true,
        Write::Patch { .. } | Write::Delete(_) | Write::Edit(_) => false,
    };
    if !creates || !attempt.subresource.is_empty() {
        return Err(Status::not_found(kind.by_resource(attempt.name)));
    }
    if !attempt.caller.is_server {
        authorize_create(attempt).await?;
    }
    attempt.admit_to_namespace(ReadFrom::Store).await?;

    let mut object = proposed_object(resource, attempt, write).await?;
    attempt.run_mutating_admission(&mut object).await?;
    finish_create(attempt, &mut object).await?;
    Ok(Plan::Store(object))
}

/// The request was authorized as an update or a patch, which is not enough to create an object.
async fn authorize_create(attempt: &Attempt<'_>) -> Result<()> {
    let attributes = Attributes {
        verb: "create",
        group: attempt.resource.group(),
        version: attempt.resource.version(),
        resource: &attempt.resource.names.plural,
        namespace: attempt.namespace,
        name: attempt.name,
        ..Attributes::default()
    };
    let user = &attempt.caller.user;
    let decision = attempt.registry.authorize(user, &attributes).await;
    attributes.require_allowed(user, decision)?;
    Ok(())
}

/// Plans a PUT, a patch or an apply to an object that exists.
async fn plan_update(resource: &Resource, attempt: &Attempt<'_>, write: &Write, old: &Value) -> Result<Plan> {
    let kind = &*resource.kind;

    // The client and admission see a write to `scale` as one to a Scale. All other steps see the whole object.
    let is_scale = attempt.subresource == scale::SUBRESOURCE;
    let old_scale = if is_scale { Some(scale::before_write(kind, old)?) } else { None };
    let as_requested = match &old_scale {
        Some(old_scale) => Attempt { kind: &scale::KIND, old: Some(old_scale), ..*attempt },
        None => *attempt,
    };
    let mut proposed = proposed_object(resource, &as_requested, write).await?;
    as_requested.run_mutating_admission(&mut proposed).await?;
    let (mut object, new_scale) = if is_scale {
        (scale::after_write(kind, old, &proposed)?, Some(proposed))
    } else {
        (proposed, None)
    };

    restore_system_metadata(&mut object["metadata"], &old["metadata"]);
    prepare_and_validate(attempt, &mut object).await?;
    ownership::restore_timestamps(resource, old, &mut object);
    as_requested.run_validating_admission(new_scale.as_ref().unwrap_or(&object)).await?;

    // An update that takes away the last finalizer of a deleted object removes the object.
    if delete::waits_only_for_finalizers(old) && !delete::has_finalizers(kind, &object) {
        return delete::plan_removal(attempt, object).await;
    }
    Ok(store_if_changed(kind, object, old))
}

/// Puts back the metadata that only the server sets. Where a client's value is kept, validation judges it.
fn restore_system_metadata(metadata: &mut Value, old_metadata: &Value) {
    for field in ["generation", "resourceVersion"] {
        metadata.set(field, old_metadata[field].clone());
    }
    for field in ["creationTimestamp", "deletionTimestamp"] {
        if !old_metadata[field].is_null() {
            metadata.set(field, old_metadata[field].clone());
        }
    }
    for field in ["uid", "deletionGracePeriodSeconds"] {
        metadata.set_default(field, old_metadata[field].clone());
    }
}

/// The object that a PUT, a patch or an apply asks for, with its defaults and field owners, as admission first sees it.
async fn proposed_object(resource: &Resource, attempt: &Attempt<'_>, write: &Write) -> Result<Value> {
    let mut object = match (write, attempt.old) {
        (Write::Replace(object), _) => object.clone(),
        (Write::Apply { configuration, force, strictness }, _) => {
            ownership::apply(resource, attempt, configuration, *force, *strictness).await?
        }
        (Write::Patch { kind, patch, strictness }, Some(old)) => patched(attempt, old, *kind, patch, *strictness)?,
        _ => return Err(Status::not_found(attempt.resource.by_resource(attempt.name))),
    };
    set_type_and_namespace(attempt, &mut object)?;
    check_name(attempt.name, &object)?;
    check_uid(attempt, write, &object["metadata"])?;
    check_resource_version(attempt, &object["metadata"])?;
    attempt.kind.strategy.set_defaults(&mut object);
    // An apply has recorded its owners already.
    if !matches!(write, Write::Apply { .. }) {
        ownership::track(resource, attempt, &mut object).await;
    }
    Ok(object)
}

fn patched(
    attempt: &Attempt,
    old: &Value,
    patch_type: PatchType,
    patch: &Document,
    validation: FieldValidation,
) -> Result<Value> {
    let mut value = old.clone();
    let schema = attempt.kind.built_in_schema().map(|schema| &**schema);
    patch::apply(patch_type, &mut value, &patch.value, schema)?;
    // A strategic patch that was worked out from a manifest of another version names that version, harmlessly.
    if patch_type == PatchType::Strategic {
        value.take_field("apiVersion");
        value.take_field("kind");
    }

    let document = Document { value, strict_errors: patch.strict_errors.clone() };
    conform_document(attempt.kind, document, validation, &attempt.caller.recorder).map_err(|error| {
        let mut errors = FieldErrors::default();
        errors.invalid("patch", "", error.to_string());
        errors.into_status(ObjectRef::default())
    })
}

/// The steps of a POST up to and including mutating admission. Gives the resource version in the client's object, which
/// is zero except in a dry run.
pub(crate) async fn begin_post(
    resource: &Resource,
    attempt: &Attempt<'_>,
    object: &mut Value,
    read_from: ReadFrom,
) -> Result<Revision> {
    set_type_and_namespace(attempt, object)?;
    attempt.admit_to_namespace(read_from).await?;
    for field in ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"] {
        object["metadata"].take_field(field);
    }
    resource.kind.strategy.set_defaults(object);
    ownership::track(resource, attempt, object).await;
    attempt.run_mutating_admission(object).await?;

    // A dry run takes an exported object as it is, and gives its version back.
    match object["metadata"]["resourceVersion"].text().parse() {
        Ok(version @ 1..) if attempt.caller.dry_run => Ok(Revision::new(version)),
        Ok(1..) => Err(Status::internal("resourceVersion should not be set on objects to be created")),
        _ => Ok(Revision::ZERO),
    }
}

/// The steps of any create after mutating admission. They leave the object ready to be stored.
pub(crate) async fn finish_create(attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
    let metadata = &mut object["metadata"];
    for field in ["resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        metadata.take_field(field);
    }
    metadata.set("name", (!attempt.name.is_empty()).then_some(attempt.name));
    metadata.set("uid", uuid::Uuid::new_v4().to_string());
    metadata.set("creationTimestamp", Time::now().text());
    prepare_and_validate(attempt, object).await?;
    attempt.run_validating_admission(object).await
}

/// The steps between the two phases of admission: the kind's own changes, the commit hooks, and validation.
async fn prepare_and_validate(attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
    let kind = attempt.resource;
    let recorder = &attempt.caller.recorder;
    // To the kind's rules, a write to `scale` is an update of the object itself.
    let subresource = if attempt.subresource == scale::SUBRESOURCE {
        ""
    } else {
        attempt.subresource
    };
    let change = Change { old: attempt.old, subresource, user: &attempt.caller.user };

    // These were checked before admission, which may have changed them.
    set_type_and_namespace(attempt, object)?;
    if attempt.operation == Operation::Update {
        check_name(attempt.name, object)?;
    }

    if let Some(warning) = metadata::normalize(&mut object["metadata"]) {
        recorder.warn(warning);
    }
    kind.strategy.prepare(object, change);
    attempt.run_commit_hooks(object).await?;

    let mut errors = FieldErrors::default();
    let namespace_rules = &attempt.registry.hooks.namespaces;
    if namespace_rules.validates(kind) {
        namespace_rules.validate(attempt, object, &mut errors).await?;
    }
    metadata::validate_object(object, change, &*kind.strategy, &mut errors);
    let mut warnings = errors.take_warnings();
    errors.finish(kind.by_kind(object["metadata"]["name"].text()))?;

    kind.strategy.warnings(object, change, &mut warnings);
    for warning in warnings {
        recorder.warn(warning);
    }
    Ok(())
}

/// Gives an object its `apiVersion`, its `kind` and the request's namespace. Fails if it names another namespace.
pub(crate) fn set_type_and_namespace(attempt: &Attempt, object: &mut Value) -> Result<()> {
    add_type_and_metadata(attempt.kind, object);
    let metadata = &mut object["metadata"];
    let is_namespaced = attempt.resource.names.namespaced;
    let given = metadata["namespace"].text();
    if is_namespaced && !given.is_empty() && given != attempt.namespace {
        let message = "the namespace of the provided object does not match the namespace sent on the request";
        return Err(Status::bad_request(message));
    }
    metadata.set("namespace", is_namespaced.then_some(attempt.namespace));
    Ok(())
}

/// Fails unless the object has `name`, which is the name in the request's path.
fn check_name(name: &str, object: &Value) -> Result<()> {
    let message = match object["metadata"]["name"].text() {
        given if given == name => return Ok(()),
        "" => format!("the name of the object ({name} based on URL) was undeterminable: name must be provided"),
        given => format!("the name of the object ({given}) does not match the name on the URL ({name})"),
    };
    Err(Status::bad_request(message))
}

/// The UID in a PUT, or in an apply that finds no object, is a precondition. In any other write a wrong UID is a change
/// to an immutable field, which validation refuses.
fn check_uid(attempt: &Attempt, write: &Write, metadata: &Value) -> Result<()> {
    let is_precondition = matches!(write, Write::Replace(_)) || attempt.old.is_none();
    let given = metadata["uid"].text();
    let stored = attempt.old.map_or("", |old| old["metadata"]["uid"].text());
    if is_precondition && !given.is_empty() && given != stored {
        let reason = format!("Precondition failed: UID in precondition: {given}, UID in object meta: {stored}");
        return Err(Status::conflict(attempt.resource.by_resource(attempt.name), &reason));
    }
    Ok(())
}

/// Optimistic concurrency: an update that names a resource version must name the stored one.
fn check_resource_version(attempt: &Attempt, metadata: &Value) -> Result<()> {
    let Some(old) = attempt.old else { return Ok(()) };
    let object_ref = attempt.resource.by_resource(attempt.name);
    match metadata["resourceVersion"].text() {
        "" | "0" if attempt.kind.strategy.requires_resource_version() => {
            let mut errors = FieldErrors::default();
            errors.invalid("metadata.resourceVersion", 0, "must be specified for an update");
            Err(errors.into_status(object_ref))
        }
        "" | "0" => Ok(()),
        given if old["metadata"]["resourceVersion"] == given => Ok(()),
        _ => {
            let reason = "the object has been modified; please apply your changes to the latest version and try again";
            Err(Status::conflict(object_ref, reason))
        }
    }
}

/// A write that changes nothing stores nothing, so the object keeps its resource version and no watcher is told.
pub(crate) fn store_if_changed(kind: &Kind, mut object: Value, old: &Value) -> Plan {
    object["metadata"].set("resourceVersion", old["metadata"]["resourceVersion"].clone());
    let is_unchanged = match kind.built_in_schema() {
        // The first test is quick to say no. The second also tells apart two spellings of the same quantity.
        Some(schema) => {
            equal(&object, old, schema) && protobuf::encode(&object, schema) == protobuf::encode(old, schema)
        }
        None => object == *old,
    };
    if is_unchanged { Plan::Keep } else { Plan::Store(object) }
}
