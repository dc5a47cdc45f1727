//! The deletion of a pod, as far as its PodDisruptionBudget allows.
//!
//! An eviction is up to three writes: it takes one disruption from the budget, gives the pod the condition
//! `DisruptionTarget`, and deletes the pod. The budget comes first, so that evictions which race cannot overspend it.
//! Giving disruptions back is left to the budget's controller.

use std::sync::Arc;

use http::StatusCode;
use keelson_model::ValueExt;
use keelson_model::selector::selects;
use keelson_model::status::{ObjectRef, Result, Status};
use keelson_model::time::Time;
use keelson_registry::{Action, Attempt, Caller, DeleteOptions, HookFuture, Target, Write};
use keelson_storage::cache::Filter;
use keelson_storage::{Entry, ListOptions, Resource, VersionMatch};
use serde_json::{Value, json};

use super::{pods, set_condition, success};

/// A budget that lists more evictions than this, which its controller has yet to confirm, allows no further one.
const MAX_DISRUPTED_PODS: usize = 2000;
const MAX_CONFLICT_RETRIES: usize = 20;
/// When a client should come back for a budget whose status is outdated.
const RETRY_AFTER_SECONDS: i64 = 10;

/// The action behind `pods/eviction`.
pub struct Evict;

/// What an eviction has cost.
#[derive(Clone, Copy)]
enum Cost {
    /// No budget covers the pod, or the pod is in a state that budgets do not protect.
    Free,
    OneDisruption,
}

impl Action for Evict {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, eviction: Value) -> HookFuture<'a, Value> {
        Box::pin(evict(attempt, eviction))
    }
}

async fn evict(attempt: &Attempt<'_>, eviction: Value) -> Result<Value> {
    if eviction["metadata"]["name"].text() != attempt.name {
        return Err(Status::bad_request("name in URL does not match name in Eviction object"));
    }
    let given_options = &eviction["deleteOptions"];
    DeleteOptions::check(given_options)?;
    let options = DeleteOptions::read(given_options);
    let mut caller = attempt.caller.follow_up();
    caller.dry_run |= !given_options["dryRun"].is_null();

    // A client that names a resource version wants to hear of a conflict.
    let mut retries_left = if options.resource_version.is_some() {
        0
    } else {
        MAX_CONFLICT_RETRIES
    };
    loop {
        match try_to_evict(attempt, &options, &caller).await {
            Ok(()) => return Ok(success()),
            // The pod or its budget changed after it was read.
            Err(status) if status.code == StatusCode::CONFLICT && retries_left > 0 => retries_left -= 1,
            Err(status) => return Err(status),
        }
    }
}

async fn try_to_evict(attempt: &Attempt<'_>, options: &DeleteOptions, caller: &Caller) -> Result<()> {
    let pods = pods(attempt.catalog())?;
    let pod = pods.get(attempt.namespace, attempt.name, VersionMatch::Latest).await?.object()?;
    options.check_preconditions(&pods.kind, attempt.name, &pod)?;

    let is_idle = matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed" | "Pending");
    let cost = if is_idle || is_being_deleted(&pod) {
        Cost::Free
    } else {
        charge_budget(attempt, &pod, caller).await?
    };

    let target = Target::new(&pods, attempt.namespace, attempt.name);
    attempt.registry.commit(target, &mark_as_disrupted(&pod, cost), caller).await?;

    let uid = Some(pod["metadata"]["uid"].text().to_owned());
    let options = DeleteOptions { uid, resource_version: None, ..options.clone() };
    attempt.registry.commit(target, &Write::Delete(options), caller).await?;
    Ok(())
}

/// The write that sets the condition `DisruptionTarget`. It fails with a conflict if `cost` may no longer be right.
fn mark_as_disrupted(pod: &Value, cost: Cost) -> Write {
    // A pod that goes free for its state must still be in that state. One that was paid for must only be the same pod.
    let checked_field = match cost {
        Cost::Free => "resourceVersion",
        Cost::OneDisruption => "uid",
    };
    let expected = pod["metadata"][checked_field].clone();
    let was_being_deleted = is_being_deleted(pod);

    Write::Edit(Box::new(move |pod| {
        if pod["metadata"][checked_field] != expected {
            let object_ref = ObjectRef { group: "", kind: "pods", name: pod["metadata"]["name"].text() };
            return Err(Status::conflict(object_ref, "the pod changed while it was being evicted"));
        }
        if !was_being_deleted {
            let condition = json!({
                "type": "DisruptionTarget",
                "status": "True",
                "reason": "EvictionByEvictionAPI",
                "message": "Eviction API: evicting",
            });
            set_condition(pod, condition);
        }
        Ok(())
    }))
}

/// Takes one disruption from the pod's budget, if the pod needs one. Fails if the budget has none to give.
async fn charge_budget(attempt: &Attempt<'_>, pod: &Value, caller: &Caller) -> Result<Cost> {
    let budgets = attempt.catalog().resource("policy/v1", "poddisruptionbudgets").ok_or_else(Status::no_route)?;
    let Some(entry) = find_budget(&budgets, attempt.namespace, pod).await? else {
        return Ok(Cost::Free);
    };
    let mut budget = entry.object()?;
    if !is_ready(pod) && lets_unready_pods_go(&budget) {
        return Ok(Cost::Free);
    }
    check_disruption_allowed(&budgets, entry.name(), &budget)?;
    record_disruption(&mut budget, attempt.name);

    // The budget has the resource version at which it was checked, so this fails if it has changed since.
    let target = Target { subresource: "status", ..Target::new(&budgets, attempt.namespace, entry.name()) };
    attempt.registry.commit(target, &Write::Replace(budget), caller).await?;
    Ok(Cost::OneDisruption)
}

/// The budget that selects `pod`. Fails if several do.
async fn find_budget(budgets: &Arc<Resource>, namespace: &str, pod: &Value) -> Result<Option<Arc<Entry>>> {
    let mut entries = budgets.list(&ListOptions::latest(Filter::in_namespace(namespace))).await?.entries;
    entries.retain(|budget| selects(&budget.shared()["spec"]["selector"], &pod["metadata"]["labels"]));
    if entries.len() > 1 {
        let message =
            "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
        return Err(Status { reason: "".into(), ..Status::internal(message) });
    }
    Ok(entries.pop())
}

/// A pod that is not ready may go for free if the budget says so, or if enough other pods are healthy.
fn lets_unready_pods_go(budget: &Value) -> bool {
    let healthy = budget["status"]["currentHealthy"].number();
    let desired = budget["status"]["desiredHealthy"].number();
    budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow" || (healthy >= desired && desired > 0)
}

fn check_disruption_allowed(budgets: &Resource, name: &str, budget: &Value) -> Result<()> {
    let status = &budget["status"];
    if status["observedGeneration"].number() < budget["metadata"]["generation"].number() {
        let mut error = violation(format!("The disruption budget {name} is still being processed by the server."));
        error.details.set("retryAfterSeconds", RETRY_AFTER_SECONDS);
        return Err(error);
    }
    if status["disruptedPods"].entries().count() > MAX_DISRUPTED_PODS {
        let reason = "too many evictions are not confirmed by the budget's controller";
        return Err(Status::forbidden(budgets.kind.by_resource(name), reason));
    }
    if status["disruptionsAllowed"].number() <= 0 {
        let desired = status["desiredHealthy"].number();
        let healthy = status["currentHealthy"].number();
        let cause = format!("The disruption budget {name} needs {desired} healthy pods and has {healthy} currently");
        return Err(violation(cause));
    }
    Ok(())
}

fn record_disruption(budget: &mut Value, pod_name: &str) {
    let status = &mut budget["status"];
    let disruptions_left = status["disruptionsAllowed"].number() - 1;
    status.set("disruptionsAllowed", disruptions_left);
    status["disruptedPods"].set(pod_name, Time::now().text());
    if disruptions_left == 0 {
        let condition = json!({
            "type": "DisruptionAllowed",
            "status": "False",
            "reason": "InsufficientPods",
            "observedGeneration": status["observedGeneration"].number(),
        });
        set_condition(budget, condition);
    }
}

/// The refusal that clients such as `kubectl drain` recognise, and try again after.
fn violation(cause: String) -> Status {
    let message = "Cannot evict pod as it would violate the pod's disruption budget.";
    let mut status = Status::new(StatusCode::TOO_MANY_REQUESTS, message);
    status.details.set("causes", [json!({"reason": "DisruptionBudget", "message": cause})]);
    status
}

fn is_ready(pod: &Value) -> bool {
    let conditions = pod["status"]["conditions"].items();
    conditions.iter().any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn is_being_deleted(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}
