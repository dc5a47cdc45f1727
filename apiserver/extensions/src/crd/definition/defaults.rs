//! Checks each default against the schema that gives it. As upstream, it does not look below `additionalProperties`.

use keelson_kinds::common::FieldRef;
use keelson_model::status::FieldErrors;
use keelson_model::{FieldPath, ValueExt};
use serde_json::{Value, json};

use super::keywords::Tolerance;
use super::schema_of;
use crate::crd::schema::rules::Run;
use crate::crd::schema::{EMBEDDED, Node, Pruning, RESOURCE_FIELDS, Subject, any_within, check_resource};

pub fn check(root: FieldRef, node: &Node, tolerance: &Tolerance, errors: &mut FieldErrors) {
    let mut walk = Walk { tolerance, errors, run: Run::new(false) };
    walk.schema(root, node, true, None);
}

/// Whether a stored `spec` has a default with unknown fields, outside any resource's metadata.
pub fn any_unpruned(spec: &Value) -> bool {
    spec["versions"].items().iter().map(schema_of).any(|root| {
        any_within(root, &mut |schema| {
            let Some(mut default) = schema.get("default").filter(|_| schema.get("properties").is_some()).cloned()
            else {
                return false;
            };
            let mut pruning = Pruning::default();
            pruning.value(&Node::compile(schema), &mut default, schema[EMBEDDED] == true);
            !pruning.unknown.is_empty()
        })
    })
}

/// Gives the metadata of each resource within a default its usual form.
pub fn tidy(root: &mut Value) {
    if root.get("default").is_some() || any_within(root, &mut |schema| schema[EMBEDDED] == true) {
        let node = Node::compile(root);
        tidy_within(root, &node, true);
    }
}

fn tidy_within(schema: &mut Value, node: &Node, root: bool) {
    let resource = root || node.is_embedded();
    if let Some(default) = schema.get_mut("default") {
        let mut tidied = default.clone();
        let mut pruning = Pruning { keeps_all: true, ..Pruning::default() };
        pruning.value(node, &mut tidied, resource);
        // What is malformed stays, for validation to name.
        if pruning.fault.is_none() {
            *default = tidied;
        }
    }
    if let Some((items, node)) = schema.get_mut("items").zip(node.items()) {
        tidy_within(items, node, false);
    }
    for (name, child) in schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        if let Some(node) = node.property(name).filter(|_| !(resource && RESOURCE_FIELDS.contains(&name.as_str()))) {
            tidy_within(child, node, false);
        }
    }
}

struct Walk<'a> {
    tolerance: &'a Tolerance<'a>,
    errors: &'a mut FieldErrors,
    run: Run,
}

/// Puts a value in its place within a resource's own fields.
type Surround<'a> = &'a dyn Fn(Value) -> Value;

impl Walk<'_> {
    fn schema(&mut self, schema: FieldRef, node: &Node, root: bool, surround: Option<Surround>) {
        let resource = root || schema[EMBEDDED] == true;
        let surround = surround.filter(|_| !resource);
        if let Some(default) = schema.field("default").present().filter(|_| !self.run.stopped) {
            self.default(default, node, resource, surround);
        }
        if let Some(items) = node.items() {
            let in_list = |value| surround.map_or(Value::Null, |surround| surround(json!([value])));
            self.schema(schema.field("items"), items, false, surround.and(Some(&in_list)));
        }
        let properties = schema.field("properties");
        for (name, child) in properties.value.entries().filter_map(|(name, _)| Some((name, node.property(name)?))) {
            let in_field = |value: Value| match surround {
                Some(surround) => surround(json!({name: value})),
                None => json!({"apiVersion": "v1", "kind": "Sample", name: value}),
            };
            let in_metadata = surround.is_some() || resource && RESOURCE_FIELDS.contains(&name.as_str());
            self.schema(properties.key(name), child, false, in_metadata.then_some(&in_field));
        }
    }

    /// Each stage runs only if those before it found nothing.
    fn default(&mut self, default: FieldRef, node: &Node, resource: bool, surround: Option<Surround>) {
        let name = default.to_string();
        let mut own = FieldErrors::default();
        let mut pruning = Pruning::default();
        let trail = FieldPath::Root(&name);
        let mut value = default.value.clone();
        if let Some(surround) = surround {
            let mut whole = surround(value.clone());
            let mut faults = FieldErrors::default();
            pruning.value(&Node::default(), &mut whole, true);
            check_resource(&whole, &FieldPath::ROOT, &mut faults);
            let fault = match pruning.fault {
                Some((field, why)) => Some(format!("{field}: {why}")),
                None if faults.is_empty() => None,
                None => Some(faults.summary()),
            };
            if let Some(fault) = fault {
                own.invalid(default, value.clone(), format_args!("must result in valid metadata: {fault}"));
            }
        } else {
            pruning.value(node, &mut value, resource);
            if !pruning.unknown.is_empty() && !self.tolerance.unpruned_defaults() {
                self.errors.invalid(default, default.value.clone(), "must not have unknown fields");
                value = default.value.clone();
            }
            match pruning.fault {
                Some((field, why)) => own.add("FieldValueInvalid", FieldPath::Field(&trail, &field), &why, ""),
                None if resource && value.is_object() && !node.is_embedded() => {
                    check_resource(&value, &trail, &mut own)
                }
                None => node.check_resources(&value, &trail, &mut own),
            }
        }
        if own.is_empty() {
            node.check_values(Subject::Default(&name), &value, None, &mut own);
        }
        // A default must pass both as a value that stays and as a new one.
        for old in [Some(&value), None] {
            if own.is_empty() {
                self.run.check(node, &value, old, &trail);
                own = std::mem::take(&mut self.run.errors);
            }
        }
        self.errors.append(own);
    }
}
