//! Drops the fields that a schema does not know, and coerces each resource's `metadata` to an ObjectMeta.

use keelson_model::go_format::BadValue;
use keelson_model::{DecodeError, FieldPath, StrictErrors, coerce, table};
use serde_json::{Map, Value, json};

use super::{AdditionalProperties, Node, RESOURCE_FIELDS};

/// The most unknown fields that a response names.
const MAX_REPORTED_FIELDS: usize = 100;

/// One pass over a value. It continues after an error, so that a stored object is pruned whatever else is wrong.
#[derive(Default)]
pub struct Pruner {
    /// Drop nothing but unknown metadata, as for a definition with `preserveUnknownFields`.
    pub preserves_unknown_fields: bool,
    /// Drop each null whose schema is not `nullable` and has no default.
    pub drops_nulls: bool,
    /// The paths of the fields that were dropped outside `metadata`.
    pub unknown_fields: Vec<String>,
    /// The strict decoding errors from each `metadata`.
    pub metadata_errors: Vec<String>,
    /// The first `apiVersion`, `kind` or `metadata` that had the wrong type.
    pub malformed: Option<MalformedField>,
}

/// A resource's own field that has the wrong type.
pub struct MalformedField {
    pub path: String,
    pub message: String,
}

impl Pruner {
    /// Prunes `value` by `node`. If `is_resource` is set, `apiVersion`, `kind` and `metadata` need no schema.
    pub fn prune(&mut self, node: &Node, value: &mut Value, is_resource: bool) {
        let place = Place { path: &FieldPath::ROOT, in_preserving_list: false };
        match value {
            Value::Object(fields) => self.prune_object(node, fields, place, is_resource),
            _ => self.prune_value(Some(node), value, place),
        }
    }

    /// Reports the unknown fields in upstream's order: the object's own metadata, its other fields, and then the
    /// metadata of embedded resources. Fails if a resource's own field was malformed.
    pub fn finish(mut self, strict_errors: &mut StrictErrors) -> Result<(), DecodeError> {
        let (own_metadata, embedded_metadata): (Vec<_>, Vec<_>) =
            self.metadata_errors.into_iter().partition(|message| message.contains("field \"metadata."));
        self.unknown_fields.sort_unstable();
        let pruned = self.unknown_fields.into_iter().map(|path| format!("unknown field {path:?}"));
        let room = MAX_REPORTED_FIELDS.saturating_sub(strict_errors.messages.len());
        strict_errors
            .messages
            .extend(own_metadata.into_iter().chain(pruned).chain(embedded_metadata).take(room));

        match self.malformed {
            None => Ok(()),
            Some(MalformedField { path, message }) if path == "metadata" => Err(DecodeError(message)),
            Some(MalformedField { path, message }) => Err(DecodeError(format!("{path}: {message}"))),
        }
    }

    fn prune_value(&mut self, node: Option<&Node>, value: &mut Value, place: Place) {
        match (value, node) {
            (_, None) if place.in_preserving_list || self.preserves_unknown_fields => {}
            (Value::Object(fields), Some(node)) => self.prune_object(node, fields, place, node.is_embedded_resource),
            (Value::Object(fields), None) => self.prune_object(&Node::default(), fields, place, false),
            (Value::Array(items), _) => {
                let in_preserving_list =
                    place.in_preserving_list || node.is_some_and(|node| node.preserves_unknown_fields);
                for (index, item) in items.iter_mut().enumerate() {
                    let path = FieldPath::Index(place.path, index);
                    self.prune_value(node.and_then(Node::items), item, Place { path: &path, in_preserving_list });
                }
            }
            _ => {}
        }
    }

    fn prune_object(&mut self, node: &Node, fields: &mut Map<String, Value>, place: Place, is_resource: bool) {
        let keeps_unknown = place.in_preserving_list || node.preserves_unknown_fields || self.preserves_unknown_fields;
        let is_map = !matches!(node.additional_properties, AdditionalProperties::Unspecified);
        fields.retain(|name, value| {
            let child = node.field(name);
            let path = FieldPath::Field(place.path, name);
            if value.is_null() && child.is_some_and(|child| !child.nullable && child.default.is_none()) {
                return !self.drops_nulls || self.preserves_unknown_fields;
            }
            if is_resource && RESOURCE_FIELDS.contains(&name.as_str()) {
                return self.coerce_resource_field(name, value, &path);
            }
            if child.is_some() || is_map {
                self.prune_value(child, value, Place { path: &path, in_preserving_list: false });
                return true;
            }
            if !keeps_unknown && self.unknown_fields.len() < MAX_REPORTED_FIELDS {
                self.unknown_fields.push(path.to_string());
            }
            keeps_unknown
        });
    }

    /// Returns whether the field stays.
    ///
    /// Whatever is malformed is dropped. That matters only for a stored object, since a client's object is refused.
    fn coerce_resource_field(&mut self, name: &str, value: &mut Value, path: &FieldPath) -> bool {
        let outcome = match name {
            "metadata" => self.coerce_metadata(value, path),
            _ if value.is_string() => Ok(()),
            _ => Err(DecodeError("must be a string".to_owned())),
        };
        let Err(DecodeError(detail)) = outcome else { return true };
        self.malformed.get_or_insert_with(|| MalformedField {
            path: path.to_string(),
            message: format!("Invalid value: {}: {detail}", BadValue::from(value.clone())),
        });

        // Of malformed metadata, the fields that are well formed stay.
        match value {
            Value::Object(fields) if name == "metadata" => {
                fields.retain(|key, field| self.coerce_metadata(&mut json!({key: field}), path).is_ok());
                true
            }
            _ => false,
        }
    }

    fn coerce_metadata(&mut self, metadata: &mut Value, path: &FieldPath) -> Result<(), DecodeError> {
        if metadata.is_null() {
            *metadata = Map::new().into();
        }
        let object_meta = table::named("meta.v1.ObjectMeta").expect("ObjectMeta is built in");
        let mut strict_errors = StrictErrors::default();
        let outcome = coerce(metadata, object_meta, &mut strict_errors);

        // Each message quotes a path from the metadata, which must become a path from the object.
        let room = MAX_REPORTED_FIELDS.saturating_sub(self.metadata_errors.len());
        for message in strict_errors.messages.iter().take(room) {
            self.metadata_errors.push(message.replacen('"', &format!("\"{path}."), 1));
        }
        outcome
    }
}

/// Where a value is within the pruned object.
#[derive(Clone, Copy)]
struct Place<'a> {
    path: &'a FieldPath<'a>,
    /// Set for the items of a list that preserves unknown fields. The items inherit that, but their fields do not.
    in_preserving_list: bool,
}
