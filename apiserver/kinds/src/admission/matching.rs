//! The rules and selectors by which webhooks, policies and bindings choose requests.

use std::collections::HashSet;

use keelson_model::status::Causes;
use keelson_model::{Fields, names};
use serde_json::{Map, Value};

use super::{Phase, choice};
use crate::common::{Place, label_selector};

const SELECTORS: [&str; 2] = ["namespaceSelector", "objectSelector"];
const POLICY_RULES: [&str; 2] = ["resourceRules", "excludeResourceRules"];

/// For a webhook or a `MatchResources`.
pub fn fill_defaults(criteria: &mut Value) {
    criteria.or_set("matchPolicy", "Equivalent");
    SELECTORS.iter().for_each(|key| criteria.or_set(key, Map::new()));
    for key in POLICY_RULES.into_iter().chain(["rules"]) {
        let rules = criteria.get_mut(key).into_iter().flat_map(Fields::items_mut);
        rules.for_each(|rule| rule.or_set("scope", "*"));
    }
}

pub fn check_match_policy(criteria: Place, causes: &mut Causes) {
    choice(criteria.field("matchPolicy"), &["Equivalent", "Exact"], causes);
}

pub fn check_selectors(criteria: Place, causes: &mut Causes) {
    SELECTORS.iter().for_each(|key| label_selector(criteria.field(key), causes));
}

/// A policy's or a binding's `MatchResources`.
pub fn check_criteria(criteria: Place, phase: Phase, causes: &mut Causes) {
    check_match_policy(criteria, causes);
    check_selectors(criteria, causes);
    for key in POLICY_RULES {
        for rule in criteria.field(key).each() {
            let mut seen = HashSet::new();
            for name in rule.field("resourceNames").each() {
                causes.check(name, name.text(), names::path_segment);
                if !seen.insert(name.text().to_owned()) {
                    causes.duplicate(name, name.text());
                }
            }
            check_rule(rule, causes);
        }
    }
    if phase == Phase::Mutating {
        for operation in criteria["resourceRules"].items().iter().flat_map(|rule| rule["operations"].items()) {
            let field = format_args!("{criteria}.resourceRules.operations");
            causes.one_of(field, operation.text(), &["*", "CONNECT", "CREATE", "UPDATE"]);
        }
    }
}

pub fn check_rule(rule: Place, causes: &mut Causes) {
    check_list(rule.field("operations"), "operations", causes);
    for operation in rule.field("operations").each() {
        choice(operation, &["*", "CONNECT", "CREATE", "DELETE", "UPDATE"], causes);
    }
    check_list(rule.field("apiGroups"), "API groups", causes);
    check_list(rule.field("apiVersions"), "API versions", causes);
    for version in rule.field("apiVersions").each().filter(|version| version.text().is_empty()) {
        causes.required(version, "");
    }
    check_resources(rule.field("resources"), causes);
    choice(rule.field("scope"), &["*", "Cluster", "Namespaced"], causes);
}

fn check_list(list: Place, plural: &str, causes: &mut Causes) {
    if list.items().is_empty() {
        causes.required(list, "");
    } else if list.items().len() > 1 && list.items().iter().any(|each| each == "*") {
        causes.invalid(list, list.items(), format_args!("if '*' is present, must not specify other {plural}"));
    }
}

/// An entry may not repeat what a wildcard covers. Like upstream, this finds that only in some orders.
fn check_resources(resources: Place, causes: &mut Causes) {
    let mut earlier = HashSet::new();
    for entry in resources.each() {
        let text = entry.value.text();
        if text.is_empty() {
            causes.required(entry, "");
        } else if let Some((resource, subresource)) = text.split_once('/') {
            for wider in [format!("{resource}/*"), format!("*/{subresource}")] {
                if earlier.contains(wider.as_str()) {
                    causes.invalid(entry, text, format!("if '{wider:.300}' is present, must not specify {text:.300}"));
                }
            }
        }
        earlier.insert(text);
    }
    let all = resources.items();
    let last_plain = all.iter().map(Fields::text).rfind(|text| !text.is_empty() && !text.contains('/'));
    if all.is_empty() {
        causes.required(resources, "");
    } else if all.len() > 1 && earlier.contains("*/*") {
        causes.invalid(resources, all, "if '*/*' is present, must not specify other resources");
    } else if earlier.contains("*") && last_plain != Some("*") {
        causes.invalid(resources, all, "if '*' is present, must not specify other resources without subresources");
    }
}
