//! The controllers: inside `keelson up`, and alone as `keelson controllers`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsConnector;

use super::cluster::Up;
use crate::harness::{KEELSON, Process, until};
use crate::http::Http;

const NAMESPACES: &str = "/api/v1/namespaces";
const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/keelson-controllers";
const HOLD: &str = "example.com/hold";

fn reference(owner: &Value) -> Value {
    let name = &owner["metadata"]["name"];
    let uid = &owner["metadata"]["uid"];
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "blockOwnerDeletion": true})
}

fn named(name: &str, owners: &[&Value]) -> Value {
    json!({"metadata": {"name": name, "ownerReferences": owners.iter().copied().map(reference).collect::<Value>()}})
}

async fn gone(api: &Http, path: &str) {
    until(&format!("{path} to go"), async || (api.get(path).await.0 == 404).then_some(())).await;
}

async fn when(api: &Http, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
    until(path, async || Some(api.get(path).await).filter(|got| got.0 == 200 && holds(&got.1)))
        .await
        .1
}

async fn release(api: &Http, path: &str) {
    assert_eq!(api.merge(path, json!({"metadata": {"finalizers": null}})).await.0, 200);
}

#[tokio::test]
async fn collects_in_the_background_and_foreground_and_orphans() {
    let up = Up::start(&[]).await;
    let api = &up.admin;
    let map = |name: &str| format!("{MAPS}/{name}");
    let first = api.create(MAPS, named("first", &[])).await;
    let second = api.create(MAPS, named("second", &[])).await;
    let only = api.create(MAPS, named("only", &[&first])).await;
    api.create(MAPS, named("below", &[&only])).await;
    api.create(MAPS, named("shared", &[&first, &second])).await;
    api.delete(&map("first")).await;
    gone(api, &map("below")).await;
    when(api, &map("shared"), |shared| shared["metadata"]["ownerReferences"] == json!([reference(&second)])).await;

    api.delete(&map("second?propagationPolicy=Orphan")).await;
    gone(api, &map("second")).await;
    let (status, shared) = api.get(&map("shared")).await;
    assert_eq!((status, &shared["metadata"]["ownerReferences"]), (200, &Value::Null));

    // A cycle, with a held object hanging from it.
    let other = api.create(MAPS, named("other", &[&shared])).await;
    api.merge(&map("shared"), named("shared", &[&other])).await;
    let mut held = named("held", &[&shared]);
    held["metadata"]["finalizers"] = json!([HOLD]);
    api.create(MAPS, held).await;
    api.delete(&map("shared?propagationPolicy=Foreground")).await;
    gone(api, &map("other")).await;
    when(api, &map("held"), |held| held["metadata"]["deletionTimestamp"].is_string()).await;
    assert_eq!(api.get(&map("shared")).await.0, 200);
    release(api, &map("held")).await;
    gone(api, &map("shared")).await;
}

#[tokio::test]
async fn follows_custom_resources_as_they_come_and_go() {
    const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";
    const QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";
    let up = Up::start(&[]).await;
    let api = &up.admin;
    let counted = "count/widgets.example.com";
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"plural": "widgets", "kind": "Widget"});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]});
    api.create(DEFINITIONS, json!({"metadata": {"name": "widgets.example.com"}, "spec": spec}))
        .await;
    when(api, WIDGETS, |_| true).await;

    let widget = |name, owners| json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": named(name, owners)["metadata"]});
    let owners = [&api.create(MAPS, named("owner", &[])).await];
    api.create(WIDGETS, widget("owned", &owners)).await;
    let owning = api.create(WIDGETS, widget("owning", &[])).await;
    api.create(MAPS, named("dependent", &[&owning])).await;
    api.create(QUOTAS, json!({"metadata": {"name": "q"}, "spec": {"hard": {counted: "5"}}})).await;
    when(api, &format!("{QUOTAS}/q"), |quota| quota["status"]["used"][counted] == "2").await;

    api.delete(&format!("{MAPS}/owner")).await;
    gone(api, &format!("{WIDGETS}/owned")).await;
    when(api, &format!("{QUOTAS}/q"), |quota| quota["status"]["used"][counted] == "1").await;
    api.delete(&format!("{DEFINITIONS}/widgets.example.com")).await;
    gone(api, &format!("{MAPS}/dependent")).await;
    when(api, &format!("{QUOTAS}/q"), |quota| quota["status"]["used"][counted] == "0").await;
}

#[tokio::test]
async fn a_namespace_is_furnished_and_goes_only_when_it_is_empty() {
    let up = Up::start(&[]).await;
    let api = &up.admin;
    let path = &format!("{NAMESPACES}/n");
    api.create(NAMESPACES, named("n", &[])).await;
    when(api, &format!("{path}/serviceaccounts/default"), |_| true).await;
    let roots = &format!("{path}/configmaps/kube-root-ca.crt");
    let authority = std::fs::read_to_string(up.pki().join("ca.crt")).unwrap();
    when(api, roots, |map| map["data"]["ca.crt"] == authority).await;
    api.merge(roots, json!({"data": {"ca.crt": "spoiled"}})).await;
    when(api, roots, |map| map["data"]["ca.crt"] == authority).await;

    api.create(&format!("{path}/secrets"), json!({"metadata": {"name": "held", "finalizers": [HOLD]}}))
        .await;
    api.delete(path).await;
    let says = "Some resources are remaining: secrets. has 1 resource instances";
    when(api, path, |namespace| namespace["status"]["conditions"][3]["message"] == says).await;
    assert_eq!(api.get(roots).await.0, 404);
    release(api, &format!("{path}/secrets/held")).await;
    gone(api, path).await;
}

#[tokio::test]
async fn a_token_secret_is_filled_in_and_goes_with_its_account() {
    let up = Up::start(&[]).await;
    let api = &up.admin;
    let root = format!("{NAMESPACES}/default");
    api.create(&format!("{root}/serviceaccounts"), named("robot", &[])).await;
    let metadata = json!({"name": "token", "annotations": {"kubernetes.io/service-account.name": "robot"}});
    api.create(
        &format!("{root}/secrets"),
        json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"}),
    )
    .await;
    let secret = when(api, &format!("{root}/secrets/token"), |secret| secret["data"]["token"].is_string()).await;
    let token = String::from_utf8(STANDARD.decode(secret["data"]["token"].as_str().unwrap()).unwrap()).unwrap();
    let review = json!({"spec": {"token": token}});
    let review = api.create("/apis/authentication.k8s.io/v1/tokenreviews", review).await;
    assert_eq!(review["status"]["user"]["username"], "system:serviceaccount:default:robot");
    api.delete(&format!("{root}/serviceaccounts/robot")).await;
    gone(api, &format!("{root}/secrets/token")).await;
}

#[tokio::test]
async fn a_claim_and_its_class_stay_while_a_pod_uses_it() {
    const CLASSES: &str = "/apis/storage.k8s.io/v1/volumeattributesclasses";
    let up = Up::start(&[]).await;
    let api = &up.admin;
    let root = format!("{NAMESPACES}/default");
    let claim = &format!("{root}/persistentvolumeclaims/c");
    let class = &format!("{CLASSES}/fast");
    when(api, &format!("{root}/serviceaccounts/default"), |_| true).await;
    api.create(
        CLASSES,
        json!({"metadata": {"name": "fast"}, "driverName": "example.com", "parameters": {"a": "b"}}),
    )
    .await;
    let resources = json!({"requests": {"storage": "1Gi"}});
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": resources, "volumeAttributesClassName": "fast"});
    api.create(&format!("{root}/persistentvolumeclaims"), json!({"metadata": {"name": "c"}, "spec": spec}))
        .await;
    api.create(&format!("{root}/persistentvolumeclaims"), json!({"metadata": {"name": "idle"}, "spec": spec}))
        .await;
    let volume = json!({"name": "v", "persistentVolumeClaim": {"claimName": "c"}});
    let spec = json!({"nodeName": "n", "containers": [{"name": "app", "image": "app"}], "volumes": [volume]});
    api.create(&format!("{root}/pods"), json!({"metadata": {"name": "p"}, "spec": spec})).await;
    let idle = &format!("{root}/persistentvolumeclaims/idle");
    for path in [class, claim, idle] {
        when(api, path, |object| object["metadata"]["finalizers"].is_array()).await;
        api.delete(path).await;
    }
    gone(api, idle).await;
    assert_eq!((api.get(claim).await.0, api.get(class).await.0), (200, 200));
    api.delete(&format!("{root}/pods/p?gracePeriodSeconds=0")).await;
    gone(api, claim).await;
    gone(api, class).await;
}

/// A plain port that leads to the API server as its administrator, and records what is sent. Dropping it cuts the line.
struct Relay {
    kubeconfig: PathBuf,
    sent: Arc<Mutex<String>>,
    task: JoinHandle<()>,
}

impl Relay {
    async fn to(up: &Up) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let port = up.port;
        let sent = Arc::<Mutex<String>>::default();
        let [ca, cert, key] = ["ca.crt", "admin.crt", "admin.key"].map(|name| up.pki().join(name));
        let tls = TlsConnector::from(keelson_api::tls::client_config(Some(&ca), Some(&cert), Some(&key)).unwrap());
        let record = sent.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, tls.clone(), port, record.clone()));
            }
        });
        let config = json!({
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": format!("http://{address}")}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        });
        let kubeconfig = up.folder.path().join(format!("relay-{}", address.port()));
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        Self { kubeconfig, sent, task }
    }

    fn controllers(&self, flags: &[&str]) -> Process {
        Process::start(Command::new(KEELSON).args(["controllers", "--kubeconfig"]).arg(&self.kubeconfig).args(flags))
    }

    /// How often each path has been watched.
    fn watches(&self) -> BTreeMap<String, usize> {
        let sent = self.sent.lock().unwrap();
        let mut counts = BTreeMap::new();
        for (path, _) in
            sent.split(' ').filter(|word| word.contains("watch=true")).filter_map(|uri| uri.split_once('?'))
        {
            *counts.entry(path.to_owned()).or_default() += 1;
        }
        counts
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(mut client: TcpStream, tls: TlsConnector, port: u16, sent: Arc<Mutex<String>>) -> std::io::Result<()> {
    let server = tls
        .connect("localhost".try_into().unwrap(), TcpStream::connect(("127.0.0.1", port)).await?)
        .await?;
    let (mut requests, mut to_client) = client.split();
    let (mut answers, mut to_server) = tokio::io::split(server);
    let forward = async {
        let mut buffer = vec![0; 1 << 16];
        while let size @ 1.. = requests.read(&mut buffer).await? {
            sent.lock().unwrap().push_str(&String::from_utf8_lossy(&buffer[..size]));
            to_server.write_all(&buffer[..size]).await?;
            to_server.flush().await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = forward => ended,
        ended = tokio::io::copy(&mut answers, &mut to_client) => ended.map(drop),
    }
}

/// Shows that some collector is at work.
async fn collects(api: &Http) {
    let owner = api.create(MAPS, named("owner", &[])).await;
    api.create(MAPS, named("dependent", &[&owner])).await;
    api.delete(&format!("{MAPS}/owner")).await;
    gone(api, &format!("{MAPS}/dependent")).await;
}

#[tokio::test]
async fn all_controllers_share_one_watch_of_each_resource() {
    let up = Up::start(&["--controllers="]).await;
    let relay = Relay::to(&up).await;
    let authority = format!("--root-ca-file={}", up.pki().join("ca.crt").display());
    let _controllers = relay.controllers(&["--leader-elect=false", &authority]);
    collects(&up.admin).await;
    when(&up.admin, &format!("{MAPS}/kube-root-ca.crt"), |_| true).await;
    let shared = ["namespaces", "configmaps", "serviceaccounts", "pods", "persistentvolumeclaims", "resourcequotas"];
    let all = |watches: &BTreeMap<_, _>| shared.iter().all(|plural| watches.contains_key(&format!("/api/v1/{plural}")));
    let watches = until("the watches", async || Some(relay.watches()).filter(all)).await;
    assert!(watches.values().all(|count| *count == 1) && !watches.contains_key("/api/v1/events"), "{watches:?}");
}

#[tokio::test]
async fn one_leader_acts_and_another_follows_it_when_it_is_cut_off_or_stopped() {
    let up = Up::start(&["--controllers="]).await;
    let api = &up.admin;
    let [near, far] = [Relay::to(&up).await, Relay::to(&up).await];
    let quick =
        ["--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=4s", "--leader-elect-retry-period=200ms"];
    let mut first = far.controllers(&quick);
    first.says("leading").await;
    // Its lease outlasts the test, so only a release can let a third in.
    let mut second = near.controllers(&["--leader-elect-lease-duration=1h", quick[2]]);
    second.says("waiting for the lease").await;
    collects(api).await;
    assert!(near.watches().is_empty());

    drop(far);
    assert!(first.failure().await.contains("lost the lease"));
    second.says("leading").await;
    collects(api).await;

    let third = near.controllers(&quick);
    second.signal(Signal::TERM);
    assert!(second.exit().await.success());
    third.says("leading").await;
    assert_eq!(api.get(LEASE).await.1["spec"]["leaseTransitions"], 2);
}
