//! What an update of a Service keeps, drops and may not change.
//!
//! Clients send manifests that lack what the server allocated, and patches that change the type but leave the fields
//! which only the old type may have. Both must work.

use std::collections::{HashMap, HashSet};

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use super::validate::validate_load_balancer_class;
use super::{
    allocates_node_ports, has_node_ports, is_external_name, is_externally_accessible, is_headless, is_load_balancer,
    needs_health_check_node_port,
};
use crate::common::FieldRef;
use crate::fields::list_mut;

/// A field that a Service may have only while `applies` is true of its spec.
struct DependentField {
    name: &'static str,
    applies: fn(&Value) -> bool,
}

const DEPENDENT_FIELDS: [DependentField; 6] = [
    DependentField { name: "ipFamilies", applies: has_cluster_ip },
    DependentField { name: "ipFamilyPolicy", applies: has_cluster_ip },
    DependentField { name: "healthCheckNodePort", applies: needs_health_check_node_port },
    DependentField { name: "allocateLoadBalancerNodePorts", applies: is_load_balancer },
    DependentField { name: "loadBalancerClass", applies: is_load_balancer },
    DependentField { name: "externalTrafficPolicy", applies: is_externally_accessible },
];

fn has_cluster_ip(spec: &Value) -> bool {
    !is_external_name(spec)
}

/// Copies allocated values that the update leaves out from the stored spec. Drops the fields that no longer apply, if
/// the client left them unchanged. A changed one is kept, for validation to refuse.
pub fn keep_allocated_values(spec: &mut Value, old: &Value) {
    keep_cluster_ips(spec, old);
    keep_node_ports(spec, old);
    if needs_health_check_node_port(old) && needs_health_check_node_port(spec) {
        spec.set_default("healthCheckNodePort", old["healthCheckNodePort"].clone());
    }
    for DependentField { name, applies } in DEPENDENT_FIELDS {
        if applies(old) && !applies(spec) && spec[name] == old[name] {
            spec.take_field(name);
        }
    }
}

fn keep_cluster_ips(spec: &mut Value, old: &Value) {
    let keeps_cluster_ip = has_cluster_ip(old) && has_cluster_ip(spec);
    if keeps_cluster_ip {
        spec.set_default("clusterIP", old["clusterIP"].clone());
    }
    let same_primary = spec["clusterIP"] == old["clusterIP"];
    if keeps_cluster_ip || same_primary {
        spec.set_default("clusterIPs", old["clusterIPs"].clone());
    }
    // A client that knows only `clusterIP` leaves `clusterIPs` as it was, and means that list to follow.
    if !same_primary && spec["clusterIPs"] == old["clusterIPs"] {
        spec.set("clusterIPs", spec["clusterIP"].as_str().map(|primary| json!([primary])));
    }
    if has_cluster_ip(old) && !has_cluster_ip(spec) && spec["clusterIPs"] == old["clusterIPs"] {
        spec.take_field("clusterIP");
        spec.take_field("clusterIPs");
    }
}

/// A port keeps its node port by name, unless the update gives that number to another port.
fn keep_node_ports(spec: &mut Value, old: &Value) {
    let node_ports = |spec: &Value| -> HashSet<_> {
        spec["ports"].items().iter().filter_map(|port| port["nodePort"].as_i64()).collect()
    };
    let requested = node_ports(spec);
    if allocates_node_ports(old) && allocates_node_ports(spec) {
        let old_by_name: HashMap<_, _> = old["ports"]
            .items()
            .iter()
            .map(|port| (port["name"].text(), port["nodePort"].as_i64()))
            .collect();
        for port in list_mut(spec, "ports") {
            let kept = old_by_name.get(port["name"].text()).copied().flatten();
            port.set_default("nodePort", kept.filter(|number| !requested.contains(number)));
        }
    } else if has_node_ports(old) && !has_node_ports(spec) && requested.is_subset(&node_ports(old)) {
        for port in list_mut(spec, "ports") {
            port.take_field("nodePort");
        }
    }
}

pub fn validate(spec: &Value, old: &Value, errors: &mut FieldErrors) {
    if has_cluster_ip(old) && has_cluster_ip(spec) {
        if !(is_headless(old) && is_headless(spec)) {
            validate_dual_stack_update("clusterIPs", spec, old, errors);
        }
        if !is_headless(old) && !is_headless(spec) {
            validate_dual_stack_update("ipFamilies", spec, old, errors);
        }
    }
    if is_load_balancer(old) && is_load_balancer(spec) && spec["loadBalancerClass"] != old["loadBalancerClass"] {
        errors.invalid("spec.loadBalancerClass", spec["loadBalancerClass"].clone(), "may not change once set");
    }
    validate_load_balancer_class(FieldRef::new(spec, "spec"), errors);
    if needs_health_check_node_port(old)
        && needs_health_check_node_port(spec)
        && spec["healthCheckNodePort"] != old["healthCheckNodePort"]
    {
        errors.forbidden("spec.healthCheckNodePort", "field is immutable");
    }
}

/// `field` is `clusterIPs` or `ipFamilies`. A second item may be added or removed, but none may be replaced.
fn validate_dual_stack_update(field: &str, spec: &Value, old: &Value, errors: &mut FieldErrors) {
    let items = spec[field].items();
    let old_items = old[field].items();
    let is_families = field == "ipFamilies";
    let singular = if is_families { "ipFamily" } else { "clusterIP" };
    let is_same_length = items.len() == old_items.len();
    let immutable_count = if is_same_length { old_items.len() } else { old_items.len().min(1) };
    for index in 0..immutable_count {
        if items.get(index) == old_items.get(index) {
            continue;
        }
        // Upstream always names the first family, and shows the cluster IPs if the length has changed.
        let reported_index = if is_families { 0 } else { index };
        let bad_value = if is_same_length { &spec[field] } else { &spec["clusterIPs"] };
        let detail = if items.is_empty() {
            format!("primary {singular} can not be unset")
        } else {
            "may not change once set".to_owned()
        };
        errors.invalid(format_args!("spec.{field}[{reported_index}]"), bad_value.clone(), detail);
    }
    if items.len() == 1 && old_items.len() > 1 && spec["ipFamilyPolicy"] != "SingleStack" {
        let detail = format!("must be set to 'SingleStack' when releasing the secondary {singular}");
        errors.invalid("spec.ipFamilyPolicy", spec["ipFamilyPolicy"].clone(), detail);
    }
}
