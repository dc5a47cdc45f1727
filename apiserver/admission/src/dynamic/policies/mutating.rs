//! MutatingAdmissionPolicy. Which policies run is settled first; then each mutation sees the result of the one before.

use std::sync::Arc;

use http::StatusCode;
use keelson_cel::REQUEST_BUDGET;
use keelson_model::apply::MergeSchema;
use keelson_model::status::{Result, Status};
use keelson_model::{ValueExt, patch};
use keelson_registry::{Attempt, FieldValidation};
use serde_json::{Value, json};

use super::{Bound, Objection, Run, is_exempt};
use crate::dynamic::expressions::{Evaluated, Inputs};
use crate::dynamic::reinvocation::Turns;
use crate::dynamic::request::{Request, View};

/// The keys of a binding and of its parameters.
type RunKey = (Arc<str>, Option<Arc<str>>);

pub async fn mutate(
    request: &Request<'_>,
    policies: &[Bound],
    object: &mut Value,
    turns: &mut Turns<RunKey>,
) -> Result<()> {
    let mut runs = Vec::new();
    let mut objections = Vec::new();
    let mut mutated = false;
    if is_exempt(request.attempt) {
        return Ok(());
    }
    for bound in policies {
        runs.extend(bound.runs(request, object, &mut objections).await);
    }
    turns.begin(object);
    for run in &runs {
        let key = (Arc::clone(&run.binding.entry.key), run.parameters.as_ref().map(|entry| Arc::clone(&entry.key)));
        if !turns.is_due(&key) {
            continue;
        }
        let Some(report) = Box::pin(carry_out(request, run, object)).await? else {
            continue;
        };
        if run.policy.fails_closed() {
            objections.extend(report.failures.into_iter().map(|why| run.objection(why, "Invalid")));
        }
        if report.changed {
            turns.note_change();
        }
        if run.policy.spec()["reinvocationPolicy"] == "IfNeeded" {
            turns.ask_again(key);
        }
        mutated |= report.mutated;
    }
    // Unlike a webhook, a policy gets its second turn even after a mutation of its own, as upstream has it.
    if mutated {
        turns.note_change();
    }
    turns.end(object);
    objections.first().map_or(Ok(()), |first| Err(refusal(request.attempt, first, &objections)))
}

#[derive(Default)]
struct Report {
    /// Whether a mutation ran to its end, and whether one made a difference.
    mutated: bool,
    changed: bool,
    failures: Vec<String>,
}

/// `None` if a match condition is false. `Err` refuses the write whatever the failure policy is.
async fn carry_out(request: &Request<'_>, run: &Run<'_>, object: &mut Value) -> Result<Option<Report>> {
    let compiled = run.policy.compiled();
    let parameters = run.parameters();
    let mut report = Report::default();
    let namespace = request.namespace().await?.unwrap_or(&Value::Null);
    let met = match request.view(object, &run.version).await {
        Ok(view) => Inputs { request, view: &view, parameters, namespace }.meet(&compiled.conditions).await,
        Err(status) => Err(status.message),
    };
    match met {
        Ok(true) if !object.is_null() => {}
        Ok(_) => return Ok(None),
        Err(why) => return Ok(Some(Report { failures: vec![why], ..report })),
    }
    for expression in &compiled.mutations {
        let view = request.view(object, &run.version).await?;
        let mut budget = REQUEST_BUDGET;
        let made = Inputs { request, view: &view, parameters, namespace }
            .evaluate_one(expression, &mut budget)
            .await;
        let is_patch = made.as_ref().is_ok_and(Value::is_array);
        let edited = made.and_then(|made| {
            if is_patch {
                patched(&view, made)
            } else {
                merged(request, &view, made)
            }
        });
        // A patch may not add a field that a built-in kind lacks. A custom kind's schema prunes it.
        let built_in = request.attempt.kind.built_in_schema().is_some();
        let strictness = if built_in {
            FieldValidation::Strict
        } else {
            FieldValidation::Ignore
        };
        match edited {
            Ok(edited) => {
                report.changed |= request.adopt(object, &view, edited, strictness).await?;
                report.mutated = true;
            }
            Err(why) => report.failures.push(why),
        }
    }
    Ok(Some(report))
}

/// A `test` that does not hold is no failure: it leaves the object as it was.
fn patched(view: &View, steps: Value) -> Evaluated {
    let mut edited = view.object.clone();
    match patch::apply(patch::PatchType::Json, &mut edited, &steps, None) {
        Ok(()) => Ok(edited),
        Err(patch::Error::TestFailed(_)) => Ok(view.object.clone()),
        Err(error) => Err(format!("JSON Patch: {error}")),
    }
}

fn merged(request: &Request, view: &View, mut configuration: Value) -> Evaluated {
    let kind = request.attempt.kind;
    let requested = request.requested_resource();
    let own = requested.as_deref().filter(|own| own.kind.names.plural == kind.names.plural);
    let unstored;
    let shape = match (request.converted_by(&view.version).or(own), kind.built_in_schema()) {
        (Some(resource), _) => resource.shape(),
        (None, Some(schema)) => {
            unstored = MergeSchema::built_in(schema);
            &unstored
        }
        (None, None) => return Err("the kind is no longer served".to_owned()),
    };
    if !configuration.is_object() {
        return Err("an apply configuration must be an Object".to_owned());
    }
    ["apiVersion", "kind"].iter().for_each(|key| configuration.set(key, view.object[key].clone()));
    keelson_model::apply::merge(shape, &view.object, &configuration)
        .map_err(|why| format!("error applying patch: {why}"))
}

fn refusal(attempt: &Attempt, first: &Objection, all: &[Objection]) -> Status {
    let text = |Objection { policy, binding, message, .. }: &Objection| match (policy.entry.name(), binding) {
        (policy, Some(binding)) => {
            format!("policy '{policy}' with binding '{}' denied request: {message}", binding.entry.name())
        }
        (policy, None) => format!("policy {policy:?} denied request: {message}"),
    };
    let mut status =
        Status::new(StatusCode::FORBIDDEN, text(first)).with_details(attempt.resource.by_resource(attempt.name));
    status
        .details
        .set("causes", all.iter().map(|each| json!({"message": text(each)})).collect::<Value>());
    if !first.reason.is_empty() {
        status.reason = first.reason.to_owned().into();
    }
    status
}
