//! What makes the spec of an autoscaler valid, in the shape of v2.

use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt, names};
use serde_json::Value;

use crate::cluster::resources::{container_resource_name, not_negative_amount};
use crate::cluster::steps::excusing_stored;
use crate::common::{self, FieldRef};
use crate::rules::Rules;

/// Each type of metric with its field. If several are given, only the first of these is looked into.
const SOURCES: [(&str, &str); 5] = [
    ("Object", "object"),
    ("External", "external"),
    ("Pods", "pods"),
    ("Resource", "resource"),
    ("ContainerResource", "containerResource"),
];

pub fn validate_spec(spec: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
    let least = spec["minReplicas"].number();
    let most = spec["maxReplicas"].number();
    // Scaling to zero is off, so a minimum of zero can be kept but not introduced.
    let floor = i64::from(!old.is_some_and(|old| old["minReplicas"] == 0));
    if least < floor {
        errors.invalid(spec.field("minReplicas"), least, format!("must be greater than or equal to {floor}"));
    }
    if most < 1 {
        errors.invalid(spec.field("maxReplicas"), most, "must be greater than 0");
    }
    if most < least {
        errors.invalid(spec.field("maxReplicas"), most, "must be greater than or equal to `minReplicas`");
    }
    validate_reference(spec.field("scaleTargetRef"), errors);
    excusing_stored(&spec, old, errors, validate_api_versions);
    let metrics = spec.field("metrics");
    metrics.elements().for_each(|metric| validate_metric(metric, errors));
    if least == 0 && !metrics.items().iter().any(|metric| matches!(metric["type"].text(), "Object" | "External")) {
        errors.forbidden(
            metrics,
            "must specify at least one Object or External metric to support scaling to zero replicas",
        );
    }
    let behavior = spec.field("behavior");
    for rules in ["scaleUp", "scaleDown"].into_iter().filter_map(|name| behavior.field(name).present()) {
        validate_pace(rules, errors);
    }
}

fn validate_reference(reference: FieldRef, errors: &mut FieldErrors) {
    errors.need_spelled(reference.field("kind"), names::path_segment);
    errors.need_spelled(reference.field("name"), names::path_segment);
}

fn validate_api_versions(spec: &Value, errors: &mut FieldErrors) {
    let check = common::group_version;
    let target = &spec["scaleTargetRef"];
    errors.check("spec.scaleTargetRef.apiVersion", target["apiVersion"].text(), |text| {
        check(text)?;
        let has_group = text.split_once('/').is_some_and(|(group, _)| !group.is_empty());
        names::require(has_group || target["kind"] == "ReplicationController", "apiVersion must specify API group")
    });
    for (index, metric) in spec["metrics"].items().iter().enumerate() {
        let field = format_args!("spec.metrics[{index}].object.describedObject.apiVersion");
        errors.check(field, metric["object"]["describedObject"]["apiVersion"].text(), check);
    }
}

fn validate_metric(metric: FieldRef, errors: &mut FieldErrors) {
    let kind = metric.field("type");
    errors.need_because(kind, "must specify a metric source type");
    errors.one_of(kind, kind.text(), &["ContainerResource", "External", "Object", "Pods", "Resource"]);
    let given: Vec<_> = SOURCES.into_iter().filter(|(_, field)| !metric[field].is_null()).collect();
    if let Some(&(kind, field)) = given.first() {
        validate_source(kind, metric.field(field), errors);
    }
    let Some((_, own)) = SOURCES.into_iter().find(|(name, _)| *name == kind.text()) else {
        return extra_sources(metric, "", given.len(), errors);
    };
    if metric[own].is_null() {
        errors.required(metric.field(own), "must populate information for the given metric source");
    }
    extra_sources(metric, own, given.len(), errors);
}

fn extra_sources(metric: FieldRef, own: &str, count: usize, errors: &mut FieldErrors) {
    for (_, field) in SOURCES.into_iter().filter(|(_, field)| count > 1 && *field != own) {
        errors.ban(metric.field(field), "must populate the given metric source only");
    }
}

fn validate_source(kind: &str, source: FieldRef, errors: &mut FieldErrors) {
    let name = source.field("name");
    if kind == "Object" {
        validate_reference(source.field("describedObject"), errors);
    }
    if !kind.ends_with("Resource") {
        let metric = source.field("metric");
        if errors.need_because(metric.field("name"), "must specify a metric name") {
            errors.spelled(metric.field("name"), names::path_segment);
        }
    } else if errors.need_because(name, "must specify a resource name") && kind == "ContainerResource" {
        container_resource_name(name, name.text(), errors);
    }
    if kind == "ContainerResource" && errors.need_because(source.field("container"), "must specify a container") {
        errors.spelled(source.field("container"), names::dns_label);
    }
    let target = source.field("target");
    validate_target(target, errors);
    // The usual form of the target, the other one that this source can take, and what to say of neither and of both.
    let (usual, other, neither, both) = match kind {
        "Pods" => ("averageValue", "averageValue", "must specify a positive target averageValue", None),
        "Object" => ("averageValue", "value", "must set either a target value or averageValue", None),
        "External" => (
            "averageValue",
            "value",
            "must set either a target value for metric or a per-pod target",
            Some("may not set both a target value for metric and a per-pod target"),
        ),
        _ => (
            "averageUtilization",
            "averageValue",
            "must set either a target raw value or a target utilization",
            Some("may not set both a target raw value and a target utilization"),
        ),
    };
    match (target[usual].is_null(), target[other].is_null(), both) {
        (true, true, _) => errors.required(target.field(usual), neither),
        (false, false, Some(why)) => errors.forbidden(target.field(other), why),
        _ => {}
    }
}

fn validate_target(target: FieldRef, errors: &mut FieldErrors) {
    let form = target.field("type");
    errors.need_because(form, "must specify a metric target type");
    if !matches!(form.text(), "Utilization" | "Value" | "AverageValue") {
        errors.invalid(form, form.text(), "must be either Utilization, Value, or AverageValue");
    }
    for amount in ["value", "averageValue"].into_iter().filter_map(|name| target.field(name).present()) {
        if Quantity::of(&amount) <= Quantity::default() {
            errors.invalid(amount, amount.text(), "must be positive");
        }
    }
    if let Some(percent @ ..1) = target["averageUtilization"].as_i64() {
        errors.invalid(target.field("averageUtilization"), percent, "must be greater than 0");
    }
}

/// How fast it may scale in one direction.
fn validate_pace(rules: FieldRef, errors: &mut FieldErrors) {
    let within = |number: FieldRef, least: i64, most: i64, errors: &mut FieldErrors| match number.number() {
        value if value < least && least == 0 => errors.invalid(number, value, "must be greater than or equal to zero"),
        value if value < least => errors.invalid(number, value, "must be greater than zero"),
        value if value > most => errors.invalid(number, value, format!("must be less than or equal to {most}")),
        _ => {}
    };
    within(rules.field("stabilizationWindowSeconds"), 0, 3600, errors);
    if let Some(choice) = rules.field("selectPolicy").present() {
        errors.one_of(choice, choice.text(), &["Disabled", "Max", "Min"]);
    }
    let policies = rules.field("policies");
    if policies.items().is_empty() {
        errors.required(policies, "must specify at least one Policy");
    }
    for policy in policies.elements() {
        errors.one_of(policy.field("type"), policy["type"].text(), &["Percent", "Pods"]);
        within(policy.field("value"), 1, i64::MAX, errors);
        within(policy.field("periodSeconds"), 1, 1800, errors);
    }
    not_negative_amount(rules.field("tolerance"), errors);
}
