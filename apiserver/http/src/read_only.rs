//! The whole admission chain of a server that shows a snapshot.

use keelson_registry::{Admission, Attempt, HookFuture};
use serde_json::Value;

/// What a client is told when its write is refused.
pub const REASON: &str = "this server shows a snapshot, and is read-only";

/// Refuses every write.
pub struct ReadOnly;

impl Admission for ReadOnly {
    fn mutate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> HookFuture<'a> {
        self.validate(attempt, object)
    }

    /// Allows reviews, which store nothing and which `kubectl auth can-i` needs.
    fn validate<'a>(&'a self, attempt: &'a Attempt<'a>, _object: &'a Value) -> HookFuture<'a> {
        let is_review = matches!(attempt.resource.group(), "authentication.k8s.io" | "authorization.k8s.io");
        Box::pin(async move { if is_review { Ok(()) } else { Err(attempt.forbidden(REASON)) } })
    }
}
