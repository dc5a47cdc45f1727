//! kube-apiserver's flags for admission. Each field's doc is the flag's help.

use std::path::PathBuf;

use keelson_text::flags::GoStyle;

use crate::ConfigError;
use crate::plugin::{Plugin, PluginSet, UNSUPPORTED};

/// The flags that choose and configure admission plugins.
#[derive(clap::Args, Default)]
#[group(skip)]
#[command(about = None, long_about = None, next_help_heading = "Admission")]
pub struct Flags {
    /// Admission plugins to run in addition to the default ones
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    enable_admission_plugins: Vec<String>,
    /// Admission plugins to turn off, of those that run by default
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    disable_admission_plugins: Vec<String>,
    /// Run exactly these admission plugins. This replaces the default list, and the two flags that change it
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    #[arg(conflicts_with_all = ["enable_admission_plugins", "disable_admission_plugins"])]
    admission_control: Option<Vec<String>>,
    /// An AdmissionConfiguration file, with settings for admission plugins such as PodSecurity
    #[arg(long, file())]
    pub(crate) admission_control_config_file: Option<PathBuf>,
    /// How long a pod may stay on a node that is not ready, unless the pod has its own toleration [default: 300]
    #[arg(long, value_name = "SECONDS")]
    pub(crate) default_not_ready_toleration_seconds: Option<i64>,
    /// How long a pod may stay on a node that cannot be reached, unless the pod has its own toleration [default: 300]
    #[arg(long, value_name = "SECONDS")]
    pub(crate) default_unreachable_toleration_seconds: Option<i64>,
}

impl Flags {
    pub(crate) fn enabled_plugins(&self) -> Result<PluginSet, ConfigError> {
        if let Some(names) = &self.admission_control {
            return parse_names("--admission-control", names);
        }
        let enable = &self.enable_admission_plugins;
        let disable = &self.disable_admission_plugins;
        if let Some(name) = enable.iter().find(|name| !name.is_empty() && disable.contains(name)) {
            return Err(ConfigError::EnabledAndDisabled(name.clone()));
        }

        // Turning off a plugin that this server does not have is harmless.
        let supported = disable.iter().filter(|name| !UNSUPPORTED.contains(&name.as_str()));
        let disabled = parse_names("--disable-admission-plugins", supported)?;
        if disabled.contains(Plugin::NamespaceLifecycle) {
            tracing::warn!("the admission plugin NamespaceLifecycle cannot be turned off");
        }
        let enabled = parse_names("--enable-admission-plugins", enable)?;
        Ok(PluginSet::defaults().without(disabled).union(enabled))
    }
}

fn parse_names<'a>(flag: &'static str, names: impl IntoIterator<Item = &'a String>) -> Result<PluginSet, ConfigError> {
    let mut plugins = PluginSet::default();
    for name in names {
        match Plugin::from_name(name) {
            Some(plugin) => plugins.insert(plugin),
            None if name.is_empty() => {}
            None if UNSUPPORTED.contains(&name.as_str()) => {
                return Err(ConfigError::UnsupportedPlugin { flag, name: name.clone() });
            }
            None => return Err(ConfigError::UnknownPlugin { flag, name: name.clone() }),
        }
    }
    Ok(plugins)
}
