//! The parts of an object that controllers look at. Parsing skips the rest.

use serde::Deserialize;
use serde_json::Value;

/// An object as a watch delivers it. `spec` and `status` are null unless its resource is watched in full.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Value,
    pub status: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
    pub annotations: Annotations,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Annotations {
    /// On a token Secret, the service account that the token is for.
    #[serde(rename = "kubernetes.io/service-account.name")]
    pub service_account_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub block_owner_deletion: Option<bool>,
}

impl OwnerReference {
    /// Whether a foreground deletion of the owner must wait for the object that has this reference.
    pub fn blocks_deletion(&self) -> bool {
        self.block_owner_deletion == Some(true)
    }
}

impl Metadata {
    pub fn of(object: &Value) -> serde_json::Result<Self> {
        Self::deserialize(&object["metadata"])
    }

    /// The object's key in a queue, `NAMESPACE/NAME`. [`split_key`] takes it apart.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Whether the object has been deleted, and only a finalizer or a grace period keeps it.
    ///
    /// An object with a deletion timestamp and neither of those was left by a delete that did not finish. It goes only
    /// when it is deleted again.
    pub fn awaits_removal(&self) -> bool {
        let has_grace_period = self.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0);
        self.is_deleting() && (has_grace_period || !self.finalizers.is_empty())
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    pub fn finalizers_with(&self, name: &str) -> Value {
        self.finalizers.iter().map(String::as_str).chain([name]).collect()
    }

    pub fn finalizers_without(&self, name: &str) -> Value {
        self.finalizers.iter().filter(|finalizer| *finalizer != name).cloned().collect()
    }
}

/// The namespace and the name in a key from [`Metadata::key`].
pub fn split_key(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}
