//! What validation finds wrong with an object, field by field.

use std::fmt;

use http::StatusCode;
use serde_json::{Value, json};

use crate::Fields;
use crate::names::Check;
use crate::status::{Result, Status, Subject};

/// The most causes in one answer.
const MAX_CAUSES: usize = 1000;

/// Everything that is wrong with an object, so that one answer can name it all.
#[derive(Default)]
pub struct Causes {
    found: Vec<Value>,
    warnings: Vec<String>,
}

impl Causes {
    pub fn invalid(&mut self, field: impl fmt::Display, value: impl Into<Value>, why: &str) {
        self.add("FieldValueInvalid", field, &format!("Invalid value: {:.300}", value.into().to_string()), why);
    }

    pub fn check(&mut self, field: impl fmt::Display, value: &str, rule: impl Fn(&str) -> Check) {
        if let Err(why) = rule(value) {
            self.invalid(field, value, why);
        }
    }

    pub fn required(&mut self, field: impl fmt::Display, why: &str) {
        self.add("FieldValueRequired", field, "Required value", why);
    }

    pub fn forbidden(&mut self, field: impl fmt::Display, why: &str) {
        self.add("FieldValueForbidden", field, "Forbidden", why);
    }

    pub fn too_long(&mut self, field: impl fmt::Display, max_bytes: usize) {
        self.add("FieldValueTooLong", field, "Too long", &format!("may not be more than {max_bytes} bytes"));
    }

    pub fn one_of(&mut self, field: impl fmt::Display, value: &str, supported: &[&str]) {
        if !supported.contains(&value) {
            let why = format!("supported values: \"{}\"", supported.join("\", \""));
            self.add(
                "FieldValueNotSupported",
                field,
                &format!("Unsupported value: {:?}", format!("{value:.300}")),
                &why,
            );
        }
    }

    pub fn immutable(&mut self, field: impl fmt::Display, new: &Value, old: &Value) {
        if new != old {
            self.invalid(field, new.clone(), "field is immutable");
        }
    }

    pub fn duplicate(&mut self, field: impl fmt::Display, value: impl Into<Value>) {
        self.add("FieldValueDuplicate", field, &format!("Duplicate value: {:.300}", value.into().to_string()), "");
    }

    pub fn not_found(&mut self, field: impl fmt::Display, value: impl Into<Value>) {
        self.add("FieldValueNotFound", field, &format!("Not found: {:.300}", value.into().to_string()), "");
    }

    pub fn too_many(&mut self, field: impl fmt::Display, count: usize, max: usize) {
        self.add("FieldValueTooMany", field, &format!("Too many: {count}"), &format!("must have at most {max} items"));
    }

    pub fn wrong_type(&mut self, field: impl fmt::Display, value: impl Into<Value>, why: &str) {
        self.add("FieldValueTypeInvalid", field, &format!("Invalid value: {:.300}", value.into().to_string()), why);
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

    /// Each as a `StatusCause`: `reason`, `message` and `field`.
    pub fn items(&self) -> &[Value] {
        &self.found
    }

    pub fn append(&mut self, other: Self) {
        other.warnings.into_iter().for_each(|text| self.warn(text));
        self.found.extend(other.found.into_iter().take(MAX_CAUSES.saturating_sub(self.found.len())));
    }

    /// A cause whose message is `what`, then `why` if there is one.
    pub fn add(&mut self, reason: &str, field: impl fmt::Display, what: &str, why: &str) {
        if self.found.len() < MAX_CAUSES {
            let message = if why.is_empty() { what.to_owned() } else { format!("{what}: {why}") };
            self.found.push(json!({"reason": reason, "message": message, "field": field.to_string()}));
        }
    }

    /// A 422 if there is any cause.
    pub fn finish(self, subject: Subject) -> Result<()> {
        if self.found.is_empty() { Ok(()) } else { Err(self.into_status(subject)) }
    }

    pub fn into_status(self, subject: Subject) -> Status {
        let line = |cause: &Value| format!("{}: {}", cause["field"].text(), cause["message"].text());
        let lines = self.found.iter().map(line).collect::<Vec<_>>().join(", ");
        let lines = if self.found.len() > 1 { format!("[{lines}]") } else { lines };
        let mut status =
            Status::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{subject} is invalid: {lines}")).about(subject);
        status.details.set("causes", self.found);
        status
    }
}
