//! Members and API servers that die, stop or run out of space.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{WIDGETS, assert_refusal, define_widgets, next_event, watch_from_now, widget};
use crate::api::cluster::start_apiserver;
use crate::api::up::create_list_watch_update_delete;
use crate::harness::{compact, delete, put, start_cluster, wait_for, wait_until};
use crate::http::Http;
use crate::keelctl::Keelctl;
use crate::objects::{CONFIG_MAPS, SECRETS, item_names, named, resource_version};

/// Repeats a create until the object exists. A 409 counts, since an attempt that failed when a member died may still
/// have been applied.
async fn create_eventually(api: &Http, collection: &str, object: Value) {
    wait_until("a write", async || [201, 409].contains(&api.post(collection, &object).await.status)).await;
}

#[tokio::test]
async fn servers_outlive_each_member_in_turn_and_each_other() {
    let mut members = start_cluster(3, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (doomed, first, _port) = start_apiserver(&members, pki.path(), &[]).await;
    let (_second, second, _port) = start_apiserver(&members, pki.path(), &[]).await;
    create_list_watch_update_delete(&first).await;
    define_widgets(&first).await;
    let mut watches = [watch_from_now(&second, SECRETS).await, watch_from_now(&second, WIDGETS).await];

    for member in &mut members {
        member.kill();
        create_eventually(&first, SECRETS, named(&member.name)).await;
        create_eventually(&first, WIDGETS, widget(&member.name)).await;
        assert!(item_names(&second.wait_for_status(SECRETS, 200).await).contains(&&*member.name));
        for watch in &mut watches {
            assert_eq!(next_event(watch).await, format!("ADDED {}", member.name));
        }
        member.restart().await;
    }

    drop(doomed);
    second.create(SECRETS, named("alone")).await;
    assert_eq!(next_event(&mut watches[0]).await, "ADDED alone");
}

#[tokio::test]
async fn sigterm_drains_a_server_whose_watches_then_go_on_at_its_peer() {
    let members = start_cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (mut process, leaving, _port) = start_apiserver(&members, pki.path(), &[]).await;
    let (_peer, staying, _port) = start_apiserver(&members, pki.path(), &[]).await;
    define_widgets(&leaving).await;

    let mut watches = [watch_from_now(&leaving, SECRETS).await, watch_from_now(&leaving, WIDGETS).await];
    // This client reads nothing, so the server is stuck in writing to it.
    let _stalled = watch_from_now(&leaving, "/api/v1/configmaps").await;
    for number in 0..12 {
        let large = json!({"metadata": {"name": format!("n{number}")}, "data": {"a": "a".repeat(1_000_000)}});
        staying.create(CONFIG_MAPS, large).await;
    }
    let last = staying.create(SECRETS, named("before")).await;
    assert_eq!(next_event(&mut watches[0]).await, "ADDED before");

    process.signal(Signal::TERM);
    assert!(process.wait_for_exit().await.success());
    for watch in watches {
        // This fails if the stream was cut instead of ended.
        assert_eq!(watch.text().await, "");
    }

    staying.create(SECRETS, named("between")).await;
    let path = format!("{SECRETS}?watch=1&resourceVersion={}", resource_version(&last));
    assert_eq!(next_event(&mut staying.open(&path).await).await, "ADDED between");
}

#[tokio::test]
async fn without_space_writes_fail_while_reads_watches_and_deletes_go_on() {
    let members = start_cluster(1, &["--quota-backend-bytes=4000000"]).await;
    let pki = tempfile::tempdir().unwrap();
    let (_first, api, _port) = start_apiserver(&members, pki.path(), &[]).await;
    define_widgets(&api).await;
    api.create(WIDGETS, widget("kept")).await;
    for name in ["kept", "spare"] {
        api.create(SECRETS, named(name)).await;
    }
    let mut secrets = watch_from_now(&api, SECRETS).await;
    let store = members[0].client();
    wait_for("the store to fill", async || put(&store, "ballast", vec![7; 200_000]).await.err()).await;

    let (_second, started_late, _port) = start_apiserver(&members, pki.path(), &[]).await;
    let event = json!({"metadata": {"name": "a"}, "involvedObject": {"namespace": "default"}});
    for api in [&api, &started_late] {
        assert_eq!(item_names(&api.wait_for_status(WIDGETS, 200).await), ["kept"]);
        assert_eq!(item_names(&api.get(SECRETS).await.body), ["kept", "spare"]);
        for refused in [
            api.post(SECRETS, &named("new")).await,
            api.post("/api/v1/namespaces/default/events", &event).await,
            api.merge_patch(&format!("{WIDGETS}/kept"), json!({"size": 2})).await,
        ] {
            assert_refusal(&refused, 500, "database space exceeded");
        }
    }
    assert_eq!(started_late.delete(&format!("{SECRETS}/spare")).await.status, 200);
    assert_eq!(next_event(&mut secrets).await, "DELETED spare");

    let revision = delete(&store, "ballast").await;
    compact(&store, revision).await;
    let keelctl = Keelctl::on(pki.path(), &members);
    keelctl.ok("defrag");
    keelctl.ok("alarm disarm");
    api.create(SECRETS, named("first")).await;
    started_late.create(SECRETS, named("second")).await;
    assert_eq!([next_event(&mut secrets).await, next_event(&mut secrets).await], ["ADDED first", "ADDED second"]);
}

#[tokio::test]
async fn without_a_quorum_writes_fail_and_the_cache_serves_until_it_is_back() {
    let mut members = start_cluster(3, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) = start_apiserver(&members, pki.path(), &[]).await;

    api.create(SECRETS, named("before")).await;
    let mut secrets = watch_from_now(&api, SECRETS).await;
    members[0].kill();
    members[1].kill();
    wait_for("the last member to notice", async || {
        members[2].status().await.ok().filter(|status| status.leader == 0)
    })
    .await;

    let refused = named("refused");
    let before = format!("{SECRETS}/before");
    let answers = tokio::join!(api.post(SECRETS, &refused), api.delete(&before), api.get(SECRETS));
    for answer in <[_; 3]>::from(answers) {
        assert_refusal(&answer, 500, "the store has no quorum");
    }
    assert_eq!(api.open("/readyz").await.status, 500);
    assert_eq!(item_names(&api.get(&format!("{SECRETS}?resourceVersion=0")).await.body), ["before"]);

    members[0].restart().await;
    create_eventually(&api, SECRETS, named("after")).await;
    assert_eq!(next_event(&mut secrets).await, "ADDED after");
    api.wait_for_ok("/readyz").await;
}
