//! Warns of what is valid in a pod or a pod template, but is deprecated or probably a mistake.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use keelson_model::{Quantity, ValueExt, names};
use serde_json::Value;

use super::annotations::{self, APP_ARMOR_PREFIX, POD_SECCOMP, SECCOMP_PREFIX};
use super::scheduling::{self, PREFERRED, REQUIRED};
use super::{is_windows, overlaps, visit_containers};
use crate::cluster::node_labels;
use crate::common::FieldRef;
use crate::network;

/// Ports and files are compared in pairs. Those comparisons stop once there are this many warnings.
pub const MAX_WARNINGS: usize = 256;
const MAX_DNS_LABEL_BYTES: usize = 63;
const NO_SELECTOR: &str = "a null labelSelector results in matching no pod";
const SYSCTLS_ADVICE: &str = "non-functional in v1.11+; use the \"sysctls\" field instead";
/// Annotations that no longer do anything, each with its warning.
const RETIRED_ANNOTATIONS: [(&str, &str); 3] = [
    (
        "scheduler.alpha.kubernetes.io/critical-pod",
        "non-functional in v1.16+; use the \"priorityClassName\" field instead",
    ),
    ("security.alpha.kubernetes.io/sysctls", SYSCTLS_ADVICE),
    ("security.alpha.kubernetes.io/unsafe-sysctls", SYSCTLS_ADVICE),
];

/// Whether the warnings are about a pod or about a template for pods.
#[derive(Clone, Copy)]
enum Target {
    Pod,
    Template,
}

/// Warns if a name that is a valid DNS subdomain is not also a DNS label. `usage` is what the name becomes part of.
pub fn warn_of_name(object: &Value, usage: &str, warnings: &mut Vec<String>) {
    let name = object["metadata"]["name"].text();
    let mut violations = Vec::new();
    if name.len() > MAX_DNS_LABEL_BYTES {
        violations.push("must be no more than 63 characters");
    }
    if name.contains('.') {
        violations.push("must not contain dots");
    }
    if !violations.is_empty() {
        warnings.push(format!(
            "metadata.name: this is used in {usage}, which can result in surprising behavior; a DNS label is \
             recommended: [{}]",
            violations.join(" ")
        ));
    }
}

pub fn warn_of_template(template: FieldRef, warnings: &mut Vec<String>) {
    warn_of_pod_or_template(template, Target::Template, warnings);
}

pub fn warn_of_pod(pod: FieldRef, warnings: &mut Vec<String>) {
    warn_of_pod_or_template(pod, Target::Pod, warnings);
}

/// Warns of fractional sizes in a `PersistentVolumeClaimSpec`. `path` is the field path that the warnings give it.
pub fn warn_of_claim(path: impl Display, claim: &Value, warnings: &mut Vec<String>) {
    for list_key in ["requests", "limits"] {
        let list = &claim["resources"][list_key];
        warn_of_fractional_bytes(format_args!("{path}.resources.{list_key}[storage]"), &list["storage"], warnings);
    }
}

fn warn_of_pod_or_template(template: FieldRef, target: Target, warnings: &mut Vec<String>) {
    let metadata = template.field("metadata");
    let spec = template.field("spec");
    warn_of_scheduling(spec, warnings);
    if let Some(annotations) = metadata.field("annotations").present() {
        warn_of_deprecated_annotations(annotations, spec, target, warnings);
    }
    for volume in spec.field("volumes").elements() {
        warn_of_volume(volume, warnings);
    }
    warn_of_duplicates(spec.field("hostAliases"), "ip", warnings);
    warn_of_duplicates(spec.field("imagePullSecrets"), "name", warnings);
    for secret in spec.field("imagePullSecrets").elements().filter(|secret| secret["name"].is_null()) {
        warnings.push(format!("{secret}.name: invalid empty name \"\""));
    }
    warn_of_fractional_resources(spec.field("overhead"), warnings);
    visit_containers(spec, |container| {
        let resources = container.field("resources");
        warn_of_fractional_resources(resources.field("limits"), warnings);
        warn_of_fractional_resources(resources.field("requests"), warnings);
        warn_of_hidden_variables(container.field("env"), warnings);
    });
    warn_of_ports(spec, warnings);
    if spec["terminationGracePeriodSeconds"].number() < 0 {
        let advice = "must be >= 0; negative values are invalid and will be treated as 1";
        warnings.push(format!("{spec}.terminationGracePeriodSeconds: {advice}"));
    }
    scheduling::visit_pod_affinity_terms(spec, |term| {
        if term["labelSelector"].is_null() {
            warnings.push(format!("{term}.labelSelector: {NO_SELECTOR}"));
        }
    });
    for server in spec.field("dnsConfig").field("nameservers").elements() {
        network::warn_of_ip(server, server.text(), warnings);
    }
    for alias in spec.field("hostAliases").elements() {
        network::warn_of_ip(alias.field("ip"), alias["ip"].text(), warnings);
    }
}

/// Warns of deprecated node labels, and of selectors that can match nothing.
fn warn_of_scheduling(spec: FieldRef, warnings: &mut Vec<String>) {
    for (key, _) in spec["nodeSelector"].entries() {
        if let Some(advice) = node_labels::advice(key) {
            warnings.push(format!("{spec}.nodeSelector[{key}]: {advice}"));
        }
    }
    let affinity = spec.field("affinity");
    let node_affinity = affinity.field("nodeAffinity");
    for term in node_affinity.field(REQUIRED).field("nodeSelectorTerms").elements() {
        for requirement in term.field("matchExpressions").elements() {
            node_labels::warn_of_key(requirement.field("key"), requirement["key"].text(), warnings);
        }
    }
    for term in node_affinity.field(PREFERRED).elements() {
        for requirement in term.field("preference").field("matchExpressions").elements() {
            node_labels::warn_of_key(requirement.field("key"), requirement["key"].text(), warnings);
            warn_of_invalid_label_values(requirement.field("values"), warnings);
        }
    }
    for constraint in spec.field("topologySpreadConstraints").elements() {
        node_labels::warn_of_key(constraint.field("topologyKey"), constraint["topologyKey"].text(), warnings);
        if constraint["labelSelector"].is_null() {
            warnings.push(format!("{constraint}.labelSelector: {NO_SELECTOR}"));
        }
    }
}

/// Validation refuses such values in a required node selector, but not in a preferred one.
fn warn_of_invalid_label_values(values: FieldRef, warnings: &mut Vec<String>) {
    for value in values.elements() {
        let Err(violations) = names::label_value(value.text()) else { continue };
        for detail in violations.iter() {
            warnings.push(format!("{value}: {:.300} is invalid, {detail}", value.text()));
        }
    }
}

/// Warns of the annotations that fields have replaced.
fn warn_of_deprecated_annotations(annotations: FieldRef, spec: FieldRef, target: Target, warnings: &mut Vec<String>) {
    const SECCOMP_ADVICE: &str = "non-functional in v1.27+; use the \"seccompProfile\" field instead";
    let mut warn = |key: &str, advice: &str| {
        if annotations.get(key).is_some() {
            warnings.push(format!("{annotations}[{key}]: {advice}"));
        }
    };
    for (key, advice) in &RETIRED_ANNOTATIONS {
        warn(key, advice);
    }
    if spec["securityContext"]["seccompProfile"].is_null() {
        warn(POD_SECCOMP, SECCOMP_ADVICE);
    }
    visit_containers(spec, |container| {
        let name = container["name"].text();
        let context = &container["securityContext"];
        if context["seccompProfile"].is_null() {
            warn(&format!("{SECCOMP_PREFIX}{name}"), SECCOMP_ADVICE);
        }
        let key = format!("{APP_ARMOR_PREFIX}{name}");
        let relies_on_annotation = match target {
            // In a pod, `prepare` has copied the annotation to the field, so the field tells nothing.
            Target::Pod => !is_windows(&spec),
            Target::Template => context["appArmorProfile"].is_null(),
        };
        let annotated = annotations::parse_profile(annotations[&key].text());
        let repeats_pod_profile = annotated.as_ref() == Some(&spec["securityContext"]["appArmorProfile"]);
        if relies_on_annotation && !repeats_pod_profile {
            warn(&key, "deprecated since v1.30; use the \"appArmorProfile\" field instead");
        }
    });
}

/// Warns of volume plugins that are deprecated or removed, and of mistakes inside a volume's source.
fn warn_of_volume(volume: FieldRef, warnings: &mut Vec<String>) {
    for (kind, source) in volume.entries() {
        // The two numbers are minor versions of Kubernetes.
        let (reported_name, deprecated, removed) = match kind.as_str() {
            "gitRepo" => {
                warnings.push(format!("{volume}.gitRepo: deprecated in v1.11, and disabled by default in v1.33+"));
                return;
            }
            "ephemeral" => {
                let claim = &source["volumeClaimTemplate"]["spec"];
                warn_of_claim(format_args!("{volume}.ephemeral.volumeClaimTemplate.spec"), claim, warnings);
                return;
            }
            "photonPersistentDisk" => (kind.as_str(), 11, 16),
            "scaleIO" => (kind.as_str(), 16, 22),
            "storageos" => ("storageOS", 22, 25),
            "flocker" | "quobyte" => (kind.as_str(), 22, 25),
            "glusterfs" => (kind.as_str(), 25, 26),
            "cephfs" | "rbd" => (kind.as_str(), 28, 31),
            _ => continue,
        };
        warnings
            .push(format!("{volume}.{reported_name}: deprecated in v1.{deprecated}, non-functional in v1.{removed}+"));
    }
    overlaps::warn_of_overlapping_paths(&volume, warnings);
}

fn warn_of_duplicates(list: FieldRef, key: &str, warnings: &mut Vec<String>) {
    let mut seen = HashSet::new();
    for item in list.elements() {
        let value = item.value[key].text();
        if !seen.insert(value) {
            warnings.push(format!("{item}.{key}: duplicate {key} {value:?}"));
        }
    }
}

fn warn_of_fractional_resources(list: FieldRef, warnings: &mut Vec<String>) {
    for name in ["memory", "ephemeral-storage"] {
        warn_of_fractional_bytes(list.key(name), &list[name], warnings);
    }
}

fn warn_of_fractional_bytes(path: impl Display, bytes: &Value, warnings: &mut Vec<String>) {
    if !Quantity::of(bytes).is_whole() {
        warnings.push(format!("{path}: fractional byte value {bytes} is invalid, must be an integer"));
    }
}

/// Warns of a variable that is set twice, unless its second value extends the first, as in `$(PATH):/bin`.
fn warn_of_hidden_variables(variables: FieldRef, warnings: &mut Vec<String>) {
    let mut seen = HashSet::new();
    for variable in variables.elements() {
        let name = variable.value["name"].text();
        if seen.insert(name) {
            continue;
        }
        let value = variable["value"].text();
        let reference = format!("$({name})");
        if value == reference || !value.contains(&reference) {
            warnings.push(format!(
                "{variable}: hides previous definition of {name:?}, which may be dropped when using apply"
            ));
        }
    }
}

/// Warns of ports that clash by number or by name, across all of a pod's containers.
fn warn_of_ports(spec: FieldRef, warnings: &mut Vec<String>) {
    // A `FieldRef` borrows its parent, so each level must be kept while the ports are compared.
    let container_lists = super::CONTAINER_LISTS.map(|list| spec.field(list));
    let containers: Vec<_> = container_lists
        .iter()
        .flat_map(|list| list.elements())
        .filter(|container| !container["ports"].is_null())
        .collect();
    let port_lists: Vec<_> = containers.iter().map(|container| container.field("ports")).collect();

    let mut by_number = HashMap::<_, Vec<FieldRef>>::new();
    let mut by_name = HashMap::new();
    for port in port_lists.iter().flat_map(|list| list.elements()) {
        let name = port.value["name"].text();
        let protocol = port.value["protocol"].text();
        let address = port.value["hostIP"].text();
        let number = port["containerPort"].number();
        if !address.is_empty() && port["hostPort"].number() == 0 {
            warnings.push(format!(
                "{port}: hostIP set without hostPort: {{Name:{name} HostPort:0 ContainerPort:{number} \
                 Protocol:{protocol} HostIP:{address:.300}}}"
            ));
        }
        let earlier = by_number.entry((number, protocol)).or_default();
        for other in earlier.iter().take(MAX_WARNINGS.saturating_sub(warnings.len())) {
            if let Some(clash) = port_clash(&port, other) {
                warnings.push(format!("{port}: {clash} port definition with {other}"));
            }
        }
        earlier.push(port);
        if let Some(first) = by_name.get(name) {
            warnings.push(format!(
                "{port}: duplicate port name {name:?} with {first}, services and probes that select ports by name will \
                 use {first}"
            ));
        } else if !name.is_empty() {
            by_name.insert(name, port);
        }
    }
}

/// How two ports with the same number and protocol clash on the host, in the words of the warning.
fn port_clash(port: &Value, other: &Value) -> Option<&'static str> {
    let address = port["hostIP"].text();
    let other_address = other["hostIP"].text();
    let host_port = port["hostPort"].number();
    let other_host_port = other["hostPort"].number();
    if host_port == other_host_port && address == other_address {
        Some("duplicate")
    } else if host_port == 0 || other_host_port == 0 {
        Some("overlapping")
    } else if host_port == other_host_port && address.is_empty() != other_address.is_empty() {
        Some("dangerously ambiguous")
    } else {
        None
    }
}
