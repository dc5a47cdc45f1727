//! Whether a schema is structural: it gives every field a type outside `allOf`, `anyOf`, `oneOf` and `not`, and within
//! those it only constrains values.

use keelson_kinds::common::FieldRef;
use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::crd::schema::{
    EMBEDDED, INT_OR_STRING, JUNCTORS, LIST_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE, RULES, any_within,
};

/// What gives structure, and so may not be said within a junctor, with what a cause says that it must be instead.
const STRUCTURE: [(&str, &str); 13] = [
    ("type", "empty"),
    ("additionalProperties", "undefined"),
    ("default", "undefined"),
    ("title", "empty"),
    ("description", "empty"),
    ("nullable", "false"),
    (PRESERVE, "false"),
    (EMBEDDED, "false"),
    (INT_OR_STRING, "false"),
    (LIST_KEYS, "empty"),
    (LIST_TYPE, "undefined"),
    (MAP_TYPE, "undefined"),
    (RULES, "empty"),
];

/// A keyword that rules out any further look at a schema's structure.
pub fn unsupported(root: &Value) -> Option<&'static str> {
    let mut found = None;
    any_within(root, &mut |schema| {
        let keywords = ["id", "$schema", "$ref", "patternProperties", "dependencies", "additionalItems", "definitions"];
        found = (keywords.into_iter().find(|key| schema.get(key).is_some_and(|value| value != "")))
            .or(schema["items"].is_array().then_some("items"))
            .or((schema[PRESERVE] == false).then_some(PRESERVE));
        found.is_some()
    });
    found
}

pub fn holds(root: &Value) -> bool {
    if unsupported(root).is_some() {
        return false;
    }
    let mut errors = FieldErrors::default();
    check(FieldRef::new(root, ""), &mut errors);
    errors.is_empty()
}

pub fn check(root: FieldRef, errors: &mut FieldErrors) {
    check_schema(root, "at the root", errors);
    if root.get("additionalProperties").is_some() {
        errors.forbidden(root.field("additionalProperties"), "must not be used at the root");
    }
    if root["type"].as_str().is_some_and(|kind| kind != "object") {
        errors.invalid(root.field("type"), root["type"].text(), "must be object at the root");
    }
    if root[EMBEDDED] != true {
        check_resource_fields(root, errors);
    }
    if let Some(metadata) = root.field("properties").key("metadata").present() {
        let only_names = metadata["properties"].entries().all(|(name, _)| name == "name" || name == "generateName");
        let harmless = ["type", "default", "properties", "example", "externalDocs"];
        if !(only_names && metadata.entries().all(|(key, _)| harmless.contains(&key.as_str()))) {
            errors.forbidden(
                metadata,
                "must not specify anything other than name and generateName, but metadata is implicitly specified",
            );
        }
    }
    each_alternative(root, &mut |alternative| check_declared(alternative, root, errors));
}

fn check_schema(schema: FieldRef, role: &str, errors: &mut FieldErrors) {
    let kind = schema.field("type");
    let flag = |key: &str| schema[key] == true;
    match schema.field("items").present() {
        Some(items) => check_schema(items, "for specified array items", errors),
        None if *kind == "array" => errors.required(schema.field("items"), "must be specified"),
        None => {}
    }
    let properties = schema.field("properties");
    let others = schema.field("additionalProperties");
    let fields = properties.value.entries().map(|(name, _)| properties.key(name));
    for field in fields.chain(others.is_object().then_some(others)) {
        check_schema(field, "for specified object fields", errors);
    }
    for key in [PRESERVE, EMBEDDED].into_iter().filter(|key| flag(key) && flag(INT_OR_STRING)) {
        errors.invalid(schema.field(key), true, "must be false if x-kubernetes-int-or-string is true");
    }
    check_pattern(schema, errors);
    check_alternatives(schema, is_int_or_string(&schema), is_int_or_string(&schema["allOf"][0]), errors);
    if flag(EMBEDDED) {
        super::keywords::demand(kind, "object", "if x-kubernetes-embedded-resource is true", errors);
        check_resource_fields(schema, errors);
        if !others.is_null() {
            errors.forbidden(others, "must not be used if x-kubernetes-embedded-resource is set");
        }
        if properties.is_null() && !flag(PRESERVE) {
            errors.required(
                properties,
                "must not be empty if x-kubernetes-embedded-resource is true without \
                 x-kubernetes-preserve-unknown-fields",
            );
        }
    } else if kind.is_null() && !flag(INT_OR_STRING) && !flag(PRESERVE) {
        errors.required(kind, format!("must not be empty {role}"));
    }
}

fn check_resource_fields(resource: FieldRef, errors: &mut FieldErrors) {
    let properties = resource.field("properties");
    for (name, wanted) in [("kind", "string"), ("apiVersion", "string"), ("metadata", "object")] {
        if let Some(field) = properties.key(name).present().filter(|field| field["type"] != wanted) {
            errors.invalid(field.field("type"), field["type"].text(), format!("must be {wanted}"));
        }
    }
}

/// The one use of `type` that a junctor is allowed.
fn is_int_or_string(schema: &Value) -> bool {
    let only = |choice: &Value, kind: &str| {
        choice["type"] == kind
            && choice.entries().all(|(key, value)| {
                matches!(key.as_str(), "type" | "example" | "externalDocs")
                    || key == "additionalProperties" && *value == false
            })
    };
    matches!(schema["anyOf"].items(), [first, second] if only(first, "integer") && only(second, "string"))
}

fn check_pattern(schema: FieldRef, errors: &mut FieldErrors) {
    if let Some(Err(why)) = schema["pattern"].as_str().map(keelson_cel::Regex::new) {
        let why = format!("must be a valid regular expression, but isn't: {why}");
        errors.invalid(schema.field("pattern"), schema["pattern"].text(), &why);
    }
}

fn each_alternative(schema: FieldRef, visit: &mut dyn FnMut(FieldRef)) {
    for list in JUNCTORS.map(|key| schema.field(key)) {
        list.elements().for_each(&mut *visit);
    }
    schema.field("not").present().into_iter().for_each(visit);
}

/// The flags spare the schema's own `anyOf`, and that of the first in its `allOf`.
fn check_alternatives(schema: FieldRef, spare_own: bool, spare_first: bool, errors: &mut FieldErrors) {
    for list in JUNCTORS
        .into_iter()
        .filter(|key| !(spare_own && *key == "anyOf"))
        .map(|key| (key, schema.field(key)))
    {
        for (index, alternative) in list.1.elements().enumerate() {
            check_constraint(alternative, spare_first && (list.0, index) == ("allOf", 0), errors);
        }
    }
    if let Some(negated) = schema.field("not").present() {
        check_constraint(negated, false, errors);
    }
}

fn check_constraint(schema: FieldRef, spare_any_of: bool, errors: &mut FieldErrors) {
    check_pattern(schema, errors);
    check_alternatives(schema, spare_any_of, false, errors);
    let properties = schema.field("properties");
    let fields = properties.value.entries().map(|(name, _)| properties.key(name));
    fields
        .chain(schema.field("items").present())
        .for_each(|inner| check_constraint(inner, false, errors));
    for (key, instead) in STRUCTURE.into_iter().filter(|(key, _)| schema.get(key).is_some()) {
        if !(key == "additionalProperties" && schema[key] == false) {
            errors.forbidden(schema.field(key), format_args!("must be {instead} to be structural"));
        }
    }
    if let Some(metadata) = properties.key("metadata").present() {
        errors.forbidden(metadata, "must not be specified in a nested context");
    }
}

/// What a constraint speaks of must be declared. Upstream asks this only of the junctors at the root.
fn check_declared(constraint: FieldRef, structure: FieldRef, errors: &mut FieldErrors) {
    if structure.is_null() {
        return errors.required(structure, format!("because it is defined in {constraint}"));
    }
    each_alternative(constraint, &mut |alternative| check_declared(alternative, structure, errors));
    if let Some(items) = constraint.field("items").present() {
        check_declared(items, structure.field("items"), errors);
    }
    let constrained = constraint.field("properties");
    let declared = structure.field("properties");
    for (name, _) in constrained.value.entries() {
        check_declared(constrained.key(name), declared.key(name), errors);
    }
}
