//! The parts of an object that controllers look at. Parsing skips the rest.

use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
    /// Null unless the resource is watched in full.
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
    pub owner_references: Vec<Reference>,
    pub annotations: Annotations,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Annotations {
    #[serde(rename = "kubernetes.io/service-account.name")]
    pub account: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub block_owner_deletion: Option<bool>,
}

impl Reference {
    pub fn blocks(&self) -> bool {
        self.block_owner_deletion == Some(true)
    }
}

impl Metadata {
    pub fn of(object: &Value) -> serde_json::Result<Self> {
        Self::deserialize(&object["metadata"])
    }

    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Whether it has been deleted, and a finalizer or a grace period holds it. One that is marked and has neither was
    /// left by a delete that did not finish, and goes only when it is deleted again.
    pub fn awaits_removal(&self) -> bool {
        let has_grace = self.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0);
        self.is_deleting() && (has_grace || !self.finalizers.is_empty())
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    pub fn finalizers_without(&self, name: &str) -> Value {
        self.finalizers.iter().filter(|finalizer| *finalizer != name).cloned().collect()
    }
}
