//! Custom resources across restarts, several servers, changes to their definition, and conversion webhooks.

use serde_json::{Value, json};

use super::cluster::{Up, start_apiserver};
use super::mock::{Call, Mock};
use crate::harness::{Member, put, wait_for};
use crate::http::{Http, JsonResponse};
use crate::objects::{DEFINITIONS, item_names, resource_version};

const DEFINITION: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com";
pub const WIDGETS: &str = "/apis/example.com/v1/widgets";

/// A schema whose `spec` has these properties.
fn schema(fields: Value) -> Value {
    json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}})
}

/// A served version of a definition. `v1` is the storage version.
pub fn version_with_fields(name: &str, fields: Value) -> Value {
    json!({"name": name, "served": true, "storage": name == "v1", "schema": schema(fields)})
}

/// A cluster-scoped definition in `example.com`, whose `spec.size` may never shrink.
pub fn definition(plural: &str, kind: &str) -> Value {
    let size = json!({"type": "integer", "x-kubernetes-validations": [{"rule": "self >= oldSelf"}]});
    json!({
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {
            "group": "example.com", "scope": "Cluster", "names": {"plural": plural, "kind": kind, "shortNames": ["w"]},
            "versions": [version_with_fields("v1", json!({"size": size}))],
        },
    })
}

fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": {"size": 2}})
}

/// Waits for the definition at `path` to have a condition of the type `name`, and returns that condition.
async fn wait_for_condition(api: &Http, path: &str, name: &str) -> Value {
    let find = |definition: Value| {
        definition["status"]["conditions"]
            .as_array()?
            .iter()
            .find(|condition| condition["type"] == name)
            .cloned()
    };
    wait_for(name, async || find(api.get(path).await.body)).await
}

#[tokio::test]
async fn two_servers_serve_a_definition_and_empty_it() {
    let members = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let (_first, one, _) = start_apiserver(&members, pki.path(), &[]).await;
    let (_second, two, _) = start_apiserver(&members, pki.path(), &[]).await;

    one.create(DEFINITIONS, definition("widgets", "Widget")).await;
    for api in [&one, &two] {
        api.wait_for_status(WIDGETS, 200).await;
    }
    let mut held = widget("held");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    one.create(WIDGETS, held).await;
    two.create(WIDGETS, widget("plain")).await;

    assert_eq!(one.delete(DEFINITION).await.status, 200);
    // The other server refuses new objects at once, however far behind its cache is.
    assert_eq!(two.post(WIDGETS, &widget("late")).await.status, 403);

    two.wait_for_status(&format!("{WIDGETS}/plain"), 404).await;
    assert_eq!(wait_for_condition(&two, DEFINITION, "Terminating").await["status"], "True");
    let response = two.merge_patch(&format!("{WIDGETS}/held"), json!({"metadata": {"finalizers": null}})).await;
    assert_eq!(response.status, 200);

    for (api, path) in [(&one, DEFINITION), (&one, WIDGETS), (&two, WIDGETS)] {
        api.wait_for_status(path, 404).await;
    }
    two.create(DEFINITIONS, definition("widgets", "Widget")).await;
    assert_eq!(item_names(&one.wait_for_status(WIDGETS, 200).await), [""; 0]);

    // Of two definitions that race for one kind name, exactly one gets it.
    let left = definition("lefts", "Rival");
    let right = definition("rights", "Rival");
    let without_short_names = |mut definition: Value| {
        definition["spec"]["names"]["shortNames"] = json!([]);
        definition
    };
    tokio::join!(
        one.create(DEFINITIONS, without_short_names(left)),
        two.create(DEFINITIONS, without_short_names(right))
    );
    let mut accepted = 0;

    for plural in ["lefts", "rights"] {
        let verdict = wait_for_condition(&one, &format!("{DEFINITIONS}/{plural}.example.com"), "NamesAccepted").await;
        accepted += usize::from(verdict["status"] == "True");
    }
    assert_eq!(accepted, 1);
}

#[tokio::test]
async fn a_restarted_server_serves_and_validates_from_its_first_request() {
    let up = Up::start(&[]).await;
    up.admin.create(DEFINITIONS, definition("widgets", "Widget")).await;
    assert_eq!(wait_for_condition(&up.admin, DEFINITION, "Established").await["status"], "True");

    let created = up.admin.create(WIDGETS, widget("a")).await;
    let up = up.restart(&[]).await;
    let path = format!("{WIDGETS}/a");
    assert_eq!(up.admin.get(&path).await, JsonResponse { status: 200, body: created });
    assert_eq!(up.admin.merge_patch(&path, json!({"spec": {"size": 1}})).await.status, 422);
    assert_eq!(up.admin.merge_patch(&path, json!({"spec": {"size": 3}})).await.status, 200);
}

#[tokio::test]
async fn a_changed_schema_closes_watches_and_a_changed_label_does_not() {
    let up = Up::start(&[]).await;
    up.admin.create(DEFINITIONS, definition("widgets", "Widget")).await;
    let list = up.admin.wait_for_status(WIDGETS, 200).await;
    let mut watch = up.admin.open(&format!("{WIDGETS}?watch=1&resourceVersion={}", resource_version(&list))).await;
    assert_eq!(up.admin.merge_patch(DEFINITION, json!({"metadata": {"labels": {"k": "v"}}})).await.status, 200);

    up.admin.create(WIDGETS, widget("a")).await;
    assert_eq!(watch.next_json().await.unwrap()["object"]["spec"], json!({"size": 2}));

    let changed = version_with_fields("v1", json!({"colour": {"type": "string", "default": "red"}}));
    assert_eq!(up.admin.merge_patch(DEFINITION, json!({"spec": {"versions": [changed]}})).await.status, 200);
    assert_eq!(watch.next_json().await, None);
    assert_eq!(up.admin.get(&format!("{WIDGETS}/a")).await.body["spec"], json!({"colour": "red"}));

    let mut outdated = up.admin.open(&format!("{WIDGETS}?watch=1&resourceVersion={}", resource_version(&list))).await;
    assert_eq!(outdated.next_json().await.unwrap()["object"]["code"], 410);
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
    let (_server, api, _) = start_apiserver(&members, pki.path(), &[]).await;

    assert_eq!(api.get(WIDGETS).await.body["items"][0]["spec"], json!({"size": 2}));
    let version = &api.get(DEFINITION).await.body["spec"]["versions"][0];
    assert_eq!(version["additionalPrinterColumns"][0]["jsonPath"], ".spec.size");
    assert_eq!(version["schema"], stored["spec"]["validation"]);
}

/// A conversion webhook, for which `size` in `v1` is `count` in `v2`.
pub fn convert_widgets(call: &Call) -> Value {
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
    let hook = Mock::start(convert_widgets).await;

    let mut converting = definition("widgets", "Widget");
    let second = version_with_fields("v2", json!({"count": {"type": "integer"}}));
    converting["spec"]["versions"].as_array_mut().unwrap().push(second);
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": hook.client_config()});
    converting["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    up.admin.create(DEFINITIONS, converting).await;
    up.admin.wait_for_status(WIDGETS, 200).await;
    up.admin.create(WIDGETS, widget("a")).await;
    let newer = "/apis/example.com/v2/widgets/a";
    assert_eq!(up.admin.get(newer).await.body["spec"], json!({"count": 2}));
    assert_eq!(up.admin.merge_patch(newer, json!({"spec": {"count": 5}})).await.status, 200);

    drop(hook);
    assert_eq!(up.admin.get(WIDGETS).await.body["items"][0]["spec"], json!({"size": 5}));
    assert_eq!(up.admin.delete(DEFINITION).await.status, 200);
    up.admin.wait_for_status(DEFINITION, 404).await;
}
