//! Asks the authorizers in order.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::status::Result;
use keelson_model::user::{MASTERS, User};
use keelson_net::files::{REFRESH_PERIOD, Reloadable};
use keelson_registry::{Action, Authorizer, Registry};
use keelson_storage::Catalog;

use crate::authz::node::Nodes;
use crate::authz::rbac::Rbac;
use crate::authz::reviews::{AccessReview, RulesReview};
use crate::authz::webhook::Webhook;
use crate::authz::{Flags, NoEscalation, defaults};

pub struct Chain {
    flags: Flags,
    pub(crate) links: Reloadable<Vec<Link>>,
    pub(crate) rbac: Arc<Rbac>,
    nodes: Nodes,
}

/// The reviews that ask the authorizers.
pub struct Actions {
    /// SubjectAccessReview, with its local and self forms.
    pub access_review: Arc<dyn Action>,
    /// SelfSubjectRulesReview.
    pub rules_review: Arc<dyn Action>,
}

pub(crate) enum Link {
    Allow,
    Deny,
    Node,
    Rbac,
    Webhook(Box<Webhook>),
}

impl Chain {
    pub fn new(flags: &Flags, catalog: &Catalog) -> std::result::Result<Arc<Self>, String> {
        let links = Reloadable::new(Vec::from_iter(flags.authorization_config.clone()), |_| flags.links())?;
        let rbac = Arc::new(Rbac::new(catalog));
        Ok(Arc::new(Self { flags: flags.clone(), links, rbac, nodes: Nodes::default() }))
    }

    pub fn no_escalation(&self) -> NoEscalation {
        NoEscalation(Arc::clone(&self.rbac))
    }

    pub fn actions(self: &Arc<Self>) -> Actions {
        Actions {
            access_review: Arc::new(AccessReview),
            rules_review: Arc::new(RulesReview(Arc::clone(self))),
        }
    }

    /// Makes the default roles and bindings whole, and returns once they are in force.
    pub async fn bootstrap(&self, registry: &Registry) -> Result<()> {
        defaults::reconcile(registry, &self.rbac).await?;
        self.rbac.catch_up().await
    }

    /// Follows `--authorization-config`. A broken file leaves the last good one in force.
    pub async fn maintain(self: Arc<Self>) {
        while self.flags.authorization_config.is_some() {
            tokio::time::sleep(REFRESH_PERIOD).await;
            self.links.refresh(|_| self.flags.links());
        }
    }

    async fn ask(&self, catalog: &Catalog, user: &User, access: &Attributes<'_>) -> Decision {
        let mut reasons = Vec::new();
        let mut failure = None;
        let links = Arc::clone(&self.links.get());
        for link in links.iter() {
            let verdict = match link {
                Link::Allow => Decision::Allow(String::new()),
                Link::Deny => Decision::NoOpinion("Everything is forbidden.".to_owned()),
                Link::Node => self.nodes.authorize(catalog, user, access),
                Link::Rbac => self.rbac.authorize(user, access).await,
                Link::Webhook(webhook) => match Box::pin(webhook.authorize(user, access)).await {
                    failed @ Decision::Failed(_) if webhook.denies_on_failure => return failed,
                    verdict => verdict,
                },
            };
            match verdict {
                Decision::Allow(_) | Decision::Deny(_) => return verdict,
                Decision::NoOpinion(reason) => reasons.extend(Some(reason).filter(|reason| !reason.is_empty())),
                Decision::Failed(_) => failure = Some(verdict),
            }
        }
        failure.unwrap_or_else(|| Decision::NoOpinion(reasons.join("\n")))
    }
}

impl Authorizer for Chain {
    fn authorize<'a>(
        &'a self,
        catalog: &'a Catalog,
        user: &'a User,
        access: &'a Attributes<'a>,
    ) -> BoxFuture<'a, Decision> {
        if user.is_in(MASTERS) {
            return Box::pin(async { Decision::Allow(String::new()) });
        }
        Box::pin(self.ask(catalog, user, access))
    }
}
