//! Validates a Service by itself. `update` has the rules that compare it with the stored one.

use std::collections::HashSet;

use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::{Value, json};

use super::{
    TOPOLOGY_HINTS, TOPOLOGY_MODE, cluster_ips, has_node_ports, is_external_name, is_externally_accessible,
    is_headless, is_load_balancer, needs_health_check_node_port,
};
use crate::common::{self, FieldRef};
use crate::network::{
    PROTOCOLS, check_cidr, check_endpoint_ip, check_ip, load_balancer, validate_port, validate_port_number_or_name,
};
use crate::rules::FieldChecks;

pub const TRAFFIC_POLICIES: &[&str] = &["Cluster", "Local"];
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const LOAD_BALANCERS_ONLY: &str = "may only be used when `type` is 'LoadBalancer'";
const MAX_AFFINITY_SECONDS: i64 = 24 * 60 * 60;

pub fn validate_service(object: &Value, errors: &mut FieldErrors) {
    let spec = FieldRef::new(&object["spec"], "spec");
    let annotations = FieldRef::new(&object["metadata"]["annotations"], "metadata.annotations");
    if let (Some(mode), Some(hints)) = (annotations[TOPOLOGY_MODE].as_str(), annotations[TOPOLOGY_HINTS].as_str())
        && mode != hints
    {
        let detail = format!("must match annotations[{TOPOLOGY_HINTS}] when both are specified");
        errors.invalid(annotations.key(TOPOLOGY_MODE), mode, detail);
    }
    if spec["ports"].is_null() && !is_headless(&spec) && !is_external_name(&spec) {
        errors.required(spec.field("ports"), "");
    }
    if is_external_name(&spec) {
        validate_external_name(spec, errors);
    } else if is_headless(&spec) && has_node_ports(&spec) {
        let detail = format!("may not be set to 'None' for {} services", spec["type"].text());
        errors.invalid("spec.clusterIPs[0]", "None", detail);
    }
    validate_ports(spec.field("ports"), errors);
    common::validate_labels(spec.field("selector"), errors);
    validate_session_affinity(spec, errors);
    if !is_external_name(&spec) {
        cluster_ips::validate(spec, errors);
    }
    for address in spec.field("externalIPs").elements() {
        errors.check_string(address, |text| check_ip(text).and_then(|()| check_endpoint_ip(text)));
    }
    errors.one_of_if_set(spec.field("type"), &["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
    validate_port_numbers(spec, errors);
    validate_load_balancer_fields(spec, annotations, errors);
    validate_traffic(spec, errors);
}

fn validate_external_name(spec: FieldRef, errors: &mut FieldErrors) {
    for name in ["clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
        errors.forbid_if_set(spec.field(name), "may not be set for ExternalName services");
    }
    let name = spec.field("externalName");
    match name.text().strip_suffix('.').unwrap_or(name.text()) {
        "" => errors.required(name, ""),
        host => errors.check(name, host, names::dns_subdomain),
    }
}

fn validate_ports(ports: FieldRef, errors: &mut FieldErrors) {
    let mut seen_names = HashSet::new();
    for port in ports.elements() {
        let name = port.field("name");
        errors.check_if_set(name, names::dns_label);
        match port.value["name"].as_str() {
            None if ports.items().len() > 1 => errors.required(name, ""),
            Some(text) if !seen_names.insert(text) => errors.duplicate(name, text),
            _ => {}
        }
        validate_port(port.field("port"), errors);
        errors.one_of_if_set(port.field("protocol"), PROTOCOLS);
        validate_port_number_or_name(port.field("targetPort"), errors);
        errors.check_if_set(port.field("appProtocol"), names::qualified_name);
    }
}

/// A ClusterIP Service has no node ports, and no port or node port may appear twice with the same protocol.
fn validate_port_numbers(spec: FieldRef, errors: &mut FieldErrors) {
    let ports = spec.field("ports");
    if spec["type"] == "ClusterIP" {
        for port in ports.elements() {
            errors.forbid_if_set(port.field("nodePort"), "may not be used when `type` is 'ClusterIP'");
        }
    }
    let mut taken = HashSet::new();
    for port in ports.elements() {
        if let Some(node_port) = port["nodePort"].as_i64()
            && !taken.insert((port.value["protocol"].text(), node_port))
        {
            errors.duplicate(port.field("nodePort"), node_port);
        }
    }
    taken.clear();
    for port in ports.elements() {
        if !taken.insert((port.value["protocol"].text(), port["port"].number())) {
            let key = json!({"protocol": port["protocol"], "port": port["port"]});
            errors.duplicate(port, BadValue::typed(&key, "core.v1.ServicePort"));
        }
    }
}

fn validate_session_affinity(spec: FieldRef, errors: &mut FieldErrors) {
    errors.one_of_if_set(spec.field("sessionAffinity"), &["ClientIP", "None"]);
    let seconds = spec["sessionAffinityConfig"]["clientIP"]["timeoutSeconds"].number();
    if spec["sessionAffinity"] == "ClientIP" && !(1..=MAX_AFFINITY_SECONDS).contains(&seconds) {
        let detail = format!("must be greater than 0 and less than {MAX_AFFINITY_SECONDS}");
        errors.invalid("spec.sessionAffinityConfig.clientIP.timeoutSeconds", seconds, detail);
    }
}

fn validate_load_balancer_fields(spec: FieldRef, annotations: FieldRef, errors: &mut FieldErrors) {
    // The source ranges come from the field if it is set, and otherwise from the older annotation's text.
    let listed = spec.field_as("loadBalancerSourceRanges", "LoadBalancerSourceRanges");
    let ranges = listed.present().unwrap_or(annotations.key(SOURCE_RANGES));
    if !is_load_balancer(&spec) {
        errors.forbid_if_set(ranges, LOAD_BALANCERS_ONLY);
    }
    for range in listed.elements() {
        errors.check(range, range.text().trim(), check_cidr);
    }
    if !ranges.text().trim().is_empty() {
        for range in ranges.text().split(',') {
            errors.check(ranges, range.trim(), check_cidr);
        }
    }
    if !is_load_balancer(&spec) {
        errors.forbid_if_set(spec.field("allocateLoadBalancerNodePorts"), LOAD_BALANCERS_ONLY);
    }
    validate_load_balancer_class(spec, errors);
}

pub fn validate_load_balancer_class(spec: FieldRef, errors: &mut FieldErrors) {
    let class = spec.field("loadBalancerClass");
    if is_load_balancer(&spec) {
        errors.check_if_set(class, names::qualified_name);
    } else {
        errors.forbid_if_set(class, LOAD_BALANCERS_ONLY);
    }
}

/// Validates the traffic policies, and the health check node port that goes with a `Local` external one.
fn validate_traffic(spec: FieldRef, errors: &mut FieldErrors) {
    let external_policy = spec.field("externalTrafficPolicy");
    let health_check_port = spec.field("healthCheckNodePort");
    if is_externally_accessible(&spec) {
        errors.one_of_if_set(external_policy, TRAFFIC_POLICIES);
    } else if !external_policy.is_null() {
        errors.invalid_string(external_policy, "may only be set for externally-accessible services");
    }
    match (needs_health_check_node_port(&spec), health_check_port.as_i64()) {
        (true, None) => errors.required(health_check_port, ""),
        (true, Some(_)) => validate_port(health_check_port, errors),
        (false, Some(number)) => {
            let detail = "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'";
            errors.invalid(health_check_port, number, detail);
        }
        (false, None) => {}
    }
    errors.one_of_if_set(spec.field("internalTrafficPolicy"), TRAFFIC_POLICIES);
    errors.one_of_if_set(spec.field("trafficDistribution"), &["PreferClose", "PreferSameZone", "PreferSameNode"]);
}

pub fn validate_status(object: &Value, errors: &mut FieldErrors) {
    let points = load_balancer::ingress_points(object);
    if !is_load_balancer(&object["spec"]) && !points.is_null() {
        errors.forbidden(points, "may only be used when `spec.type` is 'LoadBalancer'");
        return;
    }
    for point in points.elements() {
        errors.check_if_set(point.field("ip"), check_ip);
        let mode = point.field("ipMode");
        let has_ip = !point["ip"].is_null();
        if has_ip && mode.is_null() {
            errors.required(mode, "must be specified when `ip` is set");
        } else if !has_ip && !mode.is_null() {
            errors.forbidden(mode, "may not be specified when `ip` is not set");
        } else {
            errors.one_of_if_set(mode, &["Proxy", "VIP"]);
        }
        errors.check_if_set(point.field("hostname"), load_balancer::check_host_name);
    }
}
