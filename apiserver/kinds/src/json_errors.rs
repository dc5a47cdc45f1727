//! Reads JSON that an object holds inside a string, such as an annotation, and reports errors in Go's words.

use keelson_model::names::Violations;
use keelson_model::{json_type, text};
use serde_json::Value;

/// The JSON type that the text must have at its top level.
#[derive(Clone, Copy)]
pub enum Expected {
    Object,
    Array,
}

/// Parses `bytes`. As in Go, `null` is accepted for any type. `go_type` is the type that upstream's error names.
pub fn read(bytes: &[u8], expected: Expected, go_type: &str) -> Result<Value, Violations> {
    let value = text::from_json(bytes).map_err(|error| Violations::from(error.0))?.value;
    match (&value, expected) {
        (Value::Null, _) | (Value::Object(_), Expected::Object) | (Value::Array(_), Expected::Array) => Ok(value),
        _ => Err(format!("json: cannot unmarshal {} into Go value of type {go_type}", json_type(&value)).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_have_the_words_of_go() {
        let violation = |text: &str| read(text.as_bytes(), Expected::Object, "T").unwrap_err().to_string();
        assert_eq!(violation(""), "unexpected end of JSON input");
        assert_eq!(violation("bad"), "invalid character 'b' looking for beginning of value");
        assert_eq!(violation("not json"), "invalid character 'o' in literal null (expecting 'u')");
        assert_eq!(violation("{a: 1}"), "invalid character 'a' looking for beginning of object key string");
        assert_eq!(violation("[]"), "json: cannot unmarshal array into Go value of type T");
    }
}
