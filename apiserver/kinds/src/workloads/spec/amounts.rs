//! Adds up a pod's requests and limits, and derives its quality of service class from them.
//!
//! A `list_key` is `requests` or `limits`: one of the two resource lists in a `resources` field.

use std::collections::{BTreeMap, HashMap};

use keelson_model::{Quantity, ValueExt};
use serde_json::Value;

use super::is_sidecar;
use crate::cluster::is_huge_pages;

/// A resource list: quantities by resource name, such as `cpu`.
pub type Amounts = BTreeMap<String, Quantity>;

/// What a pod reserves on its node: its overhead, plus its pod-level requests or else those of its containers.
///
/// During an in-place resize, a container counts with the larger of what it requests and what it has been given.
pub fn pod_requests(pod: &Value) -> Amounts {
    let mut total = effective_total(pod, "requests");
    add(&mut total, &parse(&pod["spec"]["overhead"]));
    total
}

/// As [`pod_requests`], for limits. Overhead is added only to the resources that have a limit.
pub fn pod_limits(pod: &Value) -> Amounts {
    let mut total = effective_total(pod, "limits");
    let mut overhead = parse(&pod["spec"]["overhead"]);
    overhead.retain(|name, _| total.get(name).is_some_and(|limit| !limit.is_zero()));
    add(&mut total, &overhead);
    total
}

/// The quality of service class of a pod with this spec: `Guaranteed`, `Burstable` or `BestEffort`.
///
/// Only CPU and memory count. Pod-level resources, if there are any, are used in place of the containers'.
pub fn qos_class(spec: &Value) -> &'static str {
    let mut is_best_effort = true;
    let mut is_guaranteed = true;
    for name in ["cpu", "memory"] {
        let mut total_request = Quantity::default();
        let mut total_limit = Quantity::default();
        let mut add_resources = |resources: &Value| {
            let request = Quantity::of(&resources["requests"][name]).max(Quantity::default());
            let limit = Quantity::of(&resources["limits"][name]).max(Quantity::default());
            total_request = total_request + request;
            total_limit = total_limit + limit;
            is_guaranteed &= !limit.is_zero();
        };
        if spec["resources"].is_null() {
            for container in spec["containers"].items().iter().chain(spec["initContainers"].items()) {
                add_resources(&container["resources"]);
            }
        } else {
            add_resources(&spec["resources"]);
        }
        is_best_effort &= total_request.is_zero() && total_limit.is_zero();
        is_guaranteed &= total_request == total_limit;
    }
    if is_best_effort {
        "BestEffort"
    } else if is_guaranteed {
        "Guaranteed"
    } else {
        "Burstable"
    }
}

/// Whether a resource may appear in `spec.resources`, which applies to all of a pod's containers together.
pub fn is_pod_level(name: &str) -> bool {
    matches!(name, "cpu" | "memory") || is_huge_pages(name)
}

/// Whether `spec.resources` has any request or limit.
pub fn has_pod_level(spec: &Value) -> bool {
    !spec["resources"]["limits"].is_null() || !spec["resources"]["requests"].is_null()
}

/// Parses a `ResourceList`.
pub fn parse(list: &Value) -> Amounts {
    list.entries().map(|(name, amount)| (name.clone(), Quantity::of(amount))).collect()
}

/// The most that a spec's containers need at any one time.
pub fn container_total(spec: &Value, list_key: &str) -> Amounts {
    peak_amounts(spec, |container, _| parse(&container["resources"][list_key]))
}

/// How long a container runs.
#[derive(Clone, Copy, PartialEq)]
enum Lifetime {
    /// An init container that is not a sidecar. It cannot be resized.
    Startup,
    /// A regular container or a sidecar.
    WholePod,
}

/// A pod's total without overhead, taking account of resizes and of pod-level resources.
fn effective_total(pod: &Value, list_key: &str) -> Amounts {
    let spec = &pod["spec"];
    let status = &pod["status"];
    let statuses = status["containerStatuses"].items().iter().chain(status["initContainerStatuses"].items());
    let statuses: HashMap<_, _> = statuses
        .filter(|status| !status["resources"].is_null())
        .map(|status| (status["name"].text(), status))
        .collect();
    let pending = status["conditions"].items().iter().find(|condition| condition["type"] == "PodResizePending");
    let is_resize_infeasible = pending.is_some_and(|condition| condition["reason"] == "Infeasible");

    let mut total = peak_amounts(spec, |container, lifetime| {
        let desired = parse(&container["resources"][list_key]);
        if lifetime == Lifetime::Startup {
            return desired;
        }
        let Some(status) = statuses.get(container["name"].text()) else {
            return desired;
        };
        // An infeasible resize will never be carried out, so the desired amounts do not count.
        let mut held = if is_resize_infeasible { Amounts::new() } else { desired };
        raise(&mut held, parse(&status["resources"][list_key]));
        if list_key == "requests" {
            raise(&mut held, parse(&status["allocatedResources"]));
        }
        held
    });
    total.extend(parse(&spec["resources"][list_key]).into_iter().filter(|(name, _)| is_pod_level(name)));
    total
}

/// The larger of what the pod needs once it runs, and what it needs while it starts. Init containers run one at a time,
/// each beside the sidecars that come before it.
fn peak_amounts(spec: &Value, amounts_of: impl Fn(&Value, Lifetime) -> Amounts) -> Amounts {
    let mut sidecars = Amounts::new();
    let mut startup_peak = Amounts::new();
    for container in spec["initContainers"].items() {
        if is_sidecar(container) {
            add(&mut sidecars, &amounts_of(container, Lifetime::WholePod));
            continue;
        }
        let mut needed = amounts_of(container, Lifetime::Startup);
        for (name, amount) in &mut needed {
            *amount = *amount + sidecars.get(name).copied().unwrap_or_default();
        }
        raise(&mut startup_peak, needed);
    }

    let mut total = Amounts::new();
    for container in spec["containers"].items() {
        add(&mut total, &amounts_of(container, Lifetime::WholePod));
    }
    add(&mut total, &sidecars);
    raise(&mut total, startup_peak);
    total
}

fn add(total: &mut Amounts, more: &Amounts) {
    for (name, amount) in more {
        total.entry(name.clone()).and_modify(|sum| *sum = *sum + *amount).or_insert(*amount);
    }
}

/// Raises each amount in `total` to at least the one in `floor`.
fn raise(total: &mut Amounts, floor: Amounts) {
    for (name, amount) in floor {
        total.entry(name).and_modify(|current| *current = amount.max(*current)).or_insert(amount);
    }
}
