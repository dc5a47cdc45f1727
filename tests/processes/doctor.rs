//! `keelctl doctor`, on clusters with known faults.

use std::os::unix::fs::PermissionsExt;

use keelson_net::outbound::Kubeconfig;
use serde_json::{Value, json};

use crate::api::cluster::{Up, start_kube_apiserver};
use crate::harness::{Member, put, start_cluster};
use crate::http::Http;
use crate::keelctl::Keelctl;
use crate::objects::{RBAC, named};

/// Returns the report, having checked that the exit code says whether it is clean.
fn run_doctor(keelctl: &Keelctl, flags: &str) -> Value {
    let output = keelctl.command(format!("doctor -w json {flags}").trim_end()).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(output.status.success(), report["problems"] == json!([]) && report["incomplete"] == json!([]));
    report
}

/// Checks the report's problems in order. Each expected one is the name of a check, and words that the problem must
/// contain. The check `syncs` is ignored, because it depends on the speed of this disk.
#[track_caller]
fn assert_finds(report: &Value, expected: &[(&str, &[&str])]) {
    let problems =
        Vec::from_iter(report["problems"].as_array().unwrap().iter().filter(|problem| problem["check"] != "syncs"));
    assert_eq!((problems.len(), &report["incomplete"]), (expected.len(), &json!([])), "{report:#}");
    for (problem, (check, words)) in problems.iter().zip(expected) {
        let text = problem.to_string();
        assert!(problem["check"] == *check && words.iter().all(|word| text.contains(word)), "{words:?}: {problem:#}");
    }
}

/// Checks that a new cluster is clean, gives it five known problems, and checks that doctor reports exactly those.
async fn plant_and_find(api: &Http, keelctl: &Keelctl<'_>, flags: &str) {
    api.wait_for_status("/api/v1/namespaces/kube-system", 200).await;
    assert_finds(&run_doctor(keelctl, flags), &[]);

    api.create("/api/v1/namespaces", named("old")).await;
    let held = json!({"metadata": {"name": "held", "finalizers": ["example.com/hold"]}});
    api.create("/api/v1/namespaces/old/configmaps", held).await;
    for path in ["/api/v1/namespaces/old/configmaps/held", "/api/v1/namespaces/old"] {
        assert_eq!(api.delete(path).await.status, 200);
    }
    let rules = json!([{"apiGroups": ["apps"], "resources": ["*"], "verbs": ["get"]}]);
    api.create(&format!("{RBAC}/namespaces/default/roles"), json!({"metadata": {"name": "wide"}, "rules": rules}))
        .await;
    for (path, kind, role, user) in [
        ("namespaces/default/rolebindings", "Role", "wide", "ann"),
        ("clusterrolebindings", "ClusterRole", "cluster-admin", "bo"),
    ] {
        let reference = json!({"kind": kind, "name": role});
        let subjects = json!([{"kind": "User", "name": user}]);
        api.create(
            &format!("{RBAC}/{path}"),
            json!({"metadata": {"name": user}, "roleRef": reference, "subjects": subjects}),
        )
        .await;
    }
    // Nothing here makes a Deployment, so the webhook is never called.
    let webhook = json!({
        "name": "guard.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": "guards", "name": "guard"}},
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"], "operations": ["CREATE"]}],
    });
    let configuration = json!({"metadata": {"name": "guard"}, "webhooks": [webhook]});
    api.create("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", configuration)
        .await;

    let expected: [(_, &[_]); 5] = [
        ("webhooks", &["guard.example.com", "its own namespace guards and kube-system", "NotIn"]),
        ("terminating", &["namespace old", "example.com/hold"]),
        ("terminating", &["configmaps held -n old", "example.com/hold", "kubectl patch"]),
        ("roles", &["clusterrole cluster-admin", "bound to User bo (by clusterrolebinding bo)."]),
        ("roles", &["role wide -n default", "resources", "User ann (by rolebinding ann -n default)"]),
    ];
    assert_finds(&run_doctor(keelctl, flags), &expected);
}

#[tokio::test]
async fn doctor_finds_what_is_planted_in_keelson() {
    let up = Up::start(&[]).await;
    let keelctl = Keelctl::new(up.folder.path(), "--data-dir .");
    plant_and_find(&up.admin, &keelctl, "").await;

    let text = String::from_utf8(keelctl.command("doctor --expiring-within 400d").output().unwrap().stdout).unwrap();
    for subject in ["./pki/store-client.crt", "the client certificate in", "the certificate that https://127.0.0.1:"] {
        assert!(text.contains(&format!("\n[certificates] {subject}")), "{text}");
    }

    // A certificate has all of its 365 days left only within the second of its issue.
    let a_year_left = text.matches("expires in 364 days").count() + text.matches("expires in 365 days").count();
    assert!(a_year_left == 4 && text.ends_with(" problems found.\n"), "{text}");
}

#[tokio::test]
async fn doctor_logs_in_through_a_credential_plugin() {
    let up = Up::start(&[]).await;
    let folder = up.folder.path();
    let (admin, url) = Kubeconfig::read(&folder.join("kubeconfig")).unwrap().current().unwrap();
    let pem = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    let identity = admin.identity.unwrap();
    let certificate = json!({"clientCertificateData": pem(identity.chain), "clientKeyData": pem(identity.key)});

    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    up.admin.create(accounts, named("doctor")).await;
    let binding = json!({
        "metadata": {"name": "doctor"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "doctor"}],
    });
    up.admin.create(&format!("{RBAC}/clusterrolebindings"), binding).await;
    let issued = up.admin.create(&format!("{accounts}/doctor/token"), json!({"spec": {}})).await;

    // The plugin's path is relative to the kubeconfig, which is not in the working directory.
    let version = "client.authentication.k8s.io/v1";
    let exec = json!({"apiVersion": version, "command": "./plugin", "interactiveMode": "Never"});
    let kubeconfig = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": url, "certificate-authority": "../pki/ca.crt"}}],
        "users": [{"name": "it", "user": {"exec": exec}}],
    });
    let login = folder.join("login");
    std::fs::create_dir(&login).unwrap();
    std::fs::write(login.join("config"), kubeconfig.to_string()).unwrap();
    std::fs::write(login.join("plugin"), "#!/bin/sh\nexec cat \"$0.json\"\n").unwrap();
    std::fs::set_permissions(login.join("plugin"), std::fs::Permissions::from_mode(0o700)).unwrap();

    let keelctl = Keelctl::new(folder, "");
    let failed = keelctl.command("doctor --kubeconfig login/config").output().unwrap();
    assert!(!failed.status.success() && String::from_utf8_lossy(&failed.stderr).contains("plugin"), "{failed:?}");

    // A token that expires and one that does not take different paths through kube.
    for status in [certificate, json!({"token": issued["status"]["token"]}), issued["status"].clone()] {
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        std::fs::write(login.join("plugin.json"), credential.to_string()).unwrap();
        let report = run_doctor(&keelctl, "--kubeconfig login/config");
        assert_finds(&report, &[("roles", &["clusterrole cluster-admin", "doctor"])]);
    }
}

#[tokio::test]
async fn doctor_finds_the_same_in_kube_apiserver() {
    let member = [Member::alone(&[]).await];
    let folder = tempfile::tempdir().unwrap();
    let flags = ["--authorization-mode=RBAC"];
    let Some((_process, api, port)) = start_kube_apiserver(&member, folder.path(), &flags).await else {
        return;
    };
    let authority = keelson_net::pki::Authority::open(folder.path(), "ca", "test").unwrap();
    let admin = authority.client("admin", "admin", &["system:masters"]).unwrap();
    let kubeconfig = keelson_net::pki::kubeconfig(&format!("https://localhost:{}", port.number()), &authority, &admin);
    std::fs::write(folder.path().join("config"), kubeconfig).unwrap();
    plant_and_find(&api, &Keelctl::new(folder.path(), ""), "--kubeconfig config").await;
}

#[tokio::test]
async fn doctor_finds_an_even_store_that_fills_up_and_a_member_that_is_down() {
    const QUOTA: i64 = 4 << 20;
    let mut members = start_cluster(4, &[&format!("--quota-backend-bytes={QUOTA}")]).await;
    let folder = tempfile::tempdir().unwrap();
    let keelctl = Keelctl::on(folder.path(), &members[..1]);

    let even: (_, &[_]) = ("members", &["even number of voting members, 4"]);
    assert_finds(&run_doctor(&keelctl, ""), &[even]);

    let client = members[0].client();
    for number in 0.. {
        put(&client, &format!("/registry/events/{number}"), [0; 100_000]).await.unwrap();
        if members[0].status().await.unwrap().db_size > QUOTA * 85 / 100 {
            break;
        }
    }

    members[3].kill();
    let down = members[3].port.url();
    let full: (_, &[_]) = ("space", &["of its quota of 4.2 MB", "Most is under /registry/events/", "raise --quota"]);
    let report = run_doctor(&keelctl, "--cluster --command-timeout 10s");
    assert_finds(&report, &[even, ("members", &[&down, "does not answer"]), full]);
}
