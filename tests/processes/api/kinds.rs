//! Kinds that are served in two forms, or whose rules need the server around them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::cluster::Up;
use crate::http::JsonResponse;
use crate::objects::item_names;

#[tokio::test]
async fn an_event_is_one_object_in_two_groups() {
    let core = "/api/v1/namespaces/default/events";
    let newer = "/apis/events.k8s.io/v1/namespaces/default/events";
    let up = Up::start(&[]).await;

    let event = json!({
        "metadata": {"name": "a"}, "regarding": {"kind": "Pod", "name": "web"}, "note": "text", "type": "Normal",
        "eventTime": "2020-01-01T00:00:00.000001Z", "reason": "Pulled", "action": "Pull",
        "reportingController": "example.com/puller", "reportingInstance": "one",
    });
    up.admin.create(newer, event).await;
    let query = format!("{core}?fieldSelector=involvedObject.name%3Dweb,source%3Dexample.com/puller");
    let list = up.admin.get(&query).await.body;
    assert_eq!((item_names(&list), &list["items"][0]["message"]), (vec!["a"], &json!("text")));
    assert_eq!(up.admin.merge_patch(&format!("{newer}/a"), json!({"note": "other"})).await.status, 422);
    assert_eq!(up.admin.merge_patch(&format!("{core}/a"), json!({"message": "other"})).await.status, 200);
    assert_eq!(up.admin.get(&format!("{newer}/a")).await.body["note"], "other");
}

#[tokio::test]
async fn an_autoscaler_written_in_v1_keeps_the_fields_that_only_v2_has() {
    let path = |version| format!("/apis/autoscaling/{version}/namespaces/default/horizontalpodautoscalers");
    let up = Up::start(&[]).await;

    let memory = json!({"name": "memory", "target": {"type": "AverageValue", "averageValue": "1Gi"}});
    let spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 3,
        "metrics": [{"type": "Resource", "resource": memory}], "behavior": {"scaleDown": {"selectPolicy": "Min"}},
    });
    let mut expected = up.admin.create(&path("v2"), json!({"metadata": {"name": "a"}, "spec": spec})).await;
    assert_eq!(up.admin.merge_patch(&(path("v1") + "/a"), json!({"spec": {"maxReplicas": 9}})).await.status, 200);

    expected["spec"]["maxReplicas"] = 9.into();
    let stored = up.admin.get(&(path("v2") + "/a")).await.body;
    assert_eq!((&stored["spec"], &stored["metadata"]["annotations"]), (&expected["spec"], &Value::Null));
}

#[tokio::test]
async fn a_signing_request_is_verified_and_names_its_true_sender() {
    let path = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
    let up = Up::start(&[]).await;

    let signed = rcgen::CertificateParams::default()
        .serialize_request(&rcgen::KeyPair::generate().unwrap())
        .unwrap();
    let request = |der: &[u8]| {
        let label = "CERTIFICATE REQUEST";
        let body = BASE64_STANDARD.encode(der);
        let pem = BASE64_STANDARD.encode(format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n"));
        let spec = json!({"request": pem, "signerName": "example.com/a", "usages": ["any"], "username": "root"});
        json!({"metadata": {"name": "a"}, "spec": spec})
    };

    let mut forged = signed.der().to_vec();
    *forged.last_mut().unwrap() ^= 1;
    let JsonResponse { status, body: refusal } = up.admin.post(path, &request(&forged)).await;
    assert_eq!((status, &refusal["details"]["causes"][0]["field"]), (422, &json!("spec.request")));

    let created = up.user("alice", &["system:masters"]).create(path, request(signed.der())).await;
    assert_eq!(created["spec"]["username"], "alice");
}

#[tokio::test]
async fn the_systems_priority_classes_cannot_be_deleted() {
    let up = Up::start(&[]).await;
    let path = "/apis/scheduling.k8s.io/v1/priorityclasses/system-node-critical";
    assert_eq!(up.admin.delete(path).await.status, 403);
    assert_eq!(up.admin.get(path).await.body["value"], 2_000_001_000);
}
