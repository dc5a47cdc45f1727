//! ResourceSlices: the devices that a driver offers, and the nodes that can reach them.

use keelson_model::status::Causes;
use keelson_model::{Fields, names};
use serde_json::Value;

use super::{MAX_ITEMS, attribute_name, driver, list, pool, unique};
use crate::cluster::steps::{at_most_bytes, drop_gated};
use crate::columns::Column;
use crate::common::{self, Place};
use crate::rules::{Rules, any_at, visit_mut};
use crate::{Change, Selectable, Strategy, metadata, workloads};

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
    fn prepare(&self, object: &mut Value, change: Change) {
        common::count_generation(object, change, |slice, old| {
            !common::same("resource.v1.ResourceSliceSpec", &slice["spec"], &old["spec"])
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

    fn validate(&self, object: &Value, Change { old, .. }: Change, causes: &mut Causes) {
        metadata::validate_core_finalizers(object, causes);
        let spec = Place::new(&object["spec"], "spec");
        let own_pool = spec.field("pool");
        driver(spec.field("driver"), causes);
        pool(own_pool.field("name"), causes);
        common::not_negative(own_pool.field("generation"), causes);
        if own_pool["resourceSliceCount"].number() <= 0 {
            causes.refuse(own_pool.field("resourceSliceCount"), "must be greater than zero");
        }
        validate_reach(spec, causes);
        list(spec.field("devices"), MAX_DEVICES, causes, validate_device);
        unique(spec.field("devices"), &["name"], causes);
        if let Some(old) = old {
            for path in ["spec.pool.name", "spec.driver", "spec.nodeName"] {
                causes.immutable(path, common::at(object, path), common::at(old, path));
            }
        }
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn selectable(&self) -> Vec<Selectable> {
        vec![Selectable::at("spec.nodeName"), Selectable::at("spec.driver")]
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
fn validate_reach(spec: Place, causes: &mut Causes) {
    const ONE: &str = "exactly one of `nodeName`, `nodeSelector`, `allNodes`, `perDeviceNodeSelection` is required";
    let ways = ["nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection"].map(|name| spec.field(name));
    let (blank, given): (Vec<_>, Vec<_>) =
        ways.into_iter().filter_map(Place::present).partition(|way| *way.value == "" || *way.value == false);
    blank.into_iter().for_each(|way| causes.refuse(way, "must be either unset, or true or not empty"));
    match given.len() {
        0 => causes.required(spec, ONE),
        1 => {}
        _ => causes.invalid(spec, Value::Null, &format!("{ONE}, but multiple fields are set")),
    }
    let [node, selector, ..] = ways;
    if !node.text().is_empty() {
        causes.spelled(node, names::dns_subdomain);
    }
    if !selector.is_null() {
        workloads::node_selector(selector, causes);
        let terms = selector.field("nodeSelectorTerms");
        if terms.items().len() != 1 {
            causes.refuse(terms, "must have exactly one node selector term");
        }
    }
}

fn validate_device(device: Place, causes: &mut Causes) {
    causes.spelled(device.field("name"), names::dns_label);
    let (attributes, capacity) = (device.field("attributes"), device.field("capacity"));
    let count = attributes.entries().count() + capacity.entries().count();
    if count > MAX_ITEMS {
        causes.invalid(
            device,
            count,
            &format!("the total number of attributes and capacities must not exceed {MAX_ITEMS}"),
        );
    }
    capacity.entries().for_each(|(name, _)| attribute_name(capacity.key(name), name, causes));
    for (name, _) in attributes.entries() {
        let attribute = attributes.key(name);
        attribute_name(attribute, name, causes);
        match attribute.entries().count() {
            0 => causes.required(attribute, "exactly one value must be specified"),
            1 => {}
            _ => causes.refuse(attribute, "exactly one value must be specified"),
        }
        at_most_bytes(attribute.field("string"), MAX_VALUE_BYTES, causes);
        at_most_bytes(attribute.field("version"), MAX_VALUE_BYTES, causes);
        causes.spelled_if_set(attribute.field("version"), |version| {
            semver::Version::parse(version)
                .map(drop)
                .map_err(|_| "must be a string compatible with semver.org spec 2.0.0")
        });
    }
}
