//! RuntimeClass gives a new pod the overhead, node selector and tolerations of its RuntimeClass.

use std::collections::HashSet;
use std::sync::Arc;

use keelson_model::{Quantity, ValueExt};
use keelson_registry::Attempt;
use keelson_storage::Entry;
use serde_json::Value;

use super::{Result, forbid, lookup};

/// A longer list of tolerations is not compared pair by pair, which would take too long.
const MAX_COMPARED_TOLERATIONS: usize = 200;

pub async fn mutate(attempt: &Attempt<'_>, pod: &mut Value) -> Result {
    let Some(entry) = class_of(attempt, pod).await? else { return Ok(()) };
    let class = entry.shared();
    let spec = &mut pod["spec"];

    if !class["overhead"].is_null() {
        if !spec["overhead"].is_null() {
            require_same_overhead(class, spec)?;
        }
        spec.set("overhead", class["overhead"]["podFixed"].clone());
    }

    let scheduling = &class["scheduling"];
    if scheduling.is_null() {
        return Ok(());
    }
    for (key, value) in scheduling["nodeSelector"].entries() {
        if let Some(own) = spec["nodeSelector"][key].as_str()
            && value != own
        {
            return forbid(format!(
                "conflict: runtimeClass.scheduling.nodeSelector[{key}] = {}; pod.spec.nodeSelector[{key}] = {own}",
                value.text()
            ));
        }
        spec["nodeSelector"].set(key, value.clone());
    }
    let tolerations = without_redundant(&[spec["tolerations"].items(), scheduling["tolerations"].items()].concat());
    spec.set("tolerations", if tolerations.is_empty() { Value::Null } else { tolerations.into() });
    Ok(())
}

/// A pod's overhead must be exactly that of its class. A pod whose class has none may not state any.
pub async fn validate(attempt: &Attempt<'_>, pod: &Value) -> Result {
    let entry = class_of(attempt, pod).await?;
    let class = lookup::object_or_null(&entry);
    if !class["overhead"].is_null() {
        return require_same_overhead(class, &pod["spec"]);
    }
    if !pod["spec"]["overhead"].is_null() {
        return forbid("pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead");
    }
    Ok(())
}

/// Returns `None` if the pod names no class.
async fn class_of(attempt: &Attempt<'_>, pod: &Value) -> Result<Option<Arc<Entry>>> {
    let Some(name) = pod["spec"]["runtimeClassName"].as_str() else {
        return Ok(None);
    };
    let classes = lookup::resource(attempt.catalog(), "node.k8s.io/v1", "runtimeclasses")?;
    match lookup::find_fresh(&classes, "", name).await? {
        Some(class) => Ok(Some(class)),
        None => forbid(format!("pod rejected: RuntimeClass {name:?} not found")),
    }
}

fn require_same_overhead(class: &Value, pod_spec: &Value) -> Result {
    if amounts(&class["overhead"]["podFixed"]).ne(amounts(&pod_spec["overhead"])) {
        return forbid("pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead");
    }
    Ok(())
}

fn amounts(resources: &Value) -> impl Iterator<Item = (&String, Quantity)> {
    resources.entries().map(|(name, amount)| (name, Quantity::of(amount)))
}

/// Leaves out each toleration that another one includes. From a very long list, only exact repeats are left out.
fn without_redundant(tolerations: &[Value]) -> Vec<Value> {
    if tolerations.len() > MAX_COMPARED_TOLERATIONS {
        let mut seen = HashSet::new();
        return tolerations.iter().filter(|toleration| seen.insert(*toleration)).cloned().collect();
    }
    let mut kept: Vec<Value> = Vec::new();
    for (index, toleration) in tolerations.iter().enumerate() {
        // Of equal tolerations the first is kept, so a later one counts only if it differs.
        let later = &tolerations[index + 1..];
        let is_redundant = kept.iter().any(|earlier| earlier == toleration || includes(earlier, toleration))
            || later.iter().any(|other| includes(other, toleration) && other != toleration);
        if !is_redundant {
            kept.push(toleration.clone());
        }
    }
    kept
}

/// Whether `wide` tolerates every taint that `narrow` does, for at least as long.
fn includes(wide: &Value, narrow: &Value) -> bool {
    let takes_any_value = wide["operator"] == "Exists";
    let covers_key = wide["key"] == narrow["key"] || (takes_any_value && wide["key"].is_null());
    if !covers_key {
        return false;
    }
    let covers_effect = wide["effect"] == narrow["effect"] || wide["effect"].is_null();
    let covers_value = takes_any_value || (narrow["operator"] == "Equal" && wide["value"] == narrow["value"]);
    let lasts_as_long = match wide["tolerationSeconds"].as_i64() {
        Some(limit) if wide["effect"] == "NoExecute" => {
            narrow["tolerationSeconds"].as_i64().is_some_and(|seconds| seconds <= limit)
        }
        _ => true,
    };
    covers_effect && covers_value && lasts_as_long
}
