//! What lies between a server and its store: TLS, overrides, compaction, leases and watches.

use keelson_net::pki::Authority;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{WIDGETS, define_widgets, next_event, watch_from_now, widget};
use crate::api::cluster::start_apiserver;
use crate::harness::{KEELSON, Member, Port, Process, compact, delete, get, put, start_cluster};
use crate::http::{Http, JsonResponse};
use crate::objects::{SECRETS, item_names, named, resource_version, stored_kinds};

const EVENTS: [&str; 2] = ["/api/v1/namespaces/default/events", "/apis/events.k8s.io/v1/namespaces/default/events"];

/// Creates an Event in each API group: `core` in the core group, and `newer` in `events.k8s.io`.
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
    process.wait_for_output("serving the Kubernetes API").await;
    Http::secure(port.number(), pki, Some("admin")).create(SECRETS, named("a")).await;

    for wrong in [right.replace("@store-ca", "@ca"), right.replace("@client", "@admin")] {
        let (process, _port) = launch(&wrong);
        process.wait_for_output("waiting for the store").await;
        assert!(process.output().to_lowercase().contains("cert") || process.output().contains("UnknownCA"));
    }

    let (mut process, _port) = launch(&right.replace("client.key", "absent.key"));
    let output = process.wait_for_failure().await;
    assert!(output.contains("absent.key"));
}

#[tokio::test]
async fn overrides_keep_events_and_a_custom_resource_in_another_store() {
    let main = start_cluster(1, &[]).await;
    let mut other = Member::alone(&[]).await;
    let pki = tempfile::tempdir().unwrap();
    let flag = format!("--etcd-servers-overrides=/events#{0},example.com/widgets#{0}", other.port.url());
    let (_process, api, _port) = start_apiserver(&main, pki.path(), &[&flag]).await;
    define_widgets(&api).await;

    let mut watches = [watch_from_now(&api, WIDGETS).await, watch_from_now(&api, EVENTS[1]).await];
    api.create(WIDGETS, widget("a")).await;
    create_events(&api).await;
    assert_eq!([next_event(&mut watches[0]).await, next_event(&mut watches[1]).await], ["ADDED a", "ADDED core"]);
    assert_eq!(item_names(&api.get(EVENTS[0]).await.body), ["core", "newer"]);
    for key in ["events/default/core", "events/default/newer", "example.com/widgets/default/a"] {
        let key = format!("/registry/{key}");
        assert!(get(&other.client(), &key).await.unwrap().is_some(), "{key}");
        assert_eq!(get(&main[0].client(), &key).await, Ok(None), "{key}");
    }

    other.kill();
    api.create(SECRETS, named("unaffected")).await;
    other.restart().await;
    api.wait_for_status(WIDGETS, 200).await;
    api.create(WIDGETS, widget("b")).await;
    assert_eq!(next_event(&mut watches[0]).await, "ADDED b");
}

#[tokio::test]
async fn after_compaction_old_lists_pages_and_watches_get_410() {
    let members = start_cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (_first, api, _port) = start_apiserver(&members, pki.path(), &[]).await;

    for name in ["a", "b"] {
        api.create(SECRETS, named(name)).await;
    }
    let page = api.get(&format!("{SECRETS}?limit=1")).await.body;
    api.create(SECRETS, named("c")).await;
    let next_page = |from: &Value| format!("{SECRETS}?continue={}", from["metadata"]["continue"].as_str().unwrap());
    let exact = format!("{SECRETS}?resourceVersionMatch=Exact&resourceVersion={}", resource_version(&page));
    assert_eq!(item_names(&api.get(&next_page(&page)).await.body), ["b"]);

    let (_second, compacting, _port) =
        start_apiserver(&members, pki.path(), &["--etcd-compaction-interval=200ms"]).await;
    for api in [&api, &compacting] {
        assert_eq!(api.wait_for_status(&exact, 410).await["reason"], "Expired");
        let expired = api.wait_for_status(&next_page(&page), 410).await;
        assert_eq!(item_names(&api.get(&next_page(&expired)).await.body), ["b", "c"]);
    }

    assert!(get(&members[0].client(), "compact_rev_key").await.unwrap().is_some());
    let mut old = compacting.open(&format!("{SECRETS}?watch=1&resourceVersion={}", resource_version(&page))).await;
    let event = old.next_json().await.unwrap();
    assert_eq!((&event["type"], &event["object"]["code"]), (&json!("ERROR"), &json!(410)));
    assert_eq!(next_event(&mut old).await, "end");
}

#[tokio::test]
async fn a_server_that_missed_compacted_changes_reads_again_and_ends_its_watches() {
    let mut members = start_cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (process, api, _port) = start_apiserver(&members, pki.path(), &[]).await;

    api.create(SECRETS, named("missed")).await;
    let kept = api.create(SECRETS, named("kept")).await;
    let mut secrets = watch_from_now(&api, SECRETS).await;

    process.signal(Signal::STOP);
    members[0].restart().await;
    let store = members[0].client();
    delete(&store, "/registry/secrets/default/missed").await;
    let revision = put(&store, "later", "1").await.unwrap();
    compact(&store, revision).await;
    process.signal(Signal::CONT);

    assert_eq!(next_event(&mut secrets).await, "end");
    assert_eq!(item_names(&api.get(&format!("{SECRETS}?resourceVersion=0")).await.body), ["kept"]);
    let mut resumed = api.open(&format!("{SECRETS}?watch=1&resourceVersion={}", resource_version(&kept))).await;
    assert_eq!(resumed.next_json().await.unwrap()["object"]["code"], 410);
}

#[tokio::test]
async fn events_of_both_groups_expire_even_after_an_update() {
    let members = start_cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) = start_apiserver(&members, pki.path(), &["--event-ttl=3s"]).await;

    api.create(SECRETS, named("lasting")).await;
    let watches = [watch_from_now(&api, EVENTS[0]).await, watch_from_now(&api, EVENTS[1]).await];
    create_events(&api).await;
    // On a slow machine the Event may have expired already.
    assert!([200, 404].contains(&api.merge_patch(&format!("{}/core", EVENTS[0]), json!({"count": 2})).await.status));
    for (mut watch, collection) in watches.into_iter().zip(EVENTS) {
        let mut awaited = vec!["DELETED core", "DELETED newer"];
        while !awaited.is_empty() {
            let event = next_event(&mut watch).await;
            assert_ne!(event, "end");
            awaited.retain(|expected| *expected != event);
        }
        assert_eq!(item_names(&api.get(collection).await.body), [""; 0]);
    }
    assert_eq!(item_names(&api.get(SECRETS).await.body), ["lasting"]);
}

#[tokio::test]
async fn the_store_has_one_watch_for_a_resource_however_many_clients_watch() {
    let members = start_cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) = start_apiserver(&members, pki.path(), &[]).await;
    define_widgets(&api).await;
    let store = Http::plain(members[0].port.number());

    let mut watches = Vec::new();
    for collection in [SECRETS, WIDGETS].repeat(20) {
        watches.push(watch_from_now(&api, collection).await);
    }
    api.create(SECRETS, named("a")).await;
    api.create(WIDGETS, widget("a")).await;
    for watch in &mut watches {
        assert_eq!(next_event(watch).await, "ADDED a");
    }

    let resources = stored_kinds().count() + 1;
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
        let value = keelson_model::protobuf::Envelope { api_version, kind, message }.encode();
        put(&store[0].client(), &format!("/registry/{folder}/default/a"), value).await.unwrap();
    }

    // DefaultTolerationSeconds would change the pod's spec.
    let flags = ["--disable-admission-plugins=DefaultTolerationSeconds"];
    let (_process, api, _port) = start_apiserver(&store, pki.path(), &flags).await;

    for (api_version, kind, _, _, default) in cases {
        let root = if api_version == "v1" { "api" } else { "apis" };
        let path = format!("/{root}/{api_version}/namespaces/default/{}s/a", kind.to_lowercase());
        assert_eq!(api.get(&path).await.body["spec"][default].is_null(), kind == "Pod", "{kind}");
        let JsonResponse { status: code, body: labelled } =
            api.merge_patch(&path, json!({"metadata": {"labels": {"b": "b"}}})).await;
        assert!(code == 200 && !labelled["spec"][default].is_null(), "{labelled}");
        assert_eq!(labelled["metadata"]["generation"], 2);
    }
}
