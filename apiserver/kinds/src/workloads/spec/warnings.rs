//! What is valid in a pod or a template, and yet is deprecated or probably a mistake.

use std::collections::{HashMap, HashSet};

use keelson_model::{Quantity, ValueExt};
use serde_json::Value;

use super::annotations::{self, APP_ARMOR, POD_SECCOMP, SECCOMP};
use super::scheduling::{self, PREFERRED, REQUIRED};
use super::{each_container, is_windows, overlaps};
use crate::cluster::node_labels;
use crate::common::FieldRef;
use crate::network;

/// Ports and files are compared in pairs, so that search stops at this many warnings.
pub const MAX_WARNINGS: usize = 256;
const NO_SELECTOR: &str = "a null labelSelector results in matching no pod";
const SYSCTLS: &str = "non-functional in v1.11+; use the \"sysctls\" field instead";
const RETIRED_ANNOTATIONS: [(&str, &str); 3] = [
    (
        "scheduler.alpha.kubernetes.io/critical-pod",
        "non-functional in v1.16+; use the \"priorityClassName\" field instead",
    ),
    ("security.alpha.kubernetes.io/sysctls", SYSCTLS),
    ("security.alpha.kubernetes.io/unsafe-sysctls", SYSCTLS),
];

/// `usage` is what the object's name ends up in.
pub fn of_name(object: &Value, usage: &str, warnings: &mut Vec<String>) {
    let name = object["metadata"]["name"].text();
    let faults =
        [(name.len() > 63, "must be no more than 63 characters"), (name.contains('.'), "must not contain dots")];
    let faults: Vec<_> = faults.iter().filter(|fault| fault.0).map(|fault| fault.1).collect();
    if !faults.is_empty() {
        warnings.push(format!(
            "metadata.name: this is used in {usage}, which can result in surprising behavior; a DNS label is \
             recommended: [{}]",
            faults.join(" ")
        ));
    }
}

pub fn of_template(template: FieldRef, warnings: &mut Vec<String>) {
    collect(template, false, warnings);
}

pub fn of_pod(pod: FieldRef, warnings: &mut Vec<String>) {
    collect(pod, true, warnings);
}

/// `path` is what the warnings call this `PersistentVolumeClaimSpec`.
pub fn of_claim(path: FieldRef, claim: &Value, warnings: &mut Vec<String>) {
    for side in ["requests", "limits"] {
        let list = &claim["resources"][side];
        fraction(format_args!("{path}.resources.{side}[storage]"), &list["storage"], warnings);
    }
}

fn collect(template: FieldRef, is_pod: bool, warnings: &mut Vec<String>) {
    let metadata = template.field("metadata");
    let spec = template.field("spec");
    placement(spec, warnings);
    if let Some(annotations) = metadata.field("annotations").present() {
        forerunners(annotations, spec, is_pod, warnings);
    }
    spec.field("volumes").elements().for_each(|each| volume(each, warnings));
    repeats(spec.field("hostAliases"), "ip", warnings);
    repeats(spec.field("imagePullSecrets"), "name", warnings);
    for secret in spec.field("imagePullSecrets").elements().filter(|secret| secret["name"].is_null()) {
        warnings.push(format!("{secret}.name: invalid empty name \"\""));
    }
    fractions(spec.field("overhead"), warnings);
    each_container(spec, |container| {
        ["limits", "requests"]
            .iter()
            .for_each(|side| fractions(container.field("resources").field(side), warnings));
        hidden_variables(container.field("env"), warnings);
    });
    ports(spec, warnings);
    if spec["terminationGracePeriodSeconds"].number() < 0 {
        let advice = "must be >= 0; negative values are invalid and will be treated as 1";
        warnings.push(format!("{spec}.terminationGracePeriodSeconds: {advice}"));
    }
    scheduling::each_pod_term(spec, |term| {
        if term["labelSelector"].is_null() {
            warnings.push(format!("{term}.labelSelector: {NO_SELECTOR}"));
        }
    });
    for server in spec.field("dnsConfig").field("nameservers").elements() {
        network::ip_warning(server, server.text(), warnings);
    }
    for alias in spec.field("hostAliases").elements() {
        network::ip_warning(alias.field("ip"), alias["ip"].text(), warnings);
    }
}

fn placement(spec: FieldRef, warnings: &mut Vec<String>) {
    for (key, _) in spec["nodeSelector"].entries() {
        warnings.extend(node_labels::advice(key).map(|advice| format!("{spec}.nodeSelector[{key}]: {advice}")));
    }
    let mut check = |term: FieldRef, with_values: bool| {
        for requirement in term.field("matchExpressions").elements() {
            node_labels::warn(requirement.field("key"), requirement["key"].text(), warnings);
            for value in requirement.field("values").elements().filter(|_| with_values) {
                if let Err(faults) = keelson_model::names::label_value(value.text()) {
                    warnings
                        .extend(faults.iter().map(|why| format!("{value}: {:.300} is invalid, {why}", value.text())));
                }
            }
        }
    };
    let affinity = spec.field("affinity");
    let nodes = affinity.field("nodeAffinity");
    nodes.field(REQUIRED).field("nodeSelectorTerms").elements().for_each(|term| check(term, false));
    nodes.field(PREFERRED).elements().for_each(|term| check(term.field("preference"), true));
    for constraint in spec.field("topologySpreadConstraints").elements() {
        node_labels::warn(constraint.field("topologyKey"), constraint["topologyKey"].text(), warnings);
        if constraint["labelSelector"].is_null() {
            warnings.push(format!("{constraint}.labelSelector: {NO_SELECTOR}"));
        }
    }
}

/// The annotations that fields have replaced.
fn forerunners(annotations: FieldRef, spec: FieldRef, is_pod: bool, warnings: &mut Vec<String>) {
    const UNUSED: &str = "non-functional in v1.27+; use the \"seccompProfile\" field instead";
    let mut warn = |key: &str, advice: &str| {
        warnings.extend(annotations.get(key).map(|_| format!("{annotations}[{key}]: {advice}")));
    };
    RETIRED_ANNOTATIONS.iter().for_each(|(key, advice)| warn(key, advice));
    if spec["securityContext"]["seccompProfile"].is_null() {
        warn(POD_SECCOMP, UNUSED);
    }
    each_container(spec, |container| {
        let name = container["name"].text();
        let context = &container["securityContext"];
        if context["seccompProfile"].is_null() {
            warn(&format!("{SECCOMP}{name}"), UNUSED);
        }
        // A pod's field has been filled from the annotation by now.
        let key = format!("{APP_ARMOR}{name}");
        let repeats_pod = annotations::profile_of(annotations[&key].text()).as_ref()
            == Some(&spec["securityContext"]["appArmorProfile"]);
        if (is_pod && !is_windows(&spec) || !is_pod && context["appArmorProfile"].is_null()) && !repeats_pod {
            warn(&key, "deprecated since v1.30; use the \"appArmorProfile\" field instead");
        }
    });
}

fn volume(volume: FieldRef, warnings: &mut Vec<String>) {
    for (kind, source) in volume.entries() {
        let (called, deprecated, removed) = match kind.as_str() {
            "gitRepo" => {
                return warnings
                    .push(format!("{volume}.gitRepo: deprecated in v1.11, and disabled by default in v1.33+"));
            }
            "ephemeral" => {
                let claim = &source["volumeClaimTemplate"]["spec"];
                return of_claim(volume.field("ephemeral.volumeClaimTemplate.spec"), claim, warnings);
            }
            "photonPersistentDisk" => (kind.as_str(), 11, 16),
            "scaleIO" => (kind.as_str(), 16, 22),
            "storageos" => ("storageOS", 22, 25),
            "flocker" | "quobyte" => (kind.as_str(), 22, 25),
            "glusterfs" => (kind.as_str(), 25, 26),
            "cephfs" | "rbd" => (kind.as_str(), 28, 31),
            _ => continue,
        };
        warnings.push(format!("{volume}.{called}: deprecated in v1.{deprecated}, non-functional in v1.{removed}+"));
    }
    overlaps::warn(&volume, warnings);
}

fn repeats(list: FieldRef, key: &str, warnings: &mut Vec<String>) {
    let mut seen = HashSet::new();
    for item in list.elements().filter(|item| !seen.insert(item.value[key].text())) {
        warnings.push(format!("{item}.{key}: duplicate {key} {:?}", item[key].text()));
    }
}

fn fractions(list: FieldRef, warnings: &mut Vec<String>) {
    ["memory", "ephemeral-storage"]
        .iter()
        .for_each(|name| fraction(list.key(name), &list[name], warnings));
}

fn fraction(path: impl std::fmt::Display, bytes: &Value, warnings: &mut Vec<String>) {
    if !Quantity::of(bytes).is_whole() {
        warnings.push(format!("{path}: fractional byte value {bytes} is invalid, must be an integer"));
    }
}

/// A variable may be set twice in order to extend its first value.
fn hidden_variables(variables: FieldRef, warnings: &mut Vec<String>) {
    let mut seen = HashSet::new();
    for variable in variables.elements().filter(|variable| !seen.insert(variable.value["name"].text())) {
        let name = variable["name"].text();
        let value = variable["value"].text();
        let reference = format!("$({name})");
        if value == reference || !value.contains(&reference) {
            warnings.push(format!(
                "{variable}: hides previous definition of {name:?}, which may be dropped when using apply"
            ));
        }
    }
}

fn ports(spec: FieldRef, warnings: &mut Vec<String>) {
    let lists = super::CONTAINER_LISTS.map(|list| spec.field(list));
    let containers: Vec<_> =
        lists.iter().flat_map(|list| list.elements()).filter(|each| !each["ports"].is_null()).collect();
    let lists: Vec<_> = containers.iter().map(|container| container.field("ports")).collect();
    let mut by_number = HashMap::<_, Vec<FieldRef>>::new();
    let mut by_name = HashMap::new();
    for port in lists.iter().flat_map(|list| list.elements()) {
        let [name, protocol, address] = ["name", "protocol", "hostIP"].map(|key| port.value[key].text());
        let number = port["containerPort"].number();
        let host = port["hostPort"].number();
        if !address.is_empty() && host == 0 {
            warnings.push(format!(
                "{port}: hostIP set without hostPort: {{Name:{name} HostPort:0 ContainerPort:{number} \
                 Protocol:{protocol} HostIP:{address:.300}}}"
            ));
        }
        let earlier = by_number.entry((number, protocol)).or_default();
        for other in earlier.iter().take(MAX_WARNINGS.saturating_sub(warnings.len())) {
            let other_address = other["hostIP"].text();
            let other_host = other["hostPort"].number();
            let clash = if (address, host) == (other_address, other_host) {
                "duplicate"
            } else if host == 0 || other_host == 0 {
                "overlapping"
            } else if host == other_host && address.is_empty() != other_address.is_empty() {
                "dangerously ambiguous"
            } else {
                continue;
            };
            warnings.push(format!("{port}: {clash} port definition with {other}"));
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
