//! Validates requests and limits: those of a container, those of a whole pod, and a pod's overhead.

use std::collections::{BTreeSet, HashMap, HashSet};

use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt, names};
use serde_json::{Value, json};

use super::ratchet::{Ratchet, RatchetedRule};
use super::{amounts, is_windows};
use crate::cluster::{
    is_huge_pages, may_overcommit, validate_container_resource_name, validate_resource_name, validate_resource_quantity,
};
use crate::common::FieldRef;
use crate::rules::{FieldChecks, passes};

/// Validates a resource's name, and reports an error under the given field.
type ValidateName = fn(FieldRef, &str, &mut FieldErrors);

/// `claims` are the names in the pod's `resourceClaims`.
pub fn validate_container_resources(
    resources: FieldRef,
    claims: &BTreeSet<&str>,
    ratchet: &Ratchet,
    errors: &mut FieldErrors,
) {
    validate_requirements(resources, validate_name_in_container, ratchet, errors);
    validate_claim_references(resources.field("claims"), claims, errors);
}

/// Validates the overhead of a RuntimeClass: the resources that running a pod costs besides its containers.
pub fn validate_overhead(overhead: FieldRef, errors: &mut FieldErrors) {
    validate_pod_overhead(overhead, &Ratchet::default(), errors);
}

/// An amount of huge pages must be a multiple of the page size in the resource's name, as in `hugepages-2Mi`.
fn validate_whole_huge_pages(name: &str, amount: FieldRef, errors: &mut FieldErrors) {
    let Some(size) = name.strip_prefix("hugepages-") else { return };
    let size = Quantity::parse(size).filter(|size| size.is_whole()).map_or(0, Quantity::units);
    if size <= 0 || Quantity::of(&amount).units() % size != 0 {
        errors.invalid_field(amount, format_args!("{} is not positive integer multiple of {name}", amount.text()));
    }
}

/// Upstream validates overhead as the limits of a container, so the field paths have `limits` in them.
pub fn validate_pod_overhead(overhead: FieldRef, ratchet: &Ratchet, errors: &mut FieldErrors) {
    let as_limits = json!({"limits": overhead.value});
    validate_requirements(overhead.with_value(&as_limits), validate_name_in_container, ratchet, errors);
}

/// Validates `spec.resources`, by itself and against the containers' resources.
pub fn validate_pod_resources(spec: FieldRef, claims: &BTreeSet<&str>, ratchet: &Ratchet, errors: &mut FieldErrors) {
    let Some(resources) = spec.field("resources").present() else {
        return;
    };
    if is_windows(&spec) {
        errors.forbidden(resources, "may not be set for a windows pod");
        return;
    }
    errors.forbid_if_set(resources.field("claims"), "claims may not be set for Resources at pod-level");
    validate_requirements(resources, validate_name_in_pod, ratchet, errors);
    validate_claim_references(resources.field("claims"), claims, errors);
    validate_covers_containers(resources, &spec, errors);
    validate_container_limits(resources, &spec, errors);
}

/// Pod-level requests, and pod-level limits on huge pages, must cover the total of the containers'.
fn validate_covers_containers(resources: FieldRef, spec: &Value, errors: &mut FieldErrors) {
    for list_key in ["requests", "limits"] {
        let list = resources.field(list_key);
        for (name, total) in amounts::container_total(spec, list_key) {
            let pod_amount = list.key(&name);
            let must_cover = list_key == "requests" || is_huge_pages(&name);
            if must_cover && !pod_amount.is_null() && Quantity::of(&pod_amount) < total {
                let detail = format!("must be greater than or equal to aggregate container {list_key} of {total}");
                errors.invalid_field(pod_amount, detail);
            }
        }
    }
}

/// No container's limit may exceed the pod-level limit.
fn validate_container_limits(resources: FieldRef, spec: &Value, errors: &mut FieldErrors) {
    for (index, container) in spec["containers"].items().iter().enumerate() {
        for (name, limit) in container["resources"]["limits"].entries() {
            let pod_limit = &resources["limits"][name];
            if !pod_limit.is_null() && Quantity::of(limit) > Quantity::of(pod_limit) {
                let detail = format!("must be less than or equal to pod limits of {}", pod_limit.text());
                errors.invalid(format_args!("{resources}.containers[{index}][{name}].limits"), limit.text(), detail);
            }
        }
    }
}

fn validate_name_in_container(field: FieldRef, name: &str, errors: &mut FieldErrors) {
    // The two usual names skip the general check, for speed.
    if !matches!(name, "cpu" | "memory") {
        validate_container_resource_name(field, name, errors);
    }
}

fn validate_name_in_pod(field: FieldRef, name: &str, errors: &mut FieldErrors) {
    validate_resource_name(field, name, errors);
    if !amounts::is_pod_level(name) && passes(|errors| validate_resource_name(field, name, errors)) {
        errors.one_of(field, name, &["cpu", "hugepages-", "memory"]);
    }
}

/// Validates the `limits` and `requests` of a `ResourceRequirements`.
fn validate_requirements(
    resources: FieldRef,
    validate_name: ValidateName,
    ratchet: &Ratchet,
    errors: &mut FieldErrors,
) {
    let limits = resources.field("limits");
    let requests = resources.field("requests");
    let mut has_huge_pages = false;
    let mut has_cpu_or_memory = false;
    for (list, is_requests) in [(limits, false), (requests, true)] {
        for (name, _) in list.entries() {
            let amount = list.key(name);
            validate_name(amount, name, errors);
            validate_resource_quantity(name, amount, errors);
            if is_requests {
                validate_request_within_limit(name, requests, limits, errors);
            }
            if is_huge_pages(name) {
                has_huge_pages = true;
                ratchet.check(RatchetedRule::WholeHugePages, errors, |errors| {
                    validate_whole_huge_pages(name, amount, errors)
                });
            }
            has_cpu_or_memory |= name == "cpu" || name == "memory";
        }
    }
    if has_huge_pages && !has_cpu_or_memory {
        errors.forbidden(resources, "HugePages require cpu or memory");
    }
}

/// A request may not exceed its limit. For a resource that cannot be overcommitted, the two must be equal.
fn validate_request_within_limit(name: &str, requests: FieldRef, limits: FieldRef, errors: &mut FieldErrors) {
    let must_equal = !may_overcommit(name);
    let Some(limit) = limits.get(name) else {
        if must_equal {
            errors.required(limits, "Limit must be set for non overcommitable resources");
        }
        return;
    };
    let relation = match Quantity::of(&requests[name]).cmp(&Quantity::of(limit)) {
        order if must_equal && order.is_ne() => "equal to",
        order if order.is_gt() => "less than or equal to",
        _ => return,
    };
    let detail = format_args!("must be {relation} {name} limit of {}", limit.text());
    errors.invalid(requests, requests[name].text(), detail);
}

/// A container may use the whole of a claim, or some of the claim's requests, each once.
fn validate_claim_references(references: FieldRef, claims: &BTreeSet<&str>, errors: &mut FieldErrors) {
    // The requests that are used of each claim. The empty request stands for the whole claim.
    let mut used: HashMap<&str, HashSet<&str>> = HashMap::new();
    for reference in references.elements() {
        let name = reference.value["name"].text();
        let request = reference.value["request"].text();
        if name.is_empty() {
            errors.required(reference, "");
            continue;
        }
        let requests = used.entry(name).or_default();
        if requests.contains("") {
            errors.duplicate(reference, name);
        } else {
            errors.check_if_set(reference.field("request"), names::dns_label);
            if !requests.insert(request) {
                errors.duplicate(reference, format!("{name}/{request}"));
            } else if request.is_empty() && requests.len() > 1 {
                errors.duplicate(reference, name);
            }
        }
        if !claims.contains(name) && !errors.is_full() {
            let known = if claims.is_empty() {
                " which is empty".to_owned()
            } else {
                format!(": {}", Vec::from_iter(claims.iter().copied()).join(", "))
            };
            errors.not_found_with_detail(
                reference,
                name,
                format_args!("must be one of the names in pod.spec.resourceClaims{known}"),
            );
        }
    }
}
