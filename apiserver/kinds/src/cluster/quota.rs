//! ResourceQuotas, which cap what a namespace may use in total. [`crate::quota`] says what each object counts for.

use std::collections::BTreeSet;

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::resources::{
    is_standard_quota_resource, round_resources, validate_resource_name, validate_resource_quantity,
};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::strings;
use crate::rules::FieldChecks;
use crate::{Change, Strategy, metadata};

/// The scopes that take no values, and so only the operator `Exists`.
const VALUELESS_SCOPES: [&str; 5] =
    ["Terminating", "NotTerminating", "BestEffort", "NotBestEffort", "CrossNamespacePodAffinity"];

pub struct ResourceQuota;

impl Strategy for ResourceQuota {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn set_defaults(&self, object: &mut Value) {
        for path in ["spec.hard", "status.hard", "status.used"] {
            round_resources(object, path);
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        let status = FieldRef::new(&object["status"], "status");
        if subresource == "status" {
            validate_amounts(status.field("hard"), errors);
            validate_amounts(status.field("used"), errors);
            return;
        }
        validate_amounts(spec.field("hard"), errors);
        validate_scopes(spec, errors);
        validate_scope_selector(spec, errors);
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
            Column::new("Request", "What is used and allowed, of all but limits.", |quota| {
                usage_text(quota, |name| !name.starts_with("limits."))
            }),
            Column::new("Limit", "What is used and allowed, of limits.", |quota| {
                usage_text(quota, |name| name.starts_with("limits."))
            }),
            Column::age(),
        ]
    }
}

fn scopes(spec: &Value) -> BTreeSet<&str> {
    strings(&spec["scopes"]).collect()
}

fn validate_amounts(list: FieldRef, errors: &mut FieldErrors) {
    for (name, _) in list.entries() {
        validate_resource_name(list.key(name), name, errors);
        if !name.contains('/') && !is_standard_quota_resource(name) {
            errors.invalid(list.key(name), name.as_str(), "must be a standard resource for quota");
        }
        validate_resource_quantity(name, list.key(name), errors);
    }
}

fn validate_scopes(spec: FieldRef, errors: &mut FieldErrors) {
    let listed = spec.field("scopes");
    for scope in strings(&listed) {
        if !is_known_scope(scope) {
            errors.invalid_field(listed, "unsupported scope");
        }
        if !scope_allows_all(scope, &spec["hard"]) {
            errors.invalid_field(listed, "unsupported scope applied to resource");
        }
    }
    validate_no_conflicts(listed, strings(&listed), errors);
}

/// Upstream's field paths for these errors lack the expression's index.
fn validate_scope_selector(spec: FieldRef, errors: &mut FieldErrors) {
    let selector = spec.field("scopeSelector");
    let expressions = selector.field("matchExpressions");
    for expression in expressions.items() {
        let scope = expression["scopeName"].text();
        if !is_known_scope(scope) {
            errors.invalid(expressions.field("scopeName"), scope, "unsupported scope");
        }
        if !scope_allows_all(scope, &spec["hard"]) {
            let detail = "unsupported scope applied to resource";
            errors.invalid_struct(expressions.with_value(selector.value), "core.v1.ScopeSelector", detail);
        }
        validate_scope_operator(expressions.with_value(expression), errors);
    }
    let selected = expressions.items().iter().map(|expression| expression["scopeName"].text());
    // Upstream shows `scopes` here, although the conflict is in the selector.
    validate_no_conflicts(expressions.with_value(&spec["scopes"]), selected, errors);
}

fn validate_scope_operator(expression: FieldRef, errors: &mut FieldErrors) {
    let operator = expression.field("operator");
    if VALUELESS_SCOPES.contains(&expression["scopeName"].text()) && operator.text() != "Exists" {
        let detail = "must be 'Exists' when scope is any of ResourceQuotaScopeTerminating, \
                      ResourceQuotaScopeNotTerminating, ResourceQuotaScopeBestEffort, ResourceQuotaScopeNotBestEffort \
                      or ResourceQuotaScopeCrossNamespacePodAffinity";
        errors.invalid_string(operator, detail);
    }
    let values = expression.field("values");
    match operator.text() {
        "In" | "NotIn" if values.is_null() => {
            errors.required(values, "must be at least one value when `operator` is 'In' or 'NotIn' for scope selector");
        }
        "Exists" | "DoesNotExist" if !values.is_null() => {
            let detail = "must be no value when `operator` is 'Exist' or 'DoesNotExist' for scope selector";
            errors.invalid_field(values, detail);
        }
        "In" | "NotIn" | "Exists" | "DoesNotExist" => {}
        _ => errors.invalid_string(operator, "not a valid selector operator"),
    }
}

fn is_known_scope(scope: &str) -> bool {
    VALUELESS_SCOPES.contains(&scope) || matches!(scope, "PriorityClass" | "VolumeAttributesClass")
}

/// No quota may have both a scope and its opposite.
fn validate_no_conflicts<'a>(field: FieldRef, scopes: impl Iterator<Item = &'a str>, errors: &mut FieldErrors) {
    let scopes: BTreeSet<_> = scopes.collect();
    let pairs = [["BestEffort", "NotBestEffort"], ["Terminating", "NotTerminating"]];
    if pairs.iter().any(|pair| pair.iter().all(|scope| scopes.contains(scope))) {
        errors.invalid_field(field, "conflicting scopes");
    }
}

/// An unknown scope passes, because it has been reported already.
fn scope_allows_all(scope: &str, limits: &Value) -> bool {
    !is_known_scope(scope) || limits.entries().all(|(name, _)| scope_allows(scope, name))
}

/// Whether a quota with this scope may limit this resource.
fn scope_allows(scope: &str, resource: &str) -> bool {
    let compute = resource.strip_prefix("requests.").or(resource.strip_prefix("limits.")).unwrap_or(resource);
    match scope {
        _ if !is_standard_quota_resource(resource) => true,
        "BestEffort" => resource == "pods",
        "VolumeAttributesClass" => matches!(resource, "persistentvolumeclaims" | "requests.storage"),
        _ => resource == "pods" || matches!(compute, "cpu" | "memory"),
    }
}

/// A table cell such as `cpu: 1/4, pods: 2/10`, for the resource names that `is_shown` accepts.
fn usage_text(quota: &Value, is_shown: fn(&str) -> bool) -> String {
    let status = &quota["status"];
    let shown = status["hard"].entries().filter(|(name, _)| is_shown(name));
    let line = |(name, hard): (&String, &Value)| {
        format!("{name}: {}/{}", status["used"][name].as_str().unwrap_or("0"), hard.text())
    };
    shown.map(line).collect::<Vec<_>>().join(", ")
}
