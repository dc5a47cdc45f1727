//! MutatingAdmissionPolicy. Which policies run is settled first. Each mutation then sees the result of the one before.

use std::sync::Arc;

use http::StatusCode;
use keelson_cel::REQUEST_BUDGET;
use keelson_model::apply::{self, MergeSchema};
use keelson_model::status::{Result, Status};
use keelson_model::{ValueExt, patch};
use keelson_registry::{Attempt, FieldValidation};
use keelson_storage::Resource;
use serde_json::{Value, json};

use super::{BoundPolicy, Denial, Invocation, is_exempt};
use crate::dynamic::expressions::{Expression, ExpressionFailure, Inputs};
use crate::dynamic::reinvocation::Reinvocation;
use crate::dynamic::request::{Request, View};

/// Identifies an invocation in both passes, by the store's keys of its binding and its parameters.
#[derive(PartialEq)]
pub struct InvocationKey {
    binding: Arc<str>,
    parameters: Option<Arc<str>>,
}

impl InvocationKey {
    fn of(invocation: &Invocation) -> Self {
        Self {
            binding: Arc::clone(&invocation.binding.entry.key),
            parameters: invocation.parameters.as_ref().map(|entry| Arc::clone(&entry.key)),
        }
    }
}

/// A failure to which the policy's `failurePolicy` applies.
#[derive(Debug, thiserror::Error)]
enum MutationError {
    #[error("{}", .0.message)]
    Conversion(Status),
    #[error(transparent)]
    Expression(#[from] ExpressionFailure),
    #[error("JSON Patch: {0}")]
    JsonPatch(patch::Error),
    #[error("the kind is no longer served")]
    KindGone,
    #[error("an apply configuration must be an Object")]
    NotAnObject,
    #[error("error applying patch: {0}")]
    Merge(apply::MergeError),
}

/// What one invocation did.
#[derive(Default)]
struct Effects {
    /// Whether any mutation ran without a failure.
    applied: bool,
    /// Whether any mutation made a difference to the object.
    changed: bool,
    failures: Vec<MutationError>,
}

impl Effects {
    fn failed(error: MutationError) -> Self {
        Self { failures: vec![error], ..Self::default() }
    }
}

/// Runs one pass of the mutating policies.
pub async fn mutate(
    request: &Request<'_>,
    policies: &[BoundPolicy],
    object: &mut Value,
    reinvocation: &mut Reinvocation<InvocationKey>,
) -> Result<()> {
    if is_exempt(request.attempt) {
        return Ok(());
    }
    let mut denials = Vec::new();
    let mut invocations = Vec::new();
    for bound in policies {
        invocations.extend(bound.invocations(request, object, &mut denials).await);
    }

    reinvocation.begin_pass(object);
    let mut any_applied = false;
    for invocation in &invocations {
        let key = InvocationKey::of(invocation);
        if !reinvocation.should_run(&key) {
            continue;
        }
        let Some(effects) = Box::pin(invoke(request, invocation, object)).await? else {
            continue;
        };
        if invocation.policy.fails_closed() {
            denials.extend(effects.failures.iter().map(|failure| invocation.denial(failure.to_string(), "Invalid")));
        }
        if effects.changed {
            reinvocation.note_change();
        }
        if invocation.policy.spec()["reinvocationPolicy"] == "IfNeeded" {
            reinvocation.request_reinvocation(key);
        }
        any_applied |= effects.applied;
    }
    // As in kube-apiserver, a policy is reinvoked even after a mutation of its own, which a webhook is not.
    if any_applied {
        reinvocation.note_change();
    }
    reinvocation.end_pass(object);

    match denials.first() {
        Some(first) => Err(refusal(request.attempt, first, &denials)),
        None => Ok(()),
    }
}

/// Runs a policy's mutations. Returns `None` if a match condition is false, or there is no object to mutate. An error
/// refuses the write whatever the failure policy is.
async fn invoke(request: &Request<'_>, invocation: &Invocation<'_>, object: &mut Value) -> Result<Option<Effects>> {
    let expressions = invocation.policy.expressions();
    let parameters = invocation.parameters();
    let namespace = request.namespace().await?.unwrap_or(&Value::Null);

    let view = match request.view(object, &invocation.version).await {
        Ok(view) => view,
        Err(status) => return Ok(Some(Effects::failed(MutationError::Conversion(status)))),
    };
    let inputs = Inputs { request, view: &view, parameters, namespace };
    match inputs.match_conditions(&expressions.match_conditions).await {
        Ok(true) if !object.is_null() => {}
        Ok(_) => return Ok(None),
        Err(error) => return Ok(Some(Effects::failed(error.into()))),
    }

    // A mutation may not add a field that a built-in kind lacks. A custom kind's schema prunes such a field.
    let is_built_in = request.attempt.kind.built_in_schema().is_some();
    let validation = if is_built_in {
        FieldValidation::Strict
    } else {
        FieldValidation::Ignore
    };
    let mut effects = Effects::default();
    for mutation in &expressions.mutations {
        let view = request.view(object, &invocation.version).await?;
        match mutated_object(Inputs { view: &view, ..inputs }, mutation).await {
            Ok(edited) => {
                effects.changed |= request.apply_edit(object, &view, edited, validation).await?;
                effects.applied = true;
            }
            Err(failure) => effects.failures.push(failure),
        }
    }
    Ok(Some(effects))
}

/// Evaluates one mutation, and applies the result to a copy of the view's object.
async fn mutated_object(inputs: Inputs<'_>, mutation: &Expression) -> std::result::Result<Value, MutationError> {
    let mut budget = REQUEST_BUDGET;
    let result = inputs.evaluate(mutation, &mut budget).await?;
    if result.is_array() {
        apply_json_patch(inputs.view, &result)
    } else {
        merge_apply_configuration(inputs.request, inputs.view, result)
    }
}

fn apply_json_patch(view: &View, operations: &Value) -> std::result::Result<Value, MutationError> {
    let mut edited = view.object.clone();
    match patch::apply(patch::PatchType::Json, &mut edited, operations, None) {
        Ok(()) => Ok(edited),
        // A `test` that does not hold is no failure. It leaves the object as it was.
        Err(patch::Error::TestFailed(_)) => Ok(view.object.clone()),
        Err(error) => Err(MutationError::JsonPatch(error)),
    }
}

/// Merges `configuration` into the view's object as server-side apply would, but without recording a field manager.
fn merge_apply_configuration(
    request: &Request,
    view: &View,
    mut configuration: Value,
) -> std::result::Result<Value, MutationError> {
    let kind = request.attempt.kind;
    let requested = request.requested_resource();
    let stores_this_kind = |resource: &&Resource| resource.kind.names.plural == kind.names.plural;
    let resource = request.conversion_target(&view.version).or(requested.as_deref().filter(stores_this_kind));

    // The kind of a subresource, such as Scale, has no resource that keeps a merge schema for it.
    let subresource_schema;
    let schema = match resource {
        Some(resource) => resource.shape(),
        None => {
            subresource_schema = MergeSchema::built_in(kind.built_in_schema().ok_or(MutationError::KindGone)?);
            &subresource_schema
        }
    };

    if !configuration.is_object() {
        return Err(MutationError::NotAnObject);
    }
    configuration.set("apiVersion", view.object["apiVersion"].clone());
    configuration.set("kind", view.object["kind"].clone());
    apply::merge(schema, &view.object, &configuration).map_err(MutationError::Merge)
}

/// The client's error. Its message is the `first` denial's, and its causes list all of them.
fn refusal(attempt: &Attempt, first: &Denial, all: &[Denial]) -> Status {
    let mut status =
        Status::new(StatusCode::FORBIDDEN, describe(first)).with_details(attempt.resource.by_resource(attempt.name));
    let causes: Value = all.iter().map(|denial| json!({"message": describe(denial)})).collect();
    status.details.set("causes", causes);
    if !first.reason.is_empty() {
        status.reason = first.reason.to_owned().into();
    }
    status
}

fn describe(denial: &Denial) -> String {
    let policy = denial.policy.name();
    let message = &denial.message;
    match denial.binding {
        Some(binding) => format!("policy '{policy}' with binding '{}' denied request: {message}", binding.name()),
        None => format!("policy {policy:?} denied request: {message}"),
    }
}
