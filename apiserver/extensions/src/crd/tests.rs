use keelson_kinds::{Change, Strategy};
use keelson_model::status::FieldErrors;
use keelson_model::user::User;
use keelson_model::{StrictErrors, ValueExt};
use serde_json::{Value, json};

use crate::crd::definition::Definition;
use crate::crd::{custom, version_rank};

fn definition(spec: Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let names = json!({"plural": "things", "kind": "Thing"});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    json!({
        "metadata": {"name": "things.a.example"},
        "spec": {"group": "a.example", "scope": "Cluster", "names": names, "versions": [version]},
    })
}

/// Defaults, prepares and validates an object. Returns each error as its field and its reason, and then each warning.
fn validate(strategy: &dyn Strategy, mut object: Value, old: Option<&Value>) -> Vec<String> {
    let user = User::default();
    let mut errors = FieldErrors::default();
    let change = Change { old, subresource: "", user: &user };
    strategy.set_defaults(&mut object);
    strategy.prepare(&mut object, change);
    strategy.validate(&object, change, &mut errors);
    let line =
        |cause: &Value| format!("{} {}", cause["field"].text(), cause["reason"].text().replace("FieldValue", ""));
    let mut lines: Vec<_> = errors.items().iter().map(line).collect();
    lines.extend(errors.take_warnings());
    lines
}

fn strategy(spec: Value) -> std::sync::Arc<dyn Strategy> {
    let definition = definition(spec);
    custom::kind(&definition, &definition["spec"]["versions"][0]).strategy
}

fn thing(spec: Value) -> Value {
    json!({"metadata": {"name": "a"}, "spec": spec})
}

#[test]
fn an_error_in_a_schema_names_its_keyword() {
    let with_rule = |rule: &str| json!({"type": "string", "x-kubernetes-validations": [{"rule": rule}]});
    let list = |items: Value| json!({"type": "array", "items": items});
    for (spec, expected) in [
        (json!({}), "type Required"),
        (json!({"type": "string", "pattern": "("}), "pattern Invalid"),
        (json!({"type": "string", "anyOf": [{"default": "a"}]}), "anyOf[0].default Forbidden"),
        (json!({"type": "integer", "minimum": 2, "default": 1}), "default Invalid"),
        (json!({"type": "object", "default": {"a": 1}}), "default Invalid"),
        (json!({"type": "string", "x-kubernetes-list-type": "set"}), "type Invalid"),
        (with_rule("self.a"), "x-kubernetes-validations[0].rule Invalid"),
        (
            json!({"type": "array", "maxItems": 1, "items": with_rule("self == oldSelf")}),
            "items.x-kubernetes-validations[0].rule Invalid",
        ),
        (list(with_rule("self.contains('a')")), "items.x-kubernetes-validations[0].rule Forbidden"),
    ] {
        let expected = format!("spec.validation.openAPIV3Schema.properties[spec].{expected}");
        assert_eq!(validate(&Definition, definition(spec), None).first(), Some(&expected));
    }
    assert_eq!(validate(&Definition, definition(list(with_rule("true"))), None), [""; 0]);
}

#[test]
fn an_update_may_break_a_rule_that_the_stored_definition_breaks() {
    let set = |max: i64| {
        definition(
            json!({"type": "array", "maxItems": max, "x-kubernetes-list-type": "set", "items": {"type": "object"}}),
        )
    };
    let mut old = set(1);
    Definition.set_defaults(&mut old);
    assert_eq!((validate(&Definition, set(2), None).len(), validate(&Definition, set(2), Some(&old)).len()), (1, 0));
}

#[test]
fn only_unchanged_items_of_a_map_list_are_ratcheted() {
    let size = json!({"type": "integer", "maximum": 5, "x-kubernetes-validations": [{"rule": "self != 9"}]});
    let strategy = strategy(json!({
        "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["k"],
        "items": {"type": "object", "properties": {"k": {"type": "string"}, "n": size}},
    }));
    let old = thing(json!([{"k": "a", "n": 9}, {"k": "b", "n": 6}]));
    let new = thing(json!([{"k": "b", "n": 7}, {"k": "a", "n": 9}]));
    let warning = r#"spec[1].n: Invalid value: "integer": failed rule: self != 9"#;
    assert_eq!(validate(&*strategy, new, Some(&old)), ["spec[0].n Invalid", warning]);
}

#[test]
fn pruning_goes_on_past_a_malformed_resource() {
    let inner =
        json!({"type": "object", "x-kubernetes-embedded-resource": true, "properties": {"b": {"type": "number"}}});
    let mut object = thing(json!({"kind": 1, "b": 2.0, "z": 1}));
    let mut strict_errors = StrictErrors::default();
    assert_eq!(
        strategy(inner).coerce(&mut object, &mut strict_errors).unwrap_err().0,
        "spec.kind: Invalid value: 1: must be a string"
    );
    assert_eq!(
        (object, strict_errors.messages),
        (thing(json!({"b": 2})), vec![r#"unknown field "spec.z""#.to_owned()])
    );
}

#[test]
fn defaults_within_defaults_cannot_fill_memory() {
    let level = |inner, _| {
        let items = json!({"type": "object", "properties": {"a": inner}});
        json!({"type": "array", "default": vec![json!({}); 100], "items": items})
    };
    let mut object = json!({});
    strategy((0..8).fold(json!({"type": "string", "default": "x".repeat(1000)}), level)).set_defaults(&mut object);
    assert!((4 << 20..8 << 20).contains(&object.to_string().len()));
}

#[test]
fn the_deepest_schema_and_object_fit_the_stack() {
    let spec = (0..105).fold(json!({"type": "string"}), |inner, _| json!({"type": "array", "items": inner}));
    assert_eq!(validate(&Definition, definition(spec.clone()), None), [""; 0]);
    let nested = |levels| thing((0..levels).fold(json!([]), |inner, _| json!([inner])));
    assert_eq!(validate(&*strategy(spec.clone()), nested(98), None), [""; 0]);
    assert_eq!(validate(&*strategy(spec), nested(100), None), ["<nil> Forbidden"]);
}

#[test]
fn versions_rank_by_stability_and_then_by_number() {
    let best_first = ["v10", "v2", "v1", "v11beta2", "v3beta1", "v12alpha1", "foo1", "foo10"];
    assert!(best_first.is_sorted_by(|better, worse| version_rank(better) > version_rank(worse)));
}

#[test]
fn numbers_are_converted_as_go_converts_them() {
    let passes = |schema: Value, value: Value| validate(&*strategy(schema), thing(value), None).is_empty();
    let multiple = |factor: f64, value| passes(json!({"type": "number", "multipleOf": factor}), value);
    assert!(multiple(0.5, json!(1.5)) && multiple(2.5, json!(4)));
    assert!(!multiple(0.5, json!(1)) && !multiple(2.5, json!(5)));
    assert_eq!([1.5, 2.5].map(|value| passes(json!({"type": "number", "enum": [1]}), value.into())), [true, false]);
}

#[test]
fn metadata_in_a_default_is_coerced() {
    let inner = json!({"apiVersion": "v1", "kind": "A", "metadata": {"creationTimestamp": null, "z": 1, "name": "a"}});
    let items = json!({"type": "object", "x-kubernetes-embedded-resource": true});
    let mut object = definition(json!({"type": "array", "items": items, "default": [inner]}));
    Definition.prepare(&mut object, Change { old: None, subresource: "", user: &User::default() });
    let spec = &object["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    assert_eq!(spec["default"][0]["metadata"], json!({"name": "a"}));
}

#[test]
fn an_empty_keyword_at_the_root_is_refused_only_beside_status() {
    let mut object = definition(json!({"type": "string"}));
    object["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-list-map-keys"] = json!([]);
    let schema = keelson_model::table::kind("apiextensions.k8s.io/v1", "CustomResourceDefinition").unwrap();
    keelson_model::coerce(&mut object, schema, &mut StrictErrors::default()).unwrap();
    assert_eq!(validate(&Definition, object.clone(), None), [""; 0]);
    object["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    assert_eq!(validate(&Definition, object, None), ["spec.validation.openAPIV3Schema Invalid"]);
}

/// The message of a custom object's refusal, after `is invalid: `.
fn refusal(schema: Value, spec: Value) -> String {
    let mut errors = FieldErrors::default();
    let change = Change { old: None, subresource: "", user: &User::default() };
    strategy(schema).validate(&thing(spec), change, &mut errors);
    errors.summary()
}

#[test]
fn each_keyword_is_refused_in_the_words_of_upstream() {
    for (schema, spec, expected) in [
        (json!({"type": "string"}), json!(1), r#""integer": spec in body must be of type string: "integer""#),
        (json!({"pattern": "^a$"}), json!("b"), r#""b": spec in body should match '^a$'"#),
        (json!({"minLength": 2}), json!("b"), r#""b": spec in body should be at least 2 chars long"#),
        (json!({"format": "ipv4"}), json!("b"), r#""b": spec in body must be of type ipv4: "b""#),
        (json!({"minimum": 2}), json!(1), "1: spec in body should be greater than or equal to 2"),
        (
            json!({"maximum": 1e6}),
            json!(2e6 + 0.5),
            "2.0000005e+06: spec in body should be less than or equal to 1e+06",
        ),
        (json!({"minItems": 1}), json!([]), "0: spec in body should have at least 1 items"),
    ] {
        assert_eq!(refusal(schema, spec), format!("spec: Invalid value: {expected}"));
    }
    assert_eq!(refusal(json!({"maxLength": 1}), json!("ab")), "spec: Too long: may not be more than 1 byte");
    assert_eq!(refusal(json!({"maxItems": 1}), json!([1, 2])), "spec: Too many: 2: must have at most 1 item");
    let choices = r#"spec: Unsupported value: "c": supported values: "a", "b""#;
    assert_eq!(refusal(json!({"enum": ["a", "b"]}), json!("c")), choices);
}

#[test]
fn missing_fields_come_after_wrong_ones_and_rules_come_last() {
    let schema = json!({
        "type": "object", "required": ["a"], "x-kubernetes-validations": [{"rule": "self.b > 5"}],
        "properties": {"a": {"type": "string"}, "b": {"type": "integer", "minimum": 2}},
    });
    let low = "spec.b: Invalid value: 1: spec.b in body should be greater than or equal to 2";
    let skipped = "<nil>: Invalid value: null: some validation rules were not checked because the object was \
                   invalid; correct the existing errors to complete validation";
    assert_eq!(refusal(schema.clone(), json!({"b": 1})), format!("[{low}, spec.a: Required value, {skipped}]"));
    let failed = r#"spec: Invalid value: "object": failed rule: self.b > 5"#;
    assert_eq!(refusal(schema, json!({"a": "", "b": 1})), format!("[{low}, {failed}]"));
}

#[test]
fn a_pattern_that_does_not_compile_is_not_taken_for_a_mismatch() {
    let strategy = strategy(json!({"type": "string", "pattern": "("}));
    let user = User::default();
    let mut errors = FieldErrors::default();
    strategy.validate(&thing(json!("a")), Change { old: None, subresource: "", user: &user }, &mut errors);
    let message = errors.items()[0]["message"].text();
    assert!(message.contains("but pattern is invalid: error parsing regexp: missing closing )"), "{message}");
}
