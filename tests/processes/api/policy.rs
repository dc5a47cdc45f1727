//! Admission webhooks and policies, against webhooks that the tests serve on loopback.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_api::{methods, pb};
use keelson_model::ValueExt;
use serde_json::{Value, json};

use super::cluster::{Up, apiserver};
use super::mock::{Call, Mock, Reply};
use crate::harness::{cluster, until};
use crate::http::Http;

const API: &str = "/apis/admissionregistration.k8s.io/v1";
const SECRETS: &str = "/api/v1/namespaces/default/secrets";

/// Allows the write, and labels the object `seen`.
fn label(call: &Call) -> Value {
    let patch = json!([{"op": "add", "path": "/metadata/labels", "value": {"seen": "yes"}}]);
    let response = json!({
        "uid": call.body["request"]["uid"], "allowed": true,
        "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string()),
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

fn rules(resource: &str) -> Value {
    json!([{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource]}])
}

fn webhooks(resource: &str, client: Value) -> Value {
    json!([{
        "name": "hook.example.com", "clientConfig": client, "rules": rules(resource),
        "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30,
    }])
}

fn address(mock: &Mock) -> Value {
    json!({"url": mock.url, "caBundle": mock.ca_bundle()})
}

/// Gives the configuration's path.
async fn install(api: &Http, webhooks: Value) -> String {
    let collection = format!("{API}/mutatingwebhookconfigurations");
    api.create(&collection, json!({"metadata": {"name": "hooks"}, "webhooks": webhooks})).await;
    format!("{collection}/hooks")
}

/// Tries to create a Secret until the answer is as wanted.
async fn until_write(api: &Http, wanted: impl Fn(&Value) -> bool) -> Value {
    let path = format!("{SECRETS}?dryRun=All");
    let secret = json!({"metadata": {"name": "a"}});
    until("the configuration to act", async || Some(api.json("POST", &path, &secret).await.1).filter(&wanted)).await
}

fn is_labelled(object: &Value) -> bool {
    object["metadata"]["labels"]["seen"] == "yes"
}

#[tokio::test]
async fn a_webhook_behind_a_service_proves_its_name_and_is_shown_its_own_token() {
    let mock = Mock::named(&["hook.default.svc"], label).await;
    let folder = tempfile::tempdir().unwrap();
    let port: u16 = mock.url.rsplit(':').next().unwrap().parse().unwrap();
    let logins = folder.path().join("logins");
    let settings = folder.path().join("admission");
    let users = [("*".to_owned(), "for-others"), (format!("*.default.svc:{port}"), "for-the-hook")];
    let users = users.map(|(name, token)| json!({"name": name, "user": {"token": token}}));
    std::fs::write(&logins, json!({"users": users}).to_string()).unwrap();
    let version = "apiserver.config.k8s.io/v1";
    let own = json!({"apiVersion": version, "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": logins});
    let plugins = json!([{"name": "MutatingAdmissionWebhook", "configuration": own}]);
    let file = json!({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": plugins});
    std::fs::write(&settings, file.to_string()).unwrap();
    let up = Up::start(&[&format!("--admission-control-config-file={}", settings.display())]).await;

    let client = |name: &str| {
        let service = json!({"namespace": "default", "name": name, "port": port, "path": "/mutate"});
        json!({"service": service, "caBundle": mock.ca_bundle()})
    };
    for name in ["hook", "impostor"] {
        let spec = json!({"type": "ExternalName", "externalName": "localhost"});
        up.admin
            .create("/api/v1/namespaces/default/services", json!({"metadata": {"name": name}, "spec": spec}))
            .await;
    }
    let path = install(&up.admin, webhooks("secrets", client("impostor"))).await;
    let refusal = until_write(&up.admin, |answer| answer["code"] == 500).await;
    assert!(refusal["message"].text().contains("certificate") && mock.calls().is_empty(), "{refusal}");

    assert_eq!(up.admin.merge(&path, json!({"webhooks": webhooks("secrets", client("hook"))})).await.0, 200);
    until_write(&up.admin, is_labelled).await;
    let call = &mock.calls()[0];
    assert_eq!(call.path, "/mutate");
    assert_eq!(call.headers["authorization"], "Bearer for-the-hook");
}

#[tokio::test]
async fn a_silent_webhook_on_everything_is_mended_and_removed_through_another_server() {
    let members = cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let first = apiserver(&members, pki.path(), &[]).await;
    let second = apiserver(&members, pki.path(), &[]).await;
    let silent = Mock::start(|_| Reply::Never).await;
    let sound = Mock::start(label).await;
    let mut broken = webhooks("*/*", address(&silent));
    broken[0]["timeoutSeconds"] = 1.into();
    let path = install(&first.1, broken).await;
    for api in [&first.1, &second.1] {
        let refusal = until_write(api, |answer| answer["code"] == 500).await;
        assert!(refusal["message"].text().contains("failed calling webhook \"hook.example.com\""), "{refusal}");
    }

    assert_eq!(second.1.merge(&path, json!({"webhooks": webhooks("*/*", address(&sound))})).await.0, 200);
    until_write(&first.1, is_labelled).await;
    assert_eq!(first.1.delete(&path).await.0, 200);
    until_write(&second.1, |answer| answer["kind"] == "Secret" && !is_labelled(answer)).await;
    let asked = |call: &Call| call.body["request"]["resource"]["group"] == "admissionregistration.k8s.io";
    assert!(!silent.calls().iter().chain(&sound.calls()).any(asked));
}

#[tokio::test]
async fn a_redirect_is_a_failure() {
    let up = Up::start(&[]).await;
    let mock = Mock::start(|_| Reply::Code(307)).await;
    install(&up.admin, webhooks("secrets", address(&mock))).await;
    let refusal = until_write(&up.admin, |answer| answer["code"] == 500).await;
    assert!(refusal["message"].text().contains("the status code 307"), "{refusal}");
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn a_policy_that_refuses_everything_can_be_mended() {
    let up = Up::start(&[]).await;
    let policies = format!("{API}/validatingadmissionpolicies");
    let spec = json!({"matchConstraints": {"resourceRules": rules("*/*")}, "validations": [{"expression": "false"}]});
    up.admin.create(&policies, json!({"metadata": {"name": "all"}, "spec": spec})).await;
    let binding = json!({"metadata": {"name": "all"}, "spec": {"policyName": "all", "validationActions": ["Deny"]}});
    up.admin.create(&format!("{API}/validatingadmissionpolicybindings"), binding).await;
    until_write(&up.admin, |answer| answer["message"].text().ends_with("failed expression: false")).await;

    let review = json!({"spec": {"nonResourceAttributes": {"path": "/api", "verb": "get"}}});
    up.admin.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review).await;
    let mended = json!({"spec": {"validations": [{"expression": "true"}]}});
    let (code, policy) = up.admin.merge(&format!("{policies}/all"), mended).await;
    assert_eq!((code, policy["metadata"]["generation"].number()), (200, 2));
    until_write(&up.admin, |answer| answer["kind"] == "Secret").await;
}

async fn enforce(api: &Http, expression: &str) {
    let spec =
        json!({"matchConstraints": {"resourceRules": rules("secrets")}, "validations": [{"expression": expression}]});
    api.create(&format!("{API}/validatingadmissionpolicies"), json!({"metadata": {"name": "p"}, "spec": spec}))
        .await;
    let binding = json!({"metadata": {"name": "p"}, "spec": {"policyName": "p", "validationActions": ["Deny"]}});
    api.create(&format!("{API}/validatingadmissionpolicybindings"), binding).await;
}

#[tokio::test]
async fn a_policy_binds_the_next_write_and_its_errors_quote_no_secret() {
    let up = Up::start(&[]).await;
    enforce(&up.admin, "ip(string(object.data.k)).family() == 4").await;
    let secret = json!({"metadata": {"name": "a"}, "stringData": {"k": "hunter2"}});
    let (code, refusal) = up.admin.json("POST", SECRETS, &secret).await;
    assert!(code == 422 && refusal["message"].text().ends_with("resulted in an error"), "{refusal}");
    assert!(!refusal.to_string().contains("aHVudGVyMg") && !refusal.to_string().contains("hunter2"));
}

#[tokio::test]
async fn a_restriction_that_cannot_be_decoded_admits_nothing() {
    let members = cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) = apiserver(&members, pki.path(), &[]).await;
    let store = members[0].client();
    for key in ["validatingadmissionpolicies/lost", "mutatingwebhookconfigurations/lost", "resourcequotas/default/lost"]
    {
        let key = bytes::Bytes::from(format!("/registry/{key}"));
        let put = pb::PutRequest { key: key.clone(), value: "k8s:enc:aesgcm:v1:gone:".into(), ..Default::default() };
        store.call(&methods::PUT, put).await.unwrap();
        let refusal = until_write(&api, |answer| answer["code"] == 500).await;
        assert!(refusal["message"].text().contains("lost\" cannot be decoded"), "{refusal}");
        store
            .call(&methods::DELETE_RANGE, pb::DeleteRangeRequest { key, ..Default::default() })
            .await
            .unwrap();
        until_write(&api, |answer| answer["kind"] == "Secret").await;
    }
}

#[tokio::test]
async fn a_webhook_is_called_at_its_clean_path() {
    let up = Up::start(&[]).await;
    let mock = Mock::start(label).await;
    let client = json!({"url": format!("{}//other/../mutate/", mock.url), "caBundle": mock.ca_bundle()});
    install(&up.admin, webhooks("secrets", client)).await;
    until_write(&up.admin, is_labelled).await;
    assert_eq!(mock.calls()[0].path, "/mutate");
}

#[tokio::test]
async fn a_patch_is_audited_only_where_the_body_is() {
    const PATCH: &str = "patch.webhook.admission.k8s.io/round_0_index_0";
    const MUTATION: &str = "mutation.webhook.admission.k8s.io/round_0_index_0";
    let folder = tempfile::tempdir().unwrap();
    let policy = folder.path().join("policy");
    let log = folder.path().join("log");
    let rules = json!([
        {"level": "Request", "resources": [{"group": "", "resources": ["configmaps", "secrets"]}]},
        {"level": "Metadata", "verbs": ["create"]},
    ]);
    let file = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules});
    std::fs::write(&policy, file.to_string()).unwrap();
    let policy_flag = format!("--audit-policy-file={}", policy.display());
    let up = Up::start(&[&policy_flag, &format!("--audit-log-path={}", log.display())]).await;
    let mock = Mock::start(label).await;
    install(&up.admin, webhooks("*", address(&mock))).await;
    until_write(&up.admin, is_labelled).await;

    let names = r#""configuration":"hooks","webhook":"hook.example.com""#;
    let steps = r#"[{"op":"add","path":"/metadata/labels","value":{"seen":"yes"}}]"#;
    let patch = json!(format!(r#"{{{names},"patch":{steps},"patchType":"JSONPatch"}}"#));
    for (resource, expected) in [("configmaps", patch), ("secrets", Value::Null), ("serviceaccounts", Value::Null)] {
        let collection = format!("/api/v1/namespaces/default/{resource}");
        up.admin.create(&collection, json!({"metadata": {"name": resource}})).await;
        let event = until("the write's event", async || {
            let lines = std::fs::read_to_string(&log).unwrap();
            let mut events = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            events.find(|event| event["objectRef"]["name"] == resource && event["stage"] == "ResponseComplete")
        })
        .await;
        assert_eq!(event["annotations"][MUTATION], format!(r#"{{{names},"mutated":true}}"#));
        assert_eq!(event["annotations"][PATCH], expected, "{resource}");
    }
}
