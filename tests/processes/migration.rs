//! Moves a real kube-apiserver's data, and users and roles, from etcd to Keelson and back.
//!
//! `KEELSON_UPSTREAM` names the folder that holds `etcd`, `etcdctl`, `etcdutl` and `kube-apiserver`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::api::cluster::kube_apiserver;
use crate::backup::restore;
use crate::harness::{Member, Port, Process, roster, until};
use crate::http::Http;
use crate::keelctl::Keelctl;

const CONFIG_MAPS: &str = "/api/v1/namespaces/shop/configmaps";
const WIDGETS: &str = "/apis/example.com/v1/namespaces/shop/widgets";
/// An API server rewrites these itself as it starts: its own lease, and the status of flow control.
const RESTLESS: [&str; 2] =
    ["/apis/coordination.k8s.io/v1/leases", "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas"];

pub struct Upstream<'a> {
    programs: PathBuf,
    folder: &'a Path,
}

impl<'a> Upstream<'a> {
    pub fn find(folder: &'a Path) -> Option<Self> {
        let Some(programs) = std::env::var_os("KEELSON_UPSTREAM") else {
            // Not `eprintln!`, whose output a passing test hides.
            let notice = "skipped a test: KEELSON_UPSTREAM does not name a folder of upstream programs";
            _ = writeln!(std::io::stderr(), "{notice}");
            return None;
        };
        Some(Self { programs: std::path::absolute(programs).unwrap(), folder })
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(self.programs.join(words.next().unwrap()));
        command.env_clear().current_dir(self.folder).args(words);
        command
    }

    fn run(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// On the member's ports and directory.
    pub async fn etcd(&self, member: &Member) -> Process {
        let url = member.port.url();
        let peer = member.peer_port.url();
        let process = Process::start(&mut self.command(&format!(
            "etcd --name {} --data-dir {} --listen-client-urls {url} --advertise-client-urls {url} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}",
            member.name,
            member.data_dir().display()
        )));
        answers(&Http::plain(member.port.number()), "/health").await;
        process
    }

    async fn apiserver(&self, store: &Member) -> (Process, Http, Port) {
        let flags = ["--service-cluster-ip-range=10.96.0.0/16", "--authorization-mode=RBAC"];
        kube_apiserver(std::slice::from_ref(store), &self.folder.join("pki"), &flags).await.unwrap()
    }
}

pub async fn answers(api: &Http, path: &str) {
    until(path, async || api.send("GET", path, &[], &Value::Null).await.filter(|answer| answer.status == 200)).await;
}

async fn prepare(api: &Http) {
    api.create("/api/v1/namespaces", json!({"metadata": {"name": "shop"}})).await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({"metadata": {"name": "widgets.example.com"}, "spec": {
        "group": "example.com", "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }});
    api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).await;
    answers(api, WIDGETS).await;
}

/// Creates, changes and deletes objects. The Event is on a lease.
async fn fill(api: &Http, round: &str) {
    let named = json!({"name": round});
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
        assert_eq!(api.json(method, &format!("{CONFIG_MAPS}/{name}"), &body).await.0, 200);
    }
    api.create("/api/v1/namespaces/shop/secrets", json!({"metadata": named, "data": {"key": "AP8A"}}))
        .await;
    api.create("/api/v1/namespaces/shop/services", json!({"metadata": named, "spec": {"ports": [{"port": 80}]}}))
        .await;
    let subject = json!({"kind": "Secret", "namespace": "shop", "name": round});
    api.create("/api/v1/namespaces/shop/events", json!({"metadata": named, "involvedObject": subject}))
        .await;
    api.create(WIDGETS, json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": named, "size": 3}))
        .await;
}

/// Every stored object, whole and so with its resource version, by resource, namespace and name.
async fn objects(api: &Http) -> BTreeMap<String, Value> {
    answers(api, WIDGETS).await;
    until("the group to be listed", async || api.get("/apis").await.1.to_string().find("example.com/v1")).await;
    let groups = api.get("/apis").await.1;
    let mut objects = BTreeMap::new();
    let list = |value: &Value| value.as_array().unwrap().clone();
    let root = |group: Value| format!("/apis/{}", group["preferredVersion"]["groupVersion"].as_str().unwrap());
    for root in list(&groups["groups"]).into_iter().map(root).chain(["/api/v1".into()]) {
        for resource in list(&api.get(&root).await.1["resources"]) {
            let path = format!("{root}/{}", resource["name"].as_str().unwrap());
            if resource["storageVersionHash"].is_string() && !RESTLESS.contains(&&*path) {
                answers(api, &path).await;
                for item in list(&api.get(&path).await.1["items"]) {
                    objects
                        .insert(format!("{path} {} {}", item["metadata"]["namespace"], item["metadata"]["name"]), item);
                }
            }
        }
    }
    objects
}

/// The API server has the objects, and the history that came before them.
async fn check(api: &Http, expected: &BTreeMap<String, Value>, earlier: &Value) {
    let found = objects(api).await;
    assert_eq!(found.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
    expected.iter().for_each(|(name, object)| assert_eq!(&found[name], object, "{name}"));
    let version = earlier["metadata"]["resourceVersion"].as_str().unwrap();
    let then = api.get(&format!("{CONFIG_MAPS}?resourceVersion={version}&resourceVersionMatch=Exact")).await.1;
    assert_eq!(then["items"], earlier["items"]);
}

#[tokio::test]
async fn kube_apiserver_sees_the_same_objects_on_etcd_on_keelson_and_on_etcd_again() {
    let folder = tempfile::tempdir().unwrap();
    let Some(upstream) = Upstream::find(folder.path()) else { return };
    // One name and one pair of ports for all three stores, as on a real host.
    let mut member = Member::new("node", &[]);
    let ctl = Keelctl::on(folder.path(), std::slice::from_ref(&member));
    let roster = roster([&member]);
    let endpoint = format!("--endpoints {}", member.port.url());
    let stored = || {
        let all = ctl.json("get \u{1} --from-key");
        let leases = ctl.ok("lease list");
        let mut leases: Vec<_> = leases.lines().map(str::to_owned).collect();
        leases.sort();
        json!([all["header"]["revision"], all["kvs"], leases])
    };

    let mut etcd = upstream.etcd(&member).await;
    let (server, api, _port) = upstream.apiserver(&member).await;
    prepare(&api).await;
    fill(&api, "compacted").await;
    let earlier = api.get(CONFIG_MAPS).await.1;
    ctl.ok(&format!("compact {}", earlier["metadata"]["resourceVersion"].as_str().unwrap()));
    fill(&api, "etcd").await;
    let on_etcd = objects(&api).await;
    assert!(on_etcd.len() > 200 && on_etcd.contains_key("/apis/example.com/v1/widgets \"shop\" \"etcd\""));
    drop(server);
    upstream.run(&format!("etcdctl {endpoint} snapshot save etcd.db"));
    let before = stored();
    etcd.signal(Signal::TERM);
    etcd.exit().await;

    for format in ["simple", "json", "table", "fields"] {
        let line = format!("snapshot status etcd.db -w {format}");
        assert_eq!(ctl.ok(&line), upstream.run(&format!("etcdutl {line}")));
    }
    std::fs::rename(member.data_dir(), folder.path().join("old")).unwrap();
    assert_eq!(ctl.ok("snapshot verify old/member/snap/db --skip-hash-check"), ctl.ok("snapshot verify etcd.db"));
    ctl.ok(&restore("etcd.db", &member, &roster));
    member.restart().await;
    assert!(stored() == before, "the keys, the revision or the leases differ on Keelson");
    let (server, api, _port) = upstream.apiserver(&member).await;
    check(&api, &on_etcd, &earlier).await;
    fill(&api, "keelson").await;
    let on_keelson = objects(&api).await;
    drop(server);
    upstream.run(&format!("etcdctl {endpoint} snapshot save keelson.db"));
    let before = stored();
    member.stop().await;

    ctl.ok("snapshot export keelson.db --to-etcd back.db");
    std::fs::remove_dir_all(member.data_dir()).unwrap();
    upstream.run(&format!("etcdutl {}", restore("back.db", &member, &roster)));
    let _etcd = upstream.etcd(&member).await;
    assert!(stored() == before, "the keys, the revision or the leases differ on etcd");
    let (_server, api, _port) = upstream.apiserver(&member).await;
    check(&api, &on_keelson, &earlier).await;
    fill(&api, "again").await;
}

#[tokio::test]
async fn passwords_and_permissions_hold_on_etcd_on_keelson_and_on_etcd_again() {
    let folder = tempfile::tempdir().unwrap();
    let Some(upstream) = Upstream::find(folder.path()) else { return };
    let mut member = Member::new("node", &[]);
    let url = member.port.url();
    let roster = roster([&member]);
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

    let etcd = upstream.etcd(&member).await;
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
    nobody.ok(&format!("{} --bump-revision 1000 --mark-compacted", restore("etcd.db", &member, &roster)));
    member.launch();
    assert_eq!(accounts().await, expected);
    let revision = root.json("get a")["header"]["revision"].as_i64().unwrap();
    root.ok("snapshot save keelson.db");
    member.kill();

    std::fs::remove_dir_all(member.data_dir()).unwrap();
    nobody.ok("snapshot export keelson.db --to-etcd back.db");
    upstream.run(&format!("etcdutl {}", restore("back.db", &member, &roster)));
    let _etcd = upstream.etcd(&member).await;
    assert_eq!(accounts().await, expected);
    assert!(revision > 1000 && root.json("get a")["header"]["revision"] == revision + 1);
    root.refuses("get a --rev 1000", 1, "has been compacted");
}
