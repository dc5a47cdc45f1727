//! Dynamic resource allocation: the devices that drivers offer, their classes, and the claims on them.

pub mod claim;
mod claim_status;
pub mod class;
mod selector;
pub mod slice;

use std::collections::HashSet;

use keelson_model::go_format::BadValue;
use keelson_model::names::Pattern;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};

use super::steps::{at_most_bytes, driver_name};
use crate::common::FieldRef;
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
fn list(items: FieldRef, limit: usize, errors: &mut FieldErrors, mut check: impl FnMut(FieldRef, &mut FieldErrors)) {
    items.elements().for_each(|item| check(item, errors));
    if items.items().len() > limit {
        errors.too_many(items, items.items().len(), limit);
    }
}

/// Refuses the items of a list that repeat an earlier one in all of `keys`, or as a whole if there are none.
/// Only a device has several keys.
fn unique(items: FieldRef, keys: &[&str], errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for item in items.elements() {
        let identity: Vec<_> = keys.iter().map(|key| item.value[key].text()).collect();
        let identity = if keys.is_empty() {
            item.text().to_owned()
        } else {
            identity.join("/")
        };
        if let Some(repeated) = seen.replace(identity) {
            match keys {
                [] => errors.duplicate(item, repeated),
                [key] => errors.duplicate(item.field(key), repeated),
                _ => errors.duplicate(item.field("deviceID"), BadValue::opaque_fields(&DEVICE_ID)),
            }
        }
    }
}

fn driver(name: FieldRef, errors: &mut FieldErrors) {
    driver_name(name, name.text(), errors);
}

fn pool(name: FieldRef, errors: &mut FieldErrors) {
    at_most_bytes(name, 253, errors);
    if errors.need(name) {
        name.text().split('/').for_each(|part| errors.check(name, part, names::dns_subdomain));
    }
}

/// The name of an attribute or a capacity: an identifier, perhaps after a driver's domain.
fn attribute_name(field: FieldRef, name: &str, errors: &mut FieldErrors) {
    let identifier = match name.split('/').collect::<Vec<_>>()[..] {
        [identifier] => identifier,
        [domain, identifier] => {
            if domain.is_empty() {
                errors.required(field, "the domain must not be empty");
            } else {
                driver_name(field, domain, errors);
            }
            identifier
        }
        _ => return,
    };
    if identifier.is_empty() {
        return errors.required(field, "the name must not be empty");
    }
    if identifier.len() > 32 {
        errors.too_long(field, 32);
    }
    if identifier.starts_with(|first: char| first.is_ascii_digit())
        || !identifier.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        errors.invalid(field, identifier, IDENTIFIER);
    }
}

/// A `DeviceConfiguration`, which only its driver understands.
fn configuration(configuration: FieldRef, errors: &mut FieldErrors) {
    let Some(opaque) = configuration.field("opaque").present() else {
        return errors.required(configuration.field("opaque"), "");
    };
    driver(opaque.field("driver"), errors);
    match opaque.field("parameters").present() {
        Some(parameters) => json_object(parameters, errors),
        None => errors.required(opaque.field("parameters"), ""),
    }
}

fn json_object(data: FieldRef, errors: &mut FieldErrors) {
    if data.value.to_string().len() > MAX_JSON_BYTES {
        errors.too_long(data, MAX_JSON_BYTES);
    } else if !data.is_object() {
        errors.invalid(data, "<value omitted>", "must be a valid JSON object");
    }
}
