//! A kubelet gets tokens only for its own pods, and only for audiences that their volumes ask for.

use keelson_model::ValueExt;
use keelson_model::authorization::Attributes;
use keelson_model::status::Result;
use keelson_registry::Attempt;
use keelson_storage::VersionMatch;
use serde_json::Value;

use crate::builtin::common::{Ruling, content, may, recent, require, stored};

/// Built-in volume types that a CSI driver serves.
const MIGRATED: [(&str, &str); 7] = [
    ("awsElasticBlockStore", "ebs.csi.aws.com"),
    ("azureDisk", "disk.csi.azure.com"),
    ("azureFile", "file.csi.azure.com"),
    ("cinder", "cinder.csi.openstack.org"),
    ("gcePersistentDisk", "pd.csi.storage.gke.io"),
    ("portworxVolume", "pxd.portworx.com"),
    ("vsphereVolume", "csi.vsphere.vmware.com"),
];

pub async fn restrict(node: &str, attempt: &Attempt<'_>, request: &Value) -> Result<Ruling> {
    let bound = &request["spec"]["boundObjectRef"];
    let audiences = request["spec"]["audiences"].items();
    let name = bound["name"].text();
    let uid = bound["uid"].text();
    if bound["apiVersion"] != "v1" || bound["kind"] != "Pod" || name.is_empty() {
        return Ok(Err("node requested token not bound to a pod".into()));
    } else if uid.is_empty() {
        return Ok(Err("node requested token with a pod binding without a uid".into()));
    }
    let pod = stored(attempt.catalog(), "v1", "pods")?
        .get(attempt.namespace, name, VersionMatch::Latest)
        .await?
        .object()?;
    let actual = pod["metadata"]["uid"].text();
    let audience = audiences.first().map_or("", ValueExt::text);
    Ok(if uid != actual {
        Err(format!(
            "the UID in the bound object reference ({uid}) does not match the UID in record. The object \
             might have been deleted and then recreated"
        ))
    } else if pod["spec"]["nodeName"] != node {
        Err("node requested token bound to a pod scheduled on a different node".into())
    } else if audiences.len() > 1 {
        Err("node may only request 0 or 1 audiences".into())
    } else {
        let verb = "request-serviceaccounts-token-audience";
        let Attempt { namespace, name, .. } = *attempt;
        let access = Attributes { verb, version: "v1", resource: audience, namespace, name, ..Attributes::default() };
        let allowed = asks_for(attempt, &pod, audience).await? || may(attempt, access).await;
        let user = &attempt.caller.user.name;
        let why = format!(
            "audience {audience:?} not found in pod spec volume, {user} is not authorized to request tokens for this audience"
        );
        require(allowed, why)
    })
}

async fn asks_for(attempt: &Attempt<'_>, pod: &Value, audience: &str) -> Result<bool> {
    let volumes = pod["spec"]["volumes"].items();
    let is_for = |request: &Value| !request.is_null() && request["audience"].text() == audience;
    if volumes
        .iter()
        .any(|each| each["projected"]["sources"].items().iter().any(|it| is_for(&it["serviceAccountToken"])))
    {
        return Ok(true);
    }
    for volume in volumes {
        let claim = match volume.get("ephemeral") {
            Some(_) => format!("{}-{}", pod["metadata"]["name"].text(), volume["name"].text()),
            None => volume["persistentVolumeClaim"]["claimName"].text().to_owned(),
        };
        let claim = spec(attempt, ["v1", "persistentvolumeclaims", attempt.namespace, &claim]).await?;
        let persistent = spec(attempt, ["v1", "persistentvolumes", "", claim["volumeName"].text()]).await?;
        let source = if persistent.is_null() { volume } else { &persistent };
        let migrated = MIGRATED.iter().find(|each| !source[each.0].is_null());
        let driver = migrated.map_or(source["csi"]["driver"].text(), |each| each.1);
        if spec(attempt, ["storage.k8s.io/v1", "csidrivers", "", driver]).await?["tokenRequests"]
            .items()
            .iter()
            .any(is_for)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Null if there is no such object.
async fn spec(attempt: &Attempt<'_>, [api_version, plural, namespace, name]: [&str; 4]) -> Result<Value> {
    if name.is_empty() {
        return Ok(Value::Null);
    }
    let entry = recent(&*stored(attempt.catalog(), api_version, plural)?, namespace, name).await?;
    Ok(content(&entry)["spec"].clone())
}
