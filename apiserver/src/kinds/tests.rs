use serde_json::json;

use super::*;

pub fn kind(plural: &str) -> Kind {
    served().find(|kind| kind.names.plural == plural).unwrap()
}

/// The fields that validation objects to, and its whole message.
fn objections(plural: &str, mut object: Value, old: Option<&Value>) -> (Vec<String>, String) {
    let (kind, mut causes) = (kind(plural), Causes::default());
    object["metadata"].set("name", "a");
    kind.strategy.prepare(&mut object, old, "");
    metadata::validate(&object["metadata"], old.map(|old| &old["metadata"]), kind.strategy, &mut causes);
    kind.strategy.validate(&object, old, "", &mut causes);
    let status = causes.into_status(kind.by_kind("a"));
    let fields = status.details["causes"].items().iter().map(|cause| cause["field"].text().to_owned());
    (fields.collect(), status.to_string())
}

#[test]
fn every_wrong_field_is_named() {
    let object = json!({
        "metadata": {"generation": -1, "labels": {"k": "a b"}, "finalizers": ["plain"]},
        "data": {"..a": "", "both": ""}, "binaryData": {"both": ""},
    });
    let expected = ["metadata.generation", "metadata.labels", "metadata.finalizers[0]", "data[..a]", "data[both]"];
    assert_eq!(objections("configmaps", object, None).0, expected);
}

#[test]
fn data_is_measured_before_base64() {
    let secret = |bytes| json!({"stringData": {"k": "x".repeat(bytes)}});
    assert_eq!(objections("secrets", secret(1 << 20), None).0, [""; 0]);
    assert_eq!(objections("secrets", secret((1 << 20) + 1), None).0, ["data"]);
}

#[test]
fn a_secrets_value_stays_out_of_errors() {
    let old = json!({"metadata": {}, "type": "kubernetes.io/dockercfg", "immutable": true});
    let mut object = old.clone();
    object.set("stringData", json!({".dockercfg": "\"hunter2\""}));
    let (fields, message) = objections("secrets", object, Some(&old));
    assert_eq!(fields, ["data", "data[.dockercfg]"]);
    assert!(!message.contains("hunter2") && !message.contains("Imh1bnRlcjIi"), "{message}");
}

#[test]
fn each_section_of_a_namespace_changes_only_through_its_subresource() {
    let old = json!({"spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"}});
    for (subresource, expected) in [("", (1, "Active")), ("finalize", (0, "Active")), ("status", (1, "Other"))] {
        let mut object = json!({"status": {"phase": "Other"}});
        namespace::Namespace.prepare(&mut object, Some(&old), subresource);
        assert_eq!((object["spec"]["finalizers"].items().len(), object["status"]["phase"].text()), expected);
    }
}
