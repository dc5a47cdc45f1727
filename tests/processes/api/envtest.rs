//! Started under upstream's names, as envtest and service managers do.

use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;
use tokio::net::UnixDatagram;

use super::cluster::serve;
use crate::harness::{KEELSON, Member, Process, until};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[tokio::test]
async fn controllers_run_only_if_the_variable_asks_for_them() {
    let store = [Member::alone(&[]).await];
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("kube-apiserver");
    symlink(KEELSON, &link).unwrap();
    let start =
        async |value| serve(Command::new(&link).env("KEELSON_CONTROLLERS", value), &store, folder.path(), &[]).await;

    let (process, api, _port) = start("false").await;
    let invented = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "invented", "uid": "1"}]);
    api.create(MAPS, json!({"metadata": {"name": "owned", "ownerReferences": invented}})).await;
    api.create("/api/v1/namespaces", json!({"metadata": {"name": "gone"}})).await;
    assert_eq!(api.delete("/api/v1/namespaces/gone").await.0, 200);
    let paths = [format!("{MAPS}/owned"), "/api/v1/namespaces/gone".into()];
    assert_eq!((api.get(&paths[0]).await.0, api.get(&paths[1]).await.0), (200, 200));
    assert_eq!(api.get("/api/v1/namespaces/default/serviceaccounts/default").await.0, 404);
    drop(process);

    let (_process, api, _port) = start("true").await;
    for path in paths {
        until(&path, async || (api.get(&path).await.0 == 404).then_some(())).await;
    }
}

#[tokio::test]
async fn a_service_manager_is_told_when_each_server_is_ready() {
    let member = [Member::new("alone", &[])];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    let is_told = async || {
        let mut message = Vec::with_capacity(64);
        until("READY=1", async || manager.try_recv_buf(&mut message).ok()).await;
        assert_eq!(message, b"READY=1\n");
    };
    let _store = Process::start(member[0].command().env("NOTIFY_SOCKET", &path));
    is_told().await;
    let _server =
        serve(Command::new(KEELSON).arg("apiserver").env("NOTIFY_SOCKET", &path), &member, folder.path(), &[]).await;
    is_told().await;
    let mut up = Command::new(KEELSON);
    let _up = Process::start(
        up.args(["up", "--port=0", "--data-dir"])
            .arg(folder.path().join("up"))
            .env("NOTIFY_SOCKET", &path),
    );
    is_told().await;
}
