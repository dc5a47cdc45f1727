use keelson_kinds::{Change, Strategy};
use keelson_model::protobuf::wire::Reader;
use keelson_model::schema::Facts;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, table};

use super::*;

struct Lenient;

impl Strategy for Lenient {
    fn validate(&self, _: &Value, _: Change, _: &mut FieldErrors) {}
}

fn documents(spec: Value) -> Documents {
    documents_with("a.example.com/v1", "Widget", spec)
}

/// The documents of the built-in kinds and of one custom kind, whose `spec` has the given schema.
fn documents_with(api_version: &str, kind: &str, spec: Value) -> Documents {
    let [api_version, plural, kind] = [api_version, "widgets", kind].map(str::to_owned);
    let names =
        table::ApiResource { api_version, plural, kind, namespaced: true, facts: Facts("verbs=list,patch".to_owned()) };
    let schema = Schema::Custom(Arc::new(json!({"type": "object", "properties": {"spec": spec}})));
    let built_in = table::resources().iter().filter(|names| !names.plural.contains('/'));
    let built_in = built_in.filter_map(|names| Kind::built_in(names, Arc::new(Lenient)));
    Documents::new(built_in.chain([Kind::new(names, Vec::new(), schema, Arc::new(Lenient))]).map(Arc::new))
}

fn read(documents: &Documents, path: &str) -> Value {
    serde_json::from_slice(&documents.get(path, "").unwrap().bytes).unwrap()
}

#[test]
fn every_link_and_reference_leads_somewhere() {
    fn check(document: &Value, value: &Value) -> usize {
        let reference = value["$ref"].as_str();
        assert!(reference.is_none_or(|to| document.pointer(&to[1..]).is_some_and(Value::is_object)), "{value}");
        let below = value.items().iter().chain(value.entries().map(|(_, child)| child));
        usize::from(reference.is_some()) + below.map(|value| check(document, value)).sum::<usize>()
    }
    let documents = documents(json!({"type": "object"}));
    let links = read(&documents, V3)["paths"]
        .entries()
        .map(|(root, _)| format!("{V3}/{root}"))
        .collect::<Vec<_>>();
    assert!(links.len() > 20);
    for path in links.iter().map(String::as_str).chain([V2]) {
        let document = read(&documents, path);
        assert!(check(&document, &document) > 0, "{path}");
    }
}

#[test]
fn v2_leaves_out_what_would_make_kubectl_refuse_a_valid_object() {
    let spec = json!({"type": "object", "required": ["a", "b"], "oneOf": [{}], "properties": {
        "a": {"type": "array", "nullable": true, "items": {"type": "string"}},
        "b": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"c": {"type": "string"}}},
    }});
    let documents = documents(spec.clone());
    let name = "com.example.a.v1.Widget";
    let lowered = json!({"type": "object", "required": ["b"], "properties": {
        "a": {},
        "b": {"x-kubernetes-preserve-unknown-fields": true},
    }});
    assert_eq!(read(&documents, V2)["definitions"][name]["properties"]["spec"], lowered);
    assert_eq!(
        read(&documents, "/openapi/v3/apis/a.example.com/v1")["components"]["schemas"][name]["properties"]["spec"],
        spec
    );
}

#[test]
fn a_link_changes_with_its_schema() {
    let [first, second] = ["string", "integer"].map(|kind| read(&documents(json!({"type": kind})), V3)["paths"].take());
    assert_ne!(first["apis/a.example.com/v1"], second["apis/a.example.com/v1"]);
    assert_eq!(first["api/v1"], second["api/v1"]);
}

#[test]
fn protobuf_is_given_to_those_who_ask() {
    let documents = documents(json!({}));
    let document = documents.get(V2, "application/com.github.proto-openapi.spec.v2@v1.0+protobuf").unwrap();
    assert_eq!(document.media_type, PROTOBUF);
    assert_eq!(Reader::last(&document.bytes, 1).unwrap().bytes().unwrap(), b"2.0");
}

#[test]
fn a_definition_cannot_replace_a_built_in_schema() {
    let plain = read(&documents(json!({})), V2);
    for (api_version, kind, name) in [
        ("core.api.k8s.io/v1", "Pod", "io.k8s.api.core.v1.Pod"),
        ("storage.api.k8s.io/v1", "StorageClass", "io.k8s.api.storage.v1.StorageClass"),
        (
            "meta.apis.pkg.apimachinery.k8s.io/v1",
            "ObjectMeta",
            "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta",
        ),
    ] {
        let definitions =
            read(&documents_with(api_version, kind, json!({"type": "integer"})), V2)["definitions"].take();
        assert_eq!(definitions[name], plain["definitions"][name]);
        assert_eq!(definitions[format!("{name}_v2")]["properties"]["spec"], json!({"type": "integer"}));
    }
}

#[test]
fn no_list_of_parameters_is_empty() {
    let document = read(&documents(json!({})), "/openapi/v3/api/v1");
    assert!(document["paths"].entries().count() > 10);
    for (path, item) in document["paths"].entries() {
        for holder in item.entries().map(|(_, operation)| operation).chain([item]) {
            assert_ne!(holder["parameters"], json!([]), "{path}");
        }
    }
}

#[test]
fn the_values_of_an_enum_keep_their_spaces() {
    let document = read(&documents(json!({})), "/openapi/v3/apis/certificates.k8s.io/v1");
    let spec = &document["components"]["schemas"]["io.k8s.api.certificates.v1.CertificateSigningRequestSpec"];
    let usages = spec["properties"]["usages"]["items"]["enum"].items();
    assert_eq!(usages.len(), 23);
    assert!(usages.contains(&json!("client auth")));
}
