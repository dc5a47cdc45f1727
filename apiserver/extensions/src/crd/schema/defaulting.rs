//! Fills in a schema's defaults.

use serde_json::{Map, Value};

use super::Node;

/// Nested defaults, or a default for each item of a long list, can multiply an object's size. Defaulting stops after
/// adding this many bytes, by which point the object is too large to be stored.
const MAX_ADDED_BYTES: usize = 4 << 20;

impl Node {
    /// Sets each absent field that has a default, and each null that is not `nullable`, to its default.
    pub fn fill_defaults(&self, value: &mut Value) {
        self.fill(value, &mut 0);
    }

    fn fill(&self, value: &mut Value, added_bytes: &mut usize) {
        if !self.subtree.has_defaults {
            return;
        }
        if value.is_null() && !self.nullable {
            *value = self.copy_default(added_bytes).unwrap_or_default();
        }
        match (value, self.items()) {
            (Value::Object(fields), _) => self.fill_fields(fields, added_bytes),
            (Value::Array(items), Some(node)) => {
                for item in items {
                    node.fill(item, added_bytes);
                }
            }
            _ => {}
        }
    }

    fn fill_fields(&self, fields: &mut Map<String, Value>, added_bytes: &mut usize) {
        for (name, node) in &self.properties {
            if node.default.is_some()
                && !fields.contains_key(&**name)
                && let Some(default) = node.copy_default(added_bytes)
            {
                fields.insert(name.to_string(), default);
            }
        }
        for (name, value) in fields {
            if let Some(node) = self.field(name) {
                node.fill(value, added_bytes);
            }
        }
    }

    /// Returns `None` if the schema has no default, or if too much has been added already.
    fn copy_default(&self, added_bytes: &mut usize) -> Option<Value> {
        let default = self.default.as_deref()?;
        if *added_bytes >= MAX_ADDED_BYTES {
            return None;
        }
        *added_bytes += default.json_bytes;
        Some(default.value.clone())
    }
}
