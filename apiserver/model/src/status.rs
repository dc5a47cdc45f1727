//! Failures as clients see them: `Status` objects, with upstream's codes, reasons and messages.

use std::borrow::Cow;
use std::fmt;

use http::StatusCode;
use serde_json::{Value, json};

use crate::go_format::Quoted;
use crate::{DecodeError, ValueExt};

pub use crate::field_errors::FieldErrors;

/// The result of any step of a request. The error is sent to the client as it is.
pub type Result<T> = std::result::Result<T, Status>;

/// A failed request, like `metav1.Status` with the status `Failure`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Status {
    /// The HTTP status of the response.
    pub code: StatusCode,
    /// The word that clients test for, such as `NotFound`.
    pub reason: Cow<'static, str>,
    /// The explanation for people.
    pub message: String,
    /// A `StatusDetails` object, or null for none.
    pub details: Value,
    /// For a list whose continue token has expired: a token that goes on from the same key at the current revision.
    pub continue_token: Option<Box<str>>,
}

/// The object that a failure is about. It prints as `deployments.apps "web"`.
#[derive(Clone, Copy, Default)]
pub struct ObjectRef<'a> {
    /// The API group, which is empty for the core group.
    pub group: &'a str,
    /// The resource's plural or the kind, whichever upstream uses in that message.
    pub kind: &'a str,
    /// The object's name, which is empty if the failure is about a whole collection.
    pub name: &'a str,
}

impl Status {
    /// A failure without details, and with the usual reason for its code.
    pub fn new(code: StatusCode, message: impl ToString) -> Self {
        Self {
            code,
            reason: default_reason(code).into(),
            message: message.to_string(),
            details: Value::Null,
            continue_token: None,
        }
    }

    /// Replaces the details with those that name `object`.
    #[must_use]
    pub fn with_details(self, object: ObjectRef) -> Self {
        Self { details: object.details(), ..self }
    }

    /// A 400, for a request that cannot be understood.
    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// A 500 with exactly this message.
    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// The 404 for a path that the server does not serve.
    pub fn no_route() -> Self {
        let message = "the server could not find the requested resource";
        Self::new(StatusCode::NOT_FOUND, message).with_details(ObjectRef::default())
    }

    /// The 405 for a verb that the resource does not support.
    pub fn method_not_allowed() -> Self {
        let message = "the server does not allow this method on the requested resource";
        Self::new(StatusCode::METHOD_NOT_ALLOWED, message).with_details(ObjectRef::default())
    }

    /// The 404 for an object that does not exist.
    pub fn not_found(object: ObjectRef) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("{object} not found")).with_details(object)
    }

    /// The 409 for a create whose name is taken. `being_deleted` says that the existing object is terminating.
    pub fn already_exists(object: ObjectRef, being_deleted: bool) -> Self {
        let prefix = if being_deleted { "object is being deleted: " } else { "" };
        let status = Self::new(StatusCode::CONFLICT, format!("{prefix}{object} already exists"));
        Self { reason: "AlreadyExists".into(), ..status.with_details(object) }
    }

    /// The 409 for a write whose precondition does not hold, such as a stale resource version.
    pub fn conflict(object: ObjectRef, explanation: &str) -> Self {
        let message = format!("Operation cannot be fulfilled on {object}: {explanation}");
        Self::new(StatusCode::CONFLICT, message).with_details(object)
    }

    /// A 403. The message names as much of `object` as is known.
    pub fn forbidden(object: ObjectRef, explanation: &str) -> Self {
        let message = match object {
            ObjectRef { kind: "", .. } => format!("forbidden: {explanation}"),
            ObjectRef { name: "", .. } => format!("{} is forbidden: {explanation}", object.qualified_kind()),
            _ => format!("{object} is forbidden: {explanation}"),
        };
        Self::new(StatusCode::FORBIDDEN, message).with_details(object)
    }

    /// The 504 for a resource version that the server has not reached. client-go looks for its cause, and then lists
    /// again without a version.
    pub fn resource_version_too_large(requested: i64, current: i64) -> Self {
        let message = format!("Timeout: Too large resource version: {requested}, current: {current}");
        let cause = json!({"reason": "ResourceVersionTooLarge", "message": "Too large resource version"});
        let details = json!({"causes": [cause], "retryAfterSeconds": 1});
        Self { details, ..Self::new(StatusCode::GATEWAY_TIMEOUT, message) }
    }

    /// The `Status` object that goes into the response's body.
    pub fn object(&self) -> Value {
        let mut object = json!({
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": self.message,
            "reason": self.reason,
            "code": self.code.as_u16(),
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

impl ObjectRef<'_> {
    /// The `StatusDetails` that name the object. Empty parts are left out.
    pub fn details(&self) -> Value {
        let fields = [("name", self.name), ("group", self.group), ("kind", self.kind)];
        fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    fn qualified_kind(&self) -> String {
        if self.group.is_empty() {
            self.kind.to_owned()
        } else {
            format!("{}.{}", self.kind, self.group)
        }
    }
}

impl fmt::Display for ObjectRef<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.qualified_kind(), Quoted(self.name))
    }
}

fn default_reason(code: StatusCode) -> &'static str {
    match code.as_u16() {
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
    }
}
