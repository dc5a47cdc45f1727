//! The limits on a request's body, for a built-in and a custom kind.

use serde_json::{Value, json};

use super::{WIDGETS, assert_refusal, define_widgets, widget};
use crate::api::cluster::Up;
use crate::http::{Http, JsonResponse};

const REVISIONS: &str = "/apis/apps/v1/namespaces/default/controllerrevisions";
const MIB: usize = 1 << 20;

/// Sends `body` as it is, with the content type `application/MEDIA_TYPE`.
async fn send(api: &Http, method: &str, path: &str, media_type: &str, body: String) -> JsonResponse {
    let headers = [("content-type", &*format!("application/{media_type}"))];
    api.send_text(method, path, &headers, body).await.expect("the server answers").json().await
}

#[tokio::test]
async fn nesting_aliases_copies_and_size_are_limited_and_change_nothing() {
    let up = Up::start(&[]).await;
    let api = &up.admin;
    define_widgets(api).await;

    // Both kinds take any JSON in `data`.
    let revision = json!({"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": {"name": "a"}});
    for (collection, mut object) in [(REVISIONS, revision), (WIDGETS, widget("a"))] {
        object["data"] = json!({"a": "a".repeat(1000)});
        let stored = api.create(collection, object.clone()).await;
        object["data"] = "DATA".into();
        let with = |data: &str| object.to_string().replace("\"DATA\"", data);
        let one = format!("{collection}/a");
        let applied = format!("{collection}/a?fieldManager=test");
        let as_yaml = [("POST", collection, "yaml"), ("PATCH", &applied, "apply-patch+yaml")];
        let as_json = [("POST", collection, "json"), ("PUT", &one, "json"), ("PATCH", &one, "merge-patch+json")];

        // Bodies that are too deep or too large.
        for (method, path, media_type) in as_yaml.into_iter().chain(as_json) {
            for (open, close) in [("[", "]"), ("{\"a\": ", "}")] {
                let deep = with(&[open.repeat(100_000), "1".into(), close.repeat(100_000)].concat());
                assert_refusal(&send(api, method, path, media_type, deep).await, 400, "");
            }
            let large = with(&format!("\"{}\"", "a".repeat(3 * MIB)));
            assert_refusal(&send(api, method, path, media_type, large).await, 413, "3145728");
        }

        // YAML whose aliases expand to too much, or too deep.
        let level = |n: usize| format!("k{n}: &k{n} [{}]", vec![format!("*k{}", n - 1); 9].join(", "));
        let many = format!("{{k0: &k0 [a], {}}}", (1..12).map(level).collect::<Vec<_>>().join(", "));
        let long = format!("{{a: &a {}, b: [{}]}}", "a".repeat(MIB), ["*a"; 2000].join(", "));
        let merges = ["{<<: ".repeat(1000), "{}".into(), "}".repeat(1000)].concat();
        let nest = |inner: String| ["{a: ".repeat(60), inner, "}".repeat(60)].concat();
        let link = |n: usize| format!("k{n}: &k{n} {}", nest(format!("*k{}", n - 1)));
        let chain = format!("{{k0: &k0 a, {}}}", (1..30).map(link).collect::<Vec<_>>().join(", "));
        for (method, path, media_type) in as_yaml {
            for (aliases, cause) in [(&many, "more than"), (&long, "more than"), (&merges, "depth"), (&chain, "depth")]
            {
                assert_refusal(&send(api, method, path, media_type, with(aliases)).await, 400, cause);
            }
        }

        // JSON patches that grow the object without bound, or have too many operations.
        let copy = |from: &str, path: String| json!({"op": "copy", "from": from, "path": path});
        let doubling: Value = (0..40).map(|n| copy("/data", format!("/data/{n}"))).collect();
        let deepening = vec![copy("/data", "/data/a".into()); 200].into();
        let endless = vec![json!({"op": "test", "path": "/metadata/name", "value": "a"}); 10_001].into();
        for (patch, code, cause) in [(doubling, 422, "rejected"), (deepening, 422, "rejected"), (endless, 413, "10000")]
        {
            assert_refusal(&send(api, "PATCH", &one, "json-patch+json", patch.to_string()).await, code, cause);
        }
        assert_eq!(api.get(collection).await.body["items"][0]["metadata"], stored["metadata"]);
    }
}

#[tokio::test]
async fn whatever_depth_is_accepted_can_be_listed_and_deleted() {
    let up = Up::start(&[]).await;
    let api = &up.admin;
    define_widgets(api).await;

    let revision = json!({"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": {}});
    for (collection, mut object) in [(REVISIONS, revision), (WIDGETS, widget("a"))] {
        let mut accepted = 0;
        for depth in 90..130 {
            object["metadata"]["name"] = format!("n{depth}").into();
            object["data"] = (0..depth).fold(json!(1), |inner, _| json!({"a": inner}));
            let JsonResponse { status: code, body: answer } = api.post(collection, &object).await;
            assert!([201, 400, 422].contains(&code), "at depth {depth}: {answer}");
            accepted += usize::from(code == 201);
        }
        assert!((1..40).contains(&accepted), "{accepted}");
        assert_eq!(api.get(collection).await.body["items"].as_array().unwrap().len(), accepted);
        assert_eq!(api.delete(collection).await.status, 200);
    }
}

#[tokio::test]
async fn config_maps_and_secrets_hold_one_mebibyte_and_the_store_has_its_own_limit() {
    let up = Up::start(&[]).await;
    for (plural, field) in [("configmaps", "data"), ("secrets", "stringData")] {
        let collection = format!("/api/v1/namespaces/default/{plural}");
        let sized = |name, size| json!({"metadata": {"name": name}, field: {"a": "a".repeat(size)}});
        up.admin.create(&collection, sized("full", MIB)).await;
        assert_refusal(&up.admin.post(&collection, &sized("over", MIB + 1)).await, 422, "1048576");
    }

    define_widgets(&up.admin).await;
    let mut large = widget("large");
    large["data"] = "a".repeat(3 * MIB - 1000).into();
    assert_refusal(&up.admin.post(WIDGETS, &large).await, 413, "too large");
}

#[tokio::test]
async fn a_body_that_cannot_be_decoded_is_refused_in_upstreams_words() {
    let up = Up::start(&[]).await;
    let collection = "/api/v1/namespaces/default/configmaps?fieldValidation=Strict";
    let one = "/api/v1/namespaces/default/configmaps/a?fieldValidation=Strict&fieldManager=test";
    let many_objects = json!({"metadata": {"ownerReferences": vec![json!({}); 100_001]}}).to_string();

    for (media_type, body, code, message) in [
        ("json", "null", 422, "name or generateName is required"),
        ("json", "{", 400, "couldn't get version/kind; json parse error: unexpected end of JSON input ({)"),
        (
            "json",
            r#"{"data":{"k":1}}"#,
            400,
            "unmarshal number into Go struct field ConfigMap.data of type string",
        ),
        (
            "json",
            r#"{"z":1,"data":{},"data":{},"a":1}"#,
            400,
            r#""z", duplicate field "data", unknown field "a""#,
        ),
        ("json", &many_objects, 400, "more than 100000 objects"),
        (
            "yaml",
            "a: b: c",
            400,
            "(must be of type ConfigMap): yaml: mapping values are not allowed in this context",
        ),
        (
            "apply-patch+yaml",
            "a: 1\na: 2",
            400,
            "yaml: unmarshal errors:\n  line 2: key \"a\" already set in map",
        ),
        ("json-patch+json", "{}", 400, "cannot unmarshal object into Go value of type []handlers.jsonPatchOp"),
    ] {
        let (method, path) = if media_type.contains("patch") {
            ("PATCH", one)
        } else {
            ("POST", collection)
        };
        assert_refusal(&send(&up.admin, method, path, media_type, body.to_owned()).await, code, message);
    }
}
