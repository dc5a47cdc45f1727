//! What makes a Service valid, whatever it was before.

use std::collections::HashSet;

use keelson_model::status::Causes;
use keelson_model::{Fields, names};
use serde_json::Value;

use super::{
    TOPOLOGY_HINTS, TOPOLOGY_MODE, cluster_ips, has_health_check, has_node_ports, is_balancer, is_external_name,
    is_headless, is_reached_from_outside,
};
use crate::common::{self, Place};
use crate::network::{PROTOCOLS, balancer, cidr, endpoint_ip, port, port_number_or_name};
use crate::rules::Rules;

pub const TRAFFIC_POLICIES: &[&str] = &["Cluster", "Local"];
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const BALANCERS_ONLY: &str = "may only be used when `type` is 'LoadBalancer'";
const MAX_AFFINITY_SECONDS: i64 = 24 * 60 * 60;

pub fn service(object: &Value, causes: &mut Causes) {
    let spec = Place::new(&object["spec"], "spec");
    let annotations = Place::new(&object["metadata"]["annotations"], "metadata.annotations");
    if let (Some(mode), Some(hints)) = (annotations[TOPOLOGY_MODE].as_str(), annotations[TOPOLOGY_HINTS].as_str())
        && mode != hints
    {
        let why = format!("must match annotations[{TOPOLOGY_HINTS}] when both are specified");
        causes.invalid(annotations.key(TOPOLOGY_MODE), mode, &why);
    }
    causes.choice_if_set(spec.field("type"), &["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
    if is_external_name(&spec) {
        external_name(spec, causes);
    } else {
        cluster_ips::validate(spec, causes);
    }
    if is_headless(&spec) && has_node_ports(&spec) {
        let why = format!("may not be set to 'None' for {} services", spec["type"].text());
        causes.invalid("spec.clusterIPs[0]", "None", &why);
    }
    ports(spec, causes);
    common::labels(spec.field("selector"), causes);
    spec.field("externalIPs").each().for_each(|address| causes.spelled_if_set(address, endpoint_ip));
    balancer_fields(spec, annotations, causes);
    traffic(spec, causes);
}

fn external_name(spec: Place, causes: &mut Causes) {
    for field in
        ["clusterIPs", "ipFamilies", "ipFamilyPolicy"].into_iter().filter_map(|name| spec.field(name).present())
    {
        causes.forbidden(field, "may not be set for ExternalName services");
    }
    let name = spec.field("externalName");
    match name.text().strip_suffix('.').unwrap_or(name.text()) {
        "" => causes.required(name, ""),
        host => causes.check(name, host, names::dns_subdomain),
    }
}

fn ports(spec: Place, causes: &mut Causes) {
    let all = spec.field("ports");
    if all.is_null() && !is_headless(&spec) && !is_external_name(&spec) {
        causes.required(all, "");
    }
    let (mut names, mut numbers, mut node_ports) = (HashSet::new(), HashSet::new(), HashSet::new());
    for entry in all.each() {
        let (name, protocol) = (entry.field("name"), entry.value["protocol"].text());
        causes.spelled_if_set(name, names::dns_label);
        match entry.value["name"].as_str() {
            None if all.items().len() > 1 => causes.required(name, ""),
            Some(text) if !names.insert(text) => causes.duplicate(name, text),
            _ => {}
        }
        port(entry.field("port"), causes);
        causes.choice_if_set(entry.field("protocol"), PROTOCOLS);
        port_number_or_name(entry.field("targetPort"), causes);
        causes.spelled_if_set(entry.field("appProtocol"), names::qualified_name);
        if let Some(node_port) = entry.field("nodePort").present() {
            if spec["type"] == "ClusterIP" {
                causes.forbidden(node_port, "may not be used when `type` is 'ClusterIP'");
            }
            if !node_ports.insert((protocol, node_port.number())) {
                causes.duplicate(node_port, node_port.number());
            }
        }
        if !numbers.insert((protocol, entry["port"].number())) {
            causes.duplicate(entry, format!("{}/{protocol}", entry["port"].number()));
        }
    }
}

fn balancer_fields(spec: Place, annotations: Place, causes: &mut Causes) {
    let listed = spec.field_as("loadBalancerSourceRanges", "LoadBalancerSourceRanges");
    listed.each().for_each(|range| causes.check(range, range.text().trim(), cidr));
    let ranges = listed.present().unwrap_or(annotations.key(SOURCE_RANGES));
    if !ranges.text().trim().is_empty() {
        ranges.text().split(',').for_each(|range| causes.check(ranges, range.trim(), cidr));
    }
    if is_balancer(&spec) {
        return causes.spelled_if_set(spec.field("loadBalancerClass"), names::qualified_name);
    }
    let exclusive = [ranges, spec.field("allocateLoadBalancerNodePorts"), spec.field("loadBalancerClass")];
    exclusive.into_iter().filter_map(Place::present).for_each(|field| causes.forbidden(field, BALANCERS_ONLY));
}

fn traffic(spec: Place, causes: &mut Causes) {
    causes.choice_if_set(spec.field("sessionAffinity"), &["ClientIP", "None"]);
    let seconds = spec["sessionAffinityConfig"]["clientIP"]["timeoutSeconds"].number();
    if spec["sessionAffinity"] == "ClientIP" && !(1..=MAX_AFFINITY_SECONDS).contains(&seconds) {
        let why = format!("must be greater than 0 and at most {MAX_AFFINITY_SECONDS}");
        causes.invalid("spec.sessionAffinityConfig.clientIP.timeoutSeconds", seconds, &why);
    }
    let (external, health) = (spec.field("externalTrafficPolicy"), spec.field("healthCheckNodePort"));
    if is_reached_from_outside(&spec) {
        causes.choice_if_set(external, TRAFFIC_POLICIES);
    } else if !external.is_null() {
        causes.invalid(external, external.text(), "may only be set for externally-accessible services");
    }
    match (has_health_check(&spec), health.as_i64()) {
        (true, None) => causes.required(health, ""),
        (true, Some(_)) => port(health, causes),
        (false, Some(number)) => {
            let why = "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'";
            causes.invalid(health, number, why);
        }
        (false, None) => {}
    }
    causes.choice_if_set(spec.field("internalTrafficPolicy"), TRAFFIC_POLICIES);
    causes.choice_if_set(spec.field("trafficDistribution"), &["PreferClose", "PreferSameZone", "PreferSameNode"]);
}

pub fn status(object: &Value, causes: &mut Causes) {
    let points = balancer::points(object);
    if !is_balancer(&object["spec"]) && !points.is_null() {
        return causes.forbidden(points, "may only be used when `spec.type` is 'LoadBalancer'");
    }
    for point in points.each() {
        balancer::validate_point(point, causes);
        let mode = point.field("ipMode");
        match (point["ip"].is_null(), mode.is_null()) {
            (false, true) => causes.required(mode, "must be specified when `ip` is set"),
            (true, false) => causes.forbidden(mode, "may not be specified when `ip` is not set"),
            _ => causes.choice_if_set(mode, &["Proxy", "VIP"]),
        }
    }
}
