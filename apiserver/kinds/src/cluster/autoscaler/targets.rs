//! The Targets column of an autoscaler, such as `cpu: 40%/80%, 3/10 (avg) + 1 more...`.

use keelson_model::ValueExt;
use serde_json::Value;

const SHOWN: usize = 2;

pub fn describe(scaler: &Value) -> String {
    let metrics = scaler["spec"]["metrics"].items();
    let each = |(index, metric)| describe_one(metric, &scaler["status"]["currentMetrics"][index]);
    let shown = metrics.iter().take(SHOWN).enumerate().map(each).collect::<Vec<_>>().join(", ");
    match metrics.len() {
        0 => "<none>".to_owned(),
        1..=SHOWN => shown,
        count => format!("{shown} + {} more...", count - SHOWN),
    }
}

fn describe_one(metric: &Value, status: &Value) -> String {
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
    let pair = |form: &str| {
        let show =
            |value: &Value| value.as_i64().map(|percent| format!("{percent}%")).or(value.as_str().map(str::to_owned));
        let current = show(&current[form]);
        let target = show(&target[form]);
        format!("{}/{}", current.as_deref().unwrap_or("<unknown>"), target.as_deref().unwrap_or("<auto>"))
    };
    match (field, !target["averageValue"].is_null()) {
        ("pods", _) => pair("averageValue"),
        ("object" | "external", true) => format!("{} (avg)", pair("averageValue")),
        ("object" | "external", false) => pair("value"),
        (_, true) => format!("{name}: {}", pair("averageValue")),
        (_, false) => format!("{name}: {}", pair("averageUtilization")),
    }
}
