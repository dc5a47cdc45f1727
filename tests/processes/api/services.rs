//! Cluster IPs, node ports and the `kubernetes` Service. No address here is ever dialled but the mock's, on loopback.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use keelson_model::ValueExt;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::cluster::{Up, start_apiserver};
use super::mock::{Call, Mock};
use crate::harness::{put, start_cluster, wait_for};
use crate::http::{Http, JsonResponse};
use crate::objects::{DEFINITIONS, SERVICES, item_names};

const ADDRESSES: &str = "/apis/networking.k8s.io/v1/ipaddresses";
const RANGES: &str = "/apis/networking.k8s.io/v1/servicecidrs";

fn service(name: &str, mut spec: Value) -> Value {
    spec.set_default("ports", json!([{"port": 80}]));
    json!({"metadata": {"name": name}, "spec": spec})
}

/// A NodePort Service that asks for `port`, or leaves the choice to the server.
fn node_port_service(name: &str, port: Option<i64>) -> Value {
    service(name, json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}))
}

fn node_port(service: &Value) -> i64 {
    service["spec"]["ports"][0]["nodePort"].number()
}

/// Tries to create a Service, and returns the status code and the message of the refusal.
async fn try_create(api: &Http, object: Value) -> String {
    let JsonResponse { status: code, body: status } = api.post(SERVICES, &object).await;
    format!("{code} {}", status["message"].text())
}

/// The names of the IPAddress objects.
async fn allocated_addresses(api: &Http) -> Vec<String> {
    item_names(&api.get(ADDRESSES).await.body).into_iter().map(str::to_owned).collect()
}

#[tokio::test]
async fn two_servers_racing_for_a_small_range_give_out_all_of_it_and_nothing_twice() {
    let members = start_cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    // 30 addresses, of which the kubernetes Service has one, and 20 ports.
    let flags = ["--service-cluster-ip-range=10.0.0.0/27", "--service-node-port-range=30000-30019"];
    let (_first_process, first, _port) = start_apiserver(&members, pki.path(), &flags).await;
    let (_second_process, second, _port) = start_apiserver(&members, pki.path(), &flags).await;
    let servers = [first, second];

    let race = async |make: fn(&str) -> Value| {
        let objects: Vec<_> = (0..32).map(|number| make(&format!("s{number}"))).collect();
        let posts = objects.iter().enumerate().map(|(number, object)| servers[number % 2].post(SERVICES, object));
        let (created, refused): (Vec<_>, Vec<_>) =
            join_all(posts).await.into_iter().partition(|answer| answer.status == 201);
        assert!(refused.iter().all(|answer| answer.body["message"].text().ends_with("range is full")), "{refused:?}");
        created.into_iter().map(|answer| answer.body).collect::<Vec<_>>()
    };

    let with_ports = race(|name| node_port_service(&format!("ported-{name}"), None)).await;
    let mut ports: Vec<_> = with_ports.iter().map(node_port).collect();
    ports.sort_unstable();
    assert!(ports.into_iter().eq(30000..30020));

    // Those that got no port have left no address behind.
    let plain = race(|name| service(name, json!({}))).await;
    let given: BTreeSet<_> =
        with_ports.iter().chain(&plain).map(|service| service["spec"]["clusterIP"].text()).collect();
    assert_eq!((plain.len(), given.len(), allocated_addresses(&servers[0]).await.len()), (9, 29, 30));

    // What one server frees, the other can give out at once.
    let gone = servers[0]
        .delete(&format!("{SERVICES}/{}", with_ports[0]["metadata"]["name"].text()))
        .await
        .body;
    let successor = servers[1].create(SERVICES, node_port_service("heir", None)).await;
    assert_eq!(successor["spec"]["clusterIP"], gone["spec"]["clusterIP"]);
    assert_eq!(node_port(&successor), node_port(&gone));
}

#[tokio::test]
async fn allocations_outlive_a_kill_and_end_with_a_change_of_type_or_the_last_finalizer() {
    let flags = ["--service-cluster-ip-range=10.0.0.0/24"];
    let up = Up::start(&flags).await;

    let path = format!("{SERVICES}/a");
    let mut object = service("a", json!({"type": "LoadBalancer"}));
    object["spec"].set("externalTrafficPolicy", "Local");
    object["metadata"].set("finalizers", json!(["example.com/a"]));
    let created = up.admin.create(SERVICES, object).await;
    let address = created["spec"]["clusterIP"].text();
    let health = created["spec"]["healthCheckNodePort"].number();
    assert!(node_port(&created) >= 30086 && address.strip_prefix("10.0.0.").unwrap().parse::<u8>().unwrap() > 16);
    let response = up.admin.post(&format!("{SERVICES}?dryRun=All"), &node_port_service("dry", Some(30001))).await;
    assert_eq!(response.status, 201);

    let up = up.restart(&flags).await;
    let api = &up.admin;
    let at_address = || service("b", json!({"clusterIP": address}));
    for taken in [node_port_service("b", Some(node_port(&created))), node_port_service("b", Some(health)), at_address()]
    {
        assert!(try_create(api, taken).await.ends_with("already allocated"));
    }

    assert_eq!(allocated_addresses(api).await, ["10.0.0.1", address]);
    assert_eq!(api.merge_patch(&path, json!({"spec": {"type": "NodePort"}})).await.status, 200);
    api.create(SERVICES, node_port_service("health", Some(health))).await;

    assert_eq!(api.delete(&path).await.status, 200);
    assert!(try_create(api, at_address()).await.ends_with("already allocated"));
    let last = json!({"metadata": {"finalizers": null}, "spec": {"ports": [{"port": 80, "nodePort": 30001}]}});
    assert_eq!(api.merge_patch(&path, last).await.status, 200);

    api.create(SERVICES, at_address()).await;
    api.create(SERVICES, node_port_service("c", Some(node_port(&created)))).await;
    api.create(SERVICES, node_port_service("d", Some(30001))).await;
    let outside = json!({"spec": {"type": "ExternalName", "externalName": "a.example"}});
    assert_eq!(api.merge_patch(&format!("{SERVICES}/b"), outside).await.status, 200);
    assert_eq!(api.get(&format!("{ADDRESSES}/{address}")).await.status, 404);
}

#[tokio::test]
async fn a_second_family_comes_and_goes_and_another_service_cidr_adds_room() {
    let up = Up::start(&["--service-cluster-ip-range=10.0.0.0/29"]).await;
    up.admin.create(SERVICES, service("a", json!({"clusterIP": "10.0.0.2"}))).await;
    let up = up.restart(&["--service-cluster-ip-range=10.0.0.0/29,fd00::/120"]).await;
    let api = &up.admin;

    let path = format!("{SERVICES}/a");
    let both = api.merge_patch(&path, json!({"spec": {"ipFamilyPolicy": "RequireDualStack"}})).await.body;
    assert_eq!(allocated_addresses(api).await, ["10.0.0.1", "10.0.0.2", both["spec"]["clusterIPs"][1].text()]);

    let one = api.merge_patch(&path, json!({"spec": {"ipFamilyPolicy": "SingleStack"}})).await.body;
    assert_eq!((&one["spec"]["ipFamilies"], allocated_addresses(api).await.len()), (&json!(["IPv4"]), 2));

    let beyond = || service("b", json!({"clusterIP": "10.1.0.1"}));
    assert!(try_create(api, beyond()).await.contains("does not match the current range"));
    api.create(RANGES, json!({"metadata": {"name": "more"}, "spec": {"cidrs": ["10.1.0.0/24"]}}))
        .await;
    api.create(SERVICES, beyond()).await;
}

#[tokio::test]
async fn lost_records_are_rebuilt_from_the_services() {
    let members = start_cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (process, api, _port) = start_apiserver(&members, pki.path(), &[]).await;

    let created = api.create(SERVICES, node_port_service("a", None)).await;
    put(&members[0].client(), "/registry/ranges/servicenodeports", "damaged").await.unwrap();
    let refusal = try_create(&api, node_port_service("b", Some(node_port(&created)))).await;
    assert!(refusal.ends_with("already allocated"));

    let record = format!("{ADDRESSES}/{}", created["spec"]["clusterIP"].text());
    assert_eq!(api.delete(&record).await.status, 200);
    drop(process);

    let (_process, api, _port) =
        start_apiserver(&members, pki.path(), &["--service-node-port-range=29000-33000"]).await;
    let refusal = try_create(&api, node_port_service("b", Some(node_port(&created)))).await;
    assert!(refusal.ends_with("already allocated"));
    api.wait_for_status(&record, 200).await;
}

#[tokio::test]
async fn the_kubernetes_service_leads_to_the_servers_that_are_running() {
    let members = start_cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let start = async |flag| {
        let flags = [flag, "--bind-address=127.0.0.1", "--kubernetes-service-node-port=30443"];
        start_apiserver(&members, pki.path(), &flags).await
    };

    let (_process, api, port) = start("--advertise-address=127.0.0.1").await;
    let created = api.get(&format!("{SERVICES}/kubernetes")).await.body;
    assert_eq!((created["spec"]["clusterIP"].text(), node_port(&created)), ("10.0.0.1", 30443));
    assert_eq!(created["spec"]["ports"][0]["targetPort"], port.number());

    let leads_to = async |expected: &[&str]| {
        let both = async || {
            let endpoints = api.get("/api/v1/namespaces/default/endpoints/kubernetes").await.body;
            let slice = api.get("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes").await.body;
            let old = endpoints["subsets"][0]["addresses"].items().iter().map(|address| address["ip"].text());
            let new = slice["endpoints"].items().iter().map(|endpoint| endpoint["addresses"][0].text());
            (old.eq(expected.iter().copied()) && new.eq(expected.iter().copied())).then_some(())
        };
        wait_for("the endpoints", both).await;
    };

    let (mut first, _, _port) = start("--advertise-address=192.0.2.1").await;
    let (mut second, _, _port) = start("--advertise-address=192.0.2.2").await;
    leads_to(&["192.0.2.1", "192.0.2.2"]).await;
    for (server, left) in [(&mut first, &["192.0.2.2"][..]), (&mut second, &[])] {
        server.signal(Signal::TERM);
        assert!(server.wait_for_exit().await.success());
        leads_to(left).await;
    }
}

#[tokio::test]
async fn a_webhook_is_reached_through_its_service_and_must_bear_its_name() {
    let convert = |call: &Call| {
        let mut objects = call.body["request"]["objects"].clone();
        objects.items_mut().iter_mut().for_each(|object| object.set("apiVersion", "a.example/v1"));
        let response =
            json!({"uid": call.body["request"]["uid"], "result": {"status": "Success"}, "convertedObjects": objects});
        json!({"apiVersion": call.body["apiVersion"], "kind": "ConversionReview", "response": response})
    };

    let mock = Mock::start_for_hosts(&["named.default.svc", "kubernetes.default.svc"], convert).await;
    let port = mock.port();
    // With this range, the kubernetes Service's cluster IP is the mock's address.
    let members = start_cluster(1, &[]).await;
    let pki = tempfile::tempdir().unwrap();
    let (_process, api, _port) =
        start_apiserver(&members, pki.path(), &["--service-cluster-ip-range=127.0.0.0/24"]).await;

    let response = api
        .merge_patch(&format!("{SERVICES}/kubernetes"), json!({"spec": {"ports": [{"port": port}]}}))
        .await;
    assert_eq!(response.status, 200);

    for name in ["named", "misnamed"] {
        api.create(SERVICES, service(name, json!({"type": "ExternalName", "externalName": "127.0.0.1"})))
            .await;
    }
    for (name, reached) in [("misnamed", false), ("missing", false), ("named", true), ("kubernetes", true)] {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        let version = |name| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema});
        let target = json!({"namespace": "default", "name": name, "port": port, "path": format!("/{name}")});
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": target, "caBundle": mock.ca_bundle()}});
        let spec = json!({
            "group": "a.example", "scope": "Cluster", "names": {"plural": name, "kind": format!("A{name}")},
            "versions": [version("v1"), version("v2")], "conversion": {"strategy": "Webhook", "webhook": webhook},
        });
        let definition = json!({"metadata": {"name": format!("{name}.a.example")}, "spec": spec});
        api.create(DEFINITIONS, definition).await;
        let object = json!({"apiVersion": "a.example/v2", "kind": format!("A{name}"), "metadata": {"name": "a"}});
        let post = async || Some(api.post(&format!("/apis/a.example/v2/{name}"), &object).await.status);
        wait_for("the definition", async || post().await.filter(|code| *code != 404)).await;
        assert_eq!(mock.calls().iter().any(|call| call.path == format!("/{name}")), reached, "{name}");
    }
}
