use serde_json::json;

use super::*;
use crate::{ValueExt, table};

fn patched(patch_type: PatchType, mut object: Value, patch: &Value) -> Result<Value, Error> {
    apply(patch_type, &mut object, patch, Some(table::named("core.v1.Pod").unwrap())).map(|()| object)
}

/// The containers' names after a patch of a pod that has `a`, `b` and `c`.
fn containers(spec: Value) -> Option<String> {
    let pod = json!({"spec": {"containers": [{"name": "a"}, {"name": "b"}, {"name": "c"}]}});
    let pod = patched(PatchType::Strategic, pod, &json!({"spec": spec})).ok()?;
    Some(pod["spec"]["containers"].items().iter().map(|container| container["name"].text()).collect())
}

/// A list with one item for each letter, which is the name of the item.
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
    assert_eq!(patched(PatchType::Strategic, pod, &patch), Ok(expected));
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
    for (patch, cause) in [(doublings, "accumulated size increase"), (wrappings, "nest more")] {
        let error = patched(PatchType::Json, json!({"a": {"k": "x".repeat(1000)}}), &patch).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn json_patches_are_as_lenient_as_upstreams() {
    for (operation, expected) in [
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
        assert_eq!(
            patched(PatchType::Json, json!({"list": [1, 2]}), &json!([operation])).ok(),
            expected,
            "{operation}"
        );
    }
}

#[test]
fn a_merge_patch_drops_null_fields_inside_new_lists() {
    let patch = json!({"gone": null, "list": [{"a": null, "b": 1}, null], "map": {"a": null}});
    let merged = patched(PatchType::Merge, json!({"gone": 1, "kept": 1}), &patch);
    assert_eq!(merged, Ok(json!({"kept": 1, "list": [{"b": 1}, null], "map": {}})));
}

#[test]
fn a_new_list_keeps_items_that_share_a_key() {
    let ports = json!([{"containerPort": 53}, {"containerPort": 80}, {"containerPort": 53, "protocol": "UDP"}]);
    let patch = json!({"spec": {"containers": [{"name": "a", "ports": ports}]}});
    assert_eq!(patched(PatchType::Strategic, json!({"spec": {"containers": [{"name": "a"}]}}), &patch), Ok(patch));
}

#[test]
fn an_order_may_repeat_a_key() {
    let order = json!({"$setElementOrder/containers": named("aba"), "containers": named("ba")});
    assert_eq!(containers(order).unwrap(), "abc");
    assert_eq!(containers(json!({"$setElementOrder/containers": named("ab"), "containers": named("ba")})), None);
}

#[test]
fn a_repeated_key_cannot_make_a_patch_go_over_one_list_without_end() {
    let long_name = "v".repeat(1 << 16);
    let pod = json!({"spec": {"containers": [{"name": "a", "env": [{"name": long_name}]}]}});
    let patch = json!({"spec": {"containers": vec![json!({"name": "a", "env": []}); 2000]}});
    let error = patched(PatchType::Strategic, pod, &patch).unwrap_err();
    assert_eq!(error.to_string(), "the patch merges into more than 1000000 items of lists");
}

#[test]
fn operations_on_a_long_list_agree_with_a_vector() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let start: Vec<usize> = (0..3000).collect();
    let mut expected = start.clone();
    let mut operations = Vec::new();
    for value in 0..9000 {
        // Most fall near the front, so that one part of the list first outgrows its chunk and then runs empty.
        let index = random.usize(..if value % 8 == 0 { expected.len() } else { 50 });
        let path = format!("/list/{index}");
        if value % 5 == 0 {
            operations.push(json!({"op": "test", "path": path, "value": expected[index]}));
        } else if value < 4000 {
            expected.insert(index, value);
            operations.push(json!({"op": "add", "path": path, "value": value}));
        } else {
            expected.remove(index);
            operations.push(json!({"op": "remove", "path": path}));
        }
    }
    operations.push(json!({"op": "test", "path": "", "value": {"list": expected}}));
    assert_eq!(patched(PatchType::Json, json!({"list": start}), &operations.into()), Ok(json!({"list": expected})));
}

#[test]
fn a_failed_operation_is_explained_as_upstream_does_it() {
    for (operation, message) in [
        (
            json!({"op": "add", "path": "/a/b", "value": 1}),
            r#"add operation does not apply: doc is missing path: "/a/b": missing value"#,
        ),
        (
            json!({"op": "remove", "path": "/a~1b"}),
            "error in remove for path: '/a~1b': Unable to remove nonexistent key: a/b: missing value",
        ),
        (json!({"op": "test", "path": "/a", "value": 1}), "testing value /a failed: test failed"),
        (json!({"op": "put", "path": "/a"}), "Unexpected kind: put"),
    ] {
        assert_eq!(patched(PatchType::Json, json!({}), &json!([operation])).unwrap_err().to_string(), message);
    }
}

#[test]
fn an_item_of_a_new_list_needs_no_merge_key() {
    let patch = json!({"metadata": {"ownerReferences": [{"name": "a"}, {"name": "b"}]}});
    assert_eq!(patched(PatchType::Strategic, json!({}), &patch), Ok(patch));
}
