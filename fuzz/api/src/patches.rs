//! `[OBJECT, PATCH]`: the patch is tried as each of the three kinds, and its result is written.

use keelson_model::patch::{self, PatchType};
use serde_json::json;

use crate::samples;
use crate::write::Served;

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
    let own = samples.iter().step_by(4).map(|object| samples::input(&[object, object]));
    patches.iter().map(|patch| samples::input(&[&pod, patch])).chain(own).collect()
}

pub fn run(input: &[u8]) -> bool {
    let [object, patch, ..] = &samples::read(input)[..] else {
        return false;
    };
    let Some(served) = Served::of(object) else { return false };
    let Some(stored) = served.write(object.clone(), None, "") else {
        return false;
    };
    let mut applied = false;
    for kind in [PatchType::Json, PatchType::Merge, PatchType::Strategic] {
        let mut patched = stored.clone();
        if patch::apply(kind, &mut patched, patch, served.kind.built_in_schema().map(|schema| &**schema)).is_ok() {
            served.write(patched, Some(&stored), "");
            applied = true;
        }
    }
    applied
}
