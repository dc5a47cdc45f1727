//! Derives a declared type from the structural OpenAPI schema of a custom resource.
//!
//! The sizes are exactly upstream's, because the cost estimates that follow from them decide which definitions are
//! valid.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Form, ListType, MAX_CONTENT_BYTES, Type, json_bytes};

/// `maxLength` counts characters, each of which takes up to this many bytes.
const MAX_BYTES_PER_CHARACTER: u64 = 4;
/// The size that upstream assumes for the longest duration.
const MAX_DURATION_BYTES: u64 = 32;

impl Type {
    /// The type of the values of a structural schema, or `None` if the schema does not say what they are.
    ///
    /// `is_resource_root` is for the schema of a whole resource, in which `apiVersion`, `kind`, `metadata.name` and
    /// `metadata.generateName` can be read even if the schema leaves them out.
    pub fn from_schema(schema: &Value, is_resource_root: bool) -> Option<Self> {
        convert(schema, is_resource_root, "selfType")
    }
}

/// `path` is the name that the type gets if it is an object, such as `selfType.spec.ports.@idx`.
fn convert(schema: &Value, is_resource_root: bool, path: &str) -> Option<Type> {
    if schema["x-kubernetes-int-or-string"] == true {
        return Some(Type::dynamic().with_max_size(max_string_bytes(schema).unwrap_or(MAX_CONTENT_BYTES)));
    }
    match schema["type"].as_str()? {
        "boolean" => Some(Type::bool()),
        "integer" => Some(Type::int()),
        "number" => Some(Type::double()),
        "string" => Some(convert_string(schema)),
        "array" => convert_list(schema, path),
        "object" if schema["additionalProperties"].is_object() => convert_map(schema, path),
        "object" => {
            let is_resource = is_resource_root || schema["x-kubernetes-embedded-resource"] == true;
            Some(convert_object(schema, is_resource, path))
        }
        _ => None,
    }
}

fn convert_child(schema: &Value, parent_path: &str, segment: &str) -> Option<Type> {
    convert(schema, false, &format!("{parent_path}.{segment}"))
}

fn convert_string(schema: &Value) -> Type {
    match schema["format"].as_str() {
        Some("byte") => {
            Type::new(Form::Bytes, limit(schema, "maxLength").unwrap_or(MAX_CONTENT_BYTES), json_bytes(r#""""#))
        }
        Some("duration") => Type::new(Form::Duration, MAX_DURATION_BYTES, json_bytes(r#""0""#)),
        Some("date") => {
            let date_bytes = json_bytes(r#""2000-01-01""#);
            Type::new(Form::Timestamp, date_bytes, date_bytes)
        }
        Some("date-time") => Type::timestamp(),
        _ => {
            let longest_choice = || strings(&schema["enum"]).map(|choice| choice.len() as u64).max();
            let max_bytes = max_string_bytes(schema).or_else(longest_choice).unwrap_or(MAX_CONTENT_BYTES);
            Type::string().with_max_size(max_bytes)
        }
    }
}

fn convert_list(schema: &Value, path: &str) -> Option<Type> {
    let list_type = match schema["x-kubernetes-list-type"].as_str() {
        Some("set") => ListType::Set,
        Some("map") => ListType::Map { keys: strings(&schema["x-kubernetes-list-map-keys"]).map(Into::into).collect() },
        _ => ListType::Atomic,
    };
    let items = convert_child(&schema["items"], path, "@idx")?;
    Some(Type::list_with(items, list_type, limit(schema, "maxItems")))
}

fn convert_map(schema: &Value, path: &str) -> Option<Type> {
    let map = Type::map(convert_child(&schema["additionalProperties"], path, "@elem")?);
    match limit(schema, "maxProperties") {
        Some(max_entries) => Some(map.with_max_size(max_entries)),
        None => Some(map),
    }
}

fn convert_object(schema: &Value, is_resource: bool, path: &str) -> Type {
    let properties = &schema["properties"];
    let mut fields = BTreeMap::new();
    for (name, property) in properties.as_object().into_iter().flatten() {
        // A property without a type cannot be read by an expression.
        if let Some(field) = convert_child(property, path, name) {
            fields.insert(name.clone(), field);
        }
    }

    if is_resource && !declares_resource_fields(properties) {
        let metadata_fields = [("name", Type::string()), ("generateName", Type::string())];
        fields.insert("metadata".to_owned(), Type::object(&format!("{path}.metadata"), metadata_fields));
        fields.insert("kind".to_owned(), Type::string());
        fields.insert("apiVersion".to_owned(), Type::string());
    }

    // The shortest JSON has just the required fields that have no default.
    let mut min_json_bytes = json_bytes("{}");
    for name in strings(&schema["required"]) {
        if properties[name]["default"].is_null()
            && let Some(field) = fields.get(name)
        {
            let entry_bytes = name.len() as u64 + json_bytes(r#""":,"#) + field.min_json_bytes();
            min_json_bytes = min_json_bytes.saturating_add(entry_bytes);
        }
    }
    // The cap keeps the sums of enclosing types from overflowing.
    Type::new(Form::Object { name: path.to_owned(), fields }, 0, min_json_bytes.min(u32::MAX.into()))
}

/// Whether a schema itself declares all the fields that every resource has.
fn declares_resource_fields(properties: &Value) -> bool {
    let metadata = &properties["metadata"]["properties"];
    [&properties["kind"], &properties["apiVersion"], &metadata["name"], &metadata["generateName"]]
        .iter()
        .all(|property| property["type"] == "string")
}

fn max_string_bytes(schema: &Value) -> Option<u64> {
    limit(schema, "maxLength").map(|characters| characters.saturating_mul(MAX_BYTES_PER_CHARACTER))
}

/// The value of a keyword such as `maxItems`. A negative one counts as zero.
fn limit(schema: &Value, keyword: &str) -> Option<u64> {
    schema[keyword].as_i64().map(|limit| limit.max(0).unsigned_abs())
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}
