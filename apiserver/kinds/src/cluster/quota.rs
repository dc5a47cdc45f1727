//! ResourceQuotas: the most that a namespace may use in all.

use std::collections::BTreeSet;

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::resources::{is_standard_quota_resource, resource_amount, resource_name, round_resources};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::Rules;
use crate::{Change, Strategy, metadata};

/// The scopes that take no values.
const PLAIN_SCOPES: [&str; 5] =
    ["Terminating", "NotTerminating", "BestEffort", "NotBestEffort", "CrossNamespacePodAffinity"];

pub struct ResourceQuota;

impl Strategy for ResourceQuota {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn set_defaults(&self, object: &mut Value) {
        ["spec.hard", "status.hard", "status.used"]
            .iter()
            .for_each(|list| round_resources(object, list));
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        let status = FieldRef::new(&object["status"], "status");
        if subresource == "status" {
            return ["hard", "used"].iter().for_each(|list| validate_amounts(status.field(list), errors));
        }
        validate_amounts(spec.field("hard"), errors);
        validate_scopes(spec, errors);
        if old.is_some_and(|old| scopes(&old["spec"]) != scopes(&spec)) {
            errors.invalid("spec.scopes", spec["scopes"].clone(), "field is immutable");
        }
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        common::spec_or_status_reset_fields(subresource)
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::name(),
            Column::new("Request", "What is used and allowed, of all but limits.", |quota| usage(quota, false)),
            Column::new("Limit", "What is used and allowed, of limits.", |quota| usage(quota, true)),
            Column::age(),
        ]
    }
}

fn scopes(spec: &Value) -> BTreeSet<&str> {
    spec["scopes"].items().iter().map(ValueExt::text).collect()
}

fn validate_amounts(list: FieldRef, errors: &mut FieldErrors) {
    for (name, _) in list.entries() {
        resource_name(list.key(name), name, errors);
        if !name.contains('/') && !is_standard_quota_resource(name) {
            errors.invalid(list.key(name), name.as_str(), "must be a standard resource for quota");
        }
        resource_amount(name, list.key(name), errors);
    }
}

fn validate_scopes(spec: FieldRef, errors: &mut FieldErrors) {
    let listed = spec.field("scopes");
    let selector = spec.field("scopeSelector");
    let expressions = selector.field("matchExpressions");
    let scopes = listed.value.items().iter().map(ValueExt::text);
    for scope in scopes.clone() {
        if !is_known(scope) {
            errors.refuse(listed, "unsupported scope");
        }
        if !covers_all(scope, &spec["hard"]) {
            errors.refuse(listed, "unsupported scope applied to resource");
        }
    }
    no_conflicts(listed, scopes, errors);
    let operator_field = expressions.field("operator");
    let values_field = expressions.field("values");
    for expression in expressions.items() {
        let scope = expression["scopeName"].text();
        if !is_known(scope) {
            errors.invalid(expressions.field("scopeName"), scope, "unsupported scope");
        }
        if !covers_all(scope, &spec["hard"]) {
            errors.refuse_typed(
                expressions.with_value(selector.value),
                "core.v1.ScopeSelector",
                "unsupported scope applied to resource",
            );
        }
        let operator = expression["operator"].text();
        if PLAIN_SCOPES.contains(&scope) && operator != "Exists" {
            errors.invalid(
                operator_field,
                operator,
                "must be 'Exists' when scope is any of ResourceQuotaScopeTerminating, \
                 ResourceQuotaScopeNotTerminating, ResourceQuotaScopeBestEffort, ResourceQuotaScopeNotBestEffort or \
                 ResourceQuotaScopeCrossNamespacePodAffinity",
            );
        }
        match (operator, expression["values"].is_null()) {
            ("In" | "NotIn", true) => {
                errors.required(
                    values_field,
                    "must be at least one value when `operator` is 'In' or 'NotIn' for scope selector",
                );
            }
            ("Exists" | "DoesNotExist", false) => {
                let why = "must be no value when `operator` is 'Exist' or 'DoesNotExist' for scope selector";
                errors.invalid(values_field, expression["values"].clone(), why);
            }
            ("In" | "NotIn" | "Exists" | "DoesNotExist", _) => {}
            _ => errors.invalid(operator_field, operator, "not a valid selector operator"),
        }
    }
    let selected = expressions.items().iter().map(|expression| expression["scopeName"].text());
    no_conflicts(expressions.with_value(listed.value), selected, errors);
}

fn is_known(scope: &str) -> bool {
    PLAIN_SCOPES.contains(&scope) || matches!(scope, "PriorityClass" | "VolumeAttributesClass")
}

fn no_conflicts<'a>(place: FieldRef, scopes: impl Iterator<Item = &'a str>, errors: &mut FieldErrors) {
    let scopes: BTreeSet<_> = scopes.collect();
    let pairs = [["BestEffort", "NotBestEffort"], ["Terminating", "NotTerminating"]];
    if pairs.iter().any(|pair| pair.iter().all(|scope| scopes.contains(scope))) {
        errors.refuse(place, "conflicting scopes");
    }
}

fn covers_all(scope: &str, limits: &Value) -> bool {
    !is_known(scope) || limits.entries().all(|(name, _)| covers(scope, name))
}

/// Whether a quota with this scope may limit this resource.
fn covers(scope: &str, resource: &str) -> bool {
    let compute = resource.strip_prefix("requests.").or(resource.strip_prefix("limits.")).unwrap_or(resource);
    match scope {
        _ if !is_standard_quota_resource(resource) => true,
        "BestEffort" => resource == "pods",
        "VolumeAttributesClass" => matches!(resource, "persistentvolumeclaims" | "requests.storage"),
        _ => resource == "pods" || matches!(compute, "cpu" | "memory"),
    }
}

fn usage(quota: &Value, of_limits: bool) -> String {
    let status = &quota["status"];
    let shown = status["hard"].entries().filter(|(name, _)| name.starts_with("limits.") == of_limits);
    let line = |(name, hard): (&String, &Value)| {
        format!("{name}: {}/{}", status["used"][name].as_str().unwrap_or("0"), hard.text())
    };
    shown.map(line).collect::<Vec<_>>().join(", ")
}
