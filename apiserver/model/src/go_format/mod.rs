//! Formats values as they appear in upstream's messages: by Go's verbs `%q` and `%v`, or as Go's JSON.
//!
//! Clients and their tests match those messages. Apart from `to_go_json`, nothing here runs for a valid object.

mod diff;
mod go_json;
mod go_names;

use std::fmt::{self, Write};

use serde_json::Value;

use go_json::Layout;

/// The most bytes of one value, or of one diff, that a message shows.
const MAX_VALUE_BYTES: usize = 64 << 10;

/// The offending value of a field error, already formatted. The name is that of the field in apimachinery's error.
///
/// The conversion from plain values quotes a string, prints a float as `%v` does, and writes anything else as JSON.
pub struct BadValue(String);

impl BadValue {
    /// Shows a struct, or a list of structs, as the JSON of upstream's internal type.
    ///
    /// `type_name` must be the name of a struct in the table of kinds, such as `rbac.v1.RoleRef`.
    pub fn typed(value: &Value, type_name: &str) -> Self {
        Self::truncated(go_json::typed(value, type_name, Layout::Compact))
    }

    /// Shows any value as JSON. Upstream does this for a string that Go has behind a pointer or as a named type.
    pub fn json(value: &Value) -> Self {
        Self::truncated(go_json::untyped(value))
    }

    /// Shows a struct whose fields, given by their Go names, have only private contents: `{"A":{},"B":{}}`.
    pub fn opaque_fields(names: &[&str]) -> Self {
        let fields: Vec<_> = names.iter().map(|name| format!("\"{name}\":{{}}")).collect();
        Self::truncated(format!("{{{}}}", fields.join(",")))
    }

    /// Shows a unified diff of two structs. `type_name` is as in [`Self::typed`].
    pub fn diff(old: &Value, new: &Value, type_name: &str) -> Self {
        let old = go_json::typed(old, type_name, Layout::Indented);
        let new = go_json::typed(new, type_name, Layout::Indented);
        Self::truncated(diff::unified(&old, &new))
    }

    fn truncated(mut text: String) -> Self {
        if text.len() > MAX_VALUE_BYTES {
            text.truncate(text.floor_char_boundary(MAX_VALUE_BYTES));
            text.push_str("...");
        }
        Self(text)
    }
}

impl<T: Into<Value>> From<T> for BadValue {
    fn from(value: T) -> Self {
        match value.into() {
            Value::String(text) => Self::truncated(Quoted(&text).to_string()),
            Value::Number(number) if number.is_f64() => {
                Self::truncated(GoFloat(number.as_f64().unwrap_or_default()).to_string())
            }
            other => Self::json(&other),
        }
    }
}

impl fmt::Display for BadValue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Compact JSON with the escapes of Go's encoder, which also escapes the characters that could end a script in HTML.
pub(crate) fn to_go_json(value: &Value) -> String {
    const ESCAPED: [char; 5] = ['<', '>', '&', '\u{2028}', '\u{2029}'];

    let mut json = serde_json::to_string(value).expect("any value is JSON");
    if json.contains(ESCAPED) {
        for character in ESCAPED {
            json = json.replace(character, &format!("\\u{:04x}", u32::from(character)));
        }
    }
    json
}

/// A string as Go's `%q` prints it.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_char('"')?;
        for character in self.0.chars() {
            let code = u32::from(character);
            match character {
                '"' | '\\' => write!(formatter, "\\{character}")?,
                '\x07' => formatter.write_str("\\a")?,
                '\x08' => formatter.write_str("\\b")?,
                '\t' => formatter.write_str("\\t")?,
                '\n' => formatter.write_str("\\n")?,
                '\x0b' => formatter.write_str("\\v")?,
                '\x0c' => formatter.write_str("\\f")?,
                '\r' => formatter.write_str("\\r")?,
                _ if character.is_ascii_control() => write!(formatter, "\\x{code:02x}")?,
                _ if is_printable(character) => formatter.write_char(character)?,
                _ if code <= 0xffff => write!(formatter, "\\u{code:04x}")?,
                _ => write!(formatter, "\\U{code:08x}")?,
            }
        }
        formatter.write_char('"')
    }
}

/// Whether Go's `%q` leaves a character unescaped. Rust's `escape_debug` agrees with Go, except at the start of a
/// string, where it also escapes combining marks. So the character is tested after a letter.
fn is_printable(character: char) -> bool {
    character.is_ascii() || format!("a{character}").escape_debug().count() == 2
}

/// A number as Go's `%v` prints a `float64`, such as `1.5` or `1e+06`.
pub struct GoFloat(pub f64);

impl fmt::Display for GoFloat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scientific = format!("{:e}", self.0);
        let (digits, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
        match exponent.parse::<i32>() {
            Ok(exponent) if !(-4..6).contains(&exponent) => write!(formatter, "{digits}e{exponent:+03}"),
            _ => write!(formatter, "{}", self.0),
        }
    }
}

/// JSON as Go's `%v` prints it once it is decoded, such as `map[a:[1 2]]`.
pub struct GoValue<'a>(pub &'a Value);

impl fmt::Display for GoValue<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Null => formatter.write_str("<nil>"),
            Value::String(text) => formatter.write_str(text),
            Value::Array(items) => {
                let items: Vec<_> = items.iter().map(|item| GoValue(item).to_string()).collect();
                write!(formatter, "[{}]", items.join(" "))
            }
            Value::Object(fields) => {
                let fields: Vec<_> = fields.iter().map(|(key, value)| format!("{key}:{}", GoValue(value))).collect();
                write!(formatter, "map[{}]", fields.join(" "))
            }
            scalar => BadValue::from(scalar.clone()).fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn plain_values_are_shown_as_go_prints_them() {
        let shown = |value: Value| BadValue::from(value).to_string();
        assert_eq!(shown(json!("a\"<é\n\u{1}\u{a0}")), r#""a\"<é\n\x01\u00a0""#);
        assert_eq!(shown(json!(["a<b"])), r#"["a\u003cb"]"#);
        assert_eq!(shown(json!(1_500_000)), "1500000");
        assert_eq!(shown(json!(1_500_000.5)), "1.5000005e+06");
        assert_eq!(shown(json!(0.25)), "0.25");
        assert_eq!(shown(Value::Null), "null");
    }

    #[test]
    fn a_struct_has_the_names_and_zeros_of_its_internal_type() {
        let role = BadValue::typed(&json!({"kind": "Role", "name": "a"}), "rbac.v1.RoleRef");
        assert_eq!(role.to_string(), r#"{"APIGroup":"","Kind":"Role","Name":"a"}"#);
        let selector = json!({"matchExpressions": [{"key": "a"}], "matchLabels": {"a": "b"}});
        let expected = r#"{"matchLabels":{"a":"b"},"matchExpressions":[{"key":"a","operator":""}]}"#;
        assert_eq!(BadValue::typed(&selector, "meta.v1.LabelSelector").to_string(), expected);
    }

    #[test]
    fn a_huge_value_is_cut() {
        assert_eq!(BadValue::from("a".repeat(1 << 20)).to_string().len(), MAX_VALUE_BYTES + "...".len());
    }
}
