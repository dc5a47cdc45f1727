//! The example operator, against `keelson up`.

#[path = "../../../tools/examples/operator/pages.rs"]
mod pages;

use std::cell::Cell;
use std::path::Path;
use std::process::Command;

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;

use super::cluster::start_up;
use crate::harness::{KEELSON, Port, Process, wait_until};
use crate::http::Http;
use crate::objects::{CONFIG_MAPS, DEFINITIONS, audit_events, resource_version};

const PAGES: &str = "/apis/example.com/v1/namespaces/default/pages";
const OBJECTS: usize = 20;
const CHANGES_EACH: usize = 50;

/// Starts `keelson up` on a fixed port, so that the operator finds it again after a restart. The audit log records the
/// operator's requests for Pages.
async fn start(folder: &Path, port: &Port) -> (Process, Http) {
    let rules = json!([{"level": "Metadata", "users": ["operator"], "resources": [{"group": "example.com"}]}]);
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules});
    std::fs::write(folder.join("policy"), policy.to_string()).unwrap();
    let mut command = Command::new(KEELSON);
    command
        .current_dir(folder)
        .args(["up", "--data-dir=data", &format!("--port={}", port.number())]);
    let process = Process::start(command.args(["--", "--audit-policy-file=policy", "--audit-log-path=audit"]));
    process.wait_for_output("is ready").await;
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

/// How many requests for Pages the operator has made with this verb.
fn count_requests(folder: &Path, verb: &str) -> usize {
    let events = audit_events(&folder.join("audit")).into_iter();
    events.filter(|event| event["stage"] == "RequestReceived" && event["verb"] == verb).count()
}

/// Waits until a Page's status, its ConfigMap and the table of contents all show `title`.
async fn wait_until_published(api: &Http, name: &str, title: &str) {
    let is_done = async || {
        let page = api.get(&format!("{PAGES}/{name}")).await.body;
        let map = api.get(&format!("{CONFIG_MAPS}/page-{name}")).await.body;
        let ready = &page["status"]["conditions"][0];
        ready["status"] == "True"
            && ready["observedGeneration"] == page["metadata"]["generation"]
            && map["data"]["index.md"] == format!("# {title}\n\n\n")
            && map["metadata"]["ownerReferences"][0]["uid"] == page["metadata"]["uid"]
            && api.get(&format!("{CONFIG_MAPS}/contents")).await.body["data"][name] == title
    };
    wait_until(&format!("{name} to be published as {title}"), is_done).await;
}

async fn retitle(api: &Http, name: &str, title: &str) {
    assert_eq!(api.merge_patch(&format!("{PAGES}/{name}"), json!({"spec": {"title": title}})).await.status, 200);
}

#[tokio::test]
async fn the_example_operator_converges_cheaply_and_recovers_from_a_410() {
    let folder = tempfile::tempdir().unwrap();
    let port = Port::free();

    let folder = folder.path();
    let (process, api) = start(folder, &port).await;
    let definition =
        keelson_model::text::from_yaml(include_bytes!("../../../tools/examples/operator/crd.yaml")).unwrap();
    api.create(DEFINITIONS, definition.value).await;
    wait_until("Pages to be served", async || api.open(PAGES).await.status == 200).await;
    let reconciles = Cell::new(0);
    let client = operators_client(folder, &port).await;

    let story = async {
        let names = Vec::from_iter((0..OBJECTS).map(|number| format!("p{number}")));
        for name in &names {
            let page = json!({"apiVersion": "example.com/v1", "kind": "Page", "metadata": {"name": name}, "spec": {"title": "new"}});
            api.create(PAGES, page).await;
        }
        for name in &names {
            wait_until_published(&api, name, "new").await;
        }

        // A burst of changes costs far fewer reconciles than it has changes.
        let before = reconciles.get();
        for name in &names {
            for change in 1..=CHANGES_EACH {
                retitle(&api, name, &change.to_string()).await;
            }
        }
        for name in &names {
            wait_until_published(&api, name, &CHANGES_EACH.to_string()).await;
        }
        let cost = reconciles.get() - before;
        println!("{} changes cost {cost} reconciles", OBJECTS * CHANGES_EACH);
        assert!((OBJECTS..OBJECTS * CHANGES_EACH / 2).contains(&cost), "{cost}");
        assert_eq!((count_requests(folder, "list"), count_requests(folder, "watch")), (1, 1));

        // A deleted ConfigMap is restored.
        assert_eq!(api.delete(&format!("{CONFIG_MAPS}/page-p0")).await.status, 200);
        wait_until_published(&api, "p0", "50").await;

        // The operator misses the next changes, and the store has compacted them by the time it finds a server again.
        drop(process);
        let (elsewhere, other_port) = start_up(&folder.join("data"), &["--etcd-compaction-interval=200ms"]).await;
        let unseen = Http::secure(other_port, &folder.join("data/pki"), Some("admin"));
        retitle(&unseen, "p1", "missed").await;
        assert_eq!(
            unseen.delete(&format!("{PAGES}/p2")).await.body["metadata"]["finalizers"],
            json!(["pages.example.com/contents"])
        );
        let list = unseen.get(PAGES).await.body;
        let exact = format!("{PAGES}?resourceVersionMatch=Exact&resourceVersion={}", resource_version(&list));
        unseen.wait_for_status(&exact, 410).await;
        drop(elsewhere);

        let (_process, api) = start(folder, &port).await;
        wait_until_published(&api, "p1", "missed").await;
        api.wait_for_status(&format!("{CONFIG_MAPS}/page-p2"), 404).await;
        assert_eq!(api.get(&format!("{PAGES}/p2")).await.status, 404);
        assert_eq!(
            api.get(&format!("{CONFIG_MAPS}/contents")).await.body["data"].as_object().unwrap().len(),
            OBJECTS - 1
        );
        assert_eq!(count_requests(folder, "list"), 2, "only a 410 makes it list again");
    };
    tokio::select! {
        () = story => {}
        () = pages::run(client, |_| reconciles.set(reconciles.get() + 1)) => panic!("the operator has stopped"),
    }
}
