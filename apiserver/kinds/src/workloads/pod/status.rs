//! A pod's status, as its kubelet and the scheduler write it.

use std::collections::{HashMap, HashSet};

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::{Value, json};

use crate::cluster::round_resources;
use crate::common::FieldRef;
use crate::fields::{drop_disabled_field, ensure_struct, remove_at, visit_mut};
use crate::network;
use crate::rules::{FieldChecks, MAX_INT32};
use crate::workloads::spec::{defaults, is_sidecar, is_windows};

const STATUS_LISTS: [&str; 3] = ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"];

/// Keeps `podIP` equal to the first of `podIPs`. If they disagree, `podIP` wins: an older kubelet sets only that.
pub fn set_defaults(status: &mut Value) {
    match (&status["podIP"], status["podIPs"][0]["ip"].text()) {
        (Value::Null, "") => {}
        (Value::Null, first) => status.set("podIP", first.to_owned()),
        (address, first) if address != first => status.set("podIPs", json!([{"ip": address}])),
        _ => {}
    }
    for list in STATUS_LISTS {
        visit_mut(status, list, &mut |container| {
            round_resources(container, "allocatedResources");
            visit_mut(container, "resources", &mut defaults::round_requirements);
        });
    }
}

/// Upstream's `PrepareForUpdate` for the `status` subresource.
pub fn prepare(pod: &mut Value, old: &Value) {
    pod.set("spec", old["spec"].clone());
    for key in ["ownerReferences", "deletionTimestamp"] {
        pod["metadata"].set(key, old["metadata"][key].clone());
    }
    let status = ensure_struct(pod, "status");
    let old = &old["status"];
    // A writer that does not know these fields must not erase them.
    status.set_default("qosClass", old["qosClass"].clone());
    status.set_default("observedGeneration", old["observedGeneration"].clone());
    keep_observed_generations(status, old);
    drop_disabled_field(status, Some(old), "", "extendedResourceClaimStatus");
    for list in STATUS_LISTS {
        remove_at(status, list, "allocatedResourcesStatus");
    }
}

/// Gives a condition with no `observedGeneration` that of the stored one. Conditions of one type are paired in order.
fn keep_observed_generations(status: &mut Value, old: &Value) {
    // Each list is in reverse, so that `pop` takes the earliest.
    let mut stored_by_type: HashMap<_, Vec<_>> = HashMap::new();
    for condition in old["conditions"].items().iter().rev() {
        stored_by_type
            .entry(condition["type"].text())
            .or_default()
            .push(&condition["observedGeneration"]);
    }
    visit_mut(status, "conditions", &mut |condition| {
        let stored = stored_by_type.get_mut(condition["type"].text()).and_then(Vec::pop);
        condition.set_default("observedGeneration", stored.cloned());
    });
}

pub fn validate(status: FieldRef, old_pod: &Value, errors: &mut FieldErrors) {
    let spec = &old_pod["spec"];
    let old = &old_pod["status"];
    for condition in status.field("conditions").elements() {
        validate_observed_generation(condition, errors);
        // Upstream's field path has the name of the Go field.
        errors.check_string(condition.field_as("type", "Type"), names::qualified_name);
    }
    if status["nominatedNodeName"] != old["nominatedNodeName"] {
        errors.check_if_set(status.field("nominatedNodeName"), names::dns_subdomain);
    }
    validate_observed_generation(status, errors);
    errors.immutable(status.field("qosClass"), &status["qosClass"], &old["qosClass"]);
    for list in STATUS_LISTS {
        validate_state_transitions(status.field(list), list, spec, old, errors);
    }
    validate_claim_statuses(status.field("resourceClaimStatuses"), spec, errors);
    validate_addresses(status.field("podIPs"), errors);
    let host_ips = status.field("hostIPs");
    if let Some(first) = host_ips.elements().next()
        && first["ip"].text() != status["hostIP"].text()
    {
        errors.invalid_string(first.field("ip"), "must be equal to `hostIP`");
    }
    validate_addresses(host_ips, errors);
    for list in STATUS_LISTS {
        for container in status.field(list).elements() {
            validate_linux_user(container.field("user").field("linux"), spec, errors);
        }
    }
}

fn validate_observed_generation(parent: FieldRef, errors: &mut FieldErrors) {
    if parent["observedGeneration"].number() < 0 {
        errors.invalid_field(parent.field("observedGeneration"), "must be a non-negative integer");
    }
}

pub fn warn(status: FieldRef, warnings: &mut Vec<String>) {
    for list in ["podIPs", "hostIPs"] {
        for entry in status.field(list).elements() {
            network::warn_of_ip(entry.field("ip"), entry["ip"].text(), warnings);
        }
    }
}

/// A container that has terminated must stay so, unless its restart policy lets it run again.
fn validate_state_transitions(statuses: FieldRef, list: &str, spec: &Value, old: &Value, errors: &mut FieldErrors) {
    let policy = if list == "ephemeralContainerStatuses" {
        "Never"
    } else {
        spec["restartPolicy"].text()
    };
    if policy == "Always" {
        return;
    }
    let not_terminated = statuses.items().iter().filter(|status| status["state"]["terminated"].is_null());
    let mut not_terminated: HashSet<_> = not_terminated.map(|status| status["name"].text()).collect();
    if list == "initContainerStatuses" {
        for sidecar in spec["initContainers"].items().iter().filter(|container| is_sidecar(container)) {
            not_terminated.remove(sidecar["name"].text());
        }
    }
    for (index, old_status) in old[list].items().iter().enumerate() {
        let terminated = &old_status["state"]["terminated"];
        let may_retry = policy == "OnFailure" && terminated["exitCode"].number() != 0;
        if !terminated.is_null() && !may_retry && not_terminated.contains(old_status["name"].text()) {
            let detail = "may not be transitioned to non-terminated state";
            errors.forbidden(format_args!("{statuses}[{index}].state"), detail);
        }
    }
}

/// Validates the `user.linux` of a container's status.
fn validate_linux_user(linux: FieldRef, spec: &Value, errors: &mut FieldErrors) {
    if is_windows(spec) {
        errors.forbid_if_set(linux, "cannot be set for a windows pod");
        return;
    }
    let groups = linux.field("supplementalGroups");
    for id in [linux.field("uid"), linux.field("gid")].into_iter().chain(groups.elements()) {
        errors.check_range(id, 0, MAX_INT32);
    }
}

/// Each entry must be about a different one of the pod's `resourceClaims`.
fn validate_claim_statuses(statuses: FieldRef, spec: &Value, errors: &mut FieldErrors) {
    let declared: HashSet<_> = spec["resourceClaims"].items().iter().map(|claim| claim["name"].text()).collect();
    let mut seen = HashSet::new();
    for status in statuses.elements() {
        let name = status.field("name");
        if !declared.contains(name.text()) {
            errors.invalid_string(name, "must match the name of an entry in `spec.resourceClaims`");
        }
        if !seen.insert(status.value["name"].text()) {
            errors.duplicate(name, name.text());
        }
        errors.check_if_set(status.field_as("resourceClaimName", "name"), names::dns_subdomain);
    }
}

/// A list of addresses holds one, or one of each IP family.
fn validate_addresses(list: FieldRef, errors: &mut FieldErrors) {
    for entry in list.elements() {
        errors.check(entry, entry["ip"].text(), network::check_ip);
    }
    if list.items().len() < 2 {
        return;
    }
    let texts = list.items().iter().map(|entry| entry["ip"].text());
    let parsed: Vec<_> = texts.clone().map(network::parse_ip).collect();
    if let Some((index, text)) = texts.enumerate().find(|(index, _)| parsed[*index].is_none()) {
        errors.internal(list, format_args!("failed to check for dual stack with error:invalid IP[{index}]: {text}"));
    }
    let is_dual_stack = matches!(parsed[..], [Some(first), Some(second)] if first.is_ipv4() != second.is_ipv4());
    if !is_dual_stack {
        errors.invalid_struct(list, "core.v1.PodIP", "may specify no more than one IP for each IP family");
    }
}
