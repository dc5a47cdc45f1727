//! What a pod counts for.

use crate::cluster::{is_extended_resource, is_huge_pages};
use crate::workloads::{pod_limits, pod_requests, qos_class};
use keelson_model::ValueExt;
use keelson_model::time::Time;
use serde_json::Value;

use crate::quota::Usage;

const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

pub fn matches_resource_name(name: &str) -> bool {
    match (name.strip_prefix("requests."), name.strip_prefix("limits.")) {
        (Some(name), _) => is_standard(name) || is_extended_resource(name),
        (_, Some(name)) => COMPUTE.contains(&name),
        _ => name == "pods" || is_standard(name),
    }
}

/// Whether its requests also go by its bare name.
fn is_standard(name: &str) -> bool {
    COMPUTE.contains(&name) || is_huge_pages(name)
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
    let limits = pod_limits(pod).into_iter().filter(|(name, _)| COMPUTE.contains(&name.as_str()));
    usage.extend(limits.map(|(name, amount)| (format!("limits.{name}"), amount)));
}

/// A deleted pod on a lost node stays for ever, and must not keep its replacement out.
fn has_ended(pod: &Value) -> bool {
    let metadata = &pod["metadata"];
    let deleted =
        Time::parse(metadata["deletionTimestamp"].text()).zip(metadata["deletionGracePeriodSeconds"].as_i64());
    matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
        || deleted.is_some_and(|(at, grace)| at.seconds().saturating_add(grace) < Time::now().seconds())
}

pub fn is_best_effort(pod: &Value) -> bool {
    pod["status"]["qosClass"].as_str().unwrap_or_else(|| qos_class(&pod["spec"])) == "BestEffort"
}
