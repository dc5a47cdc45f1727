//! The built-in admission plugins: what kubelets may write, quotas under races, and the flags.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use rcgen::{CertificateParams, DnType, KeyPair};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::cluster::{Up, apiserver, launch};
use crate::harness::Member;

const PODS: &str = "/api/v1/namespaces/default/pods";
const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

fn pod(name: &str, mut spec: Value) -> Value {
    spec.set_default("containers", json!([{"name": "app", "image": "app:1"}]));
    json!({"metadata": {"name": name}, "spec": spec})
}

fn signing_request(signer: &str, part: DnType, value: &str) -> Value {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(part, value);
    let pem = parameters.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    let spec = json!({"request": BASE64_STANDARD.encode(pem), "signerName": signer, "usages": ["client auth"]});
    json!({"metadata": {"name": "request"}, "spec": spec})
}

#[track_caller]
fn refused((status, answer): (u16, Value), why: &str) {
    assert!(status == 403 && answer["message"].text().contains(why), "{answer}");
}

#[track_caller]
fn allowed((status, answer): (u16, Value)) {
    assert!(status < 300, "{answer}");
}

#[tokio::test]
async fn a_kubelet_writes_only_what_concerns_its_node() {
    let up = Up::start(&["--enable-admission-plugins=AlwaysAdmit"]).await;
    let admin = &up.admin;
    let kubelet = up.user("system:node:a", &["system:nodes"]);
    refused(kubelet.json("POST", "/api/v1/nodes", &named("b")).await, "not allowed to modify node \"b\"");
    let node = kubelet.create("/api/v1/nodes", named("a")).await;
    assert_eq!(node["spec"]["taints"][0]["key"], "node.kubernetes.io/not-ready");
    let label = async |key: &str| kubelet.merge("/api/v1/nodes/a", json!({"metadata": {"labels": {key: "x"}}})).await;
    for key in ["kubernetes.io/os", "a.node.kubernetes.io/x", "notkubernetes.io/x"] {
        allowed(label(key).await);
    }
    for key in ["node-restriction.kubernetes.io/x", "node-role.kubernetes.io/control-plane", "k8s.io/x"] {
        refused(label(key).await, key);
    }
    refused(kubelet.merge("/api/v1/nodes/a", json!({"spec": {"taints": null}})).await, "modify taints");

    let mirror = |spec: Value| {
        let mut pod = pod("mirror", spec);
        let uid = &node["metadata"]["uid"];
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "a", "uid": uid, "controller": true});
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "x"});
        pod
    };
    let reading = json!({"nodeName": "a", "volumes": [{"name": "v", "configMap": {"name": "c"}}]});
    refused(kubelet.json("POST", PODS, &mirror(reading)).await, "reference configmaps");
    refused(kubelet.json("POST", PODS, &mirror(json!({"nodeName": "b"}))).await, "set to itself");
    kubelet.create(PODS, mirror(json!({"nodeName": "a"}))).await;

    let own = admin.create(PODS, pod("own", json!({"nodeName": "a"}))).await;
    let other = admin.create(PODS, pod("other", json!({"nodeName": "b"}))).await;
    refused(kubelet.json("POST", PODS, &pod("plain", json!({"nodeName": "a"}))).await, "only create mirror pods");
    let token = async |pod: &Value, audiences: &[&str]| {
        let bound =
            json!({"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
        let request = json!({"spec": {"audiences": audiences, "boundObjectRef": bound}});
        kubelet.json("POST", "/api/v1/namespaces/default/serviceaccounts/default/token", &request).await
    };
    allowed(token(&own, &[]).await);
    refused(token(&own, &["vault"]).await, "not found in pod spec volume");
    refused(token(&other, &[]).await, "on a different node");

    let running = json!({"status": {"phase": "Running"}});
    let relabel = json!({"metadata": {"labels": {"k": "v"}}});
    allowed(kubelet.merge(&format!("{PODS}/own/status"), running.clone()).await);
    refused(kubelet.merge(&format!("{PODS}/own/status"), relabel).await, "cannot update labels");
    refused(kubelet.merge(&format!("{PODS}/other/status"), running).await, "set to itself");
    refused(kubelet.json("POST", &format!("{PODS}/other/eviction"), &named("other")).await, "can only evict");
    refused(kubelet.delete(&format!("{PODS}/other")).await, "can only delete");
    allowed(kubelet.delete(&format!("{PODS}/own")).await);

    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
    refused(kubelet.json("POST", leases, &named("b")).await, "same name as the requesting node");
    kubelet.create(leases, named("a")).await;
    let request = |name| signing_request("kubernetes.io/kubelet-serving", DnType::CommonName, name);
    refused(kubelet.json("POST", REQUESTS, &request("system:node:b")).await, "CN=system:node:a");
    kubelet.create(REQUESTS, request("system:node:a")).await;
}

#[tokio::test]
async fn approving_a_certificate_takes_leave_for_its_signer() {
    let up = Up::start(&[]).await;
    let request = |group| signing_request("kubernetes.io/kube-apiserver-client", DnType::OrganizationName, group);
    refused(
        up.admin.json("POST", REQUESTS, &request("system:masters")).await,
        "system:masters group is not allowed",
    );
    up.admin.create(REQUESTS, request("team")).await;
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
    let approve = async || ann.merge(&format!("{REQUESTS}/request/approval"), approved.clone()).await;
    grant("path", "patch", "certificatesigningrequests/approval", &[]).await;
    refused(approve().await, "not permitted to approve");
    grant("signer", "approve", "signers", &["kubernetes.io/*"]).await;
    allowed(approve().await);
}

#[tokio::test]
async fn racing_creates_on_two_servers_fill_a_quota_exactly() {
    const SECRETS: &str = "/api/v1/namespaces/default/secrets";
    const QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";
    let store = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let servers =
        std::sync::Arc::new([apiserver(&store, pki.path(), &[]).await, apiserver(&store, pki.path(), &[]).await]);
    let api = &servers[0].1;
    let hard = json!({"secrets": "12"});
    api.create(QUOTAS, json!({"metadata": {"name": "q"}, "spec": {"hard": hard}})).await;
    allowed(
        api.merge(&format!("{QUOTAS}/q/status"), json!({"status": {"hard": hard, "used": {"secrets": "0"}}}))
            .await,
    );
    // A consistent list waits for the other server's cache.
    allowed(servers[1].1.get(QUOTAS).await);
    let used = async || api.get(&format!("{QUOTAS}/q")).await.1["status"]["used"]["secrets"].clone();

    api.create(SECRETS, named("first")).await;
    api.create(&format!("{SECRETS}?dryRun=All"), named("dry")).await;
    assert_eq!(api.json("POST", SECRETS, &named("first")).await.0, 409);
    assert_eq!(used().await, "1");

    let mut racers = JoinSet::new();
    for index in 0..40 {
        let servers = servers.clone();
        racers.spawn(async move { servers[index % 2].1.json("POST", SECRETS, &named(&format!("s{index}"))).await });
    }
    let (stored, others): (Vec<_>, Vec<_>) = racers.join_all().await.into_iter().partition(|answer| answer.0 == 201);
    others.into_iter().for_each(|answer| refused(answer, "exceeded quota: q"));
    assert_eq!((stored.len(), api.get(SECRETS).await.1["items"].items().len()), (11, 12));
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
    refused(
        api.json("POST", PODS, &risky).await,
        r#"violates PodSecurity "baseline:latest": host namespaces (hostPID=true)"#,
    );
    let spec = &api.create("/api/v1/namespaces/kube-system/pods", risky).await["spec"];
    let seen = [&spec["containers"][0]["imagePullPolicy"], &spec["nodeSelector"], &spec["priority"]];
    assert_eq!(json!(seen), json!(["Always", {"a": "b"}, null]));
    assert_eq!(spec["tolerations"][0]["tolerationSeconds"], 7);

    api.create(PODS, pod("safe", json!({}))).await;
    let debugger = json!({"name": "debug", "image": "sh", "securityContext": {"privileged": true}});
    let debugging = json!({"spec": {"ephemeralContainers": [debugger]}});
    refused(
        api.merge(&format!("{PODS}/safe/ephemeralcontainers"), debugging).await,
        "privileged (container \"debug\"",
    );

    let service = async |key: &str, value: Value| {
        let service = json!({"metadata": {"name": "s"}, "spec": {"ports": [{"port": 80}], key: value}});
        api.json("POST", "/api/v1/namespaces/default/services", &service).await
    };
    refused(service("type", json!("NodePort")).await, "insufficient quota to consume: services.nodeports");
    refused(service("externalIPs", json!(["192.0.2.1"])).await, "external IPs");
    allowed(service("type", json!("ClusterIP")).await);

    for (name, why) in [("EventRateLimit", "EventRateLimit is not supported"), ("Nothing", "\"Nothing\" is unknown")] {
        let output = launch(&folder.path().join(name), &["--enable-admission-plugins", name]).failure().await;
        assert!(output.contains(why), "{output}");
    }
}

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
        assert_eq!(up.admin.json("POST", REQUESTS, &request).await.0, 422);
    }
}
