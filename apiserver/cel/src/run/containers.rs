//! Lists, maps and objects: views of JSON, or built by the expression.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::Value;

use super::value::Text;
use super::{Outcome, Val, compare, fail};
use crate::EvaluationError;
use crate::cost::Meter;
use crate::types::{Form, Order, Type};

/// The type, where there is one, is that of the list itself.
#[derive(Clone, Debug)]
pub enum List<'a> {
    Json(&'a Vec<Value>, Option<&'a Type>),
    Built(Arc<Vec<Val<'a>>>, Option<&'a Type>),
}

impl<'a> List<'a> {
    pub fn len(&self) -> usize {
        match self {
            Self::Json(items, _) => items.len(),
            Self::Built(items, _) => items.len(),
        }
    }

    pub fn get(&self, index: usize) -> Option<Outcome<'a>> {
        match self {
            Self::Json(items, declared) => Some(Val::read(items.get(index)?, declared.and_then(Type::element))),
            Self::Built(items, _) => items.get(index).cloned().map(Ok),
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Outcome<'a>> {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    pub fn items(&self, meter: &Meter) -> Result<Vec<Val<'a>>, EvaluationError> {
        meter.slots(self.len())?;
        self.iter().collect()
    }

    fn declared(&self) -> Option<&'a Type> {
        let (Self::Json(_, declared) | Self::Built(_, declared)) = self;
        *declared
    }

    /// What identifies an item, unless its position does.
    pub fn order(&self) -> Option<&'a Order> {
        match &self.declared()?.0.form {
            Form::List(_, order @ (Order::Set | Order::Keys(_))) => Some(order),
            _ => None,
        }
    }

    /// Where each item is, by its identity.
    pub fn places(&self, order: &Order, meter: &Meter) -> Result<HashMap<String, usize>, EvaluationError> {
        self.iter()
            .enumerate()
            .map(|(place, item)| Ok((identity(&item?, order, meter)?, place)))
            .collect()
    }

    /// A set gains the items that it lacks. In a list with keys, the other's items replace those with their keys.
    pub fn plus(&self, other: &Self, meter: &Meter) -> Outcome<'a> {
        let mut items = self.items(meter)?;
        let more = other.items(meter)?;
        let Some(order) = self.order() else {
            items.extend(more);
            return Ok(items.into());
        };
        let mut places = self.places(order, meter)?;
        for item in more {
            let place = *places.entry(identity(&item, order, meter)?).or_insert(items.len());
            match items.get_mut(place) {
                Some(earlier) => *earlier = item,
                None => items.push(item),
            }
        }
        Ok(Val::List(Self::Built(Arc::new(items), self.declared())))
    }
}

pub fn identity(item: &Val, order: &Order, meter: &Meter) -> Result<String, EvaluationError> {
    let (Order::Keys(keys), Val::Map(object)) = (order, item) else {
        return Ok(item.json(meter)?.to_string());
    };
    let part = |key: &String| match object {
        Map::Json(fields, _) => Val::read(fields.get(key).unwrap_or(&Value::Null), None)?.json(meter),
        Map::Built(_) => object.field(key).unwrap_or(Ok(Val::Null))?.json(meter),
    };
    Ok(keys.iter().map(part).collect::<Result<Value, _>>()?.to_string())
}

/// A map or an object. The type, where there is one, is that of the whole.
#[derive(Clone, Debug)]
pub enum Map<'a> {
    Json(&'a serde_json::Map<String, Value>, Option<&'a Type>),
    Built(Arc<Entries<'a>>),
}

#[derive(Debug, Default)]
pub struct Entries<'a> {
    /// Set for an object's literal.
    pub type_name: Option<&'a str>,
    values: BTreeMap<Key<'a>, Val<'a>>,
}

/// A value that can be ordered. Numbers of different types that are equal are one key.
#[derive(Debug)]
struct Key<'a>(Val<'a>);

impl<'a> Key<'a> {
    fn new(value: Val<'a>) -> Option<Self> {
        compare::order(&value, &value).is_ok().then_some(Self(value))
    }
}

impl Ord for Key<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        compare::order(&self.0, &other.0).unwrap_or_else(|_| (self.0.kind() as u8).cmp(&(other.0.kind() as u8)))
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

impl<'a> Entries<'a> {
    /// Tells whether the key is new.
    pub fn insert(&mut self, key: Val<'a>, value: Val<'a>) -> Result<bool, EvaluationError> {
        let kind = key.kind();
        let key = Key::new(key).ok_or_else(|| fail(format!("unsupported key type: {}", kind.name())))?;
        Ok(self.values.insert(key, value).is_none())
    }
}

impl<'a> Map<'a> {
    pub fn len(&self) -> usize {
        match self {
            Self::Json(fields, _) => fields.len(),
            Self::Built(entries) => entries.values.len(),
        }
    }

    pub fn type_name(&self) -> Option<&'a str> {
        match self {
            Self::Json(_, declared) => declared.map(Type::name).filter(|name| !name.is_empty()),
            Self::Built(entries) => entries.type_name,
        }
    }

    /// By the name in an expression. An object's null field counts as absent.
    pub fn field(&self, name: &str) -> Option<Outcome<'a>> {
        match self {
            Self::Json(fields, Some(declared)) if matches!(declared.0.form, Form::Object(..)) => {
                let (name, field) = declared.field(name)?;
                fields.get(name).filter(|value| !value.is_null()).map(|value| Val::read(value, Some(field)))
            }
            _ => self.entry(&Val::String(Text::Borrowed(name))),
        }
    }

    pub fn get(&self, key: &Val) -> Option<Outcome<'a>> {
        if let Val::String(name) = key {
            self.field(name)
        } else {
            self.entry(key)
        }
    }

    /// By a key as [`Self::iter`] gives it.
    pub fn entry(&self, key: &Val) -> Option<Outcome<'a>> {
        match self {
            Self::Json(fields, declared) => {
                let name = key.text().ok()?;
                Some(Val::read(fields.get(name)?, member_type(*declared, name)))
            }
            Self::Built(entries) => entries.values.get(&Key::new(key.clone())?).cloned().map(Ok),
        }
    }

    pub fn iter(&self) -> Box<dyn Iterator<Item = (Val<'a>, Outcome<'a>)> + '_> {
        match self {
            Self::Json(fields, declared) => Box::new(fields.iter().map(|(name, value)| {
                (Val::String(Text::Borrowed(name)), Val::read(value, member_type(*declared, name)))
            })),
            Self::Built(entries) => {
                Box::new(entries.values.iter().map(|(key, value)| (key.0.clone(), Ok(value.clone()))))
            }
        }
    }

    pub fn json(&self, meter: &Meter) -> Result<Value, EvaluationError> {
        let mut object = serde_json::Map::new();
        for (key, value) in self.iter() {
            let Value::String(name) = key.json(meter)? else {
                return Err(fail("a map's keys must be strings in JSON"));
            };
            object.insert(name, value?.json(meter)?);
        }
        Ok(object.into())
    }
}

fn member_type<'a>(whole: Option<&'a Type>, name: &str) -> Option<&'a Type> {
    whole?.element().or_else(|| whole?.property(name))
}
