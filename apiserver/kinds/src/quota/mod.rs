//! What objects count for under a ResourceQuota. Admission charges by these rules, and the controller counts by them.
//!
//! A resource is given by its API group (empty for the core group) and its plural name.

mod pods;
mod scopes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use keelson_model::{Quantity, ValueExt};
use serde_json::Value;

pub use scopes::{attributes_classes, matches_scopes};

/// Amounts, by their names in a quota's `hard`.
pub type Usage = BTreeMap<String, Quantity>;

/// Core resources that are also counted under their bare name.
const BARE_NAMES: [&str; 6] =
    ["configmaps", "persistentvolumeclaims", "replicationcontrollers", "resourcequotas", "secrets", "services"];
const STORAGE_CLASS: &str = ".storageclass.storage.k8s.io/";
const DEVICES: &str = ".deviceclass.resource.k8s.io/devices";
/// The most devices that one claim can be given.
const ALL_DEVICES: i64 = 32;

/// Whether objects of this resource can count towards `name`.
pub fn matches_resource_name(group: &str, plural: &str, name: &str) -> bool {
    let counted = name.strip_prefix("count/").map(|counted| counted.split_once('.').unwrap_or((counted, "")));
    counted == Some((plural, group))
        || (group.is_empty() && name == plural && BARE_NAMES.contains(&name))
        || match (group, plural) {
            ("", "pods") => pods::matches_resource_name(name),
            ("", "services") => matches!(name, "services.nodeports" | "services.loadbalancers"),
            ("", "persistentvolumeclaims") => match name.split_once(STORAGE_CLASS) {
                Some((_, measure)) => matches!(measure, "requests.storage" | "persistentvolumeclaims"),
                None => name == "requests.storage",
            },
            ("resource.k8s.io", "resourceclaims") => name.ends_with(DEVICES),
            _ => false,
        }
}

/// Whether usage depends on an object's content. If not, each counts as one, and no update changes that.
pub fn usage_depends_on_content(group: &str, plural: &str) -> bool {
    matches!(
        (group, plural),
        ("", "pods" | "services" | "persistentvolumeclaims") | ("resource.k8s.io", "resourceclaims")
    )
}

/// All that an object uses now, whatever a quota limits.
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
    let balanced = spec["type"] == "LoadBalancer";
    let node_ports = match spec["type"].text() {
        "LoadBalancer" if spec["allocateLoadBalancerNodePorts"] == false => {
            ports.iter().filter(|port| port["nodePort"].number() != 0).count()
        }
        "LoadBalancer" | "NodePort" => ports.len(),
        _ => 0,
    };
    usage.insert("services.nodeports".into(), (node_ports as i64).into());
    usage.insert("services.loadbalancers".into(), i64::from(balanced).into());
}

fn add_volume_claim(claim: &Value, usage: &mut Usage) {
    let mut amounts = vec![("persistentvolumeclaims", Quantity::from(1))];
    if let Some(requested) = claim["spec"]["resources"]["requests"].get("storage") {
        // A request that was lowered after a failed expansion still holds what it was given.
        let size = Quantity::of(&claim["status"]["allocatedResources"]["storage"]).max(Quantity::of(requested));
        amounts.push(("requests.storage", if size.is_whole() { size } else { size.units().into() }));
    }
    let annotated = claim["metadata"]["annotations"].get("volume.beta.kubernetes.io/storage-class");
    let class = annotated.unwrap_or(&claim["spec"]["storageClassName"]).text();
    for (name, amount) in amounts {
        usage.insert(name.into(), amount);
        if !class.is_empty() {
            usage.insert(format!("{class}{STORAGE_CLASS}{name}"), amount);
        }
    }
}

/// A request with alternatives counts as the most that it could take of each class.
fn add_device_claim(spec: &Value, usage: &mut Usage) {
    for request in spec["devices"]["requests"].items() {
        let mut most = BTreeMap::new();
        for choice in request.get("exactly").into_iter().chain(request["firstAvailable"].items()) {
            let count = if choice["allocationMode"] == "All" {
                ALL_DEVICES
            } else {
                choice["count"].number()
            };
            let class = most.entry(choice["deviceClassName"].text()).or_insert(0);
            *class = count.max(*class);
        }
        for (class, count) in most {
            let total = usage.entry(format!("{class}{DEVICES}")).or_default();
            *total = *total + count.into();
        }
    }
}
