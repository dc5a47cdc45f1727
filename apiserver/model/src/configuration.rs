//! Reads the server's configuration files into typed structs, as Go would read them.
//!
//! To Go, a null is the zero value of whatever type is expected, while serde refuses it. Nulls are common in YAML,
//! where a key with nothing after it is one, such as the `group:` that stands for the core group.

use std::path::Path;

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::{Error, Value, json};

use crate::{DecodeError, text};

/// Why a configuration file cannot be used. The messages leave it to the caller to name the file.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// The file cannot be read.
    #[error(transparent)]
    Read(#[from] std::io::Error),
    /// The file is neither YAML nor JSON.
    #[error(transparent)]
    Syntax(#[from] DecodeError),
    /// A key occurs twice in one map. The text names the key and its line.
    #[error("{0}")]
    DuplicateKey(String),
    /// The document does not have the fields and types of the configuration.
    #[error(transparent)]
    Schema(#[from] Error),
}

/// Reads a configuration file in YAML or JSON.
pub fn read_file<T: DeserializeOwned>(path: &Path) -> Result<T, FileError> {
    let document = text::from_yaml(&std::fs::read(path)?)?;
    if let Some(duplicate) = document.strict_errors.messages.into_iter().next() {
        return Err(FileError::DuplicateKey(duplicate));
    }
    Ok(from_value(document.value)?)
}

/// Reads a configuration from a parsed document, taking each null as the zero value of its field's type.
pub fn from_value<T: DeserializeOwned>(value: Value) -> Result<T, Error> {
    T::deserialize(NullAsZero(value))
}

/// A deserializer for a value that turns each null inside it into the zero value of the type that is asked for.
struct NullAsZero(Value);

impl NullAsZero {
    fn replace_null(self, zero: Value) -> Self {
        if self.0.is_null() { Self(zero) } else { self }
    }
}

impl IntoDeserializer<'_, Error> for NullAsZero {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Defines `Deserializer` methods that read a null as `$zero`.
macro_rules! deserialize_with_zero {
    ($zero:tt: $($method:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.replace_null(json!($zero)).deserialize_any(visitor)
        }
    )+};
}

impl<'de> Deserializer<'de> for NullAsZero {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Array(items) => SeqDeserializer::new(items.into_iter().map(Self)).deserialize_any(visitor),
            Value::Object(fields) => {
                let fields = fields.into_iter().map(|(name, value)| (name, Self(value)));
                MapDeserializer::new(fields).deserialize_any(visitor)
            }
            scalar => scalar.deserialize_any(visitor),
        }
    }

    deserialize_with_zero!("": deserialize_str deserialize_string);
    deserialize_with_zero!(false: deserialize_bool);
    deserialize_with_zero!(0: deserialize_i32 deserialize_i64 deserialize_f64);
    deserialize_with_zero!(0: deserialize_u16 deserialize_u32 deserialize_u64);
    deserialize_with_zero!([]: deserialize_seq);
    deserialize_with_zero!({}: deserialize_map);

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    /// Reads a union. In Go that is a struct of pointers, so the members that are not chosen may be written as nulls.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Value::Object(mut fields) = self.0 else {
            return self.0.deserialize_enum(name, variants, visitor);
        };
        if fields.len() > 1 {
            fields.retain(|_, value| !value.is_null());
        }
        if fields.len() != 1 {
            let message = format!("exactly one of {} must be given", variants.join(", "));
            return Err(serde::de::Error::custom(message));
        }
        let chosen = fields.into_iter().map(|(name, value)| (name, Self(value)));
        visitor.visit_enum(MapAccessDeserializer::new(MapDeserializer::new(chosen)))
    }

    forward_to_deserialize_any! {
        i8 i16 i128 u8 u128 f32 char bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct identifier
        ignored_any
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default, deny_unknown_fields)]
    struct Sample {
        text: String,
        flag: bool,
        number: i64,
        optional: Option<bool>,
        inner: Vec<Sample>,
        choices: Vec<Choice>,
    }

    #[derive(Debug, Deserialize, PartialEq)]
    enum Choice {
        First { names: Vec<String> },
        Second {},
    }

    #[test]
    fn a_null_is_the_zero_of_its_type() {
        let nulls = json!({"text": null, "flag": null, "number": null, "optional": null, "inner": null});
        let choices = json!([{"First": {"names": [null]}, "Second": null}]);
        let read: Sample = from_value(json!({"inner": [nulls, null], "choices": choices})).unwrap();
        assert_eq!(read.inner, [Sample::default(), Sample::default()]);
        assert_eq!(read.choices, [Choice::First { names: vec![String::new()] }]);
    }

    #[test]
    fn what_is_wrong_is_still_refused() {
        let both = json!({"choices": [{"First": {"names": []}, "Second": {}}]});
        for wrong in [json!({"text": 1}), json!({"unknown": null}), both] {
            assert!(from_value::<Sample>(wrong.clone()).is_err(), "{wrong}");
        }
    }
}
