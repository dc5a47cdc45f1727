//! Custom resources across restarts, several servers, changes to their definition, and conversion webhooks.

use serde_json::{Value, json};

use super::cluster::{Up, apiserver, names, version};
use super::mock::{Call, Mock};
use crate::harness::{Member, put, until};
use crate::http::Http;

pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const DEFINITION: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com";
pub const WIDGETS: &str = "/apis/example.com/v1/widgets";

fn schema(fields: Value) -> Value {
    json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}})
}

pub fn versioned(name: &str, fields: Value) -> Value {
    json!({"name": name, "served": true, "storage": name == "v1", "schema": schema(fields)})
}

pub fn definition(plural: &str, kind: &str) -> Value {
    let size = json!({"type": "integer", "x-kubernetes-validations": [{"rule": "self >= oldSelf"}]});
    json!({
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {
            "group": "example.com", "scope": "Cluster", "names": {"plural": plural, "kind": kind, "shortNames": ["w"]},
            "versions": [versioned("v1", json!({"size": size}))],
        },
    })
}

fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": {"size": 2}})
}

pub async fn answers(api: &Http, path: &str, status: u16) -> Value {
    until(path, async || Some(api.get(path).await).filter(|answer| answer.0 == status)).await.1
}

async fn condition(api: &Http, path: &str, name: &str) -> Value {
    let find = |definition: Value| {
        definition["status"]["conditions"].as_array()?.iter().find(|each| each["type"] == name).cloned()
    };
    until(name, async || find(api.get(path).await.1)).await
}

#[tokio::test]
async fn two_servers_serve_a_definition_and_empty_it() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (_first, one, _) = apiserver(&members, pki.path(), &[]).await;
    let (_second, two, _) = apiserver(&members, pki.path(), &[]).await;
    one.create(DEFINITIONS, definition("widgets", "Widget")).await;
    for api in [&one, &two] {
        answers(api, WIDGETS, 200).await;
    }
    let mut held = widget("held");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    one.create(WIDGETS, held).await;
    two.create(WIDGETS, widget("plain")).await;

    assert_eq!(one.delete(DEFINITION).await.0, 200);
    // However far behind the other server's cache is.
    assert_eq!(two.json("POST", WIDGETS, &widget("late")).await.0, 403);
    answers(&two, &format!("{WIDGETS}/plain"), 404).await;
    assert_eq!(condition(&two, DEFINITION, "Terminating").await["status"], "True");
    assert_eq!(two.merge(&format!("{WIDGETS}/held"), json!({"metadata": {"finalizers": null}})).await.0, 200);
    for (api, path) in [(&one, DEFINITION), (&one, WIDGETS), (&two, WIDGETS)] {
        answers(api, path, 404).await;
    }
    two.create(DEFINITIONS, definition("widgets", "Widget")).await;
    assert_eq!(names(&answers(&one, WIDGETS, 200).await), [""; 0]);

    let left = definition("lefts", "Rival");
    let right = definition("rights", "Rival");
    let unnamed = |mut definition: Value| {
        definition["spec"]["names"]["shortNames"] = json!([]);
        definition
    };
    tokio::join!(one.create(DEFINITIONS, unnamed(left)), two.create(DEFINITIONS, unnamed(right)));
    let mut accepted = 0;
    for plural in ["lefts", "rights"] {
        let verdict = condition(&one, &format!("{DEFINITIONS}/{plural}.example.com"), "NamesAccepted").await;
        accepted += usize::from(verdict["status"] == "True");
    }
    assert_eq!(accepted, 1);
}

#[tokio::test]
async fn a_restarted_server_serves_and_validates_from_its_first_request() {
    let up = Up::start(&[]).await;
    up.admin.create(DEFINITIONS, definition("widgets", "Widget")).await;
    assert_eq!(condition(&up.admin, DEFINITION, "Established").await["status"], "True");
    let created = up.admin.create(WIDGETS, widget("a")).await;
    let up = up.restart(&[]).await;
    let path = format!("{WIDGETS}/a");
    assert_eq!(up.admin.get(&path).await, (200, created));
    assert_eq!(up.admin.merge(&path, json!({"spec": {"size": 1}})).await.0, 422);
    assert_eq!(up.admin.merge(&path, json!({"spec": {"size": 3}})).await.0, 200);
}

#[tokio::test]
async fn a_changed_schema_closes_watches_and_a_changed_label_does_not() {
    let up = Up::start(&[]).await;
    up.admin.create(DEFINITIONS, definition("widgets", "Widget")).await;
    let list = answers(&up.admin, WIDGETS, 200).await;
    let mut watch = up.admin.open(&format!("{WIDGETS}?watch=1&resourceVersion={}", version(&list))).await;
    assert_eq!(up.admin.merge(DEFINITION, json!({"metadata": {"labels": {"k": "v"}}})).await.0, 200);
    up.admin.create(WIDGETS, widget("a")).await;
    assert_eq!(watch.line().await.unwrap()["object"]["spec"], json!({"size": 2}));

    let changed = versioned("v1", json!({"colour": {"type": "string", "default": "red"}}));
    assert_eq!(up.admin.merge(DEFINITION, json!({"spec": {"versions": [changed]}})).await.0, 200);
    assert_eq!(watch.line().await, None);
    assert_eq!(up.admin.get(&format!("{WIDGETS}/a")).await.1["spec"], json!({"colour": "red"}));
    let mut outdated = up.admin.open(&format!("{WIDGETS}?watch=1&resourceVersion={}", version(&list))).await;
    assert_eq!(outdated.line().await.unwrap()["object"]["code"], 410);
}

#[tokio::test]
async fn a_definition_is_read_as_kube_apiserver_stores_it() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let mut stored = definition("widgets", "Widget");
    stored["apiVersion"] = "apiextensions.k8s.io/v1beta1".into();
    stored["spec"] = json!({
        "group": "example.com", "scope": "Cluster", "version": "v1", "preserveUnknownFields": false,
        "names": {"plural": "widgets", "singular": "widget", "kind": "Widget", "listKind": "WidgetList"},
        "versions": [{"name": "v1", "served": true, "storage": true}], "conversion": {"strategy": "None"},
        "validation": schema(json!({"size": {"type": "integer"}})),
        "additionalPrinterColumns": [{"name": "Size", "type": "integer", "JSONPath": ".spec.size"}],
    });
    let client = members[0].client();
    let key = "/registry/apiextensions.k8s.io/customresourcedefinitions/widgets.example.com";
    put(&client, key, stored.to_string()).await.unwrap();
    put(&client, "/registry/example.com/widgets/a", widget("a").to_string()).await.unwrap();
    let (_server, api, _) = apiserver(&members, pki.path(), &[]).await;
    assert_eq!(api.get(WIDGETS).await.1["items"][0]["spec"], json!({"size": 2}));
    let version = &api.get(DEFINITION).await.1["spec"]["versions"][0];
    assert_eq!(version["additionalPrinterColumns"][0]["jsonPath"], ".spec.size");
    assert_eq!(version["schema"], stored["spec"]["validation"]);
}

/// `size` in `v1` is `count` in `v2`.
pub fn rename(call: &Call) -> Value {
    let request = &call.body["request"];
    let mut objects = request["objects"].clone();
    for object in objects.as_array_mut().unwrap() {
        object["spec"] = json!({"size": object["spec"]["count"], "count": object["spec"]["size"]});
        object["apiVersion"] = request["desiredAPIVersion"].clone();
    }
    let response = json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects});
    json!({"apiVersion": call.body["apiVersion"], "kind": "ConversionReview", "response": response})
}

#[tokio::test]
async fn the_storage_version_outlives_its_conversion_webhook() {
    let up = Up::start(&[]).await;
    let hook = Mock::start(rename).await;
    let mut converting = definition("widgets", "Widget");
    let second = versioned("v2", json!({"count": {"type": "integer"}}));
    converting["spec"]["versions"].as_array_mut().unwrap().push(second);
    let webhook =
        json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": hook.url, "caBundle": hook.ca_bundle()}});
    converting["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    up.admin.create(DEFINITIONS, converting).await;
    answers(&up.admin, WIDGETS, 200).await;
    up.admin.create(WIDGETS, widget("a")).await;
    let newer = "/apis/example.com/v2/widgets/a";
    assert_eq!(up.admin.get(newer).await.1["spec"], json!({"count": 2}));
    assert_eq!(up.admin.merge(newer, json!({"spec": {"count": 5}})).await.0, 200);

    drop(hook);
    assert_eq!(up.admin.get(WIDGETS).await.1["items"][0]["spec"], json!({"size": 5}));
    assert_eq!(up.admin.delete(DEFINITION).await.0, 200);
    answers(&up.admin, DEFINITION, 404).await;
}
