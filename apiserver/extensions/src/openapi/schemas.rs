//! The schemas of built-in kinds, under upstream's names.

use keelson_descriptions::Description;
use keelson_model::schema::{Facts, NestedSchema, Struct, Type};
use keelson_model::{ValueExt, table};
use serde_json::{Map, Value, json};

use crate::openapi::Dialect;

const META: &str = "io.k8s.apimachinery.pkg.apis.meta.v1";
const EXTENSIONS: &str = "io.k8s.apiextensions-apiserver.pkg.apis.apiextensions.v1";
/// A built-in kind from which other kinds borrow the descriptions of `apiVersion`, `kind` and `metadata`.
pub const TYPICAL_OBJECT: &str = "io.k8s.api.core.v1.ConfigMap";
/// A built-in kind from which custom lists borrow the description of `metadata`.
pub const TYPICAL_LIST: &str = "io.k8s.apimachinery.pkg.apis.meta.v1.Status";

/// The named schemas of one document.
pub struct Schemas {
    pub dialect: Dialect,
    pub defined: Map<String, Value>,
}

/// References to the schemas of a kind and of its list.
pub struct KindReferences {
    pub object: Value,
    pub list: Value,
}

impl Schemas {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, defined: Map::new() }
    }

    /// Adds a struct and every struct that it uses. Returns a reference to it.
    pub fn add(&mut self, schema: &Struct) -> Value {
        let name = match schema.name.split_once('.') {
            Some(("meta", _)) => format!("{META}.{}", schema.kind()),
            Some(("apiextensions", _)) => format!("{EXTENSIONS}.{}", schema.kind()),
            Some(("apiregistration", _)) => format!("io.k8s.kube-aggregator.pkg.apis.{}", schema.name),
            _ => format!("io.k8s.api.{}", schema.name),
        };
        if self.defined.contains_key(&name) {
            return self.reference(&name);
        }
        // A placeholder ends the recursion for JSONSchemaProps, which contains itself.
        self.defined.insert(name.clone(), Value::Null);
        let mut object = json!({"type": "object"});
        if let Some(api_version) = &schema.api_version {
            self.add_type_fields(&mut object);
            object.set("x-kubernetes-group-version-kind", [group_version_kind(api_version, schema.kind())]);
        }
        self.add_fields(&mut object, schema);
        add_extensions(&mut object, &schema.facts);
        self.define(name, object)
    }

    /// Adds a struct of `meta.v1`, and returns a reference to it.
    pub fn meta(&mut self, kind: &str) -> Value {
        table::named(&format!("meta.v1.{kind}")).map_or_else(|| json!({"type": "object"}), |schema| self.add(schema))
    }

    /// The schema of a patch's body, which can be anything.
    pub fn patch(&mut self) -> Value {
        self.define(format!("{META}.Patch"), json!({"type": "object"}))
    }

    /// Adds a custom kind's schema, and returns a reference to it. If its name is taken, it gets the suffix `_v2`. So
    /// the caller must add the built-in kinds first.
    pub fn define_custom(&mut self, mut name: String, schema: Value) -> Value {
        // The shared schemas are added only as they are needed, so their names are never free.
        if self.defined.contains_key(&name) || name.starts_with("io.k8s.apimachinery.") {
            name.push_str("_v2");
        }
        let reference = self.reference(&name);
        self.defined.insert(name, schema);
        reference
    }

    /// Declares `apiVersion` and `kind`.
    pub fn add_type_fields(&mut self, object: &mut Value) {
        for name in ["apiVersion", "kind"] {
            object["properties"][name] = json!({"type": "string"});
            object["properties"][name].set("description", self.description(TYPICAL_OBJECT, name));
        }
    }

    /// The description of one field of a built-in kind.
    pub fn description(&self, kind: &str, field: &str) -> Value {
        Description::find(kind).and_then(|description| description.field(field)).into()
    }

    /// Adds a built-in schema with its descriptions, and returns a reference to it.
    fn define(&mut self, name: String, mut schema: Value) -> Value {
        if let Some(description) = Description::find(&name) {
            schema.set("description", description.text());
            for (field, property) in schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
                property.set("description", description.field(field));
            }
        }
        let reference = self.reference(&name);
        self.defined.insert(name, schema);
        reference
    }

    /// Wraps a reference so that other keywords may be added next to it. In v3, the siblings of `$ref` are ignored.
    pub fn allow_siblings(&self, reference: Value) -> Value {
        if self.dialect == Dialect::V2 {
            reference
        } else {
            json!({"allOf": [reference]})
        }
    }

    fn reference(&self, name: &str) -> Value {
        let section = if self.dialect == Dialect::V2 {
            "definitions"
        } else {
            "components/schemas"
        };
        json!({"$ref": format!("#/{section}/{name}")})
    }

    fn add_fields(&mut self, object: &mut Value, schema: &Struct) {
        for field in &schema.fields {
            if let Some(inner) = field.inlined() {
                self.add_fields(object, inner);
                continue;
            }
            let mut property = self.value_schema(&field.value, &field.facts);
            if self.dialect == Dialect::V3
                && let Some(default) = field.facts.get("default")
            {
                property.set("default", default.parse::<Value>().ok());
            }
            add_extensions(&mut property, &field.facts);
            object["properties"][&field.name] = property;
            if field.facts.get("required").is_some() {
                add_required(object, &field.name);
            }
        }
    }

    /// The schema of a field of this type.
    fn value_schema(&mut self, value_type: &Type, facts: &Facts) -> Value {
        let date_time = || json!({"type": "string", "format": "date-time"});
        let is_v2 = self.dialect == Dialect::V2;
        let one_of = |types: [&str; 2]| {
            if is_v2 {
                json!({"type": "string"})
            } else {
                json!({"oneOf": types.map(|name| json!({"type": name}))})
            }
        };
        let reference = match value_type {
            Type::String if facts.get("enum").is_some() => {
                let values = facts.list("enum").map(|value| value.replace("%20", " "));
                return json!({"type": "string", "enum": Value::from_iter(values)});
            }
            Type::String => return json!({"type": "string"}),
            Type::Bool => return json!({"type": "boolean"}),
            Type::Int32 => return json!({"type": "integer", "format": "int32"}),
            Type::Int64 => return json!({"type": "integer", "format": "int64"}),
            Type::Double => return json!({"type": "number", "format": "double"}),
            Type::Bytes => return json!({"type": "string", "format": "byte"}),
            Type::Strings => return json!({"type": "array", "items": self.element_schema(&Type::String, facts)}),
            Type::List(item) => return json!({"type": "array", "items": self.element_schema(item, facts)}),
            Type::Map(item) => {
                return json!({"type": "object", "additionalProperties": self.element_schema(item, facts)});
            }
            Type::Time => self.define(format!("{META}.Time"), date_time()),
            Type::MicroTime => self.define(format!("{META}.MicroTime"), date_time()),
            Type::Quantity => {
                self.define("io.k8s.apimachinery.pkg.api.resource.Quantity".to_owned(), one_of(["string", "number"]))
            }
            Type::IntOrString => {
                let mut schema = one_of(["integer", "string"]);
                schema.set("format", "int-or-string");
                self.define("io.k8s.apimachinery.pkg.util.intstr.IntOrString".to_owned(), schema)
            }
            Type::Raw("FieldsV1") => self.define(format!("{META}.FieldsV1"), json!({"type": "object"})),
            Type::Raw("RawExtension") => {
                self.define("io.k8s.apimachinery.pkg.runtime.RawExtension".to_owned(), json!({"type": "object"}))
            }
            Type::Raw(name) if NestedSchema::named(name) == Some(NestedSchema::Schema) => {
                self.add(NestedSchema::schema())
            }
            Type::Raw(name) => self.define(format!("{EXTENSIONS}.{name}"), json!({})),
            Type::Struct(schema) => self.add(schema),
        };
        self.allow_siblings(reference)
    }

    /// The schema of a list's item or a map's value. In v3 its default is the type's zero value, where the type has
    /// one.
    fn element_schema(&mut self, value_type: &Type, facts: &Facts) -> Value {
        let mut element = self.value_schema(value_type, facts);
        match value_type {
            _ if self.dialect == Dialect::V2 => {}
            Type::String => element.set("default", ""),
            Type::Int32 | Type::Int64 => element.set("default", 0),
            Type::Struct(_) | Type::Raw("JSONSchemaProps") => element.set("default", json!({})),
            // With no default to go next to it, a reference needs no wrapper.
            _ => return element.get("allOf").map_or(&element, |references| &references[0]).clone(),
        }
        element
    }
}

/// An entry of `x-kubernetes-group-version-kind`.
pub fn group_version_kind(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    json!({"group": group, "version": version, "kind": kind})
}

/// Adds a property to a schema's `required`, unless it is already there.
pub fn add_required(object: &mut Value, name: &str) {
    if !object["required"].items().iter().any(|required| required == name) {
        object["required"] = [object["required"].items(), &[name.into()]].concat().into();
    }
}

/// Adds the `x-kubernetes-` keywords that say how a field is merged.
fn add_extensions(schema: &mut Value, facts: &Facts) {
    for key in ["list-type", "map-type", "patch-strategy", "patch-merge-key"] {
        schema.set(&format!("x-kubernetes-{key}"), facts.get(key));
    }
    if facts.get("list-map-keys").is_some() {
        schema.set("x-kubernetes-list-map-keys", Value::from_iter(facts.list("list-map-keys")));
    }
}
