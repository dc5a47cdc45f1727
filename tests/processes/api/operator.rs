//! The example operator, against `keelson up`.

#[path = "../../../tools/examples/operator/pages.rs"]
mod pages;

use std::cell::Cell;
use std::path::Path;
use std::process::Command;

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use super::cluster::up;
use crate::harness::{KEELSON, Port, Process, until};
use crate::http::Http;

const PAGES: &str = "/apis/example.com/v1/namespaces/default/pages";
const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const OBJECTS: usize = 20;
const CHANGES_EACH: usize = 50;

/// On a port that the operator can find again, with a log of what is asked about Pages.
async fn start(folder: &Path, port: &Port) -> (Process, Http) {
    let rules = json!([{"level": "Metadata", "users": ["operator"], "resources": [{"group": "example.com"}]}]);
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules});
    std::fs::write(folder.join("policy"), policy.to_string()).unwrap();
    let mut command = Command::new(KEELSON);
    command
        .current_dir(folder)
        .args(["up", "--data-dir=data", &format!("--port={}", port.number())]);
    let process = Process::start(command.args(["--", "--audit-policy-file=policy", "--audit-log-path=audit"]));
    process.says("is ready").await;
    (process, Http::secure(port.number(), &folder.join("data/pki"), Some("admin")))
}

async fn operators_client(folder: &Path, port: &Port) -> kube::Client {
    let authority = keelson_net::pki::Authority::open(&folder.join("data/pki"), "ca", "keelson").unwrap();
    let user = authority.client("operator", "operator", &["system:masters"]).unwrap();
    let text = keelson_net::pki::kubeconfig(&format!("https://127.0.0.1:{}", port.number()), &authority, &user);
    let file = Kubeconfig::from_yaml(&text).unwrap();
    let options = KubeConfigOptions::default();
    let mut config = kube::Config::from_custom_kubeconfig(file, &options).await.unwrap();
    config.proxy_url = None;
    config.try_into().unwrap()
}

fn requests(folder: &Path, verb: &str) -> usize {
    let log = std::fs::read_to_string(folder.join("audit")).unwrap();
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    events.filter(|event| event["stage"] == "RequestReceived" && event["verb"] == verb).count()
}

async fn published(api: &Http, name: &str, title: &str) {
    let is_done = async || {
        let (page, map) =
            (api.get(&format!("{PAGES}/{name}")).await.1, api.get(&format!("{MAPS}/page-{name}")).await.1);
        let ready = &page["status"]["conditions"][0];
        (ready["status"] == "True"
            && ready["observedGeneration"] == page["metadata"]["generation"]
            && map["data"]["index.md"] == format!("# {title}\n\n\n")
            && map["metadata"]["ownerReferences"][0]["uid"] == page["metadata"]["uid"]
            && api.get(&format!("{MAPS}/contents")).await.1["data"][name] == title)
            .then_some(())
    };
    until(&format!("{name} to be published as {title}"), is_done).await;
}

async fn retitle(api: &Http, name: &str, title: &str) {
    assert_eq!(api.merge(&format!("{PAGES}/{name}"), json!({"spec": {"title": title}})).await.0, 200);
}

#[tokio::test]
async fn the_example_operator_converges_cheaply_and_recovers_from_a_410() {
    let folder = tempfile::tempdir().unwrap();
    let port = Port::free();
    let folder = folder.path();
    let (process, api) = start(folder, &port).await;
    let definition =
        keelson_model::text::from_yaml(include_bytes!("../../../tools/examples/operator/crd.yaml")).unwrap();
    api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition.value).await;
    until("Pages to be served", async || (api.open(PAGES).await.status == 200).then_some(())).await;
    let reconciles = Cell::new(0);
    let client = operators_client(folder, &port).await;

    let story = async {
        let names = Vec::from_iter((0..OBJECTS).map(|number| format!("p{number}")));
        for name in &names {
            let page = json!({"apiVersion": "example.com/v1", "kind": "Page", "metadata": {"name": name}, "spec": {"title": "new"}});
            api.create(PAGES, page).await;
        }
        for name in &names {
            published(&api, name, "new").await;
        }
        let before = reconciles.get();
        for name in &names {
            for change in 1..=CHANGES_EACH {
                retitle(&api, name, &change.to_string()).await;
            }
        }
        for name in &names {
            published(&api, name, &CHANGES_EACH.to_string()).await;
        }
        let cost = reconciles.get() - before;
        println!("{} changes cost {cost} reconciles", OBJECTS * CHANGES_EACH);
        assert!((OBJECTS..OBJECTS * CHANGES_EACH / 2).contains(&cost), "{cost}");
        assert_eq!((requests(folder, "list"), requests(folder, "watch")), (1, 1));

        assert_eq!(api.delete(&format!("{MAPS}/page-p0")).await.0, 200);
        published(&api, "p0", "50").await;

        // It misses these changes, and the store has compacted them by the time that it finds a server again.
        drop(process);
        let (elsewhere, other_port) = up(&folder.join("data"), &["--etcd-compaction-interval=200ms"]).await;
        let unseen = Http::secure(other_port, &folder.join("data/pki"), Some("admin"));
        retitle(&unseen, "p1", "missed").await;
        assert_eq!(
            unseen.delete(&format!("{PAGES}/p2")).await.1["metadata"]["finalizers"],
            json!(["pages.example.com/contents"])
        );
        let list = unseen.get(PAGES).await.1;
        let exact = format!("{PAGES}?resourceVersionMatch=Exact&resourceVersion={}", super::cluster::version(&list));
        until("the compaction", async || (unseen.get(&exact).await.0 == 410).then_some(())).await;
        drop(elsewhere);
        let (_process, api) = start(folder, &port).await;
        published(&api, "p1", "missed").await;
        until("the owned ConfigMap to go", async || {
            (api.get(&format!("{MAPS}/page-p2")).await.0 == 404).then_some(())
        })
        .await;
        assert_eq!(api.get(&format!("{PAGES}/p2")).await.0, 404);
        assert_eq!(api.get(&format!("{MAPS}/contents")).await.1["data"].as_object().unwrap().len(), OBJECTS - 1);
        assert_eq!(requests(folder, "list"), 2, "only a 410 makes it list again");
    };
    tokio::select! {
        () = story => {}
        () = pages::run(client, |_| reconciles.set(reconciles.get() + 1)) => panic!("the operator has stopped"),
    }
}
