//! Tests of ConfigMaps, Secrets and Namespaces.

use keelson_model::ValueExt;
use keelson_model::user::User;
use serde_json::json;

use crate::testing::{NO_FIELDS, invalid_fields, write};
use crate::{Change, Strategy};

#[test]
fn every_wrong_field_is_named() {
    let object = json!({
        "metadata": {"generation": -1, "labels": {"k": "a b"}, "finalizers": ["plain"]},
        "data": {"..a": "", "both": ""}, "binaryData": {"both": ""},
    });
    let expected = ["metadata.generation", "metadata.labels", "metadata.finalizers[0]", "data[..a]", "data[both]"];
    assert_eq!(invalid_fields("v1/configmaps", object, None), expected);
}

#[test]
fn data_is_measured_before_base64() {
    let secret = |bytes| json!({"stringData": {"k": "x".repeat(bytes)}});
    assert_eq!(invalid_fields("v1/secrets", secret(1 << 20), None), NO_FIELDS);
    assert_eq!(invalid_fields("v1/secrets", secret((1 << 20) + 1), None), ["data"]);
}

#[test]
fn a_secrets_value_stays_out_of_errors() {
    let old = json!({"metadata": {}, "type": "kubernetes.io/dockercfg", "immutable": true});
    let mut object = old.clone();
    object.set("stringData", json!({".dockercfg": "\"hunter2\""}));
    let message = write("v1/secrets", "", object.clone(), Some(&old)).unwrap_err().message;
    assert_eq!(invalid_fields("v1/secrets", object, Some(&old)), ["data", "data[.dockercfg]"]);
    assert!(!message.contains("hunter2") && !message.contains("Imh1bnRlcjIi"), "{message}");
}

#[test]
fn each_section_of_a_namespace_changes_only_through_its_subresource() {
    let old = json!({"spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"}});
    for (subresource, expected) in [("", (1, "Active")), ("finalize", (0, "Active")), ("status", (1, "Other"))] {
        let mut object = json!({"status": {"phase": "Other"}});
        super::namespace::Namespace
            .prepare(&mut object, Change { old: Some(&old), subresource, user: &User::default() });
        assert_eq!((object["spec"]["finalizers"].items().len(), object["status"]["phase"].text()), expected);
    }
}
