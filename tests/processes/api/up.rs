//! The API server and its store in one process: `keelson up`.

use std::process::Command;

use keelson_net::pki::Authority;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::cluster::{launch_up, start_up};
use crate::harness::{KEELSON, Process, is_private};
use crate::http::Http;
use crate::objects::{CONFIG_MAPS, item_names, named, resource_version};

fn config_map(name: &str, colour: &str) -> Value {
    json!({"metadata": {"name": name, "labels": {"colour": colour}}, "data": {"key": name}})
}

/// Tries each basic verb on ConfigMaps, and leaves those named `a` and `c` behind.
pub async fn create_list_watch_update_delete(api: &Http) {
    let empty = api.get(CONFIG_MAPS).await.body;
    let start = resource_version(&empty);
    let query = format!("watch=1&labelSelector=colour%3Dred&resourceVersion={start}");
    let mut watch = api.open(&format!("{CONFIG_MAPS}?{query}")).await;
    for (name, colour) in [("a", "red"), ("b", "red"), ("c", "blue")] {
        assert_eq!(api.post(CONFIG_MAPS, &config_map(name, colour)).await.status, 201);
    }

    // The second page is of the same revision as the first, whatever changes between them.
    let page = api.get(&format!("{CONFIG_MAPS}?limit=2&labelSelector=colour")).await.body;
    assert_eq!(api.delete(&format!("{CONFIG_MAPS}/b")).await.status, 200);
    let token = page["metadata"]["continue"].as_str().unwrap();
    let rest = api.get(&format!("{CONFIG_MAPS}?limit=2&labelSelector=colour&continue={token}")).await.body;
    assert_eq!(item_names(&page), vec!["a", "b"]);
    assert_eq!(item_names(&rest), vec!["c"]);
    assert_eq!(resource_version(&rest), resource_version(&page));

    let mut changed = page["items"][0].clone();
    changed["metadata"]["labels"]["colour"] = "green".into();
    assert_eq!(api.put(&format!("{CONFIG_MAPS}/a"), &changed).await.status, 200);
    changed["data"]["key"] = "from a stale version".into();
    assert_eq!(api.put(&format!("{CONFIG_MAPS}/a"), &changed).await.status, 409);

    for (kind, name) in [("ADDED", "a"), ("ADDED", "b"), ("DELETED", "b"), ("DELETED", "a")] {
        let event = watch.next_json().await.unwrap();
        assert_eq!((&event["type"], &event["object"]["metadata"]["name"]), (&json!(kind), &json!(name)));
    }
}

#[tokio::test]
async fn up_serves_the_api_keeps_its_data_through_a_kill_and_stops_on_ctrl_c() {
    let folder = tempfile::tempdir().unwrap();
    let directory = &folder.path().join("data");
    let pki = &folder.path().join("data/pki");
    let (process, port) = start_up(directory, &[]).await;
    let api = Http::secure(port, pki, Some("admin"));

    assert_eq!(
        item_names(&api.get("/api/v1/namespaces").await.body),
        ["default", "kube-node-lease", "kube-public", "kube-system"]
    );

    create_list_watch_update_delete(&api).await;
    let ours = format!("{CONFIG_MAPS}?labelSelector=colour");
    let before = api.get(&ours).await.body;
    assert!(launch_up(directory, &[]).wait_for_failure().await.contains("in use by another process"));
    assert!(is_private(directory));
    drop(process);

    let (mut process, port) = start_up(directory, &[]).await;
    let api = Http::secure(port, pki, Some("admin"));
    assert_eq!(api.get(&ours).await.body["items"], before["items"]);

    let mut watch = api.open("/api/v1/secrets?watch=1").await;
    process.signal(Signal::INT);
    assert!(process.wait_for_exit().await.success() && watch.next_json().await.is_none());
}

#[tokio::test]
async fn up_replaces_no_file_that_it_did_not_make() {
    for name in ["kubeconfig", "pki/apiserver.key"] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(name);
        keelson_net::pki::write_private(&file, "mine").unwrap();
        let output = launch_up(folder.path(), &[]).wait_for_failure().await;
        assert!(output.contains(&format!("{name} is not Keelson's")));
        assert_eq!(std::fs::read_to_string(file).unwrap(), "mine");
    }
}

#[tokio::test]
async fn up_stops_on_ctrl_c_while_it_waits_for_its_store() {
    let folder = tempfile::tempdir().unwrap();
    // With no room for the system namespaces, the start cannot finish.
    let flags = ["up", "--port=0", "--quota-backend-bytes=1", "--data-dir"];
    let mut process = Process::start(Command::new(KEELSON).args(flags).arg(folder.path()));

    process.wait_for_output("waiting for the store").await;
    process.signal(Signal::INT);
    assert!(process.wait_for_exit().await.success());
}

#[tokio::test]
async fn only_system_masters_get_in_and_a_deleted_namespace_goes_with_its_objects() {
    let folder = tempfile::tempdir().unwrap();
    let (_process, port) = start_up(folder.path(), &[]).await;
    let pki = &folder.path().join("pki");
    Authority::open(pki, "ca", "keelson")
        .unwrap()
        .client("developer", "developer", &["team"])
        .unwrap();

    for (user, status) in [(None, 403), (Some("developer"), 403), (Some("store-client"), 401)] {
        let answer = Http::secure(port, pki, user).try_open("/api/v1/secrets").await;
        assert_eq!(answer.map(|answer| answer.status), Some(status), "{user:?}");
    }

    let api = Http::secure(port, pki, Some("admin"));
    assert_eq!(api.post("/api/v1/namespaces", &named("brief")).await.status, 201);
    assert_eq!(api.post("/api/v1/namespaces/brief/configmaps", &config_map("inside", "red")).await.status, 201);
    assert_eq!(api.delete("/api/v1/namespaces/brief").await.status, 200);

    api.wait_for_status("/api/v1/namespaces/brief", 404).await;
    assert_eq!(item_names(&api.get("/api/v1/namespaces/brief/configmaps").await.body), [""; 0]);
}
