//! API servers while things go wrong: in the cluster, in the store's history and values, and in what clients send.

mod costs;
mod input;
mod interruptions;
mod outages;
mod resumption;
mod stores;
mod unreadable;

use serde_json::{Value, json};

use crate::harness::until;
use crate::http::{Answer, Http};

pub const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";

/// Defines a custom kind that takes any fields, and waits until it is served.
pub async fn define_widgets(api: &Http) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({"metadata": {"name": "widgets.example.com"}, "spec": {
        "group": "example.com", "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }});
    api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).await;
    // Until then kube-apiserver's 404 is plain text, so the body is not read.
    crate::migration::answers(api, WIDGETS).await;
}

pub fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "size": 1})
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

/// Waits for a GET to give this status.
async fn answer(api: &Http, path: &str, status: u16) -> Value {
    until(path, async || Some(api.get(path).await).filter(|answer| answer.0 == status)).await.1
}

/// Of the changes from now on.
async fn watch(api: &Http, collection: &str) -> Answer {
    resume(api, collection, &answer(api, collection, 200).await).await
}

/// Of the changes after the version of an object or a list.
async fn resume(api: &Http, collection: &str, after: &Value) -> Answer {
    api.open(&format!("{collection}?watch=1&resourceVersion={}", super::cluster::version(after)))
        .await
}

/// Such as `ADDED a`, or `end`.
async fn next(watch: &mut Answer) -> String {
    let line = tokio::time::timeout(std::time::Duration::from_secs(90), watch.line()).await.expect("an event");
    let Some(event) = line else { return "end".to_owned() };
    format!("{} {}", event["type"], event["object"]["metadata"]["name"]).replace('"', "")
}

#[track_caller]
fn assert_refusal((code, status): &(u16, Value), expected: u16, cause: &str) {
    let names_cause = status["kind"] == "Status" && status["message"].as_str().is_some_and(|text| text.contains(cause));
    assert!(*code == expected && names_cause, "wanted {expected} {cause:?}: {code} {:.500}", status.to_string());
}
