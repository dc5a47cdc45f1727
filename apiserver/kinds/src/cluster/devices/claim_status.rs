//! The status of a ResourceClaim: the devices that it was given, who uses them, and what their drivers report.

use std::collections::HashSet;

use keelson_model::shown::Shown;
use keelson_model::status::Causes;
use keelson_model::{Fields, names};
use serde_json::Value;

use super::claim::RequestNames;
use super::{DEVICE_ID, MAX_ITEMS, configuration, driver, json_object, list, pool, unique};
use crate::cluster::steps::at_most_bytes;
use crate::common::{self, Place};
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

pub fn validate(claim: &Value, old: &Value, causes: &mut Causes) {
    let (status, old) = (Place::new(&claim["status"], "status"), &old["status"]);
    let consumers = status.field("reservedFor");
    let allocation = status.field("allocation");
    list(consumers, MAX_CONSUMERS, causes, |consumer, causes| {
        causes.need_each(consumer, &["resource", "name", "uid"])
    });
    unique(consumers, &["uid"], causes);
    if allocation.is_null() {
        causes.ban(consumers, "may not be specified when `allocated` is not set");
    } else if !claim["metadata"]["deletionTimestamp"].is_null() {
        let before: HashSet<_> = old["reservedFor"].items().iter().collect();
        if consumers.items().iter().any(|consumer| !before.contains(consumer)) {
            causes.forbidden(
                consumers,
                "new entries may not be added while `deallocationRequested` or `deletionTimestamp` are set",
            );
        }
    }
    let devices = status.field("devices");
    let known = allocated(status.value);
    for device in devices.each() {
        validate_device(device, causes);
        if !known.contains(&identity(device.value)) {
            causes.invalid(device, Shown::opaque_fields(&DEVICE_ID), "must be an allocated device in the claim");
        }
        validate_report(device, causes);
    }
    unique(devices, &DEVICE_KEYS, causes);
    if allocation.is_null() {
        return;
    }
    if old["allocation"].is_null() {
        validate_allocation(allocation, &RequestNames::of(&claim["spec"]["devices"]), causes);
    } else if !common::same("resource.v1.AllocationResult", &allocation, &old["allocation"]) {
        causes.refuse_typed(allocation, "resource.v1.AllocationResult", "field is immutable");
    }
}

fn validate_device(device: Place, causes: &mut Causes) {
    driver(device.field("driver"), causes);
    pool(device.field("pool"), causes);
    causes.spelled(device.field("device"), names::dns_label);
}

fn validate_allocation(allocation: Place, names: &RequestNames, causes: &mut Causes) {
    let devices = allocation.field("devices");
    list(devices.field("results"), MAX_ITEMS, causes, |result, causes| {
        names.check(result.field("request"), causes);
        validate_device(result, causes);
    });
    list(devices.field("config"), 2 * MAX_ITEMS, causes, |config, causes| {
        causes.need_choice(config.field("source"), &["FromClaim", "FromClass"]);
        names.check_each(config.field("requests"), causes);
        configuration(config, causes);
    });
    if let Some(selector) = allocation.field("nodeSelector").present() {
        workloads::node_selector(selector, causes);
    }
}

fn validate_report(device: Place, causes: &mut Causes) {
    list(device.field("conditions"), 8, causes, |_, _| {});
    common::conditions(device.field("conditions"), causes);
    if let Some(data) = device.field("data").present() {
        json_object(data, causes);
    }
    let network = device.field("networkData");
    at_most_bytes(network.field("interfaceName"), 256, causes);
    at_most_bytes(network.field("hardwareAddress"), 128, causes);
    list(network.field("ips"), 16, causes, |address, causes| {
        causes.spelled(address, network::interface_address)
    });
    unique(network.field("ips"), &[], causes);
}
