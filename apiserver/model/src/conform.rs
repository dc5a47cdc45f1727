//! Makes a client's document into an object of a kind: checks types, drops unknown fields, and picks one spelling.
//!
//! Afterwards every field has its schema's type, and none is null or an omitted zero.

use base64::alphabet;
use base64::engine::{Engine, GeneralPurpose, general_purpose};
use serde_json::{Map, Value};

use crate::fields::{MAX_DEPTH, Notes, Path, depth};
use crate::schema::{Nested, Omit, Struct, Type};
use crate::time::Time;
use crate::{Malformed, Quantity};

/// Go ignores the spare bits of the last character.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, general_purpose::PAD.with_decode_allow_trailing_bits(true));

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

pub fn conform(value: &mut Value, schema: &Struct, notes: &mut Notes) -> Result<(), Malformed> {
    match value {
        Value::Object(fields) => conform_struct(fields, schema, &Path::Root, notes),
        _ => Err(Malformed("the document is not an object".to_owned())),
    }
}

fn conform_struct(
    fields: &mut Map<String, Value>,
    schema: &Struct,
    path: &Path,
    notes: &mut Notes,
) -> Result<(), Malformed> {
    let mut outcome = Ok(());
    fields.retain(|key, value| {
        let path = Path::Key(path, key);
        let (kind, omits_zero) = match schema.field(key) {
            Some(field) => (&field.value, !field.pointer && field.omit != Omit::Never),
            None if schema.api_version.is_some() && matches!(key.as_str(), "apiVersion" | "kind") => {
                (&Type::String, true)
            }
            None => {
                notes.add("unknown", &path);
                return false;
            }
        };
        if !value.is_null() && outcome.is_ok() {
            outcome = conform_value(value, kind, &path, notes);
        }
        !(value.is_null() || omits_zero && is_zero(value, kind) && !is_kept_empty(&path))
    });
    outcome
}

fn is_kept_empty(field: &Path) -> bool {
    match field {
        // An empty list of managed fields asks for them to be cleared.
        Path::Key(_, "managedFields") => true,
        Path::Key(Path::Key(Path::Key(_, "schema"), "openAPIV3Schema"), key) => KEPT_EMPTY_AT_ROOT.contains(key),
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

fn conform_value(value: &mut Value, kind: &Type, path: &Path, notes: &mut Notes) -> Result<(), Malformed> {
    // The value itself is never shown: it may be a Secret's.
    let wrong = || Malformed(format!("{path} must be {}", describe(kind)));
    if value.is_null() {
        *value = zero(kind);
    }
    match (kind, &mut *value) {
        (_, Value::Null) | (Type::String | Type::IntOrString, Value::String(_)) | (Type::Bool, Value::Bool(_)) => {}
        (Type::Int64, Value::Number(number)) if number.is_i64() => {}
        (Type::Int32 | Type::IntOrString, Value::Number(number))
            if number.as_i64().is_some_and(|number| i32::try_from(number).is_ok()) => {}
        (Type::Quantity, Value::String(text)) => *text = Quantity::canonical(text.trim()).ok_or_else(wrong)?,
        (Type::Quantity, Value::Number(number)) => {
            *value = Quantity::canonical(&number.to_string()).ok_or_else(wrong)?.into();
        }
        (Type::Bytes, Value::String(text)) => {
            text.retain(|character| !matches!(character, '\r' | '\n'));
            *text = BASE64.encode(BASE64.decode(&text).map_err(|_| wrong())?);
        }
        (Type::Time, Value::String(text)) => {
            let time = Time::parse(text).ok_or_else(wrong)?;
            *value = (!time.is_zero()).then(|| time.text()).into();
        }
        (Type::MicroTime, Value::String(text)) => {
            let time = Time::parse_micro(text).ok_or_else(wrong)?;
            *value = (!time.is_zero()).then(|| time.micro_text()).into();
        }
        (Type::Double, Value::Number(_)) => *value = double(value.as_f64().unwrap_or_default()),
        (Type::Raw("JSON"), raw) if levels(path) + depth(raw) <= MAX_SCHEMA_DEPTH => conform_numbers(raw),
        (Type::Raw("FieldsV1" | "RawExtension"), raw) if depth(raw) <= MAX_DEPTH => {}
        (Type::Raw(name), _) if levels(path) < MAX_SCHEMA_DEPTH => {
            conform_nested(value, Nested::named(name).ok_or_else(wrong)?, path, notes)?;
        }
        (Type::Strings, Value::Array(items)) => conform_items(items, &Type::String, path, notes)?,
        (Type::List(item), Value::Array(items)) => conform_items(items, item, path, notes)?,
        (Type::Map(item), Value::Object(entries)) => {
            for (key, value) in entries {
                conform_value(value, item, &Path::Key(path, key), notes)?;
            }
        }
        (Type::Struct(schema), Value::Object(fields)) => conform_struct(fields, schema, path, notes)?,
        _ => return Err(wrong()),
    }
    Ok(())
}

fn conform_nested(value: &mut Value, nested: Nested, path: &Path, notes: &mut Notes) -> Result<(), Malformed> {
    // Go reads these alternatives by hand, and says nothing of unknown fields in them.
    let unheard = &mut Notes::default();
    match (nested, &mut *value) {
        (Nested::Schema, Value::Object(fields)) => conform_struct(fields, Nested::schema(), path, notes)?,
        (_, Value::Object(fields)) => conform_struct(fields, Nested::schema(), path, unheard)?,
        (Nested::OrBool, Value::Bool(_)) => {}
        (Nested::OrArray, Value::Array(items)) if !items.is_empty() => {
            conform_items(items, &Type::Raw("JSONSchemaProps"), path, unheard)?;
        }
        (Nested::OrStrings, Value::Array(items)) if !items.is_empty() => {
            conform_items(items, &Type::String, path, unheard)?;
        }
        (Nested::OrArray | Nested::OrStrings, _) => *value = Value::Null,
        (Nested::Schema, _) => return Err(Malformed(format!("{path} must be an object"))),
        (Nested::OrBool, _) => return Err(Malformed(format!("{path} must be an object, true or false"))),
    }
    Ok(())
}

fn levels(path: &Path) -> usize {
    match path {
        Path::Root => 0,
        Path::Key(parent, _) | Path::Index(parent, _) => 1 + levels(parent),
    }
}

/// Spells the numbers of free-form JSON as Go does once it has read them: `1.0` is `1`.
pub fn conform_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if !number.is_i64() => *value = double(number.as_f64().unwrap_or_default()),
        Value::Array(items) => items.iter_mut().for_each(conform_numbers),
        Value::Object(fields) => fields.values_mut().for_each(conform_numbers),
        _ => {}
    }
}

pub(crate) fn double(number: f64) -> Value {
    // Go prints the shortest digits that give the same double, and then zeros.
    number.to_string().parse::<i64>().map_or(number.into(), Value::from)
}

fn conform_items(items: &mut [Value], kind: &Type, path: &Path, notes: &mut Notes) -> Result<(), Malformed> {
    items.iter_mut().zip(0..).try_for_each(|(item, index)| conform_value(item, kind, &Path::Index(path, index), notes))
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

fn describe(kind: &Type) -> &'static str {
    match kind {
        Type::String => "a string",
        Type::Bool => "true or false",
        Type::Int32 => "a 32-bit integer",
        Type::Int64 => "a 64-bit integer",
        Type::Double => "a number",
        Type::Bytes => "a string in base64",
        Type::Time => "a time such as 2006-01-02T15:04:05Z",
        Type::MicroTime => "a time with six decimals, such as 2006-01-02T15:04:05.000000Z",
        Type::Quantity => "a quantity such as 500m, 2Gi or 1e3",
        Type::IntOrString => "a 32-bit integer or a string",
        Type::Raw(_) => "nested less deeply",
        Type::Strings | Type::List(_) => "a list",
        Type::Map(_) | Type::Struct(_) => "an object",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::table;

    fn conformed(name: &str, mut value: Value) -> Result<(Value, Vec<String>), String> {
        let mut notes = Notes::default();
        conform(&mut value, table::named(name).unwrap(), &mut notes).map_err(|error| error.0)?;
        Ok((value, notes.0))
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
        let notes = vec![r#"unknown field "metadata.Name""#.to_owned()];
        assert_eq!(conformed("core.v1.ConfigMap", given), Ok((expected, notes)));
    }

    #[test]
    fn a_wrong_type_is_named_by_its_path() {
        for (field, value) in [
            ("leaseTransitions", json!(1_i64 << 31)),
            ("leaseTransitions", json!(1.0)),
            ("holderIdentity", json!(1)),
            ("renewTime", json!("2020-01-01T00:00:00Z")),
            ("renewTime", json!("9999-12-31T23:59:59.000000-01:00")),
        ] {
            let error = conformed("coordination.v1.Lease", json!({"spec": {field: value}})).unwrap_err();
            assert!(error.starts_with(&format!("spec.{field} must be")), "{error}");
        }
    }
}
