//! A policy's messages can show its parameters, so only someone who may read those may name them.

use keelson_model::ValueExt;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::status::{FieldErrors, Result};
use keelson_model::user::MASTERS;
use keelson_registry::Attempt;
use serde_json::Value;

use super::parameters;
use crate::dynamic::GROUP;

/// For a write that gives a policy its `paramKind`, or a binding its `paramRef` or another policy.
pub async fn check_access(attempt: &Attempt<'_>, object: &Value) -> Result<()> {
    let names = &attempt.resource.names;
    let spec = &object["spec"];
    let user = &attempt.caller.user;
    if names.group() != GROUP || user.is_in(MASTERS) {
        return Ok(());
    }
    let policies = names.plural.strip_suffix("policybindings").map(|phase| format!("{phase}policies"));
    let field = if policies.is_some() { "paramRef" } else { "paramKind" };
    let unchanged = |old: &Value| [field, "policyName"].iter().all(|key| old["spec"][key] == spec[key]);
    if spec[field].is_null() || attempt.old.is_some_and(unchanged) {
        return Ok(());
    }

    let mut access = Attributes { verb: "get", name: "*", namespace: "*", ..Attributes::default() };
    let mut kind = spec["paramKind"].clone();
    if let Some(policies) = policies.and_then(|plural| attempt.catalog().resource(&names.api_version, &plural)) {
        let policy = Box::pin(policies.live("", spec["policyName"].text())).await?;
        kind = policy.map(|policy| policy.shared()["spec"]["paramKind"].clone()).unwrap_or_default();
        (access.name, access.namespace) = (spec[field]["name"].text(), spec[field]["namespace"].text());
        if access.name.is_empty() {
            access.verb = "list";
        }
    }
    // What is not known yet could come to be anything.
    let api_version = kind["apiVersion"].as_str().unwrap_or("*/*");
    (access.group, access.version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = parameters::source(attempt.catalog(), &kind).ok().flatten();
    access.resource = resource.as_ref().map_or("*", |resource| &resource.kind.names.plural);

    let mut errors = FieldErrors::default();
    if !matches!(attempt.registry.authorize(user, &access).await, Decision::Allow(_)) {
        let name = &user.name;
        let verb = access.verb;
        let resource = access.resource;
        let why = format!("user {name:?} does not have {verb:?} permission on the {resource:?} that {field} names");
        errors.forbidden(format!("spec.{field}"), &why);
    }
    errors.finish(attempt.resource.by_kind(attempt.name))
}
