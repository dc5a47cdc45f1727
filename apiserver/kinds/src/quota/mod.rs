//! What objects count for under a ResourceQuota. The admission plugin and the quota controller both use these rules, so
//! they always agree.
//!
//! A resource is given by its API group, which is empty for the core group, and its plural name.

mod pods;
mod scopes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use keelson_model::{Quantity, ValueExt};
use serde_json::Value;

pub use scopes::{attributes_classes, matches_scopes};

/// Amounts by their names in a quota's `spec.hard`, such as `requests.cpu` or `count/secrets`.
pub type Usage = BTreeMap<String, Quantity>;

/// The core resources that are counted under their bare name as well as under `count/NAME`.
const BARE_NAMES: [&str; 6] =
    ["configmaps", "persistentvolumeclaims", "replicationcontrollers", "resourcequotas", "secrets", "services"];
/// What stands between a storage class and a measure, as in `gold.storageclass.storage.k8s.io/requests.storage`.
const STORAGE_CLASS_INFIX: &str = ".storageclass.storage.k8s.io/";
/// What follows the name of a device class in the name of its quota.
const DEVICES_SUFFIX: &str = ".deviceclass.resource.k8s.io/devices";
/// A request for all devices counts as this many, which is the most that one claim can be allocated.
const ALL_DEVICES: i64 = 32;

/// Whether objects of this resource can count towards the entry `name` of a quota's `spec.hard`.
pub fn matches_resource_name(group: &str, plural: &str, name: &str) -> bool {
    let counted = name.strip_prefix("count/").map(|counted| counted.split_once('.').unwrap_or((counted, "")));
    let is_bare_name = group.is_empty() && name == plural && BARE_NAMES.contains(&name);
    if counted == Some((plural, group)) || is_bare_name {
        return true;
    }
    match (group, plural) {
        ("", "pods") => pods::matches_resource_name(name),
        ("", "services") => matches!(name, "services.nodeports" | "services.loadbalancers"),
        ("", "persistentvolumeclaims") => match name.split_once(STORAGE_CLASS_INFIX) {
            Some((_, measure)) => matches!(measure, "requests.storage" | "persistentvolumeclaims"),
            None => name == "requests.storage",
        },
        ("resource.k8s.io", "resourceclaims") => name.ends_with(DEVICES_SUFFIX),
        _ => false,
    }
}

/// Whether usage depends on an object's content. If not, each object counts as one, and no update changes that.
pub fn usage_depends_on_content(group: &str, plural: &str) -> bool {
    matches!(
        (group, plural),
        ("", "pods" | "services" | "persistentvolumeclaims") | ("resource.k8s.io", "resourceclaims")
    )
}

/// Everything that an object uses now, whether or not any quota limits it.
pub fn usage(group: &str, plural: &str, object: &Value) -> Usage {
    let count = if group.is_empty() {
        format!("count/{plural}")
    } else {
        format!("count/{plural}.{group}")
    };
    let mut usage = Usage::from([(count, 1.into())]);
    if group.is_empty() && BARE_NAMES.contains(&plural) {
        usage.insert(plural.into(), 1.into());
    }
    match (group, plural) {
        ("", "pods") => pods::add_usage(object, &mut usage),
        ("", "services") => add_service(&object["spec"], &mut usage),
        ("", "persistentvolumeclaims") => add_volume_claim(object, &mut usage),
        ("resource.k8s.io", "resourceclaims") => add_device_claim(&object["spec"], &mut usage),
        _ => {}
    }
    usage
}

fn add_service(spec: &Value, usage: &mut Usage) {
    let ports = spec["ports"].items();
    let is_load_balancer = spec["type"] == "LoadBalancer";
    let node_ports = match spec["type"].text() {
        "LoadBalancer" if spec["allocateLoadBalancerNodePorts"] == false => {
            ports.iter().filter(|port| port["nodePort"].number() != 0).count()
        }
        "LoadBalancer" | "NodePort" => ports.len(),
        _ => 0,
    };
    usage.insert("services.nodeports".into(), (node_ports as i64).into());
    usage.insert("services.loadbalancers".into(), i64::from(is_load_balancer).into());
}

fn add_volume_claim(claim: &Value, usage: &mut Usage) {
    let mut amounts = vec![("persistentvolumeclaims", Quantity::from(1))];
    if let Some(requested) = claim["spec"]["resources"]["requests"].get("storage") {
        // A claim whose request was lowered after a failed expansion still holds what it was allocated.
        let size = Quantity::of(&claim["status"]["allocatedResources"]["storage"]).max(Quantity::of(requested));
        amounts.push(("requests.storage", if size.is_whole() { size } else { size.units().into() }));
    }
    let annotated = claim["metadata"]["annotations"].get("volume.beta.kubernetes.io/storage-class");
    let class = annotated.unwrap_or(&claim["spec"]["storageClassName"]).text();
    for (name, amount) in amounts {
        usage.insert(name.into(), amount);
        if !class.is_empty() {
            usage.insert(format!("{class}{STORAGE_CLASS_INFIX}{name}"), amount);
        }
    }
}

/// A request with alternatives counts, for each device class, as the largest alternative of that class.
fn add_device_claim(spec: &Value, usage: &mut Usage) {
    for request in spec["devices"]["requests"].items() {
        let mut largest_by_class = BTreeMap::new();
        for choice in request.get("exactly").into_iter().chain(request["firstAvailable"].items()) {
            let count = if choice["allocationMode"] == "All" {
                ALL_DEVICES
            } else {
                choice["count"].number()
            };
            let largest = largest_by_class.entry(choice["deviceClassName"].text()).or_insert(0);
            *largest = count.max(*largest);
        }
        for (class, count) in largest_by_class {
            let total = usage.entry(format!("{class}{DEVICES_SUFFIX}")).or_default();
            *total = *total + count.into();
        }
    }
}
