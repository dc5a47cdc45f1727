//! The schemas of built-in kinds: what upstream's Go types and their tags say, and what its OpenAPI documents add.
//!
//! [`table`](crate::table) builds all of them from generated data. Structs refer to each other without cycles.

use std::sync::Arc;

/// A Go struct, which is also a protobuf message and a JSON object.
#[derive(Debug)]
pub struct Struct {
    /// The group, the version and the Go name, such as `core.v1.PodSpec`.
    pub name: String,
    /// The fields in the order of their declaration, which is also their order in JSON.
    pub fields: Vec<Field>,
    /// Set if the struct is a kind. A kind has `apiVersion` and `kind` in addition to `fields`.
    pub api_version: Option<String>,
    /// What OpenAPI says about the struct as a whole, such as its `map-type`.
    pub facts: Facts,
    /// One entry for each of `fields`, in ascending order of protobuf number.
    pub(crate) by_number: Vec<FieldNumber>,
}

/// A field's protobuf number, with its position in [`Struct::fields`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FieldNumber {
    pub number: u32,
    pub position: usize,
}

/// A field of a [`Struct`].
#[derive(Debug)]
pub struct Field {
    /// The name in JSON. It is empty for an inlined struct, which is a message of its own in protobuf, while JSON has
    /// its fields among those of its parent.
    pub name: String,
    /// The field's number in protobuf.
    pub number: u32,
    /// The type of the field's value, without the pointer.
    pub value: Type,
    /// Whether Go has the field as a pointer, which tells a zero from an absent value. Any other field is always
    /// written to protobuf, even when it is zero.
    pub pointer: bool,
    /// When JSON leaves the field out.
    pub omit: Omit,
    /// What OpenAPI says about the field, such as `required`, `default` and `list-type`.
    pub facts: Facts,
}

/// When JSON leaves a field out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omit {
    /// The field is always written, even if it is zero or nil.
    Never,
    /// Go's `omitempty`, which never omits a struct that is not a pointer.
    Empty,
    /// Go's `omitzero`, which also omits a zero time.
    Zero,
}

/// The type of a field's value, or of the items of a list or a map.
#[derive(Debug)]
pub enum Type {
    /// A `string`, or any named type that is one underneath.
    String,
    /// A `bool`.
    Bool,
    /// An `int32`.
    Int32,
    /// An `int64`.
    Int64,
    /// A `float64`. Only a JSON schema has such fields.
    Double,
    /// A `[]byte`, which is base64 in JSON.
    Bytes,
    /// A `metav1.Time`: RFC 3339 to the second.
    Time,
    /// A `metav1.MicroTime`: RFC 3339 to the microsecond.
    MicroTime,
    /// A `resource.Quantity`, such as `500m`.
    Quantity,
    /// An `intstr.IntOrString`, such as a port's number or name.
    IntOrString,
    /// Any JSON, which protobuf carries as text. The string is the name of the Go type, such as `RawExtension`.
    ///
    /// A JSON schema within a JSON schema has this type too, so that structs have no cycles: see [`NestedSchema`].
    Raw(&'static str),
    /// A named list of strings, which protobuf wraps in a message.
    Strings,
    /// A slice, with the type of its items.
    List(Box<Type>),
    /// A map from strings, with the type of its values.
    Map(Box<Type>),
    /// Another struct.
    Struct(Arc<Struct>),
}

/// The ways in which a CustomResourceDefinition's JSON schema holds another JSON schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NestedSchema {
    /// Exactly a schema, as in `not` and `properties`.
    Schema,
    /// A schema or a list of schemas, as in `items`.
    OrArray,
    /// A schema or a boolean, as in `additionalProperties`.
    OrBool,
    /// A schema or a list of strings, as in `dependencies`.
    OrStrings,
}

/// Annotations from the table: words of the form `key` or `key=value`, such as `required patch-merge-key=name`.
#[derive(Clone, Debug)]
pub struct Facts(
    /// The words, separated by single spaces.
    pub String,
);

impl Struct {
    /// The name without its group and version, such as `PodSpec`.
    pub fn kind(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }

    /// The field that JSON calls `name`, which may belong to an inlined struct.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find_map(|field| match field.inlined() {
            Some(inlined) => inlined.field(name),
            None => (field.name == name).then_some(field),
        })
    }

    /// Whether `name` is the `apiVersion` or the `kind` of a kind. Neither is among [`Self::fields`].
    pub(crate) fn is_type_meta_field(&self, name: &str) -> bool {
        self.api_version.is_some() && matches!(name, "apiVersion" | "kind")
    }
}

impl Field {
    /// The struct that this field inlines, if it inlines one.
    pub fn inlined(&self) -> Option<&Struct> {
        match &self.value {
            Type::Struct(inlined) if self.name.is_empty() => Some(inlined),
            _ => None,
        }
    }
}

impl NestedSchema {
    /// The variant for the Go name in a [`Type::Raw`], or `None` if that type is free-form JSON.
    pub fn named(name: &str) -> Option<Self> {
        match name.strip_prefix("JSONSchemaProps")? {
            "" => Some(Self::Schema),
            "OrArray" => Some(Self::OrArray),
            "OrBool" => Some(Self::OrBool),
            "OrStringArray" => Some(Self::OrStrings),
            _ => None,
        }
    }

    /// The struct `JSONSchemaProps`, which describes every JSON schema.
    pub fn schema() -> &'static Arc<Struct> {
        crate::table::named("apiextensions.v1.JSONSchemaProps").expect("the table has CustomResourceDefinition")
    }
}

impl Facts {
    /// The value of `key`. It is empty for a word that has no `=`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split(' ').find_map(|word| {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            (name == key).then_some(value)
        })
    }

    /// The comma-separated parts of the value of `key`. There are none if the key is absent.
    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).into_iter().flat_map(|value| value.split(','))
    }
}
