//! Reads JSON that an object holds in a string, and words the usual faults as Go's decoder does.

use keelson_model::names::Faults;
use serde_json::Value;

#[derive(Clone, Copy)]
pub enum Wanted {
    Object,
    Array,
}

/// Null is taken too. `go_type` is what upstream decodes the text into.
pub fn read(bytes: &[u8], wanted: Wanted, go_type: &str) -> Result<Value, Faults> {
    let value: Value = serde_json::from_slice(bytes).map_err(|error| syntax_fault(bytes, &error))?;
    let found = match (&value, wanted) {
        (Value::Null, _) | (Value::Object(_), Wanted::Object) | (Value::Array(_), Wanted::Array) => return Ok(value),
        (Value::Object(_), _) => "object",
        (Value::Array(_), _) => "array",
        (Value::String(_), _) => "string",
        (Value::Number(_), _) => "number",
        (Value::Bool(_), _) => "bool",
    };
    Err(format!("json: cannot unmarshal {found} into Go value of type {go_type}").into())
}

fn syntax_fault(bytes: &[u8], error: &serde_json::Error) -> String {
    let line = bytes.split(|byte| *byte == b'\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let culprit = line.get(error.column().saturating_sub(1));
    let (Some(&culprit), false) = (culprit, error.is_eof()) else { return "unexpected end of JSON input".to_owned() };
    // serde_json tells its kinds of syntax error apart only in words.
    let words = error.to_string();
    let place = match words.split(" at line").next().unwrap_or_default() {
        "expected ident" => &literal_place(&line[..error.column().saturating_sub(1)]),
        "expected `:`" => "after object key",
        "expected `,` or `}`" => "after object key:value pair",
        "expected `,` or `]`" => "after array element",
        "key must be a string" => "looking for beginning of object key string",
        "trailing comma" if culprit == b'}' => "looking for beginning of object key string",
        "trailing characters" => "after top-level value",
        "invalid escape" => "in string escape code",
        "invalid number" => "in numeric literal",
        _ => "looking for beginning of value",
    };
    let character = if culprit == b'"' { "\"".to_owned() } else { char::from(culprit).escape_debug().to_string() };
    format!("invalid character '{character}' {place}")
}

/// `before` ends with the beginning of `true`, `false` or `null`.
fn literal_place(before: &[u8]) -> String {
    let begun = before.rsplit(|byte| !byte.is_ascii_lowercase()).next().unwrap_or_default();
    let literal = ["true", "false", "null"].into_iter().find(|literal| literal.as_bytes().starts_with(begun));
    let literal = literal.unwrap_or_default();
    format!("in literal {literal} (expecting '{}')", literal.chars().nth(begun.len()).unwrap_or(' '))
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
