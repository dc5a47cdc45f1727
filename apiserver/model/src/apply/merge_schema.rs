//! What server-side apply needs to know of a schema: which values have parts that can be owned separately, and how each
//! part is named. [`compile`](super::compile) builds this from the schemas of built-in and custom kinds.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::field_set;

/// The schema of one version of a kind, compiled for server-side apply. Compiling is slow, so keep the result.
pub struct MergeSchema {
    pub(super) root: Node,
    /// A definition can be edited, so the fields of a custom object may have been recorded under another schema.
    pub(super) is_custom: bool,
}

/// The schema of one value.
#[derive(Clone)]
pub(super) struct Node {
    pub value_type: ValueType,
    /// Whether the value is owned and replaced only as a whole.
    pub atomic: bool,
    /// The declared fields of an object.
    pub fields: BTreeMap<String, Field>,
    /// The names of those fields that are [`GoWrites::Always`].
    pub always_written: Vec<String>,
    /// The schema of a list's items, or of an object's undeclared fields. Without one, they are free-form.
    pub items: Option<Arc<Node>>,
    /// Whether an applied configuration may have only the declared fields.
    pub refuses_undeclared: bool,
    /// The sorted names of the fields that tell a list's items apart. A list of type `set` has none.
    pub keys: Vec<String>,
}

/// The JSON type that an applied value must have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ValueType {
    String,
    Number,
    Boolean,
    /// Any of the three above.
    Scalar,
    List,
    Object,
    Any,
}

/// A declared field of an object.
#[derive(Clone)]
pub(super) struct Field {
    node: Arc<Node>,
    /// The value that identifies an item of a list when this field is one of its keys and is absent.
    default: Option<Value>,
    go_writes: GoWrites,
}

/// When Go's JSON has a field. Ownership is defined on that JSON, and our objects may differ from it in zero values.
#[derive(Clone)]
pub(super) enum GoWrites {
    /// Exactly when the object has it, even as a null. This holds for the fields of custom kinds.
    AsGiven,
    UnlessNull,
    UnlessZero,
    /// Even when the object lacks it, in which case it has this value.
    Always {
        zero: Value,
    },
}

/// The schema of any field of an object, whether it is declared or not.
pub(super) struct FieldSchema<'a> {
    pub node: &'a Node,
    go_writes: &'a GoWrites,
}

/// The schema of a free-form value. The fields of its objects are owned separately, and its lists are atomic.
static FREE_FORM: Node = Node::new(ValueType::Any);

impl Node {
    pub const fn new(value_type: ValueType) -> Self {
        Self {
            value_type,
            atomic: false,
            fields: BTreeMap::new(),
            always_written: Vec::new(),
            items: None,
            refuses_undeclared: false,
            keys: Vec::new(),
        }
    }

    pub fn declare(&mut self, name: &str, node: Arc<Self>, default: Option<Value>, go_writes: GoWrites) {
        if matches!(go_writes, GoWrites::Always { .. }) {
            self.always_written.push(name.to_owned());
        }
        self.fields.insert(name.to_owned(), Field { node, default, go_writes });
    }

    pub fn declares(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    /// Whether each field of an object with this schema has its own owners.
    pub fn has_owned_fields(&self) -> bool {
        !self.atomic && matches!(self.value_type, ValueType::Object | ValueType::Any)
    }

    /// Whether each item of a list with this schema has its own owners.
    pub fn has_owned_items(&self) -> bool {
        !self.atomic && self.value_type == ValueType::List
    }

    /// Whether `value` is an object or a list whose parts have their own owners.
    pub fn has_owned_parts(&self, value: &Value) -> bool {
        match value {
            Value::Object(_) => self.has_owned_fields(),
            Value::Array(_) => self.has_owned_items(),
            _ => false,
        }
    }

    /// The schema of a list's items, or of an object's undeclared fields.
    pub fn item(&self) -> &Self {
        self.items.as_deref().unwrap_or(&FREE_FORM)
    }

    /// The schema of the value of the field `name`.
    pub fn child(&self, name: &str) -> &Self {
        self.field(name).node
    }

    pub fn field(&self, name: &str) -> FieldSchema<'_> {
        match self.fields.get(name) {
            Some(field) => FieldSchema { node: &field.node, go_writes: &field.go_writes },
            None => FieldSchema { node: self.item(), go_writes: &GoWrites::AsGiven },
        }
    }

    /// Copies a value, with the zeros that Go would write and without those that it would omit.
    pub fn to_go_form(&self, value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(|item| self.item().to_go_form(item)).collect(),
            Value::Object(fields) => {
                let missing = self.always_written.iter().filter(|name| !fields.contains_key(*name));
                let mut copy = Map::new();
                for name in fields.keys().chain(missing) {
                    let field = self.field(name);
                    if let Some(value) = field.go_value(fields.get(name)) {
                        copy.insert(name.clone(), field.node.to_go_form(value));
                    }
                }
                Value::Object(copy)
            }
            _ => value.clone(),
        }
    }

    /// The key fields of an item of this list, with their values or defaults. A key that has neither is left out.
    pub fn key_fields<'a>(&'a self, item: &'a Value) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.keys.iter().filter_map(move |name| {
            let value = item.get(name).or_else(|| self.item().fields.get(name)?.default.as_ref())?;
            Some((name, value))
        })
    }

    /// The path element that names an item of this list in a field set.
    pub fn item_element(&self, item: &Value) -> String {
        if self.keys.is_empty() {
            return field_set::value_element(item);
        }
        let key_fields: Value = self.key_fields(item).map(|(name, value)| (name, value.clone())).collect();
        field_set::key_element(&key_fields)
    }
}

impl<'a> FieldSchema<'a> {
    /// What Go's JSON would have for this field, if our object has `value` there.
    pub fn go_value(&self, value: Option<&'a Value>) -> Option<&'a Value> {
        match self.go_writes {
            GoWrites::AsGiven => value,
            GoWrites::UnlessNull => value.filter(|value| !value.is_null()),
            GoWrites::UnlessZero => value.filter(|value| !is_zero(value)),
            GoWrites::Always { zero } => value.filter(|value| !value.is_null()).or(Some(zero)),
        }
    }
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(_) => value == 0,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}
