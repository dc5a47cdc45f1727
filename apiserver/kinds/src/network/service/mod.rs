//! Services. What depends on the cluster's ranges (IP families, addresses, node ports) is filled in between `prepare`
//! and `validate`, by whoever allocates them.

mod cluster_ips;
mod columns;
mod update;
mod validate;

use std::sync::atomic::{AtomicBool, Ordering};

use ipnet::IpNet;
use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

pub use cluster_ips::init_ip_families;

use super::{balancer, cidr_warning, ip_warning, list_mut};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::metadata::NameRule;
use crate::{Change, SelectableField, Strategy, metadata};

const TOPOLOGY_HINTS: &str = "service.kubernetes.io/topology-aware-hints";
const TOPOLOGY_MODE: &str = "service.kubernetes.io/topology-mode";
const DEFAULT_AFFINITY_SECONDS: i64 = 3 * 60 * 60;

static PRIMARY_IS_IPV6: AtomicBool = AtomicBool::new(false);

pub(super) struct Service;

/// Sets, for the whole process, the family of a headless Service that was stored before Services had families.
pub fn set_primary_range(range: IpNet) {
    PRIMARY_IS_IPV6.store(range.addr().is_ipv6(), Ordering::Relaxed);
}

pub fn is_external_name(spec: &Value) -> bool {
    spec["type"] == "ExternalName"
}

pub fn is_headless(spec: &Value) -> bool {
    spec["clusterIPs"].items() == ["None"]
}

fn is_balancer(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer"
}

/// Whether its ports may have node ports.
pub fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || is_balancer(spec)
}

/// Whether a port that names no node port is given one.
pub fn allocates_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || is_balancer(spec) && spec["allocateLoadBalancerNodePorts"] != false
}

pub fn needs_health_check_node_port(spec: &Value) -> bool {
    is_balancer(spec) && spec["externalTrafficPolicy"] == "Local"
}

fn is_reached_from_outside(spec: &Value) -> bool {
    has_node_ports(spec) || spec["type"] == "ClusterIP" && !spec["externalIPs"].is_null()
}

impl Strategy for Service {
    fn name_rule(&self) -> NameRule {
        NameRule::LetterLabel
    }

    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn set_defaults(&self, object: &mut Value) {
        let spec = &mut object["spec"];
        spec.set_default("type", "ClusterIP");
        spec.set_default("sessionAffinity", "None");
        match spec["sessionAffinity"].text() {
            "None" => spec.set("sessionAffinityConfig", ()),
            "ClientIP" => {
                spec["sessionAffinityConfig"]["clientIP"].set_default("timeoutSeconds", DEFAULT_AFFINITY_SECONDS)
            }
            _ => {}
        }
        for port in list_mut(spec, "ports") {
            port.set_default("protocol", "TCP");
            if port["targetPort"].number() == 0 && port["targetPort"].text().is_empty() {
                port.set("targetPort", port["port"].number());
            }
        }
        if is_reached_from_outside(spec) {
            spec.set_default("externalTrafficPolicy", "Cluster");
        }
        if !is_external_name(spec) {
            spec.set_default("internalTrafficPolicy", "Cluster");
        }
        if is_balancer(spec) {
            spec.set_default("allocateLoadBalancerNodePorts", true);
            let points = object.pointer_mut("/status/loadBalancer/ingress").into_iter().flat_map(ValueExt::items_mut);
            points
                .filter(|point| !point["ip"].is_null())
                .for_each(|point| point.set_default("ipMode", "VIP"));
        }
    }

    /// Before 1.20 a Service had one address, and no families.
    fn set_defaults_on_read(&self, object: &mut Value) {
        self.set_defaults(object);
        let spec = &mut object["spec"];
        if is_external_name(spec) {
            spec.take_field("internalTrafficPolicy");
        } else if let Some(address) = spec["clusterIP"].as_str().map(str::to_owned) {
            let is_headless = address == "None";
            let is_ipv6 = if is_headless {
                PRIMARY_IS_IPV6.load(Ordering::Relaxed)
            } else {
                address.contains(':')
            };
            let families = if is_ipv6 { ["IPv6", "IPv4"] } else { ["IPv4", "IPv6"] };
            // With no address and no selector, nothing depends on what the cluster has.
            if is_headless && spec["selector"].is_null() && spec["ipFamilies"].is_null() {
                spec.set("ipFamilies", families);
                spec.set_default("ipFamilyPolicy", "RequireDualStack");
            }
            spec.set_default("ipFamilies", [families[0]]);
            spec.set_default("ipFamilyPolicy", "SingleStack");
            spec.set_default("clusterIPs", json!([address]));
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
        if change.subresource == "status" {
            return;
        }
        let spec = &mut object["spec"];
        match change.old {
            Some(old) => update::carry_over(spec, &old["spec"]),
            None if spec["clusterIP"].is_null() => {}
            None => spec.set_default("clusterIPs", json!([spec["clusterIP"]])),
        }
        // A wrong value stays, for validation to name.
        if is_external_name(spec) && validate::TRAFFIC_POLICIES.contains(&spec["internalTrafficPolicy"].text()) {
            spec.take_field("internalTrafficPolicy");
        }
        if !is_balancer(spec)
            && let Some(status) = object.get_mut("status")
        {
            status.take_field("loadBalancer");
        }
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        if change.subresource == "status" {
            return validate::status(object, errors);
        }
        if let Some(old) = change.old {
            update::validate(&object["spec"], &old["spec"], errors);
        }
        validate::service(object, errors);
    }

    fn warnings(&self, object: &Value, change: Change, warnings: &mut Vec<String>) {
        if change.subresource == "status" {
            return balancer::warnings(object, warnings);
        }
        if !object["metadata"]["annotations"][TOPOLOGY_HINTS].is_null() {
            warnings.push(format!("annotation {TOPOLOGY_HINTS} is deprecated, please use {TOPOLOGY_MODE} instead"));
        }
        let spec = FieldRef::new(&object["spec"], "spec");
        let has = |name: &str| !spec[name].is_null();
        for list in ["clusterIPs", "externalIPs"] {
            spec.field(list).elements().for_each(|address| ip_warning(address, address.text(), warnings));
        }
        ip_warning("spec.loadBalancerIP", spec["loadBalancerIP"].text(), warnings);
        spec.field("loadBalancerSourceRanges")
            .elements()
            .for_each(|range| cidr_warning(range, range.text(), warnings));
        let headless = spec["type"] == "ClusterIP" && is_headless(&spec);
        let external = is_external_name(&spec);
        let ignored = [
            (headless && has("loadBalancerIP"), "loadBalancerIP", "for headless services"),
            (headless && has("externalIPs"), "externalIPs", "for headless services"),
            (headless && spec["sessionAffinity"] != "None", "SessionAffinity", "for headless services"),
            (external && has("externalIPs"), "externalIPs", "when spec.type is \"ExternalName\""),
            (!external && has("externalName"), "externalName", "when spec.type is not \"ExternalName\""),
        ];
        let ignored = ignored.into_iter().filter(|case| case.0);
        warnings.extend(ignored.map(|(_, field, when)| format!("spec.{field} is ignored {when}")));
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        common::spec_or_status_reset_fields(subresource)
    }

    fn allows_create_on_update(&self) -> bool {
        true
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn key_prefix(&self) -> Option<&str> {
        Some("services/specs")
    }

    fn selectable_fields(&self) -> Vec<SelectableField> {
        vec![SelectableField::new("spec.clusterIP"), SelectableField::new("spec.type")]
    }

    fn columns(&self) -> Vec<Column> {
        columns::all()
    }
}
