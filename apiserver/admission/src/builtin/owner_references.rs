//! OwnerReferencesPermissionEnforcement keeps users from having the garbage collector do what they may not do
//! themselves.
//!
//! Changing an object's owners can get it deleted, so that takes the permission to delete it. Setting
//! `blockOwnerDeletion` can keep an owner from going, so that takes the permission to update the owner's finalizers.

use keelson_model::ValueExt;
use keelson_model::authorization::Attributes;
use keelson_registry::Attempt;
use serde_json::Value;

use super::lookup::caller_may;
use super::{Result, forbid};

pub async fn validate(attempt: &Attempt<'_>, object: &Value) -> Result {
    let owners = object["metadata"]["ownerReferences"].items();
    let old_owners = attempt.old.unwrap_or(&Value::Null)["metadata"]["ownerReferences"].items();
    let deletion = Attributes {
        verb: "delete",
        group: attempt.resource.group(),
        version: attempt.resource.version(),
        resource: &attempt.resource.names.plural,
        subresource: attempt.subresource,
        namespace: attempt.namespace,
        name: attempt.name,
        ..Attributes::default()
    };
    // A write of a pod's status cannot change its owners, and the kubelet's copy of them may be stale.
    let is_pod_status = (deletion.group, deletion.resource, deletion.subresource) == ("", "pods", "status");
    if owners == old_owners || is_pod_status {
        return Ok(());
    }

    // The odd ends of the messages here are kube-apiserver's.
    if attempt.old.is_some() && !caller_may(attempt, deletion).await {
        return forbid("cannot set an ownerRef on a resource you can't delete: , <nil>");
    }
    for owner in owners {
        let blocked_before = || old_owners.iter().any(|old| old["uid"] == owner["uid"] && blocks_deletion(old));
        if blocks_deletion(owner) && !blocked_before() {
            require_finalizer_permission(attempt, owner).await?;
        }
    }
    Ok(())
}

fn blocks_deletion(owner: &Value) -> bool {
    owner["blockOwnerDeletion"] == true
}

async fn require_finalizer_permission(attempt: &Attempt<'_>, owner: &Value) -> Result {
    let update_finalizers = Attributes { verb: "update", subresource: "finalizers", ..Attributes::default() };
    let api_version = owner["apiVersion"].text();
    let kind = owner["kind"].text();
    let served = attempt.catalog().served();
    let route = served
        .routes
        .iter()
        .find(|route| route.kind.names.api_version == api_version && route.kind.names.kind == kind);

    let Some(route) = route else {
        // The owner's kind is unknown, so only a permission for every resource is sure to cover it.
        let everything = Attributes { group: "*", version: "*", resource: "*", name: "*", ..update_finalizers };
        if caller_may(attempt, everything).await {
            return Ok(());
        }
        return forbid(format!(
            "cannot set blockOwnerDeletion in this case because cannot find RESTMapping for APIVersion {api_version} \
             Kind {kind}"
        ));
    };

    let names = &route.kind.names;
    let attributes = Attributes {
        group: names.group(),
        version: names.version(),
        resource: &names.plural,
        namespace: if names.namespaced { attempt.namespace } else { "" },
        name: owner["name"].text(),
        ..update_finalizers
    };
    if caller_may(attempt, attributes).await {
        return Ok(());
    }
    forbid(
        "cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set finalizers on: , <nil>",
    )
}
