use serde_json::json;

use super::*;
use crate::table;

fn patched(kind: Kind, mut object: Value, patch: &Value) -> Result<Value, Error> {
    apply(kind, &mut object, patch, Some(table::named("core.v1.Pod").unwrap())).map(|()| object)
}

/// The containers' names after a patch of a pod that has `a`, `b` and `c`.
fn containers(spec: Value) -> Option<String> {
    let pod = json!({"spec": {"containers": [{"name": "a"}, {"name": "b"}, {"name": "c"}]}});
    let pod = patched(Kind::Strategic, pod, &json!({"spec": spec})).ok()?;
    Some(pod["spec"]["containers"].items().iter().map(|container| container["name"].text()).collect())
}

fn named(names: &str) -> Value {
    names.chars().map(|name| json!({"name": name})).collect()
}

#[test]
fn lists_merge_by_key_in_the_patchs_order() {
    for (given, expected) in [("", "abc"), ("d", "dabc"), ("bd", "abdc"), ("ca", "bca")] {
        assert_eq!(containers(json!({"containers": named(given)})).unwrap(), expected);
    }
    for (order, expected) in [("cab", "cab"), ("ca", "bca"), ("czba", "cba")] {
        assert_eq!(containers(json!({"$setElementOrder/containers": named(order)})).unwrap(), expected);
    }
    assert_eq!(containers(json!({"$setElementOrder/containers": named("abc"), "containers": named("d")})), None);
    assert_eq!(containers(json!({"containers": [{"image": "x"}]})), None);
}

#[test]
fn directives_delete_replace_and_retain() {
    assert_eq!(containers(json!({"containers": [{"name": "b", "$patch": "delete"}]})).unwrap(), "ac");
    assert_eq!(containers(json!({"containers": [{"name": "d"}, {"$patch": "replace"}]})).unwrap(), "d");
    assert_eq!(containers(json!({"containers": [{"name": "a", "$patch": "x"}]})), None);

    let pod = json!({
        "metadata": {"finalizers": ["a", "b"], "labels": {"k": "v"}},
        "spec": {"volumes": [{"name": "v", "emptyDir": {}}], "tolerations": [{"key": "a"}]},
    });
    let patch = json!({
        "metadata": {
            "finalizers": ["b", "c"], "$deleteFromPrimitiveList/finalizers": ["a"],
            "labels": {"$patch": "replace", "l": "w"},
        },
        "spec": {"volumes": [{"name": "v", "$retainKeys": ["name", "nfs"], "nfs": {}}], "tolerations": [{"key": "b"}]},
    });
    let expected = json!({
        "metadata": {"finalizers": ["b", "c"], "labels": {"l": "w"}},
        "spec": {"volumes": [{"name": "v", "nfs": {}}], "tolerations": [{"key": "b"}]},
    });
    assert_eq!(patched(Kind::Strategic, pod, &patch), Ok(expected));
}

#[test]
fn json_patches_cannot_grow_or_deepen_without_limit() {
    let doublings: Value = (0..40).map(|n| json!({"op": "copy", "from": "/a", "path": format!("/a/{n}")})).collect();
    let wrap = [
        json!({"op": "add", "path": "/b", "value": {}}),
        json!({"op": "move", "from": "/a", "path": "/b/a"}),
        json!({"op": "move", "from": "/b", "path": "/a"}),
    ];
    let wrappings = wrap.iter().cycle().take(9000).cloned().collect();
    for (patch, cause) in [(doublings, "copies more"), (wrappings, "nest more")] {
        let error = patched(Kind::Json, json!({"a": {"k": "x".repeat(1000)}}), &patch).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn json_patches_are_as_lenient_as_upstreams() {
    for (step, expected) in [
        (json!({"op": "replace", "path": "/new", "value": 1}), Some(json!({"list": [1, 2], "new": 1}))),
        (json!({"op": "replace", "path": "/new/deeper", "value": 1}), None),
        (json!({"op": "replace", "path": "/list/2", "value": 1}), None),
        (json!({"op": "add", "path": "/new"}), Some(json!({"list": [1, 2], "new": null}))),
        (json!({"op": "test", "path": "/new", "value": null}), Some(json!({"list": [1, 2]}))),
        (json!({"op": "test", "path": "/new", "value": 1}), None),
        (json!({"op": "test", "path": "/list", "value": null}), None),
        (json!({"op": "add", "path": "/list/-1", "value": 3}), Some(json!({"list": [1, 2, 3]}))),
        (json!({"op": "remove", "path": "/list/-2"}), Some(json!({"list": [2]}))),
        (json!({"op": "remove", "path": "/list/-3"}), None),
    ] {
        assert_eq!(patched(Kind::Json, json!({"list": [1, 2]}), &json!([step])).ok(), expected, "{step}");
    }
}

#[test]
fn a_merge_patch_drops_null_fields_inside_new_lists() {
    let patch = json!({"gone": null, "list": [{"a": null, "b": 1}, null], "map": {"a": null}});
    let merged = patched(Kind::Merge, json!({"gone": 1, "kept": 1}), &patch);
    assert_eq!(merged, Ok(json!({"kept": 1, "list": [{"b": 1}, null], "map": {}})));
}

#[test]
fn a_new_list_keeps_items_that_share_a_key() {
    let ports = json!([{"containerPort": 53}, {"containerPort": 80}, {"containerPort": 53, "protocol": "UDP"}]);
    let patch = json!({"spec": {"containers": [{"name": "a", "ports": ports}]}});
    assert_eq!(patched(Kind::Strategic, json!({"spec": {"containers": [{"name": "a"}]}}), &patch), Ok(patch));
}
