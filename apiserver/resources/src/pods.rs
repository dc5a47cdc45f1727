//! Binding a pod to a node, and evicting one within its disruption budget.

use std::sync::Arc;

use http::StatusCode;
use keelson_model::ValueExt;
use keelson_model::selector::selects;
use keelson_model::status::{FieldErrors, ObjectRef, Result, Status};
use keelson_model::time::Time;
use serde_json::{Value, json};

use keelson_registry::{Action, Attempt, Caller, DeleteOptions, HookFuture, Target, Write};
use keelson_storage::cache::Filter;
use keelson_storage::{Entry, ListOptions, Resource, VersionMatch};

/// A budget that lists more evictions than this, which its controller has yet to confirm, allows no further one.
const MAX_DISRUPTED_PODS: usize = 2000;
const VIOLATION: &str = "Cannot evict pod as it would violate the pod's disruption budget.";
const CONFLICT_RETRIES: usize = 20;

/// The action behind `bindings` and `pods/binding`.
pub struct Bind;

/// The action behind `pods/eviction`.
pub struct Evict;

impl Action for Bind {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, binding: Value) -> HookFuture<'a, Value> {
        Box::pin(bind(attempt, binding))
    }
}

impl Action for Evict {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, eviction: Value) -> HookFuture<'a, Value> {
        Box::pin(evict(attempt, eviction))
    }
}

fn resource(attempt: &Attempt, api_version: &str, plural: &str) -> Result<Arc<Resource>> {
    attempt.catalog().resource(api_version, plural).ok_or_else(Status::no_route)
}

fn created() -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "code": 201})
}

async fn bind(attempt: &Attempt<'_>, binding: Value) -> Result<Value> {
    if attempt.name.is_empty() || binding["metadata"]["name"].text() != attempt.name {
        return Err(Status::bad_request("name in URL does not match name in Binding object"));
    }
    let node = &binding["target"];
    let mut errors = FieldErrors::default();
    if !matches!(node["kind"].text(), "" | "Node") {
        errors.one_of("target.kind", node["kind"].text(), &["Node", "<empty>"]);
    }
    if node["name"].is_null() {
        errors.required("target.name", "");
    }
    errors.finish(attempt.kind.by_kind(attempt.name))?;

    let edit = move |pod: &mut Value| {
        let name = binding["metadata"]["name"].text();
        for (label, key) in [("UID", "uid"), ("ResourceVersion", "resourceVersion")] {
            let wanted = binding["metadata"][key].text();
            let actual = pod["metadata"][key].text();
            if !wanted.is_empty() && wanted != actual {
                let why =
                    format!("Precondition failed: {label} in precondition: {wanted}, {label} in object meta: {actual}");
                return Err(Status::conflict(ObjectRef { group: "", kind: "pods", name }, &why));
            }
        }
        let obstacle = match pod["spec"]["nodeName"].text() {
            _ if !pod["metadata"]["deletionTimestamp"].is_null() => {
                "is being deleted, cannot be assigned to a host".into()
            }
            "" if pod["spec"]["schedulingGates"].items().is_empty() => String::new(),
            "" => "has non-empty .spec.schedulingGates".to_owned(),
            node => format!("is already assigned to node {node:?}"),
        };
        if !obstacle.is_empty() {
            let subject = ObjectRef { group: "", kind: "pods/binding", name };
            return Err(Status::conflict(subject, &format!("pod {name} {obstacle}")));
        }
        pod["spec"].set("nodeName", binding["target"]["name"].clone());
        for (key, value) in binding["metadata"]["annotations"].entries() {
            pod["metadata"]["annotations"].set(key, value.clone());
        }
        set_condition(pod, json!({"type": "PodScheduled", "status": "True"}));
        Ok(())
    };
    let pods = resource(attempt, "v1", "pods")?;
    let caller = attempt.caller.follow_up(false);
    let target = Target::new(&pods, attempt.namespace, attempt.name);
    attempt.registry.commit(target, &Write::Edit(Box::new(edit)), &caller).await.map(|_| created())
}

async fn evict(attempt: &Attempt<'_>, eviction: Value) -> Result<Value> {
    if eviction["metadata"]["name"].text() != attempt.name {
        return Err(Status::bad_request("name in URL does not match name in Eviction object"));
    }
    DeleteOptions::check(&eviction["deleteOptions"])?;
    let options = DeleteOptions::read(&eviction["deleteOptions"]);
    let caller = attempt.caller.follow_up(!eviction["deleteOptions"]["dryRun"].is_null());
    let mut retries = if options.resource_version.is_some() { 0 } else { CONFLICT_RETRIES };
    loop {
        match try_eviction(attempt, &options, &caller).await {
            // The pod or its budget changed after it was judged.
            Err(status) if status.code == StatusCode::CONFLICT && retries > 0 => retries -= 1,
            outcome => return outcome.map(|()| created()),
        }
    }
}

async fn try_eviction(attempt: &Attempt<'_>, options: &DeleteOptions, caller: &Caller) -> Result<()> {
    let Attempt { registry, namespace, name, .. } = *attempt;
    let pods = resource(attempt, "v1", "pods")?;
    let pod = pods.get(namespace, name, VersionMatch::Latest).await?.object()?;
    options.check_preconditions(&pods.kind, name, &pod)?;
    let idle = matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed" | "Pending");
    let counted =
        !idle && pod["metadata"]["deletionTimestamp"].is_null() && spend_budget(attempt, &pod, caller).await?;

    // A pod that was let go for its state must still be in that state. One that was paid for must only be the same pod.
    let unchanged = if counted { "uid" } else { "resourceVersion" };
    let judged = pod["metadata"][unchanged].clone();
    let going = !pod["metadata"]["deletionTimestamp"].is_null();
    let mark = move |pod: &mut Value| {
        if pod["metadata"][unchanged] != judged {
            let subject = ObjectRef { group: "", kind: "pods", name: pod["metadata"]["name"].text() };
            return Err(Status::conflict(subject, "the pod changed while it was being evicted"));
        } else if !going {
            let reason = "EvictionByEvictionAPI";
            let message = "Eviction API: evicting";
            set_condition(
                pod,
                json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message}),
            );
        }
        Ok(())
    };
    let target = Target::new(&pods, namespace, name);
    registry.commit(target, &Write::Edit(Box::new(mark)), caller).await?;
    let uid = Some(pod["metadata"]["uid"].text().to_owned());
    let options = DeleteOptions { uid, resource_version: None, ..options.clone() };
    registry.commit(target, &Write::Delete(options), caller).await.map(drop)
}

/// Takes one disruption from the pod's budget, and says whether it had to.
async fn spend_budget(attempt: &Attempt<'_>, pod: &Value, caller: &Caller) -> Result<bool> {
    let budgets = resource(attempt, "policy/v1", "poddisruptionbudgets")?;
    let all = budgets.list(&ListOptions::latest(Filter::in_namespace(attempt.namespace))).await?;
    let covers = |budget: &&Arc<Entry>| selects(&budget.shared()["spec"]["selector"], &pod["metadata"]["labels"]);
    let entry = match all.entries.iter().filter(covers).collect::<Vec<_>>()[..] {
        [] => return Ok(false),
        [only] => only,
        _ => {
            let message =
                "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
            return Err(Status { reason: "".into(), ..Status::internal(message) });
        }
    };
    let mut budget = entry.object()?;
    let name = entry.name();
    let [allowed, healthy, desired, observed] =
        ["disruptionsAllowed", "currentHealthy", "desiredHealthy", "observedGeneration"]
            .map(|key| budget["status"][key].number());
    let ready = pod["status"]["conditions"]
        .items()
        .iter()
        .any(|each| each["type"] == "Ready" && each["status"] == "True");
    if !ready && (budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow" || healthy >= desired && desired > 0) {
        return Ok(false);
    }

    let refusal = |why: String, retry: Option<i64>| {
        let mut status = Status::new(StatusCode::TOO_MANY_REQUESTS, VIOLATION);
        status.details.set("causes", [json!({"reason": "DisruptionBudget", "message": why})]);
        status.details.set("retryAfterSeconds", retry);
        status
    };
    if observed < budget["metadata"]["generation"].number() {
        return Err(refusal(format!("The disruption budget {name} is still being processed by the server."), Some(10)));
    } else if budget["status"]["disruptedPods"].entries().count() > MAX_DISRUPTED_PODS {
        let why = "too many evictions are not confirmed by the budget's controller";
        return Err(Status::forbidden(budgets.kind.by_resource(name), why));
    } else if allowed <= 0 {
        let why = format!("The disruption budget {name} needs {desired} healthy pods and has {healthy} currently");
        return Err(refusal(why, None));
    }
    budget["status"].set("disruptionsAllowed", allowed - 1);
    budget["status"]["disruptedPods"].set(attempt.name, Time::now().text());
    if allowed == 1 {
        let condition = json!({
            "type": "DisruptionAllowed", "status": "False", "reason": "InsufficientPods", "observedGeneration": observed,
        });
        set_condition(&mut budget, condition);
    }
    let target = Target { subresource: "status", ..Target::new(&budgets, attempt.namespace, name) };
    attempt.registry.commit(target, &Write::Replace(budget), caller).await.map(|_| true)
}

/// Adds or replaces a condition. Its time of transition stays if its status does.
fn set_condition(object: &mut Value, mut condition: Value) {
    let mut conditions = object["status"]["conditions"].items().to_vec();
    let index = conditions.iter().position(|each| each["type"] == condition["type"]);
    let unchanged = index.map(|index| &conditions[index]).filter(|old| old["status"] == condition["status"]);
    condition.set("lastTransitionTime", unchanged.map(|old| old["lastTransitionTime"].clone()));
    condition.set_default("lastTransitionTime", Time::now().text());
    match index {
        Some(index) => conditions[index] = condition,
        None => conditions.push(condition),
    }
    object["status"].set("conditions", conditions);
}
