//! ResourceSlices: the devices that a driver offers, and the nodes that can reach them.

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::{
    MAX_ITEMS, validate_attribute_name, validate_driver, validate_list, validate_pool_name, validate_unique_by,
};
use crate::cluster::shared::drop_disabled_feature;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::{any_at, visit_mut};
use crate::rules::{FieldChecks, require};
use crate::{Change, SelectableField, Strategy, metadata, workloads};

const MAX_DEVICES: usize = 128;
const MAX_VALUE_BYTES: usize = 64;

/// For each feature whose gate is off, the dotted paths of its fields.
const DISABLED_FEATURES: [&[&str]; 4] = [
    &["spec.devices.taints"],
    &["spec.devices.bindsToNode", "spec.devices.bindingConditions", "spec.devices.bindingFailureConditions"],
    &["spec.devices.allowMultipleAllocations"],
    &[
        "spec.sharedCounters",
        "spec.perDeviceNodeSelection",
        "spec.devices.consumesCounters",
        "spec.devices.nodeName",
        "spec.devices.nodeSelector",
        "spec.devices.allNodes",
    ],
];

pub struct ResourceSlice;

impl Strategy for ResourceSlice {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::update_generation(object, change, |slice, old| {
            !common::semantic_equal("resource.v1.ResourceSliceSpec", &slice["spec"], &old["spec"])
        });
        for paths in DISABLED_FEATURES {
            drop_disabled_feature(object, change.old, paths);
        }
        drop_request_policies(object, change.old);
    }

    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        let pool = spec.field("pool");
        validate_driver(spec.field("driver"), errors);
        validate_pool_name(pool.field("name"), errors);
        let generation = pool.field("generation");
        if generation.number() < 0 {
            errors.invalid(generation, generation.number(), "must be greater than or equal to zero");
        }
        let count = pool.field("resourceSliceCount");
        if count.number() <= 0 {
            errors.invalid(count, count.number(), "must be greater than zero");
        }
        if let Some(old) = old {
            errors.immutable_string(pool.field("name"), &old["spec"]["pool"]["name"]);
            errors.immutable_string(spec.field("driver"), &old["spec"]["driver"]);
            errors.immutable(spec.field("nodeName"), &spec["nodeName"], &old["spec"]["nodeName"]);
        }
        validate_node_selection(spec, errors);
        validate_list(spec.field("devices"), MAX_DEVICES, errors, validate_device);
        validate_unique_by(spec.field("devices"), "name", errors);
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn selectable_fields(&self) -> Vec<SelectableField> {
        vec![SelectableField::new("spec.nodeName"), SelectableField::new("spec.driver")]
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::name(),
            Column::text("Node", "The node that has the devices.", "spec.nodeName", ""),
            Column::text("Driver", "The driver that offers them.", "spec.driver", ""),
            Column::text("Pool", "The pool that they belong to.", "spec.pool.name", ""),
            Column::age(),
        ]
    }
}

/// `requestPolicy` belongs to a feature whose gate is off. It sits in the values of a map, where no dotted path leads.
fn drop_request_policies(slice: &mut Value, old: Option<&Value>) {
    const CAPACITIES: &str = "spec.devices.capacity";
    let has_policy =
        |capacities: &Value| capacities.entries().any(|(_, capacity)| !capacity["requestPolicy"].is_null());
    if old.is_some_and(|old| any_at(old, CAPACITIES, &has_policy)) {
        return;
    }
    visit_mut(slice, CAPACITIES, &mut |capacities| {
        for (_, capacity) in capacities.as_object_mut().into_iter().flatten() {
            capacity.take_field("requestPolicy");
        }
    });
}

/// Exactly one field must say which nodes can reach the devices.
fn validate_node_selection(spec: FieldRef, errors: &mut FieldErrors) {
    const EXACTLY_ONE: &str =
        "exactly one of `nodeName`, `nodeSelector`, `allNodes`, `perDeviceNodeSelection` is required";
    let mut set_fields = Vec::new();
    for name in ["nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection"] {
        let field = spec.field(name);
        match field.value {
            Value::Null => continue,
            Value::Bool(false) => {
                errors.invalid_field(field, "must be either unset or set to true");
                continue;
            }
            Value::String(node) if node.is_empty() => {
                errors.invalid_field(field, "must be either unset or set to a non-empty string");
                continue;
            }
            Value::String(_) => errors.check_string(field, names::dns_subdomain),
            Value::Object(_) => validate_node_selector(field, errors),
            _ => {}
        }
        set_fields.push(name);
    }
    match set_fields.len() {
        0 => errors.required(spec, EXACTLY_ONE),
        1 => {}
        _ => errors.invalid(
            spec,
            format!("{{`{}`}}", set_fields.join("`, `")),
            format_args!("{EXACTLY_ONE}, but multiple fields are set"),
        ),
    }
}

fn validate_node_selector(selector: FieldRef, errors: &mut FieldErrors) {
    workloads::validate_node_selector(selector, errors);
    let terms = selector.field("nodeSelectorTerms");
    if terms.items().len() != 1 {
        errors.invalid_struct(terms, "core.v1.NodeSelectorTerm", "must have exactly one node selector term");
    }
}

fn validate_device(device: FieldRef, errors: &mut FieldErrors) {
    errors.check_string(device.field("name"), names::dns_label);
    let attributes = device.field("attributes");
    let capacity = device.field("capacity");
    let count = attributes.entries().count() + capacity.entries().count();
    if count > MAX_ITEMS {
        errors.invalid(
            device,
            count,
            format!("the total number of attributes and capacities must not exceed {MAX_ITEMS}"),
        );
    }
    for (name, _) in capacity.entries() {
        validate_attribute_name(capacity.key(name), name, errors);
    }
    for (name, _) in attributes.entries() {
        validate_attribute_name(attributes.key(name), name, errors);
        validate_attribute_value(attributes.key(name), errors);
    }
}

fn validate_attribute_value(attribute: FieldRef, errors: &mut FieldErrors) {
    errors.check_max_bytes(attribute.field("string"), MAX_VALUE_BYTES);
    errors.check_if_set(attribute.field("version"), |version| {
        require(semver::Version::parse(version).is_ok(), "must be a string compatible with semver.org spec 2.0.0")
    });
    errors.check_max_bytes(attribute.field("version"), MAX_VALUE_BYTES);
    match attribute.entries().count() {
        0 => errors.required(attribute, "exactly one value must be specified"),
        1 => {}
        _ => errors.invalid_struct(attribute, "resource.v1.DeviceAttribute", "exactly one value must be specified"),
    }
}
