//! The forms that a write takes, and its outcome.

use std::sync::Arc;

use http::StatusCode;
use keelson_kinds::Kind;
use keelson_model::ValueExt;
use keelson_model::patch::PatchType;
use keelson_model::status::{FieldErrors, ObjectRef, Result, Status};
use keelson_model::text::Document;
use keelson_storage::{Entry, Resource};
use serde_json::Value;

use crate::FieldValidation;

/// The object that a write is to.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// In the version that the writer uses.
    pub resource: &'a Resource,
    /// Empty for a cluster-scoped resource.
    pub namespace: &'a str,
    /// The name in the request's path, which the written object must have too.
    pub name: &'a str,
    /// Such as `status`, or empty for the object itself.
    pub subresource: &'a str,
}

/// What is to be done to a named object.
pub enum Write {
    /// A PUT. The object conforms to its kind's schema.
    Replace(Value),
    /// A patch other than an apply. Each attempt applies it to the stored object anew.
    Patch {
        /// How `patch` is to be read.
        kind: PatchType,
        /// The request's body.
        patch: Document,
        /// For the patched object.
        strictness: FieldValidation,
    },
    /// A server-side apply, which creates the object if it is missing.
    Apply {
        /// The fields that the caller's manager wants to own, with their values.
        configuration: Document,
        /// Whether to take fields from other managers, instead of failing with a conflict.
        force: bool,
        /// For the merged object.
        strictness: FieldValidation,
    },
    /// A delete, which may only mark the object.
    Delete(DeleteOptions),
    /// The server's own change to the stored object. It skips the kind's rules, the hooks and field ownership.
    Edit(Box<Editor>),
}

/// Changes the stored object in place. It runs once for each attempt.
type Editor = dyn Fn(&mut Value) -> Result<()> + Send + Sync;

/// The outcome of a write that succeeded.
pub struct Committed {
    /// The object after the write, or its last state if the write removed it.
    pub entry: Arc<Entry>,
    /// What became of the object.
    pub effect: Effect,
}

/// What a write did to its object, or would have done in a dry run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The object did not exist before.
    Created,
    /// The object was changed, marked for deletion, or left as it was.
    Updated,
    /// The object has left the store.
    Removed,
}

/// What a client may ask of a delete.
#[derive(Clone, Default)]
pub struct DeleteOptions {
    /// The delete fails unless the object has this UID.
    pub uid: Option<String>,
    /// The delete fails unless the object has this resource version.
    pub resource_version: Option<String>,
    /// Without one, the object's finalizers or its kind decide.
    pub propagation: Option<Propagation>,
    /// Used only by kinds that are deleted gracefully.
    pub grace_seconds: Option<i64>,
}

/// What the garbage collector does with the dependents of a deleted object.
#[derive(Clone, Copy)]
pub enum Propagation {
    /// It keeps them, and removes their references to the object.
    Orphan,
    /// It deletes them, and the object waits for that.
    Foreground,
    /// It deletes them after the object is gone.
    Background,
}

impl<'a> Target<'a> {
    /// The object itself, and not a subresource of it.
    pub fn new(resource: &'a Resource, namespace: &'a str, name: &'a str) -> Self {
        Self { resource, namespace, name, subresource: "" }
    }
}

impl DeleteOptions {
    /// Validates an object that conforms to the schema of `DeleteOptions`.
    pub fn check(options: &Value) -> Result<()> {
        let mut errors = FieldErrors::default();
        for mode in options["dryRun"].items() {
            errors.one_of("dryRun", mode.text(), &["All"]);
        }
        if let Some(policy) = options["propagationPolicy"].as_str() {
            errors.one_of("propagationPolicy", policy, &["Foreground", "Background", "Orphan"]);
            if options["orphanDependents"].is_boolean() {
                errors.invalid(
                    "propagationPolicy",
                    policy,
                    "orphanDependents and propagationPolicy cannot both be set",
                );
            }
        }
        errors.finish(ObjectRef { group: "meta.k8s.io", kind: "DeleteOptions", name: "" })
    }

    /// Reads an object that has passed [`Self::check`].
    pub fn read(options: &Value) -> Self {
        // `orphanDependents` is the older way to choose a policy.
        let propagation = match (options["propagationPolicy"].as_str(), options["orphanDependents"].as_bool()) {
            (None, None) => None,
            (Some("Orphan"), _) | (_, Some(true)) => Some(Propagation::Orphan),
            (Some("Foreground"), _) => Some(Propagation::Foreground),
            _ => Some(Propagation::Background),
        };
        let preconditions = &options["preconditions"];
        Self {
            uid: preconditions["uid"].as_str().map(str::to_owned),
            resource_version: preconditions["resourceVersion"].as_str().map(str::to_owned),
            propagation,
            grace_seconds: options["gracePeriodSeconds"].as_i64(),
        }
    }

    /// Fails with a conflict unless `object` has the UID and the resource version that these options ask for.
    pub fn check_preconditions(&self, kind: &Kind, name: &str, object: &Value) -> Result<()> {
        let check = |label: &str, expected: Option<&str>, actual: &str| match expected {
            Some(expected) if expected != actual => {
                let reason = format!(
                    "the {label} in the precondition ({expected}) does not match the {label} in record ({actual})"
                );
                Err(Status::conflict(kind.by_kind(name), &reason))
            }
            _ => Ok(()),
        };
        let metadata = &object["metadata"];
        check("UID", self.uid.as_deref(), metadata["uid"].text())?;
        check("ResourceVersion", self.resource_version.as_deref(), metadata["resourceVersion"].text())
    }
}

/// Treats a write as done if it lost a race: the object had been created, changed or deleted by someone else.
///
/// This is for objects that every server maintains, where the writer looks again later anyway.
pub fn ignore_lost_race<T>(outcome: Result<T>) -> Result<()> {
    match outcome {
        Err(status) if !matches!(status.code, StatusCode::CONFLICT | StatusCode::NOT_FOUND) => Err(status),
        _ => Ok(()),
    }
}
