//! TokenReview and SelfSubjectReview.

use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::status::Status;
use keelson_model::time::Time;
use keelson_registry::{Action, Attempt, HookFuture};
use serde_json::{Value, json};

use crate::authn::Authenticator;
use crate::authn::accounts::MAX_AUDIENCES;
use crate::authn::jose::strings;

pub(crate) struct TokenReview(pub Arc<Authenticator>);

pub(crate) struct SelfSubjectReview;

impl Action for TokenReview {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, mut review: Value) -> HookFuture<'a, Value> {
        Box::pin(async move {
            let token = review["spec"]["token"].text();
            let wanted = strings(&review["spec"]["audiences"]).unwrap_or_default();
            if token.is_empty() {
                return Err(Status::bad_request("token is required for TokenReview in authentication"));
            } else if wanted.len() > MAX_AUDIENCES {
                return Err(Status::bad_request(format!("spec.audiences has more than {MAX_AUDIENCES} items")));
            }
            let status = match self.0.identify(attempt.registry, token, &wanted).await {
                Ok(holder) => {
                    let mut status = json!({"authenticated": true, "user": holder.user.info()});
                    let choices = [&holder.audiences, &wanted, &self.0.accounts.audiences];
                    status.set("audiences", choices.into_iter().find(|list| !list.is_empty()).cloned());
                    status
                }
                Err(reason) => json!({"user": {}, "error": reason}),
            };
            review.set("status", status);
            Ok(review)
        })
    }
}

impl Action for SelfSubjectReview {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, mut review: Value) -> HookFuture<'a, Value> {
        review.set("metadata", json!({"creationTimestamp": Time::now().text()}));
        review.set("status", json!({"userInfo": attempt.caller.user.info()}));
        Box::pin(async { Ok(review) })
    }
}
