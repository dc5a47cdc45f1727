//! What large and costly requests take from the server, and what deleted definitions leave in it.

use std::process::Command;
use std::sync::Arc;

use clap::{Args, FromArgMatches};
use keelson_apiserver::{Flags, Server};
use keelson_net::pki::Authority;
use serde_json::{Value, json};

use super::{WIDGETS, define_widgets, next_event, watch_from_now, widget};
use crate::api::cluster::{Up, start_server};
use crate::harness::{KEELSON, Member, wait_for, wait_until};
use crate::http::{Http, JsonResponse};
use crate::objects::{CONFIG_MAPS, DEFINITIONS};

/// The costly request never yields. Another request can therefore see it executing only if the costly work has been
/// moved off the runtime's one worker thread.
#[tokio::test]
async fn the_only_worker_answers_others_while_a_small_request_runs_costly_rules() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let mut command = Command::new(KEELSON);
    command.arg("apiserver").env("TOKIO_WORKER_THREADS", "1");
    let (_process, api, _port) = start_server(&mut command, &members, pki.path(), &[]).await;
    define_widgets(&api).await;

    let mut rules = vec![json!({"rule": "self.all(a, self.all(b, a + b >= 0))"}); 8];
    rules.push(json!({"rule": "size(self) == 0"}));
    let numbers =
        json!({"type": "array", "maxItems": 300, "items": {"type": "integer"}, "x-kubernetes-validations": rules});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": numbers}}});
    let versions = json!([{"name": "v2", "served": true, "storage": true, "schema": schema}]);
    let mut definition = api.get(&format!("{DEFINITIONS}/widgets.example.com")).await.body;
    definition["metadata"] = json!({"name": "rows.example.com"});
    definition["spec"]["names"] = json!({"plural": "rows", "kind": "Row"});
    definition["spec"]["versions"] = versions;
    definition["status"] = json!({});
    api.create(DEFINITIONS, definition).await;
    let rows = "/apis/example.com/v2/namespaces/default/rows";
    assert_eq!(api.get(rows).await.status, 200, "a definition is served as soon as it has been created");

    let row = |count| json!({"apiVersion": "example.com/v2", "kind": "Row", "metadata": {"name": "a"}, "spec": vec![1; count]});
    // The first use compiles the schema.
    assert_eq!(api.post(rows, &row(1)).await.status, 422);

    let costly = row(300);
    let seats = r#"apiserver_flowcontrol_current_executing_seats{flow_schema="exempt",priority_level="exempt"}"#;
    let requests = async {
        loop {
            assert_eq!(api.post(rows, &costly).await.status, 422);
        }
    };

    // Several times in a row, since a request also holds its seat while its body is read.
    let mut sightings = 0;
    let sight = async || {
        sightings = if api.metric(seats).await >= 2.0 { sightings + 1 } else { 0 };
        (sightings == 5).then_some(())
    };
    tokio::select! {
        () = requests => {}
        () = wait_for("answers beside the costly request", sight) => {}
    }
}

#[tokio::test]
async fn a_watch_holds_seats_until_its_initial_events_are_read() {
    let up = Up::start(&["--authorization-mode=AlwaysAllow"]).await;
    // More than the sockets' buffers take.
    let count = 24;
    for _ in 0..count {
        up.admin
            .create(CONFIG_MAPS, json!({"metadata": {"generateName": "a"}, "data": {"k": "x".repeat(1_000_000)}}))
            .await;
    }
    let seats = r#"apiserver_flowcontrol_current_executing_seats{flow_schema="global-default",priority_level="global-default"}"#;
    let mut initial = up.user("ann", &[]).open(&format!("{CONFIG_MAPS}?watch=1&labelSelector=!k")).await;

    assert!(up.admin.metric(seats).await > 1.0);
    for _ in 0..count {
        assert!(next_event(&mut initial).await.starts_with("ADDED"));
    }
    wait_until("the seats", async || up.admin.metric(seats).await == 0.0).await;
}

#[tokio::test]
async fn a_streamed_table_ends_its_initial_events_with_a_bookmark() {
    let up = Up::start(&[]).await;
    let table = [("accept", "application/json;as=Table;v=v1;g=meta.k8s.io")];
    let query = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

    for include in ["None", "Metadata", "Object"] {
        let path = format!("/api/v1/pods?{query}&includeObject={include}");
        let event = up.admin.send("GET", &path, &table, &Value::Null).await.unwrap().next_json().await.unwrap();
        assert_eq!([&event["type"], &event["object"]["kind"]], ["BOOKMARK", "Table"]);
        assert_eq!(
            event["object"]["rows"][0]["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"],
            "true"
        );
    }
}

#[tokio::test]
async fn an_object_that_fits_only_without_its_managed_fields_is_stored_without_them() {
    let up = Up::start(&[]).await;
    let data = Value::from_iter((0..4000).map(|number| (format!("{number:0220}"), "")));

    let created = up.admin.create(CONFIG_MAPS, json!({"metadata": {"name": "created"}, "data": data})).await;
    up.admin.create(CONFIG_MAPS, json!({"metadata": {"name": "patched"}, "data": {"k": "v"}})).await;
    let JsonResponse { status: code, body: patched } =
        up.admin.merge_patch(&format!("{CONFIG_MAPS}/patched"), json!({"data": data})).await;
    assert_eq!((code, patched["data"].as_object().map(|data| data.len())), (200, Some(4001)));
    assert!(created["metadata"]["managedFields"].is_null() && patched["metadata"]["managedFields"].is_null());

    let applied = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "applied"}, "data": data});
    let apply = [("content-type", "application/apply-patch+yaml")];
    let refused = up
        .admin
        .send("PATCH", &format!("{CONFIG_MAPS}/applied?fieldManager=a"), &apply, &applied)
        .await
        .unwrap();
    assert_eq!(refused.status, 413);
}

/// The server runs in this process, so that the test can hold weak references into it.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_deleted_definition_is_freed() {
    let member = Member::alone(&[]).await;
    let pki = tempfile::tempdir().unwrap();
    let authority = Authority::open(pki.path(), "ca", "test").unwrap();
    let serving = authority.server("apiserver", &["localhost"]).unwrap();
    authority.client("admin", "admin", &["system:masters"]).unwrap();
    let arguments = [
        "apiserver".to_owned(),
        "--keelson-controllers".to_owned(),
        format!("--tls-cert-file={}", serving.cert_path.display()),
        format!("--tls-private-key-file={}", serving.key_path.display()),
        format!("--client-ca-file={}", authority.cert_path().display()),
    ];
    let matches = Flags::augment_args(clap::Command::new("apiserver")).get_matches_from(arguments);
    let listener = keelson_listen::TcpListener::bind(([127, 0, 0, 1], 0)).unwrap();
    let api = Http::secure(listener.address().port(), pki.path(), Some("admin"));

    let flags = Flags::from_arg_matches(&matches).unwrap();
    let server = Server::start(flags, listener, Arc::new(member.client())).await.unwrap();

    define_widgets(&api).await;
    let mut changes = watch_from_now(&api, WIDGETS).await;
    api.create(WIDGETS, widget("a")).await;
    for path in ["/apis", "/openapi/v3/apis/example.com/v1", "/metrics"] {
        assert_eq!(api.open(path).await.status, 200, "{path}");
    }

    let resource = server.registry().catalog().resource("example.com/v1", "widgets").unwrap();
    let kind = Arc::downgrade(&resource.kind);
    let strategy = Arc::downgrade(&resource.kind.strategy);
    let cache = Arc::downgrade(&resource.cache);
    drop(resource);

    assert_eq!(api.delete(&format!("{DEFINITIONS}/widgets.example.com")).await.status, 200);
    while next_event(&mut changes).await != "end" {}
    let holders = || kind.strong_count() + strategy.strong_count() + cache.strong_count();
    wait_until("the definition to be freed", async || holders() == 0).await;
    assert!(!api.open("/metrics").await.text().await.contains("widgets"));
    server.stop().await;
}
