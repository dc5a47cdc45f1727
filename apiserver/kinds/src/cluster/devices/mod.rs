//! Dynamic resource allocation: the devices that drivers offer, their classes, and the claims on them.

pub mod claim;
mod claim_status;
pub mod class;
mod selector;
pub mod slice;

use std::collections::HashSet;

use keelson_model::names::Pattern;
use keelson_model::shown::Shown;
use keelson_model::status::Causes;
use keelson_model::{Fields, names};

use super::steps::{at_most_bytes, driver_name};
use crate::common::Place;
use crate::rules::Rules;

/// The most requests, selectors, constraints, results and so on in one list.
const MAX_ITEMS: usize = 32;
const IDENTIFIER: Pattern = Pattern {
    rule: "a valid C identifier must start with alphabetic character or '_', followed by a string of alphanumeric \
           characters or '_'",
    examples: &["my_name", "MY_NAME", "MyName"],
    regex: "[A-Za-z_][A-Za-z0-9_]*",
};
/// The fields of what upstream knows a device by.
const DEVICE_ID: [&str; 4] = ["Driver", "Pool", "Device", "ShareID"];
const MAX_JSON_BYTES: usize = 10 << 10;

/// Checks the length of a list and each of its items.
fn list(items: Place, limit: usize, causes: &mut Causes, mut check: impl FnMut(Place, &mut Causes)) {
    items.each().for_each(|item| check(item, causes));
    if items.items().len() > limit {
        causes.too_many(items, items.items().len(), limit);
    }
}

/// Refuses the items of a list that repeat an earlier one in all of `keys`, or as a whole if there are none.
/// Only a device has several keys.
fn unique(items: Place, keys: &[&str], causes: &mut Causes) {
    let mut seen = HashSet::new();
    for item in items.each() {
        let identity: Vec<_> = keys.iter().map(|key| item.value[key].text()).collect();
        let identity = if keys.is_empty() {
            item.text().to_owned()
        } else {
            identity.join("/")
        };
        if let Some(repeated) = seen.replace(identity) {
            match keys {
                [] => causes.duplicate(item, repeated),
                [key] => causes.duplicate(item.field(key), repeated),
                _ => causes.duplicate(item.field("deviceID"), Shown::opaque_fields(&DEVICE_ID)),
            }
        }
    }
}

fn driver(name: Place, causes: &mut Causes) {
    driver_name(name, name.text(), causes);
}

fn pool(name: Place, causes: &mut Causes) {
    at_most_bytes(name, 253, causes);
    if causes.need(name) {
        name.text().split('/').for_each(|part| causes.check(name, part, names::dns_subdomain));
    }
}

/// The name of an attribute or a capacity: an identifier, perhaps after a driver's domain.
fn attribute_name(field: Place, name: &str, causes: &mut Causes) {
    let identifier = match name.split('/').collect::<Vec<_>>()[..] {
        [identifier] => identifier,
        [domain, identifier] => {
            if domain.is_empty() {
                causes.required(field, "the domain must not be empty");
            } else {
                driver_name(field, domain, causes);
            }
            identifier
        }
        _ => return,
    };
    if identifier.is_empty() {
        return causes.required(field, "the name must not be empty");
    }
    if identifier.len() > 32 {
        causes.too_long(field, 32);
    }
    if identifier.starts_with(|first: char| first.is_ascii_digit())
        || !identifier.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        causes.invalid(field, identifier, IDENTIFIER);
    }
}

/// A `DeviceConfiguration`, which only its driver understands.
fn configuration(configuration: Place, causes: &mut Causes) {
    let Some(opaque) = configuration.field("opaque").present() else {
        return causes.required(configuration.field("opaque"), "");
    };
    driver(opaque.field("driver"), causes);
    match opaque.field("parameters").present() {
        Some(parameters) => json_object(parameters, causes),
        None => causes.required(opaque.field("parameters"), ""),
    }
}

fn json_object(data: Place, causes: &mut Causes) {
    if data.value.to_string().len() > MAX_JSON_BYTES {
        causes.too_long(data, MAX_JSON_BYTES);
    } else if !data.is_object() {
        causes.invalid(data, "<value omitted>", "must be a valid JSON object");
    }
}
