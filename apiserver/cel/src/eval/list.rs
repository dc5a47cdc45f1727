//! Lists at run time.
//!
//! A list whose schema gives it the list type `set` or `map` is unordered, as in Kubernetes. Its items are matched by
//! their identity when it is on the left of `==` or `+`.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::{Map, Outcome, Result, Val};
use crate::cost::Meter;
use crate::types::{Form, ListType, Type};

/// In both variants, `declared` is the type of the whole list, if it has one.
#[derive(Clone, Debug)]
pub enum List<'a> {
    /// A view of bound JSON, whose items are read when they are reached.
    Json { items: &'a Vec<Value>, declared: Option<&'a Type> },
    /// A list that the expression has made.
    Built { items: Arc<Vec<Val<'a>>>, declared: Option<&'a Type> },
}

impl<'a> List<'a> {
    pub fn len(&self) -> usize {
        match self {
            Self::Json { items, .. } => items.len(),
            Self::Built { items, .. } => items.len(),
        }
    }

    /// Returns `None` past the end, and an error for an item whose JSON does not fit its declared type.
    pub fn get(&self, index: usize) -> Option<Outcome<'a>> {
        match self {
            Self::Json { items, declared } => Some(Val::from_json(items.get(index)?, declared.and_then(Type::element))),
            Self::Built { items, .. } => items.get(index).cloned().map(Ok),
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Outcome<'a>> {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    /// Reads all the items, and adds the work of holding them.
    pub fn to_vec(&self, meter: &Meter) -> Result<Vec<Val<'a>>> {
        meter.add_values(self.len())?;
        self.iter().collect()
    }

    /// Implements `+`. In an unordered list, an item of `other` replaces any item that has the same identity.
    pub fn concatenate(&self, other: &Self, meter: &Meter) -> Outcome<'a> {
        let mut items = self.to_vec(meter)?;
        let added = other.to_vec(meter)?;
        let Some(list_type) = self.unordered_type() else {
            items.extend(added);
            return Ok(items.into());
        };

        let mut positions = self.positions_by_identity(list_type, meter)?;
        for item in added {
            let position = *positions.entry(identity(&item, list_type, meter)?).or_insert(items.len());
            match items.get_mut(position) {
                Some(existing) => *existing = item,
                None => items.push(item),
            }
        }
        Ok(Val::List(Self::Built { items: Arc::new(items), declared: self.declared() }))
    }

    /// The list type, if it is `set` or `map`.
    pub(super) fn unordered_type(&self) -> Option<&'a ListType> {
        match self.declared()?.form() {
            Form::List { list_type: list_type @ (ListType::Set | ListType::Map { .. }), .. } => Some(list_type),
            _ => None,
        }
    }

    pub(super) fn positions_by_identity(&self, list_type: &ListType, meter: &Meter) -> Result<HashMap<String, usize>> {
        let entry = |(position, item): (usize, Outcome)| Ok((identity(&item?, list_type, meter)?, position));
        self.iter().enumerate().map(entry).collect()
    }

    fn declared(&self) -> Option<&'a Type> {
        let (Self::Json { declared, .. } | Self::Built { declared, .. }) = self;
        *declared
    }
}

/// What identifies an item of an unordered list: the JSON of its key fields, or else of the whole item.
pub(super) fn identity(item: &Val, list_type: &ListType, meter: &Meter) -> Result<String> {
    let (ListType::Map { keys }, Val::Map(object)) = (list_type, item) else {
        return Ok(item.to_json(meter)?.to_string());
    };
    let mut key_values = Vec::new();
    for key in keys {
        let value = match object {
            // The keys are names in JSON, while `field` expects the escaped name that an expression would use.
            Map::Json { fields, .. } => Val::from_json(fields.get(key).unwrap_or(&Value::Null), None)?,
            Map::Built(_) => object.field(key).unwrap_or(Ok(Val::Null))?,
        };
        key_values.push(value.to_json(meter)?);
    }
    Ok(Value::from(key_values).to_string())
}
