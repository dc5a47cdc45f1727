//! The three lists of containers: what all have in common, and what each sort may not have.

use std::collections::HashSet;

use keelson_model::names::Check;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::probes::{self, PROBES};
use super::{Surroundings, environment, is_sidecar, mounts, resources, security};
use crate::common::FieldRef;
use crate::network;
use crate::rules::{Rules, require};

const NOT_EPHEMERAL: &str = "cannot be set for an Ephemeral Container";

/// The address, protocol and number of each port taken on the host.
type HostPorts<'a> = HashSet<(&'a str, &'a str, i64)>;

pub(super) fn validate(spec: FieldRef, around: &Surroundings, errors: &mut FieldErrors) {
    let [main, init, ephemeral] = ["containers", "initContainers", "ephemeralContainers"].map(|list| spec.field(list));
    let grace = spec["terminationGracePeriodSeconds"].number();
    let mut names = HashSet::new();
    let mut taken = HostPorts::new();
    errors.need(main);
    for container in main.elements() {
        common(container, around, errors);
        if !names.insert(container.value["name"].text()) {
            errors.duplicate(container.field("name"), container["name"].text());
        }
        probes::validate(container, grace, errors);
        restart_policy(container, errors);
    }
    for container in main.elements() {
        host_ports(container.value, container, &mut taken, errors);
    }
    for container in init.elements() {
        common(container, around, errors);
        restart_policy(container, errors);
        let name = container.value["name"].text();
        if names.contains(name) || !name.is_empty() && !names.insert(name) {
            errors.duplicate(container.field("name"), name);
        }
        // They run one at a time, so each has the host's ports to itself.
        host_ports(container.value, format_args!("{init}[0]"), &mut HostPorts::new(), errors);
        if is_sidecar(&container) {
            probes::validate(container, grace, errors);
        } else {
            for key in ["lifecycle"].into_iter().chain(PROBES) {
                errors.ban(container.field(key), "may not be set for init containers without restartPolicy=Always");
            }
        }
    }
    names.extend(init.value.items().iter().map(|container| container["name"].text()));
    let mut debuggers = HashSet::new();
    for container in ephemeral.elements() {
        common(container, around, errors);
        errors.spelled(container.field("image"), trimmed_image);
        let name = container.value["name"].text();
        let target = container.field("targetContainerName");
        if names.contains(name) || !debuggers.insert(name) {
            errors.duplicate(container.field("name"), name);
        }
        if !target.is_null() && !names.contains(target.text()) {
            errors.not_found(target, target.text());
        }
        ephemeral_limits(container, errors);
    }
}

fn common(container: FieldRef, around: &Surroundings, errors: &mut FieldErrors) {
    errors.need_spelled(container.field("name"), names::dns_label);
    errors.need(container.field("image"));
    errors.need_choice(container.field("terminationMessagePolicy"), &["File", "FallbackToLogsOnError"]);

    ports(container.field("ports"), errors);
    environment::validate(container, errors);
    mounts::validate(container, &around.volumes, errors);
    errors.need_choice(container.field("imagePullPolicy"), &["Always", "IfNotPresent", "Never"]);
    resources::of_container(container.field("resources"), &around.claims, around.later, errors);
    resize_policies(container.field("resizePolicy"), around.spec["restartPolicy"] == "Never", errors);
    if let Some(context) = container.field("securityContext").present() {
        security::container_context(context, around.spec["hostUsers"] != false, errors);
    }
}

fn restart_policy(container: FieldRef, errors: &mut FieldErrors) {
    errors.choice_if_set(container.field("restartPolicy"), &["Always", "Never", "OnFailure"]);
}

fn ports(ports: FieldRef, errors: &mut FieldErrors) {
    let mut names = HashSet::new();
    for port in ports.elements() {
        if let Some(name) = port.field("name").present() {
            match network::port_name(name.text()) {
                Err(_) => errors.spelled(name, network::port_name),
                Ok(()) if !names.insert(port.value["name"].text()) => errors.duplicate(name, name.text()),
                Ok(()) => {}
            }
        }
        match port.field("containerPort") {
            number if number.number() == 0 => errors.required(number, ""),
            number => network::port(number, errors),
        }
        errors.between(port.field("hostPort"), 1, 65535);
        errors.need_choice(port.field("protocol"), network::PROTOCOLS);
    }
}

fn host_ports<'a>(
    container: &'a Value,
    path: impl std::fmt::Display,
    taken: &mut HostPorts<'a>,
    errors: &mut FieldErrors,
) {
    for (index, port) in container["ports"].items().iter().enumerate() {
        let address = port["hostIP"].text();
        let protocol = port["protocol"].text();
        let number = port["hostPort"].number();
        if number != 0 && !taken.insert((address, protocol, number)) {
            errors.duplicate(format_args!("{path}.ports[{index}].hostPort"), format!("{protocol}/{address}/{number}"));
        }
    }
}

fn resize_policies(policies: FieldRef, never_restarts: bool, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for policy in policies.elements() {
        let resource = policy.value["resourceName"].text();
        let restart = policy.value["restartPolicy"].text();
        if !seen.insert(resource) {
            errors.duplicate(policy, resource);
        }
        for (text, supported) in [(resource, ["cpu", "memory"]), (restart, ["NotRequired", "RestartContainer"])] {
            if text.is_empty() {
                errors.required(policies, "")
            } else {
                errors.one_of(policies, text, &supported)
            }
        }
        if never_restarts && restart != "NotRequired" {
            errors.invalid(policies, restart, "must be 'NotRequired' when `restartPolicy` is 'Never'");
        }
    }
}

fn ephemeral_limits(container: FieldRef, errors: &mut FieldErrors) {
    errors.ban(container.field("ports"), NOT_EPHEMERAL);
    if container["resources"].entries().next().is_some() {
        errors.forbidden(container.field("resources"), NOT_EPHEMERAL);
    }
    for key in ["resizePolicy", "restartPolicy", "restartPolicyRules"]
        .into_iter()
        .chain(PROBES)
        .chain(["lifecycle"])
    {
        errors.ban(container.field(key), NOT_EPHEMERAL);
    }
    for mount in container.field("volumeMounts").elements() {
        errors.ban(mount.field("subPath"), NOT_EPHEMERAL);
        errors.ban(mount.field("subPathExpr"), NOT_EPHEMERAL);
    }
}

pub fn trimmed_image(image: &str) -> Check {
    require(image.trim() == image, "must not have leading or trailing whitespace")
}
