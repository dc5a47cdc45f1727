use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::*;
use crate::schema::Struct;
use crate::{StrictErrors, ValueExt, coerce, table};

fn decoded(message: &[u8], schema: &Struct) -> Value {
    serde_json::from_slice(&to_json(message, schema, None).unwrap()).unwrap()
}

fn deployment() -> (Value, &'static Struct) {
    let container = json!({
        "name": "a", "resources": {"limits": {"cpu": "1"}}, "livenessProbe": {"tcpSocket": {"port": "web"}},
    });
    let object = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "status": {},
        "metadata": {"name": "é\"", "creationTimestamp": "2020-01-02T03:04:05Z", "managedFields": [{"fieldsV1": {}}]},
        "spec": {"replicas": 0, "minReadySeconds": -1, "selector": null, "strategy": {}, "template": {
            "metadata": {}, "spec": {"containers": [container], "securityContext": {"supplementalGroups": [0, 7]}},
        }},
    });
    (object, table::named("apps.v1.Deployment").unwrap())
}

#[test]
fn pointers_keep_their_zero_and_inlined_structs_stay_flat() {
    let (object, schema) = deployment();
    assert_eq!(decoded(&encode(&object, schema), schema), object);
}

#[test]
fn json_schemas_nest_in_every_way_and_to_a_limit() {
    let schema = crate::schema::NestedSchema::schema();
    let object = json!({
        "maximum": 1.5, "minimum": 0, "enum": [null, {"a": 1}], "default": "", "not": {"items": [{}, {"type": "a"}]},
        "items": {"additionalProperties": false}, "additionalItems": true, "dependencies": {"a": ["b"], "c": {}},
        "properties": {"a": {"additionalProperties": {"maxLength": 0}}},
    });
    assert_eq!(decoded(&encode(&object, schema), schema), object);
    let mut deep = (0..120).fold(json!({}), |inner, _| json!({"not": inner}));
    assert!(to_json(&encode(&deep, schema), schema, None).is_err());
    assert!(coerce(&mut deep, schema, &mut StrictErrors::default()).is_err());
}

#[test]
fn only_the_objects_own_version_is_replaced() {
    let (object, schema) = deployment();
    let json = String::from_utf8(to_json(&encode(&object, schema), schema, Some("7")).unwrap()).unwrap();
    assert!(
        json.starts_with(
            r#"{"kind":"Deployment","apiVersion":"apps/v1","metadata":{"name":"é\"","resourceVersion":"7""#
        )
    );
    assert_eq!(json.matches("resourceVersion").count(), 1);
}

#[test]
fn damaged_messages_give_an_error_or_json() {
    let seed = 1;
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let (object, schema) = deployment();
    let whole = encode(&object, schema);
    let mut refused = 0;
    for _ in 0..3000 {
        let mut message = whole.clone();
        message[random.usize(..whole.len())] = random.u8(..);
        match to_json(&message, schema, None) {
            Ok(json) => assert!(serde_json::from_slice::<Value>(&json).is_ok(), "{message:?}"),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 0);
}

/// `KEELSON_ENCODING_SAMPLES` names a folder of `X.json` and `X.pb` pairs, such as kubernetes/api's `testdata/HEAD`.
#[test]
fn upstream_samples_convert_both_ways() {
    let Some(folder) = std::env::var_os("KEELSON_ENCODING_SAMPLES") else {
        return;
    };
    let mut checked = 0;
    let mut failures = Vec::new();
    for file in fs::read_dir(Path::new(&folder)).unwrap() {
        let path = file.unwrap().path();
        if path.extension().is_none_or(|extension| extension != "pb") {
            continue;
        }
        let stored = fs::read(&path).unwrap();
        let sample = Envelope::decode(&stored).unwrap();
        let schema = table::kind(sample.api_version, sample.kind).unwrap_or_else(|| panic!("no schema for {path:?}"));
        let mut expected: Value = serde_json::from_slice(&fs::read(path.with_extension("json")).unwrap()).unwrap();
        let mut object = expected.clone();
        let mut strict_errors = StrictErrors::default();
        coerce(&mut object, schema, &mut strict_errors).unwrap();
        // The samples lack what upstream adds when it serves a StatefulSet.
        for claim in expected.pointer_mut("/spec/volumeClaimTemplates").into_iter().flat_map(Value::items_mut) {
            claim.set("kind", "PersistentVolumeClaim");
            claim.set("apiVersion", "v1");
        }
        let message = encode(&object, schema);
        let encoded = Envelope { message: &message, ..sample }.encode();
        // Free-form JSON is carried as text, in which we sort the keys, so only the length can be compared.
        let has_free_form = expected.to_string().contains("example.com/v1");
        let bytes_match = if has_free_form {
            encoded.len() == stored.len()
        } else {
            encoded == stored
        };
        let json_matches = decoded(sample.message, schema) == expected && decoded(&message, schema) == expected;
        if !(bytes_match && json_matches && strict_errors.messages.is_empty()) {
            failures.push(expected["kind"].text().to_owned());
        }
        checked += 1;
    }
    println!("{checked} samples");
    assert!(checked > 0 && failures.is_empty(), "{failures:?}");
}

#[test]
fn a_body_may_not_repeat_a_message_as_often_as_a_stored_object() {
    let mut pod = Vec::new();
    put_nested(&mut pod, 2, |spec| (0..=100_000).for_each(|_| put_bytes(spec, 2, b"")));
    let schema = table::named("core.v1.Pod").unwrap();
    assert_eq!(body_to_json(&pod, schema).unwrap_err().0, "the document holds more than 100000 objects");
    assert!(to_json(&pod, schema, None).is_ok());
}
