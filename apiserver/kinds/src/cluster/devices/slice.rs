//! ResourceSlices: the devices that a driver offers, and the nodes that can reach them.

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::{MAX_ITEMS, attribute_name, driver, list, pool, unique};
use crate::cluster::steps::{at_most_bytes, drop_gated};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::{Rules, any_at, visit_mut};
use crate::{Change, SelectableField, Strategy, metadata, workloads};

const MAX_DEVICES: usize = 128;
const MAX_VALUE_BYTES: usize = 64;

/// The fields that belong to features that are off, by feature.
const GATED: [&[&str]; 4] = [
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

pub struct Slice;

impl Strategy for Slice {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::update_generation(object, change, |slice, old| {
            !common::semantic_equal("resource.v1.ResourceSliceSpec", &slice["spec"], &old["spec"])
        });
        GATED.iter().for_each(|paths| drop_gated(object, change.old, paths));
        let has_policy = |capacities: &Value| capacities.entries().any(|(_, each)| !each["requestPolicy"].is_null());
        if !change.old.is_some_and(|old| any_at(old, "spec.devices.capacity", &has_policy)) {
            visit_mut(object, "spec.devices.capacity", &mut |capacities| {
                let each = capacities.as_object_mut().into_iter().flatten();
                each.for_each(|(_, capacity)| drop(capacity.take_field("requestPolicy")));
            });
        }
    }

    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        let own_pool = spec.field("pool");
        driver(spec.field("driver"), errors);
        pool(own_pool.field("name"), errors);
        let generation = own_pool.field("generation");
        if generation.number() < 0 {
            errors.invalid(generation, generation.number(), "must be greater than or equal to zero");
        }
        let count = own_pool.field("resourceSliceCount");
        if count.number() <= 0 {
            errors.invalid(count, count.number(), "must be greater than zero");
        }
        if let Some(old) = old {
            errors.immutable_text(own_pool.field("name"), &old["spec"]["pool"]["name"]);
            errors.immutable_text(spec.field("driver"), &old["spec"]["driver"]);
            errors.immutable(spec.field("nodeName"), &spec["nodeName"], &old["spec"]["nodeName"]);
        }
        validate_reach(spec, errors);
        list(spec.field("devices"), MAX_DEVICES, errors, validate_device);
        unique(spec.field("devices"), &["name"], errors);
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

/// There must be exactly one way of saying which nodes reach the devices.
fn validate_reach(spec: FieldRef, errors: &mut FieldErrors) {
    const ONE: &str = "exactly one of `nodeName`, `nodeSelector`, `allNodes`, `perDeviceNodeSelection` is required";
    let mut given = Vec::new();
    for name in ["nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection"] {
        let way = spec.field(name);
        match way.value {
            Value::Null => continue,
            Value::Bool(false) => {
                errors.refuse(way, "must be either unset or set to true");
                continue;
            }
            Value::String(node) if node.is_empty() => {
                errors.refuse(way, "must be either unset or set to a non-empty string");
                continue;
            }
            Value::String(_) => errors.spelled(way, names::dns_subdomain),
            Value::Object(_) => validate_node_selector(way, errors),
            _ => {}
        }
        given.push(name);
    }
    match given.len() {
        0 => errors.required(spec, ONE),
        1 => {}
        _ => errors.invalid(
            spec,
            format!("{{`{}`}}", given.join("`, `")),
            format_args!("{ONE}, but multiple fields are set"),
        ),
    }
}

fn validate_node_selector(selector: FieldRef, errors: &mut FieldErrors) {
    workloads::node_selector(selector, errors);
    let terms = selector.field("nodeSelectorTerms");
    if terms.items().len() != 1 {
        errors.refuse_typed(terms, "core.v1.NodeSelectorTerm", "must have exactly one node selector term");
    }
}

fn validate_device(device: FieldRef, errors: &mut FieldErrors) {
    errors.spelled(device.field("name"), names::dns_label);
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
    capacity.entries().for_each(|(name, _)| attribute_name(capacity.key(name), name, errors));
    for (name, _) in attributes.entries() {
        let attribute = attributes.key(name);
        attribute_name(attribute, name, errors);
        at_most_bytes(attribute.field("string"), MAX_VALUE_BYTES, errors);
        errors.spelled_if_set(attribute.field("version"), |version| {
            semver::Version::parse(version)
                .map(drop)
                .map_err(|_| "must be a string compatible with semver.org spec 2.0.0".into())
        });
        at_most_bytes(attribute.field("version"), MAX_VALUE_BYTES, errors);
        match attribute.entries().count() {
            0 => errors.required(attribute, "exactly one value must be specified"),
            1 => {}
            _ => errors.refuse_typed(attribute, "resource.v1.DeviceAttribute", "exactly one value must be specified"),
        }
    }
}
