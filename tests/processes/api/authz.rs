//! Who gets in: every route without roles, the default roles, and authorization webhooks.

use std::collections::BTreeSet;
use std::path::Path;

use keelson_model::ValueExt;
use keelson_net::pki::Authority;
use serde_json::{Value, json};

use super::cluster::{Up, start_apiserver, start_kube_apiserver};
use super::mock::{Mock, Reply};
use crate::harness::{Member, wait_until};
use crate::http::Http;
use crate::objects::{RBAC, SECRETS, cluster_role_binding};

const OTHER_PATHS: &str = "/ /api /apis /apis/apps /healthz /livez /livez/ping /readyz /version /metrics /openapi/v2 \
    /openapi/v3 /logs /debug/pprof /.well-known/openid-configuration /openid/v1/jwks";

/// Each verb of each resource and subresource in discovery, and each method on the other paths.
async fn every_request(admin: &Http) -> Vec<(&'static str, String)> {
    let groups = admin.get("/apis").await.body;
    let versions = groups["groups"].items().iter().flat_map(|group| group["versions"].items());
    let roots = versions.map(|version| format!("/apis/{}", version["groupVersion"].text()));
    let others = OTHER_PATHS
        .split(' ')
        .flat_map(|path| ["GET", "POST", "DELETE"].map(|method| (method, path.to_owned())));
    let mut requests: Vec<_> = others.collect();
    for root in roots.chain(["/api/v1".to_owned()]) {
        for resource in admin.get(&root).await.body["resources"].items() {
            let (plural, subresource) =
                resource["name"].text().split_once('/').unwrap_or((resource["name"].text(), ""));
            let scope = if resource["namespaced"] == true {
                "/namespaces/default"
            } else {
                ""
            };
            let all = format!("{root}{scope}/{plural}");
            let one = format!("{all}/x/{subresource}").trim_end_matches('/').to_owned();
            for verb in resource["verbs"].items() {
                requests.extend(match verb.text() {
                    "create" => vec![("POST", if subresource.is_empty() { all.clone() } else { one.clone() })],
                    "list" => vec![("GET", all.clone()), ("GET", format!("{root}/{plural}"))],
                    "watch" => {
                        vec![("GET", format!("{all}?watch=1")), ("GET", format!("{root}/watch{scope}/{plural}"))]
                    }
                    "deletecollection" => vec![("DELETE", all.clone())],
                    "update" => vec![("PUT", one.clone())],
                    "patch" => vec![("PATCH", one.clone())],
                    "delete" => vec![("DELETE", one.clone())],
                    _ => vec![("GET", one.clone())],
                });
            }
        }
    }
    requests
}

/// The requests that are not forbidden to an anonymous client, and to a user without roles.
async fn not_forbidden(port: u16, pki: &Path, requests: &[(&str, String)]) -> [BTreeSet<String>; 2] {
    Authority::open(pki, "ca", "test").unwrap().client("nobody", "nobody", &[]).unwrap();
    let walk = async |user| {
        let client = Http::secure(port, pki, user);
        let mut passed = BTreeSet::new();
        for (method, path) in requests {
            if client.send(method, path, &[], &Value::Null).await.unwrap().status != 403 {
                passed.insert(format!("{method} {path}"));
            }
        }
        passed
    };
    tokio::join!(walk(None), walk(Some("nobody"))).into()
}

/// Every role and binding as text, without the fields that differ from server to server.
async fn default_roles(admin: &Http) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for plural in ["roles", "clusterroles", "rolebindings", "clusterrolebindings"] {
        for object in admin.get(&format!("{RBAC}/{plural}")).await.body["items"].items() {
            let metadata = ["namespace", "name", "labels", "annotations"].map(|key| &object["metadata"][key]);
            let content = ["rules", "aggregationRule", "roleRef", "subjects"].map(|key| &object[key]);
            found.insert(json!([plural, metadata, content]).to_string());
        }
    }
    found
}

#[tokio::test]
async fn without_roles_only_upstreams_open_routes_let_anyone_in() {
    let store = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let flags = ["--authorization-mode=Node,RBAC"];
    let (_ours, admin, port) = start_apiserver(&store, pki.path(), &flags).await;

    let requests = every_request(&admin).await;
    assert!(requests.len() > 700, "{}", requests.len());
    let ours = not_forbidden(port.number(), pki.path(), &requests).await;
    let public = ["GET /healthz", "GET /livez", "GET /readyz", "GET /version"];
    let signed_in = [
        "GET /api",
        "GET /apis",
        "GET /apis/apps",
        "GET /openapi/v2",
        "GET /openapi/v3",
        "POST /apis/authentication.k8s.io/v1/selfsubjectreviews",
        "POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        "POST /apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
    ];
    assert_eq!(
        ours,
        [&public[..], &[&public[..], &signed_in].concat()]
            .map(|all| all.iter().map(|route| route.to_string()).collect())
    );

    let store = [Member::alone(&[]).await];
    let Some((_theirs, upstream, port)) = start_kube_apiserver(&store, pki.path(), &flags).await else {
        return;
    };
    assert_eq!(not_forbidden(port.number(), pki.path(), &requests).await, ours);

    let ours = default_roles(&admin).await;
    let theirs = default_roles(&upstream).await;
    assert_eq!(ours.symmetric_difference(&theirs).collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test]
async fn connections_are_refused_after_authorization_and_never_upgraded() {
    let up = Up::start(&[]).await;
    let upgrade = [("connection", "Upgrade"), ("upgrade", "websocket")];

    for path in
        ["pods/a/exec", "pods/a/attach", "pods/a/portforward", "pods/a/log", "pods/a/proxy/b", "services/a/proxy/"]
    {
        let path = format!("/api/v1/namespaces/default/{path}");
        assert_eq!(up.anonymous().send("GET", &path, &upgrade, &Value::Null).await.unwrap().status, 403);
        let answer = up.admin.send("GET", &path, &upgrade, &Value::Null).await.unwrap();
        assert_eq!(answer.status, 501);
        assert!(answer.text().await.contains("is not supported"));
    }
}

#[tokio::test]
async fn a_binding_revoked_on_one_server_stops_working_on_another() {
    let store = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let flags = ["--authorization-mode=RBAC"];
    let (_first, admin, _port) = start_apiserver(&store, pki.path(), &flags).await;
    let (_second, _, port) = start_apiserver(&store, pki.path(), &flags).await;
    Authority::open(pki.path(), "ca", "test").unwrap().client("ann", "ann", &[]).unwrap();
    let ann = Http::secure(port.number(), pki.path(), Some("ann"));

    let bindings = format!("{RBAC}/clusterrolebindings");
    let binding = cluster_role_binding("ann", "cluster-admin");
    admin.create(&bindings, binding).await;
    ann.wait_for_status(SECRETS, 200).await;
    assert_eq!(admin.delete(&format!("{bindings}/ann")).await.status, 200);
    ann.wait_for_status(SECRETS, 403).await;
}

#[tokio::test]
async fn a_server_that_has_lost_the_store_stops_trusting_its_cached_bindings() {
    let mut store = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (_server, admin, port) = start_apiserver(&store, pki.path(), &["--authorization-mode=RBAC"]).await;
    Authority::open(pki.path(), "ca", "test").unwrap().client("ann", "ann", &[]).unwrap();
    let ann = Http::secure(port.number(), pki.path(), Some("ann"));

    let cached = "/api/v1/secrets?resourceVersion=0";
    let binding = cluster_role_binding("ann", "cluster-admin");
    admin.create(&format!("{RBAC}/clusterrolebindings"), binding).await;
    assert_eq!(ann.get(cached).await.status, 200);

    store[0].process().signal(rustix::process::Signal::STOP);
    ann.wait_for_status(cached, 503).await;
    assert_eq!([admin.get(cached).await.status, ann.open("/livez?exclude=etcd").await.status], [200, 200]);

    store[0].process().signal(rustix::process::Signal::CONT);
    ann.wait_for_status(cached, 200).await;
}

#[tokio::test]
async fn an_escalation_is_refused_before_validation() {
    let up = Up::start(&[]).await;
    let roles = &format!("{RBAC}/clusterroles");
    let rule = json!({"verbs": ["create"], "apiGroups": ["*"], "resources": ["clusterroles"]});

    up.admin.create(roles, json!({"metadata": {"name": "maker"}, "rules": [rule]})).await;
    let binding = cluster_role_binding("ann", "maker");
    up.admin.create(&format!("{RBAC}/clusterrolebindings"), binding).await;
    let more = json!({"verbs": ["get"], "apiGroups": [""], "resources": ["secrets"]});
    for (name, rule, code) in [("a", &more, 403), ("a/b", &more, 403), ("a/b", &rule, 422), ("a", &rule, 201)] {
        let role = json!({"metadata": {"name": name}, "rules": [rule]});
        assert_eq!(up.user("ann", &[]).post(roles, &role).await.status, code, "{role}");
    }
}

#[tokio::test]
async fn a_node_reads_the_secrets_that_mount_its_pods_volumes() {
    let up = Up::start(&["--disable-admission-plugins=ServiceAccount"]).await;
    let namespace = "/api/v1/namespaces/default";
    let named = |name| json!({"namespace": "default", "name": name});
    for claim in ["mine", "other"] {
        let csi = json!({"driver": "d", "volumeHandle": "h", "nodeStageSecretRef": named(claim), "controllerPublishSecretRef": named("c")});
        let spec = json!({"capacity": {"storage": "1"}, "accessModes": ["ReadWriteOnce"], "claimRef": named(claim), "csi": csi});
        up.admin
            .create("/api/v1/persistentvolumes", json!({"metadata": {"name": claim}, "spec": spec}))
            .await;
    }

    let volume = json!({"name": "v", "persistentVolumeClaim": {"claimName": "mine"}});
    let spec = json!({"nodeName": "a", "containers": [{"name": "c", "image": "i"}], "volumes": [volume]});
    up.admin
        .create(&format!("{namespace}/pods"), json!({"metadata": {"name": "p"}, "spec": spec}))
        .await;
    let node = up.user("system:node:a", &["system:nodes"]);

    let code = async |name: &str| node.get(&format!("{namespace}/secrets/{name}")).await.status;
    wait_until("the node to be let in", async || code("mine").await == 404).await;
    assert_eq!([code("other").await, code("c").await], [403, 403]);
}

/// An authorization webhook that decides by the user's name.
async fn start_authorizer() -> Mock {
    Mock::start(|call| match call.body["spec"]["user"].text() {
        "broken" => Reply::Code(400),
        "slow" => Reply::Never,
        user => {
            json!({"status": {"allowed": user == "allowed", "denied": user == "denied", "reason": "by name"}}).into()
        }
    })
    .await
}

#[tokio::test]
async fn a_webhook_decides_in_its_turn_and_is_remembered() {
    let webhook = start_authorizer().await;
    let file = format!("--authorization-webhook-config-file={}", webhook.kubeconfig().display());
    let up = Up::start(&["--authorization-mode=Webhook,RBAC", &file]).await;

    for (user, expected) in
        [("allowed", [200, 200]), ("denied", [403, 403]), ("other", [403, 200]), ("broken", [500, 200])]
    {
        let client = up.user(user, &["team"]);
        assert_eq!([client.get(SECRETS).await.status, client.get("/api").await.status], expected, "{user}");
    }

    let calls = webhook.calls();
    let attributes = json!({"namespace": "default", "verb": "list", "version": "v1", "resource": "secrets"});
    let spec = &calls[0].body["spec"];
    assert_eq!(spec["resourceAttributes"], attributes);
    assert_eq!(spec["group"], json!(["team", "system:authenticated"]));
    assert_eq!((up.user("allowed", &["team"]).get(SECRETS).await.status, webhook.calls().len()), (200, calls.len()));
}

#[tokio::test]
async fn a_configured_webhook_can_fail_closed_and_the_file_is_followed() {
    let webhook = start_authorizer().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let write = |policy: &str| {
        let settings = json!({
            "timeout": "1s", "subjectAccessReviewVersion": "v1", "matchConditionSubjectAccessReviewVersion": "v1",
            "failurePolicy": policy, "matchConditions": [{"expression": "!('skipped' in request.groups)"}],
            "connectionInfo": {"type": "KubeConfigFile", "kubeConfigFile": webhook.kubeconfig()},
        });
        let authorizers = json!([{"type": "Webhook", "name": "w", "webhook": settings}, {"type": "RBAC", "name": "r"}]);
        let version = "apiserver.config.k8s.io/v1";
        let kind = "AuthorizationConfiguration";
        std::fs::write(&file, json!({"apiVersion": version, "kind": kind, "authorizers": authorizers}).to_string())
            .unwrap();
    };

    write("Deny");
    let up = Up::start(&[&format!("--authorization-config={}", file.path().display())]).await;
    let broken = up.user("broken", &[]);
    let slow = up.user("slow", &[]);
    let skipped = up.user("denied", &["skipped"]);

    assert_eq!(broken.get("/api").await.status, 500);
    assert_eq!(slow.get("/api").await.status, 500);
    assert_eq!(skipped.get("/api").await.status, 200);

    write("Nonsense");
    up.process.wait_for_output("the previous content stays in use").await;
    assert_eq!(broken.get("/api").await.status, 500);

    write("NoOpinion");
    broken.wait_for_status("/api", 200).await;
    assert_eq!(broken.get(SECRETS).await.status, 500);
}
