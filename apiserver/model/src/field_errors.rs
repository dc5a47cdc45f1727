//! What validation finds wrong with an object, field by field.

use std::collections::HashSet;
use std::fmt::Display;

use http::StatusCode;
use serde_json::{Value, json};

use crate::ValueExt;
use crate::go_format::{BadValue, Quoted};
use crate::names::Check;
use crate::status::{ObjectRef, Result, Status};

/// The most causes in one answer.
const MAX_CAUSES: usize = 1000;
/// Once the messages come to this much, no cause is added.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// Everything that is wrong with an object, so that one answer can name it all.
#[derive(Default)]
pub struct FieldErrors {
    found: Vec<Value>,
    message_bytes: usize,
    warnings: Vec<String>,
}

impl FieldErrors {
    pub fn invalid(&mut self, field: impl Display, value: impl Into<BadValue>, why: impl Display) {
        self.add_showing("FieldValueInvalid", field, "Invalid value", value, why);
    }

    /// For a value that upstream leaves out of its message.
    pub fn invalid_without_value(&mut self, field: impl Display, why: impl Display) {
        self.add("FieldValueInvalid", field, "Invalid value", why);
    }

    /// Adds a cause for each fault that `rule` finds.
    pub fn check(&mut self, field: impl Display, value: &str, rule: impl Fn(&str) -> Check) {
        if let Err(faults) = rule(value) {
            for fault in faults.iter() {
                self.invalid(&field, value, fault);
            }
        }
    }

    /// Adds one cause, which names every fault that `rule` finds.
    pub fn check_joined(&mut self, field: impl Display, value: &str, separator: &str, rule: impl Fn(&str) -> Check) {
        if let Err(faults) = rule(value) {
            self.invalid(field, value, faults.joined(separator));
        }
    }

    pub fn required(&mut self, field: impl Display, why: impl Display) {
        self.add("FieldValueRequired", field, "Required value", why);
    }

    pub fn forbidden(&mut self, field: impl Display, why: impl Display) {
        self.add("FieldValueForbidden", field, "Forbidden", why);
    }

    pub fn too_long(&mut self, field: impl Display, max_bytes: usize) {
        let unit = if max_bytes == 1 { "byte" } else { "bytes" };
        self.add("FieldValueTooLong", field, "Too long", format_args!("may not be more than {max_bytes} {unit}"));
    }

    pub fn one_of(&mut self, field: impl Display, value: &str, supported: &[&str]) {
        if !supported.contains(&value) {
            self.unsupported(field, BadValue::json(&value.into()), supported);
        }
    }

    pub fn unsupported(&mut self, field: impl Display, value: impl Into<BadValue>, supported: &[impl AsRef<str>]) {
        if self.is_full() {
            return;
        }
        let quoted: Vec<_> = supported.iter().map(|choice| Quoted(choice.as_ref()).to_string()).collect();
        let why = format_args!("supported values: {}", quoted.join(", "));
        self.add_showing("FieldValueNotSupported", field, "Unsupported value", value, why);
    }

    pub fn immutable(&mut self, field: impl Display, new: &Value, old: &Value) {
        if new != old {
            self.invalid(field, new.clone(), "field is immutable");
        }
    }

    pub fn duplicate(&mut self, field: impl Display, value: impl Into<BadValue>) {
        self.duplicate_with_detail(field, value, "");
    }

    pub fn duplicate_with_detail(&mut self, field: impl Display, value: impl Into<BadValue>, why: impl Display) {
        self.add_showing("FieldValueDuplicate", field, "Duplicate value", value, why);
    }

    pub fn not_found(&mut self, field: impl Display, value: impl Into<BadValue>) {
        self.not_found_with_detail(field, value, "");
    }

    pub fn not_found_with_detail(&mut self, field: impl Display, value: impl Into<BadValue>, why: impl Display) {
        self.add_showing("FieldValueNotFound", field, "Not found", value, why);
    }

    pub fn too_many(&mut self, field: impl Display, count: usize, max: usize) {
        let unit = if max == 1 { "item" } else { "items" };
        self.add_showing("FieldValueTooMany", field, "Too many", count, format_args!("must have at most {max} {unit}"));
    }

    pub fn type_invalid(&mut self, field: impl Display, value: impl Into<BadValue>, why: impl Display) {
        self.add_showing("FieldValueTypeInvalid", field, "Invalid value", value, why);
    }

    pub fn internal(&mut self, field: impl Display, why: impl Display) {
        self.add("InternalError", field, "Internal error", why);
    }

    /// For what would be a cause, had the stored object not been wrong in the same way.
    pub fn warn(&mut self, text: String) {
        if self.warnings.len() < MAX_CAUSES {
            self.warnings.push(text);
        }
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    pub fn len(&self) -> usize {
        self.found.len()
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    /// Puts the causes in the order of their lines in the message.
    pub fn sort(&mut self) {
        self.found.sort_by_cached_key(line);
    }

    /// What the message says of them all, with brackets around several. It names a repeated cause once.
    pub fn summary(&self) -> String {
        let mut seen = HashSet::new();
        let distinct: Vec<_> = self.found.iter().map(line).filter(|line| seen.insert(line.clone())).collect();
        match distinct.as_slice() {
            [only] => only.clone(),
            several => format!("[{}]", several.join(", ")),
        }
    }

    /// Each as a `StatusCause`: `reason`, `message` and `field`.
    pub fn items(&self) -> &[Value] {
        &self.found
    }

    pub fn append(&mut self, other: Self) {
        other.warnings.into_iter().for_each(|text| self.warn(text));
        for cause in other.found {
            self.push(cause);
        }
    }

    /// A cause whose message is `what`, then `why` if there is one.
    pub fn add(&mut self, reason: &str, field: impl Display, what: &str, why: impl Display) {
        if self.is_full() {
            return;
        }
        let why = why.to_string();
        let message = if why.is_empty() {
            what.to_owned()
        } else {
            format!("{what}: {why}")
        };
        self.push(json!({"reason": reason, "message": message, "field": field.to_string()}));
    }

    fn add_showing(
        &mut self,
        reason: &str,
        field: impl Display,
        what: &str,
        value: impl Into<BadValue>,
        why: impl Display,
    ) {
        if !self.is_full() {
            self.add(reason, field, &format!("{what}: {}", value.into()), why);
        }
    }

    fn push(&mut self, cause: Value) {
        if !self.is_full() {
            self.message_bytes += cause["message"].text().len();
            self.found.push(cause);
        }
    }

    /// Whether further causes are dropped. A loop that shows a large value in each may stop then.
    pub fn is_full(&self) -> bool {
        self.found.len() >= MAX_CAUSES || self.message_bytes >= MAX_MESSAGE_BYTES
    }

    /// A 422 if there is any cause.
    pub fn finish(self, subject: ObjectRef) -> Result<()> {
        if self.found.is_empty() {
            Ok(())
        } else {
            Err(self.into_status(subject))
        }
    }

    pub fn into_status(self, subject: ObjectRef) -> Status {
        let message = format!("{subject} is invalid: {}", self.summary());
        let mut status = Status::new(StatusCode::UNPROCESSABLE_ENTITY, message).with_details(subject);
        status.details.set("causes", self.found);
        status
    }
}

fn line(cause: &Value) -> String {
    format!("{}: {}", cause["field"].text(), cause["message"].text())
}
