//! The rules and selectors by which webhooks, policies and bindings choose requests.

use std::collections::HashSet;

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::{Map, Value};

use super::{Phase, choice};
use crate::common::{FieldRef, label_selector};

const SELECTORS: [&str; 2] = ["namespaceSelector", "objectSelector"];
const POLICY_RULES: [&str; 2] = ["resourceRules", "excludeResourceRules"];

/// For a webhook or a `MatchResources`.
pub fn set_defaults(criteria: &mut Value) {
    criteria.set_default("matchPolicy", "Equivalent");
    SELECTORS.iter().for_each(|key| criteria.set_default(key, Map::new()));
    for key in POLICY_RULES.into_iter().chain(["rules"]) {
        let rules = criteria.get_mut(key).into_iter().flat_map(ValueExt::items_mut);
        rules.for_each(|rule| rule.set_default("scope", "*"));
    }
}

pub fn check_match_policy(criteria: FieldRef, errors: &mut FieldErrors) {
    choice(criteria.field("matchPolicy"), &["Equivalent", "Exact"], errors);
}

pub fn check_selectors(criteria: FieldRef, errors: &mut FieldErrors) {
    SELECTORS.iter().for_each(|key| label_selector(criteria.field(key), errors));
}

/// A policy's or a binding's `MatchResources`.
pub fn check_criteria(criteria: FieldRef, phase: Phase, errors: &mut FieldErrors) {
    check_match_policy(criteria, errors);
    check_selectors(criteria, errors);
    for key in POLICY_RULES {
        for rule in criteria.field(key).elements() {
            let mut seen = HashSet::new();
            for name in rule.field("resourceNames").elements() {
                errors.check(name, name.text(), names::path_segment);
                if !seen.insert(name.text().to_owned()) {
                    errors.duplicate(name, name.text());
                }
            }
            check_rule(rule, errors);
        }
    }
    if phase == Phase::Mutating {
        for operation in criteria["resourceRules"].items().iter().flat_map(|rule| rule["operations"].items()) {
            let field = format_args!("{criteria}.resourceRules.operations");
            errors.one_of(field, operation.text(), &["*", "CONNECT", "CREATE", "UPDATE"]);
        }
    }
}

pub fn check_rule(rule: FieldRef, errors: &mut FieldErrors) {
    check_list(rule.field("operations"), "operations", errors);
    for operation in rule.field("operations").elements() {
        choice(operation, &["*", "CONNECT", "CREATE", "DELETE", "UPDATE"], errors);
    }
    check_list(rule.field("apiGroups"), "API groups", errors);
    check_list(rule.field("apiVersions"), "API versions", errors);
    for version in rule.field("apiVersions").elements().filter(|version| version.text().is_empty()) {
        errors.required(version, "");
    }
    check_resources(rule.field("resources"), errors);
    choice(rule.field("scope"), &["*", "Cluster", "Namespaced"], errors);
}

fn check_list(list: FieldRef, plural: &str, errors: &mut FieldErrors) {
    if list.items().is_empty() {
        errors.required(list, "");
    } else if list.items().len() > 1 && list.items().iter().any(|each| each == "*") {
        errors.invalid(list, list.items(), format_args!("if '*' is present, must not specify other {plural}"));
    }
}

/// An entry may not repeat what a wildcard covers. Like upstream, this finds that only in some orders.
fn check_resources(resources: FieldRef, errors: &mut FieldErrors) {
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
    let all = resources.items();
    let last_plain = all.iter().map(ValueExt::text).rfind(|text| !text.is_empty() && !text.contains('/'));
    if all.is_empty() {
        errors.required(resources, "");
    } else if all.len() > 1 && earlier.contains("*/*") {
        errors.invalid(resources, all, "if '*/*' is present, must not specify other resources");
    } else if earlier.contains("*") && last_plain != Some("*") {
        errors.invalid(resources, all, "if '*' is present, must not specify other resources without subresources");
    }
}
