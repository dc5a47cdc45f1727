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
use crate::harness::{KEELSON, Process, wait_for};
use crate::http::{Http, JsonResponse};
use crate::objects::{CONFIG_MAPS, DEFINITIONS};

const NAMESPACES: &str = "/api/v1/namespaces";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/keelson-controllers";
const FINALIZER: &str = "example.com/hold";

fn owner_reference(owner: &Value) -> Value {
    let name = &owner["metadata"]["name"];
    let uid = &owner["metadata"]["uid"];
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "blockOwnerDeletion": true})
}

/// An object with this name and these owners.
fn owned_by(name: &str, owners: &[&Value]) -> Value {
    json!({"metadata": {"name": name, "ownerReferences": owners.iter().copied().map(owner_reference).collect::<Value>()}})
}

/// Waits until the object at `path` exists and `holds` is true of it, and returns the object.
async fn wait_for_object(api: &Http, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for(path, async || {
        Some(api.get(path).await).filter(|response| response.status == 200 && holds(&response.body))
    })
    .await
    .body
}

async fn remove_finalizers(api: &Http, path: &str) {
    assert_eq!(api.merge_patch(path, json!({"metadata": {"finalizers": null}})).await.status, 200);
}

#[tokio::test]
async fn the_garbage_collector_obeys_each_propagation_policy() {
    let up = Up::start(&[]).await;
    let api = &up.admin;

    let map = |name: &str| format!("{CONFIG_MAPS}/{name}");
    let first = api.create(CONFIG_MAPS, owned_by("first", &[])).await;
    let second = api.create(CONFIG_MAPS, owned_by("second", &[])).await;
    let only = api.create(CONFIG_MAPS, owned_by("only", &[&first])).await;
    api.create(CONFIG_MAPS, owned_by("below", &[&only])).await;
    api.create(CONFIG_MAPS, owned_by("shared", &[&first, &second])).await;

    // In the background, an object goes with its last owner.
    api.delete(&map("first")).await;
    api.wait_for_status(&map("below"), 404).await;
    wait_for_object(api, &map("shared"), |shared| {
        shared["metadata"]["ownerReferences"] == json!([owner_reference(&second)])
    })
    .await;

    // An orphan stays, and loses its reference.
    api.delete(&map("second?propagationPolicy=Orphan")).await;
    api.wait_for_status(&map("second"), 404).await;
    let JsonResponse { status, body: shared } = api.get(&map("shared")).await;
    assert_eq!((status, &shared["metadata"]["ownerReferences"]), (200, &Value::Null));

    // In the foreground, a cycle of owners is deleted, but only after a dependent that a finalizer holds.
    let other = api.create(CONFIG_MAPS, owned_by("other", &[&shared])).await;
    api.merge_patch(&map("shared"), owned_by("shared", &[&other])).await;
    let mut held = owned_by("held", &[&shared]);
    held["metadata"]["finalizers"] = json!([FINALIZER]);
    api.create(CONFIG_MAPS, held).await;
    api.delete(&map("shared?propagationPolicy=Foreground")).await;
    api.wait_for_status(&map("other"), 404).await;
    wait_for_object(api, &map("held"), |held| held["metadata"]["deletionTimestamp"].is_string()).await;
    assert_eq!(api.get(&map("shared")).await.status, 200);

    remove_finalizers(api, &map("held")).await;
    api.wait_for_status(&map("shared"), 404).await;
}

#[tokio::test]
async fn garbage_collection_and_quotas_follow_custom_resources_as_they_come_and_go() {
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
    api.wait_for_status(WIDGETS, 200).await;

    let widget = |name, owners| json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": owned_by(name, owners)["metadata"]});
    let owners = [&api.create(CONFIG_MAPS, owned_by("owner", &[])).await];
    api.create(WIDGETS, widget("owned", &owners)).await;
    let owning = api.create(WIDGETS, widget("owning", &[])).await;
    api.create(CONFIG_MAPS, owned_by("dependent", &[&owning])).await;
    api.create(QUOTAS, json!({"metadata": {"name": "q"}, "spec": {"hard": {counted: "5"}}})).await;
    wait_for_object(api, &format!("{QUOTAS}/q"), |quota| quota["status"]["used"][counted] == "2").await;

    api.delete(&format!("{CONFIG_MAPS}/owner")).await;
    api.wait_for_status(&format!("{WIDGETS}/owned"), 404).await;
    wait_for_object(api, &format!("{QUOTAS}/q"), |quota| quota["status"]["used"][counted] == "1").await;
    api.delete(&format!("{DEFINITIONS}/widgets.example.com")).await;
    api.wait_for_status(&format!("{CONFIG_MAPS}/dependent"), 404).await;
    wait_for_object(api, &format!("{QUOTAS}/q"), |quota| quota["status"]["used"][counted] == "0").await;
}

#[tokio::test]
async fn a_namespace_gets_its_default_objects_and_is_removed_only_when_empty() {
    let up = Up::start(&[]).await;
    let api = &up.admin;

    let path = &format!("{NAMESPACES}/n");
    api.create(NAMESPACES, owned_by("n", &[])).await;
    api.wait_for_status(&format!("{path}/serviceaccounts/default"), 200).await;
    let roots = &format!("{path}/configmaps/kube-root-ca.crt");
    let authority = std::fs::read_to_string(up.pki().join("ca.crt")).unwrap();
    wait_for_object(api, roots, |map| map["data"]["ca.crt"] == authority).await;
    api.merge_patch(roots, json!({"data": {"ca.crt": "spoiled"}})).await;
    wait_for_object(api, roots, |map| map["data"]["ca.crt"] == authority).await;

    api.create(&format!("{path}/secrets"), json!({"metadata": {"name": "held", "finalizers": [FINALIZER]}}))
        .await;
    api.delete(path).await;
    let message = "Some resources are remaining: secrets. has 1 resource instances";
    wait_for_object(api, path, |namespace| namespace["status"]["conditions"][3]["message"] == message).await;
    assert_eq!(api.get(roots).await.status, 404);

    remove_finalizers(api, &format!("{path}/secrets/held")).await;
    api.wait_for_status(path, 404).await;
}

#[tokio::test]
async fn a_token_secret_is_filled_in_and_goes_with_its_account() {
    let up = Up::start(&[]).await;
    let api = &up.admin;

    let root = format!("{NAMESPACES}/default");
    api.create(&format!("{root}/serviceaccounts"), owned_by("robot", &[])).await;
    let metadata = json!({"name": "token", "annotations": {"kubernetes.io/service-account.name": "robot"}});
    api.create(
        &format!("{root}/secrets"),
        json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"}),
    )
    .await;
    let secret =
        wait_for_object(api, &format!("{root}/secrets/token"), |secret| secret["data"]["token"].is_string()).await;
    let token = String::from_utf8(STANDARD.decode(secret["data"]["token"].as_str().unwrap()).unwrap()).unwrap();
    let review = json!({"spec": {"token": token}});
    let review = api.create("/apis/authentication.k8s.io/v1/tokenreviews", review).await;
    assert_eq!(review["status"]["user"]["username"], "system:serviceaccount:default:robot");

    api.delete(&format!("{root}/serviceaccounts/robot")).await;
    api.wait_for_status(&format!("{root}/secrets/token"), 404).await;
}

#[tokio::test]
async fn a_claim_and_its_class_stay_while_a_pod_uses_it() {
    const CLASSES: &str = "/apis/storage.k8s.io/v1/volumeattributesclasses";
    let up = Up::start(&[]).await;
    let api = &up.admin;

    let root = format!("{NAMESPACES}/default");
    let claim = &format!("{root}/persistentvolumeclaims/c");
    let class = &format!("{CLASSES}/fast");
    api.wait_for_status(&format!("{root}/serviceaccounts/default"), 200).await;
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
        wait_for_object(api, path, |object| object["metadata"]["finalizers"].is_array()).await;
        api.delete(path).await;
    }
    api.wait_for_status(idle, 404).await;
    assert_eq!((api.get(claim).await.status, api.get(class).await.status), (200, 200));

    api.delete(&format!("{root}/pods/p?gracePeriodSeconds=0")).await;
    api.wait_for_status(claim, 404).await;
    api.wait_for_status(class, 404).await;
}

/// A plain HTTP port that forwards to the API server as its administrator, and records what clients send. Dropping it
/// closes its connections.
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

    fn start_controllers(&self, flags: &[&str]) -> Process {
        Process::start(Command::new(KEELSON).args(["controllers", "--kubeconfig"]).arg(&self.kubeconfig).args(flags))
    }

    /// How often each path has been watched.
    fn watch_counts(&self) -> BTreeMap<String, usize> {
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

/// Shows that some garbage collector is running, by deleting an owner and waiting for its dependent to go.
async fn assert_garbage_is_collected(api: &Http) {
    let owner = api.create(CONFIG_MAPS, owned_by("owner", &[])).await;
    api.create(CONFIG_MAPS, owned_by("dependent", &[&owner])).await;
    api.delete(&format!("{CONFIG_MAPS}/owner")).await;
    api.wait_for_status(&format!("{CONFIG_MAPS}/dependent"), 404).await;
}

#[tokio::test]
async fn all_controllers_share_one_watch_of_each_resource() {
    let up = Up::start(&["--controllers="]).await;
    let relay = Relay::to(&up).await;
    let authority = format!("--root-ca-file={}", up.pki().join("ca.crt").display());
    let _controllers = relay.start_controllers(&["--leader-elect=false", &authority]);
    assert_garbage_is_collected(&up.admin).await;

    up.admin.wait_for_status(&format!("{CONFIG_MAPS}/kube-root-ca.crt"), 200).await;
    let shared = ["namespaces", "configmaps", "serviceaccounts", "pods", "persistentvolumeclaims", "resourcequotas"];
    let all = |watches: &BTreeMap<_, _>| shared.iter().all(|plural| watches.contains_key(&format!("/api/v1/{plural}")));
    let watches = wait_for("the watches", async || Some(relay.watch_counts()).filter(all)).await;
    assert!(watches.values().all(|count| *count == 1) && !watches.contains_key("/api/v1/events"), "{watches:?}");
}

#[tokio::test]
async fn one_leader_acts_and_another_follows_it_when_it_is_cut_off_or_stopped() {
    let up = Up::start(&["--controllers="]).await;
    let api = &up.admin;

    let [near, far] = [Relay::to(&up).await, Relay::to(&up).await];
    let quick =
        ["--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=4s", "--leader-elect-retry-period=200ms"];
    let mut first = far.start_controllers(&quick);
    first.wait_for_output("leading").await;
    // Its lease outlasts the test, so only a release can let a third in.
    let mut second = near.start_controllers(&["--leader-elect-lease-duration=1h", quick[2]]);
    second.wait_for_output("waiting for the lease").await;
    assert_garbage_is_collected(api).await;
    assert!(near.watch_counts().is_empty());

    // A leader that is cut off exits, and the second takes over.
    drop(far);
    assert!(first.wait_for_failure().await.contains("lost the lease"));
    second.wait_for_output("leading").await;
    assert_garbage_is_collected(api).await;

    // A leader that is stopped releases the lease.
    let third = near.start_controllers(&quick);
    second.signal(Signal::TERM);
    assert!(second.wait_for_exit().await.success());
    third.wait_for_output("leading").await;
    assert_eq!(api.get(LEASE).await.body["spec"]["leaseTransitions"], 2);
}
