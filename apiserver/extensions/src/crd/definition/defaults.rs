//! Validates each default against its own schema. Like upstream, this does not look below `additionalProperties`.

use keelson_kinds::common::FieldRef;
use keelson_model::status::FieldErrors;
use keelson_model::{FieldPath, ValueExt};
use serde_json::{Value, json};

use super::allowances::Allowances;
use super::any_schema;
use crate::crd::schema::rules::Evaluator;
use crate::crd::schema::{
    EMBEDDED_RESOURCE, MalformedField, Node, Pruner, RESOURCE_FIELDS, ValueRoot, any_subschema, validate_resource,
};

/// `node` is the compiled form of `root`. All the defaults of a schema share one CEL budget.
pub fn validate(root: FieldRef, node: &Node, allowances: &Allowances, errors: &mut FieldErrors) {
    let mut validator = Validator { allowances, errors, evaluator: Evaluator::strict() };
    validator.validate_schema(root, node, Position::Resource);
}

/// Whether a stored `spec` has a default with unknown fields, outside any resource's metadata.
pub fn any_unpruned(spec: &Value) -> bool {
    any_schema(spec, |schema| {
        let (Some(default), Some(_)) = (schema.get("default"), schema.get("properties")) else {
            return false;
        };
        let mut pruner = Pruner::default();
        pruner.prune(&Node::compile(schema), &mut default.clone(), schema[EMBEDDED_RESOURCE] == true);
        !pruner.unknown_fields.is_empty()
    })
}

/// Coerces the `metadata` of each resource within a default to an ObjectMeta.
pub fn coerce_metadata(root: &mut Value) {
    if root.get("default").is_some() || any_subschema(root, &mut |schema| schema[EMBEDDED_RESOURCE] == true) {
        let node = Node::compile(root);
        coerce_metadata_within(root, &node, true);
    }
}

fn coerce_metadata_within(schema: &mut Value, node: &Node, is_resource: bool) {
    if let Some(default) = schema.get_mut("default") {
        let mut coerced = default.clone();
        let mut pruner = Pruner { preserves_unknown_fields: true, ..Pruner::default() };
        pruner.prune(node, &mut coerced, is_resource);
        // A malformed default stays as it is, so that validation can report it.
        if pruner.malformed.is_none() {
            *default = coerced;
        }
    }
    if let Some((items, node)) = schema.get_mut("items").zip(node.items()) {
        coerce_metadata_within(items, node, node.is_embedded_resource());
    }
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    for (name, property) in properties {
        let is_resource_field = is_resource && RESOURCE_FIELDS.contains(&name.as_str());
        if !is_resource_field && let Some(node) = node.property(name) {
            coerce_metadata_within(property, node, node.is_embedded_resource());
        }
    }
}

struct Validator<'a> {
    allowances: &'a Allowances<'a>,
    errors: &'a mut FieldErrors,
    evaluator: Evaluator,
}

/// Where a schema's value sits in relation to a resource.
#[derive(Clone, Copy)]
enum Position<'a> {
    /// The value is a resource: the root, or an embedded one.
    Resource,
    /// The value is within a resource's `apiVersion`, `kind` or `metadata`. The function builds a sample resource that
    /// has the value in that place.
    InResourceFields(&'a dyn Fn(Value) -> Value),
    Elsewhere,
}

impl Validator<'_> {
    fn validate_schema(&mut self, schema: FieldRef, node: &Node, position: Position) {
        let position = if schema[EMBEDDED_RESOURCE] == true {
            Position::Resource
        } else {
            position
        };
        if let Some(default) = schema.field("default").present()
            && !self.evaluator.stopped
        {
            self.validate_default(default, node, position);
        }

        if let Some(items_node) = node.items() {
            let items = schema.field("items");
            match position {
                Position::InResourceFields(wrap) => {
                    self.validate_schema(items, items_node, Position::InResourceFields(&|item| wrap(json!([item]))));
                }
                _ => self.validate_schema(items, items_node, Position::Elsewhere),
            }
        }

        let properties = schema.field("properties");
        for (name, _) in properties.value.entries() {
            let Some(property_node) = node.property(name) else { continue };
            let property = properties.key(name);
            match position {
                Position::InResourceFields(wrap) => {
                    let wrap = |value: Value| wrap(json!({name: value}));
                    self.validate_schema(property, property_node, Position::InResourceFields(&wrap));
                }
                Position::Resource if RESOURCE_FIELDS.contains(&name.as_str()) => {
                    let wrap = |value: Value| json!({"apiVersion": "v1", "kind": "Sample", name: value});
                    self.validate_schema(property, property_node, Position::InResourceFields(&wrap));
                }
                _ => self.validate_schema(property, property_node, Position::Elsewhere),
            }
        }
    }

    /// Checks the default's metadata, then its values, and then its rules. The first step that fails is the last.
    fn validate_default(&mut self, default: FieldRef, node: &Node, position: Position) {
        let name = default.to_string();
        let path = FieldPath::Root(&name);
        let mut own_errors = FieldErrors::default();
        let mut value = default.value.clone();

        if let Position::InResourceFields(wrap) = position {
            if let Some(cause) = metadata_error(wrap(value.clone())) {
                own_errors.invalid(default, value.clone(), format_args!("must result in valid metadata: {cause}"));
            }
        } else {
            let is_resource = matches!(position, Position::Resource);
            let mut pruner = Pruner::default();
            pruner.prune(node, &mut value, is_resource);
            if !pruner.unknown_fields.is_empty() && !self.allowances.unpruned_defaults() {
                self.errors.invalid(default, default.value.clone(), "must not have unknown fields");
                value = default.value.clone();
            }
            if let Some(field) = pruner.malformed {
                own_errors.add("FieldValueInvalid", FieldPath::Field(&path, &field.path), &field.message, "");
            } else if is_resource && value.is_object() && !node.is_embedded_resource() {
                validate_resource(&value, &path, &mut own_errors);
            } else {
                node.validate_embedded_resources(&value, &path, &mut own_errors);
            }
        }

        if own_errors.is_empty() {
            node.validate_values(ValueRoot::Default(&name), &value, None, &mut own_errors);
        }
        // A default must pass the rules both as an unchanged value and as a new one.
        for old in [Some(&value), None] {
            if own_errors.is_empty() {
                self.evaluator.validate(node, &value, old, &path);
                own_errors = std::mem::take(&mut self.evaluator.errors);
            }
        }
        self.errors.append(own_errors);
    }
}

/// Describes what is wrong with the `apiVersion`, `kind` or `metadata` of `resource`, if anything is.
fn metadata_error(mut resource: Value) -> Option<String> {
    let mut pruner = Pruner::default();
    pruner.prune(&Node::default(), &mut resource, true);
    if let Some(MalformedField { path, message }) = pruner.malformed {
        return Some(format!("{path}: {message}"));
    }
    let mut errors = FieldErrors::default();
    validate_resource(&resource, &FieldPath::ROOT, &mut errors);
    (!errors.is_empty()).then(|| errors.summary())
}
