//! The three lists of containers: what all have in common, and what each sort may not have.

use std::collections::HashSet;

use keelson_model::names::Check;
use keelson_model::status::Causes;
use keelson_model::{Fields, names};
use serde_json::Value;

use super::probes::{self, PROBES};
use super::{Surroundings, environment, is_sidecar, mounts, resources, security};
use crate::common::Place;
use crate::network;
use crate::rules::{Rules, require};

const NOT_EPHEMERAL: &str = "cannot be set for an Ephemeral Container";

/// The address, protocol and number of each port taken on the host.
type HostPorts<'a> = HashSet<(&'a str, &'a str, i64)>;

pub(super) fn validate(spec: Place, around: &Surroundings, causes: &mut Causes) {
    let [main, init, ephemeral] = ["containers", "initContainers", "ephemeralContainers"].map(|list| spec.field(list));
    let grace = spec["terminationGracePeriodSeconds"].number();
    let mut names = HashSet::new();
    let mut taken = HostPorts::new();
    causes.need(main);
    for container in main.each() {
        common(container, around, causes);
        if !names.insert(container.value["name"].text()) {
            causes.duplicate(container.field("name"), container["name"].text());
        }
        probes::validate(container, grace, causes);
        restart_policy(container, causes);
    }
    for container in main.each() {
        host_ports(container.value, container, &mut taken, causes);
    }
    for container in init.each() {
        common(container, around, causes);
        restart_policy(container, causes);
        let name = container.value["name"].text();
        if names.contains(name) || !name.is_empty() && !names.insert(name) {
            causes.duplicate(container.field("name"), name);
        }
        // They run one at a time, so each has the host's ports to itself.
        host_ports(container.value, format_args!("{init}[0]"), &mut HostPorts::new(), causes);
        if is_sidecar(&container) {
            probes::validate(container, grace, causes);
        } else {
            for key in ["lifecycle"].into_iter().chain(PROBES) {
                causes.ban(container.field(key), "may not be set for init containers without restartPolicy=Always");
            }
        }
    }
    names.extend(init.value.items().iter().map(|container| container["name"].text()));
    let mut debuggers = HashSet::new();
    for container in ephemeral.each() {
        common(container, around, causes);
        causes.spelled(container.field("image"), trimmed_image);
        let name = container.value["name"].text();
        let target = container.field("targetContainerName");
        if names.contains(name) || !debuggers.insert(name) {
            causes.duplicate(container.field("name"), name);
        }
        if !target.is_null() && !names.contains(target.text()) {
            causes.not_found(target, target.text());
        }
        ephemeral_limits(container, causes);
    }
}

fn common(container: Place, around: &Surroundings, causes: &mut Causes) {
    causes.need_spelled(container.field("name"), names::dns_label);
    causes.need(container.field("image"));
    causes.need_choice(container.field("terminationMessagePolicy"), &["File", "FallbackToLogsOnError"]);

    ports(container.field("ports"), causes);
    environment::validate(container, causes);
    mounts::validate(container, &around.volumes, causes);
    causes.need_choice(container.field("imagePullPolicy"), &["Always", "IfNotPresent", "Never"]);
    resources::of_container(container.field("resources"), &around.claims, around.later, causes);
    resize_policies(container.field("resizePolicy"), around.spec["restartPolicy"] == "Never", causes);
    if let Some(context) = container.field("securityContext").present() {
        security::container_context(context, around.spec["hostUsers"] != false, causes);
    }
}

fn restart_policy(container: Place, causes: &mut Causes) {
    causes.choice_if_set(container.field("restartPolicy"), &["Always", "Never", "OnFailure"]);
}

fn ports(ports: Place, causes: &mut Causes) {
    let mut names = HashSet::new();
    for port in ports.each() {
        if let Some(name) = port.field("name").present() {
            match network::port_name(name.text()) {
                Err(_) => causes.spelled(name, network::port_name),
                Ok(()) if !names.insert(port.value["name"].text()) => causes.duplicate(name, name.text()),
                Ok(()) => {}
            }
        }
        match port.field("containerPort") {
            number if number.number() == 0 => causes.required(number, ""),
            number => network::port(number, causes),
        }
        causes.between(port.field("hostPort"), 1, 65535);
        causes.need_choice(port.field("protocol"), network::PROTOCOLS);
    }
}

fn host_ports<'a>(container: &'a Value, path: impl std::fmt::Display, taken: &mut HostPorts<'a>, causes: &mut Causes) {
    for (index, port) in container["ports"].items().iter().enumerate() {
        let address = port["hostIP"].text();
        let protocol = port["protocol"].text();
        let number = port["hostPort"].number();
        if number != 0 && !taken.insert((address, protocol, number)) {
            causes.duplicate(format_args!("{path}.ports[{index}].hostPort"), format!("{protocol}/{address}/{number}"));
        }
    }
}

fn resize_policies(policies: Place, never_restarts: bool, causes: &mut Causes) {
    let mut seen = HashSet::new();
    for policy in policies.each() {
        let resource = policy.value["resourceName"].text();
        let restart = policy.value["restartPolicy"].text();
        if !seen.insert(resource) {
            causes.duplicate(policy, resource);
        }
        for (text, supported) in [(resource, ["cpu", "memory"]), (restart, ["NotRequired", "RestartContainer"])] {
            if text.is_empty() {
                causes.required(policies, "")
            } else {
                causes.one_of(policies, text, &supported)
            }
        }
        if never_restarts && restart != "NotRequired" {
            causes.invalid(policies, restart, "must be 'NotRequired' when `restartPolicy` is 'Never'");
        }
    }
}

fn ephemeral_limits(container: Place, causes: &mut Causes) {
    causes.ban(container.field("ports"), NOT_EPHEMERAL);
    if container["resources"].entries().next().is_some() {
        causes.forbidden(container.field("resources"), NOT_EPHEMERAL);
    }
    for key in ["resizePolicy", "restartPolicy", "restartPolicyRules"]
        .into_iter()
        .chain(PROBES)
        .chain(["lifecycle"])
    {
        causes.ban(container.field(key), NOT_EPHEMERAL);
    }
    for mount in container.field("volumeMounts").each() {
        causes.ban(mount.field("subPath"), NOT_EPHEMERAL);
        causes.ban(mount.field("subPathExpr"), NOT_EPHEMERAL);
    }
}

pub fn trimmed_image(image: &str) -> Check {
    require(image.trim() == image, "must not have leading or trailing whitespace")
}
