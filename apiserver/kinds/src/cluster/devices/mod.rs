//! Dynamic resource allocation: the devices that drivers offer, their classes, and the claims on them. This file has
//! the validation that those kinds share.

pub mod claim;
mod claim_status;
pub mod class;
mod selector;
pub mod slice;

use std::collections::HashSet;

use keelson_model::ValueExt;
use keelson_model::names::{self, Pattern};
use keelson_model::status::FieldErrors;

use super::shared::validate_driver_name;
use crate::common::FieldRef;
use crate::rules::FieldChecks;

/// The limit on most lists: of requests, selectors, constraints, results and so on.
const MAX_ITEMS: usize = 32;
const IDENTIFIER: Pattern = Pattern {
    rule: "a valid C identifier must start with alphabetic character or '_', followed by a string of alphanumeric \
           characters or '_'",
    examples: &["my_name", "MY_NAME", "MyName"],
    regex: "[A-Za-z_][A-Za-z0-9_]*",
};
/// The Go fields of upstream's identifier for a device, which its errors print without their values.
const DEVICE_ID: [&str; 4] = ["Driver", "Pool", "Device", "ShareID"];
const MAX_JSON_BYTES: usize = 10 << 10;
const MAX_POOL_NAME_BYTES: usize = 253;
const MAX_IDENTIFIER_BYTES: usize = 32;

/// Validates each item of a list, and then the list's length.
fn validate_list(
    items: FieldRef,
    max: usize,
    errors: &mut FieldErrors,
    mut validate_item: impl FnMut(FieldRef, &mut FieldErrors),
) {
    for item in items.elements() {
        validate_item(item, errors);
    }
    errors.check_max_items(items, max);
}

/// No string may appear twice in the list.
fn validate_unique(items: FieldRef, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for item in items.elements() {
        if !seen.insert(item.value.text()) {
            errors.duplicate(item, item.text());
        }
    }
}

/// No two items of the list may have the same string in the field `key`.
fn validate_unique_by(items: FieldRef, key: &str, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for item in items.elements() {
        let value = item.value[key].text();
        if !seen.insert(value) {
            errors.duplicate(item.field(key), value);
        }
    }
}

fn validate_driver(name: FieldRef, errors: &mut FieldErrors) {
    validate_driver_name(name, name.text(), errors);
}

/// A pool's name is one or more DNS subdomains with slashes between them.
fn validate_pool_name(name: FieldRef, errors: &mut FieldErrors) {
    errors.check_max_bytes(name, MAX_POOL_NAME_BYTES);
    if errors.require(name) {
        for part in name.text().split('/') {
            errors.check(name, part, names::dns_subdomain);
        }
    }
}

/// Validates the name of an attribute or a capacity: a C identifier, perhaps after a driver's domain and a slash.
fn validate_attribute_name(field: FieldRef, name: &str, errors: &mut FieldErrors) {
    let identifier = match name.split('/').collect::<Vec<_>>()[..] {
        [identifier] => identifier,
        [domain, identifier] => {
            if domain.is_empty() {
                errors.required(field, "the domain must not be empty");
            } else {
                validate_driver_name(field, domain, errors);
            }
            identifier
        }
        // Upstream accepts a name with several slashes.
        _ => return,
    };
    if identifier.is_empty() {
        errors.required(field, "the name must not be empty");
        return;
    }
    if identifier.len() > MAX_IDENTIFIER_BYTES {
        errors.too_long(field, MAX_IDENTIFIER_BYTES);
    }
    if identifier.starts_with(|first: char| first.is_ascii_digit())
        || !identifier.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        errors.invalid(field, identifier, IDENTIFIER);
    }
}

/// Validates a `DeviceConfiguration`, whose parameters only its driver understands.
fn validate_configuration(configuration: FieldRef, errors: &mut FieldErrors) {
    let Some(opaque) = configuration.field("opaque").present() else {
        errors.required(configuration.field("opaque"), "");
        return;
    };
    validate_driver(opaque.field("driver"), errors);
    match opaque.field("parameters").present() {
        Some(parameters) => validate_json_object(parameters, errors),
        None => errors.required(opaque.field("parameters"), ""),
    }
}

fn validate_json_object(data: FieldRef, errors: &mut FieldErrors) {
    if data.value.to_string().len() > MAX_JSON_BYTES {
        errors.too_long(data, MAX_JSON_BYTES);
    } else if !data.is_object() {
        errors.invalid(data, "<value omitted>", "must be a valid JSON object");
    }
}
