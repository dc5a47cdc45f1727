//! The `resize` subresource, which changes the CPU and memory of a pod's containers in place.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::update::take_back;
use crate::common::{self, FieldRef};
use crate::workloads::spec::{amounts, is_sidecar};

const LISTS: [&str; 2] = ["containers", "initContainers"];

/// Containers that are not the stored ones, in their order, are left for validation to refuse.
pub fn keep_only_resources(pod: &mut Value, old: &Value) {
    if LISTS.iter().any(|list| pod["spec"][list].items().len() != old["spec"][list].items().len()) {
        return;
    }
    let mut sent = take_back(pod, old);
    for list in LISTS {
        let (mut sent, Some(kept)) = (sent.take_field(list), pod["spec"].get_mut(list)) else {
            continue;
        };
        if sent.items().iter().zip(kept.items()).any(|(sent, kept)| sent["name"] != kept["name"]) {
            *kept = sent;
            continue;
        }
        for (kept, sent) in kept.items_mut().iter_mut().zip(sent.items_mut()) {
            ["resources", "resizePolicy"].iter().for_each(|key| kept.set(key, sent.take_field(key)));
        }
    }
}

pub fn validate(spec: FieldRef, old_pod: &Value, errors: &mut FieldErrors) {
    let old = &old_pod["spec"];
    let status = &old_pod["status"];
    if status["qosClass"].as_str().unwrap_or(amounts::qos_class(old)) != amounts::qos_class(&spec) {
        errors.invalid(spec, status["qosClass"].text(), "Pod QOS Class may not change as a result of resizing");
    }
    // A kubelet that can resize reports the resources of what it runs.
    let running = status["containerStatuses"].items().iter().find(|status| !status["state"]["running"].is_null());
    if running.is_some_and(|status| status["resources"].is_null()) {
        errors.forbidden(spec, "Pod running on node without support for resize");
    }
    if !same_order(spec, old, errors) {
        return;
    }
    for list in ["initContainers", "containers"] {
        for (container, before) in spec.field(list).elements().zip(old[list].items()) {
            if list == "containers" || is_sidecar(before) {
                nothing_removed(container.field("resources"), &before["resources"], errors);
            }
        }
    }
    for (container, before) in spec["containers"].items().iter().zip(old["containers"].items()) {
        if changes_more_than_compute(container, before) {
            errors.forbidden(spec, "only cpu and memory resources are mutable");
        }
    }
    for (container, before) in spec["initContainers"].items().iter().zip(old["initContainers"].items()) {
        if is_sidecar(before) && changes_more_than_compute(container, before) {
            errors.forbidden(spec, "only cpu and memory resources for sidecar containers are mutable");
        } else if !is_sidecar(before) && !common::semantic_equal("core.v1.Container", container, before) {
            errors.forbidden(spec, "resources for non-sidecar init containers are immutable");
        }
    }
}

fn same_order(spec: FieldRef, old: &Value, errors: &mut FieldErrors) -> bool {
    let before = errors.len();
    for list in LISTS {
        let containers = spec.field(list);
        let old = old[list].items();
        if containers.items().len() != old.len() {
            errors.forbidden(containers, format_args!("{list} may not be added or removed on resize"));
            continue;
        }
        for (container, _) in containers.elements().zip(old).filter(|(container, old)| container["name"] != old["name"])
        {
            errors.forbidden(container.field("name"), format_args!("{list} may not be renamed or reordered on resize"));
        }
    }
    errors.len() == before
}

fn nothing_removed(resources: FieldRef, old: &Value, errors: &mut FieldErrors) {
    for side in ["requests", "limits"] {
        if old[side].entries().any(|(name, _)| resources[side][name].is_null()) {
            errors.forbidden(resources.field(side), format_args!("resource {side} cannot be removed"));
        }
    }
}

fn changes_more_than_compute(container: &Value, old: &Value) -> bool {
    let others = |list: &Value| {
        let mut amounts = amounts::read(list);
        amounts.retain(|name, _| name != "cpu" && name != "memory");
        amounts
    };
    // A list that the container lacked may begin with anything.
    let side_changed = |side: &&str| {
        let before = &old["resources"][side];
        !before.is_null() && others(&container["resources"][side]) != others(before)
    };
    // Kubernetes resizes no container that uses a claim.
    container["resizePolicy"] != old["resizePolicy"]
        || !old["resources"]["claims"].is_null()
        || ["requests", "limits"].iter().any(side_changed)
}
