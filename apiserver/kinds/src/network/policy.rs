//! NetworkPolicies, which say what traffic may reach a set of pods, and what may leave them.

use keelson_model::selector::selector_text;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::{Value, json};

use super::{check_cidr, check_port_name, parse_cidr, warn_of_cidr};
use crate::columns::{Column, or_placeholder};
use crate::common::{self, FieldRef};
use crate::fields::visit_mut;
use crate::network::validate_port;
use crate::rules::FieldChecks;
use crate::{Change, Strategy, metadata};

/// Each list of rules in the spec, with the field in which its rules list their peers.
const DIRECTIONS: [(&str, &str); 2] = [("ingress", "from"), ("egress", "to")];

pub struct NetworkPolicy;

impl Strategy for NetworkPolicy {
    fn set_defaults(&self, object: &mut Value) {
        let spec = &mut object["spec"];
        let types = if spec.get("egress").is_some() {
            json!(["Ingress", "Egress"])
        } else {
            json!(["Ingress"])
        };
        spec.set_default("policyTypes", types);
        for path in ["ingress.ports", "egress.ports"] {
            visit_mut(spec, path, &mut |port| port.set_default("protocol", "TCP"));
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::update_generation(object, change, |object, old| {
            !common::semantic_equal("networking.v1.NetworkPolicySpec", &object["spec"], &old["spec"])
        });
    }

    fn validate(&self, object: &Value, _: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        common::validate_label_selector(spec.field("podSelector"), errors);
        for (direction, peers) in DIRECTIONS {
            for rule in spec.field(direction).elements() {
                for port in rule.field("ports").elements() {
                    validate_policy_port(port, errors);
                }
                for peer in rule.field(peers).elements() {
                    validate_peer(peer, errors);
                }
            }
        }
        let types = spec.field("policyTypes");
        if types.items().len() > 2 {
            errors.invalid(types, types.items(), "may not specify more than two policyTypes");
            return;
        }
        for name in types.elements() {
            errors.one_of_if_set(name, &["Ingress", "Egress"]);
        }
    }

    fn warnings(&self, object: &Value, _: Change, warnings: &mut Vec<String>) {
        let spec = FieldRef::new(&object["spec"], "spec");
        for (direction, peers) in DIRECTIONS {
            for rule in spec.field(direction).elements() {
                for peer in rule.field(peers).elements() {
                    let block = peer.field("ipBlock");
                    warn_of_cidr(block.field("cidr"), block["cidr"].text(), warnings);
                    for exception in block.field("except").elements() {
                        warn_of_cidr(exception, exception.text(), warnings);
                    }
                }
            }
        }
    }

    fn columns(&self) -> Vec<Column> {
        let pods = |object: &Value| or_placeholder(selector_text(&object["spec"]["podSelector"]), "<none>");
        vec![Column::name(), Column::new("Pod-Selector", "The pods that it applies to.", pods), Column::age()]
    }
}

/// A `NetworkPolicyPort` is a named port, or a range of numbers from `port` to `endPort`.
fn validate_policy_port(entry: FieldRef, errors: &mut FieldErrors) {
    errors.one_of_if_set(entry.field("protocol"), &["TCP", "UDP", "SCTP"]);
    let first = entry.field("port");
    let last = entry.field("endPort");
    if let Some(number) = first.as_i64() {
        validate_port(first, errors);
        if !last.is_null() {
            if last.number() < number {
                errors.invalid(last, number, "must be greater than or equal to `port`");
            }
            validate_port(last, errors);
        }
        return;
    }
    if !last.is_null() {
        let what = if first.is_null() { "not specified" } else { "non-numeric" };
        errors.invalid_field(last, format_args!("may not be specified when `port` is {what}"));
    }
    errors.check_if_set(first, check_port_name);
}

fn validate_peer(peer: FieldRef, errors: &mut FieldErrors) {
    let pod_selector = peer.field("podSelector");
    let namespace_selector = peer.field("namespaceSelector");
    common::validate_label_selector(pod_selector, errors);
    common::validate_label_selector(namespace_selector, errors);
    let has_selector = !pod_selector.is_null() || !namespace_selector.is_null();
    let Some(block) = peer.field("ipBlock").present() else {
        if !has_selector {
            errors.required(peer, "must specify a peer");
        }
        return;
    };
    validate_ip_block(block, errors);
    if has_selector {
        errors.forbidden(peer, "may not specify both ipBlock and another peer");
    }
}

fn validate_ip_block(block: FieldRef, errors: &mut FieldErrors) {
    errors.require_valid(block.field("cidr"), check_cidr);
    let Some(network) = parse_cidr(block["cidr"].text()) else { return };
    // Prefix lengths are compared as they are written, which for an IPv4-mapped IPv6 address is out of 128.
    let length = |text: &str| text.rsplit('/').next().and_then(|length| length.parse::<u8>().ok());
    for exception in block.field("except").elements() {
        errors.check_string(exception, |text| {
            check_cidr(text)?;
            let is_inside = parse_cidr(text).is_some_and(|exception| network.contains(&exception.network()));
            names::require(
                is_inside && length(text) > length(block["cidr"].text()),
                "must be a strict subset of `cidr`",
            )
        });
    }
}
