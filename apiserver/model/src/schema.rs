//! The shape of a kind: what Go's types and tags say, and what OpenAPI adds.

use std::sync::Arc;

#[derive(Debug)]
pub struct Struct {
    /// Such as `core.v1.PodSpec`.
    pub name: String,
    /// In Go's order, which is JSON's.
    pub fields: Vec<Field>,
    /// Set if this is a kind, which has `apiVersion` and `kind` besides its fields.
    pub api_version: Option<String>,
    pub facts: Facts,
    /// Protobuf numbers with their positions in `fields`, ascending.
    pub(crate) numbers: Vec<(u32, usize)>,
}

#[derive(Debug)]
pub struct Field {
    /// Empty for an inlined struct: a message of its own in protobuf, whose fields are its parent's in JSON.
    pub name: String,
    pub number: u32,
    pub value: Type,
    /// A pointer tells zero from absent. Any other field is always written to protobuf, even when zero.
    pub pointer: bool,
    pub omit: Omit,
    pub facts: Facts,
}

/// When JSON leaves a field out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omit {
    Never,
    /// Go's `omitempty`, which never omits a struct that is not a pointer.
    Empty,
    /// Go's `omitzero`, which also omits a zero time.
    Zero,
}

#[derive(Debug)]
pub enum Type {
    String,
    Bool,
    Int32,
    Int64,
    /// Only a JSON schema has one.
    Double,
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// Any JSON, which protobuf carries as text. Holds the name of the Go type.
    ///
    /// A JSON schema within a JSON schema is spelt this way too, so that structs have no cycles: see [`NestedSchema`].
    Raw(&'static str),
    /// A named list of strings, which protobuf wraps in a message.
    Strings,
    List(Box<Type>),
    Map(Box<Type>),
    Struct(Arc<Struct>),
}

/// The ways in which a CustomResourceDefinition's JSON schema holds another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NestedSchema {
    Schema,
    /// A schema, or a list of them.
    OrArray,
    OrBool,
    OrStrings,
}

impl NestedSchema {
    /// By the name in [`Type::Raw`].
    pub fn named(name: &str) -> Option<Self> {
        match name.strip_prefix("JSONSchemaProps")? {
            "" => Some(Self::Schema),
            "OrArray" => Some(Self::OrArray),
            "OrBool" => Some(Self::OrBool),
            "OrStringArray" => Some(Self::OrStrings),
            _ => None,
        }
    }

    /// The struct of every JSON schema.
    pub fn schema() -> &'static Arc<Struct> {
        crate::table::named("apiextensions.v1.JSONSchemaProps").expect("the table has CustomResourceDefinition")
    }
}

/// Words of the form `key` or `key=value`, such as `required` and `patch-merge-key=name`.
#[derive(Clone, Debug)]
pub struct Facts(pub String);

impl Facts {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split(' ').find_map(|word| {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            (name == key).then_some(value)
        })
    }

    /// The parts of a value with commas.
    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).into_iter().flat_map(|value| value.split(','))
    }
}

impl Struct {
    /// The name without its package.
    pub fn kind(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }

    /// Whether `name` is the `apiVersion` or `kind` of a kind, which are not among its fields.
    pub(crate) fn is_type_field(&self, name: &str) -> bool {
        self.api_version.is_some() && matches!(name, "apiVersion" | "kind")
    }

    /// The field that JSON calls `name`, which may belong to an inlined struct.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find_map(|field| match field.inlined() {
            Some(inner) => inner.field(name),
            None => (field.name == name).then_some(field),
        })
    }
}

impl Field {
    pub fn inlined(&self) -> Option<&Struct> {
        match &self.value {
            Type::Struct(inner) if self.name.is_empty() => Some(inner),
            _ => None,
        }
    }
}
