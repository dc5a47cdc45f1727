//! Nobody may write a role or a binding that gives more than they hold, unless allowed to `escalate` or `bind`.

use std::sync::Arc;

use keelson_kinds::Kind;
use keelson_kinds::rbac::GROUP;
use keelson_model::ValueExt;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::status::{Result, Status};
use keelson_model::user::MASTERS;
use keelson_registry::{Attempt, CommitHook, HookFuture};
use serde_json::{Value, json};

use crate::authz::rbac::Rbac;
use crate::authz::rules;

pub struct NoEscalation(pub(crate) Arc<Rbac>);

/// A commit_hook, since that runs between mutation and validation, where upstream checks. No flag turns it off.
impl CommitHook for NoEscalation {
    fn handles(&self, kind: &Kind) -> bool {
        kind.group() == GROUP && kind.built_in_schema().is_some()
    }

    fn plan<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> HookFuture<'a> {
        let exempt = object.is_null()
            || attempt.caller.user.is_in(MASTERS)
            || attempt.old.is_some_and(|old| only_collection_changes(attempt, object, old));
        if exempt {
            Box::pin(async { Ok(()) })
        } else {
            Box::pin(self.check(attempt, object))
        }
    }
}

impl NoEscalation {
    async fn check(&self, attempt: &Attempt<'_>, object: &Value) -> Result<()> {
        let user = &attempt.caller.user;
        let namespace = attempt.namespace;
        let may = async |verb, resource, name| {
            let access =
                Attributes { verb, group: GROUP, version: "*", resource, namespace, name, ..Attributes::default() };
            matches!(attempt.registry.authorize(user, &access).await, Decision::Allow(_))
        };
        if let Some(name) = object["roleRef"]["name"].as_str() {
            let (roles, role_namespace) = self.0.role_of(object);
            if may("bind", &roles.kind.names.plural, name).await {
                return Ok(());
            }
            let role = roles.live(role_namespace, name).await?;
            let role = role.ok_or_else(|| Status::not_found(attempt.resource.by_resource(name)))?;
            return self.require(attempt, role.shared()["rules"].items()).await;
        }
        // A POST names no object, so a rule for some names does not cover it.
        let name = if attempt.caller.names_object { attempt.name } else { "" };
        if may("escalate", &attempt.resource.names.plural, name).await {
            return Ok(());
        }
        self.require(attempt, object["rules"].items()).await?;
        if attempt.old.into_iter().chain([object]).any(|role| !role["aggregationRule"].is_null()) {
            let everything = [
                json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}),
                json!({"verbs": ["*"], "nonResourceURLs": ["*"]}),
            ];
            let refusal = |_| attempt.forbidden("must have cluster-admin privileges to use the aggregationRule");
            self.require(attempt, &everything).await.map_err(refusal)?;
        }
        Ok(())
    }

    async fn require(&self, attempt: &Attempt<'_>, wanted: &[Value]) -> Result<()> {
        let user = &attempt.caller.user;
        let missing = || {
            let grants = self.0.grants(user, attempt.namespace);
            rules::missing(&grants.iter().flat_map(|grant| grant.rules()).collect::<Vec<_>>(), wanted)
        };
        if !missing().is_empty() {
            // They may have been given it a moment ago.
            self.0.catch_up().await?;
        }
        match missing().join("\n").as_str() {
            "" => Ok(()),
            missing => Err(attempt.forbidden(&format!(
                "user {:?} (groups={:?}) is attempting to grant RBAC permissions not currently held:\n{missing}",
                user.name, user.groups
            ))),
        }
    }
}

/// The garbage collector must be able to change owners and finalizers, whatever the role holds.
fn only_collection_changes(attempt: &Attempt, object: &Value, old: &Value) -> bool {
    let mut object = object.clone();
    for key in ["ownerReferences", "finalizers", "managedFields"] {
        object["metadata"].set(key, old["metadata"][key].clone());
    }
    attempt
        .resource
        .built_in_schema()
        .is_some_and(|schema| keelson_model::equal(&object, old, schema))
}
