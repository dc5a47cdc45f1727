//! Whether a schema is structural: it gives every field a type outside `allOf`, `anyOf`, `oneOf` and `not`, and within
//! those it only constrains values.

use keelson_kinds::common::Place;
use keelson_model::Fields;
use keelson_model::status::Causes;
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
    let mut causes = Causes::default();
    check(Place::new(root, ""), &mut causes);
    causes.is_empty()
}

pub fn check(root: Place, causes: &mut Causes) {
    check_schema(root, "at the root", causes);
    if root.get("additionalProperties").is_some() {
        causes.forbidden(root.field("additionalProperties"), "must not be used at the root");
    }
    if root["type"].as_str().is_some_and(|kind| kind != "object") {
        causes.invalid(root.field("type"), root["type"].text(), "must be object at the root");
    }
    if root[EMBEDDED] != true {
        check_resource_fields(root, causes);
    }
    if let Some(metadata) = root.field("properties").key("metadata").present() {
        let only_names = metadata["properties"].entries().all(|(name, _)| name == "name" || name == "generateName");
        let harmless = ["type", "default", "properties", "example", "externalDocs"];
        if !(only_names && metadata.entries().all(|(key, _)| harmless.contains(&key.as_str()))) {
            causes.forbidden(
                metadata,
                "must not specify anything other than name and generateName, but metadata is implicitly specified",
            );
        }
    }
    each_alternative(root, &mut |alternative| check_declared(alternative, root, causes));
}

fn check_schema(schema: Place, role: &str, causes: &mut Causes) {
    let kind = schema.field("type");
    let flag = |key: &str| schema[key] == true;
    match schema.field("items").present() {
        Some(items) => check_schema(items, "for specified array items", causes),
        None if *kind == "array" => causes.required(schema.field("items"), "must be specified"),
        None => {}
    }
    let properties = schema.field("properties");
    let others = schema.field("additionalProperties");
    let fields = properties.value.entries().map(|(name, _)| properties.key(name));
    for field in fields.chain(others.is_object().then_some(others)) {
        check_schema(field, "for specified object fields", causes);
    }
    for key in [PRESERVE, EMBEDDED].into_iter().filter(|key| flag(key) && flag(INT_OR_STRING)) {
        causes.invalid(schema.field(key), true, "must be false if x-kubernetes-int-or-string is true");
    }
    check_pattern(schema, causes);
    check_alternatives(schema, is_int_or_string(&schema), is_int_or_string(&schema["allOf"][0]), causes);
    if flag(EMBEDDED) {
        super::keywords::demand(kind, "object", "if x-kubernetes-embedded-resource is true", causes);
        check_resource_fields(schema, causes);
        if !others.is_null() {
            causes.forbidden(others, "must not be used if x-kubernetes-embedded-resource is set");
        }
        if properties.is_null() && !flag(PRESERVE) {
            causes.required(
                properties,
                "must not be empty if x-kubernetes-embedded-resource is true without \
                 x-kubernetes-preserve-unknown-fields",
            );
        }
    } else if kind.is_null() && !flag(INT_OR_STRING) && !flag(PRESERVE) {
        causes.required(kind, format!("must not be empty {role}"));
    }
}

fn check_resource_fields(resource: Place, causes: &mut Causes) {
    let properties = resource.field("properties");
    for (name, wanted) in [("kind", "string"), ("apiVersion", "string"), ("metadata", "object")] {
        if let Some(field) = properties.key(name).present().filter(|field| field["type"] != wanted) {
            causes.invalid(field.field("type"), field["type"].text(), format!("must be {wanted}"));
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

fn check_pattern(schema: Place, causes: &mut Causes) {
    if let Some(Err(why)) = schema["pattern"].as_str().map(keelson_cel::regex) {
        let why = format!("must be a valid regular expression, but isn't: {why}");
        causes.invalid(schema.field("pattern"), schema["pattern"].text(), &why);
    }
}

fn each_alternative(schema: Place, visit: &mut dyn FnMut(Place)) {
    for list in JUNCTORS.map(|key| schema.field(key)) {
        list.each().for_each(&mut *visit);
    }
    schema.field("not").present().into_iter().for_each(visit);
}

/// The flags spare the schema's own `anyOf`, and that of the first in its `allOf`.
fn check_alternatives(schema: Place, spare_own: bool, spare_first: bool, causes: &mut Causes) {
    for list in JUNCTORS
        .into_iter()
        .filter(|key| !(spare_own && *key == "anyOf"))
        .map(|key| (key, schema.field(key)))
    {
        for (index, alternative) in list.1.each().enumerate() {
            check_constraint(alternative, spare_first && (list.0, index) == ("allOf", 0), causes);
        }
    }
    if let Some(negated) = schema.field("not").present() {
        check_constraint(negated, false, causes);
    }
}

fn check_constraint(schema: Place, spare_any_of: bool, causes: &mut Causes) {
    check_pattern(schema, causes);
    check_alternatives(schema, spare_any_of, false, causes);
    let properties = schema.field("properties");
    let fields = properties.value.entries().map(|(name, _)| properties.key(name));
    fields
        .chain(schema.field("items").present())
        .for_each(|inner| check_constraint(inner, false, causes));
    for (key, instead) in STRUCTURE.into_iter().filter(|(key, _)| schema.get(key).is_some()) {
        if !(key == "additionalProperties" && schema[key] == false) {
            causes.forbidden(schema.field(key), format_args!("must be {instead} to be structural"));
        }
    }
    if let Some(metadata) = properties.key("metadata").present() {
        causes.forbidden(metadata, "must not be specified in a nested context");
    }
}

/// What a constraint speaks of must be declared. Upstream asks this only of the junctors at the root.
fn check_declared(constraint: Place, structure: Place, causes: &mut Causes) {
    if structure.is_null() {
        return causes.required(structure, format!("because it is defined in {constraint}"));
    }
    each_alternative(constraint, &mut |alternative| check_declared(alternative, structure, causes));
    if let Some(items) = constraint.field("items").present() {
        check_declared(items, structure.field("items"), causes);
    }
    let constrained = constraint.field("properties");
    let declared = structure.field("properties");
    for (name, _) in constrained.value.entries() {
        check_declared(constrained.key(name), declared.key(name), causes);
    }
}
