//! PodNodeSelector confines the pods of a namespace to certain nodes, by adding to their node selectors and limiting
//! them.

use std::collections::BTreeMap;

use keelson_model::ValueExt;
use keelson_registry::Attempt;
use serde::Deserialize;
use serde_json::Value;

use super::{Rejection, Result, forbid, lookup};

/// On a namespace, the selector that all of its pods get.
const NAMESPACE_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/node-selector";
/// In the settings, the selector for the namespaces that lack the annotation.
const CLUSTER_DEFAULT_KEY: &str = "clusterDefaultNodeSelector";

type Labels = BTreeMap<String, String>;

/// This item of a selector is not `key=value`.
#[derive(Debug, thiserror::Error)]
#[error("invalid selector: {0:?}")]
pub struct InvalidSelector(String);

impl From<InvalidSelector> for Rejection {
    fn from(error: InvalidSelector) -> Self {
        Self::Forbidden(error.to_string())
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Besides [`CLUSTER_DEFAULT_KEY`], each key is a namespace, with the only labels that its pods may select.
    #[serde(rename = "podNodeSelectorPluginConfig")]
    selectors: BTreeMap<String, String>,
}

pub struct PodNodeSelector {
    settings: Settings,
}

impl PodNodeSelector {
    pub fn new(settings: Settings) -> std::result::Result<Self, InvalidSelector> {
        for selector in settings.selectors.values() {
            parse_labels(selector)?;
        }
        Ok(Self { settings })
    }

    /// Adds the namespace's selector to the pod's. The pod is checked both before and after.
    pub async fn mutate(&self, attempt: &Attempt<'_>, pod: &mut Value) -> Result {
        let required = self.namespace_selector(attempt).await?;
        self.check(attempt.namespace, &required, pod)?;
        for (key, value) in required {
            pod["spec"]["nodeSelector"].set(&key, value);
        }
        self.validate(attempt, pod).await
    }

    pub async fn validate(&self, attempt: &Attempt<'_>, pod: &Value) -> Result {
        let required = self.namespace_selector(attempt).await?;
        self.check(attempt.namespace, &required, pod)
    }

    async fn namespace_selector(&self, attempt: &Attempt<'_>) -> Result<Labels> {
        let namespace = lookup::find_fresh(attempt.catalog().namespaces(), "", attempt.namespace).await?;
        let annotation = lookup::object_or_null(&namespace)["metadata"]["annotations"][NAMESPACE_ANNOTATION].as_str();
        Ok(parse_labels(annotation.unwrap_or(self.configured(CLUSTER_DEFAULT_KEY)))?)
    }

    fn check(&self, namespace: &str, required: &Labels, pod: &Value) -> Result {
        let selector = &pod["spec"]["nodeSelector"];
        let conflicts = required.iter().any(|(key, value)| selector.get(key).is_some_and(|own| own != value));
        if conflicts {
            return forbid("pod node label selector conflicts with its namespace node label selector");
        }
        let allowed = parse_labels(self.configured(namespace))?;
        let is_allowed = |(key, value): (&String, &Value)| allowed.get(key).is_some_and(|allowed| value == allowed);
        if !allowed.is_empty() && !selector.entries().all(is_allowed) {
            return forbid("pod node label selector labels conflict with its namespace whitelist");
        }
        Ok(())
    }

    fn configured(&self, key: &str) -> &str {
        self.settings.selectors.get(key).map_or("", String::as_str)
    }
}

/// Parses `key=value,key=value`.
fn parse_labels(text: &str) -> std::result::Result<Labels, InvalidSelector> {
    let mut labels = Labels::new();
    if text.is_empty() {
        return Ok(labels);
    }
    for item in text.split(',') {
        let (key, value) = item.split_once('=').ok_or_else(|| InvalidSelector(item.to_owned()))?;
        labels.insert(key.trim().to_owned(), value.trim().to_owned());
    }
    Ok(labels)
}
