//! Failures as clients see them: `Status` objects, with upstream's codes and reasons.

use std::borrow::Cow;
use std::fmt;

use http::StatusCode;
use serde_json::{Value, json};

use crate::go_format::Quoted;
use crate::{DecodeError, ValueExt};

pub use crate::field_errors::FieldErrors;

pub type Result<T> = std::result::Result<T, Status>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Status {
    pub code: StatusCode,
    pub reason: Cow<'static, str>,
    pub message: String,
    pub details: Value,
    /// With an expired list: a token that goes on from the same key in the present.
    pub continue_token: Option<Box<str>>,
}

/// What a failure is about. `kind` is a resource's plural or a kind, whichever upstream says there.
#[derive(Clone, Copy, Default)]
pub struct ObjectRef<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
}

impl ObjectRef<'_> {
    pub fn details(&self) -> Value {
        let fields = [("name", self.name), ("group", self.group), ("kind", self.kind)];
        fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    fn qualified(&self) -> String {
        if self.group.is_empty() {
            self.kind.to_owned()
        } else {
            format!("{}.{}", self.kind, self.group)
        }
    }
}

impl fmt::Display for ObjectRef<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.qualified(), Quoted(self.name))
    }
}

impl Status {
    pub fn new(code: StatusCode, message: impl ToString) -> Self {
        let reason = match code.as_u16() {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            406 => "NotAcceptable",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "InternalError",
        };
        Self {
            code,
            reason: reason.into(),
            message: message.to_string(),
            details: Value::Null,
            continue_token: None,
        }
    }

    #[must_use]
    pub fn with_details(self, subject: ObjectRef) -> Self {
        Self { details: subject.details(), ..self }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "the server could not find the requested resource")
            .with_details(ObjectRef::default())
    }

    pub fn method_not_allowed() -> Self {
        let message = "the server does not allow this method on the requested resource";
        Self::new(StatusCode::METHOD_NOT_ALLOWED, message).with_details(ObjectRef::default())
    }

    pub fn not_found(subject: ObjectRef) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("{subject} not found")).with_details(subject)
    }

    pub fn already_exists(subject: ObjectRef, being_deleted: bool) -> Self {
        let prefix = if being_deleted { "object is being deleted: " } else { "" };
        let status = Self::new(StatusCode::CONFLICT, format!("{prefix}{subject} already exists"));
        Self { reason: "AlreadyExists".into(), ..status.with_details(subject) }
    }

    pub fn conflict(subject: ObjectRef, why: &str) -> Self {
        Self::new(StatusCode::CONFLICT, format!("Operation cannot be fulfilled on {subject}: {why}"))
            .with_details(subject)
    }

    pub fn forbidden(subject: ObjectRef, why: &str) -> Self {
        let message = match subject {
            ObjectRef { kind: "", .. } => format!("forbidden: {why}"),
            ObjectRef { name: "", .. } => format!("{} is forbidden: {why}", subject.qualified()),
            _ => format!("{subject} is forbidden: {why}"),
        };
        Self::new(StatusCode::FORBIDDEN, message).with_details(subject)
    }

    /// client-go looks for this cause, and then lists again without a version.
    pub fn resource_version_too_large(wanted: i64, current: i64) -> Self {
        let message = format!("Timeout: Too large resource version: {wanted}, current: {current}");
        let cause = json!({"reason": "ResourceVersionTooLarge", "message": "Too large resource version"});
        let details = json!({"causes": [cause], "retryAfterSeconds": 1});
        Self { details, ..Self::new(StatusCode::GATEWAY_TIMEOUT, message) }
    }

    pub fn object(&self) -> Value {
        let mut object = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "reason": self.reason, "code": self.code.as_u16(),
        });
        object.set("details", self.details.clone());
        object["metadata"].set("continue", self.continue_token.as_deref());
        object
    }
}

impl From<DecodeError> for Status {
    fn from(error: DecodeError) -> Self {
        Self::bad_request(error)
    }
}
