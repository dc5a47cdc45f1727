//! OwnerReferencesPermissionEnforcement: an owner reference must not get anything deleted, or kept, that its author
//! could not delete or keep.

use keelson_model::ValueExt;
use keelson_model::authorization::Attributes;
use keelson_registry::Attempt;
use serde_json::Value;

use crate::builtin::common::{Ruling, may, require};

pub async fn check(attempt: &Attempt<'_>, object: &Value) -> Ruling {
    let Attempt { namespace, name, subresource, resource: kind, .. } = *attempt;
    let [owners, before] =
        [object, attempt.old.unwrap_or(&Value::Null)].map(|it| it["metadata"]["ownerReferences"].items());
    let group = kind.group();
    let version = kind.version();
    let resource = kind.names.plural.as_str();
    // A pod's status cannot change its owners, and a kubelet's copy of them may be stale.
    if owners == before || (group, resource, subresource) == ("", "pods", "status") {
        return Ok(());
    }
    let delete = Attributes {
        verb: "delete",
        group,
        version,
        resource,
        subresource,
        namespace,
        name,
        ..Attributes::default()
    };
    require(
        attempt.old.is_none() || may(attempt, delete).await,
        "cannot set an ownerRef on a resource you can't delete: , <nil>",
    )?;

    let blocks = |owner: &Value| owner["blockOwnerDeletion"] == true;
    let finalize = Attributes { verb: "update", subresource: "finalizers", ..Attributes::default() };
    let served = attempt.catalog().served();
    for owner in owners {
        if !blocks(owner) || before.iter().any(|old| old["uid"] == owner["uid"] && blocks(old)) {
            continue;
        }
        let [api_version, kind, name] = ["apiVersion", "kind", "name"].map(|key| owner[key].text());
        let route = served
            .routes
            .iter()
            .find(|it| it.kind.names.api_version == api_version && it.kind.names.kind == kind);
        let Some(names) = route.map(|route| &route.kind.names) else {
            let why = format!(
                "cannot set blockOwnerDeletion in this case because cannot find RESTMapping for APIVersion \
                 {api_version} Kind {kind}"
            );
            require(
                may(attempt, Attributes { group: "*", version: "*", resource: "*", name: "*", ..finalize }).await,
                why,
            )?;
            continue;
        };
        let group = names.group();
        let version = names.version();
        let namespace = if names.namespaced { namespace } else { "" };
        let allowed =
            may(attempt, Attributes { group, version, resource: &names.plural, namespace, name, ..finalize }).await;
        require(
            allowed,
            "cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set finalizers on: , \
             <nil>",
        )?;
    }
    Ok(())
}
