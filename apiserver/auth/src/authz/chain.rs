//! Asks the authorizers in order.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::status::Status;
use keelson_model::user::{MASTERS, User};
use keelson_net::files::{REFRESH_PERIOD, Reloadable};
use keelson_registry::{Action, Authorizer, Registry};
use keelson_storage::Catalog;

use super::access_review::AccessReview;
use super::node::NodeAuthorizer;
use super::rbac::{self, EscalationCheck, Rbac};
use super::rules_review::RulesReview;
use super::webhook::{FailurePolicy, WebhookAuthorizer};
use super::{ConfigError, Flags, config};

/// The server's authorizers, in the order in which they are asked.
pub struct Chain {
    flags: Flags,
    pub(super) modes: Reloadable<Vec<Mode>>,
    /// This exists even if no mode is RBAC, since the default roles and the escalation check do not depend on the
    /// modes.
    pub(super) rbac: Arc<Rbac>,
    /// This is outside `modes`, so that its index of pods survives a reload.
    node: NodeAuthorizer,
}

/// One authorizer in the chain.
pub(super) enum Mode {
    AlwaysAllow,
    /// As in kube-apiserver, this has no opinion, so a later authorizer may still allow the request.
    AlwaysDeny,
    Node,
    Rbac,
    Webhook(Box<WebhookAuthorizer>),
}

/// The reviews that ask the authorizers.
pub struct Actions {
    /// SubjectAccessReview, with its local and self forms.
    pub access_review: Arc<dyn Action>,
    /// SelfSubjectRulesReview.
    pub rules_review: Arc<dyn Action>,
}

impl Chain {
    /// Reads every file that `flags` name. It calls no webhook.
    pub fn new(flags: &Flags, catalog: &Catalog) -> Result<Arc<Self>, ConfigError> {
        let modes = Reloadable::new(Vec::from_iter(flags.authorization_config.clone()), |_| config::load(flags))?;
        let rbac = Arc::new(Rbac::new(catalog));
        Ok(Arc::new(Self { flags: flags.clone(), modes, rbac, node: NodeAuthorizer::default() }))
    }

    /// The hook that keeps users from granting permissions that they do not hold.
    pub fn escalation_check(&self) -> EscalationCheck {
        EscalationCheck::new(Arc::clone(&self.rbac))
    }

    /// The handlers of the requests that ask what a user may do.
    pub fn actions(self: &Arc<Self>) -> Actions {
        Actions {
            access_review: Arc::new(AccessReview),
            rules_review: Arc::new(RulesReview { chain: Arc::clone(self) }),
        }
    }

    /// Creates or repairs the default roles and bindings, and returns once they are in force.
    pub async fn bootstrap(&self, registry: &Registry) -> Result<(), Status> {
        rbac::reconcile_defaults(registry, &self.rbac).await?;
        self.rbac.wait_until_fresh().await
    }

    /// Follows changes of `--authorization-config`, if it is given. A broken file leaves the last good one in force.
    pub async fn maintain(self: Arc<Self>) {
        if self.flags.authorization_config.is_none() {
            return;
        }
        loop {
            tokio::time::sleep(REFRESH_PERIOD).await;
            self.modes.refresh(|_| config::load(&self.flags));
        }
    }

    async fn ask_in_order(&self, catalog: &Catalog, user: &User, attributes: &Attributes<'_>) -> Decision {
        let mut reasons = Vec::new();
        let mut last_failure = None;
        let modes = Arc::clone(&self.modes.get());
        for mode in modes.iter() {
            let decision = match mode {
                Mode::AlwaysAllow => Decision::Allow(String::new()),
                Mode::AlwaysDeny => Decision::NoOpinion("Everything is forbidden.".to_owned()),
                Mode::Node => self.node.authorize(catalog, user, attributes),
                Mode::Rbac => self.rbac.authorize(user, attributes).await,
                Mode::Webhook(webhook) => match Box::pin(webhook.authorize(user, attributes)).await {
                    failed @ Decision::Failed(_) if webhook.failure_policy() == FailurePolicy::Deny => return failed,
                    decision => decision,
                },
            };
            match decision {
                Decision::Allow(_) | Decision::Deny(_) => return decision,
                Decision::NoOpinion(reason) if reason.is_empty() => {}
                Decision::NoOpinion(reason) => reasons.push(reason),
                Decision::Failed(_) => last_failure = Some(decision),
            }
        }
        last_failure.unwrap_or_else(|| Decision::NoOpinion(reasons.join("\n")))
    }
}

impl Authorizer for Chain {
    fn authorize<'a>(
        &'a self,
        catalog: &'a Catalog,
        user: &'a User,
        attributes: &'a Attributes<'a>,
    ) -> BoxFuture<'a, Decision> {
        if user.is_in(MASTERS) {
            return Box::pin(async { Decision::Allow(String::new()) });
        }
        Box::pin(self.ask_in_order(catalog, user, attributes))
    }
}
