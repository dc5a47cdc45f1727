//! Converts autoscalers between v1 and v2. v1 has fields only for a CPU target, and carries the rest as JSON in four
//! annotations. A [`Layout`] describes that JSON, and serves for both writing and reading it.

use keelson_model::{StrictErrors, ValueExt, coerce, table};
use serde_json::{Value, json};

use super::{cpu_target, fill_metrics};
use crate::common::value_at;
use crate::rules::visit_mut;

const METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
const BEHAVIOR: &str = "autoscaling.alpha.kubernetes.io/behavior";
const CURRENT_METRICS: &str = "autoscaling.alpha.kubernetes.io/current-metrics";
const CONDITIONS: &str = "autoscaling.alpha.kubernetes.io/conditions";

/// The keys of an object in an annotation, in the order written: each with its dotted path in v2, the JSON that
/// stands for an absent value (empty if the key is left out), and the layout of its value or its items.
struct Layout(&'static [(&'static str, &'static str, &'static str, Layout)]);

const PLAIN: Layout = Layout(&[]);
const OMIT: &str = "";
const EMPTY: &str = "\"\"";
const ZERO: &str = "\"0\"";
const NULL: &str = "null";

const REFERENCE: Layout = Layout(&[
    ("kind", "kind", EMPTY, PLAIN),
    ("name", "name", EMPTY, PLAIN),
    ("apiVersion", "apiVersion", OMIT, PLAIN),
]);

const METRIC: Layout = Layout(&[
    ("type", "type", EMPTY, PLAIN),
    ("object", "object", OMIT, OBJECT),
    ("pods", "pods", OMIT, PODS),
    ("resource", "resource", OMIT, RESOURCE),
    ("containerResource", "containerResource", OMIT, RESOURCE),
    ("external", "external", OMIT, EXTERNAL),
]);
const OBJECT: Layout = Layout(&[
    ("target", "describedObject", OMIT, REFERENCE),
    ("metricName", "metric.name", EMPTY, PLAIN),
    ("targetValue", "target.value", ZERO, PLAIN),
    ("selector", "metric.selector", OMIT, SELECTOR),
    ("averageValue", "target.averageValue", OMIT, PLAIN),
]);
const PODS: Layout = Layout(&[
    ("metricName", "metric.name", EMPTY, PLAIN),
    ("targetAverageValue", "target.averageValue", ZERO, PLAIN),
    ("selector", "metric.selector", OMIT, SELECTOR),
]);
const RESOURCE: Layout = Layout(&[
    ("name", "name", EMPTY, PLAIN),
    ("targetAverageUtilization", "target.averageUtilization", OMIT, PLAIN),
    ("targetAverageValue", "target.averageValue", OMIT, PLAIN),
    ("container", "container", OMIT, PLAIN),
]);
const EXTERNAL: Layout = Layout(&[
    ("metricName", "metric.name", EMPTY, PLAIN),
    ("metricSelector", "metric.selector", OMIT, SELECTOR),
    ("targetValue", "target.value", OMIT, PLAIN),
    ("targetAverageValue", "target.averageValue", OMIT, PLAIN),
]);
const SELECTOR: Layout =
    Layout(&[("matchLabels", "matchLabels", OMIT, PLAIN), ("matchExpressions", "matchExpressions", OMIT, PLAIN)]);

const CURRENT_METRIC: Layout = Layout(&[
    ("type", "type", EMPTY, PLAIN),
    ("object", "object", OMIT, CURRENT_OBJECT),
    ("pods", "pods", OMIT, CURRENT_PODS),
    ("resource", "resource", OMIT, CURRENT_RESOURCE),
    ("containerResource", "containerResource", OMIT, CURRENT_RESOURCE),
    ("external", "external", OMIT, CURRENT_EXTERNAL),
]);
const CURRENT_OBJECT: Layout = Layout(&[
    ("target", "describedObject", OMIT, REFERENCE),
    ("metricName", "metric.name", EMPTY, PLAIN),
    ("currentValue", "current.value", ZERO, PLAIN),
    ("selector", "metric.selector", OMIT, SELECTOR),
    ("averageValue", "current.averageValue", OMIT, PLAIN),
]);
const CURRENT_PODS: Layout = Layout(&[
    ("metricName", "metric.name", EMPTY, PLAIN),
    ("currentAverageValue", "current.averageValue", ZERO, PLAIN),
    ("selector", "metric.selector", OMIT, SELECTOR),
]);
const CURRENT_RESOURCE: Layout = Layout(&[
    ("name", "name", EMPTY, PLAIN),
    ("currentAverageUtilization", "current.averageUtilization", OMIT, PLAIN),
    ("currentAverageValue", "current.averageValue", ZERO, PLAIN),
    ("container", "container", OMIT, PLAIN),
]);
const CURRENT_EXTERNAL: Layout = Layout(&[
    ("metricName", "metric.name", EMPTY, PLAIN),
    ("metricSelector", "metric.selector", OMIT, SELECTOR),
    ("currentValue", "current.value", ZERO, PLAIN),
    ("currentAverageValue", "current.averageValue", OMIT, PLAIN),
]);

const CONDITION: Layout = Layout(&[
    ("type", "type", EMPTY, PLAIN),
    ("status", "status", EMPTY, PLAIN),
    ("lastTransitionTime", "lastTransitionTime", NULL, PLAIN),
    ("reason", "reason", OMIT, PLAIN),
    ("message", "message", OMIT, PLAIN),
]);

const DIRECTIONS: Layout = Layout(&[("ScaleUp", "scaleUp", NULL, PACE), ("ScaleDown", "scaleDown", NULL, PACE)]);
const PACE: Layout = Layout(&[
    ("StabilizationWindowSeconds", "stabilizationWindowSeconds", NULL, PLAIN),
    ("SelectPolicy", "selectPolicy", NULL, PLAIN),
    ("Policies", "policies", NULL, POLICY),
    ("Tolerance", "tolerance", NULL, PLAIN),
]);
const POLICY: Layout = Layout(&[
    ("Type", "type", EMPTY, PLAIN),
    ("Value", "value", "0", PLAIN),
    ("PeriodSeconds", "periodSeconds", "0", PLAIN),
]);

/// Each annotation, with the section and field of v2 that it stands for.
const ANNOTATIONS: [(&str, &str, &str, Layout); 4] = [
    (METRICS, "spec", "metrics", METRIC),
    (BEHAVIOR, "spec", "behavior", DIRECTIONS),
    (CURRENT_METRICS, "status", "currentMetrics", CURRENT_METRIC),
    (CONDITIONS, "status", "conditions", CONDITION),
];

impl Layout {
    fn write(&self, value: &Value) -> String {
        match value {
            _ if self.0.is_empty() => value.to_string(),
            Value::Array(items) => {
                format!("[{}]", items.iter().map(|item| self.write(item)).collect::<Vec<_>>().join(","))
            }
            _ => {
                let entries = self.0.iter().filter_map(|(key, path, absent, inner)| match value_at(value, path) {
                    Value::Null if absent.is_empty() => None,
                    Value::Null => Some(format!("\"{key}\":{absent}")),
                    field => Some(format!("\"{key}\":{}", inner.write(field))),
                });
                format!("{{{}}}", entries.collect::<Vec<_>>().join(","))
            }
        }
    }

    /// What has the wrong type stays as it is, for `coerce` to refuse. Keys match in any case, as in Go.
    fn read(&self, value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(|item| self.read(item)).collect(),
            Value::Object(entries) if !self.0.is_empty() => {
                let mut object = json!({});
                for (key, path, absent, inner) in self.0 {
                    let given = entries.iter().find(|(name, value)| name.eq_ignore_ascii_case(key) && !value.is_null());
                    if let Some(field) =
                        given.map(|entry| inner.read(entry.1)).or((*absent == ZERO).then(|| "0".into()))
                    {
                        *path.split('.').fold(&mut object, |parent, step| &mut parent[step]) = field;
                    }
                }
                object
            }
            other => other.clone(),
        }
    }
}

pub fn drop_annotations(object: &mut Value) {
    visit_mut(object, "metadata", &mut |metadata| {
        let mut annotations = metadata.take_field("annotations");
        ANNOTATIONS.iter().for_each(|annotation| drop(annotations.take_field(annotation.0)));
        if annotations.entries().next().is_some() {
            metadata.set("annotations", annotations);
        }
    });
}

pub fn has_current_metrics(object: &Value) -> bool {
    !object["metadata"]["annotations"][CURRENT_METRICS].is_null()
}

/// The annotation cannot say that an amount is absent, so it would add a zero to a bare CPU percentage.
pub fn drop_current_metrics(object: &mut Value) {
    visit_mut(object, "metadata.annotations", &mut |annotations| drop(annotations.take_field(CURRENT_METRICS)));
}

/// The share of its CPU request, if that is what a metric is about. `side` is `target` or `current`.
fn cpu_percent(metric: &Value, side: &str) -> Option<i64> {
    let is_cpu = metric["type"] == "Resource" && metric["resource"]["name"] == "cpu";
    metric["resource"][side]["averageUtilization"].as_i64().filter(|_| is_cpu)
}

pub fn from_v2(mut object: Value) -> Value {
    drop_annotations(&mut object);
    visit_mut(&mut object, "spec", &mut |spec| {
        let metrics = spec.take_field("metrics");
        let target = |metric: &Value| cpu_percent(metric, "target");
        spec.set("targetCPUUtilizationPercentage", metrics.items().iter().find_map(target));
        spec.set(
            "metrics",
            Value::from_iter(metrics.items().iter().filter(|metric| target(metric).is_none()).cloned()),
        );
    });
    visit_mut(&mut object, "status", &mut |status| {
        let percent = status["currentMetrics"].items().iter().rev().find_map(|metric| cpu_percent(metric, "current"));
        status.set("currentCPUUtilizationPercentage", percent);
    });
    for (annotation, section, field, layout) in &ANNOTATIONS {
        let value = object.get_mut(section).map(|section| section.take_field(field)).unwrap_or_default();
        if value.is_object() || !value.items().is_empty() {
            object["metadata"]["annotations"].set(annotation, layout.write(&value));
        }
    }
    object
}

/// An annotation that cannot be read is ignored.
pub fn to_v2(mut object: Value) -> Value {
    visit_mut(&mut object, "status", &mut |status| {
        if let Some(percent) = status.take_field("currentCPUUtilizationPercentage").as_i64() {
            let resource = json!({"name": "cpu", "current": {"averageUtilization": percent}});
            status.set("currentMetrics", json!([{"type": "Resource", "resource": resource}]));
        }
    });
    let schema = table::named("autoscaling.v2.HorizontalPodAutoscaler").expect("the table has autoscalers");
    for (annotation, section, field, layout) in &ANNOTATIONS {
        let Ok(written) = serde_json::from_str(object["metadata"]["annotations"][annotation].text()) else {
            continue;
        };
        let mut part = json!({*section: {*field: layout.read(&written)}});
        if coerce(&mut part, schema, &mut StrictErrors::default()).is_ok() && part[section][field] != json!({}) {
            object.set_default(section, json!({}));
            object[section].set(field, part[section].take_field(field));
        }
    }
    drop_annotations(&mut object);
    let spec = &mut object["spec"];
    visit_mut(spec, "metrics", &mut name_target_types);
    if let Some(percent) = spec.take_field("targetCPUUtilizationPercentage").as_i64() {
        let others = spec.take_field("metrics");
        spec.set("metrics", Value::from_iter(others.items().iter().cloned().chain([cpu_target(percent.into())])));
    }
    fill_metrics(spec);
    object
}

/// v1 does not say what type a target has: that follows from which of its values is given.
fn name_target_types(metric: &mut Value) {
    for (source, telling, if_given, otherwise) in [
        ("object", "averageValue", "AverageValue", "Value"),
        ("external", "value", "Value", "AverageValue"),
        ("pods", "averageValue", "AverageValue", "AverageValue"),
        ("resource", "averageUtilization", "Utilization", "AverageValue"),
        ("containerResource", "averageUtilization", "Utilization", "AverageValue"),
    ] {
        visit_mut(metric, source, &mut |source| {
            let kind = if source["target"].get(telling).is_some() {
                if_given
            } else {
                otherwise
            };
            source["target"].set("type", kind);
        });
    }
}
