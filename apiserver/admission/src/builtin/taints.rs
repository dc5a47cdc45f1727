//! The plugins that add tolerations to pods and taints to nodes.

use std::collections::{BTreeSet, HashSet};

use keelson_kinds::cluster::is_extended_resource;
use keelson_model::ValueExt;
use serde_json::{Value, json};

use super::objects::{all_containers, append};
use crate::Flags;

const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";
const DEFAULT_TOLERATION_SECONDS: i64 = 300;

/// How long a pod stays on a node in each state before it is evicted.
#[derive(Clone, Copy)]
pub struct TolerationSeconds {
    not_ready: i64,
    unreachable: i64,
}

impl TolerationSeconds {
    pub fn from_flags(flags: &Flags) -> Self {
        Self {
            not_ready: flags.default_not_ready_toleration_seconds.unwrap_or(DEFAULT_TOLERATION_SECONDS),
            unreachable: flags.default_unreachable_toleration_seconds.unwrap_or(DEFAULT_TOLERATION_SECONDS),
        }
    }
}

/// DefaultTolerationSeconds: lets a pod stay for a while on a node that is not ready or cannot be reached, unless the
/// pod has its own toleration for that.
pub fn add_default_tolerations(seconds: TolerationSeconds, pod: &mut Value) {
    let tolerations = &mut pod["spec"]["tolerations"];
    for (taint, seconds) in [(NOT_READY_TAINT, seconds.not_ready), (UNREACHABLE_TAINT, seconds.unreachable)] {
        // An empty key or effect matches every key or effect.
        let tolerates_taint = |toleration: &Value| {
            let key = toleration["key"].text();
            (key == taint || key.is_empty()) && matches!(toleration["effect"].text(), "NoExecute" | "")
        };
        if !tolerations.items().iter().any(tolerates_taint) {
            let toleration =
                json!({"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
            append(tolerations, toleration);
        }
    }
}

/// ExtendedResourceToleration: lets a pod that asks for a device, such as a GPU, run on the nodes that are tainted with
/// that resource's name.
pub fn tolerate_extended_resources(pod: &mut Value) {
    let requests = all_containers(&pod["spec"]).flat_map(|container| container["resources"]["requests"].entries());
    let resources: BTreeSet<_> =
        requests.map(|(name, _)| name).filter(|name| is_extended_resource(name)).cloned().collect();
    let present: HashSet<_> = pod["spec"]["tolerations"].items().iter().cloned().collect();
    for resource in resources {
        let toleration = json!({"key": resource, "operator": "Exists", "effect": "NoSchedule"});
        if !present.contains(&toleration) {
            append(&mut pod["spec"]["tolerations"], toleration);
        }
    }
}

/// TaintNodesByCondition: keeps pods off a new node until a controller has seen that it is ready.
pub fn taint_new_node(node: &mut Value) {
    let taints = &mut node["spec"]["taints"];
    if !taints
        .items()
        .iter()
        .any(|taint| taint["key"] == NOT_READY_TAINT && taint["effect"] == "NoSchedule")
    {
        append(taints, json!({"key": NOT_READY_TAINT, "effect": "NoSchedule"}));
    }
}
