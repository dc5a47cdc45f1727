//! The input is `[OBJECT, PATCH]`. The patch is tried as each of the three types, and each result is written.

use keelson_model::patch::{self, PatchType};
use serde_json::json;

use crate::samples;
use crate::write::Resource;

/// The inputs that a campaign starts from.
pub fn seeds() -> Vec<Vec<u8>> {
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "finalizers": ["a.example/a", "a.example/b"]},
        "spec": {
            "containers": [{"name": "a", "image": "a", "ports": [{"containerPort": 1}]}, {"name": "b", "image": "b"}],
            "volumes": [{"name": "a", "emptyDir": {}}],
        },
    });
    let patches = [
        json!([
            {"op": "test", "path": "/metadata/name", "value": "a"},
            {"op": "add", "path": "/metadata/labels", "value": {"a/b": "c"}},
            {"op": "copy", "from": "/metadata/labels", "path": "/metadata/annotations"},
            {"op": "move", "from": "/spec/containers/0", "path": "/spec/containers/-"},
            {"op": "replace", "path": "/metadata/labels/a~1b", "value": "d"},
            {"op": "remove", "path": "/metadata/finalizers/1"},
        ]),
        json!({"metadata": {"labels": {"a": "b", "c": null}, "finalizers": null}}),
        json!({"metadata": {
            "$deleteFromPrimitiveList/finalizers": ["a.example/a"], "finalizers": ["a.example/c"],
            "$setElementOrder/finalizers": ["a.example/c", "a.example/b"], "labels": {"$patch": "replace", "a": "b"},
        }}),
        json!({"spec": {
            "$setElementOrder/containers": [{"name": "c"}, {"name": "a"}],
            "containers": [
                {"name": "c", "image": "c"}, {"name": "b", "$patch": "delete"},
                {"name": "a", "ports": [{"containerPort": 2}, {"$patch": "replace"}]},
            ],
            "volumes": [{"$retainKeys": ["name", "secret"], "name": "a", "secret": {"secretName": "a"}}],
        }}),
    ];
    let samples = samples::all();
    let self_patches = samples.iter().step_by(4).map(|object| samples::encode_input(&[object, object]));
    patches.iter().map(|patch| samples::encode_input(&[&pod, patch])).chain(self_patches).collect()
}

/// Runs one input, and returns whether it was accepted.
pub fn run(input: &[u8]) -> bool {
    let [object, patch, ..] = &samples::parse_input(input)[..] else {
        return false;
    };
    let Some(resource) = Resource::of(object) else { return false };
    let Some(stored) = resource.write(object.clone(), None, "") else {
        return false;
    };
    let mut applied = false;
    let schema = resource.kind.built_in_schema().map(|schema| &**schema);
    for patch_type in [PatchType::Json, PatchType::Merge, PatchType::Strategic] {
        let mut patched = stored.clone();
        if patch::apply(patch_type, &mut patched, patch, schema).is_ok() {
            resource.write(patched, Some(&stored), "");
            applied = true;
        }
    }
    applied
}
