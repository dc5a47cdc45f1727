//! A document while a JSON patch edits it.
//!
//! An operation opens the objects and lists on its path, which turns them into containers that are cheap to edit. The
//! rest of the document stays as it was parsed.

use std::collections::BTreeMap;

use serde_json::Value;

use super::chunked::ChunkedList;

/// A value of the document.
pub(super) enum Node {
    /// A value that no operation has gone into.
    Closed(Value),
    /// An object or a list that an operation has gone into.
    Open(Container),
}

pub(super) enum Container {
    Object(BTreeMap<String, Node>),
    List(ChunkedList<Node>),
}

/// Why the last segment of a pointer does not fit its container.
#[derive(Debug, thiserror::Error)]
pub(super) enum KeyError {
    #[error("Unable to remove nonexistent key: {0}: missing value")]
    Absent(String),
    #[error("Unable to access invalid index: {0}: invalid index referenced")]
    OutOfRange(i64),
    #[error("strconv.Atoi: parsing {0:?}: invalid syntax")]
    NotAnIndex(String),
}

impl Node {
    /// Turns an object or a list into a container, if it is not one yet. Returns `None` for a scalar.
    pub fn open(&mut self) -> Option<&mut Container> {
        match self {
            Self::Closed(Value::Object(fields)) => {
                let fields = std::mem::take(fields).into_iter().map(|(key, value)| (key, Self::Closed(value)));
                *self = Self::Open(Container::Object(fields.collect()));
            }
            Self::Closed(Value::Array(items)) => {
                let items = std::mem::take(items).into_iter().map(Self::Closed);
                *self = Self::Open(Container::List(ChunkedList::new(items)));
            }
            _ => {}
        }
        match self {
            Self::Open(container) => Some(container),
            Self::Closed(_) => None,
        }
    }

    pub fn into_value(self) -> Value {
        match self {
            Self::Closed(value) => value,
            Self::Open(Container::Object(fields)) => {
                fields.into_iter().map(|(key, node)| (key, node.into_value())).collect()
            }
            Self::Open(Container::List(items)) => items.into_items().map(Self::into_value).collect(),
        }
    }

    pub fn to_value(&self) -> Value {
        match self {
            Self::Closed(value) => value.clone(),
            Self::Open(Container::Object(fields)) => fields.iter().map(|(key, node)| (key, node.to_value())).collect(),
            Self::Open(Container::List(items)) => items.iter().map(Self::to_value).collect(),
        }
    }

    pub fn equals(&self, other: &Value) -> bool {
        match (self, other) {
            (Self::Closed(value), _) => value == other,
            (Self::Open(Container::Object(fields)), Value::Object(others)) => {
                fields.len() == others.len()
                    && others.iter().all(|(key, other)| fields.get(key).is_some_and(|node| node.equals(other)))
            }
            (Self::Open(Container::List(items)), Value::Array(others)) => {
                items.len() == others.len() && items.iter().zip(others).all(|(node, other)| node.equals(other))
            }
            _ => false,
        }
    }
}

impl Container {
    /// Returns `None` for a key that an object lacks. An index that a list lacks is an error.
    pub fn get(&mut self, key: &str) -> Result<Option<&mut Node>, KeyError> {
        match self {
            Self::Object(fields) => Ok(fields.get_mut(key)),
            Self::List(items) => Ok(Some(items.get_mut(parse_index(key, items.len())?))),
        }
    }

    /// Sets a field of an object, or inserts an item into a list. The key `-` stands for the end of a list.
    pub fn add(&mut self, key: &str, node: Node) -> Result<(), KeyError> {
        match self {
            Self::Object(fields) => {
                fields.insert(key.to_owned(), node);
            }
            Self::List(items) if key == "-" => items.insert(items.len(), node),
            Self::List(items) => items.insert(parse_index(key, items.len() + 1)?, node),
        }
        Ok(())
    }

    pub fn remove(&mut self, key: &str) -> Result<Node, KeyError> {
        match self {
            Self::Object(fields) => fields.remove(key).ok_or_else(|| KeyError::Absent(key.to_owned())),
            Self::List(items) => Ok(items.remove(parse_index(key, items.len())?)),
        }
    }
}

/// Reads an index below `limit`. A negative index counts back from `limit`.
fn parse_index(key: &str, limit: usize) -> Result<usize, KeyError> {
    let given: i64 = key.parse().map_err(|_| KeyError::NotAnIndex(key.to_owned()))?;
    let from_start = if given < 0 { given + limit as i64 } else { given };
    usize::try_from(from_start)
        .ok()
        .filter(|index| *index < limit)
        .ok_or(KeyError::OutOfRange(given))
}
