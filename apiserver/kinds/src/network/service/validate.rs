//! What makes a Service valid, whatever it was before.

use std::collections::HashSet;

use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::{Value, json};

use super::{
    TOPOLOGY_HINTS, TOPOLOGY_MODE, cluster_ips, has_node_ports, is_balancer, is_external_name, is_headless,
    is_reached_from_outside, needs_health_check_node_port,
};
use crate::common::{self, FieldRef};
use crate::network::{PROTOCOLS, balancer, cidr, endpoint_ip, ip, port, port_number_or_name};
use crate::rules::Rules;

pub const TRAFFIC_POLICIES: &[&str] = &["Cluster", "Local"];
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const BALANCERS_ONLY: &str = "may only be used when `type` is 'LoadBalancer'";
const MAX_AFFINITY_SECONDS: i64 = 24 * 60 * 60;

pub fn service(object: &Value, errors: &mut FieldErrors) {
    let spec = FieldRef::new(&object["spec"], "spec");
    let annotations = FieldRef::new(&object["metadata"]["annotations"], "metadata.annotations");
    if let (Some(mode), Some(hints)) = (annotations[TOPOLOGY_MODE].as_str(), annotations[TOPOLOGY_HINTS].as_str())
        && mode != hints
    {
        let why = format!("must match annotations[{TOPOLOGY_HINTS}] when both are specified");
        errors.invalid(annotations.key(TOPOLOGY_MODE), mode, &why);
    }
    if spec["ports"].is_null() && !is_headless(&spec) && !is_external_name(&spec) {
        errors.required(spec.field("ports"), "");
    }
    if is_external_name(&spec) {
        external_name(spec, errors);
    } else if is_headless(&spec) && has_node_ports(&spec) {
        let why = format!("may not be set to 'None' for {} services", spec["type"].text());
        errors.invalid("spec.clusterIPs[0]", "None", why);
    }
    ports(spec.field("ports"), errors);
    common::validate_labels(spec.field("selector"), errors);
    session_affinity(spec, errors);
    if !is_external_name(&spec) {
        cluster_ips::validate(spec, errors);
    }
    for address in spec.field("externalIPs").elements() {
        errors.spelled(address, |text| ip(text).and_then(|()| endpoint_ip(text)));
    }
    errors.choice_if_set(spec.field("type"), &["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
    port_numbers(spec, errors);
    balancer_fields(spec, annotations, errors);
    traffic(spec, errors);
}

fn external_name(spec: FieldRef, errors: &mut FieldErrors) {
    for field in ["clusterIPs", "ipFamilies", "ipFamilyPolicy"]
        .into_iter()
        .filter_map(|name| spec.field(name).present())
    {
        errors.forbidden(field, "may not be set for ExternalName services");
    }
    let name = spec.field("externalName");
    match name.text().strip_suffix('.').unwrap_or(name.text()) {
        "" => errors.required(name, ""),
        host => errors.check(name, host, names::dns_subdomain),
    }
}

fn ports(all: FieldRef, errors: &mut FieldErrors) {
    let mut names = HashSet::new();
    for entry in all.elements() {
        let name = entry.field("name");
        errors.spelled_if_set(name, names::dns_label);
        match entry.value["name"].as_str() {
            None if all.items().len() > 1 => errors.required(name, ""),
            Some(text) if !names.insert(text) => errors.duplicate(name, text),
            _ => {}
        }
        port(entry.field("port"), errors);
        errors.choice_if_set(entry.field("protocol"), PROTOCOLS);
        port_number_or_name(entry.field("targetPort"), errors);
        errors.spelled_if_set(entry.field("appProtocol"), names::qualified_name);
    }
}

/// Which ports may have a node port, and that no number is taken twice.
fn port_numbers(spec: FieldRef, errors: &mut FieldErrors) {
    let all = spec.field("ports");
    if spec["type"] == "ClusterIP" {
        all.elements()
            .for_each(|entry| errors.ban(entry.field("nodePort"), "may not be used when `type` is 'ClusterIP'"));
    }
    let mut taken = HashSet::new();
    for entry in all.elements() {
        if let Some(node_port) = entry["nodePort"].as_i64()
            && !taken.insert((entry.value["protocol"].text(), node_port))
        {
            errors.duplicate(entry.field("nodePort"), node_port);
        }
    }
    taken.clear();
    for entry in all.elements() {
        if !taken.insert((entry.value["protocol"].text(), entry["port"].number())) {
            let key = json!({"protocol": entry["protocol"], "port": entry["port"]});
            errors.duplicate(entry, BadValue::typed(&key, "core.v1.ServicePort"));
        }
    }
}

fn session_affinity(spec: FieldRef, errors: &mut FieldErrors) {
    errors.choice_if_set(spec.field("sessionAffinity"), &["ClientIP", "None"]);
    let seconds = spec["sessionAffinityConfig"]["clientIP"]["timeoutSeconds"].number();
    if spec["sessionAffinity"] == "ClientIP" && !(1..=MAX_AFFINITY_SECONDS).contains(&seconds) {
        let why = format!("must be greater than 0 and less than {MAX_AFFINITY_SECONDS}");
        errors.invalid("spec.sessionAffinityConfig.clientIP.timeoutSeconds", seconds, why);
    }
}

fn balancer_fields(spec: FieldRef, annotations: FieldRef, errors: &mut FieldErrors) {
    let listed = spec.field_as("loadBalancerSourceRanges", "LoadBalancerSourceRanges");
    let ranges = listed.present().unwrap_or(annotations.key(SOURCE_RANGES));
    if !is_balancer(&spec) {
        errors.ban(ranges, BALANCERS_ONLY);
    }
    listed.elements().for_each(|range| errors.check(range, range.text().trim(), cidr));
    if !ranges.text().trim().is_empty() {
        ranges.text().split(',').for_each(|range| errors.check(ranges, range.trim(), cidr));
    }
    if !is_balancer(&spec) {
        errors.ban(spec.field("allocateLoadBalancerNodePorts"), BALANCERS_ONLY);
    }
    balancer_class(spec, errors);
}

pub fn balancer_class(spec: FieldRef, errors: &mut FieldErrors) {
    let class = spec.field("loadBalancerClass");
    if is_balancer(&spec) {
        errors.spelled_if_set(class, names::qualified_name);
    } else {
        errors.ban(class, BALANCERS_ONLY);
    }
}

fn traffic(spec: FieldRef, errors: &mut FieldErrors) {
    let external = spec.field("externalTrafficPolicy");
    let health = spec.field("healthCheckNodePort");
    if is_reached_from_outside(&spec) {
        errors.choice_if_set(external, TRAFFIC_POLICIES);
    } else if !external.is_null() {
        errors.invalid(external, external.text(), "may only be set for externally-accessible services");
    }
    match (needs_health_check_node_port(&spec), health.as_i64()) {
        (true, None) => errors.required(health, ""),
        (true, Some(_)) => port(health, errors),
        (false, Some(number)) => {
            let why = "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'";
            errors.invalid(health, number, why);
        }
        (false, None) => {}
    }
    errors.choice_if_set(spec.field("internalTrafficPolicy"), TRAFFIC_POLICIES);
    errors.choice_if_set(spec.field("trafficDistribution"), &["PreferClose", "PreferSameZone", "PreferSameNode"]);
}

pub fn status(object: &Value, errors: &mut FieldErrors) {
    let points = balancer::points(object);
    if !is_balancer(&object["spec"]) && !points.is_null() {
        return errors.forbidden(points, "may only be used when `spec.type` is 'LoadBalancer'");
    }
    for point in points.elements() {
        errors.spelled_if_set(point.field("ip"), ip);
        let mode = point.field("ipMode");
        match (point["ip"].is_null(), mode.is_null()) {
            (false, true) => errors.required(mode, "must be specified when `ip` is set"),
            (true, false) => errors.forbidden(mode, "may not be specified when `ip` is not set"),
            _ => errors.choice_if_set(mode, &["Proxy", "VIP"]),
        }
        errors.spelled_if_set(point.field("hostname"), balancer::host_name);
    }
}
