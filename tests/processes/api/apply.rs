//! Server-side apply, through the request path and the store.

use serde_json::{Value, json};

use super::cluster::{Up, start_apiserver};
use super::custom::{WIDGETS, convert_widgets, definition, version_with_fields};
use super::mock::Mock;
use crate::harness::{Member, put};
use crate::http::{Http, JsonResponse};
use crate::objects::{DEFINITIONS, RBAC, cluster_role_binding, resource_version};

async fn apply(api: &Http, path: &str, manager: &str, object: &Value) -> JsonResponse {
    let path = format!("{path}?fieldManager={manager}");
    let headers = [("content-type", "application/apply-patch+yaml")];
    api.send("PATCH", &path, &headers, object).await.expect("the server answers").json().await
}

#[tokio::test]
async fn owners_outlive_a_restart_and_the_same_apply_changes_nothing() {
    let path = "/api/v1/namespaces/default/limitranges/a";
    let range = |cpu: &str| {
        let spec = json!({"limits": [{"type": "Pod", "max": {"cpu": cpu}}]});
        json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "a"}, "spec": spec})
    };
    let up = Up::start(&[]).await;

    assert_eq!(apply(&up.admin, path, "early", &range("0.5")).await.status, 201);
    let up = up.restart(&[]).await;

    // The entry gets an old time, so that a rewrite of it would show. Its manager is renamed too, since a write that
    // changes only the time is ignored.
    let mut entries = up.admin.get(path).await.body["metadata"]["managedFields"].take();
    entries[0]["time"] = json!("2020-01-01T00:00:00Z");
    entries[0]["manager"] = json!("first");
    let aged = up.admin.merge_patch(path, json!({"metadata": {"managedFields": entries}})).await.body;
    let again = apply(&up.admin, path, "first", &range("0.5")).await.body;
    assert_eq!((resource_version(&again), &again["metadata"]["managedFields"]), (resource_version(&aged), &entries));

    let JsonResponse { status: code, body: refusal } = apply(&up.admin, path, "second", &range("1")).await;
    assert_eq!((code, &refusal["details"]["causes"][0]["field"]), (409, &json!(".spec.limits")));
}

#[tokio::test]
async fn a_field_has_one_owner_under_both_its_names() {
    let up = Up::start(&[]).await;
    let path = |version| format!("/apis/autoscaling/{version}/namespaces/default/horizontalpodautoscalers/a");
    let autoscaler = |version, key: &str, value| {
        let spec = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}, "maxReplicas": 3, key: value});
        json!({"apiVersion": format!("autoscaling/{version}"), "kind": "HorizontalPodAutoscaler", "metadata": {"name": "a"}, "spec": spec})
    };
    let older = autoscaler("v1", "targetCPUUtilizationPercentage", json!(50));
    assert_eq!(apply(&up.admin, &path("v1"), "first", &older).await.status, 201);

    let resource = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 60}});
    let newer = autoscaler("v2", "metrics", json!([{"type": "Resource", "resource": resource}]));
    let JsonResponse { status: code, body: refusal } = apply(&up.admin, &path("v2"), "second", &newer).await;
    assert_eq!(code, 409);
    assert_eq!(refusal["details"]["causes"][0]["field"], json!(".spec.targetCPUUtilizationPercentage"));

    let moved = apply(&up.admin, &path("v2"), "first", &newer).await.body;
    assert_eq!(moved["spec"]["metrics"], newer["spec"]["metrics"], "{moved}");
}

/// Applies the Widget `a`.
async fn apply_widget(api: &Http, version: &str, manager: &str, spec: Value) -> JsonResponse {
    let api_version = format!("example.com/{version}");
    let widget = json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": "a"}, "spec": spec});
    apply(api, &format!("/apis/{api_version}/widgets/a"), manager, &widget).await
}

#[tokio::test]
async fn field_ownership_holds_across_a_conversion_webhook() {
    let up = Up::start(&[]).await;
    let hook = Mock::start(convert_widgets).await;
    let mut converting = definition("widgets", "Widget");
    let integer = json!({"type": "integer"});
    converting["spec"]["versions"] = json!([
        version_with_fields("v1", json!({"size": integer})),
        version_with_fields("v2", json!({"count": integer}))
    ]);
    let client = hook.client_config();
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client});
    converting["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    let api = &up.admin;

    api.create(DEFINITIONS, converting).await;
    api.wait_for_status(WIDGETS, 200).await;

    assert_eq!(apply_widget(api, "v1", "old", json!({"size": 1})).await.status, 201);
    let JsonResponse { status: code, body: refusal } = apply_widget(api, "v2", "new", json!({"count": 2})).await;
    assert_eq!((code, &refusal["details"]["causes"][0]["field"]), (409, &json!(".spec.size")));

    // The field stays while it has an owner under its other name, and goes with the last one.
    assert_eq!(apply_widget(api, "v2", "new", json!({"count": 1})).await.status, 200);
    assert_eq!(apply_widget(api, "v1", "old", json!({})).await.body["spec"], json!({"size": 1}));
    assert_eq!(apply_widget(api, "v1", "new", json!({})).await.body["spec"], json!({}));

    // An update takes the field under both names.
    assert_eq!(apply_widget(api, "v1", "old", json!({"size": 3})).await.status, 200);
    let updated = api.merge_patch("/apis/example.com/v2/widgets/a", json!({"spec": {"count": 4}})).await.body;
    assert!(!updated["metadata"]["managedFields"].to_string().contains("f:size"), "{updated}");

    drop(hook);
    assert_eq!(api.merge_patch(&format!("{WIDGETS}/a"), json!({"spec": {"size": 5}})).await.status, 200);
}

#[tokio::test]
async fn an_apply_to_a_custom_object_keeps_empty_objects_and_prunes_silently() {
    let up = Up::start(&[]).await;
    let mut widgets = definition("widgets", "Widget");
    let cache = json!({"type": "object", "properties": {"entries": {"type": "integer"}}});

    widgets["spec"]["versions"] =
        json!([version_with_fields("v1", json!({"cache": cache, "bare": {"type": "object"}}))]);
    up.admin.create(DEFINITIONS, widgets).await;
    up.admin.wait_for_status(WIDGETS, 200).await;
    let strictly = async |spec| apply_widget(&up.admin, "v1", "me&fieldValidation=Strict", spec).await;

    let JsonResponse { status: code, body: created } =
        strictly(json!({"cache": {"entries": 9}, "bare": {"labels": {"a": "b"}}})).await;
    assert_eq!((code, &created["spec"]["bare"]), (201, &json!({})));
    assert_eq!(strictly(json!({"cache": {}})).await.body["spec"], json!({"cache": {}}));

    let JsonResponse { status: code, body: refusal } = strictly(json!({"cache": {"entries": null}})).await;
    assert_eq!((code, &refusal["details"]["causes"][0]["field"]), (422, &json!("spec.cache.entries")));
}

#[tokio::test]
async fn a_definition_that_preserves_unknown_fields_takes_them_in_an_apply() {
    let members = [Member::alone(&[]).await];
    let size = json!({"size": {"type": "integer"}});
    let structural = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": size}}});
    let loose = json!({"properties": {"spec": {"properties": {"size": {"minimum": 1}, "list": {"type": "array"}}}}});
    for (plural, kind, schema) in [("widgets", "Widget", structural), ("gadgets", "Gadget", loose)] {
        let mut stored = definition(plural, kind);
        stored["apiVersion"] = "apiextensions.k8s.io/v1beta1".into();
        stored["spec"] = json!({
            "group": "example.com", "scope": "Cluster", "version": "v1", "validation": {"openAPIV3Schema": schema},
            "names": {"plural": plural, "kind": kind, "listKind": format!("{kind}List")},
        });
        let key = format!("/registry/apiextensions.k8s.io/customresourcedefinitions/{plural}.example.com");
        put(&members[0].client(), &key, stored.to_string()).await.unwrap();
    }
    let pki = tempfile::tempdir().unwrap();
    let (_server, api, _port) = start_apiserver(&members, pki.path(), &[]).await;

    for (plural, kind) in [("widgets", "Widget"), ("gadgets", "Gadget")] {
        let spec = json!({"size": 1, "other": {"a": [1]}});
        let object = json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec});
        let JsonResponse { status: code, body: created } =
            apply(&api, &format!("/apis/example.com/v1/{plural}/a"), "me", &object).await;
        assert_eq!((code, &created["spec"]), (201, &spec), "{created}");
    }
}

#[tokio::test]
async fn grants_by_name_and_by_subresource_hold_for_applies_and_reviews() {
    let up = Up::start(&[]).await;
    let roles = |verbs: Value| json!({"verbs": verbs, "apiGroups": ["rbac.authorization.k8s.io"], "resources": ["clusterroles"]});
    let mut by_name = roles(json!(["escalate"]));

    by_name["resourceNames"] = json!(["named"]);
    let logs = json!({"verbs": ["get"], "apiGroups": [""], "resources": ["pods/log"]});
    let granted = json!({"metadata": {"name": "writer"}, "rules": [roles(json!(["create", "patch"])), by_name, logs]});
    up.admin.create(&format!("{RBAC}/clusterroles"), granted).await;
    let binding = cluster_role_binding("writer", "writer");
    up.admin.create(&format!("{RBAC}/clusterrolebindings"), binding).await;

    let writer = up.user("writer", &[]);
    let role = |name: &str| {
        let rules = json!([{"verbs": ["get"], "apiGroups": [""], "resources": ["secrets"]}]);
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
    };
    // A POST names no object, so a grant by name does not cover it.
    assert_eq!(writer.post(&format!("{RBAC}/clusterroles"), &role("named")).await.status, 403);
    for (name, code) in [("other", 403), ("named", 201)] {
        assert_eq!(apply(&writer, &format!("{RBAC}/clusterroles/{name}"), "me", &role(name)).await.status, code);
    }

    for (resource, allowed) in [("pods/log", true), ("pods", false), ("pods/exec", false)] {
        let review = json!({"spec": {"resourceAttributes": {"verb": "get", "resource": resource}}});
        let answer = writer.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review).await;
        assert_eq!(answer["status"]["allowed"], allowed, "{resource}");
    }
}
