//! NetworkPolicies: which traffic may reach some pods, and leave them.

use keelson_model::ValueExt;
use keelson_model::names::{self};
use keelson_model::selector::selector_text;
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use super::{cidr, cidr_warning, list_mut, or_else, parse_cidr, port, port_name};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::Rules;
use crate::{Change, Strategy, metadata};

/// Each list of rules, with what its rules call their peers.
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
        for (direction, _) in DIRECTIONS {
            let ports = list_mut(spec, direction).iter_mut().flat_map(|rule| list_mut(rule, "ports"));
            ports.for_each(|port| port.set_default("protocol", "TCP"));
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
        common::label_selector(spec.field("podSelector"), errors);
        for (direction, peers) in DIRECTIONS {
            for rule in spec.field(direction).elements() {
                rule.field("ports").elements().for_each(|port| validate_port(port, errors));
                rule.field(peers).elements().for_each(|peer| validate_peer(peer, errors));
            }
        }
        let types = spec.field("policyTypes");
        if types.items().len() > 2 {
            return errors.invalid(types, types.items(), "may not specify more than two policyTypes");
        }
        types.elements().for_each(|name| errors.choice_if_set(name, &["Ingress", "Egress"]));
    }

    fn warnings(&self, object: &Value, _: Change, warnings: &mut Vec<String>) {
        let spec = FieldRef::new(&object["spec"], "spec");
        for (direction, peers) in DIRECTIONS {
            for rule in spec.field(direction).elements() {
                for peer in rule.field(peers).elements() {
                    let block = peer.field("ipBlock");
                    cidr_warning(block.field("cidr"), block["cidr"].text(), warnings);
                    block.field("except").elements().for_each(|hole| cidr_warning(hole, hole.text(), warnings));
                }
            }
        }
    }

    fn columns(&self) -> Vec<Column> {
        let pods = |object: &Value| or_else(selector_text(&object["spec"]["podSelector"]), "<none>");
        vec![Column::name(), Column::new("Pod-Selector", "The pods that it applies to.", pods), Column::age()]
    }
}

fn validate_port(entry: FieldRef, errors: &mut FieldErrors) {
    errors.choice_if_set(entry.field("protocol"), &["TCP", "UDP", "SCTP"]);
    let first = entry.field("port");
    let last = entry.field("endPort");
    if let Some(number) = first.as_i64() {
        port(first, errors);
        if !last.is_null() {
            if last.number() < number {
                errors.invalid(last, number, "must be greater than or equal to `port`");
            }
            port(last, errors);
        }
        return;
    }
    if !last.is_null() {
        let what = if first.is_null() { "not specified" } else { "non-numeric" };
        errors.refuse(last, format_args!("may not be specified when `port` is {what}"));
    }
    errors.spelled_if_set(first, port_name);
}

fn validate_peer(peer: FieldRef, errors: &mut FieldErrors) {
    let selectors = [peer.field("podSelector"), peer.field("namespaceSelector")];
    selectors.into_iter().for_each(|selector| common::label_selector(selector, errors));
    let selects = selectors.iter().any(|selector| !selector.is_null());
    let Some(block) = peer.field("ipBlock").present() else {
        if !selects {
            errors.required(peer, "must specify a peer");
        }
        return;
    };
    validate_block(block, errors);
    if selects {
        errors.forbidden(peer, "may not specify both ipBlock and another peer");
    }
}

fn validate_block(block: FieldRef, errors: &mut FieldErrors) {
    errors.need_spelled(block.field("cidr"), cidr);
    let Some(whole) = parse_cidr(block["cidr"].text()) else { return };
    // Lengths are compared as they are written, which for IPv4 mapped into IPv6 is out of 128.
    let length = |text: &str| text.rsplit('/').next().and_then(|length| length.parse::<u8>().ok());
    for hole in block.field("except").elements() {
        errors.check(hole, hole.text(), |text| {
            cidr(text)?;
            let inside = parse_cidr(text).is_some_and(|hole| whole.contains(&hole.network()));
            names::require(inside && length(text) > length(block["cidr"].text()), "must be a strict subset of `cidr`")
        });
    }
}
