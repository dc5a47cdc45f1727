//! The `scale` subresource of a custom kind.

use keelson_kinds::Scale;
use keelson_model::ValueExt;
use keelson_model::go_format::GoValue;
use keelson_model::status::FieldErrors;
use serde_json::Value;

/// Each begins with a dot.
pub struct Paths {
    wanted: String,
    present: String,
    selector: String,
}

impl Paths {
    pub fn new(scale: &Value) -> Self {
        let [wanted, present, selector] =
            ["specReplicasPath", "statusReplicasPath", "labelSelectorPath"].map(|key| scale[key].text().to_owned());
        Self { wanted, present, selector }
    }

    pub fn wanted(&self) -> &str {
        self.wanted.strip_prefix('.').unwrap_or_default()
    }

    pub fn read(&self, object: &Value) -> Result<Scale, String> {
        let wanted = count(object, &self.wanted)?;
        let present = count(object, &self.present)?;
        Ok(Scale {
            spec_replicas: wanted,
            status_replicas: present,
            selector: self.selector(object)?.to_owned(),
        })
    }

    pub fn check(&self, object: &Value, with_spec: bool, errors: &mut FieldErrors) {
        for path in [&self.wanted, &self.present].into_iter().skip(usize::from(!with_spec)) {
            match count(object, path) {
                Ok(count @ ..0) => errors.invalid(path, count, "should be a non-negative integer"),
                Ok(count) if count > i32::MAX.into() => {
                    errors.invalid(path, count, format!("should be less than or equal to {}", i32::MAX));
                }
                Ok(_) => {}
                Err(why) => errors.invalid(path, 0, &why),
            }
        }
        if let Err(why) = self.selector(object) {
            errors.invalid(&self.selector, "", &why);
        }
    }

    fn selector<'a>(&self, object: &'a Value) -> Result<&'a str, String> {
        let found = find(object, &self.selector)?.filter(|_| !self.selector.is_empty());
        found.map_or(Some(""), Value::as_str).ok_or_else(|| wrong_type(&self.selector, found, "string"))
    }
}

fn count(object: &Value, path: &str) -> Result<i64, String> {
    let found = find(object, path)?;
    found.map_or(Some(0), Value::as_i64).ok_or_else(|| wrong_type(path, found, "int64"))
}

fn wrong_type(path: &str, found: Option<&Value>, wanted: &str) -> String {
    let found = found.unwrap_or(&Value::Null);
    let go_type = match found {
        Value::Null => "<nil>",
        Value::Bool(_) => "bool",
        Value::Number(number) if number.is_i64() => "int64",
        Value::Number(_) => "float64",
        Value::String(_) => "string",
        Value::Array(_) => "[]interface {}",
        Value::Object(_) => "map[string]interface {}",
    };
    format!("{path} accessor error: {} is of the type {go_type}, expected {wanted}", GoValue(found))
}

fn find<'a>(object: &'a Value, path: &str) -> Result<Option<&'a Value>, String> {
    let mut reached = object;
    let mut walked = 0;
    for name in path.split('.').skip(1) {
        walked += 1 + name.len();
        reached = match reached {
            Value::Null => return Ok(None),
            Value::Object(fields) => match fields.get(name) {
                Some(field) => field,
                None => return Ok(None),
            },
            _ => return Err(wrong_type(&path[..walked], Some(reached), "map[string]interface{}")),
        };
    }
    Ok(Some(reached))
}
