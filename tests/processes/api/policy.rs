//! Admission webhooks and policies, against webhooks that the tests serve on loopback.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use serde_json::{Value, json};

use super::cluster::{Up, start_apiserver};
use super::mock::{Call, Mock, Reply};
use crate::harness::{delete, put, start_cluster, wait_for};
use crate::http::{Http, JsonResponse};
use crate::objects::{SECRETS, SERVICES, audit_events, named};

const API: &str = "/apis/admissionregistration.k8s.io/v1";

/// Allows the write, and labels the object `seen`.
fn allow_and_label(call: &Call) -> Value {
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

/// The `webhooks` of a configuration: one webhook for every operation on `resource`.
fn webhooks(resource: &str, client: Value) -> Value {
    json!([{
        "name": "hook.example.com", "clientConfig": client, "rules": rules(resource),
        "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30,
    }])
}

/// Creates a MutatingWebhookConfiguration, and returns its path.
async fn install_webhooks(api: &Http, webhooks: Value) -> String {
    let collection = format!("{API}/mutatingwebhookconfigurations");
    api.create(&collection, json!({"metadata": {"name": "hooks"}, "webhooks": webhooks})).await;
    format!("{collection}/hooks")
}

/// Repeats the dry run of creating a Secret until the response is as expected, and returns that response.
async fn dry_run_until(api: &Http, is_expected: impl Fn(&Value) -> bool) -> Value {
    let path = format!("{SECRETS}?dryRun=All");
    let secret = named("a");
    wait_for("the configuration to act", async || Some(api.post(&path, &secret).await.body).filter(&is_expected)).await
}

fn is_labelled(object: &Value) -> bool {
    object["metadata"]["labels"]["seen"] == "yes"
}

#[tokio::test]
async fn a_webhook_behind_a_service_proves_its_name_and_is_shown_its_own_token() {
    let mock = Mock::start_for_hosts(&["hook.default.svc"], allow_and_label).await;
    let folder = tempfile::tempdir().unwrap();
    let port = mock.port();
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
        up.admin.create(SERVICES, json!({"metadata": {"name": name}, "spec": spec})).await;
    }

    let path = install_webhooks(&up.admin, webhooks("secrets", client("impostor"))).await;
    let refusal = dry_run_until(&up.admin, |answer| answer["code"] == 500).await;
    assert!(refusal["message"].text().contains("certificate") && mock.calls().is_empty(), "{refusal}");

    let response = up.admin.merge_patch(&path, json!({"webhooks": webhooks("secrets", client("hook"))})).await;
    assert_eq!(response.status, 200);

    dry_run_until(&up.admin, is_labelled).await;
    let call = &mock.calls()[0];
    assert_eq!(call.path, "/mutate");
    assert_eq!(call.headers["authorization"], "Bearer for-the-hook");
}

#[tokio::test]
async fn a_hanging_webhook_on_everything_can_be_fixed_and_removed_through_another_server() {
    let members = start_cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (_first_process, first, _port) = start_apiserver(&members, pki.path(), &[]).await;
    let (_second_process, second, _port) = start_apiserver(&members, pki.path(), &[]).await;
    let silent = Mock::start(|_| Reply::Never).await;
    let working = Mock::start(allow_and_label).await;

    let mut broken = webhooks("*/*", silent.client_config());
    broken[0]["timeoutSeconds"] = 1.into();
    let path = install_webhooks(&first, broken).await;
    for api in [&first, &second] {
        let refusal = dry_run_until(api, |answer| answer["code"] == 500).await;
        assert!(refusal["message"].text().contains("failed calling webhook \"hook.example.com\""), "{refusal}");
    }

    let response = second.merge_patch(&path, json!({"webhooks": webhooks("*/*", working.client_config())})).await;
    assert_eq!(response.status, 200);

    dry_run_until(&first, is_labelled).await;
    assert_eq!(first.delete(&path).await.status, 200);
    dry_run_until(&second, |answer| answer["kind"] == "Secret" && !is_labelled(answer)).await;
    let is_about_admission = |call: &Call| call.body["request"]["resource"]["group"] == "admissionregistration.k8s.io";
    assert!(!silent.calls().iter().chain(&working.calls()).any(is_about_admission));
}

#[tokio::test]
async fn a_redirect_is_a_failure() {
    let up = Up::start(&[]).await;
    let mock = Mock::start(|_| Reply::Code(307)).await;

    install_webhooks(&up.admin, webhooks("secrets", mock.client_config())).await;
    let refusal = dry_run_until(&up.admin, |answer| answer["code"] == 500).await;
    assert!(refusal["message"].text().contains("the status code 307"), "{refusal}");
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn a_policy_that_refuses_everything_can_be_fixed() {
    let up = Up::start(&[]).await;
    let policies = format!("{API}/validatingadmissionpolicies");
    let spec = json!({"matchConstraints": {"resourceRules": rules("*/*")}, "validations": [{"expression": "false"}]});

    up.admin.create(&policies, json!({"metadata": {"name": "all"}, "spec": spec})).await;
    let binding = json!({"metadata": {"name": "all"}, "spec": {"policyName": "all", "validationActions": ["Deny"]}});
    up.admin.create(&format!("{API}/validatingadmissionpolicybindings"), binding).await;
    dry_run_until(&up.admin, |answer| answer["message"].text().ends_with("failed expression: false")).await;

    let review = json!({"spec": {"nonResourceAttributes": {"path": "/api", "verb": "get"}}});
    up.admin.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review).await;
    let repaired = json!({"spec": {"validations": [{"expression": "true"}]}});
    let JsonResponse { status: code, body: policy } = up.admin.merge_patch(&format!("{policies}/all"), repaired).await;
    assert_eq!((code, policy["metadata"]["generation"].number()), (200, 2));
    dry_run_until(&up.admin, |answer| answer["kind"] == "Secret").await;
}

/// Creates and binds a policy that denies the Secrets for which `expression` is false.
async fn enforce_on_secrets(api: &Http, expression: &str) {
    let spec =
        json!({"matchConstraints": {"resourceRules": rules("secrets")}, "validations": [{"expression": expression}]});
    api.create(&format!("{API}/validatingadmissionpolicies"), json!({"metadata": {"name": "p"}, "spec": spec}))
        .await;
    let binding = json!({"metadata": {"name": "p"}, "spec": {"policyName": "p", "validationActions": ["Deny"]}});
    api.create(&format!("{API}/validatingadmissionpolicybindings"), binding).await;
}

#[tokio::test]
async fn a_policy_applies_to_the_next_write_and_its_errors_quote_no_secret() {
    let up = Up::start(&[]).await;
    enforce_on_secrets(&up.admin, "ip(string(object.data.k)).family() == 4").await;
    let secret = json!({"metadata": {"name": "a"}, "stringData": {"k": "hunter2"}});
    let JsonResponse { status: code, body: refusal } = up.admin.post(SECRETS, &secret).await;
    assert!(code == 422 && refusal["message"].text().ends_with("resulted in an error"), "{refusal}");
    assert!(!refusal.to_string().contains("aHVudGVyMg") && !refusal.to_string().contains("hunter2"));
}

#[tokio::test]
async fn a_restriction_that_cannot_be_decoded_admits_nothing() {
    let members = start_cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) = start_apiserver(&members, pki.path(), &[]).await;
    let store = members[0].client();

    for key in ["validatingadmissionpolicies/lost", "mutatingwebhookconfigurations/lost", "resourcequotas/default/lost"]
    {
        let key = format!("/registry/{key}");
        put(&store, &key, "k8s:enc:aesgcm:v1:gone:").await.unwrap();
        let refusal = dry_run_until(&api, |answer| answer["code"] == 500).await;
        assert!(refusal["message"].text().contains("lost\" cannot be decoded"), "{refusal}");

        delete(&store, &key).await;
        dry_run_until(&api, |answer| answer["kind"] == "Secret").await;
    }
}

#[tokio::test]
async fn a_webhook_is_called_at_its_clean_path() {
    let up = Up::start(&[]).await;
    let mock = Mock::start(allow_and_label).await;

    let client = json!({"url": format!("{}//other/../mutate/", mock.url), "caBundle": mock.ca_bundle()});
    install_webhooks(&up.admin, webhooks("secrets", client)).await;
    dry_run_until(&up.admin, is_labelled).await;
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
    let mock = Mock::start(allow_and_label).await;

    install_webhooks(&up.admin, webhooks("*", mock.client_config())).await;
    dry_run_until(&up.admin, is_labelled).await;

    let names = r#""configuration":"hooks","webhook":"hook.example.com""#;
    let steps = r#"[{"op":"add","path":"/metadata/labels","value":{"seen":"yes"}}]"#;
    let patch = json!(format!(r#"{{{names},"patch":{steps},"patchType":"JSONPatch"}}"#));
    for (resource, expected) in [("configmaps", patch), ("secrets", Value::Null), ("serviceaccounts", Value::Null)] {
        let collection = format!("/api/v1/namespaces/default/{resource}");
        up.admin.create(&collection, json!({"metadata": {"name": resource}})).await;
        let event = wait_for("the write's event", async || {
            let mut events = audit_events(&log).into_iter();
            events.find(|event| event["objectRef"]["name"] == resource && event["stage"] == "ResponseComplete")
        })
        .await;
        assert_eq!(event["annotations"][MUTATION], format!(r#"{{{names},"mutated":true}}"#));
        assert_eq!(event["annotations"][PATCH], expected, "{resource}");
    }
}
