//! TokenReview, which asks whose a token is, and SelfSubjectReview, which asks who the caller is.

use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_model::time::Time;
use keelson_registry::{Action, Attempt, HookFuture, Registry};
use serde_json::{Value, json};

use super::jose::string_list;
use super::service_accounts::MAX_AUDIENCES;
use super::{Authenticator, TokenUser};

pub(super) struct TokenReview {
    pub authenticator: Arc<Authenticator>,
}

impl Action for TokenReview {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, mut review: Value) -> HookFuture<'a, Value> {
        Box::pin(async move {
            let status = self.status_for(attempt.registry, &review["spec"]).await?;
            review.set("status", status);
            Ok(review)
        })
    }
}

impl TokenReview {
    /// A token that is refused is not an error of the request: the status says so.
    async fn status_for(&self, registry: &Registry, spec: &Value) -> Result<Value> {
        let token = spec["token"].text();
        if token.is_empty() {
            return Err(Status::bad_request("token is required for TokenReview in authentication"));
        }
        let requested = string_list(&spec["audiences"]).unwrap_or_default();
        if requested.len() > MAX_AUDIENCES {
            return Err(Status::bad_request(format!("spec.audiences has more than {MAX_AUDIENCES} items")));
        }

        let TokenUser { user, mut audiences } =
            match self.authenticator.authenticate_token(registry, token, &requested).await {
                Ok(accepted) => accepted,
                Err(refusal) => return Ok(json!({"user": {}, "error": refusal.to_string()})),
            };
        // No audiences means all that were requested, and no requested ones means the server's.
        if audiences.is_empty() {
            audiences = requested;
        }
        if audiences.is_empty() {
            audiences.clone_from(&self.authenticator.service_accounts.api_audiences);
        }
        let mut status = json!({"authenticated": true, "user": user.info()});
        if !audiences.is_empty() {
            status.set("audiences", audiences);
        }
        Ok(status)
    }
}

pub(super) struct SelfSubjectReview;

impl Action for SelfSubjectReview {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, mut review: Value) -> HookFuture<'a, Value> {
        review.set("metadata", json!({"creationTimestamp": Time::now().text()}));
        review.set("status", json!({"userInfo": attempt.caller.user.info()}));
        Box::pin(async { Ok(review) })
    }
}
