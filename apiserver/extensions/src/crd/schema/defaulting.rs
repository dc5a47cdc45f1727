//! Fills in a schema's defaults.

use serde_json::Value;

use super::Node;

/// Defaults within defaults, or for each item of a long list, can multiply. Filling stops after this many bytes, by
/// when the object is too large to be stored.
const MAX_FILLED_BYTES: usize = 4 << 20;

impl Node {
    pub fn fill_defaults(&self, value: &mut Value) {
        self.fill(value, &mut 0);
    }

    fn fill(&self, value: &mut Value, filled: &mut usize) {
        if !self.holds.defaults {
            return;
        }
        if value.is_null() && !self.nullable {
            *value = self.take_default(filled).unwrap_or_default();
        }
        match (value, self.items()) {
            (Value::Object(fields), _) => {
                for (name, node) in self.properties.iter().filter(|(_, node)| node.default.is_some()) {
                    if !fields.contains_key(&**name) {
                        fields.extend(node.take_default(filled).map(|default| (name.to_string(), default)));
                    }
                }
                for (name, value) in fields {
                    if let Some(node) = self.field(name) {
                        node.fill(value, filled);
                    }
                }
            }
            (Value::Array(items), Some(node)) => items.iter_mut().for_each(|item| node.fill(item, filled)),
            _ => {}
        }
    }

    fn take_default(&self, filled: &mut usize) -> Option<Value> {
        let (default, size) = self.default.as_deref().filter(|_| *filled < MAX_FILLED_BYTES)?;
        *filled += size;
        Some(default.clone())
    }
}
