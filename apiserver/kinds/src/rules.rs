//! The checks of single fields in which the built-in kinds' validation is written.
//!
//! [`FieldErrors`] takes a field path and a value separately. [`FieldChecks`] adds methods that take both from one
//! [`FieldRef`], and that test the field before they report it.

use std::fmt::Display;

use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::names::{self, Check, Pattern};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::common::{self, FieldRef};
pub use keelson_model::names::require;

pub const MAX_INT32: i64 = i32::MAX as i64;
/// The field path of an error about the object as a whole, as upstream prints it.
pub const ROOT_PATH: &str = "[]";

const MIN_TOKEN_SECONDS: i64 = 10 * 60;
const MAX_TOKEN_SECONDS: i64 = 1 << 32;

/// Checks of one field. Each adds an error, in upstream's words, if the field breaks the rule.
///
/// A `type_name` is the generated table's name for a struct, such as `core.v1.PodSpec`. It lets an error print the
/// value, or each item of a list, as Go would.
pub trait FieldChecks {
    /// Reports the field as invalid, and shows its value.
    fn invalid_field(&mut self, field: FieldRef, detail: impl Display);
    /// Reports a string as invalid. An absent string is shown as `""`, not as `null`.
    fn invalid_string(&mut self, field: FieldRef, detail: impl Display);
    /// Reports a struct, or a list of structs, as invalid.
    fn invalid_struct(&mut self, field: FieldRef, type_name: &str, detail: impl Display);

    /// An update may not change the string. Absent and empty are the same.
    fn immutable_string(&mut self, field: FieldRef, old: &Value);
    /// An update may not change, add or remove the struct or list of structs.
    fn immutable_struct(&mut self, field: FieldRef, old: &Value, type_name: &str);

    /// The field must be absent.
    fn forbid_if_set(&mut self, field: FieldRef, detail: impl Display);

    /// The string or list may not be empty. Returns whether it passed.
    fn require(&mut self, field: FieldRef) -> bool;
    /// As [`require`](Self::require), with an explanation in the error.
    fn require_with_detail(&mut self, field: FieldRef, detail: &str) -> bool;
    /// Requires each of the named fields of `parent`.
    fn require_fields(&mut self, parent: FieldRef, names: &[&str]);
    /// The string is required, and must pass `check`.
    fn require_valid(&mut self, field: FieldRef, check: impl Fn(&str) -> Check);
    /// The string is required, and must be one of `supported`.
    fn require_one_of(&mut self, field: FieldRef, supported: &[&str]);

    /// The string must pass `check`. An absent string is checked as `""`.
    fn check_string(&mut self, field: FieldRef, check: impl Fn(&str) -> Check);
    /// The string must pass `check` if it is present.
    fn check_if_set(&mut self, field: FieldRef, check: impl Fn(&str) -> Check);
    /// The string must be one of `supported`. An absent string is checked as `""`.
    fn check_one_of(&mut self, field: FieldRef, supported: &[&str]);
    /// The string must be one of `supported` if it is present.
    fn one_of_if_set(&mut self, field: FieldRef, supported: &[&str]);
    /// The string may not be longer than `max_bytes`.
    fn check_max_bytes(&mut self, field: FieldRef, max_bytes: usize);
    /// The list may not have more than `max` items. Returns whether it passed.
    fn check_max_items(&mut self, list: FieldRef, max: usize) -> bool;

    /// The number must lie in `min..=max` if it is present.
    fn check_range(&mut self, field: FieldRef, min: i64, max: i64);
    /// The number may not be below zero.
    fn check_non_negative(&mut self, field: FieldRef);
    /// None of the named fields of `parent` may be below zero.
    fn check_non_negative_fields(&mut self, parent: FieldRef, names: &[&str]);
}

impl FieldChecks for FieldErrors {
    fn invalid_field(&mut self, field: FieldRef, detail: impl Display) {
        // A full list drops the error, so the value need not be cloned.
        if !self.is_full() {
            self.invalid(field, field.value.clone(), detail);
        }
    }

    fn invalid_string(&mut self, field: FieldRef, detail: impl Display) {
        self.invalid(field, field.text(), detail);
    }

    fn invalid_struct(&mut self, field: FieldRef, type_name: &str, detail: impl Display) {
        if !self.is_full() {
            self.invalid(field, BadValue::typed(&field, type_name), detail);
        }
    }

    fn immutable_string(&mut self, field: FieldRef, old: &Value) {
        if field.text() != old.text() {
            self.invalid_string(field, "field is immutable");
        }
    }

    fn immutable_struct(&mut self, field: FieldRef, old: &Value, type_name: &str) {
        if field.is_null() != old.is_null() || !common::semantic_equal(type_name, &field, old) {
            self.invalid_struct(field, type_name, "field is immutable");
        }
    }

    fn forbid_if_set(&mut self, field: FieldRef, detail: impl Display) {
        if !field.is_null() {
            self.forbidden(field, detail);
        }
    }

    fn require(&mut self, field: FieldRef) -> bool {
        self.require_with_detail(field, "")
    }

    fn require_with_detail(&mut self, field: FieldRef, detail: &str) -> bool {
        let is_empty = field.text().is_empty() && field.items().is_empty();
        if is_empty {
            self.required(field, detail);
        }
        !is_empty
    }

    fn require_fields(&mut self, parent: FieldRef, names: &[&str]) {
        for name in names {
            self.require(parent.field(name));
        }
    }

    fn require_valid(&mut self, field: FieldRef, check: impl Fn(&str) -> Check) {
        if self.require(field) {
            self.check_string(field, check);
        }
    }

    fn require_one_of(&mut self, field: FieldRef, supported: &[&str]) {
        if self.require(field) {
            self.check_one_of(field, supported);
        }
    }

    fn check_string(&mut self, field: FieldRef, check: impl Fn(&str) -> Check) {
        self.check(field, field.text(), check);
    }

    fn check_if_set(&mut self, field: FieldRef, check: impl Fn(&str) -> Check) {
        if !field.is_null() {
            self.check_string(field, check);
        }
    }

    fn check_one_of(&mut self, field: FieldRef, supported: &[&str]) {
        self.one_of(field, field.text(), supported);
    }

    fn one_of_if_set(&mut self, field: FieldRef, supported: &[&str]) {
        if !field.is_null() {
            self.check_one_of(field, supported);
        }
    }

    fn check_max_bytes(&mut self, field: FieldRef, max_bytes: usize) {
        if field.text().len() > max_bytes {
            self.too_long(field, max_bytes);
        }
    }

    fn check_max_items(&mut self, list: FieldRef, max: usize) -> bool {
        let count = list.items().len();
        if count > max {
            self.too_many(list, count, max);
        }
        count <= max
    }

    fn check_range(&mut self, field: FieldRef, min: i64, max: i64) {
        if field.as_i64().is_some_and(|number| !(min..=max).contains(&number)) {
            self.invalid_field(field, format!("must be between {min} and {max}, inclusive"));
        }
    }

    fn check_non_negative(&mut self, field: FieldRef) {
        if field.number() < 0 {
            self.invalid(field, field.number(), "must be greater than or equal to 0");
        }
    }

    fn check_non_negative_fields(&mut self, parent: FieldRef, names: &[&str]) {
        for name in names {
            self.check_non_negative(parent.field(name));
        }
    }
}

/// Whether `validate` finds no error.
pub fn passes(validate: impl FnOnce(&mut FieldErrors)) -> bool {
    let mut errors = FieldErrors::default();
    validate(&mut errors);
    errors.is_empty()
}

/// Requires a name such as `acme.io/foo`.
pub fn validate_domain_prefixed_path(field: FieldRef, errors: &mut FieldErrors) {
    const PATH: Pattern = Pattern { rule: "Invalid path", examples: &[], regex: r"[A-Za-z0-9/\-._~%!$&'()*+,;=:]+" };
    if !errors.require(field) {
        return;
    }
    let parts = field.text().split_once('/').filter(|(domain, path)| !domain.is_empty() && !path.is_empty());
    let Some((domain, path)) = parts else {
        errors.invalid_field(field, "must be a domain-prefixed path (such as \"acme.io/foo\")");
        return;
    };
    errors.check(field, domain, names::dns_subdomain);
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~%!$&'()*+,;=:".contains(&byte);
    errors.check(field, path, |path| PATH.require(path.bytes().all(is_allowed)));
}

/// Validates the optional `expirationSeconds` that is requested for a service account's token.
pub fn validate_token_expiration(expiration: FieldRef, errors: &mut FieldErrors) {
    let Some(seconds) = expiration.as_i64() else { return };
    if seconds < MIN_TOKEN_SECONDS {
        errors.invalid_field(expiration, "may not specify a duration less than 10 minutes");
    } else if seconds > MAX_TOKEN_SECONDS {
        errors.invalid_field(expiration, "may not specify a duration larger than 2^32 seconds");
    }
}

/// No segment of the file path may be `..`.
pub fn check_no_backsteps(path: &str) -> Check {
    require(path.split('/').all(|segment| segment != ".."), "must not contain '..'")
}

/// The file path must be relative, and stay inside the directory that it starts from.
pub fn check_descending_path(path: &str) -> Check {
    names::all([require(!path.starts_with('/'), "must be a relative path"), check_no_backsteps(path)])
}

/// Checks the path of a file inside a volume. The kubelet reserves the names that begin with two dots.
pub fn check_volume_file_path(path: &str) -> Check {
    let is_reserved = path.starts_with("..") && !path.starts_with("../");
    names::all([check_descending_path(path), require(!is_reserved, "must not start with '..'")])
}

/// The text must be a DNS subdomain or the beginning of one, so it may end with a dash.
pub fn check_subdomain_prefix(text: &str) -> Check {
    names::dns_subdomain(&names::mask_trailing_dash(text))
}
