//! Values as upstream's messages show them: by Go's verbs `%q` and `%v`, or as the JSON of its internal types.
//!
//! Nothing here runs for a valid object.

mod diff;
mod go_json;

use std::fmt::{self, Write};

use serde_json::Value;

use go_json::Layout;

/// The most of one value, or of one diff, that a message shows.
const MAX_SHOWN_BYTES: usize = 64 << 10;

/// A value in the form that it has in a cause.
pub struct BadValue(String);

impl BadValue {
    /// A struct, or a list of them, by the table's name for it, such as `rbac.v1.RoleRef`.
    pub fn typed(value: &Value, type_name: &str) -> Self {
        Self::new(go_json::typed(value, type_name, Layout::Compact))
    }

    /// Any value as JSON. Upstream shows a string so if Go has it behind a pointer, or as a type of its own.
    pub fn json(value: &Value) -> Self {
        Self::new(go_json::untyped(value))
    }

    /// A struct whose fields, by their Go names, keep their contents private.
    pub fn opaque_fields(names: &[&str]) -> Self {
        let fields: Vec<_> = names.iter().map(|name| format!("\"{name}\":{{}}")).collect();
        Self::new(format!("{{{}}}", fields.join(",")))
    }

    /// A unified diff of two structs, by the table's name for them.
    pub fn diff(old: &Value, new: &Value, type_name: &str) -> Self {
        let old = go_json::typed(old, type_name, Layout::Indented);
        let new = go_json::typed(new, type_name, Layout::Indented);
        Self::new(diff::unified(&old, &new))
    }

    fn new(mut text: String) -> Self {
        if text.len() > MAX_SHOWN_BYTES {
            text.truncate(text.floor_char_boundary(MAX_SHOWN_BYTES));
            text.push_str("...");
        }
        Self(text)
    }
}

impl<T: Into<Value>> From<T> for BadValue {
    fn from(value: T) -> Self {
        match value.into() {
            Value::String(text) => Self::new(Quoted(&text).to_string()),
            Value::Number(number) if number.is_f64() => {
                Self::new(GoFloat(number.as_f64().unwrap_or_default()).to_string())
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

/// Rust leaves the same characters unescaped as Go, provided that they do not begin a string.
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
        assert_eq!(BadValue::from("a".repeat(1 << 20)).to_string().len(), MAX_SHOWN_BYTES + "...".len());
    }
}
