//! Reads JSON that an object holds in a string, and words the usual faults as Go's decoder does.

use keelson_model::names::Violations;
use keelson_model::{json_type, text};
use serde_json::Value;

#[derive(Clone, Copy)]
pub enum Wanted {
    Object,
    Array,
}

/// Null is taken too. `go_type` is what upstream decodes the text into.
pub fn read(bytes: &[u8], wanted: Wanted, go_type: &str) -> Result<Value, Violations> {
    let value = text::from_json(bytes).map_err(|error| Violations::from(error.0))?.value;
    match (&value, wanted) {
        (Value::Null, _) | (Value::Object(_), Wanted::Object) | (Value::Array(_), Wanted::Array) => Ok(value),
        _ => Err(format!("json: cannot unmarshal {} into Go value of type {go_type}", json_type(&value)).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_have_the_words_of_go() {
        let fault = |text: &str| read(text.as_bytes(), Wanted::Object, "T").unwrap_err().to_string();
        assert_eq!(fault(""), "unexpected end of JSON input");
        assert_eq!(fault("bad"), "invalid character 'b' looking for beginning of value");
        assert_eq!(fault("not json"), "invalid character 'o' in literal null (expecting 'u')");
        assert_eq!(fault("{a: 1}"), "invalid character 'a' looking for beginning of object key string");
        assert_eq!(fault("[]"), "json: cannot unmarshal array into Go value of type T");
    }
}
