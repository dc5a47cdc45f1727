//! Stored values that cannot be decoded or converted: none is taken for absent, and the server recovers by itself.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::{WIDGETS, assert_refusal, define_widgets, next_event, watch_from, watch_from_now, widget};
use crate::api::cluster::{start_apiserver, start_unready_apiserver};
use crate::api::mock::{Call, Mock, Reply};
use crate::api::modes;
use crate::harness::{Member, delete, get, put, wait_for, wait_until};
use crate::http::{Http, JsonResponse, StreamingResponse};
use crate::keelctl::Keelctl;
use crate::objects::{DEFINITIONS, SECRETS, item_names, named};

const DEFINITION: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com";
/// A value that cannot be decoded, with a word in it that no log may show.
const JUNK: &[u8] = b"k8s\0\xffconfidential";

/// Waits for `/readyz` to answer with `status`, and checks that the server is live either way.
async fn wait_for_readyz(api: &Http, status: u16) {
    wait_until("the readiness", async || api.open("/readyz").await.status == status).await;
    assert_eq!(api.open("/livez").await.status, 200);
}

/// Checks that the watch reports an error that names `key`, and then ends.
async fn assert_watch_fails(watch: &mut StreamingResponse, key: &str) {
    let event = watch.next_json().await.unwrap();
    assert_eq!(event["type"], "ERROR", "{event}");
    let status = event["object"]["code"].as_u64().unwrap() as u16;
    assert_refusal(&JsonResponse { status, body: event["object"].clone() }, 500, key);
    assert_eq!(next_event(watch).await, "end");
}

/// Writes an EncryptionConfiguration with one key for each name, and returns the flag that names the file.
fn write_keys(file: &Path, names: &[&str]) -> String {
    let key = |name: &&str| json!({"name": name, "secret": format!("{}A=", name.repeat(42))});
    let providers = json!([{"aesgcm": {"keys": Value::from_iter(names.iter().map(key))}}]);
    let configuration = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": providers}],
    });
    std::fs::write(file, configuration.to_string()).unwrap();
    format!("--encryption-provider-config={}", file.display())
}

#[tokio::test]
async fn a_damaged_value_fails_what_covers_it_until_it_is_overwritten_or_removed() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (process, api, _port) = start_apiserver(&members, pki.path(), &[]).await;
    let store = members[0].client();
    define_widgets(&api).await;

    let cases = [
        (SECRETS, "/registry/secrets/default/a", named as fn(&str) -> Value),
        (WIDGETS, "/registry/example.com/widgets/default/a", widget),
    ];
    for (collection, key, object) in cases {
        let created = api.create(collection, object("a")).await;
        let intact = get(&store, key).await.unwrap().unwrap();
        let elsewhere = collection.replace("default", "kube-public");
        let mut covering = watch_from_now(&api, collection).await;
        let mut unaffected = watch_from_now(&api, &elsewhere).await;

        put(&store, key, JUNK).await.unwrap();
        assert_watch_fails(&mut covering, key).await;
        for query in ["", "?resourceVersion=0", "?labelSelector=k", "?limit=1", "/a", "/a?resourceVersion=0"] {
            assert_refusal(&api.get(&format!("{collection}{query}")).await, 500, key);
        }
        assert_refusal(&api.delete(collection).await, 500, key);
        assert_watch_fails(&mut api.open(&format!("{collection}?watch=1")).await, key).await;
        assert_watch_fails(&mut watch_from(&api, collection, &created).await, key).await;
        api.create(&elsewhere, object("other")).await;
        assert_eq!(next_event(&mut unaffected).await, "ADDED other");
        wait_for_readyz(&api, 500).await;
        assert!(api.open("/metrics").await.text().await.contains("apiserver_storage_unreadable_objects{"));
        process.wait_for_output(key).await;
        assert!(!process.output().contains("confidential"));

        // Overwriting the value repairs it.
        put(&store, key, intact).await.unwrap();
        assert_eq!(item_names(&api.wait_for_status(collection, 200).await), ["a"]);
        wait_for_readyz(&api, 200).await;
        let mut resumed = watch_from(&api, collection, &created).await;
        assert_eq!(next_event(&mut resumed).await, "MODIFIED a");

        // So does deleting it.
        put(&store, key, JUNK).await.unwrap();
        assert_watch_fails(&mut resumed, key).await;
        delete(&store, key).await;
        assert_eq!(item_names(&api.wait_for_status(collection, 200).await), [""; 0]);
        let mut resumed = watch_from(&api, collection, &created).await;
        assert_eq!([next_event(&mut resumed).await, next_event(&mut resumed).await], ["MODIFIED a", "DELETED a"]);
    }
}

#[tokio::test]
async fn a_server_is_not_ready_without_a_key_and_recovers_when_it_arrives() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let all_keys = write_keys(&pki.path().join("all"), &["b", "a"]);
    let (_first, writer, _port) = start_apiserver(&members, pki.path(), &[&all_keys]).await;

    let before = writer.wait_for_status(SECRETS, 200).await;
    writer.create(SECRETS, named("sealed")).await;

    let file = pki.path().join("late");
    let flags = [&write_keys(&file, &["a"]), "--encryption-provider-config-automatic-reload"];
    let (_second, api, _port) = start_unready_apiserver(&members, pki.path(), &flags).await;
    assert!(api.open("/readyz").await.text().await.contains("[-]informer-sync failed"));
    assert_refusal(&api.get("/api/v1/secrets").await, 500, "no configured key decrypts it");
    assert_watch_fails(&mut watch_from(&api, SECRETS, &before).await, "default/sealed").await;

    write_keys(&file, &["a", "b"]);
    wait_for_readyz(&api, 200).await;
    assert_eq!(item_names(&api.get(&format!("{SECRETS}?resourceVersion=0")).await.body), ["sealed"]);
    assert_eq!(next_event(&mut watch_from(&api, SECRETS, &before).await).await, "ADDED sealed");
}

#[tokio::test]
async fn no_decision_rests_on_the_absence_of_an_unreadable_value() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) =
        start_apiserver(&members, pki.path(), &["--disable-admission-plugins=ServiceAccount"]).await;
    let store = members[0].client();

    let pods = "/api/v1/namespaces/default/pods";
    let spec = json!({"nodeName": "n", "containers": [{"name": "a", "image": "a"}]});
    let pod = |name| json!({"metadata": {"name": name}, "spec": spec});
    api.create(pods, pod("p")).await;
    let response = api.merge_patch(&format!("{pods}/p/status"), json!({"status": {"phase": "Running"}})).await;
    assert_eq!(response.status, 200);
    define_widgets(&api).await;

    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "p"}});
    let service = json!({"metadata": {"name": "s"}, "spec": {"ports": [{"port": 80}]}});
    let definition = "apiextensions.k8s.io/customresourcedefinitions/widgets.example.com";
    let cases = [
        (
            "poddisruptionbudgets/default/x",
            "/apis/policy/v1/poddisruptionbudgets",
            format!("{pods}/p/eviction"),
            eviction,
        ),
        ("priorityclasses/x", "/apis/scheduling.k8s.io/v1/priorityclasses", pods.to_owned(), pod("q")),
        (
            "servicecidrs/x",
            "/apis/networking.k8s.io/v1/servicecidrs",
            pods.replace("pods", "services"),
            service,
        ),
        (definition, DEFINITIONS, WIDGETS.to_owned(), widget("w")),
    ];

    for (key, collection, path, body) in cases {
        put(&store, &format!("/registry/{key}"), JUNK).await.unwrap();
        api.wait_for_status(collection, 500).await;
        assert_refusal(&api.post(&path, &body).await, 500, key);
    }
    assert_eq!(api.get(WIDGETS).await.status, 200, "the definition is served as it last was");

    let (_second, started_late, _port) = start_unready_apiserver(&members, pki.path(), &[]).await;
    assert_refusal(&started_late.get(WIDGETS).await, 500, definition);
}

#[tokio::test]
async fn an_unreadable_object_holds_its_namespace() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) = start_apiserver(&members, pki.path(), &["--keelson-controllers"]).await;
    let store = members[0].client();

    api.create("/api/v1/namespaces", named("shop")).await;
    put(&store, "/registry/secrets/shop/bad", JUNK).await.unwrap();

    let namespace = "/api/v1/namespaces/shop";
    assert_eq!(api.delete(namespace).await.status, 200);
    let is_named = |object: &Value| object["status"]["conditions"].to_string().contains("shop/bad");
    let held =
        wait_for("the namespace to name it", async || Some(api.get(namespace).await.body).filter(is_named)).await;
    assert_eq!(held["status"]["phase"], "Terminating");

    delete(&store, "/registry/secrets/shop/bad").await;
    api.wait_for_status(namespace, 404).await;
}

/// A webhook's answer that changes only the `apiVersion`.
fn convert_version_only(call: &Call) -> Reply {
    let request = &call.body["request"];
    let mut objects = request["objects"].clone();
    for object in objects.as_array_mut().unwrap() {
        object["apiVersion"] = request["desiredAPIVersion"].clone();
    }
    let response = json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects});
    json!({"apiVersion": call.body["apiVersion"], "kind": "ConversionReview", "response": response}).into()
}

/// Widgets are stored in `v1`, and `hook` converts them to `v2`.
async fn define_converted_widgets(api: &Http, hook: &Mock) {
    define_widgets(api).await;
    let first = api.get(DEFINITION).await.body["spec"]["versions"][0].take();
    let second = json!({"name": "v2", "served": true, "storage": false, "schema": first["schema"]});
    let client = hook.client_config();
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client});
    let spec = json!({"versions": [first, second], "conversion": {"strategy": "Webhook", "webhook": webhook}});
    assert_eq!(api.merge_patch(DEFINITION, json!({"spec": spec})).await.status, 200);
}

#[tokio::test]
async fn a_failed_conversion_fails_lists_and_watches_until_the_webhook_is_back() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) = start_apiserver(&members, pki.path(), &[]).await;
    let is_back = Arc::new(AtomicBool::new(false));
    let works = Arc::clone(&is_back);
    let hook = Mock::start(move |call| {
        if !works.load(Ordering::Relaxed) {
            return Reply::Code(500);
        }
        convert_version_only(call)
    })
    .await;

    define_converted_widgets(&api, &hook).await;
    let converted = WIDGETS.replace("v1", "v2");
    let before = api.wait_for_status(&converted, 200).await;
    let mut changes = watch_from(&api, &converted, &before).await;

    api.create(WIDGETS, widget("a")).await;
    assert_watch_fails(&mut changes, "widgets/default/a").await;
    let from_cache = format!("{converted}?resourceVersion=0");
    assert_refusal(&api.get(&from_cache).await, 500, "conversion webhook");
    assert_eq!(api.open("/readyz").await.status, 200, "a webhook's outage is not the server's");

    is_back.store(true, Ordering::Relaxed);
    assert_eq!(item_names(&api.get(&from_cache).await.body), ["a"]);
    let is_whole = async || !api.open("/metrics").await.text().await.contains("unreadable_objects{");
    wait_until("the cache to recover", async || is_whole().await).await;
    assert_eq!(next_event(&mut watch_from(&api, &converted, &before).await).await, "ADDED a");
}

#[tokio::test]
async fn an_object_that_its_webhook_refuses_leaves_the_others_of_its_batch_readable() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) = start_apiserver(&members, pki.path(), &[]).await;
    let hook = Mock::start(|call| {
        let is_refused = call.body["request"]["objects"].to_string().contains("refused");
        if is_refused { Reply::Code(500) } else { convert_version_only(call) }
    })
    .await;

    define_converted_widgets(&api, &hook).await;
    for name in ["a", "b", "c", "refused", "x"] {
        api.create(WIDGETS, widget(name)).await;
    }

    // The first list fills the cache, with one call for all five.
    let converted = WIDGETS.replace("v1", "v2");
    api.wait_for_status(&converted, 500).await;
    let of_the_others = format!("{converted}?watch=1&fieldSelector=metadata.name!%3Drefused");
    let is_served = async || next_event(&mut api.open(&of_the_others).await).await == "ADDED a";
    wait_until("a watch of the others", async || is_served().await).await;
    assert_refusal(&api.get(&converted).await, 500, "widgets/default/refused");
}

#[tokio::test]
async fn only_a_snapshot_is_listed_without_what_is_unreadable() {
    let mut members = [Member::alone(&[]).await];
    let folder = tempfile::tempdir().unwrap();
    let (_process, api, _port) = start_apiserver(&members, folder.path(), &[]).await;
    api.create(SECRETS, named("good")).await;
    put(&members[0].client(), "/registry/secrets/default/bad", JUNK).await.unwrap();
    api.wait_for_status(SECRETS, 500).await;
    Keelctl::new(folder.path(), "").ok(&format!("--endpoints {} snapshot save saved.db", members[0].port.url()));
    members[0].kill();

    let (_process, api, _) = modes::start(folder.path(), "--from-snapshot=saved.db").await;
    assert_eq!(item_names(&api.wait_for_status(SECRETS, 200).await), ["good"]);
    assert!(api.open(SECRETS).await.headers["warning"].to_str().unwrap().contains("default/bad"));
    assert_eq!(next_event(&mut api.open(&format!("{SECRETS}?watch=1")).await).await, "ADDED good");
    wait_for_readyz(&api, 200).await;
}
