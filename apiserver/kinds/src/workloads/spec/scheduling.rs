//! Where a pod may run: selectors, affinity, spreading, tolerations and scheduling gates.

use std::collections::{HashMap, HashSet};

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::later_rules::{LaterRule, LaterRules};
use crate::common::{self, FieldRef};
use crate::rules::{Rules, section};

pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// An `Affinity`.
pub fn affinity(affinity: FieldRef, later: &LaterRules, errors: &mut FieldErrors) {
    if affinity.is_null() {
        return;
    }
    let nodes = affinity.field("nodeAffinity");
    if let Some(selector) = nodes.field(REQUIRED).present() {
        required_nodes(selector, later, errors);
    }
    for term in nodes.field(PREFERRED).elements() {
        weight(term, errors);
        node_term(term.field("preference"), |_, _| {}, errors);
    }
    for terms in ["podAffinity", "podAntiAffinity"].map(|kind| affinity.field(kind)) {
        terms.field(REQUIRED).elements().for_each(|term| pod_term(term, later, errors));
        for weighted in terms.field(PREFERRED).elements() {
            weight(weighted, errors);
            pod_term(weighted.field("podAffinityTerm"), later, errors);
        }
    }
}

pub fn gates(gates: FieldRef, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for gate in gates.elements() {
        let name = gate.value["name"].text();
        errors.check(gate, name, names::qualified_name);
        if !seen.insert(name) {
            errors.duplicate(gate, name);
        }
    }
}

/// Calls `visit` on every `PodAffinityTerm`.
pub fn each_pod_term(spec: FieldRef, mut visit: impl FnMut(FieldRef)) {
    let Some(affinity) = spec.field("affinity").present() else { return };
    for terms in ["podAffinity", "podAntiAffinity"].map(|kind| affinity.field(kind)) {
        terms.field(REQUIRED).elements().for_each(&mut visit);
        terms.field(PREFERRED).elements().for_each(|weighted| visit(weighted.field("podAffinityTerm")));
    }
}

fn weight(term: FieldRef, errors: &mut FieldErrors) {
    if !(1..=100).contains(&term["weight"].number()) {
        errors.invalid(term.field("weight"), term["weight"].number(), "must be in the range 1-100");
    }
}

/// A `NodeSelector`.
pub fn node_selector(selector: FieldRef, errors: &mut FieldErrors) {
    required_nodes(selector, &LaterRules::default(), errors);
}

fn required_nodes(selector: FieldRef, later: &LaterRules, errors: &mut FieldErrors) {
    let terms = selector.field("nodeSelectorTerms");
    errors.need_because(terms, "must have at least one node selector term");
    let check_value = |value: FieldRef, errors: &mut FieldErrors| {
        later.check(LaterRule::NodeLabelValues, errors, |errors| errors.spelled(value, names::label_value));
    };
    terms.elements().for_each(|term| node_term(term, check_value, errors));
}

/// A `NodeSelectorRequirement` on labels, but for the spelling of its values.
fn node_requirement(requirement: FieldRef, errors: &mut FieldErrors) {
    let operator = requirement.field("operator");
    let values = requirement.field("values");
    match (operator.text(), values.items().len()) {
        ("In" | "NotIn", 1..) | ("Exists" | "DoesNotExist", 0) | ("Gt" | "Lt", 1) => {}
        ("In" | "NotIn", _) => errors.required(values, "must be specified when `operator` is 'In' or 'NotIn'"),
        ("Exists" | "DoesNotExist", _) => {
            errors.forbidden(values, "may not be specified when `operator` is 'Exists' or 'DoesNotExist'");
        }
        ("Gt" | "Lt", _) => errors.required(values, "must be specified single value when `operator` is 'Lt' or 'Gt'"),
        _ => errors.refuse_text(operator, "not a valid selector operator"),
    }
    errors.spelled(requirement.field("key"), names::qualified_name);
}

fn node_term(term: FieldRef, check_value: impl Fn(FieldRef, &mut FieldErrors), errors: &mut FieldErrors) {
    for requirement in term.field("matchExpressions").elements() {
        node_requirement(requirement, errors);
        requirement.field("values").elements().for_each(|value| check_value(value, errors));
    }
    for requirement in term.field("matchFields").elements() {
        let [key, operator, values] = ["key", "operator", "values"].map(|name| requirement.field(name));
        if !matches!(operator.text(), "In" | "NotIn") {
            errors.refuse_text(operator, "not a valid selector operator");
        } else if values.items().len() != 1 {
            errors
                .required(values, "must be only one value when `operator` is 'In' or 'NotIn' for node field selector");
        }
        if key.text() == "metadata.name" {
            values.elements().for_each(|name| errors.spelled(name, names::dns_subdomain));
        } else {
            errors.refuse_text(key, "not a valid field selector key");
        }
    }
}

fn pod_term(term: FieldRef, later: &LaterRules, errors: &mut FieldErrors) {
    later.check(LaterRule::AffinitySelectors, errors, |errors| {
        common::label_selector(term.field("labelSelector"), errors);
        common::label_selector(term.field("namespaceSelector"), errors);
    });
    for namespace in term["namespaces"].items() {
        errors.check(term.field("namespace"), namespace.text(), names::dns_label);
    }
    label_keys(term, errors);
    errors.need_because(term.field("topologyKey"), "can not be empty");
    errors.spelled(term.field("topologyKey"), names::qualified_name);
}

/// The keys whose values a term or a constraint takes from the pod's own labels.
fn label_keys(term: FieldRef, errors: &mut FieldErrors) {
    let selector = &term["labelSelector"];
    let matching = term.field("matchLabelKeys");
    for keys in [matching, term.field("mismatchLabelKeys")].into_iter().filter_map(FieldRef::present) {
        if selector.is_null() {
            errors.forbidden(keys, "must not be specified when labelSelector is not set");
        } else {
            keys.elements().for_each(|key| errors.spelled(key, names::qualified_name));
        }
    }
    if matching.is_null() {
        return;
    }
    // A pod's selector has had one expression added for each key, so only a second use is the writer's.
    let positions: HashMap<_, _> = matching.items().iter().map(ValueExt::text).zip(0_usize..).collect();
    let mut used: HashSet<_> = selector["matchLabels"].entries().map(|(key, _)| key.as_str()).collect();
    for key in selector["matchExpressions"].items().iter().map(|expression| expression["key"].text()) {
        if let (false, Some(index)) = (used.insert(key), positions.get(key)) {
            errors.invalid(format_args!("{term}[{index}]"), key, "exists in both matchLabelKeys and labelSelector");
        }
    }
    let mismatching: HashSet<_> = term["mismatchLabelKeys"].items().iter().collect();
    for key in matching.elements().filter(|key| mismatching.contains(key.value)) {
        errors.refuse(key, "exists in both matchLabelKeys and mismatchLabelKeys");
    }
}

pub fn spreading(constraints: FieldRef, later: &LaterRules, errors: &mut FieldErrors) {
    fn identity(constraint: &Value) -> [&str; 2] {
        ["topologyKey", "whenUnsatisfiable"].map(|key| constraint[key].text())
    }
    // A repeat is blamed on the earlier of the two.
    let last_use: HashMap<_, _> = constraints.value.items().iter().map(identity).zip(0_usize..).collect();
    for (index, constraint) in constraints.elements().enumerate() {
        let [skew, action, domains] = ["maxSkew", "whenUnsatisfiable", "minDomains"].map(|name| constraint.field(name));
        if skew.number() <= 0 {
            errors.invalid(skew, skew.number(), "must be greater than zero");
        }
        errors.need_because(constraint.field("topologyKey"), "can not be empty");
        errors.one_of(action, action.text(), &["DoNotSchedule", "ScheduleAnyway"]);
        let pair = identity(constraint.value);
        if last_use[&pair] != index {
            errors.duplicate(constraint.field("{topologyKey, whenUnsatisfiable}"), format!("{{{}}}", pair.join(", ")));
        }
        if !domains.is_null() && domains.number() <= 0 {
            errors.refuse(domains, "must be greater than zero");
        }
        if !domains.is_null() && action.text() != "DoNotSchedule" {
            let why = format_args!("can only use minDomains if whenUnsatisfiable=DoNotSchedule, not {}", action.text());
            errors.refuse(domains, why);
        }
        for policy in ["nodeAffinityPolicy", "nodeTaintsPolicy"] {
            errors.choice_if_set(constraint.field(policy), &["Honor", "Ignore"]);
        }
        later.check(LaterRule::SpreadingLabelKeys, errors, |errors| label_keys(constraint, errors));
        later.check(LaterRule::SpreadingSelectors, errors, |errors| {
            common::label_selector(constraint.field("labelSelector"), errors);
        });
    }
}

/// A list of `Toleration`.
pub fn tolerations(tolerations: FieldRef, errors: &mut FieldErrors) {
    for toleration in tolerations.elements() {
        let [key, operator, effect] = ["key", "operator", "effect"].map(|name| toleration.field(name));
        let value = toleration["value"].text();
        errors.spelled_if_set(key, names::qualified_name);
        if key.is_null() && operator.text() != "Exists" {
            let why = "operator must be Exists when `key` is empty, which means \"match all values and all keys\"";
            errors.invalid(operator, operator.text(), why);
        }
        if !toleration["tolerationSeconds"].is_null() && effect.text() != "NoExecute" {
            errors.invalid(effect, effect.text(), "effect must be 'NoExecute' when `tolerationSeconds` is set");
        }
        match operator.text() {
            "" | "Equal" => errors.check_joined(operator, value, ";", names::label_value),
            "Exists" if !value.is_empty() => {
                errors.invalid(operator, value, "value must be empty when `operator` is 'Exists'");
            }
            other => errors.one_of(operator, other, &["Equal", "Exists"]),
        }
        errors.choice_if_set(effect, &["NoSchedule", "PreferNoSchedule", "NoExecute"]);
    }
}

/// Gives `spec` the node affinity of `other`, so that a comparison of the two passes over it.
pub fn take_node_affinity(spec: &mut Value, other: &Value) {
    section(spec, "affinity").set("nodeAffinity", other["affinity"]["nodeAffinity"].clone());
    if other["affinity"].is_null() && spec["affinity"].entries().next().is_none() {
        spec.take_field("affinity");
    }
}
