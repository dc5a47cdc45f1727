//! Turns a client's document into an object of a built-in kind, as decoding into a Go struct would.
//!
//! After [`coerce`] has succeeded:
//! - Every field is in the schema and has the schema's type.
//! - No field of a struct is null, and none holds a zero value that Go's JSON omits.
//! - Quantities, times, bytes and numbers have their canonical spelling.
//!
//! Defaults and validation are left to the kinds. Custom resources are pruned by their own schemas, elsewhere.

mod bytes;
mod error;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Number, Value};

use crate::schema::{NestedSchema, Omit, Struct, Type};
use crate::strict_errors::MAX_KEY_CHARACTERS;
use crate::time::Time;
use crate::value_ext::{MAX_DEPTH, depth};
use crate::{DecodeError, FieldPath, Quantity, StrictErrors};
use error::{CoerceError, go_struct_name, go_type_name};

pub use bytes::decode_bytes;
pub use error::json_type;

/// How deep a JSON schema may lie in its document. It leaves room for a list around the document below serde_json's
/// limit of 128 levels.
pub(crate) const MAX_SCHEMA_DEPTH: usize = 116;

/// The keywords at the root of a CustomResourceDefinition's schema that are kept even when they are empty.
///
/// Validation forbids them in a version that has the `status` subresource, so it must see that they were given.
pub const KEPT_EMPTY_AT_ROOT: [&str; 8] = [
    "allOf",
    "anyOf",
    "oneOf",
    "enum",
    "definitions",
    "dependencies",
    "patternProperties",
    "x-kubernetes-list-map-keys",
];

/// The error is boxed to keep the result small, since every value of every request returns one.
type CoerceResult<T = ()> = Result<T, Box<CoerceError>>;

/// Coerces `value` to the struct `schema` in place. Unknown fields are pruned and recorded in `strict_errors`.
///
/// The error describes the first value that has the wrong type or spelling.
pub fn coerce(value: &mut Value, schema: &Struct, strict_errors: &mut StrictErrors) -> Result<(), DecodeError> {
    let Value::Object(fields) = value else {
        return Err(DecodeError::from_display(CoerceError::type_mismatch(value, go_struct_name(schema))));
    };
    coerce_struct(fields, schema, &FieldPath::ROOT, strict_errors).map_err(DecodeError::from_display)?;
    strict_errors.restore_source_order(schema);
    Ok(())
}

/// Spells the numbers of free-form JSON as Go does once it has read them, so that `1.0` becomes `1`.
pub fn normalize_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if !number.is_i64() => *value = normalize_float(number.as_f64().unwrap_or_default()),
        Value::Array(items) => items.iter_mut().for_each(normalize_numbers),
        Value::Object(fields) => fields.values_mut().for_each(normalize_numbers),
        _ => {}
    }
}

/// The JSON value of a float: an integer if Go would print it as one that fits 64 bits, and otherwise the float.
pub(crate) fn normalize_float(number: f64) -> Value {
    // A cast would give other digits. Go, like Rust, prints the shortest digits that identify the float, then zeros.
    number.to_string().parse::<i64>().map_or(number.into(), Value::from)
}

/// After an error, this still prunes the struct's other fields, but no longer descends into them.
fn coerce_struct(
    fields: &mut Map<String, Value>,
    schema: &Struct,
    struct_path: &FieldPath,
    strict_errors: &mut StrictErrors,
) -> CoerceResult {
    let mut result = Ok(());
    fields.retain(|name, value| {
        let path = FieldPath::Field(struct_path, name);
        let (value_type, omits_zero) = match schema.field(name) {
            Some(field) => (&field.value, !field.pointer && field.omit != Omit::Never),
            None if schema.is_type_meta_field(name) => (&Type::String, true),
            None => {
                strict_errors.add_unknown(&path);
                return false;
            }
        };
        if !value.is_null() && result.is_ok() {
            result = coerce_value(value, value_type, &path, strict_errors).map_err(|error| error.within(schema, name));
        }
        let is_omitted_zero = omits_zero && is_zero(value, value_type) && !is_kept_when_empty(&path);
        !value.is_null() && !is_omitted_zero
    });
    result
}

fn coerce_value(
    value: &mut Value,
    value_type: &Type,
    path: &FieldPath,
    strict_errors: &mut StrictErrors,
) -> CoerceResult {
    if value.is_null() {
        *value = zero_value(value_type);
    }
    match (value_type, &mut *value) {
        // These are right as they are.
        (_, Value::Null) => {}
        (Type::String | Type::IntOrString, Value::String(_)) => {}
        (Type::Bool, Value::Bool(_)) => {}
        (Type::Int64, Value::Number(number)) if number.is_i64() => {}
        (Type::Int32 | Type::IntOrString, Value::Number(number)) if is_i32(number) => {}

        // These have several spellings, of which one is stored.
        (Type::Quantity, Value::String(text)) => *text = canonical_quantity(text.trim())?,
        (Type::Quantity, other) => *value = canonical_quantity(&other.to_string())?.into(),
        (Type::Bytes, given) => *value = BASE64_STANDARD.encode(bytes::read(given)?).into(),
        (Type::Time, Value::String(text)) => {
            let time = Time::parse(text).ok_or_else(|| CoerceError::invalid_time(text, ""))?;
            *value = if time.is_zero() { Value::Null } else { time.text().into() };
        }
        (Type::MicroTime, Value::String(text)) => {
            let time = Time::parse_micro(text).ok_or_else(|| CoerceError::invalid_time(text, ".000000"))?;
            *value = if time.is_zero() { Value::Null } else { time.micro_text().into() };
        }
        (Type::Double, Value::Number(number)) => *value = normalize_float(number.as_f64().unwrap_or_default()),

        // These hold other values.
        (Type::Raw(go_name), _) => coerce_raw(value, go_name, path, strict_errors)?,
        (Type::Strings, Value::Array(items)) => coerce_items(items, &Type::String, path, strict_errors)?,
        (Type::List(item_type), Value::Array(items)) => coerce_items(items, item_type, path, strict_errors)?,
        (Type::Map(item_type), Value::Object(entries)) => {
            for (key, item) in entries {
                // Go's decoder writes a map's key into a path as it writes a field's name.
                coerce_value(item, item_type, &FieldPath::Field(path, key), strict_errors)?;
            }
        }
        (Type::Struct(schema), Value::Object(fields)) => coerce_struct(fields, schema, path, strict_errors)?,

        _ => return Err(CoerceError::type_mismatch(value, go_type_name(value_type))),
    }
    Ok(())
}

fn coerce_items(
    items: &mut [Value],
    item_type: &Type,
    path: &FieldPath,
    strict_errors: &mut StrictErrors,
) -> CoerceResult {
    for (index, item) in items.iter_mut().enumerate() {
        coerce_value(item, item_type, &FieldPath::Index(path, index), strict_errors)?;
    }
    Ok(())
}

/// Coerces a value of [`Type::Raw`]. Its schema does not bound how deep it nests, so the depth is checked here.
fn coerce_raw(value: &mut Value, go_name: &str, path: &FieldPath, strict_errors: &mut StrictErrors) -> CoerceResult {
    match go_name {
        "JSON" if path.depth() + depth(value) <= MAX_SCHEMA_DEPTH => {
            normalize_numbers(value);
            Ok(())
        }
        "FieldsV1" | "RawExtension" if depth(value) <= MAX_DEPTH => Ok(()),
        // A free-form value that is too deep for the arms above has no nested schema, and so gets the error below.
        _ => match NestedSchema::named(go_name) {
            Some(nested) if path.depth() < MAX_SCHEMA_DEPTH => coerce_nested_schema(value, nested, path, strict_errors),
            _ => Err(Box::new(CoerceError::TooDeep { path: path.with_name_limit(MAX_KEY_CHARACTERS).to_string() })),
        },
    }
}

fn coerce_nested_schema(
    value: &mut Value,
    nested: NestedSchema,
    path: &FieldPath,
    strict_errors: &mut StrictErrors,
) -> CoerceResult {
    let schema = NestedSchema::schema();
    // Go decodes the unions with custom code, which does not report the unknown fields inside them.
    let unreported = &mut StrictErrors::default();
    match (nested, &mut *value) {
        (NestedSchema::Schema, Value::Object(fields)) => coerce_struct(fields, schema, path, strict_errors),
        (NestedSchema::Schema, _) => Err(CoerceError::type_mismatch(value, go_struct_name(schema))),
        (_, Value::Object(fields)) => coerce_struct(fields, schema, path, unreported),
        (NestedSchema::OrBool, Value::Bool(_)) => Ok(()),
        (NestedSchema::OrBool, _) => Err(Box::new(CoerceError::NeitherBoolNorSchema)),
        (NestedSchema::OrArray, Value::Array(items)) if !items.is_empty() => {
            coerce_items(items, &Type::Raw("JSONSchemaProps"), path, unreported)
        }
        (NestedSchema::OrStrings, Value::Array(items)) if !items.is_empty() => {
            coerce_items(items, &Type::String, path, unreported)
        }
        // An empty list, or a value of any other type, counts as absent and is no error.
        (NestedSchema::OrArray | NestedSchema::OrStrings, _) => {
            *value = Value::Null;
            Ok(())
        }
    }
}

fn canonical_quantity(text: &str) -> CoerceResult<String> {
    Quantity::canonical(text).ok_or_else(|| Box::new(CoerceError::InvalidQuantity(Quantity::parse_error_message(text))))
}

fn is_i32(number: &Number) -> bool {
    number.as_i64().is_some_and(|number| i32::try_from(number).is_ok())
}

/// Whether Go's `omitempty` would leave the value out.
fn is_zero(value: &Value, value_type: &Type) -> bool {
    match (value_type, value) {
        (Type::String | Type::Bytes, Value::String(text)) => text.is_empty(),
        (Type::Bool, Value::Bool(flag)) => !flag,
        (Type::Int32 | Type::Int64, number) => number == 0,
        (Type::List(_) | Type::Strings, Value::Array(items)) => items.is_empty(),
        (Type::Map(_), Value::Object(entries)) => entries.is_empty(),
        _ => false,
    }
}

/// Whether an empty value at this path means something else than an absent one.
fn is_kept_when_empty(path: &FieldPath) -> bool {
    use FieldPath::Field;
    match path {
        // An empty list of managed fields asks for them to be cleared.
        Field(_, "managedFields") => true,
        Field(Field(Field(_, "schema"), "openAPIV3Schema"), keyword) => KEPT_EMPTY_AT_ROOT.contains(keyword),
        _ => false,
    }
}

/// The value that a null stands for as an item of a list or a map.
fn zero_value(value_type: &Type) -> Value {
    match value_type {
        Type::String | Type::Bytes => "".into(),
        Type::Bool => false.into(),
        Type::Int32 | Type::Int64 | Type::Double | Type::IntOrString => 0.into(),
        Type::Quantity => "0".into(),
        Type::Map(_) | Type::Struct(_) | Type::Raw("JSONSchemaProps") => Map::new().into(),
        Type::Time | Type::MicroTime | Type::Raw(_) | Type::Strings | Type::List(_) => Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::table;

    fn coerced(name: &str, mut value: Value) -> Result<(Value, Vec<String>), String> {
        let mut strict_errors = StrictErrors::default();
        coerce(&mut value, table::named(name).unwrap(), &mut strict_errors).map_err(|error| error.0)?;
        Ok((value, strict_errors.messages))
    }

    #[test]
    fn zeros_are_dropped_unless_they_are_pointers_and_names_are_case_sensitive() {
        let given = json!({
            "metadata": {"name": "", "Name": "a", "labels": {}, "creationTimestamp": "2020-01-01T01:00:00.5+01:00"},
            "immutable": false, "data": {"k": null}, "binaryData": {"k": "M\nR=="},
        });
        let expected = json!({
            "metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"},
            "immutable": false, "data": {"k": ""}, "binaryData": {"k": "MQ=="},
        });
        let strict_errors = vec![r#"unknown field "metadata.Name""#.to_owned()];
        assert_eq!(coerced("core.v1.ConfigMap", given), Ok((expected, strict_errors)));
    }

    #[test]
    fn a_wrong_type_is_named_as_go_names_it() {
        let error_for = |container| coerced("core.v1.Pod", json!({"spec": {"containers": [container]}})).unwrap_err();
        for (container, found, field) in [
            (json!({"command": "x"}), "string", "Container.spec.containers.command of type []string"),
            (json!({"ports": {}}), "object", "Container.spec.containers.ports of type []v1.ContainerPort"),
            (json!({"env": [{"value": 1}]}), "number", "EnvVar.spec.containers.env.value of type string"),
            (
                json!({"ports": [{"hostPort": 1.5}]}),
                "number 1.5",
                "ContainerPort.spec.containers.ports.hostPort of type int32",
            ),
            (
                json!({"livenessProbe": {"httpGet": true}}),
                "bool",
                "Probe.spec.containers.livenessProbe.httpGet of type v1.HTTPGetAction",
            ),
        ] {
            assert_eq!(error_for(container), format!("json: cannot unmarshal {found} into Go struct field {field}"));
        }
        assert_eq!(error_for(json!({"resources": {"limits": {"cpu": "1Kii"}}})), "unable to parse quantity's suffix");
    }

    #[test]
    fn a_wrong_time_is_explained() {
        let error_for = |time| coerced("coordination.v1.Lease", json!({"spec": {"renewTime": time}})).unwrap_err();
        let layout = "2006-01-02T15:04:05.000000Z07:00";
        assert_eq!(error_for("x"), format!(r#"parsing time "x" as "{layout}": cannot parse "x" as "2006""#));
        assert!(error_for("2020-01-01T00:00:00Z").ends_with(r#"cannot parse "Z" as ".000000""#));
        assert!(error_for("2020-13-01T00:00:00.000000Z").ends_with(": month out of range"));
        assert!(error_for("9999-12-31T23:59:59.000000-01:00").ends_with("out of range"));
    }

    #[test]
    fn bytes_are_base64_or_a_list_of_numbers() {
        let read = |bytes| coerced("core.v1.Secret", json!({"data": {"k": bytes}})).map(|(secret, _)| secret);
        assert_eq!(read(json!([104, 105])), Ok(json!({"data": {"k": "aGk="}})));
        assert!(
            read(json!([256]))
                .unwrap_err()
                .ends_with("number 256 into Go struct field Secret.data of type uint8")
        );
        assert_eq!(read(json!("a!b=")).unwrap_err(), "illegal base64 data at input byte 1");
        assert_eq!(read(json!("abcde")).unwrap_err(), "illegal base64 data at input byte 4");
    }
}
