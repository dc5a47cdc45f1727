//! The errors that validation finds in an object's fields, like apimachinery's `field.ErrorList`.
//!
//! Each method adds one of apimachinery's error types, with its reason and its wording. The list is bounded: once it is
//! full, further errors are dropped without being formatted.

use std::collections::HashSet;
use std::fmt::Display;

use http::StatusCode;
use serde_json::{Value, json};

use crate::ValueExt;
use crate::go_format::{BadValue, Quoted};
use crate::names::Check;
use crate::status::{ObjectRef, Result, Status};

/// The most errors, and the most warnings, in one response.
const MAX_ERRORS: usize = 1000;
/// Once the messages add up to this size, no further error is added.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// Everything that is wrong with an object, so that one response can name it all.
///
/// In each method, `field` is the path of the field and `detail` explains the error. An empty `detail` is left out.
#[derive(Default)]
pub struct FieldErrors {
    /// Each error as a `StatusCause`, in the order in which they were added.
    causes: Vec<Value>,
    /// The total length of the causes' messages.
    message_bytes: usize,
    warnings: Vec<String>,
}

impl FieldErrors {
    /// Adds `Invalid value: VALUE: DETAIL`.
    pub fn invalid(&mut self, field: impl Display, value: impl Into<BadValue>, detail: impl Display) {
        self.add_with_value("FieldValueInvalid", field, "Invalid value", value, detail);
    }

    /// Adds `Invalid value: DETAIL`, for a value that upstream leaves out of its message.
    pub fn invalid_without_value(&mut self, field: impl Display, detail: impl Display) {
        self.add("FieldValueInvalid", field, "Invalid value", detail);
    }

    /// Adds an `Invalid value` error for each violation that `rule` finds in `value`.
    pub fn check(&mut self, field: impl Display, value: &str, rule: impl Fn(&str) -> Check) {
        if let Err(violations) = rule(value) {
            for violation in violations.iter() {
                self.invalid(&field, value, violation);
            }
        }
    }

    /// Adds a single `Invalid value` error that names every violation that `rule` finds in `value`.
    pub fn check_joined(&mut self, field: impl Display, value: &str, separator: &str, rule: impl Fn(&str) -> Check) {
        if let Err(violations) = rule(value) {
            self.invalid(field, value, violations.joined(separator));
        }
    }

    /// Adds `Required value: DETAIL`.
    pub fn required(&mut self, field: impl Display, detail: impl Display) {
        self.add("FieldValueRequired", field, "Required value", detail);
    }

    /// Adds `Forbidden: DETAIL`, for a value that is well formed but not allowed here.
    pub fn forbidden(&mut self, field: impl Display, detail: impl Display) {
        self.add("FieldValueForbidden", field, "Forbidden", detail);
    }

    /// Adds `Too long`, which states the limit and does not show the value.
    pub fn too_long(&mut self, field: impl Display, max_bytes: usize) {
        let unit = if max_bytes == 1 { "byte" } else { "bytes" };
        self.add("FieldValueTooLong", field, "Too long", format_args!("may not be more than {max_bytes} {unit}"));
    }

    /// Adds an `Unsupported value` error unless `value` is among the `supported` values.
    pub fn one_of(&mut self, field: impl Display, value: &str, supported: &[&str]) {
        if !supported.contains(&value) {
            self.unsupported(field, BadValue::json(&value.into()), supported);
        }
    }

    /// Adds `Unsupported value: VALUE`, followed by the list of supported values.
    pub fn unsupported(&mut self, field: impl Display, value: impl Into<BadValue>, supported: &[impl AsRef<str>]) {
        if self.is_full() {
            return;
        }
        let quoted: Vec<_> = supported.iter().map(|choice| Quoted(choice.as_ref()).to_string()).collect();
        let detail = format_args!("supported values: {}", quoted.join(", "));
        self.add_with_value("FieldValueNotSupported", field, "Unsupported value", value, detail);
    }

    /// Adds a `field is immutable` error if `new` differs from `old`.
    pub fn immutable(&mut self, field: impl Display, new: &Value, old: &Value) {
        if new != old {
            self.invalid(field, new.clone(), "field is immutable");
        }
    }

    /// Adds `Duplicate value: VALUE`.
    pub fn duplicate(&mut self, field: impl Display, value: impl Into<BadValue>) {
        self.duplicate_with_detail(field, value, "");
    }

    /// Adds `Duplicate value: VALUE: DETAIL`.
    pub fn duplicate_with_detail(&mut self, field: impl Display, value: impl Into<BadValue>, detail: impl Display) {
        self.add_with_value("FieldValueDuplicate", field, "Duplicate value", value, detail);
    }

    /// Adds `Not found: VALUE`, for a value that refers to something that does not exist.
    pub fn not_found(&mut self, field: impl Display, value: impl Into<BadValue>) {
        self.not_found_with_detail(field, value, "");
    }

    /// Adds `Not found: VALUE: DETAIL`.
    pub fn not_found_with_detail(&mut self, field: impl Display, value: impl Into<BadValue>, detail: impl Display) {
        self.add_with_value("FieldValueNotFound", field, "Not found", value, detail);
    }

    /// Adds `Too many`, for a list or a map that has `count` items and may have `max`.
    pub fn too_many(&mut self, field: impl Display, count: usize, max: usize) {
        let unit = if max == 1 { "item" } else { "items" };
        let detail = format_args!("must have at most {max} {unit}");
        self.add_with_value("FieldValueTooMany", field, "Too many", count, detail);
    }

    /// Like [`Self::invalid`], with the reason that says that the value has the wrong type.
    pub fn type_invalid(&mut self, field: impl Display, value: impl Into<BadValue>, detail: impl Display) {
        self.add_with_value("FieldValueTypeInvalid", field, "Invalid value", value, detail);
    }

    /// Adds `Internal error: DETAIL`, for a check that could not be carried out.
    pub fn internal(&mut self, field: impl Display, detail: impl Display) {
        self.add("InternalError", field, "Internal error", detail);
    }

    /// Adds an error with any `reason`. Its message is `SUMMARY: DETAIL`.
    pub fn add(&mut self, reason: &str, field: impl Display, summary: &str, detail: impl Display) {
        if self.is_full() {
            return;
        }
        let detail = detail.to_string();
        let message = if detail.is_empty() {
            summary.to_owned()
        } else {
            format!("{summary}: {detail}")
        };
        self.push(json!({"reason": reason, "message": message, "field": field.to_string()}));
    }

    /// Adds a warning, for a value that would be an error if the stored object were not wrong in the same way.
    pub fn warn(&mut self, text: String) {
        if self.warnings.len() < MAX_ERRORS {
            self.warnings.push(text);
        }
    }

    /// Removes and returns the warnings. They do not count as errors.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Moves the errors and warnings of `other` to the end of this list, as far as there is room.
    pub fn append(&mut self, other: Self) {
        for warning in other.warnings {
            self.warn(warning);
        }
        for cause in other.causes {
            self.push(cause);
        }
    }

    /// The number of errors, without the warnings.
    pub fn len(&self) -> usize {
        self.causes.len()
    }

    /// Whether there is no error. There may still be warnings.
    pub fn is_empty(&self) -> bool {
        self.causes.is_empty()
    }

    /// Whether further errors are dropped. A loop that formats a large value for each error can then stop early.
    pub fn is_full(&self) -> bool {
        self.causes.len() >= MAX_ERRORS || self.message_bytes >= MAX_MESSAGE_BYTES
    }

    /// Each error as a `StatusCause`, which has a `reason`, a `message` and a `field`.
    pub fn items(&self) -> &[Value] {
        &self.causes
    }

    /// Sorts the errors by the text that they have in the [summary](Self::summary).
    pub fn sort(&mut self) {
        self.causes.sort_by_cached_key(describe);
    }

    /// All the errors as one message, in brackets if there are several. A repeated error appears once.
    pub fn summary(&self) -> String {
        let mut seen = HashSet::new();
        let distinct: Vec<_> = self.causes.iter().map(describe).filter(|text| seen.insert(text.clone())).collect();
        match distinct.as_slice() {
            [only] => only.clone(),
            several => format!("[{}]", several.join(", ")),
        }
    }

    /// Ends a validation. It fails with [`Self::into_status`] if there is any error.
    pub fn finish(self, object: ObjectRef) -> Result<()> {
        if self.causes.is_empty() {
            Ok(())
        } else {
            Err(self.into_status(object))
        }
    }

    /// The 422 response that says that `object` is invalid, with each error as a cause.
    pub fn into_status(self, object: ObjectRef) -> Status {
        let message = format!("{object} is invalid: {}", self.summary());
        let mut status = Status::new(StatusCode::UNPROCESSABLE_ENTITY, message).with_details(object);
        status.details.set("causes", self.causes);
        status
    }

    fn add_with_value(
        &mut self,
        reason: &str,
        field: impl Display,
        summary: &str,
        value: impl Into<BadValue>,
        detail: impl Display,
    ) {
        if !self.is_full() {
            self.add(reason, field, &format!("{summary}: {}", value.into()), detail);
        }
    }

    fn push(&mut self, cause: Value) {
        if !self.is_full() {
            self.message_bytes += cause["message"].text().len();
            self.causes.push(cause);
        }
    }
}

/// One cause as `FIELD: MESSAGE`.
fn describe(cause: &Value) -> String {
    format!("{}: {}", cause["field"].text(), cause["message"].text())
}
