//! The schemas of custom kinds, as they are published.
//!
//! OpenAPI v2 cannot express nulls or alternatives, and kubectl validates objects against it. So the v2 form leaves out
//! whatever it cannot express exactly, or kubectl would refuse valid objects.

use keelson_kinds::Kind;
use keelson_model::ValueExt;
use serde_json::{Value, json};

use crate::openapi::Dialect;
use crate::openapi::schemas::{
    KindReferences, Schemas, TYPICAL_LIST, TYPICAL_OBJECT, add_required, group_version_kind,
};

const PRESERVE_UNKNOWN_FIELDS: &str = "x-kubernetes-preserve-unknown-fields";

/// Adds the schemas of a custom kind and of its list.
pub fn add(kind: &Kind, schema: &Value, schemas: &mut Schemas) -> KindReferences {
    let package = Vec::from_iter(kind.group().rsplit('.').chain([kind.version()])).join(".");
    let define = |schemas: &mut Schemas, name: &str, mut schema: Value| {
        schema.set("x-kubernetes-group-version-kind", [group_version_kind(&kind.names.api_version, name)]);
        schemas.define_custom(format!("{package}.{name}"), schema)
    };
    let mut object = json!({"type": "object"});
    if schema.is_object() && (schemas.dialect == Dialect::V3 || schema[PRESERVE_UNKNOWN_FIELDS] != true) {
        object = schema.clone();
        convert(&mut object, schemas);
        add_resource_fields(&mut object, "ObjectMeta", schemas);
    }
    let selectable = Vec::from_iter(kind.selectable.iter().map(|field| json!({"fieldPath": field.name})));
    object.set("x-kubernetes-selectable-fields", (!selectable.is_empty()).then_some(selectable));
    let object = define(schemas, &kind.names.kind, object);

    let mut list =
        json!({"type": "object", "required": ["items"], "properties": {"items": {"type": "array", "items": object}}});
    add_resource_fields(&mut list, "ListMeta", schemas);
    let default_list_kind = format!("{}List", kind.names.kind);
    let list_kind = kind.names.facts.get("listKind").unwrap_or(&default_list_kind);
    list.set("description", format!("{list_kind} is a list of {}", kind.names.kind));
    list["properties"]["items"].set("description", format!("List of {}.", kind.names.plural));
    KindReferences { object, list: define(schemas, list_kind, list) }
}

/// Declares `apiVersion`, `kind` and `metadata`. The argument `metadata` is `ObjectMeta` or `ListMeta`.
fn add_resource_fields(object: &mut Value, metadata: &str, schemas: &mut Schemas) {
    let reference = schemas.meta(metadata);
    schemas.add_type_fields(object);
    object["properties"]["metadata"] = schemas.allow_siblings(reference);
    let typical_kind = if metadata == "ListMeta" { TYPICAL_LIST } else { TYPICAL_OBJECT };
    object["properties"]["metadata"].set("description", schemas.description(typical_kind, "metadata"));
}

/// Rewrites a definition's schema, and those within it, into the form that is published.
fn convert(schema: &mut Value, schemas: &mut Schemas) {
    if !schema.is_object() {
        return;
    }
    if !schema["properties"].is_object() {
        schema.take_field("properties");
    }
    let is_v2 = schemas.dialect == Dialect::V2;
    if is_v2 {
        convert_to_v2(schema);
    } else if schema["x-kubernetes-int-or-string"] == true && schema["allOf"].is_null() {
        schema.set_default("anyOf", json!([{"type": "integer"}, {"type": "string"}]));
    }
    for key in ["items", "additionalProperties"] {
        if let Some(child) = schema.get_mut(key) {
            convert(child, schemas);
        }
    }
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        for property in properties.values_mut() {
            convert(property, schemas);
        }
    }
    if schema["x-kubernetes-embedded-resource"] == true && !(is_v2 && schema[PRESERVE_UNKNOWN_FIELDS] == true) {
        add_resource_fields(schema, "ObjectMeta", schemas);
        add_required(schema, "kind");
        add_required(schema, "apiVersion");
    }
}

/// Removes from one schema what v2 cannot express.
fn convert_to_v2(schema: &mut Value) {
    let may_be_null = |name: &Value| {
        schema["properties"][name.text()]["nullable"] == true || schema["additionalProperties"]["nullable"] == true
    };
    let required = Vec::from_iter(schema["required"].items().iter().filter(|name| !may_be_null(name)).cloned());
    schema.set("required", (!required.is_empty()).then_some(required));
    let nullable = schema.take_field("nullable") == true;
    let mut removed = vec!["allOf", "anyOf", "oneOf", "not", "default"];
    if nullable || schema[PRESERVE_UNKNOWN_FIELDS] == true {
        removed.extend(["items", "properties"]);
        if nullable || matches!(schema["type"].text(), "object" | "array") {
            removed.push("type");
        }
    }
    for key in removed {
        schema.take_field(key);
    }
}
