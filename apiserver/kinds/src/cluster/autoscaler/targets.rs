//! The Targets column of an autoscaler, such as `cpu: 40%/80%, 3/10 (avg) + 1 more...`.

use keelson_model::ValueExt;
use serde_json::Value;

const MAX_SHOWN_METRICS: usize = 2;

/// `autoscaler` is in the form of v2.
pub fn describe(autoscaler: &Value) -> String {
    let metrics = autoscaler["spec"]["metrics"].items();
    let describe_nth = |(index, metric)| describe_metric(metric, &autoscaler["status"]["currentMetrics"][index]);
    let shown = metrics
        .iter()
        .take(MAX_SHOWN_METRICS)
        .enumerate()
        .map(describe_nth)
        .collect::<Vec<_>>()
        .join(", ");
    match metrics.len() {
        0 => "<none>".to_owned(),
        1..=MAX_SHOWN_METRICS => shown,
        count => format!("{shown} + {} more...", count - MAX_SHOWN_METRICS),
    }
}

/// `status` is the entry of `currentMetrics` at the metric's own index.
fn describe_metric(metric: &Value, status: &Value) -> String {
    let field = match metric["type"].text() {
        "Object" => "object",
        "External" => "external",
        "Pods" => "pods",
        "Resource" => "resource",
        "ContainerResource" => "containerResource",
        _ => return "<unknown type>".to_owned(),
    };
    let target = &metric[field]["target"];
    let current = &status[field]["current"];
    let name = metric[field]["name"].text();
    let current_and_target = |form: &str| {
        let show =
            |value: &Value| value.as_i64().map(|percent| format!("{percent}%")).or(value.as_str().map(str::to_owned));
        let current = show(&current[form]);
        let target = show(&target[form]);
        format!("{}/{}", current.as_deref().unwrap_or("<unknown>"), target.as_deref().unwrap_or("<auto>"))
    };
    let has_average = !target["averageValue"].is_null();
    match field {
        "pods" => current_and_target("averageValue"),
        "object" | "external" if has_average => format!("{} (avg)", current_and_target("averageValue")),
        "object" | "external" => current_and_target("value"),
        _ if has_average => format!("{name}: {}", current_and_target("averageValue")),
        _ => format!("{name}: {}", current_and_target("averageUtilization")),
    }
}
