//! The built-in admission plugins: what kubelets may write, quotas under races, and the flags.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use rcgen::{CertificateParams, DnType, KeyPair};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::cluster::{Up, launch_up, start_apiserver};
use crate::harness::Member;
use crate::http::JsonResponse;
use crate::objects::{PODS, SECRETS, named};

const SIGNING_REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

fn pod(name: &str, mut spec: Value) -> Value {
    spec.set_default("containers", json!([{"name": "app", "image": "app:1"}]));
    json!({"metadata": {"name": name}, "spec": spec})
}

/// A CertificateSigningRequest whose subject has `value` as its `part`, such as its common name.
fn signing_request(signer: &str, part: DnType, value: &str) -> Value {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(part, value);
    let pem = parameters.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    let spec = json!({"request": BASE64_STANDARD.encode(pem), "signerName": signer, "usages": ["client auth"]});
    json!({"metadata": {"name": "request"}, "spec": spec})
}

#[track_caller]
fn assert_forbidden(response: JsonResponse, cause: &str) {
    assert!(response.status == 403 && response.body["message"].text().contains(cause), "{}", response.body);
}

#[track_caller]
fn assert_allowed(response: JsonResponse) {
    assert!(response.status < 300, "{}", response.body);
}

#[tokio::test]
async fn a_kubelet_writes_only_what_concerns_its_node() {
    let up = Up::start(&["--enable-admission-plugins=AlwaysAdmit"]).await;
    let admin = &up.admin;
    let kubelet = up.user("system:node:a", &["system:nodes"]);

    assert_forbidden(kubelet.post("/api/v1/nodes", &named("b")).await, "not allowed to modify node \"b\"");
    let node = kubelet.create("/api/v1/nodes", named("a")).await;
    assert_eq!(node["spec"]["taints"][0]["key"], "node.kubernetes.io/not-ready");

    // It may set only some labels of its Node, and no taints.
    let label =
        async |key: &str| kubelet.merge_patch("/api/v1/nodes/a", json!({"metadata": {"labels": {key: "x"}}})).await;
    for key in ["kubernetes.io/os", "a.node.kubernetes.io/x", "notkubernetes.io/x"] {
        assert_allowed(label(key).await);
    }
    for key in ["node-restriction.kubernetes.io/x", "node-role.kubernetes.io/control-plane", "k8s.io/x"] {
        assert_forbidden(label(key).await, key);
    }
    assert_forbidden(kubelet.merge_patch("/api/v1/nodes/a", json!({"spec": {"taints": null}})).await, "modify taints");

    // It may create only mirror pods on its own node, which refer to no other object.
    let mirror = |spec: Value| {
        let mut pod = pod("mirror", spec);
        let uid = &node["metadata"]["uid"];
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "a", "uid": uid, "controller": true});
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "x"});
        pod
    };

    let reading = json!({"nodeName": "a", "volumes": [{"name": "v", "configMap": {"name": "c"}}]});
    assert_forbidden(kubelet.post(PODS, &mirror(reading)).await, "reference configmaps");
    assert_forbidden(kubelet.post(PODS, &mirror(json!({"nodeName": "b"}))).await, "set to itself");
    kubelet.create(PODS, mirror(json!({"nodeName": "a"}))).await;

    let own = admin.create(PODS, pod("own", json!({"nodeName": "a"}))).await;
    let other = admin.create(PODS, pod("other", json!({"nodeName": "b"}))).await;
    assert_forbidden(kubelet.post(PODS, &pod("plain", json!({"nodeName": "a"}))).await, "only create mirror pods");

    // It may request tokens only for its own pods.
    let token = async |pod: &Value, audiences: &[&str]| {
        let bound =
            json!({"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
        let request = json!({"spec": {"audiences": audiences, "boundObjectRef": bound}});
        kubelet.post("/api/v1/namespaces/default/serviceaccounts/default/token", &request).await
    };
    assert_allowed(token(&own, &[]).await);
    assert_forbidden(token(&own, &["vault"]).await, "not found in pod spec volume");
    assert_forbidden(token(&other, &[]).await, "on a different node");

    // It may change only the status of its own pods, and delete only those.
    let running = json!({"status": {"phase": "Running"}});
    let relabel = json!({"metadata": {"labels": {"k": "v"}}});
    assert_allowed(kubelet.merge_patch(&format!("{PODS}/own/status"), running.clone()).await);
    assert_forbidden(kubelet.merge_patch(&format!("{PODS}/own/status"), relabel).await, "cannot update labels");
    assert_forbidden(kubelet.merge_patch(&format!("{PODS}/other/status"), running).await, "set to itself");
    assert_forbidden(kubelet.post(&format!("{PODS}/other/eviction"), &named("other")).await, "can only evict");
    assert_forbidden(kubelet.delete(&format!("{PODS}/other")).await, "can only delete");
    assert_allowed(kubelet.delete(&format!("{PODS}/own")).await);

    // Its lease and its certificate must bear its name.
    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
    assert_forbidden(kubelet.post(leases, &named("b")).await, "same name as the requesting node");
    kubelet.create(leases, named("a")).await;
    let request = |name| signing_request("kubernetes.io/kubelet-serving", DnType::CommonName, name);
    assert_forbidden(kubelet.post(SIGNING_REQUESTS, &request("system:node:b")).await, "CN=system:node:a");
    kubelet.create(SIGNING_REQUESTS, request("system:node:a")).await;
}

#[tokio::test]
async fn approving_a_certificate_needs_permission_for_its_signer() {
    let up = Up::start(&[]).await;
    let request = |group| signing_request("kubernetes.io/kube-apiserver-client", DnType::OrganizationName, group);

    assert_forbidden(
        up.admin.post(SIGNING_REQUESTS, &request("system:masters")).await,
        "system:masters group is not allowed",
    );

    up.admin.create(SIGNING_REQUESTS, request("team")).await;
    let grant = async |name: &str, verb: &str, resource: &str, names: &[&str]| {
        let rule = json!({"apiGroups": ["*"], "verbs": [verb], "resources": [resource], "resourceNames": names});
        let mut role = named(name);
        let mut binding = named(name);
        role["rules"] = json!([rule]);
        binding["roleRef"] = json!({"kind": "ClusterRole", "name": name});
        binding["subjects"] = json!([{"kind": "User", "name": "ann"}]);
        up.admin.create("/apis/rbac.authorization.k8s.io/v1/clusterroles", role).await;
        up.admin.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await;
    };

    let ann = up.user("ann", &[]);
    let approved = json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}});
    let approve = async || ann.merge_patch(&format!("{SIGNING_REQUESTS}/request/approval"), approved.clone()).await;
    grant("path", "patch", "certificatesigningrequests/approval", &[]).await;
    assert_forbidden(approve().await, "not permitted to approve");

    grant("signer", "approve", "signers", &["kubernetes.io/*"]).await;
    assert_allowed(approve().await);
}

#[tokio::test]
async fn racing_creates_on_two_servers_fill_a_quota_exactly() {
    const QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";
    let store = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (_first_process, first, _port) = start_apiserver(&store, pki.path(), &[]).await;
    let (_second_process, second, _port) = start_apiserver(&store, pki.path(), &[]).await;
    let servers = [first, second];
    let api = &servers[0];

    let hard = json!({"secrets": "12"});
    api.create(QUOTAS, json!({"metadata": {"name": "q"}, "spec": {"hard": hard}})).await;
    let status = json!({"status": {"hard": hard, "used": {"secrets": "0"}}});
    assert_allowed(api.merge_patch(&format!("{QUOTAS}/q/status"), status).await);

    // A consistent list waits for the other server's cache.
    assert_allowed(servers[1].get(QUOTAS).await);
    let used = async || api.get(&format!("{QUOTAS}/q")).await.body["status"]["used"]["secrets"].clone();

    // Neither a dry run nor a failed create is charged.
    api.create(SECRETS, named("first")).await;
    api.create(&format!("{SECRETS}?dryRun=All"), named("dry")).await;
    assert_eq!(api.post(SECRETS, &named("first")).await.status, 409);
    assert_eq!(used().await, "1");

    let mut racers = JoinSet::new();
    for index in 0..40 {
        let servers = servers.clone();
        racers.spawn(async move { servers[index % 2].post(SECRETS, &named(&format!("s{index}"))).await });
    }
    let (stored, refused): (Vec<_>, Vec<_>) =
        racers.join_all().await.into_iter().partition(|answer| answer.status == 201);
    for response in refused {
        assert_forbidden(response, "exceeded quota: q");
    }
    assert_eq!((stored.len(), api.get(SECRETS).await.body["items"].items().len()), (11, 12));
    assert_eq!(used().await, "12");
}

#[tokio::test]
async fn flags_choose_and_configure_the_plugins() {
    let folder = tempfile::tempdir().unwrap();
    let security = "apiVersion: pod-security.admission.config.k8s.io/v1\nkind: PodSecurityConfiguration\n\
                    defaults: {enforce: baseline}\nexemptions: {namespaces: [kube-system]}\n";
    let limited = json!({"resource": "services", "matchContains": ["services.nodeports"]});
    let version = "apiserver.config.k8s.io/v1";
    let quota = json!({"apiVersion": version, "kind": "ResourceQuotaConfiguration", "limitedResources": [limited]});
    let file = json!({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": [
        {"name": "PodSecurity", "path": "security.yaml"},
        {"name": "ResourceQuota", "configuration": quota},
        {"name": "PodNodeSelector", "configuration": {"podNodeSelectorPluginConfig": {"clusterDefaultNodeSelector": "a=b"}}},
    ]});
    std::fs::write(folder.path().join("security.yaml"), security).unwrap();
    std::fs::write(folder.path().join("admission.json"), file.to_string()).unwrap();
    let up = Up::start(&[
        &format!("--admission-control-config-file={}/admission.json", folder.path().display()),
        "--enable-admission-plugins=AlwaysPullImages,PodNodeSelector,DenyServiceExternalIPs",
        "--disable-admission-plugins=Priority",
        "--default-not-ready-toleration-seconds=7",
    ])
    .await;
    let api = &up.admin;

    let risky = pod("a", json!({"hostPID": true}));
    assert_forbidden(
        api.post(PODS, &risky).await,
        r#"violates PodSecurity "baseline:latest": host namespaces (hostPID=true)"#,
    );

    let spec = &api.create("/api/v1/namespaces/kube-system/pods", risky).await["spec"];
    let seen = [&spec["containers"][0]["imagePullPolicy"], &spec["nodeSelector"], &spec["priority"]];
    assert_eq!(json!(seen), json!(["Always", {"a": "b"}, null]));
    assert_eq!(spec["tolerations"][0]["tolerationSeconds"], 7);

    api.create(PODS, pod("safe", json!({}))).await;
    let debugger = json!({"name": "debug", "image": "sh", "securityContext": {"privileged": true}});
    let debugging = json!({"spec": {"ephemeralContainers": [debugger]}});
    assert_forbidden(
        api.merge_patch(&format!("{PODS}/safe/ephemeralcontainers"), debugging).await,
        "privileged (container \"debug\"",
    );

    let service = async |key: &str, value: Value| {
        let service = json!({"metadata": {"name": "s"}, "spec": {"ports": [{"port": 80}], key: value}});
        api.post("/api/v1/namespaces/default/services", &service).await
    };
    assert_forbidden(service("type", json!("NodePort")).await, "insufficient quota to consume: services.nodeports");
    assert_forbidden(service("externalIPs", json!(["192.0.2.1"])).await, "external IPs");
    assert_allowed(service("type", json!("ClusterIP")).await);

    for (name, cause) in [("EventRateLimit", "EventRateLimit is not supported"), ("Nothing", "\"Nothing\" is unknown")]
    {
        let output = launch_up(&folder.path().join(name), &["--enable-admission-plugins", name])
            .wait_for_failure()
            .await;
        assert!(output.contains(cause), "{output}");
    }
}

/// Parsers may disagree on which PEM block is the first, so a malformed block must not be skipped or accepted.
#[tokio::test]
async fn a_request_for_masters_cannot_hide_behind_another_block() {
    let up = Up::start(&[]).await;
    let signer = "kubernetes.io/kube-apiserver-client";
    let pem = |group: &str| {
        let encoded = signing_request(signer, DnType::OrganizationName, group)["spec"]["request"].take();
        String::from_utf8(BASE64_STANDARD.decode(encoded.text()).unwrap()).unwrap()
    };
    let decoy = pem("harmless").replace("END CERTIFICATE REQUEST", "END X");

    for text in [decoy.clone() + &pem("system:masters"), decoy] {
        let mut request = signing_request(signer, DnType::OrganizationName, "harmless");
        request["spec"]["request"] = BASE64_STANDARD.encode(text).into();
        assert_eq!(up.admin.post(SIGNING_REQUESTS, &request).await.status, 422);
    }
}
