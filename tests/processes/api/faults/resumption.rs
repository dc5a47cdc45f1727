//! Watches that resume from before the cache's history, and so from the store's.

use serde_json::json;

use super::{WIDGETS, define_widgets, next_event, watch_from, widget};
use crate::api::cluster::{Up, start_apiserver};
use crate::harness::Member;
use crate::objects::{CONFIG_MAPS, named, resource_version};

#[tokio::test]
async fn a_watch_resumes_from_before_a_restart_and_then_goes_on() {
    let up = Up::start(&[]).await;
    define_widgets(&up.admin).await;

    let first = up.admin.create(WIDGETS, widget("a")).await;
    let label = |value| json!({"metadata": {"labels": {"k": value}}});
    for value in ["in", "out", "in"] {
        assert_eq!(up.admin.merge_patch(&format!("{WIDGETS}/a"), label(value)).await.status, 200);
    }

    up.admin.create(&WIDGETS.replace("default", "kube-public"), widget("elsewhere")).await;
    assert_eq!(up.admin.delete(&format!("{WIDGETS}/a")).await.status, 200);

    let up = up.restart(&[]).await;
    let mut all = watch_from(&up.admin, WIDGETS, &first).await;
    let selected = format!("{WIDGETS}?watch=1&labelSelector=k%3Din&resourceVersion={}", resource_version(&first));
    let mut selected = up.admin.open(&selected).await;
    up.admin.create(WIDGETS, widget("b")).await;
    for expected in ["MODIFIED a", "MODIFIED a", "MODIFIED a", "DELETED a", "ADDED b"] {
        assert_eq!(next_event(&mut all).await, expected);
    }
    assert_eq!(up.admin.merge_patch(&format!("{WIDGETS}/b"), label("in")).await.status, 200);
    assert_eq!(next_event(&mut all).await, "MODIFIED b");
    for expected in ["ADDED a", "DELETED a", "ADDED a", "DELETED a", "ADDED b"] {
        assert_eq!(next_event(&mut selected).await, expected);
    }
}

#[tokio::test]
async fn the_watches_that_resume_on_a_new_server_share_one_read_of_the_store() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (first_server, api, _port) = start_apiserver(&members, pki.path(), &[]).await;

    let first = api.create(CONFIG_MAPS, named("a")).await;
    let second = api.create(CONFIG_MAPS, named("b")).await;
    assert_eq!(api.delete(&format!("{CONFIG_MAPS}/a")).await.status, 200);
    drop(first_server);

    let (_process, api, _port) = start_apiserver(&members, pki.path(), &[]).await;
    assert_eq!(next_event(&mut watch_from(&api, CONFIG_MAPS, &second).await).await, "DELETED a");
    assert_eq!(next_event(&mut watch_from(&api, CONFIG_MAPS, &first).await).await, "ADDED b");

    // The store is gone, so only the cache can answer.
    drop(members);
    let mut again = watch_from(&api, CONFIG_MAPS, &first).await;
    assert_eq!([next_event(&mut again).await, next_event(&mut again).await], ["ADDED b", "DELETED a"]);
}

#[tokio::test]
async fn a_watch_resumes_across_more_changes_than_the_cache_keeps() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) = start_apiserver(&members, pki.path(), &[]).await;

    let first = api
        .create(CONFIG_MAPS, json!({"metadata": {"name": "large"}, "data": {"k": "x".repeat(1_000_000)}}))
        .await;
    let mut versions = Vec::new();
    for round in 0..36 {
        let patch = json!({"data": {"round": round.to_string()}});
        versions.push(resource_version(&api.merge_patch(&format!("{CONFIG_MAPS}/large"), patch).await.body).to_owned());
    }

    let mut all = watch_from(&api, CONFIG_MAPS, &first).await;
    for expected in &versions {
        assert_eq!(resource_version(&all.next_json().await.unwrap()["object"]), expected);
    }

    let quiet = CONFIG_MAPS.replace("default", "kube-public");
    let mut unconcerned = watch_from(&api, &quiet, &first).await;
    api.create(&quiet, named("later")).await;
    assert_eq!(next_event(&mut unconcerned).await, "ADDED later");
}
