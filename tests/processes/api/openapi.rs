//! What the server says of itself: discovery, OpenAPI, and the views that it offers.

use serde_json::json;

use super::cluster::Up;
use super::custom::{WIDGETS, definition};
use crate::objects::DEFINITIONS;

#[tokio::test]
async fn a_hashed_openapi_link_may_be_cached_and_an_outdated_one_redirects() {
    let up = Up::start(&[]).await;
    up.admin.create(DEFINITIONS, definition("widgets", "Widget")).await;
    up.admin.wait_for_status(WIDGETS, 200).await;
    let index = up.admin.get("/openapi/v3").await.body;
    let link = index["paths"]["apis/example.com/v1"]["serverRelativeURL"].as_str().unwrap();
    let path = "/openapi/v3/apis/example.com/v1";
    for (url, status, header, value) in [
        (link, 200, "cache-control", "public, immutable"),
        (path, 200, "cache-control", "no-cache, private"),
        (&format!("{path}?hash=0123"), 301, "location", link),
    ] {
        let answer = up.admin.try_open(url).await.unwrap();
        assert_eq!((answer.status, answer.headers[header].to_str().unwrap()), (status, value), "{url}");
    }

    let schemas = up.admin.get(link).await.body["components"]["schemas"].take();
    for (kind, field, start) in [
        ("Widget", "apiVersion", "APIVersion defines"),
        ("Widget", "metadata", "Standard object's metadata"),
        ("WidgetList", "metadata", "Standard list metadata"),
    ] {
        let description = &schemas[format!("com.example.v1.{kind}")]["properties"][field]["description"];
        assert!(description.as_str().is_some_and(|text| text.starts_with(start)), "{description}");
    }
}

/// A definition may name a built-in group, but its resource is neither discovered nor served there.
#[tokio::test]
async fn a_definition_does_not_join_a_built_in_group() {
    let up = Up::start(&[]).await;
    let before = up.admin.get("/apis/networking.k8s.io/v1").await;
    let mut intruder = definition("gadgets", "Gadget");
    let annotations = json!({"api-approved.kubernetes.io": "unapproved"});
    intruder["metadata"] = json!({"name": "gadgets.networking.k8s.io", "annotations": annotations});
    intruder["spec"]["group"] = "networking.k8s.io".into();
    up.admin.create(DEFINITIONS, intruder).await;

    // Definitions are taken up in order, so once this one is served the other has been seen.
    up.admin.create(DEFINITIONS, definition("widgets", "Widget")).await;
    up.admin.wait_for_status(WIDGETS, 200).await;
    assert_eq!(up.admin.get("/apis/networking.k8s.io/v1").await, before);
    assert_eq!(up.admin.get("/apis/networking.k8s.io/v1/gadgets").await.status, 404);

    let path = format!("{DEFINITIONS}/gadgets.networking.k8s.io");
    assert_eq!(up.admin.delete(&path).await.status, 200);
    up.admin.wait_for_status(&path, 404).await;
}

#[tokio::test]
async fn a_review_is_not_offered_as_a_table() {
    let up = Up::start(&[]).await;
    let table = "application/json;as=Table;g=meta.k8s.io;v=v1";

    for (accept, status) in [(table, 406), (&format!("{table},application/json"), 201)] {
        let headers = [("accept", accept), ("content-type", "application/json")];
        let answer = up
            .admin
            .send("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", &headers, &json!({}))
            .await;
        assert_eq!(answer.unwrap().status, status);
    }
}
