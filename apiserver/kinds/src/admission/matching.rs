//! The rules and selectors by which webhooks, policies and bindings choose requests.

use std::collections::HashSet;

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::{Map, Value};

use super::Phase;
use crate::common::{FieldRef, validate_label_selector};
use crate::fields::list_mut;
use crate::rules::FieldChecks;

const SELECTORS: [&str; 2] = ["namespaceSelector", "objectSelector"];
const POLICY_RULES: [&str; 2] = ["resourceRules", "excludeResourceRules"];

/// Defaults a webhook or a `MatchResources`, which have the same fields for choosing requests.
pub fn set_defaults(criteria: &mut Value) {
    criteria.set_default("matchPolicy", "Equivalent");
    for key in &SELECTORS {
        criteria.set_default(key, Map::new());
    }
    for key in ["resourceRules", "excludeResourceRules", "rules"] {
        for rule in list_mut(criteria, key) {
            rule.set_default("scope", "*");
        }
    }
}

pub fn validate_match_policy(criteria: FieldRef, errors: &mut FieldErrors) {
    errors.check_one_of(criteria.field("matchPolicy"), &["Equivalent", "Exact"]);
}

pub fn validate_selectors(criteria: FieldRef, errors: &mut FieldErrors) {
    for key in &SELECTORS {
        validate_label_selector(criteria.field(key), errors);
    }
}

/// Validates a policy's or a binding's `MatchResources`.
pub fn validate_match_resources(criteria: FieldRef, phase: Phase, errors: &mut FieldErrors) {
    validate_match_policy(criteria, errors);
    validate_selectors(criteria, errors);
    for key in POLICY_RULES {
        for rule in criteria.field(key).elements() {
            let mut seen = HashSet::new();
            for name in rule.field("resourceNames").elements() {
                errors.check_string(name, names::path_segment);
                if !seen.insert(name.text().to_owned()) {
                    errors.duplicate(name, name.text());
                }
            }
            validate_rule(rule, errors);
        }
    }
    // A mutating policy may not name `DELETE`, which has no object to mutate.
    if phase == Phase::Mutating {
        for operation in criteria["resourceRules"].items().iter().flat_map(|rule| rule["operations"].items()) {
            let field = format_args!("{criteria}.resourceRules.operations");
            errors.one_of(field, operation.text(), &["*", "CONNECT", "CREATE", "UPDATE"]);
        }
    }
}

/// Validates a `RuleWithOperations`.
pub fn validate_rule(rule: FieldRef, errors: &mut FieldErrors) {
    validate_wildcard_list(rule.field("operations"), "operations", errors);
    for operation in rule.field("operations").elements() {
        errors.check_one_of(operation, &["*", "CONNECT", "CREATE", "DELETE", "UPDATE"]);
    }
    validate_wildcard_list(rule.field("apiGroups"), "API groups", errors);
    validate_wildcard_list(rule.field("apiVersions"), "API versions", errors);
    for version in rule.field("apiVersions").elements().filter(|version| version.text().is_empty()) {
        errors.required(version, "");
    }
    validate_resources(rule.field("resources"), errors);
    errors.check_one_of(rule.field("scope"), &["*", "Cluster", "Namespaced"]);
}

/// A list must have an entry, and `*` must stand alone.
fn validate_wildcard_list(list: FieldRef, plural: &str, errors: &mut FieldErrors) {
    if list.items().is_empty() {
        errors.required(list, "");
    } else if list.items().len() > 1 && list.items().iter().any(|item| item == "*") {
        errors.invalid(list, list.items(), format_args!("if '*' is present, must not specify other {plural}"));
    }
}

/// An entry may not repeat what a wildcard covers. Like upstream, this finds only some orders of the entries.
fn validate_resources(resources: FieldRef, errors: &mut FieldErrors) {
    let mut earlier = HashSet::new();
    for entry in resources.elements() {
        let text = entry.value.text();
        if text.is_empty() {
            errors.required(entry, "");
        } else if let Some((resource, subresource)) = text.split_once('/') {
            for wider in [format!("{resource}/*"), format!("*/{subresource}")] {
                if earlier.contains(wider.as_str()) {
                    errors.invalid(entry, text, format!("if '{wider:.300}' is present, must not specify {text:.300}"));
                }
            }
        }
        earlier.insert(text);
    }

    // Upstream compares `*` only with the last entry that has no subresource.
    let entries = resources.items();
    let last_without_subresource =
        entries.iter().map(ValueExt::text).rfind(|text| !text.is_empty() && !text.contains('/'));
    if entries.is_empty() {
        errors.required(resources, "");
    } else if entries.len() > 1 && earlier.contains("*/*") {
        errors.invalid(resources, entries, "if '*/*' is present, must not specify other resources");
    } else if earlier.contains("*") && last_without_subresource != Some("*") {
        errors.invalid(resources, entries, "if '*' is present, must not specify other resources without subresources");
    }
}
