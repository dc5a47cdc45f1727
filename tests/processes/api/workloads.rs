//! Pods and workloads, as they come back from the store.

use serde_json::{Value, json};

use super::cluster::{Up, names};

const PODS: &str = "/api/v1/namespaces/default/pods";

fn template(restart_policy: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": "a"}},
        "spec": {"restartPolicy": restart_policy, "containers": [{"name": "a", "image": "a:1"}]},
    })
}

#[tokio::test]
async fn a_stored_workload_takes_an_update_that_changes_nothing_as_no_change() {
    let up = Up::start(&[]).await;
    let selector = json!({"matchLabels": {"app": "a"}});
    let claim = json!({
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    for (group, plural, spec) in [
        ("apps", "deployments", json!({"selector": selector, "template": template("Always")})),
        ("apps", "daemonsets", json!({"selector": selector, "template": template("Always")})),
        (
            "apps",
            "statefulsets",
            json!({"selector": selector, "template": template("Always"), "volumeClaimTemplates": [claim]}),
        ),
        ("batch", "jobs", json!({"template": template("Never")})),
        (
            "batch",
            "cronjobs",
            json!({"schedule": "@daily", "jobTemplate": {"spec": {"template": template("Never")}}}),
        ),
    ] {
        let collection = format!("/apis/{group}/v1/namespaces/default/{plural}");
        let created = up.admin.create(&collection, json!({"metadata": {"name": "a"}, "spec": spec})).await;
        let (status, patched) = up.admin.merge(&format!("{collection}/a"), json!({"spec": spec})).await;
        assert_eq!((status, &patched["metadata"]), (200, &created["metadata"]), "{plural}: {patched}");
    }
}

#[tokio::test]
async fn only_a_pod_on_a_node_gets_a_grace_period() {
    let up = Up::start(&[]).await;
    up.admin
        .create("/api/v1/namespaces/default/serviceaccounts", json!({"metadata": {"name": "runner"}}))
        .await;
    for (name, node) in [("bound", "a"), ("unbound", "")] {
        let spec =
            json!({"nodeName": node, "serviceAccountName": "runner", "containers": [{"name": "a", "image": "a"}]});
        // Admission may not have seen the account yet.
        let pod = json!({"metadata": {"name": name}, "spec": spec});
        crate::harness::until("the pod", async || (up.admin.json("POST", PODS, &pod).await.0 == 201).then_some(()))
            .await;
        assert_eq!(up.admin.delete(&format!("{PODS}/{name}")).await.0, 200);
    }
    let (_, left) = up.admin.json("GET", PODS, &Value::Null).await;
    assert_eq!(names(&left), ["bound"]);
    assert_eq!(left["items"][0]["metadata"]["deletionGracePeriodSeconds"], 30);
}
