//! A policy's messages can show its parameters. So only someone who may read those objects may make a policy or a
//! binding use them.

use keelson_model::ValueExt;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::status::{FieldErrors, Result};
use keelson_model::user::MASTERS;
use keelson_registry::Attempt;
use serde_json::Value;

use super::parameters;
use crate::dynamic::REGISTRATION_GROUP;

/// Checks a write that gives a policy its `paramKind`, or gives a binding its `paramRef` or another policy.
pub async fn validate_parameter_access(attempt: &Attempt<'_>, object: &Value) -> Result<()> {
    let names = &attempt.resource.names;
    if names.group() != REGISTRATION_GROUP || attempt.caller.user.is_in(MASTERS) {
        return Ok(());
    }
    // For a binding, this is the plural of the policies that it can bind.
    let policy_plural = names.plural.strip_suffix("policybindings").map(|prefix| format!("{prefix}policies"));
    let field = if policy_plural.is_some() { "paramRef" } else { "paramKind" };
    let spec = &object["spec"];
    let is_unchanged =
        |old: &Value| old["spec"][field] == spec[field] && old["spec"]["policyName"] == spec["policyName"];
    if spec[field].is_null() || attempt.old.is_some_and(is_unchanged) {
        return Ok(());
    }

    let policies = policy_plural.and_then(|plural| attempt.catalog().resource(&names.api_version, &plural));
    let Some(policies) = policies else {
        // A policy may be bound to any object of its `paramKind`.
        let every_object = Attributes { verb: "get", name: "*", namespace: "*", ..Attributes::default() };
        return require_access(attempt, field, &spec["paramKind"], every_object).await;
    };

    let policy = Box::pin(policies.live("", spec["policyName"].text())).await?;
    let param_kind = policy.as_ref().map_or(&Value::Null, |policy| &policy.shared()["spec"]["paramKind"]);
    let name = spec[field]["name"].text();
    let verb = if name.is_empty() { "list" } else { "get" };
    let referenced = Attributes { verb, name, namespace: spec[field]["namespace"].text(), ..Attributes::default() };
    require_access(attempt, field, param_kind, referenced).await
}

/// Fails unless the caller may read `objects` in the resource of `param_kind`. The error is about the spec's `field`.
async fn require_access(attempt: &Attempt<'_>, field: &str, param_kind: &Value, objects: Attributes<'_>) -> Result<()> {
    // A kind that is not known yet could turn out to be anything, so it takes a permission for everything.
    let api_version = param_kind["apiVersion"].as_str().unwrap_or("*/*");
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let known_resource = parameters::resource_of(attempt.catalog(), param_kind).ok().flatten();
    let resource = known_resource.as_ref().map_or("*", |resource| &resource.kind.names.plural);

    let user = &attempt.caller.user;
    let attributes = Attributes { group, version, resource, ..objects };
    if matches!(attempt.registry.authorize(user, &attributes).await, Decision::Allow(_)) {
        return Ok(());
    }
    let message = format!(
        "user {:?} does not have {:?} permission on the {resource:?} that {field} names",
        user.name, objects.verb
    );
    let mut errors = FieldErrors::default();
    errors.forbidden(format!("spec.{field}"), &message);
    errors.finish(attempt.resource.by_kind(attempt.name))
}
