//! Members and API servers that die, stop or run out of space.

use keelson_api::{methods, pb};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{WIDGETS, answer, assert_refusal, define_widgets, named, next, watch, widget};
use crate::api::cluster::{apiserver, names};
use crate::api::up::create_list_watch_update_delete;
use crate::harness::{cluster, put, until};
use crate::http::Http;

const SECRETS: &str = "/api/v1/namespaces/default/secrets";

/// A write that was under way when a member died may or may not have happened.
async fn create_eventually(api: &Http, collection: &str, object: Value) {
    until("a write", async || {
        [201, 409].contains(&api.json("POST", collection, &object).await.0).then_some(())
    })
    .await;
}

async fn probe(api: &Http, path: &str) -> Option<u16> {
    Some(api.send("GET", path, &[], &Value::Null).await?.status)
}

#[tokio::test]
async fn servers_outlive_each_member_in_turn_and_each_other() {
    let mut members = cluster(3, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (doomed, first, _port) = apiserver(&members, pki.path(), &[]).await;
    let (_second, second, _port) = apiserver(&members, pki.path(), &[]).await;
    create_list_watch_update_delete(&first).await;
    define_widgets(&first).await;
    let mut watches = [watch(&second, SECRETS).await, watch(&second, WIDGETS).await];

    for member in &mut members {
        member.kill();
        create_eventually(&first, SECRETS, named(&member.name)).await;
        create_eventually(&first, WIDGETS, widget(&member.name)).await;
        assert!(names(&answer(&second, SECRETS, 200).await).contains(&&*member.name));
        for watch in &mut watches {
            assert_eq!(next(watch).await, format!("ADDED {}", member.name));
        }
        member.restart().await;
    }
    drop(doomed);
    second.create(SECRETS, named("alone")).await;
    assert_eq!(next(&mut watches[0]).await, "ADDED alone");
}

#[tokio::test]
async fn sigterm_drains_a_server_whose_watches_then_go_on_at_its_peer() {
    let members = cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (mut process, leaving, _port) = apiserver(&members, pki.path(), &[]).await;
    let (_peer, staying, _port) = apiserver(&members, pki.path(), &[]).await;
    define_widgets(&leaving).await;
    let mut watches = [watch(&leaving, SECRETS).await, watch(&leaving, WIDGETS).await];
    // This client reads nothing, so the server is stuck in writing to it.
    let _stalled = watch(&leaving, "/api/v1/configmaps").await;
    for number in 0..12 {
        let large = json!({"metadata": {"name": format!("n{number}")}, "data": {"a": "a".repeat(1_000_000)}});
        staying.create("/api/v1/namespaces/default/configmaps", large).await;
    }
    let last = staying.create(SECRETS, named("before")).await;
    assert_eq!(next(&mut watches[0]).await, "ADDED before");

    process.signal(Signal::TERM);
    assert!(process.exit().await.success());
    for watch in watches {
        // This fails if the stream was cut instead of ended.
        assert_eq!(watch.text().await, "");
    }
    staying.create(SECRETS, named("between")).await;
    let path = format!("{SECRETS}?watch=1&resourceVersion={}", crate::api::cluster::version(&last));
    assert_eq!(next(&mut staying.open(&path).await).await, "ADDED between");
}

#[tokio::test]
async fn without_space_writes_fail_while_reads_watches_and_deletes_go_on() {
    let members = cluster(1, &["--quota-backend-bytes=4000000"]).await;
    let pki = tempfile::tempdir().unwrap();
    let (_first, api, _port) = apiserver(&members, pki.path(), &[]).await;
    define_widgets(&api).await;
    api.create(WIDGETS, widget("kept")).await;
    for name in ["kept", "spare"] {
        api.create(SECRETS, named(name)).await;
    }
    let mut secrets = watch(&api, SECRETS).await;
    let store = members[0].client();
    until("the store to fill", async || put(&store, "ballast", vec![7; 200_000]).await.err()).await;

    let (_second, started_late, _port) = apiserver(&members, pki.path(), &[]).await;
    let event = json!({"metadata": {"name": "a"}, "involvedObject": {"namespace": "default"}});
    for api in [&api, &started_late] {
        assert_eq!(names(&answer(api, WIDGETS, 200).await), ["kept"]);
        assert_eq!(names(&api.get(SECRETS).await.1), ["kept", "spare"]);
        for refused in [
            api.json("POST", SECRETS, &named("new")).await,
            api.json("POST", "/api/v1/namespaces/default/events", &event).await,
            api.merge(&format!("{WIDGETS}/kept"), json!({"size": 2})).await,
        ] {
            assert_refusal(&refused, 500, "database space exceeded");
        }
    }
    assert_eq!(started_late.delete(&format!("{SECRETS}/spare")).await.0, 200);
    assert_eq!(next(&mut secrets).await, "DELETED spare");

    let delete = pb::DeleteRangeRequest { key: "ballast".into(), ..Default::default() };
    let revision = store.call(&methods::DELETE_RANGE, delete).await.unwrap().header.unwrap().revision;
    store.call(&methods::COMPACT, pb::CompactionRequest { revision, physical: true }).await.unwrap();
    let keelctl = crate::keelctl::Keelctl::on(pki.path(), &members);
    keelctl.ok("defrag");
    keelctl.ok("alarm disarm");
    api.create(SECRETS, named("first")).await;
    started_late.create(SECRETS, named("second")).await;
    assert_eq!([next(&mut secrets).await, next(&mut secrets).await], ["ADDED first", "ADDED second"]);
}

#[tokio::test]
async fn without_a_quorum_writes_fail_and_the_cache_serves_until_it_is_back() {
    let mut members = cluster(3, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) = apiserver(&members, pki.path(), &[]).await;
    api.create(SECRETS, named("before")).await;
    let mut secrets = watch(&api, SECRETS).await;
    members[..2].iter_mut().for_each(|member| member.kill());
    until("the last member to notice", async || members[2].status().await.ok().filter(|it| it.leader == 0)).await;

    let refused = named("refused");
    let before = format!("{SECRETS}/before");
    let answers = tokio::join!(api.json("POST", SECRETS, &refused), api.delete(&before), api.get(SECRETS));
    for answer in <[_; 3]>::from(answers) {
        assert_refusal(&answer, 500, "the store has no quorum");
    }
    assert_eq!(probe(&api, "/readyz").await, Some(500));
    assert_eq!(names(&api.get(&format!("{SECRETS}?resourceVersion=0")).await.1), ["before"]);

    members[0].restart().await;
    create_eventually(&api, SECRETS, named("after")).await;
    assert_eq!(next(&mut secrets).await, "ADDED after");
    until("readiness", async || probe(&api, "/readyz").await.filter(|status| *status == 200)).await;
}
