//! Validates the fields that decide where a pod may run: affinity, topology spread, tolerations and scheduling gates.

use std::collections::{HashMap, HashSet};

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::ratchet::{Ratchet, RatchetedRule};
use crate::common::{self, FieldRef};
use crate::fields::ensure_struct;
use crate::rules::FieldChecks;

/// The field of an affinity that holds the terms which a node must satisfy.
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
/// The field of an affinity that holds the weighted terms which the scheduler prefers.
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Validates an `Affinity`. An absent one is valid.
pub fn validate_affinity(affinity: FieldRef, ratchet: &Ratchet, errors: &mut FieldErrors) {
    if affinity.is_null() {
        return;
    }
    let node_affinity = affinity.field("nodeAffinity");
    if let Some(selector) = node_affinity.field(REQUIRED).present() {
        validate_required_node_selector(selector, ratchet, errors);
    }
    for term in node_affinity.field(PREFERRED).elements() {
        validate_weight(term, errors);
        // A preferred term's values need not be label values. An invalid one gets only a warning.
        validate_node_selector_term(term.field("preference"), |_, _| {}, errors);
    }
    for terms in ["podAffinity", "podAntiAffinity"].map(|kind| affinity.field(kind)) {
        for term in terms.field(REQUIRED).elements() {
            validate_pod_affinity_term(term, ratchet, errors);
        }
        for weighted in terms.field(PREFERRED).elements() {
            validate_weight(weighted, errors);
            validate_pod_affinity_term(weighted.field("podAffinityTerm"), ratchet, errors);
        }
    }
}

pub fn validate_scheduling_gates(gates: FieldRef, errors: &mut FieldErrors) {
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
pub fn visit_pod_affinity_terms(spec: FieldRef, mut visit: impl FnMut(FieldRef)) {
    let Some(affinity) = spec.field("affinity").present() else { return };
    for terms in ["podAffinity", "podAntiAffinity"].map(|kind| affinity.field(kind)) {
        for term in terms.field(REQUIRED).elements() {
            visit(term);
        }
        for weighted in terms.field(PREFERRED).elements() {
            visit(weighted.field("podAffinityTerm"));
        }
    }
}

fn validate_weight(term: FieldRef, errors: &mut FieldErrors) {
    if !(1..=100).contains(&term["weight"].number()) {
        errors.invalid(term.field("weight"), term["weight"].number(), "must be in the range 1-100");
    }
}

/// Validates a `NodeSelector` outside a pod, where no rule is ratcheted.
pub fn validate_node_selector(selector: FieldRef, errors: &mut FieldErrors) {
    validate_required_node_selector(selector, &Ratchet::default(), errors);
}

fn validate_required_node_selector(selector: FieldRef, ratchet: &Ratchet, errors: &mut FieldErrors) {
    let terms = selector.field("nodeSelectorTerms");
    errors.require_with_detail(terms, "must have at least one node selector term");
    let check_value = |value: FieldRef, errors: &mut FieldErrors| {
        ratchet.check(RatchetedRule::NodeLabelValues, errors, |errors| errors.check_string(value, names::label_value));
    };
    for term in terms.elements() {
        validate_node_selector_term(term, check_value, errors);
    }
}

/// Validates a `NodeSelectorRequirement` on labels. The caller checks the syntax of each value.
fn validate_node_requirement(requirement: FieldRef, errors: &mut FieldErrors) {
    let operator = requirement.field("operator");
    let values = requirement.field("values");
    match (operator.text(), values.items().len()) {
        ("In" | "NotIn", 1..) | ("Exists" | "DoesNotExist", 0) | ("Gt" | "Lt", 1) => {}
        ("In" | "NotIn", _) => errors.required(values, "must be specified when `operator` is 'In' or 'NotIn'"),
        ("Exists" | "DoesNotExist", _) => {
            errors.forbidden(values, "may not be specified when `operator` is 'Exists' or 'DoesNotExist'");
        }
        ("Gt" | "Lt", _) => errors.required(values, "must be specified single value when `operator` is 'Lt' or 'Gt'"),
        _ => errors.invalid_string(operator, "not a valid selector operator"),
    }
    errors.check_string(requirement.field("key"), names::qualified_name);
}

/// Validates a `NodeSelectorTerm`. `check_value` is applied to each value in its `matchExpressions`.
fn validate_node_selector_term(
    term: FieldRef,
    check_value: impl Fn(FieldRef, &mut FieldErrors),
    errors: &mut FieldErrors,
) {
    for requirement in term.field("matchExpressions").elements() {
        validate_node_requirement(requirement, errors);
        for value in requirement.field("values").elements() {
            check_value(value, errors);
        }
    }
    for requirement in term.field("matchFields").elements() {
        validate_node_field_requirement(requirement, errors);
    }
}

/// Validates a `NodeSelectorRequirement` on fields, which can only compare the node's name with one value.
fn validate_node_field_requirement(requirement: FieldRef, errors: &mut FieldErrors) {
    let key = requirement.field("key");
    let operator = requirement.field("operator");
    let values = requirement.field("values");
    if !matches!(operator.text(), "In" | "NotIn") {
        errors.invalid_string(operator, "not a valid selector operator");
    } else if values.items().len() != 1 {
        let detail = "must be only one value when `operator` is 'In' or 'NotIn' for node field selector";
        errors.required(values, detail);
    }
    if key.text() == "metadata.name" {
        for name in values.elements() {
            errors.check_string(name, names::dns_subdomain);
        }
    } else {
        errors.invalid_string(key, "not a valid field selector key");
    }
}

fn validate_pod_affinity_term(term: FieldRef, ratchet: &Ratchet, errors: &mut FieldErrors) {
    ratchet.check(RatchetedRule::AffinitySelectors, errors, |errors| {
        common::validate_label_selector(term.field("labelSelector"), errors);
        common::validate_label_selector(term.field("namespaceSelector"), errors);
    });
    for namespace in term["namespaces"].items() {
        errors.check(term.field("namespace"), namespace.text(), names::dns_label);
    }
    validate_label_keys(term, errors);
    errors.require_with_detail(term.field("topologyKey"), "can not be empty");
    errors.check_string(term.field("topologyKey"), names::qualified_name);
}

/// Validates `matchLabelKeys` and `mismatchLabelKeys` of a pod affinity term or a topology spread constraint. When a
/// pod is created, its own values for those keys are merged into the `labelSelector`.
fn validate_label_keys(term: FieldRef, errors: &mut FieldErrors) {
    let selector = &term["labelSelector"];
    let matching = term.field("matchLabelKeys");
    for keys in [matching, term.field("mismatchLabelKeys")].into_iter().filter_map(FieldRef::present) {
        if selector.is_null() {
            errors.forbidden(keys, "must not be specified when labelSelector is not set");
        } else {
            for key in keys.elements() {
                errors.check_string(key, names::qualified_name);
            }
        }
    }
    if matching.is_null() {
        return;
    }

    // The merge has added one expression for each key, so only a second use of a key can be the client's.
    let positions: HashMap<_, _> = matching.items().iter().map(ValueExt::text).zip(0_usize..).collect();
    let mut used: HashSet<_> = selector["matchLabels"].entries().map(|(key, _)| key.as_str()).collect();
    for key in selector["matchExpressions"].items().iter().map(|expression| expression["key"].text()) {
        let is_repeat = !used.insert(key);
        if is_repeat && let Some(index) = positions.get(key) {
            errors.invalid(format_args!("{term}[{index}]"), key, "exists in both matchLabelKeys and labelSelector");
        }
    }
    let mismatching: HashSet<_> = term["mismatchLabelKeys"].items().iter().collect();
    for key in matching.elements().filter(|key| mismatching.contains(key.value)) {
        errors.invalid_field(key, "exists in both matchLabelKeys and mismatchLabelKeys");
    }
}

/// Validates a list of `TopologySpreadConstraint`.
pub fn validate_topology_spread(constraints: FieldRef, ratchet: &Ratchet, errors: &mut FieldErrors) {
    /// No two constraints may have the same pair of these.
    fn identity(constraint: &Value) -> [&str; 2] {
        ["topologyKey", "whenUnsatisfiable"].map(|key| constraint[key].text())
    }
    // Upstream reports the earlier of two duplicates.
    let last_use: HashMap<_, _> = constraints.value.items().iter().map(identity).zip(0_usize..).collect();
    for (index, constraint) in constraints.elements().enumerate() {
        let max_skew = constraint.field("maxSkew");
        if max_skew.number() <= 0 {
            errors.invalid(max_skew, max_skew.number(), "must be greater than zero");
        }
        errors.require_with_detail(constraint.field("topologyKey"), "can not be empty");
        errors.check_one_of(constraint.field("whenUnsatisfiable"), &["DoNotSchedule", "ScheduleAnyway"]);
        let pair = identity(constraint.value);
        if last_use[&pair] != index {
            errors.duplicate(constraint.field("{topologyKey, whenUnsatisfiable}"), format!("{{{}}}", pair.join(", ")));
        }
        validate_min_domains(constraint, errors);
        for policy in ["nodeAffinityPolicy", "nodeTaintsPolicy"] {
            errors.one_of_if_set(constraint.field(policy), &["Honor", "Ignore"]);
        }
        ratchet.check(RatchetedRule::TopologySpreadLabelKeys, errors, |errors| validate_label_keys(constraint, errors));
        ratchet.check(RatchetedRule::TopologySpreadSelectors, errors, |errors| {
            common::validate_label_selector(constraint.field("labelSelector"), errors);
        });
    }
}

fn validate_min_domains(constraint: FieldRef, errors: &mut FieldErrors) {
    let Some(min_domains) = constraint.field("minDomains").present() else { return };
    if min_domains.number() <= 0 {
        errors.invalid_field(min_domains, "must be greater than zero");
    }
    let action = constraint["whenUnsatisfiable"].text();
    if action != "DoNotSchedule" {
        let detail = format_args!("can only use minDomains if whenUnsatisfiable=DoNotSchedule, not {action}");
        errors.invalid_field(min_domains, detail);
    }
}

/// Validates a list of `Toleration`. Upstream reports a bad `value` under the field path of `operator`.
pub fn validate_tolerations(tolerations: FieldRef, errors: &mut FieldErrors) {
    for toleration in tolerations.elements() {
        let key = toleration.field("key");
        let operator = toleration.field("operator");
        let effect = toleration.field("effect");
        let value = toleration["value"].text();
        errors.check_if_set(key, names::qualified_name);
        if key.is_null() && operator.text() != "Exists" {
            let detail = "operator must be Exists when `key` is empty, which means \"match all values and all keys\"";
            errors.invalid_string(operator, detail);
        }
        if !toleration["tolerationSeconds"].is_null() && effect.text() != "NoExecute" {
            errors.invalid_string(effect, "effect must be 'NoExecute' when `tolerationSeconds` is set");
        }
        match operator.text() {
            "" | "Equal" => errors.check_joined(operator, value, ";", names::label_value),
            "Exists" if !value.is_empty() => {
                errors.invalid(operator, value, "value must be empty when `operator` is 'Exists'");
            }
            other => errors.one_of(operator, other, &["Equal", "Exists"]),
        }
        errors.one_of_if_set(effect, &["NoSchedule", "PreferNoSchedule", "NoExecute"]);
    }
}

/// Copies the node affinity of `other` into `spec`, so that a comparison of the two specs ignores it.
pub fn copy_node_affinity(spec: &mut Value, other: &Value) {
    ensure_struct(spec, "affinity").set("nodeAffinity", other["affinity"]["nodeAffinity"].clone());
    if other["affinity"].is_null() && spec["affinity"].entries().next().is_none() {
        spec.take_field("affinity");
    }
}
