//! Writes a value as the JSON that upstream would write for its internal Go type.
//!
//! Upstream validates objects after converting them to internal types, and its messages show those. They have no JSON
//! tags, so every field appears, under its Go name, even if it is zero. The types of `meta.v1` are the exception: they
//! have no internal form, and are written as they are served.

use serde_json::Value;

use super::go_names::{HOST_NAMESPACE_FIELDS, POD_SPEC, go_name, internal_fields};
use super::to_go_json;
use crate::schema::{NestedSchema, Omit, Struct, Type};
use crate::{ValueExt, table};

/// Lists and maps are cut short once the text is this long. An empty struct in a request can become hundreds of bytes.
const MAX_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Compact,
    /// One member on each line, indented by one space for each level.
    Indented,
}

/// Writes a value that has no schema.
pub fn untyped(value: &Value) -> String {
    let mut writer = Writer::new(Layout::Compact);
    writer.write_untyped(value);
    writer.text
}

/// Writes null, one struct or a list of structs. `type_name` is the name of the struct in the table of kinds.
pub fn typed(value: &Value, type_name: &str, layout: Layout) -> String {
    let schema = table::named(type_name).expect("callers name a struct of the table");
    let mut writer = Writer::new(layout);
    match value {
        Value::Array(items) => writer.write_list(items, |writer, item| writer.write_struct(item, schema)),
        Value::Object(_) => writer.write_struct(value, schema),
        _ => writer.write_untyped(value),
    }
    writer.text
}

struct Writer {
    text: String,
    layout: Layout,
    /// How many objects and lists are open.
    depth: usize,
}

impl Writer {
    fn new(layout: Layout) -> Self {
        Self { text: String::new(), layout, depth: 0 }
    }

    fn write_untyped(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.write_string(text),
            Value::Array(items) => self.write_list(items, Self::write_untyped),
            Value::Object(_) => self.write_map(value, Self::write_untyped),
            _ => self.text.push_str(&value.to_string()),
        }
    }

    /// Writes a value of a known type. A null stands for the zero value of the type.
    fn write_typed(&mut self, value: &Value, value_type: &Type) {
        match (value_type, value) {
            (Type::Struct(schema), _) => self.write_struct(value, schema),
            (Type::List(item_type), Value::Array(items)) => {
                self.write_list(items, |writer, item| writer.write_typed(item, item_type))
            }
            (Type::Map(item_type), Value::Object(_)) => {
                self.write_map(value, |writer, item| writer.write_typed(item, item_type))
            }
            (Type::Raw(name), _) => match NestedSchema::named(name) {
                Some(nested) => self.write_nested_schema(value, nested),
                None => self.write_untyped(value),
            },
            (Type::String, Value::Null) => self.write_string(""),
            (Type::Quantity, Value::Null) => self.write_string("0"),
            (Type::Bool, Value::Null) => self.text.push_str("false"),
            (Type::Int32 | Type::Int64 | Type::IntOrString, Value::Null) => self.text.push('0'),
            _ => self.write_untyped(value),
        }
    }

    /// Where JSON has either a schema or something else, the internal type is a struct with a field for each choice.
    fn write_nested_schema(&mut self, value: &Value, nested: NestedSchema) {
        let schema = NestedSchema::schema();
        if nested == NestedSchema::Schema {
            return self.write_struct(value, schema);
        }

        self.open('{');
        if nested == NestedSchema::OrBool {
            self.write_key("Allows");
            self.write_untyped(&Value::Bool(*value != false));
        }
        self.write_key("Schema");
        if value.is_object() {
            self.write_struct(value, schema);
        } else {
            self.write_null();
        }
        if nested == NestedSchema::OrArray {
            self.write_key("JSONSchemas");
            match value {
                Value::Array(items) => self.write_list(items, |writer, item| writer.write_struct(item, schema)),
                _ => self.write_null(),
            }
        }
        if nested == NestedSchema::OrStrings {
            self.write_key("Property");
            self.write_untyped(if value.is_array() { value } else { &Value::Null });
        }
        self.close('}');
    }

    fn write_struct(&mut self, value: &Value, schema: &Struct) {
        self.open('{');
        if schema.name == POD_SPEC {
            let mut spec = value.clone();
            for name in HOST_NAMESPACE_FIELDS {
                spec["securityContext"].set(name, value[name].clone());
            }
            self.write_fields(&spec, schema);
        } else {
            self.write_fields(value, schema);
        }
        self.close('}');
    }

    fn write_fields(&mut self, object: &Value, schema: &Struct) {
        let has_json_tags = schema.name.starts_with("meta.");
        for field in internal_fields(schema) {
            let value = &object[&field.name];
            if let Some(inlined) = field.inlined() {
                self.write_fields(object, inlined);
                continue;
            }
            // An internal type embeds its metadata without a tag, so those fields appear among its own.
            if let Type::Struct(metadata) = &field.value
                && field.name == "metadata"
            {
                self.write_fields(value, metadata);
                continue;
            }

            if !has_json_tags {
                self.write_key(&go_name(schema, &field.name));
            } else if !value.is_null() || field.omit == Omit::Never {
                self.write_key(&field.name);
            } else {
                continue;
            }
            if field.pointer && value.is_null() {
                self.write_null();
            } else {
                self.write_typed(value, &field.value);
            }
        }
    }

    fn write_list(&mut self, items: &[Value], write_item: impl Fn(&mut Self, &Value)) {
        self.open('[');
        for item in items {
            if self.text.len() > MAX_BYTES {
                break;
            }
            self.begin_member();
            write_item(self, item);
        }
        self.close(']');
    }

    fn write_map(&mut self, map: &Value, write_item: impl Fn(&mut Self, &Value)) {
        self.open('{');
        for (key, value) in map.entries() {
            if self.text.len() > MAX_BYTES {
                break;
            }
            self.write_key(key);
            write_item(self, value);
        }
        self.close('}');
    }

    fn write_string(&mut self, text: &str) {
        self.text.push_str(&to_go_json(&text.into()));
    }

    fn write_null(&mut self) {
        self.text.push_str("null");
    }

    fn write_key(&mut self, name: &str) {
        self.begin_member();
        self.write_string(name);
        self.text.push_str(if self.layout == Layout::Indented { ": " } else { ":" });
    }

    fn open(&mut self, bracket: char) {
        self.text.push(bracket);
        self.depth += 1;
    }

    fn close(&mut self, bracket: char) {
        self.depth -= 1;
        if !self.is_just_opened() {
            self.new_line();
        }
        self.text.push(bracket);
    }

    fn begin_member(&mut self) {
        if !self.is_just_opened() {
            self.text.push(',');
        }
        self.new_line();
    }

    fn is_just_opened(&self) -> bool {
        self.text.ends_with(['{', '['])
    }

    fn new_line(&mut self) {
        if self.layout == Layout::Indented {
            self.text.push('\n');
            self.text.extend(std::iter::repeat_n(' ', self.depth));
        }
    }
}
