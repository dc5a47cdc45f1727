//! Corners of the verbs and subresources that clients rely on.

use serde_json::{Value, json};

use super::cluster::Up;
use crate::objects::named;

#[tokio::test]
async fn options_are_checked_before_anything_is_deleted() {
    let up = Up::start(&[]).await;
    let api = &up.admin;
    let pods = "/api/v1/namespaces/default/pods";

    api.post("/api/v1/namespaces/default/serviceaccounts", &named("default")).await;
    let pod = json!({"metadata": {"name": "a"}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    api.create(pods, pod).await;
    let path = format!("{pods}/a");
    let eviction = format!("{pods}/a/eviction");
    assert_eq!(api.request("DELETE", &path, &json!({"kind": "Pod", "apiVersion": "v1"})).await.status, 400);

    let wrong = json!({"metadata": {"name": "a"}, "deleteOptions": {"propagationPolicy": "Sideways"}});
    assert_eq!(api.post(&eviction, &wrong).await.status, 422);
    assert_eq!(api.get(&path).await.status, 200);

    let beta = json!({"apiVersion": "policy/v1beta1", "kind": "Eviction", "metadata": {"name": "a"}});
    api.create(&eviction, beta).await;
    assert_eq!(api.get(&path).await.status, 404);
}

#[tokio::test]
async fn only_a_dry_run_creates_an_object_that_has_a_version() {
    let up = Up::start(&[]).await;
    let secrets = "/api/v1/namespaces/default/secrets";
    let exported = json!({"metadata": {"name": "a", "resourceVersion": "5"}});

    up.admin.create(&format!("{secrets}?dryRun=All"), exported.clone()).await;
    assert_eq!(up.admin.post(secrets, &exported).await.status, 500);
    assert_eq!(up.admin.get(&format!("{secrets}/a")).await.status, 404);
}

#[tokio::test]
async fn an_indented_list_holds_the_same_objects() {
    let up = Up::start(&[]).await;
    let path = "/api/v1/namespaces?fieldSelector=metadata.name%3Ddefault";
    let text = up.admin.open(&format!("{path}&pretty=1")).await.text().await;
    assert!(text.starts_with("{\n  \""), "{text}");
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["items"], up.admin.get(path).await.body["items"]);
}
