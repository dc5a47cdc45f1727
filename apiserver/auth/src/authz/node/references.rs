//! The objects that a node must read in order to run a pod.

use keelson_kinds::workloads::CONTAINER_LISTS;
use keelson_model::ValueExt;
use serde_json::Value;

use super::NamespacedName;

/// An object that a pod refers to. It is in the pod's namespace.
pub struct PodReference {
    /// What kind of object it is.
    pub kind: ReferenceKind,
    /// Its name as the pod gives it, which may be empty.
    pub name: String,
}

/// The kinds of object that a pod can refer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReferenceKind {
    /// For a volume, for environment variables, or to pull images.
    Secret,
    /// For a volume or for environment variables.
    ConfigMap,
    /// Named by a volume, or created for an ephemeral volume.
    PersistentVolumeClaim,
    /// Named by the pod, or created for it from a template.
    ResourceClaim,
    /// The account that the pod runs as.
    ServiceAccount,
}

/// Every object that `pod` refers to. An object may appear more than once.
pub fn pod_references(pod: &Value) -> Vec<PodReference> {
    let spec = &pod["spec"];
    let mut references = References::default();
    references.add(ReferenceKind::ServiceAccount, &spec["serviceAccountName"]);
    for secret in spec["imagePullSecrets"].items() {
        references.add(ReferenceKind::Secret, &secret["name"]);
    }
    for container in CONTAINER_LISTS.iter().flat_map(|list| spec[list].items()) {
        references.add_environment(container);
    }
    for volume in spec["volumes"].items() {
        references.add_volume(pod, volume);
    }
    for claim in spec["resourceClaims"].items() {
        references.add_resource_claim(pod, claim);
    }
    references.found
}

#[derive(Default)]
struct References {
    found: Vec<PodReference>,
}

impl References {
    /// Does nothing if `name` is absent.
    fn add(&mut self, kind: ReferenceKind, name: &Value) {
        if let Some(name) = name.as_str() {
            self.found.push(PodReference { kind, name: name.to_owned() });
        }
    }

    fn add_environment(&mut self, container: &Value) {
        for source in container["envFrom"].items() {
            self.add(ReferenceKind::Secret, &source["secretRef"]["name"]);
            self.add(ReferenceKind::ConfigMap, &source["configMapRef"]["name"]);
        }
        for variable in container["env"].items() {
            self.add(ReferenceKind::Secret, &variable["valueFrom"]["secretKeyRef"]["name"]);
            self.add(ReferenceKind::ConfigMap, &variable["valueFrom"]["configMapKeyRef"]["name"]);
        }
    }

    fn add_volume(&mut self, pod: &Value, volume: &Value) {
        // Many types of volume take a Secret, and each names it in one of these ways.
        for (_, source) in volume.entries() {
            self.add(ReferenceKind::Secret, &source["secretName"]);
            self.add(ReferenceKind::Secret, &source["secretRef"]["name"]);
            self.add(ReferenceKind::Secret, &source["nodePublishSecretRef"]["name"]);
        }
        self.add(ReferenceKind::ConfigMap, &volume["configMap"]["name"]);
        self.add(ReferenceKind::PersistentVolumeClaim, &volume["persistentVolumeClaim"]["claimName"]);
        if !volume["ephemeral"].is_null() {
            let name = format!("{}-{}", pod["metadata"]["name"].text(), volume["name"].text());
            self.found.push(PodReference { kind: ReferenceKind::PersistentVolumeClaim, name });
        }
        for source in volume["projected"]["sources"].items() {
            self.add(ReferenceKind::Secret, &source["secret"]["name"]);
            self.add(ReferenceKind::ConfigMap, &source["configMap"]["name"]);
        }
    }

    fn add_resource_claim(&mut self, pod: &Value, claim: &Value) {
        if !claim["resourceClaimName"].is_null() {
            return self.add(ReferenceKind::ResourceClaim, &claim["resourceClaimName"]);
        }
        // A claim from a template has a generated name, which the pod's status records.
        let statuses = pod["status"]["resourceClaimStatuses"].items();
        if let Some(status) = statuses.iter().find(|status| status["name"] == claim["name"]) {
            self.add(ReferenceKind::ResourceClaim, &status["resourceClaimName"]);
        }
    }
}

/// The Secrets that a node needs to mount a PersistentVolume. Those that only its CSI controller uses are left out.
pub(super) fn volume_secrets(volume: &Value) -> Vec<NamespacedName> {
    let claim_namespace = volume["spec"]["claimRef"]["namespace"].text();
    let mut secrets = Vec::new();
    let mut add = |namespace: &Value, name: &Value| {
        if let Some(name) = name.as_str() {
            secrets.push(NamespacedName::new(namespace.as_str().unwrap_or(claim_namespace), name));
        }
    };
    for (_, source) in volume["spec"].entries() {
        for field in ["secretRef", "nodePublishSecretRef", "nodeStageSecretRef", "nodeExpandSecretRef"] {
            add(&source[field]["namespace"], &source[field]["name"]);
        }
        add(&source["secretNamespace"], &source["secretName"]);
    }
    secrets
}
