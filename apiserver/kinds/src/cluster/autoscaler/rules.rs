//! What makes the spec of an autoscaler valid, in the shape of v2.

use keelson_model::status::Causes;
use keelson_model::{Fields, Quantity, names};
use serde_json::Value;

use crate::cluster::resources::{container_resource_name, not_negative_amount};
use crate::cluster::steps::excusing_stored;
use crate::common::Place;
use crate::rules::Rules;

/// Each type of metric with its field. If several are given, only the first of these is looked into.
const SOURCES: [(&str, &str); 5] = [
    ("Object", "object"),
    ("External", "external"),
    ("Pods", "pods"),
    ("Resource", "resource"),
    ("ContainerResource", "containerResource"),
];

pub fn validate_spec(spec: Place, old: Option<&Value>, causes: &mut Causes) {
    let (least, most) = (spec["minReplicas"].number(), spec["maxReplicas"].number());
    // Scaling to zero is off, so a minimum of zero can be kept but not introduced.
    let floor = i64::from(!old.is_some_and(|old| old["minReplicas"] == 0));
    if least < floor {
        causes.invalid(spec.field("minReplicas"), least, &format!("must be greater than or equal to {floor}"));
    }
    if most < 1 {
        causes.invalid(spec.field("maxReplicas"), most, "must be greater than 0");
    }
    if most < least {
        causes.invalid(spec.field("maxReplicas"), most, "must be greater than or equal to `minReplicas`");
    }
    validate_reference(spec.field("scaleTargetRef"), causes);
    excusing_stored(&spec, old, causes, validate_api_versions);
    let metrics = spec.field("metrics");
    metrics.each().for_each(|metric| validate_metric(metric, causes));
    if least == 0 && !metrics.items().iter().any(|metric| matches!(metric["type"].text(), "Object" | "External")) {
        causes.forbidden(
            metrics,
            "must specify at least one Object or External metric to support scaling to zero replicas",
        );
    }
    let behavior = spec.field("behavior");
    for rules in ["scaleUp", "scaleDown"].into_iter().filter_map(|name| behavior.field(name).present()) {
        validate_pace(rules, causes);
    }
}

fn validate_reference(reference: Place, causes: &mut Causes) {
    causes.need_spelled(reference.field("kind"), names::path_segment);
    causes.need_spelled(reference.field("name"), names::path_segment);
}

fn validate_api_versions(spec: &Value, causes: &mut Causes) {
    let check = |text: &str| if text.matches('/').count() > 1 { Err("must be GROUP/VERSION") } else { Ok(()) };
    let target = &spec["scaleTargetRef"];
    causes.check("spec.scaleTargetRef.apiVersion", target["apiVersion"].text(), |text| {
        check(text)?;
        let has_group = text.split_once('/').is_some_and(|(group, _)| !group.is_empty());
        if has_group || target["kind"] == "ReplicationController" {
            Ok(())
        } else {
            Err("apiVersion must specify API group")
        }
    });
    for (index, metric) in spec["metrics"].items().iter().enumerate() {
        let field = format_args!("spec.metrics[{index}].object.describedObject.apiVersion");
        causes.check(field, metric["object"]["describedObject"]["apiVersion"].text(), check);
    }
}

fn validate_metric(metric: Place, causes: &mut Causes) {
    let kind = metric.field("type");
    causes.need(kind);
    causes.one_of(kind, kind.text(), &SOURCES.map(|source| source.0));
    let given: Vec<_> = SOURCES.into_iter().filter(|(_, field)| !metric[field].is_null()).collect();
    if let Some(&(kind, field)) = given.first() {
        validate_source(kind, metric.field(field), causes);
    }
    for (name, field) in SOURCES {
        match (name == kind.text(), metric[field].is_null()) {
            (true, true) => {
                causes.required(metric.field(field), "must populate information for the given metric source")
            }
            (false, false) if given.len() > 1 => {
                causes.forbidden(metric.field(field), "must populate the given metric source only");
            }
            _ => {}
        }
    }
}

fn validate_source(kind: &str, source: Place, causes: &mut Causes) {
    let (target, name) = (source.field("target"), source.field("name"));
    if !kind.ends_with("Resource") {
        causes.need_spelled(source.field("metric").field("name"), names::path_segment);
    } else if causes.need(name) && kind == "ContainerResource" {
        container_resource_name(name, name.text(), causes);
    }
    match kind {
        "Object" => validate_reference(source.field("describedObject"), causes),
        "ContainerResource" => causes.need_spelled(source.field("container"), names::dns_label),
        _ => {}
    }
    // The usual form of the target, and the other one that this source can take.
    let (usual, other) = match kind {
        "Pods" => ("averageValue", "averageValue"),
        "Object" | "External" => ("averageValue", "value"),
        _ => ("averageUtilization", "averageValue"),
    };
    match (target[usual].is_null(), target[other].is_null()) {
        (true, true) => causes.required(target.field(usual), "must set a target"),
        (false, false) if !matches!(kind, "Pods" | "Object") => {
            causes.forbidden(target.field(other), &format!("may not be set together with `{usual}`"));
        }
        _ => {}
    }
    let form = target.field("type");
    causes.need(form);
    if !matches!(form.text(), "Utilization" | "Value" | "AverageValue") {
        causes.invalid(form, form.text(), "must be either Utilization, Value, or AverageValue");
    }
    for amount in ["value", "averageValue"].into_iter().filter_map(|name| target.field(name).present()) {
        if Quantity::of(&amount) <= Quantity::default() {
            causes.invalid(amount, amount.text(), "must be positive");
        }
    }
    if let Some(percent @ ..1) = target["averageUtilization"].as_i64() {
        causes.invalid(target.field("averageUtilization"), percent, "must be greater than 0");
    }
}

/// How fast it may scale in one direction.
fn validate_pace(rules: Place, causes: &mut Causes) {
    let within = |number: Place, least: i64, most: i64, causes: &mut Causes| match number.number() {
        value if value < least => causes.invalid(number, value, &format!("must be greater than or equal to {least}")),
        value if value > most => causes.invalid(number, value, &format!("must be less than or equal to {most}")),
        _ => {}
    };
    within(rules.field("stabilizationWindowSeconds"), 0, 3600, causes);
    if let Some(choice) = rules.field("selectPolicy").present() {
        causes.one_of(choice, choice.text(), &["Disabled", "Max", "Min"]);
    }
    let policies = rules.field("policies");
    if policies.items().is_empty() {
        causes.required(policies, "must specify at least one Policy");
    }
    for policy in policies.each() {
        causes.one_of(policy.field("type"), policy["type"].text(), &["Percent", "Pods"]);
        within(policy.field("value"), 1, i64::MAX, causes);
        within(policy.field("periodSeconds"), 1, 1800, causes);
    }
    not_negative_amount(rules.field("tolerance"), causes);
}
