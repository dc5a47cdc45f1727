//! Admission control: the checks and changes that a write goes through after it has been authorized.
//!
//! A write is first mutated and then validated. In both phases the built-in plugins (`builtin`) come first, then the
//! policies written in CEL, and then the webhooks (both in `dynamic`). Quota is charged last, so that a write which
//! anything else refuses costs nothing.
//!
//! NamespaceLifecycle is not here. It cannot be turned off, so the registry enforces it for every write.

mod builtin;
mod config;
mod dynamic;
mod flags;
mod plugin;

use std::sync::Arc;

use keelson_registry::Admission;
use keelson_storage::Catalog;

use crate::builtin::{BuiltInPlugins, FinalPlugins};
use crate::config::PluginConfigs;
use crate::dynamic::DynamicAdmission;

pub use config::ConfigError;
pub use flags::Flags;

/// Builds the stages of admission, in the order in which they must run. It reads every file that `flags` name.
///
/// With `route_to_endpoints`, a webhook's Service is reached at one of its endpoints and not at its cluster IP.
pub fn stages(
    flags: &Flags,
    catalog: &Catalog,
    route_to_endpoints: bool,
) -> Result<Vec<Arc<dyn Admission>>, ConfigError> {
    let enabled = flags.enabled_plugins()?;
    let configs = match &flags.admission_control_config_file {
        Some(path) => PluginConfigs::read(path)?,
        None => PluginConfigs::default(),
    };
    let built_in = BuiltInPlugins::new(flags, enabled, &configs, catalog)?;
    let last = FinalPlugins::new(enabled, &configs, catalog)?;
    // The built-in plugins are inside the dynamic stage, because it runs them again after a webhook changes the object.
    let first = DynamicAdmission::new(built_in, enabled, &configs, catalog, route_to_endpoints)?;
    Ok(vec![Arc::new(first), Arc::new(last)])
}
