//! API servers while things go wrong: in the cluster, in the store's history and values, and in what clients send.

mod costs;
mod input;
mod interruptions;
mod outages;
mod resumption;
mod stores;
mod unreadable;

use serde_json::{Value, json};

use crate::harness::TIMEOUT;
use crate::http::{Http, JsonResponse, StreamingResponse};
use crate::objects::{DEFINITIONS, resource_version};

pub const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";

/// Defines a custom kind that takes any fields, and waits until it is served.
pub async fn define_widgets(api: &Http) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({"metadata": {"name": "widgets.example.com"}, "spec": {
        "group": "example.com", "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }});
    api.create(DEFINITIONS, definition).await;
    api.wait_for_status(WIDGETS, 200).await;
}

pub fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "size": 1})
}

/// Opens a watch of the changes from now on.
async fn watch_from_now(api: &Http, collection: &str) -> StreamingResponse {
    watch_from(api, collection, &api.wait_for_status(collection, 200).await).await
}

/// Opens a watch of the changes after the resource version of `after`, an object or a list.
async fn watch_from(api: &Http, collection: &str, after: &Value) -> StreamingResponse {
    api.open(&format!("{collection}?watch=1&resourceVersion={}", resource_version(after))).await
}

/// The type and object name of the next event, such as `ADDED a`, or `end` if the watch has ended.
async fn next_event(watch: &mut StreamingResponse) -> String {
    let line = tokio::time::timeout(TIMEOUT, watch.next_json()).await.expect("an event");
    let Some(event) = line else { return "end".to_owned() };
    format!("{} {}", event["type"], event["object"]["metadata"]["name"]).replace('"', "")
}

/// Checks that a response is a Status with the code `expected`, whose message contains `cause`.
#[track_caller]
fn assert_refusal(response: &JsonResponse, expected: u16, cause: &str) {
    let JsonResponse { status: code, body: status } = response;
    let names_cause = status["kind"] == "Status" && status["message"].as_str().is_some_and(|text| text.contains(cause));
    assert!(*code == expected && names_cause, "wanted {expected} {cause:?}: {code} {:.500}", status.to_string());
}
