//! Writes that lose their clients, and objects that a delete left half gone.

use keelson_model::protobuf::{self, Envelope};
use serde_json::{Value, json};

use crate::api::cluster::start_apiserver;
use crate::api::mock::{Mock, Reply};
use crate::harness::{Member, put, wait_until};
use crate::objects::{PODS, audit_events, item_names, named};

fn pod(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "a", "image": "a"}]}})
}

#[tokio::test]
async fn a_write_outlives_its_client_and_its_timeout_and_is_audited() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let policy = pki.path().join("policy");
    let log = pki.path().join("audit");
    let rules = json!([{"level": "Metadata", "verbs": ["delete", "deletecollection"]}]);
    std::fs::write(&policy, json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}).to_string())
        .unwrap();
    let policy_flag = format!("--audit-policy-file={}", policy.display());
    let log_flag = format!("--audit-log-path={}", log.display());
    let flags = ["--disable-admission-plugins=ServiceAccount", &policy_flag, &log_flag];
    let (_process, api, _port) = start_apiserver(&members, pki.path(), &flags).await;
    // The webhook holds each delete for as long as the test keeps it running.
    let webhook = Mock::start(|_| Reply::Never).await;

    let hook = json!({
        "name": "slow.example.com", "clientConfig": webhook.client_config(),
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["DELETE"]}],
        "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30, "failurePolicy": "Ignore",
    });
    let configurations = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    api.create(configurations, json!({"metadata": {"name": "slow"}, "webhooks": [hook]})).await;
    for name in ["abandoned", "late"] {
        api.create(PODS, pod(name)).await;
    }

    let collection = format!("{PODS}?fieldSelector=metadata.name%3Dabandoned");
    tokio::select! {
        answer = api.delete(&collection) => panic!("{answer:?}"),
        () = wait_until("the webhook's call", async || !webhook.calls().is_empty()) => {}
    }
    assert_eq!(api.delete(&format!("{PODS}/late?timeout=2s")).await.status, 504);

    let seats = r#"apiserver_flowcontrol_current_executing_seats{flow_schema="exempt",priority_level="exempt"}"#;
    assert!(api.metric(seats).await >= 3.0, "those of both deletes, and the one of this request");

    drop(webhook);
    wait_until("the pods to go", async || item_names(&api.get(PODS).await.body).is_empty()).await;
    let successes = || {
        audit_events(&log)
            .into_iter()
            .filter(|event| event["stage"] == "ResponseComplete" && event["responseStatus"]["code"] == 200)
            .count()
    };
    wait_until("both to be audited", async || successes() == 2).await;
}

#[tokio::test]
async fn a_pod_that_was_marked_and_not_removed_goes_with_the_next_delete_or_its_namespace() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) = start_apiserver(&members, pki.path(), &["--keelson-controllers"]).await;

    api.create("/api/v1/namespaces", named("doomed")).await;
    for namespace in ["default", "doomed"] {
        let mut marked = pod("a");
        marked["metadata"] = json!({
            "name": "a", "namespace": namespace, "uid": namespace,
            "deletionTimestamp": "2020-01-01T00:00:00Z", "deletionGracePeriodSeconds": 0,
        });
        let message = &protobuf::encode(&marked, keelson_model::table::kind("v1", "Pod").unwrap());
        let value = Envelope { api_version: "v1", kind: "Pod", message }.encode();
        put(&members[0].client(), &format!("/registry/pods/{namespace}/a"), value).await.unwrap();
    }

    for path in [&format!("{PODS}/a"), "/api/v1/namespaces/doomed"] {
        assert_eq!(api.delete(path).await.status, 200);
        api.wait_for_status(path, 404).await;
    }
}

#[tokio::test]
async fn a_refusal_within_a_collection_leaves_no_other_pod_half_deleted() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) =
        start_apiserver(&members, pki.path(), &["--disable-admission-plugins=ServiceAccount"]).await;

    let first = api.create(PODS, pod("a")).await;
    api.create(PODS, pod("b")).await;

    // The refusal of the second pod takes one read, and the removal of the first takes two writes.
    let options = json!({"preconditions": {"uid": first["metadata"]["uid"]}});
    assert_eq!(api.request("DELETE", PODS, &options).await.status, 409);
    assert_eq!(item_names(&api.get(PODS).await.body), ["b"]);
}
