//! A version's OpenAPI schema, compiled into a tree that objects are pruned, defaulted and validated by.
//!
//! Any conforming schema compiles, structural or not. Patterns and rules are compiled when they are first needed.

mod defaulting;
pub mod field_path;
pub mod formats;
mod history;
mod invariants;
mod pruning;
pub mod rules;
mod values;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use keelson_cel::{Regex, RegexError, Type};
use keelson_model::{FieldPath, ValueExt};
use serde_json::Value;

pub use history::Past;
pub use invariants::check_resource;
pub use pruning::Pruning;
pub use values::Subject;

pub const EMBEDDED: &str = "x-kubernetes-embedded-resource";
pub const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
pub const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
pub const LIST_TYPE: &str = "x-kubernetes-list-type";
pub const MAP_TYPE: &str = "x-kubernetes-map-type";
pub const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
pub const RULES: &str = "x-kubernetes-validations";
pub const JUNCTORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// The fields that every resource has, whatever its schema says.
pub const RESOURCE_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

#[derive(Default)]
pub struct Node {
    /// OpenAPI's `type`, or empty.
    kind: Box<str>,
    int_or_string: bool,
    nullable: bool,
    preserves: bool,
    embedded: bool,
    /// Pruned, with its size as JSON.
    default: Option<Box<(Value, usize)>>,
    properties: BTreeMap<Box<str>, Node>,
    others: Others,
    items: Option<Box<Node>>,
    list: List,
    constraints: Option<Box<Constraints>>,
    rules: Option<Box<rules::Rules>>,
    holds: Holds,
}

/// What `additionalProperties` says.
#[derive(Default)]
enum Others {
    #[default]
    Unspecified,
    Refused,
    Allowed,
    Like(Box<Node>),
}

#[derive(Default)]
enum List {
    #[default]
    Atomic,
    Set,
    Map(Vec<String>),
}

/// What a node or any below it has, so that a walk can skip the rest.
#[derive(Clone, Copy, Default)]
struct Holds {
    defaults: bool,
    rules: bool,
    unique_lists: bool,
    resources: bool,
}

#[derive(Default)]
struct Constraints {
    format: Option<formats::Format>,
    format_of_defaults: Option<formats::Format>,
    pattern: Option<(String, OnceLock<Result<Regex, RegexError>>)>,
    choices: Vec<Value>,
    required: Vec<String>,
    /// Each with whether it is exclusive.
    minimum: Option<(f64, bool)>,
    maximum: Option<(f64, bool)>,
    multiple_of: Option<f64>,
    length: Bounds,
    item_count: Bounds,
    property_count: Bounds,
    all_of: Vec<Node>,
    any_of: Vec<Node>,
    one_of: Vec<Node>,
    not: Option<Node>,
}

#[derive(Clone, Copy, Default)]
struct Bounds {
    min: Option<i64>,
    max: Option<i64>,
}

/// What a schema's place tells about it.
#[derive(Clone, Copy, Default)]
struct Setting<'a> {
    root: bool,
    /// Within a resource's own fields, which no schema prunes.
    in_metadata: bool,
    /// Its CEL type, if a rule above has needed one.
    declared: Option<&'a Type>,
}

impl Node {
    pub fn compile(schema: &Value) -> Self {
        Self::within(schema, Setting { root: true, ..Setting::default() })
    }

    fn within(schema: &Value, setting: Setting) -> Self {
        let embedded = schema[EMBEDDED] == true;
        let resource = setting.root || embedded;
        let ruled = !schema[RULES].items().is_empty();
        let own = (ruled && setting.declared.is_none()).then(|| Type::from_schema(schema, resource)).flatten();
        let declared = setting.declared.or(own.as_ref());
        let element = Setting { root: false, declared: declared.and_then(Type::element), ..setting };
        let property = |(name, schema): (&String, &Value)| {
            let in_metadata = setting.in_metadata || resource && RESOURCE_FIELDS.contains(&name.as_str());
            let declared = declared.and_then(|declared| declared.property(name));
            (name.as_str().into(), Self::within(schema, Setting { root: false, in_metadata, declared }))
        };
        let mut node = Self {
            kind: schema["type"].text().into(),
            int_or_string: schema[INT_OR_STRING] == true,
            nullable: schema["nullable"] == true,
            preserves: schema[PRESERVE] == true,
            embedded,
            properties: schema["properties"].entries().map(property).collect(),
            others: match &schema["additionalProperties"] {
                Value::Null => Others::Unspecified,
                Value::Bool(true) => Others::Allowed,
                Value::Bool(false) => Others::Refused,
                values => Others::Like(Box::new(Self::within(values, element))),
            },
            items: schema["items"].is_object().then(|| Box::new(Self::within(&schema["items"], element))),
            list: match schema[LIST_TYPE].text() {
                "set" => List::Set,
                "map" => List::Map(strings(&schema[LIST_KEYS])),
                _ => List::Atomic,
            },
            constraints: Constraints::compile(schema),
            rules: ruled.then(|| Box::new(rules::Rules::new(schema, declared.cloned()))),
            ..Self::default()
        };
        if !schema["default"].is_null() {
            let mut default = schema["default"].clone();
            if !setting.in_metadata {
                Pruning::default().value(&node, &mut default, resource);
            }
            let size = default.to_string().len();
            node.default = Some(Box::new((default, size)));
        }
        node.holds = node.survey();
        node
    }

    fn survey(&self) -> Holds {
        let own = Holds {
            defaults: self.default.is_some(),
            rules: self.rules.is_some(),
            unique_lists: !matches!(self.list, List::Atomic),
            resources: self.embedded,
        };
        self.properties.values().chain(self.values()).chain(self.items()).fold(own, |all, child| Holds {
            defaults: all.defaults || child.holds.defaults,
            rules: all.rules || child.holds.rules,
            unique_lists: all.unique_lists || child.holds.unique_lists,
            resources: all.resources || child.holds.resources,
        })
    }

    pub fn property(&self, name: &str) -> Option<&Self> {
        self.properties.get(name)
    }

    pub fn items(&self) -> Option<&Self> {
        self.items.as_deref()
    }

    /// The schema of a map's values.
    pub fn values(&self) -> Option<&Self> {
        match &self.others {
            Others::Like(node) => Some(node),
            _ => None,
        }
    }

    pub fn kind(&self) -> &str {
        &self.kind
    }

    pub fn is_embedded(&self) -> bool {
        self.embedded
    }

    /// The schema of a property or of a map's entry.
    fn field(&self, name: &str) -> Option<&Self> {
        self.property(name).or_else(|| self.values())
    }

    /// Calls `visit` for each field or item of `value` that has a schema.
    pub fn each_child(&self, value: &Value, trail: &FieldPath, mut visit: impl FnMut(&Self, &Value, &FieldPath)) {
        for (name, child) in value.entries() {
            if let Some((node, trail)) = self.step(name, trail) {
                visit(node, child, &trail);
            }
        }
        if let Some(node) = self.items() {
            value
                .items()
                .iter()
                .zip(0..)
                .for_each(|(item, index)| visit(node, item, &FieldPath::Index(trail, index)));
        }
    }

    fn step<'a>(&self, name: &'a str, trail: &'a FieldPath<'a>) -> Option<(&Self, FieldPath<'a>)> {
        match self.property(name) {
            Some(node) => Some((node, FieldPath::Field(trail, name))),
            None => Some((self.values()?, FieldPath::Key(trail, name))),
        }
    }
}

impl Constraints {
    fn compile(schema: &Value) -> Option<Box<Self>> {
        let structure = ["type", "description", "properties", "items", "additionalProperties", "default", "nullable"];
        if schema.entries().all(|(key, _)| structure.contains(&key.as_str()) || key.starts_with("x-")) {
            return None;
        }
        let nested = |schema| Node::within(schema, Setting::default());
        let [all_of, any_of, one_of] = JUNCTORS.map(|key| schema[key].items().iter().map(nested).collect());
        let limit = |key: &str, exclusive: &str| schema[key].as_f64().map(|limit| (limit, schema[exclusive] == true));
        let bounds = |min: &str, max: &str| Bounds { min: schema[min].as_i64(), max: schema[max].as_i64() };
        Some(Box::new(Self {
            format: formats::Format::named(schema["format"].text()),
            format_of_defaults: formats::Format::of_defaults(schema["format"].text()),
            pattern: schema["pattern"].as_str().map(|pattern| (pattern.to_owned(), OnceLock::new())),
            choices: schema["enum"].items().to_vec(),
            required: strings(&schema["required"]),
            minimum: limit("minimum", "exclusiveMinimum"),
            maximum: limit("maximum", "exclusiveMaximum"),
            multiple_of: schema["multipleOf"].as_f64(),
            length: bounds("minLength", "maxLength"),
            item_count: bounds("minItems", "maxItems"),
            property_count: bounds("minProperties", "maxProperties"),
            all_of,
            any_of,
            one_of,
            not: schema.get("not").map(nested),
        }))
    }
}

fn strings(list: &Value) -> Vec<String> {
    list.items().iter().map(|item| item.text().to_owned()).collect()
}

/// Whether `test` holds for a schema, or for any within it.
pub fn any_within(schema: &Value, test: &mut impl FnMut(&Value) -> bool) -> bool {
    let single = ["items", "not", "additionalProperties", "additionalItems"].into_iter().map(|key| &schema[key]);
    let listed = JUNCTORS.into_iter().chain(["items"]).flat_map(|key| schema[key].items());
    let named = ["properties", "patternProperties", "definitions", "dependencies"];
    let named = named.into_iter().flat_map(|key| schema[key].entries().map(|(_, schema)| schema));
    schema.is_object() && (test(schema) || single.chain(listed).chain(named).any(|inner| any_within(inner, test)))
}
