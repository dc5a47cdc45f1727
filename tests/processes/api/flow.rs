//! Borrowing between priority levels. A webhook that never answers keeps seats busy.

use futures_util::stream::{FuturesUnordered, StreamExt};
use serde_json::json;

use super::cluster::Up;
use super::mock::{Mock, Reply};
use crate::harness::{wait_for, wait_until};
use crate::objects::CONFIG_MAPS;

const FLOW: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";

#[tokio::test]
async fn a_level_borrows_up_to_its_limit_and_then_refuses() {
    let up = Up::start(&["--authorization-mode=AlwaysAllow"]).await;
    let webhook = Mock::start(|_| Reply::Never).await;
    let hook = json!({
        "name": "slow.example.com", "clientConfig": webhook.client_config(),
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
        "objectSelector": {"matchLabels": {"slow": "yes"}},
        "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30,
    });
    let configurations = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    up.admin.create(configurations, json!({"metadata": {"name": "slow"}, "webhooks": [hook]})).await;

    // One share of 246 is 3 of the 600 seats.
    let limited =
        json!({"nominalConcurrencyShares": 1, "borrowingLimitPercent": 200, "limitResponse": {"type": "Reject"}});
    let level = json!({"metadata": {"name": "small"}, "spec": {"type": "Limited", "limited": limited}});
    up.admin.create(&format!("{FLOW}/prioritylevelconfigurations"), level).await;
    let rule = json!({
        "subjects": [{"kind": "User", "user": {"name": "ann"}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}],
    });
    let spec = json!({"priorityLevelConfiguration": {"name": "small"}, "rules": [rule]});
    let schema = up
        .admin
        .create(&format!("{FLOW}/flowschemas"), json!({"metadata": {"name": "small"}, "spec": spec}))
        .await;
    let ann = up.user("ann", &[]);

    let classified = async || {
        ann.open(CONFIG_MAPS).await.headers["x-kubernetes-pf-flowschema-uid"]
            .to_str()
            .ok()
            .map(|uid| schema["metadata"]["uid"] == uid)
    };
    wait_for("the schema", async || classified().await.filter(|matches| *matches)).await;
    let executing = r#"apiserver_flowcontrol_current_executing_seats{flow_schema="small",priority_level="small"}"#;
    wait_until("idle seats", async || up.admin.metric(executing).await == 0.0).await;

    let body = json!({"metadata": {"generateName": "a", "labels": {"slow": "yes"}}});
    let mut calls: FuturesUnordered<_> = (0..12).map(|_| ann.send("POST", CONFIG_MAPS, &[], &body)).collect();
    for _ in 0..3 {
        let refused = calls.next().await.unwrap().unwrap();
        assert_eq!((refused.status, refused.headers["retry-after"].to_str().unwrap()), (429, "1"));
    }
    assert_eq!(up.admin.metric(executing).await, 9.0);
    assert_eq!(up.user("bob", &[]).get(CONFIG_MAPS).await.status, 200);

    drop(calls);
    // The writes go on without their clients, until the webhook fails them.
    drop(webhook);
    ann.wait_for_status(CONFIG_MAPS, 200).await;
}
