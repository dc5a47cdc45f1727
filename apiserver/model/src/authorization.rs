//! The question that an authorizer is asked, and its answer.

use crate::status::{ObjectRef, Status};
use crate::user::User;

/// What a user asks to do. Either `resource` or `path` is set, and the parts that do not apply are empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes<'a> {
    /// An API verb such as `list` for a resource, or the HTTP method in lower case for a path.
    pub verb: &'a str,
    /// The API group, which is empty for the core group.
    pub group: &'a str,
    /// The API version without its group, such as `v1`.
    pub version: &'a str,
    /// The plural, such as `pods`.
    pub resource: &'a str,
    /// Such as `status`, without the resource.
    pub subresource: &'a str,
    /// Empty at the cluster scope, and for a request across all namespaces.
    pub namespace: &'a str,
    /// Empty for a request about a collection.
    pub name: &'a str,
    /// As the query has it. It may be malformed.
    pub field_selector: &'a str,
    /// As the query has it. It may be malformed.
    pub label_selector: &'a str,
    /// The URL path of a request that is not for a resource.
    pub path: &'a str,
}

/// An authorizer's answer. Each holds its reason, which may be empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The request may go ahead.
    Allow(String),
    /// The request is refused, and no later authorizer is asked.
    Deny(String),
    /// The next authorizer is asked. If none is left, the request is refused.
    NoOpinion(String),
    /// No authorizer allowed the request, and one could not be asked.
    Failed(String),
}

impl Attributes<'_> {
    /// Gives the reason if `decision` allows this request, and otherwise the error to answer the client with.
    pub fn require_allowed(&self, user: &User, decision: Decision) -> Result<String, Status> {
        let reason = match decision {
            Decision::Allow(reason) => return Ok(reason),
            Decision::Failed(cause) => return Err(Status::internal(format!("Internal error occurred: {cause}"))),
            Decision::Deny(reason) | Decision::NoOpinion(reason) => reason,
        };
        let separator = if reason.is_empty() { "" } else { ": " };
        let message =
            format!("User {:?} cannot {} {}{separator}{reason}", user.name, self.verb, self.describe_target());
        Err(Status::forbidden(ObjectRef { group: self.group, kind: self.resource, name: self.name }, &message))
    }

    /// What the request is for, in the words of a refusal.
    fn describe_target(&self) -> String {
        if self.resource.is_empty() {
            return format!("path {:?}", self.path);
        }
        let resource = [self.resource, self.subresource].join("/");
        let scope = match self.namespace {
            "" => "at the cluster scope".to_owned(),
            namespace => format!("in the namespace {namespace:?}"),
        };
        format!("resource {:?} in API group {:?} {scope}", resource.trim_end_matches('/'), self.group)
    }
}
