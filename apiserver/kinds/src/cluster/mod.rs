//! Nodes, storage, devices and the other kinds that describe a cluster.

use std::sync::Arc;

use crate::Strategy;

pub(crate) fn strategy(_api_version: &str, _plural: &str) -> Option<Arc<dyn Strategy>> {
    None
}
