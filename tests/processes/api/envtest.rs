//! Started under upstream's names, as envtest and service managers do.

use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;
use tokio::net::UnixDatagram;

use super::cluster::start_server;
use crate::harness::{KEELSON, Member, Process, wait_for};
use crate::objects::{CONFIG_MAPS, named};

#[tokio::test]
async fn controllers_run_only_if_the_variable_asks_for_them() {
    let store = [Member::alone(&[]).await];
    let folder = tempfile::tempdir().unwrap();

    let link = folder.path().join("kube-apiserver");
    symlink(KEELSON, &link).unwrap();
    let start = async |value| {
        start_server(Command::new(&link).env("KEELSON_CONTROLLERS", value), &store, folder.path(), &[]).await
    };

    let (process, api, _port) = start("false").await;
    let invented = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "invented", "uid": "1"}]);
    api.create(CONFIG_MAPS, json!({"metadata": {"name": "owned", "ownerReferences": invented}}))
        .await;
    api.create("/api/v1/namespaces", named("gone")).await;
    assert_eq!(api.delete("/api/v1/namespaces/gone").await.status, 200);

    let paths = [format!("{CONFIG_MAPS}/owned"), "/api/v1/namespaces/gone".into()];
    assert_eq!((api.get(&paths[0]).await.status, api.get(&paths[1]).await.status), (200, 200));
    assert_eq!(api.get("/api/v1/namespaces/default/serviceaccounts/default").await.status, 404);
    drop(process);

    let (_process, api, _port) = start("true").await;
    for path in paths {
        api.wait_for_status(&path, 404).await;
    }
}

#[tokio::test]
async fn a_service_manager_is_told_when_each_server_is_ready() {
    let member = [Member::new("alone", &[])];
    let folder = tempfile::tempdir().unwrap();

    let path = folder.path().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    let expect_ready_message = async || {
        let mut message = Vec::with_capacity(64);
        wait_for("READY=1", async || manager.try_recv_buf(&mut message).ok()).await;
        assert_eq!(message, b"READY=1\n");
    };

    let _store = Process::start(member[0].command().env("NOTIFY_SOCKET", &path));
    expect_ready_message().await;

    let _server =
        start_server(Command::new(KEELSON).arg("apiserver").env("NOTIFY_SOCKET", &path), &member, folder.path(), &[])
            .await;
    expect_ready_message().await;

    let mut up = Command::new(KEELSON);
    up.args(["up", "--port=0", "--data-dir"]).arg(folder.path().join("up"));
    let _up = Process::start(up.env("NOTIFY_SOCKET", &path));
    expect_ready_message().await;
}
