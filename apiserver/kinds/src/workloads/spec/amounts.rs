//! How much a pod asks for in all, and the quality of service that follows.

use std::collections::{BTreeMap, HashMap};

use keelson_model::{Quantity, ValueExt};
use serde_json::Value;

use super::is_sidecar;
use crate::cluster::is_huge_pages;

/// By the name of the resource.
pub type Amounts = BTreeMap<String, Quantity>;

/// What a pod holds on its node: its containers' requests or its own, and its overhead. While a resize is under way,
/// a container counts with the larger of what it asks and what it has.
pub fn pod_requests(pod: &Value) -> Amounts {
    let mut total = effective(pod, "requests");
    add(&mut total, &read(&pod["spec"]["overhead"]));
    total
}

/// As `pod_requests`. Overhead raises only the limits that there are.
pub fn pod_limits(pod: &Value) -> Amounts {
    let mut total = effective(pod, "limits");
    let mut overhead = read(&pod["spec"]["overhead"]);
    overhead.retain(|name, _| total.get(name).is_some_and(|limit| !limit.is_zero()));
    add(&mut total, &overhead);
    total
}

/// `Guaranteed`, `Burstable` or `BestEffort`, by a pod's spec.
pub fn qos_class(spec: &Value) -> &'static str {
    let mut any = false;
    let mut guaranteed = true;
    for name in ["cpu", "memory"] {
        let mut requested = Quantity::default();
        let mut limited = Quantity::default();
        let mut count = |holder: &Value| {
            let [request, limit] = ["requests", "limits"]
                .map(|side| Quantity::of(&holder["resources"][side][name]).max(Quantity::default()));
            (requested, limited) = (requested + request, limited + limit);
            guaranteed &= !limit.is_zero();
        };
        if spec["resources"].is_null() {
            spec["containers"].items().iter().chain(spec["initContainers"].items()).for_each(count);
        } else {
            count(spec);
        }
        any |= !requested.is_zero() || !limited.is_zero();
        guaranteed &= requested == limited;
    }
    match (any, guaranteed) {
        (false, _) => "BestEffort",
        (true, true) => "Guaranteed",
        (true, false) => "Burstable",
    }
}

/// Whether a pod may state this resource for all its containers together.
pub fn is_pod_level(name: &str) -> bool {
    matches!(name, "cpu" | "memory") || is_huge_pages(name)
}

pub fn has_pod_level(spec: &Value) -> bool {
    ["limits", "requests"].iter().any(|side| !spec["resources"][side].is_null())
}

pub fn read(list: &Value) -> Amounts {
    list.entries().map(|(name, amount)| (name.clone(), Quantity::of(amount))).collect()
}

/// The most that a spec's containers need at one time. `side` is `requests` or `limits`.
pub fn of_containers(spec: &Value, side: &str) -> Amounts {
    peak(spec, |container, _| read(&container["resources"][side]))
}

fn effective(pod: &Value, side: &str) -> Amounts {
    let spec = &pod["spec"];
    let status = &pod["status"];
    let statuses = status["containerStatuses"].items().iter().chain(status["initContainerStatuses"].items());
    let statuses: HashMap<_, _> = statuses
        .filter(|status| !status["resources"].is_null())
        .map(|status| (status["name"].text(), status))
        .collect();
    let pending = status["conditions"].items().iter().find(|condition| condition["type"] == "PodResizePending");
    let infeasible = pending.is_some_and(|condition| condition["reason"] == "Infeasible");
    let mut total = peak(spec, |container, stays| {
        let asked = read(&container["resources"][side]);
        let Some(status) = statuses.get(container["name"].text()).filter(|_| stays) else {
            return asked;
        };
        let mut held = if infeasible { Amounts::new() } else { asked };
        raise(&mut held, read(&status["resources"][side]));
        if side == "requests" {
            raise(&mut held, read(&status["allocatedResources"]));
        }
        held
    });
    total.extend(read(&spec["resources"][side]).into_iter().filter(|(name, _)| is_pod_level(name)));
    total
}

/// Init containers run one by one, each beside the sidecars before it. `amounts` is told whether a container stays.
fn peak(spec: &Value, amounts: impl Fn(&Value, bool) -> Amounts) -> Amounts {
    let mut running = Amounts::new();
    let mut starting = Amounts::new();
    for container in spec["initContainers"].items() {
        let mut own = amounts(container, is_sidecar(container));
        if is_sidecar(container) {
            add(&mut running, &own);
        } else {
            own.iter_mut()
                .for_each(|(name, own)| *own = *own + running.get(name).copied().unwrap_or_default());
            raise(&mut starting, own);
        }
    }
    let mut total = Amounts::new();
    spec["containers"]
        .items()
        .iter()
        .for_each(|container| add(&mut total, &amounts(container, true)));
    add(&mut total, &running);
    raise(&mut total, starting);
    total
}

fn add(total: &mut Amounts, more: &Amounts) {
    for (name, amount) in more {
        total.entry(name.clone()).and_modify(|sum| *sum = *sum + *amount).or_insert(*amount);
    }
}

fn raise(total: &mut Amounts, floor: Amounts) {
    for (name, amount) in floor {
        total.entry(name).and_modify(|most| *most = amount.max(*most)).or_insert(amount);
    }
}
