//! Helpers that several kinds in this folder use.

use std::collections::HashSet;
use std::fmt::Display;

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use crate::fields::{any_at, remove_at};

const MAX_DRIVER_NAME_BYTES: usize = 63;

/// Drops the fields of one feature whose gate is off, unless the stored object has any of them already. The fields are
/// given by their dotted paths.
pub fn drop_disabled_feature(object: &mut Value, old: Option<&Value>, paths: &[&str]) {
    let is_in_use = old.is_some_and(|old| paths.iter().any(|path| any_at(old, path, &|_| true)));
    if is_in_use {
        return;
    }
    for path in paths {
        let (parent, key) = path.rsplit_once('.').unwrap_or(("", path));
        remove_at(object, parent, key);
    }
}

/// Runs `validate`, but leaves out each error that the stored object has too. That object was accepted under looser
/// rules. It must stay open to updates, or its finalizers could never be removed.
pub fn validate_ratcheting(
    object: &Value,
    old: Option<&Value>,
    errors: &mut FieldErrors,
    validate: impl Fn(&Value, &mut FieldErrors),
) {
    let mut found = FieldErrors::default();
    validate(object, &mut found);
    if found.is_empty() {
        return;
    }
    let mut stored_errors = FieldErrors::default();
    if let Some(old) = old {
        validate(old, &mut stored_errors);
    }
    let waived: HashSet<_> = stored_errors.items().iter().collect();
    for error in found.items().iter().filter(|error| !waived.contains(error)) {
        errors.add(error["reason"].text(), error["field"].text(), error["message"].text(), "");
    }
}

/// Validates the name of a storage or device driver: a short DNS subdomain, which may have capitals.
pub fn validate_driver_name(field: impl Display, name: &str, errors: &mut FieldErrors) {
    if name.is_empty() {
        errors.required(&field, "");
    }
    if name.len() > MAX_DRIVER_NAME_BYTES {
        errors.too_long(&field, MAX_DRIVER_NAME_BYTES);
    }
    errors.check(field, name, |name| names::dns_subdomain(&name.to_lowercase()));
}

/// Joins the items with commas for a table cell, or gives `placeholder` if there are none.
pub fn comma_list<'a>(items: impl IntoIterator<Item = &'a str>, placeholder: &str) -> String {
    let texts: Vec<_> = items.into_iter().collect();
    if texts.is_empty() {
        placeholder.to_owned()
    } else {
        texts.join(",")
    }
}
