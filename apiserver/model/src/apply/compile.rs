//! Compiles a [`MergeSchema`] from a built-in kind's struct, or from a custom kind's OpenAPI schema.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::merge_schema::{GoWrites, MergeSchema, Node, ValueType};
use crate::schema::{Facts, Field, Omit, Struct, Type};
use crate::{ValueExt, table};

impl MergeSchema {
    /// Compiles the schema of a built-in kind.
    pub fn built_in(schema: &Struct) -> Self {
        Self { root: StructCompiler::default().compile_struct(schema), is_custom: false }
    }

    /// Compiles the `openAPIV3Schema` of one version of a CustomResourceDefinition.
    pub fn custom(schema: &Value) -> Self {
        let object_meta = table::named("meta.v1.ObjectMeta").expect("the table has ObjectMeta");
        let metadata = Arc::new(StructCompiler::default().compile_struct(object_meta));
        let mut root = compile_openapi(schema, false, &metadata);
        declare_resource_fields(&mut root, &metadata);
        Self { root, is_custom: true }
    }
}

#[derive(Default)]
struct StructCompiler<'a> {
    /// The structs that have been compiled, by name, so that each is held in memory once.
    compiled: HashMap<&'a str, Arc<Node>>,
}

impl<'a> StructCompiler<'a> {
    fn compile_struct(&mut self, schema: &'a Struct) -> Node {
        let atomic = schema.facts.get("map-type") == Some("atomic");
        let mut node = Node { atomic, refuses_undeclared: true, ..Node::new(ValueType::Object) };
        if schema.api_version.is_some() {
            declare_type_meta(&mut node);
        }
        self.declare_fields(&mut node, schema);
        node
    }

    fn declare_fields(&mut self, node: &mut Node, schema: &'a Struct) {
        for field in &schema.fields {
            if let Some(inlined) = field.inlined() {
                self.declare_fields(node, inlined);
                continue;
            }
            let mut child = self.compile_type(&field.value, &field.facts);
            // A field's own map type overrides that of its struct, so the shared node is copied.
            if let Some(map_type) = field.facts.get("map-type") {
                Arc::make_mut(&mut child).atomic = map_type == "atomic";
            }
            let default = field.facts.get("default").and_then(|json| json.parse().ok());
            node.declare(&field.name, child, default, when_go_writes(field));
        }
    }

    /// `facts` are those of the field that has this type.
    fn compile_type(&mut self, value_type: &'a Type, facts: &Facts) -> Arc<Node> {
        let list_of = |item| list_node(item, facts.get("list-type").unwrap_or_default(), facts.list("list-map-keys"));
        Arc::new(match value_type {
            Type::String | Type::Bytes => Node::new(ValueType::String),
            Type::Bool => Node::new(ValueType::Boolean),
            Type::Int32 | Type::Int64 | Type::Double => Node::new(ValueType::Number),
            Type::Time | Type::MicroTime | Type::Quantity | Type::IntOrString => Node::new(ValueType::Scalar),
            Type::Raw(_) => Node { atomic: true, ..Node::new(ValueType::Any) },
            Type::Strings => list_of(Arc::new(Node::new(ValueType::String))),
            Type::List(item_type) => list_of(self.compile_type(item_type, facts)),
            Type::Map(item_type) => {
                Node { items: Some(self.compile_type(item_type, facts)), ..Node::new(ValueType::Object) }
            }
            Type::Struct(schema) => return self.shared_struct(schema),
        })
    }

    fn shared_struct(&mut self, schema: &'a Struct) -> Arc<Node> {
        if let Some(node) = self.compiled.get(schema.name.as_str()) {
            return Arc::clone(node);
        }
        let node = Arc::new(self.compile_struct(schema));
        self.compiled.insert(&schema.name, Arc::clone(&node));
        node
    }
}

fn when_go_writes(field: &Field) -> GoWrites {
    let always = |zero| GoWrites::Always { zero };
    if field.pointer {
        return if field.omit == Omit::Never {
            always(Value::Null)
        } else {
            GoWrites::UnlessNull
        };
    }
    match (&field.value, field.omit) {
        (_, Omit::Zero) => GoWrites::UnlessZero,
        // These are structs in Go, on which `omitempty` has no effect.
        (Type::Struct(_), _) => always(json!({})),
        (Type::Quantity, _) => always(json!("0")),
        (Type::IntOrString, _) => always(json!(0)),
        (Type::Time | Type::MicroTime | Type::Raw(_), _) => always(Value::Null),

        (_, Omit::Empty) => GoWrites::UnlessZero,
        (Type::Int32 | Type::Int64, Omit::Never) => always(json!(0)),
        (Type::String, Omit::Never) => always(json!("")),
        (Type::Bool, Omit::Never) => always(json!(false)),
        (_, Omit::Never) => always(Value::Null),
    }
}

/// `parent_preserves_unknown` says that some schema above this one has `x-kubernetes-preserve-unknown-fields`.
/// `metadata` is the node of `ObjectMeta`, for embedded resources.
fn compile_openapi(schema: &Value, parent_preserves_unknown: bool, metadata: &Arc<Node>) -> Node {
    let preserves_unknown = parent_preserves_unknown || schema["x-kubernetes-preserve-unknown-fields"] == true;
    let compile_child = |schema| Arc::new(compile_openapi(schema, preserves_unknown, metadata));

    let value_type = match schema["type"].text() {
        "string" if matches!(schema["format"].text(), "" | "byte") => return Node::new(ValueType::String),
        "string" => return Node::new(ValueType::Scalar),
        "integer" | "number" => return Node::new(ValueType::Number),
        "boolean" => return Node::new(ValueType::Boolean),
        "array" => {
            let keys = schema["x-kubernetes-list-map-keys"].items().iter().map(ValueExt::text);
            return list_node(compile_child(&schema["items"]), schema["x-kubernetes-list-type"].text(), keys);
        }
        "object" => ValueType::Object,
        _ => ValueType::Any,
    };

    let mut node = Node { atomic: schema["x-kubernetes-map-type"] == "atomic", ..Node::new(value_type) };
    for (name, property) in schema["properties"].entries() {
        node.declare(name, compile_child(property), property.get("default").cloned(), GoWrites::AsGiven);
    }
    if schema["x-kubernetes-embedded-resource"] == true {
        declare_resource_fields(&mut node, metadata);
    }
    match &schema["additionalProperties"] {
        Value::Null => node.refuses_undeclared = !preserves_unknown && !node.fields.is_empty(),
        Value::Bool(is_allowed) => node.refuses_undeclared = !is_allowed,
        additional => node.items = Some(compile_child(additional)),
    }
    node
}

fn list_node<'a>(item: Arc<Node>, list_type: &str, keys: impl Iterator<Item = &'a str>) -> Node {
    let mut keys: Vec<_> = keys.map(str::to_owned).collect();
    keys.sort_unstable();
    let atomic = !matches!(list_type, "map" | "set");
    Node { atomic, items: Some(item), keys, ..Node::new(ValueType::List) }
}

fn declare_type_meta(node: &mut Node) {
    for name in ["apiVersion", "kind"] {
        node.declare(name, Arc::new(Node::new(ValueType::String)), None, GoWrites::UnlessZero);
    }
}

/// Declares the fields that every resource has, whatever its schema says.
fn declare_resource_fields(node: &mut Node, metadata: &Arc<Node>) {
    declare_type_meta(node);
    node.declare("metadata", Arc::clone(metadata), None, GoWrites::AsGiven);
}
