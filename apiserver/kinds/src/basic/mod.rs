//! Namespaces, and the kinds that only hold data: ConfigMaps, Secrets and Leases.

mod config_map;
mod lease;
mod namespace;
mod secret;

use std::sync::Arc;

use crate::Strategy;

pub(crate) fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    Some(match (api_version, plural) {
        ("v1", "configmaps") => Arc::new(config_map::ConfigMap),
        ("v1", "namespaces") => Arc::new(namespace::Namespace),
        ("v1", "secrets") => Arc::new(secret::Secret),
        ("coordination.k8s.io/v1", "leases") => Arc::new(lease::Lease),
        _ => return None,
    })
}

#[cfg(test)]
mod tests;
