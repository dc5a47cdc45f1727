//! Pods, and the kinds that run them.

use std::sync::Arc;

use crate::Strategy;

pub(crate) fn strategy(_api_version: &str, _plural: &str) -> Option<Arc<dyn Strategy>> {
    None
}
