//! The schemas of custom kinds, as they are published.
//!
//! v2 has no nulls and no alternatives, and kubectl validates against it. So whatever it cannot say is left unsaid,
//! lest kubectl refuse a valid object.

use keelson_kinds::Kind;
use keelson_model::ValueExt;
use serde_json::{Value, json};

use crate::openapi::Dialect;
use crate::openapi::schemas::{PLAIN_LIST, PLAIN_OBJECT, Schemas, group_version_kind, require};

const PRESERVES: &str = "x-kubernetes-preserve-unknown-fields";

/// Adds a kind and its list, and gives references to both.
pub fn add(kind: &Kind, schema: &Value, schemas: &mut Schemas) -> [Value; 2] {
    let package = Vec::from_iter(kind.group().rsplit('.').chain([kind.version()])).join(".");
    let define = |schemas: &mut Schemas, name: &str, mut schema: Value| {
        schema.set("x-kubernetes-group-version-kind", [group_version_kind(&kind.names.api_version, name)]);
        schemas.define_custom(format!("{package}.{name}"), schema)
    };
    let mut object = json!({"type": "object"});
    if schema.is_object() && (schemas.dialect == Dialect::V3 || schema[PRESERVES] != true) {
        object = schema.clone();
        publish(&mut object, schemas);
        add_resource_fields(&mut object, "ObjectMeta", schemas);
    }
    let selectable = Vec::from_iter(kind.selectable.iter().map(|field| json!({"fieldPath": field.name})));
    object.set("x-kubernetes-selectable-fields", (!selectable.is_empty()).then_some(selectable));
    let object = define(schemas, &kind.names.kind, object);

    let mut list =
        json!({"type": "object", "required": ["items"], "properties": {"items": {"type": "array", "items": object}}});
    add_resource_fields(&mut list, "ListMeta", schemas);
    let usual = format!("{}List", kind.names.kind);
    let list_kind = kind.names.facts.get("listKind").unwrap_or(&usual);
    list.set("description", format!("{list_kind} is a list of {}", kind.names.kind));
    list["properties"]["items"].set("description", format!("List of {}.", kind.names.plural));
    [object, define(schemas, list_kind, list)]
}

fn add_resource_fields(object: &mut Value, metadata: &str, schemas: &mut Schemas) {
    let reference = schemas.meta(metadata);
    schemas.add_type_fields(object);
    object["properties"]["metadata"] = schemas.extensible(reference);
    let model = if metadata == "ListMeta" { PLAIN_LIST } else { PLAIN_OBJECT };
    object["properties"]["metadata"].set("description", schemas.description(model, "metadata"));
}

fn publish(schema: &mut Value, schemas: &mut Schemas) {
    if !schema.is_object() {
        return;
    }
    if !schema["properties"].is_object() {
        schema.take_field("properties");
    }
    let is_v2 = schemas.dialect == Dialect::V2;
    if is_v2 {
        lower(schema);
    } else if schema["x-kubernetes-int-or-string"] == true && schema["allOf"].is_null() {
        schema.set_default("anyOf", json!([{"type": "integer"}, {"type": "string"}]));
    }
    for key in ["items", "additionalProperties"] {
        schema.get_mut(key).into_iter().for_each(|child| publish(child, schemas));
    }
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    properties.into_iter().flatten().for_each(|(_, child)| publish(child, schemas));
    if schema["x-kubernetes-embedded-resource"] == true && !(is_v2 && schema[PRESERVES] == true) {
        add_resource_fields(schema, "ObjectMeta", schemas);
        ["kind", "apiVersion"].iter().for_each(|name| require(schema, name));
    }
}

fn lower(schema: &mut Value) {
    let may_be_null = |name: &Value| {
        schema["properties"][name.text()]["nullable"] == true || schema["additionalProperties"]["nullable"] == true
    };
    let required = Vec::from_iter(schema["required"].items().iter().filter(|name| !may_be_null(name)).cloned());
    schema.set("required", (!required.is_empty()).then_some(required));
    let nullable = schema.take_field("nullable") == true;
    let mut unsaid = vec!["allOf", "anyOf", "oneOf", "not", "default"];
    if nullable || schema[PRESERVES] == true {
        unsaid.extend(["items", "properties"]);
        unsaid.extend((nullable || matches!(schema["type"].text(), "object" | "array")).then_some("type"));
    }
    for key in unsaid {
        schema.take_field(key);
    }
}
