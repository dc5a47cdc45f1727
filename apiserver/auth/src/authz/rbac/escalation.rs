//! Prevents privilege escalation. Nobody may write a role or a binding that grants more than they hold themselves,
//! unless they are allowed to `escalate` that role or to `bind` it.

use std::sync::Arc;

use keelson_kinds::Kind;
use keelson_kinds::rbac::GROUP;
use keelson_model::ValueExt;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::status::{Result, Status};
use keelson_model::user::MASTERS;
use keelson_registry::{Attempt, CommitHook, HookFuture};
use serde_json::Value;

use super::rules::{missing_permissions, rules_allowing_everything};
use super::{Grant, Rbac};

/// Refuses writes of roles and bindings that would give away permissions which the writer lacks.
///
/// It is a commit hook and not an admission plugin, so that no flag turns it off, and so that it runs between mutation
/// and validation, where kube-apiserver checks.
pub struct EscalationCheck {
    rbac: Arc<Rbac>,
}

impl CommitHook for EscalationCheck {
    fn handles(&self, kind: &Kind) -> bool {
        kind.group() == GROUP && kind.built_in_schema().is_some()
    }

    fn plan<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> HookFuture<'a> {
        let is_deletion = object.is_null();
        let is_exempt = is_deletion
            || attempt.caller.user.is_in(MASTERS)
            || attempt.old.is_some_and(|old| changes_only_garbage_collection(attempt, object, old));
        if is_exempt {
            return Box::pin(async { Ok(()) });
        }
        match object["roleRef"]["name"].as_str() {
            Some(role_name) => Box::pin(self.check_binding(attempt, object, role_name)),
            None => Box::pin(self.check_role(attempt, object)),
        }
    }
}

impl EscalationCheck {
    pub(in crate::authz) fn new(rbac: Arc<Rbac>) -> Self {
        Self { rbac }
    }

    async fn check_binding(&self, attempt: &Attempt<'_>, binding: &Value, role_name: &str) -> Result<()> {
        let (roles, role_namespace) = self.rbac.locate_role(binding);
        if is_allowed(attempt, "bind", &roles.kind.names.plural, role_name).await {
            return Ok(());
        }
        let Some(role) = roles.live(role_namespace, role_name).await? else {
            return Err(Status::not_found(attempt.resource.by_resource(role_name)));
        };
        self.require_held(attempt, role.shared()["rules"].items()).await
    }

    async fn check_role(&self, attempt: &Attempt<'_>, role: &Value) -> Result<()> {
        // The URL of a POST names no object, so permission to escalate only certain names does not cover it.
        let name = if attempt.caller.names_object { attempt.name } else { "" };
        if is_allowed(attempt, "escalate", &attempt.resource.names.plural, name).await {
            return Ok(());
        }
        self.require_held(attempt, role["rules"].items()).await?;

        // An aggregated role can gather any rule at all.
        let is_aggregated = |role: &Value| !role["aggregationRule"].is_null();
        if is_aggregated(role) || attempt.old.is_some_and(is_aggregated) {
            self.require_held(attempt, &rules_allowing_everything())
                .await
                .map_err(|_| attempt.forbidden("must have cluster-admin privileges to use the aggregationRule"))?;
        }
        Ok(())
    }

    /// Fails unless the caller holds all of `rules` through RBAC, in the request's namespace.
    async fn require_held(&self, attempt: &Attempt<'_>, rules: &[Value]) -> Result<()> {
        let user = &attempt.caller.user;
        let find_missing = || {
            let grants = self.rbac.grants(user, attempt.namespace);
            let held: Vec<_> = grants.iter().flat_map(Grant::rules).collect();
            missing_permissions(&held, rules)
        };
        if !find_missing().is_empty() {
            // The permissions may have been granted a moment ago.
            self.rbac.wait_until_fresh().await?;
        }
        let missing = find_missing();
        if missing.is_empty() {
            return Ok(());
        }
        Err(attempt.forbidden(&format!(
            "user {:?} (groups={:?}) is attempting to grant RBAC permissions not currently held:\n{}",
            user.name,
            user.groups,
            missing.join("\n")
        )))
    }
}

/// Whether any authorizer allows the caller `verb` on a role, in the request's namespace.
async fn is_allowed(attempt: &Attempt<'_>, verb: &str, resource: &str, name: &str) -> bool {
    let namespace = attempt.namespace;
    let attributes =
        Attributes { verb, group: GROUP, version: "*", resource, namespace, name, ..Attributes::default() };
    matches!(attempt.registry.authorize(&attempt.caller.user, &attributes).await, Decision::Allow(_))
}

/// Whether an update changes nothing but owners and finalizers. The garbage collector must be able to change those,
/// whatever the role grants.
fn changes_only_garbage_collection(attempt: &Attempt, object: &Value, old: &Value) -> bool {
    let mut object = object.clone();
    for key in ["ownerReferences", "finalizers", "managedFields"] {
        object["metadata"].set(key, old["metadata"][key].clone());
    }
    attempt
        .resource
        .built_in_schema()
        .is_some_and(|schema| keelson_model::equal(&object, old, schema))
}
