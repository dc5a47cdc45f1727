//! The `PodSecurityConfiguration`: the policy of namespaces that have no labels, and who is exempt from all policies.

use std::collections::BTreeMap;

use keelson_model::ValueExt;
use serde::Deserialize;
use serde_json::Value;

use super::policy::{Mode, Policy};

const GROUP: &str = "pod-security.admission.config.k8s.io";

#[derive(Debug, thiserror::Error)]
pub enum PodSecurityConfigError {
    #[error("must be a PodSecurityConfiguration of {GROUP}/v1")]
    WrongKind,
    #[error("defaults.{0} is unknown")]
    UnknownDefault(String),
    /// This holds the message that the same value would get as a namespace's label.
    #[error("defaults: {0}")]
    InvalidDefault(String),
    #[error("an exemption must not be empty")]
    EmptyExemption,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    api_version: String,
    kind: String,
    /// Each key is the name of a namespace label without its domain, such as `enforce-version`.
    defaults: Option<BTreeMap<String, String>>,
    pub(super) exemptions: Option<Exemptions>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Exemptions {
    usernames: Option<Vec<String>>,
    namespaces: Option<Vec<String>>,
    runtime_classes: Option<Vec<String>>,
}

impl Settings {
    /// Checks the settings, and returns the default policy that they give.
    pub(super) fn validate(&self) -> Result<Policy, PodSecurityConfigError> {
        let is_absent = self.kind.is_empty() && self.defaults.is_none() && self.exemptions.is_none();
        let has_known_version =
            matches!(self.api_version.split_once('/'), Some((GROUP, "v1" | "v1beta1" | "v1alpha1")));
        let is_recognized = has_known_version && self.kind == "PodSecurityConfiguration";
        if !is_absent && !is_recognized {
            return Err(PodSecurityConfigError::WrongKind);
        }

        let defaults = self.default_policy()?;
        // An empty runtime class would exempt every pod that names none.
        if let Some(Exemptions { usernames, namespaces, runtime_classes }) = &self.exemptions
            && (contains(usernames, "") || contains(namespaces, "") || contains(runtime_classes, ""))
        {
            return Err(PodSecurityConfigError::EmptyExemption);
        }
        Ok(defaults)
    }

    /// Reads the defaults as if they were the labels of a namespace.
    fn default_policy(&self) -> Result<Policy, PodSecurityConfigError> {
        let mut labels = Value::Null;
        for (key, value) in self.defaults.iter().flatten() {
            let label = format!("pod-security.kubernetes.io/{key}");
            if !Mode::ALL.iter().any(|mode| label == mode.level_label() || label == mode.version_label()) {
                return Err(PodSecurityConfigError::UnknownDefault(key.clone()));
            }
            if !value.is_empty() {
                labels.set(&label, value.as_str());
            }
        }
        let (policy, errors) = Policy::PRIVILEGED.overridden_by(&labels);
        match errors.items().first() {
            Some(error) => Err(PodSecurityConfigError::InvalidDefault(error["message"].text().to_owned())),
            None => Ok(policy),
        }
    }
}

impl Exemptions {
    pub fn has_user(&self, name: &str) -> bool {
        contains(&self.usernames, name)
    }

    pub fn has_namespace(&self, name: &str) -> bool {
        contains(&self.namespaces, name)
    }

    pub fn has_runtime_class_of(&self, pod: &Value) -> bool {
        contains(&self.runtime_classes, pod["spec"]["runtimeClassName"].text())
    }
}

fn contains(names: &Option<Vec<String>>, name: &str) -> bool {
    names.iter().flatten().any(|listed| listed == name)
}
