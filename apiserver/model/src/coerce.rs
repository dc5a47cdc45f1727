//! Makes a client's document into an object of a kind: checks types, drops unknown fields, and picks one spelling.
//!
//! Afterwards every field has its schema's type, and none is null or an omitted zero.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use crate::FieldPath;
use crate::decoding::{self, Fault};
use crate::fields::{MAX_DEPTH, StrictErrors, depth};
use crate::schema::{NestedSchema, Omit, Struct, Type};
use crate::time::Time;
use crate::{DecodeError, Quantity};

/// How deep a JSON schema may lie in its document, which leaves room for a list around it below serde_json's 128.
pub(crate) const MAX_SCHEMA_DEPTH: usize = 116;

/// The keywords that the root of a definition's schema may not have beside `status`, even if they are empty.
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

type Outcome = Result<(), Box<Fault>>;

pub fn coerce(value: &mut Value, schema: &Struct, strict_errors: &mut StrictErrors) -> Result<(), DecodeError> {
    let Value::Object(fields) = value else {
        return Err(DecodeError::from_display(Fault::mismatch(value, decoding::struct_name(schema))));
    };
    coerce_struct(fields, schema, &FieldPath::ROOT, strict_errors).map_err(DecodeError::from_display)?;
    strict_errors.put_in_order(schema);
    Ok(())
}

fn coerce_struct(
    fields: &mut Map<String, Value>,
    schema: &Struct,
    path: &FieldPath,
    strict_errors: &mut StrictErrors,
) -> Outcome {
    let mut outcome = Ok(());
    fields.retain(|key, value| {
        let path = FieldPath::Field(path, key);
        let (kind, omits_zero) = match schema.field(key) {
            Some(field) => (&field.value, !field.pointer && field.omit != Omit::Never),
            None if schema.is_type_field(key) => (&Type::String, true),
            None => {
                strict_errors.add("unknown", &path);
                return false;
            }
        };
        if !value.is_null() && outcome.is_ok() {
            outcome = coerce_value(value, kind, &path, strict_errors).map_err(|fault| fault.within(schema, key));
        }
        !(value.is_null() || omits_zero && is_zero(value, kind) && !is_kept_empty(&path))
    });
    outcome
}

fn is_kept_empty(field: &FieldPath) -> bool {
    match field {
        // An empty list of managed fields asks for them to be cleared.
        FieldPath::Field(_, "managedFields") => true,
        FieldPath::Field(FieldPath::Field(FieldPath::Field(_, "schema"), "openAPIV3Schema"), key) => {
            KEPT_EMPTY_AT_ROOT.contains(key)
        }
        _ => false,
    }
}

fn is_zero(value: &Value, kind: &Type) -> bool {
    match (kind, value) {
        (Type::String | Type::Bytes, Value::String(text)) => text.is_empty(),
        (Type::Bool, Value::Bool(flag)) => !flag,
        (Type::Int32 | Type::Int64, number) => number == 0,
        (Type::List(_) | Type::Strings, Value::Array(items)) => items.is_empty(),
        (Type::Map(_), Value::Object(entries)) => entries.is_empty(),
        _ => false,
    }
}

fn coerce_value(value: &mut Value, kind: &Type, path: &FieldPath, strict_errors: &mut StrictErrors) -> Outcome {
    let too_deep = || Fault::other(format!("{} must be nested less deeply", path.with_name_limit(256)));
    if value.is_null() {
        *value = zero(kind);
    }
    match (kind, &mut *value) {
        (_, Value::Null) | (Type::String | Type::IntOrString, Value::String(_)) | (Type::Bool, Value::Bool(_)) => {}
        (Type::Int64, Value::Number(number)) if number.is_i64() => {}
        (Type::Int32 | Type::IntOrString, Value::Number(number))
            if number.as_i64().is_some_and(|number| i32::try_from(number).is_ok()) => {}
        (Type::Quantity, Value::String(text)) => *text = quantity(text.trim())?,
        (Type::Quantity, other) => *value = quantity(&other.to_string())?.into(),
        (Type::Bytes, given) => *value = BASE64_STANDARD.encode(decoding::bytes(given)?).into(),
        (Type::Time, Value::String(text)) => {
            let time = Time::parse(text).ok_or_else(|| Fault::time(text, ""))?;
            *value = (!time.is_zero()).then(|| time.text()).into();
        }
        (Type::MicroTime, Value::String(text)) => {
            let time = Time::parse_micro(text).ok_or_else(|| Fault::time(text, ".000000"))?;
            *value = (!time.is_zero()).then(|| time.micro_text()).into();
        }
        (Type::Double, Value::Number(_)) => *value = double(value.as_f64().unwrap_or_default()),
        (Type::Raw("JSON"), raw) if path.depth() + depth(raw) <= MAX_SCHEMA_DEPTH => normalize_numbers(raw),
        (Type::Raw("FieldsV1" | "RawExtension"), raw) if depth(raw) <= MAX_DEPTH => {}
        (Type::Raw(name), _) if path.depth() < MAX_SCHEMA_DEPTH => {
            coerce_nested(value, NestedSchema::named(name).ok_or_else(too_deep)?, path, strict_errors)?;
        }
        (Type::Raw(_), _) => return Err(too_deep()),
        (Type::Strings, Value::Array(items)) => coerce_items(items, &Type::String, path, strict_errors)?,
        (Type::List(item), Value::Array(items)) => coerce_items(items, item, path, strict_errors)?,
        (Type::Map(item), Value::Object(entries)) => {
            for (key, value) in entries {
                coerce_value(value, item, &FieldPath::Field(path, key), strict_errors)?;
            }
        }
        (Type::Struct(schema), Value::Object(fields)) => coerce_struct(fields, schema, path, strict_errors)?,
        _ => return Err(Fault::mismatch(value, decoding::type_name(kind))),
    }
    Ok(())
}

fn quantity(text: &str) -> Result<String, Box<Fault>> {
    Quantity::canonical(text).ok_or_else(|| Fault::other(Quantity::parse_error_message(text)))
}

fn coerce_nested(
    value: &mut Value,
    nested: NestedSchema,
    path: &FieldPath,
    strict_errors: &mut StrictErrors,
) -> Outcome {
    // Go reads these alternatives by hand, and says nothing of unknown fields in them.
    let unheard = &mut StrictErrors::default();
    match (nested, &mut *value) {
        (NestedSchema::Schema, Value::Object(fields)) => {
            coerce_struct(fields, NestedSchema::schema(), path, strict_errors)?
        }
        (_, Value::Object(fields)) => coerce_struct(fields, NestedSchema::schema(), path, unheard)?,
        (NestedSchema::OrBool, Value::Bool(_)) => {}
        (NestedSchema::OrArray, Value::Array(items)) if !items.is_empty() => {
            coerce_items(items, &Type::Raw("JSONSchemaProps"), path, unheard)?;
        }
        (NestedSchema::OrStrings, Value::Array(items)) if !items.is_empty() => {
            coerce_items(items, &Type::String, path, unheard)?;
        }
        (NestedSchema::OrArray | NestedSchema::OrStrings, _) => *value = Value::Null,
        (NestedSchema::Schema, _) => return Err(Fault::mismatch(value, decoding::struct_name(NestedSchema::schema()))),
        (NestedSchema::OrBool, _) => return Err(Fault::other("boolean or JSON schema expected")),
    }
    Ok(())
}

/// Spells the numbers of free-form JSON as Go does once it has read them: `1.0` is `1`.
pub fn normalize_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if !number.is_i64() => *value = double(number.as_f64().unwrap_or_default()),
        Value::Array(items) => items.iter_mut().for_each(normalize_numbers),
        Value::Object(fields) => fields.values_mut().for_each(normalize_numbers),
        _ => {}
    }
}

pub(crate) fn double(number: f64) -> Value {
    // Go prints the shortest digits that give the same double, and then zeros.
    number.to_string().parse::<i64>().map_or(number.into(), Value::from)
}

fn coerce_items(items: &mut [Value], kind: &Type, path: &FieldPath, strict_errors: &mut StrictErrors) -> Outcome {
    items
        .iter_mut()
        .zip(0..)
        .try_for_each(|(item, index)| coerce_value(item, kind, &FieldPath::Index(path, index), strict_errors))
}

/// What a null in a list or a map stands for.
fn zero(kind: &Type) -> Value {
    match kind {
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
    fn zeros_go_unless_they_are_pointers_and_names_match_by_case() {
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
        let refusal = |container| coerced("core.v1.Pod", json!({"spec": {"containers": [container]}})).unwrap_err();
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
            assert_eq!(refusal(container), format!("json: cannot unmarshal {found} into Go struct field {field}"));
        }
        assert_eq!(refusal(json!({"resources": {"limits": {"cpu": "1Kii"}}})), "unable to parse quantity's suffix");
    }

    #[test]
    fn a_wrong_time_is_explained() {
        let refusal = |time| coerced("coordination.v1.Lease", json!({"spec": {"renewTime": time}})).unwrap_err();
        let layout = "2006-01-02T15:04:05.000000Z07:00";
        assert_eq!(refusal("x"), format!(r#"parsing time "x" as "{layout}": cannot parse "x" as "2006""#));
        assert!(refusal("2020-01-01T00:00:00Z").ends_with(r#"cannot parse "Z" as ".000000""#));
        assert!(refusal("2020-13-01T00:00:00.000000Z").ends_with(": month out of range"));
        assert!(refusal("9999-12-31T23:59:59.000000-01:00").ends_with("out of range"));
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
