//! The `AdmissionConfiguration` file, which has a section for each plugin that takes settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use keelson_model::configuration;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::builtin::{InvalidSelector, PodSecurityConfigError};
use crate::dynamic::CredentialsError;
use crate::plugin::{Plugin, UNSUPPORTED};

const API_VERSIONS: [&str; 2] = ["apiserver.config.k8s.io/v1", "apiserver.k8s.io/v1alpha1"];

/// What is wrong with the admission flags, or with a file that they name.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// The flags contradict each other about this plugin.
    #[error("the admission plugin {0:?} is both enabled and disabled")]
    EnabledAndDisabled(String),
    /// A flag turns on a plugin that only kube-apiserver has.
    #[error("{flag}: the plugin {name} is not supported")]
    UnsupportedPlugin {
        /// The flag, with its dashes.
        flag: &'static str,
        /// The item of its list.
        name: String,
    },
    /// A flag names a plugin that does not exist.
    #[error("{flag}: the plugin {name:?} is unknown")]
    UnknownPlugin {
        /// The flag, with its dashes.
        flag: &'static str,
        /// The item of its list.
        name: String,
    },
    /// The configuration file, or one that it links to, cannot be read or parsed.
    #[error(transparent)]
    File(#[from] configuration::FileError),
    /// The configuration file at this path has another kind or version.
    #[error("{} must hold an AdmissionConfiguration of {}", .0.display(), API_VERSIONS[0])]
    WrongKind(PathBuf),
    /// A plugin's section has an unknown field, or a field of the wrong type.
    #[error("the configuration of {plugin}: {cause}")]
    Section {
        /// Whose section it is.
        plugin: Plugin,
        /// What does not fit.
        cause: serde_json::Error,
    },
    /// PodSecurity's section has an invalid value.
    #[error("the configuration of PodSecurity: {0}")]
    PodSecurity(#[from] PodSecurityConfigError),
    /// PodNodeSelector's section has an invalid value.
    #[error("the configuration of PodNodeSelector: {0}")]
    PodNodeSelector(#[from] InvalidSelector),
    /// ResourceQuota's section has another kind or version.
    #[error("the configuration of ResourceQuota must be a ResourceQuotaConfiguration of apiserver.config.k8s.io/v1")]
    ResourceQuotaKind,
    /// The section of a webhook plugin, or the kubeconfig that it names, cannot be used.
    #[error("{plugin}: {cause}")]
    WebhookCredentials {
        /// The mutating or the validating plugin.
        plugin: Plugin,
        /// What is wrong.
        cause: Box<CredentialsError>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct AdmissionConfiguration {
    api_version: String,
    kind: String,
    plugins: Option<Vec<Section>>,
}

/// One plugin's settings, given inline or in a file of their own.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Section {
    name: String,
    path: Option<PathBuf>,
    configuration: Option<Value>,
}

/// The plugins' settings, not yet checked.
#[derive(Default)]
pub struct PluginConfigs {
    by_name: BTreeMap<String, Value>,
}

impl PluginConfigs {
    /// Reads an `AdmissionConfiguration`. If it has several sections for a plugin, the first counts.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let file: AdmissionConfiguration = configuration::read_file(path)?;
        if file.kind != "AdmissionConfiguration" || !API_VERSIONS.contains(&file.api_version.as_str()) {
            return Err(ConfigError::WrongKind(path.to_owned()));
        }

        let directory = path.with_file_name("");
        let mut by_name = BTreeMap::new();
        for section in file.plugins.unwrap_or_default() {
            let name = section.name;
            if Plugin::from_name(&name).is_none() && !UNSUPPORTED.contains(&name.as_str()) {
                tracing::warn!(path = &*path.to_string_lossy(), "there is no admission plugin {name:?} to configure");
            }
            let settings = match (section.configuration, section.path) {
                (Some(inline), _) => inline,
                (None, Some(linked)) if !linked.as_os_str().is_empty() => {
                    configuration::read_file(&directory.join(linked))?
                }
                (None, _) => continue,
            };
            by_name.entry(name).or_insert(settings);
        }
        Ok(Self { by_name })
    }

    /// A plugin's section, or null if it has none.
    pub fn raw(&self, plugin: Plugin) -> &Value {
        self.by_name.get(&plugin.to_string()).unwrap_or(&Value::Null)
    }

    /// A plugin's settings. A plugin without a section has the defaults.
    pub fn parse<Settings: DeserializeOwned + Default>(&self, plugin: Plugin) -> Result<Settings, ConfigError> {
        match self.raw(plugin) {
            Value::Null => Ok(Settings::default()),
            section => {
                configuration::from_value(section.clone()).map_err(|cause| ConfigError::Section { plugin, cause })
            }
        }
    }
}
