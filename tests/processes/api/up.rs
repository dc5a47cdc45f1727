//! The API server and its store in one process: `keelson up`.

use std::process::Command;

use keelson_net::pki::Authority;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::cluster::{launch, names, up, version};
use crate::harness::{KEELSON, Process, is_private, until};
use crate::http::Http;

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn config_map(name: &str, colour: &str) -> Value {
    json!({"metadata": {"name": name, "labels": {"colour": colour}}, "data": {"key": name}})
}

/// Leaves the ConfigMaps `a` and `c`.
pub async fn create_list_watch_update_delete(api: &Http) {
    let (_, empty) = api.get(CONFIG_MAPS).await;
    let mut watch = api
        .open(&format!("{CONFIG_MAPS}?watch=1&labelSelector=colour%3Dred&resourceVersion={}", version(&empty)))
        .await;
    for (name, colour) in [("a", "red"), ("b", "red"), ("c", "blue")] {
        assert_eq!(api.json("POST", CONFIG_MAPS, &config_map(name, colour)).await.0, 201);
    }
    let (_, page) = api.get(&format!("{CONFIG_MAPS}?limit=2&labelSelector=colour")).await;
    assert_eq!(api.json("DELETE", &format!("{CONFIG_MAPS}/b"), &Value::Null).await.0, 200);
    let (_, rest) = api
        .get(&format!(
            "{CONFIG_MAPS}?limit=2&labelSelector=colour&continue={}",
            page["metadata"]["continue"].as_str().unwrap()
        ))
        .await;
    assert_eq!((names(&page), names(&rest), version(&rest)), (vec!["a", "b"], vec!["c"], version(&page)));

    let mut changed = page["items"][0].clone();
    changed["metadata"]["labels"]["colour"] = "green".into();
    assert_eq!(api.json("PUT", &format!("{CONFIG_MAPS}/a"), &changed).await.0, 200);
    changed["data"]["key"] = "from a stale version".into();
    assert_eq!(api.json("PUT", &format!("{CONFIG_MAPS}/a"), &changed).await.0, 409);

    for (kind, name) in [("ADDED", "a"), ("ADDED", "b"), ("DELETED", "b"), ("DELETED", "a")] {
        let event = watch.line().await.unwrap();
        assert_eq!((&event["type"], &event["object"]["metadata"]["name"]), (&json!(kind), &json!(name)));
    }
}

#[tokio::test]
async fn up_serves_the_api_keeps_its_data_through_a_kill_and_stops_on_ctrl_c() {
    let folder = tempfile::tempdir().unwrap();
    let directory = &folder.path().join("data");
    let pki = &folder.path().join("data/pki");
    let (process, port) = up(directory, &[]).await;
    let api = Http::secure(port, pki, Some("admin"));
    assert_eq!(
        names(&api.get("/api/v1/namespaces").await.1),
        ["default", "kube-node-lease", "kube-public", "kube-system"]
    );
    create_list_watch_update_delete(&api).await;
    let ours = format!("{CONFIG_MAPS}?labelSelector=colour");
    let (_, before) = api.get(&ours).await;
    assert!(launch(directory, &[]).failure().await.contains("in use by another process"));
    assert!(is_private(directory));
    drop(process);

    let (mut process, port) = up(directory, &[]).await;
    let api = Http::secure(port, pki, Some("admin"));
    assert_eq!(api.get(&ours).await.1["items"], before["items"]);
    let mut watch = api.open("/api/v1/secrets?watch=1").await;
    process.signal(Signal::INT);
    assert!(process.exit().await.success() && watch.line().await.is_none());
}

#[tokio::test]
async fn up_replaces_no_file_that_it_did_not_make() {
    for name in ["kubeconfig", "pki/apiserver.key"] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(name);
        keelson_net::pki::write_private(&file, "mine").unwrap();
        assert!(launch(folder.path(), &[]).failure().await.contains(&format!("{name} is not Keelson's")));
        assert_eq!(std::fs::read_to_string(file).unwrap(), "mine");
    }
}

#[tokio::test]
async fn up_stops_on_ctrl_c_while_it_waits_for_its_store() {
    let folder = tempfile::tempdir().unwrap();
    // With no room for the system namespaces, the start cannot finish.
    let flags = ["up", "--port=0", "--quota-backend-bytes=1", "--data-dir"];
    let mut process = Process::start(Command::new(KEELSON).args(flags).arg(folder.path()));
    process.says("waiting for the store").await;
    process.signal(Signal::INT);
    assert!(process.exit().await.success());
}

#[tokio::test]
async fn only_system_masters_get_in_and_a_deleted_namespace_goes_with_its_objects() {
    let folder = tempfile::tempdir().unwrap();
    let (_process, port) = up(folder.path(), &[]).await;
    let pki = &folder.path().join("pki");
    Authority::open(pki, "ca", "keelson")
        .unwrap()
        .client("developer", "developer", &["team"])
        .unwrap();
    for (user, status) in [(None, 403), (Some("developer"), 403), (Some("store-client"), 401)] {
        let answer = Http::secure(port, pki, user).send("GET", "/api/v1/secrets", &[], &Value::Null).await;
        assert_eq!(answer.map(|answer| answer.status), Some(status), "{user:?}");
    }

    let api = Http::secure(port, pki, Some("admin"));
    assert_eq!(api.json("POST", "/api/v1/namespaces", &json!({"metadata": {"name": "brief"}})).await.0, 201);
    assert_eq!(api.json("POST", "/api/v1/namespaces/brief/configmaps", &config_map("inside", "red")).await.0, 201);
    assert_eq!(api.json("DELETE", "/api/v1/namespaces/brief", &Value::Null).await.0, 200);
    until("the namespace to go", async || (api.get("/api/v1/namespaces/brief").await.0 == 404).then_some(())).await;
    assert_eq!(names(&api.get("/api/v1/namespaces/brief/configmaps").await.1), [""; 0]);
}
