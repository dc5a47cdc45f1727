//! SelfSubjectRulesReview, which lists what the caller may do in a namespace. `kubectl auth can-i --list` sends it.

use std::sync::Arc;

use keelson_model::status::Status;
use keelson_model::user::User;
use keelson_registry::{Action, Attempt, HookFuture};
use serde_json::{Value, json};

use super::chain::{Chain, Mode};
use super::node::node_name;
use super::rbac::rules_allowing_everything;

pub(super) struct RulesReview {
    pub chain: Arc<Chain>,
}

impl Action for RulesReview {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, review: Value) -> HookFuture<'a, Value> {
        Box::pin(async move {
            let Some(namespace) = review["spec"]["namespace"].as_str() else {
                return Err(Status::bad_request("no namespace on request"));
            };
            Ok(json!({"status": self.status_for(&attempt.caller.user, namespace)}))
        })
    }
}

impl RulesReview {
    fn status_for(&self, user: &User, namespace: &str) -> Value {
        let mut rules = Vec::new();
        let mut problems = Vec::new();
        let mut is_incomplete = false;
        for mode in self.chain.modes.get().iter() {
            match mode {
                Mode::Rbac => {
                    for grant in self.chain.rbac.grants(user, namespace) {
                        rules.extend_from_slice(grant.rules());
                        problems.extend(grant.problem());
                    }
                }
                Mode::AlwaysAllow => rules.extend(rules_allowing_everything()),
                Mode::AlwaysDeny => {}
                // The Node authorizer allows other users nothing, so their list is complete.
                Mode::Node if node_name(user).is_none() => {}
                Mode::Node => {
                    problems.push("node authorizer does not support user rule resolution".to_owned());
                    is_incomplete = true;
                }
                Mode::Webhook(_) => {
                    problems.push("webhook authorizer does not support user rule resolution".to_owned());
                    is_incomplete = true;
                }
            }
        }

        let (resource_rules, non_resource_rules): (Vec<_>, Vec<_>) =
            rules.into_iter().partition(|rule| rule["nonResourceURLs"].is_null());
        json!({
            "resourceRules": resource_rules,
            "nonResourceRules": non_resource_rules,
            "incomplete": is_incomplete,
            "evaluationError": problems.join(", "),
        })
    }
}
