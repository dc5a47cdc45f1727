//! The status of a ResourceClaim: the devices that it was given, who uses them, and what their drivers report.

use std::collections::HashSet;

use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::claim::RequestNames;
use super::{DEVICE_ID, MAX_ITEMS, configuration, driver, json_object, list, pool, unique};
use crate::cluster::steps::at_most_bytes;
use crate::common::{self, FieldRef};
use crate::rules::{Rules, retain, visit_mut};
use crate::{network, workloads};

const MAX_CONSUMERS: usize = 256;
const DEVICE_KEYS: [&str; 4] = ["driver", "pool", "device", "shareID"];

fn identity(device: &Value) -> [&str; 4] {
    DEVICE_KEYS.map(|key| device[key].text())
}

fn allocated(status: &Value) -> HashSet<[&str; 4]> {
    status["allocation"]["devices"]["results"].items().iter().map(identity).collect()
}

/// Whoever frees a device need not know that its driver has reported on it.
pub fn forget_released(claim: &mut Value, old: &Value) {
    visit_mut(claim, "status", &mut |status| {
        let before = allocated(&old["status"]);
        let now = allocated(status);
        let released: HashSet<_> = before.into_iter().filter(|device| !now.contains(device)).collect();
        retain(status, "devices", |device| !released.contains(&identity(device)));
    });
}

pub fn validate(claim: &Value, old: &Value, errors: &mut FieldErrors) {
    let (status, old) = (FieldRef::new(&claim["status"], "status"), &old["status"]);
    let consumers = status.field("reservedFor");
    let allocation = status.field("allocation");
    list(consumers, MAX_CONSUMERS, errors, |consumer, errors| {
        errors.need_each(consumer, &["resource", "name", "uid"])
    });
    unique(consumers, &["uid"], errors);
    if allocation.is_null() {
        errors.ban(consumers, "may not be specified when `allocated` is not set");
    } else if !claim["metadata"]["deletionTimestamp"].is_null() {
        let before: HashSet<_> = old["reservedFor"].items().iter().collect();
        if consumers.items().iter().any(|consumer| !before.contains(consumer)) {
            errors.forbidden(
                consumers,
                "new entries may not be added while `deallocationRequested` or `deletionTimestamp` are set",
            );
        }
    }
    let devices = status.field("devices");
    let known = allocated(status.value);
    for device in devices.elements() {
        validate_device(device, errors);
        if !known.contains(&identity(device.value)) {
            errors.invalid(device, BadValue::opaque_fields(&DEVICE_ID), "must be an allocated device in the claim");
        }
        validate_report(device, errors);
    }
    unique(devices, &DEVICE_KEYS, errors);
    if allocation.is_null() {
        return;
    }
    if old["allocation"].is_null() {
        validate_allocation(allocation, &RequestNames::of(&claim["spec"]["devices"]), errors);
    } else if !common::semantic_equal("resource.v1.AllocationResult", &allocation, &old["allocation"]) {
        errors.refuse_typed(allocation, "resource.v1.AllocationResult", "field is immutable");
    }
}

fn validate_device(device: FieldRef, errors: &mut FieldErrors) {
    driver(device.field("driver"), errors);
    pool(device.field("pool"), errors);
    errors.spelled(device.field("device"), names::dns_label);
}

fn validate_allocation(allocation: FieldRef, names: &RequestNames, errors: &mut FieldErrors) {
    let devices = allocation.field("devices");
    list(devices.field("results"), MAX_ITEMS, errors, |result, errors| {
        names.check(result.field("request"), errors);
        validate_device(result, errors);
    });
    list(devices.field("config"), 2 * MAX_ITEMS, errors, |config, errors| {
        errors.need_choice(config.field("source"), &["FromClaim", "FromClass"]);
        names.check_each(config.field("requests"), errors);
        configuration(config, errors);
    });
    if let Some(selector) = allocation.field("nodeSelector").present() {
        workloads::node_selector(selector, errors);
    }
}

fn validate_report(device: FieldRef, errors: &mut FieldErrors) {
    list(device.field("conditions"), 8, errors, |_, _| {});
    common::conditions(device.field("conditions"), errors);
    if let Some(data) = device.field("data").present() {
        json_object(data, errors);
    }
    let network = device.field("networkData");
    at_most_bytes(network.field("interfaceName"), 256, errors);
    at_most_bytes(network.field("hardwareAddress"), 128, errors);
    list(network.field("ips"), 16, errors, |address, errors| {
        errors.spelled(address, network::interface_address)
    });
    unique(network.field("ips"), &[], errors);
}
