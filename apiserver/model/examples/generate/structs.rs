//! Prints the `struct` lines of the table, each after the structs that it uses.

use std::collections::HashSet;

use serde_json::{Map, Value};

use crate::go::{Field, Name, Sources, Type};
use crate::{Result, fact, items, text};

/// The `x-kubernetes-` extensions of a property that the table keeps as facts.
const EXTENSIONS: [&str; 5] = ["list-type", "list-map-keys", "map-type", "patch-strategy", "patch-merge-key"];

pub struct StructPrinter {
    sources: Sources,
    /// The OpenAPI schemas, by names such as `io.k8s.api.core.v1.Pod`.
    schemas: Map<String, Value>,
    /// The structs that have been printed, or whose fields are being worked out.
    seen: HashSet<Name>,
}

impl StructPrinter {
    pub fn new(sources: Sources, schemas: Map<String, Value>) -> Self {
        Self { sources, schemas, seen: HashSet::new() }
    }

    /// Prints the structs that a named type needs, and returns the table's spelling of the type.
    pub fn print_named_type(&mut self, name: &Name) -> Result<String> {
        let is_known_to_the_model = match name.name.as_str() {
            "Time" | "MicroTime" | "Quantity" | "IntOrString" | "FieldsV1" | "RawExtension" => {
                name.package.starts_with("k8s.io/apimachinery")
            }
            "JSON" | "JSONSchemaPropsOrArray" | "JSONSchemaPropsOrBool" | "JSONSchemaPropsOrStringArray" => true,
            // This is the only cycle among the types. The first use prints the struct, and later uses only name it.
            "JSONSchemaProps" => self.seen.contains(name),
            _ => false,
        };
        if is_known_to_the_model {
            return Ok(name.name.clone());
        }
        match self.sources.declaration(name)? {
            Type::Struct(fields) => self.print_struct(name, &fields),
            // Protobuf wraps a named list in a message.
            Type::Slice(item) if self.print_type(&item)? == "string" => Ok("Strings".to_owned()),
            underlying => self.print_type(&underlying),
        }
    }

    /// Like [`Self::print_named_type`], for any type.
    fn print_type(&mut self, go_type: &Type) -> Result<String> {
        match go_type {
            Type::Builtin(name) => Ok(name.clone()),
            Type::Pointer(target) => Ok(format!("*{}", self.print_type(target)?)),
            Type::Slice(item) => Ok(format!("[]{}", self.print_type(item)?)),
            Type::Map(item) => Ok(format!("{{}}{}", self.print_type(item)?)),
            Type::Named(name) => self.print_named_type(name),
            Type::Struct(_) => Err("a struct has no name".into()),
        }
    }

    /// Prints a struct unless that has been done, and returns its name in the table.
    fn print_struct(&mut self, name: &Name, fields: &[Field]) -> Result<String> {
        let mut package_parts = name.package.rsplit('/');
        let version = package_parts.next().unwrap_or_default();
        let group = package_parts.next().unwrap_or_default();
        let table_name = format!("{group}.{version}.{}", name.name);
        if !self.seen.insert(name.clone()) {
            return Ok(table_name);
        }

        let schema = self.schemas.get(&openapi_name(name)).cloned().unwrap_or_default();
        let mut lines = format!("struct {table_name}{}", fact("map-type", &schema["x-kubernetes-map-type"]));
        if fields.iter().any(is_type_meta) {
            let kind = &schema["x-kubernetes-group-version-kind"][0];
            let api_version = format!("{}/{}", text(&kind["group"]), kind["version"].as_str().unwrap_or(version));
            lines += &format!(" apiVersion={}", api_version.trim_start_matches('/'));
        }

        for field in fields {
            let Some(number) = field.number else { continue };
            let is_inlined = field.json_name.is_empty();
            if is_inlined && is_type_meta(field) {
                continue;
            }
            if is_inlined && let Type::Named(inlined) = &field.go_type {
                self.lend_schema(inlined, &schema);
            }
            let json_name = if is_inlined { "-" } else { &field.json_name };
            let field_type = self.print_type(&field.go_type)?;
            lines += &format!("\n {number} {json_name} {field_type}{}", field_facts(field, &schema));
        }
        println!("{lines}");
        Ok(table_name)
    }

    /// OpenAPI describes the fields of an inlined struct only as those of its parent, so the struct uses that schema.
    fn lend_schema(&mut self, inlined: &Name, parent_schema: &Value) {
        let mut schema = parent_schema.clone();
        schema["x-kubernetes-map-type"] = Value::Null;
        self.schemas.entry(openapi_name(inlined)).or_insert(schema);
    }
}

fn field_facts(field: &Field, struct_schema: &Value) -> String {
    let name = &field.json_name;
    let has_option = |option: &str| field.json_options.iter().any(|given| given == option);

    let mut facts = String::new();
    if !has_option("omitempty") && !name.is_empty() {
        facts += " always";
    }
    if has_option("omitzero") {
        facts += " omitzero";
    }
    if items(&struct_schema["required"]).iter().any(|required| required == name) {
        facts += " required";
    }

    let property = &struct_schema["properties"][name];
    if let Some(default) = property.get("default") {
        facts += &format!(" default={default}");
    }
    for schema in [property, &property["items"], &property["additionalProperties"]] {
        facts += &fact("enum", &schema["enum"]);
    }
    for key in EXTENSIONS {
        facts += &fact(key, &property[format!("x-kubernetes-{key}")]);
    }
    facts
}

fn is_type_meta(field: &Field) -> bool {
    matches!(&field.go_type, Type::Named(name) if name.name == "TypeMeta")
}

/// The name of a type's schema, such as `io.k8s.api.core.v1.Pod` for `Pod` in `k8s.io/api/core/v1`.
fn openapi_name(name: &Name) -> String {
    format!("{}.{}", name.package.replace("k8s.io", "io.k8s").replace('/', "."), name.name)
}
