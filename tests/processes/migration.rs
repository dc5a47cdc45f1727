//! Moves a real kube-apiserver's data, and users and roles, from etcd to Keelson and back.
//!
//! These tests need upstream's programs: see the module `upstream`.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::backup::restore_command;
use crate::harness::{Member, initial_cluster, wait_for};
use crate::http::Http;
use crate::keelctl::Keelctl;
use crate::objects::{DEFINITIONS, named};
use crate::upstream::Upstream;

const CONFIG_MAPS: &str = "/api/v1/namespaces/shop/configmaps";
const WIDGETS: &str = "/apis/example.com/v1/namespaces/shop/widgets";
/// An API server rewrites these itself as it starts: its own lease, and the status of flow control.
const REWRITTEN_AT_START: [&str; 2] =
    ["/apis/coordination.k8s.io/v1/leases", "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas"];

async fn create_namespace_and_definition(api: &Http) {
    api.create("/api/v1/namespaces", named("shop")).await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({"metadata": {"name": "widgets.example.com"}, "spec": {
        "group": "example.com", "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }});
    api.create(DEFINITIONS, definition).await;
    api.wait_for_status(WIDGETS, 200).await;
}

/// Creates, changes and deletes objects. The Event is on a lease.
async fn write_objects(api: &Http, round: &str) {
    let metadata = json!({"name": round});
    for number in 0..30 {
        let name = format!("{round}-{number}");
        let data = json!({"text": "é".repeat(number * 500)});
        let mut object = api.create(CONFIG_MAPS, json!({"metadata": {"name": name}, "data": data})).await;
        object["data"]["changed"] = round.into();
        let (method, body) = if number % 3 == 0 {
            ("DELETE", Value::Null)
        } else {
            ("PUT", object)
        };
        assert_eq!(api.request(method, &format!("{CONFIG_MAPS}/{name}"), &body).await.status, 200);
    }
    api.create("/api/v1/namespaces/shop/secrets", json!({"metadata": metadata, "data": {"key": "AP8A"}}))
        .await;
    api.create("/api/v1/namespaces/shop/services", json!({"metadata": metadata, "spec": {"ports": [{"port": 80}]}}))
        .await;
    let subject = json!({"kind": "Secret", "namespace": "shop", "name": round});
    api.create("/api/v1/namespaces/shop/events", json!({"metadata": metadata, "involvedObject": subject}))
        .await;
    api.create(WIDGETS, json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "size": 3}))
        .await;
}

/// Every stored object, whole and so with its resource version, by resource, namespace and name.
async fn all_objects(api: &Http) -> BTreeMap<String, Value> {
    api.wait_for_status(WIDGETS, 200).await;
    wait_for("the group to be listed", async || api.get("/apis").await.body.to_string().find("example.com/v1")).await;
    let groups = api.get("/apis").await.body;
    let mut objects = BTreeMap::new();
    let list = |value: &Value| value.as_array().unwrap().clone();
    let root = |group: Value| format!("/apis/{}", group["preferredVersion"]["groupVersion"].as_str().unwrap());
    for root in list(&groups["groups"]).into_iter().map(root).chain(["/api/v1".into()]) {
        for resource in list(&api.get(&root).await.body["resources"]) {
            let path = format!("{root}/{}", resource["name"].as_str().unwrap());
            if resource["storageVersionHash"].is_string() && !REWRITTEN_AT_START.contains(&&*path) {
                api.wait_for_status(&path, 200).await;
                for item in list(&api.get(&path).await.body["items"]) {
                    objects
                        .insert(format!("{path} {} {}", item["metadata"]["namespace"], item["metadata"]["name"]), item);
                }
            }
        }
    }
    objects
}

/// Checks that the API server has exactly the `expected` objects, and can still serve the `earlier` list of ConfigMaps.
async fn assert_objects_and_history(api: &Http, expected: &BTreeMap<String, Value>, earlier: &Value) {
    let found = all_objects(api).await;
    assert_eq!(found.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
    for (name, object) in expected {
        assert_eq!(&found[name], object, "{name}");
    }
    let version = earlier["metadata"]["resourceVersion"].as_str().unwrap();
    let then = api
        .get(&format!("{CONFIG_MAPS}?resourceVersion={version}&resourceVersionMatch=Exact"))
        .await
        .body;
    assert_eq!(then["items"], earlier["items"]);
}

#[tokio::test]
async fn kube_apiserver_sees_the_same_objects_on_etcd_on_keelson_and_on_etcd_again() {
    let folder = tempfile::tempdir().unwrap();
    let Some(upstream) = Upstream::find(folder.path()) else { return };
    // One name and one pair of ports for all three stores, as on a real host.
    let mut member = Member::new("node", &[]);
    let ctl = Keelctl::on(folder.path(), std::slice::from_ref(&member));

    let peers = initial_cluster([&member]);
    let endpoint = format!("--endpoints {}", member.port.url());
    let stored = || {
        let all = ctl.json("get \u{1} --from-key");
        let leases = ctl.ok("lease list");
        let mut leases: Vec<_> = leases.lines().map(str::to_owned).collect();
        leases.sort();
        json!([all["header"]["revision"], all["kvs"], leases])
    };

    // On etcd.
    let mut etcd = upstream.start_etcd(&member).await;
    let (server, api, _port) = upstream.start_apiserver(&member).await;
    create_namespace_and_definition(&api).await;
    write_objects(&api, "compacted").await;
    let earlier = api.get(CONFIG_MAPS).await.body;
    ctl.ok(&format!("compact {}", earlier["metadata"]["resourceVersion"].as_str().unwrap()));
    write_objects(&api, "etcd").await;
    let on_etcd = all_objects(&api).await;
    assert!(on_etcd.len() > 200 && on_etcd.contains_key("/apis/example.com/v1/widgets \"shop\" \"etcd\""));

    drop(server);
    upstream.run(&format!("etcdctl {endpoint} snapshot save etcd.db"));
    let before = stored();
    etcd.signal(Signal::TERM);
    etcd.wait_for_exit().await;

    for format in ["simple", "json", "table", "fields"] {
        let line = format!("snapshot status etcd.db -w {format}");
        assert_eq!(ctl.ok(&line), upstream.run(&format!("etcdutl {line}")));
    }

    // On Keelson.
    std::fs::rename(member.data_dir(), folder.path().join("old")).unwrap();
    assert_eq!(ctl.ok("snapshot verify old/member/snap/db --skip-hash-check"), ctl.ok("snapshot verify etcd.db"));
    ctl.ok(&restore_command("etcd.db", &member, &peers));
    member.restart().await;
    assert!(stored() == before, "the keys, the revision or the leases differ on Keelson");

    let (server, api, _port) = upstream.start_apiserver(&member).await;
    assert_objects_and_history(&api, &on_etcd, &earlier).await;
    write_objects(&api, "keelson").await;
    let on_keelson = all_objects(&api).await;
    drop(server);
    upstream.run(&format!("etcdctl {endpoint} snapshot save keelson.db"));
    let before = stored();
    member.stop().await;

    // On etcd again.
    ctl.ok("snapshot export keelson.db --to-etcd back.db");
    std::fs::remove_dir_all(member.data_dir()).unwrap();
    upstream.run(&format!("etcdutl {}", restore_command("back.db", &member, &peers)));
    let _etcd = upstream.start_etcd(&member).await;
    assert!(stored() == before, "the keys, the revision or the leases differ on etcd");

    let (_server, api, _port) = upstream.start_apiserver(&member).await;
    assert_objects_and_history(&api, &on_keelson, &earlier).await;
    write_objects(&api, "again").await;
}

#[tokio::test]
async fn passwords_and_permissions_hold_on_etcd_on_keelson_and_on_etcd_again() {
    let folder = tempfile::tempdir().unwrap();
    let Some(upstream) = Upstream::find(folder.path()) else { return };
    let mut member = Member::new("node", &[]);
    let url = member.port.url();
    let peers = initial_cluster([&member]);
    let as_user = |user| Keelctl::new(folder.path(), &format!("--endpoints {url} {user}"));

    let nobody = as_user("");
    let root = as_user("--user root:x");
    let app = as_user("--user app:y");
    let accounts = async || {
        app.eventually("put /app/key mine").await;
        app.refuses("put /shared x", 1, "permission denied");
        nobody.refuses("get /shared", 1, "user name is empty");
        nobody.refuses("get /shared --user app:wrong", 2, "invalid user ID or password");
        nobody.refuses("get /shared --user robot:y", 1, "no password");
        ["auth status", "user list", "user get app --detail", "role list"].map(|line| root.ok(line))
    };

    let etcd = upstream.start_etcd(&member).await;
    for line in [
        "user add root:x",
        "user add app:y",
        "user add robot --no-password",
        "role add writer",
        "role add reader",
        "role grant-permission writer readwrite /app/ --prefix",
        "role grant-permission reader read /shared",
        "user grant-role app writer",
        "user grant-role app reader",
        "auth enable",
    ] {
        nobody.ok(line);
    }

    let expected = accounts().await;
    root.ok("snapshot save etcd.db");
    drop(etcd);

    std::fs::remove_dir_all(member.data_dir()).unwrap();
    nobody.ok(&format!("{} --bump-revision 1000 --mark-compacted", restore_command("etcd.db", &member, &peers)));
    member.launch();
    assert_eq!(accounts().await, expected);

    let revision = root.json("get a")["header"]["revision"].as_i64().unwrap();
    root.ok("snapshot save keelson.db");
    member.kill();

    std::fs::remove_dir_all(member.data_dir()).unwrap();
    nobody.ok("snapshot export keelson.db --to-etcd back.db");
    upstream.run(&format!("etcdutl {}", restore_command("back.db", &member, &peers)));
    let _etcd = upstream.start_etcd(&member).await;
    assert_eq!(accounts().await, expected);
    assert!(revision > 1000 && root.json("get a")["header"]["revision"] == revision + 1);
    root.refuses("get a --rev 1000", 1, "has been compacted");
}
