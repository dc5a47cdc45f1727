//! Validates the spec of an autoscaler, in the form that it has in v2.

use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt, names};
use serde_json::Value;

use crate::cluster::resources::{validate_container_resource_name, validate_non_negative_quantity};
use crate::cluster::shared::validate_ratcheting;
use crate::common::{self, FieldRef};
use crate::rules::FieldChecks;

const MAX_STABILIZATION_SECONDS: i64 = 3600;
const MAX_PERIOD_SECONDS: i64 = 1800;

/// Each type of metric, with the field that describes it. If a metric has several, only the first is validated.
const SOURCES: [(&str, &str); 5] = [
    ("Object", "object"),
    ("External", "external"),
    ("Pods", "pods"),
    ("Resource", "resource"),
    ("ContainerResource", "containerResource"),
];

pub fn validate_spec(spec: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
    let min_replicas = spec["minReplicas"].number();
    let max_replicas = spec["maxReplicas"].number();
    // The gate for scaling to zero is off, so a minimum of zero can be kept but not introduced.
    let floor = if old.is_some_and(|old| old["minReplicas"] == 0) { 0 } else { 1 };
    if min_replicas < floor {
        errors.invalid(spec.field("minReplicas"), min_replicas, format!("must be greater than or equal to {floor}"));
    }
    if max_replicas < 1 {
        errors.invalid(spec.field("maxReplicas"), max_replicas, "must be greater than 0");
    }
    if max_replicas < min_replicas {
        errors.invalid(spec.field("maxReplicas"), max_replicas, "must be greater than or equal to `minReplicas`");
    }
    validate_reference(spec.field("scaleTargetRef"), errors);
    validate_ratcheting(&spec, old, errors, validate_api_versions);
    let metrics = spec.field("metrics");
    for metric in metrics.elements() {
        validate_metric(metric, errors);
    }
    if min_replicas == 0 && !metrics.items().iter().any(|metric| matches!(metric["type"].text(), "Object" | "External"))
    {
        let detail = "must specify at least one Object or External metric to support scaling to zero replicas";
        errors.forbidden(metrics, detail);
    }
    let behavior = spec.field("behavior");
    for rules in ["scaleUp", "scaleDown"].into_iter().filter_map(|name| behavior.field(name).present()) {
        validate_scaling_rules(rules, errors);
    }
}

fn validate_reference(reference: FieldRef, errors: &mut FieldErrors) {
    errors.require_valid(reference.field("kind"), names::path_segment);
    errors.require_valid(reference.field("name"), names::path_segment);
}

fn validate_api_versions(spec: &Value, errors: &mut FieldErrors) {
    let target = &spec["scaleTargetRef"];
    errors.check("spec.scaleTargetRef.apiVersion", target["apiVersion"].text(), |text| {
        common::group_version(text)?;
        let has_group = text.split_once('/').is_some_and(|(group, _)| !group.is_empty());
        names::require(has_group || target["kind"] == "ReplicationController", "apiVersion must specify API group")
    });
    for (index, metric) in spec["metrics"].items().iter().enumerate() {
        let field = format_args!("spec.metrics[{index}].object.describedObject.apiVersion");
        errors.check(field, metric["object"]["describedObject"]["apiVersion"].text(), common::group_version);
    }
}

fn validate_metric(metric: FieldRef, errors: &mut FieldErrors) {
    let metric_type = metric.field("type");
    errors.require_with_detail(metric_type, "must specify a metric source type");
    errors.check_one_of(metric_type, &["ContainerResource", "External", "Object", "Pods", "Resource"]);
    let given: Vec<_> = SOURCES.into_iter().filter(|(_, field)| !metric[field].is_null()).collect();
    if let Some(&(metric_type, field)) = given.first() {
        validate_source(metric_type, metric.field(field), errors);
    }
    let own_field = SOURCES.into_iter().find(|(name, _)| *name == metric_type.text()).map(|(_, field)| field);
    if let Some(field) = own_field
        && metric[field].is_null()
    {
        errors.required(metric.field(field), "must populate information for the given metric source");
    }
    if given.len() > 1 {
        for (_, field) in given {
            if Some(field) != own_field {
                errors.forbidden(metric.field(field), "must populate the given metric source only");
            }
        }
    }
}

fn validate_source(metric_type: &str, source: FieldRef, errors: &mut FieldErrors) {
    match metric_type {
        "Object" => {
            validate_reference(source.field("describedObject"), errors);
            validate_metric_name(source, errors);
        }
        "Pods" | "External" => validate_metric_name(source, errors),
        "Resource" => {
            errors.require_with_detail(source.field("name"), "must specify a resource name");
        }
        _ => validate_container_resource(source, errors),
    }
    let target = source.field("target");
    validate_target(target, errors);
    validate_target_fits_source(metric_type, target, errors);
}

fn validate_metric_name(source: FieldRef, errors: &mut FieldErrors) {
    let metric = source.field("metric");
    if errors.require_with_detail(metric.field("name"), "must specify a metric name") {
        errors.check_string(metric.field("name"), names::path_segment);
    }
}

fn validate_container_resource(source: FieldRef, errors: &mut FieldErrors) {
    let name = source.field("name");
    if errors.require_with_detail(name, "must specify a resource name") {
        validate_container_resource_name(name, name.text(), errors);
    }
    let container = source.field("container");
    if errors.require_with_detail(container, "must specify a container") {
        errors.check_string(container, names::dns_label);
    }
}

/// Each type of metric takes its target in one or two of the forms `value`, `averageValue` and `averageUtilization`.
fn validate_target_fits_source(metric_type: &str, target: FieldRef, errors: &mut FieldErrors) {
    let value = target.field("value");
    let average = target.field("averageValue");
    let utilization = target.field("averageUtilization");
    match metric_type {
        "Pods" => {
            if average.is_null() {
                errors.required(average, "must specify a positive target averageValue");
            }
        }
        "Object" => {
            if average.is_null() && value.is_null() {
                errors.required(average, "must set either a target value or averageValue");
            }
        }
        "External" => {
            if !average.is_null() {
                errors.forbid_if_set(value, "may not set both a target value for metric and a per-pod target");
            } else if value.is_null() {
                errors.required(average, "must set either a target value for metric or a per-pod target");
            }
        }
        _ => {
            if !utilization.is_null() {
                errors.forbid_if_set(average, "may not set both a target raw value and a target utilization");
            } else if average.is_null() {
                errors.required(utilization, "must set either a target raw value or a target utilization");
            }
        }
    }
}

fn validate_target(target: FieldRef, errors: &mut FieldErrors) {
    let target_type = target.field("type");
    errors.require_with_detail(target_type, "must specify a metric target type");
    if !matches!(target_type.text(), "Utilization" | "Value" | "AverageValue") {
        errors.invalid_string(target_type, "must be either Utilization, Value, or AverageValue");
    }
    for amount in ["value", "averageValue"].into_iter().filter_map(|name| target.field(name).present()) {
        if Quantity::of(&amount) <= Quantity::default() {
            errors.invalid_string(amount, "must be positive");
        }
    }
    if let Some(percent) = target["averageUtilization"].as_i64()
        && percent < 1
    {
        errors.invalid(target.field("averageUtilization"), percent, "must be greater than 0");
    }
}

/// Validates `HPAScalingRules`, which say how fast an autoscaler may scale in one direction.
fn validate_scaling_rules(rules: FieldRef, errors: &mut FieldErrors) {
    let window = rules.field("stabilizationWindowSeconds");
    if window.number() < 0 {
        errors.invalid_field(window, "must be greater than or equal to zero");
    }
    validate_at_most(window, MAX_STABILIZATION_SECONDS, errors);
    errors.one_of_if_set(rules.field("selectPolicy"), &["Disabled", "Max", "Min"]);
    let policies = rules.field("policies");
    errors.require_with_detail(policies, "must specify at least one Policy");
    for policy in policies.elements() {
        errors.check_one_of(policy.field("type"), &["Percent", "Pods"]);
        for field in [policy.field("value"), policy.field("periodSeconds")] {
            if field.number() < 1 {
                errors.invalid(field, field.number(), "must be greater than zero");
            }
        }
        validate_at_most(policy.field("periodSeconds"), MAX_PERIOD_SECONDS, errors);
    }
    validate_non_negative_quantity(rules.field("tolerance"), errors);
}

fn validate_at_most(field: FieldRef, max: i64, errors: &mut FieldErrors) {
    if field.number() > max {
        errors.invalid_field(field, format!("must be less than or equal to {max}"));
    }
}
