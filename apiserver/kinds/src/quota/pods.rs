//! What a pod counts for under a ResourceQuota.

use keelson_model::ValueExt;
use keelson_model::time::Time;
use serde_json::Value;

use crate::cluster::{is_extended_resource, is_huge_pages};
use crate::quota::Usage;
use crate::workloads::{pod_limits, pod_requests, qos_class};

/// The resources whose limits a quota can cap, as well as their requests.
const COMPUTE_RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

pub fn matches_resource_name(name: &str) -> bool {
    if let Some(resource) = name.strip_prefix("requests.") {
        is_standard(resource) || is_extended_resource(resource)
    } else if let Some(resource) = name.strip_prefix("limits.") {
        COMPUTE_RESOURCES.contains(&resource)
    } else {
        name == "pods" || is_standard(name)
    }
}

/// Whether a quota may name the requests for this resource without the prefix `requests.`.
fn is_standard(name: &str) -> bool {
    COMPUTE_RESOURCES.contains(&name) || is_huge_pages(name)
}

pub fn add_usage(pod: &Value, usage: &mut Usage) {
    if has_ended(pod) {
        return;
    }
    usage.insert("pods".into(), 1.into());
    for (name, amount) in pod_requests(pod) {
        if is_standard(&name) || is_extended_resource(&name) {
            usage.insert(format!("requests.{name}"), amount);
        }
        if is_standard(&name) {
            usage.insert(name, amount);
        }
    }
    for (name, amount) in pod_limits(pod) {
        if COMPUTE_RESOURCES.contains(&name.as_str()) {
            usage.insert(format!("limits.{name}"), amount);
        }
    }
}

/// A pod stops counting once it has finished, or once its grace period is over. A deleted pod on a lost node stays for
/// ever, and must not keep its replacement out.
fn has_ended(pod: &Value) -> bool {
    if matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed") {
        return true;
    }
    let metadata = &pod["metadata"];
    let Some(deleted_at) = Time::parse(metadata["deletionTimestamp"].text()) else { return false };
    let Some(grace_seconds) = metadata["deletionGracePeriodSeconds"].as_i64() else { return false };
    deleted_at.seconds().saturating_add(grace_seconds) < Time::now().seconds()
}

pub fn is_best_effort(pod: &Value) -> bool {
    pod["status"]["qosClass"].as_str().unwrap_or_else(|| qos_class(&pod["spec"])) == "BestEffort"
}
