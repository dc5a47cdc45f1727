//! What namespaces require of writes, which is mostly Kubernetes' admission plugin NamespaceLifecycle.
//!
//! A create is stored only if its namespace has not changed since it was checked, because the namespace's revision
//! joins the create's transaction. So no object can slip into a namespace that is being emptied.

use keelson_kinds::Kind;
use keelson_model::ValueExt;
use keelson_model::status::{FieldErrors, Result, Status};
use keelson_registry::{Attempt, HookFuture, NamespaceRules, ReadFrom};
use keelson_storage::{Entry, Resource};
use serde_json::{Value, json};

/// The namespaces that can never be deleted.
const IMMORTAL_NAMESPACES: [&str; 3] = ["default", "kube-system", "kube-public"];

/// Protects the system's namespaces, and keeps new objects out of missing and terminating ones.
pub struct NamespaceLifecycle;

impl NamespaceRules for NamespaceLifecycle {
    fn admit_create<'a>(&'a self, attempt: &'a Attempt<'a>, read_from: ReadFrom) -> HookFuture<'a> {
        Box::pin(require_active_namespace(attempt, read_from))
    }

    fn admit_action<'a>(&'a self, attempt: &'a Attempt<'a>) -> HookFuture<'a> {
        Box::pin(async move {
            // Outside the core group the actions are reviews, which must not tell whether a namespace exists.
            if attempt.resource.group().is_empty() && attempt.resource.names.namespaced {
                require_active_namespace(attempt, ReadFrom::Cache).await?;
            }
            Ok(())
        })
    }

    fn admit_delete(&self, attempt: &Attempt) -> Result<()> {
        if is_about_a_namespace(attempt) && IMMORTAL_NAMESPACES.contains(&attempt.name) {
            return Err(attempt.forbidden("this namespace may not be deleted"));
        }
        Ok(())
    }

    fn admit_removal(&self, attempt: &Attempt) -> Result<()> {
        // Whoever emptied the namespace cannot have seen the objects of a definition that is unreadable.
        if is_about_a_namespace(attempt) {
            attempt.catalog().check_definitions()?;
        }
        Ok(())
    }

    /// A resource claim may ask for admin access only in a namespace that is labelled for it.
    fn validates(&self, kind: &Kind) -> bool {
        kind.group() == "resource.k8s.io" && kind.names.namespaced
    }

    fn validate<'a>(
        &'a self,
        attempt: &'a Attempt<'a>,
        object: &'a Value,
        errors: &'a mut FieldErrors,
    ) -> HookFuture<'a> {
        Box::pin(async move {
            let namespace = attempt.catalog().namespaces().live("", attempt.namespace).await?;
            let namespace = namespace.as_deref().map_or(&Value::Null, Entry::shared);
            keelson_kinds::cluster::validate_admin_access(object, attempt.old, namespace, errors);
            Ok(())
        })
    }
}

fn is_about_a_namespace(attempt: &Attempt) -> bool {
    std::ptr::eq(attempt.resource, &*attempt.catalog().namespaces().kind)
}

/// Fails if the attempt's namespace is missing or terminating. Otherwise makes the write depend on its revision.
async fn require_active_namespace(attempt: &Attempt<'_>, read_from: ReadFrom) -> Result<()> {
    let namespaces = attempt.catalog().namespaces();
    let name = attempt.namespace;

    // The cache is believed only when it lets the write in, since no transaction checks a refusal.
    let namespace = match namespaces.cache.get(name) {
        Some(cached) if read_from == ReadFrom::Cache && !is_terminating(namespaces, &cached) => Some(cached),
        _ => namespaces.load(name).await?,
    };
    let Some(namespace) = namespace else {
        return Err(Status::not_found(namespaces.kind.by_resource(name)));
    };
    if is_terminating(namespaces, &namespace) {
        return Err(terminating_error(attempt));
    }
    attempt.batch.guard(namespaces, "", name, namespace.revision);
    Ok(())
}

fn is_terminating(namespaces: &Resource, namespace: &Entry) -> bool {
    namespace.field(&namespaces.kind, "status.phase") == Some("Terminating")
}

/// Controllers recognise this refusal by its cause.
fn terminating_error(attempt: &Attempt) -> Status {
    let name = attempt.namespace;
    let mut status =
        attempt.forbidden(&format!("unable to create new content in namespace {name} because it is being terminated"));
    let message = format!("namespace {name} is being terminated");
    let cause = json!({"reason": "NamespaceTerminating", "message": message, "field": "metadata.namespace"});
    status.details.set("causes", [cause]);
    status
}
