//! Lists the unknown and duplicate fields of a JSON document in the order in which they are written, as Go does.
//!
//! A parsed value has its keys sorted and has lost that order. So a document that has such fields is read a second
//! time. Few documents have any, and the others do not pay for this.

use std::collections::HashMap;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::schema::{NestedSchema, Struct, Type};
use crate::{FieldPath, StrictErrors};

/// Returns `None` if the text does not parse here, as when it needed its Unicode repaired.
pub(crate) fn strict_errors_in_order(json: &[u8], schema: &Struct) -> Option<StrictErrors> {
    let mut strict_errors = StrictErrors::default();
    let scanner = Scanner {
        expected: Expected::Struct(schema),
        path: &FieldPath::ROOT,
        strict_errors: &mut strict_errors,
    };
    scanner.deserialize(&mut serde_json::Deserializer::from_slice(json)).ok()?;
    Some(strict_errors)
}

/// What the schema says about the value that is being scanned.
#[derive(Clone, Copy)]
enum Expected<'a> {
    Struct(&'a Struct),
    /// A list or a map, with the type of its items.
    Items(&'a Type),
    /// A scalar, or free-form JSON, in which Go reports nothing.
    Unchecked,
}

impl<'a> Expected<'a> {
    fn of(value_type: &'a Type) -> Self {
        match value_type {
            Type::Struct(schema) => Self::Struct(schema),
            Type::Raw("JSONSchemaProps") => Self::Struct(NestedSchema::schema()),
            Type::List(item_type) | Type::Map(item_type) => Self::Items(item_type),
            _ => Self::Unchecked,
        }
    }

    /// What is expected of the field, entry or item with this key. Returns `None` for an unknown field.
    fn child(self, key: &str) -> Option<Self> {
        match self {
            Self::Struct(schema) if schema.is_type_meta_field(key) => Some(Self::Unchecked),
            Self::Struct(schema) => schema.field(key).map(|field| Self::of(&field.value)),
            Self::Items(item_type) => Some(Self::of(item_type)),
            Self::Unchecked => Some(Self::Unchecked),
        }
    }
}

/// Scans the value at `path` for strict errors, without building it.
struct Scanner<'a> {
    expected: Expected<'a>,
    path: &'a FieldPath<'a>,
    strict_errors: &'a mut StrictErrors,
}

impl<'de> DeserializeSeed<'de> for Scanner<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.expected {
            Expected::Unchecked => deserializer.deserialize_ignored_any(IgnoredAny).map(drop),
            _ => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Scanner<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object, a list or null")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let expected = self.expected.child("").unwrap_or(Expected::Unchecked);
        for index in 0.. {
            let scanner =
                Scanner { expected, path: &FieldPath::Index(self.path, index), strict_errors: self.strict_errors };
            if access.next_element_seed(scanner)?.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let mut occurrences = HashMap::<String, usize>::new();
        while let Some(key) = access.next_key::<String>()? {
            let path = &FieldPath::Field(self.path, &key);
            let expected = self.expected.child(&key);
            let count = occurrences.entry(key.clone()).or_default();
            *count += 1;
            // Each key is reported once, however often it is repeated.
            match (expected, *count) {
                (None, 1) => self.strict_errors.add_unknown(path),
                (Some(_), 2) => self.strict_errors.add_duplicate(path),
                _ => {}
            }
            let expected = expected.unwrap_or(Expected::Unchecked);
            access.next_value_seed(Scanner { expected, path, strict_errors: self.strict_errors })?;
        }
        Ok(())
    }
}
