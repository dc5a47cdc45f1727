//! What lies between a server and its store: TLS, overrides, compaction, leases and watches.

use keelson_api::client::Client;
use keelson_api::{methods, pb};
use keelson_net::pki::Authority;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{WIDGETS, answer, define_widgets, named, next, watch, widget};
use crate::api::cluster::{apiserver, names, version};
use crate::harness::{KEELSON, Member, Port, Process, cluster, get, put};
use crate::http::Http;

const SECRETS: &str = "/api/v1/namespaces/default/secrets";
const EVENTS: [&str; 2] = ["/api/v1/namespaces/default/events", "/apis/events.k8s.io/v1/namespaces/default/events"];

/// One in each group, named `core` and `newer`.
async fn create_events(api: &Http) {
    api.create(EVENTS[0], json!({"metadata": {"name": "core"}, "involvedObject": {"namespace": "default"}}))
        .await;
    let newer = json!({
        "metadata": {"name": "newer"}, "regarding": {"namespace": "default"}, "type": "Normal", "reason": "Pulled",
        "eventTime": "2020-01-01T00:00:00.000001Z", "action": "Pull",
        "reportingController": "example.com/puller", "reportingInstance": "one",
    });
    api.create(EVENTS[1], newer).await;
}

pub async fn delete(store: &Client, key: &str) -> i64 {
    let request = pb::DeleteRangeRequest { key: key.to_owned().into(), ..Default::default() };
    store.call(&methods::DELETE_RANGE, request).await.unwrap().header.unwrap().revision
}

#[tokio::test]
async fn a_store_that_wants_certificates_is_reached_only_with_the_right_ones() {
    let folder = tempfile::tempdir().unwrap();
    let secure = Port::free();
    let pki = folder.path();
    let url = format!("https://127.0.0.1:{}", secure.number());
    let authority = Authority::open(pki, "store-ca", "store").unwrap();
    authority.server("store", &["127.0.0.1"]).unwrap();
    authority.client("client", "apiserver", &[]).unwrap();
    let flags = |line: &str| line.replace('@', &format!("{}/", pki.display())).split(' ').map(String::from).collect();
    let mut member = Member::new("secure", &[]);
    member.flags = flags(&format!(
        "--listen-client-urls={url} --advertise-client-urls={url} --cert-file=@store.crt --key-file=@store.key \
         --client-cert-auth --trusted-ca-file=@store-ca.crt"
    ));
    member.launch();

    let right = format!(
        "--etcd-servers={url} --etcd-cafile=@store-ca.crt --etcd-certfile=@client.crt --etcd-keyfile=@client.key"
    );
    let launch = |line: &str| {
        let port = Port::free();
        let mut command = std::process::Command::new(KEELSON);
        let serving = "--tls-cert-file=@apiserver.crt --tls-private-key-file=@apiserver.key --client-ca-file=@ca.crt";
        let flags: Vec<String> = flags(&format!("apiserver --secure-port={} {serving} {line}", port.number()));
        (Process::start(command.args(flags)), port)
    };
    let own = Authority::open(pki, "ca", "test").unwrap();
    own.server("apiserver", &["localhost"]).unwrap();
    own.client("admin", "admin", &["system:masters"]).unwrap();
    let (process, port) = launch(&right);
    process.says("serving the Kubernetes API").await;
    Http::secure(port.number(), pki, Some("admin")).create(SECRETS, named("a")).await;

    for wrong in [right.replace("@store-ca", "@ca"), right.replace("@client", "@admin")] {
        let (process, _port) = launch(&wrong);
        process.says("waiting for the store").await;
        assert!(process.output().to_lowercase().contains("cert") || process.output().contains("UnknownCA"));
    }
    assert!(launch(&right.replace("client.key", "absent.key")).0.failure().await.contains("absent.key"));
}

#[tokio::test]
async fn overrides_keep_events_and_a_custom_resource_in_another_store() {
    let main = cluster(1, &[]).await;
    let mut other = Member::alone(&[]).await;
    let pki = tempfile::tempdir().unwrap();
    let flag = format!("--etcd-servers-overrides=/events#{0},example.com/widgets#{0}", other.port.url());
    let (_process, api, _port) = apiserver(&main, pki.path(), &[&flag]).await;
    define_widgets(&api).await;
    let mut watches = [watch(&api, WIDGETS).await, watch(&api, EVENTS[1]).await];
    api.create(WIDGETS, widget("a")).await;
    create_events(&api).await;
    assert_eq!([next(&mut watches[0]).await, next(&mut watches[1]).await], ["ADDED a", "ADDED core"]);
    assert_eq!(names(&api.get(EVENTS[0]).await.1), ["core", "newer"]);
    for key in ["events/default/core", "events/default/newer", "example.com/widgets/default/a"] {
        let key = format!("/registry/{key}");
        assert!(get(&other.client(), &key).await.unwrap().is_some(), "{key}");
        assert_eq!(get(&main[0].client(), &key).await, Ok(None), "{key}");
    }

    other.kill();
    api.create(SECRETS, named("unaffected")).await;
    other.restart().await;
    answer(&api, WIDGETS, 200).await;
    api.create(WIDGETS, widget("b")).await;
    assert_eq!(next(&mut watches[0]).await, "ADDED b");
}

#[tokio::test]
async fn after_compaction_old_lists_pages_and_watches_get_410() {
    let members = cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (_first, api, _port) = apiserver(&members, pki.path(), &[]).await;
    for name in ["a", "b"] {
        api.create(SECRETS, named(name)).await;
    }
    let (_, page) = api.get(&format!("{SECRETS}?limit=1")).await;
    api.create(SECRETS, named("c")).await;
    let go_on = |from: &Value| format!("{SECRETS}?continue={}", from["metadata"]["continue"].as_str().unwrap());
    let exact = format!("{SECRETS}?resourceVersionMatch=Exact&resourceVersion={}", version(&page));
    assert_eq!(names(&api.get(&go_on(&page)).await.1), ["b"]);

    let (_second, compacting, _port) = apiserver(&members, pki.path(), &["--etcd-compaction-interval=200ms"]).await;
    for api in [&api, &compacting] {
        assert_eq!(answer(api, &exact, 410).await["reason"], "Expired");
        let expired = answer(api, &go_on(&page), 410).await;
        assert_eq!(names(&api.get(&go_on(&expired)).await.1), ["b", "c"]);
    }
    assert!(get(&members[0].client(), "compact_rev_key").await.unwrap().is_some());
    let mut old = compacting.open(&format!("{SECRETS}?watch=1&resourceVersion={}", version(&page))).await;
    let event = old.line().await.unwrap();
    assert_eq!((&event["type"], &event["object"]["code"]), (&json!("ERROR"), &json!(410)));
    assert_eq!(next(&mut old).await, "end");
}

#[tokio::test]
async fn a_server_that_missed_compacted_changes_reads_again_and_ends_its_watches() {
    let mut members = cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (process, api, _port) = apiserver(&members, pki.path(), &[]).await;
    api.create(SECRETS, named("missed")).await;
    let kept = api.create(SECRETS, named("kept")).await;
    let mut secrets = watch(&api, SECRETS).await;

    process.signal(Signal::STOP);
    members[0].restart().await;
    let store = members[0].client();
    delete(&store, "/registry/secrets/default/missed").await;
    let revision = put(&store, "later", "1").await.unwrap();
    store.call(&methods::COMPACT, pb::CompactionRequest { revision, physical: true }).await.unwrap();
    process.signal(Signal::CONT);

    assert_eq!(next(&mut secrets).await, "end");
    assert_eq!(names(&api.get(&format!("{SECRETS}?resourceVersion=0")).await.1), ["kept"]);
    let mut resumed = api.open(&format!("{SECRETS}?watch=1&resourceVersion={}", version(&kept))).await;
    assert_eq!(resumed.line().await.unwrap()["object"]["code"], 410);
}

#[tokio::test]
async fn events_of_both_groups_expire_even_after_an_update() {
    let members = cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) = apiserver(&members, pki.path(), &["--event-ttl=3s"]).await;
    api.create(SECRETS, named("lasting")).await;
    let watches = [watch(&api, EVENTS[0]).await, watch(&api, EVENTS[1]).await];
    create_events(&api).await;
    // On a slow machine it may have gone already.
    assert!([200, 404].contains(&api.merge(&format!("{}/core", EVENTS[0]), json!({"count": 2})).await.0));
    for (mut watch, collection) in watches.into_iter().zip(EVENTS) {
        let mut awaited = vec!["DELETED core", "DELETED newer"];
        while !awaited.is_empty() {
            let event = next(&mut watch).await;
            assert_ne!(event, "end");
            awaited.retain(|each| *each != event);
        }
        assert_eq!(names(&api.get(collection).await.1), [""; 0]);
    }
    assert_eq!(names(&api.get(SECRETS).await.1), ["lasting"]);
}

#[tokio::test]
async fn the_store_has_one_watch_for_a_resource_however_many_clients_watch() {
    let members = cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) = apiserver(&members, pki.path(), &[]).await;
    define_widgets(&api).await;
    let store = Http::plain(members[0].port.number());
    let mut watches = Vec::new();
    for collection in [SECRETS, WIDGETS].repeat(20) {
        watches.push(watch(&api, collection).await);
    }
    api.create(SECRETS, named("a")).await;
    api.create(WIDGETS, widget("a")).await;
    for watch in &mut watches {
        assert_eq!(next(watch).await, "ADDED a");
    }
    let is_watched = |names: &&keelson_model::table::ApiResource| names.facts.list("verbs").any(|verb| verb == "watch");
    let resources = keelson_model::table::resources().iter().filter(is_watched).count() + 1;
    let on_store = store.metric("etcd_debugging_mvcc_watcher_total").await as usize;
    assert!((2..=resources).contains(&on_store), "{on_store} watches for {resources} resources");
}

#[tokio::test]
async fn objects_that_old_releases_stored_get_todays_defaults() {
    let store = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let metadata = json!({"name": "a", "namespace": "default", "uid": "u", "generation": 2});
    let pod = json!({"containers": [{"name": "a", "image": "a:1"}]});
    let set =
        json!({"selector": {"matchLabels": {"a": "a"}}, "template": {"metadata": {"labels": {"a": "a"}}, "spec": pod}});
    let cases = [
        (
            "v1",
            "Service",
            "services/specs",
            json!({"clusterIP": "10.0.0.9", "ports": [{"port": 80}]}),
            "clusterIPs",
        ),
        ("v1", "Pod", "pods", pod.clone(), "enableServiceLinks"),
        ("apps/v1", "StatefulSet", "statefulsets", set, "persistentVolumeClaimRetentionPolicy"),
    ];
    for (api_version, kind, folder, spec, _) in &cases {
        let schema = keelson_model::table::kind(api_version, kind).unwrap();
        let message = &keelson_model::protobuf::encode(&json!({"metadata": metadata, "spec": spec}), schema);
        let value = keelson_model::protobuf::Envelope { api_version, kind, message }.encode().into();
        let put = pb::PutRequest { key: format!("/registry/{folder}/default/a").into(), value, ..Default::default() };
        store[0].client().call(&methods::PUT, put).await.unwrap();
    }
    // That plugin would change the pod's spec.
    let flags = ["--disable-admission-plugins=DefaultTolerationSeconds"];
    let (_process, api, _port) = apiserver(&store, pki.path(), &flags).await;
    for (api_version, kind, _, _, default) in cases {
        let root = if api_version == "v1" { "api" } else { "apis" };
        let path = format!("/{root}/{api_version}/namespaces/default/{}s/a", kind.to_lowercase());
        assert_eq!(api.get(&path).await.1["spec"][default].is_null(), kind == "Pod", "{kind}");
        let (code, labelled) = api.merge(&path, json!({"metadata": {"labels": {"b": "b"}}})).await;
        assert!(code == 200 && !labelled["spec"][default].is_null(), "{labelled}");
        assert_eq!(labelled["metadata"]["generation"], 2);
    }
}
