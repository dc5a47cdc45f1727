//! Server-side apply, through the request path and the store.

use serde_json::{Value, json};

use super::cluster::{Up, version};
use crate::http::Http;

async fn apply(api: &Http, path: &str, manager: &str, object: &Value) -> (u16, Value) {
    let (path, headers) =
        (format!("{path}?fieldManager={manager}"), [("content-type", "application/apply-patch+yaml")]);
    let answer = api.send("PATCH", &path, &headers, object).await.expect("the server answers");
    (answer.status, serde_json::from_str(&answer.text().await).unwrap())
}

#[tokio::test]
async fn owners_outlive_a_restart_and_the_same_apply_changes_nothing() {
    let path = "/api/v1/namespaces/default/limitranges/a";
    let range = |cpu: &str| {
        let spec = json!({"limits": [{"type": "Pod", "max": {"cpu": cpu}}]});
        json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "a"}, "spec": spec})
    };
    let up = Up::start(&[]).await;
    assert_eq!(apply(&up.admin, path, "early", &range("0.5")).await.0, 201);
    let up = up.restart(&[]).await;

    // With an old time, a new one would show. A write of nothing but the time would be ignored.
    let mut entries = up.admin.get(path).await.1["metadata"]["managedFields"].take();
    entries[0]["time"] = json!("2020-01-01T00:00:00Z");
    entries[0]["manager"] = json!("first");
    let (_, aged) = up.admin.merge(path, json!({"metadata": {"managedFields": entries}})).await;
    let (_, again) = apply(&up.admin, path, "first", &range("0.5")).await;
    assert_eq!((version(&again), &again["metadata"]["managedFields"]), (version(&aged), &entries));

    let (code, refusal) = apply(&up.admin, path, "second", &range("1")).await;
    assert_eq!((code, &refusal["details"]["causes"][0]["field"]), (409, &json!(".spec.limits")));
}

#[tokio::test]
async fn a_field_has_one_owner_under_both_its_names() {
    let up = Up::start(&[]).await;
    let path = |version| format!("/apis/autoscaling/{version}/namespaces/default/horizontalpodautoscalers/a");
    let autoscaler = |version, key: &str, value| {
        let spec = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}, "maxReplicas": 3, key: value});
        json!({"apiVersion": format!("autoscaling/{version}"), "kind": "HorizontalPodAutoscaler", "metadata": {"name": "a"}, "spec": spec})
    };
    let older = autoscaler("v1", "targetCPUUtilizationPercentage", json!(50));
    assert_eq!(apply(&up.admin, &path("v1"), "first", &older).await.0, 201);

    let resource = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 60}});
    let newer = autoscaler("v2", "metrics", json!([{"type": "Resource", "resource": resource}]));
    let (code, refusal) = apply(&up.admin, &path("v2"), "second", &newer).await;
    assert_eq!(
        (code, &refusal["details"]["causes"][0]["field"]),
        (409, &json!(".spec.targetCPUUtilizationPercentage"))
    );

    let (_, moved) = apply(&up.admin, &path("v2"), "first", &newer).await;
    assert_eq!(moved["spec"]["metrics"], newer["spec"]["metrics"], "{moved}");
}
