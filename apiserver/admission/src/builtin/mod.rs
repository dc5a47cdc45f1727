//! The built-in admission plugins.
//!
//! A plugin is a few plain functions. `chain` looks at a request's resource once, and calls those that concern it in
//! upstream's order. The plugins that call webhooks and evaluate policies are in the crate `keelson-policy`.

mod accounts;
mod certificates;
mod chain;
mod classes;
mod common;
mod flags;
mod limits;
mod nodes;
mod optional;
mod owners;
mod quota;
mod scheduling;
mod security;

use std::sync::Arc;

use clap::ValueEnum;
use keelson_registry::Admission;
use keelson_storage::Catalog;
use serde_json::Value;

use crate::builtin::chain::{BuiltIns, Last};
use crate::builtin::flags::{Configurations, Enabled, Plugin};

pub use flags::Flags;

pub struct Plugins {
    enabled: Enabled,
    configurations: Configurations,
    built_ins: Arc<BuiltIns>,
    last: Arc<Last>,
}

impl Plugins {
    pub fn new(flags: &Flags, catalog: &Catalog) -> Result<Self, String> {
        let enabled = flags.enabled()?;
        let configurations = flags.configurations()?;
        let built_ins = Arc::new(BuiltIns::new(flags, enabled, &configurations, catalog)?);
        let last = Arc::new(Last::new(enabled, &configurations, catalog)?);
        Ok(Self { enabled, configurations, built_ins, last })
    }

    /// The plugins that run before policies and webhooks.
    pub fn built_ins(&self) -> Arc<dyn Admission> {
        self.built_ins.clone()
    }

    /// The plugins that run after them.
    pub fn quota(&self) -> Arc<dyn Admission> {
        self.last.clone()
    }

    pub fn is_enabled(&self, name: &str) -> bool {
        Plugin::from_str(name, false).is_ok_and(|plugin| self.enabled.has(plugin))
    }

    /// A plugin's part of `--admission-control-config-file`.
    pub fn configuration(&self, name: &str) -> Option<&Value> {
        self.configurations.get(name)
    }
}
