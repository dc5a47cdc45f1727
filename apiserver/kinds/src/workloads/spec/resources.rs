//! Requests and limits: of a container, of a whole pod, and a pod's overhead.

use std::collections::{HashMap, HashSet};

use keelson_model::status::Causes;
use keelson_model::{Fields, Quantity, names};

use super::{amounts, is_windows};
use crate::cluster::{container_resource_name, is_huge_pages, may_overcommit, resource_amount, resource_name};
use crate::common::Place;
use crate::rules::{Rules, passes};

/// Checks the name of the resource at a place.
type NameRule = fn(Place, &str, &mut Causes);

pub fn of_container(resources: Place, claims: &HashSet<&str>, causes: &mut Causes) {
    requirements(resources, container_name, causes);
    claim_references(resources.field("claims"), claims, causes);
}

/// A list of resources that running a pod costs besides its containers.
pub fn overhead(overhead: Place, causes: &mut Causes) {
    overhead_but_for_pages(overhead, causes);
    whole_pages(Place::new(overhead.value, &format!("{overhead}.limits")), causes);
}

/// Huge pages come whole, in the size that their name gives.
pub fn whole_pages(list: Place, causes: &mut Causes) {
    for (name, amount) in list.entries() {
        let Some(size) = name.strip_prefix("hugepages-") else { continue };
        let size = Quantity::parse(size).filter(|size| size.is_whole()).map_or(0, Quantity::units);
        if size <= 0 || Quantity::of(amount).units() % size != 0 {
            causes.refuse(list.key(name), &format!("{} is not positive integer multiple of {name}", amount.text()));
        }
    }
}

pub fn overhead_but_for_pages(overhead: Place, causes: &mut Causes) {
    let as_limits = serde_json::json!({"limits": overhead.value});
    requirements(Place::new(&as_limits, &overhead.to_string()), container_name, causes);
}

pub fn pod_level(spec: Place, claims: &HashSet<&str>, causes: &mut Causes) {
    let Some(resources) = spec.field("resources").present() else { return };
    if is_windows(&spec) {
        return causes.forbidden(resources, "may not be set for a windows pod");
    }
    causes.ban(resources.field("claims"), "claims may not be set for Resources at pod-level");
    requirements(resources, pod_level_name, causes);
    claim_references(resources.field("claims"), claims, causes);
    for side in ["requests", "limits"] {
        let list = resources.field(side);
        for (name, total) in amounts::of_containers(&spec, side) {
            let own = list.key(&name);
            if (side == "requests" || is_huge_pages(&name)) && !own.is_null() && Quantity::of(&own) < total {
                causes.refuse(own, &format!("must be greater than or equal to aggregate container {side} of {total}"));
            }
        }
    }
    for (index, container) in spec["containers"].items().iter().enumerate() {
        for (name, limit) in container["resources"]["limits"].entries() {
            let most = &resources["limits"][name];
            if !most.is_null() && Quantity::of(limit) > Quantity::of(most) {
                let why = format!("must be less than or equal to pod limits of {}", most.text());
                causes.invalid(format_args!("{resources}.containers[{index}][{name}].limits"), limit.text(), &why);
            }
        }
    }
}

fn container_name(place: Place, name: &str, causes: &mut Causes) {
    if !matches!(name, "cpu" | "memory") {
        container_resource_name(place, name, causes);
    }
}

fn pod_level_name(place: Place, name: &str, causes: &mut Causes) {
    resource_name(place, name, causes);
    if !amounts::is_pod_level(name) && passes(|causes| resource_name(place, name, causes)) {
        causes.one_of(place, name, &["cpu", "hugepages-", "memory"]);
    }
}

fn requirements(resources: Place, name_rule: NameRule, causes: &mut Causes) {
    let (limits, requests) = (resources.field("limits"), resources.field("requests"));
    let (mut huge_pages, mut compute) = (false, false);
    for list in [limits, requests] {
        for (name, _) in list.entries() {
            name_rule(list.key(name), name, causes);
            resource_amount(name, list.key(name), causes);
            huge_pages |= is_huge_pages(name);
            compute |= name == "cpu" || name == "memory";
        }
    }
    for (name, request) in requests.entries() {
        let (limit, exact) = (&limits[name], !may_overcommit(name));
        if limit.is_null() {
            if exact {
                causes.required(limits, "Limit must be set for non overcommitable resources");
            }
            continue;
        }
        let relation = match Quantity::of(request).cmp(&Quantity::of(limit)) {
            order if exact && order.is_ne() => "equal to",
            order if order.is_gt() => "less than or equal to",
            _ => continue,
        };
        causes.invalid(requests, request.text(), &format!("must be {relation} {name} limit of {}", limit.text()));
    }
    if huge_pages && !compute {
        causes.forbidden(resources, "HugePages require cpu or memory");
    }
}

/// A container may use all of a claim, or some of its requests, each once.
fn claim_references(references: Place, claims: &HashSet<&str>, causes: &mut Causes) {
    let mut used: HashMap<&str, HashSet<&str>> = HashMap::new();
    for reference in references.each() {
        let (name, request) = (reference.value["name"].text(), reference.value["request"].text());
        if name.is_empty() {
            causes.required(reference, "");
            continue;
        }
        let requests = used.entry(name).or_default();
        if requests.contains("") {
            causes.duplicate(reference, name);
        } else {
            causes.spelled_if_set(reference.field("request"), names::dns_label);
            if !requests.insert(request) || request.is_empty() && requests.len() > 1 {
                causes.duplicate(reference, name);
            }
        }
        if !claims.contains(name) {
            causes.not_found(reference, name);
        }
    }
}
