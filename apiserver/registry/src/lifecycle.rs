//! The admission plugin NamespaceLifecycle. It is part of the commit loop, since its check joins the transaction.

use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use serde_json::json;

use crate::{Attempt, Entry, Operation};

const IMMORTAL_NAMESPACES: [&str; 3] = ["default", "kube-system", "kube-public"];

/// Protects the system namespaces, and keeps new objects out of missing and terminating ones. A create is stored only
/// if its namespace has not changed since. `live` skips the cache.
pub(crate) async fn check(attempt: &Attempt<'_>, live: bool) -> Result<()> {
    let namespaces = attempt.registry.namespaces();
    let name = attempt.namespace;
    if attempt.operation == Operation::Delete
        && std::ptr::eq(attempt.resource, &*namespaces.kind)
        && IMMORTAL_NAMESPACES.contains(&attempt.name)
    {
        return Err(attempt.forbidden("this namespace may not be deleted"));
    } else if attempt.operation != Operation::Create || !attempt.resource.names.namespaced {
        return Ok(());
    }
    let active = |entry: &Arc<Entry>| entry.field(&namespaces.kind, "status.phase") != Some("Terminating");
    let namespace = match namespaces.cache.get(name).filter(|entry| !live && active(entry)) {
        Some(cached) => Some(cached),
        None => namespaces.load(name).await?,
    };
    let namespace = namespace.ok_or_else(|| Status::not_found(namespaces.kind.by_resource(name)))?;
    if !active(&namespace) {
        let why = format!("unable to create new content in namespace {name} because it is being terminated");
        let mut status = attempt.forbidden(&why);
        let message = format!("namespace {name} is being terminated");
        let cause = json!({"reason": "NamespaceTerminating", "message": message, "field": "metadata.namespace"});
        status.details.set("causes", [cause]);
        return Err(status);
    }
    attempt.batch.guard(namespaces, "", name, namespace.revision);
    Ok(())
}
