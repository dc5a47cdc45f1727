//! A kubelet gets service account tokens only for its own pods, and only for the audiences that those pods' volumes
//! need.

use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::authorization::Attributes;
use keelson_registry::Attempt;
use keelson_storage::{Entry, VersionMatch};
use serde_json::Value;

use crate::builtin::lookup::{self, caller_may, object_or_null};
use crate::builtin::objects::projected_sources;
use crate::builtin::{Result, forbid};

/// The built-in types of volume that have been migrated to CSI, each with the driver that serves it.
const MIGRATED_VOLUMES: [(&str, &str); 7] = [
    ("awsElasticBlockStore", "ebs.csi.aws.com"),
    ("azureDisk", "disk.csi.azure.com"),
    ("azureFile", "file.csi.azure.com"),
    ("cinder", "cinder.csi.openstack.org"),
    ("gcePersistentDisk", "pd.csi.storage.gke.io"),
    ("portworxVolume", "pxd.portworx.com"),
    ("vsphereVolume", "csi.vsphere.vmware.com"),
];

/// Checks a TokenRequest from `node`.
pub(super) async fn validate(node: &str, attempt: &Attempt<'_>, request: &Value) -> Result {
    let pod = bound_pod(attempt, &request["spec"]["boundObjectRef"]).await?;
    if pod["spec"]["nodeName"] != node {
        return forbid("node requested token bound to a pod scheduled on a different node");
    }
    let audience = match request["spec"]["audiences"].items() {
        [] => "",
        [audience] => audience.text(),
        _ => return forbid("node may only request 0 or 1 audiences"),
    };

    // An administrator can allow further audiences through RBAC, with this verb and the audience as the resource.
    let explicit_permission = Attributes {
        verb: "request-serviceaccounts-token-audience",
        version: "v1",
        resource: audience,
        namespace: attempt.namespace,
        name: attempt.name,
        ..Attributes::default()
    };
    if pod_needs_audience(attempt, &pod, audience).await? || caller_may(attempt, explicit_permission).await {
        return Ok(());
    }
    forbid(format!(
        "audience {audience:?} not found in pod spec volume, {} is not authorized to request tokens for this audience",
        attempt.caller.user.name
    ))
}

/// Reads the pod that a `boundObjectRef` must name, with its UID.
async fn bound_pod(attempt: &Attempt<'_>, reference: &Value) -> Result<Value> {
    let name = reference["name"].text();
    if reference["apiVersion"] != "v1" || reference["kind"] != "Pod" || name.is_empty() {
        return forbid("node requested token not bound to a pod");
    }
    let uid = reference["uid"].text();
    if uid.is_empty() {
        return forbid("node requested token with a pod binding without a uid");
    }
    let pods = lookup::resource(attempt.catalog(), "v1", "pods")?;
    let pod = pods.get(attempt.namespace, name, VersionMatch::Latest).await?.object()?;
    if pod["metadata"]["uid"].text() != uid {
        return forbid(format!(
            "the UID in the bound object reference ({uid}) does not match the UID in record. The object might have \
             been deleted and then recreated"
        ));
    }
    Ok(pod)
}

/// Whether a projected volume of the pod, or the CSI driver of one of its volumes, asks for a token for `audience`.
async fn pod_needs_audience(attempt: &Attempt<'_>, pod: &Value, audience: &str) -> Result<bool> {
    let is_for_audience = |request: &Value| !request.is_null() && request["audience"].text() == audience;
    if projected_sources(&pod["spec"]).any(|source| is_for_audience(&source["serviceAccountToken"])) {
        return Ok(true);
    }
    for volume in pod["spec"]["volumes"].items() {
        let driver = csi_driver_of(attempt, pod, volume).await?;
        if object_or_null(&driver)["spec"]["tokenRequests"].items().iter().any(is_for_audience) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The CSIDriver that mounts a pod's volume, either directly or through a claim and its PersistentVolume.
async fn csi_driver_of(attempt: &Attempt<'_>, pod: &Value, volume: &Value) -> Result<Option<Arc<Entry>>> {
    let claim_name = match volume.get("ephemeral") {
        Some(_) => format!("{}-{}", pod["metadata"]["name"].text(), volume["name"].text()),
        None => volume["persistentVolumeClaim"]["claimName"].text().to_owned(),
    };
    let claim = find(attempt, "v1", "persistentvolumeclaims", attempt.namespace, &claim_name).await?;
    let volume_name = object_or_null(&claim)["spec"]["volumeName"].text();
    let persistent_volume = find(attempt, "v1", "persistentvolumes", "", volume_name).await?;

    let source = match &object_or_null(&persistent_volume)["spec"] {
        Value::Null => volume,
        spec => spec,
    };
    let driver_name = match MIGRATED_VOLUMES.iter().find(|(field, _)| !source[field].is_null()) {
        Some((_, driver)) => driver,
        None => source["csi"]["driver"].text(),
    };
    find(attempt, "storage.k8s.io/v1", "csidrivers", "", driver_name).await
}

/// Finds nothing for an empty `name`.
async fn find(
    attempt: &Attempt<'_>,
    api_version: &str,
    plural: &str,
    namespace: &str,
    name: &str,
) -> Result<Option<Arc<Entry>>> {
    if name.is_empty() {
        return Ok(None);
    }
    let resource = lookup::resource(attempt.catalog(), api_version, plural)?;
    Ok(lookup::find_fresh(&resource, namespace, name).await?)
}
