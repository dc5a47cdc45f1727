//! Whether a schema is structural: it gives every field a type outside `allOf`, `anyOf`, `oneOf` and `not`, and within
//! those it only constrains values.

use keelson_kinds::common::FieldRef;
use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::keywords::require_value;
use crate::crd::schema::{
    EMBEDDED_RESOURCE, INT_OR_STRING, JUNCTORS, LIST_MAP_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE_UNKNOWN_FIELDS,
    VALIDATIONS, any_subschema,
};

/// The keywords that describe structure, each with the word for "absent" in its error.
const FORBIDDEN_IN_JUNCTORS: [(&str, &str); 13] = [
    ("type", "empty"),
    ("additionalProperties", "undefined"),
    ("default", "undefined"),
    ("title", "empty"),
    ("description", "empty"),
    ("nullable", "false"),
    (PRESERVE_UNKNOWN_FIELDS, "false"),
    (EMBEDDED_RESOURCE, "false"),
    (INT_OR_STRING, "false"),
    (LIST_MAP_KEYS, "empty"),
    (LIST_TYPE, "undefined"),
    (MAP_TYPE, "undefined"),
    (VALIDATIONS, "empty"),
];

/// The keywords with which a schema cannot be structural at all.
const UNSUPPORTED_KEYWORDS: [&str; 7] =
    ["id", "$schema", "$ref", "patternProperties", "dependencies", "additionalItems", "definitions"];

/// Which `anyOf` is exempt from the rules for junctors, because it only says that the value is an integer or a string.
#[derive(Clone, Copy, Default)]
struct ExemptAnyOf {
    /// The schema's own `anyOf`.
    own: bool,
    /// The `anyOf` of the first schema in its `allOf`.
    in_first_all_of: bool,
}

/// Finds a keyword, anywhere in `root`, that makes it pointless to check the structure any further.
pub fn unsupported_keyword(root: &Value) -> Option<&'static str> {
    let mut found = None;
    any_subschema(root, &mut |schema| {
        found = own_unsupported_keyword(schema);
        found.is_some()
    });
    found
}

fn own_unsupported_keyword(schema: &Value) -> Option<&'static str> {
    let is_used = |keyword: &&str| schema.get(keyword).is_some_and(|value| value != "");
    if let Some(keyword) = UNSUPPORTED_KEYWORDS.into_iter().find(is_used) {
        Some(keyword)
    } else if schema["items"].is_array() {
        Some("items")
    } else if schema[PRESERVE_UNKNOWN_FIELDS] == false {
        Some(PRESERVE_UNKNOWN_FIELDS)
    } else {
        None
    }
}

pub fn is_structural(root: &Value) -> bool {
    if unsupported_keyword(root).is_some() {
        return false;
    }
    let mut errors = FieldErrors::default();
    validate(FieldRef::new(root, ""), &mut errors);
    errors.is_empty()
}

/// Reports each way in which `root` is not structural. The caller has ruled out unsupported keywords.
pub fn validate(root: FieldRef, errors: &mut FieldErrors) {
    validate_structure(root, "at the root", errors);
    if root.get("additionalProperties").is_some() {
        errors.forbidden(root.field("additionalProperties"), "must not be used at the root");
    }
    if root["type"].as_str().is_some_and(|kind| kind != "object") {
        errors.invalid(root.field("type"), root["type"].text(), "must be object at the root");
    }
    if root[EMBEDDED_RESOURCE] != true {
        validate_resource_fields(root, errors);
    }
    if let Some(metadata) = root.field("properties").key("metadata").present() {
        let has_only_names = metadata["properties"].entries().all(|(name, _)| name == "name" || name == "generateName");
        let allowed = ["type", "default", "properties", "example", "externalDocs"];
        let has_only_allowed_keywords = metadata.entries().all(|(keyword, _)| allowed.contains(&keyword.as_str()));
        if !has_only_names || !has_only_allowed_keywords {
            errors.forbidden(
                metadata,
                "must not specify anything other than name and generateName, but metadata is implicitly specified",
            );
        }
    }
    visit_junctor_schemas(root, &mut |alternative| validate_declared(alternative, root, errors));
}

/// Validates a schema outside all junctors. `role` ends the message for a missing `type`.
fn validate_structure(schema: FieldRef, role: &str, errors: &mut FieldErrors) {
    let type_field = schema.field("type");
    let is_set = |key: &str| schema[key] == true;
    match schema.field("items").present() {
        Some(items) => validate_structure(items, "for specified array items", errors),
        None if *type_field == "array" => errors.required(schema.field("items"), "must be specified"),
        None => {}
    }
    let properties = schema.field("properties");
    let additional = schema.field("additionalProperties");
    for (name, _) in properties.value.entries() {
        validate_structure(properties.key(name), "for specified object fields", errors);
    }
    if additional.is_object() {
        validate_structure(additional, "for specified object fields", errors);
    }

    for key in [PRESERVE_UNKNOWN_FIELDS, EMBEDDED_RESOURCE]
        .into_iter()
        .filter(|key| is_set(key) && is_set(INT_OR_STRING))
    {
        errors.invalid(schema.field(key), true, "must be false if x-kubernetes-int-or-string is true");
    }
    validate_pattern(schema, errors);
    let exempt = ExemptAnyOf { own: is_int_or_string(&schema), in_first_all_of: is_int_or_string(&schema["allOf"][0]) };
    validate_junctors(schema, exempt, errors);

    if is_set(EMBEDDED_RESOURCE) {
        require_value(type_field, "object", "if x-kubernetes-embedded-resource is true", errors);
        validate_resource_fields(schema, errors);
        if !additional.is_null() {
            errors.forbidden(additional, "must not be used if x-kubernetes-embedded-resource is set");
        }
        if properties.is_null() && !is_set(PRESERVE_UNKNOWN_FIELDS) {
            errors.required(
                properties,
                "must not be empty if x-kubernetes-embedded-resource is true without \
                 x-kubernetes-preserve-unknown-fields",
            );
        }
    } else if type_field.is_null() && !is_set(INT_OR_STRING) && !is_set(PRESERVE_UNKNOWN_FIELDS) {
        errors.required(type_field, format!("must not be empty {role}"));
    }
}

fn validate_resource_fields(resource: FieldRef, errors: &mut FieldErrors) {
    let properties = resource.field("properties");
    for (name, expected) in [("kind", "string"), ("apiVersion", "string"), ("metadata", "object")] {
        if let Some(field) = properties.key(name).present().filter(|field| field["type"] != expected) {
            errors.invalid(field.field("type"), field["type"].text(), format!("must be {expected}"));
        }
    }
}

/// Whether a schema's `anyOf` is `[{type: integer}, {type: string}]`, the only use of `type` that a junctor may make.
fn is_int_or_string(schema: &Value) -> bool {
    let has_only_type = |alternative: &Value, kind: &str| {
        alternative["type"] == kind
            && alternative.entries().all(|(key, value)| {
                matches!(key.as_str(), "type" | "example" | "externalDocs")
                    || key == "additionalProperties" && *value == false
            })
    };
    let [first, second] = schema["anyOf"].items() else { return false };
    has_only_type(first, "integer") && has_only_type(second, "string")
}

fn validate_pattern(schema: FieldRef, errors: &mut FieldErrors) {
    if let Some(Err(error)) = schema["pattern"].as_str().map(keelson_cel::Regex::new) {
        let detail = format!("must be a valid regular expression, but isn't: {error}");
        errors.invalid(schema.field("pattern"), schema["pattern"].text(), &detail);
    }
}

fn visit_junctor_schemas(schema: FieldRef, visit: &mut dyn FnMut(FieldRef)) {
    for junctor in JUNCTORS {
        for nested in schema.field(junctor).elements() {
            visit(nested);
        }
    }
    if let Some(negated) = schema.field("not").present() {
        visit(negated);
    }
}

fn validate_junctors(schema: FieldRef, exempt: ExemptAnyOf, errors: &mut FieldErrors) {
    for junctor in JUNCTORS {
        if junctor == "anyOf" && exempt.own {
            continue;
        }
        for (index, nested) in schema.field(junctor).elements().enumerate() {
            let own = exempt.in_first_all_of && junctor == "allOf" && index == 0;
            validate_constraint(nested, ExemptAnyOf { own, in_first_all_of: false }, errors);
        }
    }
    if let Some(negated) = schema.field("not").present() {
        validate_constraint(negated, ExemptAnyOf::default(), errors);
    }
}

/// Validates a schema within a junctor, which may constrain values but not describe their structure.
fn validate_constraint(schema: FieldRef, exempt: ExemptAnyOf, errors: &mut FieldErrors) {
    validate_pattern(schema, errors);
    validate_junctors(schema, exempt, errors);
    let properties = schema.field("properties");
    for (name, _) in properties.value.entries() {
        validate_constraint(properties.key(name), ExemptAnyOf::default(), errors);
    }
    if let Some(items) = schema.field("items").present() {
        validate_constraint(items, ExemptAnyOf::default(), errors);
    }

    for (keyword, absent) in FORBIDDEN_IN_JUNCTORS {
        let Some(value) = schema.get(keyword) else { continue };
        if keyword != "additionalProperties" || *value != false {
            errors.forbidden(schema.field(keyword), format_args!("must be {absent} to be structural"));
        }
    }
    if let Some(metadata) = properties.key("metadata").present() {
        errors.forbidden(metadata, "must not be specified in a nested context");
    }
}

/// Each field or item that `constraint` mentions must also be in `structure`, outside the junctors. Upstream demands
/// this only of the junctors at the root.
fn validate_declared(constraint: FieldRef, structure: FieldRef, errors: &mut FieldErrors) {
    if structure.is_null() {
        return errors.required(structure, format!("because it is defined in {constraint}"));
    }
    visit_junctor_schemas(constraint, &mut |alternative| validate_declared(alternative, structure, errors));
    if let Some(items) = constraint.field("items").present() {
        validate_declared(items, structure.field("items"), errors);
    }
    let constrained = constraint.field("properties");
    let declared = structure.field("properties");
    for (name, _) in constrained.value.entries() {
        validate_declared(constrained.key(name), declared.key(name), errors);
    }
}
