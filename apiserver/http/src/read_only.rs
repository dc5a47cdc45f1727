//! The whole admission chain of a server that shows a snapshot.

use keelson_registry::{Admission, Attempt, HookFuture};
use serde_json::Value;

pub const WHY: &str = "this server shows a snapshot, and is read-only";

pub struct ReadOnly;

impl Admission for ReadOnly {
    fn mutate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> HookFuture<'a> {
        self.validate(attempt, object)
    }

    /// Reviews store nothing, and `kubectl auth can-i` needs them.
    fn validate<'a>(&'a self, attempt: &'a Attempt<'a>, _object: &'a Value) -> HookFuture<'a> {
        let is_review = matches!(attempt.resource.group(), "authentication.k8s.io" | "authorization.k8s.io");
        Box::pin(async move { if is_review { Ok(()) } else { Err(attempt.forbidden(WHY)) } })
    }
}
