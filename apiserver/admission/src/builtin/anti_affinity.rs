//! LimitPodHardAntiAffinityTopology lets a pod keep other pods off its node, but not out of a whole zone or region.

use keelson_model::ValueExt;
use serde_json::Value;

use super::{Result, forbid};

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

pub fn validate(pod: &Value) -> Result {
    let anti_affinity = &pod["spec"]["affinity"]["podAntiAffinity"];
    for term in anti_affinity["requiredDuringSchedulingIgnoredDuringExecution"].items() {
        let key = term["topologyKey"].text();
        if key != HOSTNAME_LABEL {
            return forbid(format!(
                "affinity.PodAntiAffinity.RequiredDuringScheduling has TopologyKey {key} but only key {HOSTNAME_LABEL} \
                 is allowed"
            ));
        }
    }
    Ok(())
}
