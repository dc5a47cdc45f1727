//! Each test follows one object through the writes of several managers.

use serde_json::{Value, json};

use super::*;
use crate::status::Result;
use crate::{ValueExt, table};

fn pod_schema() -> MergeSchema {
    MergeSchema::built_in(table::named("core.v1.Pod").unwrap())
}

fn field_manager(manager: &str) -> FieldManager<'_> {
    FieldManager { manager, api_version: "v1", ..FieldManager::default() }
}

fn pod(spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec})
}

/// Applies a pod with this `spec`, without force.
fn applied(live: Option<&Value>, manager: &str, spec: Value) -> Result<Value> {
    apply(&pod_schema(), live, &pod(spec), &field_manager(manager), false)
}

/// The `fieldsV1` of a manager, or null if it owns nothing.
fn fields_of<'a>(object: &'a Value, manager: &str) -> &'a Value {
    let entry = object["metadata"]["managedFields"].items().iter().find(|entry| entry["manager"] == manager);
    entry.map_or(&Value::Null, |entry| &entry["fieldsV1"])
}

#[test]
fn a_creator_owns_the_zeros_that_go_writes() {
    let mut object = pod(json!({"containers": [{"name": "<", "ports": [{"containerPort": 80}]}], "nodeSelector": {}}));
    track(&pod_schema(), None, &mut object, &field_manager("x"));
    let ports = json!({".": {}, r#"k:{"containerPort":80,"protocol":"TCP"}"#: {".": {}, "f:containerPort": {}}});
    let item = json!({".": {}, "f:name": {}, "f:ports": ports, "f:resources": {}});
    assert_eq!(*fields_of(&object, "x"), json!({"f:spec": {"f:containers": {r#"k:{"name":"\u003c"}"#: item}}}));

    let mut stored = object.clone();
    let mut again = object.clone();
    stored["spec"]["containers"][0]["resources"] = json!({});
    track(&pod_schema(), Some(&stored), &mut again, &field_manager("y"));
    assert_eq!(again, object);
}

#[test]
fn items_keep_both_orders_and_go_with_their_last_owner() {
    let containers =
        |names: &str| json!({"containers": Vec::from_iter(names.chars().map(|name| json!({"name": name})))});
    let names = |pod: &Value| {
        String::from_iter(pod["spec"]["containers"].items().iter().map(|container| container["name"].text()))
    };
    let first = applied(None, "x", containers("abcd")).unwrap();
    let second = applied(Some(&first), "y", containers("ncam")).unwrap();
    assert_eq!(names(&second), "bncdam");
    assert_eq!(names(&applied(Some(&second), "x", containers("d")).unwrap()), "ncdam");
}

#[test]
fn a_conflict_names_the_owner_and_force_takes_the_field() {
    let live = applied(None, "x", json!({"hostname": "a", "subdomain": "a"})).unwrap();
    let conflict = applied(Some(&live), "y", json!({"hostname": "b", "subdomain": "a"})).unwrap_err();
    assert_eq!(conflict.message, r#"Apply failed with 1 conflict: conflict with "x": .spec.hostname"#);
    let forced = apply(&pod_schema(), Some(&live), &pod(json!({"hostname": "b"})), &field_manager("y"), true).unwrap();
    assert_eq!(*fields_of(&forced, "x"), json!({"f:spec": {"f:subdomain": {}}}));
}

#[test]
fn a_configuration_that_does_not_fit_is_refused_by_path() {
    for (spec, problem) in [
        (json!({"extra": 1}), ".spec.extra: field not declared in schema"),
        (json!({"hostname": 1}), ".spec.hostname: expected string"),
        (json!({"containers": [{"name": "a"}, {"name": "a"}]}), r#"duplicate entries for key [name="a"]"#),
        (json!({"containers": [null]}), "may not be null"),
    ] {
        let message = applied(None, "x", spec).unwrap_err().message;
        assert!(message.ends_with(problem), "{message}");
    }
}

#[test]
fn the_oldest_updates_are_merged_into_one_entry() {
    let mut object = None;
    for number in 10..25 {
        let mut next = object.clone().unwrap_or_else(|| pod(json!({})));
        next["metadata"]["labels"][number.to_string()] = json!("v");
        track(&pod_schema(), object.as_ref(), &mut next, &field_manager(&format!("m{number}")));
        object = Some(next);
    }
    let object = object.unwrap();
    assert_eq!(object["metadata"]["managedFields"].items().len(), 10);
    assert_eq!(fields_of(&object, "ancient-changes")["f:metadata"]["f:labels"].entries().count(), 7);
}

#[test]
fn kubectl_takes_over_what_it_applied_from_the_client_side() {
    const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
    let mut live = pod(json!({"hostname": "a", "subdomain": "edited"}));
    live["metadata"]["annotations"][ANNOTATION] = pod(json!({"hostname": "a", "subdomain": "a"})).to_string().into();
    track(&pod_schema(), None, &mut live, &field_manager("kubectl-client-side-apply"));
    assert!(applied(Some(&live), "other", json!({"hostname": "b"})).is_err());
    assert!(applied(Some(&live), "kubectl", json!({"subdomain": "b"})).is_err());
    let taken = applied(Some(&live), "kubectl", json!({"hostname": "b"})).unwrap();
    assert_eq!(taken["metadata"]["annotations"][ANNOTATION], format!("{}\n", pod(json!({"hostname": "b"}))));
}

#[test]
fn owning_part_of_what_became_atomic_is_owning_the_whole() {
    let schema = |map_type| {
        MergeSchema::custom(
            &json!({"type": "object", "properties": {"spec": {"type": "object", "x-kubernetes-map-type": map_type}}}),
        )
    };
    let live = apply(&schema("granular"), None, &pod(json!({"a": 1})), &field_manager("x"), false).unwrap();
    let second = |map_type| apply(&schema(map_type), Some(&live), &pod(json!({"b": 1})), &field_manager("y"), false);
    assert_eq!(second("granular").unwrap()["spec"], json!({"a": 1, "b": 1}));
    assert!(second("atomic").unwrap_err().message.ends_with(": .spec"));
}

#[test]
fn a_policy_merges_but_replaces_nothing_atomic() {
    let object = pod(json!({"containers": [{"name": "a"}]}));
    let merged = merge(&pod_schema(), &object, &json!({"spec": {"containers": [{"name": "b"}]}}));
    assert_eq!(merged, Ok(pod(json!({"containers": [{"name": "a"}, {"name": "b"}]}))));
    assert!(
        merge(&pod_schema(), &object, &json!({"spec": {"tolerations": []}}))
            .unwrap_err()
            .to_string()
            .ends_with(".spec.tolerations")
    );
}

#[test]
fn an_object_that_is_applied_empty_stays() {
    let spec_with = |context| json!({"containers": [{"name": "a", "securityContext": context}]});
    let live = applied(None, "x", spec_with(json!({"runAsUser": 1}))).unwrap();
    let emptied = applied(Some(&live), "x", spec_with(json!({}))).unwrap();
    assert_eq!(emptied["spec"]["containers"][0]["securityContext"], json!({}));
}

#[test]
fn what_is_emptied_in_a_custom_object_is_null_only_if_it_was_applied_so() {
    let schema = MergeSchema::custom(&json!({"type": "object", "properties": {"spec": {"type": "object"}}}));
    let applied = |live, manager, object| apply(&schema, live, &object, &field_manager(manager), false).unwrap();
    let live = applied(None, "x", pod(json!({"a": 1})));
    assert_eq!(applied(Some(&live), "x", pod(json!({})))["spec"], json!({}));
    assert_eq!(applied(Some(&live), "x", pod(Value::Null)).get("spec"), Some(&Value::Null));

    let shared = applied(Some(&live), "y", pod(json!({})));
    let left = applied(Some(&shared), "x", json!({"apiVersion": "v1", "kind": "Pod"}));
    assert_eq!(left["spec"], json!({}));
}
