//! The objects that a pod needs its node to read.

use keelson_kinds::workloads::CONTAINER_LISTS;
use keelson_model::ValueExt;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference {
    Secret,
    ConfigMap,
    Claim,
    ResourceClaim,
    ServiceAccount,
}

/// Each by its name in the pod's namespace.
pub fn references(pod: &Value) -> Vec<(Reference, String)> {
    use Reference::*;
    let spec = &pod["spec"];
    let mut found = Vec::new();
    let mut add = |kind, name: &Value| found.extend(name.as_str().map(|name| (kind, name.to_owned())));
    add(ServiceAccount, &spec["serviceAccountName"]);
    spec["imagePullSecrets"].items().iter().for_each(|secret| add(Secret, &secret["name"]));
    for container in CONTAINER_LISTS.iter().flat_map(|list| spec[list].items()) {
        for source in container["envFrom"].items() {
            add(Secret, &source["secretRef"]["name"]);
            add(ConfigMap, &source["configMapRef"]["name"]);
        }
        for variable in container["env"].items() {
            add(Secret, &variable["valueFrom"]["secretKeyRef"]["name"]);
            add(ConfigMap, &variable["valueFrom"]["configMapKeyRef"]["name"]);
        }
    }
    for volume in spec["volumes"].items() {
        for (_, source) in volume.entries() {
            for name in [&source["secretName"], &source["secretRef"]["name"], &source["nodePublishSecretRef"]["name"]] {
                add(Secret, name);
            }
        }
        add(ConfigMap, &volume["configMap"]["name"]);
        add(Claim, &volume["persistentVolumeClaim"]["claimName"]);
        if !volume["ephemeral"].is_null() {
            add(Claim, &format!("{}-{}", pod["metadata"]["name"].text(), volume["name"].text()).into());
        }
        for source in volume["projected"]["sources"].items() {
            add(Secret, &source["secret"]["name"]);
            add(ConfigMap, &source["configMap"]["name"]);
        }
    }
    for claim in spec["resourceClaims"].items() {
        add(ResourceClaim, &claim["resourceClaimName"]);
        let made = pod["status"]["resourceClaimStatuses"]
            .items()
            .iter()
            .find(|status| status["name"] == claim["name"]);
        made.filter(|_| claim["resourceClaimName"].is_null())
            .inspect(|made| add(ResourceClaim, &made["resourceClaimName"]));
    }
    found
}

/// The namespace and name of each Secret that mounting a PersistentVolume takes. Those for its controller are not.
pub(crate) fn volume_secrets(volume: &Value) -> impl Iterator<Item = (&str, &str)> {
    let claimed_in = volume["spec"]["claimRef"]["namespace"].text();
    volume["spec"].entries().flat_map(move |(_, source)| {
        let keys = ["secretRef", "nodePublishSecretRef", "nodeStageSecretRef", "nodeExpandSecretRef"];
        let named = keys.map(|key| (&source[key]["namespace"], &source[key]["name"]));
        let all = named.into_iter().chain([(&source["secretNamespace"], &source["secretName"])]);
        all.filter_map(move |(namespace, name)| Some((namespace.as_str().unwrap_or(claimed_in), name.as_str()?)))
    })
}
