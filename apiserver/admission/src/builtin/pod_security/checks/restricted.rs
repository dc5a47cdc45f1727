//! The checks that the restricted level adds to the baseline. Most of them require a pod to give something up
//! explicitly.

use std::collections::BTreeSet;

use keelson_model::ValueExt;
use serde_json::Value;

use super::wording::{named, uses};
use super::{Pod, Violation, baseline};

const ALLOWED_VOLUME_TYPES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

pub(super) fn privilege_escalation(pod: &Pod) -> Option<Violation> {
    pod.containers_where(|context| context["allowPrivilegeEscalation"] != false)
        .violation("allowPrivilegeEscalation != false", "must set securityContext.allowPrivilegeEscalation=false")
}

/// Every container must drop all capabilities, and may add back only the one for binding low ports.
pub(super) fn capabilities(pod: &Pod) -> Option<Violation> {
    let drops_all = |context: &Value| context["capabilities"]["drop"].items().iter().any(|name| name == "ALL");
    let mut problems = Vec::new();
    if let Some(who) = pod.containers_where(|context| !drops_all(context)).describe() {
        problems.push(format!(r#"{who} must set securityContext.capabilities.drop=["ALL"]"#));
    }
    problems.extend(pod.describe_added_capabilities(&["NET_BIND_SERVICE"]));
    Violation::listing("unrestricted capabilities", &problems, "; ")
}

pub(super) fn volume_types(pod: &Pod) -> Option<Violation> {
    let mut names = Vec::new();
    let mut types = BTreeSet::new();
    for volume in pod.spec["volumes"].items() {
        // A volume has one field besides its name, and that field is its type.
        let mut fields = volume.entries().map(|(field, _)| field.as_str());
        let volume_type = fields.find(|field| *field != "name").unwrap_or("unknown");
        if !ALLOWED_VOLUME_TYPES.contains(&volume_type) {
            names.push(volume["name"].text());
            types.insert(volume_type);
        }
    }
    if names.is_empty() {
        return None;
    }
    let types = named("restricted volume type", &Vec::from_iter(types));
    Some(Violation { reason: "restricted volume types", detail: uses("volume", &names, &types) })
}

pub(super) fn run_as_non_root(pod: &Pod) -> Option<Violation> {
    let reason = "runAsNonRoot != true";
    pod.pod_or_containers_where(|context| context["runAsNonRoot"] == false)
        .violation(reason, "must not set securityContext.runAsNonRoot=false")
        .or_else(|| require_set(pod, "runAsNonRoot", reason, "runAsNonRoot=true"))
}

pub(super) fn run_as_user(pod: &Pod) -> Option<Violation> {
    pod.pod_or_containers_where(|context| context["runAsUser"] == 0)
        .violation("runAsUser=0", "must not set runAsUser=0")
}

/// The baseline forbids a profile that does not confine. This level also forbids having none.
pub(super) fn seccomp_profile(pod: &Pod) -> Option<Violation> {
    let setting = r#"seccompProfile.type to "RuntimeDefault" or "Localhost""#;
    baseline::seccomp_profile(pod).or_else(|| require_set(pod, "seccompProfile", "seccompProfile", setting))
}

/// Requires `field` in the pod's security context, or else in every container's. `setting` is what the message asks
/// for.
fn require_set(pod: &Pod, field: &str, reason: &'static str, setting: &str) -> Option<Violation> {
    if !pod.spec["securityContext"][field].is_null() {
        return None;
    }
    let who = pod.containers_where(|context| context[field].is_null()).describe()?;
    Some(Violation { reason, detail: format!("pod or {who} must set securityContext.{setting}") })
}
