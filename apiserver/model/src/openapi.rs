//! Schemas as OpenAPI v3 components, under upstream's names.

use serde_json::{Map, Value, json};

use crate::Fields;
use crate::schema::{Facts, Field, Struct, Type};

const META: &str = "io.k8s.apimachinery.pkg.apis.meta.v1";

/// The `components.schemas` of one document.
#[derive(Default)]
pub struct Components(pub Map<String, Value>);

impl Components {
    /// Adds a struct and all that it uses, and gives a reference to it.
    pub fn add(&mut self, schema: &Struct) -> Value {
        let name = match schema.name.strip_prefix("meta.v1") {
            Some(rest) => format!("{META}{rest}"),
            None => format!("io.k8s.api.{}", schema.name),
        };
        if !self.0.contains_key(&name) {
            let mut object = json!({"type": "object"});
            if let Some(api_version) = &schema.api_version {
                let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
                let kind = json!({"group": group, "version": version, "kind": schema.kind()});
                object.set("x-kubernetes-group-version-kind", [kind]);
                object.set("properties", json!({"apiVersion": {"type": "string"}, "kind": {"type": "string"}}));
            }
            self.add_fields(&mut object, schema);
            extend(&mut object, &schema.facts);
            self.0.insert(name.clone(), object);
        }
        reference(&name)
    }

    /// The schema of a patch's body, which can be anything.
    pub fn add_patch(&mut self) -> Value {
        self.define(format!("{META}.Patch"), json!({"type": "object"}))
    }

    fn add_fields(&mut self, object: &mut Value, schema: &Struct) {
        for field in &schema.fields {
            if let Some(inner) = field.inlined() {
                self.add_fields(object, inner);
                continue;
            }
            object["properties"][&field.name] = self.property(field);
            if field.facts.get("required").is_some() {
                object["required"] = [object["required"].items(), &[field.name.as_str().into()]].concat().into();
            }
        }
    }

    fn property(&mut self, field: &Field) -> Value {
        let mut property = self.describe(&field.value, &field.facts);
        property.set("default", field.facts.get("default").and_then(|json| json.parse::<Value>().ok()));
        extend(&mut property, &field.facts);
        property
    }

    fn describe(&mut self, kind: &Type, facts: &Facts) -> Value {
        let date = || json!({"type": "string", "format": "date-time"});
        let either = |first, second| json!([{"type": first}, {"type": second}]);
        let named = match kind {
            Type::String if facts.get("enum").is_some() => {
                return json!({"type": "string", "enum": Value::from_iter(facts.list("enum"))});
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
            Type::Quantity => self.define(
                "io.k8s.apimachinery.pkg.api.resource.Quantity".to_owned(),
                json!({"oneOf": either("string", "number")}),
            ),
            Type::IntOrString => self.define(
                "io.k8s.apimachinery.pkg.util.intstr.IntOrString".to_owned(),
                json!({"format": "int-or-string", "oneOf": either("integer", "string")}),
            ),
            Type::Raw(name) => {
                let package = if *name == "FieldsV1" { META } else { "io.k8s.apimachinery.pkg.runtime" };
                self.define(format!("{package}.{name}"), json!({"type": "object"}))
            }
            Type::Struct(schema) => self.add(schema),
        };
        // A bare reference may have nothing beside it.
        json!({"allOf": [named]})
    }

    /// An item of a list or a map, whose default is its zero.
    fn element(&mut self, kind: &Type, facts: &Facts) -> Value {
        let mut element = self.describe(kind, facts);
        match kind {
            Type::String => element.set("default", ""),
            Type::Int32 | Type::Int64 => element.set("default", 0),
            Type::Struct(_) => element.set("default", json!({})),
            _ => return element.get("allOf").map_or(&element, |references| &references[0]).clone(),
        }
        element
    }

    fn define(&mut self, name: String, schema: Value) -> Value {
        let reference = reference(&name);
        self.0.insert(name, schema);
        reference
    }
}

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn extend(schema: &mut Value, facts: &Facts) {
    for key in ["list-type", "map-type", "patch-strategy", "patch-merge-key"] {
        schema.set(&format!("x-kubernetes-{key}"), facts.get(key));
    }
    if facts.get("list-map-keys").is_some() {
        schema.set("x-kubernetes-list-map-keys", Value::from_iter(facts.list("list-map-keys")));
    }
}
