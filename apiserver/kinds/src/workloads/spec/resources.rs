//! Requests and limits: of a container, of a whole pod, and a pod's overhead.

use std::collections::{BTreeSet, HashMap, HashSet};

use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt, names};

use super::later_rules::{LaterRule, LaterRules};
use super::{amounts, is_windows};
use crate::cluster::{container_resource_name, is_huge_pages, may_overcommit, resource_amount, resource_name};
use crate::common::FieldRef;
use crate::rules::{Rules, passes};

/// Checks the name of the resource at a place.
type NameRule = fn(FieldRef, &str, &mut FieldErrors);

pub fn of_container(resources: FieldRef, claims: &BTreeSet<&str>, later: &LaterRules, errors: &mut FieldErrors) {
    requirements(resources, container_name, later, errors);
    claim_references(resources.field("claims"), claims, errors);
}

/// A list of resources that running a pod costs besides its containers.
pub fn overhead(overhead: FieldRef, errors: &mut FieldErrors) {
    pod_overhead(overhead, &LaterRules::default(), errors);
}

/// Huge pages come whole, in the size that their name gives.
fn whole_pages(name: &str, amount: FieldRef, errors: &mut FieldErrors) {
    let Some(size) = name.strip_prefix("hugepages-") else { return };
    let size = Quantity::parse(size).filter(|size| size.is_whole()).map_or(0, Quantity::units);
    if size <= 0 || Quantity::of(&amount).units() % size != 0 {
        errors.refuse(amount, format_args!("{} is not positive integer multiple of {name}", amount.text()));
    }
}

pub fn pod_overhead(overhead: FieldRef, later: &LaterRules, errors: &mut FieldErrors) {
    let as_limits = serde_json::json!({"limits": overhead.value});
    requirements(overhead.with_value(&as_limits), container_name, later, errors);
}

pub fn pod_level(spec: FieldRef, claims: &BTreeSet<&str>, later: &LaterRules, errors: &mut FieldErrors) {
    let Some(resources) = spec.field("resources").present() else {
        return;
    };
    if is_windows(&spec) {
        return errors.forbidden(resources, "may not be set for a windows pod");
    }
    errors.ban(resources.field("claims"), "claims may not be set for Resources at pod-level");
    requirements(resources, pod_level_name, later, errors);
    claim_references(resources.field("claims"), claims, errors);
    for side in ["requests", "limits"] {
        let list = resources.field(side);
        for (name, total) in amounts::of_containers(&spec, side) {
            let own = list.key(&name);
            if (side == "requests" || is_huge_pages(&name)) && !own.is_null() && Quantity::of(&own) < total {
                errors.refuse(own, format!("must be greater than or equal to aggregate container {side} of {total}"));
            }
        }
    }
    for (index, container) in spec["containers"].items().iter().enumerate() {
        for (name, limit) in container["resources"]["limits"].entries() {
            let most = &resources["limits"][name];
            if !most.is_null() && Quantity::of(limit) > Quantity::of(most) {
                let why = format!("must be less than or equal to pod limits of {}", most.text());
                errors.invalid(format_args!("{resources}.containers[{index}][{name}].limits"), limit.text(), &why);
            }
        }
    }
}

fn container_name(place: FieldRef, name: &str, errors: &mut FieldErrors) {
    if !matches!(name, "cpu" | "memory") {
        container_resource_name(place, name, errors);
    }
}

fn pod_level_name(place: FieldRef, name: &str, errors: &mut FieldErrors) {
    resource_name(place, name, errors);
    if !amounts::is_pod_level(name) && passes(|errors| resource_name(place, name, errors)) {
        errors.one_of(place, name, &["cpu", "hugepages-", "memory"]);
    }
}

fn requirements(resources: FieldRef, name_rule: NameRule, later: &LaterRules, errors: &mut FieldErrors) {
    let limits = resources.field("limits");
    let requests = resources.field("requests");
    let mut has_huge_pages = false;
    let mut has_compute = false;
    for (list, is_requests) in [(limits, false), (requests, true)] {
        for (name, _) in list.entries() {
            let amount = list.key(name);
            name_rule(amount, name, errors);
            resource_amount(name, amount, errors);
            if is_requests {
                within_limit(name, requests, limits, errors);
            }
            if is_huge_pages(name) {
                has_huge_pages = true;
                later.check(LaterRule::WholeHugePages, errors, |errors| whole_pages(name, amount, errors));
            }
            has_compute |= name == "cpu" || name == "memory";
        }
    }
    if has_huge_pages && !has_compute {
        errors.forbidden(resources, "HugePages require cpu or memory");
    }
}

fn within_limit(name: &str, requests: FieldRef, limits: FieldRef, errors: &mut FieldErrors) {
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
    let why = format_args!("must be {relation} {name} limit of {}", limit.text());
    errors.invalid(requests, requests[name].text(), why);
}

/// A container may use all of a claim, or some of its requests, each once.
fn claim_references(references: FieldRef, claims: &BTreeSet<&str>, errors: &mut FieldErrors) {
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
            errors.spelled_if_set(reference.field("request"), names::dns_label);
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
