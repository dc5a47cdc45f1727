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
