//! Watches that resume from before the cache's history, and so from the store's.

use serde_json::json;

use super::{WIDGETS, define_widgets, named, next, resume, widget};
use crate::api::cluster::{Up, apiserver, version};
use crate::harness::Member;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[tokio::test]
async fn a_watch_resumes_from_before_a_restart_and_then_goes_on() {
    let up = Up::start(&[]).await;
    define_widgets(&up.admin).await;
    let first = up.admin.create(WIDGETS, widget("a")).await;
    let label = |value| json!({"metadata": {"labels": {"k": value}}});
    for value in ["in", "out", "in"] {
        assert_eq!(up.admin.merge(&format!("{WIDGETS}/a"), label(value)).await.0, 200);
    }
    up.admin.create(&WIDGETS.replace("default", "kube-public"), widget("elsewhere")).await;
    assert_eq!(up.admin.delete(&format!("{WIDGETS}/a")).await.0, 200);

    let up = up.restart(&[]).await;
    let mut all = resume(&up.admin, WIDGETS, &first).await;
    let selected = format!("{WIDGETS}?watch=1&labelSelector=k%3Din&resourceVersion={}", version(&first));
    let mut selected = up.admin.open(&selected).await;
    up.admin.create(WIDGETS, widget("b")).await;
    for expected in ["MODIFIED a", "MODIFIED a", "MODIFIED a", "DELETED a", "ADDED b"] {
        assert_eq!(next(&mut all).await, expected);
    }
    assert_eq!(up.admin.merge(&format!("{WIDGETS}/b"), label("in")).await.0, 200);
    assert_eq!(next(&mut all).await, "MODIFIED b");
    for expected in ["ADDED a", "DELETED a", "ADDED a", "DELETED a", "ADDED b"] {
        assert_eq!(next(&mut selected).await, expected);
    }
}

#[tokio::test]
async fn the_watches_that_resume_on_a_new_server_share_one_read_of_the_store() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (first_server, api, _port) = apiserver(&members, pki.path(), &[]).await;
    let first = api.create(MAPS, named("a")).await;
    let second = api.create(MAPS, named("b")).await;
    assert_eq!(api.delete(&format!("{MAPS}/a")).await.0, 200);
    drop(first_server);

    let (_process, api, _port) = apiserver(&members, pki.path(), &[]).await;
    assert_eq!(next(&mut resume(&api, MAPS, &second).await).await, "DELETED a");
    assert_eq!(next(&mut resume(&api, MAPS, &first).await).await, "ADDED b");
    // The store is gone, so only the cache can answer.
    drop(members);
    let mut again = resume(&api, MAPS, &first).await;
    assert_eq!([next(&mut again).await, next(&mut again).await], ["ADDED b", "DELETED a"]);
}

#[tokio::test]
async fn a_watch_resumes_across_more_changes_than_the_cache_keeps() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) = apiserver(&members, pki.path(), &[]).await;
    let first = api
        .create(MAPS, json!({"metadata": {"name": "large"}, "data": {"k": "x".repeat(1_000_000)}}))
        .await;
    let mut versions = Vec::new();
    for round in 0..36 {
        let patch = json!({"data": {"round": round.to_string()}});
        versions.push(version(&api.merge(&format!("{MAPS}/large"), patch).await.1).to_owned());
    }
    let mut all = resume(&api, MAPS, &first).await;
    for expected in &versions {
        assert_eq!(version(&all.line().await.unwrap()["object"]), expected);
    }
    let quiet = MAPS.replace("default", "kube-public");
    let mut unconcerned = resume(&api, &quiet, &first).await;
    api.create(&quiet, named("later")).await;
    assert_eq!(next(&mut unconcerned).await, "ADDED later");
}
