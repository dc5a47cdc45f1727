//! Pods and workloads, as they come back from the store.

use serde_json::{Value, json};

use super::cluster::Up;
use crate::harness::wait_until;
use crate::http::JsonResponse;
use crate::objects::{PODS, item_names, named};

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
        let JsonResponse { status, body: patched } =
            up.admin.merge_patch(&format!("{collection}/a"), json!({"spec": spec})).await;
        assert_eq!((status, &patched["metadata"]), (200, &created["metadata"]), "{plural}: {patched}");
    }
}

#[tokio::test]
async fn only_a_pod_on_a_node_gets_a_grace_period() {
    let up = Up::start(&[]).await;
    up.admin.create("/api/v1/namespaces/default/serviceaccounts", named("runner")).await;
    for (name, node) in [("bound", "a"), ("unbound", "")] {
        let spec =
            json!({"nodeName": node, "serviceAccountName": "runner", "containers": [{"name": "a", "image": "a"}]});
        // Admission may not have seen the account yet.
        let pod = json!({"metadata": {"name": name}, "spec": spec});
        wait_until("the pod", async || up.admin.post(PODS, &pod).await.status == 201).await;
        assert_eq!(up.admin.delete(&format!("{PODS}/{name}")).await.status, 200);
    }

    let left = up.admin.get(PODS).await.body;
    assert_eq!(item_names(&left), ["bound"]);
    assert_eq!(left["items"][0]["metadata"]["deletionGracePeriodSeconds"], 30);
}
