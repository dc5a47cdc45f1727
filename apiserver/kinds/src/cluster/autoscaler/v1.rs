//! Converts autoscalers between v1 and v2.
//!
//! v1 has fields only for a CPU target. It carries the rest of v2 as JSON in four annotations, so that a client which
//! reads and writes v1 loses nothing.

use keelson_model::{StrictErrors, ValueExt, coerce, table};
use serde_json::{Value, json};

use super::layout::{self, Layout};
use super::{cpu_target, set_default_metric};
use crate::fields::{remove_at, visit_mut};

const CURRENT_METRICS: &str = "autoscaling.alpha.kubernetes.io/current-metrics";

/// An annotation of v1 that stands for the field `section.field` of v2.
struct Annotation {
    key: &'static str,
    section: &'static str,
    field: &'static str,
    layout: Layout,
}

const ANNOTATIONS: [Annotation; 4] = [
    Annotation {
        key: "autoscaling.alpha.kubernetes.io/metrics",
        section: "spec",
        field: "metrics",
        layout: layout::METRIC,
    },
    Annotation {
        key: "autoscaling.alpha.kubernetes.io/behavior",
        section: "spec",
        field: "behavior",
        layout: layout::BEHAVIOR,
    },
    Annotation {
        key: CURRENT_METRICS,
        section: "status",
        field: "currentMetrics",
        layout: layout::CURRENT_METRIC,
    },
    Annotation {
        key: "autoscaling.alpha.kubernetes.io/conditions",
        section: "status",
        field: "conditions",
        layout: layout::CONDITION,
    },
];

/// Removes the four annotations, which a v2 object never has.
pub fn drop_annotations(object: &mut Value) {
    visit_mut(object, "metadata", &mut |metadata| {
        let mut annotations = metadata.take_field("annotations");
        for annotation in &ANNOTATIONS {
            annotations.take_field(annotation.key);
        }
        if annotations.entries().next().is_some() {
            metadata.set("annotations", annotations);
        }
    });
}

pub fn has_current_metrics(object: &Value) -> bool {
    !object["metadata"]["annotations"][CURRENT_METRICS].is_null()
}

/// Removes the annotation for `currentMetrics`. It cannot say that an amount is absent, so it would add a zero to a
/// status that has only a CPU percentage.
pub fn drop_current_metrics(object: &mut Value) {
    remove_at(object, "metadata.annotations", CURRENT_METRICS);
}

/// A metric's utilization in percent, if the metric is about CPU. `key` is `target` or `current`.
fn cpu_percent(metric: &Value, key: &str) -> Option<i64> {
    let is_cpu = metric["type"] == "Resource" && metric["resource"]["name"] == "cpu";
    if is_cpu {
        metric["resource"][key]["averageUtilization"].as_i64()
    } else {
        None
    }
}

/// Converts to v1. The caller sets `apiVersion`.
pub fn from_v2(mut object: Value) -> Value {
    drop_annotations(&mut object);
    visit_mut(&mut object, "spec", &mut |spec| {
        let metrics = spec.take_field("metrics");
        let target = |metric: &Value| cpu_percent(metric, "target");
        spec.set("targetCPUUtilizationPercentage", metrics.items().iter().find_map(target));
        let other_metrics: Value = metrics.items().iter().filter(|metric| target(metric).is_none()).cloned().collect();
        spec.set("metrics", other_metrics);
    });
    visit_mut(&mut object, "status", &mut |status| {
        let percent = status["currentMetrics"].items().iter().rev().find_map(|metric| cpu_percent(metric, "current"));
        status.set("currentCPUUtilizationPercentage", percent);
    });
    for Annotation { key, section, field, layout } in &ANNOTATIONS {
        let value = object.get_mut(section).map(|section| section.take_field(field)).unwrap_or_default();
        if value.is_object() || !value.items().is_empty() {
            object["metadata"]["annotations"].set(key, layout.write(&value));
        }
    }
    object
}

/// Converts to v2. The caller sets `apiVersion`.
pub fn to_v2(mut object: Value) -> Value {
    visit_mut(&mut object, "status", &mut |status| {
        if let Some(percent) = status.take_field("currentCPUUtilizationPercentage").as_i64() {
            let resource = json!({"name": "cpu", "current": {"averageUtilization": percent}});
            status.set("currentMetrics", json!([{"type": "Resource", "resource": resource}]));
        }
    });
    for annotation in &ANNOTATIONS {
        restore_field(&mut object, annotation);
    }
    drop_annotations(&mut object);
    let spec = &mut object["spec"];
    visit_mut(spec, "metrics", &mut set_target_types);
    if let Some(percent) = spec.take_field("targetCPUUtilizationPercentage").as_i64() {
        let others = spec.take_field("metrics");
        spec.set("metrics", Value::from_iter(others.items().iter().cloned().chain([cpu_target(percent.into())])));
    }
    set_default_metric(spec);
    object
}

/// Sets the v2 field that an annotation stands for. An annotation that cannot be read is ignored, as upstream does.
fn restore_field(object: &mut Value, Annotation { key, section, field, layout }: &Annotation) {
    let Ok(parsed) = serde_json::from_str(object["metadata"]["annotations"][key].text()) else {
        return;
    };
    // The value is coerced inside an otherwise empty autoscaler, which checks its types.
    let schema = table::named("autoscaling.v2.HorizontalPodAutoscaler").expect("the table has autoscalers");
    let mut wrapper = json!({*section: {*field: layout.read(&parsed)}});
    if coerce(&mut wrapper, schema, &mut StrictErrors::default()).is_ok() && wrapper[section][field] != json!({}) {
        object.set_default(section, json!({}));
        object[section].set(field, wrapper[section].take_field(field));
    }
}

/// v1 does not say what type a target has. The type follows from which of the target's values is present.
fn set_target_types(metric: &mut Value) {
    for source_key in ["object", "external", "pods", "resource", "containerResource"] {
        visit_mut(metric, source_key, &mut |source| {
            let has = |key: &str| source["target"].get(key).is_some();
            let target_type = match source_key {
                "object" if !has("averageValue") => "Value",
                "external" if has("value") => "Value",
                "resource" | "containerResource" if has("averageUtilization") => "Utilization",
                _ => "AverageValue",
            };
            source["target"].set("type", target_type);
        });
    }
}
