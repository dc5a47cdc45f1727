//! Our API server on stock etcd, taking turns there with the real kube-apiserver. It needs `KEELSON_UPSTREAM`.

use std::collections::BTreeMap;

use keelson_model::table::ApiResource;
use keelson_model::{ValueExt, text};
use serde_json::{Value, json};

use super::cluster::{start_apiserver, start_kube_apiserver};
use super::faults::{WIDGETS, define_widgets, widget};
use super::up::create_list_watch_update_delete;
use crate::harness::{Member, get};
use crate::http::{Http, JsonResponse};
use crate::objects::{SERVICES, named, stored_kinds};
use crate::upstream::Upstream;

const SEEDS: [&str; 4] = [
    include_str!("differential/seeds/workloads.yaml"),
    include_str!("differential/seeds/network.yaml"),
    include_str!("differential/seeds/cluster.yaml"),
    include_str!("differential/seeds/extensions.yaml"),
];
/// One of these would make a server dial an address.
const DIALING: [&str; 3] = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations", "apiservices"];
/// Each resource is written under one provider, by its part of the store's keys.
const ENCRYPTED: [(&str, &str); 3] = [("secrets", "aescbc"), ("configmaps", "aesgcm"), ("podtemplates", "secretbox")];

fn collection(resource: &ApiResource, writer: &str) -> String {
    let scope = if resource.namespaced {
        format!("/namespaces/{writer}-{}", resource.plural)
    } else {
        String::new()
    };
    format!("{}{scope}/{}", resource.root(), resource.plural)
}

/// Writes every seed with its status, and gives the paths of the objects in each version that serves them.
async fn write_seeds(api: &Http, writer: &str, number: u8) -> Vec<String> {
    let replacements = [
        ("UNIQUE", writer.to_owned()),
        ("192.0.2.77", format!("192.0.2.7{number}")),
        ("10.96.0.201", format!("10.96.0.20{number}")),
        ("30061", format!("3006{number}")),
    ];
    let read = |file: &str| {
        text::from_yaml(replacements.iter().fold(file.to_owned(), |file, (from, to)| file.replace(from, to)).as_bytes())
    };
    let seeds: Vec<_> = SEEDS.into_iter().flat_map(|file| read(file).unwrap().value.items().to_vec()).collect();
    let mut paths = Vec::new();
    for resource in stored_kinds().filter(|resource| !DIALING.contains(&&*resource.plural)) {
        let namespace = format!("{writer}-{}", resource.plural);
        let namespace_object = json!({"metadata": {"name": namespace}});
        let account = named("default");
        if resource.namespaced && api.post("/api/v1/namespaces", &namespace_object).await.status == 201 {
            api.create(&format!("/api/v1/namespaces/{namespace}/serviceaccounts"), account).await;
        }
        for seed in seeds
            .iter()
            .filter(|seed| seed["apiVersion"] == resource.api_version && seed["kind"] == resource.kind)
        {
            let mut object = api.create(&collection(resource, writer), seed.clone()).await;
            let path = |resource| format!("{}/{}", collection(resource, writer), seed["metadata"]["name"].text());
            if !seed["status"].is_null() {
                object["status"] = seed["status"].clone();
                let JsonResponse { status: code, body: answer } =
                    api.put(&format!("{}/status", path(resource)), &object).await;
                assert!([200, 409].contains(&code), "{answer}");
            }
            paths.extend(stored_kinds().filter(|other| other.plural == resource.plural).map(path));
        }
    }
    api.create(WIDGETS, widget(writer)).await;
    let service = json!({"metadata": {"name": writer}, "spec": {"type": "NodePort", "ports": [{"port": 80}]}});
    api.create(SERVICES, service).await;
    paths.extend([WIDGETS, SERVICES].map(|collection| format!("{collection}/{writer}")));
    paths
}

/// Removes what a server's own controllers write, since the timing and the wording differ between servers.
fn without_controller_fields(path: &str, mut object: Value) -> Value {
    if ["/customresourcedefinitions/", "/flowschemas/", "/validatingadmissionpolicies/"]
        .iter()
        .any(|resource| path.contains(resource))
    {
        object.take_field("status");
        object["metadata"].take_field("resourceVersion");
        object["metadata"].take_field("managedFields");
    }
    object
}

async fn read_objects(api: &Http, paths: &[String]) -> BTreeMap<String, Value> {
    api.wait_for_status(WIDGETS, 200).await;
    let mut objects = BTreeMap::new();
    for path in paths {
        let JsonResponse { status: code, body: object } = api.get(path).await;
        assert_eq!(code, 200, "{path}: {object}");
        objects.insert(path.clone(), without_controller_fields(path, object));
    }
    objects
}

/// Checks that a server reads what the earlier one wrote, can update all of it, and honours its allocations.
async fn take_over(api: &Http, expected: &BTreeMap<String, Value>, earlier_writer: &str, label: &str) {
    let paths: Vec<_> = expected.keys().cloned().collect();
    let found = read_objects(api, &paths).await;
    let differing = paths.iter().filter(|path| found[*path] != expected[*path]);
    let differing: Vec<_> = differing.map(|path| format!("{path}\n{}\n{}", expected[path], found[path])).collect();
    assert!(differing.is_empty(), "written, and read:\n{}", differing.join("\n\n"));

    // The server's own objects too, such as its roles and leases.
    for resource in stored_kinds() {
        let list = api.open(&format!("{}/{}", resource.root(), resource.plural)).await;
        assert_eq!(list.status, 200, "{}", resource.plural);
    }
    for path in &paths {
        let JsonResponse { status: code, body: answer } =
            api.merge_patch(path, json!({"metadata": {"labels": {label: "yes"}}})).await;
        assert_eq!((code, &answer["metadata"]["labels"][label]), (200, &json!("yes")), "{path}: {answer}");
    }
    let taken = &expected[&format!("{SERVICES}/{earlier_writer}")]["spec"];
    for spec in [
        json!({"type": "NodePort", "ports": taken["ports"]}),
        json!({"clusterIP": taken["clusterIP"], "ports": [{"port": 80}]}),
    ] {
        let JsonResponse { status: code, body: answer } =
            api.post(SERVICES, &json!({"metadata": {"name": "rival"}, "spec": spec})).await;
        assert!(code == 422 && answer["message"].text().contains("already allocated"), "{answer}");
    }
}

async fn assert_encrypted(store: &Member, writer: &str) {
    for (plural, provider) in ENCRYPTED {
        let value = get(&store.client(), &format!("/registry/{plural}/{writer}-{plural}/one"))
            .await
            .unwrap()
            .unwrap();
        assert!(value.starts_with(format!("k8s:enc:{provider}:v1:key:").as_bytes()), "{plural}");
    }
}

#[tokio::test]
async fn each_server_takes_over_what_the_other_wrote_to_etcd() {
    let folder = tempfile::tempdir().unwrap();
    let Some(upstream) = Upstream::find(folder.path()) else { return };
    let store = [Member::new("node", &[])];

    let _etcd = upstream.start_etcd(&store[0]).await;
    let keys = json!({"keys": [{"name": "key", "secret": "MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5MDE="}]});
    let resources = ENCRYPTED.map(|(plural, provider)| json!({"resources": [plural], "providers": [{provider: keys}]}));
    let config =
        json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources});
    let file = folder.path().join("encryption.json");
    std::fs::write(&file, config.to_string()).unwrap();
    let pki = folder.path().join("pki");
    let flags = [
        &format!("--encryption-provider-config={}", file.display()),
        "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
        "--authorization-mode=RBAC",
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ];

    let (server, api, _port) = start_kube_apiserver(&store, &pki, &flags).await.unwrap();
    define_widgets(&api).await;
    let mut paths = write_seeds(&api, "theirs", 1).await;
    let theirs = read_objects(&api, &paths).await;
    assert_encrypted(&store[0], "theirs").await;
    drop(server);

    // Ours takes over from kube-apiserver, and adds objects of its own.
    let (server, api, _port) = start_apiserver(&store, &pki, &flags).await;
    take_over(&api, &theirs, "theirs", "ours").await;
    create_list_watch_update_delete(&api).await;
    paths.extend(write_seeds(&api, "ours", 2).await);
    let ours = read_objects(&api, &paths).await;
    assert_encrypted(&store[0], "ours").await;
    drop(server);

    // kube-apiserver takes all of it back.
    let (_server, api, _port) = start_kube_apiserver(&store, &pki, &flags).await.unwrap();
    take_over(&api, &ours, "ours", "theirs").await;
    api.wait_for_status("/apis/ours.example/v1/things", 200).await;
}
