//! Which plugins are on, and their configuration.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use keelson_model::configuration::read_file;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Upstream's plugins that this server does not have. All are off by default.
const MISSING: [&str; 4] =
    ["NamespaceAutoProvision", "ImagePolicyWebhook", "PodTolerationRestriction", "EventRateLimit"];

#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Flags {
    /// Admission plugins to run besides the default ones
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    enable_admission_plugins: Vec<String>,
    /// Default admission plugins not to run
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    disable_admission_plugins: Vec<String>,
    /// Run exactly these admission plugins
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    #[arg(conflicts_with_all = ["enable_admission_plugins", "disable_admission_plugins"])]
    admission_control: Option<Vec<String>>,
    /// An AdmissionConfiguration, with settings for admission plugins
    #[arg(long, value_name = "FILE")]
    admission_control_config_file: Option<String>,
    /// How long a pod stays on a node that is not ready, unless it says otherwise [default: 300]
    #[arg(long, value_name = "SECONDS")]
    pub(crate) default_not_ready_toleration_seconds: Option<i64>,
    /// How long a pod stays on a node that cannot be reached, unless it says otherwise [default: 300]
    #[arg(long, value_name = "SECONDS")]
    pub(crate) default_unreachable_toleration_seconds: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Plugin {
    NamespaceLifecycle,
    LimitRanger,
    ServiceAccount,
    TaintNodesByCondition,
    PodSecurity,
    Priority,
    DefaultTolerationSeconds,
    DefaultStorageClass,
    StorageObjectInUseProtection,
    PersistentVolumeClaimResize,
    RuntimeClass,
    CertificateApproval,
    CertificateSigning,
    CertificateSubjectRestriction,
    DefaultIngressClass,
    MutatingAdmissionPolicy,
    MutatingAdmissionWebhook,
    ValidatingAdmissionPolicy,
    ValidatingAdmissionWebhook,
    ResourceQuota,
    // These two serve features that are off in this version of Kubernetes, and do nothing.
    ClusterTrustBundleAttest,
    PodTopologyLabels,
    // From here on, they are off by default.
    AlwaysAdmit,
    NamespaceExists,
    LimitPodHardAntiAffinityTopology,
    NodeRestriction,
    AlwaysPullImages,
    PodNodeSelector,
    ExtendedResourceToleration,
    OwnerReferencesPermissionEnforcement,
    DenyServiceExternalIPs,
    AlwaysDeny,
}

/// One bit for each plugin.
#[derive(Clone, Copy)]
pub struct Enabled(u64);

pub type Configurations = BTreeMap<String, Value>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct File {
    api_version: String,
    kind: String,
    plugins: Option<Vec<Section>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Section {
    name: String,
    path: Option<PathBuf>,
    configuration: Option<Value>,
}

impl Enabled {
    pub fn has(self, plugin: Plugin) -> bool {
        self.0 & 1 << plugin as u64 != 0
    }
}

impl Flags {
    pub(crate) fn enabled(&self) -> Result<Enabled, String> {
        if let Some(names) = &self.admission_control {
            return bits("admission-control", names).map(Enabled);
        }
        let enable = &self.enable_admission_plugins;
        let disable = &self.disable_admission_plugins;
        if let Some(name) = enable.iter().find(|name| !name.is_empty() && disable.contains(name)) {
            return Err(format!("the admission plugin {name:?} is both enabled and disabled"));
        }
        let present = disable.iter().filter(|name| !MISSING.contains(&name.as_str()));
        let off = bits("disable-admission-plugins", present)?;
        if Enabled(off).has(Plugin::NamespaceLifecycle) {
            tracing::warn!("the admission plugin NamespaceLifecycle cannot be turned off");
        }
        let defaults = (1 << Plugin::AlwaysAdmit as u64) - 1;
        Ok(Enabled(defaults & !off | bits("enable-admission-plugins", enable)?))
    }

    pub(crate) fn configurations(&self) -> Result<Configurations, String> {
        let mut configurations = Configurations::new();
        let Some(path) = self.admission_control_config_file.as_deref() else {
            return Ok(configurations);
        };
        let file: File = read_file(path.as_ref()).map_err(|error| error.to_string())?;
        let versions = ["apiserver.config.k8s.io/v1", "apiserver.k8s.io/v1alpha1"];
        if file.kind != "AdmissionConfiguration" || !versions.contains(&file.api_version.as_str()) {
            return Err(format!("{path} must hold an AdmissionConfiguration of {}", versions[0]));
        }
        for Section { name, path: linked, configuration } in file.plugins.unwrap_or_default() {
            if Plugin::from_str(&name, false).is_err() && !MISSING.contains(&name.as_str()) {
                tracing::warn!(path, "there is no admission plugin {name:?} to configure");
            }
            let configuration = match (configuration, linked.filter(|linked| !linked.as_os_str().is_empty())) {
                (Some(inline), _) => inline,
                (None, Some(linked)) => {
                    read_file(&Path::new(path).with_file_name("").join(linked)).map_err(|error| error.to_string())?
                }
                (None, None) => continue,
            };
            configurations.entry(name).or_insert(configuration);
        }
        Ok(configurations)
    }
}

/// A plugin's settings. Without a section of its own, it has the defaults.
pub fn settings<T: DeserializeOwned + Default>(configurations: &Configurations, plugin: Plugin) -> Result<T, String> {
    let section = configurations.get(&format!("{plugin:?}")).filter(|section| !section.is_null());
    let settings = section.cloned().map(keelson_model::configuration::from_value::<T>).transpose();
    settings
        .map(Option::unwrap_or_default)
        .map_err(|error| format!("the configuration of {plugin:?}: {error}"))
}

fn bits<'a>(flag: &str, names: impl IntoIterator<Item = &'a String>) -> Result<u64, String> {
    names
        .into_iter()
        .filter(|name| !name.is_empty())
        .try_fold(0, |bits, name| match Plugin::from_str(name, false) {
            Ok(plugin) => Ok(bits | 1 << plugin as u64),
            Err(_) if MISSING.contains(&name.as_str()) => Err(format!("--{flag}: the plugin {name} is not supported")),
            Err(_) => Err(format!("--{flag}: the plugin {name:?} is unknown")),
        })
}
