//! The schemas of built-in kinds, under upstream's names.

use keelson_descriptions::Description;
use keelson_model::schema::{Facts, NestedSchema, Struct, Type};
use keelson_model::{ValueExt, table};
use serde_json::{Map, Value, json};

use crate::openapi::Dialect;

const META: &str = "io.k8s.apimachinery.pkg.apis.meta.v1";
const EXTENSIONS: &str = "io.k8s.apiextensions-apiserver.pkg.apis.apiextensions.v1";
/// Built-in kinds whose standard fields are described in the usual words: as an object's, and as a list's.
pub const PLAIN_OBJECT: &str = "io.k8s.api.core.v1.ConfigMap";
pub const PLAIN_LIST: &str = "io.k8s.apimachinery.pkg.apis.meta.v1.Status";

/// The named schemas of one document.
pub struct Schemas {
    pub dialect: Dialect,
    pub defined: Map<String, Value>,
}

impl Schemas {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, defined: Map::new() }
    }

    /// Adds a struct and all that it uses, and gives a reference to it.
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
        // Holds the place, since a JSON schema holds others.
        self.defined.insert(name.clone(), Value::Null);
        let mut object = json!({"type": "object"});
        if let Some(api_version) = &schema.api_version {
            self.add_type_fields(&mut object);
            object.set("x-kubernetes-group-version-kind", [group_version_kind(api_version, schema.kind())]);
        }
        self.add_fields(&mut object, schema);
        extend(&mut object, &schema.facts);
        self.define(name, object)
    }

    /// A field that holds a struct of `meta.v1`.
    pub fn meta(&mut self, kind: &str) -> Value {
        table::named(&format!("meta.v1.{kind}")).map_or_else(|| json!({"type": "object"}), |schema| self.add(schema))
    }

    /// The schema of a patch's body, which can be anything.
    pub fn patch(&mut self) -> Value {
        self.define(format!("{META}.Patch"), json!({"type": "object"}))
    }

    /// Adds a custom kind's schema. The name of a built-in one stays with that, so those are to be added first.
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
            object["properties"][name].set("description", self.description(PLAIN_OBJECT, name));
        }
    }

    /// The description of one field of a built-in kind.
    pub fn description(&self, kind: &str, field: &str) -> Value {
        Description::find(kind).and_then(|description| description.field(field)).into()
    }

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

    /// A reference that other keys may stand beside.
    pub fn extensible(&self, reference: Value) -> Value {
        if self.dialect == Dialect::V2 {
            reference
        } else {
            json!({"allOf": [reference]})
        }
    }

    fn reference(&self, name: &str) -> Value {
        let place = if self.dialect == Dialect::V2 {
            "definitions"
        } else {
            "components/schemas"
        };
        json!({"$ref": format!("#/{place}/{name}")})
    }

    fn add_fields(&mut self, object: &mut Value, schema: &Struct) {
        for field in &schema.fields {
            if let Some(inner) = field.inlined() {
                self.add_fields(object, inner);
                continue;
            }
            let mut property = self.value(&field.value, &field.facts);
            let default = field.facts.get("default").filter(|_| self.dialect == Dialect::V3);
            property.set("default", default.and_then(|json| json.parse::<Value>().ok()));
            extend(&mut property, &field.facts);
            object["properties"][&field.name] = property;
            if field.facts.get("required").is_some() {
                require(object, &field.name);
            }
        }
    }

    fn value(&mut self, kind: &Type, facts: &Facts) -> Value {
        let date = || json!({"type": "string", "format": "date-time"});
        let is_v2 = self.dialect == Dialect::V2;
        let either = |types: [&str; 2]| {
            if is_v2 {
                json!({"type": "string"})
            } else {
                json!({"oneOf": types.map(|each| json!({"type": each}))})
            }
        };
        let named = match kind {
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
            Type::Strings => return json!({"type": "array", "items": self.element(&Type::String, facts)}),
            Type::List(item) => return json!({"type": "array", "items": self.element(item, facts)}),
            Type::Map(item) => return json!({"type": "object", "additionalProperties": self.element(item, facts)}),
            Type::Time => self.define(format!("{META}.Time"), date()),
            Type::MicroTime => self.define(format!("{META}.MicroTime"), date()),
            Type::Quantity => {
                self.define("io.k8s.apimachinery.pkg.api.resource.Quantity".to_owned(), either(["string", "number"]))
            }
            Type::IntOrString => {
                let mut schema = either(["integer", "string"]);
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
        self.extensible(named)
    }

    /// An item of a list or a map, whose default is its zero.
    fn element(&mut self, kind: &Type, facts: &Facts) -> Value {
        let mut element = self.value(kind, facts);
        match kind {
            _ if self.dialect == Dialect::V2 => {}
            Type::String => element.set("default", ""),
            Type::Int32 | Type::Int64 => element.set("default", 0),
            Type::Struct(_) | Type::Raw("JSONSchemaProps") => element.set("default", json!({})),
            _ => return element.get("allOf").map_or(&element, |references| &references[0]).clone(),
        }
        element
    }
}

pub fn group_version_kind(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    json!({"group": group, "version": version, "kind": kind})
}

pub fn require(object: &mut Value, name: &str) {
    if !object["required"].items().iter().any(|each| each == name) {
        object["required"] = [object["required"].items(), &[name.into()]].concat().into();
    }
}

fn extend(schema: &mut Value, facts: &Facts) {
    for key in ["list-type", "map-type", "patch-strategy", "patch-merge-key"] {
        schema.set(&format!("x-kubernetes-{key}"), facts.get(key));
    }
    if facts.get("list-map-keys").is_some() {
        schema.set("x-kubernetes-list-map-keys", Value::from_iter(facts.list("list-map-keys")));
    }
}
