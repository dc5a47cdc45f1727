//! What ownership needs of a schema: which values have parts, and what names each part.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::schema::{self, Facts, Omit, Struct, Type};
use crate::{ValueExt, table};
use serde_json::{Map, Value, json};

/// A kind's schema, compiled. Make it once and keep it.
pub struct MergeSchema {
    pub(crate) root: Node,
    /// A definition can be edited, so its objects may have been recorded under another shape.
    pub(crate) custom: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Expects {
    String,
    Number,
    Boolean,
    Scalar,
    List,
    Object,
    Anything,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub expects: Expects,
    /// Owned and replaced as a whole.
    pub atomic: bool,
    pub fields: BTreeMap<String, Field>,
    /// The names of the fields that have a `zero`.
    pub implied: Vec<String>,
    /// The items of a list, or the undeclared fields of an object.
    rest: Option<Arc<Node>>,
    /// Whether undeclared fields are refused.
    pub closed: bool,
    /// The fields that tell a list's items apart, sorted. A set has none.
    pub keys: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Field {
    pub node: Arc<Node>,
    /// Stands for the field where it is a key and absent.
    default: Option<Value>,
    written: Written,
}

/// When Go's JSON has a field. Ownership is defined on that JSON, and our objects may differ from it in zeros.
#[derive(Clone)]
enum Written {
    /// A field of a custom kind, where even a null counts.
    AsGiven,
    UnlessNull,
    UnlessEmpty,
    Always {
        zero: Value,
    },
}

/// A value with no schema: its objects have parts, and its lists have none.
static FREE: Node = Node::new(Expects::Anything);

impl MergeSchema {
    pub fn built_in(schema: &Struct) -> Self {
        Self { root: Structs::default().record(schema), custom: false }
    }

    /// From the `openAPIV3Schema` of a definition's version.
    pub fn custom(schema: &Value) -> Self {
        let metadata = table::named("meta.v1.ObjectMeta").map(|schema| Structs::default().record(schema));
        let metadata = Arc::new(metadata.unwrap_or_else(|| FREE.clone()));
        let mut root = structural(schema, false, &metadata);
        root.declare_resource(&metadata);
        Self { root, custom: true }
    }
}

impl Node {
    const fn new(expects: Expects) -> Self {
        Self {
            expects,
            atomic: false,
            fields: BTreeMap::new(),
            implied: Vec::new(),
            rest: None,
            closed: false,
            keys: Vec::new(),
        }
    }

    pub fn has_fields(&self) -> bool {
        !self.atomic && matches!(self.expects, Expects::Object | Expects::Anything)
    }

    pub fn has_items(&self) -> bool {
        !self.atomic && self.expects == Expects::List
    }

    pub fn item(&self) -> &Self {
        self.rest.as_deref().unwrap_or(&FREE)
    }

    pub fn child(&self, name: &str) -> &Self {
        self.fields.get(name).map_or_else(|| self.item(), |field| &field.node)
    }

    /// The shape of a field, and a function from what an object holds there to what Go's JSON would.
    pub fn seen_by_go<'a>(
        &'a self,
        name: &str,
    ) -> (&'a Self, impl Fn(Option<&'a Value>) -> Option<&'a Value> + use<'a>) {
        let field = self.fields.get(name);
        let written = field.map_or(&Written::AsGiven, |field| &field.written);
        let view = move |value: Option<&'a Value>| match written {
            Written::AsGiven => value,
            Written::UnlessNull => value.filter(|value| !value.is_null()),
            Written::UnlessEmpty => value.filter(|value| !is_zero(value)),
            Written::Always { zero } => value.filter(|value| !value.is_null()).or(Some(zero)),
        };
        (field.map_or_else(|| self.item(), |field| &field.node), view)
    }

    /// A copy of a value as Go would write it.
    pub fn as_go(&self, value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(|item| self.item().as_go(item)).collect(),
            Value::Object(fields) => {
                let missing = self.implied.iter().filter(|name| !fields.contains_key(*name));
                let field = |name: &String| {
                    let (node, view) = self.seen_by_go(name);
                    Some((name.clone(), node.as_go(view(fields.get(name))?)))
                };
                Value::Object(fields.keys().chain(missing).filter_map(field).collect())
            }
            _ => value.clone(),
        }
    }

    /// The keys that an item of this list has, or has by default.
    pub fn key_fields<'a>(&'a self, item: &'a Value) -> impl Iterator<Item = (&'a String, &'a Value)> {
        let default = |name: &String| self.item().fields.get(name)?.default.as_ref();
        self.keys.iter().filter_map(move |name| Some((name, item.get(name).or_else(|| default(name))?)))
    }

    /// What a set of fields calls an item of this list.
    pub fn step_to(&self, item: &Value) -> String {
        if self.keys.is_empty() {
            return crate::apply::set::step('v', item);
        }
        crate::apply::set::step('k', &self.key_fields(item).map(|(name, value)| (name, value.clone())).collect())
    }

    fn declare(&mut self, name: &str, node: Arc<Self>, default: Option<Value>, written: Written) {
        self.implied.extend(matches!(written, Written::Always { .. }).then(|| name.to_owned()));
        self.fields.insert(name.to_owned(), Field { node, default, written });
    }

    fn declare_type(&mut self) {
        for name in ["apiVersion", "kind"] {
            self.declare(name, Arc::new(Self::new(Expects::String)), None, Written::UnlessEmpty);
        }
    }

    fn declare_resource(&mut self, metadata: &Arc<Self>) {
        self.declare_type();
        self.declare("metadata", Arc::clone(metadata), None, Written::AsGiven);
    }

    fn list<'a>(item: Arc<Self>, list_type: &str, keys: impl Iterator<Item = &'a str>) -> Self {
        let mut keys: Vec<_> = keys.map(str::to_owned).collect();
        keys.sort_unstable();
        Self {
            atomic: !matches!(list_type, "map" | "set"),
            rest: Some(item),
            keys,
            ..Self::new(Expects::List)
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

/// The structs compiled so far, so that each is held once.
#[derive(Default)]
struct Structs<'a>(HashMap<&'a str, Arc<Node>>);

impl<'a> Structs<'a> {
    fn record(&mut self, schema: &'a Struct) -> Node {
        let atomic = schema.facts.get("map-type") == Some("atomic");
        let mut node = Node { atomic, closed: true, ..Node::new(Expects::Object) };
        if schema.api_version.is_some() {
            node.declare_type();
        }
        self.declare_fields(&mut node, schema);
        node
    }

    fn declare_fields(&mut self, node: &mut Node, schema: &'a Struct) {
        for field in &schema.fields {
            if let Some(inner) = field.inlined() {
                self.declare_fields(node, inner);
                continue;
            }
            let mut child = self.value(&field.value, &field.facts);
            if let Some(map_type) = field.facts.get("map-type") {
                Arc::make_mut(&mut child).atomic = map_type == "atomic";
            }
            let default = field.facts.get("default").and_then(|json| json.parse().ok());
            node.declare(&field.name, child, default, written(field));
        }
    }

    fn value(&mut self, kind: &'a Type, facts: &Facts) -> Arc<Node> {
        let list = |item| Node::list(item, facts.get("list-type").unwrap_or_default(), facts.list("list-map-keys"));
        Arc::new(match kind {
            Type::String | Type::Bytes => Node::new(Expects::String),
            Type::Bool => Node::new(Expects::Boolean),
            Type::Int32 | Type::Int64 | Type::Double => Node::new(Expects::Number),
            Type::Time | Type::MicroTime | Type::Quantity | Type::IntOrString => Node::new(Expects::Scalar),
            Type::Raw(_) => Node { atomic: true, ..Node::new(Expects::Anything) },
            Type::Strings => list(Arc::new(Node::new(Expects::String))),
            Type::List(item) => list(self.value(item, facts)),
            Type::Map(item) => Node { rest: Some(self.value(item, facts)), ..Node::new(Expects::Object) },
            Type::Struct(schema) => {
                let known = self.0.get(schema.name.as_str()).cloned();
                let node = known.unwrap_or_else(|| Arc::new(self.record(schema)));
                self.0.insert(&schema.name, Arc::clone(&node));
                return node;
            }
        })
    }
}

fn written(field: &schema::Field) -> Written {
    let zero = match (&field.value, field.omit) {
        (_, Omit::Never) if field.pointer => Value::Null,
        _ if field.pointer => return Written::UnlessNull,
        (_, Omit::Zero) => return Written::UnlessEmpty,
        (Type::Struct(_), _) => Map::new().into(),
        (Type::Quantity, _) => json!("0"),
        (Type::IntOrString, _) | (Type::Int32 | Type::Int64, Omit::Never) => json!(0),
        (Type::Time | Type::MicroTime | Type::Raw(_), _) => Value::Null,
        (_, Omit::Empty) => return Written::UnlessEmpty,
        (Type::String, _) => json!(""),
        (Type::Bool, _) => json!(false),
        _ => Value::Null,
    };
    Written::Always { zero }
}

/// `open` says that some schema above this one preserves unknown fields.
fn structural(schema: &Value, open: bool, metadata: &Arc<Node>) -> Node {
    let open = open || schema["x-kubernetes-preserve-unknown-fields"] == true;
    let child = |schema| Arc::new(structural(schema, open, metadata));
    let expects = match schema["type"].text() {
        "string" if matches!(schema["format"].text(), "" | "byte") => return Node::new(Expects::String),
        "string" => return Node::new(Expects::Scalar),
        "integer" | "number" => return Node::new(Expects::Number),
        "boolean" => return Node::new(Expects::Boolean),
        "array" => {
            let keys = schema["x-kubernetes-list-map-keys"].items().iter().map(ValueExt::text);
            return Node::list(child(&schema["items"]), schema["x-kubernetes-list-type"].text(), keys);
        }
        "object" => Expects::Object,
        _ => Expects::Anything,
    };
    let mut node = Node { atomic: schema["x-kubernetes-map-type"] == "atomic", ..Node::new(expects) };
    for (name, property) in schema["properties"].entries() {
        node.declare(name, child(property), property.get("default").cloned(), Written::AsGiven);
    }
    if schema["x-kubernetes-embedded-resource"] == true {
        node.declare_resource(metadata);
    }
    match &schema["additionalProperties"] {
        Value::Null => node.closed = !open && !node.fields.is_empty(),
        Value::Bool(allowed) => node.closed = !allowed,
        rest => node.rest = Some(child(rest)),
    }
    node
}
