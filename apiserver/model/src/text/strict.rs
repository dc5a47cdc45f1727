//! Lists the unknown and duplicate fields of a JSON document in the order in which they are written.
//!
//! A parsed value has forgotten that order. So a document that has such fields, which few have, is read a second time.

use std::collections::HashMap;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::FieldPath;
use crate::fields::StrictErrors;
use crate::schema::{NestedSchema, Struct, Type};

/// `None` if the text could be read only after its Unicode was repaired.
pub(crate) fn notes_in_order(json: &[u8], schema: &Struct) -> Option<StrictErrors> {
    let mut strict_errors = StrictErrors::default();
    let walk = Walk {
        expected: Expected::Struct(schema),
        path: &FieldPath::ROOT,
        strict_errors: &mut strict_errors,
    };
    walk.deserialize(&mut serde_json::Deserializer::from_slice(json)).ok()?;
    Some(strict_errors)
}

#[derive(Clone, Copy)]
enum Expected<'a> {
    Struct(&'a Struct),
    /// A list or a map.
    Each(&'a Type),
    /// A scalar, or free-form JSON, in which Go reports nothing.
    Unchecked,
}

impl<'a> Expected<'a> {
    fn of(kind: &'a Type) -> Self {
        match kind {
            Type::Struct(schema) => Self::Struct(schema),
            Type::Raw("JSONSchemaProps") => Self::Struct(NestedSchema::schema()),
            Type::List(item) | Type::Map(item) => Self::Each(item),
            _ => Self::Unchecked,
        }
    }

    /// `None` for an unknown field.
    fn member(self, key: &str) -> Option<Self> {
        match self {
            Self::Struct(schema) if schema.is_type_field(key) => Some(Self::Unchecked),
            Self::Struct(schema) => schema.field(key).map(|field| Self::of(&field.value)),
            Self::Each(item) => Some(Self::of(item)),
            Self::Unchecked => Some(Self::Unchecked),
        }
    }
}

struct Walk<'a> {
    expected: Expected<'a>,
    path: &'a FieldPath<'a>,
    strict_errors: &'a mut StrictErrors,
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.expected {
            Expected::Unchecked => deserializer.deserialize_ignored_any(IgnoredAny).map(drop),
            _ => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object, a list or null")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let expected = self.expected.member("").unwrap_or(Expected::Unchecked);
        for index in 0.. {
            let item = Walk { expected, path: &FieldPath::Index(self.path, index), strict_errors: self.strict_errors };
            if access.next_element_seed(item)?.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let mut occurrences = HashMap::<String, usize>::new();
        while let Some(key) = access.next_key::<String>()? {
            let path = &FieldPath::Field(self.path, &key);
            let expected = self.expected.member(&key);
            let count = occurrences.entry(key.clone()).or_default();
            *count += 1;
            match (expected, *count) {
                (None, 1) => self.strict_errors.add("unknown", path),
                (Some(_), 2) => self.strict_errors.add("duplicate", path),
                _ => {}
            }
            let expected = expected.unwrap_or(Expected::Unchecked);
            access.next_value_seed(Walk { expected, path, strict_errors: self.strict_errors })?;
        }
        Ok(())
    }
}
