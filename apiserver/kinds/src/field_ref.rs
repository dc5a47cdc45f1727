//! A reference to a field that also knows its field path, such as `spec.containers[0].name`.

use std::fmt;
use std::ops::Deref;

use keelson_model::{FieldPath, ValueExt};
use serde_json::Value;

/// A value inside an object, together with the field path that leads to it.
///
/// It dereferences to the value and displays as the path, so one argument gives a field error both. It borrows its
/// parent from the stack, and the path is not built unless it is displayed.
#[derive(Clone, Copy)]
pub struct FieldRef<'a> {
    /// Null if the field is absent. Unlike a dereference, this borrow may outlive the `FieldRef`.
    pub value: &'a Value,
    path: FieldPath<'a>,
}

impl<'a> FieldRef<'a> {
    /// Refers to `value`, which field errors will call `path`. The path of a whole object is empty.
    pub fn new(value: &'a Value, path: &'a str) -> Self {
        Self { value, path: FieldPath::Root(path) }
    }

    /// A field of a struct, displayed as `parent.name`.
    pub fn field(&'a self, name: &'a str) -> Self {
        self.field_as(name, name)
    }

    /// The field `name`, for the cases in which upstream's errors call it `reported_name`.
    pub fn field_as(&'a self, name: &str, reported_name: &'a str) -> Self {
        Self { value: &self.value[name], path: FieldPath::Field(&self.path, reported_name) }
    }

    /// An entry of a map, displayed as `parent[key]`.
    pub fn key(&'a self, key: &'a str) -> Self {
        Self { value: &self.value[key], path: FieldPath::Key(&self.path, key) }
    }

    /// The items of a list, displayed as `parent[0]` and so on. An absent list has none.
    pub fn elements(&'a self) -> impl Iterator<Item = Self> {
        let element = move |(index, value)| Self { value, path: FieldPath::Index(&self.path, index) };
        self.value.items().iter().enumerate().map(element)
    }

    /// The same field path with another value, for errors that upstream reports under a neighbouring path.
    pub fn with_value(self, value: &'a Value) -> Self {
        Self { value, ..self }
    }

    /// `None` if the field is absent.
    pub fn present(self) -> Option<Self> {
        if self.value.is_null() { None } else { Some(self) }
    }
}

impl Deref for FieldRef<'_> {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.value
    }
}

impl fmt::Display for FieldRef<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The names of fields are shown in full. Only the keys of maps are cut short.
        write!(formatter, "{}", self.path.with_name_limit(usize::MAX))
    }
}
