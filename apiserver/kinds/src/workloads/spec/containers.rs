//! Validates a pod's regular, init and ephemeral containers: the rules that they share, and those of each list.

use std::collections::HashSet;
use std::fmt::Display;

use keelson_model::ValueExt;
use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::probes::{self, PROBES};
use super::{PodContext, environment, is_sidecar, mounts, resources, security};
use crate::common::FieldRef;
use crate::network;
use crate::rules::{FieldChecks, require};

const NOT_EPHEMERAL: &str = "cannot be set for an Ephemeral Container";

/// A port that a container takes on its node.
#[derive(PartialEq, Eq, Hash)]
struct HostPort<'a> {
    address: &'a str,
    protocol: &'a str,
    number: i64,
}

/// Validates all three lists. A container's name must be unique across them.
pub(super) fn validate(spec: FieldRef, pod: &PodContext, errors: &mut FieldErrors) {
    let regular = spec.field("containers");
    let init = spec.field("initContainers");
    let mut container_names = HashSet::new();
    validate_regular_containers(&regular, pod, &mut container_names, errors);
    validate_init_containers(&init, pod, &mut container_names, errors);
    container_names.extend(init.value.items().iter().map(|container| container["name"].text()));
    validate_ephemeral_containers(spec.field("ephemeralContainers"), pod, &container_names, errors);
}

fn validate_regular_containers<'a>(
    containers: &'a FieldRef<'a>,
    pod: &PodContext,
    seen_names: &mut HashSet<&'a str>,
    errors: &mut FieldErrors,
) {
    errors.require(*containers);
    for container in containers.elements() {
        validate_container(container, pod, errors);
        let name = container.value["name"].text();
        if !seen_names.insert(name) {
            errors.duplicate(container.field("name"), name);
        }
        probes::validate(container, pod.spec["terminationGracePeriodSeconds"].number(), errors);
        validate_restart_policy(container, errors);
    }
    let mut taken_ports = HashSet::new();
    for container in containers.elements() {
        validate_host_ports(container.value, container, &mut taken_ports, errors);
    }
}

fn validate_init_containers<'a>(
    containers: &'a FieldRef<'a>,
    pod: &PodContext,
    seen_names: &mut HashSet<&'a str>,
    errors: &mut FieldErrors,
) {
    const SIDECARS_ONLY: &str = "may not be set for init containers without restartPolicy=Always";
    for container in containers.elements() {
        validate_container(container, pod, errors);
        validate_restart_policy(container, errors);
        let name = container.value["name"].text();
        if seen_names.contains(name) {
            errors.duplicate(container.field("name"), name);
        } else if !name.is_empty() {
            seen_names.insert(name);
        }
        // Init containers run one at a time, so each has the host's ports to itself. Upstream checks each as a list of
        // one, so the field path always has the index 0.
        validate_host_ports(container.value, format_args!("{containers}[0]"), &mut HashSet::new(), errors);
        if is_sidecar(&container) {
            probes::validate(container, pod.spec["terminationGracePeriodSeconds"].number(), errors);
        } else {
            errors.forbid_if_set(container.field("lifecycle"), SIDECARS_ONLY);
            for probe in PROBES {
                errors.forbid_if_set(container.field(probe), SIDECARS_ONLY);
            }
        }
    }
}

/// `other_names` are those of the regular and init containers, one of which an ephemeral container may target.
fn validate_ephemeral_containers(
    containers: FieldRef,
    pod: &PodContext,
    other_names: &HashSet<&str>,
    errors: &mut FieldErrors,
) {
    let mut seen_names = HashSet::new();
    for container in containers.elements() {
        validate_container(container, pod, errors);
        errors.check_string(container.field("image"), check_image_whitespace);
        let name = container.value["name"].text();
        if other_names.contains(name) || !seen_names.insert(name) {
            errors.duplicate(container.field("name"), name);
        }
        let target = container.field("targetContainerName");
        if !target.is_null() && !other_names.contains(target.text()) {
            errors.not_found(target, target.text());
        }
        forbid_ephemeral_fields(container, errors);
    }
}

/// The rules for a container of any list.
fn validate_container(container: FieldRef, pod: &PodContext, errors: &mut FieldErrors) {
    errors.require_valid(container.field("name"), names::dns_label);
    errors.require(container.field("image"));
    errors.require_one_of(container.field("terminationMessagePolicy"), &["File", "FallbackToLogsOnError"]);
    validate_ports(container.field("ports"), errors);
    environment::validate(container, errors);
    mounts::validate(container, &pod.volumes, errors);
    errors.require_one_of(container.field("imagePullPolicy"), &["Always", "IfNotPresent", "Never"]);
    resources::validate_container_resources(container.field("resources"), &pod.claim_names, pod.ratchet, errors);
    validate_resize_policies(container.field("resizePolicy"), pod.spec, errors);
    if let Some(context) = container.field("securityContext").present() {
        security::validate_container_security_context(context, pod.spec, errors);
    }
}

fn validate_restart_policy(container: FieldRef, errors: &mut FieldErrors) {
    errors.one_of_if_set(container.field("restartPolicy"), &["Always", "Never", "OnFailure"]);
}

fn validate_ports(ports: FieldRef, errors: &mut FieldErrors) {
    let mut seen_names = HashSet::new();
    for port in ports.elements() {
        if let Some(name) = port.field("name").present() {
            match network::check_port_name(name.text()) {
                Err(_) => errors.check_string(name, network::check_port_name),
                Ok(()) if !seen_names.insert(port.value["name"].text()) => errors.duplicate(name, name.text()),
                Ok(()) => {}
            }
        }
        let number = port.field("containerPort");
        if number.number() == 0 {
            errors.required(number, "");
        } else {
            network::validate_port(number, errors);
        }
        errors.check_range(port.field("hostPort"), 1, 65535);
        errors.require_one_of(port.field("protocol"), network::PROTOCOLS);
    }
}

/// Reports the container's host ports that are `taken` already, and adds the others. `path` is the container's.
fn validate_host_ports<'a>(
    container: &'a Value,
    path: impl Display,
    taken: &mut HashSet<HostPort<'a>>,
    errors: &mut FieldErrors,
) {
    for (index, port) in container["ports"].items().iter().enumerate() {
        let address = port["hostIP"].text();
        let protocol = port["protocol"].text();
        let number = port["hostPort"].number();
        if number != 0 && !taken.insert(HostPort { address, protocol, number }) {
            errors.duplicate(format_args!("{path}.ports[{index}].hostPort"), format!("{protocol}/{address}/{number}"));
        }
    }
}

/// Upstream reports most of these errors against the list, not against the policy.
fn validate_resize_policies(policies: FieldRef, spec: &Value, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for policy in policies.elements() {
        let resource = policy.value["resourceName"].text();
        let restart = policy.value["restartPolicy"].text();
        if !seen.insert(resource) {
            errors.duplicate(policy, resource);
        }
        errors.require_one_of(policies.with_value(&policy["resourceName"]), &["cpu", "memory"]);
        errors.require_one_of(policies.with_value(&policy["restartPolicy"]), &["NotRequired", "RestartContainer"]);
        if spec["restartPolicy"] == "Never" && restart != "NotRequired" {
            errors.invalid(policies, restart, "must be 'NotRequired' when `restartPolicy` is 'Never'");
        }
    }
}

/// An ephemeral container joins a running pod, so it gets no ports or resources, and is never probed or restarted.
fn forbid_ephemeral_fields(container: FieldRef, errors: &mut FieldErrors) {
    errors.forbid_if_set(container.field("ports"), NOT_EPHEMERAL);
    if container["resources"].entries().next().is_some() {
        errors.forbidden(container.field("resources"), NOT_EPHEMERAL);
    }
    let forbidden_fields = [
        "resizePolicy",
        "restartPolicy",
        "restartPolicyRules",
        "livenessProbe",
        "readinessProbe",
        "startupProbe",
        "lifecycle",
    ];
    for key in forbidden_fields {
        errors.forbid_if_set(container.field(key), NOT_EPHEMERAL);
    }
    for mount in container.field("volumeMounts").elements() {
        errors.forbid_if_set(mount.field("subPath"), NOT_EPHEMERAL);
        errors.forbid_if_set(mount.field("subPathExpr"), NOT_EPHEMERAL);
    }
}

pub fn check_image_whitespace(image: &str) -> Check {
    require(image.trim() == image, "must not have leading or trailing whitespace")
}
