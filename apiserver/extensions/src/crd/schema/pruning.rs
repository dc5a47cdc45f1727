//! Drops what a schema does not know, and gives each resource's `metadata` its usual form.

use keelson_model::go_format::BadValue;
use keelson_model::{DecodeError, FieldPath, StrictErrors, coerce, table};
use serde_json::{Map, Value, json};

use super::{Node, Others, RESOURCE_FIELDS};

/// The most unknown fields that are named.
const MAX_NAMED: usize = 100;

/// One pass over a value. It goes on after a fault, so that a stored object is pruned whatever else is wrong with it.
#[derive(Default)]
pub struct Pruning {
    /// Drop nothing but unknown metadata, as for a definition with `preserveUnknownFields`.
    pub keeps_all: bool,
    /// Drop the nulls that may not be null and have no default.
    pub drops_nulls: bool,
    pub unknown: Vec<String>,
    pub unknown_metadata: Vec<String>,
    /// The first field of a resource that has the wrong type, and its cause's message.
    pub fault: Option<(String, String)>,
}

impl Pruning {
    pub fn value(&mut self, node: &Node, value: &mut Value, resource: bool) {
        match value {
            Value::Object(fields) => self.object(node, fields, &FieldPath::ROOT, false, resource),
            _ => self.walk(Some(node), value, &FieldPath::ROOT, false),
        }
    }

    /// Reports in upstream's order: the object's own metadata, the pruned fields, and embedded metadata.
    pub fn finish(mut self, strict_errors: &mut StrictErrors) -> Result<(), DecodeError> {
        self.unknown.sort_unstable();
        let (own, embedded): (Vec<_>, Vec<_>) =
            self.unknown_metadata.into_iter().partition(|note| note.contains("field \"metadata."));
        let pruned = self.unknown.into_iter().map(|path| format!("unknown field {path:?}"));
        strict_errors.messages.extend(
            own.into_iter()
                .chain(pruned)
                .chain(embedded)
                .take(MAX_NAMED.saturating_sub(strict_errors.messages.len())),
        );
        match self.fault {
            None => Ok(()),
            Some((field, why)) if field == "metadata" => Err(DecodeError(why)),
            Some((field, why)) => Err(DecodeError(format!("{field}: {why}"))),
        }
    }

    /// `kept` is for the items of a list that preserves unknown fields.
    fn walk(&mut self, node: Option<&Node>, value: &mut Value, trail: &FieldPath, kept: bool) {
        match (value, node) {
            (_, None) if kept || self.keeps_all => {}
            (Value::Object(fields), Some(node)) => self.object(node, fields, trail, kept, node.embedded),
            (Value::Object(fields), None) => self.object(&Node::default(), fields, trail, false, false),
            (Value::Array(items), _) => {
                let kept = kept || node.is_some_and(|node| node.preserves);
                for (index, item) in items.iter_mut().enumerate() {
                    self.walk(node.and_then(Node::items), item, &FieldPath::Index(trail, index), kept);
                }
            }
            _ => {}
        }
    }

    fn object(&mut self, node: &Node, fields: &mut Map<String, Value>, trail: &FieldPath, kept: bool, resource: bool) {
        fields.retain(|name, value| {
            let child = node.field(name);
            let trail = FieldPath::Field(trail, name);
            if value.is_null() && child.is_some_and(|child| !child.nullable && child.default.is_none()) {
                return !self.drops_nulls || self.keeps_all;
            }
            if resource && RESOURCE_FIELDS.contains(&name.as_str()) {
                return self.resource_field(name, value, &trail);
            } else if child.is_some() || !matches!(node.others, Others::Unspecified) {
                self.walk(child, value, &trail, false);
            } else if !(kept || node.preserves || self.keeps_all) {
                if self.unknown.len() < MAX_NAMED {
                    self.unknown.push(trail.to_string());
                }
                return false;
            }
            true
        });
    }

    /// Whether it stays. What is malformed goes, which matters for a stored object: a client's is refused.
    fn resource_field(&mut self, name: &str, value: &mut Value, trail: &FieldPath) -> bool {
        let outcome = match name {
            "metadata" => self.metadata(value, trail),
            _ if value.is_string() => Ok(()),
            _ => Err(DecodeError("must be a string".to_owned())),
        };
        if let Err(DecodeError(why)) = outcome {
            self.fault.get_or_insert_with(|| {
                (trail.to_string(), format!("Invalid value: {}: {why}", BadValue::from(value.clone())))
            });
            let Some(fields) = value.as_object_mut().filter(|_| name == "metadata") else {
                return false;
            };
            fields.retain(|key, field| self.metadata(&mut json!({key: field}), trail).is_ok());
        }
        true
    }

    fn metadata(&mut self, metadata: &mut Value, trail: &FieldPath) -> Result<(), DecodeError> {
        if metadata.is_null() {
            *metadata = Map::new().into();
        }
        let mut strict_errors = StrictErrors::default();
        let outcome =
            coerce(metadata, table::named("meta.v1.ObjectMeta").expect("every kind has it"), &mut strict_errors);
        let room = MAX_NAMED.saturating_sub(self.unknown_metadata.len());
        let placed = strict_errors
            .messages
            .iter()
            .take(room)
            .map(|note| note.replacen('"', &format!("\"{trail}."), 1));
        self.unknown_metadata.extend(placed);
        outcome
    }
}
