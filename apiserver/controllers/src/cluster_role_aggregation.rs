//! The ClusterRole aggregation controller gives each ClusterRole that has an `aggregationRule` the rules of the roles
//! that it selects.
//!
//! Any role can affect any other, so the queue has a single key, and each turn goes through all roles.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Method;
use keelson_model::ValueExt;
use keelson_model::selector::selects;
use serde_json::{Value, json};

use crate::client::{JSON, Result};
use crate::discovery::Resource;
use crate::informers::{Detail, Event};
use crate::queue::{Outcome, Queue, Requeue};
use crate::{Context, Controller, paths};

/// The resource's id, which is also the queue's only key.
const CLUSTER_ROLES: &str = "clusterroles.rbac.authorization.k8s.io";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
/// The field manager is kube-controller-manager's, so that either program can take over from the other.
const APPLY_QUERY: &str = "?fieldManager=clusterrole-aggregation-controller&force=true";
/// Roles are created in batches. After this delay, one turn serves a whole batch.
const BATCH_DELAY: Duration = Duration::from_millis(50);

pub struct ClusterRoleAggregationController {
    context: Arc<Context>,
    queue: Queue,
}

impl Controller for ClusterRoleAggregationController {
    fn wants(&self, resource: &Resource) -> Option<Detail> {
        (resource.id == CLUSTER_ROLES).then_some(Detail::Metadata)
    }

    fn observe(&self, resource: &Arc<Resource>, _: Event) {
        if resource.id == CLUSTER_ROLES {
            self.queue.add_after(CLUSTER_ROLES, BATCH_DELAY);
        }
    }

    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn reconcile(&self, _: Arc<str>) -> BoxFuture<'_, Outcome> {
        Box::pin(self.aggregate_all())
    }
}

impl ClusterRoleAggregationController {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, queue: Queue::default() }
    }

    async fn aggregate_all(&self) -> Outcome {
        let mut roles = Vec::new();
        let path = paths::collection(RBAC, "", "clusterroles");
        self.context.client.list(&path, JSON, &mut |role| roles.push(role)).await?;

        let mut outcome = Ok(Requeue::No);
        for role in &roles {
            let Some(rules) = aggregated_rules(role, &roles) else { continue };
            if rules == role["rules"].items() {
                continue;
            }
            // A role whose write is refused does not hold up the others.
            if let Err(failure) = self.apply_rules(role, rules).await {
                outcome = Err(failure);
            }
        }
        outcome
    }

    /// Sets a role's rules, on condition that the role is still as it was listed.
    async fn apply_rules(&self, role: &Value, rules: Vec<Value>) -> Result<Value> {
        let metadata = &role["metadata"];
        let name = metadata["name"].text();
        let patch = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": name, "uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]},
            "rules": rules,
        });
        let url = paths::object(RBAC, "", "clusterroles", name) + APPLY_QUERY;
        self.context.client.send(Method::PATCH, &url, "application/apply-patch+yaml", &patch).await
    }
}

/// The rules that `role` should have, or `None` if it is not aggregated. They are ordered by selector and then by role,
/// and each appears once.
fn aggregated_rules(role: &Value, all_roles: &[Value]) -> Option<Vec<Value>> {
    let mut rules = Vec::new();
    let mut seen = HashSet::new();
    for selector in role.get("aggregationRule")?["clusterRoleSelectors"].items() {
        for other in all_roles {
            let is_itself = other["metadata"]["name"] == role["metadata"]["name"];
            if is_itself || !selects(selector, &other["metadata"]["labels"]) {
                continue;
            }
            for rule in other["rules"].items() {
                if seen.insert(rule) {
                    rules.push(rule.clone());
                }
            }
        }
    }
    Some(rules)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gathers_each_rule_once_and_never_its_own() {
        let role = |name: &str, label: &str, rules: Value| {
            let metadata = json!({"name": name, "labels": {label: "y"}});
            json!({"metadata": metadata, "rules": rules})
        };
        let mut all = role("all", "a", json!(["own"]));
        all["aggregationRule"] =
            json!({"clusterRoleSelectors": [{"matchLabels": {"b": "y"}}, {"matchLabels": {"a": "y"}}]});
        let roles = [all, role("one", "a", json!([1, 2])), role("two", "b", json!([2, 3])), role("x", "c", json!([4]))];
        assert_eq!(Value::from(aggregated_rules(&roles[0], &roles)), json!([2, 3, 1]));
        assert_eq!(aggregated_rules(&roles[1], &roles), None);
    }
}
