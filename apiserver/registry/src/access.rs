//! The question that an authorizer answers.

use futures_util::future::BoxFuture;
use keelson_model::status::{ObjectRef, Status};
use keelson_model::user::User;

use crate::Registry;

/// Absent parts are empty. Either `resource` or `path` is set.
#[derive(Clone, Copy, Debug, Default)]
pub struct Access<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub version: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    /// As a query spells them, and not checked yet.
    pub field_selector: &'a str,
    pub label_selector: &'a str,
    pub path: &'a str,
}

/// Each with its reason, which may be empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow(String),
    Deny(String),
    NoOpinion(String),
    /// Nobody allowed it, and an authorizer could not be asked.
    Failed(String),
}

pub trait Authorizer: Send + Sync {
    fn authorize<'a>(
        &'a self,
        registry: &'a Registry,
        user: &'a User,
        access: &'a Access<'a>,
    ) -> BoxFuture<'a, Verdict>;
}

impl Access<'_> {
    /// The reason if `verdict` allows this, and otherwise the client's answer.
    pub fn judge(&self, user: &User, verdict: Verdict) -> Result<String, Status> {
        let reason = match verdict {
            Verdict::Allow(reason) => return Ok(reason),
            Verdict::Failed(cause) => return Err(Status::internal(format!("Internal error occurred: {cause}"))),
            Verdict::Deny(reason) | Verdict::NoOpinion(reason) if reason.is_empty() => reason,
            Verdict::Deny(reason) | Verdict::NoOpinion(reason) => format!(": {reason}"),
        };
        let Self { verb, group, resource, subresource, namespace, name, path, .. } = *self;
        let what = match (resource, namespace) {
            ("", _) => format!("path {path:?}"),
            _ => {
                let resource = [resource, subresource].join("/");
                let scope = match namespace {
                    "" => "at the cluster scope".to_owned(),
                    _ => format!("in the namespace {namespace:?}"),
                };
                format!("resource {:?} in API group {group:?} {scope}", resource.trim_end_matches('/'))
            }
        };
        let why = format!("User {:?} cannot {verb} {what}{reason}", user.name);
        Err(Status::forbidden(ObjectRef { group, kind: resource, name }, &why))
    }
}

impl Registry {
    pub async fn authorize(&self, user: &User, access: &Access<'_>) -> Verdict {
        match self.hooks.get() {
            Some(hooks) => hooks.authorizer.authorize(self, user, access).await,
            None => Verdict::Deny("the server is starting".to_owned()),
        }
    }
}

/// Whether the bodies of requests for this resource hold credentials, which no log or error may quote.
pub fn is_confidential(group: &str, resource: &str, subresource: &str) -> bool {
    matches!(
        (group, resource, subresource),
        ("", "secrets", _) | ("", "serviceaccounts", "token") | ("authentication.k8s.io", "tokenreviews", _)
    )
}
