//! Where a pod may run: selectors, affinity, spreading, tolerations and scheduling gates.

use std::collections::{HashMap, HashSet};

use keelson_model::status::Causes;
use keelson_model::{Fields, names};
use serde_json::Value;

use super::later_rules::{LaterRule, LaterRules};
use crate::common::{self, Place};
use crate::rules::{Rules, section};

pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// An `Affinity`.
pub fn affinity(affinity: Place, later: &LaterRules, causes: &mut Causes) {
    if affinity.is_null() {
        return;
    }
    let nodes = affinity.field("nodeAffinity");
    if let Some(selector) = nodes.field(REQUIRED).present() {
        required_nodes(selector, later, causes);
    }
    for term in nodes.field(PREFERRED).each() {
        weight(term, causes);
        node_term(term.field("preference"), |_, _| {}, causes);
    }
    for terms in ["podAffinity", "podAntiAffinity"].map(|kind| affinity.field(kind)) {
        terms.field(REQUIRED).each().for_each(|term| pod_term(term, later, causes));
        for weighted in terms.field(PREFERRED).each() {
            weight(weighted, causes);
            pod_term(weighted.field("podAffinityTerm"), later, causes);
        }
    }
}

pub fn gates(gates: Place, causes: &mut Causes) {
    let mut seen = HashSet::new();
    for gate in gates.each() {
        let name = gate.value["name"].text();
        causes.check(gate, name, names::qualified_name);
        if !seen.insert(name) {
            causes.duplicate(gate, name);
        }
    }
}

/// Calls `visit` on every `PodAffinityTerm`.
pub fn each_pod_term(spec: Place, mut visit: impl FnMut(Place)) {
    let Some(affinity) = spec.field("affinity").present() else { return };
    for terms in ["podAffinity", "podAntiAffinity"].map(|kind| affinity.field(kind)) {
        terms.field(REQUIRED).each().for_each(&mut visit);
        terms.field(PREFERRED).each().for_each(|weighted| visit(weighted.field("podAffinityTerm")));
    }
}

fn weight(term: Place, causes: &mut Causes) {
    if !(1..=100).contains(&term["weight"].number()) {
        causes.invalid(term.field("weight"), term["weight"].number(), "must be in the range 1-100");
    }
}

/// A `NodeSelector`.
pub fn node_selector(selector: Place, causes: &mut Causes) {
    required_nodes(selector, &LaterRules::default(), causes);
}

fn required_nodes(selector: Place, later: &LaterRules, causes: &mut Causes) {
    let terms = selector.field("nodeSelectorTerms");
    causes.need_because(terms, "must have at least one node selector term");
    let check_value = |value: Place, causes: &mut Causes| {
        later.check(LaterRule::NodeLabelValues, causes, |causes| causes.spelled(value, names::label_value));
    };
    terms.each().for_each(|term| node_term(term, check_value, causes));
}

/// A `NodeSelectorRequirement` on labels, but for the spelling of its values.
fn node_requirement(requirement: Place, causes: &mut Causes) {
    let operator = requirement.field("operator");
    let values = requirement.field("values");
    match (operator.text(), values.items().len()) {
        ("In" | "NotIn", 1..) | ("Exists" | "DoesNotExist", 0) | ("Gt" | "Lt", 1) => {}
        ("In" | "NotIn", _) => causes.required(values, "must be specified when `operator` is 'In' or 'NotIn'"),
        ("Exists" | "DoesNotExist", _) => {
            causes.forbidden(values, "may not be specified when `operator` is 'Exists' or 'DoesNotExist'");
        }
        ("Gt" | "Lt", _) => causes.required(values, "must be specified single value when `operator` is 'Lt' or 'Gt'"),
        _ => causes.refuse_text(operator, "not a valid selector operator"),
    }
    causes.spelled(requirement.field("key"), names::qualified_name);
}

fn node_term(term: Place, check_value: impl Fn(Place, &mut Causes), causes: &mut Causes) {
    for requirement in term.field("matchExpressions").each() {
        node_requirement(requirement, causes);
        requirement.field("values").each().for_each(|value| check_value(value, causes));
    }
    for requirement in term.field("matchFields").each() {
        let [key, operator, values] = ["key", "operator", "values"].map(|name| requirement.field(name));
        if !matches!(operator.text(), "In" | "NotIn") {
            causes.refuse_text(operator, "not a valid selector operator");
        } else if values.items().len() != 1 {
            causes
                .required(values, "must be only one value when `operator` is 'In' or 'NotIn' for node field selector");
        }
        if key.text() == "metadata.name" {
            values.each().for_each(|name| causes.spelled(name, names::dns_subdomain));
        } else {
            causes.refuse_text(key, "not a valid field selector key");
        }
    }
}

fn pod_term(term: Place, later: &LaterRules, causes: &mut Causes) {
    later.check(LaterRule::AffinitySelectors, causes, |causes| {
        common::label_selector(term.field("labelSelector"), causes);
        common::label_selector(term.field("namespaceSelector"), causes);
    });
    for namespace in term["namespaces"].items() {
        causes.check(term.field("namespace"), namespace.text(), names::dns_label);
    }
    label_keys(term, causes);
    causes.need_because(term.field("topologyKey"), "can not be empty");
    causes.spelled(term.field("topologyKey"), names::qualified_name);
}

/// The keys whose values a term or a constraint takes from the pod's own labels.
fn label_keys(term: Place, causes: &mut Causes) {
    let selector = &term["labelSelector"];
    let matching = term.field("matchLabelKeys");
    for keys in [matching, term.field("mismatchLabelKeys")].into_iter().filter_map(Place::present) {
        if selector.is_null() {
            causes.forbidden(keys, "must not be specified when labelSelector is not set");
        } else {
            keys.each().for_each(|key| causes.spelled(key, names::qualified_name));
        }
    }
    if matching.is_null() {
        return;
    }
    // A pod's selector has had one expression added for each key, so only a second use is the writer's.
    let positions: HashMap<_, _> = matching.items().iter().map(Fields::text).zip(0_usize..).collect();
    let mut used: HashSet<_> = selector["matchLabels"].entries().map(|(key, _)| key.as_str()).collect();
    for key in selector["matchExpressions"].items().iter().map(|expression| expression["key"].text()) {
        if let (false, Some(index)) = (used.insert(key), positions.get(key)) {
            causes.invalid(format_args!("{term}[{index}]"), key, "exists in both matchLabelKeys and labelSelector");
        }
    }
    let mismatching: HashSet<_> = term["mismatchLabelKeys"].items().iter().collect();
    for key in matching.each().filter(|key| mismatching.contains(key.value)) {
        causes.refuse(key, "exists in both matchLabelKeys and mismatchLabelKeys");
    }
}

pub fn spreading(constraints: Place, later: &LaterRules, causes: &mut Causes) {
    fn identity(constraint: &Value) -> [&str; 2] {
        ["topologyKey", "whenUnsatisfiable"].map(|key| constraint[key].text())
    }
    // A repeat is blamed on the earlier of the two.
    let last_use: HashMap<_, _> = constraints.value.items().iter().map(identity).zip(0_usize..).collect();
    for (index, constraint) in constraints.each().enumerate() {
        let [skew, action, domains] = ["maxSkew", "whenUnsatisfiable", "minDomains"].map(|name| constraint.field(name));
        if skew.number() <= 0 {
            causes.invalid(skew, skew.number(), "must be greater than zero");
        }
        causes.need_because(constraint.field("topologyKey"), "can not be empty");
        causes.one_of(action, action.text(), &["DoNotSchedule", "ScheduleAnyway"]);
        let pair = identity(constraint.value);
        if last_use[&pair] != index {
            causes.duplicate(constraint.field("{topologyKey, whenUnsatisfiable}"), format!("{{{}}}", pair.join(", ")));
        }
        if !domains.is_null() && domains.number() <= 0 {
            causes.refuse(domains, "must be greater than zero");
        }
        if !domains.is_null() && action.text() != "DoNotSchedule" {
            let why = format_args!("can only use minDomains if whenUnsatisfiable=DoNotSchedule, not {}", action.text());
            causes.refuse(domains, why);
        }
        for policy in ["nodeAffinityPolicy", "nodeTaintsPolicy"] {
            causes.choice_if_set(constraint.field(policy), &["Honor", "Ignore"]);
        }
        later.check(LaterRule::SpreadingLabelKeys, causes, |causes| label_keys(constraint, causes));
        later.check(LaterRule::SpreadingSelectors, causes, |causes| {
            common::label_selector(constraint.field("labelSelector"), causes);
        });
    }
}

/// A list of `Toleration`.
pub fn tolerations(tolerations: Place, causes: &mut Causes) {
    for toleration in tolerations.each() {
        let [key, operator, effect] = ["key", "operator", "effect"].map(|name| toleration.field(name));
        let value = toleration["value"].text();
        causes.spelled_if_set(key, names::qualified_name);
        if key.is_null() && operator.text() != "Exists" {
            let why = "operator must be Exists when `key` is empty, which means \"match all values and all keys\"";
            causes.invalid(operator, operator.text(), why);
        }
        if !toleration["tolerationSeconds"].is_null() && effect.text() != "NoExecute" {
            causes.invalid(effect, effect.text(), "effect must be 'NoExecute' when `tolerationSeconds` is set");
        }
        match operator.text() {
            "" | "Equal" => causes.check_joined(operator, value, ";", names::label_value),
            "Exists" if !value.is_empty() => {
                causes.invalid(operator, value, "value must be empty when `operator` is 'Exists'");
            }
            other => causes.one_of(operator, other, &["Equal", "Exists"]),
        }
        causes.choice_if_set(effect, &["NoSchedule", "PreferNoSchedule", "NoExecute"]);
    }
}

/// Gives `spec` the node affinity of `other`, so that a comparison of the two passes over it.
pub fn take_node_affinity(spec: &mut Value, other: &Value) {
    section(spec, "affinity").set("nodeAffinity", other["affinity"]["nodeAffinity"].clone());
    if other["affinity"].is_null() && spec["affinity"].entries().next().is_none() {
        spec.take_field("affinity");
    }
}
