//! Maps and objects at run time. An object is a map that has a type name.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::{Outcome, Result, Text, Val, compare, failure};
use crate::types::{Form, Type};

/// Each lookup returns `None` for an absent key, and an error for a value whose JSON does not fit its declared type.
#[derive(Clone, Debug)]
pub enum Map<'a> {
    /// A view of bound JSON, whose values are read when they are reached. `declared` is the type of the whole.
    Json { fields: &'a serde_json::Map<String, Value>, declared: Option<&'a Type> },
    /// A map or an object that the expression has made.
    Built(Arc<Entries<'a>>),
}

impl<'a> Map<'a> {
    pub fn len(&self) -> usize {
        match self {
            Self::Json { fields, .. } => fields.len(),
            Self::Built(entries) => entries.values.len(),
        }
    }

    /// The name of an object's type, or `None` for a map.
    pub fn type_name(&self) -> Option<&'a str> {
        match self {
            Self::Json { declared, .. } => declared.map(Type::name).filter(|name| !name.is_empty()),
            Self::Built(entries) => entries.type_name,
        }
    }

    /// Looks up a key as an expression writes it.
    pub fn get(&self, key: &Val) -> Option<Outcome<'a>> {
        match key {
            Val::String(identifier) => self.field(identifier),
            _ => self.entry(key),
        }
    }

    /// Looks up a name as an expression writes it. In a declared object the name may be escaped, only declared fields
    /// are visible, and a null counts as absent.
    pub fn field(&self, identifier: &str) -> Option<Outcome<'a>> {
        match self {
            Self::Json { fields, declared: Some(object) } if matches!(object.form(), Form::Object { .. }) => {
                let (name, field_type) = object.field(identifier)?;
                let json = fields.get(name).filter(|json| !json.is_null())?;
                Some(Val::from_json(json, Some(field_type)))
            }
            _ => self.entry(&Val::String(Text::Borrowed(identifier))),
        }
    }

    /// Looks up a key exactly as [`Self::iter`] gives it.
    pub fn entry(&self, key: &Val) -> Option<Outcome<'a>> {
        match self {
            Self::Json { fields, declared } => {
                let name = key.as_str().ok()?;
                Some(Val::from_json(fields.get(name)?, value_type(*declared, name)))
            }
            Self::Built(entries) => entries.values.get(&Key::new(key.clone())?).cloned().map(Ok),
        }
    }

    /// The keys and their values, in the order of the keys.
    pub fn iter(&self) -> Box<dyn Iterator<Item = (Val<'a>, Outcome<'a>)> + '_> {
        match self {
            Self::Json { fields, declared } => Box::new(fields.iter().map(|(name, json)| {
                (Val::String(Text::Borrowed(name)), Val::from_json(json, value_type(*declared, name)))
            })),
            Self::Built(entries) => {
                Box::new(entries.values.iter().map(|(Key(key), value)| (key.clone(), Ok(value.clone()))))
            }
        }
    }
}

/// The declared type of the value under `name` in a map or an object.
fn value_type<'a>(container: Option<&'a Type>, name: &str) -> Option<&'a Type> {
    let container = container?;
    container.element().or_else(|| container.property(name))
}

/// The content of a map or an object that an expression makes.
#[derive(Debug, Default)]
pub struct Entries<'a> {
    /// Set for an object.
    type_name: Option<&'a str>,
    values: BTreeMap<Key<'a>, Val<'a>>,
}

impl<'a> Entries<'a> {
    pub fn for_object(type_name: &'a str) -> Self {
        Self { type_name: Some(type_name), values: BTreeMap::new() }
    }

    /// Sets the value of a key, and returns whether the key is new. It fails for a value that cannot be a key.
    pub fn insert(&mut self, key: Val<'a>, value: Val<'a>) -> Result<bool> {
        let kind = key.kind();
        let key = Key::new(key).ok_or_else(|| failure(format!("unsupported key type: {}", kind.type_name())))?;
        Ok(self.values.insert(key, value).is_none())
    }
}

/// A value that can be a map's key, because it can be ordered. Equal numbers of different types are the same key.
#[derive(Debug)]
struct Key<'a>(Val<'a>);

impl<'a> Key<'a> {
    fn new(value: Val<'a>) -> Option<Self> {
        compare::order(&value, &value).is_ok().then_some(Self(value))
    }
}

impl Ord for Key<'_> {
    /// Keys that CEL cannot compare with each other, such as a string and a number, are ordered by their kinds.
    fn cmp(&self, Self(right): &Self) -> Ordering {
        let Self(left) = self;
        compare::order(left, right).unwrap_or_else(|_| left.kind().cmp(&right.kind()))
    }
}

impl PartialOrd for Key<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Key<'_> {}
