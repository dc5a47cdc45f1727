//! The status of a ResourceClaim: the devices that it was allocated, who uses them, and what their drivers report.

use std::collections::HashSet;

use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::claim::RequestNames;
use super::{
    DEVICE_ID, MAX_ITEMS, validate_configuration, validate_driver, validate_json_object, validate_list,
    validate_pool_name, validate_unique, validate_unique_by,
};
use crate::common::{self, FieldRef};
use crate::fields::{retain_items, visit_mut};
use crate::rules::FieldChecks;
use crate::{network, workloads};

const MAX_CONSUMERS: usize = 256;
/// An allocation may have the configuration of the claim and that of its classes.
const MAX_ALLOCATION_CONFIGS: usize = 2 * MAX_ITEMS;
const MAX_CONDITIONS: usize = 8;
const MAX_INTERFACE_NAME_BYTES: usize = 256;
const MAX_HARDWARE_ADDRESS_BYTES: usize = 128;
const MAX_ADDRESSES: usize = 16;

/// The fields that together identify a device.
fn device_id(device: &Value) -> [&str; 4] {
    ["driver", "pool", "device", "shareID"].map(|key| device[key].text())
}

fn allocated_devices(status: &Value) -> HashSet<[&str; 4]> {
    status["allocation"]["devices"]["results"].items().iter().map(device_id).collect()
}

/// Drops the reports on devices that this write deallocates. Whoever frees a device need not know of its report.
pub fn drop_deallocated_reports(claim: &mut Value, old: &Value) {
    visit_mut(claim, "status", &mut |status| {
        let old_devices = allocated_devices(&old["status"]);
        let devices = allocated_devices(status);
        let released: HashSet<_> = old_devices.into_iter().filter(|device| !devices.contains(device)).collect();
        retain_items(status, "devices", |device| !released.contains(&device_id(device)));
    });
}

/// Validates a write to `status`. `claim` and `old` are whole objects.
pub fn validate(claim: &Value, old: &Value, errors: &mut FieldErrors) {
    let status = FieldRef::new(&claim["status"], "status");
    validate_consumers(status.field("reservedFor"), claim, old, errors);
    validate_device_reports(status.field("devices"), &allocated_devices(status.value), errors);

    // An allocation may be added or removed, but not changed.
    let Some(allocation) = status.field("allocation").present() else { return };
    let old_allocation = &old["status"]["allocation"];
    if old_allocation.is_null() {
        validate_allocation(allocation, &RequestNames::of(&claim["spec"]["devices"]), errors);
    } else if !common::semantic_equal("resource.v1.AllocationResult", &allocation, old_allocation) {
        errors.invalid_struct(allocation, "resource.v1.AllocationResult", "field is immutable");
    }
}

/// Only an allocated claim may be reserved, and one that is being deleted may gain no consumer.
fn validate_consumers(consumers: FieldRef, claim: &Value, old: &Value, errors: &mut FieldErrors) {
    validate_list(consumers, MAX_CONSUMERS, errors, |consumer, errors| {
        errors.require_fields(consumer, &["resource", "name", "uid"]);
    });
    validate_unique_by(consumers, "uid", errors);
    if claim["status"]["allocation"].is_null() {
        errors.forbid_if_set(consumers, "may not be specified when `allocated` is not set");
    } else if !claim["metadata"]["deletionTimestamp"].is_null() {
        let old_consumers: HashSet<_> = old["status"]["reservedFor"].items().iter().collect();
        if consumers.items().iter().any(|consumer| !old_consumers.contains(consumer)) {
            let detail = "new entries may not be added while `deallocationRequested` or `deletionTimestamp` are set";
            errors.forbidden(consumers, detail);
        }
    }
}

/// A driver may report once on each device that the claim was allocated.
fn validate_device_reports(devices: FieldRef, allocated_ids: &HashSet<[&str; 4]>, errors: &mut FieldErrors) {
    for device in devices.elements() {
        validate_device_id(device, errors);
        if !allocated_ids.contains(&device_id(device.value)) {
            errors.invalid(device, BadValue::opaque_fields(&DEVICE_ID), "must be an allocated device in the claim");
        }
        validate_report(device, errors);
    }
    let mut seen = HashSet::new();
    for device in devices.elements() {
        if !seen.insert(device_id(device.value).join("/")) {
            errors.duplicate(device.field("deviceID"), BadValue::opaque_fields(&DEVICE_ID));
        }
    }
}

fn validate_device_id(device: FieldRef, errors: &mut FieldErrors) {
    validate_driver(device.field("driver"), errors);
    validate_pool_name(device.field("pool"), errors);
    errors.check_string(device.field("device"), names::dns_label);
}

fn validate_allocation(allocation: FieldRef, request_names: &RequestNames, errors: &mut FieldErrors) {
    let devices = allocation.field("devices");
    validate_list(devices.field("results"), MAX_ITEMS, errors, |result, errors| {
        request_names.validate_reference(result.field("request"), errors);
        validate_device_id(result, errors);
    });
    validate_list(devices.field("config"), MAX_ALLOCATION_CONFIGS, errors, |config, errors| {
        errors.require_one_of(config.field("source"), &["FromClaim", "FromClass"]);
        request_names.validate_references(config.field("requests"), errors);
        validate_configuration(config, errors);
    });
    if let Some(selector) = allocation.field("nodeSelector").present() {
        workloads::validate_node_selector(selector, errors);
    }
}

fn validate_report(device: FieldRef, errors: &mut FieldErrors) {
    errors.check_max_items(device.field("conditions"), MAX_CONDITIONS);
    common::validate_conditions(device.field("conditions"), errors);
    if let Some(data) = device.field("data").present() {
        validate_json_object(data, errors);
    }
    let network_data = device.field("networkData");
    errors.check_max_bytes(network_data.field("interfaceName"), MAX_INTERFACE_NAME_BYTES);
    errors.check_max_bytes(network_data.field("hardwareAddress"), MAX_HARDWARE_ADDRESS_BYTES);
    let addresses = network_data.field("ips");
    validate_list(addresses, MAX_ADDRESSES, errors, |address, errors| {
        errors.check_string(address, network::check_interface_address);
    });
    validate_unique(addresses, errors);
}
