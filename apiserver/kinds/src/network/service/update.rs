//! What an update of a Service keeps, drops and may not change.
//!
//! Clients send back manifests that lack what the server allocated, and patches that change the type but leave what
//! only the old type may have. Both must work.

use std::collections::{HashMap, HashSet};

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use super::validate::balancer_class;
use super::{
    allocates_node_ports, has_node_ports, is_balancer, is_external_name, is_headless, is_reached_from_outside,
    needs_health_check_node_port,
};
use crate::common::FieldRef;
use crate::network::list_mut;

type Trait = fn(&Value) -> bool;

/// Fields that a Service has only while it has some trait.
const DEPENDENT: [(&str, Trait); 6] = [
    ("ipFamilies", has_cluster_ip),
    ("ipFamilyPolicy", has_cluster_ip),
    ("healthCheckNodePort", needs_health_check_node_port),
    ("allocateLoadBalancerNodePorts", is_balancer),
    ("loadBalancerClass", is_balancer),
    ("externalTrafficPolicy", is_reached_from_outside),
];

fn has_cluster_ip(spec: &Value) -> bool {
    !is_external_name(spec)
}

pub fn carry_over(spec: &mut Value, old: &Value) {
    carry_cluster_ips(spec, old);
    carry_node_ports(spec, old);
    if needs_health_check_node_port(old) && needs_health_check_node_port(spec) {
        spec.set_default("healthCheckNodePort", old["healthCheckNodePort"].clone());
    }
    for (field, applies) in DEPENDENT {
        if applies(old) && !applies(spec) && spec[field] == old[field] {
            spec.take_field(field);
        }
    }
}

fn carry_cluster_ips(spec: &mut Value, old: &Value) {
    let stays = has_cluster_ip(old) && has_cluster_ip(spec);
    if stays {
        spec.set_default("clusterIP", old["clusterIP"].clone());
    }
    let same_primary = spec["clusterIP"] == old["clusterIP"];
    if stays || same_primary {
        spec.set_default("clusterIPs", old["clusterIPs"].clone());
    }
    // A client that knows only `clusterIP` leaves the list as it was, and means it to follow.
    if !same_primary && spec["clusterIPs"] == old["clusterIPs"] {
        spec.set("clusterIPs", spec["clusterIP"].as_str().map(|primary| json!([primary])));
    }
    if has_cluster_ip(old) && !has_cluster_ip(spec) && spec["clusterIPs"] == old["clusterIPs"] {
        spec.take_field("clusterIP");
        spec.take_field("clusterIPs");
    }
}

fn carry_node_ports(spec: &mut Value, old: &Value) {
    let numbers = |spec: &Value| -> HashSet<_> {
        spec["ports"].items().iter().filter_map(|port| port["nodePort"].as_i64()).collect()
    };
    let named = numbers(spec);
    if allocates_node_ports(old) && allocates_node_ports(spec) {
        let before = old["ports"].items().iter().map(|port| (port["name"].text(), port["nodePort"].as_i64()));
        let before: HashMap<_, _> = before.collect();
        for port in list_mut(spec, "ports") {
            let kept = before.get(port["name"].text()).copied().flatten();
            port.set_default("nodePort", kept.filter(|number| !named.contains(number)));
        }
    } else if has_node_ports(old) && !has_node_ports(spec) && named.is_subset(&numbers(old)) {
        list_mut(spec, "ports").iter_mut().for_each(|port| port.set("nodePort", ()));
    }
}

pub fn validate(spec: &Value, old: &Value, errors: &mut FieldErrors) {
    if has_cluster_ip(old) && has_cluster_ip(spec) {
        if !(is_headless(old) && is_headless(spec)) {
            validate_stack("clusterIPs", spec, old, errors);
        }
        if !is_headless(old) && !is_headless(spec) {
            validate_stack("ipFamilies", spec, old, errors);
        }
    }
    if is_balancer(old) && is_balancer(spec) && spec["loadBalancerClass"] != old["loadBalancerClass"] {
        errors.invalid("spec.loadBalancerClass", spec["loadBalancerClass"].clone(), "may not change once set");
    }
    balancer_class(FieldRef::new(spec, "spec"), errors);
    if needs_health_check_node_port(old)
        && needs_health_check_node_port(spec)
        && spec["healthCheckNodePort"] != old["healthCheckNodePort"]
    {
        errors.forbidden("spec.healthCheckNodePort", "field is immutable");
    }
}

/// A second address or family may come and go, but none may be replaced.
fn validate_stack(field: &str, spec: &Value, old: &Value, errors: &mut FieldErrors) {
    let now = spec[field].items();
    let before = old[field].items();
    let singular = if field == "ipFamilies" { "ipFamily" } else { "clusterIP" };
    let fixed = if now.len() == before.len() {
        before.len()
    } else {
        before.len().min(1)
    };
    for index in (0..fixed).filter(|&index| now.get(index) != before.get(index)) {
        let named = if field == "ipFamilies" { 0 } else { index };
        let shown = if now.len() == before.len() {
            &spec[field]
        } else {
            &spec["clusterIPs"]
        };
        let why = if now.is_empty() {
            format!("primary {singular} can not be unset")
        } else {
            "may not change once set".to_owned()
        };
        errors.invalid(format_args!("spec.{field}[{named}]"), shown.clone(), why);
    }
    if now.len() == 1 && before.len() > 1 && spec["ipFamilyPolicy"] != "SingleStack" {
        let why = format!("must be set to 'SingleStack' when releasing the secondary {singular}");
        errors.invalid("spec.ipFamilyPolicy", spec["ipFamilyPolicy"].clone(), &why);
    }
}
