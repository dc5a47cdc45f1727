//! Pods, and the kinds that run them.
#![allow(dead_code)]

pub(crate) mod rules;
mod spec;

use std::sync::Arc;

pub use spec::amounts::{Amounts, pod_limits, pod_requests, qos_class};
pub use spec::defaults::fill_volume_sources;
pub use spec::resources::overhead;
pub use spec::scheduling::{node_requirement, node_selector, node_selector_shape, tolerations};
pub use spec::security::allow_privileged;
pub use spec::volumes::volume_source;

use crate::Strategy;

pub(crate) fn strategy(_api_version: &str, _plural: &str) -> Option<Arc<dyn Strategy>> {
    None
}
