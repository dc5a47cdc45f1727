//! Small steps and checks that the kinds in this folder repeat.

use std::collections::HashSet;

use keelson_model::ValueExt;
use keelson_model::names;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::common::FieldRef;
use crate::rules::{any_at, visit_mut};

/// Drops the fields of one feature that is off, unless the stored object has one of them already.
pub fn drop_gated(object: &mut Value, old: Option<&Value>, paths: &[&str]) {
    if !old.is_some_and(|old| paths.iter().any(|path| any_at(old, path, &|_| true))) {
        for (parent, field) in paths.iter().map(|path| path.rsplit_once('.').unwrap_or(("", path))) {
            visit_mut(object, parent, &mut |parent| drop(parent.take_field(field)));
        }
    }
}

/// For the kinds on which a write to `status` cannot change the metadata either.
pub fn keep_metadata(object: &mut Value, old: &Value) {
    for field in ["labels", "annotations", "finalizers", "ownerReferences"] {
        object["metadata"].set(field, old["metadata"][field].clone());
    }
}

/// Runs `check`, but excuses what the stored object gets wrong in the same way: it was accepted under looser rules,
/// and must stay open to updates, or its finalizers could never be removed.
pub fn excusing_stored(
    object: &Value,
    old: Option<&Value>,
    errors: &mut FieldErrors,
    check: impl Fn(&Value, &mut FieldErrors),
) {
    let mut found = FieldErrors::default();
    let mut excused = FieldErrors::default();
    check(object, &mut found);
    if let Some(old) = old.filter(|_| !found.is_empty()) {
        check(old, &mut excused);
    }
    let excused: HashSet<_> = excused.items().iter().collect();
    for cause in found.items().iter().filter(|cause| !excused.contains(cause)) {
        errors.add(cause["reason"].text(), cause["field"].text(), cause["message"].text(), "");
    }
}

pub fn at_most_bytes(text: FieldRef, limit: usize, errors: &mut FieldErrors) {
    if text.text().len() > limit {
        errors.too_long(text, limit);
    }
}

/// The name of a storage or device driver: a short domain, in either case.
pub fn driver_name(field: impl std::fmt::Display, name: &str, errors: &mut FieldErrors) {
    if name.is_empty() {
        errors.required(&field, "");
    }
    if name.len() > 63 {
        errors.too_long(&field, 63);
    }
    errors.check(field, name, |name| names::dns_subdomain(&name.to_lowercase()));
}

/// The texts with commas between them, or `empty`.
pub fn joined<'a>(items: impl IntoIterator<Item = &'a str>, empty: &str) -> String {
    let texts: Vec<_> = items.into_iter().collect();
    if texts.is_empty() { empty.to_owned() } else { texts.join(",") }
}
