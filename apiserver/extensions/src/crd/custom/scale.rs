//! The `scale` subresource of a custom kind.

use keelson_kinds::Scale;
use keelson_model::ValueExt;
use keelson_model::go_format::GoValue;
use keelson_model::status::FieldErrors;
use serde_json::Value;

/// Where an object keeps the fields of its Scale. Each path begins with a dot.
pub struct Paths {
    spec_replicas: String,
    status_replicas: String,
    /// Empty if the definition gives no `labelSelectorPath`.
    label_selector: String,
}

/// A field on one of the paths has the wrong type. The message is upstream's, with Go's names for the types.
#[derive(Debug, thiserror::Error)]
#[error("{path} accessor error: {} is of the type {}, expected {expected}", GoValue(.found), go_type_name(.found))]
pub struct WrongType<'a> {
    path: &'a str,
    found: &'a Value,
    expected: &'static str,
}

impl Paths {
    /// `scale` is a version's `subresources.scale`.
    pub fn new(scale: &Value) -> Self {
        Self {
            spec_replicas: scale["specReplicasPath"].text().to_owned(),
            status_replicas: scale["statusReplicasPath"].text().to_owned(),
            label_selector: scale["labelSelectorPath"].text().to_owned(),
        }
    }

    /// The path of the desired number of replicas, without its leading dot.
    pub fn spec_replicas(&self) -> &str {
        self.spec_replicas.strip_prefix('.').unwrap_or_default()
    }

    /// Reads an object's Scale. An absent count is 0.
    pub fn read<'a>(&'a self, object: &'a Value) -> Result<Scale, WrongType<'a>> {
        Ok(Scale {
            spec_replicas: read_replicas(object, &self.spec_replicas)?,
            status_replicas: read_replicas(object, &self.status_replicas)?,
            selector: self.read_selector(object)?.to_owned(),
        })
    }

    pub fn validate_spec(&self, object: &Value, errors: &mut FieldErrors) {
        validate_replicas(object, &self.spec_replicas, errors);
    }

    /// Validates the observed number of replicas, and the label selector.
    pub fn validate_status(&self, object: &Value, errors: &mut FieldErrors) {
        validate_replicas(object, &self.status_replicas, errors);
        if let Err(error) = self.read_selector(object) {
            errors.invalid(&self.label_selector, "", error);
        }
    }

    fn read_selector<'a>(&'a self, object: &'a Value) -> Result<&'a str, WrongType<'a>> {
        let path = self.label_selector.as_str();
        if path.is_empty() {
            return Ok("");
        }
        let Some(found) = find(object, path)? else { return Ok("") };
        found.as_str().ok_or(WrongType { path, found, expected: "string" })
    }
}

fn validate_replicas(object: &Value, path: &str, errors: &mut FieldErrors) {
    match read_replicas(object, path) {
        Ok(replicas) if replicas < 0 => errors.invalid(path, replicas, "should be a non-negative integer"),
        Ok(replicas) if replicas > i32::MAX.into() => {
            errors.invalid(path, replicas, format!("should be less than or equal to {}", i32::MAX));
        }
        Ok(_) => {}
        Err(error) => errors.invalid(path, 0, error),
    }
}

fn read_replicas<'a>(object: &'a Value, path: &'a str) -> Result<i64, WrongType<'a>> {
    let Some(found) = find(object, path)? else { return Ok(0) };
    found.as_i64().ok_or(WrongType { path, found, expected: "int64" })
}

/// Returns `None` if the field is absent, or if a field on the way to it is absent or null.
fn find<'a>(object: &'a Value, path: &'a str) -> Result<Option<&'a Value>, WrongType<'a>> {
    let mut current = object;
    let mut walked_bytes = 0;
    for name in path.split('.').skip(1) {
        walked_bytes += ".".len() + name.len();
        if !current.is_object() && !current.is_null() {
            return Err(WrongType { path: &path[..walked_bytes], found: current, expected: "map[string]interface{}" });
        }
        let Some(field) = current.get(name) else { return Ok(None) };
        current = field;
    }
    Ok(Some(current))
}

fn go_type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "<nil>",
        Value::Bool(_) => "bool",
        Value::Number(number) if number.is_i64() => "int64",
        Value::Number(_) => "float64",
        Value::String(_) => "string",
        Value::Array(_) => "[]interface {}",
        Value::Object(_) => "map[string]interface {}",
    }
}
