//! The `resize` subresource, which changes the CPU and memory of a pod's containers in place.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::update::reset_to_stored;
use crate::common::{self, FieldRef};
use crate::workloads::spec::{amounts, is_sidecar};

const RESIZABLE_LISTS: [&str; 2] = ["containers", "initContainers"];

/// Resets everything to the stored pod but each container's `resources` and `resizePolicy`. If containers were added,
/// removed, renamed or reordered, they are left as sent, for validation to refuse.
pub fn keep_only_resources(pod: &mut Value, old: &Value) {
    if RESIZABLE_LISTS
        .iter()
        .any(|list| pod["spec"][list].items().len() != old["spec"][list].items().len())
    {
        return;
    }
    let mut sent_spec = reset_to_stored(pod, old);
    for list in RESIZABLE_LISTS {
        let Some(stored) = pod["spec"].get_mut(list) else { continue };
        let mut sent = sent_spec.take_field(list);
        if sent.items().iter().zip(stored.items()).any(|(sent, stored)| sent["name"] != stored["name"]) {
            *stored = sent;
            continue;
        }
        for (container, sent_container) in stored.items_mut().iter_mut().zip(sent.items_mut()) {
            container.set("resources", sent_container.take_field("resources"));
            container.set("resizePolicy", sent_container.take_field("resizePolicy"));
        }
    }
}

/// Validates a write to `resize`. `old_pod` is the whole stored object.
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
    if !validate_same_containers(spec, old, errors) {
        return;
    }

    for list in ["initContainers", "containers"] {
        for (container, old_container) in spec.field(list).elements().zip(old[list].items()) {
            if list == "containers" || is_sidecar(old_container) {
                validate_nothing_removed(container.field("resources"), &old_container["resources"], errors);
            }
        }
    }
    for (container, old_container) in spec["containers"].items().iter().zip(old["containers"].items()) {
        if changes_more_than_cpu_and_memory(container, old_container) {
            errors.forbidden(spec, "only cpu and memory resources are mutable");
        }
    }
    for (container, old_container) in spec["initContainers"].items().iter().zip(old["initContainers"].items()) {
        if is_sidecar(old_container) && changes_more_than_cpu_and_memory(container, old_container) {
            errors.forbidden(spec, "only cpu and memory resources for sidecar containers are mutable");
        } else if !is_sidecar(old_container) && !common::semantic_equal("core.v1.Container", container, old_container) {
            errors.forbidden(spec, "resources for non-sidecar init containers are immutable");
        }
    }
}

/// Returns whether the spec has the stored containers, in their order.
fn validate_same_containers(spec: FieldRef, old: &Value, errors: &mut FieldErrors) -> bool {
    let errors_before = errors.len();
    for list in RESIZABLE_LISTS {
        let containers = spec.field(list);
        let old = old[list].items();
        if containers.items().len() != old.len() {
            errors.forbidden(containers, format_args!("{list} may not be added or removed on resize"));
            continue;
        }
        for (container, old_container) in containers.elements().zip(old) {
            if container["name"] != old_container["name"] {
                errors.forbidden(
                    container.field("name"),
                    format_args!("{list} may not be renamed or reordered on resize"),
                );
            }
        }
    }
    errors.len() == errors_before
}

fn validate_nothing_removed(resources: FieldRef, old: &Value, errors: &mut FieldErrors) {
    for list_key in ["requests", "limits"] {
        if old[list_key].entries().any(|(name, _)| resources[list_key][name].is_null()) {
            errors.forbidden(resources.field(list_key), format_args!("resource {list_key} cannot be removed"));
        }
    }
}

/// Whether a container's resize goes beyond its CPU and memory.
fn changes_more_than_cpu_and_memory(container: &Value, old: &Value) -> bool {
    let other_resources = |list: &Value| {
        let mut amounts = amounts::parse(list);
        amounts.retain(|name, _| name != "cpu" && name != "memory");
        amounts
    };
    // Upstream compares a list only if the stored container has it.
    let others_changed = |list_key: &str| {
        let old_list = &old["resources"][list_key];
        !old_list.is_null() && other_resources(&container["resources"][list_key]) != other_resources(old_list)
    };
    // Upstream resizes no container that uses a claim.
    container["resizePolicy"] != old["resizePolicy"]
        || !old["resources"]["claims"].is_null()
        || others_changed("requests")
        || others_changed("limits")
}
