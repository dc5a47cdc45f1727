//! Gives each ClusterRole that has an aggregation rule the rules of the roles that it selects.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Method;
use keelson_model::ValueExt;
use keelson_model::selector::selects;
use serde_json::{Value, json};

use crate::api::{self, JSON};
use crate::discovery::Resource;
use crate::informers::{Detail, Event};
use crate::queue::{Outcome, Queue};
use crate::{Context, Controller};

const ROLES: &str = "clusterroles.rbac.authorization.k8s.io";
const ROOT: &str = "/apis/rbac.authorization.k8s.io/v1";
/// Upstream's manager, so that either program can take over from the other.
const APPLY: &str = "?fieldManager=clusterrole-aggregation-controller&force=true";
/// Roles come in batches, and one pass serves them all.
const BATCH: Duration = Duration::from_millis(50);

pub struct Aggregation {
    context: Arc<Context>,
    queue: Queue,
}

impl Aggregation {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, queue: Queue::default() }
    }
}

impl Controller for Aggregation {
    fn wants(&self, resource: &Resource) -> Option<Detail> {
        (resource.id == ROLES).then_some(Detail::Metadata)
    }

    fn observe(&self, resource: &Arc<Resource>, _: Event) {
        if resource.id == ROLES {
            self.queue.add_after(ROLES, BATCH);
        }
    }

    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn reconcile(&self, _: Arc<str>) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            let client = &self.context.client;
            let mut roles = Vec::new();
            client
                .list(&api::path(ROOT, "", "clusterroles", ""), JSON, &mut |role| roles.push(role))
                .await?;
            let mut outcome = Ok(None);
            for role in &roles {
                let Some(rules) = gather(role, &roles).filter(|rules| rules != role["rules"].items()) else {
                    continue;
                };
                let name = role["metadata"]["name"].text();
                let read = &role["metadata"];
                let patch = json!({
                    "apiVersion": "rbac.authorization.k8s.io/v1",
                    "kind": "ClusterRole",
                    "metadata": {"name": name, "uid": read["uid"], "resourceVersion": read["resourceVersion"]},
                    "rules": rules,
                });
                let path = api::path(ROOT, "", "clusterroles", name) + APPLY;
                // One role that is refused does not hold up the others.
                if let Err(failure) = client.send(Method::PATCH, &path, "application/apply-patch+yaml", &patch).await {
                    outcome = Err(failure);
                }
            }
            outcome
        })
    }
}

/// The rules that an aggregated role should have: by selector, then by role in the list's order, each once.
fn gather(role: &Value, roles: &[Value]) -> Option<Vec<Value>> {
    let selectors = role.get("aggregationRule")?["clusterRoleSelectors"].items();
    let others = roles.iter().filter(|other| other["metadata"]["name"] != role["metadata"]["name"]);
    let selected = selectors
        .iter()
        .flat_map(|selector| others.clone().filter(move |other| selects(selector, &other["metadata"]["labels"])));
    let mut seen = HashSet::new();
    Some(
        selected
            .flat_map(|other| other["rules"].items())
            .filter(|rule| seen.insert(*rule))
            .cloned()
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gathers_each_rule_once_and_never_its_own() {
        let role = |name: &str, label: &str, rules: Value| json!({"metadata": {"name": name, "labels": {label: "y"}}, "rules": rules});
        let mut all = role("all", "a", json!(["own"]));
        all["aggregationRule"] =
            json!({"clusterRoleSelectors": [{"matchLabels": {"b": "y"}}, {"matchLabels": {"a": "y"}}]});
        let roles = [all, role("one", "a", json!([1, 2])), role("two", "b", json!([2, 3])), role("x", "c", json!([4]))];
        assert_eq!(Value::from(gather(&roles[0], &roles)), json!([2, 3, 1]));
        assert_eq!(gather(&roles[1], &roles), None);
    }
}
