//! Services.
//!
//! IP families, cluster IPs and node ports depend on the cluster's ranges. The allocator fills them in between
//! `prepare` and `validate`, and uses the predicates here to tell what a Service needs.

mod cluster_ips;
mod columns;
mod update;
mod validate;

use std::sync::atomic::{AtomicBool, Ordering};

use ipnet::IpNet;
use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use super::{load_balancer, warn_of_cidr, warn_of_ip};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::{list_mut, visit_mut};
use crate::metadata::{self, NameRule};
use crate::{Change, SelectableField, Strategy};
pub use cluster_ips::init_ip_families;

const TOPOLOGY_HINTS: &str = "service.kubernetes.io/topology-aware-hints";
const TOPOLOGY_MODE: &str = "service.kubernetes.io/topology-mode";
const DEFAULT_AFFINITY_SECONDS: i64 = 3 * 60 * 60;

/// Whether the first of the cluster's service ranges is IPv6.
static PRIMARY_IS_IPV6: AtomicBool = AtomicBool::new(false);

pub(super) struct Service;

/// Records the cluster's first service range for the whole process. A headless Service that was stored before Services
/// had IP families is read with that range's family.
pub fn set_primary_range(range: IpNet) {
    PRIMARY_IS_IPV6.store(range.addr().is_ipv6(), Ordering::Relaxed);
}

/// Whether the Service is only a DNS alias, with no cluster IP.
pub fn is_external_name(spec: &Value) -> bool {
    spec["type"] == "ExternalName"
}

/// Whether the Service's cluster IP is `None`, so that its name resolves to its endpoints.
pub fn is_headless(spec: &Value) -> bool {
    spec["clusterIPs"].items() == ["None"]
}

fn is_load_balancer(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer"
}

/// Whether the Service's type allows node ports.
pub fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || is_load_balancer(spec)
}

/// Whether a port that names no node port is allocated one.
pub fn allocates_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || (is_load_balancer(spec) && spec["allocateLoadBalancerNodePorts"] != false)
}

/// Whether the load balancer must be able to ask each node if it has local endpoints.
pub fn needs_health_check_node_port(spec: &Value) -> bool {
    is_load_balancer(spec) && spec["externalTrafficPolicy"] == "Local"
}

fn is_externally_accessible(spec: &Value) -> bool {
    has_node_ports(spec) || (spec["type"] == "ClusterIP" && !spec["externalIPs"].is_null())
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
            "None" => spec.set("sessionAffinityConfig", Value::Null),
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
        if is_externally_accessible(spec) {
            spec.set_default("externalTrafficPolicy", "Cluster");
        }
        if !is_external_name(spec) {
            spec.set_default("internalTrafficPolicy", "Cluster");
        }
        if is_load_balancer(spec) {
            spec.set_default("allocateLoadBalancerNodePorts", true);
            visit_mut(object, "status.loadBalancer.ingress", &mut |point| {
                if !point["ip"].is_null() {
                    point.set_default("ipMode", "VIP");
                }
            });
        }
    }

    /// Before Kubernetes 1.20, a Service had one cluster IP and no IP families.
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
            // A headless Service with no selector does not depend on which families the cluster has.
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
            Some(old) => update::keep_allocated_values(spec, &old["spec"]),
            None if spec["clusterIP"].is_null() => {}
            None => spec.set_default("clusterIPs", json!([spec["clusterIP"]])),
        }
        // An invalid policy is kept, so that validation can report it.
        if is_external_name(spec) && validate::TRAFFIC_POLICIES.contains(&spec["internalTrafficPolicy"].text()) {
            spec.take_field("internalTrafficPolicy");
        }
        if !is_load_balancer(spec)
            && let Some(status) = object.get_mut("status")
        {
            status.take_field("loadBalancer");
        }
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        if change.subresource == "status" {
            validate::validate_status(object, errors);
            return;
        }
        if let Some(old) = change.old {
            update::validate(&object["spec"], &old["spec"], errors);
        }
        validate::validate_service(object, errors);
    }

    fn warnings(&self, object: &Value, change: Change, warnings: &mut Vec<String>) {
        if change.subresource == "status" {
            load_balancer::warn_of_status(object, warnings);
            return;
        }
        if !object["metadata"]["annotations"][TOPOLOGY_HINTS].is_null() {
            warnings.push(format!("annotation {TOPOLOGY_HINTS} is deprecated, please use {TOPOLOGY_MODE} instead"));
        }
        let spec = FieldRef::new(&object["spec"], "spec");
        for list in ["clusterIPs", "externalIPs"] {
            for address in spec.field(list).elements() {
                warn_of_ip(address, address.text(), warnings);
            }
        }
        warn_of_ip("spec.loadBalancerIP", spec["loadBalancerIP"].text(), warnings);
        for range in spec.field("loadBalancerSourceRanges").elements() {
            warn_of_cidr(range, range.text(), warnings);
        }
        warn_of_ignored_fields(&spec, warnings);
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

fn warn_of_ignored_fields(spec: &Value, warnings: &mut Vec<String>) {
    let has = |field: &str| !spec[field].is_null();
    let mut warn = |field: &str, when: &str| warnings.push(format!("spec.{field} is ignored {when}"));
    if spec["type"] == "ClusterIP" && is_headless(spec) {
        for field in ["loadBalancerIP", "externalIPs"] {
            if has(field) {
                warn(field, "for headless services");
            }
        }
        if spec["sessionAffinity"] != "None" {
            warn("SessionAffinity", "for headless services");
        }
    }
    if is_external_name(spec) && has("externalIPs") {
        warn("externalIPs", "when spec.type is \"ExternalName\"");
    }
    if !is_external_name(spec) && has("externalName") {
        warn("externalName", "when spec.type is not \"ExternalName\"");
    }
}
