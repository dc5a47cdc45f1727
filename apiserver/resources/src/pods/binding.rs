//! How a scheduler assigns a pod to a node. A pod is assigned once, and never moves.

use keelson_model::ValueExt;
use keelson_model::status::{FieldErrors, ObjectRef, Result, Status};
use keelson_registry::{Action, Attempt, HookFuture, Target, Write};
use serde_json::{Value, json};

use super::{pods, set_condition, success};

/// The action behind `bindings` and `pods/binding`.
pub struct Bind;

impl Action for Bind {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, binding: Value) -> HookFuture<'a, Value> {
        Box::pin(async move {
            validate_binding(attempt, &binding)?;
            let pods = pods(attempt.catalog())?;
            let target = Target::new(&pods, attempt.namespace, attempt.name);
            let write = Write::Edit(Box::new(move |pod| assign_node(pod, &binding)));
            attempt.registry.commit(target, &write, &attempt.caller.follow_up()).await?;
            Ok(success())
        })
    }
}

fn validate_binding(attempt: &Attempt, binding: &Value) -> Result<()> {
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
    errors.finish(attempt.kind.by_kind(attempt.name))
}

/// Changes the stored pod as `binding` asks, if the pod is free to be bound.
fn assign_node(pod: &mut Value, binding: &Value) -> Result<()> {
    check_preconditions(pod, binding)?;
    check_unassigned(pod, binding["metadata"]["name"].text())?;

    pod["spec"].set("nodeName", binding["target"]["name"].clone());
    for (key, value) in binding["metadata"]["annotations"].entries() {
        pod["metadata"]["annotations"].set(key, value.clone());
    }
    set_condition(pod, json!({"type": "PodScheduled", "status": "True"}));
    Ok(())
}

/// A UID or a resource version in a Binding's metadata must be the pod's.
fn check_preconditions(pod: &Value, binding: &Value) -> Result<()> {
    for (label, field) in [("UID", "uid"), ("ResourceVersion", "resourceVersion")] {
        let expected = binding["metadata"][field].text();
        let actual = pod["metadata"][field].text();
        if !expected.is_empty() && expected != actual {
            let name = binding["metadata"]["name"].text();
            let reason =
                format!("Precondition failed: {label} in precondition: {expected}, {label} in object meta: {actual}");
            return Err(Status::conflict(ObjectRef { group: "", kind: "pods", name }, &reason));
        }
    }
    Ok(())
}

fn check_unassigned(pod: &Value, name: &str) -> Result<()> {
    let node = pod["spec"]["nodeName"].text();
    let reason = if !pod["metadata"]["deletionTimestamp"].is_null() {
        format!("pod {name} is being deleted, cannot be assigned to a host")
    } else if !node.is_empty() {
        format!("pod {name} is already assigned to node {node:?}")
    } else if !pod["spec"]["schedulingGates"].items().is_empty() {
        format!("pod {name} has non-empty .spec.schedulingGates")
    } else {
        return Ok(());
    };
    Err(Status::conflict(ObjectRef { group: "", kind: "pods/binding", name }, &reason))
}
