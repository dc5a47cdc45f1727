//! A version's OpenAPI schema, compiled into a tree by which objects are pruned, defaulted and validated.
//!
//! Compiling never fails, even for a schema that is not structural: `definition` decides which schemas are accepted.
//! Patterns and CEL rules are compiled when they are first needed.
//!
//! - `pruning` drops unknown fields, and `defaulting` fills in defaults.
//! - `values` validates against OpenAPI's keywords, `extensions` against Kubernetes' own, and `rules` against CEL.
//! - `correlation` finds the old value of each part of an updated object.

mod constraints;
mod correlation;
mod defaulting;
mod extensions;
pub mod field_path;
pub mod formats;
mod pruning;
pub mod rules;
mod values;

use std::collections::BTreeMap;

use keelson_cel::Type;
use keelson_model::{FieldPath, ValueExt};
use serde_json::Value;

use constraints::Constraints;
pub use correlation::OldValue;
pub use extensions::validate_resource;
pub use pruning::{MalformedField, Pruner};
use rules::Rules;
pub use values::ValueRoot;

pub const EMBEDDED_RESOURCE: &str = "x-kubernetes-embedded-resource";
pub const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
pub const LIST_MAP_KEYS: &str = "x-kubernetes-list-map-keys";
pub const LIST_TYPE: &str = "x-kubernetes-list-type";
pub const MAP_TYPE: &str = "x-kubernetes-map-type";
pub const PRESERVE_UNKNOWN_FIELDS: &str = "x-kubernetes-preserve-unknown-fields";
pub const VALIDATIONS: &str = "x-kubernetes-validations";
/// The logical junctors that hold a list of schemas. The fourth junctor, `not`, holds a single schema.
pub const JUNCTORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// The fields that every resource has, whatever its schema says.
pub const RESOURCE_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// The compiled schema of one value. The default node accepts any value, and knows no fields.
#[derive(Default)]
pub struct Node {
    /// OpenAPI's `type`, or empty if the schema has none.
    type_name: Box<str>,
    int_or_string: bool,
    nullable: bool,
    preserves_unknown_fields: bool,
    is_embedded_resource: bool,
    default: Option<Box<DefaultValue>>,
    properties: BTreeMap<Box<str>, Node>,
    additional_properties: AdditionalProperties,
    items: Option<Box<Node>>,
    list_type: ListType,
    constraints: Option<Box<Constraints>>,
    rules: Option<Box<Rules>>,
    subtree: Subtree,
}

/// A schema's `default`, already pruned.
struct DefaultValue {
    value: Value,
    json_bytes: usize,
}

#[derive(Default)]
enum AdditionalProperties {
    #[default]
    Unspecified,
    Forbidden,
    Allowed,
    Schema(Box<Node>),
}

/// The value of `x-kubernetes-list-type`.
#[derive(Default)]
enum ListType {
    #[default]
    Atomic,
    Set,
    Map {
        keys: Vec<String>,
    },
}

/// What a node or any of its descendants has. A pass over an object skips the subtrees that have no work for it.
#[derive(Clone, Copy, Default)]
struct Subtree {
    has_defaults: bool,
    has_rules: bool,
    has_sets_or_map_lists: bool,
    has_embedded_resources: bool,
}

/// What a schema inherits from the schemas around it.
#[derive(Clone, Copy, Default)]
struct Context<'a> {
    is_root: bool,
    /// Set within a resource's `apiVersion`, `kind` or `metadata`, which no schema prunes.
    in_resource_fields: bool,
    /// The value's CEL type, if a rule further up has already needed it.
    cel_type: Option<&'a Type>,
}

impl Node {
    /// Compiles `schema` as the schema of a whole resource.
    pub fn compile(schema: &Value) -> Self {
        Self::compile_in(schema, Context { is_root: true, ..Context::default() })
    }

    fn compile_in(schema: &Value, context: Context) -> Self {
        let is_embedded_resource = schema[EMBEDDED_RESOURCE] == true;
        let is_resource = context.is_root || is_embedded_resource;
        let has_rules = !schema[VALIDATIONS].items().is_empty();

        // The outermost schema with rules builds the CEL type, and the schemas within it borrow their parts.
        let own_cel_type = if has_rules && context.cel_type.is_none() {
            Type::from_schema(schema, is_resource)
        } else {
            None
        };
        let cel_type = context.cel_type.or(own_cel_type.as_ref());

        let compile_element = |element: &Value| {
            let context = Context { is_root: false, cel_type: cel_type.and_then(Type::element), ..context };
            Box::new(Self::compile_in(element, context))
        };
        let compile_property = |(name, property): (&String, &Value)| {
            let is_resource_field = is_resource && RESOURCE_FIELDS.contains(&name.as_str());
            let context = Context {
                is_root: false,
                in_resource_fields: context.in_resource_fields || is_resource_field,
                cel_type: cel_type.and_then(|cel_type| cel_type.property(name)),
            };
            (name.as_str().into(), Self::compile_in(property, context))
        };
        let mut node = Self {
            type_name: schema["type"].text().into(),
            int_or_string: schema[INT_OR_STRING] == true,
            nullable: schema["nullable"] == true,
            preserves_unknown_fields: schema[PRESERVE_UNKNOWN_FIELDS] == true,
            is_embedded_resource,
            properties: schema["properties"].entries().map(compile_property).collect(),
            additional_properties: match &schema["additionalProperties"] {
                Value::Null => AdditionalProperties::Unspecified,
                Value::Bool(true) => AdditionalProperties::Allowed,
                Value::Bool(false) => AdditionalProperties::Forbidden,
                values => AdditionalProperties::Schema(compile_element(values)),
            },
            items: schema.get("items").filter(|items| items.is_object()).map(compile_element),
            list_type: match schema[LIST_TYPE].text() {
                "set" => ListType::Set,
                "map" => ListType::Map { keys: to_strings(&schema[LIST_MAP_KEYS]) },
                _ => ListType::Atomic,
            },
            constraints: Constraints::compile(schema),
            rules: has_rules.then(|| Box::new(Rules::new(schema, cel_type.cloned()))),
            ..Self::default()
        };

        if !schema["default"].is_null() {
            let mut value = schema["default"].clone();
            if !context.in_resource_fields {
                Pruner::default().prune(&node, &mut value, is_resource);
            }
            node.default = Some(Box::new(DefaultValue { json_bytes: value.to_string().len(), value }));
        }
        node.subtree = node.summarize_subtree();
        node
    }

    fn summarize_subtree(&self) -> Subtree {
        let mut subtree = Subtree {
            has_defaults: self.default.is_some(),
            has_rules: self.rules.is_some(),
            has_sets_or_map_lists: !matches!(self.list_type, ListType::Atomic),
            has_embedded_resources: self.is_embedded_resource,
        };
        for child in self.properties.values().chain(self.map_values()).chain(self.items()) {
            subtree.has_defaults |= child.subtree.has_defaults;
            subtree.has_rules |= child.subtree.has_rules;
            subtree.has_sets_or_map_lists |= child.subtree.has_sets_or_map_lists;
            subtree.has_embedded_resources |= child.subtree.has_embedded_resources;
        }
        subtree
    }

    /// The schema of a field that is declared in `properties`.
    pub fn property(&self, name: &str) -> Option<&Self> {
        self.properties.get(name)
    }

    /// The schema of a list's items.
    pub fn items(&self) -> Option<&Self> {
        self.items.as_deref()
    }

    /// The schema of a map's values, from `additionalProperties`.
    pub fn map_values(&self) -> Option<&Self> {
        match &self.additional_properties {
            AdditionalProperties::Schema(node) => Some(node),
            _ => None,
        }
    }

    /// OpenAPI's `type`, or empty if the schema has none.
    pub fn type_name(&self) -> &str {
        &self.type_name
    }

    /// Whether the value is a Kubernetes object in itself, with `apiVersion`, `kind` and `metadata`.
    pub fn is_embedded_resource(&self) -> bool {
        self.is_embedded_resource
    }

    /// Calls `visit` for each field or item of `value` that has a schema.
    pub fn visit_children(&self, value: &Value, path: &FieldPath, mut visit: impl FnMut(&Self, &Value, &FieldPath)) {
        for (name, field) in value.entries() {
            if let Some((node, path)) = self.field_with_path(name, path) {
                visit(node, field, &path);
            }
        }
        if let Some(node) = self.items() {
            for (index, item) in value.items().iter().enumerate() {
                visit(node, item, &FieldPath::Index(path, index));
            }
        }
    }

    /// The schema of a property or of a map's entry.
    fn field(&self, name: &str) -> Option<&Self> {
        self.property(name).or_else(|| self.map_values())
    }

    /// Like [`Self::field`], with the field's path: `parent.name` for a property, and `parent[name]` for a map's entry.
    fn field_with_path<'a>(&self, name: &'a str, parent: &'a FieldPath<'a>) -> Option<(&Self, FieldPath<'a>)> {
        match self.property(name) {
            Some(node) => Some((node, FieldPath::Field(parent, name))),
            None => Some((self.map_values()?, FieldPath::Key(parent, name))),
        }
    }
}

/// Whether `predicate` holds for `schema` or for any schema within it. The search ends at the first match.
pub fn any_subschema(schema: &Value, predicate: &mut impl FnMut(&Value) -> bool) -> bool {
    const HOLD_ONE_SCHEMA: [&str; 4] = ["items", "not", "additionalProperties", "additionalItems"];
    const HOLD_NAMED_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "definitions", "dependencies"];

    if !schema.is_object() {
        return false;
    }
    if predicate(schema) {
        return true;
    }
    let single = HOLD_ONE_SCHEMA.into_iter().map(|keyword| &schema[keyword]);
    let listed = JUNCTORS.into_iter().chain(["items"]).flat_map(|keyword| schema[keyword].items());
    let named = HOLD_NAMED_SCHEMAS
        .into_iter()
        .flat_map(|keyword| schema[keyword].entries())
        .map(|(_, child)| child);
    single.chain(listed).chain(named).any(|child| any_subschema(child, predicate))
}

fn to_strings(list: &Value) -> Vec<String> {
    list.items().iter().map(|item| item.text().to_owned()).collect()
}
