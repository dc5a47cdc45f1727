//! The `scale` subresource of a custom kind.

use keelson_kinds::Scale;
use keelson_model::Fields;
use keelson_model::status::Causes;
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
        let (wanted, present) = (count(object, &self.wanted)?, count(object, &self.present)?);
        Ok(Scale { wanted, present, selector: self.selector(object)?.to_owned() })
    }

    pub fn check(&self, object: &Value, with_spec: bool, causes: &mut Causes) {
        for path in [&self.wanted, &self.present].into_iter().skip(usize::from(!with_spec)) {
            match count(object, path) {
                Ok(count @ ..0) => causes.invalid(path, count, "should be a non-negative integer"),
                Ok(count) if count > i32::MAX.into() => {
                    causes.invalid(path, count, &format!("should be less than or equal to {}", i32::MAX));
                }
                Ok(_) => {}
                Err(why) => causes.invalid(path, 0, &why),
            }
        }
        if let Err(why) = self.selector(object) {
            causes.invalid(&self.selector, "", &why);
        }
    }

    fn selector<'a>(&self, object: &'a Value) -> Result<&'a str, String> {
        let found = find(object, &self.selector)?.filter(|_| !self.selector.is_empty());
        found.map_or(Some(""), Value::as_str).ok_or_else(|| format!("{} must be a string", self.selector))
    }
}

fn count(object: &Value, path: &str) -> Result<i64, String> {
    find(object, path)?.map_or(Some(0), Value::as_i64).ok_or_else(|| format!("{path} must be an integer"))
}

fn find<'a>(object: &'a Value, path: &str) -> Result<Option<&'a Value>, String> {
    path.split('.').skip(1).try_fold(Some(object), |reached, name| match reached {
        None | Some(Value::Null) => Ok(None),
        Some(Value::Object(fields)) => Ok(fields.get(name)),
        Some(_) => Err(format!("{path} leads through a value that is not an object")),
    })
}
